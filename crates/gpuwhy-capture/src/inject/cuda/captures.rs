//! Counts the graphs that are being captured, on any thread. Waiting for the whole GPU would ruin them.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::api::Capture;
use crate::nvidia::contexts;

thread_local! {
    /// The stream whose capture this thread is ending had one.
    static WAS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Captures(AtomicU32);

impl Captures {
    pub fn any(&self) -> bool {
        self.0.load(SeqCst) > 0
    }

    /// Call it on both sides of the driver's call. `has_succeeded` is `None` before it.
    pub fn around(&self, capture: Capture, stream: usize, has_succeeded: Option<bool>) {
        let has_ended = match (capture, has_succeeded) {
            (Capture::Begins, None) => {
                self.0.fetch_add(1, SeqCst);
                return;
            }
            (Capture::Begins, Some(has_begun)) => !has_begun,
            (Capture::Ends, None) => return WAS_CAPTURING.set(contexts::is_capturing(stream)),
            // Some of its errors end the capture too.
            (Capture::Ends, Some(_)) => WAS_CAPTURING.get() && !contexts::is_capturing(stream),
        };
        let _ = self.0.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(has_ended.into()));
    }
}
