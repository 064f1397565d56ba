//! The recorder's one thread: it collects what the program's threads and the back ends have logged, and appends it to
//! the process's part file.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Recorder;
use super::calls::HostCall;
use super::ranges::{self, Range};
use crate::base::clock::{clock_ns, now_ns};
use crate::format::keys::{self, note};
use crate::format::{AllocationRow, Batch, BatchBuilder, Phase, PhaseRow, Text};
use crate::inject::{BACKENDS, guard, lock};
use crate::protocol::control::{self, Order};
use crate::protocol::part::{PartFile, STACKS_EXTENSION};
use crate::protocol::settings::Settings;

const TICK: Duration = Duration::from_millis(100);
/// Each frame repeats its kernels' names, so frames are written less often than records are collected.
const WRITE_INTERVAL: Duration = Duration::from_millis(400);
/// The longest that a program is held up for a writer that is stuck.
const PATIENCE: Duration = Duration::from_secs(5);
const CLOCK_STEP_NS: i64 = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The program carries on, unless it is about to die of a fault.
    Flush,
    /// The program is about to be replaced, unless that fails.
    Exec,
    Exit,
}

/// How other threads reach the writer. Waking and waiting take no lock, so a signal handler may do them.
#[derive(Default)]
pub struct Mailbox {
    thread: OnceLock<std::thread::Thread>,
    requested: AtomicU32,
    served: AtomicU32,
    exec: AtomicBool,
    exit: AtomicBool,
    gone: AtomicBool,
    stop_reason: Mutex<Option<(&'static str, String)>>,
}

impl Mailbox {
    pub fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub fn post_stop_reason(&self, cause: &'static str, message: &str) {
        *lock(&self.stop_reason) = Some((cause, message.to_owned()));
        self.exit.store(true, SeqCst);
        self.wake();
    }

    pub fn has_stop_reason(&self) -> bool {
        lock(&self.stop_reason).is_some()
    }

    /// Returns once all that has been logged so far is in the file.
    pub fn write_now(&self, occasion: Occasion) {
        self.exec.fetch_or(occasion == Occasion::Exec, SeqCst);
        self.exit.fetch_or(occasion == Occasion::Exit, SeqCst);
        let ticket = self.requested.fetch_add(1, SeqCst) + 1;
        self.wake();
        let asked = Instant::now();
        let is_done = || self.gone.load(SeqCst) || (occasion != Occasion::Exit && self.served.load(SeqCst) >= ticket);
        while self.thread.get().is_some() && !is_done() && asked.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// The batch being filled, and the file that it goes to.
pub struct Output {
    pub rows: BatchBuilder,
    /// The current batch's numbers for strings, by their address. Hashing a 500-byte name is the slow part.
    texts: FxHashMap<usize, Text>,
    recorder: &'static Recorder,
    part: PartFile,
    written: Instant,
    failed: bool,
}

impl Output {
    pub fn settings(&self) -> &'static Settings {
        self.recorder.settings
    }

    /// Call between rows: it may start a new batch.
    #[inline]
    pub fn make_room(&mut self) {
        if self.rows.is_full() {
            self.write_rows();
        }
    }

    /// The batch's number for a string that stays at `address` for good. `read` is called once a batch.
    #[inline]
    pub fn text_at<'a>(&mut self, address: usize, read: impl FnOnce() -> Cow<'a, str>) -> Text {
        *self.texts.entry(address).or_insert_with(|| self.rows.text(&read()))
    }

    #[inline]
    pub fn static_text(&mut self, text: &'static str) -> Text {
        if text.is_empty() { Text::EMPTY } else { self.text_at(text.as_ptr() as usize, || text.into()) }
    }

    pub fn write_rows(&mut self) {
        let batch = self.rows.take();
        self.texts.clear();
        self.written = Instant::now();
        self.write(&batch);
    }

