//! The stack behind a call or a piece of work: the spans that were open around it, merged with its [`origins`].
//!
//! Millions of calls share a few thousand sets of open spans, so those are the nodes of one tree and a call holds a
//! node.

use std::borrow::Cow;

use gpuwhy_trace::format::{FrameKind, SpanKind};
use gpuwhy_trace::{Call, Id, SpanDetail, Stack, Trace, Work};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::index::origins::{self, CodeOwner, Origins, StackFrame};
use crate::index::scope::Scope;
use crate::timeline::{Events, Paint, Source, span_label};

/// Only a damaged trace has more spans open at once. The later ones are left out of its stacks.
const MAX_OPEN_SPANS: usize = 512;

/// A span that ends before a later one does is no parent of it, as among a server's requests. A stack has only the last few
/// of those. Times that were rounded can make a child outlast its parent by the slack.
const MOST_CROSSED: usize = 3;
const SLACK_NS: i64 = 1_000;

/// No span is open.
const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "FrameKind")]
pub enum Kind {
    Range,
    Operator,
    /// Of the user, or of a package that builds on the framework.
    Code,
    /// Of the framework, the language or the GPU's libraries.
    Library,
    /// A flame graph's leaf.
    Work,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, TS)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub label: Cow<'a, str>,
    pub paint: Paint,
    /// The whole path of its source file, or else of its module.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub path: Option<Cow<'a, str>>,
}

impl Frame<'_> {
    pub(super) fn into_owned(self) -> Frame<'static> {
        let (label, path) = (self.label.into_owned().into(), self.path.map(|path| path.into_owned().into()));
        Frame { kind: self.kind, label, paint: self.paint, path }
    }
}

/// Stands for a whole stack, and is cheap to compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trail {
    node: u32,
    code: Stack,
    captured_in: Option<Id<gpuwhy_trace::Frame>>,
}

pub struct Stacks<'a> {
    trace: &'a Trace,
    origins: Origins<'a, 'a>,
    frames: Vec<Frame<'a>>,
    /// The parent and the frame of each node after the root. A parent comes before its children.
    nodes: Vec<(u32, u32)>,
    of_call: Vec<u32>,
}

struct Open {
    end_ns: i64,
    frame: u32,
    /// The parent that it was last looked up under, and the node found.
    cached: Option<(u32, u32)>,
}

/// `ProfilerStep#12` and `ProfilerStep#13` are the same place in the program.
pub fn without_step_number(name: &str) -> &str {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    name.rsplit_once('#').filter(|(_, number)| is_number(number)).map_or(name, |(stem, _)| stem)
}

/// The kinds besides ranges that this trace's stacks can have.
pub fn optional_kinds(trace: &Trace) -> Vec<Kind> {
    let has_span = |kind| trace.span_details.iter().any(|detail| detail.kind == kind);
    let has_code = !trace.stacks.is_empty() || has_span(SpanKind::PythonFrame);
    let has_operators = has_span(SpanKind::Operator) || trace.frames.iter().any(|it| it.kind == FrameKind::Operator);
    let kinds = [(Kind::Operator, has_operators), (Kind::Code, has_code), (Kind::Library, has_code)];
    kinds.into_iter().filter_map(|(kind, is_there)| is_there.then_some(kind)).collect()
}

fn span_frame<'a>(events: &Events<'a>, id: Id<SpanDetail>) -> Option<Frame<'a>> {
    let (trace, detail) = (events.trace, &events.trace.span_details[id]);
    let kind = match detail.kind {
        SpanKind::Range | SpanKind::ProcessRange => Kind::Range,
        SpanKind::PythonFrame if origins::user_span(trace, detail).is_some() => Kind::Code,
        SpanKind::PythonFrame => Kind::Library,
        SpanKind::Operator => Kind::Operator,
        SpanKind::Mark | SpanKind::Overhead | SpanKind::Unknown => return None,
    };
    let label = without_step_number(span_label(trace, detail)).into();
    let path = (detail.kind == SpanKind::PythonFrame).then(|| trace.texts[detail.name].into());
    Some(Frame { kind, label, paint: events.paint(Source::Span, id.index()), path })
}

fn code_frame<'a>(frame: &StackFrame<'a>) -> Frame<'a> {
    let (kind, paint) = match frame.owner {
        CodeOwner::User | CodeOwner::Package => (Kind::Code, "code"),
        CodeOwner::Platform => (Kind::Library, "library"),
    };
    let label = match (frame.location.file.map(origins::file_name), frame.location.line) {
        (Some(file), Some(line)) => format!("{file}:{line} {}", frame.name),
        (Some(file), None) => format!("{file} {}", frame.name),
        (None, _) => frame.name.clone(),
    };
    Frame {
        kind,
        label: label.into(),
        paint: Paint::Named(paint),
        path: frame.location.file.or(frame.module).map(Cow::from),
    }
}

