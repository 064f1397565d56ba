//! The system's time, for a thread that asks very often.
//!
//! Reading it waits for all earlier instructions, and twice a launch that was a third of the recorder's cost. So for a
//! moment after each true reading, the time is extrapolated from the processor's counter.

use std::sync::OnceLock;

use crate::now_ns;

/// About a quarter of a millisecond, over which even a clock that is being slewed strays by only 0.1 µs.
const LONGEST_REACH_TICKS: u64 = 1 << 19;
/// A true reading that takes longer was interrupted, so its place on the counter is not known well enough.
const LONGEST_READING_TICKS: u64 = 1 << 9;
const SHORTEST_BASELINE_TICKS: u64 = 1 << 24;
const FRACTION_BITS: u32 = 24;

#[derive(Clone, Copy, Default)]
struct Reading {
    ticks: u64,
    time_ns: i64,
}

#[derive(Default)]
pub struct QuickClock {
    last: Reading,
    /// For how many ticks `last` may be extrapolated; 0 for none.
    reach_ticks: u64,
    /// Nanoseconds a tick, in fixed point.
    rate: u64,
    /// Whether two baselines in a row gave that rate, which they do not if the system's clock was set in one.
    is_steady: bool,
    baseline: Option<Reading>,
}

/// Turns the counter into time, for a moment around a true reading.
#[derive(Clone, Copy, Default)]
pub struct Scale {
    at: Reading,
    rate: u64,
}

impl Scale {
    pub fn ticks_in(self, duration_ns: i64) -> u64 {
        ((duration_ns as u64) << FRACTION_BITS) / self.rate.max(1)
    }

    pub fn time_ns(self, ticks: u64) -> i64 {
        let elapsed = i128::from(ticks.wrapping_sub(self.at.ticks) as i64);
        self.at.time_ns + ((elapsed * i128::from(self.rate)) >> FRACTION_BITS) as i64
    }
}

#[inline]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only reads the counter.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// The kernel keeps time by the counter only where it runs evenly, and alike on all cores.
fn is_counter_sound() -> bool {
    static IS_SOUND: OnceLock<bool> = OnceLock::new();
    let source = || std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    *IS_SOUND.get_or_init(|| source().is_ok_and(|name| name == b"tsc\n"))
}

impl QuickClock {
    #[inline]
    pub fn now_ns(&mut self) -> i64 {
        self.extrapolate(ticks()).unwrap_or_else(|| self.read())
    }

    /// Ask for the time first.
    pub fn scale(&self) -> Option<Scale> {
        (self.reach_ticks > 0).then_some(Scale { at: self.last, rate: self.rate })
    }

    #[inline]
    fn extrapolate(&self, ticks: u64) -> Option<i64> {
        let elapsed = ticks.wrapping_sub(self.last.ticks);
        (elapsed < self.reach_ticks).then(|| self.last.time_ns + ((elapsed * self.rate) >> FRACTION_BITS) as i64)
    }

    #[cold]
    fn read(&mut self) -> i64 {
        let (before, time_ns, after) = (ticks(), now_ns(), ticks());
        if is_counter_sound() {
            self.learn(before, time_ns, after);
        }
        time_ns
    }

    fn learn(&mut self, before: u64, time_ns: i64, after: u64) {
        self.reach_ticks = 0;
        if after.wrapping_sub(before) > LONGEST_READING_TICKS {
            return;
        }
        self.last = Reading { ticks: before.midpoint(after), time_ns };
        let start = *self.baseline.get_or_insert(self.last);
        if let elapsed @ SHORTEST_BASELINE_TICKS.. = self.last.ticks.wrapping_sub(start.ticks) {
            let rate = (i128::from(time_ns - start.time_ns) << FRACTION_BITS) / i128::from(elapsed);
            let rate = u64::from(u32::try_from(rate).unwrap_or(0));
            self.is_steady = rate.abs_diff(self.rate) < rate / 4096;
            (self.rate, self.baseline) = (rate, Some(self.last));
        }
        self.reach_ticks = if self.is_steady { LONGEST_REACH_TICKS } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_stays_within_a_fifth_of_a_microsecond_through_interruptions_and_a_step(
            mhz in 2000..5000u64,
            gaps in prop::collection::vec((1000..100_000u64, prop_oneof![9 => 40..500u64, 1 => 500..100_000u64]), 4000),
            step_ns in -5_000_000_000..5_000_000_000i64,
        ) {
            let (mut clock, mut ticks, mut offset_ns, mut extrapolated) = (QuickClock::default(), 1 << 50, 1 << 60, 0);
            for (index, (gap, reading)) in gaps.into_iter().enumerate() {
                ticks += gap;
                let truth_ns = |offset_ns: i64| offset_ns + (ticks * 1000 / mhz) as i64;
                if let Some(time_ns) = clock.extrapolate(ticks) {
                    prop_assert!((time_ns - truth_ns(offset_ns)).abs() <= 200);
                    extrapolated += 1;
                    continue;
                }
                if index >= 2000 && offset_ns == 1 << 60 {
                    offset_ns += step_ns;
                }
                clock.learn(ticks, truth_ns(offset_ns), ticks + reading);
                ticks += reading;
            }
            prop_assert!(extrapolated > 1500, "{extrapolated}");
        }
    }

    #[test]
    fn it_agrees_with_the_systems_clock() {
        let mut clock = QuickClock::default();
        for _ in 0..1_000_000 {
            let (before_ns, time_ns, after_ns) = (now_ns(), clock.now_ns(), now_ns());
            assert!((before_ns - 1000..after_ns + 1000).contains(&time_ns), "{before_ns} {time_ns} {after_ns}");
        }
    }
}
