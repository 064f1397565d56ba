//! The numbers that decide whether a time is false, each with its reason.

/// A bad timestamp is off by a machine's uptime or by decades, and few programs are silent for an hour.
pub const STRAY_GAP_NS: i64 = 3_600_000_000_000;
/// A time this close to its clock's zero is suspect in itself, so a machine that is up for a minute shows it.
pub const CLOCK_START_NS: i64 = 1_000_000;
pub const STRAY_GAP_AT_CLOCK_START_NS: i64 = 60_000_000_000;
/// The gap must also dwarf all the rest of the process, which a long run with long rests never does.
pub const STRAY_GAP_FACTOR: i64 = 100;
/// More records than this, or than one for every so many others, are a phase of the program.
pub const MOST_STRAYS: usize = 64;
pub const OTHERS_FOR_EACH_STRAY: u64 = 2;

/// Tools round to microseconds, and their clocks' conversion is good to a few more.
pub const CLOCK_TOLERANCE_NS: i64 = 20_000;
/// About the least time from a launch to its work, and from the work's end to a sync's return: 4 to 6 µs in real
/// traces of either vendor.
pub const LATENCY_NS: i64 = 5_000;

/// A device sync with nothing to wait for returns sooner, even under a profiler.
pub const IDLE_SYNC_NS: i64 = 50_000;
/// No rounding or drift puts a record this far out while nearly all the others are in place.
pub const GROSS_EXCESS_NS: i64 = 1_000_000;
pub const LAUNCHES_FOR_EACH_STRAY: u64 = 50;

/// Dependent launches overlap their neighbours, so a kernel that outlasts later ones must also be far longer than its
/// other launches. Each pair is how many it outlasts, and how many times their median it takes.
pub const OVERRUN_EVIDENCE: [(u32, i64); 2] = [(2, 10), (1, 100)];
/// With no other launch to compare, it must outlast more than a chain of dependent launches could.
pub const OUTLASTED_BY_A_LONE_KERNEL: u32 = 8;
/// Where overruns are commoner than this, the tool has filed several queues under one stream.
pub const OVERRUNS_IN_ANY_STREAM: usize = 2;
pub const KERNELS_FOR_EACH_OVERRUN: usize = 50;

/// A buffer of CUPTI's holds the times of 100,000 kernels, and they take longer than this to fill it.
pub const STALE_START_NS: i64 = 50_000_000;
/// Work is written within a second of its end, and a launch queue is about a thousand deep.
pub const RECENT_CALLS: usize = 1 << 18;
