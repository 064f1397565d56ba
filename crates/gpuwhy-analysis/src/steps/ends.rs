//! Where each iteration of a loop ends. Its anchor says only that this is somewhere before the next one's.

use std::ops::RangeInclusive;

use super::launches::GpuCall;
use super::pattern::{LONGEST_ANCHOR, Level};
use super::roles::*;
use crate::base::durations::median;

/// The places in a training iteration that lie after an optimizer's step and before the next forward pass.
fn between_passes(cast: &Cast, iteration: &[GpuCall]) -> Vec<RangeInclusive<usize>> {
    let roles = iteration.iter().map(|call| cast.of(call)).enumerate();
    let telling = Vec::from_iter(roles.filter(|(_, roles)| roles.has_any(MATRIX | LOOKUP | OPTIMIZER)));
    let pairs = telling.last().into_iter().chain(&telling).zip(&telling);
    let turns = pairs.filter(|(last, next)| last.1.has_any(OPTIMIZER) && !next.1.has_any(OPTIMIZER | BACKWARD));
    let mut places = Vec::new();
    for (&(last, _), &(next, _)) in turns {
        if last < next {
            places.push(last + 1..=next);
        } else {
            places.extend([0..=next, last + 1..=iteration.len()]);
        }
    }
    // An anchor of several calls may begin in the optimizer and end in the next pass.
    if places.last().is_some_and(|last| last.start() + LONGEST_ANCHOR > iteration.len()) {
        places.push(0..=0);
    }
    places.sort_by_key(|tails| *tails.start());
    places
}

/// A run that is stopped in the middle of a training step does not show where one ends. This moves such a `tail` of a
/// `usual` iteration out of the passes, and tells whether the `last` iteration lacks the update that it then has.
fn after_update(
    cast: &Cast,
    usual: &[GpuCall],
    last: &[GpuCall],
    tail: usize,
    choose: impl Fn(RangeInclusive<usize>) -> Option<usize>,
) -> (usize, bool) {
    let places = between_passes(cast, usual);
    let is_in_a_pass = !places.iter().any(|tails| tails.contains(&tail));
    let has_update = |calls: &[GpuCall]| cast.of_all(calls).has_any(OPTIMIZER);
    match places.into_iter().next().filter(|_| is_in_a_pass).and_then(choose) {
        Some(moved) => (moved, has_update(&usual[..moved]) && !has_update(last)),
        None => (tail, false),
    }
}

/// Where the tokens leave it open, an iteration ends at the host's longest pause. None reaches beyond one of `seams`.
pub(super) fn ends(cast: &Cast, level: &Level, calls: &[GpuCall], tokens: &[u32], seams: &[usize]) -> Vec<usize> {
    let (marks, (mut least, mut most)) = (level.marks(tokens), level.tail(tokens));
    least = if cast.begins_midway { most } else { least };
    // What follows the last training step may begin as the next one would have, as a validation does.
    let mark = marks[marks.len() - 1];
    let recent = &calls[mark.saturating_sub(level.usual)..mark];
    let latest = recent.iter().rev().map(|call| cast.of(call)).find(|roles| roles.has_any(MATRIX | OPTIMIZER));
    let forward = calls[mark..mark + most].iter().position(|call| cast.of(call).has_any(MATRIX | LOOKUP));
    if let Some(forward) = forward.filter(|_| latest.is_some_and(|roles| roles.has_any(OPTIMIZER))) {
        (least, most) = (0, forward);
    }
    let pause_ns = |tail: &usize| {
        let pause = |mark: &usize| Some(calls.get(mark + tail)?.start_ns - calls[mark + tail - 1].end_ns);
        median(&mut Vec::from_iter(marks.iter().step_by(marks.len().div_ceil(9)).filter_map(pause)))
    };
    let known = cast.closing_call.and_then(|id| {
        let end = calls.iter().rposition(|call| call.id == id)? + 1;
        Some(end - marks.iter().rfind(|&&mark| mark <= end)?).filter(|&tail| tail < level.usual)
    });
    let at_pause = |tails: RangeInclusive<usize>| tails.rev().max_by_key(pause_ns);
    let tail = known.or_else(|| at_pause(least..=most)).unwrap_or(most);
    let (tail, is_last_cut_off) = match marks.windows(2).rfind(|ends| ends[1] - ends[0] == level.usual) {
        Some(&[from, to]) if known.is_none() => after_update(cast, &calls[from..to], &calls[mark..], tail, at_pause),
        _ => (tail, false),
    };
    let next_marks = marks[1..].iter().map(|next| next - 1).chain((!is_last_cut_off).then_some(calls.len()));
    let seam = |mark: usize| seams.get(seams.partition_point(|&seam| seam < mark)).copied().unwrap_or(usize::MAX);
    marks.iter().zip(next_marks).map(|(&mark, next)| (mark + tail).min(next).min(seam(mark))).collect()
}
