//! What part each call plays in a program, as far as its kernel, its stack and its thread show.

use gpuwhy_trace::format::{CallClass, Direction, WorkKind};
use gpuwhy_trace::{Call, Frame, Id, Span, Trace};

use super::launches::{GpuCall, Launches, Meaning, OfProcess, between};
use crate::base::intervals::Intervals;
use crate::index::host::{Host, Pass};
use crate::index::origins::{Location, Origins, Source};
use crate::index::scope::Scope;
use crate::names::Family;

/// A set of the constants below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles(u32);

pub const KERNEL: Roles = Roles(1);
/// A matrix multiply, a convolution or attention: what a layer is made of.
pub const MATRIX: Roles = Roles(1 << 1);
pub const REDUCTION: Roles = Roles(1 << 2);
/// What only the ends of a model have: a loss, or the choice of a token or a class.
pub const LOSS: Roles = Roles(1 << 3);
pub const CHOICE: Roles = Roles(1 << 4);
pub const LOOKUP: Roles = Roles(1 << 5);
pub const GRAPH: Roles = Roles(1 << 6);
/// A sync or a download.
pub const WAIT: Roles = Roles(1 << 7);
pub const FORWARD: Roles = Roles(1 << 8);
pub const BACKWARD: Roles = Roles(1 << 9);
pub const OPTIMIZER: Roles = Roles(1 << 10);
/// It has a stack, which is in no pass.
pub const OUTSIDE: Roles = Roles(1 << 11);
pub const VALIDATES: Roles = Roles(1 << 12);
pub const GENERATES: Roles = Roles(1 << 13);
pub const PER_TENSOR: Roles = Roles(1 << 14);

/// An upload, a copy within the GPU, or random numbers.
pub const INPUT: Roles = Roles(1 << 15);
/// A kernel that only copies or casts.
pub const COPY: Roles = Roles(1 << 16);
pub const DOWNLOAD: Roles = Roles(1 << 17);
pub const OF_STACKS: Roles = Roles(FORWARD.0 | BACKWARD.0 | OUTSIDE.0 | VALIDATES.0 | GENERATES.0 | PER_TENSOR.0);

impl std::ops::BitOr for Roles {
    type Output = Roles;

    fn bitor(self, other: Roles) -> Roles {
        Roles(self.0 | other.0)
    }
}

impl Roles {
    pub fn has_any(self, wanted: Roles) -> bool {
        self.0 & wanted.0 != 0
    }

    fn without(self, unwanted: Roles) -> Roles {
        Roles(self.0 & !unwanted.0)
    }

    pub fn only(self, wanted: Roles) -> Roles {
        Roles(self.0 & wanted.0)
    }

    /// Those that two thirds of them have.
    pub fn of_most(all: &[Roles]) -> Roles {
        let is_common = |role: &Roles| all.iter().filter(|one| one.has_any(*role)).count() * 3 >= all.len().max(1) * 2;
        (0..u32::BITS).map(|bit| Roles(1 << bit)).filter(is_common).fold(Roles(0), |all, role| all | role)
    }

    pub fn when(self, applies: bool) -> Roles {
        if applies { self } else { Roles(0) }
    }

    fn of_kernel(name: &str, family: Family) -> Roles {
        let lower = name.to_lowercase();
        let says = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
        KERNEL
            | MATRIX.when(matches!(family, Family::Gemm | Family::Convolution | Family::Attention))
            | REDUCTION.when(family == Family::Reduction || says(&["reduce", "sum", "norm", "max", "dot"]))
            | OPTIMIZER.when(family == Family::Optimizer && says(&["adam", "sgd", "lamb", "fusedopt", "pointwiseop"]))
            | COPY.when(says(&["copy"]))
            | INPUT.when(says(&["distribution_", "curand", "randperm"]))
            | LOSS.when(says(&["nll_loss", "cross_entropy", "mse_"]))
            | CHOICE.when(says(&["argmax", "multinomial", "sampling"]))
            | LOOKUP.when(family == Family::Embedding || says(&["indexselect", "vectorized_gather", "embedding"]))
    }
}

