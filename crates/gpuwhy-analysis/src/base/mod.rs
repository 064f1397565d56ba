//! Arithmetic, wording and hardware facts, which need no index of a trace.

pub mod cause;
pub mod durations;
pub mod hardware;
pub mod intervals;
pub mod labels;
pub mod limiter;
pub mod link;
pub mod pattern;
pub mod peaks;
pub mod range_sums;
pub mod thresholds;
pub mod units;
pub mod warning;
