//! Takes the tracer's own cost out of the graph, since tracing slows a launch-bound program by half or more and
//! every fix would be credited with that.

use gpuwhy_trace::format::keys::{self, calibration};
use gpuwhy_trace::format::{CallClass, SpanKind, Vendor, WorkKind};
use gpuwhy_trace::{Id, Process, Trace};
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use super::graph::{CallTiming, Graph, Index, Timing, WorkTiming};
use crate::base::thresholds::replay::{
    DESCRIBED_OPERATOR_NS, ESTIMATED_FRAME_NS, ESTIMATED_OPERATOR_NS, GRAPH_LAUNCH_NS, OWN_OPERATOR_NS,
    TRACED_DISPATCH_SHARE, USUAL_CALL_NS,
};
use crate::index::operators::is_described;

/// What tracing adds to each thing.
#[derive(Clone, Copy, Debug, Serialize, TS)]
pub struct TracerCost {
    /// On the machine that made the recording. Otherwise these are estimates.
    pub measured: bool,
    /// False where there is no estimate either. Nothing is taken out then.
    pub is_known: bool,
    /// To the host's time in a launch, with warm caches and with cold ones, and in a copy or memset.
    pub launch_ns: i64,
    pub cold_launch_ns: i64,
    pub copy_call_ns: i64,
    /// To the GPU's time for a kernel in a stream, for a graph's node, and for a copy or memset.
    pub kernel_ns: i64,
    pub node_ns: i64,
    pub copy_ns: i64,
    /// How long a traced launch takes with warm caches and with cold ones.
    #[serde(skip)]
    traced_launch_ns: (i64, i64),
}

/// From one H100 machine, for traces that carry no measurement (docs/findings.md).
const ESTIMATED: TracerCost = TracerCost {
    measured: false,
    is_known: true,
    launch_ns: 1_100,
    cold_launch_ns: 3_200,
    copy_call_ns: 700,
    kernel_ns: 300,
    node_ns: 270,
    copy_ns: 1_400,
    traced_launch_ns: (5_000, 12_000),
};

/// For another vendor's tracer, of which those figures say nothing.
const UNKNOWN: TracerCost = TracerCost {
    is_known: false,
    launch_ns: 0,
    cold_launch_ns: 0,
    copy_call_ns: 0,
    kernel_ns: 0,
    node_ns: 0,
    copy_ns: 0,
    ..ESTIMATED
};

impl TracerCost {
    pub(super) fn of(trace: &Trace) -> Self {
        let is_amd = trace.devices.iter().any(|device| device.vendor == Some(Vendor::Amd))
            || trace.call_details.iter().any(|detail| trace.texts[detail.name].starts_with("hip"));
        trace.processes.iter().find_map(Self::measured).unwrap_or(if is_amd { UNKNOWN } else { ESTIMATED })
    }

    fn measured(launcher: &Process) -> Option<Self> {
        let times = |key| {
            let (bare, traced) = launcher.property(key)?.split_once(' ')?;
            Some((i64::from(bare.parse::<u32>().ok()?), i64::from(traced.parse::<u32>().ok()?)))
        };
        let added = |key| times(key).map(|(bare, traced)| (traced - bare).max(0));
        Some(TracerCost {
            measured: true,
            is_known: true,
            launch_ns: added(calibration::LAUNCH)?,
            cold_launch_ns: added(calibration::COLD_LAUNCH)?,
            copy_call_ns: added(calibration::COPY_CALL)?,
            kernel_ns: added(calibration::KERNEL)?,
            node_ns: added(calibration::NODE)?,
            copy_ns: added(calibration::COPY)?,
            traced_launch_ns: (times(calibration::LAUNCH)?.1, times(calibration::COLD_LAUNCH)?.1),
        })
    }

    /// A framework's own work between launches evicts the tracer from the caches, which shows in a launch's length.
    fn of_launch(self, traced_ns: i64) -> i64 {
        let (warm_ns, cold_ns) = self.traced_launch_ns;
        let coldness = ((traced_ns - warm_ns) as f64 / (cold_ns - warm_ns).max(1) as f64).clamp(0.0, 1.0);
        self.launch_ns + ((self.cold_launch_ns - self.launch_ns).max(0) as f64 * coldness) as i64
    }

    /// Tracing also slows what a framework does between two calls: its other calls into CUDA pass through CUPTI
    /// too, and CUPTI has pushed its code out of the caches.
    fn in_gap(self, traced_ns: i64) -> i64 {
        ((traced_ns.max(0) as f64 * TRACED_DISPATCH_SHARE) as i64).min(2 * self.cold_launch_ns)
    }

