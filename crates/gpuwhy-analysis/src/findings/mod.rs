//! What to fix, ranked by the time that each fix would save.
//!
//! A rule is a file: a pattern in the graph, advice, and an edit of the graph's delays. The saving is not the
//! pattern's length but what the replay of that edit gives. To add a rule, write its file and list it in [`OF_TIMELINE`].

mod allocation_in_loop;
mod blocking_sync;
mod call_site;
mod communication;
mod context;
mod copy_behind_large_copy;
mod copy_needed_at_once;
mod copy_not_overlapped;
mod default_stream;
mod framework;
mod fusion;
mod host;
mod idle_sms;
mod kernel_counters;
mod launch_bound;
mod layout_conversion;
mod pageable_copy;
mod slow_variant;
mod small_copies;
#[cfg(test)]
mod tests;
mod throttling;
mod unified_memory_thrashing;
mod vulkan;

use std::collections::BTreeSet;

use gpuwhy_trace::{Call, Id, Work};
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::{percent, total_ns};
use crate::base::thresholds::findings::SMALLEST_SAVING_PERCENT;
use crate::base::units;
use crate::model::regions::Compiled;
use crate::model::utilization::{Utilization, utilization};
use crate::replay::Analysis;
use crate::replay::graph::Timing;
use call_site::CallSite;
pub use call_site::{SourceShare, listed};
use context::Context;
use framework::Framework;

/// Where two save the same, the earlier comes first.
const OF_TIMELINE: [&Rule; 30] = [
    &host::garbage_collection::RULE,
    &host::compilation::RULE,
    &host::data_loading::RULE,
    &host::checkpoint::RULE,
    &host::interpreter_lock::RULE,
    &pageable_copy::RULE,
    &small_copies::RULE,
    &copy_not_overlapped::RULE,
    &copy_needed_at_once::RULE,
    &copy_behind_large_copy::RULE,
    &allocation_in_loop::RULE,
    &blocking_sync::RULE,
    &launch_bound::RULE,
    &default_stream::RULE,
    &unified_memory_thrashing::RULE,
    &communication::small_collectives::RULE,
    &communication::exposed_communication::RULE,
    &communication::pipeline_bubbles::RULE,
    &communication::uneven_work::RULE,
    &host::host_work::RULE,
    &slow_variant::NO_TENSOR_CORES,
    &slow_variant::UNALIGNED_MATRIX,
    &slow_variant::OLDER_ARCHITECTURE,
    &slow_variant::TF32_MATRICES,
    &layout_conversion::RULE,
    &fusion::unfused_attention::RULE,
    &fusion::per_tensor_loop::RULE,
    &fusion::elementwise_chain::RULE,
    &idle_sms::RULE,
    &throttling::RULE,
];

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    OF_TIMELINE.into_iter().chain(&vulkan::RULES).chain(&kernel_counters::RULES)
}

pub(crate) const EVIDENCE_SHOWN: usize = 5;
pub(crate) const INSTANCES_KEPT: usize = 1000;
/// The second replay then takes at most 150 MB.
const MOST_EVENTS_OF_TWO_REPLAYS: usize = 2_000_000;

pub struct Rule {
    pub name: &'static str,
    /// The pattern and the what-if, for `gpuwhy explain`.
    pub meaning: &'static str,
    find: fn(&Context) -> Vec<Candidate>,
}

type Edit = Box<dyn Fn(&mut Timing) + Send + Sync>;
type Predictor<'a> = dyn FnMut(&dyn Fn(&mut Timing)) -> i64 + 'a;

