//! One run, opened with its filters, and the questions that can be asked of it.
//!
//! Nothing is read before a question needs it, and then only in the form that it needs: a question about a job's ranks
//! takes a digest of one file at a time, where most others hold the whole trace. What has been read is kept.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, anyhow};
use gpuwhy_analysis::base::warning::{Warning, WarningKind};
use gpuwhy_analysis::index::filter::{Filter, check_number};
use gpuwhy_analysis::index::long_events::{LongEvents, NeedsWhole};
use gpuwhy_analysis::index::pieces::MOST_HELD_EVENTS;
use gpuwhy_analysis::kernels::roofline::Roofline;
use gpuwhy_analysis::model::best_roofline;
use gpuwhy_analysis::ranks::{Job, is_on_one_clock, put_on_one_clock};
use gpuwhy_analysis::replay::Analysis;
use gpuwhy_analysis::replay::long_run::LongRun;
use gpuwhy_analysis::replay::whatif::{Change, WhatIf, what_if};
use gpuwhy_analysis::report::{Report, report_with};
use gpuwhy_analysis::stats::trust;
use gpuwhy_analysis::steps;
use gpuwhy_trace::format::Text;
use gpuwhy_trace::{Progress, Trace};

use crate::long_recording::{self, Outcome, UNREADABLE};
use crate::note::{self, Answer, Note};
use crate::per_file::{self, Damage};
use crate::rows::Rows;
use crate::tables::{Parameters, Source, Table};
use crate::{OpenTrace, large_job};

/// Which times a question needs. The two differ only for a job whose hosts' clocks disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clocks {
    AsRecorded,
    /// For whatever lays ranks side by side, and would take the difference of their clocks for idle time.
    Aligned,
}

pub struct Session {
    paths: Vec<PathBuf>,
    filter: Filter,
    pub(crate) progress: Progress,
    keeps_source: bool,
    has_left_out_source: AtomicBool,
    /// Held while reading, so that two questions at once do not read the same files twice.
    reading: Mutex<()>,
    as_recorded: OnceLock<Arc<OpenTrace>>,
    aligned: OnceLock<Arc<OpenTrace>>,
    most_held: usize,
    long: OnceLock<Arc<LongEvents>>,
    home: OnceLock<Arc<OpenTrace>>,
    job: OnceLock<Job>,
    report: OnceLock<Arc<Report>>,
}

impl Session {
    /// A file that cannot be read, or a filter that it refuses, is the error of the first question.
    pub fn new(paths: Vec<PathBuf>, filter: Filter, progress: &Progress) -> Self {
        Session {
            paths,
            filter,
            progress: progress.clone(),
            keeps_source: true,
            has_left_out_source: AtomicBool::new(false),
            reading: Mutex::new(()),
            as_recorded: OnceLock::new(),
            aligned: OnceLock::new(),
            most_held: MOST_HELD_EVENTS,
            long: OnceLock::new(),
            home: OnceLock::new(),
            job: OnceLock::new(),
            report: OnceLock::new(),
        }
    }

    /// All of one file or folder.
    pub fn whole(path: impl Into<PathBuf>) -> Self {
        Session::new(vec![path.into()], Filter::default(), &Progress::default())
    }

    /// Drops the text of source lines and SASS while reading, before any answer can quote it.
    pub fn without_source(self) -> Self {
        Session { keeps_source: false, ..self }
    }

    /// A recording of more events counts as long.
    pub fn holding_at_most(self, events: usize) -> Self {
        Session { most_held: events, ..self }
    }

