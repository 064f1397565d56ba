//! The runs that were asked about last, kept in memory until their files change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use gpuwhy_analysis::index::filter::Filter;
use gpuwhy_engine::Session;
use gpuwhy_trace::Progress;

/// Enough for a run before and after a fix, each whole and filtered.
const MOST_OPEN: usize = 4;
/// The bound ends a walk through links that form a circle.
const DEEPEST_FOLDER: usize = 4;

/// The most recent is last.
#[derive(Default)]
pub struct OpenRuns(Mutex<Vec<(u64, Arc<Session>)>>);

impl OpenRuns {
    pub fn session(&self, files: &[PathBuf], filter: Filter) -> Result<Arc<Session>> {
        let now = stamp(files)?;
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(then, session)| session.paths() != files || *then == now);
        let known = open.iter().position(|(_, session)| session.paths() == files && *session.filter() == filter);
        let session = match known {
            Some(at) => open.remove(at).1,
            None => Arc::new(Session::new(files.to_vec(), filter, &Progress::default())),
        };
        if open.len() == MOST_OPEN {
            open.remove(0);
        }
        open.push((now, session.clone()));
        Ok(session)
    }
}

/// It changes when any of the files is written. A file that is missing is left for its reader to name.
pub fn stamp<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Result<u64> {
    let mut stamp = 0u64;
    for path in files {
        // Standard input carries the questions, and no pipe can be read twice.
        let is_stream = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        ensure!(!is_stream, "{} is not a file or a folder; save it as a file first", path.display());
        stamp = stamp.wrapping_add(stamp_of(path, DEEPEST_FOLDER));
    }
    Ok(stamp)
}

fn stamp_of(path: &Path, depth: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    (path, path.metadata().ok().map(|found| (found.len(), found.modified().ok()))).hash(&mut hasher);
    let entries = path.read_dir().ok().filter(|_| depth > 0).into_iter().flatten().flatten();
    entries.map(|entry| stamp_of(&entry.path(), depth - 1)).fold(hasher.finish(), u64::wrapping_add)
}
