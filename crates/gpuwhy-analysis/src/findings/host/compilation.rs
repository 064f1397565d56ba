use gpuwhy_trace::format::Text;
use rustc_hash::FxHashSet;

use super::{Instance, Stalls};
use crate::base::durations::total_ns;
use crate::base::thresholds::findings::NEW_SHAPE_NS;
use crate::findings::Framework::{Any, CuPy, Native, PyTorch};
use crate::findings::{Candidate, Context, Rule};
use crate::index::host::{Activity, Compiler};
use crate::replay::Cause;
use crate::replay::graph::{Index, Timing};

pub const RULE: Rule = Rule {
    name: "compilation",
    meaning: "After the warm-up, the GPU still waits while the host compiles, tunes or loads kernels: torch.compile, \
        Triton, XLA, NVRTC, cuDNN's plans, autotuning, or CUDA's lazy loading of a module. The what-if removes that, \
        with the kernels that were launched only to be timed.",
    find,
};

/// When work was launched with a grid or a size that its kernel, or its kind of copy, had not had before.
fn new_shapes(context: &Context) -> Vec<i64> {
    let trace = context.graph.trace;
    let (mut is_seen, mut names, mut shapes) =
        (vec![false; trace.details.len()], FxHashSet::default(), FxHashSet::default());
    let firsts = trace.work.iter().filter(|work| !std::mem::replace(&mut is_seen[work.detail.index()], true));
    let is_new_shape = |work: &&gpuwhy_trace::Work| {
        let it = &trace.details[work.detail];
        let name: (Text, _) = (it.name, it.direction);
        shapes.insert((name, it.grid_x, it.grid_y, it.grid_z, it.bytes)) & !names.insert(name)
    };
    let mut times: Vec<i64> =
        firsts.filter(is_new_shape).filter_map(|work| Some(trace.calls[work.call?].start_ns)).collect();
    times.sort_unstable();
    times
}

/// Whether most of the time goes to stalls that come with a shape that is new.
fn follows_new_shapes(context: &Context, instances: &[Instance]) -> bool {
    let times = new_shapes(context);
    let has_one = |&&Instance { start_ns, end_ns, .. }: &&Instance| {
        let next = times.get(times.partition_point(|&time_ns| time_ns < start_ns - NEW_SHAPE_NS));
        next.is_some_and(|&time_ns| time_ns <= end_ns + NEW_SHAPE_NS)
    };
    let length_ns = Instance::length_ns;
    total_ns(instances.iter().filter(has_one).map(length_ns)) * 2 > total_ns(instances.iter().map(length_ns))
}

/// cuDNN compiles with NVRTC, and a sample inside NVRTC may be too deep to show who called it.
fn is_for_cudnn(context: &Context, stalls: &Stalls) -> bool {
    let (graph, trace) = (context.graph, context.graph.trace);
    let has_cudnn = |&(call, _): &(Index, Activity)| {
        let mut frames = graph.call_detail(call).stack.into_iter().flat_map(|stack| trace.frames_of(stack));
        frames.any(|frame| trace.texts[frame.module].contains("libcudnn"))
    };
    stalls.calls.iter().filter(|call| has_cudnn(call)).count() * 2 > stalls.calls.len()
}

fn remedy(context: &Context, compiler: Compiler, has_new_shapes: bool) -> String {
    const PAD: &str =
        "Pad the sizes that change to a few values, such as multiples of 128, so that each is compiled once.";
    let or_pad = |other: &str| format!("{PAD} {other}");
    match (compiler, has_new_shapes) {
        (Compiler::TorchCompile, true) => or_pad("Or compile with dynamic=True; TORCH_LOGS=recompiles names the guard that fails."),
        (Compiler::TorchCompile, false) => "Run with TORCH_LOGS=recompiles, which names the guard that fails. Pass a number that changes as a tensor.".to_owned(),
        (Compiler::Xla, true) => or_pad("JAX_EXPLAIN_CACHE_MISSES=1 names the argument."),
        (Compiler::Xla, false) => "Run with JAX_EXPLAIN_CACHE_MISSES=1, which says why. Make each jitted function once, and keep what changes out of its static arguments.".to_owned(),
        (Compiler::Triton, _) => "Triton compiles again for each value of a tl.constexpr argument. Pass what changes as an ordinary argument, or round it to a few values.".to_owned(),
        (Compiler::Autotuning, true) => or_pad("Or take those sizes out of what the tuner is keyed on, or switch it off."),
        (_, true) => PAD.to_owned(),
        (Compiler::ModuleLoading, false) => context.remedy(&[
            (Native, "Run each kernel once during the warm-up, or set CUDA_MODULE_LOADING=EAGER, and load each module only once."),
            (Any, "Run each kernel once during the warm-up, and keep compiled kernels for their next use."),
        ]),
        (_, false) => context.remedy(&[
            (CuPy, "Build each kernel once, and pass what changes as an argument instead of writing it into the source."),
            (PyTorch, "Run each shape and each path of the model once during the warm-up."),
            (Any, "Build each kernel once and keep it, and pass what changes as an argument."),
        ]),
    }
}

fn find(context: &Context) -> Vec<Candidate> {
    let (graph, stalls) = (context.graph, Stalls::of(context, Cause::Compilation));
    let Some(Activity::Compilation(mut compiler)) = stalls.activity() else { return Vec::new() };
    if compiler <= Compiler::Runtime && is_for_cudnn(context, &stalls) {
        compiler = Compiler::Cudnn;
    }
    let is_hip = compiler == Compiler::Runtime && context.audience().is_amd;
    let doing = if is_hip { "hipRTC compiles a kernel" } else { compiler.doing() };
    let is_timed = stalls.calls.iter().any(|(_, activity)| *activity == Activity::Compilation(Compiler::Autotuning));
    let (doing, compiler) = match compiler == Compiler::Cudnn && is_timed {
        true => ("cuDNN builds plans and times them against each other", Compiler::Autotuning),
        false => (doing, compiler),
    };
    let instances = stalls.instances();
    let has_new_shapes = follows_new_shapes(context, &instances);
    let trigger = match (has_new_shapes, instances.len()) {
        (true, 1) => " It comes with a shape that the program had not used before.",
        (true, _) => " It keeps coming with shapes that the program had not used before.",
        (false, 1) => " No kernel gets a new shape then. If that is the code's first use, run it during the warm-up.",
        (false, _) => " No kernel gets a new shape then, so something else sets it off.",
    };
    let message = |when: &str| format!("The GPU waits while {doing} {when}.{trigger}");
    let Some(found) = stalls.candidate(message, remedy(context, compiler, has_new_shapes)) else { return Vec::new() };
    // A first launch that loads its module still has to launch.
    let is_trial = |&&(_, activity): &&(Index, Activity)| activity != Activity::Compilation(Compiler::ModuleLoading);
    let trials: Vec<Index> = stalls.calls.iter().filter(is_trial).flat_map(|&(call, _)| graph.work_of(call)).collect();
    let calls: Vec<(Index, Vec<Index>)> =
        stalls.calls.iter().map(|&(call, _)| (call, graph.work_of(call).collect())).collect();
    let removal = found.edit;
    let edit = move |timing: &mut Timing| {
        removal(timing);
        for (call, work) in &calls {
            timing.calls[*call as usize].remove();
            work.iter().for_each(|&work| timing.work[work as usize].submit_ns = 0);
        }
        trials.iter().for_each(|&work| timing.work[work as usize].remove());
    };
    vec![Candidate { edit: Box::new(edit), ..found }]
}
