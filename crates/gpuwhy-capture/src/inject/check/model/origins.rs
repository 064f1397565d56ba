//! Follows each NaN and infinity from the work that made it, and decides which of them are errors.
//!
//! Healthy programs are full of both. Masks hold infinities, a backward formula makes NaNs and then overwrites them, and
//! a loss scaler overflows on purpose. So an origin is only a suspect until its value does harm:
//!
//! - an infinity, once it turns into a NaN or the host reads it as a number;
//! - a NaN at once, or, if a backward node or a compiled region made it, once it is read outside that;
//! - and either, if a backward pass made it, only once an optimizer steps without a scaler having looked;
//! - and if that was in FP16, only if it outlives that step, since the program may have a scaler of its own.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::intervals::Intervals;
use super::layout::{IS_INFINITE, IS_NAN};

/// PyTorch's scaler halves its scale of 2^16 at each overflow. After this many in a row, the scale is not their cause.
pub const MOST_OVERFLOWS: u32 = 32;
const MOST_WAITING: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum How {
    /// From inputs that were all finite.
    Nan,
    NanFromInfinity,
    Infinity,
    /// It was there already when something read it.
    Unseen,
}

pub struct Origin<Place> {
    pub place: Place,
    pub how: How,
    work: Work,
    /// It has been reported, or is known to be harmless.
    is_settled: AtomicBool,
}

pub type Cause<Place> = Option<Arc<Origin<Place>>>;

/// Where the NaNs and the infinities in some memory come from.
#[derive(Clone)]
pub struct Causes<Place> {
    pub nan: Cause<Place>,
    pub infinity: Cause<Place>,
}

#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Numbers the call of the backward node or compiled region that it is part of, or is 0.
    pub enclosure: u64,
    pub is_backward: bool,
    /// It writes FP16, the one type whose range is so small that losses are scaled.
    pub is_half: bool,
    /// The kinds of value that it is meant to write, as a fill with infinity is.
    pub intends: u32,
}

pub struct Verdict<Place> {
    pub origin: Arc<Origin<Place>>,
    /// Where an infinity turned into a NaN.
    pub effect: Option<Place>,
    pub outlasts_scaler: bool,
}

pub struct Origins<Place> {
    memory: Intervals<Causes<Place>>,
    /// Those of backward passes, which a scaler may yet excuse.
    waiting: Vec<Verdict<Place>>,
    /// The first that the scaler excused in this step, and how many steps in a row had one.
    excused: Option<Verdict<Place>>,
    overflows: u32,
    /// Of the latest backward pass.
    step: u64,
    has_verdict: bool,
    pub verdicts: Vec<Verdict<Place>>,
}

impl<Place> Default for Origins<Place> {
    fn default() -> Self {
        let (memory, waiting, verdicts) = Default::default();
        Origins { memory, waiting, excused: None, overflows: 0, step: 0, has_verdict: false, verdicts }
    }
}

impl<Place> Origin<Place> {
    fn is_suspect(&self) -> bool {
        !self.is_settled.load(Relaxed)
    }

    fn is_intended(&self) -> bool {
        self.work.intends & IS_INFINITE != 0
    }
}

fn origin<Place>(place: Place, how: How, work: Work) -> Arc<Origin<Place>> {
    let kind = if how == How::Infinity { IS_INFINITE } else { IS_NAN };
    let work = Work { intends: work.intends & kind, ..work };
    Arc::new(Origin { place, how, work, is_settled: (work.intends != 0).into() })
}

impl<Place: Clone> Origins<Place> {
    /// Where there are several, one that may be an error comes before a mask.
    pub fn causes(&self, ranges: impl Iterator<Item = Range<u64>>) -> Causes<Place> {
        let all: Vec<_> = ranges.flat_map(|range| Vec::from_iter(self.memory.overlapping(&range))).collect();
        let rank = |found: &&Arc<Origin<Place>>| (found.is_intended(), found.how == How::Unseen, found.is_suspect());
        Causes {
            nan: all.iter().filter_map(|found| found.1.nan.as_ref()).min_by_key(rank).cloned(),
            infinity: all.iter().filter_map(|found| found.1.infinity.as_ref()).min_by_key(rank).cloned(),
        }
    }

