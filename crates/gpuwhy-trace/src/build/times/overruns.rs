//! A kernel whose end was recorded wrongly, so that it seems to run on while later ones of its stream come and go.
//! It would count as busy time for all that while.

use rustc_hash::FxHashMap;

use super::thresholds::*;
use crate::build::TraceBuilder;
use crate::format::WorkKind;
use crate::model::{Trace, Work};

/// One overrun hides those that begin during it, so the search is repeated.
const MOST_ROUNDS: usize = 8;

/// A kernel that outlasts later ones.
struct Suspect {
    outlasted: u32,
    next_start_ns: i64,
}

/// The work is sorted. Returns whether any was changed.
pub(in crate::build) fn mend(builder: &mut TraceBuilder) -> bool {
    let trace = &mut builder.trace;
    // Vulkan orders nothing on a queue that the program does not order itself.
    if trace.call_details.iter().any(|call| call.traits.is_vulkan) {
        return false;
    }
    let mut count = 0;
    for _ in 0..MOST_ROUNDS {
        let found = overruns(trace);
        if found.is_empty() {
            break;
        }
        count += found.len() as u64;
        found.into_iter().for_each(|(index, duration_ns)| trace.work.0[index].duration_ns = duration_ns);
    }
    if count > 0 {
        let message = "kernels that run over later ones on their stream, which cannot be true, and were given their \
            usual duration or ended at the next kernel: {count}";
        builder.note("overrunning_kernels", count, message);
    }
    count > 0
}

pub(in crate::build) fn any(trace: &Trace) -> bool {
    !overruns(trace).is_empty()
}

/// The place of each overrun, and its likely duration.
fn overruns(trace: &Trace) -> Vec<(usize, i64)> {
    let (work, (suspects, kernels)) = (trace.work.as_slice(), suspects(trace));
    let mut peers: FxHashMap<_, Vec<i64>> = suspects.keys().map(|&index| (work[index].detail, Vec::new())).collect();
    for (index, launch) in work.iter().enumerate().take_while(|_| !suspects.is_empty()) {
        if let Some(durations) = peers.get_mut(&launch.detail).filter(|_| !suspects.contains_key(&index)) {
            durations.push(launch.duration_ns);
        }
    }
    peers.values_mut().for_each(|durations| durations.sort_unstable());

    let mut in_stream = vec![0; kernels.len()];
    suspects.keys().for_each(|&index| in_stream[work[index].stream.index()] += 1);
    let is_rare =
        |stream: usize| in_stream[stream] <= OVERRUNS_IN_ANY_STREAM.max(kernels[stream] / KERNELS_FOR_EACH_OVERRUN);
    let likely = |(&index, suspect): (&usize, &Suspect)| {
        let (kernel, durations) = (&work[index], &peers[&work[index].detail]);
        let usual_ns = durations.get(durations.len() / 2).copied();
        let is_false = usual_ns.map_or(suspect.outlasted >= OUTLASTED_BY_A_LONE_KERNEL, |usual_ns| {
            let shows =
                |&(outlasted, factor)| suspect.outlasted >= outlasted && kernel.duration_ns / factor >= usual_ns;
            OVERRUN_EVIDENCE.iter().any(shows)
        });
        let duration_ns = usual_ns.unwrap_or(i64::MAX).min(suspect.next_start_ns - kernel.start_ns);
        (is_false && is_rare(kernel.stream.index())).then_some((index, duration_ns))
    };
    suspects.iter().filter_map(likely).collect()
}

/// By their place, and the number of kernels on each stream.
fn suspects(trace: &Trace) -> (FxHashMap<usize, Suspect>, Vec<usize>) {
    // A graph's branches run side by side under one stream's number.
    let is_ordered =
        Vec::from_iter(trace.details.iter().map(|detail| detail.kind == WorkKind::Kernel && detail.graph.is_none()));
    let (mut suspects, mut kernels) = (FxHashMap::default(), vec![0; trace.streams.len()]);
    let mut last_to_end: Vec<Option<(usize, &Work)>> = vec![None; trace.streams.len()];
    for (index, kernel) in trace.work.iter().enumerate().filter(|(_, work)| is_ordered[work.detail.index()]) {
        kernels[kernel.stream.index()] += 1;
        match &mut last_to_end[kernel.stream.index()] {
            Some((place, earlier)) if kernel.end_ns() < earlier.end_ns() => {
                // Where a tool names no graph, its nodes still share their launch.
                if kernel.correlation == 0 || kernel.correlation != earlier.correlation {
                    let new = Suspect { outlasted: 0, next_start_ns: kernel.start_ns };
                    suspects.entry(*place).or_insert(new).outlasted += 1;
                }
            }
            last => *last = Some((index, kernel)),
        }
    }
    (suspects, kernels)
}
