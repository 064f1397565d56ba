//! Which line of the user's code caused a call or a piece of GPU work.
//!
//! It comes from the call's stack; for a graph's node, from the stack of its capture; and in an imported trace,
//! from the Python frames that the profiler recorded as spans.

mod backward;
mod code_owner;
pub mod culprit;
mod source;

use gpuwhy_trace::format::{FrameKind, SpanKind};
use gpuwhy_trace::{Call, Frame, Id, Span, SpanDetail, Stack, Thread, Trace, Work};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::index::open_spans;
use crate::index::operators::Operators;
use backward::BackwardPasses;
pub use code_owner::{CodeOwner, bare_name, file_name, is_in_package, package_path};
pub use source::{Location, Source, Tally, short_function};

/// PyTorch runs the backward pass on threads of its own.
pub fn is_autograd(trace: &Trace, thread: &Thread) -> bool {
    trace.texts[thread.name].contains("pt_autograd")
}

#[derive(Clone, Copy)]
pub struct Origins<'s, 'a> {
    trace: &'a Trace,
    index: &'s OriginIndex,
}

/// The frames of a [`Source`].
type SourceFrames = (Id<Frame>, Option<Id<Frame>>);

/// A [`Source`] by ids, which are the same in every piece of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    Frames(SourceFrames),
    Span(Id<SpanDetail>),
}

/// What is worked out once for a trace.
pub(crate) struct OriginIndex {
    /// By frame.
    enclosing_ranges: Vec<CodeOwner>,
    /// By stack.
    sources: Vec<Option<SourceFrames>>,
    backward: BackwardPasses,
    /// Empty unless a recording has operators.
    described: Vec<Option<Id<Stack>>>,
    /// By call: the innermost Python frame that is not the framework's. Empty unless the trace has such spans.
    python_spans: Vec<Option<Id<Span>>>,
}

/// A frame as it is shown.
#[derive(Clone, Debug, Serialize)]
pub struct StackFrame<'a> {
    /// `python` or `native`; for what was open at a graph's capture, `range` or `operator`.
    pub kind: &'static str,
    /// The short function, or else `module+0x1234`.
    pub name: String,
    #[serde(flatten)]
    pub location: Location<'a>,
    pub module: Option<&'a str>,
    pub owner: CodeOwner,
}

/// Of a Python stack that is given as files and lines, innermost first.
pub fn python_source<'a>(frames: impl Iterator<Item = (&'a str, u32)> + Clone) -> Option<Source<'a>> {
    let innermost = |least: CodeOwner| {
        let (file, line) = frames.clone().find(|(file, _)| code_owner::of_python(file) >= least)?;
        Some(Location { file: Some(file), line: Some(line), function: None })
    };
    let via = innermost(CodeOwner::Package)?;
    let at = innermost(CodeOwner::User).unwrap_or(via);
    Some(Source { at, via: (via != at).then_some(via) })
}

/// The user's Python frames among a trace's spans.
pub(crate) fn user_span<'a>(trace: &'a Trace, detail: &SpanDetail) -> Option<Location<'a>> {
    let location = Location::of_span(&trace.texts[detail.name]).filter(|_| detail.kind == SpanKind::PythonFrame)?;
    (code_owner::of_python(location.file?) > CodeOwner::Platform).then_some(location)
}

pub fn frame_name(trace: &Trace, frame: &Frame) -> String {
    match (trace.texts.get(frame.function), frame.kind) {
        (Some(function), FrameKind::Native) => short_function(function),
        (Some(function), _) => function.to_owned(),
        (None, _) => format!("{}+{:#x}", code_owner::file_name(&trace.texts[frame.module]), frame.address.unwrap_or(0)),
    }
}

/// By call. One of a backward pass gets the frame in which its forward operator ran or, with none, the frame that waits
/// for the pass.
fn python_spans(trace: &Trace, operators: Operators) -> Vec<Option<Id<Span>>> {
    let is_user = |detail: &SpanDetail| user_span(trace, detail).is_some();
    let mut spans = open_spans::innermost_at(trace, is_user, trace.calls.iter().map(open_spans::moment));
    let (mut waiters, mut moments) = (FxHashMap::default(), Vec::new());
    for (id, call) in trace.calls.with_ids().filter(|(call, _)| spans[call.index()].is_none()) {
        if let Some(forward) = operators.forward_of(id).map(|span| &trace.spans[span]) {
            waiters.insert(call.thread, forward.thread);
            moments.push(((forward.thread, forward.start_ns, forward.duration_ns), id));
        } else if let Some(&waiter) = waiters.get(&call.thread) {
            moments.push(((waiter, call.start_ns, call.duration_ns), id));
        }
    }
    moments.sort_unstable_by_key(|((_, start_ns, _), _)| *start_ns);
    let frames = open_spans::innermost_at(trace, is_user, moments.iter().map(|(moment, _)| *moment));
    frames.into_iter().zip(moments).for_each(|(frame, (_, call))| spans[call.index()] = frame);
    spans
}

