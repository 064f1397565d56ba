//! A program that profiles itself gets what it would get without gpuwhy, and gpuwhy records beside it where it can.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_has, column, stand_in, text};

const SHARING_CUPTI: &str = "130300";

fn run(sandbox: &Sandbox, cupti_version: &str, steps: &str) -> std::process::Output {
    let libraries = std::env::join_paths(["toolkit/lib64", "driver"].map(|folder| stand_in().join(folder))).unwrap();
    let mut run = sandbox.run("-o out", steps);
    let output = run.env("STAND_IN_CUPTI_VERSION", cupti_version).env("LD_LIBRARY_PATH", libraries).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output
}

/// The program's output, gpuwhy's messages, and the kernels that gpuwhy recorded.
fn record(cupti_version: &str, steps: &str) -> (String, Vec<String>, Value) {
    let sandbox = Sandbox::new();
    let output = run(&sandbox, cupti_version, steps);
    let messages = text(&output.stderr).lines().filter(|line| line.starts_with("gpuwhy:")).map(str::to_owned);
    let work = sandbox.stats("trace");
    for row in work.as_array().unwrap() {
        assert_has(row, json!({"state": "finished", "api": "cudaLaunchKernel"}));
        assert!(row["start_ns"].as_i64() >= row["launch_ns"].as_i64(), "{row}");
    }
    (text(&output.stdout).to_owned(), messages.collect(), column(&work, "name"))
}

fn assert_gave_way(messages: &[String], about: &str) {
    assert!(messages.len() == 1 && messages[0].contains(about), "{messages:?}");
}

#[test]
fn a_profiler_of_the_host_alone_gets_its_calls_on_its_clock_and_the_recording_goes_on() {
    // The last kernel of each profile is still running when the profiler forces its flush.
    let profile = "own:host sleep:20 launch:short:10:8 launch:long:200000000 own:stop";
    let (output, messages, kernels) = record("130001", &format!("init {profile} {profile} launch:after:10 sync"));
    assert_eq!((&*output, messages), (&*"9 calls, 0 off its clock, 0 kernels\n".repeat(2), vec![]));
    let profiled = [vec!["short"; 8], vec!["long"]].concat();
    assert_eq!(kernels, json!([&profiled[..], &profiled[..], &["after"]].concat()));
}

#[test]
fn a_profiler_of_the_gpu_gets_cupti_with_all_that_it_had_set_up() {
    let steps = "init launch:a:10 own:host launch:b:10 own:stop sync own:gpu launch:c:10:3 sync own:stop";
    let (output, messages, kernels) = record("130001", steps);
    assert_eq!(output, "1 calls, 0 off its clock, 0 kernels\n4 calls, 0 off its clock, 3 kernels\n");
    assert_gave_way(&messages, "started a profiler of its own");
    assert_eq!(kernels, json!(["a", "b"]));
}

#[test]
fn a_profiler_that_came_first_keeps_cupti() {
    let (output, messages, _) = record(SHARING_CUPTI, "own:gpu init launch:theirs:10 sync own:stop");
    assert_eq!(output, "2 calls, 0 off its clock, 1 kernels\n");
    assert_gave_way(&messages, "another profiler already uses CUPTI");
}

#[test]
fn where_cupti_allows_several_subscribers_both_record_whichever_comes_first() {
    for (start, before) in [("init launch:a:10 own:sharing", 1), ("own:sharing init", 0)] {
        let steps = format!("{start} launch:b:10:2 sync own:stop-v2 launch:c:10 sync");
        let (output, messages, kernels) = record(SHARING_CUPTI, &steps);
        assert_eq!((&*output, messages), ("0 calls, 0 off its clock, 2 kernels\n", vec![]));
        assert_eq!(kernels, json!(["a", "b", "b", "c"][1 - before..]));
    }
}

#[test]
fn cupti_is_not_reset_for_a_second_subscriber_under_a_graph_that_it_has_traced() {
    let output = run(&Sandbox::new(), SHARING_CUPTI, "init graph:1 sync own:may-share");
    assert_eq!(text(&output.stdout), "graphs whole\n");
    assert!(text(&output.stderr).contains("started a profiler of its own"), "{output:?}");
}

#[test]
fn a_subscriber_of_the_newer_interface_that_cannot_share_gets_cupti() {
    for (version, start) in [(SHARING_CUPTI, "own:sole"), ("130200", "own:sole")] {
        let (output, messages, kernels) =
            record(version, &format!("init launch:a:10 {start} launch:b:10 sync own:stop-v2"));
        assert_eq!(output, "0 calls, 0 off its clock, 1 kernels\n");
        assert_gave_way(&messages, "started a profiler of its own");
        assert_eq!(kernels, json!(["a"]));
    }
}

#[test]
fn a_fatal_error_in_cupti_is_told_and_kept_in_the_recording() {
    let sandbox = Sandbox::new();
    let said = sandbox.record("", "init launch:a:10 sync cupti-fails launch:b:10 sync");
    let expected = "a fatal error in CUPTI (CUPTI_ERROR_UNKNOWN: The device buffer is damaged)";
    // It is said when it happens, and is a warning of the report.
    assert_eq!(said.matches(expected).count(), 2, "{said}");
    assert!(sandbox.stats("summary")["warnings"].to_string().contains(expected));
}
