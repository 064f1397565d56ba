//! The process beside a watched program: it takes in what the program's processes put into the spool, keeps a look-back,
//! and saves that when something is wrong.
//!
//! It has one thread, so that it can fork for whatever takes much memory or may fail.

mod budget;
mod cutting;
mod gauges;
mod learner;
mod look_back;
pub mod metrics;
mod process;
pub mod requests;
pub mod status;
mod store;
mod triggers;

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use gpuwhy_analysis::base::cause::Cause;
use gpuwhy_analysis::watch::Trigger;
use gpuwhy_analysis::watch::judge::{Alarm, Limits};
use gpuwhy_capture::format::{Batch, keys};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::{control, watch};

use crate::launch::spool::Spool;
use crate::render;
use budget::Occasion;
use cutting::Cutting;
use look_back::LookBack;
use process::Process;
use status::Status;
use triggers::{Pending, RateLimit};

const TICK: Duration = Duration::from_millis(100);
const SECOND_NS: i64 = 1_000_000_000;
/// A process that dies this long before its command ends was not shut down with it.
const SHUTDOWN_NS: i64 = 3 * SECOND_NS;
const WINDOW_INTERVAL_NS: i64 = 60 * SECOND_NS;

/// What the launcher sends when the command has ended.
pub const ENDED_AS_ASKED: u8 = 0;
pub const ENDED_BADLY: u8 = 1;

pub struct Plan {
    pub spool: PathBuf,
    /// Absolute.
    pub output: PathBuf,
    pub program: String,
    /// Of the launcher's rows in each recording.
    pub properties: Vec<(String, String)>,
    pub limits: Limits,
    /// As a share of the time.
    pub budget: f64,
    pub look_back_ns: i64,
    pub most_bytes: u64,
    pub most_per_hour: usize,
}

struct Watcher<'a> {
    plan: &'a Plan,
    spool: Spool,
    look_back: LookBack,
    /// By source.
    processes: BTreeMap<String, Process>,
    gauges: gauges::Gauges,
    status: Status,
    pending: Option<Pending>,
    rate_limit: RateLimit,
    /// When the last windows were asked for, and whether their findings are still to be worked out.
    windows: (i64, bool),
    failure: String,
}

/// Returns how many recordings it has saved, once `ended` has given it a byte.
pub fn run(plan: &Plan, mut ended: &UnixStream) -> Result<u64> {
    // The program's own threads come first.
    let _ = rustix::process::nice(10);
    let mut watcher = Watcher {
        plan,
        spool: Spool::new(plan.spool.clone()),
        look_back: LookBack::new(plan.most_bytes),
        processes: BTreeMap::new(),
        gauges: Default::default(),
        status: Status::new(plan),
        pending: None,
        rate_limit: RateLimit::new(plan.most_per_hour),
        windows: (0, false),
        failure: String::new(),
    };
    ended.set_read_timeout(Some(TICK))?;
    let mut how = [ENDED_AS_ASKED];
    loop {
        watcher.take_frames();
        watcher.tick();
        if ended.read(&mut how).is_ok() {
            break;
        }
    }
    watcher.take_frames();
    if how == [ENDED_BADLY] {
        watcher.look_for_deaths(0);
    }
    watcher.save();
    if watcher.processes.values().any(|process| !process.has_ended && control::is_alive(process.pid)) {
        render::say("the command has left processes on the GPU, which are no longer watched");
    }
    Ok(watcher.status.saved.values().sum())
}

