//! Waits for the GPU that make no CUDA call.
//!
//! XLA puts a host function behind each computation and each copy, and a thread that needs the result sleeps until that
//! has run. The trace shows only a gap, in which the GPU finishes. The host's own work may span that moment too, so a
//! gap counts as a wait only where its calls, the length of the queue or its samples show one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use gpuwhy_trace::format::{CallClass, Direction};
use gpuwhy_trace::{Frame, Id, Process, Stack, Stream};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Index, Timing};
use crate::base::durations::{median, total_ns};
use crate::base::thresholds::findings::FEWEST_CPU_SAMPLES;
use crate::base::thresholds::replay::{
    FULL_CALLBACK_QUEUE, HOST_WORK_GAP_NS, LONGEST_WAKE_NS, WAIT_TO_WAKE_FACTOR, WELL_SAMPLED_NS,
};
use crate::index::host::{Activity, Host, Sample};

/// It takes the first part of the gap before a call. Only the rest is that call's `gap_ns`.
#[derive(Clone, Copy)]
pub struct CallbackWait {
    pub work: Index,
    pub reason: Reason,
    /// As traced: when the gap began, and when the thread went on.
    pub start_ns: i64,
    pub end_ns: i64,
    /// The host's own work before it waits.
    pub lead_ns: i64,
    /// From the end of both that and the GPU's work until it goes on.
    pub wake_ns: i64,
    pub stack: Option<Stack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// The host is as far ahead as the framework allows.
    FullQueue,
    /// A thread of the framework's downloads a result once it is ready.
    BeforeRead,
    AfterRead,
    /// The thread's stack shows it.
    Result,
}

/// A gap in which the work before a host function ended.
struct Candidate {
    call: Index,
    work: Index,
    /// The host functions that its stream still holds.
    pending: usize,
}

/// A host function that has yet to run: when the work before it ends, that work, and its stream.
type Pending = Reverse<(i64, Index, Id<Stream>)>;

/// Gathers the candidates while the graph is learnt.
#[derive(Default)]
pub(super) struct Callbacks {
    pending: FxHashMap<Id<Process>, BinaryHeap<Pending>>,
    in_stream: FxHashMap<Id<Stream>, usize>,
    candidates: Vec<Candidate>,
}

impl Callbacks {
    pub fn launch(&mut self, graph: &Graph, stream: Id<Stream>, behind: Option<Index>) {
        let Some(work) = behind else { return };
        let pending = self.pending.entry(graph.trace.streams[stream].process).or_default();
        pending.push(Reverse((graph.event(work).end_ns(), work, stream)));
        *self.in_stream.entry(stream).or_default() += 1;
    }

    #[inline]
    pub fn reach(&mut self, graph: &Graph, call: Index) {
        if self.pending.is_empty() {
            return;
        }
        let Some(pending) = self.pending.get_mut(&graph.process_of_call(call)) else { return };
        let (start_ns, mut last) = (graph.call(call).start_ns, None);
        while let Some(&Reverse((_, work, stream))) = pending.peek().filter(|next| next.0.0 <= start_ns) {
            pending.pop();
            let left = self.in_stream.entry(stream).and_modify(|count| *count -= 1).or_default();
            last = Some(Candidate { call, work, pending: *left });
        }
        self.candidates.extend(last.filter(|_| start_ns - graph.gap_start_ns(call) >= HOST_WORK_GAP_NS));
    }

    /// Takes the waits out of their gaps.
    pub fn settle(self, host: Host, graph: &mut Graph, timing: &mut Timing) {
        let is_plain = |it: &&Candidate| {
            let node = &graph.calls[it.call as usize];
            node.after.is_some() && !node.is_nested && graph.joint.in_gap(it.call).is_empty()
        };
        let mut groups = BTreeMap::<_, Vec<Gap>>::new();
        let is_helper = if self.candidates.is_empty() { Vec::new() } else { graph.helper_threads() };
        for candidate in self.candidates.iter().filter(is_plain) {
            let gap = Gap::new(host, graph, &is_helper, candidate);
            let (process, detail) = (graph.process_of_call(gap.call), graph.call_detail(gap.call));
            groups.entry((gap.reason, process, detail.name, detail.kernel)).or_default().push(gap);
        }
        let mut waits = Vec::new();
        for (&(reason, ..), gaps) in &groups {
            waits.extend(match reason {
                Reason::FullQueue => for_room(graph, gaps),
                _ => for_results(host, gaps),
            });
        }
        for (call, wait) in waits {
            timing.calls[call as usize].gap_ns = graph.call(call).start_ns - wait.end_ns;
            graph.callback_waits.insert(call, wait);
        }
    }
}

