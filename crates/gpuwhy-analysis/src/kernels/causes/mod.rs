//! Why a kernel is slow, and what mending that would leave of its time.
//!
//! A mended kernel is taken to run until its next busiest unit is as busy as a good kernel gets one.

mod structure;
mod waste;

use serde::Serialize;
use ts_rs::TS;

use super::Profile;
use crate::base::limiter::Limiter;
use crate::base::thresholds::causes::{LATENCY_BOUND_REMAINING, USES_TENSOR_CORES_PERCENT};
use crate::base::thresholds::counters::{BOUND_FROM_PERCENT, MOST_REMAINING, REACHABLE_PERCENT};
use crate::base::thresholds::model::SHORTEST_KERNEL_NS;
use structure::*;
use waste::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(into = "&str")]
#[ts(type = "string")]
pub enum CauseKind {
    UncoalescedAccess,
    BankConflicts,
    LocalMemory,
    AccidentalDouble,
    Divergence,
    SlowInstructions,
    SmallGrid,
    AtomicContention,
    LowOccupancy,
    RepeatedLoads,
    NarrowAccess,
    LittleWorkPerThread,
    Barriers,
    DependentLoads,
    LastWave,
}

impl From<CauseKind> for &str {
    fn from(kind: CauseKind) -> Self {
        kind.as_str()
    }
}

impl CauseKind {
    /// Also the name of the rule that reports it.
    pub const fn as_str(self) -> &'static str {
        match self {
            CauseKind::UncoalescedAccess => "uncoalesced_access",
            CauseKind::BankConflicts => "bank_conflicts",
            CauseKind::LocalMemory => "local_memory",
            CauseKind::AccidentalDouble => "accidental_double",
            CauseKind::Divergence => "divergence",
            CauseKind::SlowInstructions => "slow_instructions",
            CauseKind::SmallGrid => "small_grid",
            CauseKind::AtomicContention => "atomic_contention",
            CauseKind::LowOccupancy => "low_occupancy",
            CauseKind::RepeatedLoads => "repeated_loads",
            CauseKind::NarrowAccess => "narrow_access",
            CauseKind::LittleWorkPerThread => "little_work_per_thread",
            CauseKind::Barriers => "barriers",
            CauseKind::DependentLoads => "dependent_loads",
            CauseKind::LastWave => "last_wave",
        }
    }
}

#[derive(Clone)]
pub struct Cause {
    pub kind: CauseKind,
    pub message: String,
    pub remedy: String,
    /// The share of the kernel's time that would be left.
    pub remains: f64,
}

/// The message, the remedy and the share that would be left.
type Found = (String, String, f64);

pub struct Detector {
    pub kind: CauseKind,
    pub meaning: &'static str,
    find: fn(&Profile) -> Option<Found>,
}

/// How many of [`CAUSES`] are those of `waste`, which come first.
const OF_WASTE: usize = 9;