    /// The delays that an untraced run would have had.
    pub(super) fn removed_from(self, graph: &Graph, traced: &Timing) -> Timing {
        if !self.is_known {
            return traced.clone();
        }
        let stack_cost_ns = |process: &Process| process.property(keys::STACK_COST_NS)?.parse::<u32>().ok();
        let stack_costs_ns: Vec<i64> =
            graph.trace.processes.iter().map(|process| stack_cost_ns(process).unwrap_or(0).into()).collect();
        let is_ours = graph.trace.processes.iter().any(Process::is_ours);
        let bare_call = |(call, timing): (usize, &CallTiming)| {
            let (call, own_ns) = (call as Index, timing.own_ns);
            let (work, class) = (graph.work_of(call), graph.class(call));
            let stack_ns = match graph.call_detail(call).stack.filter(|_| class == CallClass::Launch) {
                Some(_) => stack_costs_ns[graph.trace.threads[graph.call(call).thread].process.index()],
                None => 0,
            };
            let own_ns = match class {
                _ if work.is_empty() => own_ns,
                CallClass::GraphLaunch => {
                    (own_ns - self.launch_ns * work.len() as i64).max(own_ns.min(GRAPH_LAUNCH_NS))
                }
                CallClass::Launch => {
                    (own_ns - stack_ns - self.of_launch(own_ns - stack_ns)).max((own_ns - stack_ns).max(own_ns / 2) / 2)
                }
                _ => (own_ns - self.copy_call_ns).max(own_ns / 2),
            };
            let is_dispatch = graph.calls[call as usize].after.is_some_and(|after| !graph.class(after).is_sync());
            let gap_ns = timing.gap_ns - if is_ours && is_dispatch { self.in_gap(timing.gap_ns) } else { 0 };
            CallTiming { own_ns, gap_ns, ..*timing }
        };
        let calls: Vec<_> = traced.calls.par_iter().enumerate().map(bare_call).collect();
        let bare_work = |(index, &(mut work)): (usize, &WorkTiming)| {
            let Some(call) = graph.work[index].call else { return work };
            let (own_ns, bare_ns) = (traced.calls[call as usize].own_ns, calls[call as usize].own_ns);
            if work.submit_ns <= own_ns && own_ns > 0 {
                work.submit_ns = (work.submit_ns as f64 * bare_ns as f64 / own_ns as f64) as i64;
            }
            let cost_ns = match graph.detail(index as Index).kind {
                WorkKind::Kernel if graph.class(call) == CallClass::GraphLaunch => self.node_ns,
                WorkKind::Kernel => self.kernel_ns,
                WorkKind::Copy | WorkKind::Memset => self.copy_ns,
                _ => 0,
            };
            // Work notes its own start and end, so part of the cost lies inside it.
            let between_ns = work.queue_lag_ns.clamp(0, cost_ns);
            work.queue_lag_ns -= between_ns;
            work.duration_ns -= (cost_ns - between_ns).min(work.duration_ns / 2);
            work
        };
        let work = traced.work.par_iter().enumerate().map(bare_work).collect();
        let mut timing = Timing {
            work,
            calls,
            semaphores: traced.semaphores.clone(),
            host_functions: traced.host_functions.clone(),
            arrivals: traced.arrivals.clone(),
            ..Timing::default()
        };
        remove_framework_tracing(graph, &mut timing);
        remove_timestamp_reads(graph, &mut timing);
        timing
    }
}

/// Makes each launch that `gpuwhy kernel` held up an ordinary one again, and returns them.
pub(super) fn remove_profiling(graph: &Graph, timing: &mut Timing) -> Vec<Index> {
    let held_up = held_up(graph.trace);
    let is_held_up = |&call: &Index| {
        held_up.contains(&(graph.trace.threads[graph.call(call).thread].process, graph.call(call).correlation))
    };
    let calls: Vec<Index> =
        (0..graph.calls.len() as Index).take_while(|_| !held_up.is_empty()).filter(is_held_up).collect();
    for &call in &calls {
        timing.calls[call as usize].remove();
        timing.calls[call as usize].own_ns = USUAL_CALL_NS;
        for work in graph.work_of(call) {
            let work = &mut timing.work[work as usize];
            (work.submit_ns, work.launch_lag_ns, work.unexplained_ns) = (USUAL_CALL_NS, USUAL_CALL_NS, 0);
            work.queue_lag_ns = work.queue_lag_ns.min(USUAL_CALL_NS / 2);
        }
    }
    calls
}

