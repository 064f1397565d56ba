//! GPU time by compiled region.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::model::regions::{RegionRow, regions};

use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::Hint;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "regions",
    "GPU time by function of torch.compile or program of XLA, with graph breaks and what runs eagerly",
    RegionRow::columns,
    Source::Trace(Clocks::AsRecorded, rows)
));

columns!(RegionRow {
    /// torch.compile's frame and compilation, such as `3/0`, or XLA's program; `not compiled` for all other work
    region: Text "Region",
    /// The function that was compiled
    source: Text "Function",
    /// GPU time, with its backward pass and without the regions that it calls
    total_ns: Duration "Time",
    /// Of all the GPU time
    time_percent: Percent "Share",
    /// Its kernels, copies and memsets
    count: Integer "Count",
    /// The part of `total_ns` that is known to run outside a graph
    eager_ns: Duration "Eager",
    /// The operators that hold most of that
    eager_operators: Name "Eager operators",
    /// Whether it is a region of its own because a graph broke
    follows_graph_break: Flag,
    /// The line of that break, if it resumes a function after it
    graph_break: Text "After break at",
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let found = regions(scope);
    let message = "no work is in a compiled region. torch.profiler and `gpuwhy run` record those of torch.compile";
    let note = found.is_empty().then(|| Hint::NotRecorded.with(message));
    let rows = Rows::new(found, |c| {
        let places = [c.source.optional(), c.graph_break.optional(), c.eager_operators.optional()];
        [&[c.time_percent, c.total_ns, c.count, c.eager_ns, c.region][..], &places].concat()
    });
    Ok(rows.noting(note))
}
