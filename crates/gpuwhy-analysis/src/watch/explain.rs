//! What was different about the steps for which `gpuwhy watch` saved a recording, and what that recording cannot show.

use std::collections::BTreeMap;

use gpuwhy_trace::format::metrics::{self, Metric};
use gpuwhy_trace::format::{HoldUpRow, WatchedStepRow, keys};
use gpuwhy_trace::{Id, Process, Stack};
use serde::Serialize;
use ts_rs::TS;

use super::times::{self, Glimpse, Times};
use super::{Size, Trigger, length_ns};
use crate::base::cause::Cause;
use crate::base::durations::{heaviest, median, total_ns};
use crate::base::thresholds::watch::GAUGE_LAG_NS;
use crate::base::units;
use crate::index::host::Activity;
use crate::index::origins::Tally;
use crate::index::scope::Scope;
use crate::ranks::runs_of;

#[derive(Debug, Serialize, TS)]
pub struct Watched {
    pub trigger: Trigger,
    /// Of the process that the rest is about.
    pub rank: Option<u32>,
    /// All that were kept, and those that set the trigger off.
    pub steps: usize,
    pub slow_steps: usize,
    /// The median of the slow steps, or of all where there are none.
    pub step_ns: Option<i64>,
    pub usual_ns: Option<i64>,
    pub cause: Option<Cause>,
    /// The user's line.
    pub source: Option<String>,
    pub message: String,
    /// The evidence that it lacks, in sentences.
    pub lacks: Vec<String>,
}

struct OfProcess<'s, 'a> {
    scope: &'s Scope<'a>,
    id: Id<Process>,
    steps: Vec<&'a WatchedStepRow>,
    hold_ups: Vec<(&'a HoldUpRow, Stack)>,
    samples: Vec<Glimpse<Stack>>,
}

/// What a part of a hold-up went to, its stack and its length.
type Portion = (Activity, Stack, i64);

fn end_ns(step: &WatchedStepRow) -> i64 {
    step.start_ns + step.duration_ns
}

impl<'s, 'a> OfProcess<'s, 'a> {
    fn new(scope: &'s Scope<'a>, id: Id<Process>) -> Self {
        let (trace, host) = (scope.trace, scope.indexes.host());
        let samples =
            trace.gap_samples.iter().filter(|gap| trace.threads[gap.sample.thread].process == id).map(|gap| {
                let stack = trace.stacks[gap.sample.stack];
                Glimpse {
                    time_ns: gap.sample.time_ns,
                    thread: trace.threads[gap.sample.thread].tid,
                    activity: times::activity(gap.state, host.marks(stack).activity),
                    is_native: stack.python.is_none(),
                    is_asleep: gap.is_asleep,
                    stack,
                }
            });
        let hold_ups = trace.watched.hold_ups.iter().filter(|it| it.0 == id);
        OfProcess {
            scope,
            id,
            steps: trace.watched.steps.iter().filter(|it| it.0 == id).map(|it| &it.1).collect(),
            hold_ups: hold_ups
                .map(|(_, row, stack)| (row, stack.map(|it| trace.stacks[it]).unwrap_or_default()))
                .collect(),
            samples: samples.collect(),
        }
    }

    /// Also adds the portions of its hold-ups to `portions`, each with its cause.
    fn times(&self, step: &WatchedStepRow, portions: &mut Vec<(Cause, Portion)>) -> Times {
        let later = &self.hold_ups[self.hold_ups.partition_point(|(row, _)| row.start_ns < step.start_ns)..];
        let mut times = Times::default();
        for &(row, stack) in later.iter().take_while(|(row, _)| row.start_ns < end_ns(step)).filter(|it| !it.0.is_idle)
        {
            let of_stack = self.scope.indexes.host().marks(stack).activity;
            let of_call = self.scope.trace.texts.get(row.call).map(|name| times::activity_of_call(name, of_stack));
            let sampled = if of_call.is_none() { times::divide(row, &self.samples) } else { Vec::new() };
            times.add_hold_up(row, of_call, &sampled);
            let cause =
                |activity: Activity| if activity.is_cause() { times::cause(activity) } else { Cause::BlockingCall };
            portions.extend(of_call.map(|activity| (cause(activity), (activity, stack, row.duration_ns))));
            portions.extend(sampled.iter().map(|(it, ns)| (times::cause(it.activity), (it.activity, it.stack, *ns))));
        }
        times.complete(step)
    }