/// The Vulkan layer reads its timestamps after a wait of the program's, and marks each read that took long.
fn remove_timestamp_reads(graph: &Graph, timing: &mut Timing) {
    let trace = graph.trace;
    let spans = trace.spans.iter().take_while(|_| !trace.queues.submissions.is_empty());
    for span in spans.filter(|span| trace.span_details[span.detail].kind == SpanKind::Overhead) {
        let later = (trace.calls.partition_point(|call| call.start_ns < span.end_ns())..trace.calls.len()).map(Id::new);
        let next = later.map_while(|call| graph.index_of(call)).find(|&call| graph.call(call).thread == span.thread);
        if let Some(call) = next.filter(|&call| graph.gap_start_ns(call) <= span.start_ns) {
            let gap_ns = &mut timing.calls[call as usize].gap_ns;
            *gap_ns = (*gap_ns - span.duration_ns).max(0);
        }
    }
}

/// Recording an operator or a Python frame slows the gap in which it begins.
fn remove_framework_tracing(graph: &Graph, timing: &mut Timing) {
    let trace = graph.trace;
    let is_ours = trace.processes.iter().any(Process::is_ours);
    let cost_ns = |kind| match kind {
        SpanKind::Operator if is_ours => OWN_OPERATOR_NS,
        SpanKind::Operator => ESTIMATED_OPERATOR_NS,
        SpanKind::PythonFrame => ESTIMATED_FRAME_NS,
        _ => 0,
    };
    if trace.span_details.iter().all(|detail| cost_ns(detail.kind) == 0) {
        return;
    }
    let first = trace.spans.partition_point(|span| span.start_ns < graph.start_ns);
    let mut spans = trace.spans.as_slice()[first..].iter().peekable();
    let mut pending_ns = vec![0; trace.threads.len()];
    for (call, timing) in (0..).map(|index| graph.call(index)).take(graph.calls.len()).zip(&mut timing.calls) {
        while let Some(span) = spans.next_if(|span| span.start_ns <= call.start_ns) {
            let has_shapes = is_ours && is_described(trace, span);
            pending_ns[span.thread.index()] +=
                if has_shapes { DESCRIBED_OPERATOR_NS } else { cost_ns(trace.span_details[span.detail].kind) };
        }
        timing.gap_ns -= std::mem::take(&mut pending_ns[call.thread.index()]).min(timing.gap_ns.max(0) * 2 / 3);
    }
}

/// The launches that `gpuwhy kernel` held up, by process and correlation.
fn held_up(trace: &Trace) -> rustc_hash::FxHashSet<(Id<Process>, u32)> {
    if !trace.is_profiled() {
        return Default::default();
    }
    let measured = trace
        .samples
        .iter()
        .filter(|sample| sample.correlation != 0)
        .map(|sample| (sample.process, sample.correlation));
    measured.chain(trace.stalls.iter().map(|stall| (stall.process, stall.correlation))).collect()
}

#[cfg(test)]
mod tests {
    use gpuwhy_trace::TraceBuilder;
    use gpuwhy_trace::format::{BatchBuilder, CallRow, Detail, SpanRow, WorkRow};
    use gpuwhy_trace::import::Sink;

    use super::*;
    use crate::index::scope::Scope;
    use crate::replay::Analysis;

    /// Of 101 launches, 100 µs apart, each in an operator with these arguments.
    fn baseline_ns(args: &str) -> i64 {
        let (mut rows, mut builder) = (BatchBuilder::default(), TraceBuilder::default());
        let (name, args) = (rows.text("aten::mm"), rows.text(args));
        let detail = rows.detail(Detail { kind: WorkKind::Kernel, name, ..Default::default() });
        for correlation in 1..=101 {
            let (at_ns, batch) = (i64::from(correlation) * 100_000, &mut rows.batch);
            let (kind, class, duration_ns) = (SpanKind::Operator, CallClass::Launch, 5000);
            batch.spans.push(SpanRow {
                start_ns: at_ns - 100,
                duration_ns: 6000,
                kind,
                name,
                args,
                ..Default::default()
            });
            batch.calls.push(CallRow { start_ns: at_ns, duration_ns, correlation, class, ..Default::default() });
            batch.work.push(WorkRow { start_ns: at_ns + 6000, duration_ns, correlation, detail, ..Default::default() });
        }
        rows.property(None, keys::PRODUCER, keys::GPUWHY);
        builder.add(1, rows.take());
        Analysis::new(&Scope::whole(&builder.finish())).unwrap().baseline_ns
    }

    #[test]
    fn an_operator_costs_more_with_its_shapes() {
        let more_ns = baseline_ns("") - baseline_ns(r#"{"Input Dims": [[4, 4]]}"#);
        assert_eq!(more_ns / (DESCRIBED_OPERATOR_NS - OWN_OPERATOR_NS) / 10, 10, "{more_ns}");
    }
}