    /// What is known of `causes`, now that just these kinds are certain to be there.
    pub fn confirmed(causes: Causes<Place>, kinds: u32, work: Work, place: impl Fn() -> Place) -> Causes<Place> {
        let unseen = || origin(place(), How::Unseen, Work { intends: 0, ..work });
        Causes {
            nan: (kinds & IS_NAN != 0).then(|| causes.nan.unwrap_or_else(unseen)),
            infinity: (kinds & IS_INFINITE != 0).then(|| causes.infinity.unwrap_or_else(unseen)),
        }
    }

    pub fn clear(&mut self, range: &Range<u64>) {
        self.memory.clear(range);
    }

    /// The work has written these kinds of value, having read those of `inputs`.
    pub fn wrote(
        &mut self,
        work: Work,
        range: Range<u64>,
        kinds: u32,
        inputs: Causes<Place>,
        place: impl Fn() -> Place,
    ) {
        let nan = (kinds & IS_NAN != 0).then(|| match (inputs.nan, &inputs.infinity) {
            (Some(known), _) => known,
            (None, Some(infinity)) if !infinity.is_intended() && infinity.how != How::Unseen => {
                if infinity.work.enclosure != 0 && infinity.work.enclosure == work.enclosure {
                    return infinity.clone();
                }
                self.accuse(infinity, Some(place()));
                infinity.clone()
            }
            // Once a run has gone wrong, it holds infinities that were never seen being made.
            (None, Some(infinity)) if self.has_verdict && infinity.how == How::Unseen => infinity.clone(),
            (None, infinity) => origin(place(), if infinity.is_some() { How::NanFromInfinity } else { How::Nan }, work),
        });
        nan.iter().for_each(|nan| self.spreads(nan, work));
        let made = || origin(place(), How::Infinity, work);
        let infinity = (kinds & IS_INFINITE != 0).then(|| inputs.infinity.or_else(|| nan.clone()).unwrap_or_else(made));
        self.memory.set(range, Causes { nan, infinity });
    }

    /// `is_number` is for a single value that the host asked for.
    pub fn read(&mut self, work: Work, range: Range<u64>, kinds: u32, is_number: bool, place: impl Fn() -> Place) {
        let causes = Self::confirmed(self.causes([range.clone()].into_iter()), kinds, work, place);
        causes.nan.iter().for_each(|nan| self.spreads(nan, work));
        let is_news = |nan: &&Arc<Origin<Place>>| nan.how != How::Unseen || !self.has_verdict;
        let infinity = causes.infinity.iter().filter(|infinity| infinity.how != How::Unseen);
        if let Some(origin) = causes.nan.iter().filter(is_news).chain(infinity).next().filter(|_| is_number) {
            self.accuse(origin, None);
        }
        self.memory.set(range, causes);
    }

    fn spreads(&mut self, nan: &Arc<Origin<Place>>, work: Work) {
        if nan.how != How::Unseen && (nan.work.enclosure == 0 || nan.work.enclosure != work.enclosure) {
            self.accuse(nan, None);
        }
    }

    fn accuse(&mut self, origin: &Arc<Origin<Place>>, effect: Option<Place>) {
        if origin.is_settled.swap(true, Relaxed) {
            return;
        }
        let verdict = Verdict { origin: origin.clone(), effect, outlasts_scaler: false };
        if !origin.work.is_backward {
            self.has_verdict = true;
            self.verdicts.push(verdict);
        } else if self.waiting.len() < MOST_WAITING {
            self.waiting.push(verdict);
        }
    }

    /// A loss scaler has found these kinds of value in a gradient, and will skip the step if there is any.
    pub fn scaler_read(&mut self, range: Range<u64>, kinds: u32, place: impl Fn() -> Place) {
        let work = Work { is_backward: true, ..Work::default() };
        let causes = Self::confirmed(self.causes([range.clone()].into_iter()), kinds, work, place);
        // One of unknown origin may be another rank's overflow.
        for found in causes.nan.iter().chain(&causes.infinity).filter(|found| found.how != How::Unseen) {
            self.accuse(found, None);
        }
        let first = self.waiting.drain(..).next();
        self.excused = self.excused.take().or(first);
        // What the program goes on to compute from this gradient is excused too.
        let excused = causes.nan.or(causes.infinity).map(|found| origin(found.place.clone(), How::Nan, work));
        excused.iter().for_each(|excused| excused.is_settled.store(true, Relaxed));
        match excused {
            Some(_) => self.memory.set(range, Causes { nan: excused.clone(), infinity: excused }),
            None => self.memory.clear(&range),
        }
    }

