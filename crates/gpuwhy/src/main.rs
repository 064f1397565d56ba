//! The `gpuwhy` command. It launches programs and renders results; `gpuwhy-engine` decides what they are.

mod ask;
mod commands;
mod input;
mod isolated;
mod launch;
mod nsight_spelling;
mod output;
mod progress;
mod render;
mod sampler;
mod signals;
mod viewer;
mod watch;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Bad usage, or input that cannot be read.
const EXIT_USAGE: u8 = 2;

/// A GPU profiler that says why a program is slow.
#[derive(Parser)]
#[command(name = "gpuwhy", version, after_help = "Start with:\n  gpuwhy run -- python train.py")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(visible_alias = "profile")]
    Run(commands::run::Args),
    /// Start recording in a run that is paused
    Start(commands::control::Args),
    /// Pause a run's recording; its program runs on
    Stop(commands::control::Args),
    Watch(commands::watch::Args),
    Snapshot(commands::snapshot::Args),
    Kernel(commands::kernel::Args),
    #[command(name = commands::kernel::CHECK_COMMAND, hide = true)]
    CheckMetrics(commands::kernel::Args),
    Check(commands::check::Args),
    Debug(commands::debug::Args),
    Report(commands::report::Args),
    View(commands::view::Args),
    Stats(commands::stats::Args),
    Whatif(commands::whatif::Args),
    Diff(commands::diff::Args),
    Scaling(commands::scaling::Args),
    Roofline(commands::roofline::Args),
    Occupancy(commands::occupancy::Args),
    Sql(commands::sql::Args),
    Convert(commands::convert::Args),
    Export(commands::export::Args),
    Mcp(ask::mcp::Args),
    #[command(name = "answer", hide = true)]
    AnswerPython,
    #[command(name = ask::recordings::COMMAND, hide = true)]
    KeepRecordings,
    Monitor(commands::monitor::Args),
    #[command(name = sampler::counters::COMMAND, hide = true)]
    SampleCounters(sampler::counters::Args),
    Doctor(commands::doctor::Args),
    #[command(name = launch::calibration::COMMAND, hide = true)]
    Calibrate,
    #[command(name = launch::witness::COMMAND, hide = true)]
    Witness(launch::witness::Args),
    Explain(commands::explain::Args),
    Completions(commands::shell::CompletionsArgs),
    Man(commands::shell::ManArgs),
}

fn main() -> ExitCode {
    let result = match Cli::parse_from(nsight_spelling::normalise(std::env::args_os().collect())).command {
        Command::Run(args) => commands::run::run(&args, None),
        Command::Watch(args) => commands::watch::run(&args),
        Command::Snapshot(args) => commands::snapshot::run(&args),
        Command::Kernel(args) => commands::kernel::run(&args),
        Command::CheckMetrics(args) => commands::kernel::check_metrics(&args),
        Command::Check(args) => commands::check::run(&args),
        Command::Debug(args) => commands::debug::run(&args),
        Command::Start(args) => commands::control::run(&args, true),
        Command::Stop(args) => commands::control::run(&args, false),
        Command::Calibrate => launch::probe::measure(),
        Command::Witness(args) => launch::witness::run(&args),
        Command::Monitor(args) => commands::monitor::run(&args),
        Command::SampleCounters(args) => sampler::counters::run(&args),
        Command::Doctor(args) => commands::doctor::run(&args),
        Command::Report(args) => commands::report::run(&args),
        Command::Whatif(args) => commands::whatif::run(&args),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Scaling(args) => commands::scaling::run(&args),
        Command::View(args) => commands::view::run(&args),
        Command::Stats(args) => commands::stats::run(&args),
        Command::Roofline(args) => commands::roofline::run(&args),
        Command::Occupancy(args) => commands::occupancy::run(&args),
        Command::Sql(args) => commands::sql::run(&args),
        Command::Convert(args) => commands::convert::run(&args),
        Command::Export(args) => commands::export::run(&args),
        Command::Mcp(args) => ask::mcp::serve(&args),
        Command::AnswerPython => ask::python::serve(),
        Command::KeepRecordings => ask::recordings::serve(),
        Command::Explain(args) => commands::explain::run(&args),
        Command::Completions(args) => commands::shell::completions(&args, &Cli::command()),
        Command::Man(args) => commands::shell::man(&args, &Cli::command()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            render::say(format_args!("{error:#}"));
            ExitCode::from(EXIT_USAGE)
        }
    }
}

/// `gpuwhy stats trace FILE | head` is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|io| io.kind() == ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_has_help() {
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{} {}", command.get_name(), argument.get_id());
            }
        }
    }
}
