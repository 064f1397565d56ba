//! Analyses a run of any length, for a comparison.
//!
//! A gate reads every step, and books each nanosecond once. So the steps are found in the whole trace, and their time is
//! cut into chunks of [`MOST_EVENTS`] that each get a graph of their own, one after the other.

use std::sync::Arc;

use super::Analysis;
use crate::base::intervals::Intervals;
use crate::collectives::Matched;
use crate::index::pieces::MOST_EVENTS;
use crate::index::scope::Scope;
use crate::steps::Step;
use crate::steps::window::{self, Coverage, Window};

pub struct Chunks<'a> {
    scope: &'a Scope<'a>,
    window: Window,
    matched: Option<Arc<Matched>>,
}

impl<'a> Chunks<'a> {
    /// Every instance of `--range`; or every step, less a warm-up of at most that many.
    pub fn of_steps(scope: &'a Scope<'a>, most_warm_up: usize) -> Self {
        Self::new(scope, Coverage::EveryStep { most_warm_up })
    }

    /// Looks for no steps, and so leaves nothing out as warm-up.
    pub fn of_whole_run(scope: &'a Scope<'a>) -> Self {
        Self::new(scope, Coverage::WholeRun)
    }

    /// A gate reads every step of every rank, also those that only some traces hold.
    fn new(scope: &'a Scope<'a>, coverage: Coverage) -> Self {
        Chunks { scope, window: window::choose(scope, coverage, &[]), matched: Matched::of_trace(scope).map(Arc::new) }
    }

    /// Those of each process, warm-up included.
    pub fn steps_by_process(&self) -> impl Iterator<Item = &[Step]> {
        self.window.steps.chunk_by(|a, b| a.process == b.process)
    }

    /// Whether a range marks the steps.
    pub fn is_marked(&self) -> bool {
        self.window.step_range.is_some()
    }

    /// The analyses' `windows` do not overlap, and together are those that one analysis of it all would have.
    pub fn for_each(&self, mut visit: impl FnMut(&Analysis)) {
        let mut windows = self.windows().into_iter().peekable();
        let (mut from_ns, mut carried) = (i64::MIN / 2, Intervals::default());
        while let Some(window) = windows.next() {
            // Work that is still queued at a cut is booked with the next chunk, whose graph has all that runs beside it.
            let next_ns = windows.peek().and_then(|next| next.parts.iter().map(|part| part.start_ns).min());
            let Some(mut analysis) = Analysis::of_window(self.scope, window, self.matched.clone()) else { continue };
            let own = Intervals::one(from_ns, next_ns.unwrap_or(i64::MAX / 2));
            from_ns = next_ns.unwrap_or(from_ns);
            let all: Intervals = analysis.windows.as_slice().iter().chain(carried.as_slice()).copied().collect();
            (analysis.windows, carried) = (all.intersection(&own), all.without(&own));
            let elapsed_ns = analysis.windows.total_ns();
            let scaled_ns = i128::from(analysis.baseline_ns) * i128::from(elapsed_ns) / i128::from(analysis.elapsed_ns);
            (analysis.elapsed_ns, analysis.baseline_ns) = (elapsed_ns, scaled_ns as i64);
            if elapsed_ns > 0 {
                visit(&analysis);
            }
        }
    }

    fn windows(&self) -> Vec<Window> {
        let (scope, whole) = (self.scope, &self.window);
        let of_work = scope.work().step_by(MOST_EVENTS).skip(1).map(|work| work.start_ns);
        let of_calls = scope.calls().step_by(MOST_EVENTS).skip(1).map(|(_, call)| call.start_ns);
        let mut cuts: Vec<i64> = of_work.chain(of_calls).chain([i64::MIN, i64::MAX]).collect();
        cuts.sort_unstable();
        let mut windows = whole.cut_at(&cuts);
        windows.retain(|window| !window.parts.is_empty());
        windows
    }
}