impl Watcher<'_> {
    fn take_frames(&mut self) {
        for (source, mut batch) in self.spool.take() {
            if batch.properties.iter().any(|row| batch.text(row.key) == watch::HEARD) {
                self.processes.get_mut(&source).into_iter().for_each(|process| process.learner.hear(&batch));
                continue;
            }
            self.spool.drop_frame(&source, &batch);
            if self.spool.property(&source, None, keys::LAUNCHER).is_some() {
                self.gauges.take(&self.spool, &source, &batch, &mut self.status);
            } else {
                self.take_of_process(&source, &mut batch);
            }
            self.look_back.push(source, batch);
        }
    }

    fn take_of_process(&mut self, source: &str, batch: &mut Batch) {
        let process = self.processes.entry(source.to_owned()).or_insert_with(|| Process::new(self.plan.limits));
        let mut alarms = process.take(&self.spool, source, batch, self.plan.budget, &mut self.status);
        alarms.iter_mut().for_each(|alarm| self.name_other_process(source, alarm));
        for alarm in alarms {
            if alarm.trigger == Trigger::SlowStep {
                self.status.of(self.processes[source].rank).count_slow(alarm.cause);
            }
            self.raise(alarm, Some(source));
        }
    }

    fn name_other_process(&self, source: &str, alarm: &mut Alarm) {
        let device = self.processes.get(source).and_then(|process| process.device);
        let uuid = device.and_then(|device| self.spool.property(source, Some(device), keys::device::UUID));
        if alarm.cause == Cause::BlockingCall && uuid.is_some_and(|uuid| self.gauges.has_newcomer(uuid, alarm)) {
            alarm.cause = Cause::AnotherProcess;
        }
    }

    fn raise(&mut self, alarm: Alarm, source: Option<&str>) {
        match &mut self.pending {
            _ if !self.rate_limit.allows(&alarm, now_ns()) => self.status.count_skipped("rate_limit"),
            Some(pending) => pending.merge(alarm, source),
            None => self.pending = Some(Pending::new(alarm, source)),
        }
    }

    fn look_for_deaths(&mut self, after_ns: i64) {
        let died = self.processes.iter_mut().filter_map(|(source, it)| it.has_died(after_ns).then(|| source.clone()));
        for source in Vec::from_iter(died) {
            self.raise(triggers::plain(Trigger::Killed), Some(&source));
        }
    }

    fn tick(&mut self) {
        for (trigger, answer) in requests::take(&self.plan.spool) {
            self.raise(triggers::plain(trigger), None);
            self.pending.iter_mut().for_each(|pending| pending.answers.extend(answer.clone()));
        }
        self.look_for_deaths(SHUTDOWN_NS);
        self.advance_pending();
        let is_traced = self.processes.values().any(Process::is_being_traced);
        if self.windows.1 && !is_traced {
            self.windows.1 = false;
            let findings = self.cutting().findings(self.windows.0);
            self.status.findings = findings.unwrap_or(std::mem::take(&mut self.status.findings));
        }
        // Ranks wait for each other, so tracing them one by one would cost each of them all the windows.
        let mut working = self.processes.values().filter(|process| process.is_working()).peekable();
        let is_due = self.pending.is_none() && now_ns() - self.windows.0 >= WINDOW_INTERVAL_NS;
        if is_due
            && working.peek().is_some()
            && working.all(|process| process.why_not_traced(Occasion::Routine).is_none())
        {
            self.open_windows(Occasion::Routine);
        }
        for (source, process) in &mut self.processes {
            process.tick(&self.spool, source);
        }
        if self.pending.is_none() {
            let longest_ns = self.processes.values().map(|process| process.usual_step_ns).max().unwrap_or(0);
            // What led up to a silence stays for as long as that lasts.
            let last_ns = self.processes.values().filter(|it| !it.has_ended).filter_map(|it| it.last_step_ns).max();
            self.look_back.keep_from(last_ns.unwrap_or(now_ns()) - self.plan.look_back_ns.max(8 * longest_ns));
        }
        self.processes.retain(|source, process| {
            let is_over = process.has_ended && !self.look_back.has(source);
            is_over.then(|| self.spool.forget(source)).is_none()
        });
        self.status.write_if_due(&self.plan.spool);
    }

    fn open_windows(&mut self, occasion: Occasion) {
        let opened = self.processes.values_mut().map(|process| process.open_window(occasion)).filter(|&it| it).count();
        if opened > 0 {
            self.windows = (now_ns(), true);
        }
    }

    fn advance_pending(&mut self) {
        let Some(pending) = &mut self.pending else { return };
        let process = pending.source.as_ref().and_then(|source| self.processes.get(source));
        if pending.take_turn_to_trace(process) {
            let trigger = pending.alarm.trigger;
            if trigger > Trigger::Snapshot {
                requests::tell_peers(self.plan);
            }
            match trigger {
                Trigger::Snapshot => self.open_windows(Occasion::Request),
                Trigger::Peer | Trigger::Slowdown | Trigger::SlowStep => self.open_windows(Occasion::Trigger),
                _ => {}
            }
        } else if pending.is_ready(self.processes.values()) {
            self.save();
        }
    }

    fn cutting(&self) -> Cutting<'_> {
        Cutting { plan: self.plan, spool: &self.spool, look_back: &self.look_back, processes: &self.processes }
    }

    fn save(&mut self) {
        let Some(mut pending) = self.pending.take() else { return };
        if pending.traced_ns.is_none() && pending.alarm.trigger > Trigger::Snapshot {
            requests::tell_peers(self.plan);
        }
        self.rate_limit.count(&pending.alarm, now_ns());
        pending.source.iter().for_each(|source| self.name_other_process(source, &mut pending.alarm));
        self.rate_limit.remember(&pending.alarm, now_ns());
        let saved = self.cutting().save(&pending).map_err(|error| format!("{error:#}"));
        pending.answers.iter().for_each(|answer| requests::answer(answer, saved.as_ref().map(|it| &*it.path)));
        match saved {
            Ok(saved) => {
                render::say(format_args!("saved {}. {}", saved.path.display(), saved.message));
                self.status.count_saved(pending.alarm.trigger, &saved);
                self.failure.clear();
            }
            Err(cause) => {
                self.status.count_skipped("not_written");
                if std::mem::replace(&mut self.failure, cause.clone()) != cause {
                    render::say(format_args!("a recording was not saved: {cause}. The program is still watched."));
                }
            }
        }
    }
}
