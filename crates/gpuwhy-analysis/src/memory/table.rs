//! Device memory over time, its peak, and the allocations that matter.

use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use super::fixes::Fix;
use super::history::{Heap, History, NEVER, histories, leading};
use super::sites::Sites;
use super::{Attributed, LiveRow};
use crate::index::scope::Scope;
use crate::steps::find_steps;

const INTERVALS: i64 = 12;
const MOST_INTERVALS: i64 = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("--interval would give more than {MOST_INTERVALS} rows; choose a longer one, or narrow --from and --to")]
pub struct TooManyIntervals;

#[derive(Debug, Default, Serialize, TS)]
pub struct Memory<'a> {
    pub heaps: Vec<HeapRow>,
    /// What is live at the highest peak of any pool, or else of the driver. It adds up to that peak.
    pub at_peak: Vec<LiveRow>,
    pub fixes: Vec<Fix>,
    pub timeline: Vec<IntervalRow>,
    /// Allocations of one size from one place are one row. Largest first.
    pub largest: Vec<AllocationsRow<'a>>,
    /// What was still allocated when the trace ended, by place. Most bytes first.
    pub never_freed: Vec<AllocationsRow<'a>>,
}

#[derive(Debug, Default, Serialize, TS)]
pub struct HeapRow {
    #[serde(flatten)]
    pub heap: Heap,
    pub peak_bytes: u64,
    pub peak_at_ns: i64,
    /// The most that a pool held from the driver.
    pub peak_reserved_bytes: Option<u64>,
    pub final_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
}

/// The highest levels within one interval of time.
#[derive(Clone, Copy, Debug, Default, Serialize, TS)]
pub struct IntervalRow {
    pub start_ns: i64,
    #[serde(flatten)]
    pub heap: Heap,
    pub allocated_bytes: u64,
    pub reserved_bytes: Option<u64>,
}

#[derive(Debug, Default, Serialize, TS)]
pub struct AllocationsRow<'a> {
    #[serde(flatten)]
    pub heap: Heap,
    /// Of the largest, and of all of them.
    pub bytes: u64,
    pub total_bytes: u64,
    pub count: u64,
    /// When the first was made.
    pub start_ns: i64,
    pub source: Option<String>,
    pub operator: Option<&'a str>,
    pub range: Option<&'a str>,
}

/// The heap that `at_peak` is about.
pub fn fullest<'h, 'a>(scope: &Scope, histories: &'h [History<'a>]) -> Option<&'h History<'a>> {
    let peak = |history: &'h History<'a>| Some((std::cmp::Reverse(history.peak(scope)?.1), history));
    leading(histories).filter_map(peak).min_by_key(|(bytes, _)| *bytes).map(|(_, history)| history)
}

/// `interval_ns` is the length of the timeline's intervals.
pub fn memory<'a>(scope: &Scope<'a>, interval_ns: Option<i64>) -> Result<Memory<'a>, TooManyIntervals> {
    let (histories, mut memory) = (histories(scope), Memory::default());
    let fullest = fullest(scope, &histories).map(|history| history.heap);
    for history in &histories {
        let (Some((at, peak_bytes)), selected) = (history.peak(scope), history.selected(scope)) else { continue };
        let Some(window) = window_ns(scope, history) else { continue };
        let events = &history.events[selected.start as usize..selected.end as usize];
        let counted = || events.iter().filter(|event| !event.failed && scope.has_moment(event.process, event.time_ns));
        memory.timeline.extend(intervals(history, window, interval_ns)?);
        memory.heaps.push(HeapRow {
            heap: history.heap,
            peak_bytes,
            peak_at_ns: history.events[at as usize].time_ns.max(window.0),
            peak_reserved_bytes: events.iter().filter_map(|event| event.pool_reserved_bytes).max(),
            final_bytes: history.levels[selected.end as usize - 1],
            allocations: counted().filter(|event| !event.freed).count() as u64,
            frees: counted().filter(|event| event.freed).count() as u64,
        });
        if fullest == Some(history.heap) {
            let attributed = Attributed::new(scope, history, &find_steps(&scope.unfiltered()));
            (memory.at_peak, memory.fixes) = (attributed.live(at), attributed.fixes(selected, at));
            memory.list(scope, history, &attributed.sites);
        } else {
            memory.list(scope, history, &Sites::new(scope, history));
        }
    }
    memory.largest.sort_by_key(|row| (std::cmp::Reverse(row.bytes), row.start_ns, row.heap));
    memory.never_freed.sort_by_key(|row| (std::cmp::Reverse(row.total_bytes), row.start_ns, row.heap));
    Ok(memory)
}

