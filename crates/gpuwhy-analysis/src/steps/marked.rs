//! Finds the range that marks a program's steps, where there is one.

use gpuwhy_trace::{Span, Trace};
use rustc_hash::FxHashMap;

use super::launches::{GpuCall, between, count_before};
use super::roles::*;
use super::{Bounds, Cut, StepKind, says_warm_up, serving};
use crate::base::thresholds::steps::FEWEST_STEPS;
use crate::index::host::{says_validation, words};
use crate::index::operators::XLA_PROGRAM;
use crate::index::scope::is_of_a_library;

/// The range that torch.profiler puts around each step, less its number.
pub const PROFILER_STEP: &str = "ProfilerStep";
/// TensorFlow and JAX number their steps on a track of this name.
const STEP_TRACK: &str = "Steps";
const PYTORCHS_RANGES: [&str; 3] = ["Optimizer.step#", "DistributedDataParallel.", "FullyShardedDataParallel."];

/// In order of how sure it is that such a range is a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    Layer,
    /// A framework has put it around a call that may be a step, or a part of one.
    Framework,
    Other,
    Step,
    /// A profiler or a server has declared it, so one is enough.
    Profiler,
    Server,
}

/// `ProfilerStep#12` and `step 12` are numbered instances of one range.
pub fn without_number(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || " #_-:=".contains(letter))
}

/// What the instances of a range have in common.
pub fn stem(name: &str) -> &str {
    serving::batch(name).map_or_else(|| without_number(name), |batch| batch.stem)
}

/// The range around one call of a function that XLA or torch.compile made.
pub(super) fn is_compiled_call(name: &str) -> bool {
    name.starts_with(XLA_PROGRAM) || name.starts_with("## Call Compiled")
}

fn naming(domain: &str, name: &str) -> Naming {
    let words = words(name);
    let says = |wanted: &[&str]| words.iter().any(|word| wanted.iter().any(|start| word.starts_with(start)));
    match without_number(name) {
        _ if serving::batch(name).is_some() => Naming::Server,
        PROFILER_STEP => Naming::Profiler,
        _ if is_compiled_call(name) || PYTORCHS_RANGES.iter().any(|start| name.starts_with(start)) => Naming::Framework,
        _ if is_of_a_library(domain, name) => Naming::Layer,
        _ if says(&["layer", "block", "module", "expert", "micro"]) => Naming::Layer,
        _ if says(&["step", "iter"]) => Naming::Step,
        _ => Naming::Other,
    }
}

struct Group<'a> {
    stem: &'a str,
    naming: Naming,
    spans: Vec<&'a Span>,
}

