//! Reduces a trace to its [`Member`]s.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuwhy_trace::format::{CallClass, Text, keys};
use gpuwhy_trace::{Call, Fate, Id, Process, Trace, Untimed};
use rustc_hash::{FxHashMap, FxHashSet};

use super::describer::{Describer, Description, is_host_collective};
use super::dumps::Dumps;
use super::member::{Collective, Ending, Member, RunsAs, Step, Times};
use super::on_host;
use super::tally::{Tally, add_work, take_steps};
use crate::base::cause::Cause;
use crate::base::intervals::Intervals;
use crate::base::labels::work_name;
use crate::base::thresholds::ranks::BYSTANDER_PARTS;
use crate::base::warning::{Warning, WarningKind};
use crate::gpu_metrics::condition::Condition;
use crate::index::busy::{busy_causes, has_collectives};
use crate::index::long_events::NeedsWhole;
use crate::index::scope::Scope;
use crate::steps::{find_all_steps, find_steps};

/// Of kernels and of ranges, this many with the most time are kept.
const NAMES_KEPT: usize = 256;

#[derive(Default)]
pub struct Members {
    pub(crate) list: Vec<Member>,
    pub(crate) warnings: BTreeSet<Warning>,
    pub(crate) dumps: Dumps,
    /// Ranks run the same kernels, so each name is kept once.
    names: FxHashSet<Arc<str>>,
    skips_steps: bool,
}

impl Members {
    /// For those who need only the collectives.
    pub(crate) fn without_steps() -> Self {
        Members { skips_steps: true, ..Members::default() }
    }

    pub(crate) fn sort(&mut self) {
        self.list.sort_by_key(|member| (member.rank, member.device, member.pid));
    }

    pub fn add(&mut self, scope: &Scope) {
        self.add_with_steps(scope, if self.skips_steps { Vec::new() } else { find_steps(scope) });
    }

    /// As [`Self::add`], in all of a run's pieces.
    pub fn add_all(&mut self, scope: &Scope) -> Result<(), NeedsWhole> {
        let on_host = || scope.trace.span_details.iter().any(|it| is_host_collective(scope.trace, it));
        if scope.long.is_some() && (has_collectives(scope) || on_host()) {
            return Err(NeedsWhole);
        }
        find_all_steps(scope).map(|steps| self.add_with_steps(scope, steps))
    }

    fn add_with_steps(&mut self, scope: &Scope, steps: Vec<crate::steps::Step>) {
        let (trace, causes) = (scope.trace, busy_causes(scope));
        self.dumps.add(trace);
        let mut places: BTreeMap<(Id<Process>, u32), usize> = BTreeMap::new();
        let of_stream = trace.streams.iter().map(|stream| {
            let next = places.len();
            *places.entry((stream.process, stream.device_number)).or_insert(next)
        });
        let of_stream: Vec<usize> = of_stream.collect();
        let mut tallies: Vec<Tally> = places.iter().map(|_| Tally::default()).collect();
        let of_process = |process| places.range((process, 0)..=(process, u32::MAX)).map(|(_, &tally)| tally);

        for steps in steps.chunk_by(|a, b| a.process == b.process) {
            for tally in steps[0].process.into_iter().flat_map(of_process) {
                take_steps(&mut tallies[tally], steps);
            }
        }

        scope.each_piece(|piece| {
            add_work(piece, &causes, &of_stream, &mut tallies, !self.skips_steps);
            for (&(process, _), &tally) in places.iter().filter(|_| scope.long.is_some()) {
                tallies[tally].drop_earlier_work(&trace.processes[process]);
            }
        });
        for work in scope.untimed().filter(|work| work.fate == Fate::Unfinished) {
            tallies[of_stream[work.stream.index()]].unfinished.push(work);
        }
        let is_on_host: Vec<bool> = trace.span_details.iter().map(|it| is_host_collective(trace, it)).collect();
        let mut open = vec![None; trace.processes.len()];
        for (_, span) in scope.spans().filter(|(_, span)| span.open || is_on_host[span.detail.index()]) {
            let process = trace.threads[span.thread].process;
            if !is_on_host[span.detail.index()] {
                open[process.index()] = Some(format!("range {:?}", &trace.texts[trace.span_details[span.detail].name]));
            } else if let Some(tally) = of_process(process).find(|&tally| tallies[tally].all.bounds().is_some()) {
                tallies[tally].on_host.push(span);
            }
        }
        if trace.call_details.iter().any(|detail| detail.open) {
            for call in trace.calls.iter().filter(|call| trace.call_details[call.detail].open) {
                let name = &trace.texts[trace.call_details[call.detail].name];
                open[trace.threads[call.thread].process.index()] = Some(name.to_owned());
            }
        }

        let launches = tallies.iter().flat_map(|tally| {
            let timed = tally.collectives.iter().map(|&(work, _)| trace.work[work].call);
            timed.chain(tally.unfinished.iter().map(|work| work.call)).flatten()
        });
        let mut describer = Describer::new(scope, launches.collect());
        if describer.stray_calls > 0 {
            let warning = "some of NCCL's calls could not be tied to their kernels, as happens under CUDA graphs; \
                `gpuwhy stats range-trace` lists them";
            self.warnings.insert(WarningKind::UntiedCollectives.with(warning));
        }
        let queued = queued_launches(trace);
        let recording_end_ns = trace.processes.iter().map(|process| process.last_seen_ns).max().unwrap_or(0);
        let first = self.list.len();
        for (&(process, device), &tally) in &places {
            let tally = std::mem::take(&mut tallies[tally]);
            if tally.all.bounds().is_some() || !tally.unfinished.is_empty() {
                let collectives = collectives(trace, &tally, &causes, &queued, &mut describer);
                let other = tally.unfinished.iter().find(|work| causes[work.detail.index()] != Cause::Collective);
                let ending = Ending {
                    recording_end_ns,
                    last_seen_ns: trace.processes[process].last_seen_ns,
                    last_work_ns: tally.all.bounds().map_or(0, |bounds| bounds.1),
                    has_exited: !trace.processes[process].cut_short,
                    unfinished: other.map(|work| {
                        (
                            scope.indexes.kernel_names().short_name(work_name(trace, &trace.details[work.detail])),
                            launch_ns(trace, work),
                        )
                    }),
                    open: open[process.index()].clone(),
                };
                let member = self.member(scope, (&trace.processes[process], device), tally);
                self.list.push(Member { collectives, ending, process: process.index(), ..member });
            }
        }
        self.list[first..].chunk_by_mut(|a, b| a.process == b.process).for_each(mark_bystanders);
    }

