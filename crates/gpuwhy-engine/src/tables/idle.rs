//! Each GPU's time, by cause.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::replay::idle::IdleRow;

use super::common::analysed;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "idle",
    "A cause for every moment in which a GPU did not compute",
    IdleRow::columns,
    Source::Trace(Clocks::Aligned, rows)
));

columns!(IdleRow {
    /// The rank of its process
    rank: Integer "Rank",
    /// The number by which the process knew the GPU
    device: Integer "GPU",
    /// Such as `compute` or `host_work`; `gpuwhy explain` defines each
    cause: Text "Cause",
    /// What the host was in meanwhile
    name: Name "Range or call",
    /// A GPU's rows add up to the elapsed time
    total_ns: Duration "Time",
    /// Of the elapsed time
    time_percent: Percent "Share",
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let (found, notes) = analysed(scope, |analysis| analysis.idle(), |run| run.idle())?;
    let rows =
        Rows::new(found, |c| [c.rank.optional(), c.device, c.time_percent, c.total_ns, c.cause, c.name.optional()]);
    Ok(rows.noting(notes))
}
