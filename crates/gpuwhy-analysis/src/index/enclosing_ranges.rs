//! Which ranges a call belongs to.
//!
//! Looking only at the caller's own ranges fails for PyTorch: `backward` is pushed on the main thread, which then
//! sleeps while the autograd thread launches the kernels. A trace does not show threads waking each other, so the
//! thread that waits is inferred: it has a range open, and makes no call of its own for a while around this one.

use gpuwhy_trace::format::SpanKind;
use gpuwhy_trace::{Call, Id, Span, Thread, Trace};

use crate::base::thresholds::replay::SHORTEST_WAIT_NS;

#[derive(Clone, Copy, Default)]
struct Enclosure {
    innermost: Option<Id<Span>>,
    waiter: Option<Id<Thread>>,
}

/// One entry for each call, or none when the trace has no pushed ranges.
pub struct EnclosingRanges(Vec<Enclosure>);

#[derive(Default)]
struct ThreadState {
    open: Vec<Id<Span>>,
    previous_call_end_ns: i64,
    /// The starts of the calls still to come, last first. Kept only for threads that may wait.
    next_starts_ns: Vec<i64>,
    /// It may wait, and is not among its process's waiters at the moment.
    is_resting: bool,
}

impl ThreadState {
    fn innermost(&mut self, trace: &Trace, time_ns: i64) -> Option<Id<Span>> {
        while self.open.last().is_some_and(|&span| trace.spans[span].end_ns() <= time_ns) {
            self.open.pop();
        }
        self.open.last().copied()
    }
}

pub(crate) fn is_main(trace: &Trace, thread: Id<Thread>) -> bool {
    trace.process_of_thread(thread).pid.map(u64::from) == Some(trace.threads[thread].tid)
}

impl EnclosingRanges {
    pub fn new(trace: &Trace) -> Self {
        let pushed = |(_, span): &(Id<Span>, &Span)| trace.span_details[span.detail].kind == SpanKind::Range;
        let mut ranges = trace.spans.with_ids().filter(pushed).peekable();
        if ranges.peek().is_none() {
            return EnclosingRanges(Vec::new());
        }
        let mut states: Vec<ThreadState> = trace.threads.iter().map(|_| ThreadState::default()).collect();
        mark_possible_waiters(trace, ranges.clone().map(|(_, span)| span.thread), &mut states);
        // Only threads with an open range are asked, since a server may have had thousands of others.
        let mut waiters: Vec<Vec<Id<Thread>>> = vec![Vec::new(); trace.processes.len()];

        let enclosure = |call: &Call| {
            while let Some((id, span)) = ranges.next_if(|(_, span)| span.start_ns <= call.start_ns) {
                let state = &mut states[span.thread.index()];
                state.innermost(trace, span.start_ns);
                state.open.push(id);
                if std::mem::take(&mut state.is_resting) {
                    waiters[trace.threads[span.thread].process.index()].push(span.thread);
                }
            }
            let state = &mut states[call.thread.index()];
            let own = state.innermost(trace, call.start_ns);
            state.next_starts_ns.pop();
            state.previous_call_end_ns = state.previous_call_end_ns.max(call.end_ns());
            // A helper's own ranges, such as a collective's on the autograd thread, must fit into the wait too.
            let outermost = state.open.first().map(|&span| &trace.spans[span]);
            let task = outermost.map_or((call.start_ns, call.end_ns()), |span| (span.start_ns, span.end_ns()));
            if is_main(trace, call.thread) {
                return Enclosure { innermost: own, waiter: None };
            }
            let others = &mut waiters[trace.threads[call.thread].process.index()];
            others.retain(|other| {
                let state = &mut states[other.index()];
                state.is_resting = state.innermost(trace, call.start_ns).is_none();
                !state.is_resting
            });
            let waiting = (others.iter())
                .filter(|&&other| other != call.thread)
                .filter_map(|&other| Some((wait_around(trace, &mut states[other.index()], call, task)?, other)))
                .min();
            let innermost = own.or(waiting.map(|((_, range), _)| range));
            Enclosure { innermost, waiter: waiting.map(|(_, thread)| thread) }
        };
        EnclosingRanges(trace.calls.iter().map(enclosure).collect())
    }

    /// The innermost pushed range that a call belongs to.
    pub fn innermost(&self, call: Id<Call>) -> Option<Id<Span>> {
        self.0.get(call.index())?.innermost
    }

    /// The thread that waited while another made this call.
    pub fn waiter(&self, call: Id<Call>) -> Option<Id<Thread>> {
        self.0.get(call.index())?.waiter
    }
}

/// A thread that never uses the GPU, such as a data loader, waits for nobody unless it is the main one.
fn mark_possible_waiters(trace: &Trace, with_ranges: impl Iterator<Item = Id<Thread>>, states: &mut [ThreadState]) {
    let mut has_ranges = vec![false; trace.threads.len()];
    with_ranges.for_each(|thread| has_ranges[thread.index()] = true);
    let mut thread_counts = vec![0; trace.processes.len()];
    trace.threads.iter().for_each(|thread| thread_counts[thread.process.index()] += 1);
    let may_wait =
        |thread: Id<Thread>| has_ranges[thread.index()] && thread_counts[trace.threads[thread].process.index()] > 1;
    for call in trace.calls.iter().rev().filter(|call| may_wait(call.thread)) {
        states[call.thread.index()].next_starts_ns.push(call.start_ns);
    }
    for (id, _) in trace.threads.with_ids().filter(|(id, _)| may_wait(*id)) {
        let state = &mut states[id.index()];
        state.is_resting = is_main(trace, id) || !state.next_starts_ns.is_empty();
    }
}

/// How long a thread was silent around `task`, and in which range, if that looks like waiting for it.
fn wait_around(trace: &Trace, state: &mut ThreadState, call: &Call, task: (i64, i64)) -> Option<(i64, Id<Span>)> {
    let range = state.innermost(trace, call.start_ns)?;
    let (from, to) = (state.previous_call_end_ns, state.next_starts_ns.last().copied().unwrap_or(i64::MAX));
    let holds_task = from.max(trace.spans[range].start_ns) <= task.0 && task.1 <= to.min(trace.spans[range].end_ns());
    (holds_task && to - from >= SHORTEST_WAIT_NS).then_some((to - from, range))
}
