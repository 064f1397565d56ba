//! `gpuwhy watch` on the stand-in's endless loop; see `stand_in/served.c`.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::sandbox::*;

/// The machine that runs the tests stalls a program for less.
const CALM: &str = "--min-stall 1500ms";
/// Steps of 10 ms.
const STEADY: &str = "10 1100000";

fn command(sandbox: &Sandbox, options: &str, served: &str) -> Command {
    let mut command = sandbox.gpuwhy(&format!("watch -o saved {options} --"));
    let libraries = std::env::join_paths(["driver", "nvml"].map(|folder| stand_in().join(folder))).unwrap();
    command.arg(stand_in().join("served")).args(served.split(' ')).process_group(0).env("LD_LIBRARY_PATH", libraries);
    command.env("STAND_IN_PROCESSES", sandbox.path("processes")).env("TMPDIR", sandbox.path(""));
    std::fs::write(sandbox.path("processes"), "1").unwrap();
    command
}

fn watched(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.json("monitor --once")["watched"].as_array().unwrap().clone()
}

fn wait_for_steps(sandbox: &Sandbox, watchers: usize) {
    let knows_steps = |status: &&Value| {
        let mut kinds =
            status["ranks"].as_object().unwrap().values().flat_map(|it| it["kinds"].as_object().unwrap().values());
        kinds.any(|kind| kind["usual_ns"].is_number())
    };
    wait_until("it knows the usual step", || watched(sandbox).iter().filter(knows_steps).count() == watchers);
}

fn begin(sandbox: &Sandbox, options: &str) -> Run {
    let run = Run::spawn(&mut command(sandbox, options, STEADY));
    wait_for_steps(sandbox, 1);
    run
}

fn files(sandbox: &Sandbox, trigger: &str) -> Vec<String> {
    let names =
        sandbox.path("saved").read_dir().into_iter().flatten().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut files =
        Vec::from_iter(names.filter(|name| name.contains(&format!("Z-{trigger}"))).map(|name| format!("saved/{name}")));
    files.sort();
    files
}

fn report_of(sandbox: &Sandbox, trigger: &str) -> Value {
    wait_until(trigger, || !files(sandbox, trigger).is_empty());
    sandbox.json(&format!("report {}", files(sandbox, trigger)[0]))
}

fn line_of(words: &str) -> String {
    format!(
        "served.c:{}",
        include_str!("../stand_in/served.c").lines().position(|line| line.contains(words)).unwrap() + 1
    )
}

#[test]
fn a_stall_is_saved_once_with_its_line_and_a_trace_but_waiting_for_requests_is_not() {
    let sandbox = Sandbox::new();
    let mut run = begin(&sandbox, &format!("{CALM} --budget 50%"));
    run.tell("sleep 2500\nspin 2000");
    let report = report_of(&sandbox, "slow-step");
    assert_has(&report["watch"], json!({"trigger": "slow_step", "slow_steps": 1, "cause": "host_work"}));
    let [step_ns, usual_ns] = ["step_ns", "usual_ns"].map(|key| report["watch"][key].as_i64().unwrap());
    assert!(
        (2_000_000_000..2_500_000_000).contains(&step_ns) && (9_900_000..50_000_000).contains(&usual_ns),
        "{report}"
    );
    assert!(report["watch"]["lacks"][0].as_str().unwrap().starts_with("The kernels of that step were not traced"));
    assert_eq!((&report["top_kernels"][0]["name"], &report["summary"]["warnings"]), (&json!("layer"), &json!([])));
    assert!(report["steps"]["count"].as_u64() > Some(3), "{report}");

    run.tell("spin 2000");
    wait_until("the second is held back", || watched(&sandbox)[0]["skipped"]["rate_limit"].is_number());
    let counted = &watched(&sandbox)[0]["ranks"]["none"];
    assert_eq!(counted["slow_steps"]["host_work"], 2);
    assert!(counted["idle_ns"].as_i64() > Some(2_400_000_000), "{counted}");
    run.tell("exit 5");
    let output = run.wait();
    assert_eq!((output.status.code(), files(&sandbox, "slow-step").len()), (Some(5), 1));
    assert!(text(&output.stderr).contains("A slow step. One step took 2."), "{output:?}");
    assert!(
        sandbox.path("").read_dir().unwrap().all(|it| !it
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .starts_with("gpuwhy-"))
    );
}

