//! Files written after public bug reports, each of which once gave a confident and wrong report.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_has, column, text};

fn with_cases() -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases"), sandbox.path("cases")).unwrap();
    sandbox
}

fn ask(command: &str, case: &str) -> Value {
    with_cases().json(&format!("{command} cases/{case}"))
}

fn headline(sandbox: &Sandbox, input: &str) -> String {
    let output = sandbox.gpuwhy(&format!("report {input}")).output().unwrap();
    text(&output.stdout).lines().next().unwrap().to_owned()
}

#[track_caller]
fn assert_warns_only(summary: &Value, start: &str) {
    let warnings = summary["warnings"].as_array().unwrap();
    assert!(matches!(&warnings[..], [only] if only.as_str().unwrap().starts_with(start)), "{warnings:?}");
}

/// Without what may differ between two files of one run.
fn diagnosis(case: &str) -> Value {
    let report = ask("report", case);
    json!([report["steps"], report["findings"], report["breakdown"], report["top_kernels"]])
}

#[test]
fn two_windows_are_one_gpu_and_the_time_between_is_no_finding() {
    let sandbox = with_cases();
    let expected = "1 GPU · 20 steps of 1.00 ms · GPU busy 90%, idle 10%";
    assert_eq!(headline(&sandbox, "cases/two-windows-one-process"), expected);
    let findings = &ask("report", "two-windows-one-process")["findings"];
    assert_eq!(column(findings, "rule"), json!(["host_work"]));
    assert!(findings[0]["saving_percent"].as_f64() < Some(10.0), "{findings}");
    assert_eq!(ask("stats overlap", "two-windows-one-process")[0]["idle_ns"], 1_900_000);
    for copy in
        ["convert cases/two-windows-one-process -o copy", "export cases/two-windows-one-process -o copy --force"]
    {
        assert!(sandbox.gpuwhy(copy).output().unwrap().status.success());
        assert_eq!(headline(&sandbox, "copy"), expected, "{copy}");
    }
}

#[test]
fn a_merged_trace_beside_its_ranks_counts_once() {
    let summary = ask("stats summary", "sglang-merged-beside-ranks");
    assert_eq!((&summary["kernels"]["count"], &summary["devices"]), (&json!(40), &json!(2)));
    assert_eq!(column(&ask("stats ranks", "sglang-merged-beside-ranks"), "rank"), json!([0, 1]));
}

#[test]
fn an_overrun_gives_the_report_of_the_true_trace() {
    assert_eq!(diagnosis("overrun.json.gz"), diagnosis("overrun-control.json.gz"));
    assert_warns_only(&ask("stats summary", "overrun.json.gz"), "kernels that run over later ones");
}

#[test]
fn a_clock_offset_is_no_idle_time() {
    let case = "gpu-clock-behind-5ms.json.gz";
    assert_eq!(
        headline(&with_cases(), &format!("cases/{case}")),
        "1 GPU · 10 steps of 1.00 ms · GPU busy 90%, idle 10%"
    );
    assert_warns_only(&ask("stats summary", case), "the GPU's clock was 4.995 ms behind");
}

#[test]
fn a_stray_record_does_not_stretch_the_run() {
    let summary = ask("stats summary", "stray-early_kernel_trace.csv");
    assert_eq!(summary["span_ns"], 800_015);
    assert_warns_only(&summary, "stray records left out");
    assert_eq!(ask("stats summary --to 400us", "stray-early_kernel_trace.csv")["kernels"]["count"], 2);
}

#[test]
fn launches_without_records_are_counted_and_give_no_busy_share() {
    let report = ask("report", "launches-without-kernels.json");
    assert_eq!(report["summary"]["trust"]["launches_without_record"], 4);
    assert_has(&report, json!({"breakdown": [], "findings": []}));
    assert_eq!(headline(&with_cases(), "cases/launches-without-kernels.json"), "1 GPU · 0 kernels");
}

#[test]
fn tensorflows_one_step_is_analysed() {
    let report = ask("report", "tf-one-step.trace.json.gz");
    assert_eq!(report["steps"]["count"], 1);
    assert_eq!(report["summary"]["kernels"], json!({"count": 21, "total_ns": 19_985_000}));
}

