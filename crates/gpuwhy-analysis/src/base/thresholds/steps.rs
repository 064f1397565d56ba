//! What counts as a step and as warm-up, and as noise between two runs.

/// Something that happens only twice may be a warm-up and a run, and no loop.
pub const FEWEST_STEPS: usize = 3;

/// Other shapes bring other kernels, which changes the number of a step's calls by less than this factor.
pub const LIKE_LENGTH_FACTOR: f64 = 1.25;

/// Where a step holds a loop of changing length, as over a sequence's tokens, its calls may vary by this factor.
pub const VARYING_LENGTH_FACTOR: f64 = 4.0;

/// A loop with less than this share of an outer one, or of a run, is a part of its work, and not what it repeats.
pub const LOOP_SHARE_PERCENT: usize = 60;

/// A loop whose own kernels take this share of its GPU time does more than run the loop inside it.
pub const OWN_WORK_PERCENT: f64 = 100.0 - LOOP_SHARE_PERCENT as f64;

/// A loop that ends before the main one begins is start-up, unless it has this share of the GPU's time.
pub const OTHER_LOOP_PERCENT: i64 = 10;

/// A step may update several networks, and some of them several times, as a GAN does its critic five times.
pub const MOST_UPDATES: usize = 8;

/// A residual or a running loss takes at most this many kernels. More do work of their own.
pub const MOST_OBSERVING_KERNELS: usize = 12;

/// Work starts microseconds after it is launched. What starts this late on an idle GPU was behind unrecorded work.
pub const LEFTOVER_NS: i64 = 1_000_000;

/// A step that takes this much longer than the usual one is slow, and slow steps at the start are warm-up.
pub const SLOW_STEP_FACTOR: f64 = 1.25;

/// A leading step whose extra time is within this factor of a later step's has a stall that recurs.
pub const RECURRING_STALL_FACTOR: f64 = 1.5;

/// A report lists the steps that take this much longer than usual. A busy host alone can cause less.
pub const STALLED_STEP_FACTOR: f64 = 1.5;

/// Loading and compiling depend on caches and disks, so one step of a warm-up may take this many times as long in the
/// next run of the same program.
pub const WARM_UP_JITTER: f64 = 2.0;

/// Jitter goes both ways, and a regression does not. So the ratios of steps in a row may multiply to no more than that
/// of two such steps.
pub const WARM_UP_DRIFT: f64 = WARM_UP_JITTER * WARM_UP_JITTER;

/// Work that is launched this often is the program's loop, and what comes before it is its start-up.
pub const LOOP_LAUNCHES: usize = 5;

/// A start-up with more than this share of the GPU's work is compared too.
pub const START_UP_PERCENT: i64 = 5;

/// The assumed standard deviation between two runs of one program, as a share of its time. Repeated GPU-bound runs on
/// an H100 lie well within it (docs/diff.md).
pub const GPU_BOUND_DEVIATION: f64 = 0.0025;

/// A further share of the time whose pace the host sets, since each process gets other cores, pages and neighbours.
pub const HOST_BOUND_DEVIATION: f64 = 0.025;

/// Chance stays within two standard errors in 95% of comparisons.
pub const STANDARD_ERRORS: f64 = 2.0;

/// A busy machine stalls the host now and then, and two stalls can easily fall in one run and none in the other.
pub const STALLS_BY_CHANCE: usize = 2;

/// The scatter of a few dozen steps is itself uncertain, so that of two like runs may differ by this factor.
pub const SCATTER_FACTOR: f64 = 2.0;
