//! Each thread's log of calls and ranges. Its lock is shared with the writer alone, which holds it only to swap
//! the lists, so threads never wait for each other.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::Recorder;
use super::calls::{ApiFunction, CallTracker, HostCall};
use super::ranges::Range;
use super::stacks::ThreadStacks;
use crate::format::{AllocationRow, LabelKind};
use crate::inject::lock;

/// Memory is claimed from the shared budget in steps, so that few events touch it.
const CLAIM_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Log {
    pub calls: Vec<HostCall>,
    pub ranges: Vec<Range>,
    pub allocations: Vec<AllocationRow>,
    /// The call that the thread is in, if it is one that can block.
    pub waiting: Option<HostCall>,
    /// Pushed and not yet popped, innermost last.
    pub stack: Vec<Range>,
    claimed_bytes: usize,
    used_bytes: usize,
}

impl Log {
    /// Whether there is room for one more event of this size. If not, it is counted as lost.
    #[inline]
    pub fn admit(&mut self, recorder: &Recorder, bytes: usize) -> bool {
        // A list may have grown to twice its length.
        let needed = self.used_bytes + 2 * bytes;
        if needed > self.claimed_bytes {
            let claim = (needed - self.claimed_bytes).max(CLAIM_BYTES);
            if !recorder.threads.claim(recorder, claim) {
                return false;
            }
            self.claimed_bytes += claim;
        }
        self.used_bytes = needed;
        true
    }

    /// A call that has been written as open is kept even if it is not wanted.
    #[inline(always)]
    pub fn end_call(&mut self, recorder: &Recorder, mut call: HostCall, is_wanted: bool) {
        call.announced = self.waiting.as_ref().is_some_and(|waiting| waiting.announced);
        self.waiting = None;
        if call.announced || (is_wanted && self.admit(recorder, size_of::<HostCall>())) {
            self.push_call(call);
        }
    }

    #[inline]
    fn push_call(&mut self, call: HostCall) {
        self.calls.push(call);
        // The next call's cache lines were last used by the writer's core. Fetching them now spares that call the wait.
        #[cfg(target_arch = "x86_64")]
        for line in 1..=2 {
            use std::arch::x86_64::{_MM_HINT_ET0, _mm_prefetch};
            // SAFETY: a prefetch of any address does no harm.
            unsafe { _mm_prefetch::<_MM_HINT_ET0>(self.calls.as_ptr_range().end.wrapping_byte_add(64 * line).cast()) };
        }
    }

    /// For the writer, once it has taken the lists.
    pub fn release(&mut self, logs: &ThreadLogs) {
        logs.release(std::mem::take(&mut self.claimed_bytes));
        self.used_bytes = 0;
    }
}

pub struct ThreadLog {
    pub tid: u64,
    pub log: Mutex<Log>,
    /// The address of the thread's Python state when it last took a stack, for the sampler; or 0.
    pub python_state: AtomicUsize,
    /// When its last GPU call returned; 0 if it has made none.
    pub last_call_ns: AtomicI64,
    /// The function that it is in, or null. It is kept only under `gpuwhy watch`.
    call: AtomicPtr<ApiFunction>,
}

impl ThreadLog {
    pub fn current_call(&self) -> Option<&'static ApiFunction> {
        // SAFETY: only `enter_call` stores a pointer here, to a function that lasts.
        unsafe { self.call.load(Acquire).as_ref() }.or_else(|| super::lease::LEASE.call_of(self.tid))
    }

    /// For the thread itself. Returns false, and changes nothing, if it is in a call already.
    #[inline]
    pub fn enter_call(&self, function: &'static ApiFunction) -> bool {
        let is_outermost = self.call.load(Relaxed).is_null();
        if is_outermost {
            self.call.store(std::ptr::from_ref(function).cast_mut(), Release);
        }
        is_outermost
    }

    #[inline]
    pub fn leave_call(&self) {
        self.call.store(std::ptr::null_mut(), Release);
    }
}

