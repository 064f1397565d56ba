//! The dependency graph of a stretch of a trace: what each call and each piece of GPU work waits for, and for how
//! long after that.
//!
//! It holds no start times. Calls are in the order in which they began, each followed by the work it launched, and
//! every dependency points backwards in that order. So the graph has no cycle, whatever the trace lacks. Only
//! collectives depend on what other processes launch later (`joint.rs`).

use gpuwhy_trace::format::{CallClass, Detail};
use gpuwhy_trace::{Call, CallDetail, Id, Process, Stream, Trace, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::callback_waits::CallbackWait;
use super::joint::{ArrivalTiming, Joint};
use super::semaphores::{Semaphore, Submitted};
use super::shared_sms::SharedSms;
use super::stream_order::Resource;

/// A call's or a piece of work's place in its list in the graph.
pub type Index = u32;

pub struct Graph<'a> {
    pub trace: &'a Trace,
    /// When the stretch begins. Whatever waits for nothing else is timed from here.
    pub start_ns: i64,
    /// The place in the trace of the graph's first call.
    pub(super) first_call: usize,
    pub calls: Vec<CallNode>,
    pub work: Vec<WorkNode>,
    /// By call, and in their order within it.
    pub(super) effects: Vec<(Index, Effect)>,
    /// By the call that ends their gap.
    pub callback_waits: FxHashMap<Index, CallbackWait>,
    pub submitted: Submitted,
    /// By process: when its host is first seen. Its first call is timed from there.
    pub(super) origins_ns: Vec<i64>,
    pub joint: Joint,
    /// With no kernel on them yet.
    pub(super) sms: SharedSms,
}

#[derive(Clone, Copy)]
pub struct CallNode {
    /// The thread's call before this one.
    pub previous: Option<Index>,
    /// The call that this one follows: `previous`, or the call of another thread that handed over to it.
    pub after: Option<Index>,
    /// It was made inside `after`, and is timed from that call's start.
    pub is_nested: bool,
    /// The work that it was seen to wait for.
    pub awaited: Option<Index>,
    /// Where its work begins in the list, and how much there is. Work with no launch may come before it.
    pub(super) first_work: Index,
    pub(super) work_count: u32,
    /// The stream that a graph was launched on.
    pub(super) stream: Option<Id<Stream>>,
}

/// What a call does to the order of work.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    HostFunction(Id<Stream>),
    Record(Id<Stream>),
    StreamWait {
        stream: Id<Stream>,
        record: Id<Call>,
    },
    /// The trace has the wait but not its record, so all that the other stream holds is waited for.
    StreamWaitFor {
        stream: Id<Stream>,
        other: Id<Stream>,
    },
}

#[derive(Clone, Copy)]
pub struct WorkNode {
    pub id: Id<Work>,
    pub call: Option<Index>,
    /// What held it back longest, and the work that was, if it was work.
    pub bound: Bound,
    pub blocker: Option<Index>,
    /// Work that it was seen to wait for, though no record says why.
    pub(super) inferred: Option<Index>,
    pub(super) resource: Option<Resource>,
    /// False where the trace shows it starting before the events that its stream was told to wait for.
    pub(super) obeys_events: bool,
    /// As traced, it had all the SMs that it can use. Only such a kernel gets slower where a change takes some away.
    pub(super) had_room: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// The host had not launched it yet.
    Launch,
    /// Earlier work on its stream, or in its graph.
    Stream,
    /// An event of another stream, or a semaphore of another queue.
    Event,
    /// The legacy default stream's rule.
    DefaultStream,
    /// Another copy in the same direction.
    Channel,
    /// A host function in its stream, or a host node in its graph.
    HostFunction,
    /// Work on another stream that filled the GPU, or that ended just as this began.
    OtherStream,
}

/// The graph's delays. A what-if is an edit of these.
#[derive(Clone, Default)]
pub struct Timing {
    pub calls: Vec<CallTiming>,
    pub work: Vec<WorkTiming>,
    /// By waiter.
    pub semaphores: Vec<Semaphore>,
    /// By call: how long each host function that held anything back ran.
    pub host_functions: FxHashMap<Index, i64>,
    /// The calls whose [`CallbackWait`] has been removed.
    pub unawaited: FxHashSet<Index>,
    pub arrivals: Vec<ArrivalTiming>,
    /// Processes whose steps do not count towards the length.
    pub left_out: Vec<Id<Process>>,
}

#[derive(Clone, Copy)]
pub struct CallTiming {
    /// Host time between the call that it follows and this one.
    pub gap_ns: i64,
    /// Its duration when it has nothing to wait for.
    pub own_ns: i64,
    /// From the end of what it waits for to its return. A copy call may return before its copy ends.
    pub tail_ns: i64,
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    None,
    /// For all work on the device that this stream is on.
    Device(Id<Stream>),
    Stream(Id<Stream>),
    Event(Id<Call>),
    /// For the copy that it launched.
    OwnWork,
    /// For a fence, or inferred from the times: a sync without a record, or a launch into a full queue.
    Work(Index),
}

