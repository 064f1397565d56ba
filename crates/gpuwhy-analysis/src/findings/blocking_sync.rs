use std::collections::BTreeMap;

use gpuwhy_trace::format::Direction;
use rustc_hash::FxHashSet;

use super::Framework::{Any, CuPy, Jax, Native, PyTorch, Sglang, Vllm};
use super::small_copies::Runs;
use super::{Candidate, Context, Evidence, Rule};
use crate::base::thresholds::findings::LONGEST_SMALL_READ_NS;
use crate::base::thresholds::replay::{INLINE_COPY_BYTES, LONGEST_DISPATCH_NS, USUAL_CALL_NS};
use crate::replay::callback_waits::Reason;
use crate::replay::graph::{Index, Timing, Wait};

pub const RULE: Rule = Rule {
    name: "blocking_sync",
    meaning: "The host waits for the GPU to finish, by a sync or by reading a small result, and the GPU then has \
        nothing to do until the host catches up. Removing one such wait often only moves the waiting to the next, \
        so the what-if removes all but each process's last, and keeps those just before a stall on the host. \
        It makes a run of such reads one copy.",
    find,
};

const READING: &str = "reading a value from the GPU";

/// The last waits before the host's stalls. Without such a wait, a replay would hide the stall behind queued work, and
/// credit that to the wrong cause. It would also assume that the host does not need what it has just read.
fn before_stalls(context: &Context) -> FxHashSet<Index> {
    let (analysis, graph, gaps) = (context.analysis, context.graph, context.analysis.host_gaps());
    let (mut waits, mut has_read, mut stalled) = (Vec::new(), false, FxHashSet::default());
    let (mut was_wait, mut reader) = (false, None);
    for call in analysis.calls() {
        let (portions, reason) = (gaps.portions(call), graph.wait_before(call).map(|wait| wait.reason));
        if context.awaits_result_before(call) {
            if reason != Some(Reason::AfterRead) {
                waits.clear();
            }
            waits.push(call);
            (has_read, was_wait) = (reason != Some(Reason::Result), true);
        }
        let works_on_it = has_read && was_wait && analysis.baseline.calls[call as usize].gap_ns >= LONGEST_DISPATCH_NS;
        if works_on_it || (analysis.is_long_gap(call) && portions.iter().any(|portion| portion.activity.is_cause())) {
            stalled.extend(waits.drain(..));
        }
        let reads = graph.work_of(call).any(|work| graph.detail(work).direction == Direction::DeviceToHost);
        // All that a framework's thread does for a read is part of that wait.
        let thread = graph.call(call).thread;
        reader = (reason == Some(Reason::BeforeRead) || reader == Some(thread)).then_some(thread);
        let is_wait = reads || context.is_sync(call) || reader.is_some();
        if is_wait && !was_wait {
            (waits, has_read) = (Vec::new(), false);
        }
        waits.extend(is_wait.then_some(call));
        (has_read, was_wait) = (has_read || reads, is_wait);
    }
    stalled
}

/// The waits before these calls, by what they are for. A read waits for its result, and then for the download.
fn without_call(context: &Context, calls: &[Index]) -> [(&'static str, Vec<Evidence>); 2] {
    let (mut reads, mut results, mut last) = (Vec::<Evidence>::new(), Vec::new(), None);
    for (call, wait) in calls.iter().filter_map(|&call| Some((call, context.graph.wait_before(call)?))) {
        let own = context.at_call(call, (wait.start_ns, wait.end_ns));
        let is_begun = last.replace(wait.reason) == Some(Reason::BeforeRead);
        match (wait.reason, reads.last_mut().filter(|_| is_begun)) {
            (Reason::AfterRead, Some(read)) => read.end_ns = own.end_ns,
            (Reason::AfterRead | Reason::BeforeRead, _) => reads.push(own),
            _ => results.push(own),
        }
    }
    [(READING, reads), ("waiting for a result", results)]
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
        let name = if context.is_sync(call) { &trace.texts[graph.call_detail(call).name] } else { READING };
        by_name.entry(name).or_default().push(call);
    }
    let mut kinds = Vec::from_iter(by_name.into_iter().map(|(name, calls)| (name, context.call_times(&calls))));
    let may_go = |call: &Index| context.awaits_result_before(*call) && !stalled.contains(call);
    let asleep = Vec::from_iter(context.analysis.calls().filter(may_go));
    let (mut evidence, without_call) = (context.call_times(&blocked), without_call(context, &asleep));
    evidence.extend(without_call.iter().flat_map(|(_, times)| times).cloned());
    kinds.extend(without_call.into_iter().filter(|(_, times)| !times.is_empty()));
    kinds.sort_by_key(|(_, times)| -times.iter().map(Evidence::length_ns).sum::<i64>());
    let Some((_, longest)) = kinds.first() else { return Vec::new() };
    let listed: Vec<_> =
        kinds.iter().map(|(name, times)| format!("{name} {}", context.how_often(times.len()))).collect();
    let together = if waits.len() + asleep.len() > longest.len() && kinds.len() > 1 {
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
    let stacks = asleep.iter().filter_map(|&call| graph.wait_before(call)?.stack);
    let place = context.place_of_waits(blocked.iter().copied(), stacks);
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
        place,
        evidence,
        edit: Box::new(move |timing: &mut Timing| {
            for &call in &waits {
                let call = &mut timing.calls[call as usize];
                let own_ns = if call.wait == Wait::OwnWork { call.own_ns.min(USUAL_CALL_NS) } else { 0 };
                call.remove();
                call.own_ns = own_ns;
            }
            timing.unawaited.extend(&asleep);
            joined.iter().for_each(|join| join(timing));
        }),
    }]
}
