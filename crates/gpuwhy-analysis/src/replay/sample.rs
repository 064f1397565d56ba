//! Chooses which stretches of a long run to replay. One that is like a replayed stretch adds to that one's weight.
//!
//! Two are alike if their usual steps are, and if they lose as much of their time to slow steps of each cause. Only a
//! replay tells a cause, so a slow step is given that of the replayed ones that look like it, where those all agree.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::slow_steps::{Accounts, with_causes};
use super::{Analysis, Cause};
use crate::base::durations::total_ns;
use crate::base::thresholds::replay::ALIKE_STRETCHES_PERCENT;
use crate::steps::window::Window;
use crate::steps::{PeerKey, Step, peer_key};

/// A slow step's kind and launches, and the powers of two of its extra time and of its GPU time.
type Look = (PeerKey, u64, Option<u32>, Option<u32>);

fn extra_ns(step: &Step) -> i64 {
    if step.is_slow { step.latency_ns - step.usual_ns } else { 0 }
}

fn look(step: &Step) -> Look {
    (peer_key(step), step.launched, extra_ns(step).checked_ilog2(), step.gpu_ns.checked_ilog2())
}

struct Pace {
    /// A step's length without any stall, its GPU time and its launches, and how many steps run at once.
    means: [f64; 4],
    /// Of all the steps.
    length_ns: f64,
    /// The percentage of their time that is lost to slow steps, by cause. That is `None` where no replay tells it.
    stalls: BTreeMap<Option<Cause>, f64>,
}

impl Pace {
    fn stands_for(&self, other: &Pace) -> bool {
        let is_near = |(a, b): (&f64, f64)| (a - b).abs() * 100.0 <= ALIKE_STRETCHES_PERCENT * a.max(b);
        let gap = |(cause, percent): (_, &f64)| (percent - self.stalls.get(cause).unwrap_or(&0.0)).abs();
        self.means.iter().zip(other.means).all(is_near)
            // A stall that came once must not be counted many times over.
            && self.stalls.keys().all(|cause| other.stalls.contains_key(cause))
            && other.stalls.iter().map(gap).sum::<f64>() <= ALIKE_STRETCHES_PERCENT
    }
}

pub(crate) struct Sample<'r> {
    cuts: &'r [i64],
    has_slow_steps: bool,
    /// Each replayed stretch, in order, with the length of all that it stands for over its own.
    replayed: Vec<(Option<Pace>, f64)>,
    accounts: Accounts,
    /// `None` where slow steps of one look have had different causes.
    causes: FxHashMap<Look, Option<Cause>>,
}

impl<'r> Sample<'r> {
    pub(super) fn new(cuts: &'r [i64], steps: &[Step]) -> Self {
        let has_slow_steps = steps.iter().any(|step| step.is_slow);
        Sample { cuts, has_slow_steps, replayed: Vec::new(), accounts: Accounts::default(), causes: Default::default() }
    }

    fn cause_by_look(&self, step: &Step) -> Option<Cause> {
        *self.causes.get(&look(step))?
    }

    /// `None` for a stretch that has much of a step that is cut, or a slow step of another process than the leading one.
    fn pace(&self, stretch: &Window, cause: impl Fn(&Step) -> Option<Cause>) -> Option<Pace> {
        let steps = Vec::from_iter(stretch.lead_of(&stretch.steps).iter().filter(|step| step.counts()));
        let (first, last) = steps.first().zip(steps.last())?;
        let next = self.cuts.partition_point(|&cut_ns| cut_ns <= first.start_ns);
        let ahead_ns = if next > 1 { first.start_ns.saturating_sub(self.cuts[next - 1]) } else { 0 };
        let astride_ns = ahead_ns.saturating_add(last.host_end_ns.saturating_sub(self.cuts[next]).max(0));
        let has_others = stretch.steps.iter().any(|step| step.is_slow && step.process != first.process);
        let sum = |of: fn(&Step) -> i64| total_ns(steps.iter().map(|step| of(step))) as f64;
        let (length_ns, latencies_ns) = (sum(|step| step.duration_ns), sum(|step| step.latency_ns));
        // Where threads make steps side by side, some always reach across a cut.
        let is_whole = astride_ns as f64 * 100.0 <= ALIKE_STRETCHES_PERCENT * length_ns;
        (is_whole && !has_others && length_ns > 0.0).then_some(())?;
        let mut stalls = BTreeMap::new();
        for step in steps.iter().filter(|step| step.is_slow) {
            *stalls.entry(cause(step)).or_default() += 100.0 * extra_ns(step) as f64 / latencies_ns;
        }
        let sums = [latencies_ns - sum(extra_ns), sum(|step| step.gpu_ns), sum(|step| step.launched as i64)];
        let [usual_ns, gpu_ns, launched] = sums.map(|sum| sum / steps.len() as f64);
        Some(Pace { means: [usual_ns, gpu_ns, launched, latencies_ns / length_ns], length_ns, stalls })
    }

    /// Whether a replayed stretch stands for this one, which then adds to its weight.
    pub fn absorbs(&mut self, stretch: &Window) -> bool {
        let Some(own) = self.pace(stretch, |step| self.cause_by_look(step)) else { return false };
        let alike = self.replayed.iter_mut().find_map(|(pace, weight)| {
            pace.as_ref().filter(|pace| pace.stands_for(&own)).map(|pace| (weight, own.length_ns / pace.length_ns))
        });
        alike.map(|(weight, share)| *weight += share).is_some()
    }

    /// Usual steps are booked too, since the slow ones may all lie in other stretches.
    pub fn add(&mut self, analysis: &Analysis) {
        let steps = if self.has_slow_steps { analysis.each_step() } else { &[] };
        steps.chunk_by(|a, b| a.process == b.process).for_each(|steps| self.accounts.book(analysis, steps));
        for step in steps.iter().filter(|step| step.is_slow) {
            let cause = self.accounts.cause(step);
            self.causes.entry(look(step)).or_insert(cause).take_if(|known| Some(*known) != cause);
        }
        let cause = |step: &Step| Some(self.accounts.cause(step).unwrap_or_default());
        self.replayed.push((self.pace(&analysis.window, cause), 1.0));
    }

    pub fn weights(&self) -> impl Iterator<Item = f64> {
        self.replayed.iter().map(|&(_, weight)| weight)
    }

    pub fn with_causes(&self, steps: &[Step]) -> Vec<Step> {
        with_causes(steps, |step| self.accounts.cause(step).or_else(|| self.cause_by_look(step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_stands_for_those_that_lose_as_much_to_the_same_causes() {
        let pace = |stalls: &[_]| Pace { means: [1.0; 4], length_ns: 1.0, stalls: stalls.iter().copied().collect() };
        let (host, kernels) = (Some(Cause::HostWork), Some(Cause::Compute));
        assert!(pace(&[(host, 40.0)]).stands_for(&pace(&[(host, 40.5), (None, 0.4)])));
        assert!(!pace(&[(host, 40.0)]).stands_for(&pace(&[(host, 38.0)])));
        assert!(!pace(&[(host, 40.0)]).stands_for(&pace(&[(host, 38.0), (None, 2.0)])));
        assert!(!pace(&[(host, 40.0), (kernels, 5.0)]).stands_for(&pace(&[(host, 5.0), (kernels, 40.0)])));
        assert!(!pace(&[(host, 0.5)]).stands_for(&pace(&[])));
    }
}
