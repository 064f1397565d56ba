//! The part of a trace that `--range`, `--from`, `--to`, `--device` and `--rank` select.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use gpuwhy_trace::format::{FrameKind, SpanKind};
use gpuwhy_trace::{Call, Id, Process, Span, SpanDetail, Stream, Trace, Untimed, Work};

use super::cache::Indexes;
use super::filter::{Filter, FilterError, check_number};
use super::long_events::LongEvents;
use super::operators;
use super::range_instances::{self, Instance};
use crate::base::intervals::Intervals;
use crate::base::labels::span_name;
use crate::base::pattern;

/// What `--range` selects.
struct InRange {
    calls: Vec<bool>,
    /// By frame: whether a graph's node that was captured there lies in the range. Empty if none does.
    captures: Vec<bool>,
    /// When the ranges were open.
    host: Intervals,
    /// From the first to the last work of each instance.
    gpu: Intervals,
    /// The same as `host`, for each process.
    by_process: Vec<Intervals>,
}

pub struct Scope<'a> {
    pub trace: &'a Trace,
    pub filter: Filter,
    from_ns: i64,
    to_ns: i64,
    processes: Vec<bool>,
    streams: Vec<bool>,
    in_range: Option<InRange>,
    /// Totals count only the events that start in it. The pieces of a run overlap, and their shares do not.
    pub share: Range<i64>,
    /// Set where `trace` is only the [home](LongEvents::home) of a long run. [`Self::each_piece`] has all events.
    pub long: Option<Arc<LongEvents>>,
    /// Shared with every scope that is made from this one.
    pub indexes: Arc<Indexes<'a>>,
}

impl<'a> Scope<'a> {
    pub fn whole(trace: &'a Trace) -> Self {
        Self::without_range(trace, Filter::default())
    }

    pub fn of_piece(trace: &'a Trace, share: Range<i64>) -> Self {
        Scope { share, ..Self::whole(trace) }
    }

    /// Visits a long run's pieces in order, and any other as one piece. The ids of names, details and frames are the
    /// same in all.
    pub fn each_piece(&self, mut visit: impl FnMut(&Scope) + Send) {
        match &self.long {
            Some(long) => long.visit(long.pieces().shares.iter(), visit),
            None => visit(self),
        }
    }

    /// The work of all pieces, selected or not. That is faster than to visit them, but tells no launches.
    pub fn unfiltered_work(&self) -> impl Iterator<Item = Work> + Clone {
        let (held, packed) = (self.trace.work.as_slice(), self.long.as_ref().map(|long| &long.packed.work));
        let count = packed.map_or(held.len(), |packed| packed.count());
        (0..count).map(move |at| packed.map_or_else(|| held[at], |packed| packed.get(at)))
    }

    /// Of that, what totals count.
    pub fn counted_work(&self) -> impl Iterator<Item = Work> {
        let begun = self.unfiltered_work().take_while(|work| work.start_ns < self.to_ns);
        begun.filter(|work| self.has_work(work) && self.share.contains(&work.start_ns))
    }

    fn without_range(trace: &'a Trace, filter: Filter) -> Self {
        let processes: Vec<bool> =
            trace.processes.iter().map(|process| filter.rank.is_none_or(|rank| process.rank == Some(rank))).collect();
        let on_device = |stream: &Stream| filter.device.is_none_or(|device| stream.device_number == device);
        let streams =
            trace.streams.iter().map(|stream| processes[stream.process.index()] && on_device(stream)).collect();
        let (from_ns, to_ns) = (filter.from_ns.unwrap_or(i64::MIN / 2), filter.to_ns.unwrap_or(i64::MAX / 2));
        Scope {
            trace,
            filter,
            from_ns,
            to_ns,
            processes,
            streams,
            in_range: None,
            share: i64::MIN..i64::MAX,
            long: None,
            indexes: Arc::new(Indexes::new(trace)),
        }
    }

    /// It does not apply `--step`, which needs the steps.
    pub fn new(trace: &'a Trace, filter: Filter) -> Result<Self, FilterError> {
        Self::with_indexes(trace, filter, Arc::new(Indexes::new(trace)))
    }

