//! Why some steps took much longer than the others of their kind.

use std::collections::BTreeMap;

use gpuwhy_trace::{Id, Process};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use ts_rs::TS;

use super::{Analysis, Cause};
use crate::base::durations::total_ns;
use crate::steps::{PeerKey, Step, peer_key};

const STEPS_LISTED: usize = 5;

/// The slow steps that have one cause.
#[derive(Clone, Debug, Serialize, TS)]
pub struct SlowSteps {
    pub cause: Cause,
    pub count: usize,
    /// Their mean length, that of usual steps of their kinds, and the sum of the differences.
    pub mean_ns: i64,
    pub usual_ns: i64,
    pub cost_ns: i64,
    /// The numbers of the first few.
    pub steps: Vec<usize>,
}

/// The usual steps of a kind share an account, and each slow one has its own.
type Account = (Option<Id<Process>>, PeerKey, Option<usize>);

fn account(step: &Step) -> Account {
    (step.process, peer_key(step), step.is_slow.then_some(step.step))
}

/// For each account, its number of steps and their time by cause. A long run's stretches add to the same ones.
#[derive(Default)]
pub struct Accounts(FxHashMap<Account, (i64, BTreeMap<Cause, i64>)>);

impl Accounts {
    /// The steps are those of one process in that analysis.
    pub fn book(&mut self, analysis: &Analysis, steps: &[Step]) {
        let trace = analysis.graph.trace;
        let Some(process) = steps[0].process.map(|process| &trace.processes[process]) else { return };
        let streams = analysis.members.streams.iter().map(|&id| &trace.streams[id]);
        let gpus = streams.filter(|it| Some(it.process) == steps[0].process).map(|stream| stream.device);
        let gpus = gpus.collect::<FxHashSet<_>>().len() as i64;
        for step in steps.iter().filter(|step| step.counts()) {
            let (count, times) = self.0.entry(account(step)).or_default();
            *count += 1;
            *times.entry(Cause::Compute).or_default() += step.duration_ns.saturating_mul(gpus);
        }
        analysis.for_each_gap(|gap| {
            let first = steps.partition_point(|step| step.end_ns() <= gap.start_ns);
            let touched = steps[first..].iter().take_while(|step| step.extent_ns().0 < gap.end_ns);
            for step in touched.filter(|_| process.devices.values().any(|&device| device == gap.device)) {
                let (start_ns, end_ns) = step.extent_ns();
                let shared_ns = gap.end_ns.min(end_ns) - gap.start_ns.max(start_ns);
                if let Some((_, times)) = self.0.get_mut(&account(step)).filter(|_| step.counts()) {
                    *times.entry(gap.cause).or_default() += shared_ns;
                    *times.entry(Cause::Compute).or_default() -= shared_ns;
                }
            }
        });
    }

    /// A slow step's cause is the one whose time in it lies furthest above its time in a usual step.
    pub fn cause(&self, step: &Step) -> Option<Cause> {
        let (own, usual) = (&self.0.get(&account(step))?.1, self.0.get(&(step.process, peer_key(step), None))?);
        let excess_ns = |(cause, time_ns): &(&Cause, &i64)| *time_ns - usual.1.get(cause).unwrap_or(&0) / usual.0;
        // Threads that run side by side share the GPU's time, so no part of it is one step's.
        own.iter().max_by_key(excess_ns).map(|(&cause, _)| if step.thread.is_some() { Cause::Unknown } else { cause })
    }
}

pub fn with_causes(steps: &[Step], cause: impl Fn(&Step) -> Option<Cause>) -> Vec<Step> {
    steps.iter().map(|step| Step { cause: step.is_slow.then(|| cause(step)).flatten(), ..step.clone() }).collect()
}

impl Analysis<'_> {
    fn with_causes(&self, all: &[Step]) -> Vec<Step> {
        let mut accounts = Accounts::default();
        let each = all.chunk_by(|a, b| a.process == b.process);
        each.filter(|steps| steps.iter().any(|step| step.is_slow)).for_each(|steps| accounts.book(self, steps));
        with_causes(all, |step| accounts.cause(step))
    }

    pub fn steps_with_causes(&self) -> Vec<Step> {
        self.with_causes(self.each_step())
    }

    /// Of the first process.
    pub fn slow_steps(&self) -> Vec<SlowSteps> {
        by_cause(&self.with_causes(self.steps_of_lead()))
    }
}

/// Dearest first.
pub fn by_cause(steps: &[Step]) -> Vec<SlowSteps> {
    let mut by_cause: BTreeMap<Cause, Vec<&Step>> = BTreeMap::new();
    for step in steps.iter().filter(|step| step.is_slow) {
        by_cause.entry(step.cause.unwrap_or_default()).or_default().push(step);
    }
    let row = |(cause, steps): (Cause, Vec<&Step>)| {
        let (all_ns, usual_ns) =
            (total_ns(steps.iter().map(|step| step.latency_ns)), total_ns(steps.iter().map(|step| step.usual_ns)));
        SlowSteps {
            cause,
            count: steps.len(),
            mean_ns: all_ns / steps.len() as i64,
            usual_ns: usual_ns / steps.len() as i64,
            cost_ns: all_ns - usual_ns,
            steps: steps.iter().take(STEPS_LISTED).map(|step| step.step).collect(),
        }
    };
    let mut rows: Vec<SlowSteps> = by_cause.into_iter().map(row).collect();
    rows.sort_by_key(|row| -row.cost_ns);
    rows
}
