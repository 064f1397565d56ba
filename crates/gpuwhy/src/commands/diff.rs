//! `gpuwhy diff`: what changed between two runs, and a gate for CI.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use gpuwhy_analysis::diff::{Diff, Verdict};
use gpuwhy_engine::comparison::compare;
use gpuwhy_engine::note::Answer;

use crate::ask::{Page, open_runs};
use crate::input::Filters;
use crate::render::diff::{Group, Layout};
use crate::{progress, render};

/// Compare two runs: what changed, why, and whether it is more than noise
#[derive(clap::Args)]
#[command(after_help = "With a limit, the exit status is 0 without a regression, 1 with one, and 3 if that \
    cannot be told.\n\nExamples:\n  gpuwhy diff main.gpuwhy branch.gpuwhy\n  gpuwhy diff train.gpuwhy --step 20 --step 21\n  \
    gpuwhy diff --before main*.gpuwhy --after branch*.gpuwhy --fail-above 3% --format markdown")]
pub struct Args {
    /// A profile, or a folder of a job's ranks or of repeated runs
    #[arg(value_name = "BEFORE", required_unless_present = "before", conflicts_with = "before")]
    first: Option<PathBuf>,
    /// The same, after the change. Without it, give --step or --range twice to compare two parts of one run
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// In place of BEFORE: several runs, whose scatter shows the noise
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,
    /// In place of AFTER
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,
    /// Fail if AFTER is slower by more than this, such as 3%
    #[arg(long, value_name = "PERCENT", value_parser = crate::input::parse_percent)]
    fail_above: Option<f64>,
    /// Fail if the peak of device memory rose by more than this
    #[arg(long, value_name = "PERCENT", value_parser = crate::input::parse_percent)]
    fail_memory_above: Option<f64>,
    /// Show only this table
    #[arg(long, value_enum, value_name = "GROUP")]
    by: Option<Group>,
    /// The rows of each table, before the rest is summed up in one; 0 for all [default: 5, or 50 with --by]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The form of the output
    #[arg(short, long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    /// The table that --by names, or else the kernels
    Csv,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
}

fn compared(args: &Args) -> Result<(Answer<Diff>, Layout)> {
    let [before, after] = args.filters.pair()?;
    let runs = match &args.second {
        _ if !args.before.is_empty() => [&args.before[..], &args.after],
        Some(_) => [args.first.as_slice(), args.second.as_slice()],
        None => {
            ensure!(before != after, "name a second run, or two parts of this one, as with --step 20 --step 21");
            [args.first.as_slice(); 2]
        }
    };
    let mut answer = progress::with_bar(|progress| compare(runs, [&before, &after], args.fail_above, progress))?;
    args.fail_memory_above.into_iter().for_each(|limit| answer.value.gate_memory(limit));
    let diff = &answer.value;
    ensure!(
        args.by != Some(Group::Operator) || !diff.parts.operators.is_empty(),
        "--by operator needs operators on both sides; `gpuwhy run` records PyTorch's, as does torch.profiler"
    );
    for (group, parts, what, option) in [
        (Group::Module, &diff.parts.modules, "module", "with_stack"),
        (Group::Shape, &diff.parts.shapes, "shape", "record_shapes"),
    ] {
        let remedy = format!("`gpuwhy run` records PyTorch's, and so does torch.profiler with {option}=True");
        ensure!(args.by != Some(group) || !parts.is_empty(), "--by {what} needs {what}s on both sides; {remedy}");
    }
    let rows = match args.limit {
        Some(0) => usize::MAX,
        limit => limit.unwrap_or(if args.by.is_some() { 50 } else { 5 }),
    };
    Ok((answer, Layout { only: args.by, rows }))
}

pub fn answer(args: &Args) -> Result<Page> {
    open_runs::stamp(args.first.iter().chain(&args.second).chain(&args.before).chain(&args.after))?;
    let (answer, layout) = compared(args)?;
    Page::new(render::diff::page(&answer.value, layout), &answer)
}

pub fn run(args: &Args) -> Result<()> {
    let (answer, layout) = compared(args)?;
    let diff = &answer.value;
    if matches!(args.format, Format::Json | Format::Csv) {
        render::say_notes(&answer.notes);
    }
    let shown = render::to_stdout(|out| match args.format {
        Format::Json => render::write_json(out, &answer),
        Format::Csv => render::diff::csv(out, diff, args.by.unwrap_or(Group::Kernel)),
        Format::Markdown => Ok(out.write_all(render::diff::markdown(diff, layout).as_bytes())?),
        Format::Table => Ok(out.write_all(render::diff::page(diff, layout).as_bytes())?),
    });
    // The verdict holds even where a reader such as `head` has gone away.
    let Some(gate) = diff
        .gates()
        .filter(|gate| gate.verdict != Verdict::Pass)
        .min_by_key(|gate| gate.verdict != Verdict::Regression)
    else {
        return shown;
    };
    if args.format != Format::Table {
        render::say(&gate.message);
    }
    std::process::exit(if gate.verdict == Verdict::Regression { 1 } else { 3 })
}
