//! Samples a thread only while the GPU may be waiting for it: when it has made no call for a while, or sleeps on the
//! interpreter's lock. A thread that launches steadily costs a glance at one number, and is never interrupted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::native::blocked_stack;
use super::watched::Wakefulness;
use super::{GAP_PERIOD_NS, Sampler, ThreadLog};
use crate::format::{GapSampleRow, InterpreterState};
use crate::inject::lock;
use crate::inject::python::interpreter::{Interpreter, Lock};
use crate::now_ns;

/// Shorter gaps are a framework's dispatch.
const SILENT_NS: i64 = 500_000;
/// A silence gets a sample each time it has grown by this part, so that a thread which idles for hours leaves few.
const SAMPLES_AS_IT_DOUBLES: i64 = 48;
const LONGEST_PERIOD_NS: i64 = 4_000_000_000;
/// The kernel interrupts a thread for each native sample, and starting that takes a while. So it starts in a gap of
/// the first length, and goes on for the second in the hope of another.
const NATIVE_NS: (i64, i64) = (1_000_000, 200_000_000);
/// Those interrupts slow a launch-bound program by several percent, and Python's stacks name a short gap without them.
const NATIVE_BESIDE_PYTHON_NS: (i64, i64) = (2_000_000, 10_000_000);
const NATIVE_WHILE_WATCHED_NS: (i64, i64) = (10_000_000, 10_000_000);

#[derive(Clone, Copy, Default)]
struct Watched {
    python_ns: i64,
    native_ns: i64,
    native_until_ns: i64,
    wakefulness: Wakefulness,
}

#[derive(Default)]
pub struct Watch {
    threads: FxHashMap<u64, Watched>,
    interpreter: Option<Interpreter>,
    switches: u64,
}

impl Sampler {
    /// The lock as it is now, and whether it has changed hands since this was last asked.
    fn interpreter_lock(&mut self, threads: &[Arc<ThreadLog>]) -> Option<(Interpreter, Lock, bool)> {
        let (memory, watch) = (self.memory?, &mut self.gaps);
        if watch.interpreter.is_none() {
            let state = threads.iter().map(|log| log.python_state.load(Relaxed)).find(|&state| state != 0)?;
            watch.interpreter = self.recorder.stacks.python()?.interpreter(memory, state);
        }
        let lock = watch.interpreter?.lock(memory)?;
        Some((watch.interpreter?, lock, std::mem::replace(&mut watch.switches, lock.switches) != lock.switches))
    }

    /// `tick_ns` is the time since the last call.
    pub(super) fn sample_gaps(&mut self, threads: &[Arc<ThreadLog>], tick_ns: i64) {
        let interpreter = self.interpreter_lock(threads);
        let has_python = self.memory.is_some() && self.recorder.stacks.python().is_some();
        let (native_from_ns, native_for_ns) = match has_python {
            _ if !self.recorder.is_recording() => NATIVE_WHILE_WATCHED_NS,
            true => NATIVE_BESIDE_PYTHON_NS,
            false => NATIVE_NS,
        };
        self.gaps.threads.retain(|&tid, _| threads.iter().any(|log| log.tid == tid));
        for log in threads {
            let (last_call_ns, time_ns) = (log.last_call_ns.load(Relaxed), now_ns());
            if last_call_ns == 0 {
                continue;
            }
            let mut watched = self.gaps.threads.get(&log.tid).copied().unwrap_or_default();
            let silence_ns = time_ns - last_call_ns;
            let is_silent = silence_ns >= SILENT_NS && lock(&log.log).waiting.is_none();
            let period_ns = (silence_ns / SAMPLES_AS_IT_DOUBLES).min(LONGEST_PERIOD_NS);
            if time_ns - watched.python_ns >= period_ns {
                let since_ns = time_ns - std::mem::replace(&mut watched.python_ns, time_ns);
                let period_ns = since_ns.min(period_ns + tick_ns) as u32;
                let is_asleep =
                    self.recorder.settings.is_watch() && watched.wakefulness.has_slept(log.tid, last_call_ns);
                let row = GapSampleRow { time_ns, thread: log.tid, period_ns, is_asleep, ..GapSampleRow::default() };
                self.sample_python(row, log.python_state.load(Relaxed), is_silent, interpreter);
                // A Python stack already shows where a thread sleeps.
                let is_native = is_silent && self.recorder.stacks.python().is_none();
                if let Some(memory) = self.memory.filter(|_| is_native)
                    && let native_stack @ 1.. = blocked_stack(&self.recorder.stacks, memory, log.tid)
                {
                    self.gap_rows.push(GapSampleRow { native_stack, ..row });
                }
            }
            if is_silent && silence_ns >= native_from_ns {
                watched.native_until_ns = time_ns + native_for_ns;
            }
            // With `--sample cpu` there are native samples anyway.
            if !self.recorder.settings.sample_cpu {
                let from_ns = (last_call_ns + SILENT_NS).max(watched.native_ns + period_ns);
                self.sample_native(log.tid, &mut watched, if is_silent { from_ns } else { i64::MAX }, period_ns);
            }
            self.gaps.threads.insert(log.tid, watched);
        }
    }

    fn sample_python(
        &mut self,
        mut row: GapSampleRow,
        thread_state: usize,
        is_silent: bool,
        interpreter: Option<(Interpreter, Lock, bool)>,
    ) {
        if let Some(((interpreter, lock, has_switched), memory)) = interpreter.zip(self.memory) {
            let is_holder = lock.holder == thread_state;
            // A thread that runs no Python may need the lock too, as that of a backward pass does to free a tensor.
            let may_wait = has_switched || (!is_holder && lock.is_held);
            let waits = may_wait && interpreter.is_awaited_by(row.thread);
            if (waits || (is_silent && is_holder)) && interpreter.is_collecting(memory) {
                row.state = InterpreterState::Collecting;
            } else if waits {
                row.state = InterpreterState::AwaitingLock;
            }
            if waits && !is_holder {
                row.holder_thread = interpreter.thread_id(memory, lock.holder).unwrap_or(0);
                row.holder_stack = self.python_stack(if lock.is_held { lock.holder } else { 0 });
            }
        }
        if is_silent || row.state != InterpreterState::Unknown {
            row.python_stack = self.python_stack(thread_state);
            let says_anything = row.python_stack != 0 || row.state != InterpreterState::Unknown || row.is_asleep;
            self.gap_rows.extend(says_anything.then_some(row));
        }
    }

    fn sample_native(&mut self, thread: u64, watched: &mut Watched, from_ns: i64, period_ns: i64) {
        if now_ns() > watched.native_until_ns {
            return self.native.retain(|other| other != thread);
        }
        let row = GapSampleRow { thread, period_ns: period_ns.max(GAP_PERIOD_NS) as u32, ..GapSampleRow::default() };
        self.native.collect(self.recorder, thread, GAP_PERIOD_NS, from_ns, |time_ns, native_stack| {
            watched.native_ns = time_ns;
            self.gap_rows.push(GapSampleRow { time_ns, native_stack, ..row });
        });
    }
}