    /// As a frame of its own.
    pub fn write(&mut self, batch: &Batch) {
        if self.failed || batch.rows() == 0 {
            return;
        }
        let Err(error) = self.part.append(batch) else { return };
        let is_gone = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
        if self.recorder.settings.is_watch() && !is_gone {
            // A disk that is full now may have room again long before the program ends.
            return self.recorder.threads.count_lost(batch.rows() as u64);
        }
        self.failed = true;
        // The folder goes when `gpuwhy run` ends, which is no news to a process that outlives it.
        if is_gone {
            self.recorder.mailbox.exit.store(true, SeqCst);
            return;
        }
        let folder = self.recorder.settings.folder.display();
        let message = format!(
            "recording stopped: cannot write to {folder}: {error}. Free some space, or choose another place with -o"
        );
        let mut last = BatchBuilder::default();
        last.note(note::STOPPED, 1, &message);
        last.batch.phases.push(PhaseRow { time_ns: now_ns(), phase: Phase::Ended });
        // So small a frame often fits into the file's last block.
        let _ = self.part.append(&last.take());
        self.recorder.end();
        self.recorder.mailbox.post_stop_reason("disk", &message);
    }
}

struct Writer {
    recorder: &'static Recorder,
    output: Output,
    stacks_copy: PartFile,
    spare_calls: Vec<HostCall>,
    spare_ranges: Vec<Range>,
    spare_allocations: Vec<AllocationRow>,
    obeyed: Option<Order>,
    clock_offset_ns: i64,
}

pub fn spawn(recorder: &'static Recorder) -> io::Result<()> {
    let run = move || {
        let part = PartFile::of(recorder.settings);
        let rows = BatchBuilder::default();
        let mut writer = Writer {
            recorder,
            output: Output {
                rows,
                texts: FxHashMap::default(),
                recorder,
                part,
                written: Instant::now(),
                failed: false,
            },
            stacks_copy: PartFile::with_extension(&recorder.settings.folder, STACKS_EXTENSION),
            spare_calls: Vec::new(),
            spare_ranges: Vec::new(),
            spare_allocations: Vec::new(),
            obeyed: None,
            clock_offset_ns: clock_offset_ns(),
        };
        guard((), || writer.run());
        guard((), || writer.finish());
        recorder.mailbox.gone.store(true, SeqCst);
    };
    let thread = with_signals_blocked(|| std::thread::Builder::new().name("gpuwhy".into()).spawn(run))?;
    let _ = recorder.mailbox.thread.set(thread.thread().clone());
    Ok(())
}

/// A new thread inherits the mask, so the program's signals never land on ours, and ours never kill the program.
pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are initialised by the calls that fill them, and the thread's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = body();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

fn clock_offset_ns() -> i64 {
    // The thread may be preempted between the two readings, which only ever makes the difference smaller.
    (0..3).map(|_| now_ns() - clock_ns(libc::CLOCK_MONOTONIC)).max().unwrap_or(0)
}

impl Writer {
    fn run(&mut self) {
        let (recorder, mailbox) = (self.recorder, &self.recorder.mailbox);
        let mut next_tick = Instant::now();
        while !mailbox.exit.load(SeqCst) {
            let requested = mailbox.requested.load(SeqCst);
            let is_urgent = requested != mailbox.served.load(SeqCst);
            if is_urgent || Instant::now() >= next_tick {
                self.tick(is_urgent);
                next_tick = Instant::now() + TICK;
            } else {
                BACKENDS.iter().for_each(|backend| backend.collect(recorder, &mut self.output));
                self.collect_host(false);
            }
            mailbox.served.store(requested, SeqCst);
            let until_gate_ns = recorder.update_gate(|_| {}).map_or(i64::MAX, |change| (change - now_ns()).max(0));
            let until_tick = next_tick.saturating_duration_since(Instant::now());
            std::thread::park_timeout(until_tick.min(Duration::from_nanos(until_gate_ns as u64)));
        }
    }

    fn tick(&mut self, is_urgent: bool) {
        let recorder = self.recorder;
        let order = Order::read(&recorder.settings.folder).filter(|&order| Some(order) != self.obeyed);
        if order.is_some() {
            recorder.update_gate(|gate| gate.order = order);
        }
        BACKENDS.iter().for_each(|backend| backend.tick(recorder, &mut self.output, is_urgent));
        let is_due = is_urgent || order.is_some() || self.output.written.elapsed() >= WRITE_INTERVAL;
        self.collect_host(is_due);
        self.watch_clock();
        if recorder.mailbox.exec.swap(false, SeqCst) {
            recorder.mark_phase(Phase::Ended);
        }
        self.write_facts();
        if is_due {
            self.write_stack_cost();
            self.output.write_rows();
        }
        if let Some(order) = order {
            self.obeyed = Some(order);
            let _ = order.acknowledge(&recorder.settings.folder, recorder.pid);
        }
    }

