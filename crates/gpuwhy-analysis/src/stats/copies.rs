//! Copies and memsets, by direction and by the kind of host memory.

use std::collections::BTreeMap;

use gpuwhy_trace::format::{MemoryKind, WorkKind};
use serde::Serialize;
use ts_rs::TS;

use super::summary::ByteTotal;
use crate::base::durations::{Durations, percent, total_ns};
use crate::base::link::{host_memory, per_second};
use crate::index::scope::Scope;

#[derive(Debug, Default, Serialize, TS)]
pub struct CopyRow {
    pub kind: &'static str,
    /// `None` for a memset.
    pub direction: Option<&'static str>,
    /// `pageable`, `pinned`, `managed` or `unknown`; `None` where no host memory takes part.
    pub host_memory: Option<&'static str>,
    pub bytes: Option<u64>,
    pub mean_bytes: Option<u64>,
    /// While the copies ran.
    pub bytes_per_s: Option<f64>,
    #[serde(flatten)]
    pub durations: Durations,
}

/// Longest total first.
pub fn copies(scope: &Scope) -> Vec<CopyRow> {
    let mut groups: BTreeMap<_, (ByteTotal, Vec<i64>)> = BTreeMap::new();
    for work in scope.counted_work() {
        let detail = &scope.trace.details[work.detail];
        if matches!(detail.kind, WorkKind::Copy | WorkKind::Memset) {
            let (total, durations) = groups.entry((detail.kind, detail.direction, host_memory(detail))).or_default();
            total.add(&work, detail);
            // The copies of a batch have one time together, so each is given its share.
            durations.push(work.duration_ns / detail.operations() as i64);
        }
    }
    let all_ns = total_ns(groups.values().map(|(sum, _)| sum.total.total_ns));
    let mut rows = Vec::new();
    for ((kind, direction, memory), (ByteTotal { total, bytes }, durations)) in groups {
        rows.push(CopyRow {
            kind: kind.as_str(),
            direction: (kind == WorkKind::Copy).then(|| direction.as_str()),
            host_memory: memory.map(MemoryKind::as_str),
            bytes,
            mean_bytes: bytes.map(|bytes| bytes / total.count),
            bytes_per_s: bytes.and_then(|bytes| per_second(bytes, total.total_ns)).map(f64::round),
            durations: Durations {
                count: total.count,
                total_ns: total.total_ns,
                time_percent: percent(total.total_ns, all_ns).unwrap_or(0.0),
                mean_ns: (total.total_ns as f64 / total.count as f64).round() as i64,
                ..Durations::of(durations, all_ns)
            },
        });
    }
    rows.sort_by_key(|row| -row.durations.total_ns);
    rows
}
