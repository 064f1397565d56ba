//! Makes an ordinary recording from the look-back, in a child process.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::report::report;
use gpuwhy_analysis::watch::Trigger;
use gpuwhy_analysis::watch::explain::explain;
use gpuwhy_capture::format::{Batch, BatchBuilder, FrameKind, FrameWriter, Phase, PhaseRow, Text, keys};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::part;
use gpuwhy_trace::import::Sink;
use gpuwhy_trace::symbols::native::{self, Wanted};
use gpuwhy_trace::{Trace, TraceBuilder, first_time};
use serde::{Deserialize, Serialize};

use super::look_back::LookBack;
use super::process::Process;
use super::status::Finding;
use super::triggers::Pending;
use super::{Plan, store};
use crate::isolated::{self, Unless};
use crate::launch::spool::Spool;
use crate::render;

const PATIENCE: Unless = Unless::LongerThan(Duration::from_secs(120));

pub struct Cutting<'a> {
    pub plan: &'a Plan,
    pub spool: &'a Spool,
    pub look_back: &'a LookBack,
    pub processes: &'a BTreeMap<String, Process>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub path: PathBuf,
    pub message: String,
    /// Of all the recordings in its folder.
    pub folder_bytes: u64,
}

/// Reading a framework's symbols takes seconds, and a frame with no build id is not looked up.
pub fn without_symbols(mut batch: Batch) -> Batch {
    batch.stack_frames.iter_mut().for_each(|row| row.build_id = Text::EMPTY);
    batch
}

fn trace_of(parts: Vec<Vec<Batch>>) -> Trace {
    let mut builder = TraceBuilder::default();
    for (source, batches) in (0..).zip(parts) {
        batches.into_iter().for_each(|batch| builder.add(source, batch));
    }
    builder.finish()
}

/// A server's wait for its next request would otherwise be a finding of the window that it falls in.
fn pauses_while_idle(batches: &[Batch]) -> Vec<PhaseRow> {
    let phases = batches.iter().flat_map(|batch| &batch.phases).filter(|row| row.phase != Phase::Alive);
    let phases = BTreeMap::from_iter(phases.map(|row| (row.time_ns, row.phase)));
    let idle = batches.iter().flat_map(|batch| &batch.hold_ups).filter(|row| row.is_idle);
    let in_window = idle.map(|row| (row.start_ns, row.start_ns + row.duration_ns)).filter(|&(start_ns, end_ns)| {
        phases.range(..=end_ns).next_back().is_some_and(|(&ns, &phase)| phase == Phase::Recording && ns <= start_ns)
    });
    let phases = in_window.flat_map(|(start_ns, end_ns)| [(start_ns, Phase::Paused), (end_ns, Phase::Recording)]);
    phases.map(|(time_ns, phase)| PhaseRow { time_ns, phase }).collect()
}

fn why_not_traced(process: &Process, trigger: Trigger) -> &str {
    match trigger {
        Trigger::Hang | Trigger::Killed | Trigger::OutOfMemory | Trigger::Fault => "it was too late for that",
        _ if process.is_being_traced() => "the process made too few GPU calls afterwards",
        _ => process.refusal.as_deref().unwrap_or("the process ended first"),
    }
}

impl Cutting<'_> {
    /// The batches of the launcher, and then of each source.
    fn parts(&self, from_ns: i64, pending: Option<&Pending>) -> Vec<Vec<Batch>> {
        let (mut launcher, mut parts) = (BatchBuilder::default(), Vec::new());
        part::describe_process(&mut launcher);
        self.plan.properties.iter().for_each(|(key, value)| launcher.property(None, key, value));
        for source in self.spool.sources() {
            let (process, (was_traced, mut batches)) = (self.processes.get(source), self.look_back.of(source, from_ns));
            if process.is_some_and(|process| !process.uses_cuda()) {
                continue;
            }
            if let Some(process) = process {
                let mut rows = BatchBuilder::default();
                let first_ns = batches.iter().filter_map(first_time).min().unwrap_or(now_ns()) - 1;
                let phase = if was_traced { Phase::Recording } else { Phase::Paused };
                rows.batch.phases.push(PhaseRow { time_ns: first_ns, phase });
                rows.batch
                    .phases
                    .extend((!process.has_ended).then_some(PhaseRow { time_ns: now_ns(), phase: Phase::Ended }));
                pending.inspect(|it| rows.property(None, keys::NOT_TRACED, why_not_traced(process, it.alarm.trigger)));
                batches.push(rows.take());
                batches.push(Batch { phases: pauses_while_idle(&batches), ..Batch::default() });
            }
            if let Some(alarm) = pending.filter(|it| it.source.as_deref() == Some(source)).map(|it| it.alarm) {
                let steps = batches.iter_mut().flat_map(|batch| &mut batch.watched_steps);
                let is_of_steps = matches!(alarm.trigger, Trigger::SlowStep | Trigger::Slowdown);
                steps.for_each(|row| {
                    row.is_subject = is_of_steps && (alarm.start_ns..alarm.end_ns).contains(&row.start_ns)
                });
            }
            parts.push(self.spool.lasting(source).chain(batches).collect());
        }
        parts.insert(0, vec![launcher.take()]);
        parts
    }

    /// Of the windows from then on. `None` if they hold no work.
    pub fn findings(&self, from_ns: i64) -> Option<Vec<Finding>> {
        let find = || {
            let parts =
                self.parts(from_ns, None).into_iter().map(|part| part.into_iter().map(without_symbols).collect());
            let trace = trace_of(parts.collect());
            let diagnosis = report(&Scope::whole(&trace)).diagnosis;
            let steps = diagnosis.iterations().map(|steps| steps.count as i64);
            let findings = diagnosis.findings.iter().map(|found| Finding {
                rule: found.rule.to_owned(),
                saving_percent: found.saving_percent,
                saving_ns: steps.and_then(|steps| found.saving_ns.checked_div(steps)),
            });
            Ok((!trace.work.is_empty()).then(|| findings.collect()))
        };
        isolated::run(PATIENCE, find).ok().flatten()
    }

    pub fn save(&self, pending: &Pending) -> Result<Saved> {
        let (trigger, launcher) = (pending.alarm.trigger, std::process::id());
        isolated::run(PATIENCE, || {
            let (name, mut parts) = (store::name(trigger, launcher), self.parts(i64::MIN, Some(pending)));
            let (mut first, mut wanted) = (BatchBuilder::default(), Wanted::default());
            first.property(None, store::NAME_KEY, &name);
            first.property(None, keys::TRIGGER, trigger.as_str());
            parts[0].insert(0, first.take());
            for batch in parts.iter().flatten() {
                let native = batch.stack_frames.iter().filter(|row| row.kind == FrameKind::Native);
                native.for_each(|row| wanted.add(batch.text(row.module), batch.text(row.build_id), row.address));
            }
            parts[0].extend(native::look_up(&wanted));
            let mut bytes = Vec::new();
            for batches in &parts {
                // Recordings that are read together must not share a source, or one would pass for a repeat.
                let mut frames = FrameWriter::new(RandomState::new().hash_one((&name, bytes.len())));
                batches.iter().for_each(|batch| bytes.extend(frames.encode(batch)));
            }
            let (path, folder_bytes) = store::put(&self.plan.output, &name, &bytes, self.plan.most_bytes)?;
            // The file is there, whatever becomes of its analysis.
            let message = std::panic::catch_unwind(|| {
                explain(&Scope::whole(&trace_of(parts))).map(|it| render::watch::told(&it))
            });
            Ok(Saved { path, folder_bytes, message: message.ok().flatten().unwrap_or_default() })
        })
    }
}
