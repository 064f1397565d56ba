//! The checker's waits for kernels that may never end by themselves. Another thread waits, so that ours can give up.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::launches::Launching;
use super::{Checker, Result, calls};
use crate::inject::recorder::writer::with_signals_blocked;
use crate::nvidia::contexts;

/// How long a program that exits, or ends a context, with kernels still running is held up for them.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// A kernel that polls memory for longer is taken to wait for something that the checker holds back.
const POLLING_PATIENCE: Duration = Duration::from_secs(60);

fn outlasts(patience: Duration, wait: impl FnOnce() + Send + 'static) -> bool {
    let (sender, done) = mpsc::channel();
    let wait = move || {
        calls::as_checker(wait);
        sender.send(())
    };
    drop(with_signals_blocked(|| std::thread::Builder::new().spawn(wait)));
    done.recv_timeout(patience) == Err(RecvTimeoutError::Timeout)
}

/// A kernel may be meant to run until its context is destroyed.
pub fn let_kernels_end(contexts: Vec<usize>) {
    if !contexts.is_empty() {
        outlasts(EXIT_PATIENCE, || contexts.into_iter().for_each(contexts::wait_for));
    }
}

/// Counts a reference to a device's primary context in or out. Returns whether none is left, which destroys it.
pub fn count_reference(device: u32, change: i32) -> bool {
    static REFERENCES: [AtomicI32; 64] = [const { AtomicI32::new(0) }; 64];
    let counted =
        REFERENCES[device as usize % REFERENCES.len()].fetch_update(Relaxed, Relaxed, |n| Some((n + change).max(0)));
    counted.is_ok_and(|before| before + change <= 0)
}

impl Checker {
    /// Ends the check where waiting for this launch would hang the program.
    pub(super) fn outwait_polling(&'static self, launching: &Launching) -> Result {
        let stream = launching.stream;
        let wait = move || contexts::within(stream.context, || _ = self.api.synchronize(stream.handle));
        match launching.polling_kernel.filter(|_| outlasts(POLLING_PATIENCE, wait)) {
            None => Ok(()),
            Some(kernel) => Err(format!(
                "{kernel} has run for {} s, and may be waiting for the host or another kernel. This tool has to let each \
                 kernel end before the program goes on; memcheck, racecheck and synccheck do not",
                POLLING_PATIENCE.as_secs()
            )),
        }
    }
}
