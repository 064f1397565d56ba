//! The library that CUDA, NVTX and Vulkan load into the profiled program.
//!
//! [`recorder`] is its core, which names no vendor. It reads stacks through [`python`]. The modules after it are the
//! back ends, each of which follows one interface of the program's and uses only those declared before it.
//! [`package`] lets a Python program start them by itself. A fault here stops the recording, never the program.

mod blocked;
mod memory;

mod python;

mod recorder;

mod check;
mod cuda;
mod jax;
mod nvtx;
mod torch;
mod vulkan;
mod watch;

mod package;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use recorder::Recorder;
use recorder::backend::Backend;

/// The back ends that hold something for the writer. NVTX needs only the threads' logs.
static BACKENDS: [&dyn Backend; 5] =
    [&check::CheckBackend, &cuda::CudaBackend, &torch::TorchBackend, &vulkan::VulkanBackend, &watch::WatchBackend];

/// Runs an entry point. A panic must not unwind into the program's C frames.
#[inline]
fn guard<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        if let Some(recorder) = Recorder::existing() {
            recorder.stop("bug", &format!("recording stopped on a bug in gpuwhy ({})", cause.unwrap_or("a panic")));
        }
        on_panic
    })
}

/// A lock poisoned by a panic is still usable: the recording is being stopped anyway.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The driver calls this from `cuInit` in the library that `CUDA_INJECTION64_PATH` names.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
extern "C" fn InitializeInjection() -> c_int {
    guard((), || {
        if let Some(recorder) = Recorder::get() {
            match &recorder.settings.check {
                Some(settings) => check::attach(recorder, settings),
                None if recorder.settings.is_watch() => watch::attach(recorder),
                None => cuda::attach(recorder),
            }
            jax::attach(recorder);
            torch::attach(recorder);
        }
    });
    // Anything else would make the program's `cuInit` fail.
    1
}