    fn finish(&mut self) {
        let recorder = self.recorder;
        let goes_on = recorder.mailbox.has_stop_reason() || self.output.failed;
        recorder.end();
        self.collect_host(true);
        self.write_facts();
        BACKENDS.iter().for_each(|backend| backend.finish(recorder, &mut self.output, goes_on));
        self.write_facts();
        self.count_losses();
        self.write_stack_cost();
        self.output.rows.batch.phases.push(PhaseRow { time_ns: now_ns(), phase: Phase::Ended });
        self.output.write_rows();

        let folder = &recorder.settings.folder;
        let stop_reason = lock(&recorder.mailbox.stop_reason).take();
        if let Some((_, message)) = stop_reason.filter(|(cause, _)| control::is_first_to_say(folder, cause)) {
            let _ = io::stderr().write_all(format!("gpuwhy: {message}. The program runs on.\n").as_bytes());
        }
        control::withdraw(folder, recorder.pid);
    }

    /// With `announce`, calls and ranges still open are written as such, so that a kill does not hide them.
    fn collect_host(&mut self, announce: bool) {
        let (recorder, output) = (self.recorder, &mut self.output);
        let announce = announce && !recorder.is_paused();
        let mut is_waiting = false;
        BACKENDS.iter().for_each(|backend| is_waiting |= backend.write_calls(output, announce));
        for thread in recorder.threads.all() {
            {
                let mut log = lock(&thread.log);
                std::mem::swap(&mut log.calls, &mut self.spare_calls);
                std::mem::swap(&mut log.ranges, &mut self.spare_ranges);
                std::mem::swap(&mut log.allocations, &mut self.spare_allocations);
                log.release(&recorder.threads);
                if announce {
                    is_waiting |= log.waiting.is_some();
                    self.spare_calls.extend(log.waiting.as_mut().and_then(HostCall::announce));
                    self.spare_ranges.extend(log.stack.iter_mut().filter_map(Range::announce));
                }
            }
            drain(&mut self.spare_calls, |call| call.write(recorder, thread.tid, output));
            drain(&mut self.spare_ranges, |range| range.write(output));
            drain(&mut self.spare_allocations, |row| {
                output.make_room();
                output.rows.batch.allocations.push(row);
            });
        }
        if announce {
            ranges::announce_started(recorder).into_iter().for_each(|range| range.write(output));
        }
        self.count_losses();
        if is_waiting {
            // This dates the end of a call that never returns.
            self.output.rows.batch.phases.push(PhaseRow { time_ns: now_ns(), phase: Phase::Alive });
        }
    }

    fn count_losses(&mut self) {
        let lost = self.recorder.threads.lost.swap(0, Relaxed);
        if lost > 0 {
            let message = match self.recorder.settings.is_watch() {
                true => "records lost because the temporary folder or the recorder's memory was full: {count}",
                false => "records lost because the recorder's memory was full: {count}; raise --max-memory",
            };
            self.output.rows.note(note::RECORDS_LOST, lost, message);
        }
    }

    fn write_facts(&mut self) {
        let facts = lock(&self.recorder.facts).take();
        self.output.write(&facts);
        let frames = self.recorder.stacks.take_new_frames();
        self.output.write(&frames);
        if !self.output.failed && frames.rows() > 0 && !self.recorder.settings.is_spooled() {
            // Without the copy, a reader on this machine looks the symbols up itself.
            let _ = self.stacks_copy.append(&frames);
        }
    }

    fn write_stack_cost(&mut self) {
        if let Some(cost_ns) = self.recorder.stacks.changed_mean_cost_ns() {
            self.output.rows.property(None, keys::STACK_COST_NS, &cost_ns.to_string());
        }
    }

    fn watch_clock(&mut self) {
        let offset_ns = clock_offset_ns();
        if (offset_ns - std::mem::replace(&mut self.clock_offset_ns, offset_ns)).abs() > CLOCK_STEP_NS {
            let message =
                "times the system clock was set during the run, which distorts the events around them: {count}";
            self.output.rows.note(note::CLOCK_STEPPED, 1, message);
        }
    }
}

/// Empties a list that goes back to a thread. It keeps the room that was in use, so the thread need not allocate.
fn drain<T>(list: &mut Vec<T>, each: impl FnMut(T)) {
    let used = list.len();
    list.drain(..).for_each(each);
    list.shrink_to(2 * used);
}
