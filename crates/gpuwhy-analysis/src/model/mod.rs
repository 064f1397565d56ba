//! The program as its author sees it: operators with their shapes, the modules around them, and the GPU's limits.
//!
//! [`Model::of`] gives each piece of GPU work to one call of one operator, so nothing counts twice.

mod arguments;
pub mod cost;
mod folded;
mod matrix;
pub mod modules;
pub mod operators;
pub mod regions;
pub mod roofline;
mod streaming;
pub mod trials;
pub mod utilization;

use gpuwhy_trace::format::{Text, WorkKind};
use gpuwhy_trace::{Id, Span, Work};
use rustc_hash::FxHashMap;

use crate::base::labels::span_name;
use crate::base::limiter::Limiter;
use crate::base::peaks::{Arithmetic, Peaks};
use crate::index::operators::{Module, Phase, is_described};
use crate::index::scope::Scope;
use crate::kernels::roofline::Roofline;
use crate::names::{DataType, Explanation, Family};
use arguments::Arguments;
use cost::Cost;

/// An operator with its shapes and types.
#[derive(Clone, Debug)]
pub struct Signature<'a> {
    pub operator: &'a str,
    pub family: Family,
    /// `None` where the trace lacks them.
    pub shapes: Option<Vec<Vec<u64>>>,
    pub cost: Cost,
    /// Only for matrix products, convolutions and attention.
    pub arithmetic: Option<Arithmetic>,
}

/// One call of an operator, or one kernel that is in none. In a [folded](folded) model it stands for `count` of those.
#[derive(Debug)]
pub struct Operation {
    /// An index into [`Model::signatures`].
    pub signature: usize,
    pub count: u64,
    pub gpu_ns: i64,
    pub module: Option<Module>,
    pub phase: Phase,
    pub peaks: Option<&'static Peaks>,
}

#[derive(Default)]
pub struct Model<'a> {
    pub signatures: Vec<Signature<'a>>,
    pub operations: Vec<Operation>,
    /// For each piece of the work that it was made from, an index into `operations`.
    of_work: Vec<Option<u32>>,
}

pub const UNKNOWN: &str = "unknown";

pub fn is_matrix(family: Family) -> bool {
    matches!(family, Family::Gemm | Family::Convolution | Family::Attention)
}

fn without_namespace(operator: &str) -> &str {
    operator.rsplit("::").next().unwrap_or(operator)
}

/// From counters where the trace has them, and else from shapes.
pub fn best_roofline(scope: &Scope) -> Roofline {
    let counted = crate::kernels::roofline::roofline(scope);
    if counted.can_be_drawn() || !has_shapes(scope) {
        counted
    } else {
        roofline::roofline(&Model::of(scope, scope.work()))
    }
}

/// `4×768, 768×3072 BF16`, or nothing.
pub fn shapes_in_words(arguments: &str) -> String {
    let Some(arguments) = Arguments::parse(arguments, None) else { return String::new() };
    let shapes = Vec::from_iter(arguments.shapes().iter().map(|sizes| sizes_in_words(sizes))).join(", ");
    arguments.data_type().map_or(shapes.clone(), |data_type| format!("{shapes} {}", data_type.label()))
}

pub fn sizes_in_words(sizes: &[u64]) -> String {
    Vec::from_iter(sizes.iter().map(u64::to_string)).join("×")
}

/// Whether any operator of the trace has its shapes.
pub fn has_shapes(scope: &Scope) -> bool {
    let trace = scope.trace;
    crate::index::operators::any(trace) && trace.spans.iter().any(|span| is_described(trace, span))
}

impl<'a> Signature<'a> {
    /// `kernel` is the longest that it launched.
    fn new(operator: &'a str, arguments: &str, kernel: Option<&Explanation>) -> Self {
        let (name, traits) = (without_namespace(operator), kernel.map(|kernel| &kernel.traits));
        let arguments = Arguments::parse(arguments, traits.and_then(|traits| traits.data_type));
        let is_pytorchs = operator.starts_with("aten::") || operator.starts_with("triton_");
        let (family, cost) = match (matrix::formula(name), streaming::family(name).filter(|_| is_pytorchs)) {
            (Some((family, formula)), _) => (family, arguments.as_ref().and_then(formula)),
            // Inductor writes matrix products too.
            (_, Some(_)) if kernel.is_some_and(|kernel| is_matrix(kernel.family)) => {
                (kernel.map_or(Family::Unknown, |it| it.family), None)
            }
            (_, Some(family)) => (family, arguments.as_ref().and_then(|it| streaming::cost(name, family, it))),
            _ => (kernel.map_or(Family::Unknown, |kernel| kernel.family), None),
        };
        let cost = cost.unwrap_or_else(|| Cost {
            data_type: arguments.as_ref().and_then(Arguments::data_type),
            ..Cost::default()
        });
        let has_tensor_cores = traits.is_some_and(|it| {
            it.data_type == Some(DataType::Tf32)
                || (it.tensor_cores == Some(true)
                    && !matches!(it.architecture, Some(crate::names::Architecture::Gfx(_))))
        });
        let arithmetic =
            cost.data_type.filter(|_| is_matrix(family)).and_then(|it| cost::arithmetic(it, has_tensor_cores));
        Signature { operator, family, shapes: arguments.map(|it| it.shapes()), cost, arithmetic }
    }
}

