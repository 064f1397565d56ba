//! The instances of some ranges, and the calls that lie in each.

use gpuwhy_trace::format::SpanKind;
use gpuwhy_trace::{Call, Id, Process, Span, Thread, Trace};
use rustc_hash::FxHashMap;

use crate::base::range_sums::{RangeSums, Sum};
use crate::index::enclosing_ranges::EnclosingRanges;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Thread(Id<Thread>),
    Process(Id<Process>),
}

/// Ranges of one group that overlap, taken as one, so that recursion counts no call twice.
pub struct Instance<G> {
    pub group: G,
    pub start_ns: i64,
    pub end_ns: i64,
    holder: Holder,
}

impl Instance<()> {
    /// All that a process launches between two times, or only one of its threads.
    pub fn new(process: Id<Process>, thread: Option<Id<Thread>>, (start_ns, end_ns): (i64, i64)) -> Self {
        Instance { group: (), start_ns, end_ns, holder: thread.map_or(Holder::Process(process), Holder::Thread) }
    }
}

impl<G> Instance<G> {
    pub fn process(&self, trace: &Trace) -> Id<Process> {
        match self.holder {
            Holder::Thread(thread) => trace.threads[thread].process,
            Holder::Process(process) => process,
        }
    }
}

/// `ranges` come in order of start, each with the group that it is counted in.
pub fn of<'a, G: Copy + Eq + std::hash::Hash>(
    trace: &Trace,
    ranges: impl Iterator<Item = (G, &'a Span)>,
) -> Vec<Instance<G>> {
    let mut instances: Vec<Instance<G>> = Vec::new();
    let mut latest: FxHashMap<(G, Holder), usize> = FxHashMap::default();
    for (group, span) in ranges {
        let holder = match trace.span_details[span.detail].kind {
            SpanKind::ProcessRange => Holder::Process(trace.threads[span.thread].process),
            _ => Holder::Thread(span.thread),
        };
        match latest.get(&(group, holder)).map(|&index| &mut instances[index]) {
            Some(last) if span.start_ns < last.end_ns => last.end_ns = last.end_ns.max(span.end_ns()),
            _ => {
                latest.insert((group, holder), instances.len());
                instances.push(Instance { group, start_ns: span.start_ns, end_ns: span.end_ns(), holder });
            }
        }
    }
    instances
}

fn places(trace: &Trace) -> usize {
    trace.threads.len() + trace.processes.len()
}

fn place(trace: &Trace, holder: Holder) -> usize {
    match holder {
        Holder::Thread(thread) => thread.index(),
        Holder::Process(process) => trace.threads.len() + process.index(),
    }
}

/// Those whose instances may hold a call, its own thread first.
fn holders(trace: &Trace, enclosing_ranges: &EnclosingRanges, call: Id<Call>) -> impl Iterator<Item = Holder> {
    let own = trace.calls[call].thread;
    let threads = std::iter::once(own).chain(enclosing_ranges.waiter(call)).map(Holder::Thread);
    threads.chain([Holder::Process(trace.threads[own].process)])
}

/// Calls `visit` with each call and the index of each instance that it lies in, on the first holder that has any.
pub fn for_each_call_in(
    trace: &Trace,
    enclosing_ranges: &EnclosingRanges,
    instances: &[Instance<()>],
    mut visit: impl FnMut(Id<Call>, usize),
) {
    let mut coming = instances.iter().enumerate().peekable();
    let mut open = vec![Vec::new(); places(trace)];
    for (id, call) in trace.calls.with_ids() {
        while let Some((index, instance)) = coming.next_if(|(_, instance)| instance.start_ns <= call.start_ns) {
            open[place(trace, instance.holder)].push(index);
        }
        for holder in holders(trace, enclosing_ranges, id) {
            let open = &mut open[place(trace, holder)];
            open.retain(|&index| instances[index].end_ns > call.start_ns);
            open.iter().for_each(|&index| visit(id, index));
            if !open.is_empty() {
                break;
            }
        }
    }
}

/// How many of the sorted times are at most `time_ns`. It is quickest where that is a little above `guess`.
fn count_up_to(times_ns: &[i64], time_ns: i64, guess: usize) -> usize {
    let is_passed = |other_ns: &i64| *other_ns <= time_ns;
    let near = &times_ns[guess..times_ns.len().min(guess + 4)];
    match near.iter().position(|other_ns| !is_passed(other_ns)) {
        Some(offset) if times_ns[..guess].last().is_none_or(is_passed) => guess + offset,
        _ => times_ns.partition_point(is_passed),
    }
}

/// For each instance, the sum of the values whose calls lie in it. The cost does not grow with how many are open at once.
pub fn sums<G, T: Sum>(
    trace: &Trace,
    enclosing_ranges: &EnclosingRanges,
    instances: &[Instance<G>],
    values: impl Iterator<Item = (Id<Call>, T)>,
) -> Vec<T> {
    if instances.is_empty() {
        return Vec::new();
    }
    // Between two neighbouring edges, a holder's calls all lie in the same instances.
    let mut edges: Vec<Vec<i64>> = vec![Vec::new(); places(trace)];
    instances.iter().for_each(|it| edges[place(trace, it.holder)].extend([it.start_ns, it.end_ns]));
    let mut stretches = Vec::from_iter(edges.iter_mut().map(|edges| {
        edges.sort_unstable();
        edges.dedup();
        vec![T::default(); edges.len()]
    }));
    // Values come roughly in order of time, so most lie where the one before did.
    let mut last = vec![0; edges.len()];
    for (call, value) in values {
        let start_ns = trace.calls[call].start_ns;
        for at in holders(trace, enclosing_ranges, call).map(|holder| place(trace, holder)) {
            let (edges, passed) = (&edges[at], &mut last[at]);
            *passed = count_up_to(edges, start_ns, *passed);
            if let Some(stretch) = passed.checked_sub(1) {
                stretches[at][stretch].add(&value);
            }
        }
    }
    let stretches = Vec::from_iter(stretches.into_iter().map(RangeSums::new));
    let of_instance = |instance: &Instance<G>| {
        let at = place(trace, instance.holder);
        let edge = |time_ns| edges[at].partition_point(|&edge_ns| edge_ns < time_ns);
        stretches[at].of(edge(instance.start_ns)..edge(instance.end_ns))
    };
    instances.iter().map(of_instance).collect()
}

/// Whether each lies in another of its group, on the thread that `waiters` gives for it, which then has its calls too.
pub fn are_awaited<G: Copy + Eq + std::hash::Hash>(
    instances: &[Instance<G>],
    waiters: impl Iterator<Item = Option<Id<Thread>>>,
) -> Vec<bool> {
    let mut ends_ns: FxHashMap<(G, Holder), i64> = FxHashMap::default();
    let is_awaited = |(instance, waiter): (&Instance<G>, Option<Id<Thread>>)| {
        let outer = waiter.map(Holder::Thread).filter(|&it| it != instance.holder);
        let is_awaited = outer.and_then(|it| ends_ns.get(&(instance.group, it))) >= Some(&instance.end_ns);
        ends_ns.insert((instance.group, instance.holder), instance.end_ns);
        is_awaited
    };
    instances.iter().zip(waiters).map(is_awaited).collect()
}
