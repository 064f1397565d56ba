//! The events of a recording that has too many to hold.
//!
//! They are packed, which is enough to draw, search and count them. Whatever needs their links looks at an excerpt.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use gpuwhy_trace::{LongTrace, PackedEvents, Progress, Trace};

use super::collective_operators;
use super::operators::described_times;
use super::pieces::{Pieces, has_early_untimed, has_sampled_counters, share_of};
use super::scope::Scope;
use crate::base::intervals::Intervals;

#[derive(Debug, thiserror::Error)]
#[error("only all of the run together can answer this")]
pub struct NeedsWhole;

pub struct LongEvents {
    pub long: LongTrace,
    pub packed: PackedEvents,
    /// Its pieces then lack some of its work.
    pub has_early_untimed: bool,
    piece_events: usize,
    described: Intervals,
    failure: OnceLock<io::Error>,
}

impl LongEvents {
    /// It gives the trace back where only all events together tell a kernel's counters, its family or its true times.
    pub fn new(long: LongTrace, piece_events: usize, progress: &Progress) -> io::Result<Result<Self, LongTrace>> {
        if has_sampled_counters(long.outline()) || collective_operators::any(long.outline()) {
            return Ok(Err(long));
        }
        let (pieces, mut packed) = (Pieces::new(&long, piece_events), PackedEvents::default());
        let (mut described, mut has_false_times, mut has_untimed) = (Vec::new(), false, false);
        progress.begin("Packing events", pieces.shares.len() as u64);
        pieces.for_each(pieces.shares.iter(), |trace, share| {
            let (work, calls, spans) = (trace.work.as_slice(), trace.calls.as_slice(), trace.spans.as_slice());
            packed.work.extend(&work[share_of(work, &share, |it| it.start_ns)]);
            packed.calls.extend(&calls[share_of(calls, &share, |it| it.start_ns)]);
            packed.spans.extend(&spans[share_of(spans, &share, |it| it.start_ns)]);
            described.extend(described_times(trace, long.process).as_slice());
            has_false_times |= trace.has_false_times();
            has_untimed |= has_early_untimed(trace, &share);
            progress.advance(1);
            io::Result::Ok(())
        })?;
        if has_false_times {
            return Ok(Err(long));
        }
        let (described, failure) = (described.into_iter().collect(), OnceLock::new());
        Ok(Ok(LongEvents { long, packed, has_early_untimed: has_untimed, piece_events, described, failure }))
    }

    pub fn pieces(&self) -> Pieces<'_> {
        Pieces { described: self.described.clone(), ..Pieces::new(&self.long, self.piece_events) }
    }

    /// What happened around both ends of an event.
    pub fn around(&self, (start_ns, end_ns): (i64, i64)) -> io::Result<Trace> {
        self.pieces().excerpt([start_ns..start_ns + 1, end_ns..end_ns + 1])
    }

    /// An excerpt that stands for the run. It has its beginning and its end, all its readings and samples, and every
    /// module and operator of a default recording.
    pub fn home(&self) -> io::Result<Trace> {
        let (pieces, outline) = (self.pieces(), self.long.outline());
        let mut home = pieces.excerpt([i64::MIN..i64::MIN + 1, pieces.last_share()])?;
        (home.cpu_samples, home.gap_samples) = (outline.cpu_samples.clone(), outline.gap_samples.clone());
        Ok(home)
    }

    pub fn whole(&self) -> io::Result<Trace> {
        let all = i64::MIN..i64::MAX;
        let mut whole = self.long.excerpt(std::slice::from_ref(&all))?;
        self.long.add_tensors(&mut whole, &all).map(|()| whole)
    }

    /// Visits the pieces with these shares, until one cannot be read.
    pub(crate) fn visit<'s>(
        &self,
        shares: impl Iterator<Item = &'s Range<i64>> + Send,
        mut visit: impl FnMut(&Scope) + Send,
    ) {
        self.unless_failed(self.pieces().for_each(shares, |trace, share| {
            visit(&Scope::of_piece(trace, share));
            Ok(())
        }));
    }

    /// Keeps an error for [`Self::failure`], so that no table has to pass it on.
    pub fn unless_failed<T>(&self, read: io::Result<T>) -> Option<T> {
        read.map_err(|error| self.failure.set(error)).ok()
    }

    /// Once a piece could not be read, any answer may lack events.
    pub fn failure(&self) -> Option<&io::Error> {
        self.failure.get()
    }
}
