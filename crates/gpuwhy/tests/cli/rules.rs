//! Rules and steps that no example recording holds, each on a made-up run with its pattern and on one without.

use gpuwhy_capture::format::*;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_has, column};

const US: i64 = 1000;
const GEMM: &str = "nvjet_sm90_tst_128x128_64x6_4x2_h_bz_NTT";
const ADD: &str = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)";

/// On an H100. Times are in microseconds.
#[derive(Default)]
struct Run(BatchBuilder);

impl Run {
    fn work(&mut self, detail: Detail, stream: u64, call_us: Option<i64>, (start_us, duration_us): (i64, i64)) {
        let correlation = call_us.map_or(0, |_| self.0.batch.calls.len() as u32 + 1);
        if let Some(call_us) = call_us {
            let (name, class) = match detail.kind {
                WorkKind::Kernel => (self.0.text("cudaLaunchKernel"), CallClass::Launch),
                _ => (self.0.text("cudaMemcpyAsync"), CallClass::CopyAsync),
            };
            let call = CallRow { start_ns: call_us * US, duration_ns: 4 * US, thread: 1, ..CallRow::default() };
            self.0.batch.calls.push(CallRow {
                correlation,
                name,
                class,
                device: Some(0),
                stream: Some(stream),
                ..call
            });
        }
        let (start_ns, duration_ns, detail) = (start_us * US, duration_us * US, self.0.detail(detail));
        self.0.batch.work.push(WorkRow { start_ns, duration_ns, stream, correlation, detail, ..WorkRow::default() });
    }

    fn kernel(&mut self, name: &str, blocks: u32, stream: u64, call_us: i64, times_us: (i64, i64)) {
        let (name, grid_x, one) = (self.0.text(name), Some(blocks), Some(1));
        let detail = Detail { kind: WorkKind::Kernel, name, grid_x, grid_y: one, grid_z: one, ..Detail::default() };
        self.work(detail, stream, Some(call_us), times_us);
    }

    /// Ten rounds of these kernels, 100 µs each and launched well ahead.
    fn of_kernels(names: &[&str]) -> Run {
        let mut run = Run::default();
        for (name, nth) in names.repeat(10).into_iter().zip(0..) {
            run.kernel(name, 1000, 7, 1000 + 5 * nth, (1008 + 101 * nth, 100));
        }
        run
    }

    fn range(&mut self, name: &str, (start_us, duration_us): (i64, i64)) {
        let (start_ns, duration_ns, name) = (start_us * US, duration_us * US, self.0.text(name));
        let span = SpanRow { start_ns, duration_ns, thread: 1, kind: SpanKind::Range, name, ..SpanRow::default() };
        self.0.batch.spans.push(span);
    }

    fn ask(mut self, command: &str) -> Value {
        self.0.property(Some(0), keys::device::COMPUTE_CAPABILITY, "9.0");
        self.0.property(Some(0), keys::device::SM_COUNT, "132");
        let sandbox = Sandbox::new();
        std::fs::write(sandbox.path("out.gpuwhy"), FrameWriter::new(1).encode(&self.0.take())).unwrap();
        sandbox.json(&format!("{command} out.gpuwhy"))
    }

    /// In percent.
    fn saving(self, rule: &str) -> Option<i64> {
        let report = self.ask("report");
        let found = report["findings"].as_array().unwrap().iter().find(|found| found["rule"] == rule)?;
        Some(found["saving_percent"].as_f64().unwrap().round() as i64)
    }
}

fn copy(direction: Direction, bytes: u64) -> Detail {
    let (source_memory, destination_memory) = (MemoryKind::Pinned, MemoryKind::Device);
    Detail {
        kind: WorkKind::Copy,
        direction,
        bytes: Some(bytes),
        source_memory,
        destination_memory,
        ..Detail::default()
    }
}

#[test]
fn a_slow_variant_is_told_from_its_fast_twin() {
    const TO_NHWC: &str = "void cudnn::engines_precompiled::nchwToNhwcKernel<__half, __half, float>(int)";
    const TF32: &str = "sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32_execute_kernel__5x_cublas";
    const ATTENTION: &str = "fmha_cutlassF_bf16_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel::Params)";
    // The savings follow from each rule's stated assumption.
    let cases: [(&str, &[&str], &[&str], i64); 6] = [
        ("tf32_matrices", &[TF32], &[GEMM], 49),
        ("no_tensor_cores", &["ampere_sgemm_64x64_tn"], &[GEMM], 66),
        ("unaligned_matrix", &["cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1"], &[GEMM], 66),
        ("older_architecture", &[ATTENTION], &[GEMM], 23),
        ("layout_conversion", &[TO_NHWC, GEMM], &[ADD, GEMM], 50),
        ("elementwise_chain", &[ADD, ADD, ADD, ADD, ADD, GEMM], &[ADD, ADD, ADD, ADD, GEMM], 50),
    ];
    for (rule, slow, fast, percent) in cases {
        assert_eq!([slow, fast].map(|names| Run::of_kernels(names).saving(rule)), [Some(percent), None], "{rule}");
    }
}

