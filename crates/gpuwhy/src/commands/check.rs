//! `gpuwhy check`: runs a program with the checker patched into its kernels.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpuwhy_analysis::errors::Suppressions;
use gpuwhy_analysis::report::Report;
use gpuwhy_capture::format::keys::{self, error};
use gpuwhy_capture::protocol::check_settings::{CheckSettings, Tool};
use gpuwhy_capture::protocol::settings::{Settings, Stacks, Tensors};
use gpuwhy_engine::Clocks;
use gpuwhy_trace::{Trace, command_line};
use serde::{Deserialize, Serialize};

use super::{doctor, kernel_filter};
use crate::isolated::{self, Unless};
use crate::launch::saving::Saved;
use crate::launch::session::{self, Obstacle, Plan, Session};
use crate::launch::{cache, child, toolkit};
use crate::render;

const NO_CACHING: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING";
/// For stacks and ranges. The checker's tables are not counted in.
const MEMORY_BYTES: usize = 256 << 20;
/// As much as the last block of a grid can overrun by, with 1,024 threads of four bytes each.
const PADDING_BYTES: u32 = 4096;

/// Find memory errors, NaNs, races and missing synchronisation in a program's GPU code
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuwhy check -- python train.py\n  gpuwhy check --tool racecheck -k reduce -- ./solver\n  \
    gpuwhy check --tool nancheck -- python train.py\n\n\
    Compile with -lineinfo for a kernel's lines, and -g for the host's."
)]
pub struct Args {
    /// What to look for
    #[arg(long, default_value = Tool::NAMES[0], value_parser = Tool::NAMES)]
    tool: String,
    /// With memcheck, also report memory that is never freed
    #[arg(long, value_name = "full|no", num_args = 0..=1, require_equals = true, default_missing_value = "full",
        value_parser = ["full", "no"], hide_possible_values = true)]
    leak_check: Option<String>,
    /// With memcheck, leave this much room after each buffer, so that an overrun does not land in the next [default: 4096]
    #[arg(long, value_name = "BYTES")]
    padding: Option<u32>,
    /// The exit status when errors are found; with 0, the program's own
    #[arg(long, value_name = "STATUS", default_value_t = 1)]
    error_exitcode: u8,
    /// Leave out the errors that this file lists, each as a kind and a pattern
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// Leave PyTorch's caching allocator on: CUDA graphs need it
    #[arg(long)]
    keep_allocator: bool,
    #[command(flatten)]
    filter: kernel_filter::Args,
    /// The recording's name; %p is a process id, %h the host, %q{VAR} a variable [default: after the program]
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,
    /// Replace a recording of that name
    #[arg(short, long)]
    force_overwrite: bool,
    /// Use this libsanitizer-public.so [default: the toolkit's, or pip's]
    #[arg(long, value_name = "PATH")]
    sanitizer: Option<PathBuf>,
    /// Use this ptxas [default: the toolkit's, or pip's]
    #[arg(long, value_name = "PATH")]
    ptxas: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn read_suppressions(path: &Path) -> Result<String> {
    let read = || -> Result<String> {
        let text = std::io::read_to_string(gpuwhy_trace::import::decoded(std::fs::File::open(path)?))?;
        Suppressions::parse(&text).map_err(|cause| anyhow!(cause))?;
        Ok(text)
    };
    read().with_context(|| format!("--suppressions {}", path.display()))
}

impl Args {
    fn settings(&self, tool: Tool) -> Result<Settings> {
        let (finds_leaks, filter) = (self.leak_check.as_deref() == Some("full"), self.filter.filter()?);
        ensure!(!finds_leaks || tool == Tool::Memcheck, "--leak-check goes with --tool memcheck");
        let padding = self.padding.unwrap_or(if tool == Tool::Memcheck { PADDING_BYTES } else { 0 });
        ensure!(padding == 0 || tool == Tool::Memcheck, "--padding goes with --tool memcheck");
        ensure!(
            tool != Tool::Nancheck || filter == Default::default(),
            "nancheck follows values through every kernel, so it takes no filter; leave out known NaNs with --suppressions"
        );
        let follows_tensors = tool == Tool::Nancheck || (tool == Tool::Memcheck && self.keep_allocator);
        let library = toolkit::SANITIZER.find(self.sanitizer.as_deref())?;
        let ptxas = toolkit::PTXAS.find(self.ptxas.as_deref())?;
        let cache = cache::install_library()?.with_file_name("");
        Ok(Settings {
            packages: toolkit::environment_packages(),
            cuda: true,
            nvtx: filter.range.is_some(),
            stacks: Stacks::All,
            tensors: if follows_tensors { Tensors::All } else { Tensors::None },
            memory_bytes: MEMORY_BYTES,
            check: Some(CheckSettings { tool, finds_leaks, padding: padding.into(), library, ptxas, cache, filter }),
            ..Settings::default()
        })
    }
}

