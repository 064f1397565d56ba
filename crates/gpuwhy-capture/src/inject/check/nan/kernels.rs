//! The host's side of the patched kernels: which memory holds which type, and when each was launched.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;

use super::operators;
use crate::inject::check::model::cubin::Cubin;
use crate::inject::check::model::intervals::Intervals;
use crate::inject::check::model::layout::Entry;
use crate::inject::check::model::signature;
use crate::inject::check::model::tensor::Element;
use crate::inject::check::{Checker, State};
use crate::inject::lock;
use crate::inject::memory::{Checked, Memory};
use crate::nvidia::sanitizer::CallData;

/// The GPU's queues hold far fewer.
const MOST_LAUNCHES: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Type {
    /// `None` for other numbers, and for memory that has been used as two types.
    element: Option<Element>,
    is_tensor: bool,
}

/// A kernel's name, and what its parameters point at.
#[derive(Default)]
pub struct Signature {
    name: &'static str,
    pointers: Vec<(usize, Option<Element>)>,
}

// The handle of the kernel that the thread is launching, and the address of its arguments.
thread_local!(static LAUNCH: Cell<Option<[usize; 2]>> = const { Cell::new(None) });

/// PyTorch's allocator calls in here with its own lock held, so no other lock is taken under this one.
#[derive(Default)]
pub struct Types {
    memory: Mutex<Intervals<Type>>,
}

impl Types {
    pub(super) fn set_tensors(&self, storages: &[(Range<u64>, Option<Element>)]) {
        let mut memory = lock(&self.memory);
        for (range, element) in storages {
            match memory.at(range.start).filter(|(known, _)| known == range) {
                Some((_, known)) if known.element == *element => {}
                Some(_) => memory.set(range.clone(), Type { element: None, is_tensor: true }),
                None => memory.set(range.clone(), Type { element: *element, is_tensor: true }),
            }
        }
    }

    pub fn freed(&self, range: &Range<u64>) {
        lock(&self.memory).clear(range);
    }

    pub fn entries(&self) -> Vec<Entry> {
        let entry = |(range, it): (Range<u64>, &Type)| {
            Some([range.start, range.end, 0, it.element? as u64, it.is_tensor.into()])
        };
        lock(&self.memory).iter().filter_map(entry).collect()
    }
}

impl Checker {
    /// A module that an operator loads is PyTorch's own, or a library's that it calls. NCCL's kernels only move and add.
    pub(in crate::inject::check) fn patches_for_nans(cubin: impl FnOnce() -> Option<Cubin>) -> Option<Cubin> {
        let is_nccl = |cubin: &Cubin| {
            cubin.functions.keys().any(|name| name.contains("ncclDevKernel") || name.contains("ncclKernel"))
        };
        (!operators::is_in_one()).then(cubin).flatten().filter(|cubin| !is_nccl(cubin))
    }

    /// As a call of the driver's begins.
    pub(in crate::inject::check) fn note_call(&self, data: CallData, name: &str) {
        if name.starts_with("cuMemcpy") || name.starts_with("cuMemset") {
            return operators::launched("");
        }
        // Where each takes its kernel, and the array of that one's arguments.
        let places = match name.split('_').next().unwrap_or_default() {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => [0, 6],
            "cuLaunchKernelEx" => [1, 2],
            _ => return,
        };
        // SAFETY: the call has those parameters.
        LAUNCH.set(Some(places.map(|at| unsafe { data.parameters().add(at).read() })));
    }

    /// A launch that a graph captures has no callback of its own.
    pub(in crate::inject::check) fn note_call_ended(&'static self, name: &str) {
        if name.starts_with("cuLaunch") && LAUNCH.get().is_some() {
            self.with_state(|state| {
                self.note_kernel(state, None);
                Ok(())
            });
        }
    }

    /// The name that a driver call's own callback gives is not always the kernel's, so a captured launch goes by the name
    /// that its handle had when it last ran.
    pub(in crate::inject::check) fn note_kernel(&self, state: &mut State, name: Option<&str>) {
        let [handle, arguments] = LAUNCH.take().unwrap_or_default();
        let known = state.nans.signatures.entry(handle).or_default();
        if let Some(name) = name.filter(|name| *name != known.name) {
            let pointers = if operators::is_in_one() { Vec::new() } else { signature::pointers(name) };
            *known = Signature { name: self.recorder.intern(name), pointers };
        }
        operators::launched(known.name);
        if known.name.is_empty() && !operators::is_in_one() {
            state.errors.not_modelled("kernels that a graph captured before they had ever run", "");
        }
        // The name is all that says how many arguments there are, so a mistake must not crash.
        let Some(memory) = (!known.pointers.is_empty()).then(Checked::new).flatten() else { return };
        let mut passed: Vec<(Range<u64>, Option<Element>)> = Vec::new();
        for &(position, element) in &known.pointers {
            let Some(address) = memory.word(arguments + 8 * position).and_then(|at| memory.word(at)) else { break };
            let is_tensor = lock(&self.types.memory).at(address as u64).is_some_and(|found| found.1.is_tensor);
            let buffer = state.allocations.at_or_below(address as u64).filter(|buffer| (address as u64) < buffer.end);
            passed.extend(
                buffer.filter(|it| !is_tensor && !it.about.holds_tensors).map(|it| (it.start..it.end, element)),
            );
        }
        for (buffer, element) in &passed {
            let is_uniform = passed.iter().all(|other| other.0 != *buffer || other.1 == *element);
            lock(&self.types.memory)
                .set(buffer.clone(), Type { element: element.filter(|_| is_uniform), is_tensor: false });
        }
    }

    /// Gives a launch, or a graph's, a version of the table for itself.
    pub(in crate::inject::check) fn number_launch(&self, state: &mut State, is_graph: bool) {
        state.changes += 1;
        let mut moment = self.moment();
        if is_graph {
            // Nothing says which pass a node is part of. With a scaler, it may be the backward one.
            (moment.during.pass, moment.work.is_backward) = ("", moment.work.is_backward || self.has_scaler());
        }
        let launches = &mut state.nans.launches;
        launches.drain(..launches.len().saturating_sub(MOST_LAUNCHES));
        launches.push_back((state.changes, moment));
    }
}
