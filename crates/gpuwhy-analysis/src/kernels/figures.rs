//! The figures that people look for, worked out from a launch's counters. One that lacks its counters is left out.

use super::Profile;
use crate::base::hardware::{self, SECTOR_BYTES, WARP_THREADS};

const STALL_PREFIX: &str = "smsp__average_warps_issue_stalled_";
const STALL_SUFFIX: &str = "_per_issue_active.ratio";

/// Each pipe, and its counter.
pub(super) const PIPES: [(&str, &str); 6] = [
    ("tensor", "sm__pipe_tensor_cycles_active"),
    ("fp32", "sm__pipe_fma_cycles_active"),
    ("fp64", "sm__pipe_fp64_cycles_active"),
    ("integer", "sm__pipe_alu_cycles_active"),
    ("special_function", "sm__inst_executed_pipe_xu"),
    ("load_store", "sm__inst_executed_pipe_lsu"),
];

/// Arithmetic of one precision, on ordinary units or on tensor cores.
pub struct Arithmetic {
    pub kind: String,
    pub operations: f64,
    /// The most that the GPU does in a cycle.
    pub peak_per_cycle: Option<f64>,
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|&whole| whole > 0.0)?)
}

impl<'a> Profile<'a> {
    pub(super) fn memory_level(&self) -> Option<f64> {
        // The last is rocprof's.
        self.of_elapsed("gpu__compute_memory_throughput").or(self.get("MemUnitBusy"))
    }

    pub(super) fn compute_level(&self) -> Option<f64> {
        self.of_elapsed("sm__throughput").or(self.get("VALUBusy"))
    }

    pub(super) fn dram_bytes(&self) -> Option<f64> {
        let both = |read, written, unit: f64| Some((self.get(read)? + self.get(written)?) * unit);
        let as_nvidia = || both("dram__bytes_read.sum", "dram__bytes_write.sum", 1.0);
        self.sum("dram__bytes").or_else(as_nvidia).or_else(|| both("FETCH_SIZE", "WRITE_SIZE", 1024.0))
    }

    /// `way` is `ld` or `st`.
    pub(super) fn global_sectors(&self, way: &str) -> Option<f64> {
        self.sum(&format!("l1tex__t_sectors_pipe_lsu_mem_global_op_{way}"))
    }

    pub(super) fn sectors_per_request(&self, way: &str) -> Option<f64> {
        ratio(self.global_sectors(way), self.sum(&format!("l1tex__t_requests_pipe_lsu_mem_global_op_{way}")))
    }

    /// The share of the fetched bytes that threads use.
    pub(super) fn efficiency(&self, way: &str) -> Option<f64> {
        let name = |suffix| format!("smsp__sass_average_data_bytes_per_sector_mem_global_op_{way}.{suffix}");
        let share = self.get(&name("pct")).or_else(|| Some(self.get(&name("ratio"))? / SECTOR_BYTES * 100.0));
        // The counter misses asynchronous copies, and reads 0 where it saw nothing.
        let copies_aside = way == "ld" && self.sum("smsp__inst_executed_op_ldgsts") > Some(0.0);
        share.filter(|&share| share > 0.0 && !copies_aside)
    }

    /// The bytes of global memory that its threads load or store.
    pub(super) fn used_bytes(&self, way: &str) -> Option<f64> {
        Some(self.global_sectors(way)? * SECTOR_BYTES * self.efficiency(way)? / 100.0)
    }

    /// Threads that all read one address use little of a sector too, but that is one sector.
    pub(super) fn excess_sectors(&self, way: &str) -> Option<f64> {
        let used = self.efficiency(way).filter(|&used| used <= 60.0 && self.sectors_per_request(way) >= Some(6.0))?;
        Some(self.global_sectors(way)? * (1.0 - used / 100.0))
    }

    pub(super) fn local_sectors(&self) -> Option<f64> {
        let sectors = |way| self.sum(&format!("l1tex__t_sectors_pipe_lsu_mem_local_op_{way}"));
        Some(sectors("ld")? + sectors("st").unwrap_or(0.0))
    }

