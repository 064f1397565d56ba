use std::collections::BTreeMap;

use gpuwhy_trace::format::Text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Stalls, describe};
use crate::base::durations::total_ns;
use crate::base::thresholds::findings::{SMALLEST_SAVING_PERCENT, UNLIKE_GAP_FACTOR};
use crate::findings::{CallSite, Candidate, Context, Rule};
use crate::index::host::{Activity, Evidence, Portion};
use crate::index::origins::Tally;
use crate::replay::Cause;
use crate::replay::graph::Index;
use crate::steps::without_number;

pub const RULE: Rule = Rule {
    name: "host_work",
    meaning: "The GPU waits while the host does a long stretch of CPU work between two GPU calls, and no other rule \
        names its cause. The what-if takes that work off the launching thread, so the saving is the most that speeding \
        it up can give.",
    find,
};

const PLACES_TRIED: usize = 3;

/// The portions of one gap that have no cause of their own.
type OfGap = Vec<(Index, Portion)>;

fn own_work(context: &Context, call: Index) -> OfGap {
    let (gap, portions) = (context.analysis.gap(call), context.analysis.host_gaps().portions(call));
    let (start_ns, duration_ns) = (gap.start_ns, gap.end_ns - gap.start_ns);
    let whole = Portion { start_ns, duration_ns, activity: Activity::Other, evidence: Evidence::None };
    let rest = portions.iter().copied().filter(|portion| !portion.activity.is_cause());
    rest.chain(portions.is_empty().then_some(whole)).map(|portion| (call, portion)).collect()
}

fn length_ns(of_gap: &OfGap) -> i64 {
    total_ns(of_gap.iter().map(|(_, portion)| portion.duration_ns))
}

fn find(context: &Context) -> Vec<Candidate> {
    let (analysis, trace) = (context.analysis, context.graph.trace);
    let long_gaps = analysis.calls().filter(|&call| analysis.is_long_gap(call));
    let long_gaps: Vec<(Index, Text)> = long_gaps.map(|call| (call, analysis.range_of_gap(call))).collect();
    if long_gaps.is_empty() {
        return Vec::new();
    }
    // `load 1`, `load 2` and so on are one place, though none of them alone would be worth fixing.
    let mut numbered: FxHashMap<&str, usize> = FxHashMap::default();
    let ranges: FxHashSet<Text> = long_gaps.iter().map(|(_, range)| *range).collect();
    ranges.iter().for_each(|&range| *numbered.entry(without_number(&trace.texts[range])).or_default() += 1);
    let place_of = |range: Text| {
        let name = trace.texts.get(range).filter(|name| !analysis.holds_everything(name))?;
        let stem = without_number(name);
        Some(if numbered.get(stem) > Some(&PLACES_TRIED) { (stem, "*") } else { (name, "") })
    };
    let mut idle_ns: BTreeMap<_, i64> = BTreeMap::new();
    for ((.., name), total_ns) in analysis.gap_totals().iter().filter(|(key, _)| key.1 == Cause::HostWork) {
        *idle_ns.entry(place_of(*name)).or_default() += total_ns;
    }
    let least_ns = analysis.baseline_ns / (200 / SMALLEST_SAVING_PERCENT);
    let mut places: Vec<_> = idle_ns.into_iter().filter(|(_, idle_ns)| *idle_ns >= least_ns).collect();
    places.sort_by_key(|(_, idle_ns)| -idle_ns);
    let in_place = |(place, idle_ns): (Option<(&str, &str)>, i64)| {
        let own: FxHashSet<Text> = ranges.iter().copied().filter(|&range| place_of(range) == place).collect();
        let gaps = long_gaps.iter().filter(|(_, range)| own.contains(range)).map(|(call, _)| own_work(context, *call));
        let range = place.map(|(name, star)| format!("{name}{star}"));
        let groups = by_length(gaps.filter(|of_gap| !of_gap.is_empty()).collect()).into_iter();
        let candidate = |portions| candidate(context, range.clone(), portions, idle_ns);
        groups.filter(|portions| length_ns(portions) >= least_ns).filter_map(candidate).collect::<Vec<_>>()
    };
    places.into_iter().take(PLACES_TRIED).flat_map(in_place).collect()
}

/// Gaps of very different lengths have different causes, and their mean describes none of them. Each group gathers
/// around the length that most of the remaining time is in.
fn by_length(mut gaps: Vec<OfGap>) -> Vec<Vec<(Index, Portion)>> {
    gaps.sort_by_cached_key(length_ns);
    let mut groups = Vec::new();
    while !gaps.is_empty() && groups.len() < PLACES_TRIED {
        let mut left_ns = total_ns(gaps.iter().map(length_ns)) / 2;
        let middle = gaps.iter().map(length_ns).find(|length_ns| {
            left_ns -= length_ns;
            left_ns <= 0
        });
        let middle_ns = middle.unwrap_or(0);
        let from = gaps.partition_point(|of_gap| length_ns(of_gap) < middle_ns / UNLIKE_GAP_FACTOR);
        let to = gaps.partition_point(|of_gap| length_ns(of_gap) <= middle_ns.saturating_mul(UNLIKE_GAP_FACTOR));
        let mut portions: Vec<_> = gaps.drain(from..to).flatten().collect();
        portions.sort_by_key(|(call, portion)| (*call, portion.start_ns));
        groups.push(portions);
    }
    groups
}

/// `idle_ns` is the time for which the GPU waited in all gaps of that range.
fn candidate(context: &Context, range: Option<String>, portions: OfGap, idle_ns: i64) -> Option<Candidate> {
    let is_mostly_hidden = idle_ns * 2 < length_ns(&portions);
    let (trace, stalls) = (context.graph.trace, Stalls { context, portions, calls: Vec::new() });
    let (culprit, span, mut lines) = (stalls.culprit(), stalls.span(), Tally::default());
    let next = context.place(stalls.portions.iter().map(|(call, _)| *call)).sources.into_iter().next();
    let what_is_it = match (&culprit, span, next.filter(|next| next.share_percent >= 50.0)) {
        (Some(culprit), ..) => describe(culprit),
        (_, Some(source), _) => format!(" It is in {}.", source.at.function.unwrap_or_default()),
        (.., Some(next)) => format!(" Its next GPU call is at {}.", next.source),
        _ => String::new(),
    };
    let (is_ours, is_sampled) = (trace.processes.iter().any(|it| it.is_ours()), !trace.gap_samples.is_empty());
    let remedy = match (culprit.is_some() || span.is_some() || range.is_some(), is_ours) {
        (true, _) => "Make that code faster, run it less often, or run it on another thread while the GPU works.",
        (false, true) if !is_sampled && trace.queues.submissions.is_empty() => {
            "The recording does not show what the host does then. Record again with the default --sample gaps, which names the function."
        }
        (false, true) => {
            "The recording does not show what the host does then. --sample cpu, or an NVTX range around it, would name it."
        }
        (false, false) => {
            "The trace does not show what the host does then. `gpuwhy run` would name the function, as would a range around it."
        }
    };
    let found = stalls.candidate(
        |when| match is_mostly_hidden {
            true => format!("The host launches nothing {when}, and the GPU waits for a part of that.{what_is_it}"),
            false => format!("The GPU waits while the host works {when}, without launching anything.{what_is_it}"),
        },
        remedy.to_owned(),
    )?;
    span.into_iter().for_each(|source| lines.add(source, 1));
    let place = CallSite::new(culprit.map_or(lines, |it| it.lines), range.map(|name| format!("range {name:?}")));
    Some(Candidate { place, ..found })
}
