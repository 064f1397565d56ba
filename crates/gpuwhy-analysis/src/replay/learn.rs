//! Learns the graph's delays by stepping through the trace with its real times.
//!
//! Of all that an event waits for, the one that ended last held it back, and the delay after it is measured. The
//! others get the usual delay, or their slack if that is less. A recorded dependency that the times contradict is
//! dropped, and a long delay is put down to whatever ended just before it, or else kept as unexplained.

use std::cell::OnceCell;
use std::sync::Arc;

use gpuwhy_trace::format::{CallClass, Direction, MemoryKind, Migration, Vendor, WorkKind};
use gpuwhy_trace::{Id, Process, Stream};
use rustc_hash::FxHashMap;

use super::callback_waits::Callbacks;
use super::graph::*;
use super::host_functions::HostFunctions;
use super::joint;
use super::layout::lay_out;
use super::semaphores::{self, Semaphore};
use super::shared_sms::SharedSms;
use super::stream_order::{self, Mark, Resource, StreamOrder};
use crate::base::hardware;
use crate::base::thresholds::replay::{
    CLOCK_SKEW_NS, FULL_QUEUE, INLINE_COPY_BYTES, LONGEST_LAG_NS, LONGEST_LOADING_NS, LONGEST_SEMAPHORE_LAG_NS,
    STAGING_NS, USUAL_CALL_NS, USUAL_LAUNCH_LAG_NS, USUAL_QUEUE_LAG_NS, USUAL_SEMAPHORE_LAG_NS,
};
use crate::collectives::Matched;
use crate::index::host::may_load_module;
use crate::index::scope::Scope;
use crate::steps::window::Window;

/// Each process's work in order of end.
fn by_end(graph: &Graph) -> Vec<Vec<Index>> {
    let mut processes = vec![Vec::new(); graph.trace.processes.len()];
    for work in graph.work_by_start().filter(|&work| graph.detail(work).migration == Migration::None) {
        processes[graph.trace.streams[graph.event(work).stream].process.index()].push(work);
    }
    for list in &mut processes {
        // A stable sort, since it is linear on a list that is nearly in order.
        list.sort_by_key(|&work| (graph.event(work).end_ns(), work));
    }
    processes
}

type ProcessDevice = (Id<Process>, Option<u32>);

struct Learner<'a> {
    graph: Graph<'a>,
    timing: Timing,
    stream_order: StreamOrder<'a>,
    /// How many of the graph's effects have been applied.
    applied: usize,
    host_functions: HostFunctions,
    callbacks: Callbacks,
    /// Needed only where a wait has to be inferred.
    by_end: OnceCell<Vec<Vec<Index>>>,
    /// How much of each process's work has been learnt.
    launched: Vec<usize>,
    /// A stream of each process on each of its devices, and on no particular one where it has only one.
    any_stream: FxHashMap<ProcessDevice, Option<Id<Stream>>>,
    resources: Vec<Option<Option<Resource>>>,
    sm_counts: Vec<Option<u64>>,
    sms: SharedSms,
}

pub(super) fn learn<'a>(scope: &Scope<'a>, window: &Window, matched: Option<Arc<Matched>>) -> (Graph<'a>, Timing) {
    let trace = scope.trace;
    let graph = lay_out(trace, window, matched.as_deref());
    let mut any_stream = FxHashMap::default();
    for (id, stream) in trace.streams.with_ids() {
        any_stream.insert((stream.process, Some(stream.device_number)), Some(id));
        let only: &mut Option<Id<Stream>> = any_stream.entry((stream.process, None)).or_insert(Some(id));
        only.take_if(|only| trace.streams[*only].device_number != stream.device_number);
    }
    let mut learner = Learner {
        timing: Timing {
            calls: Vec::with_capacity(graph.calls.len()),
            work: Vec::with_capacity(graph.work.len()),
            ..Timing::default()
        },
        stream_order: StreamOrder::new(trace),
        applied: 0,
        host_functions: HostFunctions::default(),
        callbacks: Callbacks::default(),
        resources: vec![None; trace.details.len()],
        sm_counts: trace.devices.iter().map(hardware::sm_count).collect(),
        sms: graph.sms.clone(),
        graph,
        by_end: OnceCell::new(),
        launched: vec![0; trace.processes.len()],
        any_stream,
    };
    for call in 0..learner.graph.calls.len() as Index {
        learner.work_without_launch(learner.graph.calls[call as usize].first_work);
        learner.call(call);
    }
    learner.work_without_launch(learner.graph.work.len() as Index);
    let Learner { mut graph, mut timing, callbacks, .. } = learner;
    matched.into_iter().for_each(|matched| joint::join(&mut graph, &mut timing, matched));
    callbacks.settle(scope.indexes.host(), &mut graph, &mut timing);
    (graph, timing)
}