#[test]
fn onnx_runtimes_copies_and_protons_streams_are_read() {
    let summary = ask("stats summary", "onnxruntime.json");
    assert_has(&summary, json!({"kernels": {"count": 1, "total_ns": 300_000}, "warnings": []}));
    assert_eq!(
        column(&ask("stats copies", "onnxruntime.json"), "direction"),
        json!(["device_to_host", "host_to_device"])
    );
    let summary = ask("stats summary", "proton-two-streams.chrome_trace");
    assert_has(&summary, json!({"kernels": {"count": 2, "total_ns": 150_000}, "warnings": []}));
}

#[test]
fn tracing_hsa_too_changes_only_the_table_of_calls() {
    assert_eq!(diagnosis("hip-with-hsa"), diagnosis("hip-without-hsa"));
    assert_has(&ask("report", "hip-with-hsa")["steps"], json!({"count": 39, "warm_up": 1}));
    let calls = json!(["hipDeviceSynchronize", "hipLaunchKernel", "hsa_signal_store_screlease"]);
    assert_eq!(column(&ask("stats api", "hip-with-hsa"), "name"), calls);
}

#[test]
fn rocprofs_counters_have_every_pass_and_their_launchs_duration() {
    for (case, duration_ns) in [
        ("counters-two-passes", 100_001),
        ("rocpd-counters.db.gz", 100_000),
        ("one-pass_counter_collection.csv", 100_001),
    ] {
        let rows = ask("stats counters", case);
        assert_eq!(column(&rows, "count"), json!([1]), "{case}");
        assert_has(&rows[0], json!({"memory_percent": 90.0, "compute_percent": 10.0, "duration_ns": duration_ns}));
        assert_has(&ask("report", case), json!({"breakdown": [], "replay": null}));
    }
    assert_eq!(ask("stats summary", "exact-times_counter_collection.csv")["warnings"], json!([]));
}

#[test]
fn rocprofs_allocations_are_read() {
    let heaps = &ask("stats memory", "memory_allocation_trace.csv")["heaps"];
    assert_has(&heaps[0], json!({"peak_bytes": 4096, "allocations": 1}));
}

#[test]
fn nsight_computes_table_is_found_after_any_output() {
    let sandbox = with_cases();
    let whole = std::fs::read_to_string(sandbox.path("cases/ncu-after-json-line.csv")).unwrap();
    let table = &whole[whole.find("\"ID\"").unwrap()..];
    let long = |line: &str| line.repeat(1_100_000 / line.len());
    for (before, after) in [
        (whole[..whole.len() - table.len()].to_owned(), ""),
        (format!("==PROF== Connected\n{}", long("step 0: loss 0.25, 31.5 ms\n")), ""),
        (long("{'loss': 0.25}\n"), "done, in 3 s\n"),
        (long("[INFO] \"half a quote\n"), ""),
        (long("\r\x1b[32m 50%|#####"), ""),
        ("id,loss\n1,0.5\nID,1,2\n".to_owned(), ""),
        ("{\"losses\": [1, 2,\n".to_owned(), ""),
    ] {
        std::fs::write(sandbox.path("out.csv"), [&before, table, after].concat()).unwrap();
        let summary = sandbox.json("stats summary out.csv");
        assert_eq!(summary["kernels"], json!({"count": 2, "total_ns": 120_750}), "{}", &before[..12]);
        assert_warns_only(&summary, "Nsight Compute's file has no timeline");
    }
}

#[test]
fn a_launch_with_no_duration_keeps_its_counters_and_is_in_no_total() {
    let summary = ask("stats summary", "ncu-duration-na.csv");
    assert_eq!(summary["kernels"], json!({"count": 1, "total_ns": 20_250}));
    assert!(summary["warnings"][0].as_str().unwrap().starts_with("launches that have no duration"), "{summary}");
    let untimed = &ask("stats counters", "ncu-duration-na.csv")[1];
    assert_has(untimed, json!({"kernel": "scale", "duration_ns": null, "memory_percent": 85.2, "grid": [256, 1, 1]}));
}

