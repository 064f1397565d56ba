//! Everything that `gpuwhy report` shows.

pub mod long_run;
#[cfg(test)]
pub(crate) mod long_run_tests;
pub mod pieces;
mod self_check;
mod sums;
#[cfg(test)]
mod vulkan_tests;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use gpuwhy_trace::format::keys;
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::percent;
use crate::base::thresholds::findings::{BUSY_PERCENT, SMALLEST_SAVING_PERCENT};
use crate::base::units;
use crate::base::warning::{Warning, WarningKind};
use crate::errors::{self, Check, GpuError};
use crate::findings::{self, Candidates, Finding};
use crate::gpu_metrics::attribution::{self, LevelsRow};
use crate::gpu_metrics::summary::MetricRow;
use crate::index::scope::{Scope, is_of_a_library};
use crate::kernels::{self, CounterRow};
use crate::model::regions::Compiled;
use crate::model::utilization::{Excess, Utilization};
use crate::ranks::{self, Overview};
use crate::replay::long_run::LongRun;
use crate::replay::{Analysis, Cause, ReplayCheck, SlowSteps, TracerCost};
use crate::stats::copies::{self, CopyRow};
use crate::stats::kernels::{KernelRow, kernels};
use crate::stats::ranges::{self, RangeRow};
use crate::stats::summary::{self, Summary};
use crate::stats::trust;
use crate::steps::start_up::{StartUpPart, start_up};
use crate::steps::{Step, Steps, says_warm_up};
use crate::vulkan::classes::{self, ClassRow};
use crate::vulkan::races;
use crate::watch::explain::{Watched, explain};

const TOP_ROWS: usize = 10;

#[derive(Debug, Serialize, TS)]
#[ts(rename = "TerminalReport")]
pub struct Report {
    pub command: Option<String>,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    pub errors: Vec<GpuError>,
    /// Only for a run of `gpuwhy check`.
    pub check: Option<Check>,
    /// Of all that the filters select, warm-up included.
    pub summary: Summary,
    /// Only for what `gpuwhy watch` has saved.
    pub watch: Option<Watched>,
    /// The tables from here to `kernel_metrics` leave the warm-up out.
    pub top_kernels: Vec<KernelRow>,
    pub copies: Vec<CopyRow>,
    pub top_ranges: Vec<RangeRow>,
    /// The copies of a graphics API's queues.
    pub copy_classes: Vec<ClassRow>,
    /// The metrics of the GPUs that had work.
    pub gpu_metrics: Vec<MetricRow>,
    /// The top kernels' share of the sampled counters.
    pub kernel_metrics: Vec<LevelsRow>,
    /// The kernels that have counters, and their share of all kernel time.
    pub counters: Vec<CounterRow>,
    pub counters_cover_percent: Option<f64>,
    /// Where several GPUs have collectives, or one hung in a collective.
    pub job: Option<Overview>,
}

/// Zeros and nothing for a trace with no GPU work.
#[derive(Debug, Default, Serialize, TS)]
pub struct Diagnosis {
    /// The analysed time as traced, and without the tracer's cost.
    pub elapsed_ns: i64,
    pub baseline_ns: i64,
    pub findings: Vec<Finding>,
    /// The time with every finding fixed.
    pub together_ns: Option<i64>,
    /// What there is to say where the findings do not say it all.
    pub verdict: Option<String>,
    /// When the analysed time begins and ends. With `--range`, it may have holes.
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
    pub steps: Option<Steps>,
    /// In place of `steps`, where what repeats may be a model's layers.
    pub repeats: Option<Steps>,
    /// Where the trace has the shapes of its matrix operators.
    pub model: Option<Utilization>,
    /// Where the trace has the regions of torch.compile.
    pub compiled: Option<Compiled>,
    pub slow_steps: Vec<SlowSteps>,
    /// The time before the first counted step, and what it went to. `None` with no steps.
    pub startup_ns: Option<i64>,
    pub startup: Vec<StartUpPart>,
    #[serde(skip)]
    pub is_python: bool,
    /// Adds up to the elapsed time; with several GPUs it is their mean.
    pub breakdown: Vec<Share>,
    pub replay: Option<ReplayCheck>,
    pub tracer_cost: Option<TracerCost>,
    /// Launches that `gpuwhy kernel` looked into. With any, the traced times say little about the program.
    pub held_up_launches: usize,
}

