//! `gpuwhy snapshot`: has `gpuwhy watch` save its look-back now.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::render::{self, text::printable};
use crate::watch::requests;
use crate::watch::status::Status;

/// In `gpuwhy watch … & gpuwhy snapshot`, the watcher may be yet to start.
const LONGEST_START: Duration = Duration::from_secs(3);

/// Save a recording of a program that `gpuwhy watch` runs, and print its path
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuwhy report \"$(gpuwhy snapshot)\"")]
pub struct Args {
    /// The folder that it saves to, if several programs are watched
    #[arg(value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let wanted = args.output.as_ref().map(|folder| folder.canonicalize().unwrap_or(folder.clone()));
    let is_wanted = |status: &Status| wanted.as_ref().is_none_or(|wanted| wanted.to_string_lossy() == status.output);
    let asked = Instant::now();
    let watchers = loop {
        let watchers = Vec::from_iter(Status::all().into_iter().filter(|(_, status)| is_wanted(status)));
        if !watchers.is_empty() || asked.elapsed() > LONGEST_START {
            break watchers;
        }
        std::thread::sleep(Duration::from_millis(50));
    };
    let outputs = std::collections::BTreeSet::from_iter(watchers.iter().map(|(_, status)| status.output.as_str()));
    match (outputs.len(), &args.output) {
        (0, Some(folder)) => {
            bail!("no watcher on this machine saves to {}; `gpuwhy monitor` lists them", folder.display())
        }
        (0, None) => bail!("no program of yours is watched on this machine; start one with `gpuwhy watch -- COMMAND`"),
        (1, _) => watchers.iter().try_for_each(|(folder, _)| requests::ask_for_snapshot(folder))?,
        _ => bail!("several programs are watched; name the folder of one:\n  {}", Vec::from_iter(outputs).join("\n  ")),
    }
    for (folder, _) in &watchers {
        let path = requests::await_snapshot(folder)?;
        render::to_stdout(|out| Ok(writeln!(out, "{}", printable(&path.to_string_lossy()))?))?;
    }
    Ok(())
}
