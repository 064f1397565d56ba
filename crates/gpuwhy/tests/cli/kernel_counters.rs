//! Kernels' counters: a real recording from an H100, other tools' CSV, and a machine that refuses them.

use gpuwhy_capture::format::*;
use serde_json::{Value, json};

use crate::examples::ask;
use crate::sandbox::{Sandbox, column, text};

const CLOCK: &str = "sm__cycles_elapsed.avg.per_second";

fn row<'a>(rows: &'a Value, kernel: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["kernel"] == kernel).expect(kernel)
}

#[test]
fn each_reference_kernel_gets_its_limiter_and_only_its_own_cause() {
    let rows = ask("stats counters", "kernels", "");
    for (kernel, limiter, cause) in [
        ("stream_copy", "memory", None),
        ("transpose<1>", "memory", None),
        ("fma_chain", "compute", None),
        ("tensor_loop", "compute", None),
        ("strided_read", "memory", Some("uncoalesced_access")),
        ("transpose<0>", "memory", Some("bank_conflicts")),
        ("local_array", "memory", Some("local_memory")),
        ("stray_double", "instruction", Some("accidental_double")),
        ("divergent", "instruction", Some("divergence")),
        ("integer_division", "instruction", Some("slow_instructions")),
        ("shared_hog", "latency", Some("low_occupancy")),
        ("small_grid", "latency", Some("small_grid")),
        ("hot_atomic", "latency", Some("atomic_contention")),
    ] {
        let row = row(&rows, kernel);
        assert_eq!((&row["limiter"], &row["causes"]), (&json!(limiter), &json!(Vec::from_iter(cause))), "{kernel}");
    }
    let figure = |kernel, key: &str| row(&rows, kernel)[key].as_f64().unwrap();
    let real_ns = figure("transpose<0>", "duration_ns") - figure("transpose<1>", "duration_ns");
    assert!((figure("transpose<0>", "saving_ns") / real_ns - 1.0).abs() <= 0.25);
}

#[test]
fn each_slow_lesson_gets_its_next_step_and_a_tuned_one_none() {
    let (rows, lines) = (ask("stats counters", "lessons", ""), ask("stats source", "lessons", ""));
    let figure = |kernel, key: &str| row(&rows, kernel)[key].as_f64().unwrap();
    let mut within_a_quarter = 0;
    for (kernel, cause, fixed) in [
        ("mm_rows", "uncoalesced_access", "mm_columns"),
        ("mm_columns", "repeated_loads", "mm_tiles"),
        ("bins_global", "atomic_contention", "bins_shared"),
        ("sum_modulo", "slow_instructions", "sum_strided"),
        ("sum_strided", "bank_conflicts", "sum_halves"),
        ("sum_halves", "little_work_per_thread", "sum_shuffle"),
        ("move_structs", "uncoalesced_access", "move_arrays"),
        ("scale_bytes", "narrow_access", "scale_words"),
    ] {
        assert_eq!(row(&rows, kernel)["causes"], json!([cause]), "{kernel}");
        assert!(row(&lines, kernel)["place"].is_string(), "{kernel}");
        let real_ns = figure(kernel, "duration_ns") - figure(fixed, "duration_ns");
        within_a_quarter += usize::from((figure(kernel, "saving_ns") / real_ns - 1.0).abs() <= 0.25);
    }
    assert!(within_a_quarter >= 6);
    for (kernel, words) in [("bins_shared", "so short"), ("scale_words", "near the"), ("move_arrays", "no cause")] {
        let row = row(&rows, kernel);
        assert!(row["causes"] == json!([]) && row["verdict"].as_str().unwrap().contains(words), "{}", row["verdict"]);
    }
    // Its 2048³ multiplications and additions, on 132 SMs that do 128 each in a cycle.
    let cycles = figure("mm_tiles", "floor_ns") * row(&rows, "mm_tiles")["metrics"][CLOCK].as_f64().unwrap() / 1e9;
    assert!((cycles / (2048f64.powi(3) / 132.0 / 128.0) - 1.0).abs() < 0.01, "{cycles}");
}

