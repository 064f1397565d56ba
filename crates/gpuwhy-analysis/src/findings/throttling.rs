use std::collections::BTreeMap;

use gpuwhy_trace::format::keys::device::{MOST_POWER_WATTS, POWER_LIMIT_WATTS};
use gpuwhy_trace::format::metrics::{self, Metric};

use super::{CallSite, Candidate, Context, Rule};
use crate::names::Family;
use crate::replay::graph::{Index, Timing};

pub const RULE: Rule = Rule {
    name: "throttling",
    meaning: "The GPU lowered its clock, for heat, on a hardware signal or for a power limit that can be raised. The \
        what-if runs those kernels at the highest clock of the run. That is the most it can save, since a \
        memory-bound kernel gains less.",
    find,
};

const CAUSES: [(Metric, &str, &str); 3] = [
    (
        metrics::THROTTLED_BY_HEAT,
        "is too hot",
        "Check its cooling and airflow; `nvidia-smi -q -d TEMPERATURE` shows the limits.",
    ),
    (
        metrics::THROTTLED_BY_HARDWARE,
        "is slowed by a hardware signal",
        "Check its power supply and cables, and the system's log.",
    ),
    (
        metrics::THROTTLED_BY_POWER,
        "is at its power limit",
        "Its limit is set below the highest that it allows, which `nvidia-smi -q -d POWER` shows. An administrator can raise it with `nvidia-smi -pl`.",
    ),
];

fn find(context: &Context) -> Vec<Candidate> {
    let (graph, trace, series) = (context.graph, context.graph.trace, context.analysis.scope.indexes.series());
    let gauges = |(device, _)| {
        let clock = series.get(trace, device, metrics::SM_CLOCK)?;
        let highest = clock.points.iter().map(|point| point.value).reduce(f64::max)?;
        let watts = |key| trace.devices[device].property(key)?.parse::<u32>().ok();
        let can_be_raised = watts(POWER_LIMIT_WATTS).is_some_and(|limit| Some(limit) < watts(MOST_POWER_WATTS));
        // Dense matrix work reaches the highest limit on any GPU, and there is nothing to fix in that.
        let has_fix = |metric: Metric| metric != metrics::THROTTLED_BY_POWER || can_be_raised;
        Some((clock, highest, CAUSES.map(|(metric, ..)| series.get(trace, device, metric).filter(|_| has_fix(metric)))))
    };
    let gauges: Vec<_> = trace.devices.with_ids().map(gauges).collect();
    let mut by_cause: BTreeMap<usize, Vec<(Index, f64, f64)>> = BTreeMap::new();
    let mut add = |work: Index| {
        let event = graph.event(work);
        let (clock, highest, causes) = gauges[trace.streams[event.stream].device.index()].as_ref()?;
        let cause = causes.iter().position(|cause| cause.and_then(|cause| cause.at(event.start_ns)) > Some(0.0))?;
        let clock = clock.at(event.start_ns).filter(|clock| (1.0..*highest).contains(clock))?;
        (context.kernel(work)?.family != Family::Communication)
            .then(|| by_cause.entry(cause).or_default().push((work, clock, *highest)))
    };
    if gauges.iter().any(Option::is_some) {
        context.analysis.work().for_each(|work| _ = add(work));
    }
    let candidate = |(cause, slowed): (usize, Vec<(Index, f64, f64)>)| {
        let ((_, trouble, remedy), kernels) = (CAUSES[cause], Vec::from_iter(slowed.iter().map(|kernel| kernel.0)));
        let mean = slowed.iter().map(|kernel| kernel.1).sum::<f64>() / slowed.len() as f64;
        Candidate {
            message: format!(
                "The GPU {trouble}, and runs kernels for {} at about {mean:.0} MHz instead of {:.0}. The saving is the most that the full clock can give.",
                context.how_long(context.gpu_ns(&kernels)),
                slowed[0].2
            ),
            remedy: remedy.to_owned(),
            place: CallSite::default(),
            evidence: context.work_times(&kernels),
            edit: Box::new(move |timing: &mut Timing| {
                slowed.iter().for_each(|&(work, clock, highest)| timing.work[work as usize].scale(clock / highest))
            }),
        }
    };
    by_cause.into_iter().map(candidate).collect()
}
