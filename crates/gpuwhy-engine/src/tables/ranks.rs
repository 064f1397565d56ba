//! Each GPU of a job, over the steps after the warm-up.

use std::cmp::Reverse;

use gpuwhy_analysis::gpu_metrics::condition::Condition;
use gpuwhy_analysis::ranks::Job;
use gpuwhy_analysis::ranks::Times;
use gpuwhy_analysis::ranks::tables::{RankRow, ranks_with_dumps};

use super::{Parameters, Source, Table};
use crate::column::{Column, Row};
use crate::columns;
use crate::note::Verdict;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "ranks",
    "The straggler and its cause, load imbalance and clock offsets; for a hung job, who never entered",
    RankRow::columns,
    Source::Job(rows)
));

columns!(Condition {
    /// The mean utilization that the driver reports
    utilization_percent: Percent,
    /// The SMs' mean clock
    sm_clock_mhz: Megahertz "MHz",
    /// The mean power
    power_watts: Watts "W",
    /// The mean temperature
    temperature_celsius: Celsius "°C",
    /// The share of readings in which power, heat or a hardware signal lowered the clock
    throttled_percent: Percent "Throttled",
});

columns!(RankRow {
    /// The rank of its process
    rank: Integer "Rank",
    /// The number by which the process knew the GPU
    device: Integer "GPU",
    /// The machine's name
    host: Text "Host",
    /// The id of its process on its host
    pid: Integer "Process",
    /// The GPU's model
    gpu_name: Text,
    /// Steps after the warm-up. With none, the times are of the whole run
    steps: Integer,
    times: {Times},
    /// Its compute time against the median GPU's
    imbalance_percent: Percent,
    /// In collectives, for the last rank to arrive
    waiting_ns: Duration "Waiting",
    /// By how much it came after the middle one
    late_ns: Duration "Late",
    /// The others wait for it
    straggler: Flag,
    /// Why, such as `slower_kernels` or `host_work`
    cause: Text "Straggler",
    /// That, in sentences
    message: Text,
    /// Predicted, with every straggler as early as the latest of the others
    saving_ns: Duration,
    /// How far its clock is from the job's
    clock_offset_ns: Difference "Clock offset",
    /// The uncertainty of that
    clock_error_ns: Duration,
    condition: {Condition},
    /// Of a job that hung, the collective that it waits in
    stuck_in: Text "Stuck in",
    /// Of a job that hung, the collective in which others wait for it
    never_entered: Text "Never entered",
});

fn rows<'a>(job: &'a Job, parameters: &Parameters) -> Rows<'a> {
    let mut found = ranks_with_dumps(job);
    if parameters.screen_rows.is_some_and(|shown| found.len() > shown) {
        // A table that is cut must not lose the rank in question.
        found.sort_by_key(|row| Reverse((row.never_entered.is_some(), row.late_ns)));
    }
    let has_hosts = found.iter().any(|row| row.host != found[0].host);
    let has_only_dumps = !found.is_empty() && found.iter().all(|row| row.device.is_none());
    let rows = Rows::new(found, |c| {
        if has_only_dumps {
            return vec![c.rank, c.stuck_in.optional(), c.never_entered.optional()];
        }
        let (times, gauges) = (c.times, c.condition);
        let mut shown = vec![c.rank.optional(), c.device];
        shown.extend(has_hosts.then_some(c.host));
        shown.extend([times.compute_ns, times.communication_ns, times.idle_ns, c.waiting_ns]);
        let gauges = [gauges.sm_clock_mhz, gauges.power_watts, gauges.temperature_celsius, gauges.throttled_percent];
        let rare = [&[c.late_ns, c.clock_offset_ns][..], &gauges, &[c.cause, c.never_entered]].concat();
        shown.extend(rare.into_iter().map(Column::optional));
        shown
    });
    rows.noting(job.overview().verdict.into_iter().map(|sentence| Verdict::Ranks.with(sentence)))
}
