//! Puts a stretch's calls and work into the graph's order, and links the host's calls to each other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gpuwhy_trace::format::CallClass;
use gpuwhy_trace::{Call, Id, Sync, Thread, Trace, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::*;
use super::joint::calls_after_host_collectives;
use super::semaphores::Submitted;
use super::shared_sms::SharedSms;
use crate::base::thresholds::replay::HANDOVER_NS;
use crate::collectives::Matched;
use crate::steps::window::Window;

/// A graph whose nodes have yet to learn what they wait for.
pub(super) fn lay_out<'a>(trace: &'a Trace, window: &Window, matched: Option<&Matched>) -> Graph<'a> {
    let ((start_ns, end_ns), peers) = (window.bounds_ns(), &window.peer_threads());
    let first_call = trace.calls.partition_point(|call| call.start_ns < start_ns);
    let calls = trace.calls.partition_point(|call| call.start_ns <= end_ns) - first_call;
    let (effects, callback_waits, submitted, origins_ns, joint, sms) = Default::default();
    let mut graph = Graph {
        trace,
        start_ns,
        first_call,
        calls: Vec::new(),
        work: Vec::new(),
        effects,
        callback_waits,
        submitted,
        origins_ns,
        joint,
        sms,
    };
    let ((work, ends), nodes) =
        rayon::join(|| place_work(&graph, calls, end_ns), || link_threads(&graph, calls, peers));
    (graph.work, graph.calls) = (work, nodes);
    for (node, &[first, end]) in graph.calls.iter_mut().zip(ends.as_chunks().0) {
        (node.first_work, node.work_count) = (first, end - first);
    }
    graph.origins_ns = origins_ns_of(&graph, window);
    for call in matched.map_or(Vec::new(), |matched| calls_after_host_collectives(&graph, matched)) {
        let node = &mut graph.calls[call as usize];
        node.after = node.previous.or(node.after);
    }
    note_effects(&mut graph);
    graph.sms = SharedSms::new(&graph);
    graph.submitted = Submitted::new(&graph);
    graph
}

/// The time before a process's trace begins is no work of its host.
fn origins_ns_of(graph: &Graph, window: &Window) -> Vec<i64> {
    let mut origins_ns = vec![i64::MAX; graph.trace.processes.len()];
    let first_calls = (0..graph.calls.len() as Index).filter(|&call| graph.calls[call as usize].after.is_none());
    let of_calls = first_calls.map(|call| (graph.process_of_call(call), graph.call(call).start_ns));
    for (process, time_ns) in of_calls.chain(window.parts.iter().map(|part| (part.process, part.start_ns))) {
        origins_ns[process.index()] = origins_ns[process.index()].min(time_ns);
    }
    origins_ns
}

