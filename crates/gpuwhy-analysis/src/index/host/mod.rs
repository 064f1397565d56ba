//! What the host's threads were doing, from samples, from the stacks of calls, and from spans.

mod activity;
mod gaps;
mod input;

use std::mem::discriminant;

use gpuwhy_trace::format::{CallClass, InterpreterState, SpanKind, Text};
use gpuwhy_trace::{Call, CallDetail, CpuSample, Frame, GapSample, Id, Span, SpanDetail, Stack, Thread, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

pub use activity::{Activity, Compiler, Loader, Marks, Pass, says_validation, words};
pub use gaps::{Evidence, Gap, Portion};

use super::origins::Location;
use crate::base::thresholds::replay::BLOCKING_CALL_NS;

/// CUDA loads a kernel's module inside its first launch, which then blocks. Vulkan does that when a pipeline is made.
pub fn may_load_module(detail: &CallDetail, duration_ns: i64) -> bool {
    detail.class == CallClass::Launch && !detail.traits.is_vulkan && duration_ns >= BLOCKING_CALL_NS
}

/// A sample of either kind, with what it shows.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub time_ns: i64,
    pub period_ns: u32,
    pub stack: Stack,
    pub activity: Activity,
    /// For a wait on the interpreter's lock: the number and the stack of the thread that had it.
    pub holder: (Option<u64>, Option<Id<Frame>>),
}

#[derive(Clone, Default)]
struct OfThread {
    /// Each is in order of time.
    python: Vec<Sample>,
    native: Vec<Sample>,
    /// Python frames, and ranges that name an activity.
    spans: Vec<Id<Span>>,
}

/// A time in which a process compiled or saved, and made GPU calls for that.
#[derive(Clone, Copy)]
struct Episode {
    start_ns: i64,
    end_ns: i64,
    activity: Activity,
}

pub(crate) struct HostIndex {
    /// By frame.
    marks: Vec<Marks>,
    /// By span detail.
    span_activities: Vec<Activity>,
    threads: Vec<OfThread>,
    /// By process.
    episodes: Vec<Vec<Episode>>,
    /// By process: the thread that has most samples of Python.
    python_threads: Vec<Option<Id<Thread>>>,
    /// The kernels whose launches have had a stack, and never one of an episode.
    ordinary_kernels: FxHashSet<Text>,
}

#[derive(Clone, Copy)]
pub struct Host<'s, 'a> {
    trace: &'a Trace,
    index: &'s HostIndex,
}

fn marks_of_frames(trace: &Trace) -> Vec<Marks> {
    let (mut known, mut marks) = (FxHashMap::default(), Vec::<Marks>::with_capacity(trace.frames.len()));
    for frame in trace.frames.iter() {
        let [function, file, module] = [frame.function, frame.file, frame.module].map(|text| &trace.texts[text]);
        let key = (frame.kind, frame.function, frame.file, frame.module);
        let own = *known.entry(key).or_insert_with(|| Marks::of_frame(frame.kind, function, file, module));
        marks.push(frame.parent.map_or(own, |parent| marks[parent.index()].then(own)));
    }
    marks
}

fn activity_of_span(trace: &Trace, detail: &SpanDetail) -> Activity {
    let name = &trace.texts[detail.name];
    match (detail.kind, Location::of_span(name)) {
        (SpanKind::PythonFrame, Some(Location { file: Some(file), function: Some(function), .. })) => {
            Marks::of_frame(gpuwhy_trace::format::FrameKind::Python, function, file, "").activity
        }
        (SpanKind::PythonFrame | SpanKind::Range, _) => Activity::of_range(name),
        _ => Activity::Other,
    }
}

impl HostIndex {
    pub(crate) fn new(trace: &Trace) -> Self {
        let mut index = HostIndex {
            marks: marks_of_frames(trace),
            span_activities: trace.span_details.iter().map(|detail| activity_of_span(trace, detail)).collect(),
            threads: vec![OfThread::default(); trace.threads.len()],
            episodes: Vec::new(),
            python_threads: vec![None; trace.processes.len()],
            ordinary_kernels: FxHashSet::default(),
        };
        index.add_samples(trace);
        for (id, thread) in trace.threads.with_ids() {
            let samples = |thread: Option<Id<Thread>>| thread.map_or(0, |it| index.threads[it.index()].python.len());
            if samples(Some(id)) > samples(index.python_threads[thread.process.index()]) {
                index.python_threads[thread.process.index()] = Some(id);
            }
        }
        let is_wanted =
            |(detail, activity): (&SpanDetail, &Activity)| detail.kind == SpanKind::PythonFrame || activity.is_cause();
        let is_wanted: Vec<bool> = trace.span_details.iter().zip(&index.span_activities).map(is_wanted).collect();
        if is_wanted.contains(&true) {
            for (id, span) in trace.spans.with_ids().filter(|(_, span)| is_wanted[span.detail.index()]) {
                index.threads[span.thread.index()].spans.push(id);
            }
        }
        index.episodes = index.of(trace).episodes();
        let kernels = |has_own_calls: bool| -> FxHashSet<Text> {
            let is_such =
                |stack: Id<Stack>| index.of(trace).marks(trace.stacks[stack]).activity.has_own_calls() == has_own_calls;
            let launches = trace.call_details.iter().filter(|detail| !detail.kernel.is_empty());
            launches.filter(|detail| detail.stack.is_some_and(is_such)).map(|detail| detail.kernel).collect()
        };
        index.ordinary_kernels = &kernels(false) - &kernels(true);
        index
    }

