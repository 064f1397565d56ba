//! Every piece of GPU work, and every call, a row each.

use gpuwhy_trace::format::{ChannelKind, Detail, FrameKind, Migration, WorkKind};
use gpuwhy_trace::{Call, Fate, Id, Stream};

use super::launches::queue_ns;
use crate::base::labels::work_name;
use crate::index::origins;
use crate::index::scope::{Scope, range_name};
use crate::kernels::occupancy;

/// A field is `None` where it was not recorded, or does not apply to this kind of work.
#[derive(Debug, Default)]
pub struct WorkEvent<'a> {
    pub start_ns: Option<i64>,
    pub duration_ns: Option<i64>,
    /// `finished`, `times_lost` or `unfinished`.
    pub state: &'static str,
    pub kind: &'static str,
    pub name: &'a str,
    pub short_name: String,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub device: u32,
    pub stream: u64,
    pub stream_name: Option<&'a str>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    pub dynamic_shared_bytes: Option<u32>,
    /// Theoretical, from the launch's shape.
    pub occupancy_percent: Option<f64>,
    pub blocks_per_sm: Option<u32>,
    pub bytes: Option<u64>,
    pub direction: Option<&'static str>,
    pub source_memory: Option<&'static str>,
    pub destination_memory: Option<&'static str>,
    pub source_device: Option<u32>,
    pub destination_device: Option<u32>,
    pub migration: Option<&'static str>,
    pub channel: Option<u32>,
    pub channel_type: Option<&'static str>,
    pub graph: Option<u32>,
    pub graph_node: Option<u32>,
    pub correlation: Option<u32>,
    pub api: Option<&'a str>,
    pub launch_ns: Option<i64>,
    pub queue_ns: Option<i64>,
    /// The innermost range of its launch.
    pub range: Option<&'a str>,
    /// For a graph's node, the innermost range of its capture.
    pub capture_range: Option<&'a str>,
    /// The user's line that launched or captured it.
    pub source: Option<String>,
}

#[derive(Debug, Default)]
pub struct CallEvent<'a> {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub name: &'a str,
    pub class: &'static str,
    /// `None` for a call that never returned.
    pub result: Option<u32>,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub thread: u64,
    pub thread_name: Option<&'a str>,
    pub device: Option<u32>,
    pub stream: Option<u64>,
    pub correlation: u32,
    /// For a wait on an event: the correlation of the call that recorded it.
    pub waits_for: Option<u32>,
    pub captured: bool,
    pub range: Option<&'a str>,
    pub source: Option<String>,
}

/// In order of start; work without times comes last.
pub fn work<'a>(scope: &Scope<'a>) -> impl Iterator<Item = WorkEvent<'a>> {
    let trace = scope.trace;
    let timed = scope.work_of_share().map(move |work| {
        let occupancy = occupancy::of_work(trace, work).map(|(architecture, launch)| architecture.occupancy(launch));
        let event = WorkEvent {
            start_ns: Some(work.start_ns),
            duration_ns: Some(work.duration_ns),
            state: "finished",
            correlation: Some(work.correlation).filter(|&id| id != 0),
            queue_ns: work.call.map(|call| queue_ns(&trace.calls[call], work)),
            occupancy_percent: occupancy.as_ref().map(|found| found.occupancy_percent),
            blocks_per_sm: occupancy.map(|found| found.blocks_per_sm),
            capture_range: origins::captured_in(trace, work, FrameKind::Range).next(),
            source: scope.indexes.origins().of_work(work).map(|source| source.to_string()),
            ..describe(scope, work.detail, work.stream, work.call)
        };
        (work.detail, event)
    });
    let untimed = scope.untimed().filter(|_| scope.share.end == i64::MAX).map(move |work| {
        let state = if work.fate == Fate::Finished { "times_lost" } else { "unfinished" };
        let source = work.call.and_then(|call| Some(scope.indexes.origins().of_call(call)?.to_string()));
        (work.detail, WorkEvent { state, source, ..describe(scope, work.detail, work.stream, work.call) })
    });
    timed.chain(untimed).map(move |(detail, event)| {
        let kernel = scope.indexes.kernel_names().of(&trace.details[detail]);
        let short_name = kernel.map_or(event.name, |kernel| &kernel.short_name).to_owned();
        WorkEvent { short_name, ..event }
    })
}

fn describe<'a>(scope: &Scope<'a>, detail: Id<Detail>, stream: Id<Stream>, call: Option<Id<Call>>) -> WorkEvent<'a> {
    let trace = scope.trace;
    let (detail, stream) = (&trace.details[detail], &trace.streams[stream]);
    let (process, launch) = (&trace.processes[stream.process], call.map(|call| &trace.calls[call]));
    let of_copy = |text: &'static str| (detail.kind == WorkKind::Copy).then_some(text);
    let triple = |x: Option<u32>, y: Option<u32>, z: Option<u32>| Some([x?, y?, z?]);
    WorkEvent {
        kind: detail.kind.as_str(),
        name: work_name(trace, detail),
        rank: process.rank,
        pid: process.pid,
        device: stream.device_number,
        stream: stream.number,
        stream_name: trace.texts.get(stream.name),
        grid: triple(detail.grid_x, detail.grid_y, detail.grid_z),
        block: triple(detail.block_x, detail.block_y, detail.block_z),
        registers: detail.registers,
        static_shared_bytes: detail.static_shared_bytes,
        dynamic_shared_bytes: detail.dynamic_shared_bytes,
        bytes: detail.bytes,
        direction: of_copy(detail.direction.as_str()),
        source_memory: of_copy(detail.source_memory.as_str()),
        destination_memory: of_copy(detail.destination_memory.as_str()),
        source_device: detail.source_device,
        destination_device: detail.destination_device,
        migration: (detail.migration != Migration::None).then(|| detail.migration.as_str()),
        channel: detail.channel,
        channel_type: (detail.channel_kind != ChannelKind::Unknown).then(|| detail.channel_kind.as_str()),
        graph: detail.graph,
        graph_node: detail.graph_node,
        correlation: launch.map(|call| call.correlation),
        api: launch.map(|call| &trace.texts[trace.call_details[call.detail].name]),
        launch_ns: launch.map(|call| call.start_ns),
        range: call.and_then(|call| range_name(scope, call)),
        ..WorkEvent::default()
    }
}

/// In order of start.
pub fn calls<'a>(scope: &Scope<'a>) -> impl Iterator<Item = CallEvent<'a>> {
    let trace = scope.trace;
    scope.calls_of_share().map(move |(id, call)| {
        let (detail, thread) = (&trace.call_details[call.detail], &trace.threads[call.thread]);
        let sync = trace.sync_of(id);
        CallEvent {
            start_ns: call.start_ns,
            duration_ns: call.duration_ns,
            name: &trace.texts[detail.name],
            class: detail.class.as_str(),
            result: (!detail.open).then_some(detail.result),
            rank: trace.processes[thread.process].rank,
            pid: trace.processes[thread.process].pid,
            thread: thread.tid,
            thread_name: trace.texts.get(thread.name),
            device: detail.device_number,
            stream: detail.stream.or(sync.and_then(|sync| sync.stream)).map(|stream| trace.streams[stream].number),
            correlation: call.correlation,
            waits_for: sync.and_then(|sync| sync.record).map(|record| trace.calls[record].correlation),
            captured: detail.captured,
            range: range_name(scope, id),
            source: scope.indexes.origins().of_call(id).map(|source| source.to_string()),
        }
    })
}