/// By call: the stack of its forward operator's first call, or else that of the described call which it repeats.
fn described_stacks(
    trace: &Trace,
    operators: Operators,
    has_source: impl Fn(Id<Stack>) -> bool,
) -> Vec<Option<Id<Stack>>> {
    let own = |call: Id<Call>| trace.call_details[trace.calls[call].detail].stack.filter(|&stack| has_source(stack));
    let mut of_operators = FxHashMap::default();
    let described = trace.calls.with_ids().map(|(call, _)| call).filter(|&call| operators.likeness(call).is_none());
    let mut stacks = vec![None; trace.calls.len()];
    for call in described {
        stacks[call.index()] = operators.forward_of(call).and_then(|span| of_operators.get(&span).copied());
        for (stack, span) in own(call).into_iter().flat_map(|stack| operators.around(call).map(move |it| (stack, it))) {
            of_operators.entry(span).or_insert(stack);
        }
    }
    for (call, likeness) in trace.calls.with_ids().filter_map(|(call, _)| Some((call, operators.likeness(call)?))) {
        stacks[call.index()] =
            stacks[likeness.described.index()].or(own(likeness.described).filter(|_| own(call).is_none()));
    }
    stacks
}

impl OriginIndex {
    pub(crate) fn new<'s>(trace: &'s Trace, operators: impl Fn() -> Operators<'s, 's>) -> Self {
        let mut known = FxHashMap::default();
        let owner = |frame: &Frame| {
            let [function, file, module] = [frame.function, frame.file, frame.module].map(|text| &trace.texts[text]);
            let key = (frame.kind, frame.function, frame.file, frame.module);
            *known.entry(key).or_insert_with(|| code_owner::of(frame.kind, function, file, module))
        };
        let is_user = |detail: &SpanDetail| user_span(trace, detail).is_some();
        let mut index = OriginIndex {
            enclosing_ranges: trace.frames.iter().map(owner).collect(),
            sources: Vec::new(),
            backward: BackwardPasses::new(trace),
            described: Vec::new(),
            python_spans: match trace.span_details.iter().any(is_user) {
                true => python_spans(trace, operators()),
                false => Vec::new(),
            },
        };
        index.sources = trace.stacks.iter().map(|&stack| index.of(trace).source_frames(stack)).collect();
        if index.sources.iter().any(Option::is_some) && super::operators::any(trace) {
            index.described = described_stacks(trace, operators(), |stack| index.sources[stack.index()].is_some());
        }
        index
    }

    pub(crate) fn of<'a>(&self, trace: &'a Trace) -> Origins<'_, 'a> {
        Origins { trace, index: self }
    }
}

