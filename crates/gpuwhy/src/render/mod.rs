//! Shows results as a table, JSON or CSV. Text from a trace stays text in all three.

pub mod columns;
mod data;
pub mod diff;
pub mod errors;
pub mod figures;
mod page;
pub mod report;
pub mod roofline;
pub mod table;
pub mod text;

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;

pub use data::{write_csv, write_json, write_json_rows};
pub use table::Column;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "column")]
    Table,
    Json,
    Csv,
}

/// For results that are not one table.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum PageFormat {
    #[default]
    Table,
    Json,
}

/// How to show a list of rows.
#[derive(clap::Args)]
pub struct RowOptions {
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t)]
    pub format: Format,

    /// Show at most this many rows; 0 for all [default: 50 in a table, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Show kernels' whole names in tables
    #[arg(long)]
    full_names: bool,
}

pub const DEFAULT_TABLE_ROWS: usize = 50;
/// Where text is wrapped that goes to a file or a pipe.
pub const PLAIN_WIDTH: usize = 110;

impl RowOptions {
    pub fn limit_or(&self, default: usize) -> usize {
        self.limit.map_or(default, |limit| if limit == 0 { usize::MAX } else { limit })
    }

    /// Above a table; beside JSON or CSV, on stderr.
    pub fn print_verdict(&self, verdict: &[String]) -> Result<()> {
        if self.format != Format::Table || verdict.is_empty() {
            verdict.iter().for_each(say);
            return Ok(());
        }
        let mut page = page::Page::new(terminal_width(io::stdout()), false);
        verdict.iter().for_each(|sentence| page.unlabelled(sentence));
        to_stdout(|out| Ok(writeln!(out, "{}", page.text)?))
    }

    /// A table shows `columns`; JSON and CSV hold every field. `T::default()` gives an empty CSV its header.
    pub fn print<T: Serialize + Default>(&self, rows: impl IntoIterator<Item = T>, columns: &[Column]) -> Result<()> {
        self.print_like(&T::default(), rows, columns)
    }

    /// For rows whose keys are known only at run time: `template` has them.
    pub fn print_like<T: Serialize>(
        &self,
        template: &T,
        rows: impl IntoIterator<Item = T>,
        columns: &[Column],
    ) -> Result<()> {
        let default_limit = if self.format == Format::Table { DEFAULT_TABLE_ROWS } else { usize::MAX };
        let limit = self.limit_or(default_limit);
        let mut rows = rows.into_iter();
        let shown = rows.by_ref().take(limit);
        to_stdout(|out| match self.format {
            Format::Json => write_json_rows(out, shown),
            Format::Csv => write_csv(out, template, shown),
            Format::Table => {
                let columns: Vec<_> = columns.iter().map(|column| column.with_full_names(self.full_names)).collect();
                let width = if self.full_names { None } else { terminal_width(io::stdout()) };
                Ok(out.write_all(table::table(shown, &columns, width)?.as_bytes())?)
            }
        })?;
        if self.limit.is_none() && rows.next().is_some() {
            say(format_args!("these are the first {limit} rows; --limit 0 shows all"));
        }
        Ok(())
    }
}

pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    crate::progress::clear();
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out)?;
    Ok(out.flush()?)
}

/// `None` where the stream is not a terminal.
pub fn terminal_width(stream: impl IsTerminal + std::os::fd::AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0))
}

/// A message on stderr. Unlike `eprintln!`, it does not panic when that is closed.
pub fn say(message: impl std::fmt::Display) {
    crate::progress::clear();
    let lines: Vec<_> = message.to_string().lines().map(|line| text::printable(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "gpuwhy: {}", lines.join("\n"));
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
}

pub fn warn_of(diagnostics: &[gpuwhy_trace::Diagnostic]) {
    diagnostics.iter().for_each(|found| say(format_args!("warning: {}", found.message)));
}
