//! GPU time by compiled region: a function of torch.compile, or a program of XLA.
//!
//! Where torch.compile cannot trace a line, it ends the graph, runs that line eagerly, and compiles the rest of the
//! function as another region, which the first one calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_trace::format::SpanKind;
use gpuwhy_trace::{Call, Id, Span, SpanDetail, Stack, Trace, Work};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::{percent, total_ns};
use crate::base::labels::span_name;
use crate::index::open_spans::{innermost_at, moment};
use crate::index::operators::is_operator;
use crate::index::origins::{CodeOwner, Location, Source, Tally};
use crate::index::scope::Scope;
use crate::names::Library;

/// The row of all work outside any region.
pub const NOT_COMPILED: &str = "not compiled";

const REGION: &str = "Torch-Compiled Region";
/// PyTorch marks a graph's call with the first only under its own profiler, and with the second only for training.
const GRAPH_RANGE: &str = "## Call CompiledFxGraph";
const GRAPH_OPERATOR: &str = "CompiledFunction";
const GRAPH_FILES: [&str; 4] = ["/_inductor/", "/torchinductor_", "<eval_with_key>", "/_aot_autograd/"];
const RESUMED: &str = "torch_dynamo_resume_in_";
const OPERATORS_NAMED: usize = 3;

pub struct Regions<'s, 'a> {
    scope: &'s Scope<'a>,
    has_torchs: bool,
    /// By call. Empty if the trace has no such ranges.
    in_graph_range: Vec<Option<Id<Span>>>,
    /// By stack, where it leads through a graph: the function that called that.
    graph_callers: Vec<Option<Option<Location<'a>>>>,
}

#[derive(Clone, Copy)]
pub struct Membership<'a> {
    pub region: &'a str,
    /// Whether it ran as in an uncompiled program.
    pub is_eager: bool,
    /// Whether another region called this one.
    is_nested: bool,
}

#[derive(Debug, Default)]
pub struct RegionRow {
    pub region: String,
    pub source: Option<String>,
    pub total_ns: i64,
    pub time_percent: f64,
    pub count: u64,
    pub eager_ns: i64,
    pub eager_operators: Option<String>,
    pub follows_graph_break: bool,
    pub graph_break: Option<String>,
}

/// What a report says of torch.compile.
#[derive(Clone, Debug, Serialize, TS)]
pub struct Compiled {
    pub regions: usize,
    /// Those that begin after a graph break, and the lines of the breaks where the trace has stacks.
    pub regions_after_breaks: usize,
    pub graph_breaks: Vec<String>,
    /// Shares of all the GPU's work: in graphs, and run eagerly inside a region.
    pub compiled_percent: f64,
    pub eager_percent: f64,
}

fn is_region(trace: &Trace, detail: &SpanDetail) -> bool {
    is_operator(detail) && trace.texts[detail.name].starts_with(REGION)
}

/// The line after which a function was resumed, and that function.
fn resumed(at: Location<'_>) -> Option<(u32, &str)> {
    let (function, line) = at.function?.split_once(RESUMED)?.1.rsplit_once("_at_")?;
    Some((line.parse().ok()?, function))
}

/// A compiled function, and the line of the graph break after which it was resumed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    source: String,
    graph_break: Option<String>,
}

impl Line {
    fn of(at: Location) -> Line {
        Line {
            source: Location { line: None, function: resumed(at).map(|it| it.1).or(at.function), ..at }.to_string(),
            graph_break: resumed(at).map(|(line, _)| Location { line: Some(line), ..at }.to_string()),
        }
    }
}

#[derive(Default)]
struct Sum {
    row: RegionRow,
    lines_ns: BTreeMap<Line, i64>,
    /// By operator.
    eager_ns: BTreeMap<String, i64>,
}

/// By region. They own their names, since a run's pieces come and go.
#[derive(Default)]
struct Sums(BTreeMap<String, Sum>);

fn add<K: Ord>(times_ns: &mut BTreeMap<K, i64>, key: K, time_ns: i64) {
    let sum_ns = times_ns.entry(key).or_default();
    *sum_ns = sum_ns.saturating_add(time_ns);
}

