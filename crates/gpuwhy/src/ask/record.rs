//! The server's one tool that runs a program.

use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging;

pub const ABOUT: &str = "Run a program under `gpuwhy run`, and give the end of its output, which is the report.";
const DEFAULT_SECONDS: u64 = 600;
const SHOWN_BYTES: u64 = 12_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    command: Vec<String>,
    output: String,
    seconds: Option<u64>,
}

pub fn schema() -> Value {
    let seconds =
        format!("Ask the program to end after this long, and keep what was recorded [default: {DEFAULT_SECONDS}]");
    json!({"type": "object", "required": ["command", "output"], "properties": {
        "command": {"type": "array", "items": {"type": "string"}, "description": "The program and its arguments"},
        "output": {"type": "string", "description": "The new recording's path, such as before.gpuwhy"},
        "seconds": {"type": "integer", "minimum": 1, "description": seconds},
    }})
}

pub fn run(Arguments { command, output, seconds }: Arguments, is_cancelled: &AtomicBool) -> Result<String> {
    // The server's own input and output carry the protocol.
    let mut log = tempfile::tempfile()?;
    let mut run = Command::new(std::env::current_exe()?);
    run.args(["run", &format!("--output={output}"), "--"]).args(command);
    // A program must not hold the GPU after the agent has gone.
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { run.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    let mut child = run.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?;
    let (began, limit) = (Instant::now(), Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS)));
    let mut was_stopped = false;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if !was_stopped && (is_cancelled.load(Relaxed) || began.elapsed() > limit) {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
            was_stopped = true;
        }
        std::thread::sleep(Duration::from_millis(50));
    };
    let mut tail = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(SHOWN_BYTES)))?;
    log.take(SHOWN_BYTES).read_to_end(&mut tail)?;
    let ending = if was_stopped { "The program was stopped".to_owned() } else { format!("The run ended ({status})") };
    let text = paging::of_text(&format!("{ending}.\n{}", String::from_utf8_lossy(&tail)), 0);
    ensure!(status.success() || was_stopped, text);
    Ok(text)
}
