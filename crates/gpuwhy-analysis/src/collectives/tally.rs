//! Adds up what one GPU of one process did, a piece of the run at a time.

use gpuwhy_trace::format::{SpanKind, Text, WorkKind};
use gpuwhy_trace::{Call, Id, Process, Span, SpanDetail, Trace, Untimed, Work};
use rustc_hash::FxHashMap;

use super::member::{Step, Times};
use crate::base::cause::Cause;
use crate::base::intervals::Intervals;
use crate::base::thresholds::ranks::NOTABLE_IDLE_NS;
use crate::index::open_spans;
use crate::index::scope::Scope;

#[derive(Default)]
pub(super) struct Tally<'a> {
    pub steps: Vec<Step>,
    /// `None` where there are no steps.
    pub steady: Option<Intervals>,
    pub compute: Intervals,
    pub communication: Intervals,
    pub all: Intervals,
    /// The times before `settled_ns`, whose work a long run has dropped from those three.
    pub whole_times: Times,
    pub steady_times: Times,
    pub step_times: Vec<Times>,
    pub first_ns: Option<i64>,
    settled_ns: Option<i64>,
    pub kernel_count: u32,
    pub kernels: FxHashMap<Text, (u32, i64)>,
    pub idle_in_ranges: FxHashMap<Text, (u32, i64)>,
    /// With the count of kernels before each.
    pub collectives: Vec<(Id<Work>, u32)>,
    pub on_host: Vec<&'a Span>,
    pub unfinished: Vec<&'a Untimed>,
}

/// A long stretch with nothing on a GPU, and the launch that ended it.
struct Gap {
    tally: usize,
    start_ns: i64,
    end_ns: i64,
    launch: Id<Call>,
}

fn count(total: &mut (u32, i64), time_ns: i64) {
    *total = (total.0 + 1, total.1.saturating_add(time_ns));
}

impl Tally<'_> {
    pub fn is_steady(&self, time_ns: i64) -> bool {
        self.steady.as_ref().is_none_or(|steady| steady.contains(time_ns))
    }

    pub fn added(&self, times: Times, windows: impl Iterator<Item = (i64, i64)>) -> Times {
        windows.fold(times, |mut times, (start_ns, end_ns)| {
            times.elapsed_ns += end_ns - start_ns;
            times.compute_ns += self.compute.overlap_ns(start_ns, end_ns);
            for (start_ns, end_ns) in self.communication.clip(start_ns, end_ns) {
                times.communication_ns += end_ns - start_ns;
                times.overlap_ns += self.compute.overlap_ns(start_ns, end_ns);
            }
            times.idle_ns += end_ns - start_ns - self.all.overlap_ns(start_ns, end_ns);
            times
        })
    }

    /// Adds up the recorded times until then. No work that is yet to come may start earlier.
    pub fn settle(&mut self, process: &Process, until_ns: i64) {
        let from_ns = self.settled_ns.replace(until_ns).unwrap_or(i64::MIN);
        // Work that was launched before a pause runs on into it.
        let after_work = |&(start_ns, end_ns): &(i64, i64)| {
            (self.all.clip(start_ns, end_ns).last().map_or(start_ns, |busy| busy.1), end_ns)
        };
        let recorded = Intervals::one(from_ns, until_ns).without(&process.pauses.iter().map(after_work).collect());
        if let Some((first_ns, last_ns)) = self.all.bounds() {
            let first_ns = *self.first_ns.get_or_insert(first_ns);
            self.whole_times = self.added(self.whole_times, recorded.clip(first_ns, last_ns));
        }
        let steady = self.steady.as_ref().map(|steady| recorded.intersection(steady));
        self.steady_times =
            steady.map_or(self.whole_times, |steady| self.added(self.steady_times, steady.as_slice().iter().copied()));
        for (at, Step { start_ns, times, .. }) in self.steps.iter().enumerate() {
            self.step_times[at] =
                self.added(self.step_times[at], recorded.clip(*start_ns, start_ns + times.elapsed_ns));
        }
    }

    /// Keeps only the GPU's latest busy stretch.
    pub fn drop_earlier_work(&mut self, process: &Process) {
        let Some(&(latest_ns, _)) = self.all.as_slice().last() else { return };
        self.settle(process, latest_ns);
        for work in [&mut self.all, &mut self.compute, &mut self.communication] {
            *work = Intervals::one(latest_ns, i64::MAX).intersection(work);
        }
    }
}

