//! The rules about queues, on a recording of `workloads/vulkan` from an H100.

use serde_json::{Value, json};

use crate::examples::ask;
use crate::sandbox::column;

const FRAMES: f64 = 40.0;

/// The case, its rule, and the right variant's untraced frame time on that GPU.
const CASES: [(&str, &str, f64); 7] = [
    ("upload", "upload_on_graphics_queue", 1.506),
    ("semaphores", "needless_wait", 1.511),
    ("fences", "needless_wait", 1.473),
    ("needed_at_once", "transfer_needed_at_once", 1.507),
    ("local_copy", "local_copy_on_transfer_queue", 2.408),
    ("sparse_queue", "sparse_bind_on_busy_queue", 1.476),
    ("sparse_lead", "sparse_bind_too_late", 1.476),
];

fn report(variant: &str) -> Value {
    ask("report", "vulkan", &format!("--range {variant}"))
}

#[test]
fn each_wrong_variant_gets_its_rule_and_the_right_ones_frame_time() {
    for (recording, (case, rule, right_ms)) in
        ["vulkan", "older/vulkan"].into_iter().flat_map(|it| CASES.map(|case| (it, case)))
    {
        let report = ask("report", recording, &format!("--range {case}/wrong"));
        let rules = if case == "fences" { json!([rule, "host_work"]) } else { json!([rule]) };
        assert_eq!((column(&report["findings"], "rule"), &report["errors"]), (rules, &json!([])), "{case}");
        let predicted_ms = report["findings"][0]["predicted_ns"].as_f64().unwrap() / 1e6 / FRAMES;
        assert!((predicted_ms / right_ms - 1.0).abs() <= 0.05, "{case}: {predicted_ms} ms");
    }
}

#[test]
fn no_right_variant_has_a_finding_or_an_error() {
    for case in CASES.map(|(case, ..)| case).into_iter().chain(["race"]) {
        let report = report(&format!("{case}/right"));
        assert_eq!((&report["findings"], &report["errors"]), (&json!([]), &json!([])), "{case}");
    }
}

#[test]
fn the_race_is_found_in_every_frame_though_few_overlapped() {
    let errors = &ask("report", "older/vulkan", "--range race/wrong")["errors"];
    assert_eq!((column(errors, "kind"), column(errors, "count")), (json!(["stream_race"]), json!([40])));
    assert!(errors[0]["message"].as_str().unwrap().contains("4 times both ran at once"), "{errors}");
}

#[test]
fn copies_are_classed_by_their_queue_and_by_what_hides_them() {
    for (variant, class, queue) in [
        ("upload/wrong", "serial", "graphics"),
        ("upload/right", "fully_parallel", "transfer"),
        ("upload/on_compute", "partly_parallel", "compute"),
        ("needed_at_once/wrong", "serial", "transfer"),
        ("local_copy/hidden", "partly_parallel", "transfer"),
    ] {
        let most = &ask("stats copy-classes", "vulkan", &format!("--range {variant}"))[0];
        assert_eq!(json!([most["class"], most["queue"], most["count"]]), json!([class, queue, 40]), "{variant}");
    }
}

#[test]
fn the_replay_follows_semaphores() {
    // The uploads take 45.0 and 46.5 ms, and each frame waits for its own.
    for (recording, expected_ms) in [("vulkan", 22.0..23.0), ("older/vulkan", 22.75..23.75)] {
        let what_if = ask("whatif", recording, "--range needed_at_once/wrong --speedup host_to_device=2");
        let saved_ms = (what_if["baseline_ns"].as_f64().unwrap() - what_if["predicted_ns"].as_f64().unwrap()) / 1e6;
        assert!(expected_ms.contains(&saved_ms), "{recording}: {saved_ms}");
    }
}
