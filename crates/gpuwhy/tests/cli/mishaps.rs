//! The program never suffers, and the recording survives what the program does.

use std::os::unix::process::ExitStatusExt;
use std::process::Output;

use libc::{SIGABRT, SIGKILL, SIGTERM};
use serde_json::json;

use crate::sandbox::{Sandbox, column, limit_file_size, signal, text, wait_until};

/// The lines that gpuwhy adds besides its report.
fn messages(output: &Output) -> Vec<&str> {
    text(&output.stderr).lines().filter(|line| line.starts_with("gpuwhy:")).collect()
}

fn assert_one_message(output: &Output, about: &str) {
    let messages = messages(output);
    assert!(messages.len() == 1 && messages[0].contains(about), "{output:?}");
}

#[test]
fn streams_and_exit_status_pass_through() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("input"), "hello\n").unwrap();
    let mut run = sandbox.gpuwhy("profile sh -c");
    let output = run
        .arg("cat; echo oops >&2; exit 7")
        .stdin(std::fs::File::open(sandbox.path("input")).unwrap())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(7), "hello\n"));
    assert!(text(&output.stderr).starts_with("oops\n"));
    assert_one_message(&output, "the program never used CUDA");
    assert_eq!(sandbox.json("stats summary sh.gpuwhy")["kernels"]["count"], 0);
}

#[test]
fn the_programs_signal_handling_is_its_own() {
    let show = |mut command: std::process::Command| {
        let output = command.args(["grep", "^Sig[BI]", "/proc/self/status"]).output().unwrap();
        // The C library keeps signals 32 and 33 for itself.
        let mask = |line: &str| u64::from_str_radix(&line["SigBlk:\t".len()..], 16).unwrap() & !(3 << 31);
        Vec::from_iter(text(&output.stdout).lines().map(mask))
    };
    let sandbox = Sandbox::new();
    let bare = show(sandbox.command("env"));
    assert_eq!((bare.len(), show(sandbox.gpuwhy("run env"))), (2, bare));
}

#[test]
fn a_signal_to_gpuwhy_reaches_the_program_and_gpuwhy_ends_as_it_did() {
    let sandbox = Sandbox::new();
    let run = sandbox.begin("", "init say:ready sleep:60000");
    signal(run.group, SIGTERM);
    assert_eq!(run.wait().status.signal(), Some(SIGTERM));
    assert!(sandbox.path("out.gpuwhy").is_file());
}

#[test]
fn after_a_kill_the_hung_kernel_is_unfinished_and_those_around_it_keep_their_times() {
    for victims in ["program", "both"] {
        let sandbox = Sandbox::new();
        let steps =
            "init push:step launch:early:1000:5 hang:stuck launch:queued:10:2 launch:beside:10:1:9 say:ready sync";
        let run = sandbox.begin("", steps);
        let is_written = || sandbox.stats("api").as_array().unwrap().iter().any(|call| call["unreturned"] == 1);
        wait_until("the hang is in the recording", is_written);
        let program = sandbox.stats("summary")["processes"][0]["pid"].as_i64().unwrap() as i32;
        signal(if victims == "both" { -run.group } else { program }, SIGKILL);
        let output = run.wait();
        assert_eq!(output.status.signal(), Some(SIGKILL));
        assert_eq!(text(&output.stderr).contains("Unfinished stuck on GPU 0, stream 7"), victims == "program");

        let summary = sandbox.stats("summary");
        assert_eq!(summary["kernels"], json!({"count": 6, "total_ns": 5010}));
        let first = &summary["trust"]["first_unfinished"];
        assert_eq!((column(first, "name"), column(first, "behind")), (json!(["stuck"]), json!([2])));
        assert!(summary["warnings"].to_string().contains("killed"));
        assert_eq!(column(&sandbox.stats("ranges"), "unended"), json!([1]));
    }
}

