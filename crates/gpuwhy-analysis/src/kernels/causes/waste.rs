//! Causes that waste one unit of the GPU, and have a local fix.

use super::Found;
use crate::base::hardware::{SCHEDULERS_PER_SM, SECTOR_BYTES, WARP_THREADS};
use crate::base::limiter::Limiter;
use crate::base::thresholds::causes::*;
use crate::base::thresholds::counters::{BOUND_FROM_PERCENT, REACHABLE_PERCENT};
use crate::kernels::Profile;
use crate::kernels::occupancy::OccupancyLimiter;

pub(super) fn uncoalesced_access(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Memory, Limiter::Latency])?;
    let waste =
        |way| Some((kernel.excess_sectors(way)?, way, kernel.sectors_per_request(way)?, kernel.efficiency(way)?));
    let (_, way, sectors, used) = ["ld", "st"].into_iter().filter_map(waste).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let wasted: f64 = ["ld", "st"].into_iter().filter_map(|way| kernel.excess_sectors(way)).sum();
    let all: f64 =
        [kernel.global_sectors("ld"), kernel.global_sectors("st"), kernel.local_sectors()].into_iter().flatten().sum();
    Some((
        format!("A warp's {} touches {sectors:.0} sectors, and uses {used:.0}% of their bytes.", if way == "ld" { "load" } else { "store" }),
        "Let neighbouring threads touch neighbouring addresses: change the layout or the indexing, or go through a tile in shared memory.".to_owned(),
        kernel.with_less_traffic(1.0 - wasted / all).filter(|_| wasted >= all * WASTED_TRAFFIC_SHARE)?,
    ))
}

pub(super) fn bank_conflicts(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Memory, Limiter::Latency])?;
    let (conflicts, turns) = (
        kernel.sum("l1tex__data_bank_conflicts_pipe_lsu_mem_shared")?,
        kernel.sum("l1tex__data_pipe_lsu_wavefronts_mem_shared")?,
    );
    // Each conflict holds an SM's shared memory for a cycle.
    let lost = 100.0 * conflicts / (kernel.cycles()? * kernel.sm_count()?);
    let l1 = kernel.of_elapsed("l1tex__throughput").or(kernel.memory_level())?;
    let others =
        [kernel.of_elapsed("gpu__dram_throughput"), kernel.of_elapsed("lts__throughput"), kernel.compute_level()];
    let next = others.into_iter().flatten().fold(l1 - lost, f64::max);
    (conflicts >= turns * WASTED_TRAFFIC_SHARE && lost >= BANK_CONFLICT_CYCLES_PERCENT).then_some(())?;
    Some((
        format!("Bank conflicts make {:.0}% of its shared-memory traffic.", 100.0 * conflicts / turns),
        "Pad the shared array's rows by one element, or swizzle its index, so that a warp's threads hit different banks.".to_owned(),
        (next / REACHABLE_PERCENT).max(1.0 - lost / 100.0),
    ))
}

pub(super) fn local_memory(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Memory, Limiter::Latency])?;
    let local = kernel.local_sectors()?;
    let share = Some(local / (local + kernel.global_sectors("ld")? + kernel.global_sectors("st").unwrap_or(0.0)))
        .filter(|&share| share >= WASTED_TRAFFIC_SHARE)?;
    Some((
        format!("Local memory makes {:.0}% of its loads and stores: {}.", 100.0 * share, crate::base::units::bytes((local * SECTOR_BYTES) as u64)),
        "Index arrays only with constants, by unrolling, or put them in shared memory; for spills, which `ptxas -v` counts, allow more registers.".to_owned(),
        kernel.with_less_traffic(1.0 - share)?,
    ))
}

pub(super) fn accidental_double(kernel: &Profile) -> Option<Found> {
    let doubles: f64 = ["dadd", "dmul", "dfma"].into_iter().filter_map(|kind| kernel.instructions(kind)).sum();
    let slow = kernel.of_active("sm__inst_executed_pipe_xu")?.max(kernel.of_active("sm__pipe_fp64_cycles_active")?);
    let conversions = kernel
        .instructions("conversion")
        .filter(|&conversions| DOUBLES_PER_CONVERSION.contains(&(doubles / conversions)))?;
    (doubles > 0.0 && slow >= BOUND_FROM_PERCENT).then_some(())?;
    Some((
        format!(
            "It makes {:.1} conversions for each double-precision operation, as when floats meet a double literal.",
            conversions / doubles
        ),
        "Write 0.5f for 0.5, and call sinf and fabsf, not sin and fabs.".to_owned(),
        kernel.with_fewer_instructions(issue_level(kernel)? / REACHABLE_PERCENT)?,
    ))
}

/// Each of an SM's schedulers issues at most one instruction a cycle.
fn issue_level(kernel: &Profile) -> Option<f64> {
    Some(kernel.get("sm__inst_executed.avg.per_cycle_active")? / SCHEDULERS_PER_SM * 100.0)
}

pub(super) fn divergence(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Compute, Limiter::Instruction])?;
    let threads = kernel.threads_per_instruction().filter(|&threads| threads < DIVERGENT_BELOW_THREADS)?;
    Some((
        format!("Only {threads:.1} of a warp's 32 threads take part in an instruction."),
        "Give a warp's threads the same path and the same amount of work: sort or compact the work, or let the whole warp share each long item.".to_owned(),
        kernel.with_fewer_instructions(threads / WARP_THREADS)?,
    ))
}

