//! Decides when a thread gets the [lease](crate::inject::recorder::lease), and books the launches that it has counted.

use super::log::{Call, Log, SLOW_CALL_NS};
use crate::format::CallClass;
use crate::inject::recorder::lease::{BEFORE_END, Counted, ENDS_STEP, LEASE, PLACES};
use crate::inject::recorder::quick_clock::Scale;
use crate::inject::recorder::thread_log::ThisThread;
use crate::protocol::watch::{Anchor, State};

pub struct Leasing {
    booked: Counted,
    /// Of the last lease.
    scale: Scale,
    holder: u64,
    /// The thread of the last call that was not under a lease.
    last_thread: u64,
    /// By a kernel's place in the lease's table.
    tokens: [u64; PLACES],
}

impl Default for Leasing {
    /// A forked child inherits its parent's counts and table.
    fn default() -> Self {
        LEASE.revoke();
        LEASE.forget_plain();
        Leasing { booked: LEASE.counted(), scale: Scale::default(), holder: 0, last_thread: 0, tokens: [0; PLACES] }
    }
}

impl Leasing {
    /// It has to come before anything else is done with the log.
    pub fn book(&mut self, log: &mut Log, state: &mut State) {
        let now = LEASE.counted();
        if let launches @ 1.. = now.launches.saturating_sub(self.booked.launches) {
            let (blocks, end_ns) = (now.blocks.wrapping_sub(self.booked.blocks), self.time_ns(now.last_ticks));
            log.add_plain(launches, blocks, (self.tokens[now.last_place], self.holder, end_ns));
            (state.calls, self.booked) = (state.calls + launches, now);
        }
    }

    pub fn time_ns(&self, ticks: u64) -> i64 {
        self.scale.time_ns(ticks)
    }

    /// After a call that was not under a lease. `kernel` is what a launch that succeeded is known by.
    pub fn renew(&mut self, this: &ThisThread, call: &Call, kernel: Option<u64>, anchor: Option<Anchor>, may: bool) {
        let is_anchor = anchor.is_some_and(|it| it.token == call.token);
        let previous = anchor.and_then(|it| it.previous);
        let marks = (u32::from(is_anchor) * ENDS_STEP) | (u32::from(previous == Some(call.token)) * BEFORE_END);
        let is_plain = call.function.class == CallClass::Launch && (previous.is_some() || !is_anchor);
        if let Some(kernel) = kernel.filter(|_| is_plain) {
            self.tokens[LEASE.add_plain(kernel, marks)] = call.token;
        }
        // Threads that launch side by side would only take it from each other.
        let is_alone = std::mem::replace(&mut self.last_thread, this.shared.tid) == this.shared.tid;
        match this.calls.clock.scale().filter(|_| may && is_alone && !LEASE.is_in_call()) {
            Some(scale) => {
                (self.scale, self.holder) = (scale, this.shared.tid);
                LEASE.grant(self.holder, marks, scale, SLOW_CALL_NS);
            }
            None => LEASE.revoke(),
        }
    }
}
