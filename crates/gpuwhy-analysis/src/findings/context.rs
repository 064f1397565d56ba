//! What rules share: the analysis, a few questions about its graph, and the wording of counts.

use std::sync::OnceLock;

use gpuwhy_trace::format::{CallClass, Direction, MemoryKind, WorkKind};
use rustc_hash::FxHashMap;

use super::framework::{Audience, Framework};
use super::fusion::Fusions;
use super::{Anchor, Evidence};
use crate::base::durations::total_ns;
use crate::base::link::{self, CopyRate, host_memory};
use crate::base::peaks::Arithmetic;
use crate::base::thresholds::findings::LARGE_COPY_BYTES;
use crate::base::thresholds::model::SHORTEST_KERNEL_NS;
use crate::base::units;
use crate::index::operators::Operators;
use crate::kernels::{Cause, Shape};
use crate::model::regions::Regions;
use crate::model::{Model, Operation, has_shapes};
use crate::names::Explanation;
use crate::replay::Analysis;
use crate::replay::callback_waits::Reason;
use crate::replay::graph::{Graph, Index, Wait};
use crate::steps::Step;

pub struct Context<'a> {
    pub analysis: &'a Analysis<'a>,
    pub graph: &'a Graph<'a>,
    audience: OnceLock<Audience>,
    /// The analysed steps of all processes.
    steps: Option<usize>,
    /// `step`, or `repeat`.
    noun: &'static str,
    model: OnceLock<Option<(Model<'a>, Vec<Index>)>>,
    fusions: OnceLock<Fusions>,
    regions: OnceLock<Regions<'a, 'a>>,
    link_copies: OnceLock<Vec<Index>>,
    measured: OnceLock<FxHashMap<Shape, Vec<Cause>>>,
    rates: [OnceLock<Option<CopyRate>>; 2],
}

impl<'a> Context<'a> {
    pub fn new(analysis: &'a Analysis<'a>) -> Self {
        let steps = analysis.steps().map(|_| analysis.each_step().iter().filter(|step| step.counts()).count());
        Context {
            analysis,
            graph: &analysis.graph,
            audience: OnceLock::new(),
            steps,
            noun: analysis.steps().map_or("step", |steps| steps.noun()),
            model: OnceLock::new(),
            fusions: OnceLock::new(),
            regions: OnceLock::new(),
            link_copies: OnceLock::new(),
            measured: OnceLock::new(),
            rates: Default::default(),
        }
    }

    /// Its counts and times are for the steps of these ranks alone. They come in order.
    pub fn for_ranks(&self, ranks: &[u32]) -> Self {
        let is_theirs =
            |step: &&Step| step.counts() && step.rank.is_some_and(|rank| ranks.binary_search(&rank).is_ok());
        let steps = self.steps.map(|_| self.analysis.each_step().iter().filter(is_theirs).count().max(1));
        Context { steps, ..Context::new(self.analysis) }
    }

    /// Advice in the words of the program's own framework.
    pub fn remedy(&self, choices: &[(Framework, &str)]) -> String {
        self.audience().choose(choices)
    }

    pub fn audience(&self) -> &Audience {
        self.audience.get_or_init(|| {
            Audience::of(self.graph.trace, |name| self.analysis.scope.indexes.kernel_names().named(name))
        })
    }

    /// `3 times a step`, or `120 times` where there are no steps or it is rarer than they are.
    pub fn how_often(&self, count: usize) -> String {
        let times = |count| match count {
            1 => "once".to_owned(),
            2 => "twice".to_owned(),
            count => format!("{} times", units::number(count as u64)),
        };
        match self.steps.filter(|&steps| count * 10 >= steps * 9) {
            Some(steps) => format!("{} a {}", times((count + steps / 2) / steps), self.noun),
            None => times(count),
        }
    }

    pub fn steps(&self) -> Option<usize> {
        self.steps
    }

    pub fn per_step(&self, total_ns: i64) -> i64 {
        total_ns / self.steps.unwrap_or(1) as i64
    }

    /// `1.2 ms a step`, or `in all`.
    pub fn how_long(&self, total_ns: i64) -> String {
        match self.steps {
            Some(steps) => format!("{} a {}", units::duration(total_ns / steps as i64), self.noun),
            None => format!("{} in all", units::duration(total_ns)),
        }
    }

    /// For a time that is no sum over ranks.
    pub fn how_long_for_job(&self, total_ns: i64) -> String {
        match self.analysis.steps() {
            Some(steps) => format!("{} a {}", units::duration(total_ns / steps.count as i64), self.noun),
            None => format!("{} in all", units::duration(total_ns)),
        }
    }

