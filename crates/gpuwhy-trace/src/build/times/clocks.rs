//! A GPU's clock that is offset from the host's, which turns the offset into idle time before or after all work.
//!
//! Work cannot start before its launch, nor end after a device sync that followed it. Each gives a bound on the
//! offset. Where both allow one and zero is not among them, the work is moved to the bound that is likely to be tight.
//! Where a few records alone break a bound by far, it is they that are wrong.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::thresholds::*;
use crate::build::{TraceBuilder, clamp_time};
use crate::format::CallClass;
use crate::import::MERGED_PROCESSES;
use crate::model::{Call, Process, Trace, Work};
use crate::table::Id;

/// A process, and its number for a GPU.
type Gpu = (Id<Process>, u32);

/// The two largest amounts by which a GPU's records break one rule, and how many break it.
#[derive(Clone, Copy)]
struct Excess {
    largest_ns: [i64; 2],
    records: u64,
    /// Those that break it by far.
    gross: u64,
}

impl Default for Excess {
    fn default() -> Self {
        Excess { largest_ns: [i64::MIN / 2; 2], records: 0, gross: 0 }
    }
}

impl Excess {
    fn rank(&mut self, excess_ns: i64) {
        let [first, second] = self.largest_ns;
        self.largest_ns = [first.max(excess_ns), second.max(first.min(excess_ns))];
    }

    fn add(&mut self, excess_ns: i64) {
        self.rank(excess_ns);
        self.records += u64::from(excess_ns > CLOCK_TOLERANCE_NS);
        self.gross += u64::from(excess_ns > GROSS_EXCESS_NS);
    }

    fn absorb(&mut self, other: Excess) {
        other.largest_ns.into_iter().for_each(|excess_ns| self.rank(excess_ns));
        self.records += other.records;
        self.gross += other.gross;
    }

    /// How far to move the work so that it keeps this rule, unless that breaks the other or one record alone asks it.
    fn offset_ns(self, other: Excess, launched: u64) -> Option<i64> {
        let ([first, second], room_ns) = (self.largest_ns, -other.largest_ns[0]);
        let is_shared = second >= first / 2 || launched == 1;
        (self.records > 0 && is_shared && first - CLOCK_TOLERANCE_NS <= room_ns)
            .then(|| (first + LATENCY_NS).min(room_ns).max(first))
    }
}

#[derive(Clone, Copy, Default)]
struct Evidence {
    before_launch: Excess,
    after_sync: Excess,
    /// Of the syncs that took long enough to have waited.
    after_wait: Excess,
    launched: u64,
}

impl Evidence {
    fn absorb(&mut self, other: Evidence) {
        self.before_launch.absorb(other.before_launch);
        self.after_sync.absorb(other.after_sync);
        self.after_wait.absorb(other.after_wait);
        self.launched += other.launched;
    }

    /// What to add to the GPU's times, if one offset explains them.
    fn offset_ns(self) -> Option<i64> {
        let Evidence { before_launch, after_sync, after_wait, launched } = self;
        before_launch.offset_ns(after_sync, launched).or_else(|| {
            let by_sync_ns = -after_sync.offset_ns(before_launch, launched)?;
            // A sync that found the GPU idle says little, but then some launch found it idle too.
            let has_waited = after_wait.largest_ns[0] == after_sync.largest_ns[0];
            Some(if has_waited { by_sync_ns } else { by_sync_ns.min(before_launch.largest_ns[0] + LATENCY_NS) })
        })
    }

    fn has_few_gross(self) -> bool {
        let most = (self.launched / LAUNCHES_FOR_EACH_STRAY).clamp(1, MOST_STRAYS as u64);
        (1..=most).contains(&(self.before_launch.gross + self.after_sync.gross))
    }
}

