//! Records CUDA through CUPTI: calls from its callbacks, and the GPU's work from its activity buffers.
//!
//! CUPTI can log calls into its buffers too. Callbacks cost less, and know the stream and kernel of a launch at
//! once, which is all that will ever be known of a kernel that hangs.

mod activity;
mod api;
mod buffers;
mod calls;
mod captures;
pub(super) mod failed_allocations;
pub(super) mod faults;
mod graph_nodes;
mod guest;
mod handles;
mod handover;
#[cfg(test)]
mod header_check;
mod loans;
mod orders;
mod profile;
mod salvage;
mod sharing;
mod subscription;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::lock;
use super::recorder::Recorder;
use super::recorder::backend::{Backend, PerProcess};
use super::recorder::calls::{DeviceStream, HostCall};
use super::recorder::thread_log::ThisThread;
use super::recorder::writer::Output;
use crate::base::modules;
use crate::format::{LabelKind, keys};
use crate::now_ns;
use crate::nvidia::cupti::{self, later};
use crate::nvidia::driver::fetch;
use crate::nvidia::locate;
use activity::Collector;
pub(super) use activity::describe_devices;
use api::{Api, ApiTable};
use buffers::BufferPool;
use handles::Handles;
use subscription::Subscription;

/// What the recorder changes in CUPTI, each put back when it steps aside.
const FLAGS: [(u32, u8); 3] = [
    // Zeroing moves off the program's threads, and a buffer that CUPTI still holds can be read.
    (cupti::ZEROED_BUFFERS, 1),
    // Times kept in device memory are lost when a kernel faults, even those of kernels that had finished.
    (cupti::TIMES_IN_HOST_MEMORY, 1),
    // With a buffer a thread, each flush would retire a nearly empty one, and a long queue would hold them all.
    (later::BUFFER_PER_THREAD, 0),
];

/// `COPY` brings peer copies too, as records of the kind `PEER_COPY`. That kind must never be switched on beside it:
/// CUPTI 13.0 then damages a CUDA graph's launch, and the GPU faults (Xid 13).
const KINDS: [u32; 4] = [cupti::KERNEL, cupti::COPY, cupti::MEMSET, cupti::ALLOCATION];

static CUDA: PerProcess<Cuda> = PerProcess::new();

pub struct Cuda {
    recorder: &'static Recorder,
    subscription: Subscription,
    guest: guest::Guest,
    handover: Mutex<handover::Handover>,
    apis: ApiTable,
    buffers: BufferPool,
    /// Only the writer locks it. The box keeps its writes off the cache lines that every launch reads.
    collector: Box<Mutex<Collector>>,
    handles: Handles,
    captures: captures::Captures,
    profiler: Option<profile::Profiler>,
    /// Turns CUPTI's times into ours. It is 0 except under WSL, where CUPTI uses another clock.
    clock_offset_ns: i64,
    flags_before: [Option<u8>; 3],
    /// Held while flushing and reading buffers, and false once CUPTI belongs to someone else.
    attached: Mutex<bool>,
    /// CUPTI has given up, and must not be called again.
    has_failed: AtomicBool,
    dropped_before_detaching: AtomicU64,
    has_context: AtomicBool,
    traces_migrations: AtomicBool,
    has_met_graphs: AtomicBool,
    /// That of the call in which we last finalized CUPTI.
    last_correlation: AtomicU32,
}

/// Finds CUPTI and starts tracing, or stops the recording with the reason.
pub fn attach(recorder: &'static Recorder) {
    if CUDA.get().is_some() || recorder.is_stopped() {
        return;
    }
    // Starting CUDA counts as a call, so that the rest of the program's start-up is sampled.
    ThisThread::with(recorder, |this| this.stacks.call_ended(&this.shared, now_ns()));
    if let Err(message) = subscribe(recorder) {
        recorder.stop("cupti", &format!("CUDA is not being recorded: {message}"));
    }
}

fn subscribe(recorder: &'static Recorder) -> Result<(), String> {
    recorder.describe_process();
    let candidates = match &recorder.settings.cupti {
        Some(path) => vec![path.clone()],
        None => locate::cupti_candidates(&modules::paths(), &recorder.settings.packages, |name| std::env::var_os(name)),
    };
    subscribe_to_first(&candidates).map(|(path, subscription)| start(recorder, path, subscription))
}

fn subscribe_to_first(candidates: &[PathBuf]) -> Result<(&Path, Subscription), String> {
    let mut refusal = None;
    for path in candidates {
        let cause = match Subscription::load(path) {
            Err(cause) => cause,
            Ok(subscription) => match subscription.subscribe() {
                0 => return Ok((path, subscription)),
                cupti::ALREADY_SUBSCRIBED => return Err(handover::taken()),
                code => {
                    let name = subscription.cupti.error_name(code);
                    format!("{name}, as when it is newer than the driver or older than the GPU")
                }
            },
        };
        refusal.get_or_insert(format!("{} could not be used ({cause})", path.display()));
    }
    Err(format!("{}; {}", refusal.unwrap_or("libcupti was not found".to_owned()), locate::INSTALL_ADVICE))
}

