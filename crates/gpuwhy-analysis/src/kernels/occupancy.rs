//! How many blocks of a launch fit on one SM at once. It needs no GPU, only the architecture's limits.

use gpuwhy_trace::format::Detail;
use gpuwhy_trace::{Device, Trace, Work};
use serde::Serialize;
use ts_rs::TS;

use crate::base::hardware;

const WARP: u32 = 32;
const MOST_THREADS: u32 = 1024;
const MOST_REGISTERS: u32 = 255;
/// An SM's registers are split among its four schedulers, and a warp gets its own in units of 256.
const SCHEDULERS: u32 = 4;
const REGISTERS_PER_SCHEDULER: u32 = 16_384;
const REGISTER_UNIT: u32 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    /// The compute capability without its dot.
    pub sm: u32,
    pub warps: u32,
    blocks: u32,
    shared_kib: u32,
}

const fn architecture(sm: u32, warps: u32, blocks: u32, shared_kib: u32) -> Architecture {
    Architecture { sm, warps, blocks, shared_kib }
}

pub const ARCHITECTURES: [Architecture; 16] = [
    architecture(70, 64, 32, 96),
    architecture(72, 64, 32, 96),
    architecture(75, 32, 16, 64),
    architecture(80, 64, 32, 164),
    architecture(86, 48, 16, 100),
    architecture(87, 48, 16, 164),
    architecture(88, 48, 16, 100),
    architecture(89, 48, 24, 100),
    architecture(90, 64, 32, 228),
    architecture(100, 64, 32, 228),
    architecture(101, 48, 24, 228),
    architecture(103, 64, 32, 228),
    architecture(107, 32, 16, 228),
    architecture(110, 48, 24, 228),
    architecture(120, 48, 24, 100),
    architecture(121, 48, 24, 100),
];

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub threads: u32,
    pub registers: u32,
    /// Static and dynamic together.
    pub shared_bytes: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Occupancy {
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
    pub occupancy_percent: f64,
    /// The first of the resources that allow the fewest blocks.
    pub limiter: OccupancyLimiter,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum OccupancyLimiter {
    #[default]
    Warps,
    Registers,
    SharedMemory,
    /// The SM's slots for blocks.
    Blocks,
}

impl std::fmt::Display for OccupancyLimiter {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Warps => "warps",
            Self::Registers => "registers",
            Self::SharedMemory => "shared memory",
            Self::Blocks => "blocks",
        })
    }
}

/// The blocks that each resource allows. `None` for one that the launch does not use.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub warps: u32,
    pub registers: Option<u32>,
    pub shared_memory: Option<u32>,
    pub blocks: u32,
}

/// The smallest change that gives more warps.
#[derive(Clone, Debug, Serialize)]
pub struct NextStep {
    pub threads: Option<u32>,
    pub registers: Option<u32>,
    pub shared_bytes: Option<u32>,
    pub occupancy_percent: f64,
}

impl Architecture {
    /// `sm_90`, `sm_90a`, `90` or `9.0`.
    pub fn named(name: &str) -> Option<Architecture> {
        let sm: u32 = name
            .trim_start_matches(|letter: char| !letter.is_ascii_digit())
            .trim_end_matches(['a', 'f'])
            .replace('.', "")
            .parse()
            .ok()?;
        ARCHITECTURES.into_iter().find(|known| known.sm == sm).filter(|_| !name.starts_with("gfx"))
    }

    pub fn of(device: &Device) -> Option<Architecture> {
        let sm = hardware::nvidia_sm(device)?;
        ARCHITECTURES.into_iter().find(|known| known.sm == sm)
    }

    /// What the driver keeps of each block's shared memory, and the unit in which that is given out.
    fn shared_overhead(self) -> (u32, u32) {
        if self.sm >= 80 { (1024, 128) } else { (0, 256) }
    }

    pub fn occupancy(self, launch: Launch) -> Occupancy {
        let (warps, (reserved, unit)) = (launch.threads.div_ceil(WARP).max(1), self.shared_overhead());
        let per_warp = (launch.registers.min(1 << 16) * WARP).next_multiple_of(REGISTER_UNIT);
        let by_registers = REGISTERS_PER_SCHEDULER.checked_div(per_warp).map(|each| each * SCHEDULERS / warps);
        let shared = (launch.shared_bytes.min(1 << 30) + reserved).next_multiple_of(unit);
        let limits = Limits {
            warps: if launch.threads > MOST_THREADS { 0 } else { self.warps / warps },
            registers: by_registers.map(|blocks| if launch.registers > MOST_REGISTERS + 1 { 0 } else { blocks }),
            shared_memory: (self.shared_kib * 1024).checked_div(shared),
            blocks: self.blocks,
        };
        let named = [
            (Some(limits.warps), OccupancyLimiter::Warps),
            (limits.registers, OccupancyLimiter::Registers),
            (limits.shared_memory, OccupancyLimiter::SharedMemory),
            (Some(limits.blocks), OccupancyLimiter::Blocks),
        ];
        let known = named.into_iter().filter_map(|(blocks, name)| Some((blocks?, name)));
        let (blocks_per_sm, limiter) = known.min_by_key(|(blocks, _)| *blocks).unwrap_or_default();
        let warps_per_sm = blocks_per_sm * warps;
        let occupancy_percent = (1e4 * f64::from(warps_per_sm) / f64::from(self.warps)).round() / 100.0;
        Occupancy { blocks_per_sm, warps_per_sm, occupancy_percent, limiter, limits }
    }