fn say_about_allocator(trace: &Trace, report: &Report, is_off: bool) {
    let uses_torch = trace.processes.iter().any(|process| process.property(keys::FRAMEWORK) == Some("pytorch"));
    if uses_torch && is_off && report.errors.iter().any(|found| found.message.contains(error::DURING_CAPTURE)) {
        render::say("a graph's capture failed, as it does with PyTorch's caching allocator off; add --keep-allocator");
    } else if uses_torch && is_off {
        render::say("PyTorch's caching allocator was off, since it hides errors between tensors; see --keep-allocator");
    }
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    has_errors: bool,
    can_debug: bool,
    /// Why a lack of errors proves nothing.
    gap: Option<String>,
}

fn print_report(session: &Session, saved: &Saved, is_allocator_off: bool) -> Result<Verdict> {
    let recording = gpuwhy_engine::Session::whole(&session.destination.folder);
    let report = recording.report()?.value;
    render::report::to_stderr(&report);
    say_about_allocator(recording.trace(Clocks::Aligned)?, &report, is_allocator_off);
    let has_checked_nothing = report.check.as_ref().is_some_and(|check| check.launches_checked == 0);
    let gap = if report.summary.trust.stopped_early {
        Some("the program was not checked to its end".to_owned())
    } else if saved.goes_on && (has_checked_nothing || session.destination.is_in_use()) {
        Some("the program left processes running, whose errors `gpuwhy report` shows once they have ended".to_owned())
    } else {
        has_checked_nothing.then(doctor::gpu_problem).flatten().map(|problem| format!("nothing was checked: {problem}"))
    };
    let can_debug = report.errors.first().is_some_and(|first| first.place.thread.is_some());
    Ok(Verdict { has_errors: !report.errors.is_empty(), can_debug, gap })
}

pub fn run(args: &Args) -> Result<()> {
    let tool = Tool::named(&args.tool).unwrap_or_default();
    let suppressions = args.suppressions.as_deref().map(read_suppressions).transpose()?.unwrap_or_default();
    let plan = Plan {
        command: &args.command,
        output: args.output.as_deref(),
        overwrites: args.force_overwrite,
        suffix: &format!("-{}", tool.name()),
        properties: &[(keys::CHECK_TOOL, tool.name()), (keys::SUPPRESSIONS, &suppressions)],
        ..Plan::default()
    };
    let begun = Session::begin(&plan, args.settings(tool)?);
    let mut session = Some(begun.map_err(|(Obstacle::Usage(error) | Obstacle::Machine(error))| error)?);
    // The other tools gain nothing by it, and each cudaFree would order streamcheck's streams.
    let is_allocator_off = !args.keep_allocator && matches!(tool, Tool::Memcheck | Tool::Initcheck);
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).envs(is_allocator_off.then_some((NO_CACHING, "1")));
    let running = session::spawn(&mut session, &mut command);
    let ended = running.wait(|| session.iter_mut().for_each(|session| session.destination.claim.renew()))?;
    let Some((saved, session)) = session.and_then(|mut session| Some((session.save(&ended)?, session))) else {
        child::exit_like(ended.status)
    };
    let verdict = isolated::run(Unless::Interrupted, || print_report(&session, &saved, is_allocator_off));
    session.say_saved(&saved, |path| match &verdict {
        Ok(verdict) => {
            verdict.can_debug.then(|| format!("debug --error {path} -- {}", command_line::of(&args.command)))
        }
        Err(_) => Some(format!("report {path}")),
    });

    // A script must not take a check that did not happen for one that passed.
    match verdict.context("the recording is saved, but there is no verdict") {
        Ok(Verdict { has_errors: true, .. }) if args.error_exitcode != 0 => {
            std::process::exit(args.error_exitcode.into())
        }
        Ok(Verdict { gap: Some(gap), .. }) => bail!(gap),
        Ok(_) => {}
        Err(error) if ended.status.success() && args.error_exitcode != 0 => return Err(error),
        Err(error) => render::say(format_args!("{error:#}")),
    }
    child::exit_like(ended.status)
}