    fn line(&self, stacks: impl Iterator<Item = (Stack, i64)>) -> Option<String> {
        let (origins, mut lines) = (self.scope.indexes.origins(), Tally::default());
        stacks.for_each(|(stack, time_ns)| origins.of_frames(stack).into_iter().for_each(|it| lines.add(it, time_ns)));
        Some(lines.ranked().first()?.0.to_string())
    }

    /// The least reading before these steps, and the largest during them.
    fn gauge(&self, metric: Metric, slow: &[&WatchedStepRow]) -> Option<(f64, f64)> {
        let (trace, (first, last)) = (self.scope.trace, (slow.first()?, slow.last()?));
        let device = *trace.processes[self.id].devices.get(&first.device?)?;
        let points = &self.scope.indexes.series().get(trace, device, metric)?.points;
        // Before its first step, the process itself may not have been on the GPU.
        let between =
            |from_ns, to_ns| points.iter().filter(move |it| (from_ns..to_ns).contains(&it.start_ns)).map(|it| it.value);
        let before = between(self.steps[0].start_ns, first.start_ns).reduce(f64::min)?;
        Some((before, between(first.start_ns, end_ns(last) + GAUGE_LAG_NS).reduce(f64::max)?))
    }

    /// Why the GPU took longer, as far as its gauges show.
    fn of_gpu(&self, slow: &[&WatchedStepRow]) -> (Cause, String) {
        let limits = [
            (metrics::THROTTLED_BY_HEAT, "it was too hot"),
            (metrics::THROTTLED_BY_HARDWARE, "of an emergency signal"),
            (metrics::THROTTLED_BY_POWER, "of its power limit"),
        ];
        let began =
            |&(metric, _): &(Metric, &str)| self.gauge(metric, slow).is_some_and(|(before, during)| during > before);
        let remark = match (self.gauge(metrics::PROCESSES, slow), limits.into_iter().find(began)) {
            (Some((before, during)), _) if during > before => {
                let remark = format!(
                    " Another process began to use that GPU: it had {during:.0} in place of {before:.0}, and they take turns. \
                     Move the other one, or keep it out with the compute mode EXCLUSIVE_PROCESS."
                );
                return (Cause::AnotherProcess, remark);
            }
            (_, Some((_, why))) => format!(" The GPU's clocks were lowered meanwhile, because {why}."),
            (Some((_, during @ 2.0..)), _) => {
                format!(" It shares that GPU: {during:.0} processes were on it all along.")
            }
            (Some(_), _) => " The GPU's metrics show no other process and no throttling.".to_owned(),
            (None, _) => String::new(),
        };
        (Cause::BlockingCall, remark)
    }

