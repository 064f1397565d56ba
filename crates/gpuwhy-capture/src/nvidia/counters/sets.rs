//! The metrics of each `--set`, and the check of those that a user names.

use serde::{Deserialize, Serialize};

use super::host::Chip;
use super::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Set {
    /// Only the metrics that are named.
    None,
    #[default]
    Basic,
    Roofline,
    Full,
    /// No counters: only stall samples by source line.
    Source,
}

pub const DURATION: &str = "gpu__time_duration.sum";

/// What every verdict needs.
const BASIC: &str = "
    sm__cycles_elapsed.avg sm__cycles_elapsed.avg.per_second sm__cycles_active.avg.%E sm__throughput.avg.%E
    gpu__compute_memory_throughput.avg.%E gpu__dram_throughput.avg.%E l1tex__throughput.avg.%E lts__throughput.avg.%E
    dram__bytes_read.sum dram__bytes_write.sum dram__bytes_op_read.sum dram__bytes_op_write.sum
    sm__inst_executed.sum sm__inst_executed.avg.per_cycle_active sm__warps_active.avg.%A
    smsp__thread_inst_executed_per_inst_executed.ratio smsp__thread_inst_executed_pred_on_per_inst_executed.ratio
    sm__pipe_tensor_cycles_active.avg.%A sm__pipe_fma_cycles_active.avg.%A sm__pipe_fp64_cycles_active.avg.%A
    sm__pipe_alu_cycles_active.avg.%A sm__inst_executed_pipe_xu.avg.%A sm__inst_executed_pipe_lsu.avg.%A
    l1tex__t_sector_hit_rate.pct lts__t_sector_hit_rate.pct
    l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum l1tex__data_pipe_lsu_wavefronts_mem_shared.sum
    l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum
    l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum
    l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum l1tex__t_requests_pipe_lsu_mem_global_op_st.sum
    l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum
    smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct
    smsp__inst_executed_op_ldgsts.sum lts__t_sectors_op_red.sum lts__t_sectors_op_atom.sum lts__d_atomic_input_cycles_active.max.%E
    lts__d_atomic_input_cycles_active.avg.%E smsp__sass_thread_inst_executed_op_conversion_pred_on.sum";

/// Both `basic` and `roofline` have these.
const ROOFLINE: &str = "
    sm__cycles_elapsed.avg.per_second dram__cycles_elapsed.avg.per_second lts__cycles_elapsed.avg.per_second
    dram__bytes.sum dram__bytes.sum.peak_sustained lts__t_bytes.sum lts__t_bytes.sum.peak_sustained
    sm__throughput.avg.%E gpu__compute_memory_throughput.avg.%E gpu__dram_throughput.avg.%E";

const FULL: &str = "
    smsp__sass_average_branch_targets_threads_uniform.pct smsp__issue_active.avg.per_cycle_active
    smsp__warps_active.avg.per_cycle_active smsp__warps_eligible.avg.per_cycle_active";

fn of_set(set: Set, listed: &[String]) -> Vec<String> {
    let spelt = |list: &str| -> Vec<String> {
        let whole = |name: &str| {
            name.replace("%E", "pct_of_peak_sustained_elapsed").replace("%A", "pct_of_peak_sustained_active")
        };
        list.split_whitespace().map(whole).collect()
    };
    let mut roofline = spelt(ROOFLINE);
    for precision in ['h', 'f', 'd'] {
        roofline.extend(
            ["add", "mul", "fma"].map(|op| format!("smsp__sass_thread_inst_executed_op_{precision}{op}_pred_on.sum")),
        );
        roofline.push(format!("sm__sass_thread_inst_executed_op_{precision}fma_pred_on.sum.peak_sustained"));
    }
    roofline.extend(["add", "mul", "fma"].map(|op| format!("smsp__sass_thread_inst_executed_op_f{op}2_pred_on.sum")));
    let is_tensor_total = |name: &&String| {
        name.starts_with("sm__ops_path_tensor_src_") && !name.contains("sparsity") && !name.contains("realtime")
    };
    let is_part =
        |name: &&String| name.split_once("_dst_").is_some_and(|(whole, _)| listed.iter().any(|other| other == whole));
    let tensor = listed
        .iter()
        .filter(is_tensor_total)
        .filter(|name| !is_part(name) && !name.contains("int1") && !name.contains("int4"));
    roofline.extend(tensor.flat_map(|name| [format!("{name}.sum"), format!("{name}.sum.peak_sustained")]));
    let is_stall = |name: &&String| {
        name.starts_with("smsp__average_warps_issue_stalled_")
            && !name.contains("_pipe_l1tex")
            && !name.contains("_pipe_mio")
    };
    let stalls = listed.iter().filter(is_stall).map(|name| format!("{name}.ratio")).collect();
    match set {
        Set::None | Set::Source => Vec::new(),
        Set::Roofline => roofline,
        Set::Basic => [spelt(BASIC), roofline].concat(),
        Set::Full => [spelt(BASIC), roofline, spelt(FULL), stalls].concat(),
    }
}

fn distance(left: &str, right: &str) -> usize {
    let mut row: Vec<usize> = (0..=right.len()).collect();
    for (index, letter) in left.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], index + 1);
        for (at, other) in right.bytes().enumerate() {
            let best = (diagonal + usize::from(letter != other)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = std::mem::replace(&mut row[at + 1], best);
        }
    }
    row[right.len()]
}

fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut names: Vec<&str> = names.map(String::as_str).collect();
    names.sort_by_cached_key(|name| distance(wanted, name));
    names.into_iter().take(3).collect()
}

/// A name without a suffix gets the usual one of its kind.
fn complete(chip: &Chip, listed: &[Vec<String>; 3], name: &str) -> Result<String> {
    const USUAL: [&str; 3] = [".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed"];
    let is_base =
        |base: &&String| name.strip_prefix(base.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let Some((kind, base)) = (0..3).find_map(|kind| Some((kind, listed[kind].iter().find(is_base)?))) else {
        let close = nearest(name.split('.').next().unwrap_or(name), listed.iter().flatten());
        return Err(Error::Metric(format!("{} has no metric {name}; the nearest are {}", chip.name, close.join(", "))));
    };
    let (suffix, suffixes) = (&name[base.len()..], chip.suffixes(kind, base)?);
    match suffix {
        "" => Ok(format!("{base}{}", USUAL[kind])),
        _ if suffixes.iter().any(|known| known == suffix) => Ok(name.to_owned()),
        _ => Err(Error::Metric(format!(
            "{base} has no suffix {suffix}; the nearest are {}",
            nearest(suffix, suffixes.iter()).join(", ")
        ))),
    }
}

/// Those of the set that the chip has, and all that are named.
pub fn metrics(chip: &Chip, set: Set, named: &[String]) -> Result<Vec<String>> {
    let listed = chip.metrics()?;
    let all = listed.concat();
    let mut names = of_set(set, &all);
    names.retain(|name| all.iter().any(|base| name.split('.').next() == Some(base)));
    names.push(DURATION.to_owned());
    for name in named {
        names.push(complete(chip, &listed, name)?);
    }
    names.sort();
    names.dedup();
    Ok(names)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_typo_finds_its_name() {
        let names = ["dram__bytes_write", "sm__cycles_active", "dram__bytes_read", "lts__t_bytes"].map(String::from);
        assert_eq!(super::nearest("dram_byte_read", names.iter())[..2], ["dram__bytes_read", "dram__bytes_write"]);
        assert_eq!(super::distance("kitten", "sitting"), 3);
    }
}