#[test]
fn a_loop_over_tensors_of_many_sizes_is_no_chain_and_a_solvers_steps_are_no_such_loop() {
    let multiply = &ADD.replace("CUDAFunctor_add", "MulFunctor");
    let rules = |sizes: u32| {
        let mut run = Run::default();
        for (name, nth) in [ADD, multiply, multiply].repeat(40).into_iter().zip(0..) {
            run.kernel(name, 1000 + nth as u32 / 3 % sizes, 7, 1000 + 5 * nth, (1008 + 101 * nth, 100));
        }
        run.range("all", (990, 700));
        column(&run.ask("report --range all")["findings"], "rule")
    };
    assert_eq!([5, 1].map(rules), [json!(["per_tensor_loop"]), json!(["elementwise_chain"])]);
}

#[test]
fn streams_that_take_turns_with_the_default_stream_could_overlap_unless_they_fill_the_gpu() {
    let saving = |blocks| {
        let mut run = Run::default();
        run.0.label(LabelKind::DefaultStream, 0, 7, "");
        run.0.label(LabelKind::BlockingStream, 0, 8, "");
        (0..40).for_each(|nth| run.kernel("k", blocks, 7 + nth as u64 % 2, 1000 + 5 * nth, (1008 + 101 * nth, 100)));
        run.saving("default_stream")
    };
    assert!(matches!(saving(8), Some(47..=51)), "{:?}", saving(8));
    // Two such need 200 of the 132 SMs, so they take 1.52 times as long as one.
    assert!(matches!(saving(100), Some(23..=26)), "{:?}", saving(100));
    assert_eq!(saving(1000), None);
}

#[test]
fn a_small_copy_behind_a_large_one_holds_up_its_kernel() {
    let saving = |bytes| {
        let mut run = Run::default();
        run.work(copy(Direction::HostToDevice, 50 << 20), 8, Some(1000), (1008, 1000));
        run.work(copy(Direction::HostToDevice, bytes), 9, Some(1005), (2009, 2));
        run.kernel("k", 1000, 9, 1010, (2012, 1000));
        run.saving("copy_behind_large_copy")
    };
    assert!(matches!(saving(4096), Some(48..=50)), "{:?}", saving(4096));
    assert_eq!(saving(25 << 20), None);
}

#[test]
fn managed_memory_thrashes_only_where_faults_move_it() {
    let saving = |migration| {
        let mut run = Run::default();
        for at_us in (1..9).map(|round| round * 2000) {
            let moved = |direction| Detail { migration, ..copy(direction, 1 << 20) };
            run.kernel("k", 1000, 7, at_us, (at_us + 8, 1000));
            run.work(moved(Direction::HostToDevice), 0, None, (at_us + 100, 800));
            run.work(moved(Direction::DeviceToHost), 0, None, (at_us + 1100, 800));
        }
        run.saving("unified_memory_thrashing")
    };
    assert!(matches!(saving(Migration::PageFault), Some(35..=90)), "{:?}", saving(Migration::PageFault));
    assert_eq!(saving(Migration::Requested), None);
}

#[test]
fn a_page_fault_of_the_host_does_not_hide_why_the_gpu_is_idle() {
    let mut run = Run::default();
    for at_us in (1..9).map(|round| round * 2000) {
        run.kernel("k", 1000, 7, at_us, (at_us + 8, 500));
        let moved = Detail { migration: Migration::PageFault, ..copy(Direction::DeviceToHost, 4096) };
        for fault_us in [700, 1100, 1500] {
            run.work(moved, 0, None, (at_us + fault_us, 10));
        }
    }
    let rows = run.ask("stats idle");
    let share = |cause| {
        let rows = rows.as_array().unwrap().iter().filter(|row| row["cause"] == cause);
        rows.map(|row| row["time_percent"].as_f64().unwrap()).sum::<f64>()
    };
    assert!(share("host_work") > 70.0 && share("unknown") == 0.0, "{rows}");
    // Compute is what the gaps leave, so this shows that they neither overlap the faults nor miss any time.
    assert_eq!((&rows[0]["cause"], rows[0]["total_ns"].as_i64().unwrap() % 500_000), (&json!("compute"), 0));
}

