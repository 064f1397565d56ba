//! Builds a [`Trace`] from batches. The builder owns every id: importers know only their own numbers.
//!
//! Rows may arrive in any order, so `add` only interns and stores. `finish` sorts, then links.

mod finish;
mod hip;
mod link;
mod long;
mod queues;
mod shift;
mod sort;
mod stacks;
mod stalls;
mod times;
mod untimed;
mod watched;

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::long::{LongBuilder, LongTrace, Opened, Packed, PackedEvents};
use self::times::stale_starts;
pub(crate) use self::times::strays::{Extent, origin_ns};
use crate::format::{
    Batch, CallRow, CallTraits, Detail, Label, LabelKind, Phase, PhaseRow, SpanRow, SyncRow, Text, WorkKind, WorkRow,
};
use crate::import::Sink;
use crate::model::*;
use crate::symbols::demangle;
use crate::table::{Id, Table};

/// Times beyond these (about 110 and 9 years) are clamped, so that no sum of a few of them overflows.
const MAX_TIME_NS: i64 = (1 << 62) - (1 << 60);
const MAX_DURATION_NS: i64 = 1 << 58;

type Properties = BTreeMap<String, String>;

#[derive(Default)]
pub struct TraceBuilder {
    trace: Trace,
    keep: Option<(i64, i64)>,
    /// By process.
    extents: Vec<Extent>,
    recent: BTreeMap<Id<Process>, stale_starts::Recent>,
    processes: FxHashMap<u64, Id<Process>>,
    threads: Interner<(Id<Process>, u64), Thread>,
    streams: Interner<(Id<Process>, u32, u64), Stream>,
    details: Interner<Detail, Detail>,
    call_details: Interner<CallDetail, CallDetail>,
    span_details: Interner<SpanDetail, SpanDetail>,
    demangled: FxHashMap<Text, Text>,
    device_properties: BTreeMap<(Id<Process>, u32), Properties>,
    phases: Vec<(Id<Process>, PhaseRow)>,
    open_calls: Vec<Call>,
    open_spans: Vec<Span>,
    /// The thread and start of each open call or span that a later row replaced.
    closed: FxHashSet<(Id<Thread>, i64)>,
    untimed: Vec<Work>,
    syncs: Vec<link::PendingSync>,
    stacks: stacks::PendingStacks,
    queues: queues::PendingQueues,
    notes: Vec<Diagnostic>,
}

/// Finds a table's rows by key. Neighbouring events mostly share theirs, so the last answer is kept at hand.
struct Interner<K, T> {
    ids: FxHashMap<K, Id<T>>,
    last: Option<(K, Id<T>)>,
}

impl<K, T> Default for Interner<K, T> {
    fn default() -> Self {
        Interner { ids: FxHashMap::default(), last: None }
    }
}

impl<K: Copy + Eq + Hash, T> Interner<K, T> {
    fn id(&mut self, table: &mut Table<T>, key: K, new_row: impl FnOnce() -> T) -> Id<T> {
        match self.last {
            Some((last, id)) if last == key => id,
            _ => {
                let known = self.ids.get(&key).copied();
                let id = known.unwrap_or_else(|| *self.ids.entry(key).or_insert(table.push(new_row())));
                self.last = Some((key, id));
                id
            }
        }
    }
}

/// The earliest time in a batch.
pub fn first_time(batch: &Batch) -> Option<i64> {
    let earliest = [
        batch.work.iter().filter(|row| !row.untimed).map(|row| row.start_ns).min(),
        batch.calls.iter().map(|row| row.start_ns).min(),
        batch.spans.iter().map(|row| row.start_ns).min(),
        batch.allocations.iter().map(|row| row.time_ns).min(),
        // A kernel's counter may come with no time.
        batch.samples.iter().filter(|row| row.time_ns != 0 || row.kernel.is_empty()).map(|row| row.time_ns).min(),
        batch.cpu_samples.iter().map(|row| row.time_ns).min(),
        batch.gap_samples.iter().map(|row| row.time_ns).min(),
        batch.phases.iter().map(|row| row.time_ns).min(),
        batch.watched_steps.iter().map(|row| row.start_ns).min(),
        batch.hold_ups.iter().map(|row| row.start_ns).min(),
    ];
    earliest.into_iter().flatten().min().map(clamp_time)
}

fn clamp_time(time_ns: i64) -> i64 {
    time_ns.clamp(-MAX_TIME_NS, MAX_TIME_NS)
}

/// The batch being added: whose it is, and its strings' numbers in the trace.
struct Source {
    process: Id<Process>,
    texts: Vec<Text>,
}

impl Source {
    fn text(&self, local: Text) -> Text {
        self.texts[local.0 as usize]
    }
}

