//! Runs a kernel a second time from the same memory, so that one launch gives both counters and stall samples.

use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::super::Api;
use super::super::calls::argument;
use crate::dynamic_library;
use crate::format::CallClass;
use crate::nvidia::cupti::CallData;
use crate::nvidia::{contexts, driver};

/// `CUpti_Checkpoint`.
#[repr(C)]
#[derive(Default)]
struct Handle {
    bytes: usize,
    context: usize,
    reserves: [usize; 2],
    options: [u8; 2],
    private: usize,
}

dynamic_library! {
    Checkpoints {
        fn save = "cuptiCheckpointSave"(*mut Handle);
        fn restore = "cuptiCheckpointRestore"(*mut Handle);
        fn free = "cuptiCheckpointFree"(*mut Handle);
    }
}

type Arguments = *mut *mut c_void;

dynamic_library! {
    Launches {
        fn memory = "cuMemGetInfo_v2"(*mut usize, *mut usize);
        fn plain = "cuLaunchKernel"(usize, u32, u32, u32, u32, u32, u32, u32, usize, Arguments, Arguments);
        fn cooperative = "cuLaunchCooperativeKernel"(usize, u32, u32, u32, u32, u32, u32, u32, usize, Arguments);
        fn configured = "cuLaunchKernelEx"(*const c_void, usize, Arguments, Arguments);
    }
}

/// There must be room for two more copies of the memory in use.
const MOST_USED_SHARE: usize = 4;

/// Putting memory back would undo what anyone else wrote meanwhile, so it knows whether anyone could.
#[derive(Default)]
pub struct Rehearsals {
    libraries: OnceLock<Option<(Checkpoints, Launches)>>,
    first_thread: AtomicU64,
    has_other_writers: AtomicBool,
}

/// A context's memory as it was before a launch.
pub struct Checkpoint {
    libraries: &'static (Checkpoints, Launches),
    handle: Box<Handle>,
}

impl Rehearsals {
    /// Call it for each of the program's calls to the driver.
    pub fn notice(&self, api: &Api) {
        // SAFETY: it takes nothing.
        let thread = unsafe { libc::pthread_self() } as u64;
        let is_second =
            self.first_thread.compare_exchange(0, thread, Relaxed, Relaxed).is_err_and(|first| first != thread);
        let shares = api.function.class == CallClass::Allocate && api.function.name.contains("Host");
        self.has_other_writers.fetch_or(is_second || shares || api.allocates_managed, Relaxed);
    }

    /// The context must be current and idle.
    pub fn prepare(&'static self, cupti: &Path, context: usize) -> Option<Checkpoint> {
        if self.has_other_writers.load(Relaxed) {
            return None;
        }
        let load = || {
            let checkpoints = Checkpoints::load(&cupti.with_file_name("libcheckpoint.so")).ok()?;
            Some((checkpoints, Launches::load(driver::LIBRARY.as_ref()).ok()?))
        };
        let libraries = self.libraries.get_or_init(load).as_ref()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two numbers.
        let is_known = unsafe { (libraries.1.memory)(&raw mut free, &raw mut total) } == 0;
        (is_known && total - free <= total / MOST_USED_SHARE).then(|| Checkpoint::save(libraries, context))?
    }
}

impl Checkpoint {
    fn save(libraries: &'static (Checkpoints, Launches), context: usize) -> Option<Checkpoint> {
        let mut handle = Box::new(Handle { bytes: size_of::<Handle>(), context, ..Handle::default() });
        // SAFETY: the handle states its size.
        (unsafe { (libraries.0.save)(&raw mut *handle) } == 0).then(|| Checkpoint { libraries, handle })
    }

    fn restore(&mut self) -> bool {
        // SAFETY: the handle was saved.
        let is_restored = unsafe { (self.libraries.0.restore)(&raw mut *self.handle) } == 0;
        contexts::wait_for_current();
        is_restored
    }

    /// Calls `look` with memory as it was, and with a function that makes the program's launch again and waits for it.
    /// Whatever that does, memory ends as the program's own launch left it.
    pub fn rehearse(mut self, api: &Api, data: CallData, look: impl FnOnce(&dyn Fn())) {
        let Some(mut result) = Checkpoint::save(self.libraries, self.handle.context) else { return };
        if self.restore() {
            look(&|| launch(&self.libraries.1, api, data));
        }
        result.restore();
    }
}

fn launch(launches: &Launches, api: &Api, data: CallData) {
    // SAFETY: these are the arguments of the program's call, which has not returned yet. All work has ended, so the
    // default stream does as well as the program's.
    unsafe {
        if &*api.function.name == "cuLaunchKernelEx" {
            (launches.configured)(argument(data, 0), argument(data, 8), argument(data, 16), argument(data, 24));
        } else {
            let (function, [a, b, c, x, y, z, shared], arguments) =
                (argument(data, 0), argument::<[u32; 7]>(data, 8), argument(data, 48));
            match &*api.function.name {
                "cuLaunchKernel" => {
                    (launches.plain)(function, a, b, c, x, y, z, shared, 0, arguments, argument(data, 56))
                }
                _ => (launches.cooperative)(function, a, b, c, x, y, z, shared, 0, arguments),
            };
        }
    }
    contexts::wait_for_current();
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        // SAFETY: the handle was saved, and is not used again.
        unsafe { (self.libraries.0.free)(&raw mut *self.handle) };
    }
}
