//! Works out when everything would run, from the graph's dependencies and delays alone.

use gpuwhy_trace::format::{Migration, WorkKind};

use super::graph::*;
use super::joint::{ArrivalId, Site};
use super::joint_order::Turn;
use super::meetings::Meetings;
use super::shared_sms::SharedSms;
use super::stream_order::{Mark, Resource, StreamOrder};
use crate::base::thresholds::replay::LONGEST_LAG_NS;

#[derive(Default)]
pub struct Schedule {
    pub call_start_ns: Vec<i64>,
    pub call_end_ns: Vec<i64>,
    pub work_end_ns: Vec<i64>,
}

/// For a stream whose copies have been moved aside.
#[derive(Clone, Copy, Default)]
struct SideStream {
    /// When the batch of uploads in progress may begin, and when the next one may.
    gate_ns: Option<i64>,
    next_gate_ns: Option<i64>,
    /// What the stream held after the batch's last upload. Anything else there since has ended the batch.
    batch_end: Mark,
    /// On a graphics API's queue, so has a shader on any other.
    shaders_before: usize,
    download: Mark,
}

struct Replay<'a> {
    graph: &'a Graph<'a>,
    timing: &'a Timing,
    delays: Delays,
    stream_order: StreamOrder<'a>,
    sms: SharedSms,
    side_streams: Vec<SideStream>,
    /// Where the last search of each list ended.
    next_semaphore: usize,
    next_effect: usize,
    /// By process: what was in the stream of its latest call, if that launched a graph.
    entries: Vec<Mark>,
    meetings: Meetings<'a>,
    shaders: usize,
    schedule: Schedule,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Delays {
    All,
    /// Without those that no dependency explains: of work, and of a sync that returns long after its work.
    Explained,
}

pub fn replay(graph: &Graph, timing: &Timing, delays: Delays) -> Schedule {
    replay_over(Schedule::default(), graph, timing, delays)
}

/// Reuses the memory of a schedule that is no longer needed.
pub fn replay_over(mut schedule: Schedule, graph: &Graph, timing: &Timing, delays: Delays) -> Schedule {
    let Schedule { call_start_ns, call_end_ns, work_end_ns } = &mut schedule;
    let (calls, work) = (graph.calls.len(), graph.work.len());
    for (times, count) in [(call_start_ns, calls), (call_end_ns, calls), (work_end_ns, work)] {
        times.resize(count, 0);
    }
    let mut replay = Replay {
        graph,
        timing,
        delays,
        stream_order: StreamOrder::new(graph.trace),
        sms: graph.sms.clone(),
        side_streams: vec![SideStream::default(); graph.trace.streams.len()],
        next_semaphore: 0,
        next_effect: 0,
        entries: vec![Mark::NONE; graph.trace.processes.len()],
        meetings: Meetings::new(graph, timing),
        shaders: 0,
        schedule,
    };
    if graph.joint.order.is_empty() {
        replay.in_graph_order();
    }
    for &turn in &graph.joint.order {
        match turn {
            Turn::Call(call) => replay.call(call),
            Turn::Work(work) => replay.work(work),
            Turn::Arrive(id) => replay.arrive(id as ArrivalId),
            Turn::Leave(id) => replay.leave(id as ArrivalId),
            Turn::Foresee(id, known) => replay.meetings.foresee(id as ArrivalId, known as ArrivalId),
        }
    }
    replay.schedule
}

/// The items of a sorted list that have this key. They mostly come right after those that were asked for last.
#[inline]
fn with_key<'a, T>(list: &'a [T], next: &mut usize, wanted: Index, key: impl Fn(&T) -> Index) -> &'a [T] {
    let is_before = |item: &T| key(item) < wanted;
    if list[..*next].last().is_some_and(|last| !is_before(last)) || list.get(*next).is_some_and(is_before) {
        *next = list.partition_point(is_before);
    }
    let first = *next;
    *next += list[first..].iter().take_while(|item| key(item) == wanted).count();
    &list[first..*next]
}

