//! PyTorch's operators, modules and `record_function` ranges, from the hook that its own profiler uses.
//!
//! That hook is C++. Its functions and its one struct have kept their shape through PyTorch 2, and are declared here by
//! hand, since the program's PyTorch is not known when gpuwhy is built.

mod checked;
mod inputs;
mod modules;
pub mod tensors;

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use libloading::os::unix::Library;

use super::cuda::Cuda;
use super::memory::Direct;
use super::recorder::Recorder;
use super::recorder::backend::{Backend, PerProcess};
use super::recorder::describing::{MODULE, SWITCH};
use super::recorder::ranges::{Attributes, Domain, Payload, Range, push_range};
use super::recorder::thread_log::{ThisThread, ThreadLog};
use super::recorder::writer::Output;
use super::{guard, lock};
use crate::base::modules::{reopen, wait_for_loads};
use crate::format::SpanKind;
use crate::format::keys::note;
use crate::now_ns;
use crate::protocol::settings::Describe;
use inputs::{IsList, Reader};
use modules::ModuleCalls;

const ADD_GLOBAL_CALLBACK: &[u8] = b"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE";
const SWITCHES: [&[u8]; 2] = [b"_ZN2at15disableCallbackEm", b"_ZN2at16reenableCallbackEm"];
const NAME: &[u8] = b"_ZNK2at14RecordFunction4nameEv";
const COUNT_INPUTS: &[u8] = b"_ZNK2at14RecordFunction10num_inputsEv";
const IS_LIST: [&[u8]; 3] =
    [b"_ZNK3c106IValue12isTensorListEv", b"_ZNK3c106IValue9isIntListEv", b"_ZNK3c106IValue10isBoolListEv"];
const UNDEFINED_TENSOR: &[u8] = b"_ZN3c1019UndefinedTensorImpl10_singletonE";
/// Only a build whose strings are those of C++11 has it. Those are longer, and a record holds one.
const WITH_NEW_STRINGS: &[u8] = b"_ZN5torch8profiler4impl10inputTypesB5cxx11ERKN2at14RecordFunctionE";

const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";
const MODULE_CALL: &str = "Module._wrapped_call_impl";

/// Of `at::RecordScope`.
const FUNCTION: usize = 0;
const BACKWARD_FUNCTION: usize = 1;
const USER_SCOPE: usize = 7;
/// The switch after those of the scopes.
const NEEDS_INPUTS: usize = 10;

/// `at::RecordFunctionCallback`.
#[repr(C)]
struct Callback {
    /// It returns a `unique_ptr`, which on x86-64 is written to a hidden first argument.
    start: unsafe extern "C" fn(*mut usize, usize) -> *mut usize,
    end: extern "C" fn(usize, usize),
    sampling_probability: f64,
    /// One for each scope, then those that ask for an operator's inputs and the like.
    switches: [bool; 16],
}

type NameOf = unsafe extern "C" fn(usize) -> *const c_char;

struct Hook {
    name_of: NameOf,
    switches: [unsafe extern "C" fn(u64); 2],
    /// `None` if this PyTorch lacks what that needs.
    reader: Option<Reader>,
}

/// Set once the hook is in place. A forked child has all these too.
static HOOK: OnceLock<Hook> = OnceLock::new();
static OPERATOR_CALLBACKS: OnceLock<[u64; 2]> = OnceLock::new();
static HAS_TRIED: AtomicBool = AtomicBool::new(false);
static MODULE_CALLS: PerProcess<Mutex<ModuleCalls>> = PerProcess::new();

