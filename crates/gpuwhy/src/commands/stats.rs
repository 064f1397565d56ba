//! `gpuwhy stats`: one table of the engine's registry.

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use gpuwhy_engine::tables::{self, Parameters, TABLES, Table};

use crate::ask::{Asker, RowReader};
use crate::input::{Input, parse_time_ns};
use crate::render::{self, RowOptions};

/// Show one table about a trace
#[derive(clap::Args)]
#[command(after_help = "Nsight Systems' report names, such as cuda_gpu_kern_sum, work too.\n\n\
    Example:\n  gpuwhy stats kernels train.gpuwhy --range backward --format csv")]
pub struct Args {
    /// Which table
    #[arg(value_parser = table_names())]
    table: String,
    #[arg(long, value_name = "GROUP", value_parser = groups(), help = format!("Group {}", tables::groupings()))]
    by: Option<String>,
    /// For `transfers` and `memory`: a set of rows for each interval of this length, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = parse_time_ns)]
    interval: Option<i64>,
    /// For `counters` and `source`: only kernels with this in their name, in full detail
    #[arg(short, long, value_name = "NAME")]
    kernel: Option<String>,
    /// For `source`: a row for each instruction
    #[arg(long)]
    sass: bool,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    input: Input,
}

fn table_names() -> PossibleValuesParser {
    let value = |table: &&Table| PossibleValue::new(table.name).aliases(table.aliases).help(table.about);
    TABLES.iter().filter(|table| table.by.is_none()).map(value).into()
}

fn groups() -> PossibleValuesParser {
    std::collections::BTreeSet::from_iter(TABLES.iter().filter_map(|table| table.by)).into()
}

fn question(args: &Args, screen_rows: Option<usize>) -> Result<(&'static Table, Parameters)> {
    let parameters =
        Parameters { interval_ns: args.interval, kernel: args.kernel.clone(), sass: args.sass, screen_rows };
    Ok((Table::find(&args.table, args.by.as_deref())?, parameters))
}

pub fn answer(args: &Args, asker: &Asker, read: RowReader) -> Result<()> {
    let ((table, parameters), session) = (question(args, None)?, asker.open(&args.input)?);
    read(session.table(table, &parameters)?)
}

pub fn run(args: &Args) -> Result<()> {
    args.rows.check()?;
    let (table, parameters) = question(args, args.rows.screen_rows())?;
    args.input.ask(|session| render::stats::print(session.table(table, &parameters)?, session, &args.rows))
}
