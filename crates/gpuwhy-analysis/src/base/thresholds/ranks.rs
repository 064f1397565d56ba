//! How ranks' collectives and clocks are matched, and when a rank is blamed.

/// A rank's GPU that idles this long waited for more than a launch, so the cause is looked up.
pub const NOTABLE_IDLE_NS: i64 = 150_000;

/// A GPU that does under one such part of what its rank's busiest does is no part of the job.
pub const BYSTANDER_PARTS: i64 = 100;

/// The ends of one collective on different ranks may scatter by this much, or by a quarter of the transfer.
pub const END_TOLERANCE_NS: i64 = 50_000;

/// On the host, the scheduler has a say in when a collective ends, so its ends scatter more.
pub const HOST_END_TOLERANCE_NS: i64 = 10_000_000;

/// Fewer collectives could fit a shift between two ranks' sequences by chance.
pub const FEWEST_SHIFTED_PAIRS: usize = 5;

/// Hosts' clocks differ in rate by less than this.
pub const LARGEST_DRIFT: f64 = 5e-4;

/// With fewer collectives, their scatter could pass for a difference in the clocks' rates.
pub const FEWEST_FOR_DRIFT: usize = 15;

/// With fewer collectives, their scatter says nothing about the error of a clock's offset.
pub const FEWEST_FOR_SCATTER: usize = 3;

/// Clocks that agree to this, beyond the alignment's own error, are left as they are.
pub const CLOCK_TOLERANCE_NS: i64 = 100_000;

/// Processes of one host should share a clock, so a small offset between them is rather a lag in their collectives.
pub const ONE_HOST_TOLERANCE_NS: i64 = 2_000_000;

/// Ranks whose excess is this near to the worst one's are stragglers too, as the GPUs of one bad host are.
pub const NEAR_STRAGGLER_PERCENT: i64 = 75;

/// With no steps to go by, the first collective of a group that has this many is taken for its set-up.
pub const ROUNDS_WITH_SET_UP: usize = 10;

/// A smaller difference between ranks, in clock or in launches, is no cause of straggling.
pub const NOTABLE_RANK_SHARE: f64 = 0.03;

/// Any job that is killed has collectives under way, and its ranks' last moments are lost unevenly. So only a longer
/// wait is a hang.
pub const SHORTEST_HANG_NS: i64 = 2_000_000_000;

/// Collectives of one size that come this often in a step are those of a model's layers.
pub const FEWEST_LAYER_COLLECTIVES: usize = 8;

/// Fewer collectives in a row are about what bucketing would leave.
pub const FEWEST_TO_BUCKET: usize = 16;

/// On NVLink, and more so between hosts, latency takes most of a smaller collective's time.
pub const SMALL_COLLECTIVE_BYTES: u64 = 1 << 20;

/// A collective of unknown size that is this short is bound by latency too.
pub const SMALL_COLLECTIVE_NS: i64 = 100_000;

/// The default of PyTorch's DistributedDataParallel.
pub const BUCKET_BYTES: u64 = 25 << 20;

/// Like GPUs differ by a few percent on the same kernels. A rank that is further above the mean has more to do.
pub const UNEVEN_SHARE: f64 = 0.05;

/// Each rank of a large job is searched for findings in so many of its launches, or steps. A step's findings recur in
/// the next, and a few steps in a row hold both a stall and what it delays.
pub const SAMPLED_LAUNCHES: usize = 5_000;
pub const FEWEST_SAMPLED_STEPS: usize = 4;
