//! Copies as traffic: rates and shares of time, by direction, for each process and over time.

use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_trace::format::{Direction, WorkKind};
use gpuwhy_trace::{Id, Process, Work};
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::percent;
use crate::base::intervals::Intervals;
use crate::base::link::{self, per_second};
use crate::index::busy::busy_causes;
use crate::index::scope::Scope;
use crate::replay::Cause;

/// More intervals than this would be neither read nor drawn.
const MOST_INTERVALS: i64 = 1_000_000;

const KINDS: [(&str, &[Direction]); 6] = [
    ("host_to_device", &[Direction::HostToDevice]),
    ("device_to_host", &[Direction::DeviceToHost]),
    ("device_to_device", &[Direction::DeviceToDevice]),
    ("host_to_host", &[Direction::HostToHost]),
    ("peer_to_peer", &[Direction::PeerToPeer]),
    ("off_device", &[Direction::HostToDevice, Direction::DeviceToHost, Direction::PeerToPeer]),
];

#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct TransferRow {
    /// `all`, or `process` for the rows of one.
    pub of: &'static str,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub direction: &'static str,
    /// Copies that begin in the interval. One that crosses its edge gives it a share of its bytes.
    pub count: u64,
    pub bytes: Option<u64>,
    /// Over the whole interval.
    pub bytes_per_s: Option<f64>,
    pub transfers_per_s: Option<f64>,
    /// The share of the interval with such a copy in flight.
    pub time_percent: Option<f64>,
    /// While copies ran, and against what the link to the host carries one way.
    pub achieved_bytes_per_s: Option<f64>,
    pub link_bytes_per_s: Option<f64>,
    pub link_percent: Option<f64>,
    /// The share of the copies' time in which their GPU also ran a kernel.
    pub hidden_percent: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
#[error("--interval would cut this trace into more than a million stretches; choose a longer one")]
pub struct TooFine;

#[derive(Clone, Default)]
struct Traffic {
    count: u64,
    bytes: f64,
    has_unknown_size: bool,
    duration_ns: i64,
    hidden_ns: i64,
    in_flight: Intervals,
    /// Each link's rate, or `None` for one that is unknown.
    links: Vec<Option<f64>>,
}

/// With `interval_ns`, one set of rows for each interval of that length, and only those with traffic.
pub fn transfers(scope: &Scope, interval_ns: Option<i64>) -> Result<Vec<TransferRow>, TooFine> {
    of_work(scope, scope.unfiltered_work(), interval_ns)
}

