//! The bounds of the tensors within the segments of PyTorch's caching allocator.
//!
//! A graph goes on using the memory of tensors that have since been freed. So whatever was a tensor during a capture
//! stays valid until its segment goes, and grows to include each later tensor that overlaps it.

use std::cell::Cell;

use super::memory::{About, Buffer, Event, Memory};
use super::model::intervals::Intervals;
use super::{CHECKER, State};
use crate::inject::lock;
use crate::inject::recorder::stacks::Stack;
use crate::protocol::check_settings::Tool;

// What the program has asked the allocator for, while the thread is in it.
thread_local!(static ASKED: Cell<Option<u64>> = const { Cell::new(None) });

#[derive(Default)]
pub struct Segments {
    /// With their contexts.
    pub all: Intervals<usize>,
    captures: u32,
    /// The version of the allocations as the last capture ended.
    captured_version: u32,
}

/// Lasts as long as one request to the allocator, which may end by throwing.
pub struct Request {
    /// The size to ask for.
    pub bytes: u64,
}

impl Request {
    pub fn begin(bytes: u64) -> Request {
        let checker = CHECKER.get().filter(|checker| bytes > 0 && !checker.recorder.is_stopped());
        ASKED.set(Some(bytes));
        Request { bytes: bytes.saturating_add(checker.map_or(0, |checker| checker.settings.padding)) }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        ASKED.set(None);
    }
}

pub fn is_in_allocator() -> bool {
    ASKED.get().is_some()
}

/// The allocator has handed out a block; or, with a negative size, taken one back. It holds its lock.
pub fn block(start: u64, bytes: i64) {
    let Some(checker) = CHECKER.get().filter(|checker| !checker.recorder.is_stopped()) else { return };
    let size = bytes.unsigned_abs();
    if checker.settings.tool == Tool::Nancheck {
        return checker.types.freed(&(start..start + size));
    }
    let stack = checker.take_stack(block as *const () as usize + usize::from(bytes < 0));
    let asked = ASKED.get().filter(|asked| (1..=size).contains(asked)).unwrap_or(size);
    let about = About { memory: Memory::Tensor, padding: size - asked, stack, ..About::default() };
    lock(&checker.events).push(if bytes < 0 {
        Event::TensorFreed(start, stack)
    } else {
        Event::Tensor(start, asked, about)
    });
}

impl State {
    pub(super) fn add_tensor(&mut self, mut start: u64, mut end: u64, mut about: About) {
        // A segment that was made before the allocator was followed stays one buffer.
        let Some((_, &context)) = self.segments.all.overlapping(&(start..end)).next() else { return };
        for old in Vec::from_iter(self.allocations.overlapping(start, end).copied()) {
            (start, end, about.is_kept) = (start.min(old.start), end.max(old.end), true);
            about.padding = 0;
            self.allocations.remove(old.start, |_| {});
        }
        self.allocations.insert(start, end, About { context, ..about });
        self.changes += 1;
    }

    pub(super) fn free_tensor(&mut self, start: u64, stack: Stack) {
        let Segments { captures, captured_version, .. } = self.segments;
        let is_gone =
            |it: &&Buffer| it.about.memory == Memory::Tensor && !it.about.is_kept && it.born > captured_version;
        if captures == 0 && self.allocations.at_or_below(start).filter(is_gone).is_some_and(|it| it.start == start) {
            self.allocations.remove(start, |about| about.freed_by = stack);
            self.changes += 1;
        }
    }

    pub(super) fn free_segment(&mut self, start: u64, stack: Stack) {
        let Some((segment, _)) = self.segments.all.at(start) else { return };
        self.segments.all.clear(&segment);
        // One that has grown beyond this piece of an expandable segment may still hold a live tensor.
        let is_within = |it: &&Buffer| segment.start <= it.start && it.end <= segment.end;
        for gone in Vec::from_iter(self.allocations.overlapping(segment.start, segment.end).filter(is_within).copied())
        {
            self.allocations.remove(gone.start, |about| about.freed_by = stack);
        }
        self.changes += 1;
    }

    pub(super) fn capture(&mut self, begins: bool) {
        let segments = &mut self.segments;
        segments.captures = if begins { segments.captures + 1 } else { segments.captures.saturating_sub(1) };
        segments.captured_version = self.allocations.version;
    }
}