pub struct Cast<'s, 'a> {
    trace: &'a Trace,
    host: Host<'s, 'a>,
    origins: Origins<'s, 'a>,
    /// By token.
    tokens: Vec<Roles>,
    /// By thread.
    threads: Vec<Roles>,
    /// By [`GpuCall::place`]. Each level of loops asks for them again, and finding one takes a search.
    of_calls: Vec<Roles>,
    compiled_calls: Intervals,
    is_python: bool,
    pub closing_call: Option<Id<Call>>,
    /// The calls are of a piece that lacks the run's first step.
    pub begins_midway: bool,
}

impl<'s, 'a> Cast<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>, launches: &Launches, own: &OfProcess) -> Self {
        let (meanings, calls, ranges) = (&launches.meanings, &own.gpu_calls, &own.ranges);
        let (trace, host) = (scope.trace, scope.indexes.host());
        // By token: whether it occurs, and how many of its stacks are in an optimizer and how many not.
        let mut seen: Vec<Option<[u32; 2]>> = vec![None; meanings.len()];
        for call in calls {
            let counts = seen[call.token as usize].get_or_insert_default();
            if let Some(stack) = host.own_stack(call.id) {
                counts[usize::from(host.marks(stack).pass != Pass::Optimizer)] += 1;
            }
        }
        let of_token = |(meaning, seen): (&Meaning, Option<[u32; 2]>)| {
            let Some([in_optimizer, elsewhere]) = seen else { return Roles::default() };
            let is_kernel = meaning.kind == WorkKind::Kernel;
            let kernel = scope.indexes.kernel_names().named(meaning.kernel).filter(|_| is_kernel);
            kernel.map(|kernel| Roles::of_kernel(&trace.texts[meaning.kernel], kernel.family)).unwrap_or_default()
                | INPUT.when(meaning.kind == WorkKind::Copy && meaning.direction != Direction::DeviceToHost)
                | DOWNLOAD.when(meaning.direction == Direction::DeviceToHost)
                | GRAPH.when(meaning.class == CallClass::GraphLaunch)
                | WAIT.when(meaning.class.is_sync() || meaning.direction == Direction::DeviceToHost)
                | OPTIMIZER.when(is_kernel && in_optimizer > 0 && elsewhere == 0)
        };
        let named = |is_such: fn(&str) -> bool| {
            ranges.iter().filter(move |span| is_such(&trace.texts[trace.span_details[span.detail].name]))
        };
        let threads = Vec::from_iter(trace.threads.with_ids().map(|(id, _)| BACKWARD.when(host.is_autograd(id))));
        // An optimizer may be handed a closure that runs the model.
        let after_closure = |span: &&Span| {
            let is_backward = |call: &&GpuCall| threads[trace.calls[call.id].thread.index()] == BACKWARD;
            let last = between(calls, span.start_ns, span.end_ns()).iter().rfind(is_backward);
            (last.map_or(span.start_ns, |call| call.end_ns), span.end_ns())
        };
        // torch.profiler puts a range around an optimizer's step.
        let optimizer_steps: Intervals = named(|name| name.starts_with("Optimizer.step")).map(after_closure).collect();
        let mut cast = Cast {
            trace,
            host,
            is_python: trace.stacks.iter().any(|stack| stack.python.is_some()),
            origins: scope.indexes.origins(),
            tokens: meanings.iter().zip(seen).map(of_token).collect(),
            threads,
            of_calls: Vec::new(),
            closing_call: launches.closing_call,
            begins_midway: scope.share.start > i64::MIN,
            compiled_calls: named(super::marked::is_compiled_call).map(|it| (it.start_ns, it.end_ns())).collect(),
        };
        let roles = |call: &GpuCall| cast.by_itself(call) | OPTIMIZER.when(optimizer_steps.contains(call.start_ns));
        cast.of_calls = calls.iter().map(roles).collect();
        cast.take_slices_for_reads(calls);
        cast
    }

    /// A slice that is copied within the GPU only to be downloaded is no input.
    fn take_slices_for_reads(&mut self, calls: &[GpuCall]) {
        let trace = self.trace;
        let bytes = |call: &GpuCall, direction| {
            call.detail.map(|work| &trace.details[work]).filter(|work| work.direction == direction)?.bytes
        };
        for pair in calls.windows(2).filter(|pair| self.tokens[pair[1].token as usize].has_any(DOWNLOAD)) {
            let slice = bytes(&pair[0], Direction::DeviceToDevice);
            if slice.is_some() && slice == bytes(&pair[1], Direction::DeviceToHost) {
                let roles = &mut self.of_calls[pair[0].place as usize];
                *roles = roles.without(INPUT);
            }
        }
    }

    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    pub fn of(&self, call: &GpuCall) -> Roles {
        self.of_calls[call.place as usize]
    }

    fn by_itself(&self, call: &GpuCall) -> Roles {
        let of_thread = self.threads[self.trace.calls[call.id].thread.index()];
        let of_stack = self.host.own_stack(call.id).filter(|_| of_thread != BACKWARD).map(|stack| {
            let marks = self.host.marks(stack);
            let pass = match marks.pass {
                // A library's own thread knows nothing of the passes of a Python program.
                Pass::None => OUTSIDE.when(stack.python.is_some() || !self.is_python),
                Pass::Forward => FORWARD,
                Pass::Backward => BACKWARD,
                Pass::PerTensor => PER_TENSOR,
                // An optimizer's closure runs all of a step, so only a kernel that is nowhere else counts as its own.
                Pass::Optimizer => OUTSIDE.when(!self.tokens[call.token as usize].has_any(OPTIMIZER)),
            };
            pass | VALIDATES.when(marks.validates) | GENERATES.when(marks.generates)
        });
        self.tokens[call.token as usize] | of_thread | of_stack.unwrap_or_default()
    }

    pub fn of_all<'c>(&self, calls: impl IntoIterator<Item = &'c GpuCall>) -> Roles {
        calls.into_iter().fold(Roles::default(), |all, call| all | self.of(call))
    }

    /// Whether one call of a compiled function makes both.
    pub fn are_compiled_together(&self, first: &GpuCall, last: &GpuCall) -> bool {
        self.compiled_calls.overlap_ns(first.start_ns, last.end_ns) == last.end_ns - first.start_ns
    }

    fn source(&self, call: &GpuCall) -> Option<Source<'a>> {
        self.origins.of_stack(self.trace.call_details[self.trace.calls[call.id].detail].stack)
    }

    /// The innermost line of the user's or of a package's.
    pub fn line(&self, call: &GpuCall) -> Option<Location<'a>> {
        self.source(call).map(|source| source.via.unwrap_or(source.at))
    }

    /// The line at which the outermost module calls the one that the call is in.
    pub fn submodule(&self, call: &GpuCall) -> Option<Option<Location<'a>>> {
        let (trace, stack) = (self.trace, self.host.own_stack(call.id)?);
        let mut frames = Vec::from_iter(trace.callers(stack.python));
        frames.reverse();
        let function = |frame: &Frame| &trace.texts[frame.function];
        let mut modules =
            frames.iter().enumerate().filter(|(_, frame)| function(frame).rsplit('.').next() == Some("_call_impl"));
        let caller = modules
            .nth(1)
            .and_then(|(at, _)| frames[..at].iter().rfind(|frame| !function(frame).ends_with("_call_impl")));
        Some(caller.map(|frame| Location::of(trace, frame)))
    }

    pub fn users_line(&self, call: &GpuCall) -> Option<Location<'a>> {
        Some(self.source(call)?.at)
    }
}
