//! Follows a thread through PyTorch's operators, and has the tensors of each outermost one scanned.
//!
//! Those within it are its own business: a softmax that is safe for masked rows makes NaNs, and then replaces them.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::{Moment, Operation, Role};
use crate::inject::check::errors::During;
use crate::inject::check::model::layout::{IS_INFINITE, IS_NAN};
use crate::inject::check::model::origins::Work;
pub use crate::inject::check::model::tensor::{Element, Tensor};
use crate::inject::check::{CHECKER, Checker, calls};
use crate::inject::lock;
use crate::inject::memory::Direct;
use crate::inject::python::Instance;
use crate::inject::recorder::stacks::Stack;
use crate::inject::recorder::thread_log::ThisThread;

const MODULE_CALL: &str = "Module._wrapped_call_impl";
const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";
const SCALE_CHECK: &str = "aten::_amp_foreach_non_finite_check_and_unscale_";
const SCALE_UPDATE: &str = "aten::_amp_update_scale_";
/// Their first tensor's old values do not matter.
const OVERWRITING: [&str; 9] = [
    "aten::copy_",
    "aten::fill_",
    "aten::zero_",
    "aten::normal_",
    "aten::uniform_",
    "aten::bernoulli_",
    "aten::exponential_",
    "aten::_foreach_copy_",
    "aten::_foreach_zero_",
];
/// Words in the names of those that put the number which they are given into their output.
const FILLING: [&str; 6] = ["fill", "full", "where", "pad", "scalar_tensor", "index_put"];
/// Nodes of the backward pass whose forward lines are remembered, and modules that are told apart.
const MOST_NODES: usize = 1 << 16;
const MOST_MODULES: usize = 100_000;

/// PyTorch's current stream on a GPU. It is set once operators are followed.
pub static CURRENT_STREAM: OnceLock<fn(u8) -> Option<usize>> = OnceLock::new();

/// An operator's inputs, or its outputs.
#[derive(Default)]
pub struct Values {
    /// Those on a GPU that hold floating-point numbers.
    pub tensors: Vec<Tensor>,
    /// How many of them the first argument has.
    pub in_first: usize,
    /// The whole memory behind each tensor on a GPU, and its type if that is a floating-point one.
    pub storages: Vec<(Range<u64>, Option<Element>)>,
    /// A number among them is a NaN, or infinite.
    pub has_special_number: bool,
    pub has_host_tensor: bool,
    /// A subclass such as DTensor has no memory of its own, and runs other operators on the tensors that it wraps.
    pub has_wrapper: bool,
}

