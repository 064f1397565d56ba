//! Chooses the stretch to analyse.
//!
//! It is made of parts: times in which one process's host launched work. A part lasts until that work has ended.

use gpuwhy_trace::{Call, Id, Process, Thread};
use rustc_hash::FxHashSet;

use crate::base::intervals::Intervals;
use crate::base::thresholds::ranks::{FEWEST_SAMPLED_STEPS, SAMPLED_LAUNCHES};
use crate::index::pieces::MOST_EVENTS;
use crate::index::scope::Scope;
use crate::steps::launches::{self, Launches};
use crate::steps::{self, Step, Steps, leftover};

#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub process: Id<Process>,
    pub start_ns: i64,
    pub end_ns: i64,
    /// Until then the GPU was still busy with earlier work, so the time before it does not count.
    pub floor_ns: i64,
    /// Steps or other work that are not analysed come just before it.
    pub follows_a_hole: bool,
}

#[derive(Default)]
pub(crate) struct Window {
    /// Sorted by process, then by start.
    pub parts: Vec<Part>,
    /// The steps of every process. With `--range`, each instance of the range is one.
    pub steps: Vec<Step>,
    pub step_range: Option<String>,
    /// Where the analysis stopped, if the trace is too long for it.
    pub stopped_ns: Option<i64>,
    /// The processes that make their steps together. The job's time starts when the last of them does.
    pub job: Vec<Id<Process>>,
    /// The process whose steps stand for those of all.
    pub lead: Option<Id<Process>>,
}

impl Window {
    /// On the host. There has to be a part.
    pub fn bounds_ns(&self) -> (i64, i64) {
        self.parts.iter().fold((i64::MAX, i64::MIN), |all, part| (all.0.min(part.start_ns), all.1.max(part.end_ns)))
    }