    fn member(&mut self, scope: &Scope, (process, number): (&Process, u32), mut tally: Tally) -> Member {
        let (trace, device) = (scope.trace, process.devices[&number]);
        tally.settle(process, i64::MAX);
        let span = tally.first_ns.zip(tally.all.bounds()).map(|(first_ns, (_, last_ns))| (first_ns, last_ns));
        let steady_ns = tally.steady.as_ref().and_then(Intervals::bounds).or(span).unwrap_or_default();
        let recorded = |(step, times): (Step, Times)| Step {
            start_ns: step.start_ns + step.times.elapsed_ns - times.elapsed_ns,
            times,
            ..step
        };
        let steps = tally.steps.into_iter().zip(tally.step_times).map(recorded).collect();
        let communicators = process.properties.keys().filter_map(|key| key.strip_prefix(keys::nccl::COMMUNICATOR));
        let mut shared = |name: &str| {
            self.names.get(name).cloned().unwrap_or_else(|| {
                let name = Arc::<str>::from(name);
                self.names.insert(name.clone());
                name
            })
        };
        let kernels = longest(trace, &tally.kernels, &mut shared);
        Member {
            rank: process.rank,
            device: number,
            pid: process.pid,
            host: process.property(keys::HOST).map(str::to_owned),
            gpu_name: trace.devices[device].property(keys::device::NAME).map(str::to_owned),
            world_size: process.property(keys::WORLD_SIZE).and_then(|size| size.parse().ok()),
            origin_ns: trace.origin_ns,
            whole: tally.whole_times,
            steady: tally.steady_times,
            steps,
            communicators: communicators.map(str::to_owned).collect(),
            short_names: kernels
                .keys()
                .map(|name| (name.clone(), shared(&scope.indexes.kernel_names().short_name(name))))
                .collect(),
            kernels,
            idle_in_ranges: longest(trace, &tally.idle_in_ranges, &mut |name| name.into()),
            condition: Condition::of(scope, device, steady_ns),
            ..Member::default()
        }
    }
}

/// Of one process's members.
fn mark_bystanders(members: &mut [Member]) {
    let busy_ns = |member: &Member| member.whole.elapsed_ns - member.whole.idle_ns;
    let most_ns = members.iter().map(busy_ns).max().unwrap_or(0);
    for member in members.iter_mut().filter(|member| member.rank.is_some() && member.collectives.is_empty()) {
        member.is_bystander = busy_ns(member) < most_ns / BYSTANDER_PARTS;
    }
}