#[test]
fn causes_are_priced_in_the_programs_time_without_the_profiling() {
    let (report, kernels) =
        (ask("report", "kernels", "--range all*kernels"), ask("stats summary", "kernels", "--range all*kernels"));
    let (baseline_ns, kernel_ns) =
        (report["baseline_ns"].as_f64().unwrap(), kernels["kernels"]["total_ns"].as_f64().unwrap());
    assert!((1.0..1.2).contains(&(baseline_ns / kernel_ns)), "{baseline_ns} against {kernel_ns}");
    assert_eq!(
        column(&report["findings"], "rule").as_array().unwrap()[..3],
        ["local_memory", "atomic_contention", "bank_conflicts"]
    );
}

#[test]
fn conflicts_and_samples_fall_on_the_guilty_lines() {
    let first = |kernel| ask("stats source", "kernels", &format!("--kernel {kernel}"))[0].clone();
    let (transpose, divergent) = (first("transpose<0>"), first("divergent"));
    assert!(transpose["source"].as_str().unwrap().ends_with("= tile[threadIdx.x][j];"), "{transpose}");
    // Each of its warp-wide loads takes 32 turns in place of one.
    let conflicts = transpose["bank_conflicts"].as_f64().unwrap();
    assert!((conflicts / f64::from(8192 * 8192 / 32 * 31) - 1.0).abs() <= 0.02, "{conflicts}");
    assert!(
        divergent["source"].as_str().unwrap().contains("__sinf") && divergent["sample_percent"].as_f64() > Some(90.0)
    );
}

#[test]
fn no_kernel_lies_above_its_roof_and_the_best_touch_it() {
    let roofline = ask("roofline", "kernels", "");
    for point in roofline["points"].as_array().unwrap() {
        let (roof, rate) = (
            roofline["flops_per_s"][point["kind"].as_str().unwrap()].as_f64().unwrap(),
            point["flops_per_s"].as_f64().unwrap(),
        );
        assert!(rate <= roof && (point["kernel"] != "fma_chain" || rate >= 0.9 * roof), "{point}");
    }
    assert_eq!(row(&roofline["points"], "tensor_loop")["kind"], "tensor_fp16");
}

/// A latency-bound launch of 100 µs at 1 GHz, on 100 SMs that each hold two of its blocks. `changes` replace its counters.
fn made_up(capability: &str, blocks: u32, changes: &[(&str, f64)], barrier_samples: u64) -> Sandbox {
    let usual = [
        (CLOCK, 1e9),
        ("gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", 10.0),
        ("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", 10.0),
        ("sm__throughput.avg.pct_of_peak_sustained_elapsed", 10.0),
        ("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active", 0.0),
        ("sm__cycles_active.avg.pct_of_peak_sustained_elapsed", 100.0),
        ("sm__warps_active.avg.pct_of_peak_sustained_active", 100.0),
        ("sm__inst_executed.sum", 4e6),
    ];
    let mut rows = BatchBuilder::default();
    rows.property(Some(0), keys::device::COMPUTE_CAPABILITY, capability);
    rows.property(Some(0), keys::device::SM_COUNT, "100");
    let (name, one) = (rows.text("k"), Some(1));
    let grid = Detail { grid_x: Some(blocks), grid_y: one, grid_z: one, ..Detail::default() };
    let block = Detail { block_x: Some(1024), block_y: one, block_z: one, ..grid };
    let shared = Detail { static_shared_bytes: Some(0), dynamic_shared_bytes: Some(0), ..block };
    let detail = rows.detail(Detail { kind: WorkKind::Kernel, name, registers: Some(16), ..shared });
    rows.batch.work.push(WorkRow { start_ns: 1, duration_ns: 100_000, correlation: 1, detail, ..WorkRow::default() });
    for (metric, value) in std::collections::BTreeMap::from_iter(usual.iter().chain(changes).copied()) {
        let (metric, device) = (rows.text(metric), Some(0));
        let row = SampleRow { time_ns: 1, device, metric, value, correlation: 1, kernel: name, ..SampleRow::default() };
        rows.batch.samples.push(row);
    }
    for (reason, samples) in [("barrier", barrier_samples), ("long_scoreboard", 100 - barrier_samples)] {
        let reason = rows.text(reason);
        rows.batch.stalls.push(StallRow { correlation: 1, function: name, reason, samples, ..StallRow::default() });
    }
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("out.gpuwhy"), FrameWriter::new(1).encode(&rows.take())).unwrap();
    sandbox
}

