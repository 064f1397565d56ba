//! What a kernel's counters, and the GPU's gauges, are taken to show.

/// The share of a unit's peak that a good kernel reaches.
pub const REACHABLE_PERCENT: f64 = 85.0;

/// A unit that runs below this share of its peak is not the limit.
pub const BOUND_FROM_PERCENT: f64 = 50.0;

/// A cause whose fix would leave more than this share of the kernel's time is not worth naming.
pub const MOST_REMAINING: f64 = 0.9;

/// Compilers set registers with a stray half-precision instruction, so a precision with a smaller share is not the
/// kernel's.
pub const SMALLEST_PRECISION_SHARE: f64 = 0.05;

/// A GPU that lowers its clock for a smaller share of the time is not called throttled.
pub const THROTTLED_PERCENT: f64 = 5.0;

/// A sampled level that is known less well than this is not shown.
pub const LARGEST_ERROR_POINTS: f64 = 25.0;

/// No sample is better than this, whatever the fit says.
pub const SMALLEST_NOISE_POINTS: f64 = 1.0;

/// Samples are of the whole GPU, so a kernel that shares more of its time with others gets no limiter from them.
pub const MOST_OVERLAP_PERCENT: f64 = 25.0;

/// A gauge's reading holds for at most this long, which is five of the sampler's intervals.
pub const LONGEST_HOLD_NS: i64 = 500_000_000;
