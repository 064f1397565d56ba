//! The questions of `gpuwhy watch` (docs/watching.md). While a program runs, [`learn`] finds its steps and [`judge`] tells
//! the slow ones. [`explain`] says, from a recording that was saved, what was different.

pub mod explain;
pub mod judge;
pub mod learn;
mod polling;
mod times;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

pub use times::Times;

use gpuwhy_trace::format::WatchedStepRow;

use crate::base::thresholds::steps::LIKE_LENGTH_FACTOR;

/// Why a recording was saved. Where several apply at once, the later one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// Another rank on the host has saved.
    Peer,
    Snapshot,
    Slowdown,
    SlowStep,
    Hang,
    Killed,
    OutOfMemory,
    Fault,
}

impl Trigger {
    pub const ALL: [Trigger; 8] = {
        use Trigger::*;
        [Peer, Snapshot, Slowdown, SlowStep, Hang, Killed, OutOfMemory, Fault]
    };

    pub fn as_str(self) -> &'static str {
        ["peer", "snapshot", "slowdown", "slow_step", "hang", "killed", "out_of_memory", "fault"][self as usize]
    }
}

/// Steps that launch about as much, and so should take about as long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size {
    /// These two are logarithms, to bases of [`LIKE_LENGTH_FACTOR`] and the root of 2.
    launches: u32,
    blocks: u32,
    waits: u64,
    graphs: u64,
}

impl Size {
    pub fn of(step: &WatchedStepRow) -> Size {
        let scale = |count: u64, base: f64| (count as f64 + 1.0).log(base) as u32;
        Size {
            launches: scale(step.launches, LIKE_LENGTH_FACTOR),
            blocks: scale(step.blocks, std::f64::consts::SQRT_2),
            waits: step.waits.min(8),
            graphs: step.graphs,
        }
    }
}

/// Without the time in which the program had nothing to do, and without ours.
pub fn length_ns(step: &WatchedStepRow) -> i64 {
    (step.duration_ns - step.idle_ns - step.own_ns).max(0)
}
