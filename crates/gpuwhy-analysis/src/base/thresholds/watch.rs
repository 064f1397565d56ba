//! When `gpuwhy watch` trusts the steps that it has found, and when it takes them to be slow.

/// A call is an anchor if it comes exactly once in this share of the steps.
pub const ANCHORED_PERCENT: usize = 90;

/// Fewer steps may be a warm-up, and give no usual length.
pub const FEWEST_WATCHED_STEPS: usize = 8;

/// A loop that may be one over layers is taken for the steps only once it has run this often, as no model is that deep.
pub const FEWEST_WATCHED_REPEATS: usize = 1_000;

/// Steps are compared in blocks of this length. A busy host slows a program for shorter spells all the time.
pub const BLOCK_NS: i64 = 5_000_000_000;
/// The first is shorter, since nothing can be judged until it has ended.
pub const FIRST_BLOCK_NS: i64 = 1_000_000_000;

/// A kind's usual length comes from this many steps, and at most so many of one block, so that it follows slowly.
pub const REMEMBERED_STEPS: usize = 256;
pub const REMEMBERED_OF_BLOCK: usize = 32;

/// The host of a program that seldom waits makes its steps at two paces, so a slow step must also be this far above nine
/// in ten.
pub const ABOVE_MOST_FACTOR: f64 = 1.5;

/// A step of this many times the blocks of any that was listened to may be of another kind, as a prefill is.
pub const LIKE_SIZE_FACTOR: f64 = 4.0;

/// Gauges are read a few times a second, and lag.
pub const GAUGE_LAG_NS: i64 = 1_000_000_000;

/// What CUPTI adds to a launch and to a graph's node for being in the process, tracing nothing; and what our own hook
/// adds to a call (docs/watching.md).
pub const ATTACHED_CALL_NS: u64 = 1_700;
pub const ATTACHED_NODE_NS: u64 = 55;
pub const HOOKED_CALL_NS: u64 = 130;
