//! The diagnosis of a long run, added up from those of its stretches.

use std::collections::BTreeMap;

use super::{Diagnosis, Share, diagnose, sorted_shares};
use crate::base::durations::{percent, total_ns};
use crate::base::units;
use crate::findings::{self, EVIDENCE_SHOWN, Finding, INSTANCES_KEPT};
use crate::model::utilization::{EXCESSES_KEPT, Excess, Utilization};
use crate::replay::long_run::LongRun;
use crate::replay::sample::Sample;
use crate::replay::slow_steps::by_cause;
use crate::replay::{Analysis, ReplayCheck};
use crate::steps::Steps;

/// A stretch's diagnosis, and for how many such stretches it stands.
struct Part {
    found: Diagnosis,
    weight: f64,
}

impl Part {
    fn scaled(&self, amount: i64) -> i64 {
        (amount as f64 * self.weight).round() as i64
    }
}

fn sum(parts: &[Part], of: impl Fn(&Diagnosis) -> i64) -> i64 {
    total_ns(parts.iter().map(|part| part.scaled(of(&part.found))))
}

/// The stretches come in order.
pub(super) fn add_diagnosis(found: &mut Vec<Diagnosis>, analysis: &Analysis) {
    found.push(diagnose(analysis, findings::candidates(analysis), found.is_empty()));
}

pub fn diagnosis(run: &LongRun) -> Diagnosis {
    let mut found = Vec::new();
    let sample = run.replay_sample(|_| false, |analysis| add_diagnosis(&mut found, analysis));
    add_up(run, &sample, found)
}

/// `found` has a diagnosis of each stretch in the sample.
pub(super) fn add_up(run: &LongRun, sample: &Sample, found: Vec<Diagnosis>) -> Diagnosis {
    let parts = Vec::from_iter(found.into_iter().zip(sample.weights()).map(|(found, weight)| Part { found, weight }));
    let (elapsed_ns, baseline_ns) = (sum(&parts, |it| it.elapsed_ns), sum(&parts, |it| it.baseline_ns));
    let findings = add_up_findings(&parts, baseline_ns);
    // It includes fixes that matter in some stretch, but too little in the whole run to be shown.
    let all_ns = sum(&parts, |it| it.together_ns.map_or(0, |ns| it.baseline_ns - ns));
    let shown_ns = all_ns.min(total_ns(findings.iter().map(|finding| finding.saving_ns)));
    let together_ns = findings.first().map(|largest| baseline_ns - shown_ns.max(largest.saving_ns));
    let mut causes = BTreeMap::new();
    for (part, Share { cause, total_ns, .. }) in
        parts.iter().flat_map(|it| it.found.breakdown.iter().map(move |share| (it, share)))
    {
        *causes.entry(*cause).or_default() += part.scaled(*total_ns);
    }
    let steps = run.steps();
    let whole = Diagnosis {
        elapsed_ns,
        baseline_ns,
        findings,
        together_ns,
        end_ns: parts.iter().filter_map(|part| part.found.end_ns).chain(run.end_ns()).max(),
        model: add_up_models(&parts, steps.as_ref().map_or(1, |steps| steps.count)),
        slow_steps: by_cause(&sample.with_causes(if steps.is_some() { run.steps_of_lead() } else { &[] })),
        steps: steps.clone().filter(|steps| !steps.are_repeats()),
        repeats: steps.filter(Steps::are_repeats),
        breakdown: sorted_shares(causes, elapsed_ns),
        replay: parts.iter().filter_map(|part| part.found.replay.clone()).reduce(ReplayCheck::and),
        held_up_launches: parts.iter().map(|part| part.found.held_up_launches).sum(),
        ..Diagnosis::default()
    };
    let Some(Part { found: first, .. }) = parts.into_iter().next() else { return whole };
    let Diagnosis { start_ns, startup_ns, startup, is_python, tracer_cost, compiled, .. } = first;
    Diagnosis { start_ns, startup_ns, startup, is_python, tracer_cost, compiled, ..whole }
}

/// A finding is known in other stretches by its rule, its commonest line, and how many before it share both.
fn key(all: &[Finding], place: usize) -> (&'static str, Option<&str>, usize) {
    let name = |at: usize| (all[at].rule, all[at].sources.first().map(|first| &*first.source));
    (name(place).0, name(place).1, (0..place).filter(|&at| name(at) == name(place)).count())
}

