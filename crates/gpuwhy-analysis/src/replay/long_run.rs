//! A run that is too long for one graph, cut between its steps into stretches that are replayed one after the other.
//!
//! Each stretch begins when the work of the one before has ended, as the first does after the warm-up. So their times,
//! and what a change saves in each, add up to the run's.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use gpuwhy_trace::{LongTrace, Trace, Work};

use super::idle::IdleRow;
use super::path::PathRow;
use super::sample::Sample;
use super::{Analysis, Cause, ReplayCheck};
use crate::base::durations::percent;
use crate::collectives::Matched;
use crate::index::busy::has_collectives;
use crate::index::long_events::NeedsWhole;
use crate::index::pieces::MOST_EVENTS;
use crate::index::scope::Scope;
use crate::steps::window::{self, Coverage, Window};
use crate::steps::{Step, Steps, pieces};

/// A stretch ends at the first step after this many calls, kernels or copies.
const STRETCH_EVENTS: usize = MOST_EVENTS / 4;

pub struct LongRun<'a> {
    pub scope: &'a Scope<'a>,
    whole: Window,
    cuts: Vec<i64>,
    limits: Mutex<Vec<String>>,
    matched: Option<Arc<Matched>>,
}

impl<'a> LongRun<'a> {
    /// `None` for a run that one [`Analysis`] holds, or that has no GPU work.
    pub fn of(scope: &'a Scope<'a>) -> Option<Self> {
        window::limit_ns(scope)?;
        let matched = Matched::of_trace(scope);
        let is_joined = matched.as_ref().map_or(Vec::new(), |it| it.joined_processes(scope.trace.processes.len()));
        let whole = window::choose(scope, Coverage::Steps, &is_joined);
        let trace = scope.trace;
        let after = |from_ns: i64, events: usize| {
            let work = trace.work.get(trace.work.partition_point(|work| work.start_ns <= from_ns) + events);
            let call = trace.calls.get(trace.calls.partition_point(|call| call.start_ns <= from_ns) + events);
            work.map(|work| work.start_ns).into_iter().chain(call.map(|call| call.start_ns)).min()
        };
        Some(LongRun { matched: matched.map(Arc::new), ..Self::of_window(scope, whole, after)? })
    }

    /// As [`Self::of`], in all of a run's pieces.
    pub fn of_all(scope: &'a Scope<'a>) -> Result<Option<Self>, NeedsWhole> {
        let Some(long) = &scope.long else { return Ok(Self::of(scope)) };
        if has_collectives(scope) {
            return Err(NeedsWhole);
        }
        Self::of_joined(scope, pieces::join(scope, long)?, &long.long).map(Some).ok_or(NeedsWhole)
    }

    /// For the steps of a run that is not in memory.
    pub(crate) fn of_joined(scope: &'a Scope<'a>, whole: Window, long: &LongTrace) -> Option<Self> {
        // A launch is two events.
        Self::of_window(scope, whole, |from_ns, launches| long.time_after(from_ns, 2 * launches as isize))
    }

    /// `after` gives the time at which so many more calls, or kernels and copies, have begun.
    fn of_window(scope: &'a Scope<'a>, whole: Window, after: impl Fn(i64, usize) -> Option<i64>) -> Option<Self> {
        whole.parts.first()?;
        Some(LongRun { scope, cuts: cuts(&whole, after), whole, limits: Mutex::default(), matched: None })
    }

    pub fn steps(&self) -> Option<Steps> {
        self.whole.figures(self.scope)
    }

    /// That of the last step.
    pub fn end_ns(&self) -> Option<i64> {
        self.whole.steps.iter().filter(|step| step.counts()).map(Step::end_ns).max()
    }

