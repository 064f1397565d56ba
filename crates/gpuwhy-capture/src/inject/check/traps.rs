//! Sees the host's own use of some pages, by taking its rights to them away until it first tries.
//!
//! The fault gives the rights back, so the access then goes ahead as it would have.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::calls;
use crate::inject::memory::{Checked, Memory};
use crate::inject::recorder::Recorder;
use crate::inject::recorder::stacks::Stack;
use crate::inject::recorder::stacks::unwinder::Registers;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::{guard, lock};

pub const PAGE_BYTES: u64 = 4096;
const ACCESS_DENIED: c_int = 2;
/// Unwinding needs more room than a program's alternative stack for signals usually has.
const LEAST_STACK_BYTES: usize = 64 << 10;

pub struct Sprung {
    pub trap: u64,
    pub address: u64,
    pub is_write: bool,
    pub stack: Stack,
}

struct Traps {
    /// Each with its number.
    set: Vec<(u64, Range<u64>)>,
    sprung: Vec<Sprung>,
    lifted: u64,
}

/// The fault is synchronous, and comes from code that holds neither this lock nor the allocator's.
static TRAPS: Mutex<Traps> = Mutex::new(Traps { set: Vec::new(), sprung: Vec::new(), lifted: 0 });
static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

fn allow(pages: &Range<u64>, rights: c_int) -> bool {
    // SAFETY: the pages hold only a pinned buffer, and the handler gives the rights back on demand.
    unsafe { libc::mprotect(pages.start as *mut c_void, (pages.end - pages.start) as usize, rights) == 0 }
}

impl Traps {
    fn lift(&mut self, at: usize) -> u64 {
        let (number, pages) = self.set.swap_remove(at);
        allow(&pages, libc::PROT_READ | libc::PROT_WRITE);
        self.lifted += 1;
        number
    }
}

/// A program that has put its own handler in place of ours would take a trap for a crash.
fn has_handler() -> bool {
    // SAFETY: `sigaction` reads and writes plain structs, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut now: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, std::ptr::null(), &mut now);
        let sa_sigaction = on_fault as *const () as usize;
        let ours = libc::sigaction {
            sa_sigaction,
            sa_flags: libc::SA_SIGINFO | now.sa_flags & (libc::SA_ONSTACK | libc::SA_NODEFER),
            ..now
        };
        now.sa_sigaction == sa_sigaction
            || (EARLIER.set(now).is_ok() && libc::sigaction(libc::SIGSEGV, &ours, std::ptr::null_mut()) == 0)
    }
}

/// Returns whether it could. The pages must be in no other trap.
pub fn set(number: u64, pages: Range<u64>, allows_reads: bool) -> bool {
    let mut traps = lock(&TRAPS);
    // Where the GPU shares the host's page tables, as on Grace, it would fault too.
    let is_set = cfg!(target_arch = "x86_64")
        && has_handler()
        && allow(&pages, if allows_reads { libc::PROT_READ } else { libc::PROT_NONE });
    traps.set.extend(is_set.then_some((number, pages)));
    is_set
}

pub fn lift(is_over: impl Fn(u64, &Range<u64>) -> bool) {
    let mut traps = lock(&TRAPS);
    while let Some(at) = traps.set.iter().position(|(number, pages)| is_over(*number, pages)) {
        traps.lift(at);
    }
}

/// Uses the first of these bytes in each trap, as the program is about to by a way that would not spring it.
pub fn touch(bytes: Range<u64>, is_write: bool) {
    // A signal's handler or a forked child may find the lock held for good.
    let lock_soon = |_| TRAPS.try_lock().map_err(|_| std::thread::yield_now()).ok();
    let Some(traps) = (0..8).find_map(lock_soon) else { return };
    let shared = traps.set.iter().map(|(_, pages)| pages.start.max(bytes.start)..pages.end.min(bytes.end));
    let addresses = Vec::from_iter(shared.filter(|shared| !shared.is_empty()).map(|shared| shared.start as *mut u8));
    drop(traps);
    for address in addresses {
        // SAFETY: it lies in a pinned buffer that the program is using, and keeps its value.
        unsafe {
            let value = address.read_volatile();
            is_write.then(|| address.write_volatile(value));
        }
    }
}

