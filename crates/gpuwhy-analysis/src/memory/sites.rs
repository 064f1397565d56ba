//! Where each block was allocated, and in which part of a training step.

use gpuwhy_trace::format::{CallClass, FrameKind, SpanKind};
use gpuwhy_trace::{Allocation, Call, Frame, Id, Span, SpanDetail, Stack, Thread, Trace};
use rustc_hash::FxHashMap;

use super::history::History;
use crate::base::labels::span_name;
use crate::index::open_spans::innermost_at;
use crate::index::operators::{Module, Phase};
use crate::index::origins::{Location, Source};
use crate::index::scope::{Scope, range_name};
use crate::names::Family;

/// They only make room for the result of the operator around them.
const ALLOCATING_OPERATORS: [&str; 5] =
    ["aten::empty", "aten::new_empty", "aten::resize_", "aten::zeros", "aten::clone"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Activity {
    #[default]
    Other,
    Forward,
    /// A model is built, loaded or moved.
    SetUp,
    Backward,
    Optimizer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    #[default]
    Other,
    Softmax,
    /// Of a batch of matrices, as far as is known.
    Product,
    Cast,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Site<'a> {
    pub source: Option<Source<'a>>,
    pub operator: Option<&'a str>,
    pub range: Option<&'a str>,
    pub module: Option<Module>,
    pub activity: Activity,
    pub operation: Operation,
    pub stack: Option<Id<Stack>>,
}

pub(super) struct Sites<'a> {
    all: Vec<Site<'a>>,
    of_blocks: Vec<u32>,
}

impl<'a> Site<'a> {
    /// The innermost function outside the framework.
    pub fn function(&self) -> Option<Location<'a>> {
        self.source.map(|source| Location { line: None, ..source.via.unwrap_or(source.at) })
    }
}

pub(super) fn calls_module(trace: &Trace, frame: &Frame) -> bool {
    frame.kind == FrameKind::Python && trace.texts[frame.function].ends_with("_call_impl")
}

fn activity_of_frame(file: &str, function: &str) -> Activity {
    let function = function.rsplit('.').next().unwrap_or(function);
    let is_in = |folder| file.contains(folder);
    match function {
        _ if is_in("torch/optim/") => Activity::Optimizer,
        "backward" | "_engine_run_backward" | "grad" | "recompute_fn" if is_in("torch/") => Activity::Backward,
        "_apply" | "__init__" | "load_state_dict" if is_in("torch/nn/") => Activity::SetUp,
        "from_pretrained" => Activity::SetUp,
        _ if function.ends_with("_call_impl") => Activity::Forward,
        _ => Activity::Other,
    }
}

fn activity_of_span(trace: &Trace, detail: &SpanDetail) -> Activity {
    let name = &trace.texts[detail.name];
    match detail.kind {
        SpanKind::Range if name.starts_with("Optimizer.step") => Activity::Optimizer,
        SpanKind::PythonFrame if name.contains("torch/nn/") && name.ends_with(": _apply") => Activity::SetUp,
        _ => Activity::Other,
    }
}

/// What a stack says by itself.
fn of_stack<'a>(scope: &Scope<'a>, stack: Id<Stack>) -> Site<'a> {
    let trace = scope.trace;
    let frames =
        || trace.callers(trace.stacks[stack].python).map(|it| (&trace.texts[it.file], &trace.texts[it.function]));
    let activity = frames().map(|(file, function)| activity_of_frame(file, function)).max().unwrap_or_default();
    // A library's own modules make their parameters themselves, in constructors that call each other.
    let is_built = frames().filter(|(_, function)| function.ends_with("__init__")).count() > 1;
    Site {
        source: scope.indexes.origins().of_stack(Some(stack)),
        activity: if activity == Activity::Other && is_built { Activity::SetUp } else { activity },
        operation: if frames().next().is_some_and(|it| it.1 == "softmax") {
            Operation::Softmax
        } else {
            Operation::Other
        },
        stack: Some(stack),
        ..Site::default()
    }
}

fn operation_of(operator: &str) -> Operation {
    match operator.trim_start_matches("aten::").trim_start_matches('_') {
        "softmax" | "safe_softmax" => Operation::Softmax,
        "bmm" | "baddbmm" => Operation::Product,
        "to_copy" | "to" => Operation::Cast,
        _ => Operation::Other,
    }
}

/// For each moment: the next launch of its thread, whose kernel will fill the block.
fn next_launches(trace: &Trace, moments: &[(Id<Thread>, i64, i64)]) -> Vec<Option<Id<Call>>> {
    let is_launch = |(_, call): &(Id<Call>, &Call)| trace.call_details[call.detail].class == CallClass::Launch;
    let mut calls = trace.calls.with_ids().rev().filter(is_launch).peekable();
    let mut next = vec![None; trace.threads.len()];
    let of_moment = |&(thread, time_ns, _): &(Id<Thread>, i64, i64)| {
        while let Some((id, call)) = calls.next_if(|(_, call)| call.start_ns >= time_ns) {
            next[call.thread.index()] = Some(id);
        }
        next[thread.index()]
    };
    let mut all = Vec::from_iter(moments.iter().rev().map(of_moment));
    all.reverse();
    all
}

