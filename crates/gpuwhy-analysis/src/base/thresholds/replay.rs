//! What the replay takes a delay for, and the delays that it assumes where a trace shows none.

/// A gap between two calls that is shorter than this, without the tracer's cost, is the cost of dispatching an
/// operator. A longer one is the program's own work. By default the recorder takes a stack after gaps this long.
pub const HOST_WORK_GAP_NS: i64 = 150_000;

/// A gap shorter than this is a framework's dispatch too, where a step has more than so many of them.
pub const LONGEST_DISPATCH_NS: i64 = 1_000_000;
pub const DISPATCH_GAPS_A_STEP: usize = 20;

/// A smaller upload is a scalar or an index, and no batch of data.
pub const SMALLEST_INPUT_BYTES: u64 = 1 << 10;

/// A launch takes a few microseconds. A call that takes this long without waiting for the GPU did something else, such
/// as loading a module.
pub const BLOCKING_CALL_NS: i64 = 150_000;

/// Work that starts this long after its launch returned was queued behind other work. The driver's own lag is far
/// shorter.
pub const QUEUED_NS: i64 = 150_000;

/// From the end of one kernel to the start of the next on its stream. This and the next two are typical of an H100, and
/// matter only where a what-if makes another dependency the last one.
pub const USUAL_QUEUE_LAG_NS: i64 = 1_500;

/// From a launch to the start of its work on an idle GPU.
pub const USUAL_LAUNCH_LAG_NS: i64 = 4_000;

/// A call that has nothing to wait for.
pub const USUAL_CALL_NS: i64 = 4_000;

/// A longer delay is not the hardware's or the driver's own.
pub const LONGEST_LAG_NS: i64 = 30_000;

/// How far the host's and the GPU's clocks may disagree.
pub const CLOCK_SKEW_NS: i64 = 20_000;

/// The driver copies pageable uploads up to this size into its command buffer, and returns at once.
pub const INLINE_COPY_BYTES: u64 = 64 << 10;

/// A larger pageable upload returns when its last part is staged, which is at most this long before it ends.
pub const STAGING_NS: i64 = 1_000_000;

/// A slow launch waited for room in the queue if at least this much work was in it. Queues hold about 1,000.
pub const FULL_QUEUE: usize = 200;

/// Once the GPU is idle, loading a module onto it takes at most this long. It took 0.03 to 0.5 ms on an H100.
pub const LONGEST_LOADING_NS: i64 = 1_000_000;

/// XLA lets the host get 32 computations ahead. A few more have ended by the time that the thread wakes.
pub const FULL_CALLBACK_QUEUE: usize = 28;

/// From the end of the GPU's work until a thread that sleeps on a host function goes on. It takes 0.3 to 0.6 ms in a
/// virtual machine.
pub const LONGEST_WAKE_NS: i64 = 1_000_000;

/// The host's own work seldom ends so soon after the GPU's that what came before is this many times as long.
pub const WAIT_TO_WAKE_FACTOR: i64 = 4;

/// A gap this long has at least two samples.
pub const WELL_SAMPLED_NS: i64 = 4_500_000;

/// A thread that was silent for this long may have been waiting for another.
pub const HANDOVER_NS: i64 = 50_000;

/// Handing work to another thread and back takes longer than this; a busy thread's gaps are shorter.
pub const SHORTEST_WAIT_NS: i64 = 50_000;

/// From the end of one queue's work to the start of another's, where the trace does not show it.
pub const USUAL_SEMAPHORE_LAG_NS: i64 = 10_000;

/// Some drivers pass a semaphore on through the operating system, which may take this long.
pub const LONGEST_SEMAPHORE_LAG_NS: i64 = 300_000;

/// What another tracer is taken to add to each operator, since its traces do not say.
pub const ESTIMATED_OPERATOR_NS: i64 = 2_900;

/// The share of a framework's time between two traced launches that is due to tracing. Four launch-bound PyTorch
/// programs on one machine gave 0.12 to 0.16 (bench/field/cost.py).
pub const TRACED_DISPATCH_SHARE: f64 = 0.14;

/// What recording an operator adds: its name alone, and with its shapes and module. The second is the median of seven
/// programs' described steps against their later ones, on an H100's host.
pub const OWN_OPERATOR_NS: i64 = 500;
pub const DESCRIBED_OPERATOR_NS: i64 = 4_800;

/// What another tracer is taken to add to each Python frame that it records.
pub const ESTIMATED_FRAME_NS: i64 = 700;

/// An untraced graph launch returns in about this long, whatever its size.
pub const GRAPH_LAUNCH_NS: i64 = 10_000;

/// From one node of a graph to the next, on an H100.
pub const NODE_GAP_NS: i64 = 150;

/// Smaller copies spend much of their time starting, so they do not show the link's rate.
pub const FULL_RATE_BYTES: u64 = 1 << 20;

/// The share of a link's rate that a pinned copy reaches. Packet headers take the rest.
pub const USABLE_LINK_SHARE: f64 = 0.8;

/// Stretches of a long run whose steps differ by no more than this share one replay. It is half the smallest saving that
/// is shown.
pub const ALIKE_STRETCHES_PERCENT: f64 = 1.0;