#[test]
fn a_graph_that_hangs_after_its_first_nodes_is_unfinished() {
    let sandbox = Sandbox::new();
    let _run = sandbox.begin("", "init graph:4 hang-in-graph:4 say:ready sync");
    wait_until("the nodes are in the recording", || sandbox.stats("summary")["kernels"]["count"] == 7);
    assert_eq!(column(&sandbox.stats("summary")["trust"]["first_unfinished"], "kind"), json!(["graph"]));
}

#[test]
fn when_gpuwhy_alone_is_killed_the_program_runs_on_and_is_recorded() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.begin("", "init say:ready read launch:late:10:3 sync say:done");
    signal(run.group, SIGKILL);
    run.proceed();
    assert_eq!(run.next_line(), "done\n");
    run.wait();
    let summary = sandbox.stats("summary");
    assert_eq!((&summary["kernels"]["count"], &summary["warnings"]), (&json!(3), &json!([])));
    // The folder that is left is a recording like any other, and is kept like one.
    assert!(sandbox.refusal("run -o out true").contains("--force-overwrite"));
    sandbox.record("-f", "init");
}

#[test]
fn a_fault_is_recorded_even_if_the_program_aborts_at_once() {
    let sandbox = Sandbox::new();
    let output =
        sandbox.run("-o out", &format!("init launch:fine:10:2 sync fault:wild sync raise:{SIGABRT}")).output().unwrap();
    assert_eq!(output.status.signal(), Some(SIGABRT));
    let errors = &sandbox.json("report out.gpuwhy")["errors"];
    assert_eq!((column(errors, "kind"), column(errors, "kernel")), (json!(["fault"]), json!(["wild"])));
    assert!(text(&output.stderr).contains("an illegal memory access"), "{output:?}");
}

#[test]
fn a_run_that_faulted_gets_no_advice_on_speed() {
    let findings = |ending: &str| {
        let sandbox = Sandbox::new();
        sandbox.run("-o out", &format!("init {} {ending}", "launch:k:1000 sync sleep:5 ".repeat(12))).output().unwrap();
        sandbox.json("report out.gpuwhy")["findings"].as_array().unwrap().len()
    };
    assert!(findings("") > 0);
    assert_eq!(findings("fault:wild sync"), 0);
}

#[test]
fn kernels_before_the_last_sync_are_never_unfinished_even_without_times() {
    for ending in ["exit".to_owned(), format!("raise:{SIGKILL}")] {
        let sandbox = Sandbox::new();
        let steps = format!("init launch:fine:10:2 sync launch:unsure:10 fault:wild sync {ending}");
        sandbox.run("-o out", &steps).env("STAND_IN_LOSES_TIMES", "1").output().unwrap();
        let work = sandbox.stats("trace");
        assert_eq!(column(&work, "name"), json!(["fine", "fine", "unsure", "wild"]));
        assert_eq!(column(&work, "state"), json!(["times_lost", "times_lost", "unfinished", "unfinished"]));
        assert_eq!(sandbox.json("report out.gpuwhy")["errors"][0]["kernel"], json!(null));
    }
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_program() {
    let limited = |sandbox: &Sandbox, bytes: u64| {
        let steps = format!(
            "init launch:first:10 sync sleep:700 {} say:done exit:4",
            "launch:k:1:9000 sync sleep:200 ".repeat(4)
        );
        let output = limit_file_size(&mut sandbox.run("-o out -f", &steps), bytes).output().unwrap();
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(4), "done\n"), "{output:?}");
        output
    };
    let sandbox = Sandbox::new();
    assert_one_message(&limited(&sandbox, 0), "The program runs without being recorded");
    sandbox.record("", "init launch:old:10 sync");
    assert_one_message(&limited(&sandbox, 0), "The program runs without being recorded");
    assert_eq!(column(&sandbox.stats("kernels"), "name"), json!(["old"]));

    assert_one_message(&limited(&sandbox, 8000), "recording stopped: cannot write");
    assert_eq!(sandbox.stats("trace")[0]["name"], "first");
    assert_eq!(sandbox.stats("summary")["trust"]["stopped_early"], true);
}

