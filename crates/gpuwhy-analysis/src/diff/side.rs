//! One side of a comparison: one or more runs, each of one or more ranks, reduced to a mean step.

use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_trace::format::keys;
use gpuwhy_trace::{Id, Stream};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use super::counters::{self, Counters};
use super::ledger::{self, Account, Amount};
use super::steps::{self, StepLengths};
use crate::base::durations::total_ns;
use crate::base::thresholds::steps::{LOOP_LAUNCHES, START_UP_PERCENT};
use crate::findings::{self, Finding};
use crate::gpu_metrics::condition::Condition;
use crate::index::scope::Scope;
use crate::memory;
use crate::replay::Chunks;
use crate::stats::trust;

/// What the times are given for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Step,
    /// An instance of `--range`.
    Range,
    #[default]
    Run,
}

/// How a trace was cut into steps.
#[derive(Clone, Debug)]
pub(super) struct Stepping {
    pub per: Per,
    pub is_marked: bool,
    pub with_warm_up: usize,
    pub launches: f64,
}

/// The times are of one step, summed over the GPUs.
#[derive(Debug, Default)]
pub(super) struct Run {
    ranks: BTreeSet<u32>,
    pub gpus: usize,
    pub steps: usize,
    pub elapsed_ns: f64,
    pub baseline_ns: f64,
    pub lengths: StepLengths,
}

/// How the traces of both sides are cut into steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// Each without its own warm-up.
    #[default]
    Steps,
    /// No more leading steps than these are left out.
    StepsWithWarmUpOf(usize),
    WholeRuns,
}

#[derive(Default)]
pub struct Side {
    pub(super) basis: Basis,
    pub(super) runs: Vec<Run>,
    pub(super) steppings: Vec<Stepping>,
    /// For one step, summed over all GPUs of all runs.
    pub(super) ledger: FxHashMap<Account, Amount>,
    pub(super) gpu_names: BTreeSet<String>,
    pub(super) producers: BTreeSet<String>,
    pub(super) conditions: Vec<Condition>,
    pub(super) counters: BTreeMap<String, Counters>,
    /// Those of the first trace, with the count of steps that their savings are for.
    pub(super) findings: Option<(Vec<Finding>, f64)>,
    /// Why its times may not be the program's.
    pub(super) flaws: BTreeSet<&'static str>,
    pub(super) lacks_start_up: bool,
    /// The highest of any process and GPU, by allocator.
    pub(super) peak_bytes: BTreeMap<&'static str, u64>,
}

impl Side {
    pub fn new(basis: Basis) -> Self {
        Side { basis, ..Side::default() }
    }

    /// Of those with GPU work.
    pub fn count_traces(&self) -> usize {
        self.steppings.len()
    }

    /// A trace joins the first run that lacks its ranks. One with no GPU work is passed over.
    pub fn add(&mut self, scope: &Scope) {
        for history in memory::histories(scope) {
            let peak = self.peak_bytes.entry(history.heap.allocator).or_default();
            *peak = history.peak(scope).map_or(0, |(_, bytes)| bytes).max(*peak);
        }
        let has_range = scope.filter.has_instances();
        let chunks = match self.basis {
            Basis::StepsWithWarmUpOf(most) => Some(Chunks::of_steps(scope, most)),
            basis => (has_range || basis == Basis::Steps).then(|| Chunks::of_steps(scope, usize::MAX)),
        };
        if let Some(chunks) = chunks.filter(|chunks| has_range || chunks.steps_by_process().next().is_some()) {
            return self.book(
                scope,
                &chunks,
                if has_range && scope.filter.step.is_none() { Per::Range } else { Per::Step },
            );
        }
        let rest = end_of_start_up_ns(scope).map(|from_ns| scope.between(from_ns, scope.bounds_ns().1));
        self.lacks_start_up |= rest.is_some();
        let scope = rest.as_ref().unwrap_or(scope);
        self.book(scope, &Chunks::of_whole_run(scope), Per::Run);
    }