pub fn take_sprung() -> Vec<Sprung> {
    std::mem::take(&mut lock(&TRAPS).sprung)
}

#[cfg(target_arch = "x86_64")]
fn interrupted(context: &libc::ucontext_t) -> (Registers, bool) {
    let [instruction, stack, frame, error] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP, libc::REG_ERR]
        .map(|it| context.uc_mcontext.gregs[it as usize] as u64);
    (Registers { instruction, stack, frame, link: 0 }, error & 2 != 0)
}

#[cfg(not(target_arch = "x86_64"))]
fn interrupted(_: &libc::ucontext_t) -> (Registers, bool) {
    (Registers::here(), false)
}

#[inline(never)]
fn stack_at(registers: Registers) -> Option<Stack> {
    let (recorder, memory) = (Recorder::existing()?, Checked::new()?);
    let python = ThisThread::with(recorder, |this| this.stacks.take_only_python(recorder)).unwrap_or(0);
    let stop_in = recorder.stacks.python().filter(|_| python != 0).map_or(0..0, |python| python.evaluator.clone());
    let mut unwinder = lock(&recorder.stacks.unwinder);
    unwinder.refresh();
    let addresses = unwinder.unwind(registers, &stop_in, |at| memory.word(at as usize).map(|word| word as u64));
    Some(Stack { python, native: recorder.stacks.of_addresses(&unwinder, &addresses) })
}

/// Returns whether the access can be tried again.
fn spring(address: u64, context: &libc::ucontext_t) -> bool {
    thread_local!(static LIFTED: Cell<u64> = const { Cell::new(0) });
    let mut traps = lock(&TRAPS);
    // Another thread may have lifted the trap since the fault.
    let Some(at) = traps.set.iter().position(|(_, pages)| pages.contains(&address)) else {
        return LIFTED.replace(traps.lifted) != traps.lifted;
    };
    let trap = traps.lift(at);
    drop(traps);
    // CUDA keeps to the streams' order when it copies on the host.
    if !calls::is_in_one() {
        // SAFETY: it writes one struct.
        let alternative = unsafe {
            let mut alternative: libc::stack_t = std::mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &mut alternative);
            alternative
        };
        let has_room = alternative.ss_flags & libc::SS_ONSTACK == 0 || alternative.ss_size >= LEAST_STACK_BYTES;
        let (registers, is_write) = interrupted(context);
        let stack = has_room.then(|| stack_at(registers)).flatten().unwrap_or_default();
        lock(&TRAPS).sprung.push(Sprung { trap, address, is_write, stack });
    }
    true
}

unsafe extern "C" fn on_fault(signal: c_int, about: *mut libc::siginfo_t, context: *mut c_void) {
    type WithDetails = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: the kernel passes both structs, and the earlier handler has the signature that its flags say.
    unsafe {
        let (code, errno) = ((*about).si_code, *libc::__errno_location());
        let is_ours = code == ACCESS_DENIED && guard(false, || spring((*about).si_addr() as u64, &*context.cast()));
        *libc::__errno_location() = errno;
        let Some(earlier) = EARLIER.get().filter(|_| !is_ours) else { return };
        if earlier.sa_flags & libc::SA_RESETHAND != 0 || [libc::SIG_DFL, libc::SIG_IGN].contains(&earlier.sa_sigaction)
        {
            // A fault comes again by itself, but a signal that was sent does not.
            libc::sigaction(signal, earlier, std::ptr::null_mut());
            if code <= 0 {
                libc::raise(signal);
            }
        } else if earlier.sa_flags & libc::SA_SIGINFO != 0 {
            std::mem::transmute::<usize, WithDetails>(earlier.sa_sigaction)(signal, about, context);
        } else {
            std::mem::transmute::<usize, unsafe extern "C" fn(c_int)>(earlier.sa_sigaction)(signal);
        }
    }
}
