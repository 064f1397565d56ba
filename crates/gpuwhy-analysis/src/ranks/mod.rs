//! Many GPUs as one job: who waits for whom, and why (docs/ranks.md).

pub mod collectives;
mod flight_recorder;
mod hang;
pub mod heat;
mod one_clock;
mod saving;
pub mod scaling;
mod straggler;
pub mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use serde::Serialize;
use ts_rs::TS;

pub use crate::collectives::Members;
pub use crate::collectives::member::Times;
pub use hang::Hang;
pub use one_clock::{CLOCKS_ALIGNED, is_on_one_clock, put_on_one_clock};
pub use straggler::Straggler;

use crate::base::durations::percent;
use crate::base::thresholds::findings::SMALLEST_SAVING_PERCENT;
use crate::base::units;
use crate::base::warning::{Warning, WarningKind};
use crate::collectives::matching::MatchedBy;
use crate::collectives::member::Member;
use crate::collectives::{Matched, lower_median, median_of};
use crate::index::filter::{Filter, FilterError, check_number};
use crate::index::scope::Scope;
use crate::replay::Analysis;
use crate::stats::summary::Summary;

pub struct Job {
    matched: Matched,
    /// By member: how long the others waited for it.
    late_ns: Vec<Option<i64>>,
    stragglers: Vec<Straggler>,
    hangs: Vec<Hang>,
    dumped: flight_recorder::Verdict,
    shown: Filter,
    pub warnings: Vec<Warning>,
}

/// What there is to say about the job as a whole.
#[derive(Clone, Debug, Serialize, TS)]
pub struct Overview {
    pub gpus: usize,
    /// Those that could be matched on all their ranks.
    pub matched_collectives: usize,
    /// How far the busiest GPU's compute time lies above the mean.
    pub imbalance_percent: Option<f64>,
    /// The largest of any GPU.
    pub clock_error_ns: Option<i64>,
    pub stragglers: Vec<Straggler>,
    pub hangs: Vec<Hang>,
    /// Those in sentences.
    pub verdict: Vec<String>,
    /// Set where the rest of a report is of these ranks alone.
    pub sampled_ranks: Option<Vec<u32>>,
}

impl Deref for Job {
    type Target = Matched;

    fn deref(&self) -> &Matched {
        &self.matched
    }
}

impl Job {
    pub fn new(mut members: Members) -> Job {
        let mut job = Job {
            late_ns: Vec::new(),
            stragglers: Vec::new(),
            hangs: Vec::new(),
            dumped: flight_recorder::judge(std::mem::take(&mut members.dumps)),
            shown: Filter::default(),
            warnings: std::mem::take(&mut members.warnings).into_iter().collect(),
            matched: Matched::new(members),
        };
        (job.late_ns, job.stragglers) = straggler::find(&job);
        job.hangs = hang::find(&job);
        job.hangs.append(&mut job.dumped.hangs);
        job.warnings.extend(job.dumped.warning.take());
        job.note_gaps();
        job
    }

    /// Keeps the rows of other ranks and devices out of the tables.
    pub fn show_only(&mut self, filter: &Filter) -> Result<(), FilterError> {
        let ranks = self.members.iter().filter_map(|member| member.rank);
        check_number("rank", filter.rank, ranks.chain(self.dumped.places.keys().copied()))?;
        check_number("device", filter.device, self.members.iter().map(|member| member.device))?;
        self.shown = filter.clone();
        Ok(())
    }

    pub fn count_gpus(&self) -> usize {
        self.members.len()
    }