impl Sink for TraceBuilder {
    fn add(&mut self, source: u64, batch: Batch) {
        let process = *self
            .processes
            .entry(source)
            .or_insert_with(|| self.trace.processes.push(Process { last_seen_ns: -MAX_TIME_NS, ..Process::default() }));
        let source = Source { process, texts: batch.texts.iter().map(|text| self.trace.texts.intern(text)).collect() };
        self.extents.resize_with(self.trace.processes.len(), Extent::default);
        self.extents[process.index()].add(&batch);

        let details: Vec<_> = batch.details.iter().map(|detail| self.add_detail(&source, detail)).collect();
        stale_starts::add(self, process, &batch, &details);
        batch.calls.iter().for_each(|row| self.add_call(&source, row));
        batch.spans.iter().for_each(|row| self.add_span(&source, row));
        batch.syncs.iter().for_each(|row| self.add_sync(&source, row));
        batch.labels.iter().for_each(|row| self.add_label(&source, row));
        self.add_measurements(&source, &batch);
        self.add_stack_rows(&source, &batch);
        self.add_kernel_rows(&source, &batch);
        self.add_queue_rows(&source, &batch, &details);
        self.add_watched_rows(&source, &batch);
        self.add_facts(process, &batch);
    }
}

impl TraceBuilder {
    /// Leaves out events that lie wholly outside these times, which are on the producer's clock.
    pub(crate) fn keep_only(&mut self, from_ns: i64, to_ns: i64) {
        self.keep = Some((from_ns, to_ns));
    }

    /// An event's start and duration, unless it is cut away. One still open may reach into the part that is kept.
    fn admit(&mut self, process: Id<Process>, start_ns: i64, duration_ns: i64, open: bool) -> Option<(i64, i64)> {
        let (start_ns, duration_ns) = (clamp_time(start_ns), duration_ns.clamp(0, MAX_DURATION_NS));
        let end_ns = start_ns + duration_ns;
        let last_seen_ns = &mut self.trace.processes[process].last_seen_ns;
        *last_seen_ns = end_ns.max(*last_seen_ns);
        if self.keep.is_some_and(|(from, to)| start_ns > to || (end_ns < from && !open)) {
            self.trace.is_cut = true;
            return None;
        }
        Some((start_ns, duration_ns))
    }

    fn thread(&mut self, process: Id<Process>, tid: u64) -> Id<Thread> {
        self.threads.id(&mut self.trace.threads, (process, tid), || Thread { process, tid, name: Text::EMPTY })
    }

    fn stream(&mut self, process: Id<Process>, device_number: u32, number: u64) -> Id<Stream> {
        // Which GPU this is waits for `finish`, since its UUID may come in a later batch.
        let new = || Stream {
            process,
            device: Id::new(0),
            device_number,
            number,
            name: Text::EMPTY,
            is_default: false,
            is_blocking: false,
        };
        self.streams.id(&mut self.trace.streams, (process, device_number, number), new)
    }

    fn kernel_name(&mut self, name: Text) -> Text {
        if name.is_empty() {
            return name;
        }
        let texts = &mut self.trace.texts;
        *self.demangled.entry(name).or_insert_with(|| {
            let demangled = demangle(&texts[name]).into_owned();
            texts.intern(&demangled)
        })
    }

    fn detail(&mut self, detail: Detail) -> Id<Detail> {
        self.details.id(&mut self.trace.details, detail, || detail)
    }

    fn add_detail(&mut self, source: &Source, detail: &Detail) -> Id<Detail> {
        let name = source.text(detail.name);
        let name = if detail.kind == WorkKind::Kernel { self.kernel_name(name) } else { name };
        self.detail(Detail { name, args: source.text(detail.args), ..*detail })
    }

    fn add_work(&mut self, process: Id<Process>, row: &WorkRow, detail: Id<Detail>) {
        let Some((start_ns, duration_ns)) = self.admit(process, row.start_ns, row.duration_ns, false) else {
            return;
        };
        let stream = self.stream(process, row.device, row.stream);
        let work = Work { start_ns, duration_ns, stream, detail, correlation: row.correlation, call: None };
        if row.untimed { &mut self.untimed } else { &mut self.trace.work.0 }.push(work);
    }

    fn add_call(&mut self, source: &Source, row: &CallRow) {
        let Some((start_ns, duration_ns)) =
            self.admit(source.process, row.start_ns, row.duration_ns, row.open || row.closes)
        else {
            return;
        };
        let detail = CallDetail {
            name: source.text(row.name),
            class: row.class,
            traits: CallTraits::default(),
            result: row.result,
            device_number: row.device,
            stream: row.device.zip(row.stream).map(|(device, stream)| self.stream(source.process, device, stream)),
            kernel: self.kernel_name(source.text(row.kernel)),
            captured: row.captured,
            stack: self.stack(source.process, row.python_stack, row.native_stack),
            open: row.open,
        };
        // The traits follow from the name, which is read only when the detail is new.
        let with_traits = || CallDetail { traits: CallTraits::of(&self.trace.texts[detail.name]), ..detail };
        let detail = self.call_details.id(&mut self.trace.call_details, detail, with_traits);
        let thread = self.thread(source.process, row.thread);
        let call = Call { start_ns, duration_ns, thread, detail, correlation: row.correlation, work_count: 0 };
        if row.closes {
            self.closed.insert((thread, start_ns));
        }
        if row.open { &mut self.open_calls } else { &mut self.trace.calls.0 }.push(call);
    }