    fn with_indexes(trace: &'a Trace, filter: Filter, indexes: Arc<Indexes<'a>>) -> Result<Self, FilterError> {
        check_number("rank", filter.rank, trace.processes.iter().filter_map(|process| process.rank))?;
        let devices = trace.processes.iter().flat_map(|process| process.devices.keys().copied());
        check_number("device", filter.device, devices)?;
        let mut scope = Scope { indexes, ..Self::without_range(trace, filter) };
        if scope.from_ns >= scope.to_ns {
            return Err(FilterError::Backwards);
        }
        if let Some(name) = &scope.filter.range {
            scope.in_range = Some(scope.select_range(name)?);
        }
        Ok(scope)
    }

    fn select_range(&self, wanted: &str) -> Result<InRange, FilterError> {
        let trace = self.trace;
        let named: Vec<bool> = trace.span_details.iter().map(|detail| range_is_named(trace, detail, wanted)).collect();
        let captures = captured_in_range(trace, wanted);
        if !named.contains(&true) && captures.is_empty() {
            let spans = self.indexes.operators().spans_named(|name| pattern::matches(wanted, name));
            if !spans.is_empty() {
                let repeated = self.indexes.operators().repeated(&spans);
                let spans = spans.into_iter().map(|span| &trace.spans[span]).chain(&repeated);
                let mut spans = Vec::from_iter(spans.filter(|span| self.has_span(span)));
                spans.sort_by_key(|span| span.start_ns);
                return Ok(self.select(&range_instances::of(trace, spans.into_iter().map(|span| ((), span))), captures));
            }
            let ranges = trace.span_details.iter().filter(|it| is_range(it)).map(|it| &trace.texts[it.name]);
            let classes = trace.span_details.iter().filter_map(|it| operators::module_name(trace, it));
            let names: BTreeSet<_> =
                ranges.chain(classes.map(operators::class_of)).map(|it| format!("{it:?}")).collect();
            return Err(FilterError::NoSuch {
                what: if operators::any(trace) { "range, module or operator" } else { "range" },
                wanted: format!("{wanted:?}"),
                known: Vec::from_iter(names),
            });
        }
        let ranges = self.spans().filter(|(_, span)| named[span.detail.index()]);
        Ok(self.select(&range_instances::of(trace, ranges.map(|(_, span)| ((), span))), captures))
    }

    /// Only what is launched in these instances, which come in order of start.
    pub fn narrowed_to(mut self, instances: &[Instance<()>]) -> Self {
        self.in_range = None;
        Scope { in_range: Some(self.select(instances, Vec::new())), ..self }
    }

    fn select(&self, instances: &[Instance<()>], captures: Vec<bool>) -> InRange {
        let trace = self.trace;
        let mut instance_of = vec![None; trace.calls.len()];
        range_instances::for_each_call_in(trace, self.indexes.enclosing_ranges(), instances, |call, index| {
            instance_of[call.index()] = Some(index as u32)
        });
        let mut extents = vec![(i64::MAX, i64::MIN); instances.len()];
        for work in self.work() {
            if let Some(index) = work.call.and_then(|call| instance_of[call.index()]) {
                let extent = &mut extents[index as usize];
                *extent = (extent.0.min(work.start_ns), extent.1.max(work.end_ns()));
            }
        }
        let mut by_process = vec![Intervals::default(); trace.processes.len()];
        instances.iter().for_each(|instance| {
            by_process[instance.process(trace).index()].push_apart(instance.start_ns, instance.end_ns)
        });
        InRange {
            calls: instance_of.iter().map(Option::is_some).collect(),
            captures,
            host: instances.iter().map(|instance| (instance.start_ns, instance.end_ns)).collect(),
            by_process,
            gpu: extents.into_iter().collect(),
        }
    }

