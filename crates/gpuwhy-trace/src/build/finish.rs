//! The builder's last step: settles what only the whole run can tell, and sorts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rayon::prelude::*;

use super::sort::sort_by_key;
use super::times::{clocks, overruns, stale_starts, strays};
use super::{TraceBuilder, hip, link, untimed};
use crate::format::keys::{self, note};
use crate::format::{Phase, Vendor};
use crate::model::*;
use crate::open::MARGIN_NS;
use crate::table::Id;

impl TraceBuilder {
    pub fn finish(mut self) -> Trace {
        stale_starts::finish(&mut self);
        self.settle();
        self.put_in_order()
    }

    /// Of the events of a recording of our own, it needs only those that never ended.
    pub(super) fn settle(&mut self) {
        if strays::remove(self) {
            self.find_last_moments();
        }
        self.move_to_origin(strays::origin_ns(&self.extents));
        self.settle_processes();
        self.note_separate_runs();
        self.settle_devices();
        self.end_open_events();
        self.settle_stacks();
        self.settle_errors();
        self.settle_watched_rows();
    }

    pub(super) fn put_in_order(mut self) -> Trace {
        sort_events(&mut self.trace);
        link::link(&mut self.trace, &mut self.untimed, std::mem::take(&mut self.syncs));
        hip::link_to_outer_calls(&mut self.trace);
        hip::count_grids_in_blocks(&mut self);
        self.mend_times();
        self.settle_queues();
        let timeless = std::mem::take(&mut self.untimed);
        self.trace.untimed = untimed::find(&mut self, &timeless);
        self.add_up_notes();
        self.trace
    }

    fn mend_times(&mut self) {
        // An overrun would pass for work that ends after its sync.
        let (is_shortened, is_moved) = (overruns::mend(self), clocks::mend(self));
        if is_moved {
            sort_work(&mut self.trace);
            sort_by_key(&mut self.trace.samples, |sample| sample.time_ns);
            let trace = &self.trace;
            let starts = [
                trace.work.first().map(|work| work.start_ns),
                trace.calls.first().map(|call| call.start_ns),
                trace.spans.first().map(|span| span.start_ns),
                trace.allocations.first().map(|allocation| allocation.time_ns),
            ];
            // `--from` and `--to` have counted from the old origin, so that stays wherever it is near enough.
            let first_ns = starts.into_iter().flatten().min().unwrap_or(0);
            if first_ns < 0 || (first_ns > MARGIN_NS && self.keep.is_none()) {
                self.move_to_origin(first_ns);
            }
        }
        if is_shortened || is_moved {
            self.find_last_moments();
        }
    }

    /// Anew, since a false time may have set them. Our own recorder says itself how long a process ran.
    fn find_last_moments(&mut self) {
        let trace = &mut self.trace;
        let mut last_ns = vec![None; trace.processes.len()];
        let ends = (trace.work.iter().map(|work| (trace.streams[work.stream].process, work.end_ns())))
            .chain(trace.calls.iter().map(|call| (trace.threads[call.thread].process, call.end_ns())))
            .chain(trace.spans.iter().map(|span| (trace.threads[span.thread].process, span.end_ns())))
            .chain(trace.allocations.iter().map(|allocation| (allocation.process, allocation.time_ns)));
        ends.for_each(|(process, end_ns)| last_ns[process.index()] = last_ns[process.index()].max(Some(end_ns)));
        for (process, last_ns) in trace.processes.iter_mut().zip(last_ns).filter(|(process, _)| !process.is_ours()) {
            process.last_seen_ns = last_ns.unwrap_or(process.last_seen_ns);
        }
    }

    fn move_to_origin(&mut self, origin: i64) {
        let trace = &mut self.trace;
        trace.origin_ns += origin;
        trace.work.par_iter_mut().chain(&mut self.untimed).for_each(|work| work.start_ns -= origin);
        trace.calls.par_iter_mut().chain(&mut self.open_calls).for_each(|call| call.start_ns -= origin);
        trace.spans.iter_mut().chain(&mut self.open_spans).for_each(|span| span.start_ns -= origin);
        trace.allocations.iter_mut().for_each(|allocation| allocation.time_ns -= origin);
        trace.samples.iter_mut().for_each(|sample| sample.time_ns = (sample.time_ns - origin).max(0));
        trace.cpu_samples.iter_mut().for_each(|sample| sample.time_ns -= origin);
        trace.gap_samples.iter_mut().for_each(|gap| gap.sample.time_ns -= origin);
        trace.watched.starts().for_each(|(_, start_ns)| *start_ns -= origin);
        trace.processes.iter_mut().for_each(|process| process.last_seen_ns = (process.last_seen_ns - origin).max(0));
        let pauses = trace.processes.iter_mut().flat_map(|process| &mut process.pauses);
        pauses.for_each(|pause| *pause = (pause.0 - origin, pause.1 - origin));
        self.phases.iter_mut().for_each(|(_, row)| row.time_ns -= origin);
    }

