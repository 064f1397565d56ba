//! Room after each buffer, so that an overrun does not land in the next one.
//!
//! The size is raised in the call's arguments. The API does not promise that the driver reads them back, so a buffer
//! counts as padded only if it then arrives with the raised size.

use std::cell::Cell;

use super::errors::{Error, Location};
use super::memory::{Memory, Rows, Transfer};
use super::{Checker, State, tensors, traps, wording};
use crate::format::keys::error;
use crate::inject::lock;
use crate::inject::recorder::stacks::Stack;
use crate::nvidia::device_memory;
use crate::nvidia::sanitizer::CallData;
use crate::protocol::check_settings::Tool;

/// A request this large may be for all that is free. CUDA rounds it up by at most 2 MiB.
const LARGE_BYTES: u64 = 64 << 20;
const ROUNDING_BYTES: u64 = 2 << 20;

// What the program asked for and what it is raised to, from the call's beginning until its buffer arrives.
thread_local!(static SIZES: Cell<Option<(u64, u64)>> = const { Cell::new(None) });

impl Checker {
    /// `None` for a call that allocates nothing, or nothing that this tool pads.
    fn raised_size(&self, call: &str, asked: impl Fn() -> u64) -> Option<u64> {
        match call.trim_end_matches("_ptsz") {
            // A segment of PyTorch's has its tensors padded instead.
            "cuMemAlloc_v2" | "cuMemAllocManaged" | "cuMemAllocAsync" | "cuMemAllocFromPoolAsync"
                if self.settings.padding > 0 && !tensors::is_in_allocator() =>
            {
                let raised = asked().checked_add(self.settings.padding)?;
                let is_last = |free: u64| (asked()..raised.saturating_add(ROUNDING_BYTES)).contains(&free);
                // A pool's call may be part of a graph's capture, during which the driver is best asked nothing.
                (asked() < LARGE_BYTES || call.contains("Async") || !device_memory::free_bytes().is_some_and(is_last))
                    .then_some(raised)
            }
            // A page can be trapped only if it holds no other buffer.
            "cuMemHostAlloc" | "cuMemAllocHost_v2" if self.settings.tool == Tool::Streamcheck => {
                asked().checked_next_multiple_of(traps::PAGE_BYTES)
            }
            _ => None,
        }
    }

    pub(super) fn add_padding(&self, data: CallData, call: &str) {
        let size = data.parameters().wrapping_add(1) as *mut u64;
        // SAFETY: the size is each of those calls' second argument, in a struct on this thread's stack.
        unsafe {
            if let Some(raised) = self.raised_size(call, || *size).filter(|_| *size > 0) {
                SIZES.set(Some((size.replace(raised), raised)));
            }
        }
    }

    /// A buffer that a graph's capture allocates arrives only as the graph is launched.
    pub(super) fn padding_ends(&self, data: CallData, call: &str, has_worked: bool) {
        let sizes = call.starts_with("cuMem").then(|| SIZES.take()).flatten();
        if let Some((_, raised)) = sizes.filter(|_| has_worked && call.contains("Async")) {
            // SAFETY: the call has written the buffer's address where its first argument points.
            lock(&self.padded_in_graphs).insert((unsafe { *(data.parameters().read() as *const u64) }, raised));
        }
    }

    /// How many of a new buffer's bytes the program did not ask for.
    pub(super) fn padding_of(&self, bytes: u64) -> u64 {
        SIZES.get().filter(|sizes| sizes.1 == bytes).inspect(|_| SIZES.set(None)).map_or(0, |(asked, _)| bytes - asked)
    }

    pub(super) fn padding_in_graph(&self, address: u64, bytes: u64) -> u64 {
        if lock(&self.padded_in_graphs).contains(&(address, bytes)) { self.settings.padding } else { 0 }
    }

    pub(super) fn note_unpadded(&self, state: &mut State, memory: Memory) {
        if self.settings.padding > 0 && matches!(memory, Memory::Device | Memory::Managed | Memory::OfGraph) {
            state.errors.not_modelled("overruns of buffers that got no padding, such as pitched or mapped ones", "");
        }
    }
}

impl State {
    /// Only a padded buffer is sure to end where it seems to: the pieces of a mapping lie end to end.
    pub(super) fn judge_extent(&mut self, subject: &str, rows: Rows, stack: Stack) {
        let Some(&buffer) = self.allocations.at_or_below(rows.start) else { return };
        if rows.start < buffer.end + buffer.about.padding && buffer.about.padding > 0 && rows.end() > buffer.end {
            let message = wording::past_end(subject, rows.end() - buffer.end, &buffer);
            let place = Location { stack, ..Location::default() };
            self.errors.add_from_host(Error::new(error::OUT_OF_BOUNDS, message, place).in_buffer(&buffer));
        }
    }

    /// CUDA would have refused these, but takes the padding for part of the buffer.
    pub(super) fn judge_against_padding(&mut self, transfer: &Transfer) {
        for (rows, verb) in transfer.from.map(|from| (from, "reads")).into_iter().chain([(transfer.to, "writes")]) {
            if self.allocations.at_or_below(rows.start).is_some_and(|buffer| rows.end() > buffer.end) {
                self.judge_extent(&format!("{} {verb}", transfer.what), rows, transfer.stack);
            }
        }
    }
}