#[test]
fn no_gpu_and_no_cupti_each_give_one_message() {
    let sandbox = Sandbox::new();
    let output = sandbox.run("", "init").env("STAND_IN_NO_GPU", "1").output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(3), "no CUDA\n"));
    assert_one_message(&output, "no GPU can be used (CUDA_ERROR_NO_DEVICE)");

    std::fs::write(sandbox.path("libcupti.so.12"), "not a library").unwrap();
    let output = sandbox.run("--cupti .", "fork init launch:k:1 end init launch:k:1 join say:done").output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(0), "done\n"));
    assert_one_message(&output, "pip install nvidia-cuda-cupti");
    assert!(sandbox.refusal("run --cupti missing true").contains("there is no CUPTI at missing"));
}

#[test]
fn a_graph_runs_unharmed_and_peer_copies_are_still_recorded() {
    let sandbox = Sandbox::new();
    let said = sandbox.record("", "init graph:3 peer-copy:64 sync");
    assert!(!said.contains("faulted"), "{said}");
    assert_eq!(column(&sandbox.stats("copies"), "direction"), json!(["peer_to_peer"]));
}

#[test]
fn a_recording_is_never_overwritten_unasked() {
    let sandbox = Sandbox::new();
    sandbox.record("", "init launch:old:10 sync");
    assert!(sandbox.refusal("run -o out.gpuwhy echo ran").contains("--force-overwrite"));
    assert!(sandbox.refusal("run -f false -o out echo ran").contains("--force-overwrite"));
    assert_eq!(sandbox.gpuwhy("run -f -o out ./missing").output().unwrap().status.code(), Some(127));
    assert_eq!(column(&sandbox.stats("kernels"), "name"), json!(["old"]));
    sandbox.record("--force-overwrite true", "init launch:new:10 sync");
    assert_eq!(column(&sandbox.stats("kernels"), "name"), json!(["new"]));

    std::fs::create_dir(sandbox.path("mine.gpuwhy")).unwrap();
    assert!(sandbox.refusal("run -f -o mine true").contains("a folder that gpuwhy did not make"));
    assert!(sandbox.refusal("run -o nowhere/out true").contains("choose another place with -o"));
    for name in ["true.gpuwhy", "true-2.gpuwhy"] {
        sandbox.gpuwhy("run true").output().unwrap();
        assert!(sandbox.path(name).is_file());
    }
}

#[test]
fn a_process_that_outlives_the_program_goes_on_being_recorded() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.begin("", "fork init say:ready read launch:late:10 sync end read");
    wait_until("the child is recording", || {
        !gpuwhy_capture::protocol::control::recording_processes(&sandbox.path("out.gpuwhy")).is_empty()
    });
    let child = sandbox.stats("summary")["processes"][0]["pid"].as_i64().unwrap() as i32;
    signal(run.group, SIGTERM);
    wait_until("gpuwhy ends", || !gpuwhy_capture::protocol::control::is_alive(run.group as u32));
    assert!(gpuwhy_capture::protocol::control::is_alive(child as u32));
    run.proceed();
    assert!(text(&run.wait().stderr).contains("it stays a folder"));
    assert_eq!(column(&sandbox.stats("kernels"), "name"), json!(["late"]));
}

#[test]
fn doctor_names_what_is_missing_and_the_remedy() {
    let sandbox = Sandbox::new();
    let healthy = sandbox.json("doctor");
    assert_eq!(healthy["can_record"], true);
    assert_eq!(
        column(&healthy["checks"], "name"),
        json!(["driver", "gpus", "cupti", "library", "counters", "sanitizer", "ptxas"])
    );
    let output =
        sandbox.gpuwhy("doctor").env("STAND_IN_NO_GPU", "1").env("CUDA_VISIBLE_DEVICES", "9").output().unwrap();
    let page = text(&output.stdout);
    assert!(page.contains("Remedy: CUDA_VISIBLE_DEVICES is \"9\"") && page.contains("cannot record yet"), "{page}");
}
