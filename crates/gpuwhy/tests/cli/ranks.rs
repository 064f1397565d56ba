//! Many ranks, on simulated jobs whose answers are known.

use gpuwhy_capture::format::{BatchBuilder, Detail, FrameWriter, WorkKind, WorkRow, keys};
use serde_json::{Value, json};
use xtask::job::{ELEMENTS, Fault, Job, Labels, TRANSFER_NS, Truth};

use crate::sandbox::{Sandbox, assert_has, column, text};

const LABELS: [Labels; 3] = [Labels::Nccl, Labels::Torch, Labels::None];

/// Writes it to the folder `job`.
fn simulate(job: Job) -> (Sandbox, Truth) {
    let sandbox = Sandbox::new();
    let truth = job.write(&sandbox.path("job")).unwrap();
    (sandbox, truth)
}

fn ranks_with(rows: &Value, key: &str) -> Value {
    let is_set = |row: &&Value| !matches!(row[key], Value::Null | Value::Bool(false));
    rows.as_array().unwrap().iter().filter(is_set).map(|row| row["rank"].clone()).collect()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() <= share, "{value} against {expected}");
}

#[test]
fn the_clocks_and_the_slow_rank_of_64_are_found_however_little_the_traces_say() {
    for (labels, is_staggered) in LABELS.into_iter().flat_map(|labels| [(labels, false), (labels, true)]) {
        let job = Job { ranks: 64, labels, is_staggered, fault: Some((41, Fault::SlowKernels)), ..Job::default() };
        let (sandbox, truth) = simulate(job);
        let rows = sandbox.json("stats ranks job");
        assert_eq!(ranks_with(&rows, "straggler"), json!([41]), "{job:?}");
        for (row, offset_ns) in rows.as_array().unwrap().iter().zip(truth.offsets_ns) {
            let miss_ns = (row["clock_offset_ns"].as_i64().unwrap() - offset_ns).abs();
            let stated_ns = row["clock_error_ns"].as_i64().unwrap();
            assert!(miss_ns <= stated_ns.min(20_000), "{job:?}: off by {miss_ns} ns in {row}");
            // With no numbers, only their ends say which steps of staggered traces are the same.
            assert!(stated_ns <= 20_000 || (is_staggered && labels != Labels::Nccl), "{job:?}: {row}");
        }
    }
}

#[test]
fn the_error_of_a_clock_covers_whole_steps_where_nothing_shows_which_are_the_same() {
    const STEP_NS: i64 = 10_000_000;
    let miss_and_error_ns = |steps: std::ops::Range<i64>, offset_ns: i64| {
        let sandbox = Sandbox::new();
        for (rank, steps, offset_ns) in [(0, 0..20, 0), (1, steps, offset_ns)] {
            let mut rows = BatchBuilder::default();
            rows.property(None, keys::RANK, &rank.to_string());
            let name = rows.text("ncclDevKernel_AllReduce_Sum_f32_RING_LL");
            let detail = rows.detail(Detail { kind: WorkKind::Kernel, name, ..Detail::default() });
            let work = WorkRow { duration_ns: TRANSFER_NS, detail, ..WorkRow::default() };
            rows.batch.work.extend(steps.map(|step| WorkRow { start_ns: (step + 1) * STEP_NS + offset_ns, ..work }));
            std::fs::write(sandbox.path(&format!("{rank}.gpuwhy")), FrameWriter::new(rank).encode(&rows.take()))
                .unwrap();
        }
        let row = &sandbox.json("stats ranks 0.gpuwhy 1.gpuwhy")[1];
        ((row["clock_offset_ns"].as_i64().unwrap() - offset_ns).abs(), row["clock_error_ns"].as_i64().unwrap())
    };
    assert_eq!([(0..20, 77 * STEP_NS), (3..20, 100_000)].map(|(steps, ns)| miss_and_error_ns(steps, ns)), [(0, 0); 2]);
    let (miss_ns, error_ns) = miss_and_error_ns(3..17, 77 * STEP_NS);
    assert!(STEP_NS <= miss_ns && miss_ns <= error_ns, "{miss_ns} against {error_ns}");
}

