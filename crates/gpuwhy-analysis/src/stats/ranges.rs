//! Ranges: their host time, and the GPU work launched inside them, wherever in time that ran.

use std::sync::Arc;

use gpuwhy_trace::format::{FrameKind, SpanKind, Text, WorkKind};
use gpuwhy_trace::{Id, Span, Thread, Work};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::median;
use crate::base::range_sums::Sum;
use crate::index::range_instances::{self, Instance};
use crate::index::scope::Scope;

/// The GPU work launched inside ranges, nested ranges included.
#[derive(Clone, Copy, Debug, Default, Serialize, TS)]
pub struct Launched {
    /// The sum of its durations.
    pub gpu_ns: i64,
    /// From each instance's first work to its last, gaps included.
    pub gpu_span_ns: i64,
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
}

#[derive(Debug, Default, Serialize, TS)]
pub struct RangeRow {
    pub name: String,
    pub domain: Option<String>,
    pub kind: &'static str,
    pub count: u64,
    pub host_ns: i64,
    pub host_median_ns: i64,
    #[serde(flatten)]
    pub launched: Launched,
    /// The time of graph nodes that were captured inside it, wherever they were launched.
    pub replayed_ns: i64,
    /// Instances that had not ended when the recording did.
    pub unended: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct RangeEvent<'a> {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub name: &'a str,
    pub domain: Option<&'a str>,
    pub kind: &'static str,
    pub category: Option<&'a str>,
    /// `#AARRGGBB`.
    pub color: Option<String>,
    pub args: Option<&'a str>,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub thread: u64,
    pub thread_name: Option<&'a str>,
    pub ended: bool,
    #[serde(flatten)]
    pub launched: Launched,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    launched: Launched,
    extent_ns: Option<(i64, i64)>,
    /// A thread that waited for some of the launches.
    waiter: Option<Id<Thread>>,
}

impl Launched {
    pub(crate) fn add(&mut self, other: &Launched) {
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        self.gpu_span_ns = self.gpu_span_ns.saturating_add(other.gpu_span_ns);
        self.kernels += other.kernels;
        self.copies += other.copies;
        self.memsets += other.memsets;
    }
}

impl Sum for Tally {
    fn add(&mut self, other: &Tally) {
        let Some((start_ns, end_ns)) = other.extent_ns else { return };
        self.launched.add(&other.launched);
        let (first, last) = self.extent_ns.get_or_insert((start_ns, end_ns));
        (*first, *last) = (start_ns.min(*first), end_ns.max(*last));
        (self.launched.gpu_span_ns, self.waiter) = (*last - *first, self.waiter.max(other.waiter));
    }
}

/// What each instance launched.
fn launched_in<G>(scope: &Scope, instances: &[Instance<G>]) -> Vec<Tally> {
    let (trace, enclosing) = (scope.trace, scope.indexes.enclosing_ranges());
    let tally = |work: &Work| {
        let (call, detail) = (work.call?, &trace.details[work.detail]);
        let is = |wanted| if detail.kind == wanted { detail.operations() } else { 0 };
        let (kernels, copies, memsets) = (is(WorkKind::Kernel), is(WorkKind::Copy), is(WorkKind::Memset));
        let launched = Launched { gpu_ns: work.duration_ns, gpu_span_ns: 0, kernels, copies, memsets };
        let launched = if scope.share.contains(&work.start_ns) { launched } else { Launched::default() };
        Some((
            call,
            Tally { launched, extent_ns: Some((work.start_ns, work.end_ns())), waiter: enclosing.waiter(call) },
        ))
    };
    range_instances::sums(trace, enclosing, instances, scope.work().filter_map(tally))
}

fn ranges_and_marks<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Span> {
    let kind = |span: &Span| scope.trace.span_details[span.detail].kind;
    let spans = scope.spans().map(|(_, span)| span);
    spans.filter(move |span| matches!(kind(span), SpanKind::Range | SpanKind::ProcessRange | SpanKind::Mark))
}

/// By the name of each range that was open when a graph's node was captured.
fn replayed(scope: &Scope) -> FxHashMap<Text, i64> {
    let (trace, mut by_name) = (scope.trace, FxHashMap::default());
    if trace.captures.values().all(|capture| capture.spans.is_none()) {
        return by_name;
    }
    let mut by_frame = vec![0i64; trace.frames.len()];
    for (frame, work) in scope.counted_work().filter_map(|work| Some((trace.capture_of(&work)?.spans?, work))) {
        by_frame[frame.index()] = by_frame[frame.index()].saturating_add(work.duration_ns);
    }
    for ((innermost, _), total_ns) in trace.frames.with_ids().zip(by_frame).filter(|(_, total_ns)| *total_ns > 0) {
        let ranges = trace.callers(Some(innermost)).filter(|frame| frame.kind == FrameKind::Range);
        for name in ranges.map(|frame| frame.function).collect::<FxHashSet<_>>() {
            let sum: &mut i64 = by_name.entry(name).or_default();
            *sum = sum.saturating_add(total_ns);
        }
    }
    by_name
}

type Groups = FxHashMap<(Text, Text, SpanKind), (Vec<i64>, RangeRow)>;

