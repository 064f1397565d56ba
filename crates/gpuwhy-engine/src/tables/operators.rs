//! GPU time by operator and shape, against the speed of light.

use gpuwhy_analysis::index::operators;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::model::operators::{OperatorShapeRow, by_shape, total};
use gpuwhy_analysis::model::{Model, has_shapes};

use super::{Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::{Hint, Note};
use crate::rows::Rows;

inventory::submit!(Table::new(
    "operators",
    "GPU time by operator, shape and data type, with FLOPs, bytes and the speed of light",
    OperatorShapeRow::columns,
    Source::Trace(Clocks::AsRecorded, |scope, _| Ok(rows(scope, &Model::of_all(scope)?)))
));

columns!(OperatorShapeRow<'_> {
    /// Such as `aten::mm`; `unknown` for work outside any
    operator: Name "Operator",
    /// The kind of work, such as `gemm` or `attention`
    family: Text "Family",
    /// The sizes of each tensor that it was given
    shapes: Shapes "Shapes",
    /// That of its matrices, or else of its largest tensor
    dtype: Text "Type",
    /// Its calls
    count: Integer "Count",
    /// The GPU time of all of them
    total_ns: Duration "Time",
    /// Of all the rows' time
    time_percent: Percent "Share",
    /// Floating-point operations of all the calls. Attention counts as if it had no mask
    flops: Flops "FLOPs",
    /// What all the calls have to read and write, each tensor once
    bytes: Bytes "Bytes",
    /// `flops` over `total_ns`
    flops_per_s: FlopsPerSecond "Compute",
    /// `bytes` over `total_ns`
    bytes_per_s: BytesPerSecond "Memory",
    /// `compute` or `memory`, whichever takes longer at its peak; `latency` for short calls that are far from both
    limiter: Text "Limiter",
    /// The least time that the GPU's peaks allow, as a share of `total_ns`
    speed_of_light_percent: Percent "Of limit",
});

/// Why figures are missing.
pub(super) fn coverage(scope: &Scope, model: &Model) -> Option<Note> {
    const HOW: &str = "`gpuwhy run` records PyTorch's, and so does torch.profiler with record_shapes=True";
    let share = total(model).coverage_percent()?;
    Some(match () {
        _ if scope.indexes.operators().has_xlas_names() && !has_shapes(scope) => {
            Hint::NotRecorded.with("XLA's names have no shapes, so there are no FLOPs, bytes or speed of light")
        }
        _ if !operators::any(scope.trace) => {
            Hint::NotRecorded.with(format!("this trace has no operators or shapes; {HOW}"))
        }
        _ if !has_shapes(scope) => Hint::NotRecorded.with(format!("this trace has no shapes; {HOW}")),
        _ if model.operations.iter().all(|it| it.peaks.is_none()) => {
            Hint::Incomplete.with("the peaks of this GPU are unknown, so there is no speed of light")
        }
        _ => (share < 99.5)
            .then(|| Hint::Incomplete.with(format!("the speed of light is known for {share:.0}% of this time")))?,
    })
}

pub fn rows<'a>(scope: &Scope, model: &Model<'a>) -> Rows<'a> {
    let rows = Rows::new(by_shape(model), |c| {
        let rates = [c.flops_per_s.optional().from_width(120), c.bytes_per_s.optional().from_width(140)];
        let limit = [c.speed_of_light_percent.optional(), c.limiter.optional()];
        [
            &[c.time_percent, c.total_ns, c.count][..],
            &rates,
            &limit,
            &[c.dtype.optional(), c.operator, c.shapes.optional()],
        ]
        .concat()
    });
    rows.noting(coverage(scope, model))
}