#[derive(Clone, Copy)]
pub struct WorkTiming {
    /// For a collective whose peers are known, only its transfer.
    pub duration_ns: i64,
    /// How far into its call it was handed to the GPU.
    pub submit_ns: i64,
    /// From then to its start, when nothing else is in its way.
    pub launch_lag_ns: i64,
    /// From the end of the work in its way to its start.
    pub queue_lag_ns: i64,
    /// A further delay that no dependency explains.
    pub unexplained_ns: i64,
    pub placement: Placement,
    /// A collective that has been removed waits for nobody.
    pub is_removed: bool,
}

/// The changes of structure that a what-if can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    AsTraced,
    /// An upload that runs a batch ahead, on a stream of its own and into a second buffer.
    Prefetched,
    /// A download on a stream of its own, which later kernels do not wait for.
    Background,
    /// On a non-blocking stream.
    NonBlocking,
    /// Not queued behind other copies.
    OwnChannel,
    /// A copy that takes turns with the shaders.
    WithShaders,
}

impl CallTiming {
    pub fn remove(&mut self) {
        *self = CallTiming { own_ns: 0, tail_ns: 0, wait: Wait::None, ..*self };
    }
}

impl WorkTiming {
    pub fn scale(&mut self, factor: f64) {
        self.duration_ns = (self.duration_ns as f64 * factor) as i64;
    }

    /// It keeps its place in its stream, so that what waits for it still waits for the work before it.
    pub fn remove(&mut self) {
        let placement = self.placement;
        *self = WorkTiming {
            duration_ns: 0,
            submit_ns: 0,
            launch_lag_ns: 0,
            queue_lag_ns: 0,
            unexplained_ns: 0,
            placement,
            is_removed: true,
        };
    }
}

impl<'a> Graph<'a> {
    pub fn call_id(&self, index: Index) -> Id<Call> {
        Id::new(self.first_call + index as usize)
    }

    pub fn index_of(&self, call: Id<Call>) -> Option<Index> {
        call.index().checked_sub(self.first_call).filter(|&index| index < self.calls.len()).map(|index| index as Index)
    }

    pub fn call(&self, index: Index) -> &'a Call {
        &self.trace.calls[self.call_id(index)]
    }

    pub fn call_detail(&self, index: Index) -> &'a CallDetail {
        &self.trace.call_details[self.call(index).detail]
    }

    pub fn process_of_call(&self, index: Index) -> Id<Process> {
        self.trace.threads[self.call(index).thread].process
    }

    pub fn process_of_work(&self, work: Index) -> Id<Process> {
        self.trace.streams[self.event(work).stream].process
    }

    pub fn class(&self, index: Index) -> CallClass {
        self.call_detail(index).class
    }

    pub fn event(&self, work: Index) -> &'a Work {
        &self.trace.work[self.work[work as usize].id]
    }

    pub fn detail(&self, work: Index) -> &'a Detail {
        &self.trace.details[self.event(work).detail]
    }

    /// The work that a call launched, in order of start.
    pub fn work_of(&self, call: Index) -> std::ops::Range<Index> {
        let node = &self.calls[call as usize];
        node.first_work..node.first_work + node.work_count
    }

    /// All work, in order of start. That is the trace's order, so it takes no sort.
    pub fn work_by_start(&self) -> impl Iterator<Item = Index> + use<> {
        let ids = || self.work.iter().map(|node| node.id.index());
        let first = ids().min().unwrap_or(0);
        let mut places = vec![Index::MAX; ids().max().map_or(0, |last| last + 1 - first)];
        ids().zip(0..).for_each(|(id, index)| places[id - first] = index);
        places.into_iter().filter(|&index| index != Index::MAX)
    }

    /// By thread: whether it launches no kernel, as those that copy for a framework do not.
    pub fn helper_threads(&self) -> Vec<bool> {
        let mut is_helper = vec![true; self.trace.threads.len()];
        let launches = |&call: &Index| matches!(self.class(call), CallClass::Launch | CallClass::GraphLaunch);
        for call in (0..self.calls.len() as Index).filter(launches) {
            is_helper[self.call(call).thread.index()] = false;
        }
        is_helper
    }

    #[inline]
    pub fn wait_before(&self, call: Index) -> Option<&CallbackWait> {
        if self.callback_waits.is_empty() { None } else { self.callback_waits.get(&call) }
    }

    /// When the gap before a call began, as traced. A wait with which it begins is no part of it.
    pub fn gap_start_ns(&self, call: Index) -> i64 {
        if let Some(wait) = self.wait_before(call) {
            return wait.end_ns;
        }
        let node = &self.calls[call as usize];
        match node.after {
            Some(after) if node.is_nested => self.call(after).start_ns,
            Some(after) => self.call(after).end_ns(),
            None => self.origins_ns[self.process_of_call(call).index()],
        }
    }
}