    fn explain_slow(&self, slow: &[&WatchedStepRow], found: &mut Watched) {
        let (first, mut portions) = (slow[0], Vec::new());
        let earlier = || self.steps.iter().filter(|step| step.start_ns < first.start_ns && !step.is_traced);
        let mut peers = Vec::from_iter(earlier().filter(|step| Size::of(step) == Size::of(first)));
        if peers.is_empty() {
            peers.extend(earlier());
        }
        peers.sort_by_key(|step| length_ns(step));
        // A slowdown may have begun a while before it was noticed.
        let typical = peers.iter().min_by_key(|step| (length_ns(step) - first.usual_ns).abs());
        let typical = typical.filter(|_| first.usual_ns > 0).or(peers.get(peers.len() / 2));
        let usual = typical.map(|step| self.times(step, &mut Vec::new())).unwrap_or_default();
        let times = Vec::from_iter(slow.iter().map(|step| self.times(step, &mut portions)));
        let (cause, extra_ns) = Times::mean(times.iter()).excess_over(&usual).first().copied().unwrap_or_default();
        portions.retain(|portion| portion.0 == cause);
        found.source = self.line(portions.iter().map(|(_, (_, stack, time_ns))| (*stack, *time_ns)));
        found.usual_ns = median(&mut Vec::from_iter(slow.iter().map(|step| step.usual_ns).filter(|&ns| ns > 0)));
        let activity =
            heaviest(portions.iter().map(|(_, (activity, _, time_ns))| (*activity, *time_ns))).map(|it| it.0);
        let (named, remark) =
            if cause == Cause::BlockingCall { self.of_gpu(slow) } else { (cause, remedy(cause).to_owned()) };
        found.cause = Some(named);

        let (noun, length) = (noun(&self.scope.trace.texts[first.kind]), units::duration(found.step_ns.unwrap_or(0)));
        let took = match slow.len() {
            1 => format!("One {noun} took {length}"),
            count => {
                format!("For {}, {noun}s took {length} each", units::duration(end_ns(slow[count - 1]) - first.start_ns))
            }
        };
        let compared = match (found.usual_ns, typical) {
            (Some(usual_ns), _) => format!(" in place of {}", units::duration(usual_ns)),
            (None, Some(other)) => {
                format!("; those before it launched other work, and took {}", units::duration(length_ns(other)))
            }
            (None, None) => String::new(),
        };
        let at = found.source.as_ref().map_or(String::new(), |source| format!(", at {source}"));
        let more = if typical.is_some() { " more than usual" } else { "" };
        let each = if slow.len() > 1 { "In each, " } else { "" };
        let doing = doing(cause, activity);
        found.message =
            format!("{took}{compared}. {each}{}{more} went to {doing}{at}.{remark}", units::duration(extra_ns));
    }

    /// For a process that has made no call for a while: for how long, and where it is.
    fn silence(&self) -> Option<(i64, String)> {
        let &(row, _) = self.hold_ups.last().filter(|(row, _)| row.open)?;
        self.steps.last().is_none_or(|step| step.start_ns <= row.start_ns).then_some(())?;
        let line =
            self.line(times::divide(row, &self.samples).into_iter().map(|(sample, time_ns)| (sample.stack, time_ns)));
        let doing =
            self.scope.trace.texts.get(row.call).map_or("with no GPU call".to_owned(), |call| format!("in {call}"));
        Some((row.duration_ns, doing + &line.map_or(String::new(), |line| format!(", at {line}"))))
    }

    fn growth(&self) -> Option<String> {
        let bytes = Vec::from_iter(self.steps.iter().filter_map(|step| step.tensor_bytes));
        let third = bytes.len() / 3;
        let (early, late) = (bytes[..third].iter().max()?, bytes[bytes.len() - third..].iter().min()?);
        let (first, last) = (bytes[0], bytes[bytes.len() - 1]);
        (late > early && last > first.saturating_add(first / 100)).then(|| {
            let [first, last] = [first, last].map(units::bytes);
            format!(" Over the steps that were kept, the tensors in use grew from {first} to {last}.")
        })
    }
}

fn noun(kind: &str) -> String {
    if ["", "step", "repeat"].contains(&kind) { "step".to_owned() } else { format!("{kind} step") }
}

fn doing(cause: Cause, activity: Option<Activity>) -> String {
    match (cause, activity) {
        (_, Some(Activity::Compilation(compiler))) => format!("compilation, in which {}", compiler.doing()),
        (Cause::BlockingCall, _) => "waiting for the GPU".to_owned(),
        (Cause::LaunchOverhead, _) => "the host's short stretches between launches".to_owned(),
        (Cause::InterpreterLock, _) => "waiting for the interpreter lock".to_owned(),
        (Cause::Unknown, _) => "a gap on the host of which there are no samples".to_owned(),
        (cause, _) => cause.label().to_owned(),
    }
}

fn remedy(cause: Cause) -> &'static str {
    match cause {
        Cause::GarbageCollection => {
            " Call gc.freeze() after set-up, so that collections pass over what lives for the whole run."
        }
        Cause::Compilation => {
            " Run each shape and each path once during the warm-up, or pad the sizes that change to a few values."
        }
        Cause::DataLoading => " Fetch further ahead, so that one slow read does not reach the GPU.",
        Cause::Checkpoint => " Save less often, or copy the state to the host and write it from another thread.",
        Cause::InterpreterLock => " Move the other threads' Python work to another process.",
        Cause::LaunchOverhead => " Something else may have been using the host's cores.",
        _ => "",
    }
}

