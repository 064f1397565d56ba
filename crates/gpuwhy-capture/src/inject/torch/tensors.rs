//! The blocks that PyTorch's caching allocator hands out, and the requests that it cannot meet.
//!
//! The allocator tells its own profiler of each, whether or not one runs, through two functions of another library.
//! Its imports of those are pointed here. A stack for every tensor would slow a launch-bound program, so by default one
//! is taken for large tensors, and for all during a while after the memory in use has reached a new height.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashSet;

use crate::base::modules::reopen;
use crate::format::{AllocationRow, MemoryKind};
use crate::inject::cuda::failed_allocations;
use crate::inject::recorder::backend::PerProcess;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::recorder::{Recorder, interpose};
use crate::inject::{check, guard, lock};
use crate::now_ns;
use crate::protocol::settings::Tensors;

const ALLOCATOR: &str = "libc10_cuda";
const REPORT_BLOCK: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
const REPORT_FAILURE: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

/// The kernel that fills such a tensor takes longer than its stack does.
const LARGE_BYTES: u64 = 8 << 20;
/// A new height is this much above the last, so that a cache which grows a little in each step costs little.
const HEIGHT_DIVISOR: u64 = 64;
const LEAST_HEIGHT_BYTES: u64 = 1 << 20;
/// About those of one step of a large model.
const ALLOCATIONS_AFTER_HEIGHT: u32 = 4096;
/// They take 9 MB.
const MOST_LIVE_BLOCKS: usize = 900_000;

/// `c10::Device`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    kind: i8,
    index: i8,
}

/// Both end with the bytes that are allocated and reserved. A free has a negative size.
type ReportBlock = unsafe extern "C-unwind" fn(usize, i64, u64, u64, Device);
type ReportFailure = unsafe extern "C-unwind" fn(i64, u64, u64, Device);

#[derive(Default)]
struct Blocks {
    /// Those that were recorded, whose frees have to be too.
    live: FxHashSet<usize>,
    /// By device.
    next_height_bytes: Vec<u64>,
    allocations_left: u32,
}

static ORIGINALS: OnceLock<(ReportBlock, ReportFailure)> = OnceLock::new();
static HAS_TRIED: AtomicBool = AtomicBool::new(false);
/// By device, under `gpuwhy watch`.
static BYTES_IN_USE: [AtomicU64; 16] = [const { AtomicU64::new(0) }; 16];
/// Whether those are as the allocator has them.
static IS_CURRENT: AtomicBool = AtomicBool::new(false);
/// Where the allocator finds the function that it tells of a block.
static BLOCK_SLOTS: OnceLock<Vec<&AtomicUsize>> = OnceLock::new();
static BLOCKS: PerProcess<Mutex<Blocks>> = PerProcess::new();

/// Does nothing until the program has loaded the allocator.
pub fn attach(recorder: &Recorder) {
    if recorder.settings.tensors == Tensors::None || HAS_TRIED.load(Relaxed) {
        return;
    }
    let Some(library) = reopen(ALLOCATOR) else { return };
    if HAS_TRIED.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the symbols' mangled names vouch for their signatures.
    unsafe {
        let block = library.get::<ReportBlock>(REPORT_BLOCK.to_bytes_with_nul());
        let (Ok(block), Ok(failure)) = (block, library.get::<ReportFailure>(REPORT_FAILURE.to_bytes_with_nul())) else {
            return;
        };
        ORIGINALS.get_or_init(|| (*block, *failure));
        let on_block: ReportBlock = if recorder.settings.is_watch() { on_watched_block } else { on_block };
        BLOCK_SLOTS.get_or_init(|| interpose::imports_of(ALLOCATOR, &[(REPORT_BLOCK, on_block as usize)]));
        interpose::imports_of(ALLOCATOR, &[(REPORT_FAILURE, on_failure as *const () as usize)]);
    }
}

pub fn forget() {
    BLOCKS.forget();
    BYTES_IN_USE.iter().for_each(|bytes| bytes.store(0, Relaxed));
}

/// Under `gpuwhy watch`, whether [`bytes_in_use`] is kept up to date.
pub fn follow_bytes_in_use(is_on: bool) {
    if let Some(((original, _), slots)) = ORIGINALS.get().zip(BLOCK_SLOTS.get()) {
        let function: ReportBlock = if is_on { on_watched_block } else { *original };
        slots.iter().for_each(|slot| slot.store(function as usize, Relaxed));
        IS_CURRENT.store(false, Relaxed);
    }
}

