//! The critical path, added up by kind of link.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::replay::path::PathRow;

use super::common::analysed;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "critical-path",
    "The chain of work and host time that sets the elapsed time",
    PathRow::columns,
    Source::Trace(Clocks::Aligned, rows)
));

columns!(PathRow {
    /// Such as `compute` or `host_work`; `gpuwhy explain` defines each
    cause: Text "Cause",
    /// A kernel, a kind of copy, a range or a call
    name: Text,
    /// Its name in tables
    short_name: ShortName "Name",
    /// On the path
    total_ns: Duration "Time",
    /// Of the elapsed time
    time_percent: Percent "Share",
    /// Links of this kind
    count: Integer "Count",
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let (found, notes) = analysed(scope, |analysis| analysis.critical_path(), |run| run.critical_path())?;
    Ok(Rows::new(found, |c| [c.time_percent, c.total_ns, c.count, c.cause, c.short_name.optional()]).noting(notes))
}