impl<'a> Origins<'_, 'a> {
    /// Whether anything in the trace can have a source.
    pub fn any(&self) -> bool {
        !self.index.python_spans.is_empty() || self.index.sources.iter().any(Option::is_some)
    }

    /// Innermost first.
    fn owned_frames(&self, innermost: Option<Id<Frame>>) -> impl Iterator<Item = (&'a Frame, CodeOwner)> + Clone {
        let frames = &self.trace.frames;
        std::iter::successors(innermost, |&id| frames[id].parent)
            .map(|id| (&frames[id], self.index.enclosing_ranges[id.index()]))
    }

    fn frames_of_owner(
        &self,
        innermost: Option<Id<Frame>>,
        least: CodeOwner,
    ) -> impl Iterator<Item = Id<Frame>> + Clone {
        let outwards = std::iter::successors(innermost, |&id| self.trace.frames[id].parent);
        outwards.filter(move |id| self.index.enclosing_ranges[id.index()] >= least)
    }

    /// The innermost of the user's native frames. One with a line is surer to be theirs.
    fn native_frame(&self, innermost: Option<Id<Frame>>) -> Option<Id<Frame>> {
        let (trace, frames) = (self.trace, &self.trace.frames);
        let wrapper = trace.callers(innermost).find_map(|callee| {
            let names = [&frames[callee.parent?], callee].map(|frame| &trace.texts[frame.function]);
            callee.parent.filter(|_| code_owner::is_kernel_wrapper(names[0], names[1]))
        });
        let mut users = self.frames_of_owner(innermost, CodeOwner::User).filter(|&id| Some(id) != wrapper);
        users.clone().find(|&id| frames[id].line.is_some()).or_else(|| users.next())
    }

    fn source_frames(&self, stack: Stack) -> Option<SourceFrames> {
        let python = |least: CodeOwner| self.frames_of_owner(stack.python, least).next();
        // Under Python, a function with no line is more likely some library's than the user's extension.
        let is_sure = |&frame: &Id<Frame>| stack.python.is_none() || self.trace.frames[frame].line.is_some();
        let innermost = self.native_frame(stack.native).filter(is_sure).or_else(|| python(CodeOwner::Package));
        let at = python(CodeOwner::User).or(innermost)?;
        Some((at, innermost.filter(|&via| via != at)))
    }

    pub fn of_stack(&self, stack: Option<Id<Stack>>) -> Option<Source<'a>> {
        self.index.sources[stack?.index()].map(|frames| self.source(frames))
    }

    pub fn of_frames(&self, stack: Stack) -> Option<Source<'a>> {
        self.source_frames(stack).map(|frames| self.source(frames))
    }

    fn source(&self, (at, via): SourceFrames) -> Source<'a> {
        let location = |frame| Location::of(self.trace, &self.trace.frames[frame]);
        Source { at: location(at), via: via.map(location) }
    }

    /// A call of PyTorch's backward pass gets the Python frames of the thread that waits for it.
    pub fn stack_of_call(&self, id: Id<Call>) -> Stack {
        let trace = self.trace;
        let own = trace.call_details[trace.calls[id].detail].stack.map(|stack| trace.stacks[stack]).unwrap_or_default();
        Stack { python: own.python.or_else(|| trace.stacks[self.index.backward.started_by(trace, id)?].python), ..own }
    }

    fn origin_of_stack(&self, stack: Option<Id<Stack>>) -> Option<Origin> {
        self.index.sources[stack?.index()].map(Origin::Frames)
    }

    pub fn origin_of_call(&self, id: Id<Call>) -> Option<Origin> {
        let trace = self.trace;
        self.origin_of_stack(self.index.described.get(id.index()).copied().flatten())
            .or_else(|| self.origin_of_stack(trace.call_details[trace.calls[id].detail].stack))
            .or_else(|| self.origin_of_stack(self.index.backward.started_by(trace, id)))
            .or_else(|| Some(Origin::Span(trace.spans[(*self.index.python_spans.get(id.index())?)?].detail)))
    }

    pub fn of_origin(&self, origin: Option<Origin>) -> Option<Source<'a>> {
        Some(match origin? {
            Origin::Frames(frames) => self.source(frames),
            Origin::Span(detail) => Source { at: user_span(self.trace, &self.trace.span_details[detail])?, via: None },
        })
    }

    pub fn of_call(&self, id: Id<Call>) -> Option<Source<'a>> {
        self.of_origin(self.origin_of_call(id))
    }

    pub fn of_span(&self, span: Option<Id<Span>>) -> Option<Source<'a>> {
        self.of_origin(Some(Origin::Span(self.trace.spans[span?].detail)))
    }

    /// For events that are no calls, in order of time.
    pub fn at_moments(&self, moments: impl Iterator<Item = (Id<Thread>, i64, i64)>) -> Vec<Option<Source<'a>>> {
        let spans = open_spans::innermost_at(self.trace, |detail| user_span(self.trace, detail).is_some(), moments);
        spans.into_iter().map(|span| self.of_span(span)).collect()
    }

    /// A graph's node comes from where it was captured, and not from where the graph was launched.
    pub fn origin_of_work(&self, work: &Work) -> Option<Origin> {
        match self.trace.capture_of(work).and_then(|capture| capture.stack) {
            stack @ Some(_) => self.origin_of_stack(stack),
            None => self.origin_of_call(work.call?),
        }
    }

    pub fn of_work(&self, work: &Work) -> Option<Source<'a>> {
        self.of_origin(self.origin_of_work(work))
    }

    pub fn stack_of_work(&self, work: &Work) -> Stack {
        let captured = self.trace.capture_of(work).and_then(|capture| Some(self.trace.stacks[capture.stack?]));
        captured.or_else(|| Some(self.stack_of_call(work.call?))).unwrap_or_default()
    }

    /// Outermost first.
    pub fn frames(&self, stack: Stack) -> Vec<StackFrame<'a>> {
        let trace = self.trace;
        let shown = |(frame, owner): (&Frame, CodeOwner)| StackFrame {
            kind: frame.kind.as_str(),
            name: frame_name(trace, frame),
            location: Location::of(trace, frame),
            module: trace.texts.get(frame.module),
            owner,
        };
        let mut frames: Vec<_> =
            self.owned_frames(stack.native).chain(self.owned_frames(stack.python)).map(shown).collect();
        frames.reverse();
        frames
    }
}

/// The ranges, or the operators, that were open when a graph's node was captured. Innermost first.
pub fn captured_in<'a>(trace: &'a Trace, work: &Work, kind: FrameKind) -> impl Iterator<Item = &'a str> + use<'a> {
    let spans = trace.callers(trace.capture_of(work).and_then(|capture| capture.spans));
    spans.filter(move |frame| frame.kind == kind).map(|frame| &trace.texts[frame.function])
}
