//! Which of a framework's operators and modules made each call.
//!
//! A backward pass runs outside the modules. But each of its nodes has the sequence number of the forward operator that
//! made it, and so belongs where that did.

mod carried;
mod graph_captures;
mod modules;
mod repeats;
mod xla;

use gpuwhy_trace::format::{FrameKind, SpanKind, Text};
use gpuwhy_trace::{Call, Id, Process, Span, SpanDetail, Thread, Trace, Work};
use rustc_hash::FxHashMap;

use crate::base::labels::span_name;
use crate::index::open_spans::{innermost_at, moment};
use crate::index::origins;
pub use carried::{Likeness, described_times};
use graph_captures::GraphCaptures;
pub use modules::Module;
use modules::{Excerpt, Modules};
pub use xla::PROGRAM as XLA_PROGRAM;
use xla::XlaNames;

const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";
const MODULE: &str = "nn.Module: ";

pub fn is_operator(detail: &SpanDetail) -> bool {
    detail.kind == SpanKind::Operator
}

/// Whether it is an operator that has its inputs' shapes.
pub fn is_described(trace: &Trace, span: &Span) -> bool {
    is_operator(&trace.span_details[span.detail]) && trace.texts[span.args].contains("\"Input ")
}

/// Whether the trace records operators at all.
pub fn any(trace: &Trace) -> bool {
    trace.span_details.iter().any(is_operator)
}

/// `Linear_3`, for the span of that module's call.
pub fn module_name<'a>(trace: &'a Trace, detail: &SpanDetail) -> Option<&'a str> {
    trace.texts[detail.name].strip_prefix(MODULE).filter(|_| detail.kind == SpanKind::PythonFrame)
}

/// `Linear` for `Linear_3`.
pub fn class_of(instance: &str) -> &str {
    instance.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(instance, |(class, _)| class)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    None,
    Operator,
    BackwardNode,
    Module,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Forward,
    Backward,
    /// A forward pass that is run again for the backward pass, as activation checkpointing does.
    Recomputed,
}

#[derive(Default)]
pub(crate) struct OperatorIndex {
    /// By span detail.
    roles: Vec<Role>,
    /// By call, and by span: the innermost operator or module around it. Empty if the trace has none.
    of_calls: Vec<Option<Id<Span>>>,
    of_spans: Vec<Option<Id<Span>>>,
    /// By node of a backward pass.
    forward: FxHashMap<Id<Span>, Id<Span>>,
    modules: Modules,
    /// By the name of its spans.
    module_of_name: FxHashMap<Text, Module>,
    xla: XlaNames,
    captures: GraphCaptures,
    /// By call, where only some steps were described.
    likenesses: Vec<Option<Likeness>>,
}

#[derive(Clone, Copy)]
pub struct Operators<'s, 'a> {
    trace: &'a Trace,
    index: &'s OperatorIndex,
}

/// Whether `MulBackward0` may be the node of `aten::mul_`.
fn may_be_node_of(node: &str, operator: &str) -> bool {
    let letters = |name: &str| name.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_lowercase();
    letters(node).contains(&letters(operator.rsplit("::").next().unwrap_or(operator)))
}

impl OperatorIndex {
    pub(crate) fn new(trace: &Trace) -> Self {
        let role = |detail: &SpanDetail| match is_operator(detail) {
            true if trace.texts[detail.name].starts_with(BACKWARD_NODE) => Role::BackwardNode,
            true => Role::Operator,
            false => module_name(trace, detail).map_or(Role::None, |_| Role::Module),
        };
        let mut index = OperatorIndex { roles: trace.span_details.iter().map(role).collect(), ..Self::default() };
        if index.roles.iter().any(|&role| role != Role::None) {
            index.of_calls = innermost_at(trace, |it| role(it) != Role::None, trace.calls.iter().map(moment));
            index.link_spans(trace);
            index.captures = GraphCaptures::new(trace, &index.of_calls);
            // A backward node holds several operators, and only the first of PyTorch's own is one piece of arithmetic.
            let is_pytorchs = |&span: &Id<Span>| span_name(trace, span).starts_with("aten::");
            index.likenesses = carried::carry(trace, |call| index.of(trace).around(call).filter(is_pytorchs).last());
            for (call, likeness) in index.likenesses.iter_mut().enumerate() {
                likeness.take_if(|_| index.of_calls[call].is_some());
                likeness.inspect(|it| index.of_calls[call] = index.of_calls[it.described.index()]);
            }
        }
        index.xla = XlaNames::new(trace, &mut index.modules);
        index
    }