struct Scanned {
    record: usize,
    name: &'static str,
    inputs: Values,
    /// Once a nested operator or a launch has needed them.
    place: Option<(u32, &'static str)>,
}

#[derive(Default)]
struct Thread {
    scanned: Option<Scanned>,
    /// The open ranges that say something about the work within, each with the moment before it.
    around: Vec<(usize, Moment)>,
    moment: Moment,
    /// By the address of the name, which a range of the user's may reuse.
    names: FxHashMap<usize, &'static str>,
}

#[derive(Default)]
pub struct Shared {
    optimizer_steps: AtomicU64,
    scaler_steps: AtomicU64,
    enclosures: AtomicU64,
    /// By sequence number: that number, and the forward pass's stack and module.
    nodes: Mutex<FxHashMap<usize, (u32, u32, &'static str)>>,
    modules: Mutex<Modules>,
}

#[derive(Default)]
struct Modules {
    names: FxHashMap<Instance, &'static str>,
    /// By class.
    counts: FxHashMap<String, usize>,
}

thread_local! {
    static THREAD: RefCell<ManuallyDrop<Thread>> = RefCell::default();
    static IS_SCANNED: Cell<bool> = const { Cell::new(false) };
    // Once the operator has given the GPU work: its last kernel, which is the one that writes its result.
    static LAST_KERNEL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Whether the thread is in an operator whose outputs will be scanned.
pub fn is_in_one() -> bool {
    IS_SCANNED.get()
}

/// `kernel` is empty for a copy or a memset.
pub fn launched(kernel: &'static str) {
    LAST_KERNEL.set(LAST_KERNEL.get().filter(|_| kernel.is_empty()).or(Some(kernel)));
}

fn checker() -> Option<&'static Checker> {
    CHECKER.get().filter(|checker| !checker.recorder.is_stopped() && !checker.is_closed.load(Relaxed))
}

/// `is_node` is for a function of the backward pass.
pub fn begins(record: usize, name: &str, sequence: Option<u32>, is_node: bool, inputs: impl FnOnce() -> Values) {
    let Some(checker) = checker() else { return };
    THREAD.with_borrow_mut(|thread| {
        let thread = &mut **thread;
        let is_backward = thread.moment.work.is_backward || is_node || name.starts_with(BACKWARD_NODE);
        if thread.scanned.is_none() {
            let known = thread.names.get(&(name.as_ptr() as usize)).copied().filter(|known| *known == name);
            let mut keep = || {
                let kept = known.unwrap_or_else(|| checker.recorder.intern(name));
                if known.is_none() && thread.names.len() < MOST_NODES {
                    thread.names.insert(name.as_ptr() as usize, kept);
                }
                kept
            };
            if name.starts_with("aten::") {
                let name = keep();
                thread.scanned = Some(inputs()).filter(|it| !it.has_wrapper).map(|inputs| Scanned {
                    record,
                    name,
                    inputs,
                    place: None,
                });
                checker.operator_begins(thread);
            } else if is_node || name.starts_with("CompiledFunction") || name.starts_with("Torch-Compiled Region") {
                let name = keep();
                checker.enter(thread, record, name, sequence.filter(|_| is_node), is_backward);
            } else if name.starts_with(BACKWARD_NODE) {
                thread.around.push((record, thread.moment));
                thread.moment.work.is_backward = true;
            } else if name.starts_with("Optimizer.step#") && !thread.moment.is_in_optimizer {
                thread.around.push((record, thread.moment));
                thread.moment.is_in_optimizer = true;
            }
        }
        // A recomputed forward pass numbers its nodes on the backward thread, from 0 again.
        if let Some(sequence) = sequence.filter(|_| !is_backward) {
            let (stack, module) = match &mut thread.scanned {
                Some(scanned) => *scanned.place.get_or_insert_with(|| checker.python_place()),
                None => checker.python_place(),
            };
            lock(&checker.operators.nodes).insert(sequence as usize % MOST_NODES, (sequence, stack, module));
        }
    });
}

pub fn ends(record: usize, outputs: impl FnOnce() -> Option<Values>) {
    let Some(checker) = checker() else { return };
    THREAD.with_borrow_mut(|thread| {
        if let Some(scanned) = thread.scanned.take_if(|scanned| scanned.record == record) {
            IS_SCANNED.set(false);
            checker.operator_ends(thread, scanned, outputs());
        } else if let Some(at) = thread.around.iter().rposition(|open| open.0 == record) {
            let before = thread.around[at].1;
            thread.around.truncate(at);
            if thread.moment.is_in_optimizer && !before.is_in_optimizer {
                checker.operators.optimizer_steps.fetch_add(1, Relaxed);
            }
            thread.moment = before;
        }
    });
}

/// A tensor has been made without an operator, as compiled code does.
pub fn made(values: Values) {
    checker().inspect(|checker| checker.types.set_tensors(&values.storages));
}

impl Checker {
    fn enter(&self, thread: &mut Thread, record: usize, name: &'static str, node: Option<u32>, is_backward: bool) {
        thread.around.push((record, thread.moment));
        let moment = &mut thread.moment;
        // A checkpoint's node runs a whole backward pass, whose nodes are each their own.
        if moment.work.enclosure == 0 || node.is_some() {
            moment.work.enclosure = self.operators.enclosures.fetch_add(1, Relaxed) + 1;
            moment.during.operator = name;
        }
        moment.work.is_backward = is_backward;
        let made_by =
            |node| lock(&self.operators.nodes).get(&(node as usize % MOST_NODES)).copied().filter(|it| it.0 == node);
        if let Some((_, stack, module)) = node.and_then(made_by) {
            (moment.forward_stack, moment.during.module) = (stack, module);
        }
    }