#[test]
fn amds_compute_capability_says_nothing_of_tensor_cores() {
    let saving = |gpu| {
        let mut run = Run::of_kernels(&["Cijk_Ailk_Bljk_SB_MT128x64x16_SN"]);
        run.0.property(Some(0), keys::device::NAME, gpu);
        run.saving("no_tensor_cores")
    };
    assert_eq!(["NVIDIA H100", "AMD Radeon RX 6800"].map(saving), [Some(66), None]);
}

#[test]
fn a_chain_is_parted_only_by_a_sync_of_its_own_thread() {
    let saving = |thread| {
        let mut run = Run::of_kernels(&[ADD, ADD, ADD, ADD, ADD, GEMM]);
        let sync = CallRow { thread, class: CallClass::EventSync, ..CallRow::default() };
        run.0.batch.calls.extend((0..10).map(|round| CallRow { start_ns: (1014 + 30 * round) * US + 500, ..sync }));
        (0..10).for_each(|round| run.range("step", (1000 + 30 * round, 30)));
        run.saving("elementwise_chain")
    };
    assert_eq!([2, 1].map(saving), [Some(50), None]);
}

#[test]
fn a_download_of_unknown_size_is_the_reading_of_a_value_only_if_it_is_short() {
    let saving = |copy_us: i64| {
        let mut run = Run::default();
        for at_us in (1..9).map(|round| round * (copy_us + 200)) {
            run.kernel("k", 1000, 7, at_us, (at_us + 8, 100));
            let download = Detail { bytes: None, ..copy(Direction::DeviceToHost, 0) };
            run.work(download, 7, Some(at_us + 5), (at_us + 110, copy_us));
            let call = run.0.batch.calls.last_mut().unwrap();
            (call.class, call.duration_ns) = (CallClass::Copy, (copy_us + 107) * US);
        }
        run.saving("blocking_sync").is_some()
    };
    assert_eq!([2, 1000].map(saving), [true, false]);
}

#[test]
fn host_work_in_numbered_ranges_is_one_finding() {
    for (loader, place) in [(None, json!(null)), (Some("load"), json!("range \"load*\""))] {
        let mut run = Run::default();
        for (step, at_us) in (1..=200).map(|step| (step, step * 2000)) {
            run.range(&format!("step {step}"), (at_us, 1999));
            loader.inspect(|loader| run.range(&format!("{loader} {step}"), (at_us + 1, 1980)));
            run.kernel("k", 1000, 7, at_us + 1990, (at_us + 1998, 1000));
        }
        let findings = &run.ask("report")["findings"];
        // The first step does not overlap one before it, and so is slow enough to be warm-up.
        assert_has(&findings[0], json!({"rule": "host_work", "place": place, "count": 199}));
        assert_eq!((findings[0]["saving_percent"].as_f64().unwrap().round(), &findings[1]), (50.0, &Value::Null));
    }
}

#[test]
fn what_runs_in_a_range_named_warm_up_is_no_step_however_fast() {
    // Ten rounds of `first` lie in the range, and `later` rounds of another kernel or the same follow.
    let steps = |range: &str, first: &str, later: usize| {
        let mut run = Run::default();
        run.range(range, (900, 10_000));
        for (name, nth) in [[first].repeat(10), ["k"].repeat(later)].concat().into_iter().zip(1..) {
            run.kernel(name, 1000, 7, 1000 * nth, (1000 * nth + 8, 900));
        }
        let steps = &run.ask("report")["steps"];
        json!([steps["warm_up"], steps["count"]])
    };
    assert_eq!(steps("warm cache", "k", 4), json!([0, 14]));
    assert_eq!(steps("Warm-up", "k", 4), json!([10, 4]));
    assert_eq!(steps("warmup", "tune", 4), json!([0, 4]));
    assert_eq!(steps("warmup", "k", 0), json!([0, 10]));
}

#[test]
fn a_what_if_finds_kernels_in_any_case() {
    let mut run = Run::of_kernels(&["SoftMaxForward", "softmax_backward", "k"]);
    run.range("all", (990, 200));
    let what_if = run.ask("whatif --range all --speedup softMAX=2");
    assert_has(&what_if["changes"][0], json!({"kind": "kernel", "count": 20}));
}