/// Each thread's device syncs. They are left out where a process has several GPUs, since few tools say which is meant.
fn device_syncs(trace: &Trace) -> Vec<Vec<&Call>> {
    let mut gpus = vec![Vec::new(); trace.processes.len()];
    trace.streams.iter().for_each(|stream| gpus[stream.process.index()].push(stream.device_number));
    let has_one = Vec::from_iter(gpus.iter().map(|numbers| numbers.iter().all(|&number| number == numbers[0])));
    let waits_for_all = Vec::from_iter(
        trace.call_details.iter().map(|it| it.class == CallClass::DeviceSync && it.succeeded() && !it.traits.is_vulkan),
    );
    let found: Vec<&Call> = trace.calls.par_iter().filter(|call| waits_for_all[call.detail.index()]).collect();
    let mut syncs = vec![Vec::new(); trace.threads.len()];
    for call in found.into_iter().filter(|call| has_one[trace.threads[call.thread].process.index()]) {
        syncs[call.thread.index()].push(call);
    }
    syncs
}

fn sync_after<'a>(syncs: &[Vec<&'a Call>], launch: &Call) -> Option<&'a Call> {
    let syncs = &syncs[launch.thread.index()];
    syncs.get(syncs.partition_point(|sync| sync.start_ns < launch.end_ns())).copied()
}

fn evidence(trace: &Trace) -> BTreeMap<Gpu, Evidence> {
    let syncs = device_syncs(trace);
    let by_stream = |part: &[Work]| {
        let mut streams = vec![Evidence::default(); trace.streams.len()];
        for (work, launch) in part.iter().filter_map(|work| Some((work, &trace.calls[work.call?]))) {
            let evidence = &mut streams[work.stream.index()];
            evidence.launched += 1;
            evidence.before_launch.add(launch.start_ns - work.start_ns);
            if let Some(sync) = sync_after(&syncs, launch) {
                evidence.after_sync.add(work.end_ns() - sync.end_ns());
                if sync.duration_ns > IDLE_SYNC_NS {
                    evidence.after_wait.add(work.end_ns() - sync.end_ns());
                }
            }
        }
        streams
    };
    let part_rows = trace.work.len().div_ceil(rayon::current_num_threads()).max(1);
    let parts: Vec<_> = trace.work.par_chunks(part_rows).map(by_stream).collect();
    let mut gpus = BTreeMap::<Gpu, Evidence>::new();
    for (stream, found) in parts.into_iter().flat_map(|part| trace.streams.iter().zip(part)) {
        gpus.entry((stream.process, stream.device_number)).or_default().absorb(found);
    }
    gpus
}

/// Leaves out work that starts far from where it can, and ends that which only runs past its sync. Returns whether
/// there was any.
fn mend_lone_records(builder: &mut TraceBuilder, gpus: &BTreeMap<Gpu, Evidence>) -> bool {
    let trace = &builder.trace;
    let has_lone = |found: &Evidence| found.offset_ns().is_none() && found.has_few_gross();
    let is_doubted = |gpu: Gpu| gpus.get(&gpu).is_some_and(has_lone);
    let is_doubted = Vec::from_iter(trace.streams.iter().map(|it| is_doubted((it.process, it.device_number))));
    if !is_doubted.contains(&true) {
        return false;
    }
    let is_ours = Vec::from_iter(trace.streams.iter().map(|stream| trace.processes[stream.process].is_ours()));
    let (syncs, mut strays, mut overruns) = (device_syncs(trace), Vec::new(), Vec::new());
    for (id, work) in trace.work.with_ids().filter(|(_, work)| is_doubted[work.stream.index()]) {
        let Some(call) = work.call else { continue };
        let latest_ns = sync_after(&syncs, &trace.calls[call]).map_or(i64::MAX, Call::end_ns);
        // Our recorder has one clock for both, so a late end there is work that the sync did not wait for.
        let is_late = work.end_ns() - GROSS_EXCESS_NS > latest_ns && !is_ours[work.stream.index()];
        if trace.calls[call].start_ns - work.start_ns > GROSS_EXCESS_NS || (is_late && work.start_ns >= latest_ns) {
            strays.push((id, call));
        } else if is_late {
            overruns.push((id, latest_ns - work.start_ns));
        }
    }
    let trace = &mut builder.trace;
    overruns.iter().for_each(|&(id, duration_ns)| trace.work[id].duration_ns = duration_ns);
    strays.iter().for_each(|&(_, call)| trace.calls[call].work_count -= 1);
    let mut ids = (0..).map(Id::new);
    trace.work.0.retain(|_| strays.binary_search_by_key(&ids.next(), |&(id, _)| Some(id)).is_err());
    for (kind, count, message) in [
        ("stray_records", strays.len(), "GPU records left out because they lie far from their launch: {count}"),
        (
            "overrunning_kernels",
            overruns.len(),
            "GPU records that ran past a sync that waited for them, and were ended there: {count}",
        ),
    ] {
        if count > 0 {
            builder.note(kind, count as u64, message);
        }
    }
    !(strays.is_empty() && overruns.is_empty())
}

