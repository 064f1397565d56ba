//! Shows results as a table, JSON or CSV. Text from a trace stays text in all three.

mod data;
pub mod diff;
pub mod errors;
pub mod figures;
pub mod memory;
mod page;
pub mod report;
pub mod roofline;
mod rows;
pub mod stats;
pub mod steps;
pub mod table;
pub mod text;
pub mod watch;

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use gpuwhy_engine::note::{Note, Topic};

pub use data::{write_csv, write_json};
pub use rows::RowOptions;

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

/// Where text is wrapped that goes to a file or a pipe.
pub const PLAIN_WIDTH: usize = 110;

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

pub fn say_notes<'a>(notes: impl IntoIterator<Item = &'a Note>) {
    for Note { topic, message } in notes {
        say(format_args!("{}{message}", if matches!(topic, Topic::Warning(_)) { "warning: " } else { "" }));
    }
}

pub fn warn_of(diagnostics: &[gpuwhy_trace::Diagnostic]) {
    diagnostics.iter().for_each(|found| say(format_args!("warning: {}", found.message)));
}