    fn add_span(&mut self, source: &Source, row: &SpanRow) {
        let Some((start_ns, duration_ns)) =
            self.admit(source.process, row.start_ns, row.duration_ns, row.open || row.closes)
        else {
            return;
        };
        let detail = SpanDetail {
            kind: row.kind,
            name: source.text(row.name),
            domain: source.text(row.domain),
            category: source.text(row.category),
            color_argb: row.color_argb,
        };
        let detail = self.span_details.id(&mut self.trace.span_details, detail, || detail);
        let thread = self.thread(source.process, row.thread);
        let (args, open, sequence) = (source.text(row.args), row.open, crate::SequenceNumber::new(row.sequence));
        let span = Span { start_ns, duration_ns, thread, detail, args, open, sequence };
        if row.closes {
            self.closed.insert((thread, start_ns));
        }
        if row.open { &mut self.open_spans } else { &mut self.trace.spans.0 }.push(span);
    }

    fn add_sync(&mut self, source: &Source, row: &SyncRow) {
        let mut stream = |number: Option<u64>| Some(self.stream(source.process, row.device?, number?));
        let sync = link::PendingSync {
            process: source.process,
            correlation: row.correlation,
            class: row.class,
            device_number: row.device,
            stream: stream(row.stream),
            event: row.event,
            record_correlation: row.record_correlation,
            record_stream: stream(row.record_stream),
        };
        self.syncs.push(sync);
    }

    fn add_label(&mut self, source: &Source, row: &Label) {
        match row.kind {
            LabelKind::Thread => {
                let thread = self.thread(source.process, row.id);
                self.trace.threads[thread].name = source.text(row.name);
            }
            LabelKind::Stream => {
                let stream = self.stream(source.process, row.device, row.id);
                self.trace.streams[stream].name = source.text(row.name);
            }
            LabelKind::DefaultStream => {
                let stream = self.stream(source.process, row.device, row.id);
                self.trace.streams[stream].is_default = true;
            }
            LabelKind::BlockingStream => {
                let stream = self.stream(source.process, row.device, row.id);
                self.trace.streams[stream].is_blocking = true;
            }
            LabelKind::Unknown => {}
        }
    }

    fn add_measurements(&mut self, source: &Source, batch: &Batch) {
        let process = source.process;
        for row in &batch.allocations {
            let Some((time_ns, _)) = self.admit(process, row.time_ns, 0, false) else { continue };
            let thread = row.thread.map(|tid| self.thread(process, tid));
            let stack = self.stack(process, row.python_stack, row.native_stack);
            self.trace.allocations.push(Allocation {
                time_ns,
                process,
                thread,
                correlation: row.correlation,
                call: None,
                device_number: row.device,
                address: row.address,
                bytes: row.bytes,
                memory: row.memory,
                freed: row.freed,
                pool_allocated_bytes: row.pool_allocated_bytes,
                pool_reserved_bytes: row.pool_reserved_bytes,
                stack,
                failed: row.failed,
                device_memory: source.text(row.device_memory),
            });
        }
        for row in &batch.samples {
            let Some((time_ns, duration_ns)) = self.admit(process, row.time_ns, row.duration_ns, false) else {
                continue;
            };
            let kernel = self.kernel_name(source.text(row.kernel));
            self.trace.samples.push(Sample {
                time_ns,
                duration_ns,
                process,
                device_number: row.device,
                metric: source.text(row.metric),
                unit: source.text(row.unit),
                value: row.value,
                correlation: row.correlation,
                kernel,
            });
        }
    }

    fn add_facts(&mut self, process: Id<Process>, batch: &Batch) {
        for row in &batch.properties {
            let properties = match row.device {
                Some(number) => self.device_properties.entry((process, number)).or_default(),
                None => &mut self.trace.processes[process].properties,
            };
            properties.insert(batch.text(row.key).to_owned(), batch.text(row.value).to_owned());
        }
        for row in &batch.phases {
            let row = PhaseRow { time_ns: clamp_time(row.time_ns), ..*row };
            let last_seen_ns = &mut self.trace.processes[process].last_seen_ns;
            *last_seen_ns = row.time_ns.max(*last_seen_ns);
            if row.phase != Phase::Alive {
                self.phases.push((process, row));
            }
        }
        for row in &batch.notes {
            self.note(batch.text(row.kind), row.count, batch.text(row.message));
        }
    }

    fn note(&mut self, kind: &str, count: u64, message: &str) {
        self.notes.push(Diagnostic { kind: kind.to_owned(), count, message: message.to_owned() });
    }
}
