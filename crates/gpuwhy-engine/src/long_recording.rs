//! Reads for a report, which on a long recording needs only a few pieces of it in memory at a time.

use std::path::PathBuf;

use anyhow::{Context, Result};
use gpuwhy_analysis::report::Report;
use gpuwhy_analysis::report::pieces::{self, Failure, MOST_HELD_EVENTS, PIECE_EVENTS};
use gpuwhy_trace::{LongBuilder, Opened, Progress, Trace, import};

pub enum Outcome {
    Report(Box<Report>),
    /// The run is short, or only all of it together can be judged.
    Whole(Box<Trace>),
}

/// Each piece needs about the memory that the one before has freed. Getting it anew takes a fifth of the whole time.
fn keep_freed_memory(keeps: bool) {
    #[cfg(target_env = "gnu")]
    // SAFETY: these take no pointers, and lock what they change.
    unsafe {
        // The second of each pair is glibc's default.
        let settings = [(libc::M_MMAP_MAX, 0, 1 << 16), (libc::M_TOP_PAD, 64 << 20, 128 << 10)];
        settings.iter().for_each(|&(name, own, usual)| _ = libc::mallopt(name, if keeps { own } else { usual }));
        libc::malloc_trim(0);
    }
}

pub fn read(paths: &[PathBuf], progress: &Progress) -> Result<Outcome> {
    const UNREADABLE: &str = "cannot read a temporary file back; set TMPDIR to a folder on another disk";
    let mut builder = LongBuilder::new(MOST_HELD_EVENTS);
    import::read(paths, &mut builder, progress)?;
    progress.begin("Sorting and linking events", 0);
    let long = match builder.finish().context(UNREADABLE)? {
        Opened::Whole(trace) => return Ok(Outcome::Whole(trace)),
        Opened::Long(long) => long,
    };
    // Each thread keeps its own freed memory, so more of them would only take more.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().context("cannot start a thread")?;
    keep_freed_memory(true);
    let report = pool.install(|| pieces::report(&long, PIECE_EVENTS, progress));
    keep_freed_memory(false);
    match report {
        Ok(report) => Ok(Outcome::Report(report.into())),
        Err(Failure::NeedsWhole(_)) => Ok(Outcome::Whole(long.into_whole().context(UNREADABLE)?.into())),
        Err(Failure::Unreadable(error)) => Err(error).context(UNREADABLE),
    }
}
