//! The report on a job whose traces would not fit in memory together.
//!
//! Who waits for whom comes from a digest of every file, and each one's slowest steps are searched for findings.
//! Then the ranks that show each finding best are replayed together, with those in trouble and others, to learn what the
//! job saves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use gpuwhy_analysis::base::warning::Warning;
use gpuwhy_analysis::findings::{Finding, candidates, findings};
use gpuwhy_analysis::index::filter::Filter;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::ranks::{Job, Members, runs_of};
use gpuwhy_analysis::replay::Analysis;
use gpuwhy_analysis::report::{Report, report};
use gpuwhy_analysis::steps;
use gpuwhy_trace::import::is_part;
use gpuwhy_trace::{Progress, Trace};

use crate::per_file::Damage;
use crate::rank_files::{MOST_TROUBLED, RankFiles, ranks_of};

/// Fewer files are read together at once.
const MANY_FILES: usize = 65;
/// A rank on which a fix saves this share of the most that it saves on any stands for that one.
const ALIKE_SHARE: f64 = 0.8;

/// By rule and place: the percentage that the fix saves on each rank that needs it, taken alone.
#[derive(Default)]
struct Survey(BTreeMap<(&'static str, Option<String>), BTreeMap<u32, f64>>);

impl Survey {
    fn add(&mut self, scope: &Scope) {
        let Some(analysis) = Analysis::of_slowest_steps(scope) else { return };
        let all = Vec::from_iter(ranks_of(scope.trace).into_iter().flatten());
        for finding in findings(&analysis, candidates(&analysis)).list {
            let savings = self.0.entry((finding.rule, finding.place)).or_default();
            for &rank in if finding.ranks.is_empty() { &all } else { &finding.ranks } {
                *savings.entry(rank).or_default() += finding.saving_percent;
            }
        }
    }

    /// Adds ranks until each finding has one that shows it about as well as any, largest saving first.
    fn cover(&self, ranks: &mut Vec<u32>) {
        let best = |savings: &BTreeMap<u32, f64>| {
            savings.iter().map(|(&rank, &it)| (it, rank)).max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let mut all = Vec::from_iter(self.0.values().filter_map(|savings| Some((best(savings)?, savings))));
        all.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        for ((most, rank), savings) in all {
            if !ranks.iter().any(|chosen| savings.get(chosen).is_some_and(|&saving| saving >= most * ALIKE_SHARE)) {
                ranks.push(rank);
            }
        }
    }

    /// A finding of some ranks of the sample is also one of the other ranks that showed it about as strongly.
    fn widen(&self, finding: &mut Finding) {
        let Some(savings) = self.0.get(&(finding.rule, finding.place.clone())) else { return };
        let Some(least) = finding.ranks.iter().filter_map(|rank| savings.get(rank).copied()).reduce(f64::min) else {
            return;
        };
        let alike = savings.iter().filter(|&(_, &saving)| saving >= least * ALIKE_SHARE).map(|(&rank, _)| rank);
        finding.ranks = BTreeSet::from_iter(alike.chain(finding.ranks.iter().copied())).into_iter().collect();
    }
}

/// A pipe cannot be read twice, and the parts of one recording count as one file.
pub fn has_many_files(files: &[PathBuf]) -> bool {
    let count = |path: &PathBuf| match path.read_dir() {
        Ok(entries) => Some(entries.flatten().filter(|entry| !is_part(&entry.path())).count()),
        Err(_) => path.is_file().then_some(1),
    };
    files.iter().map(count).sum::<Option<usize>>() >= Some(MANY_FILES)
}

fn has_errors(trace: &Trace) -> bool {
    !trace.errors.is_empty() || trace.call_details.iter().any(|call| call.result != 0)
}

/// `None` where the input is to be read as one trace.
pub fn report_by_sample(files: &[PathBuf], filter: &Filter, progress: &Progress) -> Result<Option<Report>> {
    if filter.from_ns.or(filter.to_ns).is_some() || filter.device.is_some() || !has_many_files(files) {
        return Ok(None);
    }
    let (mut members, mut damage, mut survey) = (Members::default(), Damage::default(), Survey::default());
    let (mut rank_files, mut with_errors, everyone) = (RankFiles::default(), Vec::new(), filter.of_every_gpu());
    let rest = gpuwhy_trace::open_each_file(files, progress, |path, trace| {
        damage.add(&trace.diagnostics);
        if let Ok(scope) = steps::select(&trace, everyone.clone()) {
            rayon::join(|| members.add(&scope), || filter.rank.is_none().then(|| survey.add(&scope)));
        }
        rank_files.add(path, &trace);
        with_errors.extend(ranks_of(&trace).into_iter().flatten().filter(|_| has_errors(&trace)));
        anyhow::Ok(())
    })?;
    damage.add(&rest);
    if rank_files.fit_in_memory() || !rank_files.all_have_ranks() {
        return Ok(None);
    }
    let mut job = Job::new(members);
    job.show_only(filter)?;
    rank_files.replay_without_stragglers(&mut job, files, &everyone, progress)?;
    let (mut overview, warnings) = (job.overview(), std::mem::take(&mut job.warnings));
    let absent = overview.hangs.iter().flat_map(|hang| hang.absent_ranks.iter().copied());
    let troubled = absent.chain(job.straggling_ranks().flatten()).chain(with_errors).take(MOST_TROUBLED);
    let mut wanted = Vec::from_iter(filter.rank.into_iter().chain(troubled));
    survey.cover(&mut wanted);
    let trace = rank_files.read_sample(&job, &wanted, progress)?;
    drop(job);

    let mut report = report(&steps::select(&trace, filter.clone())?);
    report.diagnosis.findings.iter_mut().for_each(|finding| survey.widen(finding));
    let known = |warning: &Warning| report.summary.warnings.contains(warning);
    let warnings = Vec::from_iter(warnings.into_iter().chain(damage.warnings()).filter(|warning| !known(warning)));
    report.summary.warnings.extend(warnings);
    if filter.rank.is_none() {
        let ranks = Vec::from_iter(ranks_of(&trace).into_iter().flatten());
        overview.verdict.push(format!(
            "The slowest steps of all {} GPUs were searched for findings. The savings and the tables are from ranks \
             {}, which show each of them; --rank chooses another.",
            overview.gpus,
            runs_of(&ranks)
        ));
        overview.sampled_ranks = Some(ranks);
    }
    report.job = Some(overview);
    Ok(Some(report))
}
