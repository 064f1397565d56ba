//! A whole run in memory. An event is 32 bytes: its times, its track and the id of what repeats about it.
//!
//! Times are nanoseconds since [`Trace::origin_ns`]. Work, calls and spans are each sorted by start.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::errors::ErrorLocation;
use crate::format::{CallClass, CallTraits, Detail, MemoryKind, SpanKind, Text, Vendor, keys};
use crate::stacks::{Capture, CpuSample, Frame, GapSample, Stack};
use crate::stalls::{Instruction, Stall};
use crate::table::{Id, Table, Texts};

#[derive(Debug, Default)]
pub struct Trace {
    /// The first moment of the trace on its producer's clock: Unix time for gpuwhy's own recordings.
    pub origin_ns: i64,
    /// Whether events far outside `--from` and `--to` were left out while reading.
    pub is_cut: bool,
    pub texts: Texts,
    pub processes: Table<Process>,
    pub devices: Table<Device>,
    pub threads: Table<Thread>,
    pub streams: Table<Stream>,
    /// Kernel names here are demangled.
    pub details: Table<Detail>,
    pub call_details: Table<CallDetail>,
    pub span_details: Table<SpanDetail>,
    pub work: Table<Work>,
    pub calls: Table<Call>,
    /// Of spans that start together, the longer comes first.
    pub spans: Table<Span>,
    /// In the order of their calls.
    pub syncs: Vec<Sync>,
    pub untimed: Vec<Untimed>,
    pub allocations: Vec<Allocation>,
    pub samples: Vec<Sample>,
    pub frames: Table<Frame>,
    pub stacks: Table<Stack>,
    /// By process, graph and node.
    pub captures: FxHashMap<(Id<Process>, u32, u32), Capture>,
    /// By process and graph.
    pub graphs_with_host_nodes: FxHashSet<(Id<Process>, u32)>,
    /// Both are in order of time.
    pub cpu_samples: Vec<CpuSample>,
    pub gap_samples: Vec<GapSample>,
    pub stalls: Vec<Stall>,
    /// By cubin, function and offset.
    pub instructions: FxHashMap<(u64, Text, u64), Instruction>,
    /// In order of process and error.
    pub errors: Vec<ErrorLocation>,
    pub queues: crate::queues::Queues,
    pub watched: crate::watched::Watched,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub properties: BTreeMap<String, String>,
    /// The GPU behind each device number that the process used.
    pub devices: BTreeMap<u32, Id<Device>>,
    /// Stretches `(start, end)` in which nothing was recorded on purpose.
    pub pauses: Vec<(i64, i64)>,
    /// Whether its recorder was ever switched on.
    pub has_recorded: bool,
    /// The last moment at which the process is known to have run.
    pub last_seen_ns: i64,
    /// Its recorder never wrote an end mark: the process was killed, or still runs.
    pub cut_short: bool,
}

impl Process {
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// Whether `gpuwhy run` recorded this process, so that every launch should have its work.
    pub fn is_ours(&self) -> bool {
        self.property(keys::PRODUCER) == Some(keys::GPUWHY)
    }

    /// Whether this is `gpuwhy run` itself, whose rows describe the run as a whole.
    pub fn is_launcher(&self) -> bool {
        self.properties.contains_key(keys::LAUNCHER)
    }
}

/// One GPU, however many processes used it.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub vendor: Option<Vendor>,
    pub properties: BTreeMap<String, String>,
}

impl Device {
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub process: Id<Process>,
    pub tid: u64,
    pub name: Text,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub process: Id<Process>,
    pub device: Id<Device>,
    /// The device's number in this process.
    pub device_number: u32,
    pub number: u64,
    pub name: Text,
    /// Known to be the legacy default stream.
    pub is_default: bool,
    /// Known to wait for the legacy default stream, which waits for it in turn.
    pub is_blocking: bool,
}

/// A kernel, copy, memset or whole graph that ran on a GPU. Work on one stream may overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub stream: Id<Stream>,
    pub detail: Id<Detail>,
    pub correlation: u32,
    /// The call that launched it. A graph launch has many pieces of work.
    pub call: Option<Id<Call>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub thread: Id<Thread>,
    pub detail: Id<CallDetail>,
    pub correlation: u32,
    /// How many pieces of timed work it launched.
    pub work_count: u32,
}

/// See [`crate::format::CallRow`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallDetail {
    pub name: Text,
    pub class: CallClass,
    pub traits: CallTraits,
    pub result: u32,
    pub device_number: Option<u32>,
    pub stream: Option<Id<Stream>>,
    pub kernel: Text,
    pub captured: bool,
    pub stack: Option<Id<Stack>>,
    /// The call never returned; its duration runs to the end of its process's recording.
    pub open: bool,
}

