//! Cuts the calls of all a process's threads into steps, and notes where they pause for long.

use crate::format::{HoldUpRow, WatchedStepRow};
use crate::inject::recorder::Recorder;
use crate::inject::recorder::calls::ApiFunction;
use crate::inject::recorder::stacks::Stack;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::torch::tensors;
use crate::nvidia::contexts;
use crate::protocol::watch::{self, Anchor, HOLD_UP_NS};

/// A call that does not wait for the GPU takes a few microseconds, unless the GPU's queue is full.
pub const SLOW_CALL_NS: i64 = 50_000;
/// Between two of the writer's visits.
const MOST_ROWS: usize = 4096;
/// Hearing of every tensor costs a launch-bound step 0.4%. So after one such step, the allocator is left alone for this
/// many times as long, but for no longer than that.
const TENSORS_PAUSE: (i64, i64) = (15, 2_000_000_000);

pub struct Call {
    pub function: &'static ApiFunction,
    pub token: u64,
    pub kernel: &'static str,
    /// See [`watch::count`].
    pub size: u64,
    pub start_ns: i64,
    pub end_ns: i64,
}

#[derive(Default)]
pub struct Log {
    pub anchor: Option<Anchor>,
    /// It has no start before the anchor's first call.
    step: WatchedStepRow,
    /// Of the last call.
    token: u64,
    thread: u64,
    end_ns: i64,
    has_waited: bool,
    is_traced: bool,
    /// While the allocator is left alone: until when.
    tensors_paused_ns: Option<i64>,
    steps: Vec<WatchedStepRow>,
    hold_ups: Vec<(&'static str, HoldUpRow)>,
}

impl Log {
    /// Returns whether the call ends a step.
    #[inline]
    pub fn add(&mut self, recorder: &Recorder, this: &mut ThisThread, call: &Call) -> bool {
        let class = call.function.class;
        // Other threads' calls may have ended meanwhile.
        let inside_ns = (call.end_ns - call.start_ns.max(self.end_ns)).max(0);
        if call.end_ns - self.end_ns >= HOLD_UP_NS {
            self.add_hold_ups(recorder, this, call, inside_ns);
        }
        self.has_waited = watch::is_wait(class);
        if self.has_waited || inside_ns >= SLOW_CALL_NS {
            self.step.waited_ns += inside_ns;
        }
        watch::count(&mut self.step, class, call.size);
        (self.thread, self.end_ns) = (this.shared.tid, self.end_ns.max(call.end_ns));
        let previous = std::mem::replace(&mut self.token, call.token);
        let ends_step = self.anchor.is_some_and(|anchor| anchor.matches(previous, call.token));
        if ends_step {
            self.end_step();
        }
        ends_step
    }

    /// Launches that came quickly and ended no step, with the last one's token, thread and end.
    pub fn add_plain(&mut self, launches: u64, blocks: u64, (token, thread, end_ns): (u64, u64, i64)) {
        (self.step.launches, self.step.blocks) =
            (self.step.launches + launches, self.step.blocks.saturating_add(blocks));
        (self.token, self.thread, self.end_ns, self.has_waited) = (token, thread, self.end_ns.max(end_ns), false);
    }

    #[cold]
    fn add_hold_ups(&mut self, recorder: &Recorder, this: &mut ThisThread, call: &Call, inside_ns: i64) {
        let thread = this.shared.tid;
        let mut add = |name, start_ns, duration_ns, follows_wait, Stack { python, native }| {
            let (python_stack, native_stack, row) = (python, native, HoldUpRow::default());
            let row = HoldUpRow { start_ns, duration_ns, thread, python_stack, native_stack, follows_wait, ..row };
            self.hold_ups.extend((self.hold_ups.len() < MOST_ROWS).then_some((name, row)));
        };
        if self.end_ns > 0 && call.start_ns - self.end_ns >= HOLD_UP_NS {
            add("", self.end_ns, call.start_ns - self.end_ns, self.has_waited, Stack::default());
        }
        if inside_ns >= HOLD_UP_NS {
            let stack = this.stacks.take(recorder, &this.shared, call.token as usize);
            add(&call.function.name, call.end_ns - inside_ns, inside_ns, false, stack);
        }
    }

    #[inline(never)]
    fn end_step(&mut self) {
        // Asking the driver costs a little, and a program seldom moves to another GPU.
        let device = self.step.device.filter(|_| !self.steps.is_empty()).or_else(contexts::device);
        let next = WatchedStepRow { start_ns: self.end_ns, is_traced: self.is_traced, device, ..Default::default() };
        let step = std::mem::replace(&mut self.step, next);
        if step.start_ns > 0 && self.steps.len() < MOST_ROWS {
            let duration_ns = self.end_ns - step.start_ns;
            let tensor_bytes = self.tensor_bytes(duration_ns);
            self.steps.push(WatchedStepRow { duration_ns, tensor_bytes, ..step });
        }
    }

    /// `None` if the allocator was not followed in the step that ends now.
    fn tensor_bytes(&mut self, duration_ns: i64) -> Option<u64> {
        let bytes = self.tensors_paused_ns.map_or_else(tensors::bytes_in_use, |_| None);
        let pause_ns = duration_ns.saturating_mul(TENSORS_PAUSE.0).min(TENSORS_PAUSE.1);
        let until_ns = self.tensors_paused_ns.or(bytes.map(|_| self.end_ns + pause_ns));
        let paused_ns = until_ns.filter(|&until_ns| self.end_ns + duration_ns <= until_ns);
        if std::mem::replace(&mut self.tensors_paused_ns, paused_ns).is_some() != paused_ns.is_some() {
            tensors::follow_bytes_in_use(paused_ns.is_none());
        }
        bytes
    }

    /// So that it does not pass for a gap of the program's.
    pub fn set_own_time_aside(&mut self, start_ns: i64, end_ns: i64, is_traced: bool) {
        self.step.own_ns += end_ns - start_ns.max(self.step.start_ns);
        (self.end_ns, self.is_traced, self.step.is_traced) = (self.end_ns.max(end_ns), is_traced, true);
    }

    /// When the last call ended, its thread, and whether it was a wait.
    pub fn silence(&self) -> (i64, u64, bool) {
        (self.end_ns, self.thread, self.has_waited)
    }

    pub fn take(&mut self) -> (Vec<WatchedStepRow>, Vec<(&'static str, HoldUpRow)>) {
        (self.steps.drain(..).collect(), self.hold_ups.drain(..).collect())
    }
}