    fn add_samples(&mut self, trace: &Trace) {
        let plain = |&sample: &CpuSample| GapSample {
            sample,
            state: InterpreterState::Unknown,
            holder_tid: None,
            holder_stack: None,
            is_asleep: false,
        };
        // The samples of the gaps know more than the steady ones, but have no native stacks beside those.
        let is_wanted =
            |gap: &GapSample| trace.gap_samples.is_empty() || trace.stacks[gap.sample.stack].python.is_none();
        for gap in trace.gap_samples.iter().copied().chain(trace.cpu_samples.iter().map(plain).filter(is_wanted)) {
            let (CpuSample { time_ns, thread, period_ns, .. }, stack) = (gap.sample, trace.stacks[gap.sample.stack]);
            let activity = match gap.state {
                InterpreterState::Collecting => Activity::GarbageCollection,
                InterpreterState::AwaitingLock => Activity::InterpreterLock,
                InterpreterState::Unknown => self.of(trace).marks(stack).activity,
            };
            let holder = (gap.holder_tid, gap.holder_stack.and_then(|stack| trace.stacks[stack].python));
            let OfThread { python, native, .. } = &mut self.threads[thread.index()];
            if stack.native.is_none() { python } else { native }.push(Sample {
                time_ns,
                period_ns,
                stack,
                activity,
                holder,
            });
        }
        self.threads.iter_mut().for_each(|thread| thread.native.sort_by_key(|sample| sample.time_ns));
    }

    pub(crate) fn of<'a>(&self, trace: &'a Trace) -> Host<'_, 'a> {
        Host { trace, index: self }
    }
}

impl<'s> Host<'s, '_> {
    pub fn marks(&self, stack: Stack) -> Marks {
        let of = |frame: Option<Id<Frame>>| frame.map(|frame| self.index.marks[frame.index()]).unwrap_or_default();
        of(stack.python).then(of(stack.native))
    }

    pub fn own_stack(&self, call: Id<Call>) -> Option<Stack> {
        Some(self.trace.stacks[self.trace.call_details[self.trace.calls[call].detail].stack?])
    }

    pub fn python_samples(&self, thread: Id<Thread>) -> &'s [Sample] {
        &self.index.threads[thread.index()].python
    }

    fn python_thread(&self, beside: Id<Thread>) -> Option<Id<Thread>> {
        self.index.python_threads[self.trace.threads[beside].process.index()]
    }

    /// Whether any call may be one of [`Self::purpose_of`].
    pub fn has_episodes(&self) -> bool {
        self.index.episodes.iter().any(|episodes| !episodes.is_empty())
    }

    /// The compilation or the checkpoint that a call was made for, if it was.
    pub fn purpose_of(&self, id: Id<Call>) -> Option<Activity> {
        let call = &self.trace.calls[id];
        let episodes = &self.index.episodes[self.trace.threads[call.thread].process.index()];
        let episode = episodes[..episodes.partition_point(|episode| episode.start_ns <= call.start_ns)].last()?;
        // Two episodes may follow each other so closely that no launch of the step between them has a stack.
        (!self.index.ordinary_kernels.contains(&self.trace.call_details[call.detail].kernel)).then_some(())?;
        let own = self.own_stack(id).filter(|stack| stack.python.is_some()).map(|stack| self.marks(stack).activity);
        (call.start_ns <= episode.end_ns).then_some(own.unwrap_or(episode.activity)).filter(|it| it.has_own_calls())
    }

    /// Few launches have a stack. But one that lies between two stacks of an activity belongs to that too.
    fn episodes(&self) -> Vec<Vec<Episode>> {
        let (trace, index) = (self.trace, self.index);
        let mut episodes = vec![Vec::<Episode>::new(); trace.processes.len()];
        for span in index.threads.iter().flat_map(|thread| &thread.spans).map(|&span| &trace.spans[span]) {
            let activity = index.span_activities[span.detail.index()];
            let episode = Episode { start_ns: span.start_ns, end_ns: span.end_ns(), activity };
            episodes[trace.threads[span.thread].process.index()].extend(activity.has_own_calls().then_some(episode));
        }
        if index.marks.iter().any(|marks| marks.activity.has_own_calls()) {
            // Another thread may go on with the program's steps meanwhile, which ends an episode.
            let mut is_open = vec![false; trace.processes.len()];
            for (id, call) in trace.calls.with_ids() {
                let Some(stack) = self.own_stack(id) else { continue };
                let (activity, process) = (self.marks(stack).activity, trace.threads[call.thread].process.index());
                if stack.python.is_none() && !activity.has_own_calls() && !self.runs_the_program(call.thread) {
                    continue;
                }
                let was_open = std::mem::replace(&mut is_open[process], activity.has_own_calls());
                match episodes[process]
                    .last_mut()
                    .filter(|last| was_open && discriminant(&last.activity) == discriminant(&activity))
                {
                    Some(last) => last.end_ns = call.end_ns(),
                    None if is_open[process] => {
                        episodes[process].push(Episode { start_ns: call.start_ns, end_ns: call.end_ns(), activity })
                    }
                    None => {}
                }
            }
        }
        for list in &mut episodes {
            list.sort_by_key(|episode| (episode.start_ns, -episode.end_ns));
            list.dedup_by(|inner, outer| inner.end_ns <= outer.end_ns);
        }
        episodes
    }

    /// A compiler's own threads have no Python stack, and say nothing about whether it has ended.
    fn runs_the_program(&self, thread: Id<Thread>) -> bool {
        super::enclosing_ranges::is_main(self.trace, thread) || self.is_autograd(thread)
    }

    pub fn is_autograd(&self, thread: Id<Thread>) -> bool {
        super::origins::is_autograd(self.trace, &self.trace.threads[thread])
    }
}
