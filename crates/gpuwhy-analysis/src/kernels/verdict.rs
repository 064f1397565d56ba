//! What bounds a kernel, and how far it is from the least time that its work needs.

use super::Profile;
use super::figures::PIPES;
use crate::base::limiter::Limiter;
use crate::base::thresholds::causes::{NEAR_LIMIT_PERCENT, SAME_LEVEL_POINTS, SHORTEST_WITH_CAUSE_NS};
use crate::base::thresholds::counters::BOUND_FROM_PERCENT;

impl Profile<'_> {
    pub(super) fn limiter(&self) -> Option<Limiter> {
        let (memory, compute) = (self.memory_level()?, self.compute_level()?);
        let level = |(_, counter): &(&str, &str)| self.of_active(counter);
        let busiest = |pipes: &[(&str, &str)]| pipes.iter().filter_map(level).reduce(f64::max);
        Some(match () {
            _ if memory.max(compute) < BOUND_FROM_PERCENT => Limiter::Latency,
            // The SMs' figure includes their memory instructions.
            _ if memory >= compute - SAME_LEVEL_POINTS => Limiter::Memory,
            _ if busiest(&PIPES[..3]).is_some_and(|arithmetic| arithmetic < BOUND_FROM_PERCENT) => Limiter::Instruction,
            _ => Limiter::Compute,
        })
    }

    pub(super) fn verdict(&self) -> String {
        let Some(((limiter, memory), compute)) = self.limiter().zip(self.memory_level()).zip(self.compute_level())
        else {
            return "These counters do not say what bounds it; that needs the throughput of both memory and the SMs."
                .to_owned();
        };
        let busiest = |units: &mut dyn Iterator<Item = (&'static str, Option<f64>)>| {
            units.filter_map(|(unit, level)| Some((unit, level?))).max_by(|a, b| a.1.total_cmp(&b.1))
        };
        let units = [
            ("DRAM", "gpu__dram_throughput"),
            ("L1 and shared memory", "l1tex__throughput"),
            ("the L2 cache", "lts__throughput"),
        ];
        match limiter {
            Limiter::Latency => {
                format!("Latency-bound: memory runs at {memory:.0}% of its peak, and the SMs at {compute:.0}%.")
            }
            Limiter::Memory => {
                let found = busiest(&mut units.into_iter().map(|(unit, counter)| (unit, self.of_elapsed(counter))));
                let (unit, level) = found.unwrap_or(("memory", memory));
                format!("Memory-bound: {unit} at {level:.0}% of the peak.")
            }
            _ => {
                let found = busiest(&mut PIPES.into_iter().map(|(pipe, counter)| (pipe, self.of_active(counter))));
                let pipe = found.map_or(String::new(), |(pipe, level)| {
                    format!(", and the {} pipe at {level:.0}%", pipe.replace('_', "-"))
                });
                format!(
                    "{}-bound: the SMs at {compute:.0}% of their peak{pipe}.",
                    if limiter == Limiter::Compute { "Compute" } else { "Instruction" }
                )
            }
        }
    }

    /// The longer of two times: the bytes that it needs of DRAM, and its arithmetic, each at the GPU's peak.
    pub(super) fn floor_ns(&self) -> Option<f64> {
        let (duration_ns, hertz) = (self.duration_ns()?, self.clock_hz()?);
        // Unused parts of sectors and local memory are not needed. A pipelined kernel's copies are in neither count.
        let used = self.used_bytes("ld").filter(|_| !self.is_pipelined());
        let used = used.map(|loaded| loaded + self.used_bytes("st").unwrap_or(0.0));
        let needed_share = used.zip(self.dram_bytes()).map_or(1.0, |(used, moved)| (used / moved).min(1.0));
        let of_bytes_ns = duration_ns * needed_share * self.of_elapsed("gpu__dram_throughput")? / 100.0;
        let seconds = self.arithmetic().into_iter().filter_map(|it| Some(it.operations / it.peak_per_cycle? / hertz));
        Some(seconds.map(|seconds| seconds * 1e9).fold(of_bytes_ns, f64::max).min(duration_ns))
    }

    pub(super) fn is_too_short(&self) -> bool {
        self.duration_ns().is_some_and(|duration_ns| duration_ns < SHORTEST_WITH_CAUSE_NS)
    }

    /// For a kernel that has no cause.
    pub(super) fn why_no_cause(&self) -> Option<&'static str> {
        self.limiter()?;
        let pipes = PIPES[..3].iter().filter_map(|(_, counter)| self.of_active(counter));
        let busy_share = self.of_elapsed("sm__cycles_active").unwrap_or(100.0) / 100.0;
        let mut levels = pipes.map(|level| level * busy_share).chain(self.of_elapsed("gpu__dram_throughput"));
        Some(match () {
            _ if self.is_too_short() => "It is so short that starting and ending are most of it; launch it less often.",
            _ if levels.any(|level| level >= NEAR_LIMIT_PERCENT) => {
                "It is near the GPU's limit: only fewer bytes or less arithmetic would make it much faster."
            }
            _ => "Its counters show no cause.",
        })
    }
}
