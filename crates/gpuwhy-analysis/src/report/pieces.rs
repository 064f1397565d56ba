//! The report on a recording whose events are not in memory together.
//!
//! Its pieces, which overlap, are surveyed for their steps and totals. Then the stretches that a long run's report
//! replays are read again. What only the whole run can tell makes this give up, and never guess.

use std::io;
use std::ops::Range;

use gpuwhy_trace::{LongTrace, Progress, Trace};

use super::long_run::{add_diagnosis, add_up};
use super::sums::Sums;
use super::{Replayed, Report, Tables, assemble, self_check};
use crate::collectives::Matched;
use crate::errors::out_of_memory;
use crate::index::operators::described_times;
use crate::index::pieces::{Pieces, has_early_untimed, has_sampled_counters};
use crate::index::scope::Scope;
use crate::replay::long_run::LongRun;
use crate::stats::summary::{self, Summary};
use crate::steps::Step;
use crate::steps::pieces::Joined;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the run must be read whole, since {0}")]
    NeedsWhole(&'static str),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Failure> {
    holds.then_some(()).ok_or(Failure::NeedsWhole(otherwise))
}

#[derive(Default)]
struct Survey {
    steps: Joined,
    /// By piece, last first.
    summaries: Vec<Summary>,
    tables: Sums,
    described: Vec<(i64, i64)>,
}

impl Survey {
    /// The pieces come last first.
    fn add(&mut self, trace: &Trace, share: Range<i64>, pieces: &Pieces) -> Result<(), Failure> {
        let (is_first, is_last) = (share.start == i64::MIN, share.end == i64::MAX);
        require(!has_early_untimed(trace, &share), "some of its work has no times")?;
        let scope = Scope::of_piece(trace, share.clone());
        let (steps, (has_false_times, summary, _)) = rayon::join(
            || self.steps.add(&scope, pieces),
            || (trace.has_false_times(), summary::totals(&scope), scope.indexes.enclosing_ranges()),
        );
        require(!has_false_times, "some of its times need mending")?;
        let steps = steps.ok_or(Failure::NeedsWhole("its pieces differ on its steps"))?;
        let (mut counted, (earliest_ns, latest_ns)) = (steps.iter().filter(|step| step.counts()), scope.bounds_ns());
        let to_ns = counted.clone().map(Step::end_ns).max().filter(|_| is_last).unwrap_or(latest_ns);
        let from_ns = counted.next().filter(|_| is_first).map_or(earliest_ns, |first| first.extent_ns().0);
        let mut steady = scope.between(from_ns, to_ns);
        steady.share = share;
        self.tables.add(Tables::of(&steady, None));
        self.summaries.push(summary);
        self.described.extend(described_times(trace, pieces.long.process).as_slice());
        Ok(())
    }
}

pub fn report(long: &LongTrace, piece_events: usize, progress: &Progress) -> Result<Report, Failure> {
    let outline = long.outline();
    require(!has_sampled_counters(outline), "its sampled counters are fitted to all kernels")?;
    let (mut pieces, mut survey) = (Pieces::new(long, piece_events), Survey::default());
    progress.begin("Finding steps", pieces.shares.len() as u64);
    let add = |trace: &Trace, share| survey.add(trace, share, &pieces).inspect(|()| progress.advance(1));
    pieces.for_each(pieces.shares.iter().rev(), add)?;
    let Survey { steps, summaries, tables, described } = survey;
    pieces.described = described.into_iter().collect();
    let (mut summary, idle_windows) = (Summary::default(), Scope::whole(outline).idle_windows());
    summaries.into_iter().rev().for_each(|later| summary.add_later(later, &idle_windows));

    // How the run ended shows in its last events.
    let last = pieces.last_share();
    let mut ending = pieces.excerpt([last.clone()])?;
    long.add_tensors(&mut ending, &last)?;
    let scope = Scope::whole(&ending);
    let is_job = (summary.devices > 1 || summary.trust.unfinished > 0) && Matched::of_trace(&scope).is_some();
    require(!is_job, "its collectives are matched from the first on")?;
    let whole = steps.finish(&scope, long.process);
    let run = LongRun::of_joined(&scope, whole, long).ok_or(Failure::NeedsWhole("it has no GPU work"))?;
    let (errors, warnings) = out_of_memory::find(&scope, run.each_step());
    require(errors.is_empty() && warnings.is_empty(), "its memory is traced to the launches that fill it")?;

    let (stretches, mut sample, mut found) = (run.stretches(), run.sample(), Vec::new());
    progress.begin("Analysing", stretches.len() as u64);
    for (place, stretch) in stretches.into_iter().enumerate() {
        progress.advance(1);
        if sample.absorbs(&stretch) {
            continue;
        }
        let trace = stretch.excerpt(&pieces, place == 0)?;
        if let Some(analysis) = run.analyse_in(&Scope::whole(&trace), stretch) {
            sample.add(&analysis);
            add_diagnosis(&mut found, &analysis);
        }
    }
    let mut diagnosis = add_up(&run, &sample, found);
    require(self_check::objection(&ending, &diagnosis, &summary).is_none(), "its diagnosis cannot be true")?;
    let instances = diagnosis.findings.iter_mut().flat_map(|it| it.instances.iter_mut().chain(&mut it.evidence));
    instances.for_each(|instance| instance.anchor = None);
    let tables = tables.finish(diagnosis.iterations().and(diagnosis.start_ns.zip(diagnosis.end_ns)));
    Ok(assemble(&scope, Replayed { diagnosis, steps: run.each_step(), analysis: None }, tables, summary, None))
}