fn groups<'a>(trace: &'a Trace, ranges: &[&'a Span]) -> Vec<Group<'a>> {
    let (mut groups, mut by_stem, mut by_name) = (Vec::<Group>::new(), FxHashMap::default(), FxHashMap::default());
    for &span in ranges.iter().filter(|span| !span.open) {
        let (text, is_on_track) =
            (trace.span_details[span.detail].name, &trace.texts[trace.threads[span.thread].name] == STEP_TRACK);
        let place = *by_name.entry((text, is_on_track)).or_insert_with(|| {
            let (name, domain) = (&trace.texts[text], &trace.texts[trace.span_details[span.detail].domain]);
            let stem = if is_on_track { STEP_TRACK } else { stem(name) };
            *by_stem.entry(stem).or_insert_with(|| {
                let naming = if is_on_track { Naming::Profiler } else { naming(domain, name) };
                groups.push(Group { stem, naming, spans: Vec::new() });
                groups.len() - 1
            })
        });
        let spans = &mut groups[place].spans;
        if spans.last().is_none_or(|last| last.end_ns() <= span.start_ns) {
            spans.push(span);
        }
    }
    groups
}

fn work(calls: &[GpuCall]) -> usize {
    calls.iter().map(|call| call.work as usize).sum()
}

/// The best range is one that holds nearly all that is launched while it recurs.
fn score(group: &Group, gpu_calls: &[GpuCall], all_work: usize) -> Option<impl Ord + use<>> {
    let (mut rest, mut enclosed_calls, mut enclosed_work, mut busy) = (gpu_calls, 0, 0, 0);
    for span in &group.spans {
        rest = &rest[count_before(rest, span.start_ns)..];
        let calls = &rest[..count_before(rest, span.end_ns())];
        (enclosed_calls, enclosed_work) = (enclosed_calls + calls.len(), enclosed_work + work(calls));
        busy += usize::from(!calls.is_empty());
    }
    let around = between(gpu_calls, group.spans.first()?.start_ns, group.spans.last()?.end_ns()).len();
    // Steps that replay a graph make few calls beside those that set it up, so their work counts too.
    let is_most = enclosed_calls * 4 >= gpu_calls.len() || enclosed_work * 4 >= all_work.max(1);
    let recurs = busy >= FEWEST_STEPS && busy * 2 >= group.spans.len() && enclosed_calls * 10 >= around * 8 && is_most;
    let is_step = match group.naming {
        Naming::Layer => false,
        Naming::Profiler | Naming::Server => enclosed_calls > 0,
        _ => recurs && !says_warm_up(group.stem),
    };
    // Of an epoch and the batches that fill it, the batches win.
    let shares = (enclosed_calls * 10 / around.max(1), enclosed_calls * 10 / gpu_calls.len().max(1));
    is_step.then(|| (group.naming, shares, group.spans.len(), group.stem.to_owned()))
}

/// Steps of two names, such as `train step` and `validation step`, are one group where neither lies in the other.
fn join_step_names(groups: &mut Vec<Group>, gpu_calls: &[GpuCall]) {
    let calls_in = |group: &Group| -> usize {
        group.spans.iter().map(|span| between(gpu_calls, span.start_ns, span.end_ns()).len()).sum()
    };
    let named = || groups.iter().filter(|group| group.naming == Naming::Step && !says_warm_up(group.stem));
    let validations = named().filter(|group| says_validation(&words(group.stem)));
    let Some(main) = named().filter(|group| !says_validation(&words(group.stem))).max_by_key(|it| calls_in(it)) else {
        return;
    };
    let mut spans: Vec<&Span> = validations.chain([main]).flat_map(|group| group.spans.clone()).collect();
    spans.sort_by_key(|span| span.start_ns);
    spans.dedup_by(|inner, outer| inner.start_ns < outer.end_ns());
    if spans.len() > main.spans.len() {
        groups.push(Group { spans, ..*main });
    }
}

pub(super) fn cut(trace: &Trace, cast: &Cast, ranges: &[&Span], gpu_calls: &[GpuCall]) -> Option<Cut> {
    let (mut groups, all_work) = (groups(trace, ranges), work(gpu_calls));
    join_step_names(&mut groups, gpu_calls);
    let scored = groups.iter().filter_map(|group| Some((score(group, gpu_calls, all_work)?, group)));
    let (_, best) = scored.max_by(|a, b| a.0.cmp(&b.0))?;
    let mut known = FxHashMap::default();
    let bounds = |span: &&Span| {
        let text = trace.span_details[span.detail].name;
        let (batch, validates) = *known
            .entry(text)
            .or_insert_with(|| (serving::batch(&trace.texts[text]), says_validation(&words(&trace.texts[text]))));
        let mut calls = between(gpu_calls, span.start_ns, span.end_ns()).iter().rev();
        let kind = match batch {
            Some(batch) => batch.kind,
            None if validates => StepKind::Validate,
            None if calls.any(|call| cast.of(call).has_any(BACKWARD | OPTIMIZER)) => StepKind::Train,
            None => StepKind::Step,
        };
        Bounds { start_ns: span.start_ns, end_ns: span.end_ns(), kind, batch, own: None }
    };
    // A server that has no request still opens its range.
    let mut bounds: Vec<Bounds> = best.spans.iter().map(bounds).collect();
    bounds.retain(|step| step.batch.is_none_or(|batch| batch.requests > 0));
    // It samples after the range has closed, which for all but the last step counts anyway.
    if let Some((last, call)) = bounds.last_mut().zip(gpu_calls.last()).filter(|_| best.naming == Naming::Server) {
        let later = between(gpu_calls, last.end_ns, i64::MAX).len();
        if later
            <= between(gpu_calls, last.start_ns, last.end_ns).iter().map(|call| call.work as usize).sum::<usize>() / 2
        {
            last.end_ns = last.end_ns.max(call.end_ns);
        }
    }
    let range = Some(best.stem.to_owned());
    let (is_evident, is_last_resort) = (best.naming >= Naming::Step, best.naming == Naming::Framework);
    (!bounds.is_empty()).then_some(Cut { range, bounds, irregular: 0, is_evident, is_last_resort })
}