    /// One process's steps stand for those of all: in a job, those of the rank that starts last.
    pub fn lead_of<'s>(&self, steps: &'s [Step]) -> &'s [Step] {
        let mut each = steps.chunk_by(|a, b| a.process == b.process);
        each.find(|steps| self.lead.is_none_or(|lead| steps[0].process == Some(lead))).unwrap_or_default()
    }

    pub fn figures(&self, scope: &Scope) -> Option<Steps> {
        let steps = Steps::of(self.lead_of(&self.steps), self.step_range.clone());
        steps.filter(|_| scope.filter.range.is_none() || scope.filter.step.is_some())
    }

    /// One from each of the times, which are in order, to the next. A step goes with the one in which it starts.
    pub fn cut_at(&self, cuts: &[i64]) -> Vec<Window> {
        let place = |time_ns: i64| cuts.partition_point(|&cut_ns| cut_ns <= time_ns).min(cuts.len() - 1) - 1;
        let (step_range, job, lead) = (&self.step_range, &self.job, self.lead);
        let empty = |_| Window { step_range: step_range.clone(), job: job.clone(), lead, ..Window::default() };
        let mut windows: Vec<Window> = (1..cuts.len()).map(empty).collect();
        for part in &self.parts {
            for at in place(part.start_ns)..=place(part.end_ns) {
                let (start_ns, end_ns) = (part.start_ns.max(cuts[at]), part.end_ns.min(cuts[at + 1]));
                windows[at].parts.extend((start_ns < end_ns).then_some(Part { start_ns, end_ns, ..*part }));
            }
        }
        self.steps.iter().for_each(|step| windows[place(step.start_ns)].steps.push(step.clone()));
        windows
    }

    pub fn peer_threads(&self) -> FxHashSet<Id<Thread>> {
        self.steps.iter().filter_map(|step| step.thread).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coverage {
    /// The steps after the warm-up.
    Steps,
    /// Of those, as many as one graph holds.
    FirstSteps,
    /// Of those, the slowest few in a row. They show what every step suffers from, and the longest stall.
    SlowestSteps,
    /// However many events there are, and with only leading steps as warm-up.
    EveryStep { most_warm_up: usize },
    /// All events, with no steps.
    WholeRun,
}

/// Those of every process.
pub fn find_steps(scope: &Scope) -> Vec<Step> {
    choose(scope, Coverage::Steps, &[]).steps
}

/// When the first call or piece of work beyond [`MOST_EVENTS`] begins.
pub(crate) fn limit_ns(scope: &Scope) -> Option<i64> {
    let trace = scope.trace;
    let too_late = [
        trace.work.get(MOST_EVENTS).and_then(|_| scope.work().nth(MOST_EVENTS)).map(|work| work.start_ns),
        trace.calls.get(MOST_EVENTS).and_then(|_| scope.calls().nth(MOST_EVENTS)).map(|(_, call)| call.start_ns),
    ];
    too_late.into_iter().flatten().min()
}

fn steps_of(scope: &Scope, launches: &Launches, process: Id<Process>, coverage: Coverage) -> Option<steps::Found> {
    let mut found = (coverage != Coverage::WholeRun).then(|| steps::find(scope, launches, process))??;
    if let Coverage::EveryStep { most_warm_up } = coverage {
        let leading = found.steps.iter().take_while(|step| step.warm_up).count().min(most_warm_up);
        found.steps[leading..].iter_mut().for_each(|step| step.warm_up = false);
    }
    if coverage == Coverage::SlowestSteps {
        keep_slowest(&mut found.steps);
    }
    Some(found)
}

fn keep_slowest(steps: &mut Vec<Step>) {
    steps.retain(|step| !step.warm_up);
    let launched = steps.iter().map(|step| step.launched as usize).sum::<usize>();
    let count = (SAMPLED_LAUNCHES * steps.len() / launched.max(1)).max(FEWEST_SAMPLED_STEPS);
    let length_ns = |first: &usize| steps[first + count - 1].end_ns() - steps[*first].extent_ns().0;
    if let Some(first) = (0..(steps.len() + 1).saturating_sub(count)).max_by_key(length_ns) {
        steps.truncate(first + count);
        steps.drain(..first);
    }
}

/// The host's time in each run of counted steps, and when the first of them began on the GPU.
fn counted(steps: &[Step]) -> (Intervals, i64) {
    let runs = steps.chunk_by(|a, b| a.counts() == b.counts()).filter(|run| run[0].counts());
    let floor_ns = runs.clone().next().map_or(i64::MIN, |run| run[0].extent_ns().0);
    let host_time = |run: &[Step]| {
        // The step before may have ended on the host long before this one began, as when data is loaded between.
        let start_ns = run.iter().map(|step| step.start_ns).min()?;
        let start_ns = if run[0].step > 1 { start_ns.min(run[0].extent_ns().0) } else { start_ns };
        Some((start_ns, run.iter().map(|step| step.host_end_ns).max()?))
    };
    (runs.filter_map(host_time).collect(), floor_ns)
}

/// One process's steps, and the host's time that is analysed if it has none.
pub(super) struct OfProcess {
    pub process: Id<Process>,
    pub steps: Vec<Step>,
    pub wanted: Option<(Intervals, i64)>,
}

impl OfProcess {
    fn extent_ns(&self) -> Option<(i64, i64)> {
        let mut counted = self.steps.iter().filter(|step| step.counts());
        let of_steps =
            counted.clone().next().zip(counted.next_back()).map(|(first, last)| (first.extent_ns().0, last.end_ns()));
        of_steps.or_else(|| self.wanted.as_ref()?.0.bounds())
    }
}

/// Ranks' traces seldom begin and end together. Steps that only some of them hold are left out, since their peers'
/// side is unknown. Returns the process that starts last, or `None` where the traces have too little in common.
fn keep_common_steps(job: &mut [&mut OfProcess]) -> Option<Id<Process>> {
    let extents = job.iter().map(|own| own.extent_ns()).collect::<Option<Vec<_>>>().filter(|all| all.len() > 1)?;
    let (from_ns, to_ns) = (extents.iter().map(|it| it.0).max()?, extents.iter().map(|it| it.1).min()?);
    let shortest_ns = extents.iter().map(|(start_ns, end_ns)| end_ns - start_ns).min()?;
    ((to_ns - from_ns) * 2 >= shortest_ns).then_some(())?;
    for own in job.iter_mut().filter(|own| own.wanted.is_none()) {
        let is_common = |step: &Step| {
            let (start_ns, end_ns) = step.extent_ns();
            (end_ns.min(to_ns) - start_ns.max(from_ns)) * 2 >= (end_ns - start_ns).min(to_ns - from_ns)
        };
        if own.steps.iter().any(|step| step.counts() && is_common(step)) {
            own.steps.iter_mut().for_each(|step| step.lacks_peers = !is_common(step));
        }
    }
    let has_steps = job.iter().any(|own| !own.steps.is_empty());
    let starts = job.iter().filter(|own| !has_steps || !own.steps.is_empty()).map(|own| (own.extent_ns(), own.process));
    starts.max_by_key(|(extent_ns, process)| (extent_ns.map(|it| it.0), std::cmp::Reverse(*process))).map(|it| it.1)
}

/// `is_joined` says for each process, if it is not empty, whether it shares collectives with others.
pub(crate) fn choose(scope: &Scope, coverage: Coverage, is_joined: &[bool]) -> Window {
    let stopped_ns =
        matches!(coverage, Coverage::FirstSteps | Coverage::SlowestSteps).then(|| limit_ns(scope)).flatten();
    choose_until(scope, coverage, is_joined, stopped_ns.map(End::At))
}

#[derive(Clone, Copy)]
pub(super) enum End<'s> {
    At(i64),
    /// One that was found in another piece of the run.
    WithStep(&'s Step),
}

/// Only among the calls before that end, whenever their work ran.
pub(super) fn choose_until(scope: &Scope, coverage: Coverage, is_joined: &[bool], end: Option<End>) -> Window {
    let stopped_ns = end.map(|end| match end {
        End::At(time_ns) => time_ns,
        End::WithStep(step) => step.host_ns.1,
    });
    let mut window = Window { stopped_ns, ..Window::default() };
    let (from_ns, until_ns) = (scope.bounds_ns().0, window.stopped_ns.unwrap_or(scope.bounds_ns().1));
    let mut launches = launches::gather(scope, until_ns);
    if let Some(End::WithStep(step)) = end {
        let is_own = |id: &Id<Call>| step.thread.is_none_or(|thread| scope.trace.calls[*id].thread == thread);
        let calls = launches.processes.iter().flat_map(|own| &own.gpu_calls);
        launches.closing_call = calls.map(|call| call.id).rfind(is_own);
    }
    let one_step = scope.filter.step.and_then(|wanted| steps::selected(scope, wanted).ok());
    let mut all = Vec::new();
    for (index, own) in launches.processes.iter().enumerate() {
        let (process, Some(extent_ns)) = (Id::new(index), own.extent_ns) else { continue };
        let (wanted, steps) = if let Some(instances) = scope.range_instances(process) {
            // Those beyond where the analysis stopped would count as instances that took no time.
            let all = instances.as_slice();
            let reached = all.partition_point(|&(_, end_ns)| window.stopped_ns.is_none_or(|stop_ns| end_ns <= stop_ns));
            let reached = &all[..reached.max(1).min(all.len())];
            let steps = match &one_step {
                Some(steps) => steps.iter().filter(|step| step.process == Some(process)).cloned().collect(),
                None => steps::instances(reached, &own.gpu_calls),
            };
            (Some((reached.iter().copied().collect(), i64::MIN)), steps)
        } else if let Some(found) = steps_of(scope, &launches, process, coverage) {
            window.step_range = window.step_range.take().or(found.range);
            (None, found.steps)
        } else {
            let floor_ns = leftover::end_ns(scope, process, extent_ns.1).filter(|&end_ns| end_ns > from_ns);
            let whole = Intervals::one(extent_ns.0, extent_ns.1.max(extent_ns.0 + 1));
            (Some((whole, floor_ns.unwrap_or(i64::MIN))), Vec::new())
        };
        all.push(OfProcess { process, steps, wanted });
    }
    let is_of_job =
        |own: &&mut OfProcess| is_joined.get(own.process.index()) == Some(&true) && scope.filter.range.is_none();
    let mut job = Vec::from_iter(all.iter_mut().filter(is_of_job));
    window.lead = keep_common_steps(&mut job);
    window.job = job.iter().map(|own| own.process).filter(|_| window.lead.is_some()).collect();
    all.into_iter().for_each(|own| window.add(scope, own));
    window
}

impl Window {
    pub(super) fn add(&mut self, scope: &Scope, OfProcess { process, mut steps, wanted }: OfProcess) {
        let (trace, (from_ns, to_ns)) = (scope.trace, scope.bounds_ns());
        let ((wanted, floor_ns), until_ns) =
            (wanted.unwrap_or_else(|| counted(&steps)), self.stopped_ns.unwrap_or(to_ns));
        let paused: Intervals = trace.processes[process].pauses.iter().copied().collect();
        let follows_a_hole = |start_ns: i64| {
            let place = wanted.as_slice().binary_search_by_key(&start_ns, |part| part.0);
            scope.filter.has_instances() || place.is_ok_and(|place| place > 0)
        };
        self.parts.extend(wanted.without(&paused).clip(from_ns, until_ns).map(|(start_ns, end_ns)| Part {
            process,
            start_ns,
            end_ns,
            floor_ns,
            follows_a_hole: follows_a_hole(start_ns),
        }));
        steps.iter_mut().for_each(|step| (step.rank, step.process) = (trace.processes[process].rank, Some(process)));
        self.steps.extend(steps);
    }
}
