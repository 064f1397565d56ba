//! Who holds a GPU's memory, asked when an allocation has failed.

use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;

use super::driver::{self, Driver, fetch, uuid_text};
use crate::dynamic_library;
use crate::format::DeviceMemory;

dynamic_library! {
    Cuda {
        fn get_memory = "cuMemGetInfo_v2"(*mut u64, *mut u64);
    }
}

/// `nvmlProcessInfo_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Process {
    pid: u32,
    bytes: u64,
    instances: [u32; 2],
}

dynamic_library! {
    Nvml {
        fn init = "nvmlInit_v2"();
        fn by_uuid = "nvmlDeviceGetHandleByUUID"(*const c_char, *mut usize);
        fn get_memory = "nvmlDeviceGetMemoryInfo"(usize, *mut [u64; 3]);
        fn get_processes = "nvmlDeviceGetComputeRunningProcesses_v3"(usize, *mut u32, *mut Process);
    }
}

static CUDA: LazyLock<Option<Cuda>> = LazyLock::new(|| Cuda::load(driver::LIBRARY.as_ref()).ok());
static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| {
    // SAFETY: it takes nothing, and counts its users, so the program's own use of it is undisturbed.
    Nvml::load("libnvidia-ml.so.1".as_ref()).ok().filter(|nvml| unsafe { (nvml.init)() } == 0)
});

fn in_nvml(device: u32) -> Option<(&'static Nvml, usize)> {
    let (nvml, driver) = (NVML.as_ref()?, Driver::open().ok()?);
    // SAFETY: each call writes one value of its type.
    unsafe {
        let uuid = CString::new(uuid_text(fetch(|out| (driver.get_uuid)(out, device as c_int))?)).ok()?;
        Some((nvml, fetch(|out| (nvml.by_uuid)(uuid.as_ptr(), out))?))
    }
}

/// In a container NVML has other numbers for the processes, so ours is then known only if it is alone.
fn own_bytes((nvml, gpu): (&Nvml, usize)) -> Option<u64> {
    let mut all = [Process::default(); 128];
    let mut count = all.len() as u32;
    // SAFETY: it writes at most `count` entries.
    (unsafe { (nvml.get_processes)(gpu, &mut count, all.as_mut_ptr()) } == 0).then_some(())?;
    let all = all.get(..count as usize)?;
    let own = all.iter().find(|it| it.pid == std::process::id()).or(all.first().filter(|_| all.len() == 1))?;
    Some(own.bytes).filter(|&bytes| bytes != 0 && bytes != u64::MAX)
}

/// `device` is that of the thread's context, if it has one.
pub fn of(device: u32) -> DeviceMemory {
    let (gpu, mut free, mut total) = (in_nvml(device), 0, 0);
    // SAFETY: it writes two numbers.
    if CUDA.as_ref().is_some_and(|cuda| unsafe { (cuda.get_memory)(&mut free, &mut total) } == 0) {
        return DeviceMemory {
            free_bytes: Some(free),
            total_bytes: Some(total),
            process_bytes: gpu.and_then(own_bytes),
        };
    }
    // On a full GPU there is no room even for a context.
    // SAFETY: it writes the total, the free and the used bytes.
    let memory = gpu.and_then(|(nvml, gpu)| fetch(|out| unsafe { (nvml.get_memory)(gpu, out) }));
    DeviceMemory { free_bytes: memory.map(|it| it[1]), total_bytes: memory.map(|it| it[0]), process_bytes: None }
}

/// On the GPU of the thread's context.
pub fn free_bytes() -> Option<u64> {
    // SAFETY: it writes two numbers.
    fetch(|free| CUDA.as_ref().map_or(1, |cuda| unsafe { (cuda.get_memory)(free, &mut 0) }))
}
