//! The registry: every table of `gpuwhy stats`, each declared once in a file of its own.
//!
//! The command line, JSON, CSV, SQL, Parquet, the viewer and docs/columns.md all read [`TABLES`].

mod api;
mod api_trace;
mod by_piece;
mod collective_trace;
mod collectives;
mod common;
mod copies;
pub mod copy_classes;
pub mod counters;
mod cpu;
mod critical_path;
mod engines;
mod findings;
pub mod gpu_metrics;
mod idle;
mod kernels;
mod launches;
pub mod memory;
pub mod modules;
pub mod operators;
mod overlap;
mod range_trace;
mod ranges;
mod ranks;
mod regions;
mod source;
mod steps;
mod summary;
mod trace;
mod transfers;

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::ranks::Job;

use crate::Clocks;
use crate::column::Column;
use crate::rows::Rows;

inventory::collect!(Table);

/// By name, with each table before its other groupings.
pub static TABLES: LazyLock<Vec<&'static Table>> = LazyLock::new(|| {
    let mut tables = Vec::from_iter(inventory::iter::<Table>);
    tables.sort_by_key(|table| (table.name, table.by));
    tables
});

pub struct Table {
    pub name: &'static str,
    /// What `--by` has to say, for another grouping of the table with that name.
    pub by: Option<&'static str>,
    pub about: &'static str,
    /// Nsight Systems' names for it.
    pub aliases: &'static [&'static str],
    pub parameters: &'static [Parameter],
    /// It has a row for each event of a table in [`crate::events`].
    pub repeats_events: bool,
    pub columns: fn() -> Vec<Column<'static>>,
    pub(crate) source: Source,
}

pub(crate) enum Source {
    Trace(Clocks, for<'a> fn(&'a Scope<'a>, &Parameters) -> Result<Rows<'a>>),
    /// The digests of all ranks, which need not fit in memory as traces.
    Job(for<'a> fn(&'a Job, &Parameters) -> Rows<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Interval,
    Kernel,
    Sass,
}

#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub interval_ns: Option<i64>,
    pub kernel: Option<String>,
    pub sass: bool,
    /// How many rows a person will be shown. A table may then put the notable ones first, or leave minor ones out.
    pub screen_rows: Option<usize>,
}

impl Parameter {
    pub fn flag(self) -> &'static str {
        match self {
            Parameter::Interval => "--interval",
            Parameter::Kernel => "--kernel",
            Parameter::Sass => "--sass",
        }
    }
}

impl Table {
    const fn new(
        name: &'static str,
        about: &'static str,
        columns: fn() -> Vec<Column<'static>>,
        source: Source,
    ) -> Self {
        Table { name, by: None, about, aliases: &[], parameters: &[], repeats_events: false, columns, source }
    }

    const fn by(self, group: &'static str) -> Self {
        Table { by: Some(group), ..self }
    }

    const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Table { aliases, ..self }
    }

    const fn parameters(self, parameters: &'static [Parameter]) -> Self {
        Table { parameters, ..self }
    }

    const fn repeating_events(self) -> Self {
        Table { repeats_events: true, ..self }
    }

    pub fn find(name: &str, by: Option<&str>) -> Result<&'static Table> {
        let named = |table: &&&Table| table.name == name || table.aliases.contains(&name);
        let Some(plain) = TABLES.iter().find(named) else {
            let names = Vec::from_iter(TABLES.iter().filter(|table| table.by.is_none()).map(|table| table.name));
            bail!("there is no table {name}; there are {}", names.join(", "));
        };
        match TABLES.iter().find(|table| table.name == plain.name && table.by == by) {
            Some(table) => Ok(table),
            None => bail!("--by groups {}", groupings()),
        }
    }

    /// As it is typed after `gpuwhy stats`.
    pub fn words(&self) -> String {
        self.by.map_or(self.name.to_owned(), |group| format!("{} --by {group}", self.name))
    }

    pub fn needs_aligned_clocks(&self) -> bool {
        matches!(self.source, Source::Trace(Clocks::Aligned, _))
    }

    pub(crate) fn check(&self, given: &Parameters) -> Result<()> {
        let Parameters { interval_ns, kernel, sass, screen_rows: _ } = given;
        ensure!(interval_ns.is_none_or(|interval_ns| interval_ns > 0), "--interval takes a time above 0");
        let all = [
            (Parameter::Interval, interval_ns.is_some()),
            (Parameter::Kernel, kernel.is_some()),
            (Parameter::Sass, *sass),
        ];
        if let Some((parameter, _)) = all.into_iter().find(|(it, is_given)| *is_given && !self.parameters.contains(it))
        {
            let takers = TABLES.iter().filter(|table| table.parameters.contains(&parameter));
            let takers = Vec::from_iter(takers.map(|table| format!("`gpuwhy stats {}`", table.words())));
            bail!("{} goes with {}", parameter.flag(), either(&takers));
        }
        Ok(())
    }
}

/// `kernels by family or library; api by source`.
pub fn groupings() -> String {
    let of_table = |alike: &[&Table]| {
        let groups = Vec::from_iter(alike.iter().filter_map(|table| table.by.map(str::to_owned)));
        (!groups.is_empty()).then(|| format!("{} by {}", alike[0].name, either(&groups)))
    };
    Vec::from_iter(TABLES.chunk_by(|a, b| a.name == b.name).filter_map(of_table)).join("; ")
}

fn either(choices: &[String]) -> String {
    match choices {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => choices.concat(),
    }
}
