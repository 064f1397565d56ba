//! What the host was doing, traced backwards from a call.

use gpuwhy_trace::format::{CallClass, SpanKind, Text};
use gpuwhy_trace::{Call, Id, Span, SpanDetail, Thread, Trace};

use super::Analysis;
use super::graph::{Index, Wait};
use crate::base::cause::Cause;
use crate::base::thresholds::replay::BLOCKING_CALL_NS;
use crate::index::host::Activity;
use crate::index::scope::is_of_a_library;

/// An interval of the host's time. They are found latest first, so each ends where the one found before it starts.
pub(super) struct HostInterval {
    pub start_ns: i64,
    pub cause: Cause,
    /// The range of host work, or the name of a blocking call.
    pub name: Text,
    pub call: Index,
}

/// `None` for what has no cause of its own.
pub fn cause_of(activity: Activity) -> Option<Cause> {
    match activity {
        Activity::GarbageCollection => Some(Cause::GarbageCollection),
        Activity::Compilation(_) => Some(Cause::Compilation),
        Activity::DataLoading(_) => Some(Cause::DataLoading),
        Activity::Checkpoint => Some(Cause::Checkpoint),
        Activity::InterpreterLock => Some(Cause::InterpreterLock),
        Activity::Other | Activity::Importing | Activity::LoadingModel => None,
    }
}

fn is_users_range(trace: &Trace, detail: &SpanDetail) -> bool {
    detail.kind == SpanKind::Range && !is_of_a_library(&trace.texts[detail.domain], &trace.texts[detail.name])
}

/// Each thread's ranges, with the one around each.
pub(super) struct RangeIndex(Vec<Vec<(Id<Span>, Option<u32>)>>);

impl RangeIndex {
    fn new(analysis: &Analysis) -> Self {
        let trace = analysis.graph.trace;
        let mut threads: Vec<Vec<(Id<Span>, Option<u32>)>> = vec![Vec::new(); trace.threads.len()];
        let is_wanted = Vec::from_iter(trace.span_details.iter().map(|detail| is_users_range(trace, detail)));
        for (id, span) in trace.spans.with_ids().filter(|(_, span)| is_wanted[span.detail.index()]) {
            let ranges = &mut threads[span.thread.index()];
            let last = ranges.len().checked_sub(1).map(|last| last as u32);
            let outer = std::iter::successors(last, |&inner| ranges[inner as usize].1)
                .find(|&open| trace.spans[ranges[open as usize].0].end_ns() > span.start_ns);
            ranges.push((id, outer));
        }
        RangeIndex(threads)
    }
}

