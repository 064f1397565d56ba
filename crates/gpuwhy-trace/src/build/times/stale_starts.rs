//! A kernel that CUPTI gave its true end, but the start of one that ran seconds earlier. That happens to a few of
//! 40 million, probably when a flush reads the two times while the GPU writes them over an earlier kernel's.
//!
//! Long runs are thus the ones to have it, and they are never held whole. So this looks at the rows as they stream by.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::thresholds::*;
use crate::build::TraceBuilder;
use crate::format::{Batch, Detail, WorkRow};
use crate::model::Process;
use crate::table::Id;

/// Work that is long enough for its start to be stale.
struct Suspect {
    row: WorkRow,
    detail: Id<Detail>,
    usual_ns: Option<i64>,
}

/// One process's latest calls, and the suspects whose launch may come in a later batch.
#[derive(Default)]
pub struct Recent {
    /// The correlation and the start of each.
    calls: VecDeque<(u32, i64)>,
    suspects: Vec<Suspect>,
}

fn is_suspect(row: &WorkRow) -> bool {
    row.duration_ns > STALE_START_NS && row.correlation != 0 && !row.untimed
}

/// For each detail that has a suspect, the median duration of its other launches.
fn usual_durations(batch: &Batch, suspects: &[WorkRow]) -> FxHashMap<u32, i64> {
    let mut peers: FxHashMap<_, Vec<i64>> = suspects.iter().map(|row| (row.detail.0, Vec::new())).collect();
    for row in batch.work.iter().filter(|row| !is_suspect(row) && !row.untimed) {
        peers.get_mut(&row.detail.0).into_iter().for_each(|durations| durations.push(row.duration_ns));
    }
    peers.values_mut().for_each(|durations| durations.sort_unstable());
    peers.into_iter().filter_map(|(detail, durations)| Some((detail, *durations.get(durations.len() / 2)?))).collect()
}

/// Adds a batch's work, of which the suspects wait for their launches.
pub(in crate::build) fn add(builder: &mut TraceBuilder, process: Id<Process>, batch: &Batch, details: &[Id<Detail>]) {
    // Another tool's GPU clock may be offset, which only the whole trace shows.
    let is_ours = builder.trace.processes[process].is_ours();
    let mut suspects = Vec::new();
    for row in &batch.work {
        match is_ours && is_suspect(row) {
            true => suspects.push(*row),
            false => builder.add_work(process, row, details[row.detail.0 as usize]),
        }
    }
    if !is_ours {
        return;
    }
    let recent = builder.recent.entry(process).or_default();
    if !suspects.is_empty() {
        let usual = usual_durations(batch, &suspects);
        recent.suspects.extend(suspects.into_iter().map(|row| Suspect {
            row,
            detail: details[row.detail.0 as usize],
            usual_ns: usual.get(&row.detail.0).copied(),
        }));
    }
    recent.calls.drain(..recent.calls.len().saturating_sub(RECENT_CALLS));
    recent.calls.extend(batch.calls.iter().map(|row| (row.correlation, row.start_ns)));
    if let Some(highest) = batch.calls.iter().map(|row| row.correlation).max() {
        release(builder, process, highest);
    }
}

/// Adds the suspects whose launch never came.
pub(in crate::build) fn finish(builder: &mut TraceBuilder) {
    Vec::from_iter(builder.recent.keys().copied()).into_iter().for_each(|process| release(builder, process, u32::MAX));
    builder.recent.clear();
}

fn release(builder: &mut TraceBuilder, process: Id<Process>, up_to_correlation: u32) {
    let Recent { calls, suspects, .. } = builder.recent.entry(process).or_default();
    let launch_ns = |row: &WorkRow| calls.iter().rev().find(|call| call.0 == row.correlation).map(|call| call.1);
    let due = suspects.extract_if(.., |it| it.row.correlation <= up_to_correlation);
    for (launch_ns, Suspect { mut row, detail, usual_ns }) in Vec::from_iter(due.map(|it| (launch_ns(&it.row), it))) {
        let end_ns = row.start_ns.saturating_add(row.duration_ns);
        let is_stale = |&launch_ns: &i64| (row.start_ns.saturating_add(STALE_START_NS)..end_ns).contains(&launch_ns);
        match (launch_ns.filter(is_stale), usual_ns) {
            (Some(launch_ns), Some(usual_ns)) => {
                row.duration_ns = usual_ns.clamp(0, end_ns - launch_ns);
                row.start_ns = end_ns - row.duration_ns;
                let message = "kernels whose recorded start lay before their launch, and that were given their usual \
                    duration: {count}";
                builder.note("stale_starts", 1, message);
            }
            (Some(_), None) => row = WorkRow { start_ns: end_ns, duration_ns: 0, untimed: true, ..row },
            (None, _) => (),
        }
        builder.add_work(process, &row, detail);
    }
}
