//! The tables that SQL and Parquet see: the trace's [`events`](crate::events), and every table of the registry.
//!
//! Both kinds are read as a [`Relation`], a cell at a time. Events are read in place, and a computed table is [`Stored`].

use std::borrow::Cow;

use anyhow::Result;

use crate::column::Column;
use crate::events::{self, EventTable};
use crate::note::Note;
use crate::stored::Stored;
use crate::tables::{self, Parameters, Table};
use crate::{Clocks, Session};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
}

/// A bit for each of a table's columns, as SQLite gives them. The last stands for all further ones.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ColumnSet(pub u64);

impl ColumnSet {
    pub const ALL: ColumnSet = ColumnSet(u64::MAX);

    pub fn has(self, column: usize) -> bool {
        self.with(column) == self
    }

    pub fn with(self, column: usize) -> Self {
        ColumnSet(self.0 | 1 << column.min(63))
    }
}

pub trait Relation: Send + Sync {
    /// Rows have indexes below this, but not every such index is a row.
    fn indexes(&self) -> usize;

    fn has(&self, _index: usize) -> bool {
        true
    }

    fn cell(&self, index: usize, column: usize) -> Option<Cell<'_>>;

    /// A row's start and end, where rows are in order of start.
    fn times_ns(&self, _index: usize) -> Option<(i64, i64)> {
        None
    }
}

#[derive(Clone, Copy)]
pub enum SqlTable {
    Events(&'static EventTable),
    Computed(&'static Table),
}

pub fn sql_tables() -> impl Iterator<Item = SqlTable> {
    let events = events::TABLES.iter().map(|table| SqlTable::Events(table));
    events.chain(tables::TABLES.iter().map(|table| SqlTable::Computed(table)))
}

impl SqlTable {
    pub fn name(self) -> String {
        let table = match self {
            SqlTable::Events(table) => return table.name.to_owned(),
            SqlTable::Computed(table) => table,
        };
        let name = table.name.replace('-', "_");
        match table.by {
            Some(group) => format!("{name}_by_{group}"),
            None if events::TABLES.iter().any(|taken| taken.name == name) => format!("stats_{name}"),
            None => name,
        }
    }

    pub fn about(self) -> &'static str {
        match self {
            SqlTable::Events(table) => table.about,
            SqlTable::Computed(table) => table.about,
        }
    }

    pub fn columns(self) -> Vec<Column<'static>> {
        match self {
            SqlTable::Events(table) => table.columns().map(|it| it.column).collect(),
            SqlTable::Computed(table) => (table.columns)(),
        }
    }

    /// Whether it has a row for each event of other tables, so that an export can do without it.
    pub fn is_redundant(self) -> bool {
        match self {
            SqlTable::Events(table) => table.is_redundant,
            SqlTable::Computed(table) => table.repeats_events,
        }
    }

    /// Only the `wanted` columns may then be read.
    pub fn open(self, session: &Session, wanted: ColumnSet) -> Result<(Box<dyn Relation>, Vec<Note>)> {
        match self {
            SqlTable::Events(table) => {
                session.with_trace(Clocks::AsRecorded, |trace, warnings| Ok((table.open(trace, wanted)?, warnings)))
            }
            SqlTable::Computed(table) => {
                let rows = session.table(table, &Parameters::default())?;
                Ok((Box::new(Stored::new(&rows.columns, wanted, rows.cells)), rows.notes))
            }
        }
    }
}