/// A counting sort into two buckets a call: the work with no launch that goes before it, and its own. Returns
/// the work, and where each bucket ends.
fn place_work(graph: &Graph, calls: usize, end_ns: i64) -> (Vec<WorkNode>, Vec<Index>) {
    let trace = graph.trace;
    let calls = &trace.calls.as_slice()[graph.first_call..graph.first_call + calls];
    let index_of = |call: Id<Call>| call.index().checked_sub(graph.first_call).filter(|&index| index < calls.len());
    let mut next_on_stream = vec![calls.len(); trace.streams.len()];
    let mut bucket = |work: &Work| match work.call.map(|call| (call, index_of(call))) {
        Some((_, Some(call))) => {
            next_on_stream[work.stream.index()] = call;
            Some(2 * call as Index + 1)
        }
        _ if work.end_ns() < graph.start_ns => None,
        Some((call, None)) => (call.index() < graph.first_call).then_some(0),
        None => (work.start_ns <= end_ns).then(|| {
            let next_call = calls.partition_point(|call| call.start_ns <= work.start_ns);
            2 * next_call.min(next_on_stream[work.stream.index()]) as Index
        }),
    };
    let members: Vec<(Id<Work>, Index)> =
        trace.work.with_ids().rev().filter_map(|(id, work)| Some((id, bucket(work)?))).collect();
    let mut starts = vec![0 as Index; 2 * calls.len() + 2];
    members.iter().for_each(|(_, bucket)| starts[*bucket as usize + 1] += 1);
    (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
    let node = |id, call| WorkNode {
        id,
        call,
        bound: Bound::Launch,
        blocker: None,
        inferred: None,
        resource: None,
        obeys_events: true,
        had_room: false,
    };
    let mut work = vec![node(Id::new(0), None); members.len()];
    for &(id, bucket) in members.iter().rev() {
        let place = &mut starts[bucket as usize];
        work[*place as usize] = node(id, (bucket % 2 == 1).then_some(bucket / 2));
        *place += 1;
    }
    (work, starts)
}

/// `peers` are threads that make steps side by side.
///
/// A trace does not show one thread waking another. So after a silence, a call follows whichever call of its
/// process ended last: the autograd thread follows the forward pass, and the main thread follows the autograd one.
fn link_threads(graph: &Graph, calls: usize, peers: &FxHashSet<Id<Thread>>) -> Vec<CallNode> {
    let trace = graph.trace;
    let mut last_on_thread: Vec<Option<Index>> = vec![None; trace.threads.len()];
    let mut last_ended: Vec<Option<Index>> = vec![None; trace.processes.len()];
    let mut running: BinaryHeap<Reverse<(i64, Index)>> = BinaryHeap::new();
    let process_of = |graph: &Graph, call| trace.threads[graph.call(call).thread].process.index();
    let link = |index: Index| {
        let call = graph.call(index);
        while let Some(&Reverse((_, ended))) = running.peek().filter(|Reverse((end_ns, _))| *end_ns <= call.start_ns) {
            running.pop();
            last_ended[process_of(graph, ended)] = Some(ended);
        }
        let previous = last_on_thread[call.thread.index()];
        let silence_ns = previous.map_or(i64::MAX, |previous| call.start_ns - graph.call(previous).end_ns());
        let is_nested = silence_ns < 0 && silence_ns + call.duration_ns <= 0;
        let ended_since =
            |other: &Index| previous.is_none_or(|previous| graph.call(*other).end_ns() > graph.call(previous).end_ns());
        let may_have_waited = silence_ns >= HANDOVER_NS && (previous.is_none() || !peers.contains(&call.thread));
        let handed_over = last_ended[process_of(graph, index)].filter(|other| may_have_waited && ended_since(other));
        // A watchdog that polls an event hands nothing over.
        if !is_nested && !matches!(graph.class(index), CallClass::Query | CallClass::HostFunction | CallClass::Other) {
            running.push(Reverse((call.end_ns(), index)));
        }
        if !is_nested {
            last_on_thread[call.thread.index()] = Some(index);
        }
        CallNode {
            previous,
            after: handed_over.or(previous),
            is_nested,
            awaited: None,
            first_work: 0,
            work_count: 0,
            stream: None,
        }
    };
    (0..calls as Index).map(link).collect()
}

fn note_effects(graph: &mut Graph) {
    let trace = graph.trace;
    // Some tools name a record's stream only in the wait that refers to it.
    let mut streams_of_records: FxHashMap<_, _> =
        trace.syncs.iter().filter_map(|sync| sync.record.zip(sync.record_stream)).collect();
    let mut effects = Vec::new();
    for syncs in trace.syncs.chunk_by(|one, next| one.call == next.call) {
        let Some(index) = graph.index_of(syncs[0].call) else { continue };
        let is_awaited = streams_of_records.contains_key(&syncs[0].call);
        let effect = |sync: &Sync| match (sync.class, sync.stream?, sync.record, sync.record_stream) {
            (CallClass::EventRecord, stream, ..) => is_awaited.then_some(Effect::Record(stream)),
            (CallClass::StreamWait, stream, Some(record), _) => Some(Effect::StreamWait { stream, record }),
            (CallClass::StreamWait, stream, None, Some(other)) => Some(Effect::StreamWaitFor { stream, other }),
            _ => None,
        };
        effects.extend(syncs.iter().filter_map(effect).map(|effect| (index, effect)));
        if syncs.iter().any(|sync| sync.class == CallClass::EventRecord && sync.stream.is_some()) {
            streams_of_records.remove(&syncs[0].call);
        }
    }
    let unnamed = streams_of_records.into_iter();
    effects.extend(unnamed.filter_map(|(record, stream)| Some((graph.index_of(record)?, Effect::Record(stream)))));
    for index in 0..graph.calls.len() as Index {
        let detail = graph.call_detail(index);
        if detail.class == CallClass::HostFunction && !detail.captured {
            effects.extend(detail.stream.map(|stream| (index, Effect::HostFunction(stream))));
        }
        if detail.class == CallClass::GraphLaunch {
            let first_node = graph.work_of(index).next().map(|work| graph.event(work).stream);
            graph.calls[index as usize].stream = detail.stream.or(first_node);
        }
    }
    effects.sort_by_key(|(call, _)| *call);
    graph.effects = effects;
}
