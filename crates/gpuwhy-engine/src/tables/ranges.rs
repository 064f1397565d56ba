//! Ranges, added up by name.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::stats::ranges::{Launched, RangeRow, ranges};

use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::{Column, Row};
use crate::columns;
use crate::rows::Rows;

inventory::submit!(
    Table::new(
        "ranges",
        "Host time of ranges, and the GPU work launched inside them",
        RangeRow::columns,
        Source::Trace(Clocks::AsRecorded, rows)
    )
    .aliases(&["nvtx_sum", "nvtx_pushpop_sum", "nvtx_startend_sum", "nvtx_gpu_proj_sum", "nvtxsum", "nvtxppsum"])
);

columns!(RangeRow {
    /// As the program gave it
    name: Name "Range",
    /// NVTX's domain
    domain: Text "Domain",
    /// Such as `range` or `process_range`
    kind: Text,
    /// Its instances
    count: Integer "Count",
    /// The sum of their durations, without those that were pushed inside another
    host_ns: Duration "Host time",
    /// The median duration
    host_median_ns: Duration "Host median",
    launched: {Launched},
    /// The time of graph nodes that were captured inside it, wherever they were launched
    replayed_ns: Duration "Replayed",
    /// Instances that had not ended when the recording did
    unended: Integer "Unended",
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    Ok(Rows::new(ranges(scope), |c| {
        let gpu = c.launched;
        let rare = [gpu.copies, c.replayed_ns, c.unended, c.domain].map(Column::optional);
        [&[c.count, c.host_ns, c.host_median_ns, gpu.gpu_ns, gpu.gpu_span_ns, gpu.kernels][..], &rare, &[c.name]]
            .concat()
    }))
}
