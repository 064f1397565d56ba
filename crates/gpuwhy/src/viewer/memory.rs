//! The Memory page: the engine's table of memory, in as many intervals as a chart has room for.

use anyhow::{Result, bail};
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::memory::by_category;
use gpuwhy_analysis::memory::history::is_on_device;
use gpuwhy_analysis::memory::moments::{Moments, moments};
use gpuwhy_analysis::memory::table::{IntervalRow, Memory};
use gpuwhy_engine::note::{Hint, Note};
use gpuwhy_engine::rows::Detail;
use gpuwhy_engine::tables::{self, Parameters};
use gpuwhy_trace::Trace;
use serde::Serialize;
use ts_rs::TS;

use super::View;

const MOST_BARS: usize = 240;
const FEWEST_BARS: usize = 12;
/// Of all heaps together, which bounds the answer for a job of many ranks.
const MOST_ROWS: usize = 20_000;

#[derive(Serialize, TS)]
pub struct DeviceMemory<'a> {
    #[serde(flatten)]
    found: Memory<'a>,
    /// Which of the heaps `at_peak` and the fixes are about, and the sum of each category at its peak.
    peak_heap: Option<usize>,
    categories: Vec<(String, u64)>,
    /// Of that heap too, one for each of its intervals.
    moments: Moments,
    interval_ns: i64,
    rows_left_out: usize,
    has_timeline_times: bool,
    notes: Vec<Note>,
}

pub fn page(trace: &Trace) -> Option<&'static str> {
    trace.allocations.iter().any(is_on_device).then_some("memory")
}

pub fn memory(view: &View) -> Result<DeviceMemory<'static>> {
    let bars = (MOST_ROWS / view.scope.trace.processes.len().max(1)).clamp(FEWEST_BARS, MOST_BARS);
    // Most of a short run may be imports, before any allocation.
    let first_ns = view.scope.trace.allocations.first().map_or(0, |first| first.time_ns);
    let scope = view.scope_of_memory()?;
    let stop_ns = Some(scope.bounds_ns().1).filter(|&stop_ns| view.long.is_some() && stop_ns < view.timeline.to_ns);
    let interval_ns =
        (stop_ns.unwrap_or(view.timeline.to_ns) - view.timeline.from_ns.max(first_ns)).max(0) / bars as i64 + 1;
    let parameters = Parameters { interval_ns: Some(interval_ns), ..Parameters::default() };
    let cut = stop_ns.map(|stop_ns| {
        let until = units::moment(stop_ns);
        Hint::Incomplete
            .with(format!("this page ends at {until}, after the run's peak; `gpuwhy stats memory` covers all of it"))
    });
    let table = tables::memory::rows(scope, &parameters)?.noting(cut).noting(view.warnings()?);
    let Some(Detail::Memory(mut found)) = table.detail else { bail!("the table of memory came without its heaps") };
    // They may be freed later.
    found.never_freed.retain(|_| stop_ns.is_none());
    let lists = [&mut found.largest, &mut found.never_freed];
    let rows_left_out = lists.into_iter().map(|rows| rows.drain(rows.len().min(MOST_ROWS)..).count()).sum();
    let peak_heap = found.at_peak.first().and_then(|live| found.heaps.iter().position(|row| row.heap == live.heap));
    let categories = by_category(&found.at_peak).into_iter().map(|(category, bytes)| (category.label(), bytes));
    let is_that_heaps = |row: &&IntervalRow| found.at_peak.first().is_some_and(|live| live.heap == row.heap);
    let starts_ns = Vec::from_iter(found.timeline.iter().filter(is_that_heaps).map(|row| row.start_ns));
    Ok(DeviceMemory {
        moments: moments(scope, &starts_ns),
        peak_heap,
        categories: categories.collect(),
        found,
        interval_ns,
        rows_left_out,
        has_timeline_times: view.has_recorded_times(),
        notes: table.notes,
    })
}