    pub fn operators(&self) -> Operators<'a, 'a> {
        self.analysis.scope.indexes.operators()
    }

    /// The analysed work by operator. `None` where the trace has no shapes.
    pub fn model(&self) -> Option<&Model<'a>> {
        Some(&self.modelled()?.0)
    }

    fn modelled(&self) -> Option<&(Model<'a>, Vec<Index>)> {
        let (scope, work) = (self.analysis.scope, || self.analysis.work());
        let model = || (Model::of(scope, work().map(|work| self.graph.event(work))), work().collect());
        self.model.get_or_init(|| has_shapes(scope).then(model)).as_ref()
    }

    pub fn operation(&self, work: Index) -> Option<(&Model<'a>, &Operation)> {
        let (model, all) = self.modelled()?;
        Some((model, &model.operations[model.of_work(all.binary_search(&work).ok()?)?]))
    }

    /// How many times as fast the work's operator would be at that share of the speed of light, with its own
    /// arithmetic or another.
    pub fn gain(&self, work: Index, share: f64, arithmetic: Option<Arithmetic>) -> Option<f64> {
        let (model, operation) = self.operation(work)?;
        let floor_ns = match arithmetic {
            Some(_) => model.signature(operation).cost.floor_ns(operation.peaks?, arithmetic)?.0,
            None => model.floor_ns(operation)?.0,
        };
        Some((operation.gpu_ns as f64 / (floor_ns / share).max(SHORTEST_KERNEL_NS as f64)).max(1.0))
    }

    pub fn regions(&self) -> &Regions<'a, 'a> {
        self.regions.get_or_init(|| Regions::new(self.analysis.scope))
    }

    pub fn fusions(&self) -> &Fusions {
        self.fusions.get_or_init(|| Fusions::of(self))
    }

    /// What its name says, if the work is a kernel.
    pub fn kernel(&self, work: Index) -> Option<&Explanation> {
        self.analysis.scope.indexes.kernel_names().of(self.graph.detail(work))
    }

    /// Whether the trace has such a kernel at all. Asking first spares a rule its pass over the work.
    pub fn has_kernel(&self, is_such: impl Fn(&Explanation) -> bool) -> bool {
        self.analysis.scope.indexes.kernel_names().all().any(is_such)
    }

    /// The causes of each kernel and shape that has counters.
    pub fn measured(&self) -> &FxHashMap<Shape, Vec<Cause>> {
        self.measured.get_or_init(|| super::kernel_counters::measured(self))
    }

    /// The call that launched this work and nothing else.
    pub fn own_launch(&self, work: Index) -> Option<Index> {
        self.graph.work[work as usize].call.filter(|&call| self.graph.class(call) == CallClass::Launch)
    }

    pub fn at_work(&self, work: Index, (start_ns, end_ns): (i64, i64)) -> Evidence {
        let rank = self.graph.trace.processes[self.graph.process_of_work(work)].rank;
        Evidence { start_ns, end_ns, rank, anchor: Some(Anchor::Work(self.graph.work[work as usize].id)) }
    }

    pub fn at_call(&self, call: Index, (start_ns, end_ns): (i64, i64)) -> Evidence {
        let rank = self.graph.trace.processes[self.graph.process_of_call(call)].rank;
        Evidence { start_ns, end_ns, rank, anchor: Some(Anchor::Call(self.graph.call_id(call))) }
    }

    pub fn work_times(&self, work: &[Index]) -> Vec<Evidence> {
        work.iter().map(|work| self.extent(std::slice::from_ref(work))).collect()
    }

    /// From the start of the first to the end of the last.
    pub fn extent(&self, work: &[Index]) -> Evidence {
        self.at_work(work[0], (self.graph.event(work[0]).start_ns, self.graph.event(work[work.len() - 1]).end_ns()))
    }

    pub fn call_times(&self, calls: &[Index]) -> Vec<Evidence> {
        calls.iter().map(|call| self.run_times(std::slice::from_ref(call))).collect()
    }

    pub fn gpu_ns(&self, work: &[Index]) -> i64 {
        total_ns(work.iter().map(|&work| self.graph.event(work).duration_ns))
    }

    /// A copy of unknown size counts as none.
    pub fn bytes(&self, work: &[Index]) -> u64 {
        work.iter().filter_map(|&work| self.graph.detail(work).bytes).fold(0, u64::saturating_add)
    }

    /// `a 32.0 MiB upload`, for the mean of these copies.
    pub fn a_copy_like(&self, copies: &[Index]) -> String {
        let going = |direction| copies.iter().all(|&copy| self.graph.detail(copy).direction == direction);
        let noun = match (going(Direction::HostToDevice), going(Direction::DeviceToHost)) {
            (true, _) => "An upload",
            (_, true) => "A download",
            _ => "A copy",
        };
        format!("{noun} of {}", units::bytes(self.bytes(copies) / copies.len().max(1) as u64))
    }

    pub fn is_copy_with(&self, work: Index, memory: MemoryKind, least_bytes: u64) -> bool {
        let detail = self.graph.detail(work);
        let crosses = matches!(detail.direction, Direction::HostToDevice | Direction::DeviceToHost);
        crosses && host_memory(detail) == Some(memory) && detail.bytes.is_some_and(|bytes| bytes >= least_bytes)
    }

    /// The analysed uploads and downloads, but for those of a graphics API.
    pub fn link_copies(&self) -> impl Iterator<Item = Index> {
        let crosses = |&work: &Index| {
            matches!(self.graph.detail(work).direction, Direction::HostToDevice | Direction::DeviceToHost)
                && self.queue_kind(work).is_none()
        };
        self.link_copies.get_or_init(|| self.analysis.work().filter(crosses).collect()).iter().copied()
    }

    /// Large pinned copies that could run at another time: those of a graph, or of a call that waits, cannot.
    pub fn movable_copies(&self, on_stream_with_kernels: bool) -> Vec<Index> {
        let graph = self.graph;
        let is_movable = |&work: &Index| {
            let has_own_call =
                graph.work[work as usize].call.is_some_and(|call| graph.class(call) != CallClass::GraphLaunch);
            has_own_call && self.is_copy_with(work, MemoryKind::Pinned, LARGE_COPY_BYTES)
        };
        let mut copies: Vec<Index> = self.link_copies().filter(is_movable).collect();
        if copies.is_empty() {
            return copies;
        }
        let mut has_kernels = vec![false; graph.trace.streams.len()];
        for work in self.analysis.work().filter(|&work| graph.detail(work).kind == WorkKind::Kernel) {
            has_kernels[graph.event(work).stream.index()] = true;
        }
        copies.retain(|&copy| has_kernels[graph.event(copy).stream.index()] == on_stream_with_kernels);
        if copies.len() >= 2 && has_kernels.contains(&true) { copies } else { Vec::new() }
    }

    /// The rate of a large copy to or from pinned memory.
    pub fn pinned_rate(&self, direction: Direction) -> Option<CopyRate> {
        *self.rates[usize::from(direction == Direction::DeviceToHost)]
            .get_or_init(|| link::pinned_rate(self.graph.trace, direction))
    }

    /// Of one pinned copy. Only an NVLink-C2C link can have an unknown rate, and its time is small beside a fixed cost.
    pub fn transfer_ns(&self, direction: Direction, bytes: u64) -> i64 {
        self.pinned_rate(direction).map_or(0, |rate| rate.time_ns(bytes))
    }

    pub fn is_sync(&self, call: Index) -> bool {
        self.graph.class(call).is_sync()
    }

    pub fn waits_for_own_copy(&self, call: Index) -> bool {
        self.analysis.traced.calls[call as usize].wait == Wait::OwnWork
    }

    /// Whether the gap before a call begins with a wait that the program asked for.
    pub fn awaits_result_before(&self, call: Index) -> bool {
        self.graph.wait_before(call).is_some_and(|wait| wait.reason != Reason::FullQueue)
    }

    /// Each thread's runs of calls that all `belong`, with no long gap or wait between two.
    pub fn runs(&self, belongs: impl Fn(Index) -> bool) -> Vec<Vec<Index>> {
        let mut open: Vec<Vec<Index>> = vec![Vec::new(); self.graph.trace.threads.len()];
        let mut runs = Vec::new();
        for call in self.analysis.calls() {
            let (run, is_member) = (&mut open[self.graph.call(call).thread.index()], belongs(call));
            if !run.is_empty() && (!is_member || self.analysis.is_long_gap(call) || self.awaits_result_before(call)) {
                runs.push(std::mem::take(run));
            }
            run.extend(is_member.then_some(call));
        }
        runs.extend(open.into_iter().filter(|run| !run.is_empty()));
        runs
    }

    pub fn work_of(&self, calls: &[Index]) -> impl Iterator<Item = Index> {
        calls.iter().flat_map(|&call| self.graph.work_of(call))
    }

    /// From a run's first call to the end of its last.
    pub fn run_times(&self, run: &[Index]) -> Evidence {
        self.at_call(run[0], (self.graph.call(run[0]).start_ns, self.graph.call(run[run.len() - 1]).end_ns()))
    }
}
