//! The folder of saved recordings, which has a cap.
//!
//! A recording holds its own name. So one that has been renamed or copied is the user's, and is never deleted; and the
//! cap holds across restarts, and for ranks that share the folder, with no list to keep.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuwhy_analysis::base::units;
use gpuwhy_analysis::watch::Trigger;
use gpuwhy_capture::format::{FrameReader, Item};
use rustix::fs::{FlockOperation, flock, statvfs};

use crate::launch::output_name::EXTENSION;

/// Of a property in a recording's first frame.
pub const NAME_KEY: &str = "watch_file";
const FIRST_FRAME_BYTES: u64 = 1024;
/// The program may need the disk's last room, as for a checkpoint.
const SPARED_BYTES: u64 = 64 << 20;

/// Names sort by time.
pub fn name(trigger: Trigger, pid: u32) -> String {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    format!("{time}-{}-{pid}{EXTENSION}", trigger.as_str().replace('_', "-"))
}

fn is_ours(path: &Path) -> Option<()> {
    let first = FrameReader::new(File::open(path).ok()?.take(FIRST_FRAME_BYTES)).next_item().ok()??;
    let Item::Frame(frame) = first else { return None };
    let batch = frame.decode()?;
    let name = batch.properties.iter().find(|row| batch.text(row.key) == NAME_KEY)?;
    (path.file_name()? == batch.text(name.value)).then_some(())
}

/// Oldest first, with their sizes.
fn recordings(folder: &Path) -> std::io::Result<Vec<(PathBuf, u64)>> {
    let of_entry = |entry: fs::DirEntry| {
        let status = entry.metadata().ok().filter(|status| status.is_file())?;
        entry.file_name().to_str()?.ends_with(EXTENSION).then(|| is_ours(&entry.path()))??;
        Some((entry.path(), status.len()))
    };
    let mut all = Vec::from_iter(folder.read_dir()?.flatten().filter_map(of_entry));
    all.sort();
    Ok(all)
}

/// Returns its path, and the size of all recordings there. Nothing is deleted for one that cannot be written.
pub fn put(folder: &Path, name: &str, bytes: &[u8], most_bytes: u64) -> Result<(PathBuf, u64)> {
    let (size, cannot) = (bytes.len() as u64, || format!("cannot write to {}", folder.display()));
    ensure!(size <= most_bytes, "it is larger than --max-disk, which is {}", units::bytes(most_bytes));
    fs::create_dir_all(folder).with_context(cannot)?;
    let lock = File::open(folder).with_context(cannot)?;
    let _ = flock(&lock, FlockOperation::LockExclusive);
    let free_bytes = statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    ensure!(free_bytes >= size + SPARED_BYTES, "the disk of {} is nearly full; free some space", folder.display());
    let write = || {
        let mut draft = tempfile::Builder::new()
            .prefix(".gpuwhy-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        draft.write_all(bytes).and_then(|()| draft.as_file().sync_all()).map(|()| draft)
    };
    // The error's own text names the draft, which means nothing to the user.
    let draft = write().map_err(|error| std::io::Error::from(error.kind())).with_context(cannot)?;
    let older = recordings(folder).with_context(cannot)?;
    let mut all_bytes = size + older.iter().map(|(_, bytes)| bytes).sum::<u64>();
    for (path, bytes) in older {
        if all_bytes > most_bytes && fs::remove_file(path).is_ok() {
            all_bytes -= bytes;
        }
    }
    ensure!(all_bytes <= most_bytes, "older recordings in {} could not be deleted to make room", folder.display());
    draft.persist_noclobber(folder.join(name)).map_err(|failed| failed.error).with_context(cannot)?;
    Ok((folder.join(name), all_bytes))
}

#[cfg(test)]
mod tests {
    use gpuwhy_capture::format::{BatchBuilder, FrameWriter};

    use super::*;

    #[test]
    fn the_oldest_go_first_and_only_those_that_it_wrote_under_that_name() {
        let folder = tempfile::tempdir().unwrap();
        let recording = |name: &str| {
            let mut rows = BatchBuilder::default();
            rows.property(None, NAME_KEY, name);
            let mut bytes = FrameWriter::new(1).encode(&rows.take());
            bytes.resize(1000, 0);
            bytes
        };
        let save = |name: &str| put(folder.path(), name, &recording(name), 2500).map(|(_, bytes)| bytes).ok();
        assert_eq!(save("1.gpuwhy"), Some(1000));
        fs::copy(folder.path().join("1.gpuwhy"), folder.path().join("0-copy.gpuwhy")).unwrap();
        fs::write(folder.path().join("0-notes.gpuwhy"), [7; 9000]).unwrap();
        fs::write(folder.path().join("elsewhere"), recording("0-link.gpuwhy")).unwrap();
        std::os::unix::fs::symlink("elsewhere", folder.path().join("0-link.gpuwhy")).unwrap();
        assert_eq!(["2.gpuwhy", "3.gpuwhy", "4.gpuwhy"].map(save), [Some(2000); 3]);
        assert!(put(folder.path(), "5.gpuwhy", &[0; 2501], 2500).is_err());
        let mut left = Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
        left.sort();
        assert_eq!(left, ["0-copy.gpuwhy", "0-link.gpuwhy", "0-notes.gpuwhy", "3.gpuwhy", "4.gpuwhy", "elsewhere"]);
    }
}
