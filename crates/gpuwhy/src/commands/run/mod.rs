//! `gpuwhy run`: records a program. Once the program has started, nothing here may change how it ends.

mod ending;
pub mod options;

use std::process::Command;

use anyhow::Result;
use gpuwhy_capture::protocol::kernel_settings::KernelSettings;
use gpuwhy_capture::protocol::settings::Settings;
pub use options::Args;

use crate::launch::child;
use crate::launch::session::{self, Obstacle, Plan, Session};
use crate::render;
use crate::sampler::GaugeChild;
use crate::sampler::counters::CounterChild;

pub fn run(args: &Args, kernels: Option<KernelSettings>) -> Result<()> {
    let (settings, counters) = (Settings { kernels, ..args.settings()? }, args.counters()?);
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).envs(args.blocking.then_some(("CUDA_LAUNCH_BLOCKING", "1")));
    let plan = Plan {
        command: &args.command,
        output: args.output.as_deref(),
        overwrites: args.force_overwrite,
        is_paused: args.paused,
        delay_ns: args.delay.unwrap_or(0),
        ..Plan::default()
    };
    let mut session = match Session::begin(&plan, settings) {
        Ok(session) => Some(session),
        Err(Obstacle::Usage(error)) => return Err(error),
        Err(Obstacle::Machine(error)) => {
            render::say(format_args!("{error:#}. The program runs without being recorded."));
            None
        }
    };
    let counters = session.as_ref().zip(counters).and_then(|(session, (hertz, devices))| {
        let refused =
            |cause: &_| render::say(format_args!("the GPU's counters are not sampled: {cause}. The rest is recorded."));
        CounterChild::start(&session.settings, hertz, &devices).inspect_err(refused).ok()
    });

    let running = session::spawn(&mut session, &mut command);
    if session.is_some() && args.paused {
        render::say("paused; `gpuwhy start` begins recording, and `gpuwhy stop` pauses it again");
    }
    let gauges = session.as_ref().map(|session| GaugeChild::start(&session.settings, running.pid(), !args.no_gauges));
    let ended = running.wait(|| session.iter_mut().for_each(|session| session.destination.claim.renew()))?;
    if gauges.is_some_and(|gauges| gauges.and_then(GaugeChild::finish).is_err()) && !args.no_gauges {
        render::say("the reader of the GPU's metrics failed, so some of its samples are missing");
    }
    if counters.is_some_and(|counters| !counters.finish()) {
        render::say("the sampler of the GPU's counters failed, so some of its samples are missing");
    }
    if let Some(mut session) = session {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| ending::finish(&mut session, &ended, args)));
    }
    child::exit_like(ended.status)
}
