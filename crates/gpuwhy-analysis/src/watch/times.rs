//! Divides a watched step's time among causes, alike while the program runs and in a report.

use std::collections::BTreeMap;

use gpuwhy_trace::format::{CallTraits, HoldUpRow, InterpreterState, WatchedStepRow};

use crate::base::cause::Cause;
use crate::base::durations::{heaviest, total_ns};
use crate::index::host::{Activity, Compiler};
use crate::replay::cause_of;

/// A sample of a thread that made no GPU call.
#[derive(Clone, Copy)]
pub struct Glimpse<S> {
    pub time_ns: i64,
    pub thread: u64,
    pub activity: Activity,
    pub is_native: bool,
    pub is_asleep: bool,
    pub stack: S,
}

pub fn activity(state: InterpreterState, of_stack: Activity) -> Activity {
    match state {
        InterpreterState::Collecting => Activity::GarbageCollection,
        InterpreterState::AwaitingLock => Activity::InterpreterLock,
        InterpreterState::Unknown => of_stack,
    }
}

/// What a call that took long was made for.
pub fn activity_of_call(name: &str, of_stack: Activity) -> Activity {
    match of_stack {
        _ if of_stack.has_own_calls() => of_stack,
        _ if CallTraits::of(name).loads_code => Activity::Compilation(Compiler::ModuleLoading),
        _ => Activity::Other,
    }
}

pub fn cause(activity: Activity) -> Cause {
    cause_of(activity).unwrap_or(Cause::HostWork)
}

/// The samples that speak for a hold-up, each with the time that is nearer to it than to another. `all` are in order.
pub fn divide<S: Copy>(hold_up: &HoldUpRow, all: &[Glimpse<S>]) -> Vec<(Glimpse<S>, i64)> {
    let (start_ns, end_ns) = (hold_up.start_ns, hold_up.start_ns + hold_up.duration_ns);
    let all = &all[all.partition_point(|it| it.time_ns < start_ns)..all.partition_point(|it| it.time_ns <= end_ns)];
    // The thread of a backward pass, or of a library, waits for one that runs Python.
    let speaks = |it: &&Glimpse<S>| it.thread == hold_up.thread && (!it.is_native || !it.is_asleep);
    let weight = |it: &Glimpse<S>| (it.thread, 1 + 2 * i64::from(it.activity.is_cause()) + i64::from(!it.is_asleep));
    let own = all.iter().find(speaks).map(|it| it.thread);
    let Some(thread) = own.or_else(|| Some(heaviest(all.iter().map(weight))?.0)) else { return Vec::new() };
    let (mut native, mut samples): (Vec<_>, Vec<_>) =
        all.iter().copied().filter(|it| it.thread == thread).partition(|it| it.is_native);
    if samples.is_empty() {
        samples = std::mem::take(&mut native);
    }
    let mut from_ns = start_ns;
    let portion = |(index, &(mut sample)): (usize, &Glimpse<S>)| {
        let to_ns = samples.get(index + 1).map_or(end_ns, |next| sample.time_ns.midpoint(next.time_ns));
        let near = native.get(native.partition_point(|it| it.time_ns < from_ns));
        if let Some(near) = near.filter(|near| near.time_ns <= to_ns + (to_ns - from_ns) && !sample.activity.is_cause())
        {
            sample.activity = near.activity;
        }
        (sample, to_ns - std::mem::replace(&mut from_ns, to_ns))
    };
    samples.iter().enumerate().map(portion).collect()
}

/// A step's time by cause. Its waits count as blocking calls, and the short stretches between its calls as launch overhead.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Times(pub BTreeMap<Cause, i64>);

impl Times {
    pub fn add(&mut self, cause: Cause, time_ns: i64) {
        let total = self.0.entry(cause).or_default();
        *total = total.saturating_add(time_ns);
    }

    /// `of_call` is what a call was made for, and `None` for a gap.
    pub fn add_hold_up<S>(&mut self, row: &HoldUpRow, of_call: Option<Activity>, portions: &[(Glimpse<S>, i64)]) {
        match of_call {
            Some(Activity::Other) => {}
            Some(activity) => {
                self.add(cause(activity), row.duration_ns);
                self.add(Cause::BlockingCall, -row.duration_ns);
            }
            None if row.is_idle => {}
            None if portions.is_empty() => self.add(Cause::Unknown, row.duration_ns),
            None => portions.iter().for_each(|(sample, time_ns)| self.add(cause(sample.activity), *time_ns)),
        }
    }

    /// Call it after the step's hold-ups have been added.
    pub fn complete(mut self, step: &WatchedStepRow) -> Times {
        self.add(Cause::BlockingCall, step.waited_ns);
        self.add(Cause::LaunchOverhead, super::length_ns(step).saturating_sub(total_ns(self.0.values().copied())));
        self.0.retain(|_, time_ns| *time_ns > 0);
        self
    }

    /// In long gaps, and in calls that were made for their causes.
    pub fn on_host_ns(&self) -> i64 {
        total_ns(
            self.0.iter().filter(|it| !matches!(it.0, Cause::BlockingCall | Cause::LaunchOverhead)).map(|it| *it.1),
        )
    }

    pub fn mean<'a>(all: impl ExactSizeIterator<Item = &'a Times>) -> Times {
        let (mut mean, count) = (Times::default(), all.len() as i64);
        all.flat_map(|times| &times.0).for_each(|(&cause, &time_ns)| mean.add(cause, time_ns / count));
        mean
    }

    /// Largest first.
    pub fn excess_over(&self, usual: &Times) -> Vec<(Cause, i64)> {
        let excess = self.0.iter().map(|(&cause, time_ns)| (cause, time_ns - usual.0.get(&cause).unwrap_or(&0)));
        let mut excess = Vec::from_iter(excess.filter(|&(_, time_ns)| time_ns > 0));
        excess.sort_by_key(|&(_, time_ns)| -time_ns);
        excess
    }
}
