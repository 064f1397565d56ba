//! Finds the steps that a program times itself.
//!
//! To time GPU work, a program waits for the GPU once after its warm-up, and once after its loop. Counting
//! just those steps makes a report agree with the figure that its reader has in front of them.

use std::ops::Range;

use gpuwhy_trace::format::CallClass;
use gpuwhy_trace::{CallDetail, Id, Trace};
use rustc_hash::FxHashMap;

use super::launches::{GpuCall, between};
use super::{Bounds, Step};

/// One function may make both waits.
const MOST_WAITS: usize = 2;

pub(super) struct Timer {
    /// The steps before it starts.
    pub warm_up: usize,
    /// `None` where other work comes between the last step and its end.
    pub end_ns: Option<i64>,
}

/// A wait right after a copy only reads a value back.
fn is_bare_wait(previous: CallClass, own: CallClass) -> bool {
    own == CallClass::DeviceSync || (own == CallClass::StreamSync && previous != CallClass::CopyAsync)
}

/// From the number of steps before each wait.
fn warm_up(steps_before: impl Iterator<Item = usize>, steps: usize) -> Option<usize> {
    steps_before.filter(|count| count * 3 <= steps).max()
}

pub(super) fn find(trace: &Trace, calls: &[GpuCall], steps: &[Bounds]) -> Option<Timer> {
    let class = |call: &GpuCall| trace.call_details[trace.calls[call.id].detail].class;
    let waits = calls.windows(2).filter(|pair| is_bare_wait(class(&pair[0]), class(&pair[1]))).map(|pair| &pair[1]);
    let mut counts = FxHashMap::<u32, usize>::default();
    waits.clone().for_each(|wait| *counts.entry(wait.token).or_default() += 1);
    let waits = Vec::from_iter(waits.filter(|wait| counts[&wait.token] <= MOST_WAITS));
    let middle_ns = |step: &Bounds| {
        let own = between(calls, step.start_ns, step.end_ns);
        own.get(own.len() / 2).map_or(step.start_ns, |call| call.start_ns)
    };
    let steps_before = |wait: &GpuCall| steps.partition_point(|step| middle_ns(step) < wait.start_ns);
    let (stop, last) = (waits.iter().find(|wait| steps_before(wait) == steps.len())?, steps.last()?);
    let warm_up = warm_up(waits.iter().map(|wait| steps_before(wait)), steps.len())?;
    let is_next = between(calls, last.end_ns, stop.start_ns).iter().all(|call| call.gpu_ns == 0);
    Some(Timer { warm_up, end_ns: is_next.then_some(stop.end_ns.max(last.end_ns)) })
}

/// When the waits of a run that is read in pieces began, by function and stack. Of frequent ones it keeps a few.
#[derive(Default)]
pub(super) struct Waits(FxHashMap<Id<CallDetail>, Vec<i64>>);

impl Waits {
    pub fn add(&mut self, piece: &Trace, share: &Range<i64>) {
        let mut previous = CallClass::default();
        for call in piece.calls.iter() {
            let class = piece.call_details[call.detail].class;
            if is_bare_wait(previous, class) && share.contains(&call.start_ns) {
                let starts_ns = self.0.entry(call.detail).or_default();
                starts_ns.extend((starts_ns.len() <= MOST_WAITS).then_some(call.start_ns));
            }
            if call.work_count > 0 || class.is_sync() {
                previous = class;
            }
        }
    }

    /// The steps come in pieces too, in any order.
    pub fn warm_up(&self, steps: &[Vec<Step>]) -> Option<usize> {
        let before = |time_ns: i64| steps.iter().map(|own| own.partition_point(|it| it.start_ns < time_ns)).sum();
        let rare = self.0.values().filter(|starts_ns| starts_ns.len() <= MOST_WAITS).flatten();
        let (mut counts, all) = (rare.map(|&start_ns| before(start_ns)), before(i64::MAX));
        warm_up(counts.clone(), all).filter(|_| counts.any(|count| count == all))
    }
}
