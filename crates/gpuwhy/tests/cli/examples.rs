//! The analysis, on real recordings from an H100.

use serde_json::Value;

use crate::sandbox::{Sandbox, column};

/// An example by its name, or with `older/` before that, the recording of the same program that the first release made.
pub fn path_of(recording: &str) -> String {
    let folder = if recording.starts_with("older/") { "tests/recordings" } else { "../../examples/recordings" };
    format!("{}/{folder}/{recording}.gpuwhy", env!("CARGO_MANIFEST_DIR"))
}

pub fn ask(command: &str, recording: &str, options: &str) -> Value {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(path_of(recording), sandbox.path("example.gpuwhy")).unwrap();
    sandbox.json(&format!("{command} example.gpuwhy {options}"))
}

fn sum(rows: &Value, key: &str) -> i64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_i64().unwrap()).sum()
}

fn milliseconds(value: &Value) -> f64 {
    value.as_f64().unwrap() / 1e6
}

/// The case, its rule, and the untraced times of its slow and its fixed variant on an H100.
const CASES: [(&str, &str, f64, f64); 8] = [
    ("pageable_copy", "pageable_copy", 128.1, 18.2),
    ("serial_copy", "copy_not_overlapped", 59.5, 31.9),
    ("copy_needed_at_once", "copy_needed_at_once", 60.9, 31.9),
    ("tiny_copies", "small_copies", 19.1, 8.4),
    ("launch_bound", "launch_bound", 16.4, 3.6),
    ("sync_each_step", "blocking_sync", 60.0, 39.3),
    ("malloc_in_loop", "allocation_in_loop", 26.2, 19.7),
    ("slow_loader", "host_work", 60.8, 23.5),
];

#[test]
fn each_stall_gets_its_rule_and_the_fixed_variants_time() {
    for (stalls, (case, rule, slow_ms, fixed_ms)) in
        ["stalls", "older/stalls"].into_iter().flat_map(|it| CASES.map(|case| (it, case)))
    {
        let report = ask("report", stalls, &format!("--range {case}/slow"));
        let leading = &report["findings"].as_array().unwrap()[..];
        let is_close = |found: &&Value| {
            milliseconds(&leading[0]["saving_ns"]) - milliseconds(&found["saving_ns"])
                <= milliseconds(&report["elapsed_ns"]) / 20.0
        };
        let found = leading.iter().take(2).filter(is_close).find(|found| found["rule"] == rule).expect(case);
        let predicted_ms = milliseconds(&found["predicted_ns"]);
        assert!((predicted_ms - fixed_ms).abs() <= slow_ms / 10.0, "{case}: {predicted_ms} ms");
    }
}

#[test]
fn a_function_whose_name_the_demangler_refuses_is_still_named() {
    let findings = ask("report", "stalls", "")["findings"].to_string();
    assert!(findings.contains("and mostly in std::__fill_a1."), "{findings}");
}

#[test]
fn the_delay_behind_a_sparse_bind_is_put_down_to_it() {
    for case in ["sparse_queue", "sparse_lead"] {
        let report = ask("report", "vulkan", &format!("--range {case}/wrong"));
        assert_eq!(column(&report["breakdown"], "cause")[1], "sparse_bind", "{case}");
    }
}

#[test]
fn the_watched_server_was_saved_for_its_garbage_collection() {
    let watch = &ask("report", "watch-slow-step", "")["watch"];
    assert_eq!([&watch["trigger"], &watch["cause"]], ["slow_step", "garbage_collection"]);
    assert_eq!(watch["source"], "serving.py:63");
}

#[test]
fn a_busy_gpu_has_no_finding_and_a_faster_kernel_halves_its_time() {
    let report = ask("report", "stalls", "--range healthy/slow");
    assert_eq!(report["findings"], Value::Array(Vec::new()));
    assert!(report["verdict"].as_str().unwrap().contains("simply busy"), "{}", report["verdict"]);
    let what_if = ask("whatif", "stalls", "--range healthy/slow --speedup crunch=2");
    let ratio = milliseconds(&what_if["predicted_ns"]) / milliseconds(&what_if["baseline_ns"]);
    assert!((0.5..0.52).contains(&ratio), "{ratio}");
}

#[test]
fn causes_and_the_critical_path_add_up_and_the_replay_fits() {
    let ranges = CASES.map(|(case, ..)| ("stalls", format!("--range {case}/slow")));
    for (recording, options) in ranges.into_iter().chain([("gpt2-training", String::new())]) {
        let report = ask("report", recording, &options);
        for table in ["stats idle", "stats critical-path"] {
            assert_eq!(report["elapsed_ns"], sum(&ask(table, recording, &options), "total_ns"), "{table} {options}");
        }
        let replay = |key: &str| report["replay"][key].as_f64().unwrap();
        assert!(replay("length_error_percent") <= 2.0 && replay("on_time_percent") >= 95.0, "{options}");
    }
}

