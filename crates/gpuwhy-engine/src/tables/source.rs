//! Where in a kernel's source its warps stall.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::kernels::source::{LineRow, lines};

use super::common::of_kernel;
use super::{Parameter, Parameters, Source, Table};
use crate::Clocks;
use crate::column::{Column, Row};
use crate::columns;
use crate::note::{Hint, Note};
use crate::rows::Rows;

/// Without a kernel's name, lines with a smaller share of its samples are left off a screen.
const SMALLEST_PERCENT: f64 = 5.0;

inventory::submit!(
    Table::new("source", "Stall samples by source line", LineRow::columns, Source::Trace(Clocks::AsRecorded, rows))
        .parameters(&[Parameter::Kernel, Parameter::Sass])
);

columns!(LineRow<'_> {
    /// Its name in tables
    kernel: ShortName "Kernel",
    /// The kernel's whole name, demangled
    name: Text,
    /// Such as `kernels.cu:52`; null for code without line information
    place: Text "Line",
    /// The path of its file
    file: Text,
    /// Its number
    line: Integer,
    /// Its text
    source: Text "Source",
    /// With `--sass` or without a line, the instruction's place in its function
    offset: Offset "Offset",
    /// With `--sass` or without a line, the instruction
    sass: Text "SASS",
    /// Stall samples
    samples: Integer,
    /// Of its kernel's samples
    sample_percent: Percent "Share",
    /// The kernel's, given to its only line with such loads or stores
    bank_conflicts: Integer "Conflicts",
    /// The kernel's, given to its only line with such loads or stores
    excess_sectors: Integer "Excess sectors",
    /// `bank_conflicts` or `excess_sectors`, where several lines have such loads or stores
    suspected_of: Text "Suspected of",
    /// The commonest reason
    stall: Text "Stall",
    /// The samples of each reason
    stalls: Json,
});

fn hint(found: &[LineRow], by_instruction: bool) -> Option<Note> {
    if found.is_empty() {
        Some(Hint::NotRecorded.with(
            "there are no stall samples here. `gpuwhy kernel` takes them; for a kernel that is launched once, compile with -lineinfo or add --set source",
        ))
    } else if found.iter().all(|row| row.line.is_none()) {
        let has_sass = found.iter().any(|row| row.sass.is_some());
        let lacking = if has_sass { "no line information" } else { "neither line information nor SASS" };
        Some(Hint::Incomplete.with(format!("these kernels have {lacking}; compile with -lineinfo, and let gpuwhy end by itself, as it looks lines up last")))
    } else {
        let message = "nvdisasm was not found when this was recorded, so instructions have only their offsets";
        (by_instruction && found.iter().all(|row| row.sass.is_none())).then(|| Hint::Incomplete.with(message))
    }
}

fn is_notable(row: &LineRow) -> bool {
    row.sample_percent >= SMALLEST_PERCENT
        || row.bank_conflicts.max(row.excess_sectors) > Some(0)
        || row.suspected_of.is_some()
}

fn rows<'a>(scope: &'a Scope<'a>, parameters: &Parameters) -> Result<Rows<'a>> {
    let wanted = parameters.kernel.as_deref();
    let mut found = of_kernel(lines(scope, parameters.sass), wanted, |row| [&row.kernel, &row.name]);
    let hint = hint(&found, parameters.sass);
    found.retain(|row| parameters.screen_rows.is_none() || wanted.is_some() || is_notable(row));
    let rows = Rows::new(found, |c| {
        let waste = [c.bank_conflicts, c.excess_sectors, c.suspected_of].map(Column::optional);
        let code = [c.place, c.offset.optional(), c.sass.optional(), c.source.optional()];
        [&[c.kernel, c.sample_percent, c.stall][..], &waste, &code].concat()
    });
    Ok(rows.noting(hint))
}
