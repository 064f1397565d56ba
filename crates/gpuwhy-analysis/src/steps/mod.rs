//! Finds a program's steps: from its ranges if it marks them, or else from the loops in its calls.
//!
//! `pattern` finds every loop, `nesting` tells which is the one of steps by the `roles` of its calls, and `unmarked`
//! cuts it. Where nothing tells a step from a layer, the iterations are called repeats (docs/steps.md).

mod ends;
mod figures;
pub mod launches;
pub mod leftover;
mod marked;
mod measure;
mod nesting;
mod pattern;
pub(crate) mod pieces;
mod roles;
mod selection;
mod serving;
pub mod start_up;
mod timer;
mod unmarked;
pub(crate) mod window;

use gpuwhy_trace::{Id, Process, Span, Thread};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

pub use figures::{KindOfStep, Steps};
pub use marked::{PROFILER_STEP, stem, without_number};
pub use measure::{PeerKey, instances, peer_key, says_warm_up};
pub use pieces::find_all_steps;
pub use selection::{select, selected};
pub use window::find_steps;

use crate::base::cause::Cause;
use crate::index::operators::described_times;
use crate::index::scope::Scope;
use launches::{GpuCall, Launches, count_before};
use roles::Cast;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// Nothing shows what it does.
    #[default]
    Step,
    Train,
    Validate,
    Inference,
    Prefill,
    Decode,
    /// A server's batch that holds both of those.
    Mixed,
    /// It may be a layer.
    Repeat,
}

impl StepKind {
    pub fn as_str(self) -> &'static str {
        ["step", "train", "validate", "inference", "prefill", "decode", "mixed", "repeat"][self as usize]
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Step {
    pub rank: Option<u32>,
    /// Counted from 1, warm-up included.
    pub step: usize,
    pub warm_up: bool,
    pub start_ns: i64,
    /// From the end of the step before it to its own, which comes when its host and its GPU work have both ended.
    /// An instance of `--range` lacks the time until it was opened, and that in which its work was still queued.
    pub duration_ns: i64,
    /// Kernels, copies and memsets launched in it, and the sum of their durations.
    pub launched: u64,
    pub gpu_ns: i64,
    pub kind: StepKind,
    /// Its requests and tokens, where a server's range gives them.
    pub batch: Option<u64>,
    pub tokens: Option<u64>,
    /// The same as its duration, unless threads make steps side by side: then from the last one of its own thread.
    pub latency_ns: i64,
    pub is_slow: bool,
    /// What most of a slow step's extra time went to. Only a replay knows it.
    pub cause: Option<Cause>,
    /// The median latency of its kind.
    #[serde(skip)]
    pub usual_ns: i64,
    /// The program has put it inside a range that it calls warm-up.
    #[serde(skip)]
    pub is_declared_warm_up: bool,
    /// The traces of the job's other ranks do not all hold it.
    #[serde(skip)]
    pub lacks_peers: bool,
    #[serde(skip)]
    pub process: Option<Id<Process>>,
    /// Only where threads make steps side by side.
    #[serde(skip)]
    pub thread: Option<Id<Thread>>,
    #[serde(skip)]
    pub host_end_ns: i64,
    /// The host's time from the last call of the step before to its own last.
    #[serde(skip)]
    pub host_ns: (i64, i64),
    /// How long recording was paused in it, which its duration leaves out.
    #[serde(skip)]
    pub paused_ns: i64,
    #[serde(skip)]
    pub done_ns: i64,
}

impl Step {
    /// Whether it is analysed.
    pub fn counts(&self) -> bool {
        !self.warm_up && !self.lacks_peers
    }

    /// When its host and its GPU work had both ended.
    pub fn end_ns(&self) -> i64 {
        self.done_ns
    }

