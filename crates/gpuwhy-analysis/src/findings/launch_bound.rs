use gpuwhy_trace::format::{CallClass, WorkKind};

use super::Framework::{Any, CuPy, Jax, Native, PyTorch, Sglang, Vllm};
use super::host::interpreter_lock;
use super::{Candidate, Context, Rule};
use crate::base::thresholds::findings::{FEWEST_GRAPH_KERNELS, LONGEST_MEAN_KERNEL_NS};
use crate::base::thresholds::replay::{BLOCKING_CALL_NS, GRAPH_LAUNCH_NS, NODE_GAP_NS};
use crate::base::units;
use crate::index::operators::XLA_PROGRAM;
use crate::replay::graph::{Bound, Index, Timing};

pub const RULE: Rule = Rule {
    name: "launch_bound",
    meaning: "Many short kernels are launched with only short host gaps between them, and the GPU finishes each \
        before the next arrives. The what-if replays each run of them as one CUDA graph, which removes those gaps, \
        the framework's time included.",
    // Threads that queue for the interpreter's lock launch slowly because of that.
    find: |context| if interpreter_lock::holds_peers_up(context) { Vec::new() } else { as_graphs(context) },
};

/// What a library's threads that launch no kernel do during the runs, as JAX's upload each number that an operation is
/// given. It is done for the runs, and goes with them. A long gap before it is the program's own work, and stays.
fn calls_of_helpers(context: &Context, runs: &[Vec<Index>], belongs: impl Fn(Index) -> bool) -> Vec<Index> {
    let graph = context.graph;
    if context.audience().framework != Jax {
        return Vec::new();
    }
    let (is_helper, process) = (graph.helper_threads(), |call| graph.process_of_call(call));
    let during =
        runs.iter().flat_map(|run| (run[0]..run[run.len() - 1]).filter(move |&call| process(call) == process(run[0])));
    let goes = |&call: &Index| belongs(call) && !context.analysis.is_long_gap(call);
    during.filter(|&call| is_helper[graph.call(call).thread.index()]).filter(goes).collect()
}

fn in_jax(context: &Context) -> &'static str {
    let trace = context.graph.trace;
    let is_program = Vec::from_iter(trace.span_details.iter().map(|it| trace.texts[it.name].starts_with(XLA_PROGRAM)));
    let programs = trace.spans.iter().filter(|span| is_program[span.detail.index()]);
    let calls = programs.filter(|span| context.analysis.reaches_into(span.start_ns, span.end_ns())).count();
    match context.steps().map(|steps| (calls + steps / 2) / steps) {
        Some(1) => {
            "A step is one jitted call already, so give each launch more to do. Move a Python loop into the call with \
             jax.lax.scan, and raise the `unroll` of a loop that is inside it."
        }
        _ => "Put the whole step into one jax.jit, so that XLA fuses it and launches it at once.",
    }
}

