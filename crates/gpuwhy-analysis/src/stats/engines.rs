//! What carried out each copy. A record names a channel, which is a queue of commands, and that channel's type.

use std::collections::BTreeMap;

use gpuwhy_trace::format::{ChannelKind, Detail, Direction, Migration, QueueKind, WorkKind, metrics};

use super::summary::ByteTotal;
use crate::base::intervals::Intervals;
use crate::base::link::per_second;
use crate::base::units::rounded;
use crate::index::scope::Scope;

const UNSEEN_ENGINE: &str =
    "No engine's counter moved during some copies: this chip has more copy engines than it has counters for.";

#[derive(Debug, Default)]
pub struct EngineRow {
    pub rank: Option<u32>,
    /// The GPU whose channel it is.
    pub device: u32,
    pub direction: &'static str,
    /// `copy_engine`, `sms` or `unknown`.
    pub engine: &'static str,
    pub channel: Option<u32>,
    pub channel_type: Option<&'static str>,
    /// For a peer copy: whether `device` is its `source` or its `destination`.
    pub channel_of: Option<&'static str>,
    pub count: u64,
    pub bytes: Option<u64>,
    pub total_ns: i64,
    pub bytes_per_s: Option<f64>,
    /// From the counter samples that lie wholly inside these copies: the busiest async copy engine's counter, that
    /// engine's activity, and the SMs'.
    pub engine_counter: Option<&'static str>,
    pub engine_active_percent: Option<f64>,
    pub sm_active_percent: Option<f64>,
    /// What the record cannot tell.
    pub note: &'static str,
}

fn engine(detail: &Detail, queue: Option<QueueKind>) -> (&'static str, &'static str) {
    match (detail.channel_kind, detail.direction) {
        _ if queue == Some(QueueKind::Transfer) => {
            ("copy_engine", "A transfer queue does not say which of the GPU's copy engines serves it.")
        }
        _ if queue.is_some() => {
            ("unknown", "On a graphics or compute queue, the driver chooses between a copy engine and the shaders.")
        }
        _ if detail.migration != Migration::None => {
            ("unknown", "The driver moved these pages itself, and its record names no channel.")
        }
        (ChannelKind::AsyncCopy | ChannelKind::Decompression, _) => {
            ("copy_engine", "A channel is a queue; the record does not say which of the GPU's copy engines served it.")
        }
        (ChannelKind::Compute, Direction::DeviceToDevice) => (
            "sms",
            "A copy within the GPU on a compute channel runs as a hidden kernel, and competes with yours for the SMs.",
        ),
        (ChannelKind::Compute, _) => (
            "unknown",
            "On a compute channel, the record does not say whether the SMs moved the data or it travelled with the commands.",
        ),
        (ChannelKind::Unknown, _) => {
            ("unknown", "This trace does not give the type of a copy's channel; `gpuwhy run` records it.")
        }
    }
}

/// Longest total first.
pub fn engines(scope: &Scope) -> Vec<EngineRow> {
    let trace = scope.trace;
    let mut groups: BTreeMap<_, (ByteTotal, Intervals)> = BTreeMap::new();
    for work in scope.counted_work().filter(|work| trace.details[work.detail].kind == WorkKind::Copy) {
        let (detail, stream) = (&trace.details[work.detail], &trace.streams[work.stream]);
        let ends = [(detail.source_device, "source"), (detail.destination_device, "destination")];
        let own_end = ends
            .into_iter()
            .find(|(device, _)| *device == Some(stream.device_number))
            .map_or("unknown", |(_, end)| end);
        let channel_of = (detail.direction == Direction::PeerToPeer).then_some(own_end);
        let place = (trace.processes[stream.process].rank, stream.device_number, detail.channel, detail.channel_kind);
        let (total, in_flight) = groups
            .entry((place, detail.direction, engine(detail, trace.queues.kind(work.stream)), channel_of, stream.device))
            .or_default();
        total.add(&work, detail);
        in_flight.push(work.start_ns, work.end_ns());
    }
    let mut rows = Vec::new();
    for (key, (ByteTotal { total, bytes }, in_flight)) in groups {
        let ((rank, device, channel, kind), direction, (engine, note), channel_of, gpu) = key;
        let active =
            |metric| Some(rounded(scope.indexes.series().get(trace, gpu, metric)?.mean_during(in_flight.as_slice())?));
        let engines = [metrics::ANY_ASYNC_ENGINE].into_iter().chain(metrics::ASYNC_ENGINES);
        let busiest =
            engines.filter_map(|metric| Some((metric.name, active(metric)?))).max_by(|a, b| a.1.total_cmp(&b.1));
        let is_unseen = engine == "copy_engine" && busiest.is_some_and(|(_, percent)| percent < 5.0);
        let note = if is_unseen { UNSEEN_ENGINE } else { note };
        rows.push(EngineRow {
            rank,
            device,
            direction: direction.as_str(),
            engine,
            channel,
            channel_type: (kind != ChannelKind::Unknown).then(|| kind.as_str()),
            channel_of,
            count: total.count,
            bytes,
            total_ns: total.total_ns,
            bytes_per_s: bytes.and_then(|bytes| per_second(bytes, total.total_ns)).map(f64::round),
            engine_counter: busiest.filter(|(_, percent)| *percent >= 5.0).map(|(name, _)| name),
            engine_active_percent: busiest.filter(|_| !is_unseen).map(|(_, percent)| percent),
            sm_active_percent: active(metrics::SM_ACTIVE),
            note,
        });
    }
    rows.sort_by_key(|row| -row.total_ns);
    rows
}
