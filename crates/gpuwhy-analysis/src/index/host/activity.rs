//! What a frame of a stack, or a span, says that the host is doing.
//!
//! Only the frameworks' own files and a few words in functions' names are known. What they do not show is
//! [`Activity::Other`], and is named by its function instead.

use gpuwhy_trace::format::FrameKind;

use crate::index::origins::{bare_name, file_name, is_in_package, package_path};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    #[default]
    Other,
    Importing,
    /// Building a model, and reading or uploading its weights.
    LoadingModel,
    GarbageCollection,
    Compilation(Compiler),
    DataLoading(Loader),
    Checkpoint,
    InterpreterLock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Compiler {
    /// Code is loaded onto the GPU, and nothing shows what made it.
    ModuleLoading,
    /// NVRTC, or its counterpart in HIP.
    Runtime,
    Cudnn,
    Numba,
    Triton,
    Xla,
    TorchCompile,
    Autotuning,
}

impl Compiler {
    pub fn doing(self) -> &'static str {
        match self {
            Compiler::ModuleLoading => "the host prepares and loads GPU code",
            Compiler::Runtime => "NVRTC compiles a kernel",
            Compiler::Cudnn => "cuDNN builds a plan and its kernel",
            Compiler::Numba => "Numba compiles a kernel",
            Compiler::Triton => "Triton compiles a kernel",
            Compiler::Xla => "JAX traces and XLA compiles",
            Compiler::TorchCompile => "torch.compile compiles",
            Compiler::Autotuning => "kernels are compiled and timed against each other",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Loader {
    /// The program's own code builds what it uploads next.
    OwnCode,
    /// A DataLoader with no workers.
    MainThread,
    Workers,
    StartingWorkers,
}

/// Which pass of a model a stack is in. A loop inside one runs over layers or tensors, and not over steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pass {
    #[default]
    None,
    Forward,
    Backward,
    Optimizer,
    /// JAX's loop over the arrays of a model.
    PerTensor,
}

/// What a frame and its callers say together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    pub activity: Activity,
    pub pass: Pass,
    pub validates: bool,
    pub generates: bool,
    /// It is where a framework sleeps until a result is ready, with no CUDA call.
    pub awaits_gpu: bool,
}

use Activity::*;

/// A part of a file's path, the start of a function's name, and what they mean. The first that fits counts.
const PYTHON: &[(&str, &str, Activity)] = &[
    ("torch/_dynamo/convert_frame.py", "", Compilation(Compiler::TorchCompile)),
    ("torch/_inductor/compile_fx.py", "compile_fx", Compilation(Compiler::TorchCompile)),
    ("torch/_inductor/async_compile.py", "", Compilation(Compiler::TorchCompile)),
    ("triton_heuristics.py", "precompile", Compilation(Compiler::TorchCompile)),
    ("triton_heuristics.py", "autotune_to_one_config", Compilation(Compiler::Autotuning)),
    ("triton_heuristics.py", "coordinate_descent_tuning", Compilation(Compiler::Autotuning)),
    ("triton/runtime/autotuner.py", "_bench", Compilation(Compiler::Autotuning)),
    ("triton/runtime/jit.py", "_do_compile", Compilation(Compiler::Triton)),
    ("triton/runtime/build.py", "", Compilation(Compiler::Triton)),
    ("triton/compiler/compiler.py", "compile", Compilation(Compiler::Triton)),
    ("triton/compiler/compiler.py", "_init_handles", Compilation(Compiler::Triton)),
    ("jax/_src/compiler.py", "", Compilation(Compiler::Xla)),
    ("jax/_src/interpreters/mlir.py", "", Compilation(Compiler::Xla)),
    ("jax/_src/interpreters/pxla.py", "compile", Compilation(Compiler::Xla)),
    ("jax/_src/interpreters/pxla.py", "lower_sharding_computation", Compilation(Compiler::Xla)),
    ("jax/_src/pjit.py", "_trace_for_jit", Compilation(Compiler::Xla)),
    ("jax/_src/pjit.py", "_create_pjit_jaxpr", Compilation(Compiler::Xla)),
    ("cupy/cuda/compiler.py", "", Compilation(Compiler::Runtime)),
    ("numba/cuda/compiler.py", "", Compilation(Compiler::Numba)),
    ("numba/core/compiler.py", "", Compilation(Compiler::Numba)),
    ("torch/utils/data/dataloader.py", "_get_data", DataLoading(Loader::Workers)),
    ("torch/utils/data/dataloader.py", "_try_get_data", DataLoading(Loader::Workers)),
    ("torch/utils/data/dataloader.py", "_shutdown_workers", DataLoading(Loader::StartingWorkers)),
    ("torch/utils/data/", "", DataLoading(Loader::MainThread)),
    ("torch/serialization.py", "save", Checkpoint),
    ("torch/distributed/checkpoint/state_dict_saver.py", "", Checkpoint),
    ("safetensors/", "save", Checkpoint),
    ("orbax/checkpoint/", "save", Checkpoint),
    ("flax/serialization.py", "to_bytes", Checkpoint),
    ("flax/serialization.py", "msgpack_serialize", Checkpoint),
    ("numpy/lib/", "savez", Checkpoint),
    ("cupy/_io/npz.py", "save", Checkpoint),
    ("joblib/numpy_pickle.py", "dump", Checkpoint),
    ("torch/serialization.py", "load", LoadingModel),
    ("safetensors/", "load", LoadingModel),
    ("torch/nn/init.py", "", LoadingModel),
    ("torch/nn/modules/module.py", "_apply", LoadingModel),
    ("torch/nn/modules/module.py", "load_state_dict", LoadingModel),
    ("torch/nn/modules/", "__init__", LoadingModel),
    ("", "from_pretrained", LoadingModel),
    ("<frozen importlib", "", Importing),
];

