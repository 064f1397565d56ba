//! Chooses the call by which a watched process is to cut its steps, from a trace of its calls.

use gpuwhy_trace::format::WatchedStepRow;
use gpuwhy_trace::watch::{self, Anchor};
use gpuwhy_trace::{Trace, format::CallClass};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Size;
use crate::base::thresholds::watch::{ANCHORED_PERCENT, FEWEST_WATCHED_REPEATS, FEWEST_WATCHED_STEPS};
use crate::index::scope::Scope;
use crate::steps::{Step, StepKind, find_steps};

/// A call as its process knows it. A trace has lost the spelling of its kernel's name.
#[derive(Clone, Copy)]
pub struct Heard {
    pub start_ns: i64,
    pub token: u64,
    pub class: CallClass,
    pub blocks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rhythm {
    pub anchor: Anchor,
    pub kinds: Vec<(Size, StepKind)>,
}

/// In how many steps it comes exactly once, and how many calls follow it in those.
#[derive(Default)]
struct Score {
    once: usize,
    later_calls: usize,
}

fn choose_anchor(calls: &[Heard], steps: &[(usize, StepKind)], current: Option<Anchor>) -> Option<Anchor> {
    let (mut scores, mut occurrences) = (FxHashMap::<Anchor, Score>::default(), FxHashMap::<Anchor, usize>::default());
    let mut seen = FxHashMap::<Anchor, (usize, usize)>::default();
    for pair in steps.windows(2) {
        let (from, to) = (pair[0].0.max(1), pair[1].0);
        for place in from..to {
            for previous in [None, Some(calls[place - 1].token)] {
                let (count, later_calls) = seen.entry(Anchor { token: calls[place].token, previous }).or_default();
                (*count, *later_calls) = (*count + 1, to - place);
            }
        }
        for (anchor, (count, later_calls)) in seen.drain() {
            *occurrences.entry(anchor).or_default() += count;
            if count == 1 {
                let score = scores.entry(anchor).or_default();
                (score.once, score.later_calls) = (score.once + 1, score.later_calls + later_calls);
            }
        }
    }
    let count = steps.len() - 1;
    scores.retain(|anchor, score| score.once * 100 >= count.max(occurrences[anchor]) * ANCHORED_PERCENT);
    // One near the step's end keeps kinds apart, and is least likely to be a kernel that changes with a shape.
    let merit = |(anchor, score): &(&Anchor, &Score)| {
        (score.once, std::cmp::Reverse((score.later_calls / score.once, anchor.previous, anchor.token)))
    };
    current.filter(|anchor| scores.contains_key(anchor)).or_else(|| Some(*scores.iter().max_by_key(merit)?.0))
}

/// The places at which launches begin again after a wait.
fn after_waits(calls: &[Heard]) -> Vec<usize> {
    let mut has_waited = false;
    let begins = |&place: &usize| {
        let is_launch = matches!(calls[place].class, CallClass::Launch | CallClass::GraphLaunch);
        let begins = is_launch && has_waited;
        has_waited = watch::is_wait(calls[place].class) || (has_waited && !is_launch);
        begins
    };
    (0..calls.len()).filter(begins).collect()
}

/// The place of each step's first call, and its kind.
fn steps_of(trace: &Trace, calls: &[Heard], has_heard_enough: bool) -> Option<Vec<(usize, StepKind)>> {
    let found = find_steps(&Scope::whole(trace));
    let place = |step: &Step| calls.partition_point(|call| call.start_ns < step.start_ns + trace.origin_ns);
    let mut steps = Vec::from_iter(found.iter().filter(|step| !step.warm_up).map(|step| (place(step), step.kind)));
    steps.sort();
    let (first, kind) = *steps.first()?;
    let waits = after_waits(&calls[first..]);
    // The host's time in an iteration that does not wait says nothing of the GPU's. Unless something shows such
    // iterations to be the steps, all from one wait to the next is one.
    let is_plain = matches!(kind, StepKind::Step | StepKind::Repeat);
    if is_plain && waits.len() * 2 < steps.len() {
        if waits.len() > FEWEST_WATCHED_STEPS {
            return Some(waits.into_iter().map(|place| (first + place, StepKind::Step)).collect());
        }
        has_heard_enough.then_some(())?;
    }
    let fewest = match kind {
        StepKind::Repeat => FEWEST_WATCHED_REPEATS,
        // Such a step is plain to see, and may have very many calls.
        StepKind::Train => FEWEST_WATCHED_STEPS / 2,
        _ => FEWEST_WATCHED_STEPS,
    };
    (steps.len() >= fewest || (kind == StepKind::Repeat && waits.len() >= steps.len().max(FEWEST_WATCHED_STEPS * 8)))
        .then_some(steps)
}

/// `trace` holds `calls`, which are in order. An anchor that still fits is kept, so that steps stay comparable.
pub fn learn(trace: &Trace, calls: &[Heard], current: Option<Anchor>, has_heard_enough: bool) -> Option<Rhythm> {
    let between_waits = || Vec::from_iter(after_waits(calls).into_iter().map(|place| (place, StepKind::Step)));
    let found = steps_of(trace, calls, has_heard_enough).and_then(|steps| rhythm(calls, &steps, current));
    found.or_else(|| {
        let steps = has_heard_enough.then(between_waits).filter(|steps| steps.len() > FEWEST_WATCHED_STEPS)?;
        rhythm(calls, &steps, current)
    })
}

fn rhythm(calls: &[Heard], steps: &[(usize, StepKind)], current: Option<Anchor>) -> Option<Rhythm> {
    // A loop that has ended was part of the start-up.
    let longest = steps.windows(2).map(|pair| pair[1].0 - pair[0].0).max()?;
    (calls.len() - steps[steps.len() - 1].0 <= 8 * longest).then_some(())?;
    let anchor = choose_anchor(calls, steps, current)?;
    let (mut kinds, mut step, mut first) = (FxHashMap::default(), WatchedStepRow::default(), None);
    for (place, pair) in calls.windows(2).enumerate() {
        watch::count(&mut step, pair[1].class, pair[1].blocks);
        if anchor.matches(pair[0].token, pair[1].token) {
            let middle = first.replace(place + 2).map(|first| first.midpoint(place + 1));
            let found = steps[..steps.partition_point(|step| Some(step.0) <= middle)].last();
            let size = Size::of(&std::mem::take(&mut step));
            kinds.extend(found.map(|found| (size, found.1)));
        }
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort();
    Some(Rhythm { anchor, kinds })
}