fn start(recorder: &'static Recorder, path: &Path, subscription: Subscription) {
    // Beside other subscribers, the unversioned functions are refused, and the flags may hold for all.
    let alone = Some(&subscription.cupti).filter(|_| !subscription.is_shared());
    // SAFETY: it writes one integer.
    let time = alone.and_then(|cupti| fetch(|out| unsafe { (cupti.get_timestamp)(out) }));
    let offset_ns = time.map_or(0, |time| now_ns() - time as i64);
    let flags_before = FLAGS.map(|(attribute, value)| alone?.swap_flag(attribute, value));
    let cuda = CUDA.get_or_init(|| Cuda {
        recorder,
        collector: Box::default(),
        apis: ApiTable::new(&subscription.cupti),
        flags_before,
        buffers: BufferPool::new(recorder.settings.memory_bytes / 2),
        handles: Handles::default(),
        captures: Default::default(),
        guest: Default::default(),
        handover: Default::default(),
        profiler: profile::Profiler::new(recorder, path),
        clock_offset_ns: if offset_ns.abs() > 1_000_000_000 { offset_ns } else { 0 },
        attached: Mutex::new(true),
        has_failed: false.into(),
        dropped_before_detaching: 0.into(),
        has_context: false.into(),
        traces_migrations: false.into(),
        has_met_graphs: false.into(),
        last_correlation: 0.into(),
        subscription,
    });
    {
        let (mut facts, version) = (lock(&recorder.facts), cuda.subscription.version);
        facts.property(None, keys::CUPTI, &path.to_string_lossy());
        facts.property(None, "cupti_version", &version.map_or("unknown".to_owned(), |version| version.to_string()));
    }
    handover::watch_for_other_profilers(cuda, path);
    recorder.with_gate_held(|| cuda.listen(recorder));
}

pub struct CudaBackend;

impl Backend for CudaBackend {
    fn set_recording(&self, recorder: &Recorder, is_on: bool) {
        CUDA.get().inspect(|cuda| cuda.set_tracing(recorder, is_on));
    }

    fn collect(&self, recorder: &Recorder, output: &mut Output) {
        CUDA.get().inspect(|cuda| lock(&cuda.collector).collect(recorder, cuda, output));
    }

    fn tick(&self, recorder: &Recorder, output: &mut Output, _: bool) {
        let Some(cuda) = CUDA.get() else { return };
        cuda.flush(false);
        self.collect(recorder, output);
        lock(&cuda.collector).salvage(recorder, cuda, output);
    }

    fn before_exit(&self) -> bool {
        CUDA.get().and_then(|cuda| cuda.profiler.as_ref()).inspect(|profiler| profiler.before_exit());
        false
    }

    fn finish(&self, recorder: &Recorder, output: &mut Output, program_goes_on: bool) {
        let Some(cuda) = CUDA.get() else { return };
        // What the host has logged goes to the file first, in case the driver is in no state to answer.
        output.write_rows();
        if program_goes_on {
            cuda.detach(recorder, || self.collect(recorder, output));
        } else {
            cuda.flush(true);
            self.collect(recorder, output);
        }
    }

    fn forget(&self) {
        CUDA.forget();
    }
}