const NATIVE_MODULES: &[(&str, Compiler)] = &[
    ("libnvrtc", Compiler::Runtime),
    ("libnvJitLink", Compiler::Runtime),
    ("libnvidia-ptxjitcompiler", Compiler::Runtime),
    ("libnvidia-nvvm", Compiler::Runtime),
    ("libhiprtc", Compiler::Runtime),
    ("libamd_comgr", Compiler::Runtime),
    ("libcudnn_heuristic", Compiler::Cudnn),
];

/// Parts of the names of the functions with which libraries make and time code for a new shape.
const NATIVE_FUNCTIONS: &[(&str, Compiler)] = &[
    ("time_sorted_plan", Compiler::Autotuning),
    ("get_plans_from_find", Compiler::Autotuning),
    ("cudnnFind", Compiler::Autotuning),
    ("cudnnBackendFinalize", Compiler::Cudnn),
    ("cudnn::backend::finalize", Compiler::Cudnn),
    ("Graph::build_plans", Compiler::Cudnn),
    ("xla::Autotuner", Compiler::Xla),
    ("xla::ConfigRunner", Compiler::Xla),
    ("xla::gpu::Autotuner", Compiler::Xla),
    ("xla::gpu::GemmFusionAutotuner", Compiler::Xla),
    ("xla::gpu::GpuCompiler", Compiler::Xla),
    ("xla::HloPassPipeline", Compiler::Xla),
];

/// The words of a name, whether it is written `save_checkpoint` or `saveCheckpoint`.
pub fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let joins = |a: &char, b: &char| a.is_alphabetic() && b.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase());
    letters
        .chunk_by(joins)
        .filter(|word| word[0].is_alphabetic())
        .map(|word| String::from_iter(word).to_lowercase())
        .collect()
}

fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}

pub fn says_validation(words: &[String]) -> bool {
    has_any(words, &["val", "valid", "validate", "validation", "eval", "evaluate", "evaluation"])
}

/// A bare `checkpoint` is left out, since PyTorch and JAX give that name to recomputing activations.
fn says_checkpoint(words: &[String]) -> bool {
    has_any(words, &["save", "write", "dump", "store"])
        && has_any(words, &["checkpoint", "ckpt", "snapshot", "pretrained", "model", "weights", "state", "restart"])
}

impl Activity {
    /// What is being done when a function that does `self` calls one that does `inner`. The outer purpose holds: a
    /// compiler may import, and a data loader may save.
    fn then(self, inner: Activity) -> Activity {
        match (self, inner) {
            (outer, Other) => outer,
            (Other, inner) => inner,
            (Importing | LoadingModel, Importing | LoadingModel) => self,
            (Importing | LoadingModel, inner) => inner,
            (Compilation(outer), Compilation(inner)) => Compilation(outer.max(inner)),
            (DataLoading(outer), DataLoading(inner)) => DataLoading(outer.max(inner)),
            (outer, _) => outer,
        }
    }

    /// Whether the GPU calls made during it are its own, and no part of the program's step.
    pub fn has_own_calls(self) -> bool {
        matches!(self, Compilation(_) | Checkpoint)
    }

    /// Whether it has a rule of its own.
    pub fn is_cause(self) -> bool {
        !matches!(self, Other | Importing | LoadingModel)
    }

    pub fn of_range(name: &str) -> Activity {
        match name {
            "Python GC" | "<built-in function collect>" => GarbageCollection,
            _ if name.starts_with("enumerate(DataLoader)#_Multi") => DataLoading(Loader::Workers),
            _ if name.starts_with("enumerate(DataLoader)#") => DataLoading(Loader::MainThread),
            _ if name.ends_with("(dynamo_timed)") && name.contains("compile") => Compilation(Compiler::TorchCompile),
            _ if name.len() < 40 && says_checkpoint(&words(name)) => Checkpoint,
            _ => Other,
        }
    }
}

