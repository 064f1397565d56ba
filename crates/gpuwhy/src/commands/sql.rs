//! `gpuwhy sql`: a query over a trace's tables.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gpuwhy_analysis::index::filter::Filter;
use gpuwhy_engine::column::{Column, Row, Unit};
use gpuwhy_engine::relation::sql_tables;
use gpuwhy_engine::rows::Rows;
use gpuwhy_engine::sql::Database;
use gpuwhy_engine::{Session, columns};

use crate::ask::{Asker, RowReader};
use crate::input::Filters;
use crate::progress;
use crate::render::{self, Format, RowOptions};

/// Query a trace in SQLite's SQL
#[derive(clap::Args)]
#[command(
    override_usage = "gpuwhy sql [OPTIONS] <FILE>... <QUERY>\n       gpuwhy sql --schema",
    after_help = "Example:\n  gpuwhy sql train.gpuwhy 'SELECT name, sum(duration_ns) FROM kernels GROUP BY 1 ORDER BY 2 DESC'"
)]
pub struct Args {
    /// Profiles or folders of them, and then the query
    #[arg(value_name = "FILE… QUERY", required_unless_present = "schema")]
    words: Vec<OsString>,
    /// List the tables and their columns
    #[arg(long)]
    schema: bool,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    filters: Filters,
}

fn question(args: &Args) -> Result<(Vec<PathBuf>, Cow<'_, str>)> {
    match &args.words[..] {
        [files @ .., sql] if !files.is_empty() && !Path::new(sql).exists() => {
            Ok((files.iter().map(PathBuf::from).collect(), sql.to_string_lossy()))
        }
        _ => bail!("give one or more files and then a query, as in: gpuwhy sql FILE 'SELECT count(*) FROM kernels'"),
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.rows.check()?;
    if args.schema {
        return print_schema(&args.rows);
    }
    let ((files, sql), filter) = (question(args)?, args.filters.filter()?);
    progress::with_bar(|progress| {
        let database = Database::new(Session::new(files, filter.clone(), progress))?;
        read_result(&database, &sql, &mut |rows| args.rows.print(rows, &filter))
    })
}

pub fn answer(args: &Args, asker: &Asker, read: RowReader) -> Result<()> {
    if args.schema {
        return read(schema());
    }
    let (files, sql) = question(args)?;
    let database = Database::new(asker.session(&files, args.filters.filter()?)?)?;
    database.stop_when(asker.is_cancelled.clone());
    read_result(&database, &sql, read)
}

fn read_result(database: &Database, sql: &str, read: RowReader) -> Result<()> {
    let mut query = database.prepare(sql)?;
    let names = query.column_names();
    // With no unit, a table shows each value exactly.
    let columns = Vec::from_iter(names.iter().map(|name| Column::new(name, Unit::Text, "").null_as("NULL")));
    let mut rows = query.rows()?;
    // Sorting and grouping happen before the first row, while the bar still shows.
    let first = rows.next().transpose()?;
    let mut failure = None;
    let rest = rows.map_while(|row| row.map_err(|error| failure = Some(error)).ok());
    let cells = Box::new(first.into_iter().chain(rest));
    read(Rows { shown: columns.clone(), columns, cells, notes: database.notes(), detail: None })?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}

struct SchemaRow {
    table: String,
    column: &'static str,
    r#type: &'static str,
    about: &'static str,
    unit: Option<&'static str>,
}

columns!(SchemaRow {
    /// Its name in SQL
    table: Text,
    /// Its name
    column: Text,
    /// SQLite's
    r#type: Text,
    /// What it holds
    about: Text,
    /// Such as `ns`; null for a count or text
    unit: Text,
});

fn schema() -> Rows<'static> {
    let rows = sql_tables().flat_map(|table| {
        table.columns().into_iter().map(move |Column { name, unit, about, .. }| SchemaRow {
            table: table.name(),
            column: name,
            r#type: unit.stored_as().in_sql(),
            about,
            unit: unit.symbol(),
        })
    });
    Rows::new(rows, |_| SchemaRow::columns())
}

fn print_schema(options: &RowOptions) -> Result<()> {
    if options.format != Format::Table {
        return options.print(schema(), &Filter::default());
    }
    render::to_stdout(|out| {
        for table in sql_tables() {
            writeln!(out, "{}: {}.", table.name(), table.about())?;
            for Column { name, unit, about, .. } in table.columns() {
                writeln!(out, "  {name:23} {:9}{about}", unit.stored_as().in_sql())?;
            }
            writeln!(out)?;
        }
        Ok(writeln!(out, "A value that was not recorded is NULL.")?)
    })
}
