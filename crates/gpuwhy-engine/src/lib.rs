//! The engine under every front end: a [`Session`] opens a run and answers questions about it.
//!
//! Whatever decides an answer is decided here or in the analysis crate, so that the command line and the viewer cannot
//! disagree. [`tables`] is the registry of what `gpuwhy stats` shows, and [`events`] lists the trace's own rows;
//! [`sql`] and [`parquet`] read both.

pub mod column;
pub mod comparison;
pub mod dataset;
pub mod events;
mod large_job;
pub mod long_recording;
pub mod note;
mod open_trace;
pub mod parquet;
mod per_file;
mod piece;
mod rank_files;
pub mod relation;
pub mod rows;
pub mod scaling;
mod session;
pub mod sql;
mod stored;
pub mod tables;

pub use open_trace::OpenTrace;
pub use session::{Clocks, Session};