impl Diagnosis {
    /// The steps, or the repeats.
    pub fn iterations(&self) -> Option<&Steps> {
        self.steps.as_ref().or(self.repeats.as_ref())
    }
}

#[derive(Debug, Serialize, TS)]
pub struct Share {
    pub cause: Cause,
    pub total_ns: i64,
    pub time_percent: f64,
}

pub fn report(scope: &Scope) -> Report {
    let analysis = OnceLock::new();
    report_with(scope, || analysis.get_or_init(|| Analysis::new(scope)).as_ref())
}

/// What the replay has found, and the steps of every process.
#[derive(Default)]
struct Replayed<'a> {
    diagnosis: Diagnosis,
    steps: &'a [Step],
    analysis: Option<&'a Analysis<'a>>,
}

/// The kernels, copies and ranges of a time, or with none of the whole scope.
struct Tables {
    steady: Option<(i64, i64)>,
    rows: (Vec<KernelRow>, Vec<CopyRow>, Vec<RangeRow>),
}

impl Tables {
    fn of(scope: &Scope, steady: Option<(i64, i64)>) -> Tables {
        let steady = steady.filter(|_| scope.filter.step.is_none());
        let between = steady.map(|(start_ns, end_ns)| scope.between(start_ns, end_ns));
        let shown = between.as_ref().unwrap_or(scope);
        let (kernels, (copies, ranges)) =
            rayon::join(|| kernels(shown), || (copies::copies(shown), ranges::ranges(shown)));
        Tables { steady, rows: (kernels, copies, ranges) }
    }
}

/// For a caller that keeps the analysis. That is not asked for where the run is too long for one.
pub fn report_with<'a>(scope: &Scope, analyse: impl FnOnce() -> Option<&'a Analysis<'a>> + Send) -> Report {
    // Learning the graph is one thread's job, so another meanwhile does what needs no graph.
    let ((long_run, analysis), (summary, _)) = rayon::join(
        || LongRun::of(scope).map_or_else(|| (None, analyse()), |run| (Some(run), None)),
        || (summary::totals(scope), scope.indexes.enclosing_ranges()),
    );
    if let Some(run) = &long_run {
        let diagnosis = long_run::diagnosis(run);
        let steady = diagnosis.iterations().and(diagnosis.start_ns.zip(diagnosis.end_ns));
        let replayed = Replayed { diagnosis, steps: run.each_step(), analysis: None };
        return assemble(scope, replayed, Tables::of(scope, steady), summary, None);
    }
    let steady = analysis.filter(|analysis| analysis.steps().is_some()).and_then(|analysis| analysis.windows.bounds());
    let candidates = analysis.map(|analysis| (analysis, findings::candidates(analysis)));
    // Estimating the savings keeps at most two threads busy, so another makes the tables meanwhile.
    let (diagnosis, tables) = rayon::join(
        || candidates.map(|(analysis, candidates)| diagnose(analysis, candidates, true)).unwrap_or_default(),
        || Tables::of(scope, steady),
    );
    let steps = analysis.map_or(&[][..], |analysis| analysis.each_step());
    assemble(scope, Replayed { diagnosis, steps, analysis }, tables, summary, None)
}

