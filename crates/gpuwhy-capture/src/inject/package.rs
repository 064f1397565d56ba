//! What the Python package calls: `record`, `range` and `step`. It makes one recording at a time.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{LazyLock, Mutex};

use super::cuda::Cuda;
use super::recorder::Recorder;
use super::recorder::ranges::{self, Attributes, Domain};
use super::recorder::thread_log::ThisThread;
use super::recorder::writer::Occasion;
use super::{guard, jax, torch};
use crate::protocol::settings::Settings;
use crate::{now_ns, text};

/// A domain of their own keeps an NVTX pop from taking one of these.
static DOMAIN: LazyLock<Domain> = LazyLock::new(|| Domain { name: "".into(), categories: Mutex::default() });
/// When the current step began; 0 before the first.
static STEP_START_NS: AtomicI64 = AtomicI64::new(0);
static IS_FIRST_CLIENT: AtomicBool = AtomicBool::new(false);

fn begin(settings: &str, describes: bool) -> Result<(), String> {
    let start = || Recorder::start(Box::leak(Box::new(serde_json::from_str::<Settings>(settings).ok()?)));
    let recorder = Recorder::existing().or_else(start).ok_or("the recorder did not start")?;
    if recorder.is_stopped() {
        return Err("recording has stopped in this process, for the reason that it printed then; restart it".to_owned());
    }
    Cuda::borrow(recorder)?;
    recorder.describe_process();
    jax::attach(recorder);
    torch::attach(recorder);
    recorder.describing.start_again(describes);
    recorder.update_gate(|gate| gate.set_in_range(true, now_ns()));
    if recorder.is_stopped() {
        return Err("CUPTI refused to trace; `gpuwhy doctor` may say why".to_owned());
    }
    IS_FIRST_CLIENT.store(Cuda::get().is_some_and(Cuda::is_first_client), Relaxed);
    recorder.describing.begin(recorder);
    // It counts as a call, so that what the thread does before its first is sampled.
    ThisThread::with(recorder, |this| this.stacks.call_ended(&this.shared, now_ns()));
    STEP_START_NS.store(now_ns(), Relaxed);
    Ok(())
}

/// Returns the length of the reason that it has put into `reason`, or 0 if it is recording.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuwhy_begin(settings: *const c_char, describes: bool, reason: *mut u8, room: usize) -> usize {
    // SAFETY: the package passes a C string.
    let begun = guard(Err("a bug in gpuwhy".to_owned()), || begin(&unsafe { text(settings) }, describes));
    let message = begun.err().unwrap_or_default();
    // SAFETY: and that much room.
    unsafe { reason.copy_from(message.as_ptr(), message.len().min(room)) };
    message.len().min(room)
}

fn with_recorder<T: Copy>(otherwise: T, body: impl FnOnce(&'static Recorder) -> T) -> T {
    guard(otherwise, || Recorder::get().filter(|recorder| !recorder.is_stopped()).map_or(otherwise, body))
}

/// Stops recording, and returns whether the work that was launched before has ended. It is called until it has.
#[unsafe(no_mangle)]
extern "C" fn gpuwhy_pause() -> bool {
    with_recorder(true, |recorder| {
        recorder.update_gate(|gate| gate.set_in_range(false, now_ns()));
        recorder.describing.end();
        Cuda::get().is_none_or(Cuda::has_all_records)
    })
}

/// Returns once all is in the spool.
#[unsafe(no_mangle)]
extern "C" fn gpuwhy_end() {
    guard((), || match Recorder::existing().zip(Cuda::get()) {
        Some((recorder, _)) if recorder.is_stopped() => recorder.mailbox.write_now(Occasion::Exit),
        Some((recorder, cuda)) => _ = cuda.unsubscribe(recorder, !IS_FIRST_CLIENT.load(Relaxed)),
        None => {}
    });
}

fn named(name: String) -> Attributes {
    Attributes { name: name.into(), domain: &DOMAIN, category: 0, color_argb: None, payload: None }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpuwhy_push(name: *const c_char) {
    // SAFETY: the package passes a C string.
    with_recorder((), |recorder| _ = ranges::push(recorder, named(unsafe { text(name) }.into_owned())));
}

#[unsafe(no_mangle)]
extern "C" fn gpuwhy_pop() {
    with_recorder((), |recorder| _ = ranges::pop(recorder, &DOMAIN));
}

/// A stretch with no GPU call is no step, so the mark may stand at either end of a loop's body.
#[unsafe(no_mangle)]
extern "C" fn gpuwhy_step() {
    with_recorder((), |recorder| {
        let start_ns = STEP_START_NS.load(Relaxed);
        let has_called = || recorder.threads.find_map(|log| (log.last_call_ns.load(Relaxed) > start_ns).then_some(()));
        if start_ns > 0 && has_called().is_some() {
            ranges::add_ended(recorder, named("step".to_owned()), start_ns);
        }
        STEP_START_NS.store(now_ns(), Relaxed);
    });
}
