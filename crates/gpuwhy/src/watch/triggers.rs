//! From an alarm to a saved recording: alarms that come together are one, and there is a limit on how many are saved.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use gpuwhy_analysis::base::cause::Cause;
use gpuwhy_analysis::base::thresholds::watch::GAUGE_LAG_NS;
use gpuwhy_analysis::watch::Trigger;
use gpuwhy_analysis::watch::judge::Alarm;
use gpuwhy_capture::now_ns;

use super::SECOND_NS;
use super::process::Process;

/// A stall may take several steps, as a compilation that times its kernels does. It is over after the first number of
/// usual steps, or else after the second of any kind.
const SETTLING_STEPS: (u64, u64) = (3, 50);
const LONGEST_SETTLING_NS: i64 = 60 * SECOND_NS;
const WINDOW_PATIENCE_NS: (i64, i64) = (5 * SECOND_NS, 45 * SECOND_NS);
/// A cause is saved again only after this long, or if it is this many times as bad.
const SAME_CAUSE_NS: i64 = 300 * SECOND_NS;
const MUCH_WORSE: i64 = 10;
const HOUR_NS: i64 = 3600 * SECOND_NS;

/// One that is about no step.
pub fn plain(trigger: Trigger) -> Alarm {
    Alarm { trigger, cause: Cause::Unknown, start_ns: now_ns(), end_ns: now_ns(), extra_ns: 0 }
}

pub struct Pending {
    pub alarm: Alarm,
    pub source: Option<String>,
    /// The files in which `gpuwhy snapshot` awaits its answers.
    pub answers: Vec<PathBuf>,
    /// When its windows were asked for.
    pub traced_ns: Option<i64>,
    since_ns: i64,
    first_step: Option<u64>,
}

impl Pending {
    pub fn new(alarm: Alarm, source: Option<&str>) -> Pending {
        let source = source.map(str::to_owned);
        Pending { alarm, source, answers: Vec::new(), traced_ns: None, since_ns: now_ns(), first_step: None }
    }

    pub fn merge(&mut self, alarm: Alarm, source: Option<&str>) {
        // Ranks that wait for a stalled one are as slow as it is, and it is the one with a cause on its host.
        let gravity =
            |alarm: &Alarm| (alarm.trigger, alarm.extra_ns * if alarm.cause == Cause::BlockingCall { 1 } else { 2 });
        if gravity(&alarm) > gravity(&self.alarm) {
            (self.alarm, self.source, self.first_step) = (alarm, source.map(str::to_owned), None);
        }
    }

    /// True once, when the stall is over.
    pub fn take_turn_to_trace(&mut self, process: Option<&Process>) -> bool {
        let is_settling =
            process.filter(|it| self.alarm.trigger == Trigger::SlowStep && !it.has_ended).is_some_and(|it| {
                it.steps - it.steps_at_last_slow < SETTLING_STEPS.0
                    && it.steps.saturating_sub(*self.first_step.get_or_insert(it.steps)) < SETTLING_STEPS.1
                    && now_ns() - self.since_ns < LONGEST_SETTLING_NS
            });
        let is_turn = self.traced_ns.is_none() && !is_settling;
        self.traced_ns = self.traced_ns.or(is_turn.then(now_ns));
        is_turn
    }

    pub fn is_ready<'a>(&self, mut processes: impl Iterator<Item = &'a Process>) -> bool {
        let Some(waited_ns) = self.traced_ns.map(|time_ns| now_ns() - time_ns) else { return false };
        let is_awaited = |process: &Process| {
            let patience_ns = (12 * process.usual_step_ns).clamp(WINDOW_PATIENCE_NS.0, WINDOW_PATIENCE_NS.1);
            process.is_being_traced() && waited_ns < patience_ns && self.alarm.trigger <= Trigger::SlowStep
        };
        waited_ns >= GAUGE_LAG_NS && !processes.any(is_awaited)
    }
}

pub struct RateLimit {
    most_per_hour: usize,
    saved_ns: VecDeque<i64>,
    /// When each was last saved, and how bad it was.
    causes: BTreeMap<(Trigger, Cause), (i64, i64)>,
}

fn key(alarm: &Alarm) -> (Trigger, Cause) {
    (if alarm.trigger == Trigger::Slowdown { Trigger::SlowStep } else { alarm.trigger }, alarm.cause)
}

impl RateLimit {
    pub fn new(most_per_hour: usize) -> RateLimit {
        RateLimit { most_per_hour, saved_ns: VecDeque::new(), causes: BTreeMap::new() }
    }

    /// A slow program must not use up what its crash would need.
    pub fn allows(&self, alarm: &Alarm, now_ns: i64) -> bool {
        let is_repeat = self.causes.get(&key(alarm)).is_some_and(|&(time_ns, extra_ns)| {
            now_ns - time_ns < SAME_CAUSE_NS && alarm.extra_ns < (MUCH_WORSE * extra_ns).max(SECOND_NS)
        });
        let has_room = self.saved_ns.iter().filter(|&&time_ns| now_ns - time_ns < HOUR_NS).count() < self.most_per_hour;
        match alarm.trigger {
            Trigger::Snapshot => true,
            Trigger::Peer => has_room,
            Trigger::SlowStep | Trigger::Slowdown => has_room && !is_repeat,
            _ => !is_repeat,
        }
    }

    pub fn count(&mut self, alarm: &Alarm, now_ns: i64) {
        self.saved_ns.retain(|&time_ns| now_ns - time_ns < HOUR_NS);
        self.saved_ns.extend((alarm.trigger != Trigger::Snapshot).then_some(now_ns));
        self.remember(alarm, now_ns);
    }

    pub fn remember(&mut self, alarm: &Alarm, now_ns: i64) {
        self.causes.insert(key(alarm), (now_ns, alarm.extra_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_every_second_is_saved_a_few_times_an_hour_and_a_fault_always() {
        let mut limit = RateLimit::new(5);
        let mut offer = |trigger, cause, extra_ns, second: i64| {
            let alarm = Alarm { cause, extra_ns, ..plain(trigger) };
            let is_allowed = limit.allows(&alarm, second * SECOND_NS);
            is_allowed.then(|| limit.count(&alarm, second * SECOND_NS)).is_some()
        };
        let (slow, gc) = (Trigger::SlowStep, Cause::GarbageCollection);
        let first = [(gc, 100_000_000), (gc, 200_000_000), (Cause::Compilation, 1), (gc, 5 * SECOND_NS)];
        assert_eq!(first.map(|(cause, extra_ns)| offer(slow, cause, extra_ns, 0)), [true, false, true, true]);
        assert_eq!(Vec::from_iter((1..3700).filter(|&second| offer(slow, gc, 1, second))), [300, 600, 3600]);
        assert!(offer(Trigger::Fault, Cause::Unknown, 0, 3700) && offer(Trigger::Snapshot, Cause::Unknown, 0, 3700));
    }
}