impl<'a> Model<'a> {
    /// Copies between the host and a GPU, and collectives, are no part of it.
    pub fn of(scope: &Scope<'a>, work: impl Iterator<Item = &'a Work>) -> Self {
        let (trace, operators, names) = (scope.trace, scope.indexes.operators(), scope.indexes.kernel_names());
        let peaks = Vec::from_iter(trace.devices.iter().map(Peaks::of));
        let is_whole = Vec::from_iter(
            trace.span_details.iter().map(|it| matrix::formula(without_namespace(&trace.texts[it.name])).is_some()),
        );
        let mut model = Model::default();
        // By operation: its operator, and its longest work. A graph repeats an operator's call at each launch.
        let mut longest: Vec<(Option<Id<Span>>, &Work)> = Vec::new();
        let mut known = FxHashMap::default();
        for work in work {
            let (detail, launch) = (&trace.details[work.detail], operators.launch_of(work));
            let is_local =
                detail.kind != WorkKind::Copy || detail.direction == gpuwhy_trace::format::Direction::DeviceToDevice;
            if !is_local || names.of(detail).is_some_and(|kernel| kernel.family == Family::Communication) {
                model.of_work.push(None);
                continue;
            }
            let mut around = launch.into_iter().flat_map(|call| operators.around(call));
            let span = around
                .clone()
                .filter(|&span| is_whole[trace.spans[span].detail.index()])
                .last()
                .or_else(|| around.next());
            let run = work.call.and_then(|call| operators.likeness(call)).map(|likeness| likeness.run);
            let (next, replay) = (model.operations.len(), run.or(work.call.filter(|_| work.call != launch)));
            let index = span.map_or(next, |span| *known.entry((span, replay)).or_insert(next));
            if index == next {
                let (module, phase) = operators.module_of_work(work);
                let peaks = peaks[trace.streams[work.stream].device.index()];
                model.operations.push(Operation { signature: 0, count: 1, gpu_ns: 0, module, phase, peaks });
                longest.push((span, work));
            }
            let weight = |work: &Work| {
                (names.of(&trace.details[work.detail]).is_some_and(|it| is_matrix(it.family)), work.duration_ns)
            };
            if weight(work) > weight(longest[index].1) {
                longest[index].1 = work;
            }
            model.operations[index].gpu_ns = model.operations[index].gpu_ns.saturating_add(work.duration_ns);
            model.of_work.push(Some(index as u32));
        }
        let mut known: FxHashMap<(&str, Text, Text), usize> = FxHashMap::default();
        for (operation, (span, work)) in model.operations.iter_mut().zip(longest) {
            let arguments = span.zip(work.call).map_or(Text::EMPTY, |(span, call)| operators.arguments(span, call));
            let detail = &trace.details[work.detail];
            let operator =
                span.map(|span| span_name(trace, span)).or_else(|| operators.of_work(work)).unwrap_or(UNKNOWN);
            operation.signature = *known.entry((operator, arguments, detail.name)).or_insert_with(|| {
                model.signatures.push(Signature::new(operator, &trace.texts[arguments], names.of(detail)));
                model.signatures.len() - 1
            });
        }
        model
    }

    /// The operation of the nth piece of the work that the model was made from.
    pub fn of_work(&self, nth: usize) -> Option<usize> {
        self.of_work.get(nth).copied().flatten().map(|index| index as usize)
    }

    pub fn signature(&self, operation: &Operation) -> &Signature<'a> {
        &self.signatures[operation.signature]
    }

    /// The least time in which its GPU could do it, and what sets that.
    pub fn floor_ns(&self, operation: &Operation) -> Option<(f64, Limiter)> {
        let signature = self.signature(operation);
        (signature.arithmetic.is_some() || !is_matrix(signature.family)).then_some(())?;
        let (floor_ns, limiter) = signature.cost.floor_ns(operation.peaks?, signature.arithmetic)?;
        // A tensor that is still in the L2 cache comes faster than memory could give it.
        Some(((floor_ns * operation.count as f64).min(operation.gpu_ns as f64), limiter))
    }
}
