//! Where each iteration of a loop ends. Its anchor says only that this is somewhere before the next one's.

use std::ops::RangeInclusive;

use super::launches::GpuCall;
use super::pattern::Level;
use super::roles::*;
use crate::base::durations::median;

/// What ends a step, and what begins the next.
#[derive(Clone, Copy)]
struct Turn {
    closing: Roles,
    opening: Roles,
}

impl Turn {
    /// `None` where nothing but the end of the run tells. `last` has the calls from the last anchor on.
    fn of(cast: &Cast, usual: &[GpuCall], last: &[GpuCall], tail: usize) -> Option<Turn> {
        if cast.of_all(usual).has_any(OPTIMIZER) {
            return Some(Turn { closing: OPTIMIZER, opening: MATRIX | LOOKUP });
        }
        // A step may also wait in its middle, but a run that ends in good order goes on to wait for its last one.
        (last.len() <= tail).then_some(Turn { closing: WAIT, opening: KERNEL | GRAPH })
    }

    /// The places in an iteration that lie between the two, in order.
    fn places(self, cast: &Cast, iteration: &[GpuCall]) -> Vec<RangeInclusive<usize>> {
        let roles = iteration.iter().map(|call| cast.of(call)).enumerate();
        let telling = Vec::from_iter(roles.filter(|(_, roles)| roles.has_any(self.closing | self.opening)));
        let mut places = Vec::new();
        for (&(last, before), &(next, after)) in telling.last().into_iter().chain(&telling).zip(&telling) {
            match before.has_any(self.closing) && !after.has_any(self.closing | BACKWARD) {
                true if last < next => places.push(last + 1..=next),
                true => places.extend([0..=next, last + 1..=iteration.len()]),
                false => {}
            }
        }
        places.sort_by_key(|tails| *tails.start());
        places
    }
}

/// Where the tokens leave it open, an iteration ends at the host's longest pause. None reaches beyond one of `seams`.
pub(super) fn ends(cast: &Cast, level: &Level, calls: &[GpuCall], tokens: &[u32], seams: &[usize]) -> Vec<usize> {
    let (marks, (mut least, mut most)) = (level.marks(tokens), level.tail(tokens));
    least = if cast.begins_midway { most } else { least };
    // What follows the last training step may begin as the next one would have, as a validation does.
    let mark = marks[marks.len() - 1];
    let recent = &calls[mark.saturating_sub(level.usual)..mark];
    let latest = recent.iter().rposition(|call| cast.of(call).has_any(MATRIX | OPTIMIZER));
    let update = latest.filter(|&latest| cast.of(&recent[latest]).has_any(OPTIMIZER));
    let forward = calls[mark..].iter().take(level.usual).position(|call| cast.of(call).has_any(MATRIX | LOOKUP));
    let mut most_back = 0;
    if let Some((update, forward)) = update.zip(forward) {
        (least, most) = (0, most.min(forward));
        most_back = (recent.len() - 1 - update).min(level.anchor_length() - 1);
    }
    let pause_ns = |tail: usize, back: usize| {
        let before = |next: usize| Some(calls.get(next)?.start_ns - calls[next - 1].end_ns);
        let pause = |mark: &usize| before(mark + tail - back);
        median(&mut Vec::from_iter(marks.iter().step_by(marks.len().div_ceil(9)).filter_map(pause)))
    };
    let known = cast.closing_call.and_then(|id| {
        let end = calls.iter().rposition(|call| call.id == id)? + 1;
        Some(end - marks.iter().rfind(|&&mark| mark <= end)?).filter(|&tail| tail < level.usual)
    });
    let at_pause = |tails: RangeInclusive<usize>| tails.rev().max_by_key(|&tail| pause_ns(tail, 0));
    let mut tail = known.or_else(|| at_pause(least..=most)).unwrap_or(most);
    let (mut back, mut is_last_cut_off) = (0, false);
    // The anchor may then have taken in the first calls of the next step.
    if let Some(inside) = (1..=most_back).max_by_key(|&back| pause_ns(0, back))
        && known.is_none()
        && pause_ns(0, inside) > pause_ns(tail, 0)
    {
        (tail, back) = (0, inside);
    }
    // A run that is stopped in the middle of a step does not show where one ends.
    if let Some(&[from, to]) = marks.windows(2).rfind(|ends| known.is_none() && ends[1] - ends[0] == level.usual)
        && let Some(turn) = Turn::of(cast, &calls[from..to], &calls[mark..], tail)
        && let places = turn.places(cast, &calls[from..to])
        && let Some((first, last)) = places.first().zip(places.last())
        && !places.iter().any(|tails| tails.contains(&tail))
    {
        let closes = |calls: &[GpuCall]| cast.of_all(calls).has_any(turn.closing);
        // An anchor of several calls may begin in one step and end in the next.
        if level.usual - last.start() < level.anchor_length() {
            (tail, back) = (0, level.usual - last.end());
        } else {
            (tail, back) = (at_pause(first.clone()).unwrap_or(tail), 0);
            is_last_cut_off = closes(&calls[from..from + tail]) && !closes(&calls[mark..]);
        }
    }
    let next_marks = marks[1..].iter().map(|next| next - 1).chain((!is_last_cut_off).then_some(calls.len()));
    let seam = |mark: usize| seams.get(seams.partition_point(|&seam| seam < mark)).copied().unwrap_or(usize::MAX);
    marks.iter().zip(next_marks).map(|(&mark, next)| (mark + tail - back).min(next).min(seam(mark))).collect()
}
