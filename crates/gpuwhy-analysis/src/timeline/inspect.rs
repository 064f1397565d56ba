//! Everything that is known about one event, and the events that it is tied to.

use gpuwhy_trace::format::{CallClass, ChannelKind, Detail, MemoryKind, Migration, SpanKind, WorkKind};
use gpuwhy_trace::{Call, Id, Span, Stream, Work};
use serde::Serialize;
use ts_rs::TS;

use super::overlay::Overlay;
use super::{Event, Paint, Position, Source, Timeline, span_label};
use crate::base::units;
use crate::index::operators::module_name;
use crate::names::Explanation;
use crate::replay::Cause;
use crate::replay::graph::Bound;
use crate::stats::launches::queue_ns;
use crate::timeline::stacks::{Stacks, Trail};

/// More arrows than this from one graph launch would hide its work.
const MAX_LINKS: usize = 24;

/// How far a GPU's clock may seem to be ahead of the host's.
const CLOCK_SKEW_NS: i64 = 1_000_000;

/// Bounds the look for work that is missing from a damaged trace.
const MAX_SCANNED: usize = 2_000_000;

#[derive(Debug, Serialize, TS)]
pub struct Inspection<'a> {
    #[serde(flatten)]
    pub place: Position,
    pub kind: &'static str,
    pub label: &'a str,
    pub name: &'a str,
    pub paint: Paint,
    pub facts: Vec<(&'static str, String)>,
    pub explanation: Option<&'a Explanation>,
    pub links: Vec<Link<'a>>,
    /// Whether a call stands behind it, whose stack can be asked for.
    pub has_stack: bool,
}

#[derive(Debug, Serialize, TS)]
pub struct Link<'a> {
    pub relation: Relation,
    pub label: &'a str,
    #[serde(flatten)]
    pub place: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    LaunchedBy,
    Launches,
    WaitsFor,
    RecordedBy,
    /// Work that had to end before this work could start.
    HeldBy,
    /// What a gap or a part of the critical path is about.
    Concerns,
    /// The calls on either side of a gap, in neither of which the host was then.
    NextCall,
    PreviousCall,
}

#[derive(Default)]
struct Findings {
    facts: Vec<(&'static str, String)>,
    links: Vec<(Relation, Event)>,
}

impl Findings {
    fn fact(&mut self, name: &'static str, value: Option<impl ToString>) {
        self.facts.extend(value.map(|value| (name, value.to_string())));
    }
}

/// The event itself or, for an inferred one, the recorded event that it is about.
pub fn subject(timeline: &Timeline, event: Event) -> Option<Event> {
    match event.source {
        _ if !timeline.events.has(event) => None,
        Source::Inferred => timeline.events.inferred_spans()[event.index as usize].subject,
        _ => Some(event),
    }
}

/// The work or the call of `near` whose stack is the event's.
fn stack_holder(timeline: &Timeline, near: &Timeline, event: Event) -> Option<Event> {
    let holder = near.events.same_as(&timeline.events, subject(timeline, event)?)?;
    match holder.source {
        Source::Work => near.events.trace.work[holder.id()].call.and(Some(holder)),
        Source::Call => Some(holder),
        Source::Span | Source::Inferred => None,
    }
}

/// The stacks are those of `near`; see [`inspect`].
pub fn trail(timeline: &Timeline, near: &Timeline, stacks: &Stacks, event: Event) -> Option<Trail> {
    stack_holder(timeline, near, event).map(|holder| match holder.source {
        Source::Work => stacks.of_work(&near.events.trace.work[holder.id()]),
        _ => stacks.of_call(holder.id()),
    })
}

/// `near` holds the event's [`subject`] with its links: it is the same timeline, or that of an excerpt.
pub fn inspect<'a>(timeline: &'a Timeline, near: &Timeline, event: Event) -> Option<Inspection<'a>> {
    let (events, place) = (&timeline.events, timeline.place(event)?);
    let (source, style) = (event.source, events.style(event));
    let (mut found, own) = (Findings::default(), || near.events.same_as(events, event));
    let kind = match source {
        Source::Work => work(near, own()?.id(), &mut found),
        Source::Call => call(near, own()?.id(), &mut found),
        Source::Span => span(near, &near.events.trace.spans[own()?.id()], &mut found),
        Source::Inferred => inferred_span(timeline, event, &mut found),
    };
    if source != Source::Inferred {
        found.links.retain_mut(|(_, other)| events.same_as(&near.events, *other).map(|same| *other = same).is_some());
    }
    events.overlay.get().inspect(|overlay| add_analysis(overlay, event, &mut found));
    found.fact("Critical path", events.is_on_critical_path(event).then_some("on it"));
    let link = |(relation, other): (Relation, Event)| {
        Some(Link { relation, place: timeline.place(other)?, label: events.label(other.source, events.style(other)) })
    };
    Some(Inspection {
        place,
        kind,
        label: events.label(source, style),
        name: events.name(source, style),
        paint: events.paint(source, style),
        facts: found.facts,
        explanation: (source == Source::Work).then(|| events.explanation(style)).flatten(),
        links: found.links.into_iter().filter_map(link).collect(),
        has_stack: stack_holder(timeline, near, event).is_some(),
    })
}