struct Gap<'s> {
    call: Index,
    work: Index,
    /// What it is, if it is a wait.
    reason: Reason,
    start_ns: i64,
    /// When the work had ended, and then how long the gap went on.
    ready_ns: i64,
    lag_ns: i64,
    /// The samples of Python before that moment, and after it.
    before: &'s [Sample],
    after: &'s [Sample],
    /// A native sample, which only a running thread gives, came with the last of `before` or after it.
    was_running: bool,
}

impl<'s> Gap<'s> {
    fn new(host: Host<'s, '_>, graph: &Graph, is_helper: &[bool], candidate: &Candidate) -> Self {
        let &Candidate { call, work, pending } = candidate;
        let (event, start_ns) = (graph.call(call), graph.gap_start_ns(call));
        let ready_ns = graph.event(work).end_ns().max(start_ns);
        let is_read = |work: Index| {
            let by = graph.work[work as usize].call.map(|call| graph.call(call).thread.index());
            graph.detail(work).direction == Direction::DeviceToHost && by.is_some_and(|thread| is_helper[thread])
        };
        // The stream is first told to wait for the result.
        let mut next = (call..graph.calls.len() as Index).take(2).flat_map(|call| graph.work_of(call));
        let reason = match is_helper[event.thread.index()] {
            true if next.any(is_read) => Reason::BeforeRead,
            false if is_read(work) => Reason::AfterRead,
            _ if pending >= FULL_CALLBACK_QUEUE => Reason::FullQueue,
            _ => Reason::Result,
        };
        let (python, native) = host.samples_behind(event.thread, start_ns, event.start_ns);
        let (before, after) = python.split_at(python.partition_point(|sample| sample.time_ns < ready_ns));
        let is_late = |sample: &Sample| {
            before.last().is_some_and(|last| sample.time_ns + i64::from(sample.period_ns) >= last.time_ns)
                && sample.time_ns < ready_ns
        };
        let (lag_ns, was_running) = (event.start_ns - ready_ns, native.iter().any(is_late));
        Gap { call, work, reason, start_ns, ready_ns, lag_ns, before, after, was_running }
    }

    fn waited_ns(&self) -> i64 {
        self.ready_ns - self.start_ns
    }

    /// Where the thread was as the work ended.
    fn line(&self) -> Option<Id<Frame>> {
        self.before.last()?.stack.python
    }

    /// How long the thread stayed on that line afterwards.
    fn stayed_ns(&self) -> i64 {
        self.until_ns(self.after.iter().take_while(|sample| sample.stack.python == self.line()).count())
    }

    /// On a busy host the thread wakes late, and its samples show that it is still in the wait.
    fn late_wake_ns(&self, host: Host) -> Option<i64> {
        let asleep = self.after.iter().take_while(|sample| host.marks(sample.stack).awaits_gpu).count();
        (asleep > self.waking().len()).then(|| self.until_ns(asleep))
    }

    /// The time that so many of the samples after the work's end stand for.
    fn until_ns(&self, staying: usize) -> i64 {
        match (self.after[..staying].last().or(self.before.last()), self.after.get(staying)) {
            (Some(last), Some(next)) => last.time_ns.midpoint(next.time_ns) - self.ready_ns,
            _ => self.lag_ns,
        }
    }

    fn waking(&self) -> &'s [Sample] {
        &self.after[..self.after.partition_point(|sample| sample.time_ns - self.ready_ns < LONGEST_WAKE_NS)]
    }

    fn as_wait(&self, lead_ns: i64, wake_ns: i64, stack: Option<Stack>) -> (Index, CallbackWait) {
        let Gap { call, work, reason, start_ns, ready_ns, .. } = *self;
        (call, CallbackWait { work, reason, start_ns, end_ns: ready_ns + wake_ns, lead_ns, wake_ns, stack })
    }
}

/// The host's own work is what such a gap takes while the queue has room.
fn for_room(graph: &Graph, gaps: &[Gap]) -> Vec<(Index, CallbackWait)> {
    const CALLS_SEARCHED: usize = 10_000;
    let of = |call: Index| (graph.call(call).thread, graph.call_detail(call).name, graph.call_detail(call).kernel);
    let is_alike = |&call: &Index| {
        let follows_callback = call > 0 && graph.class(call - 1) == CallClass::HostFunction;
        follows_callback && of(call) == of(gaps[0].call)
    };
    let earlier = (0..gaps[0].call).rev().take(CALLS_SEARCHED).filter(is_alike).take(FULL_CALLBACK_QUEUE);
    let mut lengths = Vec::from_iter(earlier.map(|call| graph.call(call).start_ns - graph.gap_start_ns(call)));
    let own_ns = median(&mut lengths).unwrap_or(0);
    let wait = |gap: &Gap| {
        let wake_ns = gap.lag_ns.min(LONGEST_WAKE_NS);
        (gap.waited_ns() + gap.lag_ns > own_ns).then(|| gap.as_wait(own_ns.min(gap.waited_ns()), wake_ns, None))
    };
    gaps.iter().filter_map(wait).collect()
}