impl CallDetail {
    pub fn succeeded(&self) -> bool {
        self.result == 0 && !self.open
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub thread: Id<Thread>,
    pub detail: Id<SpanDetail>,
    /// A JSON object, or empty. It is no part of the detail because it often differs from span to span.
    pub args: Text,
    /// The span never ended; its duration runs to the end of its process's recording.
    pub open: bool,
    pub sequence: SequenceNumber,
}

/// See [`crate::format::SpanRow`]. It wraps at three bytes, which keeps a span at 32; no pass has that many nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceNumber([u8; 3]);

impl SequenceNumber {
    pub fn new(number: Option<u32>) -> Self {
        let [bytes @ .., _] = number.map_or(0, |number| number % 0xff_ffff + 1).to_le_bytes();
        SequenceNumber(bytes)
    }

    pub fn get(self) -> Option<u32> {
        u32::from_le_bytes([self.0[0], self.0[1], self.0[2], 0]).checked_sub(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanDetail {
    pub kind: SpanKind,
    pub name: Text,
    pub domain: Text,
    pub category: Text,
    pub color_argb: Option<u32>,
}

/// What a call that records an event, waits or queries refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sync {
    pub call: Id<Call>,
    pub class: CallClass,
    pub device_number: Option<u32>,
    /// The stream that is waited for, recorded on, or made to wait.
    pub stream: Option<Id<Stream>>,
    /// For a wait on an event: the call that recorded the event, and the stream it did so on.
    pub record: Option<Id<Call>>,
    pub record_stream: Option<Id<Stream>>,
}

/// Work that was submitted, but has no times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Untimed {
    pub stream: Id<Stream>,
    pub detail: Id<Detail>,
    pub correlation: u32,
    pub call: Option<Id<Call>>,
    pub fate: Fate,
    /// Only the launch was recorded.
    pub lacks_record: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// A later sync succeeded, or later work ran on its stream.
    Finished,
    /// Nothing shows that it finished: it hung, faulted or was still queued.
    Unfinished,
}

/// See [`crate::format::AllocationRow`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub time_ns: i64,
    pub process: Id<Process>,
    pub thread: Option<Id<Thread>>,
    pub correlation: u32,
    pub call: Option<Id<Call>>,
    pub device_number: Option<u32>,
    pub address: u64,
    pub bytes: Option<u64>,
    pub memory: MemoryKind,
    pub freed: bool,
    pub pool_allocated_bytes: Option<u64>,
    pub pool_reserved_bytes: Option<u64>,
    pub stack: Option<Id<crate::Stack>>,
    pub failed: bool,
    pub device_memory: Text,
}

/// See [`crate::format::SampleRow`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time_ns: i64,
    pub duration_ns: i64,
    pub process: Id<Process>,
    pub device_number: Option<u32>,
    pub metric: Text,
    pub unit: Text,
    pub value: f64,
    pub correlation: u32,
    pub kernel: Text,
}

/// Something that was lost or repaired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub kind: String,
    pub count: u64,
    pub message: String,
}

macro_rules! timed {
    ($($event:ty),*) => {$(
        impl $event {
            pub fn end_ns(&self) -> i64 {
                self.start_ns + self.duration_ns
            }
        }
        const _: () = assert!(size_of::<$event>() == 32);
    )*};
}
timed!(Work, Call, Span);

impl Trace {
    pub fn process_of_work(&self, work: &Work) -> &Process {
        &self.processes[self.streams[work.stream].process]
    }

    pub fn process_of_thread(&self, thread: Id<Thread>) -> &Process {
        &self.processes[self.threads[thread].process]
    }

    pub fn launcher_property(&self, key: &str) -> Option<&str> {
        self.processes.iter().filter(|process| process.is_launcher()).find_map(|process| process.property(key))
    }

    /// Whether it is a run of `gpuwhy kernel`.
    pub fn is_profiled(&self) -> bool {
        self.processes.iter().any(|process| process.property(crate::format::keys::PROFILED).is_some())
    }

    /// The first, where a call has several.
    pub fn sync_of(&self, call: Id<Call>) -> Option<&Sync> {
        self.syncs.get(self.syncs.partition_point(|sync| sync.call < call)).filter(|sync| sync.call == call)
    }

    /// The sum of the diagnostics of one kind.
    pub fn diagnosed(&self, kind: &str) -> u64 {
        self.diagnostics.iter().filter(|found| found.kind == kind).fold(0, |sum, found| sum.saturating_add(found.count))
    }
}