/// Ranks that are stuck in the same place are named together.
fn silences(all: &[OfProcess]) -> String {
    let mut places = BTreeMap::<String, (i64, Vec<u32>)>::new();
    for (process, (length_ns, place)) in all.iter().filter_map(|process| Some((process, process.silence()?))) {
        let (longest_ns, ranks) = places.entry(place).or_default();
        *longest_ns = length_ns.max(*longest_ns);
        ranks.extend(process.scope.trace.processes[process.id].rank);
    }
    let sentence = |(place, (length_ns, mut ranks)): (String, (i64, Vec<u32>))| {
        ranks.sort();
        let who = match ranks[..] {
            [] => "The process".to_owned(),
            [only] => format!("Rank {only}"),
            _ => format!("Ranks {}", runs_of(&ranks)),
        };
        format!(" {who} had spent {} {place}.", units::duration(length_ns))
    };
    places.into_iter().map(sentence).collect()
}

fn lacks(process: &OfProcess, slow: &[&WatchedStepRow]) -> Vec<String> {
    let (trace, mut lacks) = (process.scope.trace, Vec::new());
    let is_traced = trace.work.iter().any(|work| trace.streams[work.stream].process == process.id);
    let why = trace.processes[process.id].property(keys::NOT_TRACED).map_or(String::new(), |why| format!(": {why}"));
    let which = if slow.len() > 1 { "those steps" } else { "that step" };
    lacks.extend(match (is_traced, slow.is_empty() || slow.iter().any(|step| step.is_traced)) {
        (false, _) => Some(format!("No kernel was traced{why}.")),
        (true, false) => {
            Some(format!("The kernels of {which} were not traced. All that follows is of other steps, which were."))
        }
        (true, true) => Some("Kernels were traced only for a few steps, which all that follows is of.".to_owned()),
    });
    lacks.push("No operator, shape or tensor is recorded; `gpuwhy run` has those.".to_owned());
    lacks.extend(process.steps.is_empty().then(|| "No steps had been found.".to_owned()));
    lacks.extend(
        trace
            .samples
            .is_empty()
            .then(|| "There are no GPU metrics, which would show other processes and throttling.".to_owned()),
    );
    lacks
}

/// `None` for any other trace.
pub fn explain(scope: &Scope) -> Option<Watched> {
    let trace = scope.trace;
    let trigger = trace.launcher_property(keys::TRIGGER)?;
    let trigger = Trigger::ALL.into_iter().find(|known| known.as_str() == trigger)?;
    let ids = trace.processes.with_ids().filter(|(id, process)| !process.is_launcher() && scope.has_process(*id));
    let all = Vec::from_iter(ids.map(|(id, _)| OfProcess::new(scope, id)));
    let weight = |process: &&OfProcess| {
        let slow_ns = total_ns(process.steps.iter().filter(|step| step.is_subject).map(|step| step.duration_ns));
        (slow_ns, trigger == Trigger::Killed && trace.processes[process.id].cut_short, process.steps.len())
    };
    let process = all.iter().max_by_key(weight)?;
    let slow = Vec::from_iter(process.steps.iter().copied().filter(|step| step.is_subject));
    let shown = if slow.is_empty() { &process.steps } else { &slow };
    let mut found = Watched {
        trigger,
        rank: trace.processes[process.id].rank,
        steps: process.steps.len(),
        slow_steps: slow.len(),
        step_ns: median(&mut Vec::from_iter(shown.iter().map(|step| length_ns(step)))),
        usual_ns: None,
        cause: None,
        source: None,
        message: String::new(),
        lacks: lacks(process, &slow),
    };
    if slow.is_empty() {
        let last = found.step_ns.map(|step_ns| (units::count(found.steps as u64, "step"), units::duration(step_ns)));
        let last = last.map_or(String::new(), |(steps, each)| format!(" The last {steps} took {each} in the median."));
        found.message = silences(&all) + &last;
    } else {
        process.explain_slow(&slow, &mut found);
    }
    found.message = (found.message + &process.growth().unwrap_or_default()).trim_start().to_owned();
    Some(found)
}
