//! The buffers that CUPTI fills with activity records: a pool of fixed size, zeroed by the writer.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::Cuda;
use crate::inject::recorder::Recorder;
use crate::inject::{guard, lock};
use crate::now_ns;

/// Changing buffers costs a launch about 15 µs, and this size holds 1,200 kernels.
pub const BUFFER_BYTES: usize = 256 << 10;

/// The address of `BUFFER_BYTES` bytes, aligned to 8, that are never freed.
pub type Address = usize;

#[derive(Default)]
struct State {
    free: Vec<Address>,
    /// With the number and the time of each loan.
    lent: FxHashMap<Address, (u64, i64)>,
    loans: u64,
    /// With how many bytes of each hold records.
    completed: Vec<(Address, usize)>,
    allocated: usize,
}

pub struct BufferPool {
    state: Mutex<State>,
    limit: usize,
}

impl BufferPool {
    pub fn new(budget_bytes: usize) -> Self {
        BufferPool { state: Mutex::default(), limit: budget_bytes / BUFFER_BYTES }
    }

    fn lend(&self) -> Option<Address> {
        let mut state = lock(&self.state);
        let address = state.free.pop().or_else(|| {
            (state.allocated < self.limit).then(|| {
                state.allocated += 1;
                vec![0u64; BUFFER_BYTES / 8].leak().as_mut_ptr() as Address
            })
        })?;
        state.loans += 1;
        let loan = state.loans;
        state.lent.insert(address, (loan, now_ns()));
        Some(address)
    }

    /// Each with the time since which CUPTI has had it.
    pub fn lent(&self) -> Vec<(Address, i64)> {
        lock(&self.state).lent.iter().map(|(&address, &(_, since_ns))| (address, since_ns)).collect()
    }

    /// A test for whether all the buffers that CUPTI holds now have come back.
    pub fn await_lent(&self) -> impl Fn() -> bool {
        let last_loan = lock(&self.state).loans;
        move || lock(&self.state).lent.values().all(|&(loan, _)| loan > last_loan)
    }

    pub fn take_completed(&self) -> Vec<(Address, usize)> {
        std::mem::take(&mut lock(&self.state).completed)
    }

    /// # Safety
    /// `address` came from `take_completed`, and is not used afterwards.
    pub unsafe fn recycle(&self, address: Address) {
        // SAFETY: the buffer is the caller's alone.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, BUFFER_BYTES) };
        lock(&self.state).free.push(address);
    }
}

fn pool() -> Option<(&'static Recorder, &'static BufferPool)> {
    Cuda::get().map(|cuda| (cuda.recorder, &cuda.buffers))
}

/// Given no buffer, CUPTI drops the record and counts it.
pub unsafe extern "C" fn requested(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let address = guard(None, || pool()?.1.lend());
    // SAFETY: CUPTI passes places for the three answers.
    unsafe {
        (*buffer, *bytes, *max_records) = (address.unwrap_or(0) as *mut u8, address.map_or(0, |_| BUFFER_BYTES), 0)
    };
}

pub unsafe extern "C" fn completed(_context: usize, _stream: u32, buffer: *mut u8, _bytes: usize, valid_bytes: usize) {
    guard((), || {
        let Some((recorder, pool)) = pool() else { return };
        let mut state = lock(&pool.state);
        // A buffer of another profiler's is none of our business.
        if state.lent.remove(&(buffer as Address)).is_some() {
            state.completed.push((buffer as Address, valid_bytes.min(BUFFER_BYTES)));
            if state.completed.len() > pool.limit / 16 {
                recorder.mailbox.wake();
            }
        }
    });
}

pub unsafe extern "C" fn requested_shared(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize, _: usize) {
    // SAFETY: the arguments are passed on.
    unsafe { requested(buffer, bytes, max_records) }
}

pub unsafe extern "C" fn completed_shared(buffer: *mut u8, bytes: usize, valid_bytes: usize, _: usize) {
    // SAFETY: the arguments are passed on.
    unsafe { completed(0, 0, buffer, bytes, valid_bytes) }
}
