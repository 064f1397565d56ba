//! How each kernel's durations are spread.

use gpuwhy_trace::format::WorkKind;
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::index::scope::Scope;
use crate::names::Explanation;
use crate::stats::kernels::{self, KernelRow};
use crate::timeline::{Event, Paint, Rows, Source};

const BINS: usize = 32;

#[derive(Debug, Serialize, TS)]
pub struct KernelSpread {
    #[serde(flatten)]
    pub row: KernelRow,
    pub paint: Paint,
    pub explanation: Explanation,
    /// Bins grow by a fixed factor, since one name often covers launches a thousand times apart.
    pub edges_ns: Vec<i64>,
    pub counts: Vec<u64>,
    pub longest: Option<Event>,
}

/// They span a factor of at least two, or launches within 1% of each other would look scattered.
fn edges_ns(min_ns: i64, max_ns: i64) -> Vec<i64> {
    let (low, high) = (min_ns.max(1) as f64, max_ns.max(1) as f64);
    let padding = (2.0 * low / high).sqrt().max(1.0);
    let (low, high) = (low / padding, high * padding);
    let mut edges: Vec<_> = (0..=BINS).map(|bin| (low * (high / low).powf(bin as f64 / BINS as f64)) as i64).collect();
    (edges[0], edges[BINS]) = (edges[0].min(min_ns), edges[BINS].max(max_ns + 1));
    edges.dedup();
    edges
}

/// Longest total first.
pub fn kernel_spreads(scope: &Scope, rows: Rows) -> Vec<KernelSpread> {
    let trace = scope.trace;
    let spread = |row: KernelRow| {
        let edges_ns = edges_ns(row.durations.min_ns, row.durations.max_ns);
        let (paint, explanation) = (Paint::of_family(row.family), scope.indexes.kernel_names().explain(&row.name));
        KernelSpread { counts: vec![0; edges_ns.len() - 1], edges_ns, longest: None, paint, explanation, row }
    };
    let selected = rows.all_work().enumerate().filter(|(_, work)| scope.has_work(work));
    let mut spreads: Vec<_> =
        kernels::of_work(scope, selected.clone().map(|(_, work)| work)).into_iter().map(spread).collect();
    let numbers: FxHashMap<&str, usize> = spreads.iter().enumerate().map(|(n, it)| (it.row.name.as_str(), n)).collect();
    let spread_of: Vec<Option<usize>> = (trace.details.iter())
        .map(|detail| numbers.get(&trace.texts[detail.name]).copied().filter(|_| detail.kind == WorkKind::Kernel))
        .collect();
    for (index, work) in selected {
        let Some(spread) = spread_of[work.detail.index()].map(|number| &mut spreads[number]) else { continue };
        let inner_edges = &spread.edges_ns[1..spread.counts.len()];
        spread.counts[inner_edges.partition_point(|&edge| edge <= work.duration_ns)] += 1;
        if work.duration_ns == spread.row.durations.max_ns {
            spread.longest.get_or_insert(Event { source: Source::Work, index: index as u32 });
        }
    }
    spreads
}