fn duration_text(time_ns: i64) -> String {
    match time_ns.abs() as f64 {
        time_ns @ ..1e9 => format!("{:.3} ms", time_ns / 1e6),
        time_ns => format!("{:.3} s", time_ns / 1e9),
    }
}

pub(in crate::build) fn disagree(trace: &Trace) -> bool {
    evidence(trace).values().any(|found| found.before_launch.records + found.after_sync.records > 0)
}

/// The work is linked. Returns whether any was changed.
pub(in crate::build) fn mend(builder: &mut TraceBuilder) -> bool {
    // The links are then in more doubt than the times.
    if builder.notes.iter().any(|note| note.kind == MERGED_PROCESSES) {
        return false;
    }
    let mut gpus = evidence(&builder.trace);
    let is_changed = mend_lone_records(builder, &gpus);
    if is_changed {
        gpus = evidence(&builder.trace);
    }
    let (mut offsets, mut impossible) = (BTreeMap::new(), Excess::default());
    for (gpu, found) in gpus {
        match found.offset_ns() {
            Some(offset_ns) => _ = offsets.insert(gpu, offset_ns),
            None => [found.before_launch, found.after_sync].into_iter().for_each(|excess| impossible.absorb(excess)),
        }
    }
    if impossible.records > 0 {
        let message = format!(
            "GPU records that start before their launch or end after a sync, by up to {}; no one offset between the \
             clocks explains them, so gaps that short are uncertain: {{count}}",
            duration_text(impossible.largest_ns[0])
        );
        builder.note("clocks_disagree", impossible.records, &message);
    }
    let Some(&largest_ns) = offsets.values().max_by_key(|offset_ns| offset_ns.abs()) else { return is_changed };
    let (way, amount) = (if largest_ns > 0 { "behind" } else { "ahead of" }, duration_text(largest_ns));
    let message = match offsets.len() {
        1 => format!("the GPU's clock was {amount} {way} the host's, and its work was moved by that much"),
        _ => format!(
            "the clocks of {{count}} GPUs were up to {amount} {way} the host's, and their work was moved to fit"
        ),
    };
    builder.note("gpu_clock_offset", offsets.len() as u64, &message);

    let trace = &mut builder.trace;
    let offset_of = |gpu: Gpu| offsets.get(&gpu).copied().unwrap_or(0);
    let moved = |time_ns: i64, by_ns| clamp_time(time_ns.saturating_add(by_ns));
    let of_stream = Vec::from_iter(trace.streams.iter().map(|it| offset_of((it.process, it.device_number))));
    trace.work.par_iter_mut().for_each(|work| work.start_ns = moved(work.start_ns, of_stream[work.stream.index()]));
    // A launch's counters are found by its start.
    for sample in trace.samples.iter_mut().filter(|sample| !sample.kernel.is_empty()) {
        sample.time_ns =
            moved(sample.time_ns, sample.device_number.map_or(0, |number| offset_of((sample.process, number))));
    }
    true
}