#[test]
fn waiting_for_requests_while_it_is_traced_is_no_finding() {
    let sandbox = Sandbox::new();
    let mut run = begin(&sandbox, &format!("{CALM} --budget 0.1%"));
    run.tell("rest 300\npid");
    run.next_line();
    assert!(sandbox.gpuwhy("snapshot").output().unwrap().status.success());
    let report = report_of(&sandbox, "snapshot");
    assert!(report["summary"]["kernels"]["count"].as_u64() >= Some(80), "{report}");
    let saved_ns: i64 = report["findings"].as_array().unwrap().iter().map(|it| it["saving_ns"].as_i64().unwrap()).sum();
    assert!(saved_ns < 300_000_000 && report["steps"]["mean_ns"].as_f64() < Some(80e6), "{report}");
}

#[test]
fn a_lasting_slowdown_is_put_down_to_a_process_that_has_come_onto_the_gpu() {
    let sandbox = Sandbox::new();
    let mut run = begin(&sandbox, CALM);
    let steps = || watched(&sandbox)[0]["ranks"]["none"]["kinds"]["step"]["total_ns"].as_i64().unwrap();
    wait_until("a whole block has passed", || steps() > 6_500_000_000);
    std::fs::write(sandbox.path("processes"), "2").unwrap();
    run.tell("pace 5000000");
    let watch = &report_of(&sandbox, "slowdown")["watch"];
    assert_has(watch, json!({"cause": "another_process", "source": line_of("wait_in_runtime(wait_for)")}));
    assert!(watch["message"].as_str().unwrap().contains("it had 2 in place of 1"), "{watch}");
}

#[test]
fn the_tensors_in_use_are_followed_though_most_steps_go_unheard() {
    let sandbox = Sandbox::new();
    let mut run = begin(&sandbox, CALM);
    for count in 1..=3 {
        run.tell("keep 4096");
        wait_until("it has the bytes", || watched(&sandbox)[0]["ranks"]["none"]["tensor_bytes"] == 4096 * count);
    }
    run.tell("exit 0");
    assert!(run.wait().status.success());
}

#[test]
fn a_hang_is_saved_while_it_lasts_with_its_call_and_line() {
    let sandbox = Sandbox::new();
    let mut run = begin(&sandbox, &format!("{CALM} --hang-after 2 --look-back 1"));
    run.tell("hang");
    let watch = &report_of(&sandbox, "hang")["watch"];
    let wanted = format!("in cuStreamSynchronize, at {}", line_of("wait_in_runtime(wait_for)"));
    assert!(watch["message"].as_str().unwrap().contains(&wanted) && watch["steps"].as_u64() > Some(10), "{watch}");
    signal(run.group, libc::SIGTERM);
    assert_eq!((run.wait().status.signal(), files(&sandbox, "killed").len()), (Some(libc::SIGTERM), 0));
}

#[test]
fn a_fault_and_a_request_for_memory_that_fails_are_saved_though_the_program_ends_at_once() {
    for (order, status, trigger, kind) in
        [("fault", 7, "fault", "fault"), ("malloc 2000000000", 8, "out-of-memory", "out_of_memory")]
    {
        let sandbox = Sandbox::new();
        let mut run = Run::spawn(&mut command(&sandbox, CALM, STEADY));
        run.tell(order);
        assert_eq!(run.wait().status.code(), Some(status));
        assert_eq!(report_of(&sandbox, trigger)["errors"][0]["kind"], kind);
    }
}