/// `withheld` says why an analysis that was made is not given.
fn assemble(
    scope: &Scope,
    replayed: Replayed,
    tables: Tables,
    mut summary: Summary,
    withheld: Option<Warning>,
) -> Report {
    let Replayed { mut diagnosis, steps, analysis } = replayed;
    let (mut top_kernels, copies, mut top_ranges) = tables.rows;
    let steady = tables.steady.map(|(start_ns, end_ns)| scope.between(start_ns, end_ns));
    let shown = steady.as_ref().unwrap_or(scope);
    if let Some(objection) = self_check::objection(scope.trace, &diagnosis, &summary).filter(|_| withheld.is_none()) {
        return assemble(scope, Replayed::default(), Tables::of(scope, None), summary, Some(objection));
    }
    if self_check::has_only_counters(scope.trace) {
        diagnosis = Diagnosis { breakdown: Vec::new(), replay: None, tracer_cost: None, ..diagnosis };
    }
    top_kernels.truncate(TOP_ROWS);
    // The warm-up's range may end just after its last step has.
    top_ranges.retain(|row| steady.is_none() || row.launched.gpu_ns > 0 || !says_warm_up(&row.name));
    top_ranges.retain(|row| !is_of_a_library(row.domain.as_deref().unwrap_or_default(), &row.name));
    top_ranges.truncate(TOP_ROWS);
    let mut levels = attribution::by_kernel(shown);
    levels.rows.truncate(TOP_ROWS);
    summary.warnings = trust::losses(scope, &summary.trust);
    summary.warnings.extend(withheld);
    summary.warnings.append(&mut levels.warnings);
    let working = diagnosis.start_ns.zip(diagnosis.end_ns).map(|(start_ns, end_ns)| scope.between(start_ns, end_ns));
    let mut gpu_metrics = crate::gpu_metrics::summary::summary(working.as_ref().unwrap_or(scope));
    gpu_metrics.retain(|row| row.device.is_some() && (row.used || working.is_none()));
    let counters = kernels::counters(shown);
    let (mut errors, check) = errors::errors(scope, &summary.trust);

    let job = ranks::of_report(scope, &summary, analysis);
    let is_explained = job.as_ref().is_some_and(|job| !job.stragglers.is_empty()) && diagnosis.findings.is_empty();
    diagnosis.verdict = verdict(&diagnosis, &top_kernels).filter(|_| !is_explained);
    let (mut out_of_memory, mut warnings) = errors::out_of_memory::find(scope, steps);
    if !out_of_memory.is_empty() || errors.iter().any(|found| found.kind == keys::error::FAULT) {
        // Advice on speed would only bury the reason why the program died.
        diagnosis = Diagnosis { findings: Vec::new(), together_ns: None, verdict: None, ..diagnosis };
    }
    errors.append(&mut out_of_memory);
    summary.warnings.append(&mut warnings);
    let mut races = races::races(scope);
    errors.append(&mut races.errors);
    summary.warnings.append(&mut races.warnings);
    let watch = explain(scope);
    if watch.is_some() {
        // It begins in the middle of a run, and says itself what it lacks.
        diagnosis = Diagnosis { startup_ns: None, startup: Vec::new(), ..diagnosis };
        summary.warnings.retain(|warning| warning.kind != WarningKind::NoGpuWork);
    }
    Report {
        watch,
        command: scope.trace.launcher_property(keys::COMMAND).map(str::to_owned),
        diagnosis,
        errors,
        check,
        job,
        summary,
        top_kernels,
        copies,
        top_ranges,
        copy_classes: classes::classes(shown),
        gpu_metrics,
        kernel_metrics: levels.rows,
        counters_cover_percent: counters.iter().filter_map(|row| row.time_percent).reduce(|all, share| all + share),
        counters,
    }
}

/// Only a run's first stretch has a start-up before it.
fn diagnose(analysis: &Analysis, mut candidates: Candidates, is_first: bool) -> Diagnosis {
    let (model, compiled) = (candidates.utilization.take(), candidates.compiled.take());
    let (findings, (breakdown, replay)) =
        rayon::join(|| findings::findings(analysis, candidates), || (breakdown(analysis), analysis.check()));
    let (start_ns, end_ns) = analysis.windows.bounds().unzip();
    let (found, process) = (analysis.steps(), analysis.steps_of_lead().first().and_then(|step| step.process));
    let startup = found
        .as_ref()
        .and(process)
        .filter(|_| is_first && analysis.scope.filter.step.is_none())
        .zip(start_ns)
        .map(|(process, until_ns)| start_up(analysis.scope, process, until_ns));
    Diagnosis {
        elapsed_ns: analysis.elapsed_ns,
        baseline_ns: analysis.baseline_ns,
        findings: findings.list,
        together_ns: findings.together_ns,
        verdict: None,
        start_ns,
        end_ns,
        model,
        compiled,
        slow_steps: if found.is_some() { analysis.slow_steps() } else { Vec::new() },
        steps: found.clone().filter(|steps| !steps.are_repeats()),
        repeats: found.filter(Steps::are_repeats),
        startup_ns: startup.as_ref().map(|parts| parts.iter().map(|part| part.total_ns).sum()),
        startup: startup.unwrap_or_default(),
        is_python: analysis.graph.trace.stacks.iter().any(|stack| stack.python.is_some()),
        breakdown,
        replay: Some(replay),
        tracer_cost: Some(analysis.tracer_cost),
        held_up_launches: analysis.held_up_launches,
    }
}