fn add_piece(groups: &mut Groups, scope: &Scope) {
    let trace = scope.trace;
    let key = |span: &Span| {
        let detail = &trace.span_details[span.detail];
        (detail.name, detail.domain, detail.kind)
    };
    let mut outer_ends_ns = FxHashMap::default();
    for span in ranges_and_marks(scope) {
        // Recursion takes no extra time, but requests that overlap each take their own.
        let outer_end_ns = outer_ends_ns.entry((key(span), span.thread)).or_insert(i64::MIN);
        let is_outermost = key(span).2 != SpanKind::Range || span.end_ns() > *outer_end_ns;
        *outer_end_ns = span.end_ns().max(*outer_end_ns);
        if scope.share.contains(&span.start_ns) {
            let (durations_ns, row) = groups.entry(key(span)).or_default();
            row.host_ns = row.host_ns.saturating_add(if is_outermost { span.duration_ns } else { 0 });
            durations_ns.push(span.duration_ns);
            row.unended += u64::from(span.open);
        }
    }
    let instances = range_instances::of(trace, ranges_and_marks(scope).map(|span| (key(span), span)));
    let tallies = launched_in(scope, &instances);
    let are_awaited = range_instances::are_awaited(&instances, tallies.iter().map(|tally| tally.waiter));
    for ((instance, tally), _) in instances.iter().zip(tallies).zip(are_awaited).filter(|(_, is_awaited)| !is_awaited) {
        let of_share = |(start_ns, end_ns): (i64, i64)| end_ns.min(scope.share.end) - start_ns.max(scope.share.start);
        let gpu_span_ns = tally.extent_ns.map_or(0, of_share).max(0);
        groups.entry(instance.group).or_default().1.launched.add(&Launched { gpu_span_ns, ..tally.launched });
    }
}

/// Most GPU time first, then most host time.
pub fn ranges(scope: &Scope) -> Vec<RangeRow> {
    let (trace, mut groups) = (scope.trace, Groups::default());
    scope.each_piece(|piece| add_piece(&mut groups, piece));
    // A capture does not record domains, so its time goes to the first one that has the name.
    let (replayed, mut domains) = (replayed(scope), FxHashMap::<Text, Text>::default());
    for &(name, domain, _) in groups.keys().filter(|key| key.2 == SpanKind::Range && replayed.contains_key(&key.0)) {
        domains.entry(name).and_modify(|first| *first = domain.min(*first)).or_insert(domain);
    }
    for (name, replayed_ns) in replayed {
        let domain = domains.get(&name).copied().unwrap_or_default();
        groups.entry((name, domain, SpanKind::Range)).or_default().1.replayed_ns = replayed_ns;
    }
    let mut rows = Vec::new();
    for ((name, domain, kind), (mut durations_ns, row)) in groups {
        rows.push(RangeRow {
            name: trace.texts[name].to_owned(),
            domain: trace.texts.get(domain).map(str::to_owned),
            kind: kind.as_str(),
            count: durations_ns.len() as u64,
            host_median_ns: median(&mut durations_ns).unwrap_or(0),
            ..row
        });
    }
    sort(&mut rows);
    rows
}

pub(crate) fn sort(rows: &mut [RangeRow]) {
    let order = |row: &RangeRow| (-row.launched.gpu_ns.saturating_add(row.replayed_ns), -row.host_ns);
    rows.sort_by(|a, b| order(a).cmp(&order(b)).then_with(|| (&a.name, &a.domain).cmp(&(&b.name, &b.domain))));
}

fn each_instance<'a>(scope: &Scope<'a>) -> impl Iterator<Item = (&'a Span, Tally)> {
    let instances = range_instances::of(scope.trace, ranges_and_marks(scope).enumerate());
    ranges_and_marks(scope).zip(launched_in(scope, &instances))
}

type InstanceKey = (Id<Thread>, i64, i64);

fn instance_key(span: &Span) -> InstanceKey {
    (span.thread, span.start_ns, span.duration_ns)
}

/// The work of a long run's ranges that starts in a later piece than they do.
#[derive(Default)]
pub struct LaterWork(FxHashMap<InstanceKey, Tally>);

impl LaterWork {
    pub fn of(scope: &Scope) -> Self {
        let mut later = LaterWork::default();
        if scope.long.is_some() {
            scope.each_piece(|piece| {
                let earlier = each_instance(piece).take_while(|(span, _)| span.start_ns < piece.share.start);
                // Ranges with one key have the same work, which counts once.
                let distinct = FxHashMap::from_iter(earlier.map(|(span, tally)| (instance_key(span), tally)));
                distinct.into_iter().for_each(|(key, tally)| later.0.entry(key).or_default().add(&tally));
            });
        }
        later
    }
}

/// Each instance, in order of start.
pub fn range_trace<'a>(scope: &Scope<'a>, later: Arc<LaterWork>) -> impl Iterator<Item = RangeEvent<'a>> {
    let trace = scope.trace;
    each_instance(scope).filter(|(span, _)| scope.share.contains(&span.start_ns)).map(move |(span, mut tally)| {
        later.0.get(&instance_key(span)).inspect(|later| tally.add(later));
        let (detail, thread) = (&trace.span_details[span.detail], &trace.threads[span.thread]);
        RangeEvent {
            start_ns: span.start_ns,
            duration_ns: span.duration_ns,
            name: &trace.texts[detail.name],
            domain: trace.texts.get(detail.domain),
            kind: detail.kind.as_str(),
            category: trace.texts.get(detail.category),
            color: detail.color_argb.map(|color| format!("#{color:08X}")),
            args: trace.texts.get(span.args),
            rank: trace.processes[thread.process].rank,
            pid: trace.processes[thread.process].pid,
            thread: thread.tid,
            thread_name: trace.texts.get(thread.name),
            ended: !span.open,
            launched: tally.launched,
        }
    })
}
