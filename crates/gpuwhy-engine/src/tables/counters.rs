//! The kernels that `gpuwhy kernel` profiled.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::kernels::{CounterRow, counters};

use super::common::of_kernel;
use super::{Parameter, Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::Hint;
use crate::rows::{Detail, Rows};

/// Up to this many kernels are shown with all their figures.
const DETAILED: usize = 3;

inventory::submit!(
    Table::new(
        "counters",
        "Each profiled kernel's counters, its limiter and the cause",
        CounterRow::columns,
        Source::Trace(Clocks::AsRecorded, rows)
    )
    .parameters(&[Parameter::Kernel])
);

columns!(CounterRow {
    /// Its name in tables
    kernel: ShortName "Kernel",
    /// The kernel's whole name, demangled
    name: Text,
    /// In blocks
    grid: Shape,
    /// In threads
    block: Shape,
    /// Of the launch that was measured
    duration_ns: Duration "Duration",
    /// All launches of this shape
    count: Integer,
    /// The sum of their durations
    total_ns: Duration,
    /// Their share of all kernel time
    time_percent: Percent "Share",
    /// Of the memory system's peak
    memory_percent: Percent "Memory",
    /// Of the SMs' peak
    compute_percent: Percent "Compute",
    /// What limits it; null where the counters do not tell
    limiter: Text "Limiter",
    /// Why, worst first
    causes: Json "Cause",
    /// That, in sentences
    verdict: Text,
    /// What to change
    remedy: Text,
    /// Estimated for one launch, with its worst cause mended
    saving_ns: Duration,
    /// The least that one launch's bytes of DRAM and its arithmetic need, at the GPU's peaks
    floor_ns: Duration "Floor",
    /// The resource that allows the fewest blocks on an SM
    occupancy_limiter: Text,
    /// gpuwhy's own figures, and every counter by its producer's name
    metrics: Json,
});

/// The report shows it too.
pub fn of_rows(found: &[CounterRow]) -> Rows<'static> {
    Rows::copied(found, |c| {
        let (share, causes) = (c.time_percent.optional(), c.causes.optional());
        [share, c.duration_ns, c.floor_ns.optional(), c.memory_percent, c.compute_percent, c.limiter, causes, c.kernel]
    })
}

fn rows<'a>(scope: &'a Scope<'a>, parameters: &Parameters) -> Result<Rows<'a>> {
    let (all, wanted) = (counters(scope), parameters.kernel.as_deref());
    let has_any = !all.is_empty();
    let mut kernels = of_kernel(all, wanted, |row| [&row.kernel, &row.name]);
    let with_figures = kernels.len() <= DETAILED || wanted.is_some() || kernels.iter().all(|row| row.limiter.is_none());
    let hint = if !has_any {
        Some(Hint::NotRecorded.with("no kernel has counters here; record with `gpuwhy kernel -- COMMAND`"))
    } else if kernels.is_empty() {
        Some(Hint::NoMatch.with("no kernel of that name has counters here; leave out --kernel to see which have"))
    } else {
        let message = "--kernel NAME shows all of a kernel's figures, and `gpuwhy stats source` its lines";
        (!with_figures && parameters.screen_rows.is_some()).then(|| Hint::MoreDetail.with(message))
    };
    let rows = of_rows(&kernels).noting(hint);
    kernels.retain(|row| with_figures || !row.causes.is_empty());
    Ok(rows.with_detail(Detail::Verdicts { kernels, with_figures }))
}
