//! Where the rows of one piece of a long run lie in the piece, and in the run.

use std::ops::Range;
use std::sync::Arc;

use gpuwhy_analysis::index::long_events::LongEvents;
use gpuwhy_trace::Trace;

use crate::OpenTrace;

/// The rows that a long run keeps on disk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shelf {
    Work,
    Calls,
    Spans,
    Syncs,
    Allocations,
}

impl Shelf {
    fn count_in_piece(self, trace: &Trace, before_ns: i64) -> usize {
        match self {
            Shelf::Work => trace.work.partition_point(|it| it.start_ns < before_ns),
            Shelf::Calls => trace.calls.partition_point(|it| it.start_ns < before_ns),
            Shelf::Spans => trace.spans.partition_point(|it| it.start_ns < before_ns),
            Shelf::Syncs => trace.syncs.partition_point(|it| trace.calls[it.call].start_ns < before_ns),
            Shelf::Allocations => trace.allocations.partition_point(|it| it.time_ns < before_ns),
        }
    }

    /// `None` where only the pieces tell.
    pub fn count_in_run(self, long: &LongEvents, before_ns: i64) -> Option<usize> {
        match self {
            Shelf::Work => Some(long.packed.work.count_before(before_ns)),
            Shelf::Calls => Some(long.packed.calls.count_before(before_ns)),
            Shelf::Spans => Some(long.packed.spans.count_before(before_ns)),
            Shelf::Syncs | Shelf::Allocations => None,
        }
    }

    pub fn share_of(self, trace: &Trace, share: &Range<i64>) -> Range<usize> {
        self.count_in_piece(trace, share.start)..self.count_in_piece(trace, share.end)
    }
}

pub(crate) struct Piece {
    /// What stands for the run.
    pub home: Arc<OpenTrace>,
    long: Arc<LongEvents>,
    /// By shelf, for those with ids: the rows of the share, and the first one's id.
    shares: [(Range<usize>, Option<usize>); 3],
}

impl Piece {
    pub fn new(home: Arc<OpenTrace>, long: Arc<LongEvents>, trace: &Trace, share: &Range<i64>) -> Self {
        let of_shelf = |shelf: Shelf| (shelf.share_of(trace, share), shelf.count_in_run(&long, share.start));
        Piece { shares: [Shelf::Work, Shelf::Calls, Shelf::Spans].map(of_shelf), home, long }
    }

    /// The id in the run of the piece's row `at`, which starts at that time.
    pub fn id(&self, trace: &Trace, shelf: Shelf, at: usize, start_ns: i64) -> Option<usize> {
        let (own, first) = self.shares.get(shelf as usize)?;
        Some(match own.contains(&at) {
            true => (*first)? + at - own.start,
            false => shelf.count_in_run(&self.long, start_ns)? + at - shelf.count_in_piece(trace, start_ns),
        })
    }
}
