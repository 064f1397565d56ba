//! How `gpuwhy snapshot` and the watchers of other ranks reach a watcher: through files in its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use gpuwhy_analysis::watch::Trigger;

use super::Plan;
use super::status::Status;
use crate::launch::cache::write_atomically;
use crate::launch::registry;

const SNAPSHOT: &str = "snapshot";
const PEER: &str = "peer";
const ANSWER: &str = "answer";

type Answer = Result<PathBuf, String>;

/// Each with the file for its answer, if it wants one.
pub fn take(folder: &Path) -> Vec<(Trigger, Option<PathBuf>)> {
    let request = |path: PathBuf| {
        let request = match path.extension()?.to_str()? {
            SNAPSHOT => (Trigger::Snapshot, Some(path.with_extension(ANSWER))),
            PEER => (Trigger::Peer, None),
            _ => return None,
        };
        fs::remove_file(path).ok().map(|()| request)
    };
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| request(entry.path())).collect()
}

pub fn answer(file: &Path, saved: Result<&Path, &String>) {
    // An empty file needs no room on a full disk, and ends the wait too.
    let _ = write_atomically(file, &serde_json::to_vec(&saved).unwrap_or_default()).or_else(|_| fs::write(file, ""));
}

fn own_file(folder: &Path, extension: &str) -> PathBuf {
    folder.join(format!("{}.{extension}", std::process::id()))
}

/// Ranks that each have a watcher belong together if those save to one folder.
pub fn tell_peers(plan: &Plan) {
    let own = Status::new(plan);
    let is_peer = |other: &Status| own.is_rank && other.is_rank && other.output == own.output;
    for (folder, _) in Status::all().into_iter().filter(|(folder, other)| *folder != plan.spool && is_peer(other)) {
        let _ = fs::write(own_file(&folder, PEER), "");
    }
}

pub fn ask_for_snapshot(folder: &Path) -> Result<()> {
    fs::write(own_file(folder, SNAPSHOT), "").with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn await_snapshot(folder: &Path) -> Result<PathBuf> {
    /// Longer than a window and a recording's symbols may take together.
    const POLLS: u32 = 6_000;
    let file = own_file(folder, ANSWER);
    for _ in 0..POLLS {
        let is_running = registry::is_running(folder);
        if let Ok(bytes) = fs::read(&file) {
            let _ = fs::remove_file(file);
            let answer: Answer =
                serde_json::from_slice(&bytes).context("the temporary folder is full; free some space")?;
            return answer.map_err(|cause| anyhow!("the recording was not saved: {cause}"));
        }
        ensure!(is_running, "the program has ended; whatever was saved is in the folder that `gpuwhy watch` named");
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(anyhow!("`gpuwhy watch` does not answer; if it is stopped, it saves when it next runs"))
}
