//! Where the time goes, and what a change would save: a dependency graph of the trace, and its replay.
//!
//! Adding up gaps overstates a fix, because something else usually becomes the limit. So a what-if edits the
//! graph's delays, and the whole stretch is replayed (docs/findings.md).

pub mod callback_waits;
mod chunks;
mod extents;
pub mod graph;
mod host;
mod host_functions;
mod host_gaps;
pub mod idle;
pub mod joint;
mod joint_order;
mod layout;
mod learn;
pub mod long_run;
mod meetings;
pub mod path;
pub(crate) mod sample;
mod schedule;
pub mod semaphores;
mod shared_sms;
#[cfg(test)]
pub(crate) mod simulated;
pub(crate) mod slow_steps;
mod sparse_binds;
mod stream_order;
#[cfg(test)]
mod tests;
mod tracer_cost;
pub mod whatif;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gpuwhy_trace::format::{CallClass, Migration};
use gpuwhy_trace::{Id, Process};
use rustc_hash::FxHashSet;
use serde::Serialize;
use ts_rs::TS;

pub use chunks::Chunks;
pub use host::cause_of;
pub use slow_steps::SlowSteps;
pub use tracer_cost::TracerCost;

pub use crate::base::cause::Cause;
use crate::base::durations::{percent, total_ns};
use crate::base::intervals::Intervals;
use crate::base::thresholds::findings::SMALLEST_SAVING_PERCENT;
use crate::base::{pattern, units};
use crate::collectives::Matched;
use crate::index::scope::Scope;
use crate::steps::window::{self, Coverage, Window};
use crate::steps::{self, Step, Steps};
use extents::{Extent, Membership};
use graph::{Graph, Index, Timing};
use joint::{Arrival, ArrivalId, Site};
use schedule::Delays;

pub struct Analysis<'a> {
    pub scope: &'a Scope<'a>,
    pub graph: Graph<'a>,
    /// The delays as traced, and without the tracer's cost. What-ifs start from the second.
    pub traced: Timing,
    pub baseline: Timing,
    pub elapsed_ns: i64,
    pub baseline_ns: i64,
    pub tracer_cost: TracerCost,
    /// How many of the analysed launches `gpuwhy kernel` looked into. Their delay is no part of the baseline.
    pub held_up_launches: usize,
    /// The times that are analysed, as traced.
    pub windows: Intervals,
    window: Window,
    members: Membership,
    extents: Vec<Extent>,
    ranges: OnceLock<host::RangeIndex>,
    gap_totals: OnceLock<idle::GapTotals>,
    host_gaps: OnceLock<host_gaps::HostGaps>,
    check: OnceLock<ReplayCheck>,
    behind_binds: OnceLock<FxHashSet<Index>>,
    /// From this length on, a gap is the program's own work.
    long_gap_ns: i64,
}

/// How well the unchanged run is reproduced by its dependencies, with every unexplained delay left out.
#[derive(Clone, Debug, Serialize, TS)]
pub struct ReplayCheck {
    pub length_error_percent: f64,
    /// With several processes: the largest such error in any one's own time.
    pub rank_error_percent: Option<f64>,
    /// The share of the GPU's work that starts within 2% of the elapsed time of its real start.
    pub on_time_percent: f64,
    /// Why there may be fewer findings, or worse predictions.
    pub limits: Vec<String>,
}

impl<'a> Analysis<'a> {
    /// Analyses `--range` if there is one, else the steps after the warm-up, else everything. `None` with no GPU work.
    /// Of a [`long_run::LongRun`], it holds only the beginning.
    pub fn new(scope: &'a Scope<'a>) -> Option<Self> {
        Self::covering(scope, Coverage::FirstSteps)
    }

    /// For a quick search of one of many ranks.
    pub fn of_slowest_steps(scope: &'a Scope<'a>) -> Option<Self> {
        Self::covering(scope, Coverage::SlowestSteps)
    }

    fn covering(scope: &'a Scope<'a>, coverage: Coverage) -> Option<Self> {
        let matched = Matched::of_trace(scope);
        let is_joined = matched.as_ref().map_or(Vec::new(), |it| it.joined_processes(scope.trace.processes.len()));
        Self::of_window(scope, window::choose(scope, coverage, &is_joined), matched.map(Arc::new))
    }

