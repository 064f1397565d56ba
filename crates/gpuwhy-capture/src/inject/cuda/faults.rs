//! Notes the first fault of the GPU that a call reports.

use std::sync::atomic::Ordering::Relaxed;

use crate::format::keys;
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::writer::Occasion;
use crate::nvidia::faults::fault_of;

/// Programs often abort straight after a fault, so the evidence is written before they hear of it.
pub fn note(recorder: &Recorder, call: &str, code: u32) {
    if let Some(fault) = fault_of(code).filter(|_| !recorder.has_faulted.swap(true, Relaxed)) {
        let message = format!("the GPU faulted: {call} reported {fault} (error {code})");
        lock(&recorder.facts).note(keys::note::GPU_FAULT, 1, &message);
        recorder.mailbox.write_now(Occasion::Flush);
    }
}