fn work(timeline: &Timeline, id: Id<Work>, found: &mut Findings) -> &'static str {
    let trace = timeline.events.trace;
    let work = &trace.work[id];
    let detail = &trace.details[work.detail];
    found.fact("Queued for", work.call.map(|call| units::duration(queue_ns(&trace.calls[call], work))));
    match detail.kind {
        WorkKind::Kernel => launch_shape(detail, found),
        WorkKind::Copy | WorkKind::Memset => transfer(detail, work.duration_ns, found),
        WorkKind::Graph | WorkKind::Unknown => {}
    }
    found.fact("Graph", detail.graph);
    found.fact("Graph node", detail.graph_node);
    found.fact("Arguments", trace.texts.get(detail.args));
    found.links.extend(work.call.map(|call| (Relation::LaunchedBy, Event::of(Source::Call, call))));
    detail.kind.as_str()
}

/// The analysis also infers waits from their times, but it covers only a part of the trace.
fn add_analysis(overlay: &Overlay, event: Event, found: &mut Findings) {
    if let Some((bound, blocker)) = overlay.hold_on(event.id()).filter(|_| event.source == Source::Work) {
        found.fact("Started after", Some(what_held(bound)));
        // The work before it on its own stream needs no arrow.
        let blocker = blocker.filter(|_| bound != Bound::Stream);
        found.links.extend(blocker.map(|work| (Relation::HeldBy, Event::of(Source::Work, work))));
    }
    if let Some(work) = overlay.awaited_by(event.id()).filter(|_| event.source == Source::Call) {
        found.links.retain(|(relation, _)| *relation != Relation::WaitsFor);
        let place = found.links.partition_point(|(relation, _)| *relation == Relation::Launches);
        found.links.insert(place, (Relation::WaitsFor, Event::of(Source::Work, work)));
    }
}

fn what_held(bound: Bound) -> &'static str {
    match bound {
        Bound::Launch => "its launch",
        Bound::Stream => "earlier work on its stream",
        Bound::Event => "an event of another stream",
        Bound::DefaultStream => "other work, by the default stream's rule",
        Bound::Channel => "another copy in the same direction",
        Bound::HostFunction => "a host function in its stream or graph",
        Bound::OtherStream => "work on another stream (inferred)",
    }
}

