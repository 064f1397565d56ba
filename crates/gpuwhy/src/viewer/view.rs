//! A session as the page sees it. Only the timeline's index is built up front; each analysis waits until it is first asked for.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use gpuwhy_analysis::diff::Diff;
use gpuwhy_analysis::index::long_events::{LongEvents, NeedsWhole};
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::model::Model;
use gpuwhy_analysis::ranks::CLOCKS_ALIGNED;
use gpuwhy_analysis::timeline::flame::{self, Flame, Leaves};
use gpuwhy_analysis::timeline::histograms::{self, KernelSpread};
use gpuwhy_analysis::timeline::search::Search;
use gpuwhy_analysis::timeline::stacks::{Kind, Stacks};
use gpuwhy_analysis::timeline::{Event, Rows, Timeline, inspect};
use gpuwhy_engine::comparison::compare;
use gpuwhy_engine::long_recording::UNREADABLE;
use gpuwhy_engine::note::{self, Note};
use gpuwhy_engine::{Clocks, Session};
use gpuwhy_trace::{Progress, Trace};

use super::diagnosis::{self, Diagnosis};

pub struct View {
    pub title: String,
    pub session: &'static Arc<Session>,
    /// On aligned clocks, since the timeline lays the ranks side by side. Of a long recording it has all but the events.
    pub scope: &'static Scope<'static>,
    pub long: Option<&'static LongEvents>,
    pub timeline: Timeline<'static>,
    pub indexing: Duration,
    pub diff: Option<Diff>,
    /// Of the run that `diff` compares this one with.
    pub before_title: String,
    diagnosis: OnceLock<Result<Diagnosis>>,
    kernels: OnceLock<Vec<KernelSpread>>,
    stacks: OnceLock<Stacks<'static>>,
    leaves: OnceLock<Result<Leaves>>,
    until_fullest: OnceLock<Result<Option<&'static Scope<'static>>>>,
    folded_model: OnceLock<Option<Model<'static>>>,
    search: Mutex<Option<Arc<Search>>>,
}

fn forever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Works it out when it is first asked for.
fn kept<T: Send>(cell: &OnceLock<Result<T>>, make: impl FnOnce() -> Result<T> + Send) -> Result<&T> {
    cell.get_or_init(|| in_background(make)).as_ref().map_err(|error| anyhow!("{error:#}"))
}

