//! The report as a page of text.

use std::io::{self, Write};

use gpuwhy_analysis::base::durations::percent;
use gpuwhy_analysis::base::thresholds::counters::THROTTLED_PERCENT;
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::errors::GpuError;
use gpuwhy_analysis::findings::listed;
use gpuwhy_analysis::gpu_metrics::summary::{MetricRow, shown};
use gpuwhy_analysis::model::regions::Compiled;
use gpuwhy_analysis::ranks::runs_of;
use gpuwhy_analysis::replay::{Cause, ReplayCheck};
use gpuwhy_analysis::report::{Diagnosis, Report, Share};
use gpuwhy_analysis::stats::trust::Trust;
use gpuwhy_analysis::steps::{StepKind, Steps};
use gpuwhy_engine::rows::Rows;
use gpuwhy_engine::tables::{copy_classes, counters, gpu_metrics};
use gpuwhy_trace::format::metrics::{self, Metric};

use super::errors;
use super::page::{Page, ROWS};

const MOST_ERRORS: usize = 9;

/// After a program has run. A reader that has gone away must not change the exit status.
pub fn to_stderr(report: &Report) {
    let _ = write!(io::stderr(), "\n{}", page(report, super::terminal_width(io::stderr()), false));
}

pub fn page(report: &Report, width: Option<usize>, full_names: bool) -> String {
    let mut page = Page::new(width, full_names);
    let summary = &report.summary;
    if let Some(check) = &report.check {
        page.unlabelled(&errors::headline(check, &report.errors));
        page.text += "\n";
        list_errors(&mut page, &report.errors);
        errors::limits(check, &report.errors).iter().for_each(|(label, text)| page.paragraph(label, text));
        summary.warnings.iter().for_each(|warning| page.paragraph("Warning", &warning.message));
        return page.text;
    }
    if let Some(watched) = &report.watch {
        super::watch::described(watched).iter().for_each(|(label, texts)| page.paragraph(label, &texts.join(" ")));
        page.text += "\n";
    }
    if !summary.gpus.is_empty() {
        page.unlabelled(&headline(report));
        page.text += "\n";
    }
    list_errors(&mut page, &report.errors);
    unfinished(&mut page, &summary.trust);
    report.job.iter().for_each(|job| page.paragraph("Ranks", &job.verdict.join(" ")));
    diagnosis(&mut page, &report.diagnosis);

    tables(&mut page, report);
    if summary.gpus.len() > 1 {
        let gpus = units::count(summary.gpus.len() as u64, "GPU");
        page.paragraph("", &format!("The tables are sums over {gpus}. The times above them are those of one."));
    }
    gauges(&report.gpu_metrics).iter().for_each(|line| page.paragraph("Sensors", line));
    page.paragraph("Trust", &trust_line(&summary.trust, &report.diagnosis));
    for limit in report.diagnosis.replay.iter().flat_map(|replay| &replay.limits) {
        page.paragraph("Note", limit);
    }
    for warning in
        summary.warnings.iter().filter(|warning| report.errors.iter().all(|error| error.message != warning.message))
    {
        page.paragraph("Warning", &warning.message);
    }
    page.text
}

fn tables(page: &mut Page, report: &Report) {
    match report.kernel_metrics.as_slice() {
        _ if report.counters.iter().any(|row| row.limiter.is_some()) => {
            page.table("Kernels", counters::of_rows(&report.counters));
            let count = units::count(report.counters.len() as u64, "kernel");
            let covered = report
                .counters_cover_percent
                .map_or(String::new(), |share| format!(", with {share:.0}% of the kernel time"));
            page.paragraph("", &format!("There are counters for {count}{covered}; `gpuwhy stats counters` has all."));
        }
        [] => page.table(
            "Kernels",
            Rows::copied(&report.top_kernels, |c| {
                [
                    c.durations.time_percent,
                    c.durations.total_ns.headed("Time"),
                    c.durations.count,
                    c.short_name.headed("Name"),
                ]
            }),
        ),
        measured => page.table(
            "Kernels",
            Rows::copied(measured, |c| {
                [&[c.total_ns.headed("Time"), c.count][..], &gpu_metrics::levels(), &[c.short_name]].concat()
            }),
        ),
    }
    let copies = match report.copy_classes.as_slice() {
        [] => Rows::copied(report.copies.iter().filter(|row| row.direction.is_some()).take(3), |c| {
            let (time, count) = (c.durations.total_ns.headed("Time"), c.durations.count);
            [time, count, c.bytes, c.bytes_per_s, c.direction, c.host_memory.optional()]
        }),
        classes => copy_classes::of_rows(classes),
    };
    page.table("Copies", copies);
    let has_no_times = report.summary.gpus.is_empty() && report.summary.trust.times_lost > 0;
    page.table(
        "Ranges",
        Rows::copied(&report.top_ranges, |c| {
            [c.launched.gpu_ns, c.host_ns, c.count, c.name.headed("Name")][usize::from(has_no_times)..].to_vec()
        }),
    );
}

