//! A thread of ours that samples the program's threads: in their [gaps](gaps) by default, and all the time with
//! `--sample cpu`.
//!
//! It lives in the program's process, where it needs no right to trace another, and shares the unwinder's tables.
//! No signal is sent, so no system call of the program's is interrupted.

mod gaps;
mod native;
mod perf;
mod watched;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Recorder;
use super::stacks::PythonStacks;
use super::thread_log::ThreadLog;
use super::writer::with_signals_blocked;
use crate::format::keys::note;
use crate::format::{CpuSampleRow, GapSampleRow};
use crate::inject::memory::Checked;
use crate::inject::{guard, lock};
use crate::now_ns;
use native::NativeSamples;

const CPU_PERIOD_NS: i64 = 1_000_000;
/// No gap of 3 ms goes unseen.
const GAP_PERIOD_NS: i64 = 2_000_000;
const LONGEST_PERIOD_NS: i64 = 20_000_000;
const MOST_THREADS: usize = 32;
const WHILE_PAUSED: Duration = Duration::from_millis(10);

struct Sampler {
    recorder: &'static Recorder,
    memory: Option<Checked>,
    python: PythonStacks,
    native: NativeSamples,
    gaps: gaps::Watch,
    cpu_rows: Vec<CpuSampleRow>,
    gap_rows: Vec<GapSampleRow>,
}

pub fn spawn(recorder: &'static Recorder) -> io::Result<()> {
    if !recorder.settings.sample_cpu && !recorder.settings.sample_gaps {
        return Ok(());
    }
    let run = move || guard((), || Sampler::new(recorder).run());
    with_signals_blocked(|| std::thread::Builder::new().name("gpuwhy-sampler".into()).spawn(run)).map(drop)
}

/// Only a user who asked for samples is told what they lack. Otherwise a finding says so, where it matters.
fn say(recorder: &Recorder, message: &str) {
    if recorder.settings.sample_cpu {
        lock(&recorder.facts).note(note::NO_CPU_SAMPLES, 1, message);
    }
}

impl Sampler {
    fn new(recorder: &'static Recorder) -> Self {
        let memory = Checked::new();
        if memory.is_none() && recorder.stacks.python().is_some() {
            say(recorder, "there are no Python samples, because a sandbox forbids process_vm_readv; allow that call");
        }
        let (python, native, gaps, cpu_rows, gap_rows) = Default::default();
        Sampler { recorder, memory, python, native, gaps, cpu_rows, gap_rows }
    }

    fn run(&mut self) {
        let (recorder, settings) = (self.recorder, self.recorder.settings);
        let period_ns = if settings.sample_cpu { CPU_PERIOD_NS } else { GAP_PERIOD_NS };
        let mut last_ns = now_ns();
        while !recorder.is_stopped() {
            // On a busy machine this thread misses ticks, and a sample then stands for all the time since the last.
            let since_ns = now_ns() - last_ns;
            last_ns += since_ns;
            let is_watched = settings.is_watch() && !recorder.is_recording();
            if !(recorder.is_recording() || (is_watched && watched::is_held_up(&recorder.threads.living()))) {
                self.native.retain(|_| false);
                std::thread::sleep(if is_watched { watched::PERIOD } else { WHILE_PAUSED });
                continue;
            }
            let (mut threads, since_ns) = (recorder.threads.living(), since_ns.clamp(0, LONGEST_PERIOD_NS));
            // Where there are too many, those that used the GPU last matter most.
            threads.sort_by_cached_key(|log| -log.last_call_ns.load(Relaxed));
            threads.truncate(MOST_THREADS);
            self.native.retain(|tid| threads.iter().any(|log| log.tid == tid));
            if settings.sample_cpu {
                threads.iter().for_each(|log| self.sample_thread(log, since_ns));
            }
            if settings.sample_gaps {
                self.sample_gaps(&threads, since_ns);
            }
            drop(threads);
            self.hand_over();
            std::thread::sleep(Duration::from_nanos((period_ns - now_ns().rem_euclid(period_ns)) as u64));
        }
    }

    fn hand_over(&mut self) {
        if self.cpu_rows.is_empty() && self.gap_rows.is_empty() {
            return;
        }
        let mut facts = lock(&self.recorder.facts);
        // A writer that is stuck must not make them pile up.
        let room = if facts.is_full() { 0 } else { usize::MAX };
        facts.batch.cpu_samples.extend(self.cpu_rows.drain(..).take(room));
        facts.batch.gap_samples.extend(self.gap_rows.drain(..).take(room));
    }

    /// The thread runs on meanwhile, so a walk may meet a frame that has just gone. That gives 0, as does no Python.
    fn python_stack(&mut self, thread_state: usize) -> u32 {
        let memory = self.memory.filter(|_| thread_state != 0);
        memory.and_then(|memory| self.python.take(&self.recorder.stacks, memory, thread_state)).unwrap_or(0)
    }

    fn sample_thread(&mut self, log: &ThreadLog, period_ns: i64) {
        let row = CpuSampleRow { time_ns: now_ns(), thread: log.tid, ..CpuSampleRow::default() };
        if let python_stack @ 1.. = self.python_stack(log.python_state.load(Relaxed)) {
            self.cpu_rows.push(CpuSampleRow { period_ns: period_ns as u32, python_stack, ..row });
        }
        self.native.collect(self.recorder, log.tid, CPU_PERIOD_NS, i64::MIN, |time_ns, native_stack| {
            self.cpu_rows.push(CpuSampleRow { time_ns, period_ns: CPU_PERIOD_NS as u32, native_stack, ..row });
        });
    }
}