/// The timeline alone. It needs only the levels, which the envelope of a long run's tensors has.
pub fn levels(scope: &Scope, interval_ns: Option<i64>) -> Result<Vec<IntervalRow>, TooManyIntervals> {
    let of_heap = |history: &History| Some(intervals(history, window_ns(scope, history)?, interval_ns));
    Ok(histories(scope).iter().filter_map(of_heap).collect::<Result<Vec<_>, _>>()?.concat())
}

/// From its first selected event, or the scope's start, to the scope's end.
fn window_ns(scope: &Scope, history: &History) -> Option<(i64, i64)> {
    let (_, (from_ns, to_ns)) = history.peak(scope).zip(scope.host_window(history.heap.process?))?;
    Some((history.events[history.selected(scope).start as usize].time_ns.max(from_ns), to_ns))
}

fn intervals(
    history: &History,
    (first_ns, end_ns): (i64, i64),
    interval_ns: Option<i64>,
) -> Result<Vec<IntervalRow>, TooManyIntervals> {
    let interval_ns = interval_ns.unwrap_or((end_ns - first_ns) / INTERVALS + 1);
    let count =
        Some((end_ns - first_ns) / interval_ns + 1).filter(|&count| count <= MOST_INTERVALS).ok_or(TooManyIntervals)?;
    let row = |index: i64| {
        let start_ns = first_ns + index * interval_ns;
        // The level at the interval's start is that of the event before it.
        let [from, to] = [start_ns, start_ns.saturating_add(interval_ns).min(end_ns.saturating_add(1))]
            .map(|it| history.place_of(it) as usize);
        let inside = from.saturating_sub(1)..to;
        IntervalRow {
            start_ns,
            heap: history.heap,
            allocated_bytes: history.levels[inside.clone()].iter().copied().max().unwrap_or(0),
            reserved_bytes: history.events[inside].iter().filter_map(|event| event.pool_reserved_bytes).max(),
        }
    };
    Ok((0..count).map(row).collect())
}

impl<'a> Memory<'a> {
    fn list(&mut self, scope: &Scope, history: &History, sites: &Sites<'a>) {
        let (mut largest, mut never_freed) = (FxHashMap::default(), FxHashMap::default());
        for (index, block) in history.blocks.iter().enumerate() {
            let (event, site) = (history.event(index), sites.of(index));
            if event.failed || !scope.has_moment(event.process, event.time_ns) {
                continue;
            }
            let add = |groups: &mut FxHashMap<_, AllocationsRow<'a>>, bytes| {
                let row =
                    groups.entry((site.source, site.operator, site.range, bytes)).or_insert_with(|| AllocationsRow {
                        heap: history.heap,
                        start_ns: event.time_ns,
                        source: site.source.map(|source| source.to_string()),
                        operator: site.operator,
                        range: site.range,
                        ..AllocationsRow::default()
                    });
                (row.bytes, row.count) = (row.bytes.max(block.bytes), row.count + 1);
                row.total_bytes = row.total_bytes.saturating_add(block.bytes);
            };
            add(&mut largest, event.bytes);
            if block.to == NEVER {
                add(&mut never_freed, None);
            }
        }
        self.largest.extend(largest.into_values());
        self.never_freed.extend(never_freed.into_values());
    }
}