/// Where a piece of work comes from.
#[derive(Clone, Copy)]
struct Launch {
    /// When the part of the call that does not wait began, and how long that is.
    start_ns: i64,
    own_ns: i64,
    end_ns: i64,
    /// What was in the stream that a graph was launched on.
    entry: Mark,
    is_first: bool,
    /// The call waits for this work.
    blocks: bool,
}

impl Learner<'_> {
    fn mark(&self, work: Index) -> Mark {
        Mark { time_ns: self.graph.event(work).end_ns(), work: Some(work) }
    }

    /// Of the work learnt so far, the last to end by `time_ns`; and how much had ended by then.
    fn last_ended(&self, process: Id<Process>, time_ns: i64) -> (Mark, usize) {
        let by_end = &self.by_end.get_or_init(|| by_end(&self.graph))[process.index()];
        let ended = by_end.partition_point(|&work| self.graph.event(work).end_ns() <= time_ns);
        let known = by_end[..ended].iter().rev().take(16).find(|&&work| (work as usize) < self.timing.work.len());
        (known.map_or(Mark::NONE, |&work| self.mark(work)), ended)
    }

    fn work_without_launch(&mut self, until: Index) {
        (self.timing.work.len() as Index..until).for_each(|work| self.work(work, None));
    }

    fn call(&mut self, index: Index) {
        let (call, node) = (self.graph.call(index), self.graph.calls[index as usize]);
        self.callbacks.reach(&self.graph, index);
        while let Some(&(_, effect)) = self.graph.effects.get(self.applied).filter(|next| next.0 == index) {
            self.applied += 1;
            if let Effect::HostFunction(stream) = effect {
                self.callbacks.launch(&self.graph, stream, self.stream_order.ready(stream).work);
            }
            self.host_functions.follow(index, self.graph.call_id(index), call.start_ns, effect, &self.stream_order);
            self.stream_order.apply(self.graph.call_id(index), effect);
        }
        let (wait, awaited) = if node.is_nested { (Wait::None, Mark::NONE) } else { self.wait_of(index) };
        let has_blocked = awaited.time_ns > call.start_ns;
        let own_ns = if has_blocked { call.duration_ns.min(USUAL_CALL_NS) } else { call.duration_ns };
        let slack_ns = call.end_ns() - awaited.time_ns;
        // What a free or a module's loading does after waiting is its own work, and stays with nothing to wait for.
        let own_ns = if has_blocked && matches!(wait, Wait::Device(_)) && !self.graph.class(index).is_sync() {
            slack_ns.clamp(own_ns, call.duration_ns)
        } else {
            own_ns
        };
        let tail_ns = if has_blocked { slack_ns } else { own_ns.min(slack_ns) };
        self.graph.calls[index as usize].awaited = awaited.work.filter(|_| has_blocked);
        self.timing.calls.push(CallTiming {
            gap_ns: call.start_ns - self.graph.gap_start_ns(index),
            own_ns,
            tail_ns,
            wait,
        });

        let blocks = wait == Wait::OwnWork;
        let (start_ns, own_ns) =
            if blocks { (call.start_ns, call.duration_ns) } else { (call.end_ns() - own_ns, own_ns) };
        let first_work = self.graph.work_of(index).next();
        // A graph's nodes run on streams of the driver's choosing, after what its own stream holds.
        let follows_host = node
            .stream
            .zip(first_work)
            .is_some_and(|(stream, work)| self.settle_before(stream, self.graph.event(work).start_ns, call.end_ns()));
        let entry = node.stream.map_or(Mark::NONE, |stream| self.stream_order.ready(stream));
        for work in self.graph.work_of(index) {
            let is_first = work == node.first_work;
            self.work(work, Some(Launch { start_ns, own_ns, end_ns: call.end_ns(), entry, is_first, blocks }));
            if follows_host && is_first {
                self.graph.work[work as usize].bound = Bound::HostFunction;
            }
            if let Some(stream) = node.stream.filter(|&stream| stream != self.graph.event(work).stream) {
                self.stream_order.add(stream, self.mark(work));
            }
        }
    }

    /// Settles the host function in the way of work that began at `start_ns`, and says whether it held the work back.
    #[inline]
    fn settle_before(&mut self, stream: Id<Stream>, start_ns: i64, launched_ns: i64) -> bool {
        let Some(function) = self.host_functions.in_stream(stream) else { return false };
        let ready_ns = self.stream_order.ready(stream).max(self.stream_order.default_stream_rule(stream)).time_ns;
        self.settle(function, ready_ns.max(launched_ns), start_ns)
    }

    fn settle(&mut self, function: Index, ready_ns: i64, seen_ns: i64) -> bool {
        let duration_ns = self.host_functions.settle(function, ready_ns, seen_ns, &mut self.stream_order);
        self.timing.host_functions.extend(duration_ns.map(|duration_ns| (function, duration_ns)));
        duration_ns.is_some()
    }

    /// What a call waits for, and when that ended.
    fn wait_of(&mut self, index: Index) -> (Wait, Mark) {
        let (trace, call, detail) = (self.graph.trace, self.graph.call(index), self.graph.call_detail(index));
        let process = trace.threads[call.thread].process;
        if let Some(fence) = self.fence_of(index) {
            return fence;
        }
        let on_device = |number| self.any_stream.get(&(process, number)).copied().flatten().map(Wait::Device);
        if detail.traits.loads_code || may_load_module(detail, call.duration_ns) {
            let own_device = self.graph.work_of(index).next().map(|work| Wait::Device(self.graph.event(work).stream));
            if let Some(loading) =
                own_device.or_else(|| on_device(detail.device_number)).and_then(|it| self.loading(index, it))
            {
                return loading;
            }
        }
        let sync = || trace.sync_of(self.graph.call_id(index));
        let recorded = match detail.class {
            _ if detail.captured => None,
            CallClass::DeviceSync => on_device(detail.device_number.or(sync().and_then(|sync| sync.device_number))),
            CallClass::Free => on_device(detail.device_number),
            CallClass::StreamSync => detail.stream.or(sync().and_then(|sync| sync.stream)).map(Wait::Stream),
            CallClass::EventSync => sync().and_then(|sync| sync.record_stream.and(sync.record)).map(Wait::Event),
            _ => None,
        };
        let is_sync = detail.class.is_sync();
        if let Some(wait) = recorded
            && let Some(function) = self.host_functions.awaited_by(wait, &self.stream_order)
        {
            // A free does work of its own after waiting, so its return says nothing.
            let ready_ns =
                if is_sync { self.stream_order.awaited(wait).time_ns.max(call.start_ns) } else { call.end_ns() };
            self.settle(function, ready_ns, call.end_ns());
        }
        let recorded = recorded.map(|wait| (wait, self.stream_order.awaited(wait)));
        match recorded.filter(|(_, awaited)| awaited.time_ns <= call.end_ns() + CLOCK_SKEW_NS) {
            Some((wait, awaited))
                if !is_sync || call.end_ns() - awaited.time_ns.max(call.start_ns) <= LONGEST_LAG_NS =>
            {
                (wait, awaited)
            }
            recorded => {
                let inferred = self.own_copy(index).or_else(|| self.inferred_wait(index, process, is_sync));
                let is_later =
                    |inferred: &(Wait, Mark)| recorded.is_none_or(|recorded| inferred.1.time_ns > recorded.1.time_ns);
                inferred.filter(is_later).or(recorded).unwrap_or((Wait::None, Mark::NONE))
            }
        }
    }

    /// A module is loaded only onto an idle GPU, so that call returns just after the work before it has ended.
    fn loading(&self, index: Index, device: Wait) -> Option<(Wait, Mark)> {
        let (call, awaited) = (self.graph.call(index), self.stream_order.awaited(device));
        let longest_ns = (awaited.time_ns - call.start_ns).min(LONGEST_LOADING_NS);
        (0..=longest_ns).contains(&(call.end_ns() - awaited.time_ns)).then_some((device, awaited))
    }

    /// A graphics API's wait names its submissions, so nothing has to be inferred.
    fn fence_of(&self, index: Index) -> Option<(Wait, Mark)> {
        let graph = &self.graph;
        graph.seen_by(index).next().filter(|_| graph.class(index) == CallClass::EventSync)?;
        let work = graph.seen_by(index).flat_map(|seen| graph.submitted.done(seen));
        let last = work.filter(|&&work| (work as usize) < self.timing.work.len()).map(|&work| self.mark(work)).max();
        let last = last.filter(|last| last.time_ns <= graph.call(index).end_ns() + CLOCK_SKEW_NS).unwrap_or_default();
        Some((last.work.map_or(Wait::None, Wait::Work), last))
    }

    /// The semaphore that held the work back gets all the delay after it. One that guards only a late stage of the
    /// pipeline does not hold back the start, and is dropped.
    fn semaphores(&mut self, index: Index, launch: Option<Launch>) {
        let (all, event) = (&self.graph.submitted.semaphores, self.graph.event(index));
        let own = &all[semaphores::of_waiter(all, index)];
        let Some(last) = own.iter().map(|one| self.mark(one.awaited)).max() else { return };
        let launched_ns = launch.map_or(Mark::NONE.time_ns, |launch| launch.end_ns);
        let has_held = last.time_ns >= self.stream_order.tail(event.stream).time_ns.max(launched_ns);
        for &one in own {
            let end = self.mark(one.awaited);
            let slack_ns = event.start_ns - USUAL_QUEUE_LAG_NS - end.time_ns;
            let lag_ns = match has_held && end == last {
                true => slack_ns.min(LONGEST_SEMAPHORE_LAG_NS),
                false => (slack_ns / 2).min(USUAL_SEMAPHORE_LAG_NS).min(slack_ns),
            };
            if slack_ns >= -CLOCK_SKEW_NS {
                self.stream_order.hold(event.stream, Mark { time_ns: end.time_ns + lag_ns, ..end });
                self.timing.semaphores.push(Semaphore { lag_ns, ..one });
            }
        }
    }

    fn own_copy(&self, index: Index) -> Option<(Wait, Mark)> {
        let (call, class) = (self.graph.call(index), self.graph.class(index));
        let work = self
            .graph
            .work_of(index)
            .next_back()
            .filter(|_| matches!(class, CallClass::Copy | CallClass::CopyAsync))?;
        let (event, detail) = (self.graph.event(work), self.graph.detail(work));
        let may_block = |memory| class == CallClass::Copy || memory != MemoryKind::Pinned;
        let early_ns = match detail.direction {
            Direction::HostToDevice if detail.source_memory == MemoryKind::Pinned && class == CallClass::Copy => {
                CLOCK_SKEW_NS
            }
            Direction::HostToDevice
                if may_block(detail.source_memory) && detail.bytes.is_none_or(|bytes| bytes > INLINE_COPY_BYTES) =>
            {
                STAGING_NS
            }
            Direction::DeviceToHost if may_block(detail.destination_memory) => CLOCK_SKEW_NS,
            _ => return None,
        };
        let began_in_call = event.start_ns <= call.end_ns() + CLOCK_SKEW_NS;
        (began_in_call && event.end_ns() <= call.end_ns() + early_ns).then(|| (Wait::OwnWork, self.mark(work)))
    }

    fn inferred_wait(&self, index: Index, process: Id<Process>, is_sync: bool) -> Option<(Wait, Mark)> {
        let call = self.graph.call(index);
        if !is_sync && call.duration_ns <= LONGEST_LAG_NS / 2 {
            return None;
        }
        let (last, ended) = self.last_ended(process, call.end_ns());
        let is_queue_full = self.launched[process.index()] >= ended + FULL_QUEUE;
        let submits = !self.graph.work_of(index).is_empty()
            || matches!(self.graph.class(index), CallClass::EventRecord | CallClass::StreamWait);
        (last.time_ns > call.start_ns && (is_sync || (submits && is_queue_full)))
            .then_some((Wait::Work(last.work?), last))
    }

    fn work(&mut self, index: Index, launch: Option<Launch>) {
        self.semaphores(index, launch);
        let (trace, event) = (self.graph.trace, self.graph.event(index));
        let (stream, start_ns) =
            (&trace.streams[event.stream], self.dependent_start_ns(index).unwrap_or(event.start_ns));
        // A call that blocks for its copy returns after it, so there the call's start counts.
        let handed_ns = launch.map_or(start_ns, |launch| if launch.blocks { launch.start_ns } else { launch.end_ns });
        let follows_host = self.settle_before(event.stream, start_ns, handed_ns);
        let is_migration = self.graph.detail(index).migration != Migration::None;
        let holds = |mark: Mark| mark.time_ns <= start_ns + CLOCK_SKEW_NS / 10;
        let kept = |mark: Mark| if holds(mark) { mark } else { Mark::NONE };
        let sm_count = self.sm_counts[stream.device.index()];
        let resource = *self.resources[event.detail.index()]
            .get_or_insert_with(|| stream_order::resource_of(&trace.details[event.detail], sm_count));
        let in_use = resource.map_or(Mark::NONE, |resource| *self.stream_order.resource(event.stream, resource));
        let entry = launch.map_or(Mark::NONE, |launch| launch.entry);
        let (events, default_rule) =
            (self.stream_order.events(event.stream), self.stream_order.default_stream_rule(event.stream));
        let obeys_events = holds(events.max(default_rule).max(entry));
        let obeyed = |mark| if obeys_events { mark } else { Mark::NONE };

        // Where two ended together, the first named gets the blame.
        let causes = [
            (self.stream_order.tail(event.stream).max(obeyed(entry)), Bound::Stream),
            (obeyed(events), Bound::Event),
            (obeyed(default_rule), Bound::DefaultStream),
            (kept(in_use), if resource == Some(Resource::Sms) { Bound::OtherStream } else { Bound::Channel }),
        ];
        let (mut queued, mut bound) = causes
            .into_iter()
            .reduce(|last, next| if next.0.time_ns > last.0.time_ns { next } else { last })
            .unwrap_or(causes[0]);
        let submit_ns = launch.map(|launch| self.submit_offset_ns(index, launch, queued));
        let launched_ns =
            launch.zip(submit_ns).map_or(Mark::NONE.time_ns, |(launch, submit_ns)| launch.start_ns + submit_ns);
        let mut inferred = None;
        let is_graph_node = launch.is_some_and(|launch| !launch.is_first);
        let is_staging = launch.is_some_and(|launch| launch.blocks);
        let allowed_ns = if is_graph_node { 2 * USUAL_QUEUE_LAG_NS } else { LONGEST_LAG_NS };
        let is_late = |allowed_ns| start_ns - queued.time_ns.max(launched_ns) > allowed_ns;
        let follows_host_node = is_late(LONGEST_LAG_NS) && trace.has_host_nodes(event);
        if is_late(allowed_ns) && !is_migration {
            let (last, _) = self.last_ended(stream.process, start_ns);
            // With no calls to go by, the host is taken to keep its distance from the GPU, as it does on one stream.
            let is_near = start_ns - last.time_ns <= LONGEST_LAG_NS || trace.calls.is_empty();
            if last.time_ns > queued.time_ns.max(launched_ns) && is_near {
                (queued, bound, inferred) =
                    (last, if is_graph_node { Bound::Stream } else { Bound::OtherStream }, last.work);
            }
        }

        let follows_host_node = follows_host_node && inferred.is_none();
        let (after_queue_ns, after_launch_ns) = (start_ns - queued.time_ns, start_ns - launched_ns);
        let is_queued = match launch {
            Some(_) => after_queue_ns - USUAL_QUEUE_LAG_NS <= after_launch_ns - USUAL_LAUNCH_LAG_NS,
            // With no launch to go by, work follows the work before it, or else the start of the stretch.
            None => queued.work.is_some() && !is_migration,
        };
        let lag_ns =
            if is_queued { after_queue_ns } else { launch.map_or(start_ns - self.graph.start_ns, |_| after_launch_ns) };
        let is_explained = launch.is_none() || is_staging || follows_host_node;
        let unexplained_ns = if is_explained { 0 } else { (lag_ns - LONGEST_LAG_NS).max(0) };
        let lag = |is_last: bool, usual_ns: i64, slack_ns: i64| {
            if is_last { lag_ns - unexplained_ns } else { usual_ns.min(slack_ns - unexplained_ns) }
        };
        self.timing.work.push(WorkTiming {
            duration_ns: event.end_ns() - start_ns,
            submit_ns: submit_ns.unwrap_or(0),
            launch_lag_ns: if is_queued && launch.is_none() {
                Mark::NONE.time_ns
            } else {
                lag(!is_queued, USUAL_LAUNCH_LAG_NS, after_launch_ns)
            },
            queue_lag_ns: lag(is_queued, USUAL_QUEUE_LAG_NS, after_queue_ns),
            unexplained_ns,
            placement: Placement::AsTraced,
            is_removed: false,
        });
        let (bound, blocker) = if is_queued { (bound, queued.work) } else { (Bound::Launch, None) };
        let bound = if follows_host || follows_host_node { Bound::HostFunction } else { bound };
        let (resource, had_room) =
            (resource.filter(|_| holds(in_use)), self.sms.had_room(&self.graph, index, start_ns));
        let node = &mut self.graph.work[index as usize];
        *node = WorkNode { bound, blocker, inferred, resource, obeys_events, had_room, ..*node };
        if !is_migration {
            let end = self.mark(index);
            self.stream_order.add(event.stream, end);
            self.graph.work[index as usize]
                .resource
                .into_iter()
                .for_each(|resource| *self.stream_order.resource(event.stream, resource) = end);
            self.launched[stream.process.index()] += 1;
        }
    }

    /// A programmatic dependent launch starts a kernel while the one before it in the stream still runs, and the kernel
    /// then waits inside itself. So only its time after that one's end is its own.
    fn dependent_start_ns(&self, index: Index) -> Option<i64> {
        let (graph, event) = (&self.graph, self.graph.event(index));
        let before = self.stream_order.tail(event.stream);
        (event.start_ns < before.time_ns && before.time_ns <= event.end_ns()).then_some(())?;
        let device = &graph.trace.devices[graph.trace.streams[event.stream].device];
        let can_overlap = device.vendor != Some(Vendor::Amd)
            && hardware::nvidia_sm(device).is_none_or(|sm| sm >= 90)
            && graph.trace.queues.kind(event.stream).is_none();
        let are_kernels = [index, before.work?].iter().all(|&work| graph.detail(work).kind == WorkKind::Kernel);
        (can_overlap && are_kernels).then_some(before.time_ns)
    }

    /// Work that starts inside its call was handed over by then. Work that had to queue may have been much sooner.
    fn submit_offset_ns(&self, index: Index, launch: Launch, queued: Mark) -> i64 {
        let start_ns = self.graph.event(index).start_ns;
        let latest_ns = (start_ns - launch.start_ns).clamp(0, launch.own_ns);
        let follows_closely = start_ns - queued.time_ns <= 2 * USUAL_QUEUE_LAG_NS;
        match launch {
            Launch { blocks: true, .. } if queued.time_ns > launch.start_ns => latest_ns.min(USUAL_CALL_NS),
            Launch { is_first: false, .. } if follows_closely || start_ns > launch.end_ns + LONGEST_LAG_NS => {
                latest_ns.min(self.timing.work[index as usize - 1].submit_ns)
            }
            _ => latest_ns,
        }
    }
}