/// The GPU has no instruction for it, and goes by way of a float. So conversions with no arithmetic on floats show it.
fn integer_division(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Instruction])?;
    // The compiler loads constants with 16-bit multiplications, so those are no sign of floats.
    let of_floats = kernel.arithmetic().into_iter().map(|done| if done.kind == "fp16" { 0.0 } else { done.operations });
    let floats = of_floats.reduce(|all, next| all + next)?;
    let divisions = kernel.instructions("conversion").filter(|&conversions| conversions > 2.0 * floats)? / 2.0;
    let all = kernel.sum("sm__inst_executed")? * kernel.threads_per_instruction()?;
    let special = kernel.of_active("sm__inst_executed_pipe_xu")?;
    // Each takes one reciprocal beside its two conversions, which a kernel that only converts does not.
    let of_special_unit = all * special / issue_level(kernel)? / SCHEDULERS_PER_SM / 2.0;
    (of_special_unit >= 2.5 * divisions).then_some(())?;
    let [share, wide] = DIVISION_INSTRUCTIONS.map(|each| divisions * each / all);
    // A division of 64 bits has the same conversions among far more instructions, so counters cannot tell the width.
    let may_be_wide = special < BOUND_FROM_PERCENT;
    (WASTED_TRAFFIC_SHARE..1.0).contains(if may_be_wide { &wide } else { &share }).then_some(())?;
    let (share_percent, wide_percent) = (100.0 * share, 100.0 * wide);
    let amount = match may_be_wide {
        true => format!(
            "{share_percent:.0}% of its instructions if they have 32 bits, which the saving is for, and {wide_percent:.0}% if 64"
        ),
        false => format!("{share_percent:.0}% of its instructions"),
    };
    Some((
        format!("Dividing integers, or taking a remainder, makes about {amount}."),
        "Use a mask or a shift for a power of two, divide by a constant, or index so that no division is needed."
            .to_owned(),
        kernel.with_fewer_instructions(1.0 - share)?,
    ))
}

pub(super) fn slow_instructions(kernel: &Profile) -> Option<Found> {
    // Conversions to double and divergence keep the same unit busy, and are the more useful diagnosis.
    (accidental_double(kernel).is_none() && divergence(kernel).is_none()).then_some(())?;
    integer_division(kernel).or_else(|| special_functions(kernel))
}

fn special_functions(kernel: &Profile) -> Option<Found> {
    let level = kernel.of_active("sm__inst_executed_pipe_xu").filter(|&level| {
        level >= SPECIAL_FUNCTION_BOUND_PERCENT
            && Some(level + SPECIAL_FUNCTION_MARGIN_POINTS) >= kernel.compute_level()
    })?;
    Some((
        format!("Divisions, conversions or transcendental functions keep the special-function unit {level:.0}% busy."),
        "Divide by constants, or multiply by a reciprocal that is worked out once; move such instructions out of the loop.".to_owned(),
        // What surrounds a slow instruction mostly goes with it.
        kernel.with_fewer_instructions(issue_level(kernel)? / 100.0)?,
    ))
}

pub(super) fn small_grid(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Latency])?;
    let (blocks, sms) = (kernel.blocks()?, kernel.sm_count()?);
    (blocks <= sms * SMALL_GRID_SM_SHARE).then_some(())?;
    Some((
        format!("It has {blocks:.0} blocks for {sms:.0} SMs."),
        "Split the work into more blocks, or run other kernels beside it.".to_owned(),
        (blocks / sms).max(kernel.at_full_throughput()?),
    ))
}

pub(super) fn atomic_contention(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Latency])?;
    let busiest = kernel.get("lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed")?;
    let mean = kernel.of_elapsed("lts__d_atomic_input_cycles_active")?;
    (busiest >= ATOMIC_SLICE_BUSY_PERCENT && busiest >= ATOMIC_SLICE_OVER_MEAN * mean).then_some(())?;
    Some((
        format!(
            "Its atomics pile up on few addresses: one slice of the L2 cache does {:.0} times the mean.",
            busiest / mean.max(0.01)
        ),
        "Reduce within the warp or the block first, and let one thread of each do the atomic.".to_owned(),
        kernel.at_full_throughput()?,
    ))
}

pub(super) fn low_occupancy(kernel: &Profile) -> Option<Found> {
    kernel.is_bound_by(&[Limiter::Latency])?;
    let ((architecture, launch), occupancy) =
        (kernel.launch()?, kernel.occupancy().filter(|found| found.occupancy_percent <= LOW_OCCUPANCY_PERCENT)?);
    // More room is of no use to a grid that fits already.
    (!kernel.is_pipelined() && kernel.waves()? > 1.0).then_some(())?;
    let limiter = occupancy.limiter;
    let allow = if limiter == OccupancyLimiter::SharedMemory { "allows" } else { "allow" };
    Some((
        format!("Its {limiter} {allow} an occupancy of only {:.0}%.", occupancy.occupancy_percent),
        format!("Let more warps fit: {}.", architecture.next_step(launch)?),
        (occupancy.occupancy_percent / ENOUGH_OCCUPANCY_PERCENT).max(kernel.at_full_throughput()?),
    ))
}
