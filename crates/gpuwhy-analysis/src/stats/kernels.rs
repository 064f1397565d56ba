//! Time by kernel.

use gpuwhy_trace::Work;
use gpuwhy_trace::format::{Text, WorkKind};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::{Durations, total_ns};
use crate::index::scope::Scope;
use crate::names::{self, Family, Library};

#[derive(Debug, Default, Serialize, TS)]
pub struct KernelRow {
    pub name: String,
    pub short_name: String,
    pub family: Family,
    /// `None` for a name that no library claims.
    pub library: Option<Library>,
    #[serde(flatten)]
    pub durations: Durations,
}

/// Longest total first.
pub fn kernels(scope: &Scope) -> Vec<KernelRow> {
    of_work(scope, scope.counted_work())
}

pub fn of_work(scope: &Scope, work: impl Iterator<Item = Work>) -> Vec<KernelRow> {
    let trace = scope.trace;
    let mut by_name: FxHashMap<Text, Vec<i64>> = FxHashMap::default();
    for work in work {
        let detail = &trace.details[work.detail];
        if detail.kind == WorkKind::Kernel {
            by_name.entry(detail.name).or_default().push(work.duration_ns);
        }
    }
    let all_ns = total_ns(by_name.values().flatten().copied());
    let row = |(name, durations): (Text, Vec<i64>)| {
        let names::Explanation { short_name, family, library, .. } =
            scope.indexes.kernel_names().explain(&trace.texts[name]);
        let durations = Durations::of(durations, all_ns);
        KernelRow { name: trace.texts[name].to_owned(), short_name, family, library, durations }
    };
    let mut rows: Vec<_> = by_name.into_iter().map(row).collect();
    rows.sort_by(|a, b| b.durations.total_ns.cmp(&a.durations.total_ns).then_with(|| a.name.cmp(&b.name)));
    rows
}

/// The kernels that a table may show as `shown`, which ends in `…` if the table cut it. A short name without
/// what tells its kernels apart stands for them all, unless it is all that one of them is called. Longest total first.
pub fn shown_as(scope: &Scope, shown: &str) -> Vec<KernelRow> {
    let matches = |name: &str| name == shown || shown.strip_suffix('…').is_some_and(|start| name.starts_with(start));
    let (found, others): (Vec<_>, Vec<_>) =
        kernels(scope).into_iter().partition(|row| matches(&row.short_name) || matches(&row.name));
    if found.is_empty() {
        others.into_iter().filter(|row| matches(&names::short_name(&row.name))).collect()
    } else {
        found
    }
}