#[test]
fn barriers_chains_of_loads_and_an_empty_last_wave_are_causes() {
    let found = |blocks, changes: &[_], barrier_samples| {
        let row = &made_up("9.0", blocks, changes, barrier_samples).stats("counters")[0];
        json!([row["causes"], row["saving_ns"].as_f64().map(|saving_ns| (saving_ns / 1e3).round())])
    };
    let (loads, none) = ("l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", json!([[], null]));
    assert_eq!([found(200, &[], 60), found(200, &[], 10)], [json!([["barriers"], 60.0]), none.clone()]);
    // Its 6,400 warps each have 100,000 cycles.
    let chained = [640e3, 6.4e6].map(|requests| found(200, &[(loads, requests)], 0));
    assert_eq!(chained, [json!([["dependent_loads"], 50.0]), none.clone()]);
    let half_idle = [("sm__cycles_active.avg.pct_of_peak_sustained_elapsed", 55.0)];
    assert_eq!([found(210, &half_idle, 0), found(390, &[], 0)], [json!([["last_wave"], 45.0]), none]);
}

#[test]
fn the_roofline_counts_packed_floats_and_knows_which_tensor_cores_are_sparse() {
    let counters = [
        ("sm__ops_path_tensor_src_fp16.sum", 1e6),
        ("sm__ops_path_tensor_src_fp16.sum.peak_sustained", 1000.0),
        ("smsp__sass_thread_inst_executed_op_ffma_pred_on.sum", 1e5),
        ("smsp__sass_thread_inst_executed_op_ffma2_pred_on.sum", 2e5),
    ];
    let [turing, blackwell] = ["7.5", "10.0"].map(|chip| made_up(chip, 200, &counters, 0).json("roofline out.gpuwhy"));
    assert_eq!([&turing, &blackwell].map(|it| it["flops_per_s"]["tensor_fp16"].as_f64()), [Some(1e12), Some(5e11)]);
    assert_eq!(column(&blackwell["points"], "flops_per_s"), json!([1e10, 1e10]));
    let movers = ask("roofline", "kernels", "")["without_arithmetic"].clone();
    assert!(movers[0]["kernel"] == "stream_copy" && movers[0]["dram_bytes_per_s"].as_f64() > Some(2.9e12), "{movers}");
}

fn counters_of(csv: &str) -> Value {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("k.csv"), csv).unwrap();
    let rows = sandbox.json("stats counters k.csv");
    let keys = |row: &Value| {
        json!([row["kernel"], row["grid"], row["duration_ns"], row["limiter"], row["metrics"]["dram_bytes_per_s"]])
    };
    rows.as_array().unwrap().iter().map(keys).collect()
}