/// Does nothing until the program has loaded PyTorch.
pub fn attach(recorder: &Recorder) {
    tensors::attach(recorder);
    checked::attach(recorder);
    if recorder.settings.describe == Describe::None || HAS_TRIED.load(Relaxed) {
        return;
    }
    let Some(library) = reopen("libtorch_cpu") else { return };
    if HAS_TRIED.swap(true, Relaxed) || !cfg!(target_arch = "x86_64") {
        return;
    }
    // SAFETY: the symbols' mangled names vouch for their signatures.
    unsafe {
        let add = library.get::<unsafe extern "C" fn(Callback) -> u64>(ADD_GLOBAL_CALLBACK);
        let [disable, enable] = SWITCHES.map(|name| library.get(name).map(|symbol| *symbol));
        let (Ok(add), Ok(name_of), Ok(disable), Ok(enable)) = (add, library.get::<NameOf>(NAME), disable, enable)
        else {
            return;
        };
        HOOK.get_or_init(|| Hook { name_of: *name_of, switches: [disable, enable], reader: reader(&library) });
        let callback = |start, scopes: &[usize]| Callback {
            start,
            end,
            sampling_probability: 1.0,
            switches: std::array::from_fn(|at| scopes.contains(&at)),
        };
        // Holding the inputs of a backward node would make PyTorch copy gradients that it otherwise takes over.
        let scopes: [&[usize]; 2] = [&[FUNCTION, NEEDS_INPUTS], &[BACKWARD_FUNCTION]];
        OPERATOR_CALLBACKS.get_or_init(|| scopes.map(|scopes| add(callback(start::<true>, scopes))));
        add(callback(start::<false>, &[USER_SCOPE]));
    }
    if recorder.settings.describe == Describe::First {
        switch(false);
        SWITCH.get_or_init(|| switch);
    }
}

/// # Safety
/// The library is PyTorch's, and is never closed.
unsafe fn reader(library: &Library) -> Option<Reader> {
    // SAFETY: the symbols' mangled names vouch for their signatures.
    unsafe {
        let [tensors, integers, flags] = IS_LIST.map(|name| library.get::<IsList>(name).map(|symbol| *symbol).ok());
        Some(Reader {
            count_inputs: *library.get(COUNT_INPUTS).ok()?,
            is_list: [tensors?, integers?, flags?],
            undefined_tensor: *library.get::<usize>(UNDEFINED_TENSOR).ok()?,
            sequence_at: if library.get::<usize>(WITH_NEW_STRINGS).is_ok() { 200 } else { 176 },
            learnt: Default::default(),
        })
    }
}

fn switch(is_on: bool) {
    for (hook, &callback) in HOOK.get().into_iter().cycle().zip(OPERATOR_CALLBACKS.get().into_iter().flatten()) {
        // SAFETY: PyTorch gave that handle, and takes a lock of its own.
        unsafe { hook.switches[usize::from(is_on)](callback) };
    }
}

fn write_modules(recorder: &Recorder, output: &mut Output, is_last: bool) {
    recorder.describing.write(output, is_last);
    let is_over = is_last || !is_described(recorder);
    MODULE_CALLS
        .get()
        .map(|calls| lock(calls).take_ended(is_over))
        .into_iter()
        .for_each(|ended| modules::write(ended, output));
}

fn is_described(recorder: &Recorder) -> bool {
    recorder.is_recording() && (recorder.settings.describe == Describe::All || recorder.describing.is_on())
}

pub struct TorchBackend;

impl Backend for TorchBackend {
    fn tick(&self, recorder: &Recorder, output: &mut Output, _: bool) {
        // As a rule, only Python loads PyTorch late.
        if recorder.stacks.python().is_some() || recorder.settings.describe == Describe::All {
            wait_for_loads();
            attach(recorder);
        }
        if !recorder.is_recording() {
            recorder.describing.end();
        }
        write_modules(recorder, output, false);
    }

    fn finish(&self, recorder: &Recorder, output: &mut Output, program_goes_on: bool) {
        if program_goes_on {
            switch(false);
        }
        write_modules(recorder, output, true);
        if recorder.settings.describe == Describe::All && Cuda::get().is_some() && HOOK.get().is_none() {
            let cause = match HAS_TRIED.load(Relaxed) {
                true => "it works with PyTorch 2 on x86-64 only",
                false => "the process did not load PyTorch",
            };
            output.rows.note(note::NO_OPERATORS, 1, &format!("--trace torch recorded no operators: {cause}"));
        }
    }

    fn forget(&self) {
        MODULE_CALLS.forget();
        tensors::forget();
    }
}

/// A domain of their own keeps an NVTX pop from taking one of these.
fn domain() -> &'static Domain {
    static DOMAIN: OnceLock<Domain> = OnceLock::new();
    DOMAIN.get_or_init(|| Domain { name: "".into(), categories: Mutex::default() })
}