#[test]
fn each_cause_is_named_and_the_saving_is_what_the_healthy_job_gains() {
    let causes = [
        (Fault::SlowKernels, "slower_kernels", "19% longer than the others', above all gemm_kernel"),
        (Fault::MoreKernels, "more_kernels", "more kernels"),
        (Fault::Throttled, "throttling", "1650 MHz against 1980"),
        (Fault::SlowLoader, "host_work", "range \"load\""),
    ];
    for (overlaps, neighbours) in [(false, 1), (true, 1), (false, 2)] {
        let healthy = Job { overlaps, neighbours, ..Job::default() };
        let healthy_ns = simulate(healthy).1.step_ns;
        for (fault, cause, words) in causes {
            let job = Job { fault: Some((5, fault)), ..healthy };
            let (sandbox, truth) = simulate(job);
            let rows = sandbox.json("stats ranks job");
            assert_eq!((ranks_with(&rows, "straggler"), &rows[5]["cause"]), (json!([5]), &json!(cause)), "{job:?}");
            assert!(rows[5]["message"].as_str().unwrap().contains(words), "{}", rows[5]);
            let steps = rows[5]["steps"].as_i64().unwrap();
            assert_near(&rows[5]["saving_ns"], (steps * (truth.step_ns - healthy_ns)) as f64, 0.1);
        }
    }
}

#[test]
fn a_healthy_job_has_no_straggler_even_if_its_clocks_drift() {
    for labels in LABELS {
        let (sandbox, _) = simulate(Job { labels, steps: 30, kernel_ns: 2_000_000, drift: 1e-4, ..Job::default() });
        let job = &sandbox.json("report job")["job"];
        assert_has(job, json!({"gpus": 8, "matched_collectives": 120, "stragglers": [], "hangs": []}));
        assert!(job["clock_error_ns"].as_i64() < Some(20_000), "{job}");
    }
}

#[test]
fn a_collective_is_split_into_waiting_and_transfer_and_its_bandwidth_is_the_transfers() {
    for labels in LABELS {
        let job = Job { labels, neighbours: 4, fault: Some((0, Fault::SlowKernels)), ..Job::default() };
        let rows = simulate(job).0.json("stats collectives job");
        let mut rows = rows.as_array().unwrap().clone();
        rows.sort_by_key(|row| row["ranks"].to_string());
        let [slow_gather, reduce, gather] = [&rows[1], &rows[0], &rows[2]];
        assert_eq!(rows.len(), 3, "{labels:?}: {rows:?}");
        assert_has(reduce, json!({"operation": "all_reduce", "size": 8, "count": 32}));
        assert_has(gather, json!({"operation": "all_gather", "ranks": [4, 5, 6, 7]}));
        // Three of four ranks wait for a fifth of five kernels.
        assert_near(&slow_gather["waiting_ns"], 32.0 * 0.75 * 200_000.0, 0.05);
        for (row, shares, factor) in [(reduce, 1, 2.0 * 7.0 / 8.0), (slow_gather, 4, 3.0 / 4.0)] {
            assert_near(&row["transfer_ns"], (32 * TRANSFER_NS) as f64, 0.03);
            let bytes = (labels != Labels::None).then_some(4 * ELEMENTS * shares);
            assert_has(row, json!({"bytes": bytes, "protocol": (labels == Labels::Nccl).then_some("SIMPLE")}));
            match bytes {
                Some(bytes) => {
                    assert_near(&row["bus_bytes_per_s"], factor * bytes as f64 * 1e9 / TRANSFER_NS as f64, 0.03)
                }
                None => assert!(row["bus_bytes_per_s"].is_null()),
            }
        }
    }
}

