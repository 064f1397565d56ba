//! The `.gpuwhy` format (docs/format.md): a run of frames, each a compressed [`Batch`] of rows from one process.
//!
//! A frame carries its own strings and decodes without any other. So damage costs only the frames it touches,
//! files join with `cat`, frames decode in parallel, and a writer's memory does not grow with the run.

mod batch;
mod call_names;
mod cell;
mod columns;
mod error_rows;
mod frame;
mod kernel_rows;
pub mod keys;
pub mod metrics;
mod queue_rows;
mod rows;
mod stack_rows;
mod vendor;
mod watch_rows;

pub use batch::{Batch, BatchBuilder};
pub use call_names::{CallTraits, verb_of};
pub use cell::{Cell, DetailRef, Text};
pub use error_rows::*;
pub use frame::{Frame, FrameReader, FrameWriter, Header, Item, MAGIC, VERSION};
pub use kernel_rows::*;
pub use queue_rows::*;
pub use rows::*;
pub use stack_rows::*;
pub use vendor::Vendor;
pub use watch_rows::*;