fn inferred_span(timeline: &Timeline, event: Event, found: &mut Findings) -> &'static str {
    let inferred_span = &timeline.events.inferred_spans()[event.index as usize];
    let style = &timeline.events.inferred_styles()[inferred_span.style as usize];
    let why = style.cause.map(|cause| match cause {
        Cause::Compute => "a kernel ran",
        Cause::Collective => "a collective ran, and no kernel beside it",
        Cause::Copy => "a copy ran, and no kernel beside it",
        Cause::HostWork => "the host ran the program's own code",
        Cause::GarbageCollection => "Python's garbage collector ran",
        Cause::Compilation => "the host compiled, tuned or loaded code for the GPU",
        Cause::DataLoading => "the host prepared the next batch, or waited for it",
        Cause::Checkpoint => "the host saved a checkpoint",
        Cause::InterpreterLock => "the launching thread waited for Python's interpreter lock",
        Cause::LaunchOverhead => "the host was launching, or the GPU was starting what it had been given",
        Cause::BlockingCall => "the host was inside a call that blocks",
        Cause::AnotherStream => "the next work waited for another stream",
        Cause::AnotherProcess => "another process was in a step, and this one was not",
        Cause::HostFunction => "the next work waited for a host function in its stream or graph",
        Cause::SparseBind => "the next work waited for sparse memory to be bound",
        Cause::Unknown => "nothing in the trace explains it",
    });
    found.fact("Why", why);
    let relation = |subject: Event| match timeline.events.times(subject) {
        _ if subject.source != Source::Call => Relation::Concerns,
        (start_ns, _) if start_ns >= inferred_span.end_ns => Relation::NextCall,
        (_, end_ns) if end_ns <= inferred_span.start_ns => Relation::PreviousCall,
        _ => Relation::Concerns,
    };
    found.links.extend(inferred_span.subject.map(|subject| (relation(subject), subject)));
    style.kind
}

fn or_unknown(value: Option<String>) -> Option<String> {
    value.or(Some("unknown".to_owned()))
}

fn launch_shape(detail: &Detail, found: &mut Findings) {
    let shape = |x: Option<u32>, y: Option<u32>, z: Option<u32>| Some(format!("{} × {} × {}", x?, y?, z?));
    found.fact("Grid", or_unknown(shape(detail.grid_x, detail.grid_y, detail.grid_z)));
    found.fact("Block", or_unknown(shape(detail.block_x, detail.block_y, detail.block_z)));
    found.fact("Blocks a cluster", detail.cluster_blocks.filter(|&blocks| blocks > 1));
    found.fact("Registers a thread", detail.registers);
    let shared = [detail.static_shared_bytes, detail.dynamic_shared_bytes].into_iter().flatten().map(u64::from);
    found.fact("Shared memory", shared.reduce(|a, b| a + b).map(units::bytes));
    let local = detail.local_bytes_per_thread.filter(|&bytes| bytes > 0);
    found.fact("Local memory a thread", local.map(|bytes| units::bytes(bytes.into())));
}

fn transfer(detail: &Detail, duration_ns: i64, found: &mut Findings) {
    found.fact("Size", or_unknown(detail.bytes.map(units::bytes)));
    let moved = detail.bytes.filter(|_| duration_ns > 0);
    found.fact("Rate", moved.map(|bytes| units::rate(bytes as f64 * 1e9 / duration_ns as f64)));
    let memory = |kind: MemoryKind| (kind != MemoryKind::Unknown).then(|| format!("{} memory", kind.as_str()));
    found.fact("From", memory(detail.source_memory));
    found.fact("To", memory(detail.destination_memory));
    found.fact("From GPU", detail.source_device);
    found.fact("To GPU", detail.destination_device);
    found.fact("Migration", (detail.migration != Migration::None).then(|| detail.migration.as_str().replace('_', " ")));
    found.fact("Copy channel", detail.channel.filter(|_| detail.channel_kind == ChannelKind::AsyncCopy));
}

