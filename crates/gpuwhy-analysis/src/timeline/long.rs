//! The timeline of a recording whose events are too many to hold.
//!
//! They are packed, which is enough to draw, search and count them. Whatever needs their links looks at an excerpt.

use std::io;
use std::ops::Range;

use gpuwhy_trace::{LongTrace, PackedEvents, Progress, Trace};

use super::flame::Leaves;
use super::stacks::Stacks;
use super::{Events, Rows};
use crate::base::intervals::Intervals;
use crate::index::collective_operators;
use crate::index::operators::described_times;
use crate::index::scope::Scope;
use crate::memory::histories;
use crate::model::Model;
use crate::model::folded::Folded;
use crate::replay::pieces::{PIECE_EVENTS, Pieces};
use crate::report::pieces::has_sampled_counters;
use crate::steps::window::MOST_EVENTS;

pub struct LongEvents {
    pub long: LongTrace,
    packed: PackedEvents,
    described: Intervals,
}

/// The rows that start in a piece's share.
fn share_of<T>(rows: &[T], share: &Range<i64>, start_ns: impl Fn(&T) -> i64) -> Range<usize> {
    let place = |time_ns: i64| rows.partition_point(|row| start_ns(row) < time_ns);
    place(share.start)..place(share.end)
}

impl LongEvents {
    /// It gives the trace back where only all events together tell a kernel's counters, its family or its true times.
    pub fn new(long: LongTrace, progress: &Progress) -> io::Result<Result<Self, LongTrace>> {
        if has_sampled_counters(long.outline()) || collective_operators::any(long.outline()) {
            return Ok(Err(long));
        }
        let (pieces, mut packed) = (Pieces::new(&long, PIECE_EVENTS), PackedEvents::default());
        let (mut described, mut has_false_times) = (Vec::new(), false);
        progress.begin("Packing events", pieces.shares.len() as u64);
        pieces.for_each(pieces.shares.iter(), |trace, share| {
            let (work, calls, spans) = (trace.work.as_slice(), trace.calls.as_slice(), trace.spans.as_slice());
            packed.work.extend(&work[share_of(work, &share, |it| it.start_ns)]);
            packed.calls.extend(&calls[share_of(calls, &share, |it| it.start_ns)]);
            packed.spans.extend(&spans[share_of(spans, &share, |it| it.start_ns)]);
            described.extend(described_times(trace, long.process).as_slice());
            has_false_times |= trace.has_false_times();
            progress.advance(1);
            io::Result::Ok(())
        })?;
        let described = described.into_iter().collect();
        Ok(if has_false_times { Err(long) } else { Ok(LongEvents { long, packed, described }) })
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows::Packed(&self.packed)
    }

    fn pieces(&self) -> Pieces<'_> {
        Pieces { described: self.described.clone(), ..Pieces::new(&self.long, PIECE_EVENTS) }
    }

    /// What happened around both ends of an event.
    pub fn around(&self, (start_ns, end_ns): (i64, i64)) -> io::Result<Trace> {
        self.pieces().excerpt([start_ns..start_ns + 1, end_ns..end_ns + 1])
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
        Pieces::new(&self.long, PIECE_EVENTS).excerpt(Some(i64::MIN..last.map_or(0, |it| it.start_ns).max(stop_ns) + 1))
    }

    /// An excerpt with every module and operator of a default recording, which [`Self::model`] can name things by.
    pub fn home(&self) -> io::Result<Trace> {
        self.pieces().excerpt(Some(i64::MIN..i64::MIN + 1))
    }

    /// Of the whole run. `None` if a module runs that `home` lacks.
    pub fn model<'a>(&self, home: &'a Scope<'a>) -> io::Result<Option<Model<'a>>> {
        let (pieces, mut folded) = (self.pieces(), Folded::new(home));
        let added: Result<(), Option<io::Error>> = pieces.for_each(pieces.shares.iter(), |trace, share| {
            folded.add(&Scope::whole(trace), |work| share.contains(&work.start_ns)).ok_or(None)
        });
        added.map_or_else(|error| error.map_or(Ok(None), Err), |()| Ok(Some(folded.finish())))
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

    pub fn whole(&self) -> io::Result<Trace> {
        let all = i64::MIN..i64::MAX;
        let mut whole = self.long.excerpt(std::slice::from_ref(&all))?;
        self.long.add_tensors(&mut whole, &all).map(|()| whole)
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