    pub(crate) fn stretches(&self) -> Vec<Window> {
        let (trace, mut stretches) = (self.scope.trace, self.whole.cut_at(&self.cuts));
        // By stretch and process: when the work that was launched in it ended.
        let (mut ends_ns, mut at) = (vec![vec![i64::MIN; trace.processes.len()]; stretches.len()], 0);
        for work in trace.work.iter() {
            let launch_ns = launch_ns(trace, work);
            if !(self.cuts[at]..self.cuts[at + 1]).contains(&launch_ns) {
                at = self.cuts.partition_point(|&cut_ns| cut_ns <= launch_ns) - 1;
            }
            let end_ns = &mut ends_ns[at][trace.streams[work.stream].process.index()];
            *end_ns = work.end_ns().max(*end_ns);
        }
        let mut floors_ns = vec![i64::MIN; trace.processes.len()];
        for (stretch, ends_ns) in stretches.iter_mut().zip(ends_ns) {
            for part in &mut stretch.parts {
                part.floor_ns = part.floor_ns.max(floors_ns[part.process.index()]);
            }
            floors_ns.iter_mut().zip(ends_ns).for_each(|(floor_ns, end_ns)| *floor_ns = end_ns.max(*floor_ns));
        }
        stretches.retain(|stretch| !stretch.parts.is_empty());
        stretches
    }

    fn analyse(&self, stretch: Window) -> Option<Analysis<'a>> {
        let analysis = Analysis::of_window(self.scope, stretch, self.matched.clone())?;
        Some(self.noting_limits(analysis))
    }

    fn noting_limits<'e>(&self, analysis: Analysis<'e>) -> Analysis<'e> {
        add_limits(&mut self.limits.lock().unwrap_or_else(PoisonError::into_inner), analysis.limits());
        analysis
    }

    /// Replays the stretch in that place, whether or not its events are in memory.
    fn visit<T>(&self, (place, stretch): (usize, Window), visit: impl FnOnce(&Analysis) -> T) -> Option<T> {
        let Some(long) = &self.scope.long else { return self.analyse(stretch).as_ref().map(visit) };
        let excerpt = long.unless_failed(stretch.excerpt(&long.pieces(), place == 0))?;
        self.analyse_in(&Scope::whole(&excerpt), stretch).as_ref().map(visit)
    }

    /// Those of the stretches that have been replayed.
    pub fn limits(&self) -> Vec<String> {
        self.limits.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The rows of all stretches, and their whole time.
    fn gather<R>(&self, find: impl Fn(&Analysis) -> Vec<R>) -> (Vec<R>, i64) {
        let (mut rows, mut elapsed_ns) = (Vec::new(), 0);
        for stretch in self.stretches().into_iter().enumerate() {
            self.visit(stretch, |analysis| {
                rows.extend(find(analysis));
                elapsed_ns += analysis.elapsed_ns;
            });
        }
        (rows, elapsed_ns)
    }

    pub fn idle(&self) -> Vec<IdleRow> {
        add_up_idle(self.gather(|analysis| analysis.idle()))
    }

    pub fn critical_path(&self) -> Vec<PathRow> {
        add_up_path(self.gather(|analysis| analysis.critical_path()))
    }

    /// Of a run that is in memory.
    pub fn each(&self) -> impl Iterator<Item = Analysis<'a>> {
        self.stretches().into_iter().filter_map(|stretch| self.analyse(stretch))
    }

    pub(crate) fn sample(&self) -> Sample<'_> {
        Sample::new(&self.cuts, &self.whole.steps)
    }

    /// Replays and visits each stretch that `is_wanted`, or that no earlier one stands for.
    pub(crate) fn replay_sample(
        &self,
        is_wanted: impl Fn(&Window) -> bool,
        mut visit: impl FnMut(&Analysis),
    ) -> Sample<'_> {
        let mut sample = self.sample();
        for (place, stretch) in self.stretches().into_iter().enumerate() {
            if is_wanted(&stretch) || !sample.absorbs(&stretch) {
                self.visit((place, stretch), |analysis| {
                    sample.add(analysis);
                    visit(analysis);
                });
            }
        }
        sample
    }

    /// For a run that is not in memory. The excerpt holds the stretch, and the work that is still running as it begins.
    pub(crate) fn analyse_in<'e>(&self, excerpt: &'e Scope<'e>, mut stretch: Window) -> Option<Analysis<'e>> {
        let (trace, start_ns) = (excerpt.trace, stretch.bounds_ns().0);
        let cut_ns = self.cuts[self.cuts.partition_point(|&cut_ns| cut_ns <= start_ns) - 1];
        let earlier = trace.work.iter().filter(|work| launch_ns(trace, work) < cut_ns);
        let floor_ns = earlier.map(Work::end_ns).max().unwrap_or(i64::MIN);
        stretch.parts.iter_mut().for_each(|part| part.floor_ns = part.floor_ns.max(floor_ns));
        Some(self.noting_limits(Analysis::of_window(excerpt, stretch, Matched::of_trace(excerpt).map(Arc::new))?))
    }

    /// Every slow step is replayed.
    pub fn steps_with_causes(&self) -> Vec<Step> {
        let has_slow = |window: &Window| window.steps.iter().any(|step| step.is_slow);
        let sample = if has_slow(&self.whole) { self.replay_sample(has_slow, |_| {}) } else { self.sample() };
        sample.with_causes(self.each_step())
    }

    pub fn each_step(&self) -> &[Step] {
        &self.whole.steps
    }

    pub fn steps_of_lead(&self) -> &[Step] {
        self.whole.lead_of(&self.whole.steps)
    }
}

