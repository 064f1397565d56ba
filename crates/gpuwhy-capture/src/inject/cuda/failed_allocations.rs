//! Records a request for device memory that failed, with who held that memory.

use std::sync::Mutex;

use crate::format::{AllocationRow, MemoryKind};
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::recorder::writer::Occasion;
use crate::now_ns;
use crate::nvidia::device_memory;
use crate::nvidia::driver::Driver;

/// The error of both the runtime and the driver.
pub const OUT_OF_MEMORY: u32 = 2;
/// A library that tries smaller and smaller workspaces fails many times in a row.
const FLUSH_INTERVAL_NS: i64 = 1_000_000_000;

/// Whether the call takes the number of bytes second.
pub fn takes_size(verb: &str) -> bool {
    let stems = ["Malloc", "MemAlloc"].map(|stem| verb.strip_prefix(stem));
    verb == "MemCreate"
        || stems.into_iter().flatten().any(|rest| matches!(rest, "" | "Async" | "Managed" | "FromPoolAsync"))
}

/// `row` has what was asked for, and of whom.
#[cold]
pub fn record(recorder: &'static Recorder, row: AllocationRow) {
    static FLUSHED_NS: Mutex<i64> = Mutex::new(0);
    let time_ns = now_ns();
    let place = ThisThread::with(recorder, |this| (this.shared.tid, this.stacks.take(recorder, &this.shared, 0)));
    let (thread, stack) = place.unwrap_or_default();
    let device = row.device.or_else(|| (Driver::open().ok()?.device_count() == 1).then_some(0));
    let memory = device.map(device_memory::of).unwrap_or_default();
    let mut facts = lock(&recorder.facts);
    let row = AllocationRow {
        time_ns,
        device,
        memory: MemoryKind::Device,
        thread: Some(thread),
        python_stack: stack.python,
        native_stack: stack.native,
        failed: true,
        device_memory: facts.text(&memory.to_json()),
        ..row
    };
    facts.batch.allocations.push(row);
    drop(facts);
    // A program may abort when it hears of it.
    if FLUSHED_NS.try_lock().is_ok_and(|mut last_ns| {
        let is_due = time_ns - *last_ns >= FLUSH_INTERVAL_NS;
        *last_ns = if is_due { time_ns } else { *last_ns };
        is_due
    }) {
        recorder.mailbox.write_now(Occasion::Flush);
    }
}
