//! `gpuwhy check` and `debug`. The real injected library and device code run against a stand-in Sanitizer API.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, column, stand_in, text};

const TOOLS: [&str; 6] =
    ["memcheck --leak-check full", "initcheck", "racecheck", "synccheck", "streamcheck", "nancheck"];

fn script(sandbox: &Sandbox, name: &str, body: &str) {
    std::fs::write(sandbox.path(name), format!("#!/bin/sh\n{body}\n")).unwrap();
    std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn command(sandbox: &Sandbox, options: &str, case: &str) -> Command {
    if !sandbox.path("ptxas").exists() {
        script(sandbox, "ptxas", r#"cp "$5" "$4""#);
    }
    let mut command = sandbox.gpuwhy(&format!("check -f -o out --ptxas ptxas {options} --"));
    let cubin = if case.starts_with("fenced") {
        "tests/stand_in/lines.cubin"
    } else if ["variable", "tally", "fenced", "shuffle"].iter().any(|name| case.contains(name)) {
        "tests/stand_in/extras.cubin"
    } else {
        "../gpuwhy-trace/tests/bugs.cubin"
    };
    command.env("STAND_IN_TORCH", stand_in().join("torch/libtorch_cuda.so"));
    command.arg(stand_in().join("checked")).args([&format!("{}/{cubin}", env!("CARGO_MANIFEST_DIR")), case]);
    command
}

/// The exit status, what was said with its lines joined, and the report.
fn check(sandbox: &Sandbox, options: &str, case: &str) -> (i32, String, Value) {
    let output = command(sandbox, options, case).output().unwrap();
    let said = Vec::from_iter(text(&output.stderr).split_whitespace()).join(" ");
    (output.status.code().unwrap(), said, sandbox.json("report out.gpuwhy"))
}

fn line_that(comment: &str) -> usize {
    include_str!("../stand_in/checked.c").lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap() + 1
}

#[test]
fn each_tool_finds_its_kind_at_its_line_and_nothing_else() {
    for (tool, case, expected) in [
        (0, "oob_write", json!(["out_of_bounds", "write_past_end", 7, 6])),
        (0, "use_after_free", json!(["use_after_free", "sum_into", 11, 128])),
        (0, "leak", json!(["leak", null, line_that("allocates b"), 1])),
        (0, "ignored_error", json!(["api_error", null, line_that("fails"), 1])),
        (1, "uninit_read", json!(["uninitialized", "sum_into", 11, 28])),
        (2, "shared_race", json!(["shared_race", "reverse<false>", 28, 128])),
        (3, "bad_sync", json!(["bad_sync", "bad_warp_mask", 36, 1])),
        (4, "missing_fence", json!(["stream_race", "sum_into", line_that("reads b"), 1])),
    ] {
        let (status, said, report) = check(&Sandbox::new(), &format!("--tool {}", TOOLS[tool]), case);
        let brief = |error: &Value| json!(["kind", "kernel", "line", "count"].map(|key| &error[key]));
        assert_eq!(
            (status, Vec::from_iter(report["errors"].as_array().unwrap().iter().map(brief))),
            (1, vec![expected]),
            "{said}"
        );
    }
}

#[test]
fn the_launch_that_loads_a_variable_is_checked_whichever_thread_comes_first() {
    let (past, before) = ("4 bytes past a 128-byte global variable", "4 bytes before a 128-byte global variable");
    // The first index, the step, and the threads.
    for (case, expected, thread) in
        [("0:1:33", past, json!(null)), ("32:-1:33", past, json!([0, 0, 0])), ("31:-1:33", before, json!(null))]
    {
        let (status, said, report) = check(&Sandbox::new(), "", &format!("variable:{case}"));
        let errors = &report["errors"];
        assert_eq!((status, column(errors, "count"), &errors[0]["thread"]), (1, json!([1]), &thread), "{said}");
        assert!(said.contains(expected), "{said}");
    }
    assert_eq!(check(&Sandbox::new(), "", "variable:0:1:32").0, 0);
}

#[test]
fn another_thread_of_the_host_does_not_lose_a_variable() {
    let (status, said, _) = check(&Sandbox::new(), "", "variable:0:1:32:threaded");
    assert_eq!(status, 0, "{said}");
}

/// The case has one error, and none once it is mended.
fn is_found_until_mended(tool: &str, case: &str, kind: &str) {
    for (ending, kinds) in [("", json!([kind])), (":mended", json!([]))] {
        let (_, said, report) = check(&Sandbox::new(), &format!("--tool {tool}"), &format!("{case}{ending}"));
        assert_eq!(column(&report["errors"], "kind"), kinds, "{case}{ending}: {said}");
    }
}

#[test]
fn the_copies_of_a_batch_are_followed_and_the_callbacks_around_them_are_left_alone() {
    is_found_until_mended("initcheck", "batch", "uninitialized");
}

#[test]
fn a_wait_for_a_value_does_not_write_it() {
    is_found_until_mended("initcheck", "value", "uninitialized");
}

#[test]
fn a_threads_own_atomic_does_not_hide_its_write() {
    is_found_until_mended("racecheck", "count", "shared_race");
}

#[test]
fn a_float_atomics_own_load_is_no_race_but_a_read_of_the_total_is() {
    is_found_until_mended("racecheck", "tally", "shared_race");
}

#[test]
fn a_whole_warps_sync_orders_lanes_that_had_synced_apart() {
    is_found_until_mended("racecheck", "hand_over", "shared_race");
}

#[test]
fn different_barriers_are_found_when_both_are_reached_at_once() {
    is_found_until_mended("synccheck", "wait_at_once", "bad_sync");
}

#[test]
fn atomics_in_two_streams_may_meet_each_other_but_not_a_read() {
    is_found_until_mended("streamcheck", "early_total", "stream_race");
}

/// One stream writes 16 bytes of every `16 << shift`, over 80 of the shadow's pages from byte 48 on, and another reads 4.
#[test]
fn a_race_over_many_pages_is_judged_by_the_byte() {
    let (end, inside) = (48 + (80 << 16), 48 + (6 << 16));
    let dense = [(44, false), (48, true), (inside + 16, true), (end - 4, true), (end, false)];
    let sparse = [1, 13, 16].map(|shift| [(shift, (48 + (32 << 16), true)), (shift, (inside + 16, false))]);
    for (shift, (byte, races)) in dense.map(|case| (0, case)).into_iter().chain(sparse.concat()) {
        let (status, said, _) = check(&Sandbox::new(), "--tool streamcheck", &format!("pages:{shift}:{byte}"));
        assert_eq!((status, said.contains("stream_race")), (races.into(), races), "{shift} {byte} {said}");
    }
}

#[test]
fn a_kernel_that_still_runs_as_the_device_is_reset_is_checked() {
    is_found_until_mended("memcheck", "reset", "out_of_bounds");
}

#[test]
fn padding_shows_an_overrun_into_the_next_buffer() {
    assert_eq!(check(&Sandbox::new(), "--padding 0", "neighbour").0, 0);
    let writes = ["neighbour", "neighbour_in_pool", "neighbour_in_graph"].map(|case| (case, "write reaches 4 bytes"));
    for (case, expected) in writes.into_iter().chain([("neighbour_copy", "A copy writes 8 bytes")]) {
        is_found_until_mended("memcheck", case, "out_of_bounds");
        let (_, said, _) = check(&Sandbox::new(), "", case);
        assert!(said.contains(&format!("{expected} past a 512-byte buffer")) && !said.contains("Unchecked"), "{said}");
    }
}

#[test]
fn a_tensor_of_the_caching_allocator_has_its_own_bounds() {
    is_found_until_mended("memcheck --keep-allocator", "tensor", "out_of_bounds");
    let (_, said, _) = check(&Sandbox::new(), "--keep-allocator", "tensor");
    assert!(said.contains("4 bytes past a 512-byte tensor allocated at"), "{said}");
    // A graph may go on using what was a tensor during its capture.
    for (case, kinds) in
        [("tensor:freed:mended", json!(["use_after_free"])), ("tensor:captured:freed:mended", json!([]))]
    {
        let (_, said, report) = check(&Sandbox::new(), "--keep-allocator", case);
        assert_eq!(column(&report["errors"], "kind"), kinds, "{said}");
    }
}

#[test]
fn each_kernel_of_a_graph_keeps_its_name_and_its_shared_memory() {
    is_found_until_mended("memcheck", "two_nodes", "out_of_bounds");
    for (options, expected) in [("", json!(["write_past_end"])), ("-k sum_into", json!([]))] {
        let (_, said, report) = check(&Sandbox::new(), options, "two_nodes");
        assert_eq!(column(&report["errors"], "kernel"), expected, "{said}");
    }
}

#[test]
fn bulk_copies_and_the_maps_of_tensor_copies_stay_within_their_buffers() {
    is_found_until_mended("memcheck", "bulk", "out_of_bounds");
    is_found_until_mended("memcheck", "map", "out_of_bounds");
}

#[test]
fn races_in_global_memory_are_found_unless_atomics_or_barriers_order_them() {
    for case in ["add_up", "in_place", "fenced_pass_on"] {
        is_found_until_mended("racecheck", case, "global_race");
    }
    let (_, said, _) = check(&Sandbox::new(), "--tool racecheck", "pass_on:mended");
    assert!(said.contains("a thread of another block reads"), "atomics without a fence order nothing: {said}");
}

#[test]
fn code_without_lines_is_not_patched_for_global_races_and_the_report_says_so() {
    let (status, said, _) = check(&Sandbox::new(), "--tool racecheck", "library:fenced_pass_on");
    assert!(status == 0 && said.contains("Unchecked races in global memory, in code that was compiled"), "{said}");
}

#[test]
fn lanes_whose_counts_of_syncs_meet_by_chance_do_not_race() {
    is_found_until_mended("racecheck", "in_pairs", "shared_race");
}

#[test]
fn a_shuffle_must_not_read_a_lane_that_takes_no_part() {
    is_found_until_mended("synccheck", "shuffle:70", "bad_sync");
}

#[test]
fn the_host_must_wait_for_a_copy_before_it_uses_the_buffer() {
    is_found_until_mended("streamcheck", "pinned", "host_race");
    is_found_until_mended("streamcheck", "pinned_upload", "host_race");
    let (_, said, report) = check(&Sandbox::new(), "--tool streamcheck", "pinned");
    let error = &report["errors"][0];
    let copy = error["related"].as_array().unwrap().iter().find(|other| other["role"] == "other").unwrap();
    assert_eq!(json!([error["line"], copy["line"]]), json!([line_that("reads early"), line_that("downloads")]));
    assert!(said.contains("The host reads memory") && said.contains("offset 9 of a 100-byte pinned"), "{said}");
}

#[test]
fn a_system_call_that_uses_the_buffer_too_early_works_and_is_reported() {
    for (case, line) in [("pinned_file", "saves early"), ("pinned_upload_file", "loads early")] {
        is_found_until_mended("streamcheck", case, "host_race");
        let (status, said, report) = check(&Sandbox::new(), "--tool streamcheck --error-exitcode 0", case);
        assert_eq!((status, &report["errors"][0]["line"]), (0, &json!(line_that(line))), "{said}");
    }
}

#[test]
fn a_crash_of_the_programs_own_still_reaches_its_handler_or_kills_it() {
    let status = |case| command(&Sandbox::new(), "--tool streamcheck", case).output().unwrap().status;
    assert_eq!(status("pinned:mended:crash:own_handler").code(), Some(5));
    assert_eq!(status("pinned:mended:crash").signal(), Some(libc::SIGSEGV));
}

#[test]
fn peer_copies_and_events_of_a_whole_context_order_streams() {
    is_found_until_mended("streamcheck", "peer", "stream_race");
    is_found_until_mended("streamcheck", "whole_context", "stream_race");
}

#[test]
fn the_slices_of_a_3d_copy_lie_where_its_call_says() {
    is_found_until_mended("streamcheck", "slices", "stream_race");
    is_found_until_mended("initcheck", "slices", "uninitialized");
}

#[test]
fn a_nan_is_traced_to_the_kernel_that_overflowed_and_an_integer_is_none() {
    is_found_until_mended("nancheck", "nan", "nan");
    let (_, said, report) = check(&Sandbox::new(), "--tool nancheck", "nan");
    let brief = |place: &Value| json!(["kernel", "line", "thread", "tensor", "step"].map(|key| &place[key]));
    assert_eq!(brief(&report["errors"][0]), json!(["write_past_end", 7, [5, 0, 0], "float32[1000]", null]), "{said}");
    assert!(said.contains("It turns into a NaN in sum_into at bugs.cu:12"), "{said}");
    assert!(Sandbox::new().refusal("check --tool nancheck -k x -- true").contains("takes no filter"));
}

#[test]
fn a_driver_that_ignores_the_padding_shrinks_no_buffer() {
    let sandbox = Sandbox::new();
    let output = command(&sandbox, "", "neighbour:mended").env("STAND_IN_KEEPS_SIZES", "1").output().unwrap();
    let said = text(&output.stderr);
    assert!(output.status.success() && said.contains("got no padding"), "{said}");
}

#[test]
fn a_correct_program_keeps_its_own_status() {
    for tool in TOOLS {
        let (status, said, report) = check(&Sandbox::new(), &format!("--tool {tool}"), "exits_with_7");
        assert_eq!(
            (status, &report["errors"], &report["check"]["launches_checked"]),
            (7, &json!([]), &json!(5)),
            "{said}"
        );
        assert!(said.contains("found no error in 5 launches Saved"), "{said}");
    }
}

#[test]
fn a_report_names_the_access_the_buffer_and_the_launch() {
    let sandbox = Sandbox::new();
    let (_, said, _) = check(&sandbox, "", "oob_write");
    let allocated = line_that("allocates b") - 1;
    for part in [
        "1. out_of_bounds in write_past_end at bugs.cu:7, 6 times",
        &format!("A 4-byte global write reaches 4 bytes past a 4,000-byte buffer allocated at checked.c:{allocated}."),
        "First in block (0, 0, 0), thread (1000, 0, 0).",
        &format!("Launched from checked.c:{} (main)", line_that("writes a")),
        "Next: gpuwhy debug --error out.gpuwhy --",
    ] {
        assert!(said.contains(part), "{part}: {said}");
    }
    let rows =
        sandbox.gpuwhy("sql out.gpuwhy --format json").arg("SELECT sum(count) n FROM errors WHERE line = 7").output();
    assert_eq!(column(&serde_json::from_slice(&rows.unwrap().stdout).unwrap(), "n"), json!([6]));

    script(&sandbox, "gdb", r#"printf '%s|' "$@""#);
    let output = sandbox.gpuwhy("debug --cuda-gdb gdb --error out.gpuwhy -- ./bugs -x").output().unwrap();
    assert!(text(&output.stdout).contains("|break 'bugs.cu':7 if blockIdx.x == 0 &&"), "{output:?}");
    assert!(
        text(&output.stdout).contains("threadIdx.x == 1000 &&")
            && text(&output.stdout).ends_with("|continue|--args|./bugs|-x|")
    );

    let (_, said, _) = check(&sandbox, "", "use_after_free");
    assert!(said.contains(&format!("It was freed at checked.c:{}.", line_that("frees b"))), "{said}");
}

#[test]
fn filters_suppressions_and_the_exit_status_are_obeyed() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("known"), "# Harmless.\nout_of_bounds write_*\n").unwrap();
    let utf16 = "\u{feff}out_of_bounds write_*\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    std::fs::write(sandbox.path("from-powershell"), Vec::from_iter(utf16)).unwrap();
    for (options, expected) in [
        ("--error-exitcode 9", (9, json!([6]), 5, 0)),
        ("--error-exitcode 0", (0, json!([6]), 5, 0)),
        ("-k sum_into", (0, json!([]), 1, 0)),
        ("--kernel-name kns=um_in", (0, json!([]), 1, 0)),
        ("--kernel-name kne=sum_into", (0, json!([]), 1, 0)),
        ("--kernel-name regex=^sum", (0, json!([]), 1, 0)),
        ("-c 0", (1, json!([6]), 5, 0)),
        ("-k regex:past -s 1 -c 1", (1, json!([3]), 1, 0)),
        ("--suppressions known", (0, json!([]), 5, 1)),
        ("--suppressions from-powershell", (0, json!([]), 5, 1)),
        ("--kernel-name= --nvtx-include=", (1, json!([6]), 5, 0)),
    ] {
        let (status, _, report) = check(&sandbox, options, "oob_write");
        let [launches, suppressed] =
            ["launches_checked", "suppressed"].map(|key| report["check"][key].as_u64().unwrap());
        assert_eq!((status, column(&report["errors"], "count"), launches, suppressed), expected, "{options}");
    }
}

#[test]
fn the_status_holds_when_nobody_reads_the_report() {
    for (case, status) in [("oob_write", 1), ("exits_with_7", 7)] {
        let (sandbox, (_, closed)) = (Sandbox::new(), std::io::pipe().unwrap());
        assert_eq!(command(&sandbox, "", case).stderr(closed).status().unwrap().code(), Some(status));
    }
}

#[test]
fn a_check_that_did_not_happen_does_not_pass() {
    let sandbox = Sandbox::new();
    for (variable, cause) in
        [("STAND_IN_REFUSES", "could not patch a kernel"), ("STAND_IN_NO_GPU", "no GPU can be used")]
    {
        let output = command(&sandbox, "", "oob_write").env(variable, "1").output().unwrap();
        assert!(output.status.code() == Some(2) && text(&output.stderr).contains(cause), "{output:?}");
    }
    assert!(sandbox.refusal("check --ptxas nowhere -- true").contains("there is no ptxas at nowhere"));
    assert!(sandbox.refusal("check --suppressions ptxas -- true").contains("line 2 should be a kind and a pattern"));
    let sandbox = Sandbox::new();
    script(&sandbox, "ptxas", "echo too old >&2");
    let (status, said, _) = check(&sandbox, "", "clean");
    assert!(status == 2 && said.contains("failed for sm_90 (too old); name another with --ptxas"), "{said}");
}

#[test]
fn a_real_recording_has_its_error() {
    let errors = &crate::examples::ask("report", "bugs-oob-write", "")["errors"];
    let brief = ["kind", "kernel", "line", "block", "thread", "origin"].map(|key| column(errors, key));
    assert_eq!(
        json!(brief),
        json!([["out_of_bounds"], ["write_past_end"], [7], [[3, 0, 0]], [[232, 0, 0]], ["bugs.cu:50"]])
    );
    for (name, expected) in [("bugs-nan", json!([["nan"], [17]])), ("bugs-global-race", json!([["global_race"], [14]]))]
    {
        let errors = &crate::examples::ask("report", name, "")["errors"];
        assert_eq!(json!(["kind", "line"].map(|key| column(errors, key))), expected);
    }
}