fn launch_ns(trace: &Trace, work: &Work) -> i64 {
    work.call.map_or(work.start_ns, |call| trace.calls[call].start_ns)
}

/// From before the first event to after the last.
fn cuts(whole: &Window, after: impl Fn(i64, usize) -> Option<i64>) -> Vec<i64> {
    let (steps, (mut from_ns, to_ns)) = (whole.lead_of(&whole.steps), whole.bounds_ns());
    let mut cuts = vec![i64::MIN];
    while let Some(due_ns) = after(from_ns, STRETCH_EVENTS) {
        let next_step = steps.get(steps.partition_point(|step| step.start_ns < due_ns)).map(|step| step.start_ns);
        from_ns = match (next_step, after(from_ns, MOST_EVENTS)) {
            (Some(start_ns), latest_ns) if latest_ns.is_none_or(|latest_ns| start_ns <= latest_ns) => start_ns,
            (_, latest_ns) if latest_ns.is_some_and(|latest_ns| latest_ns < to_ns) => due_ns,
            _ => break,
        };
        cuts.push(from_ns);
    }
    cuts.push(i64::MAX);
    cuts
}

fn add_up_idle((rows, elapsed_ns): (Vec<IdleRow>, i64)) -> Vec<IdleRow> {
    let mut totals = BTreeMap::<_, i64>::new();
    rows.into_iter()
        .for_each(|row| *totals.entry((row.rank, row.device, row.cause, row.name)).or_default() += row.total_ns);
    let mut rows = Vec::from_iter(totals.into_iter().map(|((rank, device, cause, name), total_ns)| IdleRow {
        rank,
        device,
        cause,
        name,
        total_ns,
        time_percent: percent(total_ns, elapsed_ns).unwrap_or(0.0),
    }));
    rows.sort_by_key(|row| (row.rank, row.device, row.cause != Cause::Compute, -row.total_ns));
    rows
}

fn add_up_path((rows, elapsed_ns): (Vec<PathRow>, i64)) -> Vec<PathRow> {
    let mut totals = BTreeMap::<_, (i64, u64)>::new();
    for row in rows {
        let total = totals.entry((row.cause, row.name, row.short_name)).or_default();
        *total = (total.0 + row.total_ns, total.1 + row.count);
    }
    let mut rows = Vec::from_iter(totals.into_iter().map(|((cause, name, short_name), (total_ns, count))| PathRow {
        cause,
        name,
        short_name,
        total_ns,
        time_percent: percent(total_ns, elapsed_ns).unwrap_or(0.0),
        count,
    }));
    rows.sort_by_key(|row| -row.total_ns);
    rows
}

/// Adds those that are not there already with other figures.
fn add_limits(known: &mut Vec<String>, limits: Vec<String>) {
    let words = |limit: &String| limit.replace(|letter: char| !letter.is_alphabetic(), "");
    for limit in limits {
        if !known.iter().any(|other| words(other) == words(&limit)) {
            known.push(limit);
        }
    }
}

impl ReplayCheck {
    /// The worse of two stretches' in each respect.
    pub fn and(mut self, other: ReplayCheck) -> ReplayCheck {
        add_limits(&mut self.limits, other.limits);
        ReplayCheck {
            length_error_percent: self.length_error_percent.max(other.length_error_percent),
            rank_error_percent: self.rank_error_percent.into_iter().chain(other.rank_error_percent).reduce(f64::max),
            on_time_percent: self.on_time_percent.min(other.on_time_percent),
            limits: self.limits,
        }
    }
}
