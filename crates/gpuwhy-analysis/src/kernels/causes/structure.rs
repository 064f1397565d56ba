//! Causes in how a kernel shares its work among threads. Each needs it written another way, and the first that fits counts.

use super::Found;
use crate::base::hardware::WARP_THREADS;
use crate::base::limiter::Limiter;
use crate::base::thresholds::causes::*;
use crate::base::thresholds::counters::{BOUND_FROM_PERCENT, REACHABLE_PERCENT};
use crate::kernels::Profile;

impl Profile<'_> {
    fn load_requests(&self) -> Option<f64> {
        self.sum("l1tex__t_requests_pipe_lsu_mem_global_op_ld").filter(|&requests| requests > 0.0)
    }

    fn shared_wavefronts(&self) -> Option<f64> {
        self.sum("l1tex__data_pipe_lsu_wavefronts_mem_shared")
    }

    /// Counters cannot show that a kernel multiplies matrices, and tensor cores cost precision, so this is no cause.
    pub(in crate::kernels) fn tensor_core_advice(&self) -> Option<&'static str> {
        let (all, duration_ns) = (self.arithmetic(), self.duration_ns().filter(|_| !self.is_too_short())?);
        let ordinary = all.iter().filter(|it| ["fp16", "fp32"].contains(&it.kind.as_str()));
        let most = ordinary.max_by(|a, b| a.operations.total_cmp(&b.operations))?;
        let arithmetic_ns = 1e9 * most.operations / most.peak_per_cycle? / self.clock_hz()?;
        let of_bytes_ns = duration_ns * self.of_elapsed("gpu__dram_throughput")? / 100.0;
        let loads = self.load_requests()? + self.shared_wavefronts()?;
        (self.of_active("sm__pipe_tensor_cycles_active")? < USES_TENSOR_CORES_PERCENT
            && arithmetic_ns > of_bytes_ns
            && loads / self.warps()? >= FEWEST_REPEATED_LOADS
            && most.operations / 2.0 / WARP_THREADS / loads <= MOST_MATRIX_FMAS_PER_LOAD)
            .then_some("It uses no tensor cores; if it multiplies matrices, they lower its floor several times, in TF32 or 16 bits.")
    }

    /// The share of its time that its bytes and its arithmetic need in a good kernel.
    fn at_its_floor(&self) -> Option<f64> {
        Some(100.0 * self.floor_ns()? / self.duration_ns()? / REACHABLE_PERCENT)
    }

    fn has_room_in_dram(&self) -> Option<()> {
        (self.of_elapsed("gpu__dram_throughput")? < BOUND_FROM_PERCENT).then_some(())
    }
}

pub(super) fn repeated_loads(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Memory]).and(kernel.has_room_in_dram())?;
    let (requests, wavefronts) = (kernel.load_requests()?, kernel.shared_wavefronts()?);
    // Only a thread that loops has anything to use twice.
    ((requests + wavefronts) / kernel.warps()? >= FEWEST_REPEATED_LOADS).then_some(())?;
    let (message, remedy) = if wavefronts > requests {
        let times = Some(wavefronts / requests).filter(|&times| times >= REPEATED_LOADS_FACTOR)?;
        (
            format!("It goes to shared memory {times:.0} times for each load from global memory."),
            "Keep values in registers: let each thread compute a tile of results, such as 2 × 2 or 4 × 4.",
        )
    } else {
        let (loaded, read) = (kernel.used_bytes("ld")?, kernel.dram_bytes()?);
        (loaded >= read * REPEATED_LOADS_FACTOR).then_some(())?;
        let [loaded, read] = [loaded, read].map(|bytes| crate::base::units::bytes(bytes as u64));
        (
            format!("It loads {loaded} through the caches, and moves only {read} of DRAM."),
            "Load each tile once into shared memory, and let each thread compute several results from what it has in registers.",
        )
    };
    let remains = REPEATED_LOADS_REMAINING.max(kernel.at_its_floor()?);
    Some((format!("{message} The saving is for half as many."), remedy.to_owned(), remains))
}