    pub fn has_left_out_source(&self) -> bool {
        self.has_left_out_source.load(Relaxed)
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    fn is_pipe(&self) -> bool {
        self.paths.iter().any(|path| !path.is_file() && !path.is_dir())
    }

    fn read(&self, at_hand: Option<Trace>) -> Result<Trace> {
        let open = || gpuwhy_trace::open_with_progress(&self.paths, self.filter.time_cut(), &self.progress);
        let mut trace = at_hand.map_or_else(open, Ok)?;
        for instruction in trace.instructions.values_mut().filter(|_| !self.keeps_source) {
            let texts =
                [&mut instruction.source, &mut instruction.sass].map(|text| std::mem::replace(text, Text::EMPTY));
            self.has_left_out_source.fetch_or(texts != [Text::EMPTY; 2], Relaxed);
        }
        self.progress.begin("Analysing", 0);
        Ok(trace)
    }

    /// Aligning changes a trace in place. So a job whose clocks differ is read again if both kinds of time are wanted.
    pub fn trace(&self, clocks: Clocks) -> Result<&Arc<OpenTrace>> {
        self.trace_or(clocks, None)
    }

    fn trace_or(&self, clocks: Clocks, at_hand: Option<Trace>) -> Result<&Arc<OpenTrace>> {
        let (wanted, other) = match clocks {
            Clocks::AsRecorded => (&self.as_recorded, &self.aligned),
            Clocks::Aligned => (&self.aligned, &self.as_recorded),
        };
        if let Some(trace) = wanted.get() {
            return Ok(trace);
        }
        let _reading = self.reading.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |trace: &&Arc<OpenTrace>| clocks == Clocks::Aligned && is_on_one_clock(trace);
        if let Some(trace) = wanted.get().or_else(|| other.get().filter(is_same)) {
            return Ok(wanted.get_or_init(|| trace.clone()));
        }
        // A pipe cannot be read again. `warnings` says what that means for the answer.
        if let Some(trace) = other.get().filter(|_| self.is_pipe()) {
            return Ok(trace);
        }
        let mut trace = self.read(at_hand)?;
        let is_both = clocks == Clocks::Aligned && !put_on_one_clock(&mut trace);
        let trace = Arc::new(OpenTrace::new(trace, &self.filter)?);
        if is_both {
            other.get_or_init(|| trace.clone());
        }
        Ok(wanted.get_or_init(|| trace))
    }

    /// What goes with every answer about that trace.
    pub fn warnings(&self, clocks: Clocks) -> Result<Vec<Note>> {
        self.with_trace(clocks, |_, warnings| Ok(warnings))
    }

    /// What stands for the events of [`Self::long_events`], if those have been read and their pieces have all work.
    fn home(&self) -> Result<Option<&Arc<OpenTrace>>> {
        let Some(long) = self.long.get().filter(|long| !long.has_early_untimed) else { return Ok(None) };
        if self.home.get().is_none() {
            _ = self.home.set(OpenTrace::home(long).context(UNREADABLE)?.into());
        }
        Ok(self.home.get())
    }

    /// Answers from a long run's pieces, or else from the whole trace. `answer` also gets the warnings.
    pub fn with_trace<'s, T>(
        &'s self,
        clocks: Clocks,
        answer: impl Fn(&'s Arc<OpenTrace>, Vec<Note>) -> Result<T>,
    ) -> Result<T> {
        match self.home()?.map(|home| answer(home, self.warnings_of(home, Clocks::AsRecorded))) {
            Some(Err(error)) if error.is::<NeedsWhole>() => {}
            Some(found) => return found,
            None => {}
        }
        let trace = self.trace(clocks)?;
        answer(trace, self.warnings_of(trace, clocks))
    }

    /// The rows of a long run's table are read as they are asked for. So whoever has shown some asks this afterwards.
    pub fn check_pieces(&self) -> Result<()> {
        self.long.get().and_then(|long| long.failure()).map_or(Ok(()), |error| Err(anyhow!("{UNREADABLE}: {error}")))
    }

    fn warnings_of(&self, trace: &OpenTrace, clocks: Clocks) -> Vec<Note> {
        let mut warnings = trust::warnings(trace.scope(), &trust::trust(trace.scope()));
        if clocks == Clocks::Aligned && self.aligned.get().is_none() {
            let message = "the ranks' clocks differ, and aligning them needs a second reading; give a file, not a pipe";
            warnings.push(WarningKind::ClocksDiffer.with(message));
        }
        warnings.into_iter().map(Note::from).collect()
    }

    pub fn job(&self) -> Result<&Job> {
        if let Some(job) = self.job.get() {
            return Ok(job);
        }
        let in_memory = if self.is_pipe() { Some(self.trace(Clocks::AsRecorded)?) } else { self.as_recorded.get() };
        let of_trace = |trace: &OpenTrace| {
            let mut job = trace.job()?;
            job.warnings.extend(Damage::of(&trace.diagnostics).warnings());
            anyhow::Ok(job)
        };
        // A straggler's saving needs the ranks side by side.
        let job = match in_memory.filter(|trace| self.is_pipe() || is_on_one_clock(trace)) {
            Some(trace) => of_trace(trace)?,
            None if self.long.get().is_some() => self.with_trace(Clocks::AsRecorded, |trace, _| of_trace(trace))?,
            None => per_file::job(&self.paths, &self.filter, &self.progress)?,
        };
        Ok(self.job.get_or_init(|| job))
    }

    /// Reads now what most questions need, and gives the number of GPUs with the warnings.
    pub fn read_ahead(&self) -> Result<(usize, Vec<Note>)> {
        if large_job::has_many_files(&self.paths) {
            let job = self.job()?;
            return Ok((job.count_gpus(), note::of_warnings(&job.warnings).collect()));
        }
        let trace = self.trace(Clocks::Aligned)?;
        let streams = trace.streams.with_ids().filter(|(id, _)| trace.scope().has_stream(*id));
        let gpus = BTreeSet::from_iter(streams.map(|(_, stream)| stream.device));
        Ok((gpus.len(), self.warnings(Clocks::Aligned)?))
    }

    /// The rows' notes include the trace's warnings.
    pub fn table(&self, table: &Table, parameters: &Parameters) -> Result<Rows<'_>> {
        table.check(parameters)?;
        match table.source {
            Source::Trace(clocks, rows) => {
                self.with_trace(clocks, |trace, warnings| Ok(rows(trace.scope(), parameters)?.noting(warnings)))
            }
            Source::Job(rows) => {
                let job = self.job()?;
                let is_empty =
                    (job.count_gpus() == 0).then(|| WarningKind::NoGpuWork.with("there is no GPU work here"));
                Ok(rows(job, parameters).noting(is_empty).noting(job.warnings.iter().cloned()))
            }
        }
    }

