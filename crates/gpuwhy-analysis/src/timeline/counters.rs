//! The tracks that show a value over time: transfer rates, memory, and whatever was sampled.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use gpuwhy_trace::Allocation;
use gpuwhy_trace::format::{Direction, MemoryKind, Text, WorkKind, metrics};
use rustc_hash::FxHashMap;

use super::layout::{Draft, GroupKey};
use super::{Content, Rows, Series, TrackKind};
use crate::index::scope::Scope;

pub(super) fn tracks(scope: &Scope, rows: Rows) -> Vec<Draft> {
    let mut tracks = [rates(scope, rows), memory(scope), samples(scope)].into_iter().flatten().collect::<Vec<_>>();
    tracks.retain(|Draft { group_key: (process, device), .. }| {
        scope.has_process(*process) && scope.filter.device.zip(*device).is_none_or(|(wanted, is)| wanted == is)
    });
    tracks
}

fn draft(group_key: GroupKey, order: u8, name: &str, series: Series) -> Draft {
    let (order, content) = ((order, 0, TrackKind::Counter), Content::Counter(series));
    Draft { group_key, order, name: name.to_owned(), note: String::new(), content, stream: None }
}

/// The sum of the rates of the copies that are under way. A copy counts as moving evenly from start to end.
#[derive(Default)]
struct Rate {
    series: Series,
    ends: BinaryHeap<Reverse<(i64, u64)>>,
    bytes_per_s: u128,
    lacks_size: bool,
}

impl Rate {
    fn advance(&mut self, time_ns: i64) {
        while let Some(&Reverse((end_ns, bytes_per_s))) = self.ends.peek().filter(|next| next.0.0 <= time_ns) {
            self.ends.pop();
            self.bytes_per_s -= u128::from(bytes_per_s);
            self.series.push(end_ns, self.bytes_per_s as f64);
        }
    }

    fn add(&mut self, start_ns: i64, duration_ns: i64, bytes: u64) {
        self.advance(start_ns);
        let bytes_per_s = (bytes as f64 * 1e9 / duration_ns as f64) as u64;
        self.ends.push(Reverse((start_ns + duration_ns, bytes_per_s)));
        self.bytes_per_s += u128::from(bytes_per_s);
        self.series.push(start_ns, self.bytes_per_s as f64);
    }
}

fn rates(scope: &Scope, rows: Rows) -> Vec<Draft> {
    let trace = scope.trace;
    let is_copy: Vec<bool> = trace.details.iter().map(|detail| detail.kind == WorkKind::Copy).collect();
    let mut rates: BTreeMap<(GroupKey, Direction), Rate> = BTreeMap::new();
    rows.for_each_work(|_, copy| {
        if !is_copy[copy.detail.index()] || copy.duration_ns <= 0 {
            return;
        }
        let (detail, stream) = (&trace.details[copy.detail], &trace.streams[copy.stream]);
        let rate = rates.entry(((stream.process, Some(stream.device_number)), detail.direction)).or_default();
        match detail.bytes {
            Some(bytes) => rate.add(copy.start_ns, copy.duration_ns, bytes),
            None => rate.lacks_size = true,
        }
    });
    // A copy without a size would be drawn as a rate of 0.
    let known = rates.into_iter().filter(|(_, rate)| !rate.lacks_size);
    let track = |((group_key, direction), mut rate): ((GroupKey, _), Rate)| {
        rate.advance(i64::MAX);
        let name = match direction {
            Direction::HostToDevice => "Rate to device",
            Direction::DeviceToHost => "Rate to host",
            Direction::DeviceToDevice => "Rate on device",
            Direction::HostToHost => "Rate on host",
            Direction::PeerToPeer => "Rate to peer",
            Direction::Unknown => "Rate of other copies",
        };
        Some(draft(group_key, 3, name, rate.series.finish("B/s", trace.processes[group_key.0].last_seen_ns)?))
    };
    known.filter_map(track).collect()
}

fn memory(scope: &Scope) -> Vec<Draft> {
    let trace = scope.trace;
    let mut all: BTreeMap<(GroupKey, &str), Series> = BTreeMap::new();
    let mut live: FxHashMap<_, ((GroupKey, &str), u64)> = FxHashMap::default();
    for allocation in trace.allocations.iter().filter(|allocation| !allocation.failed) {
        let Allocation { time_ns, process, device_number, address, memory, .. } = *allocation;
        let on_host = matches!(memory, MemoryKind::Pinned | MemoryKind::Pageable);
        let group_key = (process, device_number.filter(|_| !on_host));
        let pools =
            [("Tensor memory", allocation.pool_allocated_bytes), ("Reserved memory", allocation.pool_reserved_bytes)];
        for (name, bytes) in pools.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))) {
            all.entry((group_key, name)).or_default().push(time_ns, bytes as f64);
        }
        if pools.iter().any(|(_, bytes)| bytes.is_some()) {
            continue;
        }
        let mut change = |key, bytes: f64| {
            let series = all.entry(key).or_default();
            series.push(time_ns, series.last().map_or(0.0, |(_, total)| total) + bytes);
        };
        // Only what the trace saw being allocated counts, so freeing anything older changes nothing.
        if let Some((key, bytes)) = live.remove(&(process, address)) {
            change(key, -(bytes as f64));
        }
        if let Some(bytes) = allocation.bytes.filter(|_| !allocation.freed) {
            let name = match memory {
                MemoryKind::Pinned => "Pinned allocations",
                MemoryKind::Managed => "Managed allocations",
                _ => "Allocations",
            };
            live.insert((process, address), ((group_key, name), bytes));
            change((group_key, name), bytes as f64);
        }
    }
    let track = |((group_key, name), series): ((GroupKey, _), Series)| {
        Some(draft(group_key, 4, name, series.finish("B", trace.processes[group_key.0].last_seen_ns)?))
    };
    all.into_iter().filter(|(_, series)| series.has_height()).filter_map(track).collect()
}

fn samples(scope: &Scope) -> Vec<Draft> {
    let trace = scope.trace;
    let mut all: BTreeMap<(GroupKey, Text, Text), Series> = BTreeMap::new();
    // One launch's counters are no value over time.
    for sample in trace.samples.iter().filter(|sample| sample.kernel.is_empty()) {
        let series = all.entry(((sample.process, sample.device_number), sample.metric, sample.unit)).or_default();
        series.push(sample.time_ns, sample.value);
    }
    let track = |((group_key, metric, unit), series): ((GroupKey, Text, Text), Series)| {
        let series = series.finish(&trace.texts[unit], trace.processes[group_key.0].last_seen_ns)?;
        let place = metrics::ALL.iter().position(|known| known.name == &trace.texts[metric]).unwrap_or(usize::MAX);
        // One that stays at 0 goes last.
        let order = (if series.has_height() { 5 } else { 6 }, place as u64, TrackKind::Counter);
        Some(Draft { order, ..draft(group_key, 0, &trace.texts[metric], series) })
    };
    all.into_iter().filter_map(track).collect()
}