    fn link_spans(&mut self, trace: &Trace) {
        self.of_spans = vec![None; trace.spans.len()];
        // With each open span, the innermost module that is open.
        let mut open: Vec<Vec<(Id<Span>, Option<Module>)>> = vec![Vec::new(); trace.threads.len()];
        // Each thread counts for itself. Operators that make no node repeat the number, so the last one made it.
        let mut latest: FxHashMap<(Id<Thread>, u32), Id<Span>> = FxHashMap::default();
        let mut counting: FxHashMap<Id<Process>, Vec<Id<Thread>>> = FxHashMap::default();
        for (id, span) in trace.spans.with_ids().filter(|(_, span)| self.roles[span.detail.index()] != Role::None) {
            let (stack, role) = (&mut open[span.thread.index()], self.roles[span.detail.index()]);
            while stack
                .pop_if(|(outer, _)| trace.spans[*outer].end_ns() < span.end_ns().max(span.start_ns + 1))
                .is_some()
            {}
            let (outer, caller) = stack.last().map_or((None, None), |&(outer, module)| (Some(outer), module));
            let (name, threads) =
                (trace.span_details[span.detail].name, counting.entry(trace.threads[span.thread].process));
            self.of_spans[id.index()] = outer;
            let module = module_name(trace, &trace.span_details[span.detail]).map(|instance| {
                let add = || self.modules.add(Excerpt::new(trace, name, instance), caller);
                *self.module_of_name.entry(name).or_insert_with(add)
            });
            stack.push((id, module.or(caller)));
            let is_its_body = |outer: Id<Span>| {
                self.roles[trace.spans[outer].detail.index()] == Role::BackwardNode
                    && trace.spans[outer].sequence == span.sequence
            };
            match (role, span.sequence.get()) {
                (Role::BackwardNode, Some(number)) => {
                    let makers =
                        threads.or_default().iter().filter_map(|&thread| latest.get(&(thread, number)).copied());
                    let fit = |&maker: &Id<Span>| (may_be_node_of(&trace.texts[name], span_name(trace, maker)), maker);
                    let maker = if makers.clone().nth(1).is_some() { makers.max_by_key(fit) } else { makers.max() };
                    self.forward.extend(maker.map(|maker| (id, maker)));
                }
                (Role::Operator, Some(number)) if !outer.is_some_and(is_its_body) => {
                    let threads = threads.or_default();
                    threads.extend((!threads.contains(&span.thread)).then_some(span.thread));
                    latest.insert((span.thread, number), id);
                }
                _ => {}
            }
        }
    }

    pub(crate) fn of<'a>(&self, trace: &'a Trace) -> Operators<'_, 'a> {
        Operators { trace, index: self }
    }
}

impl<'s, 'a> Operators<'s, 'a> {
    pub fn has_modules(&self) -> bool {
        !self.index.modules.is_empty()
    }

    pub fn modules(&self) -> impl Iterator<Item = Module> + use<> {
        self.index.modules.all()
    }

    pub fn has_xlas_names(&self) -> bool {
        !self.index.xla.is_empty()
    }