    /// One for each row of [`tables::ranks`].
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.shown_members().map(|(_, member)| member.name())
    }

    fn is_shown(&self, member: usize) -> bool {
        let (member, shown) = (&self.members[member], &self.shown);
        shown.rank.is_none_or(|rank| member.rank == Some(rank)) && shown.device.is_none_or(|it| it == member.device)
    }

    fn shown_members(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(index, _)| self.is_shown(*index))
    }

    fn note_gaps(&mut self) {
        let ranks: BTreeSet<u32> = self.members.iter().filter_map(|member| member.rank).collect();
        let world_size = self.members.iter().filter_map(|member| member.world_size).max();
        let mut say = |kind: WarningKind, message: String| self.warnings.push(kind.with(message));
        let Matched { members, waiting_ns, .. } = &self.matched;
        if let Some(size) = world_size.filter(|&size| !ranks.is_empty() && ranks.len() < size as usize) {
            say(
                WarningKind::MissingRanks,
                format!(
                    "only {} of the job's {size} ranks have GPU work here, so waiting for the others counts as transfer",
                    ranks.len()
                ),
            );
        }
        let is_twice = |pair: &[Member]| pair[0].rank.is_some() && pair[0].place() == pair[1].place();
        if let Some(pair) = members.windows(2).find(|pair| is_twice(pair)) {
            let name = pair[0].name();
            let message = format!("{name} is there twice; if these files are of several runs, give those of one");
            say(WarningKind::DuplicateRank, message);
        }
        let all = members.iter().zip(waiting_ns).flat_map(|(member, waits)| member.collectives.iter().zip(waits));
        let unmatched = all.filter(|(collective, waiting_ns)| collective.is_finished && waiting_ns.is_none()).count();
        if unmatched > 0 && members.len() > 1 {
            let what = "collectives that could not be matched on all their ranks, so that their waiting is unknown";
            say(WarningKind::UnmatchedCollectives, format!("{what}: {unmatched}"));
        }
    }

    /// Whether some collectives were matched by their times alone.
    pub fn has_inferred_groups(&self) -> bool {
        self.groups.iter().any(|group| group.by == MatchedBy::Timing && group.members.len() > 1)
    }

    /// With their places, those that do the job's work.
    fn workers(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| !member.is_bystander)
    }

    /// By place, each worker's compute time in a step, or in all where there are no steps.
    fn loads_ns(&self) -> BTreeMap<usize, i64> {
        let all_have_steps = self.workers().all(|(_, member)| member.count_steady_steps() > 0);
        let steps = |member: &Member| if all_have_steps { member.count_steady_steps() as i64 } else { 1 };
        self.workers().map(|(place, member)| (place, member.steady.compute_ns / steps(member))).collect()
    }

    pub fn overview(&self) -> Overview {
        let loads_ns = self.loads_ns();
        let mean_ns = (loads_ns.values().map(|&load| load as f64).sum::<f64>() / loads_ns.len() as f64) as i64;
        let busiest = loads_ns.keys().copied().max_by_key(|member| loads_ns[member]).filter(|_| loads_ns.len() > 1);
        let mut overview = Overview {
            gpus: self.members.len(),
            matched_collectives: self.rounds().count(),
            imbalance_percent: busiest.and_then(|member| percent(loads_ns[&member] - mean_ns, mean_ns)),
            clock_error_ns: self.clocks.iter().filter_map(|clock| clock.stated_error_ns()).max(),
            stragglers: self.stragglers.clone(),
            hangs: self.hangs.clone(),
            verdict: Vec::new(),
            sampled_ranks: None,
        };
        let verdict = &mut overview.verdict;
        verdict.extend(hang::in_words(&self.hangs));
        verdict.extend(self.dumped.remarks.iter().cloned());
        verdict.extend(straggler::in_words(self));
        let notable = overview.imbalance_percent.filter(|&imbalance| imbalance >= SMALLEST_SAVING_PERCENT as f64);
        if let Some((member, imbalance)) = busiest.zip(notable) {
            let name = self.members[member].name();
            verdict.push(format!("The busiest GPU, {name}, computes {imbalance:.1}% more than the mean."));
        }
        verdict.extend(overview.clock_error_ns.map(|error_ns| {
            let by = if self.has_inferred_groups() { ", which were matched by their times" } else { "" };
            let collectives = units::count(overview.matched_collectives as u64, "collective");
            format!("The clocks are aligned to within {} on {collectives}{by}.", units::duration(error_ns))
        }));
        overview
    }
}

pub fn of_report(scope: &Scope, summary: &Summary, analysis: Option<&Analysis>) -> Option<Overview> {
    let working = summary.processes.iter().filter(|process| process.kernels > 0).count();
    let has_dumps = scope.trace.has_dumps();
    (summary.devices.max(working) > 1 || summary.trust.unfinished > 0 || has_dumps).then_some(())?;
    let mut members = Members::default();
    members.add(scope);
    let mut job = Job::new(members);
    analysis.into_iter().for_each(|analysis| job.replay_without_stragglers(analysis));
    (!job.groups.is_empty() || has_dumps).then(|| job.overview()).filter(|overview| !overview.verdict.is_empty())
}

/// `0-3,8`. The numbers come in order.
pub fn runs_of(numbers: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| b.checked_sub(*a) == Some(1)).map(run).collect::<Vec<_>>().join(",")
}

/// `rank 3`, `ranks 0-2,5`, or with no ranks, `GPU 0 and GPU 1`.
fn names_of<'a>(members: impl Iterator<Item = &'a Member> + Clone) -> String {
    let ranks: Option<BTreeSet<u32>> = members.clone().map(|member| member.rank).collect();
    match ranks.map(Vec::from_iter) {
        Some(ranks) => format!("{} {}", if ranks.len() > 1 { "ranks" } else { "rank" }, runs_of(&ranks)),
        None => members.map(Member::name).collect::<Vec<_>>().join(" and "),
    }
}