impl View {
    /// It lives as long as the process, which lets every request borrow from it. A run that the session has read
    /// already is shown from that.
    pub fn open(session: Session, before: &[PathBuf], progress: &Progress) -> Result<&'static View> {
        let compare = || compare([before, session.paths()], [session.filter(); 2], None, progress);
        let diff = (!before.is_empty()).then(compare).transpose()?.map(|answer| answer.value);
        let session = forever(Arc::new(session));
        let long = session.long_events()?;
        let scope = match long {
            Some(events) => forever(Scope::whole(events.long.outline())),
            None => session.trace(Clocks::Aligned)?.scope(),
        };
        let began = Instant::now();
        progress.begin("Indexing", 0);
        let timeline = Timeline::of_rows(scope, long.map_or(Rows::Held(scope.trace), LongEvents::rows));
        Ok(forever(View {
            title: title(session.paths()),
            session,
            scope,
            long,
            timeline,
            indexing: began.elapsed(),
            diff,
            before_title: title(before),
            diagnosis: OnceLock::new(),
            kernels: OnceLock::new(),
            stacks: OnceLock::new(),
            leaves: OnceLock::new(),
            until_fullest: OnceLock::new(),
            folded_model: OnceLock::new(),
            search: Mutex::new(None),
        }))
    }

    /// What goes with every table.
    pub fn warnings(&self) -> Result<Vec<Note>> {
        match self.long {
            Some(_) => Ok(note::of_warnings(&self.diagnosis()?.report.summary.warnings).collect()),
            None => self.session.warnings(Clocks::Aligned),
        }
    }

    /// On recorded clocks. Of a long recording it is only the beginning, where that has the peak.
    pub fn scope_of_memory(&self) -> Result<&'static Scope<'static>> {
        let excerpt = || self.long.map_or(Ok(None), LongEvents::until_fullest).context(UNREADABLE);
        let scope = |(trace, to_ns)| forever(Scope::whole(forever(trace)).between(0, to_ns));
        match kept(&self.until_fullest, || Ok(excerpt()?.map(scope)))? {
            Some(scope) => Ok(scope),
            None => Ok(self.session.trace(Clocks::AsRecorded)?.scope()),
        }
    }

    /// A long recording's is added up piece by piece, and kept.
    pub fn with_model<T>(&self, answer: impl Fn(&Scope, &Model) -> Result<T>) -> Result<T> {
        self.session.with_trace(Clocks::Aligned, |trace, _| {
            let scope: &'static Scope = trace.scope();
            match scope.long {
                Some(_) => {
                    let folded = self.folded_model.get_or_init(|| in_background(|| Model::of_all(scope).ok()));
                    answer(scope, folded.as_ref().ok_or(NeedsWhole)?)
                }
                None => answer(scope, &Model::of(scope, scope.work())),
            }
        })
    }

    pub fn diagnosis(&self) -> Result<&Diagnosis> {
        kept(&self.diagnosis, || diagnosis::diagnose(self))
    }

    /// The engine's tables have the recorded times, which the timeline of a job whose clocks were aligned does not.
    pub fn has_recorded_times(&self) -> bool {
        self.scope.trace.diagnosed(CLOCKS_ALIGNED) == 0
    }

    /// Where a timeline that has to be cut should begin: after the warm-up.
    pub fn first_look_ns(&self) -> Result<i64> {
        let first_work_ns = self.timeline.work_extent_ns().map(|(from_ns, _)| from_ns);
        Ok(self.diagnosis()?.report.diagnosis.start_ns.or(first_work_ns).unwrap_or(0))
    }

    pub fn kernels(&self) -> &[KernelSpread] {
        self.kernels.get_or_init(|| in_background(|| histograms::kernel_spreads(self.scope, self.timeline.events.rows)))
    }

    /// Of a run that is held whole.
    pub fn stacks(&self) -> &Stacks<'static> {
        self.stacks.get_or_init(|| in_background(|| Stacks::new(self.scope, &self.timeline.events)))
    }

    /// In a long recording, what happened around an event. `None` where the timeline itself has that.
    pub fn excerpt_around(&self, event: Event) -> Result<Option<Trace>> {
        let subject = inspect::subject(&self.timeline, event).map(|subject| self.timeline.events.times(subject));
        self.long.zip(subject).map(|(long, times)| long.around(times)).transpose().context(UNREADABLE)
    }

    pub fn flame(&self, kinds: &[Kind]) -> Result<Flame<'_>> {
        let events = &self.timeline.events;
        let leaves = kept(&self.leaves, || match self.long {
            Some(long) => long.leaves(events).context(UNREADABLE),
            None => Ok(Leaves::of(self.scope, self.stacks())),
        })?;
        Ok(in_background(|| flame::flame(events, leaves, kinds)))
    }

    /// The latest search is kept. The lock is not held while searching, so that pictures do not wait for it.
    pub fn search(&self, text: &str) -> Arc<Search> {
        let latest = || self.search.lock().expect("nothing panics while holding it");
        let known =
            latest().clone().filter(|search| search.text == text && search.is_analysed == self.timeline.is_analysed());
        known.unwrap_or_else(|| {
            let search = Arc::new(Search::new(&self.timeline, text));
            latest().insert(search).clone()
        })
    }
}

fn title(paths: &[PathBuf]) -> String {
    let name = |path: &PathBuf| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
    match paths {
        [] => String::new(),
        [only] => name(only),
        [first, others @ ..] => format!("{} and {} more", name(first), others.len()),
    }
}

/// Runs on threads of its own at a low priority, so that the timeline stays smooth meanwhile.
pub fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let yield_to_others = |_| {
        // SAFETY: `nice` takes no pointer. On Linux it affects only the calling thread.
        unsafe { libc::nice(10) };
    };
    match rayon::ThreadPoolBuilder::new().start_handler(yield_to_others).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