fn captured_frame<'a>(trace: &'a Trace, frame: &gpuwhy_trace::Frame) -> Frame<'a> {
    let (kind, paint) = match frame.kind {
        FrameKind::Operator => (Kind::Operator, "operator"),
        _ => (Kind::Range, "range-4"),
    };
    Frame {
        kind,
        label: without_step_number(&trace.texts[frame.function]).into(),
        paint: Paint::Named(paint),
        path: None,
    }
}

impl<'a> Stacks<'a> {
    /// A stack starts with the process's ranges, then those of the thread that waits for the caller.
    pub fn new(scope: &'a Scope<'a>, events: &Events<'a>) -> Self {
        let (trace, enclosing_ranges) = (scope.trace, scope.indexes.enclosing_ranges());
        let (mut frames, mut frame_numbers) = (Vec::new(), FxHashMap::default());
        let mut number = |frame: Frame<'a>| {
            *frame_numbers.entry(frame.clone()).or_insert_with(|| {
                frames.push(frame);
                frames.len() as u32 - 1
            })
        };
        let frame_of: Vec<_> =
            trace.span_details.with_ids().map(|(id, _)| span_frame(events, id).map(&mut number)).collect();

        let (mut nodes, mut node_numbers) = (Vec::new(), FxHashMap::default());
        let mut child = |parent: u32, frame: u32| {
            *node_numbers.entry((parent, frame)).or_insert_with(|| {
                nodes.push((parent, frame));
                nodes.len() as u32
            })
        };
        // One list for each thread, then one for each process.
        let mut open: Vec<Vec<Open>> = (0..trace.threads.len() + trace.processes.len()).map(|_| Vec::new()).collect();
        let process_list = |thread| trace.threads.len() + trace.threads[thread].process.index();
        let mut coming = trace.spans.iter().peekable();
        let stack = |(id, call): (Id<Call>, &Call)| {
            // With times in whole microseconds, a call of no length may start just as its span ends.
            let now_ns = call.start_ns - i64::from(call.duration_ns == 0);
            while let Some(span) = coming.next_if(|span| span.start_ns <= call.start_ns) {
                let Some(frame) = frame_of[span.detail.index()].filter(|_| span.end_ns() >= call.start_ns) else {
                    continue;
                };
                let is_shared = trace.span_details[span.detail].kind == SpanKind::ProcessRange;
                let list = &mut open[if is_shared { process_list(span.thread) } else { span.thread.index() }];
                list.retain(|open| open.end_ns > span.start_ns);
                let is_crossed = |open: &Open| open.end_ns + SLACK_NS < span.end_ns();
                let surplus = list.iter().filter(|open| is_crossed(open)).count().saturating_sub(MOST_CROSSED);
                list.extract_if(.., |open| is_crossed(open)).take(surplus).for_each(drop);
                if list.len() < MAX_OPEN_SPANS {
                    list.push(Open { end_ns: span.end_ns(), frame, cached: None });
                }
            }
            let lists = [
                Some(process_list(call.thread)),
                enclosing_ranges.waiter(id).map(Id::index),
                Some(call.thread.index()),
            ];
            let mut node = ROOT;
            for list in lists.into_iter().flatten() {
                open[list].retain(|open| open.end_ns >= call.start_ns);
                for open in open[list].iter_mut().filter(|open| open.end_ns > now_ns) {
                    let known = open.cached.filter(|&(parent, _)| parent == node);
                    node = open.cached.insert(known.unwrap_or_else(|| (node, child(node, open.frame)))).1;
                }
            }
            node
        };
        let of_call = trace.calls.with_ids().map(stack).collect();
        Stacks { trace, origins: scope.indexes.origins(), frames, nodes, of_call }
    }

    pub fn of_call(&self, call: Id<Call>) -> Trail {
        Trail { node: self.of_call[call.index()], code: self.origins.stack_of_call(call), captured_in: None }
    }

    /// A graph's node has the spans of its launch, and then the spans and the code of its capture.
    #[inline]
    pub fn of_work(&self, work: &Work) -> Trail {
        Trail {
            node: work.call.map_or(ROOT, |call| self.of_call[call.index()]),
            code: self.origins.stack_of_work(work),
            captured_in: self.trace.capture_of(work).and_then(|capture| capture.spans),
        }
    }

    /// The outermost first. Nothing records how spans and code interleave, but Python calls operators and they call
    /// native code.
    pub fn frames(&self, Trail { mut node, code, captured_in }: Trail) -> Vec<Frame<'a>> {
        let (trace, origins) = (self.trace, self.origins);
        let mut frames: Vec<_> = trace.callers(captured_in).map(|frame| captured_frame(trace, frame)).collect();
        while node != ROOT {
            let (parent, frame) = self.nodes[node as usize - 1];
            frames.push(self.frames[frame as usize].clone());
            node = parent;
        }
        frames.reverse();
        let first_operator = frames.iter().position(|frame| frame.kind == Kind::Operator).unwrap_or(frames.len());
        let [python, native] =
            [Stack { native: None, ..code }, Stack { python: None, ..code }].map(|it| origins.frames(it));
        frames.splice(first_operator..first_operator, python.iter().map(code_frame));
        frames.extend(native.iter().map(code_frame));
        frames
    }
}
