//! A recording in progress: its folder, the launcher's own rows, and the program's start.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::anyhow;
use gpuwhy_capture::format::{BatchBuilder, Phase, PhaseRow, keys};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::control::Order;
use gpuwhy_capture::protocol::part::{self, PartFile};
use gpuwhy_capture::protocol::settings::Settings;
use gpuwhy_trace::command_line;

use super::destination::Destination;
use super::{cache, calibration, child, inject, output_name, registry};
use crate::{render, signals};

#[derive(Default)]
pub struct Plan<'a> {
    pub command: &'a [OsString],
    pub output: Option<&'a str>,
    pub overwrites: bool,
    /// Follows the program's name where the recording is named after it.
    pub suffix: &'a str,
    pub is_paused: bool,
    pub delay_ns: i64,
    pub properties: &'a [(&'a str, &'a str)],
}

pub struct Session {
    pub destination: Destination,
    pub settings: Settings,
    pub(super) part: PartFile,
    library: PathBuf,
    registry_entry: PathBuf,
}

/// Why a run cannot be recorded.
pub enum Obstacle {
    /// The user can mend it in a moment, so the program is not started.
    Usage(anyhow::Error),
    /// The program matters more than its recording, and runs without one.
    Machine(anyhow::Error),
}

fn obstacle(path: &Path, error: io::Error) -> Obstacle {
    let kind = error.kind();
    let remedy = if kind == ErrorKind::AlreadyExists { "" } else { "; choose another place with -o" };
    let error = anyhow!("cannot record to {}: {error}{remedy}", path.display());
    let is_full = matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge);
    if is_full { Obstacle::Machine(error) } else { Obstacle::Usage(error) }
}

/// Starts the program, under the session if there is one.
pub fn spawn(session: &mut Option<Session>, command: &mut Command) -> child::Running {
    session.iter().for_each(|session| inject(command, &session.settings, &session.library));
    let running = start(command, || session.take().into_iter().for_each(Session::abandon));
    // The program is recorded even if gpuwhy is killed.
    session.iter().for_each(|session| drop(session.destination.claim.share_with(&[running.pid()])));
    running
}

/// If the program cannot be started, gpuwhy calls `tidy` and exits as a shell would.
pub fn start(command: &mut Command, tidy: impl FnOnce()) -> child::Running {
    let failure = match child::spawn(command) {
        Ok(Ok(running)) => return running,
        Ok(Err(error)) => Ok(error),
        Err(signal) => Err(signal),
    };
    tidy();
    let error = failure.unwrap_or_else(|signal| signals::die_by(signal));
    render::say(format_args!("cannot run {}: {error}", command_line::of([command.get_program()])));
    std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

impl Session {
    pub fn begin(plan: &Plan, settings: Settings) -> Result<Session, Obstacle> {
        signals::hold();
        let stem = output_name::stem_of(plan.command) + plan.suffix;
        let named = plan.output.map(|pattern| output_name::expand(pattern, |key| std::env::var(key).ok()));
        let named = named.transpose().map_err(Obstacle::Usage)?;
        let path = named.clone().unwrap_or_else(|| format!("{stem}{}", output_name::EXTENSION).into());
        let library = cache::install_library().map_err(Obstacle::Machine)?;
        let destination = match named.is_some() || plan.overwrites {
            true => Destination::named(path.clone(), plan.overwrites),
            false => Destination::first_free(&stem),
        };
        let destination = destination.map_err(|error| obstacle(&path, error))?;
        let folder = destination.folder.clone();
        let registry_entry = registry::register(registry::RUNS, library.parent().unwrap_or(&library), &folder);
        let is_timed = settings.cuda && settings.check.is_none();
        let tracing_cost = is_timed.then(|| calibration::tracing_cost(&library, settings.cupti.as_deref())).flatten();
        let started_ns = now_ns();
        let order_given = Order { record: !plan.is_paused, time_ns: started_ns }.give(&folder);
        let mut session = Session {
            part: PartFile::new(&folder),
            registry_entry,
            settings: Settings { folder, not_before_ns: started_ns + plan.delay_ns, ..settings },
            destination,
            library,
        };
        let described = order_given.and_then(|()| {
            session.mark(Phase::Recording, started_ns, |rows| {
                part::describe_process(rows);
                rows.property(None, keys::LAUNCHER, "run");
                rows.property(None, keys::COMMAND, &command_line::of(plan.command));
                plan.properties.iter().for_each(|(key, value)| rows.property(None, key, value));
                tracing_cost.iter().flatten().for_each(|(key, value)| rows.property(None, key, value));
            })
        });
        match described {
            Ok(()) => Ok(session),
            Err(error) => {
                session.abandon();
                Err(obstacle(&path, error))
            }
        }
    }

    /// Takes it off the list of runs that `gpuwhy start` and `stop` can reach.
    pub fn unlist(&self) {
        let _ = std::fs::remove_file(&self.registry_entry);
    }

    pub(super) fn mark(
        &mut self,
        phase: Phase,
        time_ns: i64,
        describe: impl FnOnce(&mut BatchBuilder),
    ) -> io::Result<()> {
        let mut rows = BatchBuilder::default();
        rows.batch.phases.push(PhaseRow { time_ns, phase });
        describe(&mut rows);
        self.part.append(&rows.take())
    }

    pub fn abandon(mut self) {
        self.unlist();
        let _ = self.destination.abandon(self.destination.previous());
    }
}
