//! The program and shared libraries loaded in this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use libloading::os::unix::{Library, RTLD_LAZY};

pub struct Module<'a> {
    /// Empty for the program itself.
    pub path: &'a Path,
    /// What the loader added to the addresses in the file.
    pub base: usize,
    pub segments: &'a [libc::Elf64_Phdr],
    /// How many modules the process has loaded and unloaded so far.
    pub changes: u64,
}

/// A child that is forked while another thread holds the loader's lock can never take that lock.
static IN_LOADER: AtomicBool = AtomicBool::new(false);

extern "C" fn enter_loader() {
    while IN_LOADER.swap(true, Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn leave_loader() {
    IN_LOADER.store(false, Release);
}

/// Makes a fork wait until no thread is inside [`for_each`].
pub fn guard_against_forks() {
    // SAFETY: the handlers only use an atomic.
    unsafe { libc::pthread_atfork(Some(enter_loader), Some(leave_loader), Some(leave_loader)) };
}

/// No module is unloaded while `visit` runs. It must not load one, or visit them itself.
pub fn for_each(mut visit: impl FnMut(&Module)) {
    visit_until(|module| {
        visit(module);
        false
    });
}

/// Runs `body` on the program itself, while no module is loaded or unloaded.
pub fn with_first<T>(body: impl FnOnce(&Module) -> T) -> Option<T> {
    let (mut body, mut result) = (Some(body), None);
    visit_until(|module| {
        result = body.take().map(|body| body(module));
        true
    });
    result
}

fn visit_until(mut visit: impl FnMut(&Module) -> bool) {
    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the closure that `for_each` passed it.
        let (info, visit) = unsafe { (&*info, &mut *visit.cast::<&mut dyn FnMut(&Module) -> bool>()) };
        // SAFETY: the loader's name is a C string, and it has `dlpi_phnum` program headers.
        let (name, segments) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let (path, changes) = (Path::new(OsStr::from_bytes(name.to_bytes())), info.dlpi_adds + info.dlpi_subs);
        visit(&Module { path, base: info.dlpi_addr as usize, segments, changes }).into()
    }
    // A panic must neither cross the loader's frames nor leave its lock held.
    let mut panic = None;
    let mut visit = |module: &Module| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| visit(module))).unwrap_or_else(|cause| {
            panic = Some(cause);
            true
        })
    };
    let mut visit: &mut dyn FnMut(&Module) -> bool = &mut visit;
    enter_loader();
    // SAFETY: `each` reads its last argument as the type that is passed here.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    leave_loader();
    if let Some(cause) = panic {
        std::panic::resume_unwind(cause);
    }
}

pub fn paths() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for_each(|module| paths.push(module.path.to_owned()));
    paths
}

/// The loaded library whose file's name begins so, once the loader has set it up. It is then never unloaded.
pub fn reopen(prefix: &str) -> Option<ManuallyDrop<Library>> {
    let mut path = None;
    visit_until(|module| {
        path = is_named(module.path, prefix).then(|| module.path.to_owned());
        path.is_some()
    });
    // SAFETY: the library is loaded already, so opening it runs none of its code.
    unsafe { Library::open(Some(&path?), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(ManuallyDrop::new)
}

pub fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}
