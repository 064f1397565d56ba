//! The questions gpuwhy answers about a trace, returning plain serialisable values.
//!
//! Each folder is a layer, and uses only those that are declared above it here. `tests/layers.rs` keeps it so.
//!
//! This crate's Rust API is internal to gpuwhy and may change in any release.

// What every question is built from.
pub mod base;
pub mod names;

pub mod index;

pub mod gpu_metrics;
pub mod steps;

pub mod collectives;

pub mod replay;

// One subject each.
pub mod kernels;
pub mod model;
pub mod stats;

pub mod memory;

pub mod errors;
pub mod ranks;
pub mod vulkan;
pub mod watch;

// What draws on several subjects.
pub mod findings;

pub mod diff;
pub mod glossary;
pub mod report;
pub mod timeline;
