//! The named numbers that decide an answer, each with its reason.
//!
//! Limits on memory, on a search or on how much is shown change no verdict, and stay beside their code.

pub mod causes;
pub mod counters;
pub mod findings;
pub mod memory;
pub mod model;
pub mod ranks;
pub mod replay;
pub mod steps;
pub mod trust;
pub mod watch;
