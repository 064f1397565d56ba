//! How the peak of device memory changed, and the gate on it.

use serde::Serialize;
use ts_rs::TS;

use super::{Gate, Side, Verdict};
use crate::base::durations::percent;
use crate::base::units;
use crate::memory::history::POOL;

#[derive(Debug, Serialize, TS)]
pub struct PeakChange {
    /// `pool` where both sides have a framework's, and else `driver`.
    pub allocator: &'static str,
    pub before_bytes: u64,
    pub after_bytes: u64,
    pub change_percent: f64,
    pub summary: String,
}

pub(super) fn change(before: &Side, after: &Side) -> Option<PeakChange> {
    let both =
        |(&allocator, &bytes): (&&'static str, &u64)| Some((allocator, bytes, *after.peak_bytes.get(allocator)?));
    let (allocator, before_bytes, after_bytes) = before.peak_bytes.iter().rev().find_map(both)?;
    let change_percent = percent((after_bytes as i64).saturating_sub(before_bytes as i64), before_bytes as i64)?;
    let what = if allocator == POOL { "tensors" } else { "memory taken from the driver" };
    let [old, new] = [before_bytes, after_bytes].map(units::bytes);
    let summary = format!("The peak of {what} went from {old} to {new} ({change_percent:+.1}%).");
    Some(PeakChange { allocator, before_bytes, after_bytes, change_percent, summary })
}

pub(super) fn gate(change: Option<&PeakChange>, limit_percent: f64) -> Gate {
    let (verdict, message) = match change.map(|change| change.change_percent) {
        Some(change) if change > limit_percent => (
            Verdict::Regression,
            format!("Regression: the peak of memory rose {change:.1}%, above the limit of {limit_percent}%."),
        ),
        Some(_) => (Verdict::Pass, format!("Passed: the peak of memory is within the limit of {limit_percent}%.")),
        None => {
            (Verdict::Undecided, "Undecided: the peaks of memory need one allocator's events on both sides.".to_owned())
        }
    };
    Gate { limit_percent, verdict, message }
}