#[test]
fn overlap_is_what_runs_beside_compute() {
    // The last of four all-reduces has nothing to hide behind.
    for (overlaps, hidden) in [(false, 0.0), (true, 75.0)] {
        let rows = simulate(Job { overlaps, ..Job::default() }).0.json("stats overlap job --rank 2");
        assert_eq!(column(&rows, "rank"), json!([2]));
        assert!((rows[0]["overlap_percent"].as_f64().unwrap() - hidden).abs() < 3.0, "{rows}");
    }
}

#[test]
fn a_hung_job_names_who_never_entered_and_where_it_was() {
    let places = [
        (Fault::HangsOnHost, "its host was last seen in range \"load\""),
        (Fault::HangsOnGpu, "its GPU never finished gemm_kernel"),
        (Fault::TimesOut, "its host was last seen in range \"load\""),
    ];
    // torch.profiler shows only kernels that have ended.
    let cases = [Labels::Nccl, Labels::None].into_iter().flat_map(|labels| places.map(|it| (labels, it)));
    for (labels, (fault, place)) in cases.chain([(Labels::Torch, places[2])]) {
        let job = Job { labels, overlaps: true, fault: Some((3, fault)), ..Job::default() };
        let (sandbox, _) = simulate(job);
        let found = &sandbox.json("report job")["job"];
        let expected = json!({"sequence": 28, "absent_ranks": [3], "waiting_ranks": [0, 1, 2, 4, 5, 6, 7]});
        assert_eq!(found["hangs"].as_array().unwrap().len(), 1, "{job:?}: {found}");
        assert_has(&found["hangs"][0], expected);
        assert!(found["hangs"][0]["message"].as_str().unwrap().contains(place), "{job:?}: {found}");
        assert_eq!(ranks_with(&sandbox.json("stats ranks job"), "never_entered"), json!([3]), "{job:?}");
    }
}

#[test]
fn of_hangs_that_follow_from_another_the_root_comes_first() {
    let (sandbox, _) = simulate(Job { neighbours: 2, fault: Some((3, Fault::HangsOnHost)), ..Job::default() });
    let hangs = &sandbox.json("report job")["job"]["hangs"];
    assert_eq!(column(hangs, "operation"), json!(["all_gather", "all_reduce"]));
    assert_eq!(column(hangs, "absent_ranks"), json!([[3], [2, 3]]));
}

#[test]
fn one_recording_gives_what_its_ranks_files_give() {
    let (sandbox, _) = simulate(Job { fault: Some((1, Fault::SlowLoader)), ..Job::default() });
    assert!(sandbox.gpuwhy("convert job -o one.gpuwhy").output().unwrap().status.success());
    for table in ["ranks", "overlap", "collectives", "collective-trace"] {
        assert_eq!(sandbox.json(&format!("stats {table} one.gpuwhy")), sandbox.json(&format!("stats {table} job")));
    }
}

#[test]
fn the_difference_of_the_clocks_is_not_taken_for_idle_time() {
    let (sandbox, truth) = simulate(Job::default());
    let report = sandbox.json("report job");
    assert_near(&report["elapsed_ns"], 8.0 * truth.step_ns as f64, 0.01);
    assert_eq!(report["findings"][0]["rule"], "exposed_communication");
    assert!(report["replay"]["on_time_percent"].as_f64() > Some(99.0), "{}", report["replay"]);
    assert!(report["summary"]["warnings"].to_string().contains("aligned on their collectives"));
    assert!(sandbox.gpuwhy("convert job -o one.gpuwhy").output().unwrap().status.success());
    assert_near(&sandbox.json("diff job one.gpuwhy")["after"]["elapsed_ns"], truth.step_ns as f64, 0.01);
}

