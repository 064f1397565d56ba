//! What `gpuwhy run` does once the program has ended: join the parts, and report on stderr.

use anyhow::Result;
use gpuwhy_capture::format::{Vendor, keys};
use gpuwhy_capture::protocol::settings::{CaptureRange, Settings};
use gpuwhy_engine::Clocks;
use gpuwhy_trace::Trace;
use gpuwhy_trace::command_line::{self, quoted};

use super::Args;
use crate::commands::doctor;
use crate::isolated::{self, Unless};
use crate::launch::child::Ended;
use crate::launch::saving::Saved;
use crate::launch::session::Session;
use crate::render;

pub fn finish(session: &mut Session, ended: &Ended, args: &Args) {
    let Some(saved) = session.save(ended) else { return };
    let report = || isolated::run(Unless::Interrupted, || print_report(session, args, &saved));
    let next = match (!args.no_report).then(report) {
        Some(Ok(_)) if saved.goes_on => Some("report"),
        None => Some("report"),
        Some(Ok(has_work)) => {
            has_work.then_some(if session.settings.kernels.is_some() { "stats counters" } else { "view" })
        }
        Some(Err(error)) => {
            render::say(format_args!("the recording is saved, but there is no report: {error:#}"));
            Some("report")
        }
    };
    session.say_saved(&saved, |path| next.map(|command| format!("{command} {path}")));
}

/// Returns whether any GPU work was recorded.
fn print_report(session: &Session, args: &Args, saved: &Saved) -> Result<bool> {
    let has_said_why = saved.has_said_why;
    let recording = gpuwhy_engine::Session::whole(&session.destination.folder);
    let report = recording.report()?.value;
    if report.summary.devices > 0 {
        // The report on a long run has not held its trace.
        render::report::to_stderr(&report);
        return Ok(true);
    }
    let trace = recording.trace(Clocks::Aligned)?;
    let is_empty = trace.work.is_empty() && trace.untimed.is_empty() && report.errors.is_empty();
    let is_on = |vendor| trace.devices.iter().any(|device| device.vendor == Some(vendor));
    let is_amd = is_empty && !session.settings.vulkan && is_on(Vendor::Amd) && !is_on(Vendor::Nvidia);
    if is_amd {
        let (command, path) = (command_line::of(&args.command), quoted(&session.destination.path.to_string_lossy()));
        render::say(format_args!(
            "on AMD's GPUs only metrics are recorded: see `gpuwhy stats gpu-metrics {path}`. For the timeline, run\n  \
            rocprofv3 --runtime-trace --output-format json -d rocprof -- {command}\n  gpuwhy report rocprof"
        ));
    } else if is_empty && saved.goes_on && !has_said_why {
        render::say("no GPU work was recorded so far");
    } else if is_empty && session.settings.vulkan && !has_said_why {
        let cause = match trace.queues.kinds.is_empty() {
            true => "the program never made a Vulkan device, or did so in a container, a sandbox or 32-bit code",
            false => "the program gave its Vulkan queues no commands while recording was on",
        };
        render::say(format_args!("no GPU work was recorded: {cause}"));
    } else if is_empty && session.settings.cuda && !has_said_why {
        render::say(format_args!("no GPU work was recorded: {}", why_nothing(trace, &session.settings, args)));
    }
    if !is_empty || is_amd || !trace.spans.is_empty() {
        render::report::to_stderr(&report);
    }
    Ok(!is_empty)
}

fn why_nothing(trace: &Trace, settings: &Settings, args: &Args) -> String {
    let with_cuda: Vec<_> = trace.processes.iter().filter(|process| process.property(keys::CUPTI).is_some()).collect();
    if with_cuda.iter().all(|process| process.devices.is_empty()) {
        let unused = "the program never used CUDA, or did so in a container or on another machine; run gpuwhy there. \
            For Vulkan, add --trace vulkan";
        return doctor::gpu_problem().unwrap_or(unused.to_owned());
    }
    let was_ever_recording = with_cuda.iter().any(|process| process.has_recorded);
    match &settings.capture_range {
        _ if was_ever_recording => "the program gave the GPU nothing to do while recording was on".to_owned(),
        CaptureRange::ProfilerApi => "the program never called cudaProfilerStart".to_owned(),
        CaptureRange::Nvtx(name) => {
            format!("the program never entered the range {name:?}; for one in a domain, use NAME@DOMAIN")
        }
        CaptureRange::None if args.paused => {
            "the run was paused throughout; use `gpuwhy start` while it runs".to_owned()
        }
        CaptureRange::None | CaptureRange::Package | CaptureRange::Watch => {
            "the program did not use CUDA between --delay and the end of --duration".to_owned()
        }
    }
}
