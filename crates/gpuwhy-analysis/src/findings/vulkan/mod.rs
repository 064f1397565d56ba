//! The rules for a graphics API's queues, and the questions that they share.

mod local_copy;
mod needless_wait;
mod sparse_binds;
mod uploads;

use gpuwhy_trace::format::{Direction, QueueKind, WorkKind, keys};
use gpuwhy_trace::queues::{Command, Submission};
use gpuwhy_trace::{Id, Stream};

use super::{Context, Rule};
use crate::base::thresholds::findings::LARGE_COPY_BYTES;
use crate::replay::graph::{Bound, Index};

pub const RULES: [Rule; 6] = [
    uploads::ON_GRAPHICS_QUEUE,
    uploads::NEEDED_AT_ONCE,
    needless_wait::RULE,
    local_copy::RULE,
    sparse_binds::ON_BUSY_QUEUE,
    sparse_binds::TOO_LATE,
];

/// What a bind costs depends on the driver and cannot be timed, so these are shown however little the trace shows of it.
pub const ALWAYS_SHOWN: [&str; 2] = [sparse_binds::ON_BUSY_QUEUE.name, sparse_binds::TOO_LATE.name];

impl<'a> Context<'a> {
    pub fn queue_kind(&self, work: Index) -> Option<QueueKind> {
        self.graph.trace.queues.kind(self.graph.event(work).stream)
    }

    /// Whether it is a call of Vulkan, which CUDA's advice does not fit.
    pub fn is_queue_call(&self, call: Index) -> bool {
        self.graph.call_detail(call).traits.is_vulkan && !self.graph.trace.queues.kinds.is_empty()
    }

    fn command(&self, work: Index) -> Option<&'a Command> {
        self.analysis.scope.indexes.hazards().command_of(self.graph.trace, self.graph.work[work as usize].id)
    }

    fn submission_of(&self, work: Index) -> Option<Id<Submission>> {
        self.command(work).map(|command| command.submission)
    }

    /// The analysed ones, each with its call.
    fn submissions(&self) -> impl Iterator<Item = (Id<Submission>, &'a Submission, Index)> {
        self.graph.trace.queues.submissions.with_ids().filter_map(|(id, submission)| {
            let call = self.graph.index_of(submission.call?)?;
            self.analysis.has_call(call).then_some((id, submission, call))
        })
    }

    /// The analysed work of queues. Asking here spares a CUDA trace the pass over its own.
    fn queue_work(&self) -> impl Iterator<Item = Index> {
        let any = !self.graph.trace.queues.commands.is_empty();
        self.analysis.work().take_while(move |_| any).filter(|&work| self.command(work).is_some())
    }

    fn large_copies(&self, queue: QueueKind, direction: Direction) -> Vec<Index> {
        let is_such = |&work: &Index| {
            let detail = self.graph.detail(work);
            let is_large = detail.kind == WorkKind::Copy && detail.bytes >= Some(LARGE_COPY_BYTES);
            is_large && detail.direction == direction && self.queue_kind(work) == Some(queue)
        };
        self.queue_work().filter(is_such).collect()
    }

    /// The work that a semaphore held back, each with what it waited for.
    fn held_back(&self) -> impl Iterator<Item = (Index, Index)> {
        let nodes = self.queue_work().map(|work| (work, &self.graph.work[work as usize]));
        nodes.filter(|(_, node)| node.bound == Bound::Event).filter_map(|(work, node)| Some((work, node.blocker?)))
    }

    /// Whether `waiter` conflicts with `awaited`, or with later work on that one's queue.
    fn depends_on(&self, waiter: Index, awaited: Index) -> bool {
        let Some(command) = self.command(waiter) else { return true };
        let needs = self.analysis.scope.indexes.hazards().needs(command.submission);
        let mut needed = needs.flat_map(|needed| self.graph.submitted.done(needed));
        needed.any(|&work| work >= awaited && self.graph.event(work).stream == self.graph.event(awaited).stream)
    }

    /// Those of the copies whose submission another queue needed, and stood waiting for; and the work that waited.
    fn waited_for(&self, mut copies: Vec<Index>) -> (Vec<Index>, Vec<Index>) {
        let submission = |work: Index| self.submission_of(work);
        let of_copies: rustc_hash::FxHashSet<_> = copies.iter().map(|&copy| submission(copy)).collect();
        let stalls = self.held_back().filter(|&(_, awaited)| of_copies.contains(&submission(awaited)));
        let needed = stalls.filter(|&(waiter, awaited)| self.depends_on(waiter, awaited));
        let (waiters, awaited): (Vec<_>, rustc_hash::FxHashSet<_>) =
            needed.map(|(waiter, awaited)| (waiter, submission(awaited))).unzip();
        copies.retain(|&copy| awaited.contains(&submission(copy)));
        (copies, waiters)
    }

    /// Whether a queue's GPU has a family whose description, such as `transfer+sparse`, begins so.
    fn has_family(&self, stream: Id<Stream>, beginning: &str) -> bool {
        let trace = self.graph.trace;
        let families = trace.devices[trace.streams[stream].device].property(keys::device::QUEUE_FAMILIES);
        families.is_some_and(|all| all.split(',').any(|family| family.starts_with(beginning)))
    }
}
