//! Gives each step its length and its work, and tells which are warm-up and which are slow.

use std::cell::LazyCell;

use gpuwhy_trace::{Span, Trace};
use rustc_hash::FxHashMap;

use super::launches::{GpuCall, between};
use super::{Bounds, Step, StepKind};
use crate::base::durations::{median, total_ns};
use crate::base::intervals::Intervals;
use crate::base::thresholds::replay::QUEUED_NS;
use crate::base::thresholds::steps::{FEWEST_STEPS, RECURRING_STALL_FACTOR, SLOW_STEP_FACTOR, STALLED_STEP_FACTOR};

fn step_of(bounds: &Bounds, calls: &[GpuCall], previous_ns: i64) -> Step {
    let done_ns = calls.iter().map(|call| call.done_ns).fold(bounds.end_ns.max(previous_ns), i64::max);
    Step {
        kind: bounds.kind,
        batch: bounds.batch.map(|batch| batch.requests),
        tokens: bounds.batch.and_then(|batch| batch.tokens),
        start_ns: bounds.start_ns,
        duration_ns: done_ns - previous_ns,
        latency_ns: done_ns - previous_ns,
        launched: calls.iter().map(|call| u64::from(call.work)).sum(),
        gpu_ns: total_ns(calls.iter().map(|call| call.gpu_ns)),
        host_end_ns: bounds.end_ns,
        host_ns: (
            bounds.start_ns,
            calls.last().map_or(0, |last| last.end_ns.max(last.start_ns + 1)).max(bounds.end_ns),
        ),
        done_ns,
        ..Step::default()
    }
}

/// A step has all that is launched until the next one begins, so that loading data between two counts. None begins
/// before `floor_ns`.
pub(super) fn in_turn(bounds: &[Bounds], gpu_calls: &[GpuCall], floor_ns: i64) -> Vec<Step> {
    let Some(first_ns) = bounds.first().map(|first| first.start_ns) else { return Vec::new() };
    let earlier = between(gpu_calls, i64::MIN, first_ns).iter().map(|call| call.done_ns);
    let mut previous_ns = earlier.fold(first_ns.max(floor_ns), i64::max);
    let mut host_ns = first_ns;
    let step = |(index, own): (usize, &Bounds)| {
        let calls = between(gpu_calls, own.start_ns, bounds.get(index + 1).map_or(own.end_ns, |next| next.start_ns));
        let mut step = Step { step: index + 1, ..step_of(own, calls, previous_ns) };
        step.host_ns.0 = std::mem::replace(&mut host_ns, step.host_ns.1).min(own.start_ns);
        previous_ns = step.done_ns;
        step
    };
    bounds.iter().enumerate().map(step).collect()
}

/// The steps of threads that run side by side, in the order in which they end. Their durations still add up to the
/// run's, and so are shorter than the time that each takes on its thread.
pub(super) fn side_by_side(bounds: &[Bounds]) -> Vec<Step> {
    let mut previous = FxHashMap::default();
    let step = |own: &Bounds| {
        let (thread, calls) = own.own.as_ref()?;
        let previous_ns = previous.entry(*thread).or_insert(own.start_ns);
        let step = Step { thread: Some(*thread), ..step_of(own, calls, *previous_ns) };
        *previous_ns = step.done_ns;
        Some(step)
    };
    let mut steps: Vec<Step> = bounds.iter().filter_map(step).collect();
    steps.sort_by_key(|step| step.done_ns);
    let mut previous_ns = steps.iter().map(|step| step.start_ns).min().unwrap_or(0);
    for (index, step) in steps.iter_mut().enumerate() {
        (step.step, step.duration_ns) = (index + 1, step.done_ns - std::mem::replace(&mut previous_ns, step.done_ns));
    }
    steps
}

/// Work that was launched before a pause is still recorded, so the pause counts only from the end of that work.
pub(super) fn leave_out_pauses(steps: &mut [Step], pauses: &[(i64, i64)], gpu_calls: &[GpuCall]) {
    let (mut calls, mut done_ns) = (gpu_calls.iter().peekable(), i64::MIN);
    let unrecorded = |&(from_ns, to_ns): &(i64, i64)| {
        while let Some(call) = calls.next_if(|call| call.start_ns < from_ns) {
            done_ns = done_ns.max(call.done_ns);
        }
        (from_ns.max(done_ns).min(to_ns), to_ns)
    };
    let paused: Intervals = pauses.iter().map(unrecorded).collect();
    for step in steps.iter_mut().filter(|_| !pauses.is_empty()) {
        step.latency_ns -= paused.overlap_ns(step.done_ns - step.latency_ns, step.done_ns);
        step.paused_ns = paused.overlap_ns(step.done_ns - step.duration_ns, step.done_ns);
        step.duration_ns -= step.paused_ns;
    }
}

