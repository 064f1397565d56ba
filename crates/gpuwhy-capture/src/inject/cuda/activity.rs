//! Turns CUPTI's activity records into rows. All of this runs on the writer's thread.

use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::{FxHashMap, FxHashSet};

use super::buffers::{Address, BUFFER_BYTES};
use super::{Cuda, guest, salvage};
use crate::format::*;
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::writer::Output;
use crate::nvidia::cupti::{
    self, AllocationRecord, CopyRecord, GraphRecord, KernelRecord, MemsetRecord, MigrationRecord, PeerCopyRecord, later,
};
use crate::nvidia::driver::Driver;
use crate::{now_ns, text};

/// Migrations belong to no stream, so they get one of their own.
const MIGRATION_STREAM: u32 = u32::MAX;

#[derive(Default)]
pub struct Collector {
    /// The offsets of records that were written while CUPTI still held their buffer.
    salvaged: FxHashMap<Address, FxHashSet<usize>>,
    described_devices: bool,
    labelled_migrations: FxHashSet<u32>,
}

/// What every kind of GPU work has.
struct Timing {
    start: u64,
    end: u64,
    device: u32,
    stream: u32,
    correlation: u32,
}

macro_rules! timing {
    ($record:expr) => {
        Timing {
            start: $record.start(),
            end: $record.end(),
            device: $record.device(),
            stream: $record.stream(),
            correlation: $record.correlation(),
        }
    };
}

/// The fields that kernels, copies and memsets share.
macro_rules! detail {
    ($kind:expr, $record:expr) => {
        Detail {
            kind: $kind,
            graph: Some($record.graph()).filter(|&graph| graph != 0),
            // The upper half repeats the graph's id.
            graph_node: ($record.node() != 0).then_some($record.node() as u32),
            channel: ($record.channel_kind() != 0).then_some($record.channel()),
            channel_kind: ChannelKind::from_raw($record.channel_kind().into()),
            ..Detail::default()
        }
    };
}

fn direction(copy_kind: u8) -> Direction {
    match copy_kind {
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        10 => Direction::PeerToPeer,
        _ => Direction::Unknown,
    }
}

fn memory(kind: impl Into<u32>) -> MemoryKind {
    match kind.into() {
        1 => MemoryKind::Pageable,
        2 => MemoryKind::Pinned,
        3 | 6 => MemoryKind::Device,
        4 => MemoryKind::Array,
        5 | 7 => MemoryKind::Managed,
        _ => MemoryKind::Unknown,
    }
}

impl Collector {
    /// Writes the buffers that CUPTI has returned.
    pub fn collect(&mut self, recorder: &Recorder, cuda: &Cuda, output: &mut Output) {
        if cuda.has_context.load(SeqCst) && !std::mem::replace(&mut self.described_devices, true) {
            describe_devices(&mut output.rows);
        }
        let attached = lock(&cuda.attached);
        for (address, valid_bytes) in cuda.buffers.take_completed() {
            let salvaged = self.salvaged.remove(&address).unwrap_or_default();
            let (mut record, mut of_guest) = (std::ptr::null_mut(), Vec::new());
            // SAFETY: CUPTI filled this buffer and has given it back, and each record that it yields is whole.
            unsafe {
                let mut has_record = cuda.subscription.next_record(address as *mut u8, valid_bytes, &mut record);
                while has_record {
                    let this = record;
                    has_record = cuda.subscription.next_record(address as *mut u8, valid_bytes, &mut record);
                    if guest::KINDS.contains(&this.cast::<u32>().read()) {
                        let end = if has_record { record as usize } else { address + valid_bytes };
                        of_guest.push(std::slice::from_raw_parts(this.cast_const(), end - this as usize));
                    } else if !salvaged.contains(&(this as usize - address)) {
                        self.write_record(recorder, cuda, this, output);
                    }
                }
                if !of_guest.is_empty() {
                    cuda.guest.receive(&of_guest, || cuda.cupti_now());
                }
                cuda.buffers.recycle(address);
            }
        }
        recorder.threads.count_lost(cuda.dropped_before_detaching.swap(0, SeqCst));
        if *attached && !cuda.has_failed.load(SeqCst) {
            recorder.threads.count_lost(cuda.subscription.take_dropped());
        }
    }