#[test]
fn a_graph_is_traced_only_if_the_budget_lets_cupti_stay_and_it_runs_on_afterwards() {
    for (budget, is_traced) in [("0.01%", false), ("50%", true)] {
        let sandbox = Sandbox::new();
        let mut run = Run::spawn(&mut command(&sandbox, &format!("{CALM} --budget {budget}"), STEADY));
        run.tell("graph");
        wait_for_steps(&sandbox, 1);
        let printed = sandbox.gpuwhy("snapshot").output().unwrap();
        assert!(text(&printed.stdout).trim_end().ends_with(&files(&sandbox, "snapshot")[0]), "{printed:?}");
        let report = report_of(&sandbox, "snapshot");
        assert_eq!(report["summary"]["kernels"]["count"].as_u64() > Some(50), is_traced);
        assert_eq!(
            report["watch"]["lacks"][0].as_str().unwrap().contains("traced a CUDA graph"),
            !is_traced,
            "{report}"
        );
        run.tell("exit 0");
        assert_eq!(run.wait().status.code(), Some(0));
    }
}

#[test]
fn ranks_with_a_watcher_each_save_together() {
    let sandbox = Sandbox::new();
    let mut runs = ["0", "1"].map(|rank| Run::spawn(command(&sandbox, CALM, STEADY).env("RANK", rank)));
    wait_for_steps(&sandbox, 2);
    runs[1].tell("spin 2000");
    assert_eq!(
        [&report_of(&sandbox, "slow-step")["watch"]["rank"], &report_of(&sandbox, "peer")["watch"]["rank"]],
        [1, 0]
    );
}

#[test]
fn what_cannot_work_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("file"), "").unwrap();
    assert!(sandbox.refusal("watch -o file -- touch ran").contains("choose another folder with -o"));
    assert!(sandbox.refusal("watch --prometheus 99999 -- touch ran").contains("expected a port"));
    assert!(sandbox.refusal("watch --slow-factor 1 -- touch ran").contains("above 1"));
    assert_eq!(sandbox.gpuwhy("watch -- no-such-program").output().unwrap().status.code(), Some(127));
    assert!(!sandbox.path("ran").exists() && !sandbox.path("no-such-program-watch").exists());
    let unwatched = sandbox.gpuwhy("watch -- echo hello").env("TMPDIR", "/nowhere").output().unwrap();
    assert!(
        text(&unwatched.stdout) == "hello\n" && text(&unwatched.stderr).contains("without being watched"),
        "{unwatched:?}"
    );
}

fn resident_kib(pid: i32) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
}

#[test]
fn it_outlasts_a_hundred_million_launches_and_a_full_disk_in_flat_memory_and_saves_the_kill() {
    let sandbox = Sandbox::new();
    let mut run = Run::spawn(&mut command(&sandbox, &format!("{CALM} --max-disk 1 --look-back 2"), "2000 0"));
    run.tell("pid");
    let program: i32 = run.next_line().trim().parse().unwrap();
    wait_for_steps(&sandbox, 1);
    let all = children(run.group);
    let mut reach = |launches: u64| {
        run.tell(&format!("until {launches}"));
        run.next_line();
        all.iter().map(|&pid| resident_kib(pid)).sum::<i64>()
    };
    let early_kib = reach(20_000_000);
    // To their writes, the disk is as good as full.
    let limit = |bytes| {
        all.iter().for_each(|&pid| {
            _ = prlimit(Pid::from_raw(pid), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap()
        })
    };
    limit(Some(0));
    assert!(sandbox.refusal("snapshot").contains("is full"));
    reach(50_000_000);
    limit(None);
    let late_kib = reach(100_000_000);
    // Listening for steps again takes some memory once. A byte for each launch would be 80 MB.
    assert!(late_kib - early_kib < 48 << 10, "{early_kib} KiB, then {late_kib}");

    // An earlier recording of ours has filled the folder up to its cap, beside a larger file of the user's.
    assert!(sandbox.gpuwhy("snapshot").output().unwrap().status.success());
    let earlier = sandbox.path(&files(&sandbox, "snapshot")[0]);
    std::fs::File::options().write(true).open(&earlier).unwrap().set_len(1 << 20).unwrap();
    std::fs::copy(&earlier, sandbox.path("saved/0-kept.gpuwhy")).unwrap();
    signal(program, libc::SIGKILL);
    assert_eq!(run.wait().status.signal(), Some(libc::SIGKILL));
    assert!(report_of(&sandbox, "killed")["watch"]["steps"].as_u64() > Some(100));
    assert!(!earlier.exists() && sandbox.path("saved/0-kept.gpuwhy").exists());
}
