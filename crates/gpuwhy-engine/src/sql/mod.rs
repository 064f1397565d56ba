//! SQL over a session: SQLite's engine, with each of [`sql_tables`] as a virtual table.
//!
//! A table is computed only when a query names it.

mod lookup;
mod virtual_table;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};
use serde_json::Value;

use self::lookup::Source;
use crate::note::{self, Note};
use crate::relation::{SqlTable, sql_tables};
use crate::{Clocks, Session};

#[derive(Debug, thiserror::Error)]
#[error("the query failed: {0}")]
pub struct QueryError(String);

impl From<rusqlite::Error> for QueryError {
    fn from(error: rusqlite::Error) -> Self {
        let cause = match error {
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            rusqlite::Error::MultipleStatement => "give one statement at a time".to_owned(),
            other => other.to_string(),
        };
        QueryError(if cause.starts_with("no such table") {
            format!("{cause}; there are {}", sql_tables().map(SqlTable::name).collect::<Vec<_>>().join(", "))
        } else if cause.starts_with("no such column") {
            format!("{cause}; `gpuwhy sql --schema` lists the columns")
        } else {
            cause
        })
    }
}

pub struct Database {
    connection: Connection,
    session: Arc<Session>,
    sources: Vec<Rc<Source>>,
    notes: RefCell<Vec<Note>>,
}

impl Database {
    pub fn new(session: impl Into<Arc<Session>>) -> Result<Self, QueryError> {
        let connection = Connection::open_in_memory()?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        // SQLite would take a mistyped "column" for a string, and answer with it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        let sources = Vec::from_iter(sql_tables().map(Source::new).map(Rc::new));
        sources.iter().try_for_each(|source| virtual_table::register(&connection, source.clone()))?;
        Ok(Database { connection, session: session.into(), sources, notes: RefCell::default() })
    }

    /// Makes a running query fail soon after `is_cancelled` is set.
    pub fn stop_when(&self, is_cancelled: Arc<AtomicBool>) {
        const INSTRUCTIONS_BETWEEN_LOOKS: i32 = 10_000;
        self.connection.progress_handler(INSTRUCTIONS_BETWEEN_LOOKS, Some(move || is_cancelled.load(Relaxed)));
    }

    /// A mistake in the query shows before any file is read.
    pub fn prepare(&self, sql: &str) -> anyhow::Result<Query<'_>> {
        self.compile(sql)?;
        let named = Vec::from_iter(self.sources.iter().filter(|source| source.is_named.get()));
        if named.is_empty() {
            // A file that cannot be read is an error whatever the query.
            self.session.with_trace(Clocks::AsRecorded, |_, _| Ok(()))?;
        }
        for source in named.into_iter().filter(|source| source.opened().is_none()) {
            let (relation, notes) = source.table.open(&self.session, source.used.get())?;
            source.relation.replace(Some((relation.into(), source.used.get())));
            note::add_new(&mut self.notes.borrow_mut(), &notes);
        }
        self.session.progress.begin("Running the query", 0);
        // The order of a join depends on the tables' sizes, which are known only now.
        Ok(Query(self.compile(sql)?))
    }

    fn compile(&self, sql: &str) -> Result<Statement<'_>, QueryError> {
        let statement = self.connection.prepare(sql)?;
        if statement.column_count() == 0 || !statement.readonly() {
            return Err(QueryError("only a statement that returns rows, such as SELECT, can be run".to_owned()));
        }
        Ok(statement)
    }

    /// Those of every table that has been queried.
    pub fn notes(&self) -> Vec<Note> {
        self.notes.borrow().clone()
    }
}

pub struct Query<'a>(Statement<'a>);

impl Query<'_> {
    /// A name that comes again gets a number, as in `name:2`, since JSON's keys must differ.
    pub fn column_names(&self) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for name in self.0.column_names() {
            let mut choices = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}:{number}")));
            names.extend(choices.find(|choice| !names.contains(choice)));
        }
        names
    }

    pub fn rows(&mut self) -> Result<impl Iterator<Item = Result<Vec<Value>, QueryError>>, QueryError> {
        let columns = 0..self.0.column_count();
        let rows = self.0.query_map([], move |row| columns.clone().map(|at| row.get_ref(at).map(json)).collect())?;
        Ok(rows.map(|row| Ok(row?)))
    }
}

fn json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
    }
}
