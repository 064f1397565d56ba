//! What a process did before its first counted step.

use std::collections::BTreeMap;

use gpuwhy_trace::format::{CallClass, Direction};
use gpuwhy_trace::{Call, Id, Process};
use rustc_hash::FxHashSet;
use serde::Serialize;
use ts_rs::TS;

use crate::base::thresholds::replay::HOST_WORK_GAP_NS;
use crate::index::host::{Activity, Gap, may_load_module};
use crate::index::scope::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum StartUpCause {
    /// The recorder is loaded with CUDA, so it knows no more of this time. In Python, it is mostly imports.
    BeforeCuda,
    Imports,
    /// Building the model, reading and uploading, and allocating.
    Loading,
    /// Loading code onto the GPU too.
    Compiling,
    WaitingForGpu,
    /// The GPU was finishing what had been launched before the trace began.
    EarlierWork,
    Other,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct StartUpPart {
    pub cause: StartUpCause,
    pub total_ns: i64,
}

impl StartUpCause {
    pub fn label(self, is_python: bool) -> &'static str {
        match self {
            Self::BeforeCuda if is_python => "imports and set-up before CUDA",
            Self::BeforeCuda => "before CUDA",
            Self::Imports => "later imports",
            Self::Loading => "loading",
            Self::Compiling => "compiling",
            Self::WaitingForGpu => "waiting for the GPU",
            Self::EarlierWork => "work from before the trace",
            Self::Other => "other",
        }
    }

    fn of(activity: Activity) -> Self {
        match activity {
            Activity::Importing => Self::Imports,
            Activity::LoadingModel | Activity::DataLoading(_) => Self::Loading,
            Activity::Compilation(_) => Self::Compiling,
            _ => Self::Other,
        }
    }
}

/// The parts add up to the time from the trace's start, or the end of a first pause, to `until_ns`. Longest first.
pub fn start_up(scope: &Scope, process: Id<Process>, until_ns: i64) -> Vec<StartUpPart> {
    let pauses = scope.trace.processes[process].pauses.iter();
    let resumed_ns = pauses.map(|pause| pause.1).filter(|&end_ns| end_ns <= until_ns).max();
    let from_ns = resumed_ns.unwrap_or(0).max(scope.bounds_ns().0);
    let leftover_ns = super::leftover::end_ns(scope, process, until_ns);
    let totals = totals(scope, process, (from_ns, until_ns), leftover_ns);
    let mut parts = Vec::from_iter(totals.into_iter().map(|(cause, total_ns)| StartUpPart { cause, total_ns }));
    parts.retain(|part| part.total_ns > 0);
    parts.sort_by_key(|part| (part.cause == StartUpCause::Other, -part.total_ns));
    parts
}

/// How much of that time went to compiling, loading code and importing, which a program mostly does once.
pub(super) fn preparing_ns(scope: &Scope, process: Id<Process>, extent_ns: (i64, i64)) -> i64 {
    let totals = totals(scope, process, extent_ns, None);
    [StartUpCause::Compiling, StartUpCause::Imports].iter().filter_map(|cause| totals.get(cause)).sum()
}

fn totals(
    scope: &Scope,
    process: Id<Process>,
    (from_ns, until_ns): (i64, i64),
    leftover_ns: Option<i64>,
) -> BTreeMap<StartUpCause, i64> {
    let (trace, host, facts) = (scope.trace, scope.indexes.host(), &scope.trace.processes[process]);
    let [first, end] = [from_ns, until_ns].map(|ns| trace.calls.partition_point(|call| call.start_ns < ns));
    let is_own = |(_, call): &(Id<Call>, &Call)| trace.threads[call.thread].process == process;
    let calls = (first..end).map(Id::new).map(|id| (id, &trace.calls[id])).filter(is_own);
    let mut totals: BTreeMap<StartUpCause, i64> = BTreeMap::new();
    let mut reached_ns = from_ns;
    let mut spend = |until: i64, cause| {
        let time_ns = until.clamp(reached_ns, until_ns.max(reached_ns)) - reached_ns;
        *totals.entry(cause).or_default() += time_ns;
        reached_ns += time_ns;
        reached_ns
    };
    let is_whole = facts.is_ours() && from_ns == 0;
    let mut samples = trace.gap_samples.iter().take_while(|_| is_whole);
    let first_sample = samples.find(|gap| trace.threads[gap.sample.thread].process == process);
    let seen_ns =
        first_sample.map(|gap| gap.sample.time_ns).into_iter().chain(calls.clone().next().map(|it| it.1.start_ns));
    let mut now_ns = spend(seen_ns.min().filter(|_| is_whole).unwrap_or(from_ns), StartUpCause::BeforeCuda);
    if let Some(end_ns) = leftover_ns {
        now_ns = spend(end_ns, StartUpCause::EarlierWork);
    }
    let later = &trace.work.as_slice()[trace.work.partition_point(|work| work.start_ns < from_ns)..];
    let early = later.iter().take_while(|work| work.start_ns < until_ns);
    let uploads: FxHashSet<_> = early
        .filter(|work| trace.details[work.detail].direction == Direction::HostToDevice)
        .map(|work| work.call)
        .collect();
    let (mut before, mut kernels) = (None, FxHashSet::default());
    for (id, call) in calls {
        let (detail, gap) =
            (&trace.call_details[call.detail], Gap { start_ns: now_ns, end_ns: call.start_ns, before, next: id });
        let purpose = host.purpose_of(id).or(host.own_stack(id).map(|stack| host.marks(stack).activity));
        let purpose = purpose.map_or(StartUpCause::Other, StartUpCause::of);
        if gap.end_ns - gap.start_ns >= HOST_WORK_GAP_NS {
            for portion in host.explain(&gap) {
                spend(portion.start_ns + portion.duration_ns, StartUpCause::of(portion.activity));
            }
            spend(call.start_ns, StartUpCause::Other);
        }
        let is_first_launch = detail.class == CallClass::Launch && kernels.insert(detail.kernel);
        let cause = match detail.class {
            _ if detail.traits.loads_code || (is_first_launch && may_load_module(detail, call.duration_ns)) => {
                StartUpCause::Compiling
            }
            _ if purpose != StartUpCause::Other => purpose,
            class if class == CallClass::Allocate || uploads.contains(&Some(id)) => StartUpCause::Loading,
            class if class.is_sync() => StartUpCause::WaitingForGpu,
            _ => StartUpCause::Other,
        };
        (now_ns, before) = (spend(call.end_ns(), cause), Some(id));
    }
    spend(until_ns, StartUpCause::Other);
    totals
}
