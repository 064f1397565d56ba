//! Finds the steps that a program times itself.
//!
//! To time GPU work, a program waits for the GPU once after its warm-up, and once after its loop. Counting
//! just those steps makes a report agree with the figure that its reader has in front of them.

use gpuwhy_trace::Trace;
use gpuwhy_trace::format::CallClass;
use rustc_hash::FxHashMap;

use super::Bounds;
use super::launches::{GpuCall, between};

pub(super) struct Timer {
    /// The steps before it starts.
    pub warm_up: usize,
    /// `None` where other work comes between the last step and its end.
    pub end_ns: Option<i64>,
}

pub(super) fn find(trace: &Trace, calls: &[GpuCall], steps: &[Bounds]) -> Option<Timer> {
    let class = |call: &GpuCall| trace.call_details[trace.calls[call.id].detail].class;
    // A wait right after a copy only reads a value back.
    let is_bare = |pair: &&[GpuCall]| match class(&pair[1]) {
        CallClass::StreamSync => class(&pair[0]) != CallClass::CopyAsync,
        other => other == CallClass::DeviceSync,
    };
    let waits = calls.windows(2).filter(is_bare).map(|pair| &pair[1]);
    let mut counts = FxHashMap::<u32, usize>::default();
    waits.clone().for_each(|wait| *counts.entry(wait.token).or_default() += 1);
    // One function may make both.
    let waits = Vec::from_iter(waits.filter(|wait| counts[&wait.token] <= 2));
    let middle_ns = |step: &Bounds| {
        let own = between(calls, step.start_ns, step.end_ns);
        own.get(own.len() / 2).map_or(step.start_ns, |call| call.start_ns)
    };
    let steps_before = |wait: &GpuCall| steps.partition_point(|step| middle_ns(step) < wait.start_ns);
    let (stop, last) = (waits.iter().find(|wait| steps_before(wait) == steps.len())?, steps.last()?);
    let warm_up = waits.iter().map(|wait| steps_before(wait)).rfind(|count| count * 3 <= steps.len())?;
    let is_next = between(calls, last.end_ns, stop.start_ns).iter().all(|call| call.gpu_ns == 0);
    Some(Timer { warm_up, end_ns: is_next.then_some(stop.end_ns.max(last.end_ns)) })
}
