//! A trace in memory together with the part of it that the filters select, as one value that borrows nothing.

use std::io;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use gpuwhy_analysis::base::intervals::Intervals;
use gpuwhy_analysis::index::filter::{Filter, FilterError};
use gpuwhy_analysis::index::long_events::LongEvents;
use gpuwhy_analysis::index::open_spans;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::ranks::{Job, Members, is_on_one_clock};
use gpuwhy_analysis::replay::Analysis;
use gpuwhy_analysis::steps::{self, Step};
use gpuwhy_trace::{Call, Device, Id, Span, Trace, Work};

use crate::piece::{Piece, Shelf};

self_cell::self_cell!(
    struct ScopedTrace {
        owner: Trace,
        #[covariant]
        dependent: Scope,
    }
);

type Analysed<'a> = Option<Analysis<'a>>;

self_cell::self_cell!(
    struct AnalysedTrace {
        owner: Arc<ScopedTrace>,
        #[covariant]
        dependent: Analysed,
    }
);

/// What it looks up for single events is worked out for all of them, when first asked for.
pub struct OpenTrace {
    cell: Arc<ScopedTrace>,
    analysis: OnceLock<AnalysedTrace>,
    parents: OnceLock<Vec<Option<Id<Span>>>>,
    steps: OnceLock<Option<Vec<Step>>>,
    working: OnceLock<(Vec<bool>, Intervals)>,
    /// Set for one piece of a long run.
    piece: Option<Piece>,
}

impl Deref for OpenTrace {
    type Target = Trace;

    fn deref(&self) -> &Trace {
        self.cell.borrow_owner()
    }
}

impl OpenTrace {
    fn of(cell: ScopedTrace) -> Self {
        OpenTrace {
            cell: cell.into(),
            analysis: OnceLock::new(),
            parents: OnceLock::new(),
            steps: OnceLock::new(),
            working: OnceLock::new(),
            piece: None,
        }
    }

    pub(crate) fn new(trace: Trace, filter: &Filter) -> Result<Self, FilterError> {
        ScopedTrace::try_new(trace, |trace| steps::select(trace, filter.clone())).map(Self::of)
    }

    /// It stands for a long run, whose pieces its scope can visit.
    pub(crate) fn home(long: &Arc<LongEvents>) -> io::Result<Self> {
        Ok(Self::of(ScopedTrace::new(long.home()?, |trace| {
            let mut scope = Scope::whole(trace);
            scope.long = Some(long.clone());
            scope
        })))
    }

    /// A piece of the long run that `home` stands for. Its ids and steps are those of the run.
    pub(crate) fn piece(home: Arc<Self>, long: Arc<LongEvents>, trace: Trace, share: Range<i64>) -> Self {
        let piece = Some(Piece::new(home, long, &trace, &share));
        OpenTrace { piece, ..Self::of(ScopedTrace::new(trace, |trace| Scope::of_piece(trace, share))) }
    }

    fn id(&self, shelf: Shelf, at: usize, start_ns: impl Fn() -> i64) -> Option<usize> {
        self.piece.as_ref().map_or(Some(at), |piece| piece.id(self, shelf, at, start_ns()))
    }

    pub(crate) fn work_id(&self, work: Id<Work>) -> Option<usize> {
        self.id(Shelf::Work, work.index(), || self.work[work].start_ns)
    }

    pub(crate) fn call_id(&self, call: Id<Call>) -> Option<usize> {
        self.id(Shelf::Calls, call.index(), || self.calls[call].start_ns)
    }

    pub(crate) fn span_id(&self, span: Id<Span>) -> Option<usize> {
        self.id(Shelf::Spans, span.index(), || self.spans[span].start_ns)
    }

    /// Those of the whole run. They are kept for later questions.
    pub(crate) fn steps(&self) -> Option<&[Step]> {
        let run = self.piece.as_ref().map_or(self, |piece| &piece.home);
        run.steps.get_or_init(|| steps::find_all_steps(run.scope()).ok()).as_deref()
    }

    pub fn scope(&self) -> &Scope<'_> {
        self.cell.borrow_dependent()
    }

    /// It is kept for later questions.
    pub fn analysis(&self) -> Option<&Analysis<'_>> {
        // It is made outside the lock, since a thread of the pool that waits for its parts may take up another question.
        let make = || AnalysedTrace::new(self.cell.clone(), |cell| Analysis::new(cell.borrow_dependent()));
        let kept = self.analysis.get().unwrap_or_else(|| {
            let made = make();
            self.analysis.get_or_init(|| made)
        });
        kept.borrow_dependent().as_ref()
    }

    /// Its times are this trace's, whether or not its clocks have been aligned.
    pub fn job(&self) -> anyhow::Result<Job> {
        let (mut members, filter) = (Members::default(), &self.scope().filter);
        let wider = Some(filter.of_every_gpu()).filter(|everyone| everyone != filter);
        let wider = wider.map(|everyone| steps::select(self, everyone)).transpose()?;
        let scope = wider.as_ref().unwrap_or(self.scope());
        members.add_all(scope)?;
        let mut job = Job::new(members);
        if job.straggling_ranks().next().is_some() && is_on_one_clock(self) {
            Analysis::new(scope).inspect(|analysis| job.replay_without_stragglers(analysis));
        }
        job.show_only(filter)?;
        Ok(job)
    }

    pub(crate) fn operator_of(&self, work: &Work) -> Option<&str> {
        self.scope().indexes.operators().of_work(work)
    }

    pub(crate) fn parent_of(&self, span: usize) -> Option<Id<Span>> {
        self.parents.get_or_init(|| open_spans::parents(self))[span]
    }

    /// The number of the step in which the work was launched. A step takes in the launches up to the next one's start.
    pub(crate) fn step_of(&self, work: &Work) -> Option<usize> {
        let steps = self.steps()?;
        let (process, launch_ns) = (Some(self.streams[work.stream].process), self.calls[work.call?].start_ns);
        let next = steps.partition_point(|step| (step.process, step.start_ns) <= (process, launch_ns));
        let step = steps[..next].last().filter(|step| step.process == process)?;
        let is_last = steps.get(next).is_none_or(|next| next.process != process);
        (!is_last || launch_ns < step.host_end_ns).then_some(step.step)
    }

    /// A sampler is a process of its own with no rank and no ranges, so a reading goes by its GPU and that GPU's work.
    pub(crate) fn has_reading(&self, device: Option<Id<Device>>, time_ns: i64) -> bool {
        let (scope, filter) = (self.scope(), &self.scope().filter);
        let (is_used, in_range) = self.working.get_or_init(|| {
            let mut is_used = vec![false; self.devices.len()];
            self.streams.with_ids().for_each(|(id, stream)| is_used[stream.device.index()] |= scope.has_stream(id));
            (is_used, scope.idle_windows())
        });
        filter.time_cut().touches((time_ns, time_ns))
            && (filter.rank.or(filter.device).is_none() || device.is_some_and(|device| is_used[device.index()]))
            && (!filter.has_instances() || in_range.contains(time_ns))
    }
}
