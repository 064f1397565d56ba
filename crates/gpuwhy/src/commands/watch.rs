//! `gpuwhy watch`: runs a program with a watcher beside it. Once the program has started, nothing here may change how it ends.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::watch::judge::Limits;
use gpuwhy_capture::format::keys;
use gpuwhy_capture::protocol::settings::{CaptureRange, Settings, Tensors};
use gpuwhy_trace::command_line;
use tempfile::TempDir;

use super::run::options::resolve_cupti;
use crate::input::{parse_percent, parse_time_ns};
use crate::isolated::{Isolated, Unless};
use crate::launch::claim::Claim;
use crate::launch::{cache, calibration, child, inject, output_name, registry, sandbox, session, toolkit};
use crate::sampler::GaugeChild;
use crate::watch::{self, Plan, metrics};
use crate::{render, signals};

/// Leave it on: save a recording whenever a step is slow, or the program hangs or fails
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuwhy watch -- python serve.py\n  \
    gpuwhy watch -o /var/log/gpuwhy --prometheus 9400 -- torchrun --nproc-per-node 8 train.py")]
pub struct Args {
    /// The folder for recordings; %p is a process id, %h the host, %q{VAR} a variable [default: after the program]
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<String>,

    /// How much slower the program may become; with 0, kernels are never traced
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = parse_percent)]
    budget: f64,

    /// Serve metrics on this port of the loopback address, or on HOST:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = metrics::parse_address)]
    prometheus: Option<SocketAddr>,

    /// Use this libcupti, or the one in this folder [default: the program's own]
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,

    /// A slow step takes this many times as long as usual
    #[arg(long, value_name = "FACTOR", default_value = "2", value_parser = parse_factor, help_heading = WHEN)]
    slow_factor: f64,

    /// And it takes at least this much longer
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_time_ns, help_heading = WHEN)]
    min_stall: i64,

    /// A program hangs once no GPU call has begun or ended for this long
    #[arg(long, value_name = "TIME", default_value = "60", value_parser = parse_time_ns, help_heading = WHEN)]
    hang_after: i64,

    /// The most recordings of slow steps in an hour
    #[arg(long, value_name = "N", default_value_t = 12, help_heading = WHEN)]
    max_per_hour: usize,

    /// How far a recording reaches back
    #[arg(long, value_name = "TIME", default_value = "30", value_parser = parse_time_ns, help_heading = WHEN)]
    look_back: i64,

    /// The most that the recordings in the folder may take, in MiB; the oldest go first
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..), help_heading = WHEN)]
    max_disk: u32,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const WHEN: &str = "What to save";

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.trim_end_matches(['x', '×']).parse().ok();
    factor
        .filter(|factor: &f64| factor.is_finite() && *factor > 1.0)
        .ok_or("expected a number above 1, such as 2 or 1.5")
}

struct Watching {
    settings: Settings,
    library: PathBuf,
    folder: TempDir,
    claim: Claim,
    registry_entry: PathBuf,
    ended: UnixStream,
    watcher: Isolated<u64>,
}

/// A folder that cannot be written is found now, and not at the first stall. Returns whether it was made.
fn prepare(output: &std::path::Path) -> Result<bool> {
    let is_new = !output.exists();
    match fs::create_dir_all(output).and_then(|()| tempfile::tempfile_in(output)).map_err(|error| error.kind()) {
        Ok(_) | Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(is_new),
        Err(kind) => Err(std::io::Error::from(kind))
            .with_context(|| format!("choose another folder with -o: cannot write to {}", output.display())),
    }
}

