//! What the host did in each gap of the analysed calls, and which calls it made only to compile or to save.

use gpuwhy_trace::format::{Direction, Text, WorkKind};
use gpuwhy_trace::{Call, Id, Stack, Thread};
use rustc_hash::FxHashMap;

use super::Analysis;
use super::graph::{Index, Wait};
use crate::base::durations::heaviest;
use crate::base::thresholds::findings::FEWEST_CPU_SAMPLES;
use crate::base::thresholds::replay::{
    DISPATCH_GAPS_A_STEP, HOST_WORK_GAP_NS, LONGEST_DISPATCH_NS, SMALLEST_INPUT_BYTES,
};
use crate::index::host::{Activity, Compiler, Evidence, Gap, Portion, Sample, may_load_module};

#[derive(Default)]
pub struct HostGaps {
    /// By the call that ends the gap; only where something is known.
    portions: FxHashMap<Index, Vec<Portion>>,
    purposes: FxHashMap<Index, Activity>,
    /// By thread: the share of its other gaps in which it waited for the interpreter's lock. Those are too short to
    /// have a sample each.
    lock_shares: Vec<f64>,
    /// The samples that those shares come from.
    pub lock_samples: Vec<(Id<Thread>, Sample)>,
}

impl HostGaps {
    pub fn portions(&self, call: Index) -> &[Portion] {
        if self.portions.is_empty() { &[] } else { self.portions.get(&call).map_or(&[], Vec::as_slice) }
    }

    pub fn purpose(&self, call: Index) -> Option<Activity> {
        if self.purposes.is_empty() { None } else { self.purposes.get(&call).copied() }
    }

    pub fn lock_share(&self, thread: Id<Thread>) -> f64 {
        self.lock_shares.get(thread.index()).copied().unwrap_or(0.0)
    }

    /// The calls with a portion or a purpose, in order.
    pub fn calls(&self) -> Vec<Index> {
        let mut calls: Vec<Index> = self.portions.keys().chain(self.purposes.keys()).copied().collect();
        calls.sort_unstable();
        calls.dedup();
        calls
    }
}

