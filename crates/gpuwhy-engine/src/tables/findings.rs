//! The report's findings, as rows.

use anyhow::Result;
use gpuwhy_analysis::findings::{self, Finding};
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::replay::Analysis;
use gpuwhy_analysis::report::long_run;

use super::common::analysed;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "findings",
    "The report's findings, largest saving first",
    Finding::columns,
    Source::Trace(Clocks::Aligned, rows)
));

columns!(Finding {
    /// Its name, which `gpuwhy explain` defines
    rule: Name "Rule",
    /// What happens
    message: Text "Finding",
    /// What to change
    remedy: Text "Remedy",
    /// The line, operator and range in which most of it happens
    place: Text "Place",
    /// The ranks on which it happens, where that is not on all
    ranks: Json,
    /// Your lines, commonest first
    sources: Json,
    /// Predicted for the analysed time, with this fix alone
    saving_ns: Duration "Saving",
    /// Of the baseline
    saving_percent: Percent "Share",
    /// The analysed time with this fix
    predicted_ns: Duration,
    /// How many times the pattern occurs
    count: Integer "Count",
    /// The start, end and rank of the longest few
    evidence: Json,
    /// The rows, from 0, of the findings that remove some of the same time
    overlaps: Json,
} ..);

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let of_one = |analysis: &Analysis| findings::findings(analysis, findings::candidates(analysis)).list;
    let (found, notes) = analysed(scope, of_one, |run| long_run::diagnosis(run).findings)?;
    Ok(Rows::new(found, |c| [c.saving_percent, c.saving_ns, c.count, c.rule, c.place.optional()]).noting(notes))
}
