//! Each process's launches and syncs, in the order in which its host made them.

use gpuwhy_trace::format::{CallClass, Detail, Direction, Migration, Text, WorkKind};
use gpuwhy_trace::{Call, CallDetail, Id, Span};
use rustc_hash::FxHashMap;

use crate::index::origins::Location;
use crate::index::scope::{Scope, is_range};

/// A call that launched work, or a sync.
#[derive(Clone, Copy)]
pub struct GpuCall {
    pub start_ns: i64,
    pub end_ns: i64,
    /// When it and its work had ended.
    pub done_ns: i64,
    pub gpu_ns: i64,
    pub work: u32,
    /// The same for calls of one function that launch the same kernel. It indexes [`Launches::meanings`].
    pub token: u32,
    pub id: Id<Call>,
    /// Among those of its process.
    pub place: u32,
    /// Of its first work.
    pub detail: Option<Id<Detail>>,
}

/// What the calls of one token do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Meaning<'a> {
    pub class: CallClass,
    pub kind: WorkKind,
    pub kernel: Text,
    pub direction: Direction,
    function: Text,
    /// Copies and syncs have no kernel to tell them apart, but they always have a stack.
    line: Option<Location<'a>>,
}

#[derive(Clone, Default)]
pub struct OfProcess<'a> {
    pub gpu_calls: Vec<GpuCall>,
    pub ranges: Vec<&'a Span>,
    /// The first and the last moment at which work was launched, or began with no launch.
    pub extent_ns: Option<(i64, i64)>,
}

pub struct Launches<'a> {
    pub processes: Vec<OfProcess<'a>>,
    pub meanings: Vec<Meaning<'a>>,
    /// It is known to be the last of a step.
    pub closing_call: Option<Id<Call>>,
}

#[derive(Default)]
struct Tokens<'a> {
    /// By the details of a call and of its first work.
    known: FxHashMap<(Id<CallDetail>, Option<Id<Detail>>), u32>,
    numbers: FxHashMap<Meaning<'a>, u32>,
    meanings: Vec<Meaning<'a>>,
}

impl<'a> Tokens<'a> {
    fn of(&mut self, scope: &Scope<'a>, call: &GpuCall) -> u32 {
        let (trace, detail_id) = (scope.trace, scope.trace.calls[call.id].detail);
        *self.known.entry((detail_id, call.detail)).or_insert_with(|| {
            let detail = &trace.call_details[detail_id];
            let work = call.detail.map(|work| trace.details[work]).unwrap_or_default();
            let has_line = detail.stack.is_some() && !matches!(detail.class, CallClass::Launch | CallClass::Memset);
            let line = has_line.then(|| scope.indexes.origins().of_stack(detail.stack)).flatten();
            let meaning = Meaning {
                class: detail.class,
                kind: work.kind,
                kernel: work.name,
                direction: work.direction,
                function: detail.name,
                line: line.map(|source| source.via.unwrap_or(source.at)),
            };
            *self.numbers.entry(meaning).or_insert_with(|| {
                self.meanings.push(meaning);
                self.meanings.len() as u32 - 1
            })
        })
    }
}

pub fn gather<'a>(scope: &Scope<'a>, until_ns: i64) -> Launches<'a> {
    let trace = scope.trace;
    let mut processes = vec![OfProcess::default(); trace.processes.len()];
    let first_call = trace.calls.partition_point(|call| call.start_ns < scope.bounds_ns().0);
    let first_call = scope.calls().next().map_or(first_call, |(id, _)| id.index().max(first_call));
    let calls = &trace.calls.as_slice()
        [first_call..trace.calls.partition_point(|call| call.start_ns < until_ns).max(first_call)];
    let gpu_call = |(offset, call): (usize, &Call)| {
        let (id, end_ns) = (Id::new(first_call + offset), call.end_ns());
        GpuCall {
            start_ns: call.start_ns,
            end_ns,
            done_ns: end_ns,
            gpu_ns: 0,
            work: 0,
            token: 0,
            id,
            place: 0,
            detail: None,
        }
    };
    let mut gpu_calls: Vec<GpuCall> = calls.iter().enumerate().map(gpu_call).collect();
    let mut tokens = Tokens::default();
    for work in scope.work().filter(|work| trace.details[work.detail].migration == Migration::None) {
        let launch = work.call.and_then(|call| gpu_calls.get_mut(call.index().checked_sub(first_call)?));
        let (start_ns, end_ns) = match launch {
            Some(call) => {
                if call.work == 0 {
                    call.detail = Some(work.detail);
                    call.token = tokens.of(scope, call);
                }
                (call.done_ns, call.gpu_ns) =
                    (call.done_ns.max(work.end_ns()), call.gpu_ns.saturating_add(work.duration_ns));
                call.work += 1;
                (call.start_ns, call.end_ns)
            }
            None if work.start_ns < until_ns => (work.start_ns, work.start_ns),
            None => continue,
        };
        let extent = processes[trace.streams[work.stream].process.index()].extent_ns.get_or_insert((start_ns, end_ns));
        *extent = (extent.0.min(start_ns), extent.1.max(end_ns));
    }
    // The first process keeps its own where they are, since a copy of a million costs more than all the rest.
    let process_of = |call: &Call| trace.threads[call.thread].process.index();
    let keeper = calls.first().map(process_of);
    gpu_calls.retain_mut(|gpu_call| {
        let call = &trace.calls[gpu_call.id];
        if gpu_call.work == 0 {
            if !(trace.call_details[call.detail].class.is_sync() && scope.has_call(gpu_call.id)) {
                return false;
            }
            gpu_call.token = tokens.of(scope, gpu_call);
        }
        if Some(process_of(call)) != keeper {
            processes[process_of(call)].gpu_calls.push(*gpu_call);
        }
        Some(process_of(call)) == keeper
    });
    if let Some(keeper) = keeper {
        processes[keeper].gpu_calls = gpu_calls;
    }
    for own in &mut processes {
        own.gpu_calls.iter_mut().zip(0..).for_each(|(call, place)| call.place = place);
    }
    let (from_ns, to_ns) = (scope.bounds_ns().0, until_ns);
    for (_, span) in scope.spans().filter(|(_, span)| from_ns <= span.start_ns && span.end_ns() <= to_ns) {
        if is_range(&trace.span_details[span.detail]) {
            processes[trace.threads[span.thread].process.index()].ranges.push(span);
        }
    }
    Launches { processes, meanings: tokens.meanings, closing_call: None }
}

pub fn between(gpu_calls: &[GpuCall], start_ns: i64, end_ns: i64) -> &[GpuCall] {
    let rest = &gpu_calls[count_before(gpu_calls, start_ns)..];
    &rest[..count_before(rest, end_ns)]
}

/// How many calls start before that time. It searches outwards from the front, where the answer mostly is.
pub fn count_before(gpu_calls: &[GpuCall], time_ns: i64) -> usize {
    let mut reach = 1;
    while gpu_calls.get(reach).is_some_and(|call| call.start_ns < time_ns) {
        reach *= 2;
    }
    let near = &gpu_calls[reach / 2..reach.min(gpu_calls.len())];
    reach / 2 + near.partition_point(|call| call.start_ns < time_ns)
}
