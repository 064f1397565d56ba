//! Under `gpuwhy watch`, samples are taken only while the whole process makes no GPU call, or is traced.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ThreadLog;
use crate::base::clock::clock_ns;
use crate::now_ns;
use crate::protocol::watch::HOLD_UP_NS;

pub const PERIOD: Duration = Duration::from_millis(5);
/// A call that takes longer may never return to give its stack.
const LONG_CALL_NS: i64 = 1_000_000_000;

pub fn is_held_up(threads: &[Arc<ThreadLog>]) -> bool {
    let least_ns = if threads.iter().any(|log| log.current_call().is_some()) { LONG_CALL_NS } else { HOLD_UP_NS };
    threads.iter().map(|log| log.last_call_ns.load(Relaxed)).max().is_some_and(|last_ns| now_ns() - last_ns >= least_ns)
}

/// Tells a thread that sleeps from one that works, by its time on a processor.
#[derive(Clone, Copy, Default)]
pub struct Wakefulness {
    time_ns: i64,
    run_ns: i64,
}

impl Wakefulness {
    /// Whether it has mostly slept since this was last asked. Not where that was before `silent_since_ns`.
    pub fn has_slept(&mut self, thread: u64, silent_since_ns: i64) -> bool {
        // This is how Linux numbers a thread's clock.
        let now = Wakefulness { time_ns: now_ns(), run_ns: clock_ns(!(thread as libc::clockid_t) << 3 | 6) };
        let last = std::mem::replace(self, now);
        last.time_ns >= silent_since_ns && (now.run_ns - last.run_ns) * 4 < now.time_ns - last.time_ns
    }
}
