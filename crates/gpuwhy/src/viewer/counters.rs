//! The answers for the pages that show counters: those of single launches, and those sampled over time.

use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_analysis::base::warning::Warning;
use gpuwhy_analysis::gpu_metrics::attribution::{self, LevelsRow};
use gpuwhy_analysis::gpu_metrics::summary;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::kernels::{self, CounterRow, roofline, source};
use gpuwhy_trace::Trace;
use serde::Serialize;
use ts_rs::TS;

use super::View;
use super::outline::Interval;
use super::roofline::Chart;
use crate::render;

#[derive(Serialize, TS)]
pub struct KernelProfiles<'a> {
    kernels: Vec<ProfiledKernel>,
    /// By a kernel's whole name.
    lines: BTreeMap<String, Vec<source::LineRow<'a>>>,
    instructions: BTreeMap<String, Vec<source::LineRow<'a>>>,
    roofline: Chart,
    /// The kernels that have no point on it, for want of floating-point arithmetic or of counters.
    off_roofline: Vec<String>,
}

#[derive(Serialize, TS)]
struct ProfiledKernel {
    #[serde(flatten)]
    row: CounterRow,
    /// In place of its `metrics`.
    figures: Vec<(String, String)>,
}

#[derive(Serialize, TS)]
pub struct Metrics {
    gauges: Vec<Gauge>,
    /// The time that the gauges cover, where that is not all that was selected.
    window: Option<Interval>,
    kernels: Vec<LevelsRow>,
    ranges: Vec<LevelsRow>,
    warnings: Vec<Warning>,
}

#[derive(Serialize, TS)]
struct Gauge {
    gpu: String,
    metric: String,
    samples: u64,
    /// The least, the mean and the most, each with its unit.
    shown: [String; 3],
}

/// Those that the trace has anything for.
pub fn pages(trace: &Trace) -> impl Iterator<Item = &'static str> {
    let has = |of_kernel: bool| trace.samples.iter().any(|sample| sample.kernel.is_empty() != of_kernel);
    let offered =
        [("metrics", has(false)), ("counters", has(true) || !trace.stalls.is_empty()), ("roofline", has(true))];
    offered.into_iter().filter_map(|(page, is_offered)| is_offered.then_some(page))
}

pub fn kernel_profiles<'a>(scope: &Scope<'a>) -> KernelProfiles<'a> {
    let [lines, instructions] = [false, true].map(|by_instruction| {
        let mut by_kernel: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for row in source::lines(scope, by_instruction) {
            by_kernel.entry(row.name.clone()).or_default().push(row);
        }
        by_kernel
    });
    let mut rows = kernels::counters(scope);
    for (name, lines) in &lines {
        if rows.iter().all(|row| row.name != *name) {
            let (kernel, verdict) = (lines[0].kernel.clone(), "Its counters were not read.".to_owned());
            rows.push(CounterRow { kernel, name: name.clone(), verdict, ..CounterRow::default() });
        }
    }
    let with_figures = |row: CounterRow| ProfiledKernel {
        figures: render::figures::figures(&row),
        row: CounterRow { metrics: BTreeMap::new(), ..row },
    };
    let roofline = Chart::from(roofline::roofline(scope));
    let mut seen = BTreeSet::from_iter(roofline.points.iter().map(|dot| &dot.name));
    let off_roofline = rows.iter().map(|row| &row.kernel).filter(|&name| seen.insert(name)).cloned().collect();
    KernelProfiles {
        kernels: rows.into_iter().map(with_figures).collect(),
        lines,
        instructions,
        roofline,
        off_roofline,
    }
}

/// The gauges cover the time that the report analysed, since an idle start-up would pull every mean down.
pub fn metrics(view: &View) -> anyhow::Result<Metrics> {
    let (scope, analysed) = (view.scope, &view.diagnosis()?.report.diagnosis);
    let window = analysed.start_ns.zip(analysed.end_ns).filter(|_| !scope.filter.has_instances());
    let steady = window.map(|(from_ns, to_ns)| summary::summary(&scope.between(from_ns, to_ns)));
    let steady = steady.filter(|rows| !rows.is_empty());
    let window = window.filter(|_| steady.is_some()).map(|(from_ns, to_ns)| Interval { from_ns, to_ns });
    let rows = steady.unwrap_or_else(|| summary::summary(scope));
    let has_hosts = rows.iter().any(|row| row.host != rows[0].host);
    let gauge = |row: &summary::MetricRow| {
        let gpu = row.device.map_or("Mean of all GPUs".to_owned(), |device| format!("GPU {device}"));
        let gpu = row.host.as_ref().filter(|_| has_hosts).map_or(gpu.clone(), |host| format!("{gpu} on {host}"));
        let shown = [row.min, row.mean, row.max].map(|value| summary::shown(value, &row.unit));
        Gauge { gpu, metric: row.metric.clone(), samples: row.samples, shown }
    };
    let (kernels, ranges) = (attribution::by_kernel(scope), attribution::by_range(scope));
    Ok(Metrics {
        gauges: rows.iter().map(gauge).collect(),
        window,
        kernels: kernels.rows,
        ranges: ranges.rows,
        warnings: kernels.warnings,
    })
}
