//! Requests that fail inside XLA's own pool, which makes no call of CUDA's for them.
//!
//! All that shows is the exception, so JAX's imports of the functions that take its message are pointed here.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use libloading::os::unix::Library;

use super::cuda::failed_allocations;
use super::guard;
use super::recorder::{Recorder, interpose};
use crate::base::modules::reopen;
use crate::format::AllocationRow;
use crate::now_ns;
use crate::protocol::settings::Tensors;

/// Newer versions have the first.
const LIBRARIES: [&str; 2] = ["libjax_common", "xla_extension"];
/// Older versions raise it in one call, and newer ones make the exception themselves.
const RAISE: &CStr = c"PyErr_SetString";
const MAKE_STRING: &CStr = c"PyUnicode_FromStringAndSize";
const STATUS: &[u8] = b"RESOURCE_EXHAUSTED";
const REQUEST: &str = "Out of memory while trying to allocate ";
/// One exception's message is made into a string several times.
const SAME_FAILURE_NS: i64 = 10_000_000;

type Raise = unsafe extern "C" fn(usize, *const c_char);
type MakeString = unsafe extern "C" fn(*const u8, isize) -> usize;

static ORIGINALS: OnceLock<(Raise, MakeString)> = OnceLock::new();

/// JAX is loaded before it starts CUDA.
pub fn attach(recorder: &Recorder) {
    if recorder.settings.tensors == Tensors::None || recorder.settings.check.is_some() {
        return;
    }
    let Some(library) = LIBRARIES.into_iter().find(|name| reopen(name).is_some()) else { return };
    // SAFETY: the functions are Python's, and have those signatures in every version.
    unsafe {
        let python = Library::this();
        let originals = (python.get(RAISE.to_bytes_with_nul()), python.get(MAKE_STRING.to_bytes_with_nul()));
        if let (Ok(raise), Ok(make_string)) = originals {
            ORIGINALS.get_or_init(|| (*raise, *make_string));
            let hooks = [(RAISE, on_raise as *const () as usize), (MAKE_STRING, on_string as *const () as usize)];
            interpose::imports_of(library, &hooks);
        }
    }
}

/// Newer versions name the pool, as in `with allocator GPU_1_bfc`.
fn device(rest: &str) -> Option<u32> {
    rest.split_once("allocator GPU_")?.1.split_once('_')?.0.parse().ok()
}

/// XLA writes `4096 bytes.` or `3.73GiB`.
fn requested_bytes(rest: &str) -> Option<u64> {
    let (number, unit) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit() && letter != '.')?);
    let power = [" bytes", "KiB", "MiB", "GiB", "TiB"].iter().position(|known| unit.starts_with(known))?;
    Some((number.parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64)
}

fn on_message(message: &[u8]) {
    static LAST_NS: AtomicI64 = AtomicI64::new(0);
    if !message.starts_with(STATUS) {
        return;
    }
    guard((), || {
        let recorder = Recorder::existing()
            .filter(|it| it.hears_of_failures() && now_ns() - LAST_NS.load(Relaxed) > SAME_FAILURE_NS);
        if let Some((recorder, (_, rest))) = recorder.zip(String::from_utf8_lossy(message).split_once(REQUEST)) {
            failed_allocations::record(
                recorder,
                AllocationRow { bytes: requested_bytes(rest), device: device(rest), ..AllocationRow::default() },
            );
            LAST_NS.store(now_ns(), Relaxed);
        }
    });
}

unsafe extern "C" fn on_raise(kind: usize, message: *const c_char) {
    // SAFETY: Python takes a C string there, and this is the function that JAX meant to call.
    unsafe {
        on_message(CStr::from_ptr(message).to_bytes());
        ORIGINALS.get().inspect(|(original, _)| original(kind, message));
    }
}

unsafe extern "C" fn on_string(bytes: *const u8, length: isize) -> usize {
    // SAFETY: Python takes that many bytes or none, and this is the function that JAX meant to call.
    unsafe {
        if !bytes.is_null() && length > 0 {
            on_message(std::slice::from_raw_parts(bytes, length as usize));
        }
        ORIGINALS.get().map_or(0, |(_, original)| original(bytes, length))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_is_read_in_both_of_its_forms() {
        let sizes =
            ["4096 bytes.", "1.50GiB.", "16.00MiB with allocator GPU_0_bfc", "a buffer"].map(super::requested_bytes);
        assert_eq!(sizes, [Some(4096), Some(3 << 29), Some(16 << 20), None]);
    }

    #[test]
    fn the_gpu_is_known_only_where_it_is_named() {
        assert_eq!(["16.00MiB with allocator GPU_3_bfc.", "1.50GiB."].map(super::device), [Some(3), None]);
    }
}
