//! `gpuwhy start` and `gpuwhy stop`: switch a run's recording on and off while its program runs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::control::Order;

use crate::launch::destination::STARTING;
use crate::launch::{output_name, registry};
use crate::render;

const PATIENCE: Duration = Duration::from_secs(5);
/// On a cluster, loading gpuwhy from a shared disk can take seconds.
const LONGEST_START: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuwhy run --paused -- ./server &\n  gpuwhy start; sleep 5; gpuwhy stop")]
pub struct Args {
    /// The recording, if several runs are in progress
    #[arg(value_name = "FILE")]
    recording: Option<PathBuf>,
}

fn running(named: Option<&Path>) -> Vec<PathBuf> {
    let Some(named) = named else { return registry::running(registry::RUNS) };
    let with_extension = PathBuf::from(format!("{}{}", named.display(), output_name::EXTENSION));
    Vec::from_iter([named.to_owned(), with_extension].into_iter().find(|folder| registry::is_running(folder)))
}

/// In `gpuwhy run … & gpuwhy start`, the run may be yet to make its folder, and then to measure the machine.
fn find_run(named: Option<&Path>) -> Result<PathBuf> {
    let asked = Instant::now();
    loop {
        match (running(named).as_slice(), named) {
            ([], _) if asked.elapsed() < LONGEST_START => {}
            ([], Some(named)) => bail!("no run on this machine is recording to {}", named.display()),
            ([], None) => {
                bail!("no run is in progress on this machine; begin one with `gpuwhy run --paused -- COMMAND`")
            }
            ([only], _) if Order::read(only) == Some(STARTING) => {}
            ([only], _) => return Ok(only.clone()),
            (several, _) => {
                let names: Vec<_> = several.iter().map(|folder| folder.display().to_string()).collect();
                bail!("several runs are in progress; name one of them:\n  {}", names.join("\n  "))
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns once every process has obeyed, so that a script can rely on what comes next.
pub fn run(args: &Args, record: bool) -> Result<()> {
    let folder = find_run(args.recording.as_deref())?;
    let order = Order { record, time_ns: now_ns() };
    order.give(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    let given = Instant::now();
    while let late @ [_, ..] = order.outstanding(&folder).as_slice() {
        if given.elapsed() > PATIENCE {
            render::say(format_args!("warning: processes {late:?} have not answered; they obey when they next run"));
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    match record {
        true => render::say(format_args!("recording to {}", folder.display())),
        false => render::say(format_args!("paused; the program runs on. Next: gpuwhy report {}", folder.display())),
    }
    Ok(())
}
