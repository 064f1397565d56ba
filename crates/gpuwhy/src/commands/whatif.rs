//! `gpuwhy whatif`: the end-to-end effect of a change.

use anyhow::Result;
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::ranks::runs_of;
use gpuwhy_analysis::replay::whatif::{Applied, Change, Target, WhatIf};
use gpuwhy_engine::Session;

use crate::ask::{Asker, Page};
use crate::input::Input;
use crate::render::report::{PerStep, replay_error};
use crate::render::text::printable;
use crate::render::{self, PageFormat};

/// Predict the effect of a faster kernel, range, copy or link
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true).args(["speedup", "remove", "link_speedup"]),
    mut_arg("rank", |arg| arg.help("Make the changes only on these ranks, such as 3 or 0-2,5; the time is still the job's").value_name("RANKS")),
    after_help = "A pattern is a range's name, or part of a kernel's, or a copy's direction such as host_to_device; * stands for \
    anything. Put range:, kernel: or copy: in front to say which.\n\n\
    Example:\n  gpuwhy whatif train.gpuwhy --speedup 'SoftMax=2' --remove 'load batch'")]
pub struct Args {
    /// Make what matches this many times as fast; may be repeated
    #[arg(long, value_name = "PATTERN=FACTOR", value_parser = parse_speedup)]
    speedup: Vec<Change>,
    /// Take out what matches; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    remove: Vec<String>,
    /// Make every collective's transfer this many times as fast; its waiting follows
    #[arg(long, value_name = "FACTOR", value_parser = parse_factor)]
    link_speedup: Option<f64>,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t)]
    format: PageFormat,
    #[command(flatten)]
    input: Input,
}

fn parse_factor(text: &str) -> Result<f64, String> {
    let factor = text.trim_end_matches('x').parse().ok().filter(|factor| (0.001..=1e6).contains(factor));
    factor.ok_or("expected a factor from 0.001 to 1000000, such as 2 for twice as fast".to_owned())
}

fn parse_speedup(text: &str) -> Result<Change, String> {
    let parsed = text.rsplit_once('=').and_then(|(pattern, factor)| Some((pattern, parse_factor(factor).ok()?)));
    let valid = parsed.filter(|(pattern, _)| !pattern.is_empty());
    let change =
        valid.map(|(pattern, factor)| Change { target: Target::Pattern(pattern.to_owned()), speedup: Some(factor) });
    change.ok_or("expected a pattern and a factor from 0.001 to 1000000, such as gemm=2 for twice as fast".to_owned())
}

fn changes(args: &Args) -> Vec<Change> {
    let removals = args.remove.iter().map(|pattern| Change { target: Target::Pattern(pattern.clone()), speedup: None });
    let links = args.link_speedup.map(|factor| Change { target: Target::Links, speedup: Some(factor) });
    args.speedup.iter().cloned().chain(removals).chain(links).collect()
}

pub fn answer(args: &Args, asker: &Asker) -> Result<Page> {
    let (filter, ranks) = args.input.filters.apart_from_ranks()?;
    let result = asker.session(&args.input.files, filter)?.what_if(&changes(args), &ranks)?;
    Ok(Page::new(page(&result.value), &result)?.noting(&result.notes))
}

pub fn run(args: &Args) -> Result<()> {
    let (filter, ranks) = args.input.filters.apart_from_ranks()?;
    let result = crate::progress::with_bar(|progress| {
        Session::new(args.input.files.clone(), filter, progress).what_if(&changes(args), &ranks)
    })?;
    render::to_stdout(|out| match args.format {
        PageFormat::Json => render::write_json(out, &result),
        PageFormat::Table => Ok(out.write_all(page(&result.value).as_bytes())?),
    })?;
    render::say_notes(&result.notes);
    Ok(())
}

fn page(result: &WhatIf) -> String {
    let per_step = PerStep::of(result.steps.as_ref());
    let mut page = String::new();
    for change in &result.changes {
        let how = change.speedup.map_or("removed".to_owned(), |speedup| format!("{speedup}× as fast"));
        let (count, time) =
            (units::number(change.count as u64), per_step.time(change.gpu_ns / change.gpus.max(1) as i64));
        let (what, measure) = match change.kind {
            "link" => ("every transfer".to_owned(), "in collectives"),
            kind => (format!("{kind} \"{}\"", printable(&change.pattern)), "on the GPU"),
        };
        let ranks = match result.ranks.as_slice() {
            [] => String::new(),
            [only] => format!(" on rank {only}"),
            some => format!(" on ranks {}", runs_of(some)),
        };
        let each = if change.gpus > 1 { format!(" on each of {} GPUs", change.gpus) } else { String::new() };
        page +=
            &format!("Change     {what} {how}{ranks} ({count} {measure}, taking {time}{}{each})\n", per_step.unit());
    }
    let (before, after) = (per_step.time(result.baseline_ns), per_step.time(result.predicted_ns));
    let verb = if result.saving_ns < 0 { "costs" } else { "saves" };
    let effect = format!("{verb} {} ({:.1}%)", per_step.time(result.saving_ns.abs()), result.saving_percent.abs());
    page += &format!("Predicted  {before} → {after}{}, untraced: {effect}\n", per_step.unit());
    let taken_off_ns =
        |it: &Applied| it.gpu_ns as f64 / it.gpus.max(1) as f64 * (1.0 - it.speedup.map_or(0.0, f64::recip));
    let taken_off_ns = result.changes.iter().map(taken_off_ns).sum::<f64>() as i64;
    if result.saving_ns * 2 < taken_off_ns && taken_off_ns > 0 {
        let time = per_step.time(taken_off_ns);
        page += &format!("           That work gets {time} shorter, but most of it is off the critical path.\n");
    }
    page + &format!("Trust      {}\n", replay_error(&result.replay))
}