    pub fn answer<T>(&self, value: T, notes: impl IntoIterator<Item = Note>) -> Answer<T> {
        Answer { value, filters: self.filter.clone(), notes: notes.into_iter().collect() }
    }

    pub fn holds_all_events(&self) -> bool {
        self.as_recorded.get().or(self.aligned.get()).is_some()
    }

    /// `None` for a run that is held whole. What was read of that is kept.
    fn if_long<T>(&self, read: fn(&[PathBuf], usize, &Progress) -> Result<Outcome<T>>) -> Result<Option<T>> {
        if self.holds_all_events() || self.is_pipe() || self.filter != Filter::default() {
            return Ok(None);
        }
        match read(&self.paths, self.most_held, &self.progress)? {
            Outcome::Long(answer) => Ok(Some(answer)),
            Outcome::Whole(trace) => self.trace_or(Clocks::Aligned, Some(*trace)).map(|_| None),
        }
    }

    /// `None` for a run whose timeline is made from [`Self::trace`]. Tables and SQL then use these events too.
    pub fn long_events(&self) -> Result<Option<&LongEvents>> {
        if let Some(long) = self.long.get() {
            return Ok(Some(long));
        }
        Ok(self.if_long(long_recording::read_for_timeline)?.map(|long| &**self.long.get_or_init(|| long.into())))
    }

    fn make_report(&self) -> Result<Report> {
        if let Some(report) = large_job::report_by_sample(&self.paths, &self.filter, &self.progress)? {
            return Ok(report);
        }
        if let Some(report) = self.if_long(long_recording::read_for_report)? {
            return Ok(report);
        }
        let trace = self.trace(Clocks::Aligned)?;
        Ok(report_with(trace.scope(), || trace.analysis()))
    }

    pub fn report(&self) -> Result<Answer<Arc<Report>>> {
        let report = self.report.get().cloned().map_or_else(|| self.make_report().map(Arc::new), Ok)?;
        let report = self.report.get_or_init(|| report).clone();
        let limits = report.diagnosis.replay.iter().flat_map(|replay| note::of_replay(&replay.limits));
        let notes = Vec::from_iter(limits.chain(note::of_warnings(&report.summary.warnings)));
        Ok(self.answer(report, notes))
    }

    /// The changes are made on `ranks`, which come in order, or with none on all. The time is the whole job's.
    pub fn what_if(&self, changes: &[Change], ranks: &[u32]) -> Result<Answer<WhatIf>> {
        let trace = self.trace(Clocks::Aligned)?;
        for &rank in ranks {
            check_number("rank", Some(rank), trace.processes.iter().filter_map(|process| process.rank))?;
        }
        let (scope, alone);
        // Processes that never meet are no job, and the others would only hide what this one gains.
        let is_alone = ranks.len() == 1 && trace.analysis().is_some_and(|all| !all.graph.joint.joins_processes());
        let own = match is_alone {
            true => {
                scope = steps::select(trace, Filter { rank: Some(ranks[0]), ..self.filter.clone() })?;
                &scope
            }
            false => trace.scope(),
        };
        let result = match LongRun::of(own) {
            Some(run) => what_if(run.each(), run.steps(), changes, ranks)?,
            None => {
                alone = is_alone.then(|| Analysis::new(own)).flatten();
                let analysis = if is_alone { alone.as_ref() } else { trace.analysis() };
                what_if(analysis, analysis.and_then(Analysis::steps), changes, ranks)?
            }
        };
        let notes = Vec::from_iter(note::of_replay(&result.replay.limits).chain(self.warnings(Clocks::Aligned)?));
        let rank = ranks.first().copied().filter(|_| ranks.len() == 1).or(self.filter.rank);
        Ok(Answer { filters: Filter { rank, ..self.filter.clone() }, ..self.answer(result, notes) })
    }

    pub fn roofline(&self) -> Result<Answer<Roofline>> {
        let trace = self.trace(Clocks::AsRecorded)?;
        // A roofline needs no timeline, so only what was lost in reading bears on it.
        let notes = trace.diagnostics.iter().map(|found| Note::from(Warning::from(found)));
        Ok(self.answer(best_roofline(trace.scope()), notes))
    }
}