impl Cuda {
    /// `None` until this process has subscribed to CUPTI.
    #[inline]
    pub fn get() -> Option<&'static Cuda> {
        CUDA.get()
    }

    /// Sets up a new subscription. Call it with the gate held.
    fn listen(&self, recorder: &Recorder) {
        use cupti::{CONTEXT_CREATED, CONTEXT_DESTROYED, GRAPH_NODE_CLONED, GRAPH_NODE_CREATED};
        let subscription = &self.subscription;
        subscription.set_callback(later::STATE, later::FATAL_ERROR, true);
        let registered = subscription.register_buffers();
        if registered != 0 {
            return self.refuse(recorder, registered);
        }
        let of_streams = [cupti::STREAM_CREATED, cupti::STREAM_DESTROYED, cupti::MODULE_UNLOADED];
        for id in
            [CONTEXT_CREATED, CONTEXT_DESTROYED, GRAPH_NODE_CREATED, GRAPH_NODE_CLONED].into_iter().chain(of_streams)
        {
            subscription.set_callback(cupti::RESOURCE, id, true);
        }
        subscription.set_callback(cupti::RESOURCE, cupti::MODULE_LOADED, self.profiler.is_some());
        // These stay on while paused, so that a call which spans a pause still has its end.
        self.apis
            .iter()
            .filter(|(.., api)| !api.is_launch())
            .for_each(|(domain, id, _)| subscription.set_callback(domain, id, true));
        self.set_tracing(recorder, recorder.is_recording());
    }

    fn cupti_now(&self) -> u64 {
        (now_ns() - self.clock_offset_ns) as u64
    }

    /// CUPTI detaches itself after such an error, so nothing more will come.
    fn on_fatal_error(&self, recorder: &Recorder, code: u32, detail: &str) {
        self.has_failed.store(true, SeqCst);
        let name = self.subscription.cupti.error_name(code);
        let cause = if detail.is_empty() { name } else { format!("{name}: {}", detail.trim_end_matches(['.', '\n'])) };
        let remedy = "Try another version of it with --cupti";
        recorder.stop("cupti", &format!("recording stopped on a fatal error in CUPTI ({cause}). {remedy}"));
    }

    fn refuse(&self, recorder: &Recorder, code: u32) {
        let message = format!(
            "CUDA is not being recorded: CUPTI refused to trace ({}); `gpuwhy doctor` may say why",
            self.subscription.cupti.error_name(code)
        );
        recorder.stop("cupti", &message);
    }

    fn set_tracing(&self, recorder: &Recorder, on: bool) {
        if !recorder.settings.cuda || self.has_failed.load(SeqCst) {
            return;
        }
        // CUPTI refuses to begin tracing beside the stall sampler.
        self.profiler.iter().for_each(|profiler| profiler.rest());
        self.apis
            .iter()
            .filter(|(.., api)| api.is_launch())
            .for_each(|(domain, id, _)| self.subscription.set_callback(domain, id, on));
        self.set_kinds(recorder, on);
    }

    fn set_kinds(&self, recorder: &Recorder, on: bool) {
        for kind in KINDS.into_iter().chain(recorder.settings.whole_graphs.then_some(cupti::GRAPH)) {
            let code = self.subscription.set_kind(kind, on);
            if on && code != 0 {
                return self.refuse(recorder, code);
            }
        }
    }

    /// Done only for programs that use unified memory, because it makes each flush take about 10 ms.
    fn trace_migrations(&self, recorder: &Recorder) {
        if !recorder.settings.cuda || self.traces_migrations.swap(true, Relaxed) {
            return;
        }
        self.profiler.iter().for_each(|profiler| profiler.rest());
        let counters = [cupti::MIGRATED_TO_DEVICE, cupti::MIGRATED_TO_HOST, cupti::MIGRATED_TO_PEER];
        let mut configuration = counters.map(|counter| [cupti::ALL_DEVICES, counter, 0, 1]);
        // SAFETY: each element is a scope, a counter, a device and a switch, as CUPTI expects.
        let code = match unsafe { (self.subscription.cupti.configure_unified_memory)(configuration.as_mut_ptr(), 3) } {
            0 => self.subscription.set_kind(cupti::MIGRATION, true),
            code => code,
        };
        if code != 0 {
            let message =
                format!("unified memory's migrations were not recorded: {}", self.subscription.cupti.error_name(code));
            lock(&recorder.facts).note("migrations_unknown", 1, &message);
        }
    }

    /// A forced flush also returns unfinished work, whose times are then lost for good.
    fn flush(&self, forced: bool) {
        let attached = lock(&self.attached);
        if *attached && !self.has_failed.load(SeqCst) {
            // SAFETY: it takes flags and no pointer.
            unsafe { (self.subscription.cupti.flush)(forced.into()) };
        }
    }

    /// Switches all our records off and takes back every buffer.
    fn stop_tracing(&self, recorder: &Recorder) {
        self.set_tracing(recorder, false);
        if self.traces_migrations.load(SeqCst) {
            self.subscription.set_kind(cupti::MIGRATION, false);
        }
        // SAFETY: it takes flags and no pointer.
        unsafe { (self.subscription.cupti.flush)(cupti::FORCED) };
        self.dropped_before_detaching.fetch_add(self.subscription.take_dropped(), SeqCst);
    }

    /// Leaves CUPTI as it was found, so that the program runs on untraced. `read_buffers` is called before our
    /// subscription ends, since reading may need it.
    fn detach(&self, recorder: &Recorder, read_buffers: impl FnOnce()) {
        let was_attached = std::mem::take(&mut *lock(&self.attached)) && !self.has_failed.load(SeqCst);
        if was_attached {
            recorder.with_gate_held(|| self.stop_tracing(recorder));
        }
        read_buffers();
        if was_attached && !self.subscription.is_forgotten() {
            self.subscription.unsubscribe();
            self.restore_flags();
        }
    }

    fn restore_flags(&self) {
        for ((attribute, _), before) in FLAGS.into_iter().zip(self.flags_before) {
            let before = before.filter(|_| !self.subscription.is_shared());
            before.and_then(|value| self.subscription.cupti.swap_flag(attribute, value));
        }
    }

    pub fn name_stream(&self, recorder: &Recorder, handle: usize, name: &str) {
        if let DeviceStream { device: Some(device), stream: Some(stream) } = self.place(recorder, 0, Some(handle)) {
            lock(&recorder.facts).label(LabelKind::Stream, device, stream.into(), name);
        }
    }
}