/// An occurrence of a rule's pattern, whose saving is not yet estimated.
struct Candidate {
    message: String,
    remedy: String,
    place: CallSite,
    /// When each instance happened.
    evidence: Vec<Evidence>,
    edit: Edit,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Finding {
    pub rule: &'static str,
    pub message: String,
    pub remedy: String,
    /// The line, operator and range in which most of it happens.
    pub place: Option<String>,
    /// The ranks on which it happens, where that is not on all.
    pub ranks: Vec<u32>,
    /// The user's lines, commonest first.
    pub sources: Vec<SourceShare>,
    /// Predicted, for this fix alone: the baseline less `predicted_ns`.
    pub saving_ns: i64,
    pub saving_percent: f64,
    pub predicted_ns: i64,
    /// How many times the pattern occurs, and the longest few.
    pub count: usize,
    pub evidence: Vec<Evidence>,
    /// More of them, longest first, for the viewer.
    #[serde(skip)]
    pub instances: Vec<Evidence>,
    /// The places in the list, from 0, of the findings that remove some of the same time.
    pub overlaps: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, TS)]
pub struct Evidence {
    pub start_ns: i64,
    pub end_ns: i64,
    pub rank: Option<u32>,
    #[serde(skip)]
    pub anchor: Option<Anchor>,
}

/// The event that an instance is, begins with or ends at.
#[derive(Clone, Copy, Debug)]
pub enum Anchor {
    Work(Id<Work>),
    Call(Id<Call>),
}

