//! Which events a question is about, and the indexes over a trace that many questions share.

pub mod busy;
pub mod cache;
pub mod collective_operators;
pub mod enclosing_ranges;
pub mod filter;
pub mod hazards;
pub mod host;
pub mod kernel_names;
pub mod long_events;
pub mod open_spans;
pub mod operators;
pub mod origins;
pub mod pieces;
pub mod range_instances;
pub mod scope;
pub mod series;