pub struct ThreadLogs {
    logs: Mutex<Vec<Arc<ThreadLog>>>,
    /// Threads that the program named through NVTX.
    named: Mutex<HashSet<u64>>,
    budget_bytes: usize,
    claimed_bytes: AtomicUsize,
    pub lost: AtomicU64,
}

impl ThreadLogs {
    pub fn new(budget_bytes: usize) -> Self {
        ThreadLogs {
            logs: Mutex::default(),
            named: Mutex::default(),
            budget_bytes,
            claimed_bytes: 0.into(),
            lost: 0.into(),
        }
    }

    #[cold]
    fn claim(&self, recorder: &Recorder, bytes: usize) -> bool {
        let claimed = self.claimed_bytes.fetch_add(bytes, Relaxed) + bytes;
        if claimed > self.budget_bytes / 4 {
            recorder.mailbox.wake();
        }
        if claimed > self.budget_bytes {
            self.release(bytes);
            self.count_lost(1);
        }
        claimed <= self.budget_bytes
    }

    pub fn count_lost(&self, records: u64) {
        self.lost.fetch_add(records, Relaxed);
    }

    fn release(&self, bytes: usize) {
        self.claimed_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Every log. That of a thread which has ended is returned this one last time.
    pub fn all(&self) -> Vec<Arc<ThreadLog>> {
        let mut logs = lock(&self.logs);
        let mut all: Vec<_> = logs.extract_if(.., |log| Arc::strong_count(log) == 1).collect();
        all.extend(logs.iter().cloned());
        all
    }

    /// Those of the threads that still run, oldest first.
    pub fn living(&self) -> Vec<Arc<ThreadLog>> {
        lock(&self.logs).iter().filter(|log| Arc::strong_count(log) > 1).cloned().collect()
    }

    /// The first answer that `find` gives for a log.
    pub fn find_map<T>(&self, find: impl FnMut(&ThreadLog) -> Option<T>) -> Option<T> {
        lock(&self.logs).iter().map(|log| &**log).find_map(find)
    }

    pub fn name(&self, recorder: &Recorder, tid: u64, name: &str) {
        lock(&self.named).insert(tid);
        lock(&recorder.facts).label(LabelKind::Thread, 0, tid, name);
    }
}

/// What only the thread itself touches.
pub struct ThisThread {
    recorder: &'static Recorder,
    pub shared: Arc<ThreadLog>,
    pub calls: CallTracker,
    pub stacks: ThreadStacks,
}

impl ThisThread {
    #[cold]
    fn register(recorder: &'static Recorder) -> Box<Self> {
        let mut name = [0u8; 16];
        // SAFETY: `gettid` takes nothing, and `PR_GET_NAME` writes at most 16 bytes.
        let tid = unsafe {
            libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
            libc::syscall(libc::SYS_gettid) as u64
        };
        if !lock(&recorder.threads.named).contains(&tid) {
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
            lock(&recorder.facts).label(LabelKind::Thread, 0, tid, &name);
        }
        let shared = Arc::new(ThreadLog {
            tid,
            log: Mutex::default(),
            python_state: recorder.stacks.python_state().into(),
            last_call_ns: 0.into(),
            call: AtomicPtr::default(),
        });
        lock(&recorder.threads.logs).push(shared.clone());
        Box::new(ThisThread { recorder, shared, calls: CallTracker::default(), stacks: ThreadStacks::default() })
    }

    /// `None` while the thread is ending, or if it is already inside this function.
    #[inline(always)]
    pub fn with<T>(recorder: &'static Recorder, body: impl FnOnce(&mut ThisThread) -> T) -> Option<T> {
        thread_local!(static THIS: RefCell<Option<Box<ThisThread>>> = const { RefCell::new(None) });
        // SAFETY: the cell lasts until its thread ends, which is not during this call. Passing `body` to `try_with`
        // would keep it from being inlined.
        let mut this = unsafe { &*THIS.try_with(std::ptr::from_ref).ok()? }.try_borrow_mut().ok()?;
        // After a fork, the thread still holds the parent's log.
        std::mem::forget(this.take_if(|this| !std::ptr::eq(this.recorder, recorder)));
        Some(body(this.get_or_insert_with(|| ThisThread::register(recorder))))
    }
}