impl Evidence {
    fn length_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

#[derive(Default)]
pub struct Findings {
    /// Largest saving first.
    pub list: Vec<Finding>,
    /// With all of them fixed: replayed, not summed.
    pub together_ns: Option<i64>,
}

/// Every occurrence of a rule's pattern, with the rule's name.
pub struct Candidates {
    all: Vec<(&'static str, Candidate)>,
    /// It comes from the same operators and shapes as the rules use.
    pub utilization: Option<Utilization>,
    pub compiled: Option<Compiled>,
}

pub fn candidates(analysis: &Analysis) -> Candidates {
    let context = Context::new(analysis);
    let of_rule = |rule: &&Rule| {
        let mut all = (rule.find)(&context);
        // Counts and times "a step" are for the ranks on which it happens, and those are known only now.
        for (place, found) in all.iter_mut().enumerate() {
            let again = Some(some_ranks(analysis, found)).filter(|ranks| !ranks.is_empty());
            let again = again.and_then(|ranks| (rule.find)(&context.for_ranks(&ranks)).into_iter().nth(place));
            again.into_iter().for_each(|again| found.message = again.message);
        }
        all.into_iter().map(|found| (rule.name, found)).collect::<Vec<_>>()
    };
    let all = Vec::from_iter(rules()).par_iter().with_max_len(1).flat_map_iter(of_rule).collect();
    let of_model = |model| {
        let gpus = analysis.busy().iter().flatten().count();
        utilization(model, context.operators(), analysis.elapsed_ns, analysis.steps().map_or(1, |it| it.count), gpus)
    };
    let compiled = context.regions().compiled(analysis.work().map(|work| analysis.graph.event(work)));
    Candidates { all, utilization: context.model().and_then(of_model), compiled }
}

/// Empty where it happens on every rank.
fn some_ranks(analysis: &Analysis, found: &Candidate) -> Vec<u32> {
    let all =
        BTreeSet::from_iter(analysis.processes().filter_map(|process| analysis.graph.trace.processes[process].rank));
    let mut own = BTreeSet::new();
    found.evidence.iter().take_while(|_| all.len() > 1).for_each(|instance| own.extend(instance.rank));
    if own.len() < all.len() { Vec::from_iter(own) } else { Vec::new() }
}

pub(crate) fn is_worth_showing(rule: &str, saving_ns: i64, baseline_ns: i64) -> bool {
    (saving_ns > 0 && saving_ns >= baseline_ns / (100 / SMALLEST_SAVING_PERCENT))
        || vulkan::ALWAYS_SHOWN.contains(&rule)
}

/// Estimates each candidate's saving, and keeps those that are worth fixing.
pub fn findings(analysis: &Analysis, candidates: Candidates) -> Findings {
    let baseline_ns = analysis.baseline_ns;
    // Each replay holds a copy of the delays, so at most two run at a time.
    let (mut first, mut second) = (analysis.predictor(), analysis.predictor());
    let has_room = analysis.graph.calls.len() + analysis.graph.work.len() <= MOST_EVENTS_OF_TWO_REPLAYS;
    let mut savings_ns = |sets: Vec<Vec<&Edit>>| {
        let of_each = |predict_ns: &mut Predictor, sets: &[Vec<&Edit>]| {
            let of_set =
                |set: &Vec<&Edit>| baseline_ns - predict_ns(&|timing| set.iter().for_each(|edit| edit(timing)));
            Vec::from_iter(sets.iter().map(of_set))
        };
        let (earlier, later) = sets.split_at(if has_room { sets.len().div_ceil(2) } else { sets.len() });
        let (earlier, later) = rayon::join(|| of_each(&mut first, earlier), || of_each(&mut second, later));
        [earlier, later].concat()
    };
    let alone_ns = savings_ns(candidates.all.iter().map(|(_, found)| vec![&found.edit]).collect());
    let mut estimates =
        Vec::from_iter(alone_ns.into_iter().zip(candidates.all).map(|(ns, (rule, found))| (ns.max(0), rule, found)));
    estimates.retain(|&(saving_ns, rule, _)| is_worth_showing(rule, saving_ns, baseline_ns));
    estimates.sort_by_key(|(saving_ns, ..)| -saving_ns);

    let mut list: Vec<Finding> =
        estimates.iter().map(|(saving_ns, rule, found)| finding(analysis, rule, found, *saving_ns)).collect();
    let pairs = Vec::from_iter((1..list.len()).flat_map(|second| (0..second).map(move |first| [first, second])));
    let edit = |place: &usize| &estimates[*place].2.edit;
    let mut sets = Vec::from_iter(pairs.iter().map(|pair| Vec::from_iter(pair.iter().map(edit))));
    sets.extend((list.len() > 2).then(|| estimates.iter().map(|(.., found)| &found.edit).collect()));
    let of_sets_ns = savings_ns(sets);
    for (&[first, second], &both_ns) in pairs.iter().zip(&of_sets_ns) {
        if both_ns < estimates[first].0 + estimates[second].0 * 3 / 4 {
            list[first].overlaps.push(second);
            list[second].overlaps.push(first);
        }
    }
    let together_ns = of_sets_ns.last().copied().or(list.first().map(|only| only.saving_ns));
    Findings { list, together_ns: together_ns.map(|saving_ns| baseline_ns - saving_ns.max(0)) }
}

fn finding(analysis: &Analysis, rule: &'static str, found: &Candidate, saving_ns: i64) -> Finding {
    let (baseline_ns, mut longest) = (analysis.baseline_ns, found.evidence.clone());
    longest.sort_by_key(|instance| -instance.length_ns());
    let message = found.message.clone() + &one_off(&longest).unwrap_or_default();
    let longest = longest.iter().copied();
    Finding {
        rule,
        message,
        remedy: found.remedy.clone(),
        place: found.place.place.clone(),
        ranks: some_ranks(analysis, found),
        sources: found.place.sources.clone(),
        saving_ns,
        saving_percent: percent(saving_ns, baseline_ns).unwrap_or(0.0),
        predicted_ns: baseline_ns - saving_ns,
        count: found.evidence.len(),
        evidence: longest.clone().take(EVIDENCE_SHOWN).collect(),
        instances: longest.take(INSTANCES_KEPT).collect(),
        overlaps: Vec::new(),
    }
}

/// Messages give means and counts, which would pass one long stall off as a steady cost. The longest comes first.
fn one_off(instances: &[Evidence]) -> Option<String> {
    const FEWEST: usize = 5;
    let &Evidence { start_ns, end_ns, .. } = instances.first().filter(|_| instances.len() >= FEWEST)?;
    let share = percent(end_ns - start_ns, total_ns(instances.iter().map(Evidence::length_ns)))?;
    let (length, moment) = (units::duration(end_ns - start_ns), units::moment(start_ns));
    (share > 50.0).then(|| format!(" One case of {length}, at {moment}, is {share:.0}% of them all and may not recur."))
}