    /// What the filter selects apart from `--step`.
    pub fn of_every_step(&self) -> Result<Scope<'a>, FilterError> {
        Self::with_indexes(self.trace, Filter { step: None, ..self.filter.clone() }, self.indexes.clone())
    }

    pub fn unfiltered(&self) -> Scope<'a> {
        Scope { indexes: self.indexes.clone(), ..Self::whole(self.trace) }
    }

    /// The same devices and ranks between two times, with no `--range`.
    pub fn between(&self, from_ns: i64, to_ns: i64) -> Scope<'a> {
        let filter = Filter { range: None, step: None, from_ns: Some(from_ns), to_ns: Some(to_ns), ..self.filter };
        Scope { indexes: self.indexes.clone(), ..Self::without_range(self.trace, filter) }
    }

    /// Whether something that happens on the host at that moment is selected.
    pub fn has_moment(&self, process: Id<Process>, time_ns: i64) -> bool {
        self.has_process(process)
            && self.overlaps(time_ns, time_ns)
            && self.range_instances(process).is_none_or(|instances| instances.contains(time_ns))
    }

    /// The first and the last selected moment of a process's host.
    pub fn host_window(&self, process: Id<Process>) -> Option<(i64, i64)> {
        let whole = (0, self.trace.processes[process].last_seen_ns);
        let (first_ns, last_ns) = self.range_instances(process).map_or(Some(whole), Intervals::bounds)?;
        Some((first_ns.max(self.from_ns), last_ns.min(self.to_ns))).filter(|(first_ns, last_ns)| first_ns <= last_ns)
    }

    /// The times of `--from` and `--to`, which lie far beyond the trace where they were not given.
    pub fn bounds_ns(&self) -> (i64, i64) {
        (self.from_ns, self.to_ns)
    }

    fn overlaps(&self, start_ns: i64, end_ns: i64) -> bool {
        start_ns < self.to_ns && (end_ns > self.from_ns || start_ns == self.from_ns)
    }

    fn is_in_range(&self, call: Option<Id<Call>>) -> bool {
        self.in_range.as_ref().is_none_or(|range| call.is_some_and(|call| range.calls[call.index()]))
    }

    pub fn has_process(&self, process: Id<Process>) -> bool {
        self.processes[process.index()]
    }

    pub fn has_stream(&self, stream: Id<Stream>) -> bool {
        self.streams[stream.index()]
    }

    pub fn has_work(&self, work: &Work) -> bool {
        self.has_stream(work.stream)
            && self.overlaps(work.start_ns, work.end_ns())
            && (self.is_in_range(work.call) || self.was_captured_in_range(work))
    }

    fn was_captured_in_range(&self, work: &Work) -> bool {
        let captures = self.in_range.as_ref().map(|range| &range.captures).filter(|captures| !captures.is_empty());
        captures.and_then(|captures| Some(captures[self.trace.capture_of(work)?.spans?.index()])).unwrap_or(false)
    }

    pub fn has_call(&self, id: Id<Call>) -> bool {
        let call = &self.trace.calls[id];
        let device = self.trace.call_details[call.detail].device_number;
        self.has_process(self.trace.threads[call.thread].process)
            && self.filter.device.zip(device).is_none_or(|(wanted, device)| wanted == device)
            && self.overlaps(call.start_ns, call.end_ns())
            && self.is_in_range(Some(id))
    }

    /// The selected work, in order of start. Work that reaches into the window counts whole.
    pub fn work(&self) -> impl Iterator<Item = &'a Work> {
        self.work_with_ids().map(|(_, work)| work)
    }

    pub fn work_of_share(&self) -> impl Iterator<Item = &'a Work> {
        self.work().filter(|work| self.share.contains(&work.start_ns))
    }

    pub fn work_with_ids(&self) -> impl Iterator<Item = (Id<Work>, &'a Work)> {
        let begun = self.trace.work.with_ids().take_while(|(_, work)| work.start_ns < self.to_ns);
        begun.filter(|(_, work)| self.has_work(work))
    }

    pub fn calls(&self) -> impl Iterator<Item = (Id<Call>, &'a Call)> {
        self.trace.calls.with_ids().filter(|(id, _)| self.has_call(*id))
    }

    pub fn calls_of_share(&self) -> impl Iterator<Item = (Id<Call>, &'a Call)> {
        self.calls().filter(|(_, call)| self.share.contains(&call.start_ns))
    }

    /// With `--range`, a span has to lie inside it.
    pub fn has_span(&self, span: &Span) -> bool {
        let covered = |range: &InRange| range.host.overlap_ns(span.start_ns, span.end_ns()) == span.duration_ns;
        self.has_process(self.trace.threads[span.thread].process)
            && self.overlaps(span.start_ns, span.end_ns())
            && self.in_range.as_ref().is_none_or(|range| range.host.contains(span.start_ns) && covered(range))
    }

    pub fn spans(&self) -> impl Iterator<Item = (Id<Span>, &'a Span)> {
        self.trace.spans.with_ids().filter(|(_, span)| self.has_span(span))
    }

    pub fn untimed(&self) -> impl Iterator<Item = &'a Untimed> {
        let launched_here = |work: &Untimed| work.call.map_or(self.in_range.is_none(), |call| self.has_call(call));
        self.trace.untimed.iter().filter(move |work| self.has_stream(work.stream) && launched_here(work))
    }

    /// The moments in which a GPU without work counts as idle: not between two instances of `--range`.
    pub fn idle_windows(&self) -> Intervals {
        self.recorded_part_of(self.in_range.as_ref().map_or(&Intervals::everything(), |range| &range.gpu))
    }

    /// With `--range`: when a process had it open.
    pub fn range_instances(&self, process: Id<Process>) -> Option<&Intervals> {
        self.in_range.as_ref().map(|range| &range.by_process[process.index()])
    }

    /// Leaves out what lies beyond `--from` and `--to`, and when every process that used a GPU was paused.
    fn recorded_part_of(&self, windows: &Intervals) -> Intervals {
        let streams = self.trace.streams.with_ids().filter(|(id, _)| self.has_stream(*id));
        let processes: BTreeSet<_> = streams.map(|(_, stream)| stream.process).collect();
        let pauses =
            processes.into_iter().map(|process| self.trace.processes[process].pauses.iter().copied().collect());
        let paused = pauses.reduce(|all: Intervals, next| all.intersection(&next)).unwrap_or_default();
        windows.intersection(&Intervals::one(self.from_ns, self.to_ns)).without(&paused)
    }
}