    pub fn scaler_updated(&mut self) {
        self.overflows = if self.excused.is_some() { self.overflows + 1 } else { 0 };
        if let Some(verdict) = self.excused.take().filter(|_| self.overflows == MOST_OVERFLOWS && !self.has_verdict) {
            self.has_verdict = true;
            self.verdicts.push(Verdict { outlasts_scaler: true, ..verdict });
        }
    }

    /// Work of this step, or of an optimizer's, has met these kinds of value.
    pub fn work_met(&mut self, kinds: u32, work: Work, step: u64, is_in_optimizer: bool) {
        let is_later = step > self.step;
        if work.is_backward && is_later {
            self.step_survived();
            self.step = step;
        } else if is_in_optimizer || (is_later && kinds & IS_NAN != 0) {
            self.report(|verdict| kinds != 0 || !verdict.origin.work.is_half);
        }
    }

    /// The program ends in this step.
    pub fn end(&mut self, step: u64) {
        (step > self.step).then(|| self.step_survived());
        self.report(|_| true);
    }

    /// What still waits has reached no weight, so the program has dropped that gradient.
    fn step_survived(&mut self) {
        self.waiting.retain(|verdict| !verdict.origin.work.is_half);
    }

    fn report(&mut self, is_due: impl Fn(&Verdict<Place>) -> bool) {
        for verdict in self.waiting.extract_if(.., |verdict| is_due(verdict)) {
            self.has_verdict = true;
            self.verdicts.push(verdict);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORWARD: Work = Work { enclosure: 0, is_backward: false, is_half: false, intends: 0 };
    const FILL: Work = Work { intends: IS_INFINITE, ..FORWARD };

    fn node(enclosure: u64) -> Work {
        Work { enclosure, is_backward: true, ..FORWARD }
    }

    /// Each step writes a new buffer from the one before.
    fn chain(origins: &mut Origins<&'static str>, steps: &[(&'static str, Work, u32)]) -> Range<u64> {
        for (at, &(name, work, kinds)) in (1..).zip(steps) {
            let inputs = origins.causes(std::iter::once(at - 1..at));
            origins.wrote(work, at..at + 1, kinds, inputs, || name);
        }
        steps.len() as u64..steps.len() as u64 + 1
    }

    fn blamed(origins: &Origins<&'static str>) -> Vec<(&'static str, How, Option<&'static str>)> {
        origins.verdicts.iter().map(|verdict| (verdict.origin.place, verdict.origin.how, verdict.effect)).collect()
    }