#[test]
fn formats_that_are_not_read_are_refused_by_name_with_a_remedy() {
    for (case, name, remedy) in [
        ("ncu-per-kernel-summary.csv", "Nsight Compute's summary", "without `--print-summary`"),
        ("nvprof-gpu-trace.csv", "output of nvprof", "--export-profile"),
        ("tf1-timeline.json", "TensorFlow 1 timeline", ".xplane.pb"),
        ("rocprof1-results.json", "rocprof before v3", "results.csv"),
    ] {
        let refusal = with_cases().refusal(&format!("report cases/{case}"));
        assert!(refusal.contains(name) && refusal.contains(remedy), "{refusal}");
    }
}

#[test]
fn our_perfetto_export_reads_back_with_the_same_totals() {
    let sandbox = Sandbox::new();
    for name in ["gpt2-training", "stalls", "vulkan"] {
        std::fs::copy(crate::examples::path_of(name), sandbox.path("run.gpuwhy")).unwrap();
        assert!(sandbox.gpuwhy("export run.gpuwhy -o copy.pftrace --force").output().unwrap().status.success());
        let [source, copy] = ["run.gpuwhy", "copy.pftrace"].map(|file| sandbox.json(&format!("stats summary {file}")));
        for key in ["kernels", "copies", "memsets", "graphs", "devices", "span_ns", "busy_ns"] {
            assert_eq!(copy[key], source[key], "{key} of {name}");
        }
        assert_eq!((&copy["gpus"][0]["name"], &copy["warnings"]), (&source["gpus"][0]["name"], &json!([])), "{name}");
    }
}

/// The reason that a report on these events gives for having no diagnosis.
fn withheld_because(events: impl IntoIterator<Item = Value>) -> Option<String> {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("in.json"), Value::from_iter(events).to_string()).unwrap();
    let report = sandbox.json("report in.json");
    let mut warnings = report["summary"]["warnings"].as_array().unwrap().iter().filter_map(Value::as_str);
    let reason = warnings.find_map(|warning| Some(warning.split_once("no busy share or saving is given, because ")?.1));
    assert_eq!(reason.is_some(), report["breakdown"] == json!([]), "{report}");
    reason.map(str::to_owned)
}

fn host(category: &str, name: &str, ts: u32, dur: u32) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 9, "ts": ts, "dur": dur, "args": {"correlation": ts}})
}

fn launched(ts: u32, dur: u32) -> [Value; 2] {
    let kernel = json!({"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": ts + 5, "dur": dur, "args": {"correlation": ts}});
    [host("cuda_runtime", "cudaLaunchKernel", ts, 4), kernel]
}

#[test]
fn a_report_that_contradicts_its_own_totals_is_withheld() {
    assert!(withheld_because(launched(10, 0)).unwrap().starts_with("none of the GPU's work has a duration"));
    let step = [
        vec![host("user_annotation", "ProfilerStep#1", 100_000, 900_000)],
        launched(100_010, 1).into(),
        launched(999_000, 1).into(),
    ];
    assert_eq!(withheld_because(step.concat()), None);
    let work_before_it = launched(10, 50_000).into_iter().chain(step.concat());
    assert!(withheld_because(work_before_it).unwrap().starts_with("the steps that were found hold little"));
    let merged = ask("report", "sglang-merged-beside-ranks/merged-17.5.trace.json.gz");
    assert_eq!((&merged["findings"], &merged["summary"]["kernels"]["count"]), (&json!([]), &json!(40)));
}

#[test]
fn launches_in_a_capture_or_at_the_very_end_lack_no_record() {
    let call = |name, ts| host("cuda_runtime", name, ts, 4);
    let capture =
        [call("cudaStreamBeginCapture", 100), call("cudaLaunchKernel", 110), call("cudaStreamEndCapture", 120)];
    let excused = [&launched(10, 50)[..], &capture, &launched(200, 50), &[call("cudaLaunchKernel", 300)]].concat();
    assert_eq!(withheld_because(excused.clone()), None);
    let with_one_lost = excused.into_iter().chain([call("cudaLaunchKernel", 150)]);
    assert!(withheld_because(with_one_lost).unwrap().starts_with("too many kernels are missing"));
}
