//! What `gpuwhy watch` and a watched process tell each other.
//!
//! The process cannot tell its steps by itself. For a while it reports every call, and from those the watcher chooses an
//! [`Anchor`]. After that, a call costs only a few additions.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::format::{CallClass, WatchedStepRow};

/// Marks a batch of calls that were reported only to learn from. Their work has made-up times.
pub const HEARD: &str = "watch_heard";
/// The property that holds a [`State`].
pub const STATE: &str = "watch_state";
/// Shorter stretches with no call are a framework's dispatch, and go unrecorded.
pub const HOLD_UP_NS: i64 = 4_000_000;

/// The same for calls of one function that launch the same kernel.
pub fn token(function: &str, kernel: &str) -> u64 {
    FxBuildHasher.hash_one((function, kernel))
}

/// A call that comes once in each step, and ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Anchor {
    pub token: u64,
    /// Where the call counts only after this one.
    pub previous: Option<u64>,
}

impl Anchor {
    #[inline]
    pub fn matches(self, previous: u64, token: u64) -> bool {
        token == self.token && self.previous.is_none_or(|wanted| wanted == previous)
    }
}

pub fn is_wait(class: CallClass) -> bool {
    class.is_sync() || class == CallClass::Copy
}

/// Counts a call in its step. `size` is a kernel's blocks, or a graph's handle.
#[inline]
pub fn count(step: &mut WatchedStepRow, class: CallClass, size: u64) {
    match class {
        CallClass::Launch => (step.launches, step.blocks) = (step.launches + 1, step.blocks.saturating_add(size)),
        CallClass::GraphLaunch => (step.launches, step.graphs) = (step.launches + 1, step.graphs.wrapping_add(size)),
        class => step.waits += u64::from(is_wait(class)),
    }
}

/// Report the next so many calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listen {
    pub number: u32,
    pub calls: u32,
}

/// Each of `listening` and `window` asks for something when it takes a new value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub anchor: Option<Anchor>,
    pub listening: Option<Listen>,
    pub window: u32,
    /// Whether a window may be opened after which CUPTI has to stay in the process.
    pub may_stay: bool,
}

impl Orders {
    pub fn path(folder: &Path, pid: u32) -> PathBuf {
        folder.join(format!("{pid}.orders"))
    }

    pub fn read(folder: &Path, pid: u32) -> Option<Orders> {
        serde_json::from_slice(&std::fs::read(Self::path(folder, pid)).ok()?).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// So far. Graph launches are among the calls.
    pub calls: u64,
    pub graph_launches: u64,
    /// Those of its largest graph; `None` while it has used no graph.
    pub graph_nodes: Option<u64>,
    /// The last that is over, with all its rows written; and why it was never opened, if it was not.
    pub window: u32,
    pub refusal: Option<String>,
    pub is_cupti_attached: bool,
}