pub fn bytes_in_use() -> Option<u64> {
    Some(BYTES_IN_USE.iter().map(|bytes| bytes.load(Relaxed)).sum())
        .filter(|&bytes| bytes > 0 && IS_CURRENT.load(Relaxed))
}

impl Blocks {
    fn is_wanted(&mut self, device: usize, bytes: u64, allocated_bytes: u64) -> bool {
        self.next_height_bytes.resize(self.next_height_bytes.len().max(device + 1), 0);
        if allocated_bytes >= self.next_height_bytes[device] {
            self.next_height_bytes[device] =
                allocated_bytes + (allocated_bytes / HEIGHT_DIVISOR).max(LEAST_HEIGHT_BYTES);
            self.allocations_left = ALLOCATIONS_AFTER_HEIGHT;
        }
        self.allocations_left = self.allocations_left.saturating_sub(1);
        self.allocations_left > 0 || bytes >= LARGE_BYTES
    }
}

fn row(bytes: i64, allocated_bytes: u64, reserved_bytes: u64, device: Device) -> AllocationRow {
    AllocationRow {
        device: u32::try_from(device.index).ok(),
        bytes: Some(bytes.unsigned_abs()),
        memory: MemoryKind::Device,
        freed: bytes < 0,
        pool_allocated_bytes: Some(allocated_bytes),
        pool_reserved_bytes: Some(reserved_bytes),
        ..AllocationRow::default()
    }
}

unsafe extern "C-unwind" fn on_block(address: usize, bytes: i64, allocated: u64, reserved: u64, device: Device) {
    guard((), || {
        let Some(recorder) = Recorder::existing().filter(|recorder| !recorder.is_stopped()) else { return };
        if recorder.settings.check.is_some() {
            return check::tensors::block(address as u64, bytes);
        }
        let mut blocks = lock(BLOCKS.get_or_init(Mutex::default));
        // A free counts even during a pause, or its block would seem to live for ever.
        let is_wanted = match bytes {
            ..0 => blocks.live.remove(&address),
            _ if !recorder.is_recording() || blocks.live.len() >= MOST_LIVE_BLOCKS => false,
            _ if recorder.settings.tensors == Tensors::All => true,
            _ => blocks.is_wanted(device.index.max(0) as usize, bytes as u64, allocated),
        };
        if is_wanted {
            blocks.live.extend((bytes >= 0).then_some(address));
            drop(blocks);
            log(recorder, AllocationRow { address: address as u64, ..row(bytes, allocated, reserved, device) });
        }
    });
    // SAFETY: it is the function that the allocator meant to call.
    ORIGINALS.get().inspect(|(original, _)| unsafe { original(address, bytes, allocated, reserved, device) });
}

/// It comes twice for each operator, so it leaves the recorder's memory alone.
unsafe extern "C-unwind" fn on_watched_block(
    address: usize,
    bytes: i64,
    allocated: u64,
    reserved: u64,
    device: Device,
) {
    BYTES_IN_USE.get(device.index as usize).inspect(|in_use| in_use.store(allocated, Relaxed));
    IS_CURRENT.store(true, Relaxed);
    // SAFETY: it is the function that the allocator meant to call.
    ORIGINALS.get().inspect(|(original, _)| unsafe { original(address, bytes, allocated, reserved, device) });
}

#[inline(never)]
fn log(recorder: &'static Recorder, row: AllocationRow) {
    ThisThread::with(recorder, |this| {
        let python_stack = if row.freed { 0 } else { this.stacks.take_only_python(recorder) };
        let mut log = lock(&this.shared.log);
        if log.admit(recorder, size_of::<AllocationRow>()) {
            log.allocations.push(AllocationRow {
                time_ns: now_ns(),
                thread: Some(this.shared.tid),
                python_stack,
                ..row
            });
        }
    });
}

unsafe extern "C-unwind" fn on_failure(bytes: i64, allocated: u64, reserved: u64, device: Device) {
    guard((), || {
        if let Some(recorder) = Recorder::existing().filter(|it| it.hears_of_failures() && it.settings.check.is_none())
        {
            failed_allocations::record(recorder, row(bytes, allocated, reserved, device));
        }
    });
    // SAFETY: it is the function that the allocator meant to call.
    ORIGINALS.get().inspect(|(_, original)| unsafe { original(bytes, allocated, reserved, device) });
}