fn breakdown(analysis: &Analysis) -> Vec<Share> {
    let rows = analysis.idle();
    let devices = rows.iter().filter(|row| row.cause == Cause::Compute).count().max(1) as i128;
    let mut totals = BTreeMap::new();
    rows.iter().for_each(|row| *totals.entry(row.cause).or_insert(0) += i128::from(row.total_ns));
    sorted_shares(totals.into_iter().map(|(cause, total_ns)| (cause, (total_ns / devices) as i64)), analysis.elapsed_ns)
}

fn sorted_shares(totals: impl IntoIterator<Item = (Cause, i64)>, elapsed_ns: i64) -> Vec<Share> {
    let share =
        |(cause, total_ns)| Share { cause, total_ns, time_percent: percent(total_ns, elapsed_ns).unwrap_or(0.0) };
    let mut shares: Vec<Share> = totals.into_iter().map(share).collect();
    shares.sort_by_key(|share| (share.cause != Cause::Compute, -share.total_ns));
    shares
}

fn verdict(diagnosis: &Diagnosis, kernels: &[KernelRow]) -> Option<String> {
    let compute = diagnosis.breakdown.first().filter(|_| diagnosis.held_up_launches == 0)?.time_percent;
    let nothing = diagnosis.findings.is_empty();
    if compute < BUSY_PERCENT || kernels.is_empty() {
        let is_limited = diagnosis.replay.as_ref().is_some_and(|replay| !replay.limits.is_empty());
        let within = if is_limited { ", as far as this trace shows" } else { "" };
        let most = diagnosis.breakdown.iter().find(|share| share.cause != Cause::Compute && share.time_percent > 50.0);
        let hint = most.map_or(String::new(), |most| {
            format!(" Most of the time goes to \"{}\", which `gpuwhy stats idle` breaks down.", most.cause.label())
        });
        return nothing
            .then(|| format!("No fix that gpuwhy knows would save {SMALLEST_SAVING_PERCENT}%{within}.{hint}"));
    }
    let named = |kernel: &KernelRow| format!("{} ({:.0}%)", kernel.short_name, kernel.durations.time_percent);
    let top: Vec<_> = kernels.iter().take(2).map(named).collect();
    let opening = if nothing {
        "Nothing to fix between the kernels: the GPU is simply busy"
    } else {
        "Before any fix, the GPU is mostly busy"
    };
    let next = distance_from_the_limit(diagnosis)
        .unwrap_or_else(|| format!("Faster kernels are what would help, above all {}.", top.join(" and ")));
    Some(format!("{opening}, computing {compute:.0}% of the time. {next}"))
}

fn distance_from_the_limit(diagnosis: &Diagnosis) -> Option<String> {
    let model = diagnosis.model.as_ref()?;
    let (steps, unit) =
        diagnosis.iterations().map_or((1, String::new()), |it| (it.count as i64, format!(" a {}", it.noun())));
    let listed = |excesses: &[Excess]| {
        let named = |it: &Excess| format!("{} ({})", it.name, units::duration(it.excess_ns / steps));
        findings::listed(&Vec::from_iter(excesses.iter().map(named)))
    };
    let by_module = listed(&model.modules).map_or(String::new(), |modules| format!("; by module, in {modules}"));
    Some(format!(
        "The operators whose shapes are known, {:.0}% of its work, run at {:.0}% of the speed of light. Most of the \
         difference{unit} is in {}{by_module}.",
        model.coverage_percent,
        model.speed_of_light_percent?,
        listed(&model.operators)?
    ))
}
