//! Rules from kernels' counters: each cause that `kernels` finds, with its saving in the program's time.
//!
//! One launch of a kernel and shape was measured, and all its launches are taken to gain as much.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Candidate, Context, Rule};
use crate::base::thresholds::findings::{LOWEST_OCCUPANCY_PERCENT, SHORTEST_LOW_OCCUPANCY_NS};
use crate::base::{hardware, units};
use crate::kernels::{self, CAUSES, Cause, CauseKind, Shape, occupancy};
use crate::names::Library;
use crate::replay::graph::{Index, Timing};

const fn rule<const WHICH: usize>() -> Rule {
    Rule {
        name: CAUSES[WHICH].kind.as_str(),
        meaning: CAUSES[WHICH].meaning,
        find: |context| find(context, CAUSES[WHICH].kind),
    }
}

pub const RULES: [Rule; CAUSES.len()] = [
    rule::<0>(),
    rule::<1>(),
    rule::<2>(),
    rule::<3>(),
    rule::<4>(),
    rule::<5>(),
    rule::<6>(),
    rule::<7>(),
    rule::<8>(),
    rule::<9>(),
    rule::<10>(),
    rule::<11>(),
    rule::<12>(),
    rule::<13>(),
    rule::<14>(),
];

/// At most this many kernels are tried for one cause, since each estimate takes a replay.
const KERNELS_TRIED: usize = 3;

/// The causes of each shape that was measured.
pub fn measured(context: &Context) -> FxHashMap<Shape, Vec<Cause>> {
    kernels::profiles(context.analysis.scope).iter().map(|profile| (profile.shape(), profile.causes())).collect()
}

/// Libraries choose their occupancy with care, so only the program's own kernels are suspected.
fn from_shape(context: &Context, work: Index) -> Option<Cause> {
    let (graph, event) = (context.graph, context.graph.event(work));
    (event.duration_ns >= SHORTEST_LOW_OCCUPANCY_NS && context.kernel(work)?.library.is_none()).then_some(())?;
    let ((architecture, launch), detail) = (occupancy::of_work(graph.trace, event)?, graph.detail(work));
    let found =
        Some(architecture.occupancy(launch)).filter(|found| found.occupancy_percent <= LOWEST_OCCUPANCY_PERCENT)?;
    let blocks = hardware::blocks(detail)?;
    // A persistent kernel has about one block for each SM, by design.
    (blocks >= 1024 * u64::from(found.blocks_per_sm)).then_some(())?;
    Some(Cause {
        kind: CauseKind::LowOccupancy,
        message: format!(
            "Its launch allows an occupancy of only {:.0}%, for want of {}. The saving assumes a kernel twice as fast.",
            found.occupancy_percent, found.limiter
        ),
        remedy: format!(
            "Let more warps fit: {}. `gpuwhy kernel` shows whether that is its limit.",
            architecture.next_step(launch)?
        ),
        remains: 0.5,
    })
}

fn find(context: &Context, wanted: CauseKind) -> Vec<Candidate> {
    let (graph, measured) = (context.graph, context.measured());
    if measured.is_empty() && wanted != CauseKind::LowOccupancy {
        return Vec::new();
    }
    let mut by_shape: BTreeMap<Shape, Vec<Index>> = BTreeMap::new();
    for work in context
        .analysis
        .work()
        .filter(|&work| !measured.is_empty() || graph.event(work).duration_ns >= SHORTEST_LOW_OCCUPANCY_NS)
    {
        by_shape.entry(kernels::shape(graph.detail(work))).or_default().push(work);
    }
    let with_cause = |(shape, kernels): (Shape, Vec<Index>)| {
        let cause = match measured.get(&shape) {
            Some(causes) => causes.iter().find(|cause| cause.kind == wanted).cloned(),
            None => from_shape(context, kernels[0]).filter(|cause| cause.kind == wanted),
        };
        Some((cause?, kernels))
    };
    let mut found: Vec<_> = by_shape.into_iter().filter_map(with_cause).collect();
    found.sort_by_cached_key(|(cause, kernels)| -(context.gpu_ns(kernels) as f64 * (1.0 - cause.remains)) as i64);
    let candidate = |(cause, kernels): (Cause, Vec<Index>)| {
        let mean_ns = context.gpu_ns(&kernels) / kernels.len() as i64;
        Candidate {
            message: format!(
                "{} would take about {} instead of {}. {}",
                context.kernel(kernels[0]).map_or("A kernel", |kernel| &kernel.short_name),
                units::duration((mean_ns as f64 * cause.remains) as i64),
                units::duration(mean_ns),
                cause.message
            ),
            remedy: match context.kernel(kernels[0]).and_then(|kernel| kernel.library) {
                Some(library) if library != Library::Triton => {
                    format!(
                        "The kernel is from {}, so change what it is given: the layout, alignment, size or type of its data.",
                        library.as_str()
                    )
                }
                _ => cause.remedy,
            },
            place: context.place_of_work(&kernels),
            evidence: context.work_times(&kernels),
            edit: Box::new(move |timing: &mut Timing| {
                kernels.iter().for_each(|&kernel| timing.work[kernel as usize].scale(cause.remains))
            }),
        }
    };
    found.into_iter().take(KERNELS_TRIED).map(candidate).collect()
}