    fn verdicts(steps: &[(&'static str, Work, u32)]) -> Vec<(&'static str, How, Option<&'static str>)> {
        let mut origins = Origins::default();
        chain(&mut origins, steps);
        origins.end(0);
        blamed(&origins)
    }

    #[test]
    fn an_infinity_is_blamed_for_its_nan_unless_it_was_meant() {
        let (spreads, softmax) = (("add", FORWARD, IS_INFINITE), ("softmax", FORWARD, IS_NAN));
        let overflow = [("matmul", FORWARD, IS_INFINITE), spreads, softmax, ("loss", FORWARD, IS_NAN)];
        assert_eq!(verdicts(&overflow), [("matmul", How::Infinity, Some("softmax"))]);
        assert_eq!(
            verdicts(&[("mask", FILL, IS_INFINITE), spreads, softmax]),
            [("softmax", How::NanFromInfinity, None)]
        );
        assert_eq!(verdicts(&[("log", FORWARD, IS_INFINITE), spreads, ("softmax", FORWARD, 0)]), []);
    }

    #[test]
    fn an_infinity_that_the_host_reads_as_a_number_is_blamed() {
        for (work, is_number, expected) in [(FORWARD, true, 1), (FORWARD, false, 0), (FILL, true, 0)] {
            let mut origins = Origins::default();
            let loss = chain(&mut origins, &[("log", work, IS_INFINITE), ("mean", FORWARD, IS_INFINITE)]);
            origins.read(FORWARD, loss, IS_INFINITE, is_number, || "item");
            assert_eq!(blamed(&origins), [("log", How::Infinity, None)][..expected]);
        }
    }

    #[test]
    fn a_nan_that_stays_in_its_node_is_no_error() {
        let made = [("div", node(1), IS_INFINITE), ("mul", node(1), IS_NAN)];
        assert_eq!(verdicts(&[made[0], made[1], ("where", node(1), 0), ("next", node(2), 0)]), []);
        assert_eq!(verdicts(&[made[0], made[1], ("next", node(2), IS_NAN)]), [("div", How::Infinity, None)]);
    }

    #[test]
    fn a_scaler_excuses_overflows_until_its_scale_cannot_be_the_cause() {
        let mut origins = Origins::default();
        for step in 1..=2 * MOST_OVERFLOWS {
            let gradient = chain(&mut origins, &[("matmul", node(1), IS_INFINITE), ("next", node(2), IS_NAN)]);
            origins.scaler_read(gradient.clone(), if step == 9 { 0 } else { IS_NAN }, || "unscale");
            let inputs = origins.causes([gradient].into_iter());
            origins.wrote(FORWARD, 9..10, if step == 9 { 0 } else { IS_NAN }, inputs, || "clip");
            origins.end(0);
            if step == 9 {
                origins.excused = None;
            }
            origins.scaler_updated();
            assert_eq!(origins.verdicts.len(), usize::from(step >= 9 + MOST_OVERFLOWS), "{step}");
        }
        assert_eq!(blamed(&origins), [("matmul", How::Infinity, Some("next"))]);
    }

    #[test]
    fn an_overflow_in_fp16_that_reaches_no_weight_is_a_scalers_own() {
        // Whether it is in FP16, what the optimizer and the next forward pass meet, the last step, and the verdicts.
        for (is_half, in_optimizer, in_forward, last_step, expected) in [
            (true, 0, IS_INFINITE, 2, 0),
            (true, IS_INFINITE, 0, 2, 1),
            (true, 0, IS_NAN, 2, 1),
            (true, 0, 0, 1, 1),
            (false, 0, 0, 2, 1),
        ] {
            let mut origins = Origins::default();
            origins.work_met(IS_INFINITE, node(1), 1, false);
            chain(&mut origins, &[("matmul", Work { is_half, ..node(1) }, IS_INFINITE), ("next", node(2), IS_NAN)]);
            origins.work_met(in_optimizer, FORWARD, 1, true);
            origins.work_met(in_forward, FORWARD, last_step, false);
            origins.work_met(0, node(3), last_step, false);
            origins.end(last_step);
            assert_eq!(blamed(&origins), [("matmul", How::Infinity, Some("next"))][..expected]);
        }
    }

    #[test]
    fn a_scaler_excuses_the_overflow_of_another_rank() {
        let mut origins = Origins::default();
        origins.read(FORWARD, 0..1, IS_NAN, false, || "average");
        origins.scaler_read(0..1, IS_NAN, || "unscale");
        let norm = chain(&mut origins, &[("norm", FORWARD, IS_NAN)]);
        origins.read(FORWARD, norm, IS_NAN, true, || "item");
        origins.end(0);
        assert_eq!(blamed(&origins), []);
    }

    #[test]
    fn a_nan_of_unknown_origin_is_told_only_when_it_reaches_the_host() {
        let mut origins = Origins::default();
        origins.read(FORWARD, 0..1, IS_NAN, false, || "first reader");
        let loss = chain(&mut origins, &[("mean", FORWARD, IS_NAN)]);
        assert_eq!(blamed(&origins), []);
        origins.read(FORWARD, loss, IS_NAN, true, || "item");
        assert_eq!(blamed(&origins), [("first reader", How::Unseen, None)]);
    }
}