pub(super) fn as_graphs(context: &Context) -> Vec<Candidate> {
    let graph = context.graph;
    // What stream capture can take. A graph launch is not among them: its gaps are gone already.
    let belongs = |call: Index| {
        use CallClass::*;
        let is_capturable = matches!(
            graph.class(call),
            Launch | Memset | CopyAsync | EventRecord | StreamWait | Query | HostFunction | Other
        );
        is_capturable
            && context.analysis.host_gaps().purpose(call).is_none()
            && !context.waits_for_own_copy(call)
            && context.analysis.baseline.calls[call as usize].own_ns < BLOCKING_CALL_NS
    };
    let kernels_of = |run: &[Index]| {
        context.work_of(run).filter(|&work| graph.detail(work).kind == WorkKind::Kernel).collect::<Vec<_>>()
    };
    let is_launch_bound = |run: &Vec<Index>| {
        let kernels = kernels_of(run);
        let waited = kernels.iter().filter(|&&kernel| graph.work[kernel as usize].bound == Bound::Launch).count();
        let is_short = context.gpu_ns(&kernels) <= LONGEST_MEAN_KERNEL_NS * kernels.len() as i64;
        kernels.len() >= FEWEST_GRAPH_KERNELS
            && is_short
            && context.queue_kind(kernels[0]).is_none()
            && waited * 4 >= kernels.len()
            && kernels.len() * 2 >= context.work_of(run).count()
    };
    let runs: Vec<Vec<Index>> = context.runs(belongs).into_iter().filter(is_launch_bound).collect();
    let kernels: Vec<Index> = runs.iter().flat_map(|run| kernels_of(run)).collect();
    if kernels.is_empty() {
        return Vec::new();
    }
    let baseline = &context.analysis.baseline;
    // The gap before a run is no part of it.
    let calls = runs.iter().flatten().map(|&call| baseline.calls[call as usize]);
    let host_ns = calls.map(|call| call.gap_ns + call.own_ns).sum::<i64>()
        - runs.iter().map(|run| baseline.calls[run[0] as usize].gap_ns).sum::<i64>();
    // A traced kernel's duration holds what tracing a node costs, and an untraced graph pays none of that.
    let as_node = |work: Index| {
        let node_ns = context.analysis.traced.work[work as usize].duration_ns + NODE_GAP_NS
            - context.analysis.tracer_cost.node_ns;
        (work, node_ns - baseline.work[work as usize].duration_ns)
    };
    let nodes: Vec<(Index, i64)> = runs.iter().flat_map(|run| context.work_of(run)).map(as_node).collect();
    let helpers = calls_of_helpers(context, &runs, belongs);
    let gpu_ns = context.gpu_ns(&kernels);
    let when = if gpu_ns < host_ns { "between them" } else { "after the shorter ones" };
    vec![Candidate {
        message: format!(
            "Kernels of {} on average are launched {}. The host needs {} for each, so the GPU waits {when}.",
            units::duration(gpu_ns / kernels.len() as i64),
            context.how_often(kernels.len()),
            units::duration(host_ns / kernels.len() as i64)
        ),
        remedy: context.remedy(&[
            (PyTorch, "Replay them as a CUDA graph: torch.compile(mode=\"reduce-overhead\"), or torch.cuda.graph(). A larger batch also helps."),
            (Jax, in_jax(context)),
            (CuPy, "Fuse them with cupy.fuse or an ElementwiseKernel, or replay them as a CUDA graph with a stream's begin_capture()."),
            (Vllm, "Let vLLM replay such batches as a CUDA graph: leave out --enforce-eager, and have cudagraph_capture_sizes cover them."),
            (Sglang, "Let SGLang replay such batches as a CUDA graph: leave out --disable-cuda-graph, and have --cuda-graph-max-bs cover them."),
            (Native, "Capture them in a CUDA graph (cudaStreamBeginCapture) and launch that, or fuse them into fewer kernels."),
            (Any, "Replay them as a CUDA graph, or fuse them into fewer kernels. A larger batch also helps."),
        ]),
        place: context.place_of_work(&kernels),
        evidence: runs.iter().map(|run| context.run_times(run)).collect(),
        edit: Box::new(move |timing: &mut Timing| {
            for &call in &helpers {
                timing.calls[call as usize].remove();
                timing.calls[call as usize].gap_ns = 0;
            }
            for run in &runs {
                run.iter().for_each(|&call| timing.calls[call as usize].remove());
                run[1..].iter().for_each(|&call| timing.calls[call as usize].gap_ns = 0);
                timing.calls[run[0] as usize].gap_ns += GRAPH_LAUNCH_NS;
            }
            for &(index, change_ns) in &nodes {
                let work = &mut timing.work[index as usize];
                work.queue_lag_ns = 0;
                work.duration_ns = (work.duration_ns + change_ns).max(work.duration_ns / 2);
            }
        }),
    }]
}
