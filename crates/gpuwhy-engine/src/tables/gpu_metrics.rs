//! Utilization, clocks, power and hardware counters, whole or by what ran.

use anyhow::Result;
use gpuwhy_analysis::gpu_metrics::attribution::{self, Attribution, LevelsRow};
use gpuwhy_analysis::gpu_metrics::summary::{MetricRow, summary};
use gpuwhy_analysis::index::scope::Scope;

use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::{Column, Row};
use crate::columns;
use crate::note::Hint;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "gpu-metrics",
    "Utilization, clocks, power and hardware counters",
    MetricRow::columns,
    Source::Trace(Clocks::AsRecorded, rows)
));

columns!(MetricRow {
    /// The GPU's number on its machine; null for the mean over that machine's GPUs
    device: Integer "GPU",
    /// Such as `sm_active`
    metric: Name "Metric",
    /// Of the next three figures
    unit: Text,
    /// How many readings there were
    samples: Integer "Samples",
    /// Weighted by time
    mean: Reading "Mean",
    /// The highest reading
    max: Reading "Max",
    /// The lowest reading
    min: Reading,
    /// The machine's name
    host: Text "Host",
    /// The vendor's id for the GPU
    uuid: Text,
    /// The program gave this GPU work
    used: Flag,
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let found = summary(scope);
    let has_hosts = found.iter().any(|row| row.host != found[0].host);
    let message = "there are no GPU metrics here; `gpuwhy run` reads utilization and power 10 times a second, and --gpu-metrics adds counters";
    let hint = found.is_empty().then(|| Hint::NotRecorded.with(message));
    let rows = Rows::new(found, |c| {
        let host = has_hosts.then_some(c.host.optional());
        [host.as_slice(), &[c.device.null_as("mean"), c.metric, c.mean, c.max, c.samples]].concat()
    });
    Ok(rows.noting(hint))
}

inventory::submit!(
    Table::new(
        "gpu-metrics",
        "Each kernel's share of the sampled counters, and what limits it",
        LevelsRow::columns,
        Source::Trace(Clocks::AsRecorded, |scope, _| Ok(attributed(attribution::by_kernel(scope), "Kernel")))
    )
    .by("kernel")
);

inventory::submit!(
    Table::new(
        "gpu-metrics",
        "The sampled counters by the innermost range around the launch",
        LevelsRow::columns,
        Source::Trace(Clocks::AsRecorded, |scope, _| Ok(attributed(attribution::by_range(scope), "Range")))
    )
    .by("range")
);

columns!(LevelsRow {
    /// The kernel's whole name, or the range's
    name: Text,
    /// Its name in tables
    short_name: ShortName "Name",
    /// Kernels
    count: Integer "Count",
    /// The sum of their durations
    total_ns: Duration "Total",
    /// Of the memory's peak bandwidth, while they ran
    dram_percent: Percent "DRAM",
    /// Of the tensor cores' peak
    tensor_percent: Percent "Tensor",
    /// Of the SMs, that were active
    sm_percent: Percent "SMs",
    /// Of the peak rate of instructions
    issue_percent: Percent "Issue",
    /// Of the warps that the GPU can hold
    warps_percent: Percent,
    /// Two standard errors of the least certain of those, in points
    uncertainty_percent: Percent "±",
    /// `memory`, `compute` or `latency`; null where the samples do not tell
    bound: Text "Bound",
    /// The share of their time in which another kernel ran too
    overlapped_percent: Percent "Overlapped",
});

/// The report shows these too.
pub fn levels() -> [Column<'static>; 6] {
    let c = LevelsRow::COLUMNS;
    [c.dram_percent, c.tensor_percent, c.sm_percent, c.issue_percent, c.uncertainty_percent.optional(), c.bound]
}

fn attributed(found: Attribution, heading: &'static str) -> Rows<'static> {
    let message = "no kernel here has counter samples; record with `gpuwhy run --gpu-metrics`";
    let hint = found.rows.is_empty().then(|| Hint::NotRecorded.with(message));
    let rows = Rows::new(found.rows, |c| {
        [&[c.total_ns, c.count][..], &levels(), &[c.overlapped_percent.optional(), c.short_name.headed(heading)]]
            .concat()
    });
    rows.noting(hint).noting(found.warnings)
}
