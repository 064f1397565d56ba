//! GPU time by `nn.Module`.

use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::model::Model;
use gpuwhy_analysis::model::modules::{Grouping, ModuleRow, by};

use super::{Source, Table, operators};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::{Hint, Note};
use crate::rows::Rows;

inventory::submit!(Table::new(
    "modules",
    "GPU time and FLOPs by the class of nn.Module, forward and backward",
    ModuleRow::columns,
    Source::Trace(Clocks::AsRecorded, |scope, _| Ok(rows(scope, &Model::of_all(scope)?, Grouping::Class)))
));

inventory::submit!(
    Table::new(
        "modules",
        "GPU time and FLOPs of each nn.Module, named with its callers",
        ModuleRow::columns,
        Source::Trace(Clocks::AsRecorded, |scope, _| Ok(rows(scope, &Model::of_all(scope)?, Grouping::Path)))
    )
    .by("path")
);

columns!(ModuleRow {
    /// Its class, or its path; `unknown` for work outside any, such as a loss or an optimizer
    module: Name "Module",
    /// How many modules the row stands for
    instances: Integer "Modules",
    /// GPU time, with that of the modules inside it
    total_ns: Duration "Time",
    /// Of all the GPU time
    time_percent: Percent "Share",
    /// The part of `total_ns` outside a backward pass
    forward_ns: Duration "Forward",
    /// The rest, with what activation checkpointing computes again
    backward_ns: Duration "Backward",
    /// The part of `total_ns` that is in no module inside it
    self_ns: Duration "Self",
    /// Floating-point operations, forward and backward, of the operators that have shapes
    flops: Flops "FLOPs",
    /// `flops` over `total_ns`
    flops_per_s: FlopsPerSecond "Compute",
    /// The least time that the GPU's peaks allow its operators, as a share of their time
    speed_of_light_percent: Percent "Of limit",
});

pub(super) fn missing(scope: &Scope) -> Option<Note> {
    let message =
        "this trace has no modules; `gpuwhy run` records PyTorch's, and so does torch.profiler with with_stack=True";
    (!scope.indexes.operators().has_modules()).then(|| Hint::NotRecorded.with(message))
}

pub fn rows(scope: &Scope, model: &Model, grouping: Grouping) -> Rows<'static> {
    let rows = Rows::new(by(grouping, model, scope.indexes.operators()), |c| {
        let (rate, limit) = (c.flops_per_s.optional().from_width(120), c.speed_of_light_percent.optional());
        [c.time_percent, c.total_ns, c.forward_ns, c.backward_ns.optional(), c.self_ns, rate, limit, c.module]
    });
    rows.noting(missing(scope).or_else(|| operators::coverage(scope, model)))
}
