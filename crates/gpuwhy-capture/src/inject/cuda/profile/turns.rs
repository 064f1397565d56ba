//! Threads launch side by side, but one that uses the profiler is alone.
//!
//! It is not enough to hold new launches back. One that is already inside the driver takes the driver's and CUPTI's
//! locks in another order than the profiler does, and both threads may then wait for ever.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::inject::lock;

#[derive(Default)]
struct State {
    is_claimed: bool,
    launching: usize,
}

#[derive(Default)]
pub struct Turns {
    state: Mutex<State>,
    changed: Condvar,
}

thread_local! {
    static HAS_CLAIMED: Cell<bool> = const { Cell::new(false) };
    static IS_LAUNCHING: Cell<bool> = const { Cell::new(false) };
}

impl Turns {
    fn wait_while<'a>(&self, state: MutexGuard<'a, State>, waits: fn(&mut State) -> bool) -> MutexGuard<'a, State> {
        self.changed.wait_while(state, waits).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_claimed(&self) -> bool {
        lock(&self.state).is_claimed
    }

    /// The calls that this thread then hears of are ours or CUPTI's.
    pub fn is_mine(&self) -> bool {
        HAS_CLAIMED.get()
    }

    pub fn begin_launch(&self) {
        if !self.is_mine() && !IS_LAUNCHING.replace(true) {
            self.wait_while(lock(&self.state), |state| state.is_claimed).launching += 1;
        }
    }

    pub fn end_launch(&self) {
        if IS_LAUNCHING.take() {
            let mut state = lock(&self.state);
            state.launching = state.launching.saturating_sub(1);
            if state.is_claimed {
                self.changed.notify_all();
            }
        }
    }

    /// Ends this thread's own launch, and returns once no other thread is in one.
    pub fn claim(&self) {
        self.end_launch();
        let mut state = self.wait_while(lock(&self.state), |state| state.is_claimed);
        state.is_claimed = true;
        drop(self.wait_while(state, |state| state.launching > 0));
        HAS_CLAIMED.set(true);
    }

    pub fn release(&self) {
        HAS_CLAIMED.set(false);
        lock(&self.state).is_claimed = false;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn no_thread_is_in_a_launch_while_another_has_the_profiler() {
        let (turns, in_driver, crowded) = (Turns::default(), AtomicUsize::new(0), AtomicUsize::new(0));
        let serve = || {
            for launch in 0..2000 {
                turns.begin_launch();
                if launch % 7 == 0 {
                    turns.claim();
                    crowded.fetch_add(in_driver.load(SeqCst), SeqCst);
                }
                in_driver.fetch_add(1, SeqCst);
                std::thread::yield_now();
                in_driver.fetch_sub(1, SeqCst);
                if turns.is_mine() { turns.release() } else { turns.end_launch() }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(serve)));
        assert_eq!(crowded.load(SeqCst), 0);
    }
}