fn longest(
    trace: &Trace,
    totals: &FxHashMap<Text, (u32, i64)>,
    label: &mut dyn FnMut(&str) -> Arc<str>,
) -> BTreeMap<Arc<str>, (u32, i64)> {
    let mut totals: Vec<_> = totals.iter().filter(|(name, _)| !name.is_empty()).collect();
    totals.sort_by_key(|(name, total)| (-total.1, &trace.texts[**name]));
    let mut kept: BTreeMap<Arc<str>, (u32, i64)> = BTreeMap::new();
    for (&name, &(count, time_ns)) in totals.into_iter().take(NAMES_KEPT) {
        let total = kept.entry(label(&trace.texts[name])).or_default();
        *total = (total.0 + count, total.1.saturating_add(time_ns));
    }
    kept
}

/// The launches whose work waits for other work that never finished: on its own stream, or through an event.
fn queued_launches(trace: &Trace) -> FxHashSet<Id<Call>> {
    let unfinished = trace.untimed.iter().filter(|work| work.fate == Fate::Unfinished);
    let launches = Vec::from_iter(unfinished.filter_map(|work| Some((work.call?, work.stream))));
    let Some(&(first, _)) = launches.first() else { return FxHashSet::default() };
    let mut stuck_since = FxHashMap::default();
    launches.iter().for_each(|&(call, stream)| _ = stuck_since.entry(stream).or_insert(call));
    for wait in trace.syncs.iter().filter(|sync| sync.call > first && sync.class == CallClass::StreamWait) {
        let (Some(stream), Some(record), Some(other)) = (wait.stream, wait.record, wait.record_stream) else {
            continue;
        };
        if stuck_since.get(&other).is_some_and(|&since| since < record) {
            let since = stuck_since.entry(stream).or_insert(wait.call);
            *since = wait.call.min(*since);
        }
    }
    launches.into_iter().filter(|(call, stream)| stuck_since[stream] < *call).map(|(call, _)| call).collect()
}

fn launch_ns(trace: &Trace, work: &Untimed) -> i64 {
    work.call.map_or(0, |call| trace.calls[call].start_ns)
}

fn collectives<'a>(
    trace: &Trace,
    tally: &Tally<'a>,
    causes: &[Cause],
    queued: &FxHashSet<Id<Call>>,
    describer: &mut Describer<'a>,
) -> Vec<Collective> {
    let new = |(kind, sequence): Description, stream, start_ns, duration_ns: Option<i64>| Collective {
        runs_as: RunsAs::Unfinished,
        kind,
        sequence,
        stream,
        start_ns,
        duration_ns: duration_ns.unwrap_or(0),
        is_finished: duration_ns.is_some(),
        is_queued: false,
        is_steady: tally.is_steady(start_ns),
        exposed_ns: duration_ns.map_or(0, |length| length - tally.compute.overlap_ns(start_ns, start_ns + length)),
        before: Times::default(),
        kernels_before: 0,
    };
    let mut all = Vec::with_capacity(tally.collectives.len());
    for &(id, kernels_before) in &tally.collectives {
        let (work, runs_as) = (&trace.work[id], RunsAs::Kernel(id));
        let (detail, stream) = (&trace.details[work.detail], trace.streams[work.stream].number);
        let description = describer.of_kernel(detail.name, detail.args, work.call);
        all.push(Collective {
            runs_as,
            kernels_before,
            ..new(description, stream, work.start_ns, Some(work.duration_ns))
        });
    }
    for work in tally.unfinished.iter().filter(|work| causes[work.detail.index()] == Cause::Collective) {
        let (detail, stream) = (&trace.details[work.detail], trace.streams[work.stream].number);
        let description = describer.of_kernel(detail.name, detail.args, work.call);
        let is_queued = work.call.is_some_and(|call| queued.contains(&call));
        all.push(Collective { is_queued, ..new(description, stream, launch_ns(trace, work), None) });
    }
    for &range in &tally.on_host {
        let (start_ns, end_ns, resumed) = on_host::extent(trace, range);
        let duration_ns = (!range.open).then_some(end_ns - start_ns);
        let runs_as = if range.open { RunsAs::Unfinished } else { RunsAs::Host(resumed) };
        all.push(Collective { runs_as, ..new(describer.of_host_range(range), u64::MAX, start_ns, duration_ns) });
    }
    all.sort_by_key(|collective| (!collective.is_finished, collective.start_ns));

    let everything = Intervals::everything();
    let (mut done, mut until_ns) = (Times::default(), all.first().map_or(0, |first| first.start_ns));
    for collective in all.iter_mut().filter(|collective| collective.is_finished) {
        let since = tally.steady.as_ref().unwrap_or(&everything).clip(until_ns, collective.start_ns);
        done = tally.added(done, since);
        (collective.before, until_ns) = (done, collective.start_ns);
    }
    all
}
