use std::collections::BTreeMap;

use gpuwhy_trace::format::Direction;
use rustc_hash::FxHashSet;

use super::Framework::{Any, CuPy, Jax, Native, PyTorch, Sglang, Vllm};
use super::small_copies::Runs;
use super::{Candidate, Context, Rule};
use crate::base::thresholds::findings::LONGEST_SMALL_READ_NS;
use crate::base::thresholds::replay::{INLINE_COPY_BYTES, LONGEST_DISPATCH_NS, USUAL_CALL_NS};
use crate::replay::graph::{Index, Timing, Wait};

pub const RULE: Rule = Rule {
    name: "blocking_sync",
    meaning: "The host waits for the GPU to finish, by a sync or by reading a small result, and the GPU then has \
        nothing to do until the host catches up. Removing one such wait often only moves the waiting to the next, \
        so the what-if removes all but each process's last, and keeps those just before a stall on the host. \
        It makes a run of such reads one copy.",
    find,
};

/// The last waits before the host's stalls. Without such a wait, a replay would hide the stall behind queued work, and
/// credit that to the wrong cause. It would also assume that the host does not need what it has just read.
fn before_stalls(context: &Context) -> FxHashSet<Index> {
    let (analysis, graph, gaps) = (context.analysis, context.graph, context.analysis.host_gaps());
    let (mut waits, mut has_read, mut stalled) = (Vec::new(), false, FxHashSet::default());
    let mut was_wait = false;
    for call in analysis.calls() {
        let portions = gaps.portions(call);
        let works_on_it = has_read && was_wait && analysis.baseline.calls[call as usize].gap_ns >= LONGEST_DISPATCH_NS;
        if works_on_it || (analysis.is_long_gap(call) && portions.iter().any(|portion| portion.activity.is_cause())) {
            stalled.extend(waits.drain(..));
        }
        let reads = graph.work_of(call).any(|work| graph.detail(work).direction == Direction::DeviceToHost);
        let is_wait = reads || context.is_sync(call);
        if is_wait && !was_wait {
            (waits, has_read) = (Vec::new(), false);
        }
        waits.extend(is_wait.then_some(call));
        (has_read, was_wait) = (has_read || reads, is_wait);
    }
    stalled
}

fn find(context: &Context) -> Vec<Candidate> {
    let (graph, trace) = (context.graph, context.graph.trace);
    let is_small_read = |work: Index| {
        let (detail, is_short) = (graph.detail(work), graph.event(work).duration_ns <= LONGEST_SMALL_READ_NS);
        detail.direction == Direction::DeviceToHost && detail.bytes.map_or(is_short, |bytes| bytes <= INLINE_COPY_BYTES)
    };
    let (gaps, stalled) = (context.analysis.host_gaps(), before_stalls(context));
    let is_wait = |&call: &Index| {
        let waits = (context.is_sync(call) && !context.is_queue_call(call))
            || (context.waits_for_own_copy(call) && graph.work_of(call).all(is_small_read));
        waits && gaps.purpose(call).is_none() && !stalled.contains(&call)
    };
    let mut has_later = vec![false; trace.processes.len()];
    let is_not_last =
        |call: &Index| std::mem::replace(&mut has_later[trace.threads[graph.call(*call).thread].process.index()], true);
    let waits: Vec<Index> = context.analysis.calls().rev().filter(is_wait).filter(is_not_last).collect();
    let blocked: Vec<Index> =
        waits.iter().copied().filter(|&call| graph.calls[call as usize].awaited.is_some()).collect();
    let mut by_name: BTreeMap<&str, Vec<Index>> = BTreeMap::new();
    for &call in &blocked {
        let name = if context.is_sync(call) {
            &trace.texts[graph.call_detail(call).name]
        } else {
            "reading a value from the GPU"
        };
        by_name.entry(name).or_default().push(call);
    }
    let mut kinds: Vec<_> = by_name.into_iter().collect();
    kinds.sort_by_key(|(_, calls)| -calls.iter().map(|&call| graph.call(call).duration_ns).sum::<i64>());
    let Some((_, longest)) = kinds.first() else { return Vec::new() };
    let listed: Vec<_> =
        kinds.iter().map(|(name, calls)| format!("{name} {}", context.how_often(calls.len()))).collect();
    let together = if waits.len() > longest.len() && kinds.len() > 1 {
        " They mask each other, so the saving needs them all gone."
    } else {
        ""
    };
    let reads = Runs::of_blocking_reads(context);
    let (in_runs, read_once) = reads.as_ref().map_or(Default::default(), |reads| {
        let length = reads.mean_length();
        (
            format!(" It reads {length} values in a row, one by one."),
            "Copy them to the host together, and loop over that copy. ",
        )
    });
    let joined = reads.map(|reads| reads.joined(context));
    vec![Candidate {
        message: format!("The host waits for the GPU, which then goes idle: {}.{in_runs}{together}", listed.join(", ")),
        remedy: read_once.to_owned() + &context.remedy(&[
            (PyTorch, "Keep results on the GPU and read them rarely: .item(), .cpu(), print(tensor), a copy without non_blocking=True and torch.cuda.synchronize() all wait. torch.cuda.set_sync_debug_mode(\"warn\") shows each."),
            (Jax, "Keep results on the GPU and read them rarely: float(), print(), np.asarray() and block_until_ready() all wait."),
            (CuPy, "Keep results on the GPU and read them rarely: float(), .get(), print() and an `if` on an array all wait."),
            (Vllm, "Start vLLM with --async-scheduling, so that it prepares the next step while this one runs."),
            (Sglang, "Keep SGLang's overlap scheduler on, which --disable-overlap-schedule and some features switch off."),
            (Native, "Drop the sync, since a stream already orders its work; where the host needs a result, wait for an event of the previous iteration."),
            (Any, "Keep results on the GPU, and read them rarely or one step late."),
        ]),
        place: context.place(blocked.iter().copied()),
        evidence: context.call_times(&blocked),
        edit: Box::new(move |timing: &mut Timing| {
            for &call in &waits {
                let call = &mut timing.calls[call as usize];
                let own_ns = if call.wait == Wait::OwnWork { call.own_ns.min(USUAL_CALL_NS) } else { 0 };
                call.remove();
                call.own_ns = own_ns;
            }
            joined.iter().for_each(|join| join(timing));
        }),
    }]
}