    pub fn extent_ns(&self) -> (i64, i64) {
        (self.done_ns - self.duration_ns - self.paused_ns, self.done_ns)
    }
}

/// A step on the host.
#[derive(Default)]
struct Bounds {
    start_ns: i64,
    end_ns: i64,
    kind: StepKind,
    batch: Option<serving::Batch>,
    /// Its thread and its calls, where other threads make steps meanwhile.
    own: Option<(Id<Thread>, Vec<GpuCall>)>,
}

struct Cut {
    range: Option<String>,
    bounds: Vec<Bounds>,
    /// The leading steps that make other calls than most or come before the program's timer, and so are warm-up.
    irregular: usize,
    /// A name or an optimizer says that these are the steps.
    is_evident: bool,
    /// It counts only where the other kind of cut gives none.
    is_last_resort: bool,
}

pub struct Found {
    /// The range that marks a step; `None` where steps were found by repetition.
    pub range: Option<String>,
    pub steps: Vec<Step>,
}

pub fn find(scope: &Scope, launches: &Launches, process: Id<Process>) -> Option<Found> {
    let own = &launches.processes[process.index()];
    let cast = Cast::new(scope, launches, own);
    let mut found = find_among(scope, &cast, process, &own.ranges, &own.gpu_calls)?;
    measure::mark_slow(&mut found.steps);
    Some(found)
}

/// A range with a name such as `request` may hold many steps, or be a part of one.
fn cut(scope: &Scope, cast: &Cast, ranges: &[&Span], gpu_calls: &[GpuCall]) -> Option<Cut> {
    let marked = marked::cut(scope.trace, cast, ranges, gpu_calls);
    if marked.as_ref().is_some_and(|marked| marked.is_evident) {
        return marked;
    }
    let disagree = |a: &Cut, b: &Cut| a.bounds.len().max(b.bounds.len()) * 2 >= a.bounds.len().min(b.bounds.len()) * 3;
    match (marked, unmarked::cut(scope, cast, gpu_calls)) {
        (Some(marked), Some(unmarked)) if unmarked.is_evident && disagree(&marked, &unmarked) => Some(unmarked),
        (Some(marked), Some(unmarked)) if marked.is_last_resort && !unmarked.is_last_resort => Some(unmarked),
        (marked, unmarked) => marked.or(unmarked),
    }
}

/// How many leading steps ran slowly because their operators were described. With too few others, they have to count.
fn described_at_first(scope: &Scope, process: Id<Process>, steps: &[Step]) -> usize {
    let (times, first_end_ns) =
        (described_times(scope.trace, process), steps.first().map_or(0, |first| first.host_end_ns));
    let until_ns = times.as_slice().iter().take_while(|(start_ns, _)| *start_ns < first_end_ns).last().map(|it| it.1);
    let described = steps.iter().take_while(|step| Some(step.start_ns) < until_ns).count();
    if described * 2 <= steps.len() { described } else { 0 }
}

fn find_among(
    scope: &Scope,
    cast: &Cast,
    process: Id<Process>,
    ranges: &[&Span],
    gpu_calls: &[GpuCall],
) -> Option<Found> {
    let Cut { range, bounds, irregular, .. } = cut(scope, cast, ranges, gpu_calls)?;
    let mut steps = match bounds[0].own {
        Some(_) => measure::side_by_side(&bounds),
        None => {
            let floor_ns = leftover::end_ns(scope, process, bounds[0].end_ns);
            measure::in_turn(&bounds, gpu_calls, floor_ns.unwrap_or(i64::MIN))
        }
    };
    measure::leave_out_pauses(&mut steps, &scope.trace.processes[process].pauses, gpu_calls);
    // A profiler opens one more step just before it stops.
    steps.truncate(steps.iter().rposition(|step| step.launched > 0).map_or(steps.len(), |last| last + 1));
    let named = measure::warm_up_ranges(scope.trace, ranges);
    let is_named =
        |step: &&Step| named.overlap_ns(step.start_ns, step.host_end_ns) * 2 > step.host_end_ns - step.start_ns;
    let mut declared = steps.iter().take_while(is_named).count();
    if declared == steps.len() {
        // Only the warm-up repeats like this. It is analysed if nothing else ran.
        let end_ns = named.bounds()?.1;
        let rest = &gpu_calls[count_before(gpu_calls, end_ns)..];
        if rest.iter().any(|call| call.work > 0) {
            let later = &ranges[ranges.partition_point(|span| span.start_ns < end_ns)..];
            return find_among(scope, cast, process, later, rest);
        }
        declared = 0;
    }
    steps[..declared].iter_mut().for_each(|step| step.is_declared_warm_up = true);
    let cut_short = usize::from(range.is_none() && measure::is_first_cut_short(&steps));
    let leading =
        declared.max(irregular).max(cut_short).max(described_at_first(scope, process, &steps)).min(steps.len() - 1);
    steps[..leading].iter_mut().for_each(|step| step.warm_up = true);
    measure::mark_warm_up(&mut steps, |step| start_up::preparing_ns(scope, process, step.host_ns));
    Some(Found { range, steps })
}