    /// Writes the finished records of the buffers that CUPTI still holds.
    pub fn salvage(&mut self, recorder: &Recorder, cuda: &Cuda, output: &mut Output) {
        // Finished records are found by their look, which is known only among our own and for a sole subscriber.
        if cuda.guest.is_tracing.load(SeqCst) || cuda.subscription.is_shared() {
            return;
        }
        let on_cupti_clock = |time_ns: i64| (time_ns - cuda.clock_offset_ns) as u64;
        for (address, lent_ns) in cuda.buffers.lent() {
            let plausible = salvage::plausible_times(on_cupti_clock(lent_ns), on_cupti_clock(now_ns()));
            // SAFETY: buffers are aligned and never freed, and only this thread recycles them.
            let words = unsafe { std::slice::from_raw_parts(address as *const _, BUFFER_BYTES / 8) };
            for offset in salvage::finished_records(words, &plausible) {
                if self.salvaged.entry(address).or_default().insert(offset) {
                    // SAFETY: a whole record lies there, which CUPTI has finished with.
                    unsafe { self.write_record(recorder, cuda, (address + offset) as *const u8, output) };
                }
            }
        }
    }

    /// # Safety
    /// `record` points at a whole activity record.
    unsafe fn write_record(&mut self, recorder: &Recorder, cuda: &Cuda, record: *const u8, output: &mut Output) {
        output.make_room();
        // SAFETY: every record starts with its kind, which says which view fits it.
        let (timing, detail) = unsafe {
            match record.cast::<u32>().read() {
                cupti::KERNEL => {
                    let record = KernelRecord::at(record);
                    // CUPTI keeps a kernel's name for good.
                    let name = output.text_at(record.name() as usize, || text(record.name()));
                    (timing!(record), kernel(record, name))
                }
                cupti::COPY => {
                    let has_count = cuda.subscription.version >= Some(later::FIRST_WITH_BATCHES);
                    let count = has_count.then(|| later::BatchRecord::at(record).copies() as u32);
                    let batch_size = count.filter(|&count| count > 1);
                    (timing!(CopyRecord::at(record)), Detail { batch_size, ..copy(CopyRecord::at(record)) })
                }
                cupti::PEER_COPY => (timing!(PeerCopyRecord::at(record)), peer_copy(PeerCopyRecord::at(record))),
                cupti::MEMSET => (timing!(MemsetRecord::at(record)), memset(MemsetRecord::at(record))),
                cupti::GRAPH => {
                    let record = GraphRecord::at(record);
                    (
                        timing!(record),
                        Detail { kind: WorkKind::Graph, graph: Some(record.graph()), ..Detail::default() },
                    )
                }
                // Switching these off would undo their set-up, so they are dropped here while paused.
                cupti::MIGRATION
                    if recorder
                        .was_recording_since(MigrationRecord::at(record).start() as i64 + cuda.clock_offset_ns) =>
                {
                    let (timing, detail) = migration(MigrationRecord::at(record));
                    if self.labelled_migrations.insert(timing.device) {
                        output.rows.label(LabelKind::Stream, timing.device, MIGRATION_STREAM.into(), "unified memory");
                    }
                    (timing, detail)
                }
                cupti::ALLOCATION => {
                    return output.rows.batch.allocations.push(allocation(cuda, AllocationRecord::at(record)));
                }
                _ => return,
            }
        };
        let rows = &mut output.rows;
        let untimed = timing.start == 0 || timing.end < timing.start;
        let mut row = WorkRow {
            start_ns: if untimed { now_ns() } else { timing.start as i64 + cuda.clock_offset_ns },
            duration_ns: if untimed { 0 } else { (timing.end - timing.start) as i64 },
            device: timing.device,
            stream: timing.stream.into(),
            correlation: recorder.numbered(timing.correlation),
            detail: rows.detail(detail),
            untimed,
        };
        if let Some(profiler) = cuda.profiler.as_ref().filter(|_| detail.kind == WorkKind::Kernel) {
            profiler.kernel_ran(rows.batch.text(detail.name), &detail, &mut row);
        }
        rows.batch.work.push(row);
    }
}

