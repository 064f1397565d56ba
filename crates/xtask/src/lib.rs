//! Generated inputs, for the tests and the benchmarks alike.

pub mod job;
pub mod lengthen;
