//! Lets the one thread that launches steadily count its launches without finding its log.
//!
//! A framework's work between two launches pushes our code and data out of the caches, so a hook costs by the pages that
//! it touches. The thread's own state lies on six, and takes 250 ns to visit. All that is here lies on one.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::calls::ApiFunction;
use super::quick_clock::{Scale, ticks};
use crate::protocol::watch::HOLD_UP_NS;

/// Others see the holder's last call as at most that much older than it is, so no lease may hide a hold-up.
const TERM_NS: i64 = HOLD_UP_NS / 2;
pub const PLACES: usize = 512;
/// The low bits of a place's entry. A step ends with a kernel that has the first, if the call before it had the second.
pub const ENDS_STEP: u32 = 1;
pub const BEFORE_END: u32 = 2;
const MARKS: u32 = ENDS_STEP | BEFORE_END;

/// Only the holder writes the counts. As it passes to another thread, one launch may go uncounted.
#[repr(C, align(4096))]
pub struct Lease {
    holder: AtomicUsize,
    until_ticks: AtomicU64,
    slow_ticks: AtomicU64,
    call: AtomicPtr<ApiFunction>,
    launches: AtomicU64,
    blocks: AtomicU64,
    last_ticks: AtomicU64,
    last_place: AtomicUsize,
    /// Of the last call, also if that was not under the lease.
    last_marks: AtomicU32,
    tid: AtomicU64,
    /// The fingerprints and marks of the kernels whose launches need only be counted.
    plain: [AtomicU32; PLACES],
}

/// All launches under leases so far, and the last of them.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    pub launches: u64,
    pub blocks: u64,
    pub last_ticks: u64,
    pub last_place: usize,
}

pub static LEASE: Lease = Lease {
    holder: AtomicUsize::new(0),
    until_ticks: AtomicU64::new(0),
    slow_ticks: AtomicU64::new(0),
    call: AtomicPtr::new(null_mut()),
    launches: AtomicU64::new(0),
    blocks: AtomicU64::new(0),
    last_ticks: AtomicU64::new(0),
    last_place: AtomicUsize::new(0),
    last_marks: AtomicU32::new(0),
    tid: AtomicU64::new(0),
    plain: [const { AtomicU32::new(0) }; PLACES],
};

#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let address;
        // SAFETY: the ABI has each thread's control block begin with its own address.
        unsafe { std::arch::asm!("mov {}, fs:0", out(reg) address, options(nostack, readonly, preserves_flags)) };
        address
    }
    // No lease is given there, since no clock has a scale.
    #[cfg(not(target_arch = "x86_64"))]
    usize::MAX
}

/// A kernel's place in the table, and its fingerprint, which is never 0. It may be in the neighbouring place instead.
#[inline(always)]
fn hash(kernel: u64) -> (usize, u32) {
    let mixed = (kernel ^ kernel >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed >> 48) as usize % PLACES, ((mixed >> 16) as u32 | (MARKS + 1)) & !MARKS)
}

impl Lease {
    #[inline(always)]
    fn find(&self, kernel: u64) -> Option<(usize, u32)> {
        let (first, fingerprint) = hash(kernel);
        let place = first ^ usize::from(self.plain[first].load(Relaxed) & !MARKS != fingerprint);
        let marks = self.plain[place].load(Relaxed) ^ fingerprint;
        (marks <= MARKS).then_some((place, marks))
    }

    /// If this thread holds the lease, and the kernel is plain and ends no step, its place and the time.
    #[inline(always)]
    pub fn enter(&self, function: &'static ApiFunction, kernel: u64) -> Option<(usize, u64)> {
        let ((place, marks), start_ticks) = (self.find(kernel)?, ticks());
        let ends_step = (marks & ENDS_STEP != 0) & (self.last_marks.load(Relaxed) & BEFORE_END != 0);
        let is_held = (self.holder.load(Relaxed) == this_thread()) & (start_ticks < self.until_ticks.load(Relaxed));
        (is_held & !ends_step).then(|| {
            self.last_marks.store(marks, Relaxed);
            self.call.store(std::ptr::from_ref(function).cast_mut(), Relaxed);
            (place, start_ticks)
        })
    }

