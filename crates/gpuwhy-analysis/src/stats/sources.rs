//! Kernels and calls by the line of the user's code that caused them. Longest total first.

use gpuwhy_trace::format::Text;
use rustc_hash::FxHashMap;

use super::kernel_groups::{is_kernel, longest_first};
use crate::base::durations::Durations;
use crate::index::origins::{Location, Origin};
use crate::index::scope::Scope;

#[derive(Debug)]
pub struct SourceLine<'a> {
    /// `train.py:214`; `None` for all that has no stack.
    pub source: Option<String>,
    pub location: Location<'a>,
    /// The line of a package or an extension that the source called.
    pub via: Option<String>,
}

#[derive(Debug)]
pub struct KernelSourceRow<'a> {
    pub line: SourceLine<'a>,
    pub durations: Durations,
}

#[derive(Debug)]
pub struct CallSourceRow<'a> {
    pub line: SourceLine<'a>,
    /// The API function.
    pub name: &'a str,
    pub durations: Durations,
}

/// By origin, and for calls by name.
type Groups = FxHashMap<(Option<Origin>, Text), Vec<i64>>;

pub fn kernels<'a>(scope: &Scope<'a>) -> Vec<KernelSourceRow<'a>> {
    let mut groups = Groups::default();
    scope.each_piece(|piece| {
        for work in piece.work_of_share().filter(|work| is_kernel(piece, work)) {
            let origin = piece.indexes.origins().origin_of_work(work);
            groups.entry((origin, Text::EMPTY)).or_default().push(work.duration_ns);
        }
    });
    by_line(scope, groups).map(|(line, _, durations)| KernelSourceRow { line, durations }).collect()
}

pub fn calls<'a>(scope: &Scope<'a>) -> Vec<CallSourceRow<'a>> {
    let mut groups = Groups::default();
    scope.each_piece(|piece| {
        for (id, call) in piece.calls_of_share() {
            let key = (piece.indexes.origins().origin_of_call(id), piece.trace.call_details[call.detail].name);
            groups.entry(key).or_default().push(call.duration_ns);
        }
    });
    by_line(scope, groups).map(|(line, name, durations)| CallSourceRow { line, name, durations }).collect()
}

fn by_line<'a>(scope: &Scope<'a>, groups: Groups) -> impl Iterator<Item = (SourceLine<'a>, &'a str, Durations)> {
    let mut lines: FxHashMap<_, Vec<i64>> = FxHashMap::default();
    for ((origin, name), durations_ns) in groups {
        let key = (scope.indexes.origins().of_origin(origin), &scope.trace.texts[name]);
        lines.entry(key).or_default().extend(durations_ns);
    }
    longest_first(lines).into_iter().map(|((source, name), durations)| {
        let line = SourceLine {
            source: source.map(|source| source.at.to_string()),
            location: source.unwrap_or_default().at,
            via: source.and_then(|source| Some(source.via?.to_string())),
        };
        (line, name, durations)
    })
}