    fn of_window(scope: &'a Scope<'a>, window: Window, matched: Option<Arc<Matched>>) -> Option<Self> {
        window.parts.first()?;
        let (graph, traced) = learn::learn(scope, &window, matched);
        let tracer_cost = TracerCost::of(scope.trace);
        let as_traced = || {
            let members = window.membership(scope, &graph);
            (window.extents(&members, &graph, &traced, &schedule::as_traced(&graph)), members)
        };
        let mut baseline = tracer_cost.removed_from(&graph, &traced);
        let held_up = tracer_cost::remove_profiling(&graph, &mut baseline);
        let ((extents, members), schedule) =
            rayon::join(as_traced, || schedule::replay(&graph, &baseline, Delays::All));
        let held_up_launches = held_up.into_iter().filter(|&call| members.of_call[call as usize].is_some()).count();
        let windows = window.times(&extents, &[]);
        let elapsed_ns = windows.total_ns();
        let mut analysis = Analysis {
            scope,
            graph,
            traced,
            baseline,
            elapsed_ns,
            baseline_ns: 0,
            tracer_cost,
            held_up_launches,
            windows,
            window,
            members,
            extents,
            ranges: OnceLock::new(),
            gap_totals: OnceLock::new(),
            host_gaps: OnceLock::new(),
            check: OnceLock::new(),
            behind_binds: OnceLock::new(),
            long_gap_ns: 0,
        };
        analysis.long_gap_ns = analysis.shortest_long_gap_ns();
        analysis.baseline_ns = analysis.length_ns(&analysis.baseline, &schedule).min(elapsed_ns);
        (elapsed_ns > 0).then_some(analysis)
    }

    /// The analysed stretch's length with these delays.
    pub fn predict_ns(&self, timing: &Timing) -> i64 {
        self.length_ns(timing, &schedule::replay(&self.graph, timing, Delays::All))
    }

    /// Gives the length with each edit of the baseline that it is handed. It keeps its memory from one to the next,
    /// since getting that from the system takes longer than a replay.
    pub fn predictor(&self) -> impl FnMut(&dyn Fn(&mut Timing)) -> i64 {
        let (mut timing, mut schedule) = (Timing::default(), schedule::Schedule::default());
        move |edit| {
            timing.calls.clone_from(&self.baseline.calls);
            timing.work.clone_from(&self.baseline.work);
            timing.semaphores.clone_from(&self.baseline.semaphores);
            timing.host_functions.clone_from(&self.baseline.host_functions);
            timing.arrivals.clone_from(&self.baseline.arrivals);
            timing.left_out.clear();
            timing.unawaited.clear();
            edit(&mut timing);
            schedule = schedule::replay_over(std::mem::take(&mut schedule), &self.graph, &timing, Delays::All);
            self.length_ns(&timing, &schedule)
        }
    }

    fn length_ns(&self, timing: &Timing, schedule: &schedule::Schedule) -> i64 {
        let extents = self.window.extents(&self.members, &self.graph, timing, schedule);
        self.window.times(&extents, &timing.left_out).total_ns()
    }

    /// The most by which any one process's time differs from that in the trace, if there are several.
    fn largest_rank_error_percent(&self, schedule: &schedule::Schedule) -> Option<f64> {
        let mut times = BTreeMap::<_, (i64, i64)>::new();
        let replayed = self.window.extents(&self.members, &self.graph, &self.traced, schedule);
        for ((part, traced), replayed) in self.window.parts.iter().zip(&self.extents).zip(replayed) {
            let (traced_ns, replayed_ns) = times.entry(part.process).or_default();
            (*traced_ns, *replayed_ns) = (*traced_ns + traced.1 - traced.0, *replayed_ns + replayed.1 - replayed.0);
        }
        let errors =
            times.values().filter_map(|&(traced_ns, replayed_ns)| percent((replayed_ns - traced_ns).abs(), traced_ns));
        errors.reduce(f64::max).filter(|_| times.len() > 1)
    }

    /// Those that have analysed time, in order.
    pub fn processes(&self) -> impl Iterator<Item = Id<Process>> {
        self.window.parts.chunk_by(|a, b| a.process == b.process).map(|parts| parts[0].process)
    }

    /// The analysed ranks' sides of collectives.
    pub fn arrivals(&self) -> impl Iterator<Item = (ArrivalId, &Arrival)> {
        self.graph.joint.arrivals.iter().enumerate().filter(|(_, arrival)| self.has_site(arrival.site))
    }

    /// Whether any process is analysed then, as one may be before its job's time begins.
    pub fn reaches_into(&self, start_ns: i64, end_ns: i64) -> bool {
        let begins_ns = self.windows.bounds().map_or(i64::MIN, |bounds| bounds.0);
        let is_early = !self.window.job.is_empty() && start_ns < begins_ns && end_ns > self.graph.start_ns;
        is_early || self.windows.overlap_ns(start_ns, end_ns) > 0
    }

    pub fn has_site(&self, site: Site) -> bool {
        match site {
            Site::Work(work) => self.members.of_work[work as usize].is_some(),
            Site::Gap(call) => self.has_call(call),
        }
    }

    pub fn has_call(&self, call: Index) -> bool {
        self.members.of_call[call as usize].is_some()
    }

    /// The calls and the work that are analysed. The graph also holds whatever else ran meanwhile.
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = Index> {
        (0..self.graph.calls.len() as Index).filter(|&call| self.has_call(call))
    }

