//! What the viewer's pages need of a recording whose events are too many to hold.

use std::io;

use gpuwhy_trace::{PackedEvents, Trace};

use super::flame::Leaves;
use super::stacks::Stacks;
use super::{Events, Rows};
use crate::base::intervals::Intervals;
use crate::index::long_events::LongEvents;
use crate::index::pieces::{MOST_EVENTS, Pieces, share_of};
use crate::index::scope::Scope;
use crate::memory::histories;

impl LongEvents {
    pub fn rows(&self) -> Rows<'_> {
        Rows::Packed(&self.packed)
    }

    /// The run as far as one analysis reaches. The events in that have the same numbers as in the whole run.
    pub fn beginning(&self) -> io::Result<Trace> {
        let PackedEvents { work, calls, .. } = &self.packed;
        let work_ns = (work.count() > MOST_EVENTS).then(|| work.get(MOST_EVENTS).start_ns);
        let call_ns = (calls.count() > MOST_EVENTS).then(|| calls.get(MOST_EVENTS).start_ns);
        let Some(stop_ns) = work_ns.into_iter().chain(call_ns).min() else { return self.whole() };
        // What had been launched by then may start much later.
        let launched = self.pieces().excerpt(Some(stop_ns..stop_ns + 1))?;
        let is_earlier = |call| launched.calls[call].start_ns <= stop_ns;
        let last = launched.work.iter().rfind(|work| work.call.is_some_and(is_earlier));
        // Described steps that come later are left out, since they would leave a hole in the numbers.
        Pieces { described: Intervals::default(), ..self.pieces() }
            .excerpt(Some(i64::MIN..last.map_or(0, |it| it.start_ns).max(stop_ns) + 1))
    }

    /// The run's first piece with all its tensors, and when that ends, unless its memory rises higher later.
    pub fn until_fullest(&self) -> io::Result<Option<(Trace, i64)>> {
        let (pieces, outline) = (self.pieces(), Scope::whole(self.long.outline()));
        let (first, histories) = (pieces.shares.first().cloned().unwrap_or(i64::MIN..i64::MAX), histories(&outline));
        if histories.iter().any(|history| history.peak_ns(&outline) >= Some(first.end)) {
            return Ok(None);
        }
        let mut excerpt = pieces.excerpt([first.clone()])?;
        self.long.add_tensors(&mut excerpt, &first)?;
        excerpt.allocations.retain(|event| first.contains(&event.time_ns));
        Ok(Some((excerpt, first.end)))
    }

    pub fn leaves(&self, events: &Events) -> io::Result<Leaves> {
        let (pieces, mut leaves, mut first) = (self.pieces(), Leaves::default(), 0);
        pieces.for_each(pieces.shares.iter(), |trace, share| {
            let (scope, own) = (Scope::whole(trace), share_of(&trace.work, &share, |it| it.start_ns));
            leaves.add(&scope, &Stacks::new(&scope, events), own.clone(), first);
            first += own.len();
            io::Result::Ok(())
        })?;
        Ok(leaves)
    }
}
