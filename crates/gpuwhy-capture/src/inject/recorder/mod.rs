//! The recorder's core, and its state in one process.
//!
//! The program's threads do as little as can be: they note a call or a range in a log of their own. One thread of
//! ours ([`writer`]) collects those logs and what the back ends hold, and writes them.

pub mod backend;
pub mod calls;
pub mod describing;
mod exit;
pub mod interpose;
pub mod lease;
mod memo;
pub mod quick_clock;
pub mod ranges;
mod sampler;
pub mod selection;
pub mod stacks;
pub mod thread_log;
pub mod writer;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU32};
use std::sync::{Mutex, Once, OnceLock};

use rustc_hash::FxHashSet;

use super::{BACKENDS, lock};
use crate::base::modules;
use crate::format::{BatchBuilder, Phase, PhaseRow, keys};
use crate::now_ns;
use crate::protocol::control::Order;
use crate::protocol::gate::Gate;
use crate::protocol::part;
use crate::protocol::settings::Settings;
use ranges::StartedRanges;
use stacks::StackTaker;
use thread_log::ThreadLogs;
use writer::Mailbox;

pub struct Recorder {
    pub settings: &'static Settings,
    pub pid: u32,
    /// Keeps the correlation ids from before a reset of the vendor's counter apart from those after it.
    pub first_correlation: AtomicU32,
    pub threads: ThreadLogs,
    pub stacks: StackTaker,
    pub describing: describing::Describing,
    pub started_ranges: Mutex<StartedRanges>,
    pub mailbox: Mailbox,
    /// Rows too rare to need a fast path.
    pub facts: Mutex<BatchBuilder>,
    pub has_faulted: AtomicBool,
    names: Mutex<FxHashSet<&'static str>>,
    gate: Mutex<Gate>,
    recording: AtomicBool,
    /// When recording last paused; `i64::MAX` while it runs.
    paused_since_ns: AtomicI64,
    stopped: AtomicBool,
}

static CURRENT: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
/// A flag and not a mutex, because a forked child must be able to clear it.
static STARTING: AtomicBool = AtomicBool::new(false);

/// `None` outside `gpuwhy run`. Read once, since the program may change its environment.
pub fn settings() -> Option<&'static Settings> {
    static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings::from_env(|name| std::env::var_os(name))).as_ref()
}

/// Whether the library has work to do in this process.
pub fn is_wanted() -> bool {
    settings().is_some() || Recorder::existing().is_some()
}

/// A child has none of the parent's threads, and its copies of their locks may be held. It leaves all that behind.
extern "C" fn forget_in_child() {
    CURRENT.store(std::ptr::null_mut(), Release);
    BACKENDS.iter().for_each(|backend| backend.forget());
    STARTING.store(false, Release);
}

