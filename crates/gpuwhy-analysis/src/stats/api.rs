//! Host time by API call.

use gpuwhy_trace::format::{CallClass, Text};
use rustc_hash::FxHashMap;

use crate::base::durations::{Durations, total_ns};
use crate::index::origins::{Origin, Tally};
use crate::index::scope::Scope;

#[derive(Debug, Default)]
pub struct ApiRow {
    pub name: String,
    pub class: &'static str,
    pub durations: Durations,
    /// Calls that returned an error.
    pub failed: u64,
    /// Calls that had not returned when the recording ended.
    pub unreturned: u64,
    /// The user's lines in which most of its time was spent, longest first. Launches have stacks only by sample.
    pub sources: Option<String>,
}

const SOURCES_NAMED: usize = 3;

#[derive(Default)]
struct Group {
    origins_ns: FxHashMap<Origin, i64>,
    durations_ns: Vec<i64>,
    failed: u64,
    unreturned: u64,
}

fn longest_sources(scope: &Scope, origins_ns: FxHashMap<Origin, i64>) -> Option<String> {
    let mut tally = Tally::default();
    for (origin, sum_ns) in origins_ns {
        scope.indexes.origins().of_origin(Some(origin)).into_iter().for_each(|source| tally.add(source, sum_ns));
    }
    let named = tally.ranked().into_iter().take(SOURCES_NAMED).map(|(source, _)| source.at.to_string());
    named.reduce(|list, next| list + ", " + &next)
}

/// Longest total first.
pub fn api(scope: &Scope) -> Vec<ApiRow> {
    let trace = scope.trace;
    let mut groups: FxHashMap<(Text, CallClass), Group> = FxHashMap::default();
    scope.each_piece(|piece| {
        for (id, call) in piece.calls_of_share() {
            let detail = &trace.call_details[call.detail];
            let group = groups.entry((detail.name, detail.class)).or_default();
            group.durations_ns.push(call.duration_ns);
            if let Some(origin) = piece.indexes.origins().origin_of_call(id) {
                let sum_ns = group.origins_ns.entry(origin).or_default();
                *sum_ns = sum_ns.saturating_add(call.duration_ns);
            }
            group.failed += u64::from(detail.result != 0);
            group.unreturned += u64::from(detail.open);
        }
    });
    let all_ns = total_ns(groups.values().flat_map(|group| group.durations_ns.iter().copied()));
    let row = |((name, class), group): ((Text, CallClass), Group)| ApiRow {
        name: trace.texts[name].to_owned(),
        class: class.as_str(),
        durations: Durations::of(group.durations_ns, all_ns),
        failed: group.failed,
        unreturned: group.unreturned,
        sources: longest_sources(scope, group.origins_ns),
    };
    let mut rows: Vec<_> = groups.into_iter().map(row).collect();
    rows.sort_by(|a, b| b.durations.total_ns.cmp(&a.durations.total_ns).then_with(|| a.name.cmp(&b.name)));
    rows
}