/// A method that is written in C++ has no frame, as `Array.block_until_ready` has none. Its line gives it away: the
/// thread sleeps there until the GPU has finished, and then leaves at once.
fn waiting_lines(gaps: &[Gap]) -> FxHashSet<Id<Frame>> {
    let mut by_line = BTreeMap::<_, Vec<&Gap>>::new();
    for gap in gaps.iter().filter(|gap| gap.reason == Reason::Result) {
        gap.line().into_iter().for_each(|line| by_line.entry(line).or_default().push(gap));
    }
    let sampled: usize = by_line.values().map(Vec::len).sum();
    let waits = |own: &[&Gap]| {
        let (count, waited_ns) = (own.len() as i64, total_ns(own.iter().map(|gap| gap.waited_ns())));
        let stayed_ns = total_ns(own.iter().map(|gap| gap.stayed_ns()));
        let works = |gap: &&&Gap| gap.was_running || gap.before.last().is_some_and(|it| it.activity != Activity::Other);
        // In a short gap the last sample may be of the work before the wait, unless nearly all gaps have the same.
        let is_last = waited_ns >= WELL_SAMPLED_NS * count || own.len() * 10 >= sampled * 9;
        is_last
            && stayed_ns <= (LONGEST_WAKE_NS * count).min(waited_ns / WAIT_TO_WAKE_FACTOR)
            && own.iter().filter(works).count() * 10 <= own.len()
    };
    by_line.into_iter().filter(|(_, own)| waits(own)).map(|(line, _)| line).collect()
}

/// A gap has a sample or two, so the gaps before one call share their evidence.
fn for_results(host: Host, gaps: &[Gap]) -> Vec<(Index, CallbackWait)> {
    let lines = waiting_lines(gaps);
    let is_waiting = |sample: &&Sample| {
        host.marks(sample.stack).awaits_gpu || sample.stack.python.is_some_and(|line| lines.contains(&line))
    };
    let verdict = |gap: &Gap| gap.before.last().or(gap.waking().first()).map(|sample| is_waiting(&sample));
    let [ayes, noes] = [true, false].map(|side| gaps.iter().filter(|gap| verdict(gap) == Some(side)).count());
    let is_seen = gaps.iter().flat_map(|gap| gap.before.iter().chain(gap.after)).any(|sample| is_waiting(&sample));
    let is_wait = |gap: &&Gap| match (verdict(gap), gap.reason) {
        (Some(true), _) => true,
        _ if gap.lag_ns > LONGEST_WAKE_NS => gap.late_wake_ns(host).is_some(),
        (verdict, Reason::Result) => verdict.is_none() && ayes > noes,
        // A download that the program started ahead of time holds nothing up.
        _ => is_seen || noes < FEWEST_CPU_SAMPLES,
    };
    let waits = Vec::from_iter(gaps.iter().filter(is_wait));
    let share = |samples: &mut dyn Iterator<Item = &Sample>| {
        let [mut waiting_ns, mut all_ns] = [0.0; 2];
        for sample in samples {
            all_ns += f64::from(sample.period_ns);
            waiting_ns += if is_waiting(&sample) { f64::from(sample.period_ns) } else { 0.0 };
        }
        if all_ns > 0.0 { waiting_ns / all_ns } else { 1.0 }
    };
    let waiting = share(&mut waits.iter().flat_map(|gap| gap.before));
    let waking = share(&mut waits.iter().flat_map(|gap| gap.waking()));
    let wait = |gap: &&Gap| {
        let waiting = if gap.waited_ns() >= WELL_SAMPLED_NS { share(&mut gap.before.iter()) } else { waiting };
        let lead_ns = (gap.waited_ns() as f64 * (1.0 - waiting)) as i64;
        let stack = gap.before.iter().chain(gap.after).find(is_waiting).map(|sample| sample.stack);
        let usual_wake_ns = (gap.lag_ns.min(LONGEST_WAKE_NS) as f64 * waking) as i64;
        gap.as_wait(lead_ns, gap.late_wake_ns(host).unwrap_or(usual_wake_ns), stack)
    };
    waits.iter().map(wait).collect()
}