/// An imported trace has its frames as spans. A backward operator gets those of its forward one.
fn sources<'a>(
    scope: &Scope<'a>,
    moments: &[(Id<Thread>, i64, i64)],
    open: &[Option<Id<Span>>],
) -> Vec<Option<Source<'a>>> {
    let (trace, operators) = (scope.trace, scope.indexes.operators());
    if !trace.span_details.iter().any(|detail| crate::index::origins::user_span(trace, detail).is_some()) {
        return Vec::new();
    }
    let forward = |at: usize| operators.forward_around(open[at]).map(|span| &trace.spans[span]);
    let mut order = Vec::from_iter(
        (0..moments.len()).map(|at| (forward(at).map_or(moments[at], |it| (it.thread, it.start_ns, 1)), at)),
    );
    order.sort_by_key(|((_, time_ns, _), _)| *time_ns);
    let mut sources = vec![None; moments.len()];
    let found = scope.indexes.origins().at_moments(order.iter().map(|(moment, _)| *moment));
    found.into_iter().zip(order).for_each(|(source, (_, at))| sources[at] = source);
    sources
}

impl<'a> Sites<'a> {
    pub fn new(scope: &Scope<'a>, history: &History) -> Self {
        let (trace, operators) = (scope.trace, scope.indexes.operators());
        let events = || (0..history.blocks.len()).map(|block| history.event(block));
        let thread = |event: &Allocation| event.thread.or(event.call.map(|call| trace.calls[call].thread));
        let moments = Vec::from_iter(events().filter_map(|event| Some((thread(event)?, event.time_ns, 0))));
        let open = operators.open_at(moments.iter().copied());
        let (sources, launches) = (sources(scope, &moments, &open), next_launches(trace, &moments));
        let marked = innermost_at(trace, |it| activity_of_span(trace, it) != Activity::Other, moments.iter().copied());
        let is_autograd = Vec::from_iter(trace.threads.iter().map(|it| crate::index::origins::is_autograd(trace, it)));
        // A snapshot has no threads, and there only the backward pass runs without Python's frames.
        let lacks_threads = trace.calls.is_empty() && trace.spans.is_empty() && events().any(|it| it.stack.is_some());

        let (mut sites, mut numbers) = (Sites { all: Vec::new(), of_blocks: Vec::new() }, FxHashMap::default());
        let (mut of_stacks, mut moment) = (FxHashMap::default(), 0..);
        for event in events() {
            let stack = event.stack.or_else(|| trace.call_details[trace.calls[event.call?].detail].stack);
            let mut site =
                stack.map_or(Site::default(), |it| *of_stacks.entry(it).or_insert_with(|| of_stack(scope, it)));
            if let Some((thread, at)) = thread(event).map(|thread| (thread, moment.next().unwrap_or(0))) {
                // Steps that were not described have their operators by their launches.
                let launch = launches[at].filter(|_| open[at].is_none() && !event.failed && history.is_pool());
                let carried = launch.filter(|&call| operators.likeness(call).is_some());
                let innermost = open[at].or_else(|| operators.innermost(carried?));
                let mut names = operators.operators_around(innermost).map(|span| span_name(trace, span));
                let first = names.clone().next();
                site.operator =
                    names.find(|name| !ALLOCATING_OPERATORS.iter().any(|it| name.starts_with(it))).or(first);
                let (module, phase) = operators.module_around(innermost);
                let is_backward =
                    phase != Phase::Forward || is_autograd[thread.index()] || (lacks_threads && stack.is_none());
                let by_operator = match is_backward {
                    true => Activity::Backward,
                    false => module.map_or(Activity::Other, |_| Activity::Forward),
                };
                let by_span =
                    marked[at].map(|span| activity_of_span(trace, &trace.span_details[trace.spans[span].detail]));
                let call = event.call.or(launch.filter(|_| is_backward));
                let kernel =
                    || scope.indexes.kernel_names().named(trace.call_details[trace.calls[launch?].detail].kernel);
                let by_kernel = kernel().map(|kernel| match kernel.family {
                    Family::Softmax if !kernel.short_name.to_lowercase().contains("log") => Operation::Softmax,
                    Family::Gemm => Operation::Product,
                    _ => Operation::Other,
                });
                let by_name = site.operator.map(operation_of).or(by_kernel).filter(|&it| it != Operation::Other);
                site = Site {
                    source: (call.and_then(|call| scope.indexes.origins().of_call(call)))
                        .or(site.source)
                        .or(sources.get(at).copied().flatten()),
                    range: event.call.and_then(|call| range_name(scope, call)),
                    module,
                    activity: site.activity.max(by_operator).max(by_span.unwrap_or_default()),
                    operation: by_name.unwrap_or(site.operation),
                    ..site
                };
            }
            let number = *numbers.entry(site).or_insert(sites.all.len() as u32);
            sites.all.extend((number as usize == sites.all.len()).then_some(site));
            sites.of_blocks.push(number);
        }
        sites
    }

    pub fn of(&self, block: usize) -> &Site<'a> {
        &self.all[self.of_blocks[block] as usize]
    }

    /// Equal for blocks of one site.
    pub fn number(&self, block: usize) -> u32 {
        self.of_blocks[block]
    }
}