pub const CAUSES: [Detector; 15] = [
    Detector {
        kind: CauseKind::UncoalescedAccess,
        meaning: "A warp's threads touch scattered addresses, so most of each 32-byte sector that moves is not used.",
        find: uncoalesced_access,
    },
    Detector {
        kind: CauseKind::BankConflicts,
        meaning: "A warp's threads hit one bank of shared memory, so an access takes many turns.",
        find: bank_conflicts,
    },
    Detector {
        kind: CauseKind::LocalMemory,
        meaning: "Arrays or spilled registers lie in local memory, which is as slow as global memory.",
        find: local_memory,
    },
    Detector {
        kind: CauseKind::AccidentalDouble,
        meaning: "Floats are converted to doubles and back around most double-precision operations.",
        find: accidental_double,
    },
    Detector {
        kind: CauseKind::Divergence,
        meaning: "Most of a warp's threads sit out most of its instructions.",
        find: divergence,
    },
    Detector {
        kind: CauseKind::SlowInstructions,
        meaning: "The special-function unit is the limit: it does divisions, conversions and transcendental functions at a fraction of the usual rate.",
        find: slow_instructions,
    },
    Detector {
        kind: CauseKind::SmallGrid,
        meaning: "The kernel has fewer blocks than the GPU has SMs.",
        find: small_grid,
    },
    Detector {
        kind: CauseKind::AtomicContention,
        meaning: "Atomic operations pile up on one address, and so on one slice of the L2 cache.",
        find: atomic_contention,
    },
    Detector {
        kind: CauseKind::LowOccupancy,
        meaning: "So few warps fit on an SM that it has none ready while they wait. Without counters it is found from the launch's shape, and the what-if assumes a kernel twice as fast.",
        find: low_occupancy,
    },
    Detector {
        kind: CauseKind::RepeatedLoads,
        meaning: "The kernel waits for the caches or shared memory, from which it loads the same data again and again.",
        find: repeated_loads,
    },
    Detector {
        kind: CauseKind::NarrowAccess,
        meaning: "Each thread loads only one or two bytes at a time, which keeps too few bytes in flight.",
        find: narrow_access,
    },
    Detector {
        kind: CauseKind::LittleWorkPerThread,
        meaning: "Each thread loads only a few bytes, so the time goes to starting threads and to combining their results.",
        find: little_work_per_thread,
    },
    Detector {
        kind: CauseKind::Barriers,
        meaning: "Warps spend much of their time waiting for each other at barriers.",
        find: barriers,
    },
    Detector {
        kind: CauseKind::DependentLoads,
        meaning: "Each load waits for the one before it, so a warp has only one in flight.",
        find: dependent_loads,
    },
    Detector {
        kind: CauseKind::LastWave,
        meaning: "The last wave of blocks is nearly empty, and most SMs idle during it.",
        find: last_wave,
    },
];

impl Profile<'_> {
    /// Largest saving first. Waste hides what else holds a kernel back, so its structure is judged only once that is gone.
    pub fn causes(&self) -> Vec<Cause> {
        let least = self.duration_ns().map_or(0.0, |duration_ns| SHORTEST_KERNEL_NS as f64 / duration_ns);
        let cause = |detector: &Detector| {
            let (message, remedy, remains) = (detector.find)(self).filter(|found| found.2 <= MOST_REMAINING)?;
            Some(Cause { kind: detector.kind, message, remedy, remains: remains.max(least) })
        };
        let (of_waste, of_structure) = CAUSES.split_at(OF_WASTE);
        let mut causes = Vec::from_iter(of_waste.iter().filter_map(cause));
        causes.sort_by(|a, b| a.remains.total_cmp(&b.remains));
        if causes.is_empty() && !self.is_pipelined() {
            causes.extend(of_structure.iter().find_map(cause));
        }
        if self.is_too_short() { Vec::new() } else { causes }
    }

    /// Tensor-core kernels are built in stages that hide their waits. So is a kernel taken to be whose counters do not say.
    pub(super) fn is_pipelined(&self) -> bool {
        self.of_active("sm__pipe_tensor_cycles_active").is_none_or(|tensor| tensor > USES_TENSOR_CORES_PERCENT)
    }

    fn is_bound_by(&self, limiters: &[Limiter]) -> Option<()> {
        limiters.contains(&self.limiter()?).then_some(())
    }

    /// What is left when memory has only this share of its traffic.
    fn with_less_traffic(&self, share: f64) -> Option<f64> {
        let (memory, compute) = (self.memory_level()?, self.compute_level()?);
        // A kernel that waits on latency gains only about as much as it sheds.
        Some(if memory < BOUND_FROM_PERCENT {
            share.max(LATENCY_BOUND_REMAINING)
        } else {
            (share * memory).max(compute) / memory.max(REACHABLE_PERCENT)
        })
    }

    fn with_fewer_instructions(&self, share: f64) -> Option<f64> {
        Some(share.max(self.memory_level()? / REACHABLE_PERCENT))
    }

    /// What is left when nothing waits on latency.
    fn at_full_throughput(&self) -> Option<f64> {
        Some(self.memory_level()?.max(self.compute_level()?) / REACHABLE_PERCENT)
    }
}
