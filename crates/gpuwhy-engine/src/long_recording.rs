//! Reads for a report or a timeline, which on a long recording need only a few pieces of it in memory at a time.

use std::path::PathBuf;

use anyhow::{Context, Result};
use gpuwhy_analysis::index::long_events::LongEvents;
use gpuwhy_analysis::index::pieces::{PIECE_EVENTS, PIECES_HELD};
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::report::pieces::{self, Failure};
use gpuwhy_analysis::report::{self, Report};
use gpuwhy_trace::{LongBuilder, LongTrace, Opened, Progress, Trace, import};

pub const UNREADABLE: &str = "cannot read a temporary file back; set TMPDIR to a folder on another disk";

pub(crate) enum Outcome<T> {
    Long(T),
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
    }
    give_back_freed_memory();
}

/// Each thread would keep what it has freed, and the next question may run on another.
pub fn give_back_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn open(paths: &[PathBuf], most_held: usize, progress: &Progress) -> Result<Opened> {
    let mut builder = LongBuilder::new(most_held);
    import::read(paths, &mut builder, progress)?;
    progress.begin("Sorting and linking events", 0);
    builder.finish().context(UNREADABLE)
}

/// `None` where only all of the run together can be judged.
fn report_by_pieces(long: &LongTrace, progress: &Progress) -> Result<Option<Report>> {
    // Each thread keeps its own freed memory, so more of them would only take more.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().context("cannot start a thread")?;
    keep_freed_memory(true);
    let report = pool.install(|| pieces::report(long, PIECE_EVENTS, progress));
    keep_freed_memory(false);
    match report {
        Ok(report) => Ok(Some(report)),
        Err(Failure::NeedsWhole(_)) => Ok(None),
        Err(Failure::Unreadable(error)) => Err(error).context(UNREADABLE),
    }
}

fn whole<T>(long: LongTrace) -> Result<Outcome<T>> {
    Ok(Outcome::Whole(long.into_whole().context(UNREADABLE)?.into()))
}

pub(crate) fn read_for_report(paths: &[PathBuf], most_held: usize, progress: &Progress) -> Result<Outcome<Report>> {
    match open(paths, most_held, progress)? {
        Opened::Whole(trace) => Ok(Outcome::Whole(trace)),
        Opened::Long(long) => {
            report_by_pieces(&long, progress)?.map_or_else(|| whole(*long), |it| Ok(Outcome::Long(it)))
        }
    }
}

pub(crate) fn read_for_timeline(
    paths: &[PathBuf],
    most_held: usize,
    progress: &Progress,
) -> Result<Outcome<LongEvents>> {
    match open(paths, most_held, progress)? {
        Opened::Whole(trace) => Ok(Outcome::Whole(trace)),
        Opened::Long(long) => {
            let events = LongEvents::new(*long, most_held / PIECES_HELD, progress).context(UNREADABLE)?;
            events.map_or_else(whole, |it| Ok(Outcome::Long(it)))
        }
    }
}

pub fn report(events: &LongEvents) -> Result<Report> {
    let of_whole = || Ok(report::report(&Scope::whole(&events.whole().context(UNREADABLE)?)));
    report_by_pieces(&events.long, &Progress::default())?.map_or_else(of_whole, Ok)
}