    /// Fewer registers or less shared memory for one more block; else the nearest better block size.
    pub fn next_step(self, launch: Launch) -> Option<NextStep> {
        let now = self.occupancy(launch);
        let fits_more = |limit: Option<u32>| limit.is_none_or(|blocks| blocks > now.blocks_per_sm);
        let lighter = || {
            let registers = (1..=launch.registers.min(MOST_REGISTERS))
                .rev()
                .find(|&registers| fits_more(self.occupancy(Launch { registers, ..launch }).limits.registers));
            let (reserved, unit) = self.shared_overhead();
            let room = (self.shared_kib * 1024 / (now.blocks_per_sm + 1) / unit * unit).checked_sub(reserved)?;
            Some(Launch {
                registers: registers.or((launch.registers == 0).then_some(0))?,
                shared_bytes: launch.shared_bytes.min(room),
                ..launch
            })
        };
        let mut sizes: Vec<u32> = (WARP..=MOST_THREADS).step_by(WARP as usize).collect();
        sizes.sort_by_key(|threads| threads.abs_diff(launch.threads));
        let mut changes = lighter().into_iter().chain(sizes.into_iter().map(|threads| Launch { threads, ..launch }));
        let better = changes.find(|&other| self.occupancy(other).warps_per_sm > now.warps_per_sm)?;
        let changed = |new: u32, old: u32| (new != old).then_some(new);
        Some(NextStep {
            threads: changed(better.threads, launch.threads),
            registers: changed(better.registers, launch.registers),
            shared_bytes: changed(better.shared_bytes, launch.shared_bytes),
            occupancy_percent: self.occupancy(better).occupancy_percent,
        })
    }
}

/// `at most 64 registers a thread would give 50%`.
impl std::fmt::Display for NextStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let changes = [
            self.threads.map(|threads| format!("{threads} threads a block")),
            self.registers.map(|registers| format!("at most {registers} registers a thread")),
            self.shared_bytes.map(|bytes| {
                format!("at most {} bytes of shared memory a block", crate::base::units::number(bytes.into()))
            }),
        ];
        write!(
            f,
            "{} would give {:.0}%",
            Vec::from_iter(changes.into_iter().flatten()).join(" and "),
            self.occupancy_percent
        )
    }
}

impl Launch {
    pub fn of(detail: &Detail) -> Option<Launch> {
        let threads = detail.block_x?.checked_mul(detail.block_y?)?.checked_mul(detail.block_z?)?;
        let shared_bytes = detail.static_shared_bytes?.checked_add(detail.dynamic_shared_bytes.unwrap_or(0))?;
        Some(Launch { threads, registers: detail.registers?, shared_bytes })
    }
}

/// A kernel's architecture and launch, where the trace has both.
pub fn of_work(trace: &Trace, work: &Work) -> Option<(Architecture, Launch)> {
    let launch = Launch::of(&trace.details[work.detail])?;
    Some((Architecture::of(&trace.devices[trace.streams[work.stream].device])?, launch))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_resource_limits_in_turn_and_has_its_next_step() {
        let hopper = Architecture::named("sm_90a").unwrap();
        for ((threads, registers, shared_bytes), blocks, limiter, step) in [
            ((256, 32, 0), 8, OccupancyLimiter::Warps, None),
            ((256, 86, 0), 2, OccupancyLimiter::Registers, Some("at most 80 registers a thread would give 38%")),
            (
                (64, 16, 163_840),
                1,
                OccupancyLimiter::SharedMemory,
                Some("at most 115,712 bytes of shared memory a block would give 6%"),
            ),
            ((32, 16, 0), 32, OccupancyLimiter::Blocks, Some("64 threads a block would give 100%")),
            ((1024, 128, 0), 0, OccupancyLimiter::Registers, Some("at most 64 registers a thread would give 50%")),
        ] {
            let launch = Launch { threads, registers, shared_bytes };
            let found = hopper.occupancy(launch);
            assert_eq!((found.blocks_per_sm, found.limiter), (blocks, limiter), "{launch:?}");
            assert_eq!(hopper.next_step(launch).map(|step| step.to_string()).as_deref(), step);
        }
    }

    /// The file has a launch a line: the architecture, threads, registers, shared bytes, and the blocks that fit.
    #[test]
    #[ignore = "needs the answers of tests/occupancy/toolkit.cpp, in the file that GPUWHY_TEST_OCCUPANCY names"]
    fn occupancy_equals_the_toolkits() {
        let answers = std::fs::read_to_string(std::env::var_os("GPUWHY_TEST_OCCUPANCY").unwrap()).unwrap();
        let mut seen = std::collections::BTreeSet::new();
        for line in answers.lines() {
            let [sm, threads, registers, shared_bytes, blocks] =
                Vec::from_iter(line.split(' ').map(|word| word.parse().unwrap())).try_into().unwrap();
            let found = Architecture::named(&format!("sm_{sm}")).unwrap().occupancy(Launch {
                threads,
                registers,
                shared_bytes,
            });
            assert_eq!(found.blocks_per_sm, blocks, "{line}");
            seen.insert(sm);
        }
        assert_eq!(seen.len(), ARCHITECTURES.len());
    }
}
