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

pub fn read(paths: &[PathBuf], progress: &Progress) -> Result<Outcome> {
    const UNREADABLE: &str = "cannot read a temporary file back; set TMPDIR to a folder on another disk";
    let mut builder = LongBuilder::new(MOST_HELD_EVENTS);
    import::read(paths, &mut builder, progress)?;
    progress.begin("Sorting and linking events", 0);
    let long = match builder.finish().context(UNREADABLE)? {
        Opened::Whole(trace) => return Ok(Outcome::Whole(trace)),
        Opened::Long(long) => long,
    };
    match pieces::report(&long, PIECE_EVENTS, progress) {
        Ok(report) => Ok(Outcome::Report(report.into())),
        Err(Failure::NeedsWhole(_)) => Ok(Outcome::Whole(long.into_whole().context(UNREADABLE)?.into())),
        Err(Failure::Unreadable(error)) => Err(error).context(UNREADABLE),
    }
}