#[test]
fn serial_copies_run_on_a_copy_engine_and_are_not_hidden() {
    let engines = ask("stats engines", "stalls", "--range serial_copy/slow");
    assert_eq!((sum(&engines, "count"), sum(&engines, "bytes")), (40, 40 * (32 << 20)));
    assert!(column(&engines, "engine").as_array().unwrap().iter().all(|engine| engine == "copy_engine"), "{engines}");
    let transfers = ask("stats transfers", "stalls", "--range serial_copy/slow");
    let row = transfers.as_array().unwrap().iter().find(|row| row["direction"] == "off_device").unwrap();
    assert_eq!((&row["count"], row["hidden_percent"].as_f64()), (&Value::from(40), Some(0.0)));
}

#[test]
fn training_has_its_steps_and_its_backward_range_holds_the_autograd_threads_kernels() {
    let report = ask("report", "gpt2-training", "");
    assert_eq!((&report["steps"]["range"], &report["steps"]["count"]), (&Value::from("step"), &Value::from(20)));
    let kernels = |range: &str| {
        let ranges = ask("stats ranges", "gpt2-training", "--range step");
        ranges.as_array().unwrap().iter().find(|row| row["name"] == range).unwrap()["kernels"].as_u64().unwrap()
    };
    // torch.profiler counts the same in a step.
    assert_eq!(kernels("step"), 20 * 1153);
    assert!(kernels("backward") > kernels("step") / 2);
}

#[test]
fn training_has_its_counters() {
    let rows = ask("stats gpu-metrics", "older/gpt2-training", "--by range");
    let backward = rows.as_array().unwrap().iter().find(|row| row["name"] == "backward").unwrap();
    assert!(
        backward["sm_percent"].as_f64() > Some(80.0) && backward["tensor_percent"].as_f64() > Some(10.0),
        "{backward}"
    );
}

/// It was recorded before stacks, samples and their tables existed.
#[test]
fn a_recording_of_format_version_1_opens_whole() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("out.gpuwhy"), include_bytes!("../recordings/version-1.gpuwhy")).unwrap();
    let summary = sandbox.stats("summary");
    let totals = ["kernels", "copies", "memsets"].map(|kind| [&summary[kind]["count"], &summary[kind]["total_ns"]]);
    assert_eq!(totals, [[29121, 1644171097], [198, 54938894], [2979, 3342875]]);
    let calls = sum(&sandbox.stats("api"), "count");
    assert_eq!((calls, &summary["warnings"]), (32742, &Value::Array(Vec::new())));
}

#[test]
fn the_older_examples_hold_the_same_work_as_todays() {
    for name in ["gpt2-training", "stalls", "kernels", "vulkan"] {
        let [today, older] = [name, &format!("older/{name}")].map(|it| ask("stats summary", it, ""));
        assert_eq!(
            [&older["kernels"]["count"], &older["copies"]["count"]],
            [&today["kernels"]["count"], &today["copies"]["count"]],
            "{name}"
        );
    }
}

#[test]
fn separate_runs_read_together_get_a_warning() {
    let other = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/recordings/compare/healthy-2.gpuwhy");
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(other.replace("-2.gpuwhy", "-1.gpuwhy"), sandbox.path("a.gpuwhy")).unwrap();
    std::os::unix::fs::symlink(other, sandbox.path("b.gpuwhy")).unwrap();
    let warnings = |files: &str| sandbox.json(&format!("stats summary {files}"))["warnings"].to_string();
    assert!(warnings("a.gpuwhy b.gpuwhy").contains("2 recordings without ranks were read as one run"));
    assert_eq!(warnings("a.gpuwhy"), "[]");
}

#[test]
fn two_steps_of_one_recording_can_be_compared() {
    let steps = ask("stats steps", "gpt2-training", "");
    let diff = ask("diff", "gpt2-training", "--step 3 --step 12");
    let lengths = [2, 11].map(|index| steps[index]["duration_ns"].as_f64().unwrap());
    for (side, length_ns) in ["before", "after"].into_iter().zip(lengths) {
        assert!((diff[side]["elapsed_ns"].as_f64().unwrap() / length_ns - 1.0).abs() < 0.01, "{}", diff[side]);
    }
}
