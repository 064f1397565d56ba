//! SQLite's side of a table: which conditions it hands down, and a cursor over the rows that are left.

use std::ffi::c_int;
use std::rc::Rc;

use rusqlite::types::{Null, ValueRef};
use rusqlite::vtab::{
    Context, Filters, IndexConstraintOp as Op, IndexInfo, VTab, VTabConnection, VTabCursor, eponymous_only_module,
    sqlite3_vtab, sqlite3_vtab_cursor,
};
use rusqlite::{Connection, Error, Result};

use super::lookup::{Conditions, Scan, Source, text_key};
use crate::column::Type;
use crate::relation::{Cell, ColumnSet, Relation};

pub fn register(connection: &Connection, source: Rc<Source>) -> Result<()> {
    connection.create_module(&*source.table.name(), eponymous_only_module::<Table>(), Some(source))
}

#[repr(C)]
struct Table {
    base: sqlite3_vtab,
    source: Rc<Source>,
}

#[repr(C)]
struct Cursor {
    base: sqlite3_vtab_cursor,
    source: Rc<Source>,
    relation: Rc<dyn Relation>,
    scan: Scan,
    row: Option<usize>,
}

impl Source {
    fn is_start(&self, name: &str) -> bool {
        self.is_ordered() && matches!(name, "start_ns" | "time_ns")
    }
}

// SAFETY: the struct is `repr(C)` and begins with `sqlite3_vtab`, as the trait asks.
unsafe impl VTab<'_> for Table {
    type Aux = Rc<Source>;
    type Cursor = Cursor;

    fn connect(_: &mut VTabConnection, source: Option<&Rc<Source>>, _: &[&[u8]]) -> Result<(String, Self)> {
        let source = source.ok_or(Error::InvalidQuery)?.clone();
        source.is_named.set(true);
        let columns: Vec<_> = source
            .columns
            .iter()
            .map(|column| format!("\"{}\" {}", column.name, column.unit.stored_as().in_sql()))
            .collect();
        Ok((format!("CREATE TABLE x({})", columns.join(", ")), Table { base: sqlite3_vtab::default(), source }))
    }

    /// The plan is text such as `start_ns>,stream=`, which `EXPLAIN QUERY PLAN` shows.
    fn best_index(&self, info: &mut IndexInfo) -> Result<()> {
        self.source.used.set(ColumnSet(self.source.used.get().0 | info.col_used()));
        let column_at = |index: c_int| self.source.columns.get(usize::try_from(index).ok()?);
        let mut rows = self.source.len() as f64;
        let mut plan = Vec::new();
        for (index, constraint) in info.constraints().enumerate().filter(|(_, constraint)| constraint.is_usable()) {
            let Some(column) = column_at(constraint.column()) else { continue };
            let is_time = self.source.is_start(column.name) || (self.source.is_ordered() && column.name == "end_ns");
            let is_exact = column.unit.stored_as() != Type::Real && info.collation(index) == Ok("BINARY");
            let (sign, rows_per_match) = match constraint.operator() {
                Op::SQLITE_INDEX_CONSTRAINT_EQ if is_exact => match column.name {
                    "id" | "call_id" | "correlation" | "start_ns" => ('=', f64::INFINITY),
                    _ => ('=', 4.0),
                },
                Op::SQLITE_INDEX_CONSTRAINT_GT | Op::SQLITE_INDEX_CONSTRAINT_GE if is_time => ('>', 30.0),
                Op::SQLITE_INDEX_CONSTRAINT_LT | Op::SQLITE_INDEX_CONSTRAINT_LE if is_time => ('<', 30.0),
                _ => continue,
            };
            rows /= rows_per_match;
            plan.push((index, format!("{}{sign}", column.name)));
        }
        for ((index, _), argument) in plan.iter().zip(1..) {
            info.constraint_usage(*index).set_argv_index(argument);
        }
        info.set_idx_str(&plan.into_iter().map(|(_, step)| step).collect::<Vec<_>>().join(","));
        info.set_estimated_cost(rows + 1.0);
        info.set_estimated_rows(rows as i64 + 1);
        let is_own_order = info.order_bys().all(|order| {
            !order.is_order_by_desc()
                && column_at(order.column())
                    .is_some_and(|column| self.source.is_start(column.name) || column.name == "id")
        });
        info.set_order_by_consumed(self.source.is_ordered() && is_own_order && info.num_of_order_by() == 1);
        Ok(())
    }

    fn open(&mut self) -> Result<Cursor> {
        Ok(Cursor {
            base: sqlite3_vtab_cursor::default(),
            source: self.source.clone(),
            relation: self.source.opened().ok_or(Error::InvalidQuery)?,
            scan: Scan::default(),
            row: None,
        })
    }
}

impl Cursor {
    /// A value of another type than the column's is left to SQLite, with its rules for converting.
    fn narrow(&self, conditions: &mut Conditions, step: &str, value: ValueRef) -> Option<()> {
        let (name, sign) = step.split_at_checked(step.len().checked_sub(1)?)?;
        let column = self.source.columns.iter().position(|column| column.name == name)?;
        let (low, high) = match (self.source.columns[column].unit.stored_as(), value) {
            // Nothing compares true with null.
            (_, ValueRef::Null) => (i64::MAX, i64::MIN),
            (Type::Integer | Type::Boolean, ValueRef::Integer(number)) => (number, number),
            (Type::Integer | Type::Boolean, ValueRef::Real(number)) => (number.ceil() as i64, number.floor() as i64),
            (Type::Text | Type::Json, ValueRef::Text(text)) => (text_key(text), text_key(text)),
            _ => return None,
        };
        let (from_ns, to_ns) = &mut conditions.start_ns;
        match sign {
            "=" if self.source.is_start(name) => (*from_ns, *to_ns) = (low.max(*from_ns), high.min(*to_ns)),
            "=" => conditions.equal.push((column, low)),
            "<" => *to_ns = high.min(*to_ns),
            _ if self.source.is_start(name) => *from_ns = low.max(*from_ns),
            _ => conditions.earliest_end_ns = conditions.earliest_end_ns.max(Some(low)),
        }
        Some(())
    }
}

// SAFETY: the struct is `repr(C)` and begins with `sqlite3_vtab_cursor`, as the trait asks.
unsafe impl VTabCursor for Cursor {
    fn filter(&mut self, _: c_int, plan: Option<&str>, values: &Filters<'_>) -> Result<()> {
        let mut conditions = Conditions::default();
        for (step, value) in plan.unwrap_or("").split(',').zip(values.iter()) {
            self.narrow(&mut conditions, step, value);
        }
        self.scan = self.source.scan(&*self.relation, conditions);
        self.next()
    }

    fn next(&mut self) -> Result<()> {
        self.row = self.scan.next_row(&*self.relation);
        Ok(())
    }

    fn eof(&self) -> bool {
        self.row.is_none()
    }

    fn column(&self, result: &mut Context, column: c_int) -> Result<()> {
        match self.relation.cell(self.row.ok_or(Error::QueryReturnedNoRows)?, column as usize) {
            None => result.set_result(&Null),
            Some(Cell::Integer(value)) => result.set_result(&value),
            Some(Cell::Real(value)) => result.set_result(&value),
            Some(Cell::Text(text)) => result.set_result(&&*text),
        }
    }

    fn rowid(&self) -> Result<i64> {
        self.row.map(|row| row as i64).ok_or(Error::QueryReturnedNoRows)
    }
}