fn captured_in_range(trace: &Trace, wanted: &str) -> Vec<bool> {
    let mut is_in_range: Vec<bool> = Vec::new();
    for frame in trace.frames.iter() {
        let is_it = frame.kind == FrameKind::Range && pattern::matches(wanted, &trace.texts[frame.function]);
        is_in_range.push(is_it || frame.parent.is_some_and(|parent| is_in_range[parent.index()]));
    }
    if is_in_range.contains(&true) { is_in_range } else { Vec::new() }
}

pub(crate) fn is_range(detail: &SpanDetail) -> bool {
    matches!(detail.kind, SpanKind::Range | SpanKind::ProcessRange)
}

/// NVTX domains in which libraries mark their own insides.
const LIBRARY_DOMAINS: [&str; 10] =
    ["CCCL", "TSL", "NCCL", "NVSHMEM", "cuBLAS", "cuBLASLt", "cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE"];

/// A report leaves these out, since the user did not write them and cannot act on them.
pub fn is_of_a_library(domain: &str, name: &str) -> bool {
    LIBRARY_DOMAINS.iter().any(|known| known.eq_ignore_ascii_case(domain))
        || ["cub::", "thrust::", "ncclGroup"].iter().any(|it| name.starts_with(it))
}

/// Whether spans with this detail are ranges that `wanted` (`NAME` or `NAME@DOMAIN`) names.
pub fn range_is_named(trace: &Trace, detail: &SpanDetail, wanted: &str) -> bool {
    let (name, domain) = (&trace.texts[detail.name], &trace.texts[detail.domain]);
    let in_domain = |(wanted, of): (&str, &str)| pattern::matches(wanted, name) && pattern::matches(of, domain);
    is_range(detail) && (pattern::matches(wanted, name) || wanted.rsplit_once('@').is_some_and(in_domain))
}

/// The innermost range that a call belongs to.
pub fn range_name<'a>(scope: &Scope<'a>, call: Id<Call>) -> Option<&'a str> {
    Some(span_name(scope.trace, scope.indexes.enclosing_ranges().innermost(call)?))
}