fn add_up_findings(parts: &[Part], baseline_ns: i64) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<(&Part, &Finding)>>::new();
    for part in parts {
        let all = &part.found.findings;
        (0..all.len()).for_each(|place| groups.entry(key(all, place)).or_default().push((part, &all[place])));
    }
    let saving_ns = |group: &[(&Part, &Finding)]| total_ns(group.iter().map(|(part, it)| part.scaled(it.saving_ns)));
    let mut groups = Vec::from_iter(groups);
    groups.retain(|(key, group)| findings::is_worth_showing(key.0, saving_ns(group), baseline_ns));
    groups.sort_by_key(|(_, group)| -saving_ns(group));
    let whole = |(_, group): &(_, Vec<(&Part, &Finding)>)| {
        let (part, typical) = group.iter().max_by_key(|(part, it)| part.scaled(it.saving_ns))?;
        let mut instances = Vec::from_iter(group.iter().flat_map(|(_, it)| it.instances.iter().copied()));
        instances.sort_by_key(|instance| instance.start_ns - instance.end_ns);
        instances.truncate(INSTANCES_KEPT);
        let overlapped = typical.overlaps.iter().map(|&other| key(&part.found.findings, other));
        let [from, to] = [part.found.start_ns?, part.found.end_ns?].map(units::moment);
        let share = percent(total_ns(group.iter().map(|(part, _)| part.scaled(part.found.baseline_ns))), baseline_ns)?;
        let extent = if share < 99.5 { format!(", and it happens in {share:.0}% of the run") } else { String::new() };
        Some(Finding {
            message: format!("{} Those figures are from {from} to {to}{extent}.", typical.message),
            saving_ns: saving_ns(group),
            saving_percent: percent(saving_ns(group), baseline_ns)?,
            predicted_ns: baseline_ns - saving_ns(group),
            count: total_ns(group.iter().map(|(part, it)| part.scaled(it.count as i64))) as usize,
            evidence: instances.iter().take(EVIDENCE_SHOWN).copied().collect(),
            instances,
            overlaps: overlapped.filter_map(|other| groups.iter().position(|(key, _)| *key == other)).collect(),
            ..(*typical).clone()
        })
    };
    groups.iter().filter_map(whole).collect()
}

/// `None` unless every stretch has one.
fn add_up_models(parts: &[Part], steps: usize) -> Option<Utilization> {
    let models = parts.iter().map(|part| Some((part, part.found.model.as_ref()?))).collect::<Option<Vec<_>>>()?;
    let elapsed_ns = Some(sum(parts, |it| it.elapsed_ns) as f64).filter(|&ns| ns > 0.0)?;
    let mean = |of: fn(&Utilization) -> Option<f64>| {
        let each = models.iter().map(|(part, it)| Some(of(it)? * part.scaled(part.found.elapsed_ns) as f64));
        Some(units::rounded(each.sum::<Option<f64>>()? / elapsed_ns))
    };
    let largest = |of: fn(&Utilization) -> &[Excess]| {
        let mut totals = BTreeMap::<&str, i64>::new();
        for (part, model) in &models {
            of(model).iter().for_each(|it| *totals.entry(&it.name).or_default() += part.scaled(it.excess_ns));
        }
        let mut all =
            Vec::from_iter(totals.into_iter().map(|(name, excess_ns)| Excess { name: name.into(), excess_ns }));
        all.sort_by_key(|it| -it.excess_ns);
        all.truncate(EXCESSES_KEPT);
        all
    };
    let flops = |(part, it): &(&Part, &Utilization)| {
        it.flops_per_step * part.weight * part.found.iterations().map_or(1, |steps| steps.count) as f64
    };
    Some(Utilization {
        flops_per_step: models.iter().map(flops).sum::<f64>() / steps.max(1) as f64,
        mfu_percent: mean(|it| it.mfu_percent),
        bandwidth_percent: mean(|it| it.bandwidth_percent),
        coverage_percent: mean(|it| Some(it.coverage_percent))?,
        speed_of_light_percent: mean(|it| it.speed_of_light_percent),
        operators: largest(|it| &it.operators),
        modules: largest(|it| &it.modules),
    })
}