    /// `blocks` is `None` for a launch that failed. Returns false, and counts nothing, for that or a slow one.
    #[inline(always)]
    pub fn leave(&self, (place, start_ticks): (usize, u64), blocks: Option<u64>) -> bool {
        let end_ticks = ticks();
        self.call.store(null_mut(), Relaxed);
        let is_quick = end_ticks.wrapping_sub(start_ticks) < self.slow_ticks.load(Relaxed);
        let Some(blocks) = blocks.filter(|_| is_quick) else { return false };
        self.blocks.store(self.blocks.load(Relaxed).wrapping_add(blocks), Relaxed);
        self.last_ticks.store(end_ticks, Relaxed);
        self.last_place.store(place, Relaxed);
        self.launches.store(self.launches.load(Relaxed) + 1, Release);
        true
    }

    /// Gives it to this thread, after a call with those marks. A launch that takes `slow_ns` is more than plain.
    pub fn grant(&self, tid: u64, marks: u32, scale: Scale, slow_ns: i64) {
        self.last_marks.store(marks, Relaxed);
        self.tid.store(tid, Relaxed);
        self.slow_ticks.store(scale.ticks_in(slow_ns), Relaxed);
        self.until_ticks.store(ticks() + scale.ticks_in(TERM_NS), Relaxed);
        self.holder.store(this_thread(), Relaxed);
    }

    pub fn revoke(&self) {
        self.holder.store(0, Relaxed);
    }

    /// Returns its place.
    pub fn add_plain(&self, kernel: u64, marks: u32) -> usize {
        let (first, fingerprint) = hash(kernel);
        // With both places taken, chance decides, so that two kernels never evict each other for good.
        let free = || [first, first ^ 1].into_iter().find(|&place| self.plain[place].load(Relaxed) == 0);
        let place =
            self.find(kernel).map(|found| found.0).or_else(free).unwrap_or(first ^ ((ticks() >> 8) as usize & 1));
        self.plain[place].store(fingerprint | marks, Relaxed);
        place
    }

    pub fn forget_plain(&self) {
        self.plain.iter().for_each(|fingerprint| fingerprint.store(0, Relaxed));
    }

    pub fn counted(&self) -> Counted {
        let launches = self.launches.load(Acquire);
        let [blocks, last_ticks] = [&self.blocks, &self.last_ticks].map(|count| count.load(Relaxed));
        Counted { launches, blocks, last_ticks, last_place: self.last_place.load(Relaxed) }
    }

    /// The launch that this thread is in, if it began under the lease.
    pub fn call_of(&self, tid: u64) -> Option<&'static ApiFunction> {
        // SAFETY: only `enter` stores a pointer here, to a function that lasts.
        unsafe { self.call.load(Relaxed).as_ref() }.filter(|_| self.tid.load(Relaxed) == tid)
    }

    /// Another thread must not take over while the holder is in a launch, which may never return.
    pub fn is_in_call(&self) -> bool {
        !self.call.load(Relaxed).is_null()
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::format::CallClass;

    #[test]
    fn only_the_launch_that_ends_a_step_leaves_the_lease_even_where_kernels_share_a_place() {
        let function = Box::leak(Box::new(ApiFunction { name: "cuLaunchKernel".into(), class: CallClass::Launch }));
        let (end, before) = (1, (2..).find(|&kernel| hash(kernel).0 == hash(1).0).unwrap());
        let (other, unknown) = (u64::MAX, u64::MAX - 1);
        for (kernel, marks) in [(end, ENDS_STEP), (before, BEFORE_END), (other, 0)] {
            LEASE.add_plain(kernel, marks);
        }
        LEASE.grant(1, 0, Scale::default(), 0);
        let is_leased = |kernel| LEASE.enter(function, kernel).is_some();
        assert_eq!([end, before, other, end, before].map(is_leased), [true; 5]);
        assert_eq!([end, unknown].map(is_leased), [false; 2]);
        LEASE.grant(1, BEFORE_END, Scale::default(), 0);
        assert_eq!([end, other, end].map(is_leased), [false, true, true]);
    }
}