impl Analysis<'_> {
    /// The name of the innermost range that a thread had open.
    pub(super) fn range_at(&self, thread: Id<Thread>, time_ns: i64) -> Option<Text> {
        let trace = self.graph.trace;
        let ranges = &self.ranges.get_or_init(|| RangeIndex::new(self)).0[thread.index()];
        let last = ranges.partition_point(|&(span, _)| trace.spans[span].start_ns <= time_ns).checked_sub(1)?;
        let open = std::iter::successors(Some(last), |&inner| ranges[inner].1.map(|outer| outer as usize));
        open.map(|index| &trace.spans[ranges[index].0])
            .find(|span| span.end_ns() > time_ns)
            .map(|span| trace.span_details[span.detail].name)
    }

    /// The innermost range around a call that is no library's own.
    pub fn users_range(&self, id: Id<Call>) -> Option<Text> {
        let trace = self.graph.trace;
        let detail = &trace.span_details[trace.spans[self.scope.indexes.enclosing_ranges().innermost(id)?].detail];
        match is_users_range(trace, detail) {
            true => Some(detail.name),
            false => self.range_at(trace.calls[id].thread, trace.calls[id].start_ns),
        }
    }

    /// The range in the middle of the gap before a call, or else the call's own.
    pub fn range_of_gap(&self, call: Index) -> Text {
        let (graph, trace) = (&self.graph, self.graph.trace);
        let (event, id) = (graph.call(call), graph.call_id(call));
        let middle_ns = graph.gap_start_ns(call).midpoint(event.start_ns);
        let threads = [
            Some(event.thread),
            self.scope.indexes.enclosing_ranges().waiter(id),
            graph.calls[call as usize].after.map(|after| graph.call(after).thread),
        ];
        let of_call =
            || {
                self.scope.indexes.enclosing_ranges().innermost(id).map(|span| &trace.spans[span]).filter(|span| {
                    span.start_ns <= middle_ns && is_users_range(trace, &trace.span_details[span.detail])
                })
            };
        let of_gap = threads.into_iter().flatten().find_map(|thread| self.range_at(thread, middle_ns));
        of_gap.or_else(|| Some(trace.span_details[of_call()?.detail].name)).unwrap_or_default()
    }

    pub fn is_long_gap(&self, call: Index) -> bool {
        self.baseline.calls[call as usize].gap_ns >= self.long_gap_ns
    }

    pub(super) fn during(&self, call: Index, start_ns: i64) -> HostInterval {
        use CallClass::*;
        if let Some(cause) = self.host_gaps().purpose(call).and_then(cause_of) {
            return HostInterval { start_ns, cause, name: Text::EMPTY, call };
        }
        let is_blocking = match self.graph.class(call) {
            DeviceSync | StreamSync | EventSync | Allocate | Free | Copy => true,
            // Such as loading a module, which a first launch may do too.
            _ => {
                self.traced.calls[call as usize].wait == Wait::OwnWork
                    || self.baseline.calls[call as usize].own_ns >= BLOCKING_CALL_NS
            }
        };
        let (cause, name) = if is_blocking {
            (Cause::BlockingCall, self.graph.call_detail(call).name)
        } else {
            (Cause::LaunchOverhead, Text::EMPTY)
        };
        HostInterval { start_ns, cause, name, call }
    }

    /// The parts of the gap before a call, latest first.
    pub(super) fn before(&self, call: Index) -> impl Iterator<Item = HostInterval> {
        let (joint, mut own) = (&self.graph.joint, self.own_time_before(call).peekable());
        let mut around_collectives = Vec::new();
        for (start_ns, end_ns) in joint.in_gap(call).iter().rev().map(|&id| joint.arrivals[id].in_gap_ns()) {
            around_collectives.extend(std::iter::from_fn(|| own.next_if(|interval| interval.start_ns > end_ns)));
            around_collectives.extend(own.peek().map(|interval| HostInterval { start_ns: end_ns, ..*interval }));
            around_collectives.push(HostInterval { start_ns, cause: Cause::Collective, name: Text::EMPTY, call });
        }
        let waiting = self.graph.wait_before(call).into_iter().flat_map(move |wait| {
            [(wait.start_ns + wait.lead_ns, Cause::BlockingCall), (wait.start_ns, Cause::HostWork)]
                .map(|(start_ns, cause)| HostInterval { start_ns, cause, name: Text::EMPTY, call })
        });
        around_collectives.into_iter().chain(own).chain(waiting)
    }

    fn own_time_before(&self, call: Index) -> impl Iterator<Item = HostInterval> {
        let (gaps, start_ns, event) = (self.host_gaps(), self.graph.gap_start_ns(call), self.graph.call(call));
        let (cause, name) = if self.is_long_gap(call) {
            (Cause::HostWork, self.range_of_gap(call))
        } else {
            (Cause::LaunchOverhead, Text::EMPTY)
        };
        let part =
            move |start_ns, own: Option<Cause>| HostInterval { start_ns, cause: own.unwrap_or(cause), name, call };
        let portions = gaps.portions(call);
        let waited_ns = ((event.start_ns - start_ns) as f64 * gaps.lock_share(event.thread)) as i64;
        let lock_wait = (portions.is_empty() && waited_ns > 0)
            .then(|| part(event.start_ns - waited_ns, Some(Cause::InterpreterLock)));
        let known = portions.iter().rev().map(move |portion| part(portion.start_ns, cause_of(portion.activity)));
        known.chain(lock_wait).chain([part(start_ns, None)])
    }

    /// The time from a call's return to the end of the analysed part that it is the last of.
    pub(super) fn after_last(&self, call: Index, end_ns: i64) -> HostInterval {
        let start_ns = self.graph.call(call).end_ns();
        let name = self.range_at(self.graph.call(call).thread, start_ns.midpoint(end_ns)).unwrap_or_default();
        HostInterval { start_ns, cause: Cause::HostWork, name, call }
    }

    /// When a piece of work was handed to the GPU, as traced.
    pub(super) fn launched_ns(&self, work: Index) -> Option<(Index, i64)> {
        let call = self.graph.work[work as usize].call?;
        let (timing, event) = (&self.traced.calls[call as usize], self.graph.call(call));
        let from_ns = if timing.wait == Wait::OwnWork { event.start_ns } else { event.end_ns() - timing.own_ns };
        Some((call, from_ns + self.traced.work[work as usize].submit_ns))
    }
}
