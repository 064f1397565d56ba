//! Kernel time by family, library, operator or module. Every kernel is in exactly one row; longest total first.

use gpuwhy_trace::Work;
use gpuwhy_trace::format::WorkKind;
use rustc_hash::FxHashMap;

use crate::base::durations::{Durations, total_ns};
use crate::index::scope::Scope;
use crate::names::{Explanation, Library};

const UNKNOWN: &str = "unknown";

#[derive(Debug, Default)]
pub struct FamilyRow {
    pub family: String,
    pub durations: Durations,
}

#[derive(Debug, Default)]
pub struct LibraryRow {
    pub library: String,
    pub durations: Durations,
}

#[derive(Debug, Default)]
pub struct OperatorRow {
    pub operator: String,
    pub durations: Durations,
}

#[derive(Debug, Default)]
pub struct KernelModuleRow {
    pub module: String,
    pub durations: Durations,
}

pub fn by_family(scope: &Scope) -> Vec<FamilyRow> {
    let groups = by_name(scope, |kernel| kernel.family.as_str());
    groups.into_iter().map(|(family, durations)| FamilyRow { family, durations }).collect()
}

pub fn by_library(scope: &Scope) -> Vec<LibraryRow> {
    let groups = by_name(scope, |kernel| kernel.library.map_or(UNKNOWN, Library::as_str));
    groups.into_iter().map(|(library, durations)| LibraryRow { library, durations }).collect()
}

/// By the innermost operator around each kernel's launch.
pub fn by_operator(scope: &Scope) -> Vec<OperatorRow> {
    let groups = by_launch(scope, |piece, work| piece.indexes.operators().of_work(work));
    groups.into_iter().map(|(operator, durations)| OperatorRow { operator, durations }).collect()
}

/// By the class of the innermost module that each kernel was launched for.
pub fn by_module(scope: &Scope) -> Vec<KernelModuleRow> {
    let groups = by_launch(scope, |piece, work| piece.indexes.operators().class_of_work(work));
    groups.into_iter().map(|(module, durations)| KernelModuleRow { module, durations }).collect()
}

#[derive(Default)]
struct Groups(FxHashMap<String, Vec<i64>>);

impl Groups {
    fn add(&mut self, label: &str, work: &Work) {
        match self.0.get_mut(label) {
            Some(durations_ns) => durations_ns.push(work.duration_ns),
            None => _ = self.0.insert(label.to_owned(), vec![work.duration_ns]),
        }
    }
}

fn by_name(scope: &Scope, label: fn(&Explanation) -> &'static str) -> Vec<(String, Durations)> {
    let (kernels, mut groups) = (scope.indexes.kernel_names(), Groups::default());
    for work in scope.counted_work().filter(|work| is_kernel(scope, work)) {
        groups.add(kernels.of(&scope.trace.details[work.detail]).map_or(UNKNOWN, label), &work);
    }
    longest_first(groups.0)
}

fn by_launch(scope: &Scope, label: for<'a> fn(&Scope<'a>, &Work) -> Option<&'a str>) -> Vec<(String, Durations)> {
    let mut groups = Groups::default();
    scope.each_piece(|piece| {
        let kernels = piece.work_of_share().filter(|work| is_kernel(piece, work));
        kernels.for_each(|work| groups.add(label(piece, work).unwrap_or(UNKNOWN), work));
    });
    longest_first(groups.0)
}

pub(super) fn is_kernel(scope: &Scope, work: &Work) -> bool {
    scope.trace.details[work.detail].kind == WorkKind::Kernel
}

pub(super) fn longest_first<K: Ord>(groups: FxHashMap<K, Vec<i64>>) -> Vec<(K, Durations)> {
    let all_ns = total_ns(groups.values().flatten().copied());
    let mut rows = Vec::from_iter(groups.into_iter().map(|(key, durations)| (key, Durations::of(durations, all_ns))));
    rows.sort_by(|a, b| b.1.total_ns.cmp(&a.1.total_ns).then_with(|| a.0.cmp(&b.0)));
    rows
}