fn list_errors(page: &mut Page, all: &[GpuError]) {
    for (index, error) in all.iter().take(MOST_ERRORS).enumerate() {
        for (nth, text) in errors::paragraphs(error).iter().enumerate() {
            page.indented(&if nth == 0 { format!("{}.", index + 1) } else { String::new() }, text);
        }
        page.text += "\n";
    }
    if all.len() > MOST_ERRORS {
        page.unlabelled(&format!("`gpuwhy report --format json` has the other {}.", all.len() - MOST_ERRORS));
    }
}

fn headline(report: &Report) -> String {
    let (summary, diagnosis) = (&report.summary, &report.diagnosis);
    let gpus = &summary.gpus;
    let name = gpus[0].name.as_deref().filter(|_| gpus.iter().all(|gpu| gpu.name == gpus[0].name));
    let mut parts = vec![match (gpus.len(), name) {
        (1, Some(name)) => name.to_owned(),
        (count, Some(name)) => format!("{count} × {name}"),
        (count, None) => units::count(count as u64, "GPU"),
    }];
    let processes = summary.processes.iter().filter(|process| process.kernels > 0).count();
    parts.extend((processes > 1).then(|| units::count(processes as u64, "process")));
    let is_held_up = diagnosis.held_up_launches > 0;
    let elapsed = match (is_held_up, PerStep::of(diagnosis.iterations())) {
        (true, per_step) => format!("{} without profiling", per_step.time(diagnosis.baseline_ns)),
        (false, per_step) => per_step.time(diagnosis.elapsed_ns),
    };
    parts.push(match diagnosis.iterations() {
        Some(steps) => format!("{} of {elapsed}{}", units::count(steps.count as u64, steps.noun()), asides(diagnosis)),
        None if diagnosis.breakdown.is_empty() && !is_held_up => units::count(summary.kernels.count, "kernel"),
        None => format!("{} in {elapsed}{}", units::count(summary.kernels.count, "kernel"), asides(diagnosis)),
    });
    let is_busy = |share: &&Share| matches!(share.cause, Cause::Compute | Cause::Collective | Cause::Copy);
    let busy: f64 = diagnosis.breakdown.iter().filter(is_busy).map(|share| share.time_percent).sum();
    parts.extend((!diagnosis.breakdown.is_empty() && !is_held_up).then(|| match busy.round() {
        ..1.0 => "GPU busy under 1%".to_owned(),
        busy => format!("GPU busy {busy:.0}%, idle {:.0}%", (100.0 - busy).max(0.0)),
    }));
    let mfu = diagnosis.model.as_ref().and_then(|model| model.mfu_percent).filter(|_| !is_held_up);
    parts.extend(mfu.map(|mfu| if mfu < 1.0 { "MFU under 1%".to_owned() } else { format!("MFU {mfu:.0}%") }));
    let decodes =
        diagnosis.steps.as_ref().and_then(|steps| steps.kinds.first()).is_some_and(|it| it.kind == StepKind::Decode);
    let bandwidth =
        diagnosis.model.as_ref().and_then(|model| model.bandwidth_percent).filter(|_| decodes && !is_held_up);
    parts.extend(bandwidth.map(|share| format!("{share:.0}% of the memory's bandwidth")));
    parts.join(" · ")
}

/// The base of the savings, where the tracer's cost sets it visibly apart from the time that was measured.
fn untraced(diagnosis: &Diagnosis) -> Option<String> {
    let added = percent(diagnosis.elapsed_ns - diagnosis.baseline_ns, diagnosis.baseline_ns)?;
    (added >= 1.0 && diagnosis.held_up_launches == 0)
        .then(|| PerStep::of(diagnosis.iterations()).time(diagnosis.baseline_ns))
}

fn asides(diagnosis: &Diagnosis) -> String {
    let warm_up = diagnosis
        .iterations()
        .filter(|steps| steps.warm_up > 0)
        .map(|steps| format!("{} left out", units::count(steps.warm_up as u64, &format!("warm-up {}", steps.noun()))));
    let asides = Vec::from_iter(untraced(diagnosis).map(|time| format!("{time} untraced")).into_iter().chain(warm_up));
    if asides.is_empty() { String::new() } else { format!(" ({})", asides.join("; ")) }
}

