//! Finds the rows that can meet a query's conditions, so that SQLite never sees the rest.
//!
//! Events are in order of start, so a bound on time is a binary search. A column that is looked up a second time,
//! as in a join, gets an index: SQLite builds none on a virtual table, and would compare all rows with all.

use std::cell::{self, OnceCell, RefCell};
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use gpuwhy_analysis::base::range_sums::{Latest, RangeSums};
use gpuwhy_trace::Packed;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::column::Column;
use crate::relation::{Cell, ColumnSet, Relation, SqlTable};

/// [`halved`] keys with their rows, in order.
type Index = Rc<Packed<[i64; 2], 2>>;

pub struct Source {
    pub table: SqlTable,
    pub columns: Vec<Column<'static>>,
    /// Set once a statement names the table. Only then is `relation` made.
    pub is_named: cell::Cell<bool>,
    /// The columns that statements have used.
    pub used: cell::Cell<ColumnSet>,
    /// With the columns that it has. It is made anew for a statement that uses more.
    pub relation: RefCell<Option<(Rc<dyn Relation>, ColumnSet)>>,
    ends_ns: OnceCell<Rc<RangeSums<Latest>>>,
    /// For each column, whether it has been looked up before, and its index.
    indexes: Vec<(cell::Cell<bool>, OnceCell<Index>)>,
}

/// What a row must meet. SQLite checks it again, so it may let too many rows through, but never too few.
pub struct Conditions {
    pub start_ns: (i64, i64),
    pub earliest_end_ns: Option<i64>,
    /// Columns, and the [`key`]s of their values.
    pub equal: Vec<(usize, i64)>,
}

impl Default for Conditions {
    fn default() -> Self {
        Conditions { start_ns: (i64::MIN, i64::MAX), earliest_end_ns: None, equal: Vec::new() }
    }
}

/// The rows yet to be tried: positions in an index, or else rows of the table.
#[derive(Default)]
pub struct Scan {
    index: Option<Index>,
    positions: Range<usize>,
    equal: Vec<(usize, i64)>,
    /// Rows that end before this time are leapt over.
    earliest_end: Option<(i64, Rc<RangeSums<Latest>>)>,
}

pub fn text_key(text: &[u8]) -> i64 {
    FxBuildHasher.hash_one(text).cast_signed()
}

fn key(cell: Cell) -> Option<i64> {
    match cell {
        Cell::Integer(value) => Some(value),
        Cell::Text(text) => Some(text_key(text.as_bytes())),
        Cell::Real(_) => None,
    }
}

/// Sorting then takes half the room. The rows that an index finds are checked against the whole key.
fn halved(key: i64) -> u32 {
    (key ^ key >> 32) as u32
}

/// The first position at which `is_before` no longer holds.
fn partition_point(Range { mut start, mut end }: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        (start, end) = if is_before(middle) { (middle + 1, end) } else { (start, middle) };
    }
    start
}

impl Scan {
    fn row_at(&self, position: usize) -> usize {
        self.index.as_ref().map_or(position, |index| index.get(position)[1] as usize)
    }

    pub fn next_row(&mut self, relation: &dyn Relation) -> Option<usize> {
        while let Some(position) = self.positions.next() {
            let row = self.row_at(position);
            if let Some((end_ns, ends_ns)) = &self.earliest_end {
                let next = ends_ns.find(row, |latest| latest.0 >= *end_ns)?;
                if next > row {
                    self.positions.start = partition_point(self.positions.clone(), |at| self.row_at(at) < next);
                    continue;
                }
            }
            let is_equal = |&(column, wanted): &(usize, i64)| relation.cell(row, column).and_then(key) == Some(wanted);
            if relation.has(row) && self.equal.iter().all(is_equal) {
                return Some(row);
            }
        }
        None
    }
}

impl Source {
    pub fn new(table: SqlTable) -> Self {
        let (columns, indexes) = table.columns().into_iter().map(|column| (column, Default::default())).unzip();
        Source {
            table,
            columns,
            is_named: false.into(),
            used: Default::default(),
            relation: RefCell::default(),
            ends_ns: OnceCell::new(),
            indexes,
        }
    }

    pub fn len(&self) -> usize {
        self.relation.borrow().as_ref().map_or(0, |(relation, _)| relation.indexes())
    }

    /// `None` until it has all the columns that are used.
    pub fn opened(&self) -> Option<Rc<dyn Relation>> {
        self.relation.borrow().clone().filter(|(_, columns)| *columns == self.used.get()).map(|(relation, _)| relation)
    }

    /// Whether a row's `id` is its index, and its start is no earlier than that of the row before.
    pub fn is_ordered(&self) -> bool {
        matches!(self.table, SqlTable::Events(_))
    }

    /// Rows come in the table's order.
    pub fn scan(&self, relation: &dyn Relation, conditions: Conditions) -> Scan {
        let mut scan = Scan { index: None, positions: 0..self.len(), equal: conditions.equal, earliest_end: None };
        let is_id = |(column, _): &&(usize, i64)| self.is_ordered() && self.columns[*column].name == "id";
        if let Some(&(_, id)) = scan.equal.iter().find(is_id) {
            scan.positions = usize::try_from(id).ok().filter(|&id| id < self.len()).map_or(0..0, |id| id..id + 1);
            return scan;
        }
        for &(column, wanted) in &scan.equal {
            let Some(index) = self.index(relation, column) else { continue };
            let wanted = i64::from(halved(wanted));
            let found = index.count_before(wanted)..index.count_before(wanted + 1);
            if found.len() < scan.positions.len() {
                (scan.positions, scan.index) = (found, Some(index));
            }
        }
        let (from_ns, to_ns) = conditions.start_ns;
        let end_ns = |row| relation.times_ns(row).map_or(Latest(i64::MAX), |(_, end_ns)| Latest(end_ns));
        let ends_ns = || self.ends_ns.get_or_init(|| Rc::new(RangeSums::new((0..self.len()).map(end_ns).collect())));
        scan.earliest_end = conditions.earliest_end_ns.map(|end_ns| (end_ns, ends_ns().clone()));
        let start_ns = |position| relation.times_ns(scan.row_at(position)).map(|(start_ns, _)| start_ns);
        let first = partition_point(scan.positions.clone(), |at| start_ns(at).is_some_and(|ns| ns < from_ns));
        let end = partition_point(first..scan.positions.end, |at| start_ns(at).is_none_or(|ns| ns <= to_ns));
        Scan { positions: first..end, ..scan }
    }

    fn index(&self, relation: &dyn Relation, column: usize) -> Option<Index> {
        let (was_asked, index) = &self.indexes[column];
        let build = || {
            let rows = (0..self.len()).filter(|&row| relation.has(row));
            let mut entries: Vec<_> =
                rows.filter_map(|row| Some((halved(key(relation.cell(row, column)?)?), row as u32))).collect();
            entries.par_sort_unstable();
            Rc::new(entries.into_iter().map(|(key, row)| [key.into(), row.into()]).collect())
        };
        was_asked.replace(true).then(|| index.get_or_init(build).clone())
    }
}