/// The instances of `--range`, between which other things happen.
pub fn instances(instances: &[(i64, i64)], gpu_calls: &[GpuCall]) -> Vec<Step> {
    let bounds = instances.iter().map(|&(start_ns, end_ns)| Bounds { start_ns, end_ns, ..Bounds::default() });
    let mut steps = in_turn(&Vec::from_iter(bounds), gpu_calls, i64::MIN);
    for step in &mut steps {
        let launches = between(gpu_calls, step.start_ns, step.host_end_ns).iter().filter(|call| call.work > 0);
        let first = launches.min_by_key(|call| call.done_ns - call.gpu_ns).filter(|call| call.work == 1);
        let queued_ns =
            first.and_then(|call| Some(call.done_ns - call.gpu_ns).filter(|ns| ns - call.end_ns > QUEUED_NS));
        step.duration_ns = step.duration_ns.min(step.done_ns - queued_ns.unwrap_or(step.start_ns));
        step.latency_ns = step.duration_ns;
    }
    steps
}

/// `warm-up`, `Warmup 3` and `warming_up`, but neither `swarm` nor `warm cache`.
pub fn says_warm_up(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase()).collect();
    letters.contains("warmup") || letters.contains("warmingup")
}

pub(super) fn warm_up_ranges(trace: &Trace, ranges: &[&Span]) -> Intervals {
    let mut known = FxHashMap::default();
    let is_such = |span: &&&Span| {
        let name = trace.span_details[span.detail].name;
        *known.entry(name).or_insert_with(|| says_warm_up(&trace.texts[name]))
    };
    ranges.iter().filter(is_such).map(|span| (span.start_ns, span.end_ns())).collect()
}

pub type PeerKey = (StepKind, Option<u32>);

/// Steps that should take equally long: those of one kind, and for a server of about as many tokens.
pub fn peer_key(step: &Step) -> PeerKey {
    (step.kind, step.tokens.or(step.batch).map(|size| size.max(1).ilog2()))
}

fn by_peers(steps: &[Step]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut peers: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    steps.iter().enumerate().for_each(|(index, step)| peers.entry(peer_key(step)).or_default().push(index));
    peers.into_values()
}

/// With no mark, the first step begins at its first call. What the host did for it before that counts as start-up.
pub(super) fn is_first_cut_short(steps: &[Step]) -> bool {
    let Some((first, later)) = steps.split_first().filter(|(_, later)| later.len() >= FEWEST_STEPS) else {
        return false;
    };
    let peers = Vec::from_iter(later.iter().filter(|step| step.kind == first.kind).map(|step| step.latency_ns));
    first.latency_ns as f64 * STALLED_STEP_FACTOR * (peers.len() as f64) < total_ns(peers) as f64
}

/// The first steps of each kind are warm-up while they are slow, unless a later one stalls as long for a like
/// reason. `preparing_ns` is the time that a step spent on what a program mostly does once.
pub(super) fn mark_warm_up(steps: &mut [Step], preparing_ns: impl Fn(&Step) -> i64) {
    for peers in by_peers(steps) {
        let lengths: Vec<i64> = peers.iter().map(|&index| steps[index].latency_ns).collect();
        let half = peers.iter().take_while(|&&index| steps[index].warm_up).count().midpoint(peers.len());
        let Some(usual_ns) = median(&mut lengths[half..].to_vec()) else { continue };
        let is_slow =
            |&place: &usize| steps[peers[place]].warm_up || lengths[place] as f64 > usual_ns as f64 * SLOW_STEP_FACTOR;
        let slow = (0..half).take_while(is_slow).count();
        let extra_ns = |place: usize| (lengths[place] - usual_ns) as f64;
        let prepares = |place: usize| preparing_ns(&steps[peers[place]]) as f64 * 2.0 > extra_ns(place);
        let longest_later_ns = (slow..peers.len()).map(extra_ns).fold(0.0, f64::max);
        let longest_preparing_ns = LazyCell::new(|| {
            let stalls = |&place: &usize| lengths[place] as f64 > usual_ns as f64 * SLOW_STEP_FACTOR;
            (slow..peers.len()).filter(stalls).filter(|&place| prepares(place)).map(extra_ns).fold(0.0, f64::max)
        });
        let is_one_off = |&place: &usize| {
            let exceeds = |later_ns: f64| extra_ns(place) > later_ns * RECURRING_STALL_FACTOR;
            exceeds(longest_later_ns) || (prepares(place) && exceeds(*longest_preparing_ns))
        };
        let one_off = (0..slow).rfind(is_one_off).map_or(0, |last| last + 1);
        peers[..one_off].iter().for_each(|&index| steps[index].warm_up = true);
    }
    // What comes before the warm-up of the commonest kind is start-up too, if it is little.
    let commonest = by_peers(steps).max_by_key(|peers| (peers.len(), peers[0])).unwrap_or_default();
    let last = commonest.into_iter().take_while(|&index| steps[index].warm_up).last();
    let last = last.filter(|&last| steps[..last].iter().filter(|step| !step.warm_up).count() * 10 <= steps.len());
    steps[..last.unwrap_or(0)].iter_mut().for_each(|step| step.warm_up = true);
}

pub(super) fn mark_slow(steps: &mut [Step]) {
    for mut peers in by_peers(steps) {
        peers.retain(|&index| !steps[index].warm_up);
        let usual_ns = median(&mut Vec::from_iter(peers.iter().map(|&index| steps[index].latency_ns))).unwrap_or(0);
        for index in peers {
            let step = &mut steps[index];
            (step.usual_ns, step.is_slow) = (usual_ns, step.latency_ns as f64 > usual_ns as f64 * STALLED_STEP_FACTOR);
        }
    }
}
