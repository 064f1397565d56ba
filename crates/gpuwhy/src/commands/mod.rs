//! One module a command: its options, and how its result is shown.

pub mod check;
pub mod control;
pub mod convert;
pub mod debug;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod export;
pub mod kernel;
mod kernel_filter;
pub mod monitor;
pub mod occupancy;
pub mod report;
pub mod roofline;
pub mod run;
pub mod scaling;
pub mod shell;
pub mod snapshot;
pub mod sql;
pub mod stats;
pub mod view;
pub mod watch;
pub mod whatif;
