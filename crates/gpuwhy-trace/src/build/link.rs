//! Ties work, syncs and allocations to their calls by correlation id, and waits to the records they wait for.

use rustc_hash::FxHashMap;

use super::sort::sort_by_key;
use crate::format::CallClass;
use crate::model::*;
use crate::table::{Id, Table};

/// A [`crate::format::SyncRow`] whose streams are known, but not yet its calls.
#[derive(Clone, Copy)]
pub(super) struct PendingSync {
    pub process: Id<Process>,
    pub correlation: u32,
    pub class: CallClass,
    pub device_number: Option<u32>,
    pub stream: Option<Id<Stream>>,
    pub event: Option<u64>,
    pub record_correlation: Option<u32>,
    pub record_stream: Option<Id<Stream>>,
}

/// One process's calls by correlation id. A sorted list takes a third of a hash table's memory.
#[derive(Clone, Default)]
struct CallIndex {
    sorted: Vec<(u32, Id<Call>)>,
    /// Where the last search ended: the next one is usually close.
    hint: usize,
}

impl CallIndex {
    fn first_position(&mut self, correlation: u32) -> usize {
        // Most producers number their calls without gaps, which tells where this one is.
        let distance = self.sorted.get(self.hint).map_or(0, |entry| correlation as isize - entry.0 as isize);
        let guess = self.hint.wrapping_add_signed(distance);
        if let Some([before, entry]) = self.sorted.get(guess.wrapping_sub(1)..guess.wrapping_add(1))
            && before.0 < correlation
            && entry.0 == correlation
        {
            self.hint = guess;
            return guess;
        }
        let near = self.hint.saturating_sub(4)..(self.hint + 12).min(self.sorted.len());
        let holds = |window: &[(u32, _)]| {
            window.first().zip(window.last()).is_some_and(|(low, high)| low.0 < correlation && correlation <= high.0)
        };
        let range = if holds(&self.sorted[near.clone()]) { near } else { 0..self.sorted.len() };
        self.hint = range.start + self.sorted[range].partition_point(|entry| entry.0 < correlation);
        self.hint
    }

    /// A runtime call shares its id with the driver call inside it, and ids wrap in very long runs. The answer is
    /// the outermost call of the last use that began by `time_ns`.
    fn find(&mut self, calls: &Table<Call>, correlation: u32, time_ns: i64) -> Option<Id<Call>> {
        let first = self.first_position(correlation);
        let uses = &self.sorted[first..];
        if uses.first()?.0 != correlation {
            return None;
        }
        if uses.get(1).is_none_or(|next| next.0 != correlation) {
            return Some(uses[0].1);
        }
        let begun = uses.partition_point(|&(id, call)| id == correlation && calls[call].start_ns <= time_ns).max(1);
        let last = uses[begun - 1].1;
        let outer = begun.checked_sub(2).map(|before| uses[before].1);
        Some(outer.filter(|&outer| calls[outer].end_ns() >= calls[last].end_ns()).unwrap_or(last))
    }
}

pub(super) fn link(trace: &mut Trace, untimed: &mut [Work], syncs: Vec<PendingSync>) {
    let mut indexes = vec![CallIndex::default(); trace.processes.len()];
    for (id, call) in trace.calls.with_ids().filter(|(_, call)| call.correlation != 0) {
        indexes[trace.threads[call.thread].process.index()].sorted.push((call.correlation, id));
    }
    indexes.iter_mut().for_each(|index| sort_by_key(&mut index.sorted, |&entry| entry));

    for work in trace.work.iter_mut() {
        let index = &mut indexes[trace.streams[work.stream].process.index()];
        work.call = index.find(&trace.calls, work.correlation, work.start_ns);
        if let Some(call) = work.call {
            trace.calls[call].work_count += 1;
        }
    }
    for work in untimed {
        let index = &mut indexes[trace.streams[work.stream].process.index()];
        work.call = index.find(&trace.calls, work.correlation, work.start_ns);
    }
    for allocation in &mut trace.allocations {
        let index = &mut indexes[allocation.process.index()];
        allocation.call = index.find(&trace.calls, allocation.correlation, allocation.time_ns);
    }
    trace.syncs = link_syncs(trace, &mut indexes, syncs);
}

fn link_syncs(trace: &Trace, indexes: &mut [CallIndex], pending: Vec<PendingSync>) -> Vec<Sync> {
    let (calls, details) = (&trace.calls, &trace.call_details);
    let mut find = |process: Id<Process>, correlation| indexes[process.index()].find(calls, correlation, i64::MAX);
    let mut pending: Vec<_> =
        pending.into_iter().filter_map(|sync| Some((find(sync.process, sync.correlation)?, sync))).collect();
    pending.sort_by_key(|(call, _)| *call);
    // A call that was written while it still waited has two rows, but one that only orders streams may have many.
    pending.dedup_by(|(call, sync), (earlier_call, earlier)| {
        let is_another = sync.event.is_some() && (sync.event, sync.stream) != (earlier.event, earlier.stream);
        call == earlier_call && !(is_another && matches!(sync.class, CallClass::EventRecord | CallClass::StreamWait))
    });

    let mut latest_record = FxHashMap::default();
    let mut stream_of_record = FxHashMap::default();
    let link = |(call, mut sync): (Id<Call>, PendingSync)| {
        // CUPTI files a query as a wait, so only the call can tell them apart.
        let call_class = details[calls[call].detail].class;
        if call_class.refers_to_earlier_work() {
            sync.class = call_class;
        }
        let event = sync.event.map(|event| (sync.process, event));
        let record = if sync.class == CallClass::EventRecord {
            latest_record.extend(event.map(|event| (event, call)));
            stream_of_record.extend(sync.stream.map(|stream| (call, stream)));
            None
        } else {
            let named = sync.record_correlation.and_then(|correlation| find(sync.process, correlation));
            named.or_else(|| latest_record.get(&event?).copied())
        };
        let record_stream = record.and_then(|record| stream_of_record.get(&record).copied()).or(sync.record_stream);
        Sync { call, class: sync.class, device_number: sync.device_number, stream: sync.stream, record, record_stream }
    };
    pending.into_iter().map(link).collect()
}
