//! `gpuwhy keep-recordings`, the other end of `python/gpuwhy/_recorder.py`. It makes the files for a process that records
//! itself, so that even a crash of that process leaves one. It reads lines of JSON, and answers as `gpuwhy answer` does.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use gpuwhy_analysis::model::trials;
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::settings::{CaptureRange, Settings};
use gpuwhy_engine::Clocks;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::run;
use crate::isolated::{self, Unless};
use crate::launch::cache;
use crate::launch::session::{Obstacle, Plan, Session};
use crate::launch::spool::{Cut, Spool};
use crate::sampler::GaugeChild;
use crate::signals;

pub const COMMAND: &str = "keep-recordings";
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Parser)]
struct Defaults {
    #[command(flatten)]
    run: run::Args,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// With the folders of the program's packages.
    Settings(Vec<PathBuf>),
    Begin {
        output: String,
        overwrite: bool,
        command: Vec<String>,
        is_for_trials: bool,
    },
    End,
    Abandon,
    /// With the recording, and the name of the trials' ranges.
    Trials(PathBuf, String),
}

struct Open {
    session: Session,
    cut: Cut,
    gauges: Option<GaugeChild>,
    is_for_trials: bool,
    failure: Option<io::Error>,
}

struct Keeper {
    spool: Spool,
    open: Option<Open>,
}

impl Keeper {
    fn settings(&self, packages: Vec<PathBuf>) -> Result<Value> {
        let defaults = Defaults::try_parse_from(["run", "python"])?.run.settings()?;
        let folder = self.spool.folder.clone();
        let settings = Settings { folder, packages, capture_range: CaptureRange::Package, ..defaults };
        Ok(json!({"library": cache::install_library()?, "settings": settings.to_json()}))
    }

    fn begin(&mut self, plan: &Plan, is_for_trials: bool) -> Result<Value> {
        self.pass_frames_on();
        // Trials need no estimate of the tracer's cost.
        let settings = Settings { cuda: !is_for_trials, ..Settings::default() };
        let session =
            Session::begin(plan, settings).map_err(|(Obstacle::Usage(error) | Obstacle::Machine(error))| error)?;
        session.unlist();
        let gauges = GaugeChild::start(&session.settings, std::os::unix::process::parent_id(), true).ok();
        let (cut, path) = (Cut::new(&session.destination.folder), json!(session.destination.folder));
        self.open = Some(Open { session, cut, gauges, is_for_trials, failure: None });
        Ok(path)
    }

    fn pass_frames_on(&mut self) {
        for (source, batch) in self.spool.take() {
            if let Some(open) = self.open.as_mut().filter(|open| open.failure.is_none()) {
                open.failure = open.cut.add(&self.spool, &source, &batch).err();
            }
            self.spool.drop_frame(&source, &batch);
        }
        self.open.iter_mut().for_each(|open| open.session.destination.claim.renew());
    }

    fn end(&mut self, is_whole: bool) -> Result<Value> {
        self.pass_frames_on();
        let Open { mut session, mut cut, gauges, is_for_trials, failure } =
            self.open.take().context("nothing is recorded")?;
        let failure = failure.or_else(|| is_whole.then(|| cut.end(now_ns()).err())?);
        gauges.map(GaugeChild::finish);
        session.save_cut(!is_for_trials);
        let path = session.destination.path.display();
        failure.map_or(Ok(Value::Null), |error| Err(anyhow!("{path} lacks its end: {error}; free some space")))
    }

    fn answer(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Settings(packages) => self.settings(packages),
            Request::Begin { output, overwrite, command, is_for_trials } => {
                let command = Vec::from_iter(command.into_iter().map(OsString::from));
                let plan = Plan { command: &command, output: Some(&output), overwrites: overwrite, ..Plan::default() };
                self.begin(&plan, is_for_trials)
            }
            Request::End => self.end(true),
            Request::Abandon => {
                if let Some(Open { session, gauges, .. }) = self.open.take() {
                    gauges.map(GaugeChild::finish);
                    session.abandon();
                }
                Ok(Value::Null)
            }
            // Reading starts threads, after which this process could not fork.
            Request::Trials(path, name) => isolated::run(Unless::Never, || {
                let session = gpuwhy_engine::Session::whole(path);
                Ok(json!(trials::trials(session.trace(Clocks::AsRecorded)?.scope(), &name)))
            }),
        }
    }

    /// A request is sent only once the last has its answer, so none waits in the buffer of standard input.
    fn serve(&mut self) -> Result<()> {
        let input = io::stdin();
        loop {
            while poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&TICK)).unwrap_or(0) == 0 {
                self.pass_frames_on();
            }
            let mut line = String::new();
            if input.read_line(&mut line)? == 0 {
                return Ok(());
            }
            let page = serde_json::from_str(&line).map_err(Into::into).and_then(|request| self.answer(request));
            let reply = page.map_or_else(|error| json!({"error": format!("{error:#}")}), |page| json!({"page": page}));
            io::stdout().write_all(format!("{reply}\n").as_bytes())?;
        }
    }
}

pub fn serve() -> Result<()> {
    signals::hold();
    let folder = tempfile::Builder::new().prefix("gpuwhy-").tempdir().context("no temporary folder could be made")?;
    let mut keeper = Keeper { spool: Spool::new(folder.path().to_owned()), open: None };
    let served = keeper.serve();
    let _ = keeper.end(false);
    served
}