    /// The program of XLA that the work belongs to.
    pub fn xla_program(&self, work: &Work) -> Option<&'a str> {
        Some(self.index.xla.of(self.trace, work)?.program?.read(self.trace))
    }

    fn role(&self, span: Id<Span>) -> Role {
        self.index.roles[self.trace.spans[span].detail.index()]
    }

    fn outwards(self, innermost: Option<Id<Span>>) -> impl Iterator<Item = Id<Span>> + Clone + use<'s, 'a> {
        std::iter::successors(innermost, move |span| self.index.of_spans[span.index()])
    }

    fn around_call(self, call: Id<Call>) -> impl Iterator<Item = Id<Span>> + Clone + use<'s, 'a> {
        self.outwards(self.innermost(call))
    }

    /// The operators that were open when a call began, innermost first.
    pub fn around(self, call: Id<Call>) -> impl Iterator<Item = Id<Span>> + Clone + use<'s, 'a> {
        self.operators_around(self.innermost(call))
    }

    /// The innermost operator or module around a call. The methods that take such a span go outwards from it.
    pub fn innermost(self, call: Id<Call>) -> Option<Id<Span>> {
        *self.index.of_calls.get(call.index())?
    }

    /// The same for moments that are no calls, in order of time.
    pub fn open_at(self, moments: impl Iterator<Item = (Id<Thread>, i64, i64)>) -> Vec<Option<Id<Span>>> {
        innermost_at(self.trace, |it| is_operator(it) || module_name(self.trace, it).is_some(), moments)
    }

    pub fn operators_around(self, innermost: Option<Id<Span>>) -> impl Iterator<Item = Id<Span>> + Clone + use<'s, 'a> {
        self.outwards(innermost).filter(move |&span| self.role(span) != Role::Module)
    }

    /// The same, but for a call of a backward pass its forward operator and those around that.
    pub fn around_forward(self, call: Id<Call>) -> impl Iterator<Item = Id<Span>> + Clone + use<'s, 'a> {
        self.operators_around(self.forward_of(call).or(self.innermost(call)))
    }

    /// The call that launched the work or, for a graph whose capture is in the trace, the one that was captured.
    pub fn launch_of(&self, work: &Work) -> Option<Id<Call>> {
        self.index.captures.launch_of(self.trace, work).or(work.call)
    }

    /// For a call of a step that was not described itself.
    pub fn likeness(&self, call: Id<Call>) -> Option<Likeness> {
        *self.index.likenesses.get(call.index())?
    }

    /// The shapes of an operator around the call. They are empty where its step has others than the described one.
    pub fn arguments(&self, operator: Id<Span>, call: Id<Call>) -> Text {
        let holds = self.likeness(call).is_none_or(|likeness| likeness.has_same_shapes);
        if holds { self.trace.spans[operator].args } else { Text::EMPTY }
    }

    /// What these spans would be in the steps that were not described: each from its first launch to its last.
    pub fn repeated(self, spans: &[Id<Span>]) -> Vec<Span> {
        let (mut places, mut repeated) = (FxHashMap::default(), Vec::<Span>::new());
        for (likeness, call) in self.index.likenesses.iter().zip(self.trace.calls.iter()) {
            let Some(Likeness { described, run, .. }) = *likeness else { continue };
            let Some(like) = self.around_call(described).filter(|span| spans.binary_search(span).is_ok()).last() else {
                continue;
            };
            let place = *places.entry((like, run)).or_insert(repeated.len());
            repeated.extend((place == repeated.len()).then(|| Span {
                start_ns: call.start_ns,
                thread: call.thread,
                ..self.trace.spans[like]
            }));
            repeated[place].duration_ns = call.end_ns() - repeated[place].start_ns;
        }
        repeated
    }

    pub fn of_call(&self, call: Id<Call>) -> Option<&'a str> {
        Some(span_name(self.trace, self.around(call).next()?))
    }

    /// The operator that launched the work or, for a graph's node, the one in which it was captured.
    pub fn of_work(&self, work: &Work) -> Option<&'a str> {
        let xlas = || Some(self.index.xla.of(self.trace, work)?.operator?.read(self.trace));
        self.pytorchs_of_work(work).or_else(xlas)
    }

    pub fn pytorchs_of_work(&self, work: &Work) -> Option<&'a str> {
        origins::captured_in(self.trace, work, FrameKind::Operator)
            .next()
            .or_else(|| self.of_call(self.launch_of(work)?))
    }

    /// For a call of a backward pass, the forward operator whose gradient it computes.
    pub fn forward_of(&self, call: Id<Call>) -> Option<Id<Span>> {
        self.forward_around(self.innermost(call))
    }

    pub fn forward_around(&self, innermost: Option<Id<Span>>) -> Option<Id<Span>> {
        self.outwards(innermost).find_map(|span| self.index.forward.get(&span)).copied()
    }

    /// The spans of the modules or operators that `is_wanted` names, and the nodes of their backward passes.
    pub fn spans_named(self, is_wanted: impl Fn(&str) -> bool) -> Vec<Id<Span>> {
        let is_named = |detail: &SpanDetail| match module_name(self.trace, detail) {
            Some(instance) => is_wanted(instance) || is_wanted(class_of(instance)),
            None => is_operator(detail) && is_wanted(&self.trace.texts[detail.name]),
        };
        let is_named = Vec::from_iter(self.trace.span_details.iter().map(is_named));
        let is_such = |span: Id<Span>| is_named[self.trace.spans[span].detail.index()];
        let is_its_node = |span| self.outwards(self.index.forward.get(&span).copied()).any(is_such);
        let spans = self.trace.spans.with_ids().map(|(span, _)| span).take(if is_named.contains(&true) {
            usize::MAX
        } else {
            0
        });
        spans.filter(|&span| is_such(span) || (self.role(span) == Role::BackwardNode && is_its_node(span))).collect()
    }

    /// The class of the innermost module that the work was launched for.
    pub fn class_of_work(&self, work: &Work) -> Option<&'a str> {
        Some(self.class(self.module_of_work(work).0?))
    }

    pub fn module_of_work(&self, work: &Work) -> (Option<Module>, Phase) {
        match self.index.xla.of(self.trace, work) {
            Some(name) => (name.module, name.phase),
            None => self.launch_of(work).map_or((None, Phase::Forward), |call| self.module_of(call)),
        }
    }

    /// The innermost module that a call is made for.
    pub fn module_of(&self, call: Id<Call>) -> (Option<Module>, Phase) {
        self.module_around(self.innermost(call))
    }

    pub fn module_around(&self, innermost: Option<Id<Span>>) -> (Option<Module>, Phase) {
        let name =
            |span: Id<Span>| self.index.module_of_name[&self.trace.span_details[self.trace.spans[span].detail].name];
        let (mut around, is_module) = (self.outwards(innermost), |span: &Id<Span>| self.role(*span) == Role::Module);
        let is_node = |span: Id<Span>| self.role(span) == Role::BackwardNode;
        match around.find(|span| is_module(span) || is_node(*span)) {
            Some(node) if is_node(node) => {
                let forward = self.index.forward.get(&node).copied();
                (self.outwards(forward).find(is_module).map(name), Phase::Backward)
            }
            module => (module.map(name), if around.any(is_node) { Phase::Recomputed } else { Phase::Forward }),
        }
    }

    /// A module and its callers, innermost first.
    pub fn with_callers(self, module: Option<Module>) -> impl Iterator<Item = Module> + Clone + use<'s, 'a> {
        std::iter::successors(module, move |&module| self.index.modules.caller(module))
    }

    /// Such as `Linear_3`.
    pub fn instance(&self, module: Module) -> &'a str {
        self.index.modules.name(module).read(self.trace)
    }

    pub fn class(&self, module: Module) -> &'a str {
        class_of(self.instance(module))
    }
}
