//! Puts all members on one clock, by the ends of the collectives that they share.

use super::lower_median;
use super::matching::{self, Group, MatchedBy};
use super::member::Member;
use crate::base::thresholds::ranks::{FEWEST_FOR_DRIFT, FEWEST_FOR_SCATTER, LARGEST_DRIFT};

/// A broadcast's root ends apart from the rest, so a group gets a few members to align on. One for each would make
/// the time quadratic where none of them fits.
const PIVOTS_TRIED: usize = 4;

/// The difference between two clocks over time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    at_ns: i64,
    pub offset_ns: i64,
    drift: f64,
}

impl Line {
    /// `points` are a time and the difference then, in order of time. Medians keep a few late ends from mattering.
    pub fn through(points: &[(i64, i64)]) -> Option<Line> {
        let centre = |points: &[(i64, i64)]| {
            let (times, differences) = points.iter().copied().unzip();
            lower_median(times).zip(lower_median(differences))
        };
        let (at_ns, offset_ns) = centre(points)?;
        let flat = Line { at_ns, offset_ns, drift: 0.0 };
        if points.len() < FEWEST_FOR_DRIFT {
            return Some(flat);
        }
        let (early, late) = (centre(&points[..points.len() / 3])?, centre(&points[points.len() * 2 / 3..])?);
        let drift = late.1.saturating_sub(early.1) as f64 / late.0.saturating_sub(early.0).max(1) as f64;
        let mut sloped = Line { drift, ..flat };
        sloped.offset_ns = offset_ns.saturating_add(lower_median(sloped.misses(points).collect())?);
        let is_better = drift.abs() < LARGEST_DRIFT && sloped.scatter_ns(points, 75) < flat.scatter_ns(points, 75) / 2;
        Some(if is_better { sloped } else { flat })
    }

    fn at(self, time_ns: i64) -> i64 {
        self.offset_ns.saturating_add((time_ns.saturating_sub(self.at_ns) as f64 * self.drift) as i64)
    }

    fn misses(self, points: &[(i64, i64)]) -> impl Iterator<Item = i64> {
        points.iter().map(move |&(time_ns, difference_ns)| difference_ns.saturating_sub(self.at(time_ns)))
    }

    /// The distance from the line within which this percentage of the points lie.
    pub fn scatter_ns(self, points: &[(i64, i64)], percent: usize) -> i64 {
        let mut distances: Vec<i64> = self.misses(points).map(i64::saturating_abs).collect();
        *distances.select_nth_unstable((points.len() * percent).div_ceil(100) - 1).1
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// From a member's own times to the job's, which count from the start of its earliest trace.
    line: Line,
    /// The member whose clock it was aligned to, perhaps through others; or itself.
    pub reference: usize,
    /// How far it is ahead of that one's. `None` if it shares no collective with another member.
    pub offset_ns: Option<i64>,
    /// How well the ends agree, if the right collectives were matched.
    pub error_ns: Option<i64>,
    ambiguity_ns: i64,
}

impl Clock {
    /// It covers the other ways in which the collectives could be matched.
    pub fn stated_error_ns(&self) -> Option<i64> {
        Some(self.error_ns?.saturating_add(self.ambiguity_ns))
    }

    pub fn aligned(&self, time_ns: i64) -> i64 {
        time_ns.saturating_sub(self.line.at(time_ns))
    }
}

pub fn align(members: &[Member], groups: &[Group]) -> Vec<Clock> {
    let origin_ns = members.iter().map(|member| member.origin_ns).min().unwrap_or(0);
    let as_recorded = |(reference, member): (usize, &Member)| {
        let line = Line { offset_ns: origin_ns - member.origin_ns, ..Line::default() };
        Clock { line, reference, offset_ns: None, error_ns: None, ambiguity_ns: 0 }
    };
    let mut clocks: Vec<Clock> = members.iter().enumerate().map(as_recorded).collect();
    let mut of_member = vec![Vec::new(); members.len()];
    for (number, group) in groups.iter().enumerate() {
        group.members.iter().for_each(|&member| of_member[member].push((number, group)));
    }
    // The surest groups go first, and of those the large ones, since each hop adds an error.
    of_member.iter_mut().for_each(|groups| {
        groups.sort_by_key(|(_, it)| (it.doubt_ns, std::cmp::Reverse((it.members.len(), it.rounds.len()))))
    });

    let (mut is_placed, mut pivots_tried) = (vec![false; members.len()], vec![0; groups.len()]);
    for reference in 0..members.len() {
        let is_new = !std::mem::replace(&mut is_placed[reference], true);
        let mut pivots = std::collections::VecDeque::from_iter(is_new.then_some(reference));
        while let Some(pivot) = pivots.pop_front() {
            let has_tries_left = |&&(number, _): &&(usize, &Group)| {
                pivots_tried[number] += 1;
                pivots_tried[number] <= PIVOTS_TRIED
            };
            let own_groups = of_member[pivot].iter().filter(has_tries_left).map(|&(_, group)| group);
            for (group, &member) in own_groups.flat_map(|group| group.members.iter().map(move |it| (group, it))) {
                if is_placed[member] {
                    continue;
                }
                let Some((line, error_ns)) = against(members, group, (pivot, &clocks[pivot]), member) else { continue };
                let error_ns = Some(error_ns.saturating_add(clocks[pivot].error_ns.unwrap_or(0)));
                let offset_ns = Some(line.offset_ns.saturating_add(members[member].origin_ns - origin_ns));
                let ambiguity_ns = group.ambiguity_ns.saturating_add(clocks[pivot].ambiguity_ns);
                clocks[member] = Clock { line, reference, offset_ns, error_ns, ambiguity_ns };
                is_placed[member] = true;
                (clocks[reference].offset_ns, clocks[reference].error_ns) = (Some(0), Some(0));
                pivots.push_back(member);
            }
        }
    }
    clocks
}

/// A member's line, and its error.
fn against(members: &[Member], group: &Group, (pivot, clock): (usize, &Clock), member: usize) -> Option<(Line, i64)> {
    let both = group.rounds.iter().filter_map(|parts| {
        let of = |member| Some(parts[parts.binary_search_by_key(&member, |part| part.member).ok()?].of(members));
        of(pivot).zip(of(member)).filter(|(a, b)| a.is_finished && b.is_finished)
    });
    let mut pairs: Vec<_> = both.collect();
    let synchronises = pairs.iter().any(|(a, _)| a.kind.operation.synchronises());
    pairs.retain(|(a, _)| !synchronises || a.kind.operation.synchronises());
    let ends: Vec<_> =
        pairs.iter().map(|(a, b)| (b.end_ns(), b.end_ns().saturating_sub(clock.aligned(a.end_ns())))).collect();
    let line = Line::through(&ends)?;
    // Neither ended before the other began, which is all that one or two collectives prove.
    let error_ns = match pairs.len() {
        ..FEWEST_FOR_SCATTER => pairs.iter().map(|(a, b)| a.duration_ns.max(b.duration_ns)).min()?,
        _ => line.scatter_ns(&ends, 90),
    };
    // A broadcast's root, or a sender, may be done long before the others.
    (synchronises || group.by == MatchedBy::Timing || matching::is_simultaneous(error_ns)).then_some((line, error_ns))
}
