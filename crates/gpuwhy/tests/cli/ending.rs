//! How a run ends is the program's doing, whatever becomes of gpuwhy's own work or of the processes left behind.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use libc::{SIGABRT, SIGINT, SIGKILL, SIGSEGV};
use serde_json::json;

use crate::sandbox::{Run, Sandbox, children, column, signal, stand_in, state, text, wait_until};

/// Holds the report up with a full pipe for its output, and strikes gpuwhy or the process that writes the report.
fn strike_report(sandbox: &Sandbox, mut command: Command, strike: impl Fn(i32, i32)) -> Output {
    let (said, mut full) = std::io::pipe().unwrap();
    // SAFETY: it takes plain values.
    let room = unsafe { libc::fcntl(full.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) } as usize;
    full.write_all(&vec![b' '; room]).unwrap();
    let child = command.process_group(0).stdout(Stdio::piped()).stderr(full).spawn().unwrap();
    drop(command);
    let gpuwhy = child.id() as i32;
    let is_writing =
        |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/wchan")).is_ok_and(|at| at.contains("pipe"));
    let reporter = || children(gpuwhy).first().copied().or(Some(gpuwhy).filter(is_writing));
    wait_until("the recording is saved, and the report begun", || {
        sandbox.path("out.gpuwhy").is_file() && reporter().is_some()
    });
    let reporter = reporter().unwrap();
    strike(gpuwhy, reporter);
    wait_until("the report ends", || matches!(state(reporter), None | Some('Z')));
    let stderr = std::io::read_to_string(said).unwrap().trim().into();
    Output { stderr, ..child.wait_with_output().unwrap() }
}

fn crash(pid: i32) {
    // Rust's handler lets the first SIGSEGV pass, since a real fault comes again.
    wait_until("it crashes", || {
        signal(pid, SIGSEGV);
        matches!(state(pid), None | Some('Z'))
    });
}

#[test]
fn a_report_that_is_killed_crashes_or_is_interrupted_changes_nothing() {
    let strikes: [fn(i32, i32); 4] = [
        |_, reporter| signal(reporter, SIGKILL),
        |_, reporter| crash(reporter),
        |gpuwhy, _| signal(-gpuwhy, SIGINT),
        |gpuwhy, _| signal(gpuwhy, SIGABRT),
    ];
    for strike in strikes {
        let sandbox = Sandbox::new();
        let output = strike_report(&sandbox, sandbox.run("-o out", "init launch:k:10 sync exit:7"), strike);
        assert_eq!(output.status.code(), Some(7), "{output:?}");
        let said = text(&output.stderr);
        assert!(said.contains("there is no report") && said.ends_with("Next: gpuwhy report out.gpuwhy"), "{said}");
        assert_eq!(column(&sandbox.stats("kernels"), "name"), json!(["k"]));
    }
}

#[test]
fn a_check_without_a_verdict_never_passes() {
    for (script, status) in [("exit 0", 2), ("exit 7", 7)] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.gpuwhy("check -o out --ptxas /bin/true sh -c");
        command.arg(script);
        let output = strike_report(&sandbox, command, |_, reporter| signal(reporter, SIGKILL));
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert!(text(&output.stderr).contains("there is no verdict"), "{output:?}");
    }
}

#[test]
fn a_fault_in_the_drivers_gauges_changes_nothing() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("fault.c"), "__attribute__((constructor)) void fail(void) { __builtin_trap(); }")
        .unwrap();
    let compile = ["-shared", "-fPIC", "fault.c", "-o", "libnvidia-ml.so.1"];
    assert!(Command::new("cc").args(compile).current_dir(sandbox.path("")).status().unwrap().success());
    let output =
        sandbox.run("-o out", "init launch:k:10 sync exit:7").env("LD_LIBRARY_PATH", sandbox.path("")).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(7), "{output:?}");
    assert!(text(&output.stderr).contains("the reader of the GPU's metrics failed"), "{output:?}");
}

/// Returns once gpuwhy has ended. The daemon takes its steps after a line of input.
fn daemon(sandbox: &Sandbox, options: &str, steps: &str) -> Run {
    let mut command = sandbox.gpuwhy(&format!("{options} -o out -- sh -c"));
    let script = r#"exec 3<&0; (setsid "$0" say:ready read "$@" <&3 &)"#;
    let mut run =
        Run::spawn(command.arg(script).arg(stand_in().join("program")).args(steps.split(' ')).process_group(0));
    run.next_line();
    wait_until("gpuwhy ends", || state(run.group) == Some('Z'));
    run
}

#[test]
fn a_daemon_that_starts_cuda_after_gpuwhy_has_returned_is_recorded() {
    let sandbox = Sandbox::new();
    let mut run = daemon(&sandbox, "run --paused", "init launch:late:10:3 sync");
    assert!(sandbox.refusal("run -f -o out true").contains("another run is writing to it"));
    assert!(sandbox.gpuwhy("start").output().unwrap().status.success());
    run.proceed();
    let output = run.wait();
    assert!(output.status.success() && text(&output.stderr).contains("it stays a folder"), "{output:?}");
    assert_eq!(column(&sandbox.stats("kernels"), "count"), json!([3]));
}

#[test]
fn a_check_of_a_daemon_does_not_pass_before_that_has_run() {
    let sandbox = Sandbox::new();
    let mut run = daemon(&sandbox, "check --ptxas /bin/true", "exit");
    run.proceed();
    let output = run.wait();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert!(text(&output.stderr).contains("left processes running"), "{output:?}");
}

#[test]
fn orphans_that_end_are_collected_and_a_shells_other_children_are_not_waited_for() {
    let sandbox = Sandbox::new();
    let program = "orphan=$(true & echo $!); while kill -0 $orphan; do sleep 0.05; done";
    let script = r#"exec 3<&0; read line <&3 & exec "$0" run -o out sh -c "$1""#;
    let mut run = Run::spawn(sandbox.shell(script).arg(program).process_group(0));
    wait_until("gpuwhy ends", || state(run.group) == Some('Z'));
    assert!(sandbox.path("out.gpuwhy").is_file());
    run.proceed();
    assert!(run.wait().status.success());
}