fn longest_first<K>(times_ns: BTreeMap<K, i64>) -> impl Iterator<Item = K> {
    let mut all = Vec::from_iter(times_ns);
    all.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
    all.into_iter().map(|(key, _)| key)
}

impl Sums {
    fn rows(self) -> Vec<RegionRow> {
        let all_ns = total_ns(self.0.values().map(|sum| sum.row.total_ns));
        let mut rows = Vec::from_iter(self.0.into_iter().map(|(region, Sum { row, lines_ns, eager_ns })| {
            let (source, graph_break) = longest_first(lines_ns).next().map(|it| (it.source, it.graph_break)).unzip();
            let (graph_break, named) = (graph_break.flatten(), longest_first(eager_ns).take(OPERATORS_NAMED));
            RegionRow {
                region,
                source,
                time_percent: percent(row.total_ns, all_ns).unwrap_or(0.0),
                eager_operators: named.reduce(|list, next| list + ", " + &next),
                follows_graph_break: row.follows_graph_break || graph_break.is_some(),
                graph_break,
                ..row
            }
        }));
        rows.sort_by_key(|row| Reverse(row.total_ns));
        if rows.iter().all(|row| row.region == NOT_COMPILED) { Vec::new() } else { rows }
    }
}

/// Longest first. Empty if no work is in a region.
pub fn regions(scope: &Scope) -> Vec<RegionRow> {
    let mut sums = Sums::default();
    scope.each_piece(|piece| Regions::new(piece).add_to(&mut sums, piece.work_of_share()));
    sums.rows()
}

