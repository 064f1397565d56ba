//! A row for each member, and one for each of its steps. Field names are JSON keys, and so are released.

use serde::Serialize;
use ts_rs::TS;

use super::flight_recorder::Place;
use super::straggler::Reason;
use super::{Hang, Job, median_of};
use crate::base::durations::percent;
use crate::collectives::member::{Member, Times};
use crate::gpu_metrics::condition::Condition;

/// Over all that the filters select, warm-up included.
#[derive(Debug, Default, Serialize)]
pub struct OverlapRow {
    pub rank: Option<u32>,
    pub device: u32,
    pub compute_ns: i64,
    pub communication_ns: i64,
    pub overlap_ns: i64,
    /// Of the communication.
    pub overlap_percent: Option<f64>,
    pub exposed_ns: i64,
    pub idle_ns: i64,
    pub span_ns: i64,
    pub pid: Option<u32>,
}

/// Over the steps after the warm-up, or over everything where there are no steps.
#[derive(Debug, Default, Serialize, TS)]
pub struct RankRow {
    pub rank: Option<u32>,
    /// `None` for a rank that only a flight recorder tells of.
    pub device: Option<u32>,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub gpu_name: Option<String>,
    pub steps: usize,
    #[serde(flatten)]
    pub times: Times,
    /// Its compute time against the median GPU's.
    pub imbalance_percent: Option<f64>,
    /// In collectives, for the last to arrive; and by how much it came after the middle one.
    pub waiting_ns: Option<i64>,
    pub late_ns: Option<i64>,
    pub straggler: bool,
    pub cause: Option<Reason>,
    pub message: Option<String>,
    pub saving_ns: Option<i64>,
    pub clock_offset_ns: Option<i64>,
    pub clock_error_ns: Option<i64>,
    #[serde(flatten)]
    pub condition: Condition,
    /// Of a job that hung.
    pub stuck_in: Option<String>,
    pub never_entered: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct StepRow {
    pub rank: Option<u32>,
    pub device: u32,
    /// Counted from 1, warm-up included.
    pub step: usize,
    pub warm_up: bool,
    /// On the job's clock.
    pub start_ns: i64,
    #[serde(flatten)]
    pub times: Times,
    pub waiting_ns: Option<i64>,
}

pub fn overlap(job: &Job) -> Vec<OverlapRow> {
    let row = |(_, member): (usize, &Member)| {
        let Times { elapsed_ns, compute_ns, communication_ns, overlap_ns, idle_ns } = member.whole;
        OverlapRow {
            rank: member.rank,
            device: member.device,
            compute_ns,
            communication_ns,
            overlap_ns,
            overlap_percent: percent(overlap_ns, communication_ns),
            exposed_ns: member.whole.exposed_ns(),
            idle_ns,
            span_ns: elapsed_ns,
            pid: member.pid,
        }
    };
    job.shown_members().map(row).collect()
}

/// The sum of those that are known.
fn known_total(times_ns: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    times_ns.flatten().reduce(i64::saturating_add)
}

pub(super) fn steady_waiting_ns(job: &Job, member: usize) -> Option<i64> {
    let waits = job.members[member].collectives.iter().zip(&job.waiting_ns[member]);
    known_total(waits.filter(|(collective, _)| collective.is_steady).map(|(_, waiting_ns)| *waiting_ns))
}

pub fn ranks(job: &Job) -> Vec<RankRow> {
    let loads_ns = job.loads_ns();
    let usual_ns = median_of(loads_ns.values().copied()).unwrap_or(0);
    let row = |(index, member): (usize, &Member)| {
        let straggler = job.stragglers.iter().find(|straggler| straggler.member == index);
        let hang = |among: fn(&Hang) -> &Vec<usize>| {
            job.hangs.iter().find(|hang| among(hang).contains(&index)).map(|hang| hang.title.clone())
        };
        RankRow {
            rank: member.rank,
            device: Some(member.device),
            host: member.host.clone(),
            pid: member.pid,
            gpu_name: member.gpu_name.clone(),
            steps: member.count_steady_steps(),
            times: member.steady,
            imbalance_percent: loads_ns.get(&index).and_then(|load_ns| percent(load_ns - usual_ns, usual_ns)),
            waiting_ns: steady_waiting_ns(job, index),
            late_ns: job.late_ns[index],
            straggler: straggler.is_some(),
            cause: straggler.map(|straggler| straggler.cause),
            message: straggler.map(|straggler| straggler.message.clone()),
            saving_ns: straggler.map(|straggler| straggler.saving_ns),
            clock_offset_ns: job.clocks[index].offset_ns,
            clock_error_ns: job.clocks[index].stated_error_ns(),
            condition: member.condition,
            stuck_in: hang(|hang| &hang.waiting),
            never_entered: hang(|hang| &hang.absent),
        }
    };
    job.shown_members().map(row).collect()
}

/// [`ranks`] with what the flight recorder's dumps say, and a row for each rank that only they tell of.
pub fn ranks_with_dumps(job: &Job) -> Vec<RankRow> {
    let (mut rows, mut places) = (ranks(job), job.dumped.places.clone());
    for row in &mut rows {
        let place = row.rank.and_then(|rank| places.remove(&rank)).unwrap_or_default();
        row.stuck_in = row.stuck_in.take().or(place.stuck_in);
        row.never_entered = row.never_entered.take().or(place.never_entered);
    }
    places.retain(|&rank, _| job.shown.device.is_none() && job.shown.rank.is_none_or(|shown| shown == rank));
    rows.extend(places.into_iter().map(|(rank, Place { stuck_in, never_entered })| RankRow {
        rank: Some(rank),
        stuck_in,
        never_entered,
        ..RankRow::default()
    }));
    rows
}

/// A list for each row of [`ranks`].
pub fn steps(job: &Job) -> impl Iterator<Item = Vec<StepRow>> {
    job.shown_members().map(|(index, member)| {
        let begun = |time_ns: i64| member.collectives.partition_point(|it| it.is_finished && it.start_ns < time_ns);
        let row = |(place, step): (usize, &crate::collectives::member::Step)| {
            let waits = &job.waiting_ns[index][begun(step.start_ns)..begun(step.start_ns + step.times.elapsed_ns)];
            StepRow {
                rank: member.rank,
                device: member.device,
                step: place + 1,
                warm_up: step.is_warm_up,
                start_ns: job.clocks[index].aligned(step.start_ns),
                times: step.times,
                waiting_ns: known_total(waits.iter().copied()),
            }
        };
        member.steps.iter().enumerate().map(row).collect()
    })
}