#[test]
fn a_large_job_is_judged_on_all_ranks_and_looked_into_on_a_few() {
    let (sandbox, truth) = simulate(Job { ranks: 70, fault: Some((41, Fault::SlowKernels)), ..Job::default() });
    let report = |options: &str| -> Value {
        let output =
            sandbox.gpuwhy(&format!("report job -f json {options}")).env("GPUWHY_MOST_EVENTS", "9999").output();
        serde_json::from_slice(&output.unwrap().stdout).unwrap()
    };
    let (whole, sampled, one) = (sandbox.json("report job"), report(""), report("--rank 3"));
    assert_eq!([&whole, &sampled, &one].map(|it| &it["summary"]["devices"]), [70, 8, 1]);
    assert!(sampled["job"]["sampled_ranks"].as_array().unwrap().contains(&json!(41)));
    let stragglers = &sampled["job"]["stragglers"].clone();
    assert_eq!(column(stragglers, "rank"), column(&whole["job"]["stragglers"], "rank"));
    for part in [sampled, one] {
        assert_has(&part["job"], json!({"gpus": 70, "stragglers": stragglers}));
        assert_near(&part["elapsed_ns"], 8.0 * truth.step_ns as f64, 0.01);
    }
}

#[test]
fn missing_and_repeated_ranks_are_warned_of() {
    let (sandbox, _) = simulate(Job::default());
    let said = |arguments: &str| text(&sandbox.gpuwhy(arguments).output().unwrap().stderr).to_owned();
    assert!(said("stats ranks job/rank0.gpuwhy job/rank1.gpuwhy").contains("only 2 of the job's 8 ranks"));
    Job { seed: 2, ..Job::default() }.write(&sandbox.path("again")).unwrap();
    assert!(said("stats ranks job again").contains("is there twice"));
    assert!(sandbox.refusal("stats ranks job --rank 8").contains("rank"));
}

#[test]
fn scaling_tells_strong_from_weak() {
    let (sandbox, small) = simulate(Job { ranks: 2, ..Job::default() });
    let strong = Job { kernel_ns: 50_000, ..Job::default() }.write(&sandbox.path("strong")).unwrap();
    let weak = Job::default().write(&sandbox.path("weak")).unwrap();
    for (kind, large, share) in [("strong", strong, 0.25), ("weak", weak, 1.0)] {
        let rows = sandbox.json(&format!("scaling {kind} job"));
        assert_eq!(column(&rows, "gpus"), json!([2, 8]));
        let efficiency = 100.0 * share * small.step_ns as f64 / large.step_ns as f64;
        assert_near(&rows[1][format!("{kind}_efficiency_percent")], efficiency, 0.01);
        let page = sandbox.gpuwhy(&format!("scaling job {kind}")).output().unwrap();
        assert!(text(&page.stdout).contains(&format!("looks like {kind} scaling")), "{page:?}");
    }
    assert!(sandbox.refusal("scaling weak strong").contains("every run has 8 GPUs"));
}

#[test]
fn a_gpu_that_a_rank_only_touched_is_no_part_of_the_job() {
    let sandbox = Sandbox::new();
    for (run, rank) in [(1, 0), (2, 0), (2, 1)] {
        let kernel = |device: u32, length: u32| {
            json!({"ph": "X", "cat": "kernel", "name": "k", "pid": device, "tid": 7, "ts": 10, "dur": length,
                "args": {"device": device, "stream": 7}})
        };
        let events = [kernel(rank, 8000 / run), kernel(0, 2)];
        let trace = json!({"distributedInfo": {"rank": rank, "world_size": run}, "traceEvents": events});
        std::fs::create_dir_all(sandbox.path(&format!("on{run}"))).unwrap();
        std::fs::write(sandbox.path(&format!("on{run}/{rank}.json")), trace.to_string()).unwrap();
    }
    assert_eq!(column(&sandbox.json("stats ranks on2"), "imbalance_percent"), json!([0.0, null, 0.0]));
    assert_has(&sandbox.json("scaling on1 on2")[1], json!({"gpus": 2, "strong_efficiency_percent": 100.0}));
}