impl<'s, 'a> Regions<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>) -> Self {
        let trace = scope.trace;
        let has_torchs = trace.span_details.iter().any(|detail| is_region(trace, detail));
        let is_graph = |it: &SpanDetail| it.kind == SpanKind::Range && trace.texts[it.name].starts_with(GRAPH_RANGE);
        let in_graph_range = match has_torchs && trace.span_details.iter().any(is_graph) {
            true => innermost_at(trace, is_graph, trace.calls.iter().map(moment)),
            false => Vec::new(),
        };
        let is_graphs = |file: &str| GRAPH_FILES.iter().any(|part| file.contains(part));
        let graph_caller = |stack: &Stack| {
            let frames = scope.indexes.origins().frames(Stack { native: None, ..*stack });
            let mut outside =
                frames.into_iter().rev().skip_while(|it| !it.location.file.is_some_and(is_graphs)).peekable();
            outside.peek().is_some().then(|| outside.find(|it| it.owner > CodeOwner::Platform).map(|it| it.location))
        };
        let graph_callers = trace.stacks.iter().take_while(|_| has_torchs).map(graph_caller).collect();
        Regions { scope, has_torchs, in_graph_range, graph_callers }
    }

    /// The call that was described in this one's place, and its stack if that has Python's frames.
    fn described(&self, call: Id<Call>) -> (Id<Call>, Option<Id<Stack>>) {
        let trace = self.scope.trace;
        let call = self.scope.indexes.operators().likeness(call).map_or(call, |likeness| likeness.described);
        (call, trace.call_details[trace.calls[call].detail].stack.filter(|&it| trace.stacks[it].python.is_some()))
    }

    /// `None` where nothing tells.
    fn is_in_graph(&self, call: Id<Call>) -> Option<bool> {
        let (call, stack) = self.described(call);
        let by_stack = stack.map(|stack| self.graph_callers[stack.index()].is_some());
        by_stack.max(self.in_graph_range.get(call.index()).map(Option::is_some))
    }

    /// The function that was compiled. Without a stack, it is the innermost, also where that is a package's.
    fn function(&self, work: &Work) -> Option<Location<'a>> {
        let stack = self.scope.indexes.operators().launch_of(work).and_then(|call| self.described(call).1);
        let innermost = || self.scope.indexes.origins().of_work(work).map(|source| source.via.unwrap_or(source.at));
        stack.and_then(|stack| *self.graph_callers.get(stack.index())?).flatten().or_else(innermost)
    }

    pub fn of(&self, work: &Work) -> Option<Membership<'a>> {
        let (trace, operators) = (self.scope.trace, self.scope.indexes.operators());
        if let Some(region) = operators.xla_program(work) {
            return Some(Membership { region, is_eager: false, is_nested: false });
        }
        let call = operators.launch_of(work).filter(|_| self.has_torchs)?;
        let names = operators.around_forward(call).map(|span| span_name(trace, span));
        let mut regions = names.clone().filter_map(|name| name.strip_prefix(REGION));
        let region =
            Some(regions.next()?.trim_start_matches([':', ' '])).filter(|it| !it.is_empty()).unwrap_or("compiled");
        let kernel = self.scope.indexes.kernel_names().of(&trace.details[work.detail]);
        let is_compiled = kernel.is_some_and(|kernel| kernel.library == Some(Library::Inductor))
            || names.take_while(|name| !name.starts_with(REGION)).any(|name| name == GRAPH_OPERATOR);
        // A graph's backward pass is one node, so any other node is of an eager operator.
        let is_eager = !is_compiled && (operators.forward_of(call).is_some() || self.is_in_graph(call) == Some(false));
        Some(Membership { region, is_eager, is_nested: regions.next().is_some() })
    }

    fn add_to(&self, sums: &mut Sums, work: impl Iterator<Item = &'a Work>) {
        let operators = self.scope.indexes.operators();
        let mut groups: FxHashMap<&str, (RegionRow, Tally, FxHashMap<&str, i64>)> = FxHashMap::default();
        for work in work {
            let outside = Membership { region: NOT_COMPILED, is_eager: true, is_nested: false };
            let Membership { region, is_eager, is_nested } = self.of(work).unwrap_or(outside);
            let (row, lines, eager) = groups.entry(region).or_default();
            (row.count, row.total_ns) = (row.count + 1, row.total_ns.saturating_add(work.duration_ns));
            row.follows_graph_break |= is_nested;
            if is_eager {
                row.eager_ns = row.eager_ns.saturating_add(work.duration_ns);
                let of_operator = operators.of_work(work).map(|operator| eager.entry(operator).or_default());
                of_operator.into_iter().for_each(|all_ns| *all_ns = all_ns.saturating_add(work.duration_ns));
            } else if let Some(at) = self.function(work) {
                lines.add(Source { at, via: None }, work.duration_ns.max(1));
            }
        }
        for (region, (row, lines, eager)) in groups {
            let Sum { row: all, lines_ns, eager_ns } = sums.0.entry(region.to_owned()).or_default();
            (all.count, all.total_ns) = (all.count + row.count, all.total_ns.saturating_add(row.total_ns));
            all.eager_ns = all.eager_ns.saturating_add(row.eager_ns);
            all.follows_graph_break |= row.follows_graph_break;
            lines.ranked().into_iter().for_each(|(source, time_ns)| add(lines_ns, Line::of(source.at), time_ns));
            eager.into_iter().for_each(|(operator, time_ns)| add(eager_ns, operator.to_owned(), time_ns));
        }
    }

    /// `None` unless some of the work is in a function of torch.compile.
    pub fn compiled(&self, work: impl Iterator<Item = &'a Work>) -> Option<Compiled> {
        let mut sums = self.has_torchs.then(Sums::default)?;
        self.add_to(&mut sums, work);
        let rows = Some(sums.rows()).filter(|rows| !rows.is_empty())?;
        let regions = || rows.iter().filter(|row| row.region != NOT_COMPILED);
        let share = |of: fn(&RegionRow) -> i64| {
            percent(total_ns(regions().map(of)), total_ns(rows.iter().map(|it| it.total_ns)))
        };
        let mut seen = BTreeSet::new();
        Some(Compiled {
            regions: regions().count(),
            regions_after_breaks: regions().filter(|row| row.follows_graph_break).count(),
            graph_breaks: regions()
                .filter_map(|row| row.graph_break.clone())
                .filter(|it| seen.insert(it.clone()))
                .collect(),
            compiled_percent: share(|row| row.total_ns - row.eager_ns)?,
            eager_percent: share(|row| row.eager_ns)?,
        })
    }
}