impl Analysis<'_> {
    /// A slow framework may take as long to dispatch an operator as a program takes for work of its own. But it does
    /// so again and again.
    pub(super) fn shortest_long_gap_ns(&self) -> i64 {
        let is_middling = |&call: &Index| {
            (HOST_WORK_GAP_NS..LONGEST_DISPATCH_NS).contains(&self.baseline.calls[call as usize].gap_ns)
        };
        let steps = self.each_step().iter().filter(|step| step.counts()).count();
        // An instance of `--range` may hold a whole loop, as a trace without steps does.
        let may_hold_loop = steps == 0 || self.scope.filter.range.is_some();
        let many = DISPATCH_GAPS_A_STEP * if may_hold_loop { steps.max(5) } else { steps };
        if self.calls().filter(is_middling).nth(many).is_some() { LONGEST_DISPATCH_NS } else { HOST_WORK_GAP_NS }
    }

    pub fn gap(&self, call: Index) -> Gap {
        let graph = &self.graph;
        let before = graph.calls[call as usize].after.map(|before| graph.call_id(before));
        let (next, start_ns) = (graph.call(call), graph.gap_start_ns(call));
        // Nothing is known of what the host did while it was not recorded.
        let pauses = &graph.trace.process_of_thread(next.thread).pauses;
        let resumed_ns = pauses[..pauses.partition_point(|pause| pause.1 <= next.start_ns)].last().map(|pause| pause.1);
        Gap {
            start_ns: start_ns.max(resumed_ns.unwrap_or(start_ns)),
            end_ns: next.start_ns,
            before,
            next: graph.call_id(call),
        }
    }

    pub fn host_gaps(&self) -> &HostGaps {
        self.host_gaps.get_or_init(|| {
            let mut gaps = HostGaps { purposes: self.purposes(), ..HostGaps::default() };
            let (host, mut unknown) = (self.scope.indexes.host(), Vec::new());
            for call in self.calls() {
                if self.traced.calls[call as usize].gap_ns < HOST_WORK_GAP_NS && gaps.purpose(call).is_none() {
                    continue;
                }
                let (gap, mut portions) = (self.gap(call), host.explain(&self.gap(call)));
                if let Some(upload) = (!portions.is_empty()).then(|| self.upload_after(call)).flatten() {
                    host.mark_input(&gap, upload, self.follows_download(call), &mut portions);
                }
                // A wait that is shorter than the sampler's period is weighed with the others of its kind.
                let is_short_wait = |portion: &Portion| {
                    matches!(portion.evidence, Evidence::Sample(sample) if gap.end_ns - gap.start_ns < sample.period_ns.into())
                        && portion.activity == Activity::InterpreterLock
                };
                if portions.is_empty() || portions.iter().any(is_short_wait) {
                    unknown.push(call);
                } else {
                    gaps.portions.insert(call, portions);
                }
            }
            self.explain_by_likeness(&mut gaps, &unknown);
            self.share_lock_waits(&mut gaps);
            gaps
        })
    }

    fn purposes(&self) -> FxHashMap<Index, Activity> {
        let (graph, trace, host) = (&self.graph, self.graph.trace, self.scope.indexes.host());
        let mut first_launches: Option<FxHashMap<Text, Option<Id<Call>>>> = None;
        // Only a recording from the start shows which launch of a kernel is its first.
        let mut is_first_launch = |call: Index| {
            let process = trace.process_of_thread(graph.call(call).thread);
            let first_launches = first_launches.get_or_insert_with(|| {
                trace.work.iter().rev().map(|work| (trace.details[work.detail].name, work.call)).collect()
            });
            let is_first = |work| first_launches[&graph.detail(work).name] == Some(graph.call_id(call));
            process.is_ours() && process.pauses.is_empty() && graph.work_of(call).any(is_first)
        };
        let has_episodes = host.has_episodes();
        let purpose = |call: Index| {
            let detail = graph.call_detail(call);
            let timing = &self.baseline.calls[call as usize];
            let has_waited = matches!(timing.wait, Wait::Device(_));
            let may_load =
                may_load_module(detail, if has_waited { graph.call(call).duration_ns } else { timing.own_ns });
            let loads = detail.traits.loads_code || (may_load && is_first_launch(call));
            let known = has_episodes.then(|| host.purpose_of(graph.call_id(call))).flatten();
            Some((call, known.or(loads.then_some(Activity::Compilation(Compiler::ModuleLoading)))?))
        };
        self.calls().filter_map(purpose).collect()
    }

    fn follows_download(&self, call: Index) -> bool {
        let graph = &self.graph;
        // A sync may come after it.
        let before = std::iter::successors(graph.calls[call as usize].after, |&call| graph.calls[call as usize].after);
        before
            .take(2)
            .flat_map(|call| graph.work_of(call))
            .any(|work| graph.detail(work).direction == Direction::DeviceToHost)
    }

    /// The stack that leads to an upload of some size, if one comes next and before any kernel.
    fn upload_after(&self, call: Index) -> Option<Stack> {
        let (graph, host) = (&self.graph, self.scope.indexes.host());
        let next_calls = call..(graph.calls.len() as Index).min(call + 12);
        let mut work = next_calls.clone().flat_map(|call| graph.work_of(call)).map(|work| graph.detail(work));
        let is_input = |detail: &&gpuwhy_trace::format::Detail| {
            detail.direction == Direction::HostToDevice && detail.bytes >= Some(SMALLEST_INPUT_BYTES)
        };
        work.find(|detail| is_input(detail) || detail.kind == WorkKind::Kernel).filter(is_input)?;
        // JAX uploads from a thread of its own, which has no Python stack.
        let stacks = || next_calls.clone().filter_map(|call| host.own_stack(graph.call_id(call)));
        stacks().find(|stack| stack.python.is_some()).or_else(|| stacks().next())
    }

    /// Gaps of a millisecond or so are sampled only now and then. The rest of them, before the same call and about as
    /// long, are taken to be like most of those.
    fn explain_by_likeness(&self, gaps: &mut HostGaps, unknown: &[Index]) {
        let length_ns = |call: Index| self.traced.calls[call as usize].gap_ns;
        let mut sampled: FxHashMap<_, Vec<Portion>> = FxHashMap::default();
        for (&call, portions) in gaps.portions.iter().filter(|(call, _)| length_ns(**call) <= 4 * LONGEST_DISPATCH_NS) {
            let samples = portions.iter().filter(|portion| matches!(portion.evidence, Evidence::Sample(_)));
            sampled.entry(self.graph.call(call).detail).or_default().extend(samples);
        }
        let commonest = |(detail, mut portions): (_, Vec<Portion>)| {
            let (activity, count) = heaviest(portions.iter().map(|portion| (portion.activity, 1)))?;
            let is_most = count as usize >= FEWEST_CPU_SAMPLES && count as usize * 3 >= portions.len() * 2;
            portions.sort_by_key(|portion| portion.start_ns);
            Some((detail, *portions.iter().find(|portion| portion.activity == activity).filter(|_| is_most)?))
        };
        let usual: FxHashMap<_, Portion> = sampled.into_iter().filter_map(commonest).collect();
        for &call in unknown.iter().filter(|&&call| length_ns(call) <= 4 * LONGEST_DISPATCH_NS) {
            let is_alike = |like: &&Portion| like.activity.is_cause() && length_ns(call) * 3 >= like.duration_ns;
            if let Some(&like) = usual.get(&self.graph.call(call).detail).filter(is_alike) {
                let portion = Portion { start_ns: self.graph.gap_start_ns(call), duration_ns: length_ns(call), ..like };
                gaps.portions.insert(call, vec![portion]);
            }
        }
    }

    fn share_lock_waits(&self, gaps: &mut HostGaps) {
        let (graph, trace, host) = (&self.graph, self.graph.trace, self.scope.indexes.host());
        let is_wait = |sample: &&Sample| sample.activity == Activity::InterpreterLock;
        if trace.threads.with_ids().all(|(thread, _)| !host.python_samples(thread).iter().any(|it| is_wait(&it))) {
            return;
        }
        let (mut other_ns, mut waited_ns) = (vec![0; trace.threads.len()], vec![0; trace.threads.len()]);
        let mut coming: Vec<&[Sample]> =
            trace.threads.with_ids().map(|(thread, _)| host.python_samples(thread)).collect();
        for call in self.calls().filter(|call| !gaps.portions.contains_key(call)) {
            let (gap, thread) = (self.gap(call), graph.call(call).thread);
            other_ns[thread.index()] += (gap.end_ns - gap.start_ns).max(0);
            // A sample is dated before it is taken, and so may seem to lie in the call before the gap.
            let from_ns = gap.before.map_or(gap.start_ns, |before| trace.calls[before].start_ns);
            let samples = &mut coming[thread.index()];
            while let Some((sample, rest)) = samples.split_first().filter(|(next, _)| next.time_ns < gap.end_ns) {
                if sample.time_ns >= from_ns && is_wait(&sample) {
                    waited_ns[thread.index()] += i64::from(sample.period_ns);
                    gaps.lock_samples.push((thread, *sample));
                }
                *samples = rest;
            }
        }
        let share = |(waited_ns, other_ns): (i64, i64)| (waited_ns as f64 / other_ns.max(1) as f64).min(1.0);
        gaps.lock_shares = waited_ns.into_iter().zip(other_ns).map(share).collect();
    }
}