    fn book(&mut self, scope: &Scope, chunks: &Chunks, per: Per) {
        let (trace, totals) = (scope.trace, Totals::of(chunks, self.findings.is_none()));
        let own = chunks.steps_by_process().next().unwrap_or_default();
        let steps = own.iter().filter(|step| !step.warm_up).count().max(1);

        let devices: BTreeSet<_> = totals.streams.iter().map(|&stream| trace.streams[stream].device).collect();
        let processes = || totals.streams.iter().map(|&stream| &trace.processes[trace.streams[stream].process]);
        let Some(bounds) = totals.bounds_ns.filter(|_| !devices.is_empty()) else { return };
        let ranks: BTreeSet<u32> = processes().filter_map(|process| process.rank).collect();
        let joins = |run: &Run| !ranks.is_empty() && !run.ranks.is_empty() && run.ranks.is_disjoint(&ranks);
        let place = self.runs.iter().position(joins).unwrap_or_else(|| {
            self.runs.push(Run { steps, ..Run::default() });
            self.runs.len() - 1
        });
        let (run, gpus) = (&mut self.runs[place], devices.len() as f64);
        run.ranks.extend(ranks);
        run.gpus += devices.len();
        run.elapsed_ns += gpus * totals.elapsed_ns as f64 / steps as f64;
        run.baseline_ns += gpus * totals.baseline_ns as f64 / steps as f64;
        chunks.steps_by_process().for_each(|steps| run.lengths.add_rank(steps));

        let unbooked_ns = gpus * totals.elapsed_ns as f64 - totals.ledger.iter().map(|it| it.1.booked_ns).sum::<f64>();
        let unbooked = (Account::unexplained_idle(), Amount { booked_ns: unbooked_ns, ..Amount::default() });
        let mut launches = 0.0;
        for (account, amount) in totals.ledger.into_iter().chain((unbooked_ns > 0.0).then_some(unbooked)) {
            launches += amount.launches / steps as f64 / gpus;
            self.ledger.entry(account).or_default().add(amount, 1.0 / steps as f64);
        }
        self.steppings.push(Stepping { per, is_marked: chunks.is_marked(), with_warm_up: own.len(), launches });

        let names = devices.iter().filter_map(|&device| trace.devices[device].property(keys::device::NAME));
        self.gpu_names.extend(names.map(str::to_owned));
        self.producers.extend(processes().filter_map(|process| process.property(keys::PRODUCER)).map(str::to_owned));
        self.conditions.extend(devices.iter().map(|&device| Condition::of(scope, device, bounds)));
        let is_partial = per == Per::Run && processes().any(|it| it.cut_short || !it.pauses.is_empty());
        let flaws = [
            (trust::trust(scope).records_lost > Some(0), "lost records; raise --max-memory"),
            (totals.is_held_up, "was delayed by `gpuwhy kernel`; gate on recordings of `gpuwhy run`"),
            (is_partial, "is only a part of a run, and has no steps; mark them with a range, or give --range"),
        ];
        self.flaws.extend(flaws.into_iter().filter_map(|(applies, flaw)| applies.then_some(flaw)));
        if let Some((findings, chunk_ns)) = totals.findings {
            self.findings = Some((findings, steps as f64 * (chunk_ns as f64 / totals.elapsed_ns as f64)));
        }
        if self.counters.is_empty() {
            self.counters = counters::by_kernel(scope);
        }
    }

    /// The basis on which both sides have to be read again, if the one that they were read on would mislead.
    pub fn fairer_basis(&self, after: &Side) -> Option<Basis> {
        if !self.has_steps_like(after) {
            return Some(Basis::WholeRuns);
        }
        let [old, new] = [self, after].map(|side| Vec::from_iter(side.runs.iter().map(|run| &run.lengths)));
        steps::alike_warm_up(&old, &new).map(Basis::StepsWithWarmUpOf)
    }

    pub(super) fn gpus(&self) -> f64 {
        self.runs.iter().map(|run| run.gpus as f64).sum()
    }

    /// Over all GPUs of all runs.
    pub(super) fn mean(&self, of: fn(&Run) -> f64) -> f64 {
        self.runs.iter().map(of).sum::<f64>() / self.gpus()
    }

    /// Whether a step is the same stretch of the program in all traces of both sides.
    fn has_steps_like(&self, other: &Side) -> bool {
        let mut all = self.steppings.iter().chain(&other.steppings);
        let Some(first) = all.next() else { return true };
        // Steps found by repetition may be a layer in one run and a whole pass in the other.
        let is_like = |next: &Stepping| {
            (first.is_marked && next.is_marked)
                || first.with_warm_up.abs_diff(next.with_warm_up) * 10 <= first.with_warm_up
                || (first.launches - next.launches).abs() <= first.launches * 0.1
        };
        all.all(|next| next.per == first.per && (first.per != Per::Step || is_like(next)))
    }
}

/// The sums over the chunks of one trace.
#[derive(Default)]
struct Totals {
    streams: BTreeSet<Id<Stream>>,
    bounds_ns: Option<(i64, i64)>,
    elapsed_ns: i64,
    baseline_ns: i64,
    ledger: Vec<(Account, Amount)>,
    is_held_up: bool,
    /// Those of the first chunk, with its length.
    findings: Option<(Vec<Finding>, i64)>,
}

impl Totals {
    fn of(chunks: &Chunks, wants_findings: bool) -> Self {
        let mut totals = Totals::default();
        chunks.for_each(|analysis| {
            totals.streams.extend(analysis.work().map(|work| analysis.graph.event(work).stream));
            let first_ns = totals.bounds_ns.map(|(first_ns, _)| first_ns);
            totals.bounds_ns =
                analysis.windows.bounds().map(|(start_ns, end_ns)| (first_ns.unwrap_or(start_ns), end_ns));
            totals.elapsed_ns += analysis.elapsed_ns;
            totals.baseline_ns += analysis.baseline_ns;
            totals.ledger.extend(ledger::entries(analysis));
            totals.is_held_up |= analysis.held_up_launches > 0;
            if wants_findings && totals.findings.is_none() {
                let found = findings::findings(analysis, findings::candidates(analysis));
                totals.findings = Some((found.list, analysis.elapsed_ns));
            }
        });
        totals
    }
}

/// Allocating, and loading modules up to the loop's first launch, take a time that differs widely from run to run.
fn end_of_start_up_ns(scope: &Scope) -> Option<i64> {
    let trace = scope.trace;
    let kind = |work: &gpuwhy_trace::Work| (trace.details[work.detail].name, trace.details[work.detail].direction);
    let mut counts = FxHashMap::default();
    scope.work().for_each(|work| *counts.entry(kind(work)).or_insert(0) += 1);
    let first = scope.work().find(|work| counts[&kind(work)] >= LOOP_LAUNCHES)?;
    let end_ns = trace.calls[first.call?].end_ns();
    let is_early = |work: &&gpuwhy_trace::Work| work.call.is_some_and(|call| trace.calls[call].start_ns < end_ns);
    let early_ns = total_ns(scope.work().filter(is_early).map(|work| work.duration_ns));
    (early_ns <= total_ns(scope.work().map(|work| work.duration_ns)) / (100 / START_UP_PERCENT)).then_some(end_ns)
}