    pub fn work(&self) -> impl Iterator<Item = Index> {
        (0..self.graph.work.len() as Index).filter(|&work| self.members.of_work[work as usize].is_some())
    }

    /// The steps of every process, warm-up included.
    pub fn each_step(&self) -> &[Step] {
        &self.window.steps
    }

    pub fn steps_of_lead(&self) -> &[Step] {
        self.window.lead_of(&self.window.steps)
    }

    /// The range that is being analysed holds everything, as does that of a step, and so their names say nothing.
    pub fn holds_everything(&self, range: &str) -> bool {
        let is_wanted = |wanted: &str| {
            pattern::matches(wanted, range)
                || wanted.rsplit_once('@').is_some_and(|(name, _)| pattern::matches(name, range))
        };
        let stem = steps::stem(range);
        stem == steps::PROFILER_STEP
            || self.window.step_range.as_deref() == Some(stem)
            || self.scope.filter.range.as_deref().is_some_and(is_wanted)
    }

    /// Where the analysis stopped, if the trace is too long for it.
    pub fn stopped_ns(&self) -> Option<i64> {
        self.window.stopped_ns
    }

    pub fn steps(&self) -> Option<Steps> {
        self.window.figures(self.scope)
    }

    pub fn check(&self) -> ReplayCheck {
        self.check.get_or_init(|| self.replay_unchanged()).clone()
    }

    fn replay_unchanged(&self) -> ReplayCheck {
        let schedule = schedule::replay(&self.graph, &self.traced, Delays::Explained);
        let is_on_time = |&work: &Index| {
            (schedule.work_end_ns[work as usize] - self.graph.event(work).end_ns()).abs() <= self.elapsed_ns / 50
        };
        let share = |part: usize| percent(part as i64, self.work().count() as i64).unwrap_or(100.0);
        let error_ns = (self.length_ns(&self.traced, &schedule) - self.elapsed_ns).abs();
        let length_error_percent = percent(error_ns, self.elapsed_ns).unwrap_or(0.0);
        let (on_time_percent, mut limits) = (share(self.work().filter(is_on_time).count()), self.limits());
        if length_error_percent > 2.0 || on_time_percent < 95.0 {
            // Our own recordings would have them, had there been any waits.
            let trace = self.graph.trace;
            let lacks_syncs = trace.syncs.is_empty() && !trace.processes.iter().any(|process| process.is_ours());
            let lack = if lacks_syncs { ", which has no sync records" } else { "" };
            limits.push(format!(
                "some GPU work started late for no reason that shows in the trace{lack}, so savings are uncertain; it \
                may have waited for another stream, another process, or work from before the trace"
            ));
        }
        ReplayCheck {
            length_error_percent,
            rank_error_percent: self.largest_rank_error_percent(&schedule),
            on_time_percent,
            limits,
        }
    }

    fn limits_of_job(&self) -> Vec<String> {
        let (joint, filter, mut limits) = (&self.graph.joint, &self.scope.filter, Vec::new());
        if joint.joins_processes() && filter.rank.or(filter.device).is_some() {
            limits.push("the other ranks are replayed as they are, so a saving is that of fixing this one alone");
        } else if !joint.joins_processes() && self.work().next().is_some() && self.processes().nth(1).is_some() {
            limits.push("each process is replayed by itself, so a saving holds only if all of them make it");
        }
        let unmatched = self.arrivals().filter(|(_, arrival)| !arrival.is_matched);
        if total_ns(unmatched.map(|(_, arrival)| arrival.transfer_ns)) * 100
            > self.elapsed_ns * SMALLEST_SAVING_PERCENT * self.processes().count() as i64
        {
            limits.push("some collectives' peers are not in the trace, so their waiting counts as transfer");
        }
        limits.into_iter().map(str::to_owned).collect()
    }

    pub fn limits(&self) -> Vec<String> {
        let (graph, trace) = (&self.graph, self.graph.trace);
        let mut limits = Vec::new();
        let unlaunched = self
            .work()
            .filter(|&work| graph.event(work).call.is_none() && graph.detail(work).migration == Migration::None);
        if let count @ 1.. = unlaunched.count() as u64 {
            let (count, all) = (units::number(count), units::number(self.work().count() as u64));
            limits.push(format!(
                "{count} of {all} kernels and copies have no launch in the trace, so what held them back is unknown"
            ));
        }
        let refers_to_stream = |call: Index| {
            matches!(graph.class(call), CallClass::StreamWait | CallClass::StreamSync | CallClass::EventSync)
        };
        if trace.syncs.is_empty() && trace.queues.submissions.is_empty() && self.calls().any(refers_to_stream) {
            limits
                .push("the trace has no sync records, so what each wait was for is inferred from its times".to_owned());
        }
        limits.extend(semaphores::limits(self));
        limits.extend(self.limits_of_job());
        limits
    }
}