unsafe extern "C" fn start<const IS_OPERATOR: bool>(context: *mut usize, record: usize) -> *mut usize {
    guard((), || {
        let Some((recorder, hook)) = Recorder::existing().zip(HOOK.get()) else { return };
        if recorder.is_stopped() || (IS_OPERATOR && !is_described(recorder)) {
            return;
        }
        let reader = hook.reader.as_ref().filter(|_| IS_OPERATOR);
        // SAFETY: PyTorch announces the start of a live record, whose name is a C string.
        let (name, inputs, sequence) = unsafe {
            let name = CStr::from_ptr((hook.name_of)(record)).to_string_lossy().into_owned();
            (name, reader.and_then(|it| it.describe(record)), reader.and_then(|it| it.sequence(record)))
        };
        let payload = inputs.map(Payload::Object);
        let attributes = Attributes { name: name.into(), domain: domain(), category: 0, color_argb: None, payload };
        let kind = if IS_OPERATOR { SpanKind::Operator } else { SpanKind::Range };
        let mut range = Range::begin(recorder, kind, attributes);
        (range.record, range.sequence) = (record, sequence);
        if IS_OPERATOR {
            follow_modules(recorder, &range);
            if recorder.settings.describe == Describe::First {
                recorder.describing.count_operator();
            }
        }
        push_range(recorder, range);
    });
    // SAFETY: the caller has made room for the result, which is a null pointer.
    unsafe { context.write(0) };
    context
}

/// Nested operators run no Python as a rule, so the frames are read only for the others.
fn follow_modules(recorder: &'static Recorder, operator: &Range) {
    let place = ThisThread::with(recorder, |this| {
        let mut log = lock(&this.shared.log);
        let outer = log.stack.iter_mut().rfind(|open| open.is_operator());
        let is_nested = outer.as_ref().is_some_and(|outer| outer.as_frame().1.starts_with("aten::"));
        // PyTorch numbers a backward function, but not the node around it, which also adds up the gradients.
        let node = outer.filter(|outer| outer.sequence.is_none() && outer.as_frame().1.starts_with(BACKWARD_NODE));
        (this.shared.tid, is_nested, node.map(|node| node.sequence = operator.sequence).is_some())
    });
    let Some((thread, is_nested, is_node)) = place else { return };
    let mut calls = lock(MODULE_CALLS.get_or_init(Mutex::default));
    if let Some(python) = recorder.stacks.sound_python().filter(|_| !is_nested) {
        // SAFETY: these are this thread's own frames, which keep their code and their arguments alive.
        let memory = unsafe { Direct::new() };
        let modules = python.instances_in(memory, python.thread_state(), MODULE_CALL).unwrap_or_default();
        calls.enter(thread, &modules, operator.start_ns(), |module| python.class_name(memory, module));
        // A backward pass is in no module's frames, and keeps that of its node.
        modules.last().inspect(|module| MODULE.set(module.object));
    }
    match operator.sequence {
        Some(sequence) if is_node => MODULE.set(calls.maker_of(sequence)),
        Some(sequence) => calls.made(sequence, MODULE.get()),
        None => {}
    }
}

extern "C" fn end(record: usize, _context: usize) {
    guard((), || {
        let Some(recorder) = Recorder::existing().filter(|recorder| !recorder.is_stopped()) else { return };
        let end_ns = now_ns();
        let take = |thread: &ThreadLog| {
            let stack = &mut lock(&thread.log).stack;
            Some(stack.remove(stack.iter().rposition(|open| open.record == record)?))
        };
        // A range around asynchronous work may end on another thread.
        let own = ThisThread::with(recorder, |this| take(&this.shared)).flatten();
        if let Some(range) = own.or_else(|| recorder.threads.find_map(take)) {
            let thread = ThisThread::with(recorder, |this| this.shared.tid).filter(|_| range.is_operator());
            MODULE_CALLS
                .get()
                .zip(thread)
                .inspect(|(calls, thread)| lock(calls).operator_ended(*thread, range.start_ns(), end_ns));
            range.end(recorder, end_ns);
        }
    });
}