    pub(super) fn threads_per_instruction(&self) -> Option<f64> {
        self.get("smsp__thread_inst_executed_per_inst_executed.ratio")
    }

    /// The thread instructions of one kind, such as `ffma`.
    pub(super) fn instructions(&self, kind: &str) -> Option<f64> {
        let counter = |unit| format!("{unit}__sass_thread_inst_executed_op_{kind}_pred_on");
        let by_rate = || Some(self.get(&format!("{}.sum.per_cycle_elapsed", counter("smsp")))? * self.cycles()?);
        self.sum(&counter("smsp")).or_else(|| self.sum(&counter("sm"))).or_else(by_rate)
    }

    pub(super) fn clock_hz(&self) -> Option<f64> {
        self.get("sm__cycles_elapsed.avg.per_second")
    }

    pub(super) fn cycles(&self) -> Option<f64> {
        self.get("sm__cycles_elapsed.avg").or_else(|| Some(self.clock_hz()? * self.duration_ns()? / 1e9))
    }

    pub(super) fn arithmetic(&self) -> Vec<Arithmetic> {
        // A half-precision instruction works on two values.
        let ordinary = [("fp16", 'h', 2.0), ("fp32", 'f', 1.0), ("fp64", 'd', 1.0)].into_iter().filter_map(
            |(kind, letter, lanes)| {
                // So do Blackwell's fadd2, fmul2 and ffma2.
                let packed =
                    |op| 2.0 * self.instructions(&format!("{letter}{op}2")).filter(|_| letter == 'f').unwrap_or(0.0);
                let count = |op| Some(self.instructions(&format!("{letter}{op}"))? + packed(op));
                let [add, multiply, both] = ["add", "mul", "fma"].map(count);
                let operations = lanes * (add.unwrap_or(0.0) + multiply.unwrap_or(0.0) + 2.0 * both?);
                let peak =
                    self.get(&format!("sm__sass_thread_inst_executed_op_{letter}fma_pred_on.sum.peak_sustained"));
                Some(Arithmetic {
                    kind: kind.to_owned(),
                    operations,
                    peak_per_cycle: peak.map(|peak| 2.0 * lanes * peak),
                })
            },
        );
        let tensor =
            self.metrics.iter().filter(|(name, _)| !name.contains("sparsity")).filter_map(|(name, &operations)| {
                let precision =
                    name.strip_prefix("sm__ops_path_tensor_src_")?.strip_suffix(".sum")?.split("_dst_").next()?;
                // The counter's own peak is that of sparse matrices, where the precision has them. They came with Ampere.
                let is_older = self.device.and_then(hardware::nvidia_sm).is_some_and(|sm| sm < 80);
                let dense = if precision == "fp64" || is_older { 1.0 } else { 0.5 };
                let peak_per_cycle = self.get(&format!("{name}.peak_sustained")).map(|peak| peak * dense);
                Some(Arithmetic { kind: format!("tensor_{precision}"), operations, peak_per_cycle })
            });
        let mut all: Vec<_> = ordinary.chain(tensor).collect();
        all.dedup_by(|later, first| (later.kind == first.kind).then(|| first.operations += later.operations).is_some());
        all
    }

    /// The share of its warps' time in which they waited for that reason, by its stall samples or else its counters.
    pub(super) fn stall_share(&self, reason: &str) -> Option<f64> {
        let all = self.stalls.values().sum::<u64>() as f64;
        let sampled = ratio(Some(self.stalls.get(reason).copied().unwrap_or(0) as f64), Some(all));
        sampled.or_else(|| ratio(self.counted_stalls().find(|it| it.0 == reason).map(|it| it.1), self.counted_warps()))
    }

    fn counted_stalls(&self) -> impl Iterator<Item = (&str, f64)> {
        let of_metric = |(name, &warps): (&&'a str, &f64)| {
            Some((name.strip_prefix(STALL_PREFIX)?.strip_suffix(STALL_SUFFIX)?, warps))
        };
        self.metrics.iter().filter_map(of_metric)
    }

