//! A long run's events as a table, with a page for each piece.
//!
//! A page is made when one of its rows is first read, and keeps only the columns that the query uses. So a query reads
//! each piece at most once for each table, in whatever order it asks for rows.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gpuwhy_analysis::index::long_events::{LongEvents, NeedsWhole};

use super::{EventTable, Events};
use crate::OpenTrace;
use crate::piece::Shelf;
use crate::relation::{Cell, ColumnSet, Relation};
use crate::stored::{Filling, Stored};

pub(super) struct Paged {
    home: Arc<OpenTrace>,
    long: Arc<LongEvents>,
    table: &'static EventTable,
    shelf: Shelf,
    wanted: ColumnSet,
    /// `None` for one that could not be read.
    pages: Vec<(Range<i64>, OnceLock<Option<Stored>>)>,
    /// The index after each page's last.
    ends: Vec<usize>,
}

/// An allocation's only time.
const TIME_COLUMN: usize = 0;

impl Paged {
    pub fn new(
        home: Arc<OpenTrace>,
        long: Arc<LongEvents>,
        table: &'static EventTable,
        shelf: Shelf,
        wanted: ColumnSet,
    ) -> Result<Self, NeedsWhole> {
        let step = table.columns().position(|it| it.column.name == "step");
        if step.is_some_and(|step| wanted.has(step)) && home.steps().is_none() {
            return Err(NeedsWhole);
        }
        let pages = long.pieces().shares.into_iter().map(|share| (share, OnceLock::new())).collect();
        let wanted = if shelf == Shelf::Allocations { wanted.with(TIME_COLUMN) } else { wanted };
        let mut paged = Paged { home, long, table, shelf, wanted, pages, ends: Vec::new() };
        for at in 0..paged.pages.len() {
            let counted = || paged.ends.last().unwrap_or(&0) + paged.page(at).map_or(0, Stored::indexes);
            paged.ends.push(shelf.count_in_run(&paged.long, paged.pages[at].0.end).unwrap_or_else(counted));
        }
        Ok(paged)
    }

    fn read(&self, share: &Range<i64>) -> Option<Stored> {
        let mut trace = self.long.unless_failed(self.long.pieces().excerpt([share.clone()]))?;
        if self.shelf == Shelf::Allocations {
            self.long.unless_failed(self.long.long.add_tensors(&mut trace, share))?;
        }
        let rows = self.shelf.share_of(&trace, share);
        let piece = OpenTrace::piece(self.home.clone(), self.long.clone(), trace, share.clone());
        let events = Events::new(piece.into(), self.table);
        let mut page = Filling::new(self.table.columns().map(|it| it.column.unit.stored_as()), self.wanted);
        for row in rows {
            if events.has(row) { page.add(|column| events.cell(row, column)) } else { page.skip() }
        }
        Some(page.finish())
    }

    fn page(&self, at: usize) -> Option<&Stored> {
        let (share, page) = &self.pages[at];
        page.get_or_init(|| self.read(share)).as_ref()
    }

    /// A row's page, and its index there.
    fn find(&self, index: usize) -> Option<(&Stored, usize)> {
        let at = self.ends.partition_point(|&end| end <= index);
        Some((self.page(at)?, index - self.ends[..at].last().unwrap_or(&0)))
    }
}

impl Relation for Paged {
    fn indexes(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    fn has(&self, index: usize) -> bool {
        self.find(index).is_some_and(|(page, index)| page.has(index))
    }

    fn cell(&self, index: usize, column: usize) -> Option<Cell<'_>> {
        self.find(index).and_then(|(page, index)| page.cell(index, column))
    }

    fn times_ns(&self, index: usize) -> Option<(i64, i64)> {
        let packed = &self.long.packed;
        match self.shelf {
            Shelf::Work => Some(packed.work.get(index)).map(|it| (it.start_ns, it.end_ns())),
            Shelf::Calls => Some(packed.calls.get(index)).map(|it| (it.start_ns, it.end_ns())),
            Shelf::Spans => Some(packed.spans.get(index)).map(|it| (it.start_ns, it.end_ns())),
            Shelf::Syncs => None,
            Shelf::Allocations => match self.cell(index, TIME_COLUMN)? {
                Cell::Integer(time_ns) => Some((time_ns, time_ns)),
                _ => None,
            },
        }
    }
}