impl Marks {
    pub fn of_frame(kind: FrameKind, function: &str, file: &str, module: &str) -> Marks {
        match kind {
            FrameKind::Python => Self::of_python(function, file),
            FrameKind::Native => Marks { activity: Self::native_activity(function, module), ..Marks::default() },
            _ => Marks::default(),
        }
    }

    fn native_activity(function: &str, module: &str) -> Activity {
        let by_module = NATIVE_MODULES.iter().find(|(start, _)| file_name(module).starts_with(start));
        match NATIVE_FUNCTIONS.iter().find(|(part, _)| function.contains(part)).or(by_module) {
            Some(&(_, compiler)) => Compilation(compiler),
            None if says_checkpoint(&words(bare_name(function))) => Checkpoint,
            None => Other,
        }
    }

    fn of_python(qualified: &str, file: &str) -> Marks {
        let function = qualified.rsplit('.').next().unwrap_or(qualified);
        let (words, is_in) = (words(function), |part: &str| package_path(file).contains(part));
        let known = PYTHON.iter().find(|(part, start, _)| is_in(part) && function.starts_with(start));
        let activity = match known {
            _ if qualified.starts_with("_MultiProcessingDataLoaderIter.") && function != "_next_data" => {
                DataLoading(if ["__init__", "_shutdown_workers"].contains(&function) {
                    Loader::StartingWorkers
                } else {
                    Loader::Workers
                })
            }
            Some(&(.., activity)) => activity,
            None if says_checkpoint(&words) && !is_in_package(file, "torch/") => Checkpoint,
            None => Other,
        };
        let pass = match function {
            "_call_impl" | "wrapped_module_method" => Pass::Forward,
            "backward" | "grad" if is_in("torch/autograd/") => Pass::Backward,
            _ if is_in("jax/_src/interpreters/ad.py") => Pass::Backward,
            "tree_map" if is_in("jax/") => Pass::PerTensor,
            _ if is_in("torch/optim/") && !is_in("lr_scheduler") && !function.contains("zero_grad") => Pass::Optimizer,
            _ => Pass::None,
        };
        let is_platform = is_in_package(file, "torch/") || is_in_package(file, "jax/");
        let (validates, generates) = (says_validation(&words) && !is_platform, function == "generate");
        let awaits_gpu = is_in("jax/_src/") && ["_value", "block_until_ready", "try_to_block"].contains(&function);
        Marks { activity, pass, validates, generates, awaits_gpu }
    }

    /// Those of a frame whose own marks are `inner`, and whose caller has these.
    pub fn then(self, inner: Marks) -> Marks {
        Marks {
            activity: self.activity.then(inner.activity),
            // An optimizer may be handed a closure that runs the model, as Lightning's is.
            pass: if inner.pass == Pass::None { self.pass } else { inner.pass },
            validates: self.validates || inner.validates,
            generates: self.generates || inner.generates,
            awaits_gpu: self.awaits_gpu || inner.awaits_gpu,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn activity(frames: &[(&str, &str)]) -> Activity {
        let marks = frames.iter().map(|(file, function)| Marks::of_python(function, file));
        marks.fold(Marks::default(), Marks::then).activity
    }

    #[test]
    fn the_outer_purpose_holds_unless_the_inner_one_refines_it() {
        let (import, dynamo) = (("<frozen importlib._bootstrap>", "_load"), ("/v/torch/_dynamo/convert_frame.py", "f"));
        let (triton, next) =
            (("/v/triton/compiler/compiler.py", "compile"), ("/v/torch/utils/data/dataloader.py", "f"));
        assert_eq!(activity(&[dynamo, import, triton]), Compilation(Compiler::TorchCompile));
        assert_eq!(activity(&[import, ("train.py", "<module>"), triton]), Compilation(Compiler::Triton));
        assert_eq!(activity(&[next, ("/v/torch/serialization.py", "load")]), DataLoading(Loader::MainThread));
        assert_eq!(activity(&[next, (next.0, "_try_get_data"), (next.0, "f")]), DataLoading(Loader::Workers));
    }

    #[test]
    fn saving_is_a_checkpoint_and_recomputing_activations_is_not() {
        assert_eq!(activity(&[("train.py", "Trainer._save_checkpoint")]), Checkpoint);
        let in_environment = "/envs/torch/lib/python3.12/site-packages/transformers/trainer.py";
        assert_eq!(activity(&[(in_environment, "Trainer._save_checkpoint")]), Checkpoint);
        assert_eq!(Marks::native_activity("io::writeCheckpoint(float const*)", "solver"), Checkpoint);
        for frame in [("/v/torch/utils/checkpoint.py", "checkpoint"), ("a.py", "load_checkpoint"), ("a.py", "restore")]
        {
            assert_eq!(activity(&[frame]), Other, "{frame:?}");
        }
    }
}