impl Recorder {
    #[inline]
    pub fn existing() -> Option<&'static Recorder> {
        // SAFETY: only `get` stores a pointer here, to a recorder that is never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// Starts this process's recorder if there is none yet.
    #[inline]
    pub fn get() -> Option<&'static Recorder> {
        Self::existing().or_else(|| Self::start(settings()?))
    }

    #[cold]
    pub fn start(settings: &'static Settings) -> Option<&'static Recorder> {
        static PROCESS_HOOKS: Once = Once::new();
        PROCESS_HOOKS.call_once(|| {
            // `guard` reports a panic in one line, through the writer.
            std::panic::set_hook(Box::new(|_| {}));
            // SAFETY: the handler only stores to atomics.
            unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
            modules::guard_against_forks();
            exit::install();
        });
        if STARTING.swap(true, Acquire) {
            return (0..2000).find_map(|_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                Self::existing()
            });
        }
        let recorder: &'static Recorder = Box::leak(Box::new(Recorder {
            settings,
            pid: std::process::id(),
            first_correlation: 0.into(),
            threads: ThreadLogs::new(settings.memory_bytes / 4),
            stacks: StackTaker::new(settings.memory_bytes / 16),
            describing: Default::default(),
            started_ranges: Mutex::default(),
            mailbox: Mailbox::default(),
            facts: Mutex::default(),
            has_faulted: false.into(),
            names: Mutex::default(),
            gate: Mutex::new(Gate::new(settings, Order::read(&settings.folder))),
            recording: AtomicBool::new(false),
            paused_since_ns: AtomicI64::new(0),
            stopped: AtomicBool::new(false),
        }));
        recorder.describe_process();
        recorder.update_gate(|_| {});
        if !recorder.is_recording() {
            recorder.mark_phase(Phase::Paused);
        }
        if writer::spawn(recorder).and_then(|()| sampler::spawn(recorder)).is_err() {
            recorder.stop("thread", "no thread could be started");
        }
        CURRENT.store(std::ptr::from_ref(recorder).cast_mut(), Release);
        Some(recorder)
    }

    /// Called again as a back end starts: a spawned worker may set its rank and load its framework late.
    pub fn describe_process(&self) {
        let uses_torch = modules::paths().iter().any(|path| modules::is_named(path, "libtorch"));
        let mut facts = lock(&self.facts);
        part::describe_process(&mut facts);
        facts.property(None, keys::STACKS, self.settings.stacks.as_str());
        self.settings.kernels.iter().for_each(|_| facts.property(None, keys::PROFILED, "yes"));
        if uses_torch {
            facts.property(None, keys::FRAMEWORK, "pytorch");
        }
    }

    /// The one lasting copy of a name, for kernels, whose names outlive their modules.
    pub fn intern(&self, name: &str) -> &'static str {
        let mut names = lock(&self.names);
        let kept = names.get(name).copied().unwrap_or_else(|| Box::leak(name.into()));
        names.insert(kept);
        kept
    }

    /// A correlation id of the vendor's, as the recording has it.
    pub fn numbered(&self, correlation: u32) -> u32 {
        if correlation == 0 { 0 } else { correlation.wrapping_add(self.first_correlation.load(Relaxed)) }
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.load(Relaxed)
    }

    /// Whether a request for memory that fails now is recorded.
    pub fn hears_of_failures(&self) -> bool {
        self.is_recording() || (self.settings.is_watch() && !self.is_stopped())
    }

    /// Unlike `!is_recording()`, this keeps its last value once the recording has ended.
    pub fn is_paused(&self) -> bool {
        !self.was_recording_since(i64::MAX)
    }

    pub fn was_recording_since(&self, time_ns: i64) -> bool {
        self.paused_since_ns.load(Relaxed) >= time_ns
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub fn mark_phase(&self, phase: Phase) {
        lock(&self.facts).batch.phases.push(PhaseRow { time_ns: now_ns(), phase });
    }

    /// Changes the gate, then starts or pauses to match it. Returns when the gate will next change by itself.
    pub fn update_gate(&self, change: impl FnOnce(&mut Gate)) -> Option<i64> {
        let mut gate = lock(&self.gate);
        change(&mut gate);
        let now_ns = now_ns();
        let wanted = gate.is_open(now_ns);
        if wanted == self.is_paused() && !self.is_stopped() {
            self.paused_since_ns.store(if wanted { i64::MAX } else { now_ns }, Relaxed);
            // Calls are logged only while the GPU is traced, so that no launch lacks its kernel.
            self.recording.store(false, SeqCst);
            BACKENDS.iter().for_each(|backend| backend.set_recording(self, wanted));
            self.mark_phase(if wanted { Phase::Recording } else { Phase::Paused });
            self.recording.store(wanted && !self.is_stopped(), SeqCst);
        }
        gate.next_change_ns(now_ns)
    }

    /// Keeps recording from starting or pausing while `body` runs.
    pub fn with_gate_held<T>(&self, body: impl FnOnce() -> T) -> T {
        let _gate = lock(&self.gate);
        body()
    }

    /// Stops for good, and has the writer say why. Of a run's processes, only the first with this `cause` says it.
    pub fn stop(&self, cause: &'static str, message: &str) {
        if !self.end() {
            return;
        }
        lock(&self.facts).note(keys::note::STOPPED, 1, message);
        self.mailbox.post_stop_reason(cause, message);
    }

    /// Whether this call was the one that ended the recording.
    pub fn end(&self) -> bool {
        let was_running = !self.stopped.swap(true, SeqCst);
        self.recording.store(false, SeqCst);
        was_running
    }
}
