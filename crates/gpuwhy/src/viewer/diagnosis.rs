//! What the timing analysis gives the page: the overview's figures, and each finding's evidence.

use anyhow::{Context, Result};
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::ranks::runs_of;
use gpuwhy_analysis::replay::path::PathRow;
use gpuwhy_analysis::replay::{Analysis, Cause};
use gpuwhy_analysis::report::{self, Report};
use gpuwhy_analysis::stats::transfers::{self, TransferRow};
use gpuwhy_analysis::timeline::{Instance, Paint, Timeline};
use gpuwhy_engine::long_recording::{self, UNREADABLE};
use serde::Serialize;
use ts_rs::TS;

use super::View;
use super::steps::{self, StepList};
use crate::render::{self, errors};

const PATH_ROWS: usize = 10;

#[derive(Serialize, TS)]
#[ts(rename = "Report")]
pub struct Diagnosis {
    #[serde(flatten)]
    pub report: Report,
    /// By finding, longest first.
    instances: Vec<Vec<Instance>>,
    /// For each row of the report's breakdown.
    causes: Vec<CauseStyle>,
    critical_path: Vec<(PathRow, CauseStyle)>,
    transfers: Vec<TransferRow>,
    step_list: StepList,
    /// The terminal's lines on the kinds of step, the slow steps and the start-up.
    step_lines: Vec<render::steps::Line>,
    /// And those on why `gpuwhy watch` saved it.
    watch_lines: Vec<render::steps::Line>,
    /// By finding: its ranks as the terminal writes them.
    finding_ranks: Vec<String>,
    /// By error: the terminal's lines on what held the memory, if it ran out.
    memory_lines: Vec<Vec<String>>,
    /// Where the analysis's tracks, the steps and the critical path end, in a long run. The report is of all of it.
    stopped_ns: Option<i64>,
    /// The analysis's tracks that it had nothing for.
    empty_tracks: Vec<usize>,
    /// What a check found and what it left out, in the terminal's words.
    check_headline: Option<String>,
    check_limits: Vec<(&'static str, String)>,
}

#[derive(Serialize, TS)]
struct CauseStyle {
    label: &'static str,
    paint: Paint,
}

fn style(cause: Cause) -> CauseStyle {
    CauseStyle { label: cause.label(), paint: Paint::of_cause(cause) }
}

/// Fills the timeline's tracks for the analysis, and gives the critical path, the steps and where those end.
fn overlay(timeline: &Timeline, analysis: Option<&Analysis>) -> (Vec<PathRow>, StepList, Option<i64>) {
    analysis.inspect(|analysis| timeline.add_analysis(analysis));
    analysis.map(|it| (it.critical_path(), steps::list(it), it.stopped_ns())).unwrap_or_default()
}

pub fn diagnose(view: &View) -> Result<Diagnosis> {
    let (scope, timeline) = (view.scope, &view.timeline);
    let (report, (path, step_list, stopped_ns)) = match view.long {
        Some(long) => {
            let of_beginning = |trace| overlay(timeline, Analysis::new(&Scope::whole(&trace)).as_ref());
            let shown = long.beginning().map(of_beginning).context(UNREADABLE)?;
            (long_recording::report(long)?, shown)
        }
        None => {
            let analysis = Analysis::new(scope);
            rayon::join(|| report::report_with(scope, || analysis.as_ref()), || overlay(timeline, analysis.as_ref()))
        }
    };
    let found = &report.diagnosis;
    // The same stretch as the report's own tables.
    let steady = found.start_ns.zip(found.end_ns).filter(|_| found.iterations().is_some());
    let steady = steady.map(|(start_ns, end_ns)| scope.between(start_ns, end_ns));
    let mut transfers =
        transfers::of_work(steady.as_ref().unwrap_or(scope), timeline.events.rows.all_work(), None).unwrap_or_default();
    transfers.retain(|row| row.of == "all" && row.count > 0 && row.direction != "off_device");
    let instances = found
        .findings
        .iter()
        .map(|finding| finding.instances.iter().map(|instance| timeline.instance(instance)).collect());
    let tracks = timeline.tracks.iter().enumerate();
    let empty_tracks = tracks.filter(|(_, track)| track.kind.is_inferred() && track.lanes().next().is_none());
    Ok(Diagnosis {
        instances: instances.collect(),
        causes: found.breakdown.iter().map(|share| style(share.cause)).collect(),
        critical_path: path.into_iter().take(PATH_ROWS).map(|row| (row.clone(), style(row.cause))).collect(),
        transfers,
        step_list,
        step_lines: render::steps::described(found),
        watch_lines: report.watch.iter().flat_map(render::watch::described).collect(),
        finding_ranks: found.findings.iter().map(|finding| runs_of(&finding.ranks)).collect(),
        memory_lines: (report.errors.iter())
            .map(|error| error.memory.as_ref().map(render::memory::paragraphs).unwrap_or_default())
            .collect(),
        stopped_ns,
        empty_tracks: empty_tracks.map(|(number, _)| number).collect(),
        check_headline: report.check.as_ref().map(|check| errors::headline(check, &report.errors)),
        check_limits: report.check.iter().flat_map(|check| errors::limits(check, &report.errors)).collect(),
        report,
    })
}
