//! What `gpuwhy run` records.

use serde_json::json;

use crate::sandbox::{Sandbox, assert_has, column};

#[test]
fn records_every_kind_of_work_with_its_details() {
    let sandbox = Sandbox::new();
    let steps = "init name-stream:loader:9 malloc:4096 launch:_Z6crunchPfi:5000 sync upload:8000:9 sync peer-copy:500 memset:100 \
        capture:node graph:2 sync";
    let report = sandbox.record("", steps);
    assert!(
        report.contains("Stand-in GPU · 3 kernels") && report.contains("0 records lost · 0 launches with no record"),
        "{report}"
    );
    assert!(sandbox.path("out.gpuwhy").is_file());

    let work = sandbox.stats("trace");
    assert_eq!(column(&work, "kind"), json!(["kernel", "copy", "copy", "memset", "kernel", "kernel"]));
    assert_has(
        &work[0],
        json!({"name": "crunch(float*, int)", "duration_ns": 5000, "grid": [1, 2, 3], "block": [4, 5, 6],
        "registers": 32, "static_shared_bytes": 1024, "stream": 7, "api": "cudaLaunchKernel", "graph": null}),
    );
    assert_has(
        &work[1],
        json!({"direction": "host_to_device", "bytes": 8000, "source_memory": "pageable", "channel": 10,
        "channel_type": "async_copy", "stream_name": "loader"}),
    );
    assert_has(&work[2], json!({"direction": "peer_to_peer", "source_device": 0, "destination_device": 1}));
    assert_has(&work[5], json!({"graph": 2, "graph_node": 1, "api": "cudaGraphLaunch"}));

    let trace = gpuwhy_trace::open(&[sandbox.path("out.gpuwhy")], Default::default()).unwrap();
    let [allocation] = trace.allocations[..] else { panic!("{:?}", trace.allocations) };
    let call = trace.call_details[trace.calls[allocation.call.unwrap()].detail];
    assert_eq!((allocation.bytes, &trace.texts[call.name]), (Some(4096), "cudaMalloc"));
}

#[test]
fn a_wait_refers_to_the_latest_record_of_its_event() {
    let sandbox = Sandbox::new();
    sandbox.record("", "init record:1:8 record:2:8 record:1:8 wait:1:9 wait:2:9 wait:3:9");
    let calls = sandbox.stats("api-trace");
    let ids = column(&calls, "correlation");
    assert_eq!(column(&calls, "waits_for"), json!([null, null, null, ids[2], ids[1], null]));
    assert!(ids[1].is_number() && ids[2] != ids[0]);
    assert_eq!(column(&calls, "stream"), json!([8, 8, 8, 9, 9, 9]));
}

#[test]
fn records_nvtx_before_cuda_starts_with_domains_colours_and_names() {
    let sandbox = Sandbox::new();
    let steps = "name-thread:boss push:outer init domain-push:lib:inner start:job pop launch:k:100 domain-pop:lib \
        thread mark launch:k:100 finish end sync pop push:left-open";
    sandbox.record("", steps);
    let ranges = sandbox.stats("range-trace");
    assert_eq!(column(&ranges, "name"), json!(["outer", "inner", "job", "wide märk", "left-open"]));
    assert_eq!(column(&ranges, "kernels"), json!([0, 1, 2, 0, 0]));
    assert_eq!(column(&ranges, "ended"), json!([true, true, true, true, false]));
    assert_has(
        &ranges[1],
        json!({"domain": "lib", "color": "#FF00FF00", "category": "io", "args": "{\"payload\":-5}", "thread_name": "boss"}),
    );
    assert_has(&ranges[2], json!({"kind": "process_range", "thread": ranges[0]["thread"]}));
}

#[test]
fn a_helper_threads_work_belongs_to_the_range_that_waits_for_it() {
    let sandbox = Sandbox::new();
    let step = "push:step push:forward launch:ahead:1000:2 pop push:backward thread sleep:1 launch:back:3000:5 end pop sync pop ";
    sandbox.record("", &format!("init {} thread launch:stray:10 end sync", step.repeat(2)));
    let ranges = sandbox.stats("ranges");
    assert_eq!(column(&ranges, "name"), json!(["step", "backward", "forward"]));
    assert_eq!(column(&ranges, "gpu_ns"), json!([34_000, 30_000, 4000]));
    assert_eq!(column(&sandbox.stats("kernels --range backward"), "name"), json!(["back"]));
}

#[test]
fn a_range_inside_another_of_its_name_counts_no_time_twice_even_on_a_helper_thread() {
    let sandbox = Sandbox::new();
    let helper = "thread sleep:1 push:solve launch:c:100 pop end";
    sandbox.record("", &format!("init push:solve launch:a:1 push:solve sleep:20 launch:b:10 pop {helper} sync pop"));
    let (row, each) = (&sandbox.stats("ranges")[0], sandbox.stats("range-trace"));
    assert_has(row, json!({"count": 3, "gpu_ns": 111, "kernels": 3}));
    assert_eq!(column(&each, "gpu_ns"), json!([111, 10, 100]));
    let duration_ns = |index: usize| each[index]["duration_ns"].as_i64().unwrap();
    assert_eq!(row["host_ns"], duration_ns(0) + duration_ns(2));
}

