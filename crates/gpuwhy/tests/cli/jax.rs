//! JAX waits with no sync, and copies from threads of its own. The recordings are from an H100, of
//! `workloads/jax_waits.py LOOP 8192`, of `read 12288` on a busy host, and of two programs of `bench/field/trials`.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, column};

/// Each loop, and what its step took untraced with one multiply in place of two, in milliseconds.
const HALVED: [(&str, f64); 7] = [
    ("ahead", 1.277),
    ("read", 2.139),
    ("block", 1.721),
    ("block_then_work", 2.865),
    ("work_then_read", 3.002),
    ("work", 2.836),
    ("sleep", 3.056),
];

fn ask(command: &str, name: &str) -> Value {
    let sandbox = Sandbox::new();
    let path = format!("{}/tests/recordings/jax/{name}.gpuwhy", env!("CARGO_MANIFEST_DIR"));
    std::os::unix::fs::symlink(path, sandbox.path("trace")).unwrap();
    sandbox.json(&format!("{command} trace"))
}

fn leading(report: &Value) -> Value {
    json!([report["findings"][0]["rule"], report["findings"][0]["sources"][0]["line"]])
}

#[test]
fn faster_kernels_shorten_a_step_as_far_as_the_host_waits_for_them() {
    for (name, real_ms) in HALVED {
        let steps = ask("report", name)["steps"]["count"].as_f64().unwrap();
        let predicted_ms = ask("whatif --speedup nvjet=2", name)["predicted_ns"].as_f64().unwrap() / steps / 1e6;
        assert!((predicted_ms / real_ms - 1.0).abs() < 0.1, "{name}: {predicted_ms} ms");
    }
}

#[test]
fn a_wait_is_a_sync_at_its_line_and_work_that_takes_as_long_is_not() {
    for (name, expected) in [
        ("ahead", json!([null, null])),
        ("read", json!(["blocking_sync", 46])),
        ("block", json!(["blocking_sync", 48])),
        ("block_then_work", json!(["blocking_sync", 50])),
        ("work_then_read", json!(["blocking_sync", 54])),
        ("work", json!(["host_work", 56])),
        ("sleep", json!(["host_work", 58])),
    ] {
        assert_eq!(leading(&ask("report", name)), expected, "{name}");
    }
}

#[test]
fn a_thread_that_wakes_late_from_a_read_does_no_work_of_its_own() {
    let report = ask("report", "read_on_busy_host");
    assert_eq!(
        (column(&report["findings"], "rule"), leading(&report)),
        (json!(["blocking_sync"]), json!(["blocking_sync", 46]))
    );
}

#[test]
fn the_critical_path_leads_through_the_work_that_is_waited_for() {
    for name in ["read", "block", "block_then_work"] {
        let longest = &ask("stats critical-path", name)[0];
        assert!(longest["cause"] == "compute" && longest["time_percent"].as_f64() > Some(55.0), "{name}: {longest}");
    }
}

#[test]
fn loading_before_an_upload_from_another_thread_is_data_loading() {
    let findings = &ask("report", "assimilate_weather")["findings"];
    assert_eq!((column(findings, "rule"), &findings[0]["sources"][0]["line"]), (json!(["data_loading"]), &json!(33)));
}

#[test]
fn a_jitted_iteration_is_a_step_though_only_every_fifth_is_read() {
    assert_eq!(ask("report", "gut_communities")["steps"]["count"], 63);
}