fn call(timeline: &Timeline, id: Id<Call>, found: &mut Findings) -> &'static str {
    let trace = timeline.events.trace;
    let call = &trace.calls[id];
    let detail = &trace.call_details[call.detail];
    found.fact("Error code", (detail.result != 0).then_some(detail.result));
    found.fact("Returned", detail.open.then_some("never"));
    found.fact("Captured", detail.captured.then_some("into a graph; it ran nothing"));
    found.fact("Work launched", (call.work_count > 1).then(|| units::number(call.work_count.into())));
    found.fact("Correlation", (call.correlation != 0).then_some(call.correlation));

    let first = trace.work.partition_point(|work| work.start_ns < call.start_ns - CLOCK_SKEW_NS);
    let later = (first..trace.work.len()).take(MAX_SCANNED).map(Id::<Work>::new);
    let launched = later.filter(|&work| trace.work[work].call == Some(id));
    let shown = launched.take(MAX_LINKS.min(call.work_count as usize));
    found.links.extend(shown.map(|work| (Relation::Launches, Event::of(Source::Work, work))));

    let sync = trace.sync_of(id);
    found.fact("Stream", sync.and_then(|it| it.stream).or(detail.stream).map(|it| trace.streams[it].number));
    found.links.extend(awaited(timeline, id).map(|work| (Relation::WaitsFor, Event::of(Source::Work, work))));
    found.links.extend(sync.and_then(|it| it.record).map(|it| (Relation::RecordedBy, Event::of(Source::Call, it))));
    "API call"
}

/// The last work that a wait covers, if it was still to finish when the wait began.
fn awaited(timeline: &Timeline, id: Id<Call>) -> Option<Id<Work>> {
    let trace = timeline.events.trace;
    let (call, sync) = (&trace.calls[id], trace.sync_of(id));
    let (detail, process) = (&trace.call_details[call.detail], trace.threads[call.thread].process);
    let last = match detail.class {
        CallClass::StreamSync => last_launched(timeline, sync.and_then(|it| it.stream).or(detail.stream)?, id),
        CallClass::EventSync | CallClass::StreamWait => last_launched(timeline, sync?.record_stream?, sync?.record?),
        CallClass::DeviceSync => {
            let own = || trace.streams.with_ids().filter(|(_, stream)| stream.process == process);
            let only = own().next().map(|(_, stream)| stream.device_number);
            let only = only.filter(|&only| own().all(|(_, stream)| stream.device_number == only));
            let device = sync.and_then(|it| it.device_number).or(detail.device_number).or(only)?;
            let streams = own().filter(|(_, stream)| stream.device_number == device);
            streams
                .filter_map(|(stream, _)| last_launched(timeline, stream, id))
                .max_by_key(|&it| trace.work[it].end_ns())
        }
        _ => None,
    };
    last.filter(|&work| trace.work[work].end_ns() > call.start_ns)
}

/// A stream runs its work in the order of its launches, so this is a binary search.
fn last_launched(timeline: &Timeline, stream: Id<Stream>, before: Id<Call>) -> Option<Id<Work>> {
    let trace = timeline.events.trace;
    let is_earlier = |&index: &u32| {
        let work = &trace.work[Id::new(index as usize)];
        work.call.map_or(work.start_ns < trace.calls[before].start_ns, |call| call < before)
    };
    let last_of_lanes = timeline.tracks[timeline.stream_tracks[stream.index()]?].lanes().filter_map(|(_, lane)| {
        let earlier = &lane.members()[..lane.members().partition_point(is_earlier)];
        earlier.last().map(|&index| Id::<Work>::new(index as usize))
    });
    last_of_lanes.max_by_key(|&work| trace.work[work].end_ns())
}

fn span(timeline: &Timeline, span: &Span, found: &mut Findings) -> &'static str {
    let trace = timeline.events.trace;
    let detail = &trace.span_details[span.detail];
    found.fact("Ended", span.open.then_some("never"));
    found.fact("Whole name", Some(&trace.texts[detail.name]).filter(|name| *name != span_label(trace, detail)));
    found.fact("Domain", trace.texts.get(detail.domain));
    found.fact("Category", trace.texts.get(detail.category));
    found.fact("Arguments", trace.texts.get(span.args));
    match detail.kind {
        SpanKind::Range | SpanKind::ProcessRange => "range",
        SpanKind::Mark => "mark",
        SpanKind::Operator => "operator",
        SpanKind::PythonFrame if module_name(trace, detail).is_some() => "module",
        SpanKind::PythonFrame => "Python frame",
        SpanKind::Overhead => "tracer overhead",
        SpanKind::Unknown => "span",
    }
}