/// `all` is the whole run's work, in order of start.
pub fn of_work(
    scope: &Scope,
    all: impl Iterator<Item = Work> + Clone,
    interval_ns: Option<i64>,
) -> Result<Vec<TransferRow>, TooFine> {
    let (trace, selected) = (scope.trace, all.clone().filter(|work| scope.has_work(work)));
    let Some(first) = selected.clone().next() else { return Ok(Vec::new()) };
    let (from_ns, to_ns) = scope.bounds_ns();
    let span = (first.start_ns.max(from_ns), selected.clone().map(|work| work.end_ns()).max().unwrap_or(0).min(to_ns));
    let length_ns = interval_ns.unwrap_or(span.1 - span.0).max(1);
    if (span.1 - span.0) / length_ns > MOST_INTERVALS {
        return Err(TooFine);
    }
    let causes = busy_causes(scope);
    let mut compute = vec![Intervals::default(); trace.devices.len()];
    let copies = Vec::from_iter(selected.filter(|work| trace.details[work.detail].kind == WorkKind::Copy));
    // Only a kernel beside a copy can hide it, and those are few.
    let mut ahead = copies.iter().peekable();
    for work in all.filter(|work| causes[work.detail.index()] == Cause::Compute) {
        while ahead.next_if(|copy| copy.end_ns() < work.start_ns).is_some() {}
        if ahead.peek().is_none_or(|copy| copy.start_ns > work.end_ns()) {
            continue;
        }
        compute[trace.streams[work.stream].device.index()].push(work.start_ns, work.end_ns());
    }
    let links: Vec<_> = trace.devices.iter().map(link::link_bytes_per_s).collect();
    // Under `mpirun gpuwhy run`, a rank that never uses CUDA has only its launcher's rows.
    let ranks: BTreeSet<_> =
        trace.processes.iter().filter(|process| !process.is_launcher()).map(|process| process.rank).collect();
    let stands_in = |launcher: &Process| launcher.rank.is_some() && !ranks.contains(&launcher.rank);
    let is_user = |(id, process): &(Id<Process>, &Process)| {
        scope.has_process(*id) && (!process.is_launcher() || stands_in(process))
    };
    let mut holders: Vec<Option<Id<Process>>> =
        trace.processes.with_ids().filter(is_user).map(|(id, _)| Some(id)).collect();
    let is_split = holders.len() > 1;
    holders.retain(|_| is_split);

    let mut traffic: BTreeMap<(i64, Option<Id<Process>>, usize), Traffic> = BTreeMap::new();
    if interval_ns.is_none() {
        let holders = std::iter::once(None).chain(holders);
        traffic.extend(
            holders.flat_map(|holder| (0..KINDS.len()).map(move |kind| ((0, holder, kind), Traffic::default()))),
        );
    }
    for work in copies {
        let (detail, stream) = (&trace.details[work.detail], &trace.streams[work.stream]);
        let interval_of = |time_ns: i64| (time_ns.clamp(span.0, (span.1 - 1).max(span.0)) - span.0) / length_ns;
        for interval in interval_of(work.start_ns)..=interval_of((work.end_ns() - 1).max(work.start_ns)) {
            let start_ns = work.start_ns.max(span.0 + interval * length_ns);
            let end_ns = work.end_ns().min(span.0 + (interval + 1) * length_ns).min(span.1).max(start_ns);
            let share = if work.duration_ns > 0 { (end_ns - start_ns) as f64 / work.duration_ns as f64 } else { 1.0 };
            let hidden_ns = compute[stream.device.index()].overlap_ns(start_ns, end_ns);
            let kinds = (0..KINDS.len()).filter(|&kind| KINDS[kind].1.contains(&detail.direction));
            for (kind, holder) in kinds.flat_map(|kind| {
                [(kind, None), (kind, Some(stream.process))].into_iter().take(1 + usize::from(is_split))
            }) {
                let sum = traffic.entry((interval, holder, kind)).or_default();
                sum.count += u64::from(interval == interval_of(work.start_ns));
                sum.bytes += detail.bytes.unwrap_or(0) as f64 * share;
                sum.has_unknown_size |= detail.bytes.is_none();
                (sum.duration_ns, sum.hidden_ns) =
                    (sum.duration_ns.saturating_add(end_ns - start_ns), sum.hidden_ns.saturating_add(hidden_ns));
                sum.in_flight.push(start_ns, end_ns);
                let link = links[stream.device.index()]
                    .filter(|_| matches!(detail.direction, Direction::HostToDevice | Direction::DeviceToHost));
                sum.links.extend((!sum.links.contains(&link)).then_some(link));
            }
        }
    }
    let counted = scope.idle_windows();
    let row = |((interval, holder, kind), sum): ((i64, Option<Id<Process>>, usize), Traffic)| {
        let (start_ns, end_ns) = (span.0 + interval * length_ns, (span.0 + (interval + 1) * length_ns).min(span.1));
        let elapsed_ns = counted.overlap_ns(start_ns, end_ns).max(sum.in_flight.total_ns());
        let (process, bytes) =
            (holder.map(|id| &trace.processes[id]), (!sum.has_unknown_size).then_some(sum.bytes.round() as u64));
        let achieved = bytes.and_then(|bytes| per_second(bytes, sum.duration_ns)).map(f64::round);
        let link = if let [only] = sum.links[..] { only } else { None };
        TransferRow {
            of: if holder.is_some() { "process" } else { "all" },
            rank: process.and_then(|process| process.rank),
            pid: process.and_then(|process| process.pid),
            start_ns,
            end_ns,
            direction: KINDS[kind].0,
            count: sum.count,
            bytes,
            bytes_per_s: bytes.and_then(|bytes| per_second(bytes, elapsed_ns)).map(f64::round),
            transfers_per_s: per_second(sum.count, elapsed_ns).map(|rate| (rate * 10.0).round() / 10.0),
            time_percent: percent(sum.in_flight.total_ns(), elapsed_ns),
            achieved_bytes_per_s: achieved,
            link_bytes_per_s: link,
            link_percent: achieved.zip(link).and_then(|(achieved, link)| percent(achieved as i64, link as i64)),
            hidden_percent: percent(sum.hidden_ns, sum.duration_ns),
        }
    };
    Ok(traffic.into_iter().map(row).collect())
}