fn begin(args: &Args, output: PathBuf, cupti: Option<PathBuf>) -> Result<Watching> {
    let library = cache::install_library()?;
    let folder = tempfile::Builder::new().prefix("gpuwhy-watch-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("no temporary folder could be made; set TMPDIR to another")?;
    let claim = Claim::take(folder.path()).context("the temporary folder is full; set TMPDIR to another")?;
    let mut properties =
        vec![(keys::LAUNCHER.into(), "watch".into()), (keys::COMMAND.into(), command_line::of(&args.command))];
    if args.budget > 0.0 {
        properties.extend(calibration::tracing_cost(&library, cupti.as_deref()).into_iter().flatten());
    }
    let plan = Plan {
        spool: std::path::absolute(folder.path())?,
        output,
        program: output_name::stem_of(&args.command),
        properties,
        limits: Limits { factor: args.slow_factor, least_ns: args.min_stall, hang_ns: args.hang_after },
        budget: args.budget / 100.0,
        look_back_ns: args.look_back,
        most_bytes: u64::from(args.max_disk) << 20,
        most_per_hour: args.max_per_hour,
    };
    let (ended, hears_end) = UnixStream::pair()?;
    let watcher = Isolated::start(|| watch::run(&plan, &hears_end))?;
    if let Some(address) = args.prometheus {
        let serve = |listener: TcpListener| {
            let address = listener.local_addr()?;
            Isolated::start(|| metrics::serve(listener, &plan.spool)).map(|_| address)
        };
        match TcpListener::bind(address).map_err(Into::into).and_then(serve) {
            Ok(address) => render::say(format_args!("metrics are at http://{address}/metrics")),
            Err(error) => {
                render::say(format_args!("no metrics are served on {address}: {error}. Choose another port."))
            }
        }
    }
    let settings = Settings {
        folder: plan.spool.clone(),
        packages: toolkit::environment_packages(),
        cupti,
        cuda: true,
        nvtx: true,
        tensors: Tensors::Needed,
        sample_gaps: true,
        is_perf_fatal: sandbox::is_perf_fatal(),
        capture_range: CaptureRange::Watch,
        memory_bytes: 64 << 20,
        ..Settings::default()
    };
    let registry_entry = registry::register(registry::WATCHES, library.parent().unwrap_or(&library), &plan.spool);
    Ok(Watching { settings, library, folder, claim, registry_entry, ended, watcher })
}

/// Whether it ended by itself, or by a signal that asks a program to stop. A shell reports such a signal in its status.
fn has_ended_as_asked(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    status.success() || matches!(signal, Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP))
}

impl Watching {
    /// Returns how many recordings were saved.
    fn end(mut self, how: u8) -> Result<u64> {
        let _ = self.ended.write_all(&[how]);
        let saved = self.watcher.finish(Unless::Interrupted);
        let _ = fs::remove_file(&self.registry_entry);
        self.claim.release();
        drop(self.folder);
        saved
    }
}

pub fn run(args: &Args) -> Result<()> {
    let cupti = args.cupti.as_deref().map(resolve_cupti).transpose()?;
    let named = args.output.as_deref().map(|pattern| output_name::with_codes(pattern, |key| std::env::var(key).ok()));
    let output = named.transpose()?.unwrap_or_else(|| output_name::stem_of(&args.command) + "-watch");
    let output = std::path::absolute(output).context("-o needs a folder's name")?;
    signals::hold();
    let is_new = prepare(&output)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let mut watching = begin(args, output.canonicalize().unwrap_or(output.clone()), cupti)
        .inspect(|watching| inject(&mut command, &watching.settings, &watching.library))
        .inspect_err(|error| render::say(format_args!("{error:#}. The program runs without being watched.")))
        .ok();
    // It fails unless the folder is empty.
    let tidy = || _ = is_new && fs::remove_dir(&output).is_ok();
    let running = session::start(&mut command, || {
        watching.take().map(|watching| watching.end(watch::ENDED_AS_ASKED));
        tidy();
    });
    let gauges = watching.as_ref().map(|watching| GaugeChild::start(&watching.settings, running.pid(), true));
    let ended = running.wait(|| watching.iter_mut().for_each(|watching| watching.claim.renew()))?;
    gauges.map(|gauges| gauges.and_then(GaugeChild::finish));
    let how = if has_ended_as_asked(ended.status) { watch::ENDED_AS_ASKED } else { watch::ENDED_BADLY };
    match watching.map(|watching| watching.end(how)) {
        Some(Ok(saved @ 1..)) => render::say(format_args!(
            "{} went to {}. Next: gpuwhy report FILE",
            units::count(saved, "recording"),
            output.display()
        )),
        Some(Err(error)) => render::say(format_args!("watching ended early: {error:#}")),
        _ => tidy(),
    }
    child::exit_like(ended.status)
}
