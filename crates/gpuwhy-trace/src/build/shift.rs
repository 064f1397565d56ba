//! Moves whole processes in time, for a job whose hosts' clocks differ.

use rayon::prelude::*;

use super::finish::sort_events;
use crate::model::{Process, Trace};
use crate::table::Id;

impl Trace {
    /// Sets each process's clock back by so much, and then all alike forward if a time would be negative.
    /// It is not for a trace with Vulkan's queues, whose references to calls and work would go stale.
    pub fn set_clocks_back(&mut self, by_ns: &[i64]) {
        let by = |process: Id<Process>| by_ns[process.index()];
        let of_stream = Vec::from_iter(self.streams.iter().map(|stream| by(stream.process)));
        let of_thread = Vec::from_iter(self.threads.iter().map(|thread| by(thread.process)));
        let mut lead_ns = 0;
        self.for_each_time(&of_stream, &of_thread, by_ns, |time_ns, by_ns| lead_ns = lead_ns.max(by_ns - *time_ns));
        self.for_each_time(&of_stream, &of_thread, by_ns, |time_ns, by_ns| *time_ns += lead_ns - by_ns);
        for (process, by_ns) in self.processes.iter_mut().zip(by_ns) {
            let pauses = process.pauses.iter_mut().flat_map(|(start_ns, end_ns)| [start_ns, end_ns]);
            pauses.chain([&mut process.last_seen_ns]).for_each(|time_ns| *time_ns += lead_ns - by_ns);
        }

        // A call carries its old place through the sort in place of its count, since a copy of all calls may not fit.
        let numbered = self.calls.iter_mut().zip(0..);
        let mut by_old_place = Vec::from_iter(numbered.map(|(call, at)| std::mem::replace(&mut call.work_count, at)));
        sort_events(self);
        for (call, at) in self.calls.iter_mut().zip(0..) {
            call.work_count = std::mem::replace(&mut by_old_place[call.work_count as usize], at);
        }
        let moved = |call: Id<_>| Id::new(by_old_place[call.index()] as usize);
        self.work.par_iter_mut().for_each(|work| work.call = work.call.map(moved));
        self.untimed.iter_mut().for_each(|work| work.call = work.call.map(moved));
        self.allocations.iter_mut().for_each(|allocation| allocation.call = allocation.call.map(moved));
        self.syncs.iter_mut().for_each(|sync| (sync.call, sync.record) = (moved(sync.call), sync.record.map(moved)));
        self.syncs.par_sort_by_key(|sync| sync.call);
        self.untimed.sort_by_key(|work| work.call);
    }

    fn for_each_time(
        &mut self,
        of_stream: &[i64],
        of_thread: &[i64],
        of_process: &[i64],
        mut visit: impl FnMut(&mut i64, i64),
    ) {
        self.work.iter_mut().for_each(|it| visit(&mut it.start_ns, of_stream[it.stream.index()]));
        self.calls.iter_mut().for_each(|it| visit(&mut it.start_ns, of_thread[it.thread.index()]));
        self.spans.iter_mut().for_each(|it| visit(&mut it.start_ns, of_thread[it.thread.index()]));
        let samples = self.cpu_samples.iter_mut().chain(self.gap_samples.iter_mut().map(|gap| &mut gap.sample));
        samples.for_each(|it| visit(&mut it.time_ns, of_thread[it.thread.index()]));
        self.allocations.iter_mut().for_each(|it| visit(&mut it.time_ns, of_process[it.process.index()]));
        self.watched.starts().for_each(|(process, start_ns)| visit(start_ns, of_process[process.index()]));
        self.samples.iter_mut().for_each(|it| visit(&mut it.time_ns, of_process[it.process.index()]));
    }
}
