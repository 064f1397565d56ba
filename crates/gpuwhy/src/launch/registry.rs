//! The runs and the watchers on this machine, so that `gpuwhy start`, `stop` and `snapshot` need no argument.
//! Each is a link in the cache, named for its launcher, to its folder.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache;
use super::claim::{self, Owner};

/// The two lists.
pub const RUNS: &str = "runs";
pub const WATCHES: &str = "watches";

/// Home folders are often shared between a cluster's nodes.
fn runs_folder(list: &str, cache: &Path) -> PathBuf {
    cache.join(list).join(gpuwhy_capture::protocol::part::host_name().unwrap_or_default())
}

/// Returns the entry, for the launcher to remove when it is done.
pub fn register(list: &str, cache: &Path, folder: &Path) -> PathBuf {
    let entry = runs_folder(list, cache).join(std::process::id().to_string());
    let _ = fs::create_dir_all(runs_folder(list, cache));
    let _ = fs::remove_file(&entry);
    let _ = std::os::unix::fs::symlink(folder, &entry);
    entry
}

/// The folders of runs whose launcher, or one of whose processes, is alive. Other entries are removed.
pub fn running(list: &str) -> Vec<PathBuf> {
    let caches = cache::folders().into_iter().filter(|cache| cache::is_private(cache));
    let entries = caches.flat_map(|cache| runs_folder(list, &cache).read_dir().into_iter().flatten().flatten());
    let live_folder = |entry: &fs::DirEntry| fs::read_link(entry.path()).ok().filter(|folder| is_running(folder));
    let mut folders = Vec::new();
    for entry in entries {
        match live_folder(&entry) {
            Some(folder) => folders.push(folder),
            None => drop(fs::remove_file(entry.path())),
        }
    }
    folders.sort();
    folders.dedup();
    folders
}

pub fn is_running(folder: &Path) -> bool {
    claim::owner(folder) == Owner::Here
}
