//! A trace's events as flat tables, for SQL and for Parquet.
//!
//! A table stores nothing: it names rows of the trace, and each column is a function of a row's index.

mod errors;
mod facts;
mod gpu;
mod host;
mod paged;
mod stacks;

use std::sync::Arc;

use gpuwhy_analysis::index::long_events::NeedsWhole;
use gpuwhy_trace::Trace;
use gpuwhy_trace::format::Text;

use self::paged::Paged;
use crate::OpenTrace;
use crate::column::{Column, Unit};
use crate::piece::Shelf;
use crate::relation::{Cell, ColumnSet, Relation};

pub static TABLES: &[&EventTable] = &[
    &gpu::KERNELS,
    &gpu::COPIES,
    &gpu::MEMSETS,
    &gpu::GRAPHS,
    &gpu::WORK,
    &host::CALLS,
    &host::SPANS,
    &host::SYNCS,
    &host::ALLOCATIONS,
    &host::SAMPLES,
    &stacks::FRAMES,
    &stacks::CPU_SAMPLES,
    &stacks::GAP_SAMPLES,
    &errors::ERRORS,
    &facts::PROCESSES,
    &facts::DEVICES,
    &facts::DIAGNOSTICS,
];

type RowFn<T> = fn(&OpenTrace, usize) -> T;

pub struct EventTable {
    pub name: &'static str,
    pub about: &'static str,
    /// Other tables hold the same rows, so an export leaves it out.
    pub is_redundant: bool,
    indexes: fn(&Trace) -> usize,
    /// Set where a long run does not hold these rows in memory.
    shelf: Option<Shelf>,
    /// Whether an index is a row of this table that the filters select. Kernels and copies share their indexes.
    has: RowFn<bool>,
    /// A row's start and end. Rows are in order of start.
    times_ns: Option<RowFn<(i64, i64)>>,
    column_groups: &'static [&'static [EventColumn]],
}

impl EventTable {
    const PLAIN: EventTable = EventTable {
        name: "",
        about: "",
        is_redundant: false,
        indexes: |_| 0,
        shelf: None,
        has: |_, _| true,
        times_ns: None,
        column_groups: &[],
    };

    pub(crate) fn columns(&self) -> impl Iterator<Item = &'static EventColumn> + use<> {
        self.column_groups.iter().copied().flatten()
    }

    pub(crate) fn open(
        &'static self,
        trace: &Arc<OpenTrace>,
        wanted: ColumnSet,
    ) -> Result<Box<dyn Relation>, NeedsWhole> {
        Ok(match self.shelf.zip(trace.scope().long.clone()) {
            Some((shelf, long)) => Box::new(Paged::new(trace.clone(), long, self, shelf, wanted)?),
            None => Box::new(Events::new(trace.clone(), self)),
        })
    }
}

pub(crate) struct EventColumn {
    pub column: Column<'static>,
    values: Values,
}

type TextFn = fn(&OpenTrace, usize) -> Option<&str>;

#[derive(Clone, Copy)]
enum Values {
    Integer(RowFn<Option<i64>>),
    Real(RowFn<f64>),
    Text(TextFn),
    /// Text that the trace does not hold as it is.
    Formatted(RowFn<Option<String>>),
}

/// One table of one trace.
pub(crate) struct Events {
    trace: Arc<OpenTrace>,
    table: &'static EventTable,
    values: Vec<Values>,
}

impl Events {
    pub fn new(trace: Arc<OpenTrace>, table: &'static EventTable) -> Self {
        Events { trace, table, values: table.columns().map(|column| column.values).collect() }
    }
}

impl Relation for Events {
    fn indexes(&self) -> usize {
        (self.table.indexes)(&self.trace)
    }

    fn has(&self, index: usize) -> bool {
        (self.table.has)(&self.trace, index)
    }

    fn cell(&self, index: usize, column: usize) -> Option<Cell<'_>> {
        Some(match self.values[column] {
            Values::Integer(value) => Cell::Integer(value(&self.trace, index)?),
            Values::Real(value) => Cell::Real(value(&self.trace, index)),
            Values::Text(value) => Cell::Text(value(&self.trace, index)?.into()),
            Values::Formatted(value) => Cell::Text(value(&self.trace, index)?.into()),
        })
    }

    fn times_ns(&self, index: usize) -> Option<(i64, i64)> {
        self.table.times_ns.map(|times_ns| times_ns(&self.trace, index))
    }
}

const fn quantity(name: &'static str, unit: Unit, about: &'static str, value: RowFn<Option<i64>>) -> EventColumn {
    EventColumn { column: Column::new(name, unit, about), values: Values::Integer(value) }
}

const fn integer(name: &'static str, about: &'static str, value: RowFn<Option<i64>>) -> EventColumn {
    quantity(name, Unit::Integer, about, value)
}

const fn text(name: &'static str, about: &'static str, value: TextFn) -> EventColumn {
    EventColumn { column: Column::new(name, Unit::Text, about), values: Values::Text(value) }
}

fn small(value: Option<u32>) -> Option<i64> {
    value.map(i64::from)
}

/// Neither SQLite nor Spark has unsigned integers, so the rare id above 2^63 shows as negative.
fn large(value: Option<u64>) -> Option<i64> {
    value.map(u64::cast_signed)
}

fn index(index: usize) -> Option<i64> {
    Some(index as i64)
}

fn stored(trace: &Trace, text: Text) -> Option<&str> {
    trace.texts.get(text)
}

fn known(label: &'static str) -> Option<&'static str> {
    (!matches!(label, "unknown" | "none")).then_some(label)
}

/// The columns of what has a start and a duration.
macro_rules! time_columns {
    ($events:ident) => {
        &[
            quantity("start_ns", Unit::Moment, "From the trace's start", |trace, at| {
                Some(trace.$events.as_slice()[at].start_ns)
            }),
            quantity("duration_ns", Unit::Duration, "From its start to its end", |trace, at| {
                Some(trace.$events.as_slice()[at].duration_ns)
            }),
            quantity("end_ns", Unit::Moment, "From the trace's start", |trace, at| {
                Some(trace.$events.as_slice()[at].end_ns())
            }),
        ]
    };
}

/// The columns that say which process a row belongs to.
macro_rules! process_columns {
    (|$trace:ident, $at:ident| $process:expr) => {
        &[
            integer("process_id", "Its row in `processes`", |$trace, $at| index($process.index())),
            integer("rank", "Its process's rank in a job", |$trace, $at| small($trace.processes[$process].rank)),
            integer("pid", "Its process's id on its host", |$trace, $at| small($trace.processes[$process].pid)),
        ]
    };
}
use {process_columns, time_columns};