impl Replay<'_> {
    fn in_graph_order(&mut self) {
        let mut next_work = 0;
        for (node, call) in self.graph.calls.iter().zip(0..) {
            (std::mem::replace(&mut next_work, node.first_work)..node.first_work).for_each(|work| self.work(work));
            self.call(call);
        }
        (next_work..self.graph.work.len() as Index).for_each(|work| self.work(work));
    }

    /// When the gap before a call begins.
    #[inline]
    fn gap_start_ns(&self, call: Index) -> i64 {
        let node = &self.graph.calls[call as usize];
        let free_ns = match node.after {
            Some(outer) if node.is_nested => self.schedule.call_start_ns[outer as usize],
            Some(after) => self.schedule.call_end_ns[after as usize],
            None => return self.graph.gap_start_ns(call),
        };
        match self.graph.wait_before(call) {
            None => free_ns,
            Some(wait) if self.timing.unawaited.contains(&call) => free_ns + wait.lead_ns,
            Some(wait) => (free_ns + wait.lead_ns).max(self.end_of(wait.work).time_ns) + wait.wake_ns,
        }
    }

    fn arrive(&mut self, id: ArrivalId) {
        let time_ns = match self.graph.joint.arrivals[id].site {
            Site::Work(work) => self.start_of(work),
            Site::Gap(call) => self.meetings.arrival_in_gap_ns(id, call, self.gap_start_ns(call)),
        };
        self.meetings.arrive(id, time_ns);
    }

    fn leave(&mut self, id: ArrivalId) {
        let end_ns = self.meetings.leave(id);
        if let Site::Work(work) = self.graph.joint.arrivals[id].site {
            self.finish(work, end_ns);
        }
    }

    fn end_of(&self, work: Index) -> Mark {
        Mark { time_ns: self.schedule.work_end_ns[work as usize], work: Some(work) }
    }

    fn call(&mut self, index: Index) {
        let (node, timing) = (&self.graph.calls[index as usize], &self.timing.calls[index as usize]);
        let start_ns = self.meetings.gap_end_ns(index).unwrap_or_else(|| self.gap_start_ns(index) + timing.gap_ns);
        let end_of = |call: Index| self.schedule.call_end_ns[call as usize];
        let start_ns = match (node.after, node.previous) {
            (Some(outer), _) if node.is_nested => start_ns.min(end_of(outer)),
            (Some(after), Some(previous)) if after != previous => start_ns.max(end_of(previous)),
            _ => start_ns,
        };
        for &(_, effect) in with_key(&self.graph.effects, &mut self.next_effect, index, |effect| effect.0) {
            self.stream_order.apply(self.graph.call_id(index), effect);
            if let Effect::HostFunction(stream) = effect
                && let Some(duration_ns) = self.timing.host_functions.get(&index)
            {
                let begin = self.stream_order.host_function_begins(stream, start_ns);
                let end = Mark { time_ns: begin.time_ns + duration_ns, ..begin };
                self.stream_order.hold(stream, end);
                self.stream_order.add_to_device(stream, end);
            }
        }
        let awaited = match timing.wait {
            Wait::Work(work) => self.end_of(work),
            wait => self.stream_order.awaited(wait),
        };
        let is_capped =
            self.delays == Delays::Explained && timing.wait != Wait::None && self.graph.class(index).is_sync();
        let tail_ns = if is_capped { timing.tail_ns.min(LONGEST_LAG_NS) } else { timing.tail_ns };
        self.schedule.call_start_ns[index as usize] = start_ns;
        self.schedule.call_end_ns[index as usize] = (start_ns + timing.own_ns).max(awaited.time_ns + tail_ns);
        if let Some(stream) = node.stream {
            self.entries[self.graph.process_of_call(index).index()] = self.stream_order.ready(stream);
        }
    }

    /// When the work was handed to the GPU, and what its graph had to wait for.
    #[inline]
    fn launch_of(&self, work: Index) -> (i64, Mark) {
        let Some(call) = self.graph.work[work as usize].call else { return (self.graph.start_ns, Mark::NONE) };
        let (timing, submit_ns) = (&self.timing.calls[call as usize], self.timing.work[work as usize].submit_ns);
        let launched_ns = match timing.wait {
            Wait::OwnWork => self.schedule.call_start_ns[call as usize] + submit_ns,
            _ => self.schedule.call_end_ns[call as usize] - (timing.own_ns - submit_ns).max(0),
        };
        let entry =
            self.graph.calls[call as usize].stream.map(|_| self.entries[self.graph.process_of_call(call).index()]);
        (launched_ns, entry.unwrap_or_default())
    }

    #[inline]
    fn work(&mut self, index: Index) {
        let start_ns = self.start_of(index);
        let duration_ns = self.timing.work[index as usize].duration_ns;
        let end_ns = match self.is_left_out(index) {
            true => start_ns + duration_ns,
            false => self.sms.end_ns(self.graph, index, start_ns, duration_ns),
        };
        self.finish(index, end_ns);
    }

    /// Such a process falls ever further behind, and would hold up those that share its GPU.
    fn is_left_out(&self, work: Index) -> bool {
        !self.timing.left_out.is_empty() && self.timing.left_out.contains(&self.graph.process_of_work(work))
    }

    fn resource_of(&self, work: Index) -> Option<Resource> {
        match self.timing.work[work as usize].placement {
            _ if self.is_left_out(work) => None,
            Placement::OwnChannel => None,
            Placement::WithShaders => Some(Resource::Sms),
            _ => self.graph.work[work as usize].resource,
        }
    }

    #[inline]
    fn start_of(&mut self, index: Index) -> i64 {
        let (node, timing) = (&self.graph.work[index as usize], &self.timing.work[index as usize]);
        let (stream, detail) = (self.graph.event(index).stream, self.graph.detail(index));
        let (launched_ns, entry) = self.launch_of(index);
        for semaphore in with_key(&self.timing.semaphores, &mut self.next_semaphore, index, |it| it.waiter) {
            let end = self.end_of(semaphore.awaited);
            self.stream_order.hold(stream, Mark { time_ns: end.time_ns + semaphore.lag_ns, ..end });
        }
        self.shaders += usize::from(detail.kind == WorkKind::Kernel);
        let mut queued = self.stream_order.tail(stream);
        if node.obeys_events {
            queued = queued.max(self.stream_order.events(stream)).max(entry);
            if timing.placement != Placement::NonBlocking {
                queued = queued.max(self.stream_order.default_stream_rule(stream));
            }
        }
        let is_moved = !matches!(timing.placement, Placement::AsTraced | Placement::Background);
        queued = queued.max(node.inferred.filter(|_| !is_moved).map_or(Mark::NONE, |work| self.end_of(work)));
        let mut ready_ns = (queued.time_ns + timing.queue_lag_ns).max(launched_ns + timing.launch_lag_ns);

        let side = &mut self.side_streams[stream.index()];
        if timing.placement == Placement::Prefetched {
            // The second buffer is free as soon as the batch before this one would have begun in the first.
            let has_drawn = std::mem::replace(&mut side.shaders_before, self.shaders) != self.shaders
                && self.graph.trace.queues.kind(stream).is_some();
            if has_drawn || self.stream_order.ready(stream) != side.batch_end || side.next_gate_ns.is_none() {
                side.gate_ns = side.next_gate_ns.replace(ready_ns);
            }
            ready_ns = side.gate_ns.unwrap_or(ready_ns).min(ready_ns);
        }
        let resource = self.resource_of(index);
        let in_use_ns = resource.map_or(Mark::NONE, |resource| *self.stream_order.resource(stream, resource)).time_ns;
        let unexplained_ns = if self.delays == Delays::All { timing.unexplained_ns } else { 0 };
        ready_ns.max(in_use_ns + timing.queue_lag_ns) + unexplained_ns
    }

    #[inline]
    fn finish(&mut self, index: Index, end_ns: i64) {
        let (timing, end) = (&self.timing.work[index as usize], Mark { time_ns: end_ns, work: Some(index) });
        let (stream, detail) = (self.graph.event(index).stream, self.graph.detail(index));
        self.schedule.work_end_ns[index as usize] = end_ns;
        self.resource_of(index).into_iter().for_each(|resource| *self.stream_order.resource(stream, resource) = end);
        let side = &mut self.side_streams[stream.index()];
        if timing.placement == Placement::Background {
            // With two buffers, the stream has to wait only for the download before this one.
            let before = std::mem::replace(&mut side.download, end);
            self.stream_order.add(stream, before);
            self.stream_order.add_to_device(stream, end);
        } else if detail.kind != WorkKind::Copy || detail.migration == Migration::None {
            self.stream_order.add(stream, end);
        }
        if timing.placement == Placement::Prefetched {
            side.batch_end = self.stream_order.ready(stream);
        }
        let Some(call) = self.graph.work[index as usize].call.map(|call| call as usize) else { return };
        if self.timing.calls[call].wait == Wait::OwnWork {
            let returns_ns = &mut self.schedule.call_end_ns[call];
            *returns_ns = (*returns_ns).max(end_ns + self.timing.calls[call].tail_ns);
        }
        self.graph.calls[call].stream.into_iter().for_each(|stream| self.stream_order.add(stream, end));
    }
}

/// The trace's own times, in a replay's form.
pub fn as_traced(graph: &Graph) -> Schedule {
    let calls = || (0..graph.calls.len() as Index).map(|call| graph.call(call));
    Schedule {
        call_start_ns: calls().map(|call| call.start_ns).collect(),
        call_end_ns: calls().map(|call| call.end_ns()).collect(),
        work_end_ns: (0..graph.work.len() as Index).map(|work| graph.event(work).end_ns()).collect(),
    }
}