    fn counted_warps(&self) -> Option<f64> {
        let is_whole = self.counted_stalls().any(|(reason, _)| reason == "selected");
        is_whole.then(|| self.counted_stalls().map(|(_, warps)| warps).sum())
    }

    pub(super) fn waves(&self) -> Option<f64> {
        ratio(self.blocks(), Some(self.sm_count()? * f64::from(self.occupancy()?.blocks_per_sm)))
    }

    pub(super) fn figures(&self) -> Vec<(String, f64)> {
        let per_second = |count: Option<f64>| Some(ratio(count, self.duration_ns())? * 1e9);
        let of_warp = |threads: Option<f64>| Some(threads? / WARP_THREADS * 100.0);
        let predicated = self.get("smsp__thread_inst_executed_pred_on_per_inst_executed.ratio");
        let named = [
            ("memory_throughput_percent", self.memory_level()),
            ("compute_throughput_percent", self.compute_level()),
            ("dram_throughput_percent", self.of_elapsed("gpu__dram_throughput")),
            ("l1_throughput_percent", self.of_elapsed("l1tex__throughput")),
            ("l2_throughput_percent", self.of_elapsed("lts__throughput")),
            ("dram_bytes_per_s", per_second(self.dram_bytes())),
            ("sm_efficiency_percent", self.of_elapsed("sm__cycles_active")),
            ("ipc", self.get("sm__inst_executed.avg.per_cycle_active")),
            ("l1_hit_rate_percent", self.get("l1tex__t_sector_hit_rate.pct")),
            ("l2_hit_rate_percent", self.get("lts__t_sector_hit_rate.pct").or(self.get("L2CacheHit"))),
            ("load_efficiency_percent", self.efficiency("ld")),
            ("store_efficiency_percent", self.efficiency("st")),
            ("load_sectors_per_request", self.sectors_per_request("ld")),
            ("store_sectors_per_request", self.sectors_per_request("st")),
            ("bank_conflict_count", self.sum("l1tex__data_bank_conflicts_pipe_lsu_mem_shared")),
            ("local_memory_bytes", self.local_sectors().map(|sectors| sectors * SECTOR_BYTES)),
            ("warp_efficiency_percent", of_warp(self.threads_per_instruction())),
            ("predication_efficiency_percent", of_warp(predicated)),
            // It reads 0 for a kernel with no branch.
            (
                "branch_efficiency_percent",
                self.get("smsp__sass_average_branch_targets_threads_uniform.pct").filter(|&share| share > 0.0),
            ),
            ("active_warps_per_scheduler", self.get("smsp__warps_active.avg.per_cycle_active")),
            ("eligible_warps_per_scheduler", self.get("smsp__warps_eligible.avg.per_cycle_active")),
            ("issued_warps_per_scheduler", self.get("smsp__issue_active.avg.per_cycle_active")),
            ("achieved_occupancy_percent", self.of_active("sm__warps_active")),
            ("occupancy_percent", self.occupancy().map(|occupancy| occupancy.occupancy_percent)),
            ("waves", self.waves()),
            ("tail_percent", self.waves().map(|waves| 100.0 * (1.0 - waves / waves.ceil()))),
        ];
        let mut figures: Vec<_> = named.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        figures.extend(PIPES.map(|(pipe, counter)| (format!("pipe_{pipe}_percent"), self.of_active(counter))));
        figures.extend(
            self.arithmetic()
                .into_iter()
                .map(|done| (format!("{}_flops_per_s", done.kind), per_second(Some(done.operations)))),
        );
        let all_warps = self.counted_warps();
        let of_stall = |(reason, warps)| (format!("stall_{reason}_percent"), ratio(Some(100.0 * warps), all_warps));
        figures.extend(self.counted_stalls().map(of_stall));
        figures
            .into_iter()
            .filter_map(|(name, value)| {
                Some((name, (value.filter(|value| value.is_finite())? * 100.0).round() / 100.0))
            })
            .collect()
    }
}
