//! Joins the steps that are found in overlapping pieces of one process's run, from the last piece to the first.
//!
//! Where a loop has no marks, its end shows where an iteration stops. So each piece is made to end with a step of the
//! piece after it. Both then see the steps around their seam. If they differ on those, one of them is too short to show
//! the loop, or the program changes there, and only the whole run can tell.

use std::io;
use std::ops::Range;

use gpuwhy_trace::{Id, Process, Trace};
use rustc_hash::FxHashSet;

use super::timer::Waits;
use super::window::{self, Coverage, End, OfProcess, Window};
use super::{Step, measure, peer_key};
use crate::base::durations::heaviest;
use crate::base::intervals::Intervals;
use crate::index::long_events::{LongEvents, NeedsWhole};
use crate::index::pieces::Pieces;
use crate::index::scope::Scope;

/// Two pieces share at least so many steps.
const SHARED_STEPS: usize = 2;

#[derive(Default)]
pub(crate) struct Joined {
    /// By piece, last first. The latest entry still has the steps before its seam.
    steps: Vec<Vec<Step>>,
    range: Option<String>,
    waits: Waits,
    /// What is analysed where there are no steps, and when the GPU was free for it.
    extent_ns: Option<(i64, i64)>,
    floor_ns: i64,
}

/// The step that the piece before these ends with: one of the main loop, as far beyond the seam as can be.
fn closing_step<'s>(later: &'s [Step], seam: &Range<i64>) -> Option<&'s Step> {
    let shared = &later[later.partition_point(|step| step.done_ns < seam.start)..];
    let reached = shared.partition_point(|step| step.done_ns < seam.end).max(SHARED_STEPS).min(shared.len());
    let (kind, _) = heaviest(later.iter().map(|step| (step.kind, 1)))?;
    shared[..reached].iter().skip(SHARED_STEPS - 1).rfind(|step| step.kind == kind).or(shared[..reached].last())
}

/// The places of the first step from that time on that both have. A piece's first step may be cut short.
fn common_step(own: &[Step], later: &[Step], from_ns: i64) -> Option<(usize, usize)> {
    let facts = |step: &Step| (step.latency_ns, step.launched, step.kind, step.is_declared_warm_up);
    own.iter().enumerate().filter(|(_, step)| step.done_ns >= from_ns && step.counts()).find_map(|(own_place, step)| {
        let place = later.binary_search_by_key(&step.done_ns, |step| step.done_ns).ok()?;
        (place > 0 && facts(step) == facts(&later[place])).then_some((own_place, place))
    })
}

impl Joined {
    /// Finds and returns the steps of a piece's share. `None` where the next piece has other steps at their seam, or is
    /// warm-up too.
    pub fn add(&mut self, piece: &Scope, pieces: &Pieces) -> Option<&[Step]> {
        let reach_ns = pieces.long.time_after(piece.share.end, pieces.margin_events / 2).unwrap_or(piece.share.end);
        let (later, seam) = (self.steps.last_mut(), piece.share.end..reach_ns);
        let closing = later.as_ref().and_then(|later| closing_step(later, &seam));
        let mut own = window::choose_until(piece, Coverage::Steps, &[], closing.map(End::WithStep));
        if let Some(later) = later.filter(|later| !(later.is_empty() && own.steps.is_empty())) {
            let (own_place, later_place) = common_step(&own.steps, later, seam.start)?;
            (self.range == own.step_range).then_some(())?;
            own.steps.truncate(own_place);
            later.drain(..later_place);
        }
        let extents = self.extent_ns.into_iter().chain(own.parts.first().map(|_| own.bounds_ns()));
        self.extent_ns = extents.reduce(|all, own| (all.0.min(own.0), all.1.max(own.1)));
        (self.floor_ns, self.range) = (own.parts.first().map_or(i64::MIN, |part| part.floor_ns), own.step_range);
        self.steps.push(own.steps);
        self.waits.add(piece.trace, &piece.share);
        let is_first = piece.share.start == i64::MIN;
        let may_be_timed =
            is_first && self.range.is_none() && self.steps.iter().flatten().all(|it| it.thread.is_none());
        let before_timer = may_be_timed.then(|| self.waits.warm_up(&self.steps)).flatten().unwrap_or(0);
        let own = self.steps.last_mut()?;
        own.get_mut(..before_timer)?.iter_mut().for_each(|step| step.warm_up = true);
        Some(own)
    }

    pub fn finish(self, scope: &Scope, process: Id<Process>) -> Window {
        let (mut steps, mut kinds) = (Vec::with_capacity(self.steps.iter().map(Vec::len).sum()), FxHashSet::default());
        for piece in self.steps.into_iter().rev() {
            let first = steps.len();
            // A piece takes its own first steps of each kind for warm-up.
            let own = |(step, number): (Step, usize)| Step {
                step: number,
                warm_up: step.warm_up && !kinds.contains(&peer_key(&step)),
                ..step
            };
            steps.extend(piece.into_iter().zip(first + 1..).map(own));
            kinds.extend(steps[first..].iter().map(peer_key));
        }
        measure::mark_slow(&mut steps);
        let whole = self.extent_ns.map_or(Intervals::default(), |(start_ns, end_ns)| Intervals::one(start_ns, end_ns));
        let wanted = steps.is_empty().then_some((whole, self.floor_ns));
        let mut window = Window { step_range: self.range, ..Window::default() };
        window.add(scope, OfProcess { process, steps, wanted });
        window
    }
}

pub(crate) fn join(home: &Scope, long: &LongEvents) -> Result<Window, NeedsWhole> {
    let (pieces, mut joined, mut agree) = (long.pieces(), Joined::default(), true);
    long.visit(pieces.shares.iter().rev(), |piece| agree = agree && joined.add(piece, &pieces).is_some());
    agree.then(|| joined.finish(home, long.long.process)).ok_or(NeedsWhole)
}

/// As [`window::find_steps`], in all of a run's pieces.
pub fn find_all_steps(scope: &Scope) -> Result<Vec<Step>, NeedsWhole> {
    scope.long.as_ref().map_or_else(|| Ok(window::find_steps(scope)), |long| Ok(join(scope, long)?.steps))
}

impl Window {
    /// What its replay needs. The first stretch of a run has the start-up too.
    pub(crate) fn excerpt(&self, pieces: &Pieces, is_first: bool) -> io::Result<Trace> {
        let (from_ns, to_ns) = self.bounds_ns();
        pieces.excerpt(Some(if is_first { i64::MIN } else { from_ns }..to_ns))
    }
}