    fn settle_processes(&mut self) {
        for process in self.trace.processes.iter_mut() {
            process.pid = process.property(keys::PID).and_then(|pid| pid.parse().ok());
            process.rank = process.property(keys::RANK).and_then(|rank| rank.parse().ok());
        }
        self.phases.sort_by_key(|(process, row)| (*process, row.time_ns));
        for phases in self.phases.chunk_by(|a, b| a.0 == b.0) {
            let process = &mut self.trace.processes[phases[0].0];
            process.has_recorded = phases.iter().any(|(_, row)| row.phase == Phase::Recording);
            process.cut_short = phases.iter().all(|(_, row)| row.phase != Phase::Ended);
            let ends = phases.iter().skip(1).map(|(_, next)| next.time_ns).chain([process.last_seen_ns]);
            let pauses = phases.iter().zip(ends).filter(|((_, row), _)| row.phase == Phase::Paused);
            process.pauses = pauses.map(|((_, row), end_ns)| (row.time_ns, end_ns)).collect();
        }
        let mut has_events = vec![false; self.trace.processes.len()];
        self.trace.streams.iter().for_each(|stream| has_events[stream.process.index()] = true);
        let cut_short =
            self.trace.processes.iter().zip(has_events).filter(|(process, used)| process.cut_short && *used);
        if let count @ 1.. = cut_short.count() {
            let message =
                "processes that were killed, crashed or still run, so that their last moments are missing: {count}";
            self.note(note::CUT_SHORT, count as u64, message);
        }
    }

    /// A folder of unrelated recordings would otherwise pass for one program that did all their work.
    fn note_separate_runs(&mut self) {
        let processes = &self.trace.processes;
        let is_run = |process: &&Process| process.property(keys::LAUNCHER).is_some_and(|role| role != keys::SAMPLER);
        let runs = processes.iter().filter(is_run).count();
        if runs > 1 && processes.iter().all(|process| process.rank.is_none()) {
            let message = "{count} recordings without ranks were read as one run; if they are separate runs, give one \
                at a time, or compare them with `gpuwhy diff`";
            self.note("separate_runs", runs as u64, message);
        }
    }

    fn settle_devices(&mut self) {
        let trace = &mut self.trace;
        let mut numbered = std::mem::take(&mut self.device_properties);
        for stream in trace.streams.iter() {
            numbered.entry((stream.process, stream.device_number)).or_default();
        }
        for sample in trace.samples.iter().filter(|sample| sample.correlation == 0 && sample.kernel.is_empty()) {
            sample
                .device_number
                .into_iter()
                .for_each(|number| _ = numbered.entry((sample.process, number)).or_default());
        }
        let mut by_uuid: BTreeMap<String, Id<Device>> = BTreeMap::new();
        for ((process, number), properties) in numbered {
            let device = match properties.get(keys::device::UUID) {
                Some(uuid) => *by_uuid.entry(uuid.clone()).or_insert_with(|| trace.devices.push(Device::default())),
                None => trace.devices.push(Device::default()),
            };
            trace.devices[device].properties.extend(properties);
            trace.processes[process].devices.insert(number, device);
        }
        trace.devices.iter_mut().for_each(|device| device.vendor = Vendor::of(|key| device.property(key)));
        for stream in trace.streams.iter_mut() {
            stream.device = trace.processes[stream.process].devices[&stream.device_number];
        }
    }

    fn end_open_events(&mut self) {
        let trace = &mut self.trace;
        let never_closed = |thread, start_ns: i64| !self.closed.contains(&(thread, start_ns + trace.origin_ns));
        let until_the_end = |thread: Id<Thread>, start_ns: i64| {
            let process = &trace.processes[trace.threads[thread].process];
            (process.last_seen_ns - start_ns).max(0)
        };
        for call in self.open_calls.drain(..).filter(|call| never_closed(call.thread, call.start_ns)) {
            trace.calls.push(Call { duration_ns: until_the_end(call.thread, call.start_ns), ..call });
        }
        for span in self.open_spans.drain(..).filter(|span| never_closed(span.thread, span.start_ns)) {
            trace.spans.push(Span { duration_ns: until_the_end(span.thread, span.start_ns), ..span });
        }
    }

    pub(super) fn add_up_notes(&mut self) {
        let mut totals: BTreeMap<(String, String), u64> = BTreeMap::new();
        for Diagnostic { kind, count, message } in self.notes.drain(..) {
            let total = totals.entry((kind, message)).or_default();
            *total = total.saturating_add(count);
        }
        let diagnostic = |((kind, message), count): ((String, String), u64)| Diagnostic {
            message: message.replace("{count}", &count.to_string()),
            kind,
            count,
        };
        self.trace.diagnostics = totals.into_iter().map(diagnostic).collect();
    }
}

fn sort_work(trace: &mut Trace) {
    sort_by_key(&mut trace.work, |work| (work.start_ns, work.correlation, work.duration_ns));
}

pub(super) fn sort_events(trace: &mut Trace) {
    sort_work(trace);
    sort_by_key(&mut trace.calls, |call| (call.start_ns, call.correlation, Reverse(call.duration_ns)));
    sort_by_key(&mut trace.spans, |span| (span.start_ns, Reverse(span.duration_ns), span.detail));
    sort_by_key(&mut trace.allocations, |allocation| allocation.time_ns);
    sort_by_key(&mut trace.samples, |sample| sample.time_ns);
    sort_by_key(&mut trace.cpu_samples, |sample| sample.time_ns);
    sort_by_key(&mut trace.gap_samples, |gap| gap.sample.time_ns);
}
