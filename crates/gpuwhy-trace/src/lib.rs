//! The vendor-neutral trace model, the importers that fill it, and its exports as other tools' timelines.
//!
//! This crate's Rust API is internal to gpuwhy and may change in any release.

mod build;
pub mod command_line;
mod each_file;
mod errors;
pub mod export;
pub mod flight_recorder;
pub mod import;
mod model;
mod open;
mod progress;
pub mod queues;
mod stacks;
mod stalls;
pub mod symbols;
mod table;
mod watched;

pub use build::{LongBuilder, LongTrace, Opened, Packed, PackedEvents, TraceBuilder, first_time};
pub use each_file::open_each_file;
pub use errors::ErrorLocation;
pub use gpuwhy_capture::protocol::watch;
pub use gpuwhy_capture::{capitalised, format, grouped};
pub use model::*;
pub use open::{TimeCut, open, open_with_progress};
pub use progress::Progress;
pub use stacks::{Capture, CpuSample, Frame, GapSample, Stack};
pub use stalls::{Instruction, Stall};
pub use table::{Id, Table, Texts};