/// Shows times by the step, where there are steps.
#[derive(Clone, Copy)]
pub struct PerStep(Option<(i64, &'static str)>);

impl PerStep {
    pub fn of(steps: Option<&Steps>) -> Self {
        PerStep(steps.map(|steps| (steps.count as i64, steps.noun())))
    }

    pub fn time(self, total_ns: i64) -> String {
        units::duration(total_ns / self.0.map_or(1, |(count, _)| count))
    }

    pub fn unit(self) -> String {
        self.0.map_or(String::new(), |(_, noun)| format!(" a {noun}"))
    }
}

fn compiled(compiled: &Compiled) -> String {
    const BREAKS_NAMED: usize = 3;
    let (regions, breaks) = (units::count(compiled.regions as u64, "region"), &compiled.graph_breaks);
    let mut parts = vec![format!("{:.0}% of the GPU's work, in {regions}", compiled.compiled_percent)];
    let more = breaks.len().checked_sub(BREAKS_NAMED + 1).map(|more| format!("{} more", more + 1));
    parts.extend(match listed(&Vec::from_iter(breaks.iter().take(BREAKS_NAMED).cloned().chain(more))) {
        Some(lines) => Some(format!("the graph breaks at {lines}")),
        None => (compiled.regions_after_breaks > 0)
            .then(|| format!("{} after a graph break", compiled.regions_after_breaks)),
    });
    let eager = compiled.eager_percent;
    parts.extend((eager >= 0.5).then(|| format!("another {eager:.0}% runs eagerly inside them")));
    parts.join("; ") + if parts.len() > 1 { ". `gpuwhy stats regions` has each." } else { "" }
}

fn diagnosis(page: &mut Page, diagnosis: &Diagnosis) {
    let per_step = PerStep::of(diagnosis.iterations());
    let shown = diagnosis.breakdown.iter().filter(|share| share.time_percent >= 0.5 || share.cause == Cause::Compute);
    let parts = Vec::from_iter(shown.map(|share| format!("{} {}", share.cause.label(), per_step.time(share.total_ns))));
    if !parts.is_empty() && diagnosis.held_up_launches == 0 {
        page.parts(
            &diagnosis.iterations().map_or("The time".to_owned(), |steps| format!("A {}", steps.noun())),
            &parts,
        );
        super::steps::lines(page, diagnosis);
        diagnosis.compiled.iter().for_each(|it| page.paragraph("Compiled", &compiled(it)));
        page.text += "\n";
    }
    for (index, finding) in diagnosis.findings.iter().enumerate() {
        let is_line = |place: &str| {
            finding.sources.iter().any(|line| line.source.split(' ').next() == place.split([' ', ',']).next())
        };
        let place = finding
            .place
            .as_ref()
            .map_or(String::new(), |place| format!(" {} {place}", if is_line(place) { "at" } else { "in" }));
        let ranks = match finding.ranks.as_slice() {
            [] => String::new(),
            [only] => format!(", on rank {only}"),
            some => format!(", on ranks {}", runs_of(some)),
        };
        let earlier: Vec<_> =
            finding.overlaps.iter().filter(|&&other| other < index).map(|other| (other + 1).to_string()).collect();
        let overlap = if earlier.is_empty() {
            String::new()
        } else {
            format!("; removes some of the same time as {}", earlier.join(" and "))
        };
        // The rest of the time never goes, however little it is.
        let share =
            if finding.saving_percent < 99.5 { format!("{:.0}%", finding.saving_percent) } else { "over 99%".into() };
        let base = untraced(diagnosis).map_or(String::new(), |time| format!(" of {time}"));
        let saving = format!("{}{} ({share}{base})", per_step.time(finding.saving_ns), per_step.unit());
        let saving =
            if finding.saving_percent < 0.5 { "No cost in this run".to_owned() } else { format!("Save {saving}") };
        page.indented(&format!("{}.", index + 1), &format!("{saving}: {}{place}{ranks}{overlap}", finding.rule));
        page.indented("", &format!("{} {}", finding.message, finding.remedy));
    }
    if let Some(together_ns) = diagnosis.together_ns {
        let which =
            ["with that fix", "with both fixes"].get(diagnosis.findings.len() - 1).unwrap_or(&"with all these fixes");
        let (before, after) = (per_step.time(diagnosis.baseline_ns), per_step.time(together_ns));
        let untraced = if diagnosis.tracer_cost.is_some_and(|cost| cost.is_known) { ", untraced" } else { "" };
        page.unlabelled(&format!("Predicted {which}: {before} → {after}{}{untraced}.", per_step.unit()));
    }
    if let Some(verdict) = &diagnosis.verdict {
        page.unlabelled(verdict);
    }
    if !(diagnosis.breakdown.is_empty() && diagnosis.findings.is_empty()) {
        page.text += "\n";
    }
}

/// Means over the GPUs and the time, but the memory's peak.
fn gauges(rows: &[MetricRow]) -> Option<String> {
    /// The driver's gauges lag, so a few readings say nothing about a short run.
    const FEWEST_READINGS: u64 = 5;
    let part = |(label, metric): (&str, Metric)| {
        let rows: Vec<_> =
            rows.iter().filter(|row| row.metric == metric.name && row.samples >= FEWEST_READINGS).collect();
        let peak = rows.iter().map(|row| row.max).reduce(f64::max)?;
        let mean = rows.iter().map(|row| row.mean).sum::<f64>() / rows.len() as f64;
        Some(format!("{label}{}", shown(if metric == metrics::MEMORY_USED { peak } else { mean }, metric.unit)))
    };
    let parts = [
        ("utilization ", metrics::UTILIZATION),
        ("SMs active ", metrics::SM_ACTIVE),
        ("memory up to ", metrics::MEMORY_USED),
        ("", metrics::SM_CLOCK),
        ("", metrics::POWER),
        ("", metrics::TEMPERATURE),
    ];
    let is_capped = |row: &&MetricRow| row.metric == metrics::THROTTLED_BY_POWER.name && row.mean >= THROTTLED_PERCENT;
    let capped = rows.iter().filter(is_capped).map(|row| row.mean).reduce(f64::max);
    let capped = capped.map(|share| format!("at its power limit {share:.0}% of the time"));
    parts.into_iter().filter_map(part).chain(capped).reduce(|line, next| line + " · " + &next)
}

fn unfinished(page: &mut Page, trust: &Trust) {
    for (index, work) in trust.first_unfinished.iter().take(ROWS).enumerate() {
        let name = if page.full_names { &work.name } else { &work.short_name };
        let rank = work.rank.map_or(String::new(), |rank| format!("rank {rank}, "));
        let launched = work.launched_ns.map_or(String::new(), |time| format!(", launched at {}", units::moment(time)));
        let origin = work.origin.as_ref().map_or(String::new(), |origin| format!(" from {origin}"));
        let behind = if work.behind > 0 { format!(", with {} more behind it", work.behind) } else { String::new() };
        let text = format!("{name} on {rank}GPU {}, stream {}{launched}{origin}{behind}", work.device, work.stream);
        page.paragraph(if index == 0 { "Unfinished" } else { "" }, &text);
    }
}

fn trust_line(trust: &Trust, diagnosis: &Diagnosis) -> String {
    let lost = trust.records_lost.map(|lost| format!("{} lost", units::count(lost, "record")));
    let missing =
        trust.launches_without_record.map(|count| format!("{} with no record", units::count(count, "launch")));
    let stopped = trust.stopped_early.then(|| "recording stopped early".to_owned());
    let cost = diagnosis.tracer_cost.zip(percent(diagnosis.elapsed_ns - diagnosis.baseline_ns, diagnosis.baseline_ns));
    let cost = cost.map(|(cost, added)| match (added < 1.0, cost.measured) {
        _ if diagnosis.held_up_launches > 0 => {
            format!("profiling delayed {}", units::count(diagnosis.held_up_launches as u64, "launch"))
        }
        _ if !cost.is_known => "what tracing added is unknown".to_owned(),
        (true, true) => "tracing added under 1%".to_owned(),
        (true, false) => "tracing added under 1%, by estimate".to_owned(),
        (false, measured) => format!("tracing added {} {added:.0}%", if measured { "about" } else { "an estimated" }),
    });
    let replay = diagnosis.replay.as_ref().map(replay_error);
    let parts: Vec<_> = [lost.or(Some("lost records unknown".to_owned())), missing, stopped, cost, replay]
        .into_iter()
        .flatten()
        .collect();
    parts.join(" · ")
}

pub fn replay_error(replay: &ReplayCheck) -> String {
    match (replay.length_error_percent * 10.0).ceil().max(1.0) / 10.0 {
        error @ ..=5.0 => format!("the model replays this run within {error:.1}%"),
        error => format!("the model misses this run's length by {error:.0}%"),
    }
}