/// `is_named` also adds up the kernels by name, and the gaps by range.
pub(super) fn add_work(scope: &Scope, causes: &[Cause], of_stream: &[usize], tallies: &mut [Tally], is_named: bool) {
    let (trace, (from_ns, to_ns), mut gaps) = (scope.trace, scope.bounds_ns(), Vec::new());
    for (id, work) in scope.work_with_ids().filter(|(_, work)| scope.share.contains(&work.start_ns)) {
        let (index, detail) = (of_stream[work.stream.index()], &trace.details[work.detail]);
        let (tally, start_ns, end_ns) = (&mut tallies[index], work.start_ns.max(from_ns), work.end_ns().min(to_ns));
        let idle_since_ns =
            tally.all.bounds().map(|bounds| bounds.1).filter(|since| start_ns - since >= NOTABLE_IDLE_NS);
        if let Some((since_ns, launch)) = idle_since_ns.zip(work.call).filter(|(since, _)| tally.is_steady(*since)) {
            gaps.push(Gap { tally: index, start_ns: since_ns, end_ns: start_ns, launch });
        }
        tally.all.push(start_ns, end_ns);
        if causes[work.detail.index()] == Cause::Collective {
            tally.communication.push(start_ns, end_ns);
            tally.collectives.push((id, tally.kernel_count));
        } else if matches!(detail.kind, WorkKind::Kernel | WorkKind::Graph) {
            tally.compute.push(start_ns, end_ns);
            tally.kernel_count += 1;
            if is_named && tally.is_steady(start_ns) {
                count(tally.kernels.entry(detail.name).or_default(), work.duration_ns);
            }
        }
    }
    if is_named {
        name_gaps(trace, gaps, tallies);
    }
}

pub(super) fn take_steps(tally: &mut Tally, steps: &[crate::steps::Step]) {
    let steady = tally.steady.insert(Intervals::default());
    for step in steps {
        let (start_ns, end_ns) = step.extent_ns();
        if !step.warm_up {
            steady.push(start_ns, end_ns);
        }
        let times = Times { elapsed_ns: end_ns - start_ns, ..Times::default() };
        tally.steps.push(Step { is_warm_up: step.warm_up, kind: step.kind, start_ns, times });
        tally.step_times.push(Times::default());
    }
}

/// Books each gap to the range that the launching thread was in halfway through it.
fn name_gaps(trace: &Trace, mut gaps: Vec<Gap>, tallies: &mut [Tally]) {
    let middle_ns = |gap: &Gap| gap.start_ns.midpoint(gap.end_ns);
    gaps.sort_by_key(middle_ns);
    let is_range = |detail: &SpanDetail| detail.kind == SpanKind::Range;
    let moments = gaps.iter().map(|gap| (trace.calls[gap.launch].thread, middle_ns(gap), 1));
    for (gap, range) in gaps.iter().zip(open_spans::innermost_at(trace, is_range, moments)) {
        // One that goes on far beyond the gap, as a step's does, does not tell what the host was doing.
        let range =
            range.map(|range| &trace.spans[range]).filter(|range| range.duration_ns / 4 <= gap.end_ns - gap.start_ns);
        if let Some(name) = range.map(|range| trace.span_details[range.detail].name) {
            count(tallies[gap.tally].idle_in_ranges.entry(name).or_default(), gap.end_ns - gap.start_ns);
        }
    }
}
