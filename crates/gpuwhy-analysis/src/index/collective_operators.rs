//! Kernels whose names say nothing, but whose operator says that they communicate.
//!
//! An operator such as `vllm::all_reduce` also casts, scales and copies. So of each of its calls only the longest kernel
//! counts, and only if nothing else is known of that kernel and it never runs anywhere else.

use gpuwhy_trace::format::{CallClass, FrameKind, Text, WorkKind};
use gpuwhy_trace::{Trace, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::operators::{Operators, is_operator};
use super::origins::captured_in;
use crate::base::labels::span_name;
use crate::names::{Explanation, Family, collective_of_operator, may_communicate};

/// Whether any operator of the trace does nothing but communicate.
pub fn any(trace: &Trace) -> bool {
    let recorded = trace.span_details.iter().filter(|detail| is_operator(detail)).map(|detail| detail.name);
    let captured = trace.frames.iter().filter(|frame| frame.kind == FrameKind::Operator).map(|frame| frame.function);
    recorded.chain(captured).any(|name| collective_of_operator(&trace.texts[name]).is_some())
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OperatorCall {
    Span(usize),
    /// A graph's node knows only its operator's name, so it stands alone.
    Node(usize),
}

/// Each such kernel, with one of its operators.
pub fn their_kernels<'s, 'a: 's>(
    trace: &'a Trace,
    kernels: &FxHashMap<Text, Explanation>,
    operators: impl FnOnce() -> Operators<'s, 'a>,
) -> FxHashMap<Text, &'a str> {
    let is_candidate = |name: Text| kernels[&name].family == Family::Unknown && may_communicate(&trace.texts[name]);
    let candidates = FxHashSet::from_iter(kernels.keys().copied().filter(|&name| is_candidate(name)));
    if candidates.is_empty() || !any(trace) {
        return FxHashMap::default();
    }
    let (operators, mut known) = (operators(), FxHashMap::default());
    // PyTorch notes a collective's arguments in an operator of its own.
    let innermost = |call| operators.around(call).find(|&span| span_name(trace, span) != "record_param_comms");
    let is_replayed = |work: &Work| {
        let launch = operators.launch_of(work).map(|call| &trace.call_details[trace.calls[call].detail]);
        launch.is_none_or(|launch| launch.class == CallClass::GraphLaunch)
    };
    // A kernel gains a vote for each call in which it is the longest, and loses one for each other launch.
    let (mut votes, mut elsewhere) = (FxHashMap::<Text, (i64, &str)>::default(), FxHashSet::default());
    // A kernel that is known to communicate beats any other.
    let mut longest: FxHashMap<OperatorCall, (bool, i64, Text)> = FxHashMap::default();
    for (place, work) in trace.work.iter().enumerate() {
        let detail = &trace.details[work.detail];
        let Some(kernel) = kernels.get(&detail.name).filter(|_| detail.kind == WorkKind::Kernel) else { continue };
        let is_known = kernel.family == Family::Communication;
        if !is_known && !candidates.contains(&detail.name) {
            continue;
        }
        let around = match captured_in(trace, work, FrameKind::Operator).next() {
            Some(operator) => Some((OperatorCall::Node(place), operator)),
            None if is_replayed(work) => continue,
            None => (operators.launch_of(work).and_then(innermost))
                .map(|span| (OperatorCall::Span(span.index()), span_name(trace, span))),
        };
        let is_collective =
            |it: &(_, &'a str)| *known.entry(it.1).or_insert_with(|| collective_of_operator(it.1).is_some());
        let Some((call, operator)) = around.filter(is_collective) else {
            elsewhere.insert(detail.name);
            continue;
        };
        votes.entry(detail.name).or_insert((0, operator)).0 -= 1;
        let own = (is_known, work.duration_ns, detail.name);
        let best = longest.entry(call).or_insert(own);
        *best = if (own.0, own.1) > (best.0, best.1) { own } else { *best };
    }
    longest.values().for_each(|(.., name)| _ = votes.entry(*name).and_modify(|vote| vote.0 += 2));
    votes.retain(|name, vote| vote.0 > 0 && candidates.contains(name) && !elsewhere.contains(name));
    votes.into_iter().map(|(name, (_, operator))| (name, operator)).collect()
}