#[test]
fn follows_forks_that_leave_through_exit_and_notes_their_ranks() {
    let sandbox = Sandbox::new();
    let worker = |rank| format!("fork setenv:RANK:{rank} push:work init launch:k:100:{} sync pop end", rank + 1);
    sandbox.record("", &format!("push:parent {} {} join pop", worker(0), worker(1)));
    let summary = sandbox.stats("summary");
    assert_eq!(column(&summary["processes"], "rank"), json!([null, 0, 1]));
    assert_eq!(column(&summary["processes"], "kernels"), json!([0, 1, 2]));
    assert_has(&summary, json!({"devices": 1, "warnings": []}));
    assert_eq!(sandbox.stats("summary --rank 1")["kernels"]["count"], 2);
    assert_eq!(column(&sandbox.stats("ranges"), "count"), json!([2, 1]));
}

#[test]
fn a_fork_after_cuda_started_repeats_nothing_and_an_exec_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .record("", "init launch:before:100:3 sync fork push:child pop exit end join exec init launch:after:100 sync");
    assert_eq!(column(&sandbox.stats("kernels"), "count"), json!([3, 1]));
    assert_eq!(column(&sandbox.stats("ranges"), "name"), json!(["child"]));
    assert_eq!(sandbox.stats("summary")["warnings"], json!([]));
}

#[test]
fn no_way_to_exec_or_leave_loses_anything() {
    let listed: &[&str] = if cfg!(target_arch = "x86_64") { &["execl", "execle", "execlp"] } else { &[] };
    for (exec, leave) in ["execvpe", "fexecve"].iter().chain(listed).zip(["quick_exit", "_exit"].iter().cycle()) {
        let sandbox = Sandbox::new();
        sandbox.record("", &format!("init launch:old:100:3 sync {exec} init sync sync launch:new:100 sync {leave}"));
        assert_eq!(column(&sandbox.stats("kernels"), "count"), json!([3, 1]), "{exec} and {leave}");
        assert_eq!(sandbox.stats("summary")["warnings"], json!([]));
    }
}

#[test]
fn stores_only_allowed_variables() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.run("-o out", "init launch:k:1 sync");
    assert!(
        run.env("API_TOKEN", "secret")
            .env("CUDA_VISIBLE_DEVICES", "2")
            .env("OMPI_COMM_WORLD_RANK", "5")
            .output()
            .unwrap()
            .status
            .success()
    );
    let process = &sandbox.stats("summary")["processes"][0];
    assert_has(&process["properties"], json!({"CUDA_VISIBLE_DEVICES": "2", "rank": "5", "API_TOKEN": null}));
}

#[test]
fn counts_what_the_memory_cap_loses() {
    let sandbox = Sandbox::new();
    // Behind a kernel that never ends no buffer comes back, and 4 MiB hold fewer than 20,000 records.
    let report = sandbox.record("--max-memory 8", "init hang:stuck launch:queued:1:29999");
    let summary = sandbox.stats("summary");
    let (lost, without_record) = (&summary["trust"]["records_lost"], &summary["trust"]["launches_without_record"]);
    assert!(
        lost.as_u64() >= Some(10_000) && without_record.as_u64() > Some(0) && without_record.as_u64() <= lost.as_u64(),
        "{summary}"
    );
    assert!(report.contains("raise --max-memory"), "{report}");
}

#[test]
fn a_long_run_reuses_its_buffers_and_takes_under_16_bytes_an_event() {
    let sandbox = Sandbox::new();
    sandbox.record("--max-memory 32", &format!("init {}", "launch:k:1:10000 sync sleep:100 ".repeat(10)));
    let summary = sandbox.stats("summary");
    assert_eq!((&summary["kernels"]["count"], &summary["warnings"]), (&json!(100_000), &json!([])));
    assert!(sandbox.path("out.gpuwhy").metadata().unwrap().len() < 16 * 200_000);
}

#[test]
fn trace_chooses_what_is_recorded() {
    let steps = "init push:step launch:k:1 sync pop";
    for (trace, kernels, ranges) in [("cuda", 1, 0), ("nvtx", 0, 1), ("cuda,nvtx,osrt", 1, 1)] {
        let sandbox = Sandbox::new();
        let said = sandbox.record(&format!("-t {trace}"), steps);
        assert_eq!(sandbox.stats("summary")["kernels"]["count"], kernels);
        assert_eq!(sandbox.stats("ranges").as_array().unwrap().len(), ranges);
        assert_eq!(said.contains("--trace osrt is not supported"), trace.contains("osrt"));
    }
    assert!(
        Sandbox::new().refusal("run -t cdua true").contains("the choices are cuda, nvtx, torch, memory and vulkan")
    );
}

#[test]
fn ranges_and_marks_with_their_names_in_payloads_are_recorded() {
    let sandbox = Sandbox::new();
    sandbox.record("", "init payloads launch:outside:10 sync");
    let ranges = sandbox.stats("range-trace");
    assert_eq!(column(&ranges, "name"), json!(["in a field", "of the schema", "whole"]));
    assert_eq!(column(&ranges, "kind"), json!(["range", "mark", "process_range"]));
    assert_has(&ranges[0], json!({"domain": "library", "kernels": 1}));
}