pub(super) fn narrow_access(kernel: &Profile) -> Option<Found> {
    kernel.has_room_in_dram()?;
    let bytes = kernel.used_bytes("ld")? / kernel.load_requests()? / kernel.threads_per_instruction()?;
    // A warp that loads one address for all its threads is not narrow, and a kernel that computes much does not mind.
    let is_streamed = kernel.efficiency("ld")? >= REACHABLE_PERCENT
        && kernel.sum("sm__inst_executed")? / kernel.load_requests()? <= MOST_STREAMING_INSTRUCTIONS;
    (is_streamed && bytes <= NARROW_BYTES).then_some(())?;
    Some((
        format!("A thread loads only {} at a time.", crate::base::units::count(bytes.round().max(1.0) as u64, "byte")),
        "Let each thread load and store 16 bytes at once, as a uint4 or a float4. In Triton, give each program a larger block."
            .to_owned(),
        kernel.at_its_floor()?.max(bytes / WIDEST_BYTES),
    ))
}

pub(super) fn little_work_per_thread(kernel: &Profile) -> Option<Found> {
    kernel.has_room_in_dram()?;
    let (warps, requests) = (kernel.warps()?, kernel.load_requests()?);
    let bytes = kernel.used_bytes("ld")? / warps / WARP_THREADS;
    // What goes through shared memory far more often than it is loaded, and is hardly stored, is being summed up.
    let reduces = kernel.shared_wavefronts()? >= requests * REPEATED_LOADS_FACTOR
        && kernel.global_sectors("st")? * REPEATED_LOADS_FACTOR <= kernel.global_sectors("ld")?;
    let only_starts = kernel.limiter()? == Limiter::Latency
        && kernel.sum("sm__inst_executed")? / warps <= MOST_STREAMING_INSTRUCTIONS;
    (bytes <= LITTLE_WORK_BYTES && kernel.waves()? >= MANY_WAVES && (reduces || only_starts)).then_some(())?;
    let (combining, remedy) = match reduces {
        true => (
            ", and its block then combines them through shared memory",
            "Let each thread sum many elements in a register, with a grid-stride loop, and combine those with warp shuffles.",
        ),
        false => ("", "Give each thread several elements, with wide accesses or a grid-stride loop."),
    };
    let remains = kernel.at_its_floor()?.max(MANY_WAVES / kernel.waves()?);
    Some((format!("Each thread loads only {bytes:.0} bytes in all{combining}."), remedy.to_owned(), remains))
}

pub(super) fn barriers(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Latency])?;
    let share = kernel.stall_share("barrier").filter(|&share| share >= BARRIER_SHARE)?;
    Some((
        format!("Its warps wait at barriers for {:.0}% of their time.", 100.0 * share),
        "Do more between two barriers, give a block's warps equal work, or use shuffles and __syncwarp() within a warp."
            .to_owned(),
        (1.0 - share).max(kernel.at_full_throughput()?),
    ))
}

pub(super) fn dependent_loads(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Latency])?;
    let (requests, (architecture, _)) = (kernel.load_requests()?, kernel.launch()?);
    let resident = f64::from(architecture.warps) * kernel.of_active("sm__warps_active")? / 100.0;
    let active_cycles = kernel.cycles()? * kernel.sm_count()? * kernel.of_elapsed("sm__cycles_active")? / 100.0;
    let cycles = resident * active_cycles / requests;
    let waits = kernel.stall_share("long_scoreboard").is_none_or(|share| share >= 0.5)
        && kernel.sum("sm__inst_executed")? / requests <= MOST_STREAMING_INSTRUCTIONS;
    (waits && cycles >= CACHE_LATENCY_CYCLES && requests / kernel.warps()? >= FEWEST_CHAINED_LOADS).then_some(())?;
    Some((
        format!("A warp makes one load every {cycles:.0} cycles, so it has only one in flight. The saving is for two."),
        "Start several loads before using any: unroll the loop, mark pointers __restrict__, or follow several chains in each thread."
            .to_owned(),
        LATENCY_BOUND_REMAINING.max(kernel.at_full_throughput()?),
    ))
}

pub(super) fn last_wave(kernel: &Profile) -> Option<Found> {
    let (waves, active) = (kernel.waves()?, kernel.of_elapsed("sm__cycles_active")? / 100.0);
    (waves > 1.0 && waves.fract() > 0.0 && waves.fract() <= EMPTY_WAVE_SHARE).then_some(())?;
    let full = waves.floor() / waves * kernel.blocks()?;
    Some((
        format!("Its blocks make {waves:.2} waves, so its SMs are active for only {:.0}% of its time.", 100.0 * active),
        format!("Share the work among {full:.0} blocks, which fill their waves, or among many more smaller ones."),
        active.max(waves / waves.ceil()).max(kernel.at_its_floor()?),
    ))
}
