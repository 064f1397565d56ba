//! When a kernel's counters are taken to show a cause, and how much its fix is taken to leave.

use std::ops::RangeInclusive;

/// Throughputs this close are taken for one figure seen twice, as when the SMs' figure is that of their memory
/// instructions.
pub const SAME_LEVEL_POINTS: f64 = 1.0;

/// A kernel that waits on latency still waits for the accesses that stay, so less traffic leaves at least this share of
/// its time.
pub const LATENCY_BOUND_REMAINING: f64 = 0.5;

/// Unused sectors, bank conflicts and local memory are named from this share of their kind of traffic. Tuned kernels
/// have a little of each.
pub const WASTED_TRAFFIC_SHARE: f64 = 0.25;

/// Bank conflicts must also take this share of the kernel's cycles, since shared memory may be hardly used.
pub const BANK_CONFLICT_CYCLES_PERCENT: f64 = 15.0;

/// A double literal among floats gives about one conversion each way for each operation. With many more operations the
/// doubles are meant, and with many fewer the conversions serve something else.
pub const DOUBLES_PER_CONVERSION: RangeInclusive<f64> = 0.125..=2.0;

/// Tails and reductions idle some of any warp's threads, so divergence is named only below this mean.
pub const DIVERGENT_BELOW_THREADS: f64 = 24.0;

/// A softmax or a normalisation keeps the special-function unit fairly busy without waiting for it. From here it does.
pub const SPECIAL_FUNCTION_BOUND_PERCENT: f64 = 60.0;

/// That unit is the limit only if it is this close to the SMs' busiest. The one is a share of active cycles and the
/// other of all, so they never agree exactly.
pub const SPECIAL_FUNCTION_MARGIN_POINTS: f64 = 5.0;

/// A grid that covers more of the SMs than this has too little to gain from the rest.
pub const SMALL_GRID_SM_SHARE: f64 = 0.75;

/// A shorter kernel is mostly start-up, and gets no cause.
pub const SHORTEST_WITH_CAUSE_NS: f64 = 10_000.0;

/// Good kernels reach 70 to 90% of a peak, so one with this share of DRAM's or its arithmetic's is near the limit.
pub const NEAR_LIMIT_PERCENT: f64 = 70.0;

/// Atomics that keep their busiest slice of the L2 cache less busy than this are too few to hold the kernel up.
pub const ATOMIC_SLICE_BUSY_PERCENT: f64 = 15.0;

/// Scattered addresses load all slices about alike, so one with this many times the mean holds a contended address.
pub const ATOMIC_SLICE_OVER_MEAN: f64 = 8.0;

/// Many good kernels trade warps for registers, so occupancy is blamed only at or below this.
pub const LOW_OCCUPANCY_PERCENT: f64 = 25.0;

/// More warps are taken to hide latency in proportion up to this occupancy, and no further.
pub const ENOUGH_OCCUPANCY_PERCENT: f64 = 50.0;

/// Above this activity a kernel is taken to use the tensor cores, and so to hide its waits by pipelining.
pub const USES_TENSOR_CORES_PERCENT: f64 = 1.0;

/// A division of integers of 32 and of 64 bits takes about this many more instructions than a shift.
pub const DIVISION_INSTRUCTIONS: [f64; 2] = [14.0, 60.0];

/// Data that is loaded this many times is worth keeping nearer. A stencil's few neighbours stay below it.
pub const REPEATED_LOADS_FACTOR: f64 = 8.0;

/// A tree of sums over 1,024 threads goes to shared memory less often than this for each warp.
pub const FEWEST_REPEATED_LOADS: f64 = 64.0;

/// A thread that computes 2 × 2 results loads four values for them, where four threads load eight.
pub const REPEATED_LOADS_REMAINING: f64 = 0.5;

/// A thread's load is narrow below a word, and holds 16 bytes at the most.
pub const NARROW_BYTES: f64 = 2.5;
pub const WIDEST_BYTES: f64 = 16.0;

/// With no more instructions than this for a load, a kernel mostly moves data.
pub const MOST_STREAMING_INSTRUCTIONS: f64 = 40.0;

/// A thread that loads no more than two words has little to do. It can be given more where there are this many waves.
pub const LITTLE_WORK_BYTES: f64 = 8.0;
pub const MANY_WAVES: f64 = 8.0;

/// Any tiled kernel's warps wait at its barriers a little.
pub const BARRIER_SHARE: f64 = 0.3;

/// A load from the L2 cache takes at least this long, and a chain has at least this many of them.
pub const CACHE_LATENCY_CYCLES: f64 = 200.0;
pub const FEWEST_CHAINED_LOADS: f64 = 16.0;

/// A last wave that is fuller than this wastes too little to reshape a grid for.
pub const EMPTY_WAVE_SHARE: f64 = 0.35;

/// A thread with a 16 × 16 tile of results, which is all that its registers hold, does 256 FMAs for 8 wide loads.
pub const MOST_MATRIX_FMAS_PER_LOAD: f64 = 32.0;
