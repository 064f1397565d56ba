//! Springs the [traps](super::traps) in a buffer that the program reads from a file or writes to one.
//!
//! The kernel raises no signal for a system call's buffer. It fails the call, which would harm the program and hide its race.

use std::ffi::CStr;
use std::sync::OnceLock;

use super::traps;
use crate::inject::guard;
use crate::inject::recorder::interpose;

/// None takes more, and all are integers or pointers. A cancelled thread unwinds out of them.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;

#[derive(Clone, Copy)]
enum Buffer {
    /// It follows a descriptor, with its size.
    Plain,
    /// It comes first. An item's size is the argument at this place, and their count the next.
    Items(usize),
    /// A descriptor is followed by a list of buffers, with its length.
    List,
}

/// Each with whether it fills its buffer.
const CALLS: [(&CStr, Buffer, bool); 15] = [
    (c"write", Buffer::Plain, false),
    (c"pwrite", Buffer::Plain, false),
    (c"pwrite64", Buffer::Plain, false),
    (c"send", Buffer::Plain, false),
    (c"fwrite", Buffer::Items(1), false),
    (c"writev", Buffer::List, false),
    (c"read", Buffer::Plain, true),
    (c"__read_chk", Buffer::Plain, true),
    (c"pread", Buffer::Plain, true),
    (c"pread64", Buffer::Plain, true),
    (c"recv", Buffer::Plain, true),
    (c"fread", Buffer::Items(1), true),
    (c"__fread_chk", Buffer::Items(2), true),
    (c"readv", Buffer::List, true),
    (c"sendto", Buffer::Plain, false),
];

macro_rules! hooks {
    ($($call:literal)*) => { [$(hook::<$call>),*] };
}

const HOOKS: [Function; CALLS.len()] = hooks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
static ORIGINALS: OnceLock<[Option<Function>; CALLS.len()]> = OnceLock::new();

unsafe extern "C-unwind" fn hook<const CALL: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let (_, buffer, fills) = CALLS[CALL];
    let touch = |start: usize, bytes: usize| traps::touch(start as u64..start.saturating_add(bytes) as u64, fills);
    guard((), || match buffer {
        Buffer::Plain => touch(b, c),
        Buffer::Items(at) => touch(a, [a, b, c, d][at].saturating_mul([a, b, c, d][at + 1])),
        Buffer::List if b == 0 || c as i32 <= 0 => {}
        // SAFETY: those arguments are an array and its length.
        Buffer::List => unsafe { std::slice::from_raw_parts(b as *const libc::iovec, c as i32 as usize) }
            .iter()
            .for_each(|part| touch(part.iov_base as usize, part.iov_len)),
    });
    // SAFETY: a hook is installed only where there is an original, and these are the program's own arguments.
    unsafe { ORIGINALS.get().unwrap_unchecked()[CALL].unwrap_unchecked()(a, b, c, d, e, f) }
}

/// In the libraries that are loaded at the first call.
pub fn follow() {
    if ORIGINALS.get().is_some() {
        return;
    }
    // SAFETY: each is the C library's function of that name, or null; see `Function`.
    let find = |name: &CStr| unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
    let originals = ORIGINALS.get_or_init(|| CALLS.map(|(name, ..)| find(name)));
    let hooks = (0..CALLS.len()).filter(|&at| originals[at].is_some()).map(|at| (CALLS[at].0, HOOKS[at] as usize));
    // SAFETY: each hook passes its function's arguments on.
    unsafe { interpose::imports(&Vec::from_iter(hooks)) };
}