#[test]
fn one_long_stall_is_not_passed_off_as_a_steady_cost() {
    let message = |stall_us| {
        let mut run = Run::default();
        for nth in 0..10 {
            let at_us = 1000 + nth * 1000 + if nth >= 5 { stall_us } else { 0 };
            run.kernel(&format!("k{nth}"), 1000, 7, at_us, (at_us + 8, 100));
        }
        run.ask("report")["findings"][0]["message"].as_str().unwrap().to_owned()
    };
    assert!(message(90_000).contains("for 91.0 ms, once"), "{}", message(90_000));
    assert!(message(0).contains(", 9 times"), "{}", message(0));
}

#[test]
fn a_free_that_starts_cuda_is_no_part_of_a_loops_cost() {
    let (mut run, mut at_us) = (Run::default(), 1000);
    for nth in 0..6 {
        run.kernel(&format!("k{nth}"), 1000, 7, at_us, (at_us + 8, 100));
        at_us += 120;
        let free_us = if nth == 0 { 300_000 } else { 10_000 };
        for (name, class, us) in [("cudaMalloc", CallClass::Allocate, 10_000), ("cudaFree", CallClass::Free, free_us)] {
            let (name, start_ns, duration_ns) = (run.0.text(name), at_us * US, us * US);
            run.0.batch.calls.push(CallRow { name, class, start_ns, duration_ns, thread: 1, ..CallRow::default() });
            at_us += us + 1;
        }
    }
    run.kernel("last", 1000, 7, at_us, (at_us + 8, 100));
    // 110 ms of 411.
    assert_eq!(run.saving("allocation_in_loop"), Some(27));
}

#[test]
fn on_grace_a_pageable_copy_is_not_estimated_from_the_pcie_link() {
    let ask = |command: &str, properties: &[(&str, &str)]| {
        let mut run = Run::default();
        let pcie = [(keys::device::PCIE_GT_PER_S, "16.0"), (keys::device::PCIE_LANES, "1")];
        pcie.iter().chain(properties).for_each(|(key, value)| run.0.property(Some(0), key, value));
        let (direction, source_memory, bytes) = (Direction::HostToDevice, MemoryKind::Pageable, Some(100_000_000));
        let upload = Detail { kind: WorkKind::Copy, direction, source_memory, bytes, ..Detail::default() };
        (0..10).for_each(|nth| run.work(upload, 7, Some(1000 + 5 * nth), (1008 + 1001 * nth, 1000)));
        run.ask(command)
    };
    let (named, sampled) =
        ((keys::device::NAME, "NVIDIA GH200 480GB"), (keys::device::C2C_BYTES_PER_S, "447120000000"));
    let finding = &ask("report", &[named, sampled])["findings"][0];
    let message = finding["message"].as_str().unwrap_or_default();
    assert!(message.ends_with("would run at 358 GB/s (80% of its NVLink-C2C link)."), "{finding}");
    assert_eq!(finding["saving_percent"].as_f64().map(f64::round), Some(72.0));

    assert_eq!(ask("report", &[named])["findings"], json!([]));
    let links = crate::sandbox::column(&ask("stats transfers", &[named]), "link_percent");
    assert!(links.as_array().unwrap().iter().all(Value::is_null), "{links}");
}

#[test]
fn values_that_are_read_one_by_one_are_a_wait_and_copies_that_nobody_waits_for_are_small_copies() {
    let rules = |waits: bool| {
        let mut run = Run::default();
        for at_us in (1..9).map(|round| round * 1000) {
            run.kernel("k", 1000, 7, at_us, (at_us + 8, 100));
            for at_us in (0..40).map(|nth| at_us + 120 + 20 * nth) {
                let download = Detail { destination_memory: MemoryKind::Pinned, ..copy(Direction::DeviceToHost, 4) };
                run.work(download, 7, Some(at_us), (at_us + 6, 2));
                let call = run.0.batch.calls.last_mut().unwrap();
                if waits {
                    (call.class, call.duration_ns) = (CallClass::Copy, 12 * US);
                }
            }
        }
        let found = column(&run.ask("report")["findings"], "rule");
        ["blocking_sync", "small_copies"].map(|rule| found.as_array().unwrap().contains(&json!(rule)))
    };
    assert_eq!([true, false].map(rules), [[true, false], [false, true]]);
}

#[test]
fn no_compiler_fuses_a_chain_of_any_length_into_one_kernel() {
    let message = |length| {
        let report = Run::of_kernels(&[vec![ADD; length], vec![GEMM]].concat()).ask("report");
        report["findings"].to_string()
    };
    assert_eq!([60, 200].map(|length| message(length).contains("4, since one kernel cannot")), [false, true]);
}
