//! Questions to the driver about the program's contexts and streams.

use std::sync::LazyLock;

use super::driver::{self, fetch};
use crate::dynamic_library;

dynamic_library! {
    Contexts {
        fn push = "cuCtxPushCurrent_v2"(usize);
        fn synchronize = "cuCtxSynchronize"();
        fn pop = "cuCtxPopCurrent_v2"(*mut usize);
        fn stream_flags = "cuStreamGetFlags"(usize, *mut u32);
        fn is_capturing = "cuStreamIsCapturing"(usize, *mut u32);
        fn device = "cuCtxGetDevice"(*mut u32);
        fn nodes = "cuGraphGetNodes"(usize, usize, *mut usize);
    }
}

static DRIVER: LazyLock<Option<Contexts>> = LazyLock::new(|| Contexts::load(driver::LIBRARY.as_ref()).ok());

/// Returns when all of the context's work has ended.
pub fn wait_for(context: usize) {
    within(context, wait_for_current);
}

/// Runs `body` with this context current, if it still exists. The thread may have another current, or none.
pub fn within(context: usize, body: impl FnOnce()) {
    let Some(driver) = DRIVER.as_ref() else { return };
    // SAFETY: the driver checks the handle, and the thread's own context is current again afterwards.
    unsafe {
        if (driver.push)(context) == 0 {
            body();
            fetch(|out| (driver.pop)(out));
        }
    }
}

/// Whether the stream waits for the legacy default stream.
pub fn is_blocking(stream: usize) -> bool {
    // SAFETY: it writes one number, and the program has just passed the handle.
    DRIVER.as_ref().and_then(|driver| fetch(|out| unsafe { (driver.stream_flags)(stream, out) })) == Some(0)
}

pub fn is_capturing(stream: usize) -> bool {
    // SAFETY: it writes one number, and the driver checks the handle.
    DRIVER.as_ref().and_then(|driver| fetch(|out| unsafe { (driver.is_capturing)(stream, out) })) > Some(0)
}

/// Returns when the current context's work has ended. A fault stays with the context, so the program still hears of it.
pub fn wait_for_current() {
    // SAFETY: it takes nothing.
    DRIVER.as_ref().inspect(|driver| _ = unsafe { (driver.synchronize)() });
}

/// That of the thread's current context.
pub fn device() -> Option<u32> {
    // SAFETY: it writes one number.
    DRIVER.as_ref().and_then(|driver| fetch(|out| unsafe { (driver.device)(out) }))
}

/// # Safety
/// The graph exists.
pub unsafe fn count_nodes(graph: usize) -> u64 {
    // SAFETY: with no place for the nodes, it writes their number.
    DRIVER.as_ref().and_then(|driver| fetch(|out| unsafe { (driver.nodes)(graph, 0, out) })).unwrap_or(0) as u64
}