fn kernel(record: KernelRecord, name: Text) -> Detail {
    let cluster_blocks = record.cluster_x().saturating_mul(record.cluster_y()).saturating_mul(record.cluster_z());
    Detail {
        name,
        grid_x: Some(record.grid_x()),
        grid_y: Some(record.grid_y()),
        grid_z: Some(record.grid_z()),
        block_x: Some(record.block_x()),
        block_y: Some(record.block_y()),
        block_z: Some(record.block_z()),
        registers: Some(record.registers().into()),
        static_shared_bytes: Some(record.static_shared()),
        dynamic_shared_bytes: Some(record.dynamic_shared()),
        local_bytes_per_thread: Some(record.local_per_thread()),
        cluster_blocks: (cluster_blocks > 0).then_some(cluster_blocks),
        ..detail!(WorkKind::Kernel, record)
    }
}

fn copy(record: CopyRecord) -> Detail {
    Detail {
        bytes: Some(record.bytes()),
        direction: direction(record.direction()),
        source_memory: memory(record.source_memory()),
        destination_memory: memory(record.destination_memory()),
        ..detail!(WorkKind::Copy, record)
    }
}

fn peer_copy(record: PeerCopyRecord) -> Detail {
    Detail {
        bytes: Some(record.bytes()),
        direction: Direction::PeerToPeer,
        source_memory: memory(record.source_memory()),
        destination_memory: memory(record.destination_memory()),
        source_device: Some(record.source_device()),
        destination_device: Some(record.destination_device()),
        ..detail!(WorkKind::Copy, record)
    }
}

fn memset(record: MemsetRecord) -> Detail {
    Detail {
        bytes: Some(record.bytes()),
        destination_memory: memory(record.memory()),
        ..detail!(WorkKind::Memset, record)
    }
}

fn migration(record: MigrationRecord) -> (Timing, Detail) {
    let (direction, device) = match record.counter() {
        cupti::MIGRATED_TO_DEVICE => (Direction::HostToDevice, record.destination()),
        cupti::MIGRATED_TO_HOST => (Direction::DeviceToHost, record.source()),
        _ => (Direction::PeerToPeer, record.destination()),
    };
    let between_peers = |device| (direction == Direction::PeerToPeer).then_some(device);
    let detail = Detail {
        kind: WorkKind::Copy,
        bytes: Some(record.bytes()),
        direction,
        source_memory: MemoryKind::Managed,
        destination_memory: MemoryKind::Managed,
        source_device: between_peers(record.source()),
        destination_device: between_peers(record.destination()),
        migration: match record.cause() {
            1 => Migration::Requested,
            2 => Migration::PageFault,
            3 => Migration::Speculative,
            4 => Migration::Eviction,
            5 => Migration::AccessCounters,
            _ => Migration::Unknown,
        },
        ..Detail::default()
    };
    (Timing { start: record.start(), end: record.end(), device, stream: MIGRATION_STREAM, correlation: 0 }, detail)
}

fn allocation(cuda: &Cuda, record: AllocationRecord) -> AllocationRow {
    AllocationRow {
        time_ns: if record.time() == 0 { now_ns() } else { record.time() as i64 + cuda.clock_offset_ns },
        correlation: cuda.recorder.numbered(record.correlation()),
        device: Some(record.device()).filter(|&device| device != u32::MAX),
        address: record.address(),
        bytes: Some(record.bytes()),
        memory: memory(record.memory()),
        freed: record.operation() == cupti::RELEASE,
        ..AllocationRow::default()
    }
}

pub fn describe_devices(rows: &mut BatchBuilder) {
    let Ok(driver) = Driver::open() else { return };
    if let Some((major, minor)) = driver.cuda_version() {
        rows.property(None, "driver_cuda_version", &format!("{major}.{minor}"));
    }
    for device in 0..driver.device_count() {
        driver.properties(device).iter().for_each(|(key, value)| rows.property(Some(device), key, value));
    }
}
