//! For each kernel and the call that launched it: time in the call, in the queue and on the GPU.

use gpuwhy_trace::format::{Text, WorkKind};
use gpuwhy_trace::{Call, Packed, Work};
use rustc_hash::FxHashMap;

use crate::base::durations::{median, total_ns};
use crate::index::scope::Scope;

#[derive(Debug, Default)]
pub struct LaunchRow {
    pub name: String,
    pub short_name: String,
    /// `None` where the launch is not in the trace.
    pub api: Option<String>,
    pub count: u64,
    /// A graph launch's time is shared out among its nodes.
    pub call_median_ns: Option<i64>,
    pub queue_median_ns: Option<i64>,
    pub queue_max_ns: Option<i64>,
    pub kernel_median_ns: Option<i64>,
    pub kernel_total_ns: i64,
}

/// From the launch call's return to the work's start; 0 for work that starts before the call returns.
pub fn queue_ns(call: &Call, work: &Work) -> i64 {
    (work.start_ns - call.end_ns()).max(0)
}

/// There are three for each kernel of a run, so they are packed.
type Times = Packed<[i64; 1], 1>;

struct Figures {
    median_ns: Option<i64>,
    max_ns: Option<i64>,
    total_ns: i64,
}

impl Figures {
    fn of(times: &Times) -> Self {
        let mut all_ns = Vec::with_capacity(times.count());
        times.for_each(|[time_ns]| all_ns.push(time_ns));
        let (max_ns, total_ns) = (all_ns.iter().copied().max(), total_ns(all_ns.iter().copied()));
        Figures { median_ns: median(&mut all_ns), max_ns, total_ns }
    }
}

/// Most launched first.
pub fn launches(scope: &Scope) -> Vec<LaunchRow> {
    let trace = scope.trace;
    let mut groups: FxHashMap<(Text, Option<Text>), [Times; 3]> = FxHashMap::default();
    scope.each_piece(|piece| {
        for work in piece.work_of_share().filter(|work| trace.details[work.detail].kind == WorkKind::Kernel) {
            let call = work.call.map(|call| &piece.trace.calls[call]);
            let api = call.map(|call| trace.call_details[call.detail].name);
            let [calls, queue_times, kernels] = groups.entry((trace.details[work.detail].name, api)).or_default();
            if let Some(call) = call {
                calls.push(&[call.duration_ns / i64::from(call.work_count)]);
                queue_times.push(&[queue_ns(call, work)]);
            }
            kernels.push(&[work.duration_ns]);
        }
    });
    let mut rows = Vec::new();
    for ((name, api), times) in groups {
        let [calls, queue_times, kernels] = times.each_ref().map(Figures::of);
        rows.push(LaunchRow {
            name: trace.texts[name].to_owned(),
            short_name: scope.indexes.kernel_names().short_name(&trace.texts[name]),
            api: api.map(|api| trace.texts[api].to_owned()),
            count: times[2].count() as u64,
            call_median_ns: calls.median_ns,
            queue_median_ns: queue_times.median_ns,
            queue_max_ns: queue_times.max_ns,
            kernel_median_ns: kernels.median_ns,
            kernel_total_ns: kernels.total_ns,
        });
    }
    rows.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| (&a.name, &a.api).cmp(&(&b.name, &b.api))));
    rows
}