#[test]
fn the_layouts_of_nsight_computes_csv_agree() {
    let (memory, compute) = (
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
        "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    );
    let launch = r#""0","scale(float*, int)","(64, 2, 1)""#;
    let long = format!(
        "==PROF== Connected\n[the program's own output]\n\"ID\",\"Kernel Name\",\"Grid Size\",\"Metric Name\",\"Metric Unit\",\"Metric Value\"\n\
        {launch},Memory Throughput,Gbyte/second,800\n{launch},Memory Throughput,%,81.5\n{launch},Compute (SM) Throughput,%,12\n\
        {launch},Duration,nsecond,\"2,500\"\n{launch},dram__bytes.sum,byte,\"2,000,000\"\n{launch},,,,Advice\n"
    );
    let raw = format!(
        "ID,Kernel Name,Grid Size,{memory},{compute},gpu__time_duration.sum,dram__bytes.sum\n,,,%,%,us,Mbyte\n{launch},81.5,12,2.5,2\n"
    );
    let window = format!(
        "\u{feff}ID;0\r\nFunction Name;scale\r\nGrid Size;  64,  2,  1\r\n{memory} [%];81,5\r\n{compute} [%];12\r\n\
        gpu__time_duration.sum [us];2,5\r\ndram__bytes.sum [Kbyte];2.000,00 {{12}}\r\n"
    );
    let rearranged = format!(
        "{compute}, kernel name ,id,GRID SIZE,{memory},gpu__time_duration.sum,dram__bytes.sum\n%,,,,%,us,Mbyte\n\
        12,scale,0,\"(64, 2, 1)\",81.5,2.5,2\n"
    );
    for csv in [long, raw, window, rearranged] {
        assert_eq!(counters_of(&csv), json!([["scale", [64, 2, 1], 2500, "memory", 8e11]]), "{csv}");
    }
}

#[test]
fn without_permission_the_program_runs_and_the_remedy_is_told_once() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.gpuwhy("kernel -o out --");
    command.arg(crate::sandbox::stand_in().join("program")).args(["init", "launch:k:100:3", "sync"]);
    let output = command.env("STAND_IN_COUNTER_ERROR", "35").output().unwrap();
    assert!(
        output.status.success() && text(&output.stderr).matches("NVreg_RestrictProfilingToAdminUsers").count() == 1,
        "{output:?}"
    );
    assert_eq!(
        (sandbox.stats("summary")["kernels"]["count"].clone(), sandbox.stats("counters")),
        (json!(3), json!([]))
    );
}

#[test]
fn a_fault_under_profiling_blames_no_kernel() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.gpuwhy("kernel -o out --");
    command.arg(crate::sandbox::stand_in().join("program")).args(["init", "fault:wild", "sync"]).output().unwrap();
    let fault = &sandbox.json("report out.gpuwhy")["errors"][0];
    assert!(fault["kernel"].is_null() && fault["message"].as_str().unwrap().contains("may not be at fault"), "{fault}");
}

#[test]
fn only_the_matrix_products_are_told_of_tensor_cores() {
    let told = |rows: Value| {
        let is_told = |row: &&Value| row["verdict"].as_str().unwrap().contains("uses no tensor cores");
        Value::from_iter(rows.as_array().unwrap().iter().filter(is_told).map(|row| row["kernel"].clone()))
    };
    assert_eq!(told(ask("stats counters", "lessons", "")), json!(["mm_rows", "mm_columns", "mm_tiles"]));
    assert_eq!(told(ask("stats counters", "kernels", "")), json!([]));
}

#[test]
fn a_kernel_without_lines_shows_its_instructions() {
    let mut rows = BatchBuilder::default();
    let (function, reason) = (rows.text("k"), rows.text("long_scoreboard"));
    rows.detail(Detail { kind: WorkKind::Kernel, name: function, ..Detail::default() });
    for (offset, samples, sass) in [(0, 10, "LDG.E R0, [R2]"), (16, 90, "FADD R0, R0, R1")] {
        let sass = rows.text(sass);
        rows.batch.stalls.push(StallRow { function, offset, reason, samples, ..StallRow::default() });
        rows.batch.instructions.push(InstructionRow { function, offset, sass, ..InstructionRow::default() });
    }
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("out.gpuwhy"), FrameWriter::new(1).encode(&rows.take())).unwrap();
    assert_eq!(column(&sandbox.stats("source"), "sass"), json!(["FADD R0, R0, R1", "LDG.E R0, [R2]"]));
}

#[test]
fn occupancy_needs_no_gpu() {
    let sandbox = Sandbox::new();
    let answer = sandbox.json("occupancy --arch sm_86 --threads 128 --registers 40 --shared 30000");
    assert_eq!(
        [&answer["blocks_per_sm"], &answer["occupancy_percent"], &answer["limiter"]],
        [&json!(3), &json!(25.0), &json!("shared_memory")]
    );
    assert!(sandbox.refusal("occupancy --arch sm_61 --threads 32").contains("the known ones are sm_70"));
}