    /// The thread's Python stack, and the innermost module in it, named as in `stats modules`.
    fn python_place(&self) -> (u32, &'static str) {
        let stack = ThisThread::with(self.recorder, |this| this.stacks.take_only_python(self.recorder)).unwrap_or(0);
        let Some(python) = self.recorder.stacks.sound_python().filter(|_| stack != 0) else { return (stack, "") };
        // SAFETY: these are this thread's own frames, which keep their code and their arguments alive.
        let memory = unsafe { Direct::new() };
        let Modules { names, counts } = &mut *lock(&self.operators.modules);
        let mut innermost = "";
        for module in python.instances_in(memory, python.thread_state(), MODULE_CALL).unwrap_or_default() {
            if !names.contains_key(&module) && names.len() < MOST_MODULES {
                let class = python.class_name(memory, module).unwrap_or_default();
                let count = counts.entry(class.clone()).and_modify(|count| *count += 1).or_default();
                names.insert(module, self.recorder.intern(&format!("{class}_{count}")));
            }
            innermost = names.get(&module).copied().unwrap_or("");
        }
        (stack, innermost)
    }

    /// Counted from 1.
    pub(super) fn step(&self) -> u64 {
        // A scaler skips the optimizer's step after an overflow, and there may be several optimizers.
        let [scaler, optimizer] =
            [&self.operators.scaler_steps, &self.operators.optimizer_steps].map(|it| it.load(Relaxed));
        1 + if scaler > 0 { scaler } else { optimizer }
    }

    fn moment_in(&self, thread: &Thread, module: &'static str) -> Moment {
        let Moment { work, during, forward_stack, .. } = thread.moment;
        let pass = match () {
            _ if work.is_backward => "backward",
            _ if thread.moment.is_in_optimizer => "optimizer",
            _ if CURRENT_STREAM.get().is_some() => "forward",
            _ => "",
        };
        let module = if forward_stack != 0 { during.module } else { module };
        Moment { during: During { step: Some(self.step()), module, pass, ..during }, ..thread.moment }
    }

    /// For a patched kernel's launch.
    pub(super) fn moment(&self) -> Moment {
        let module = if CURRENT_STREAM.get().is_some() { self.python_place().1 } else { "" };
        THREAD.with(|thread| thread.try_borrow().map(|thread| self.moment_in(&thread, module)).unwrap_or_default())
    }

    /// Without an optimizer, nothing says where a step ends.
    pub(in crate::inject::check) fn has_steps(&self) -> bool {
        self.operators.scaler_steps.load(Relaxed) + self.operators.optimizer_steps.load(Relaxed) > 0
    }

    pub(super) fn has_scaler(&self) -> bool {
        self.operators.scaler_steps.load(Relaxed) > 0
    }

    /// What an operator overwrites cannot be searched afterwards, so it is scanned first.
    fn operator_begins(&'static self, thread: &mut Thread) {
        LAST_KERNEL.set(None);
        let Some(mut scanned) = thread.scanned.take() else { return };
        let (name, inputs) = (scanned.name, &scanned.inputs);
        if name.ends_with('_') && !OVERWRITING.contains(&name) {
            let role = if name == SCALE_CHECK { Role::ChecksScale } else { Role::Reads };
            let tensors = inputs.tensors
                [..if name.contains("_fused_") { inputs.tensors.len() } else { inputs.in_first }]
                .to_vec();
            self.submit(thread, &mut scanned, role, tensors, 0);
        }
        thread.scanned = Some(scanned);
        IS_SCANNED.set(true);
    }

    fn operator_ends(&'static self, thread: &Thread, mut scanned: Scanned, outputs: Option<Values>) {
        let (name, has_launched) = (scanned.name, LAST_KERNEL.get().is_some());
        let Some(outputs) = outputs else {
            let gap = "operators whose outputs could not be read in this version of PyTorch";
            // The layout is learnt from the first tensor of more than one element.
            if has_launched && scanned.inputs.tensors.iter().any(|tensor| tensor.elements() > 1) {
                self.with_state(|state| {
                    state.errors.not_modelled(gap, "");
                    Ok(())
                });
            }
            return;
        };
        self.types.set_tensors(&outputs.storages);
        if !has_launched || name == SCALE_CHECK {
            return;
        }
        let inputs = &scanned.inputs;
        let is_filling = FILLING.iter().any(|word| name.contains(word));
        let is_given = inputs.has_special_number || inputs.has_host_tensor;
        let intends =
            if is_filling && is_given { IS_NAN | IS_INFINITE } else { u32::from(is_filling || is_given) * IS_INFINITE };
        let is_download = outputs.has_host_tensor || matches!(name, "aten::item" | "aten::_local_scalar_dense");
        let (role, tensors) = match () {
            _ if name == SCALE_UPDATE => (Role::UpdatesScale, outputs.tensors),
            _ if !outputs.tensors.is_empty() && inputs.has_host_tensor => (Role::Uploads, outputs.tensors),
            _ if !outputs.tensors.is_empty() => (Role::Writes, outputs.tensors),
            // Those that change lists of tensors return nothing.
            _ if name.contains("_fused_") => (Role::Writes, inputs.tensors.clone()),
            _ if name.ends_with('_') && !is_download => (Role::Writes, inputs.tensors[..inputs.in_first].to_vec()),
            _ => (if is_download { Role::Downloads } else { Role::Reads }, inputs.tensors.clone()),
        };
        self.submit(thread, &mut scanned, role, tensors, intends);
        if name == SCALE_UPDATE {
            self.operators.scaler_steps.fetch_add(1, Relaxed);
        }
    }

    fn submit(&'static self, thread: &Thread, from: &mut Scanned, role: Role, scanned: Vec<Tensor>, intends: u32) {
        let stream = scanned.first().zip(CURRENT_STREAM.get()).and_then(|(first, stream_of)| stream_of(first.device));
        let Some(stream) = stream else { return };
        let (stack, module) = *from.place.get_or_insert_with(|| self.python_place());
        let mut moment = self.moment_in(thread, module);
        moment.work = Work { intends, ..moment.work };
        // In a backward pass, the node's name says more than that of the `aten::div` which it is made of.
        if !moment.work.is_backward || moment.during.operator.is_empty() {
            moment.during.operator = from.name;
        }
        let python = if moment.forward_stack != 0 { moment.forward_stack } else { stack };
        let is_python = self.recorder.stacks.python().is_some();
        let stack = if is_python { Stack { python, native: 0 } } else { self.take_stack(from.name.as_ptr() as usize) };
        let mut inputs = if role == Role::Writes { std::mem::take(&mut from.inputs.tensors) } else { Vec::new() };
        if OVERWRITING.contains(&from.name) {
            inputs.drain(..from.inputs.in_first.min(inputs.len()));
        } else if !from.name.ends_with('_') {
            // A tensor that is given as `out=` comes last.
            inputs.pop_if(|last| scanned.iter().any(|output| output.start == last.start));
        }
        let kernel = LAST_KERNEL.get().unwrap_or("");
        let operation =
            Operation { role, moment, kernel, stack, scanned, inputs, searched: 0, is_in_graph: false, sightings: 0 };
        calls::as_checker(|| {
            self.with_state(|state| {
                self.read_logs(state);
                self.scan(state, operation, stream)
            })
        });
    }
}
