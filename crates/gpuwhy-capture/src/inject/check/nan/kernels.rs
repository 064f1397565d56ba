//! The host's side of the patched kernels: which memory holds which type, and when each was launched.

use std::ops::Range;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::operators;
use crate::inject::check::model::cubin::Cubin;
use crate::inject::check::model::intervals::Intervals;
use crate::inject::check::model::layout::Entry;
use crate::inject::check::model::signature;
use crate::inject::check::model::tensor::Element;
use crate::inject::check::{Checker, State};
use crate::inject::lock;
use crate::nvidia::sanitizer::CallData;
use crate::text;

/// The GPU's queues hold far fewer.
const MOST_LAUNCHES: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Type {
    /// `None` for other numbers, and for memory that has been used as two types.
    element: Option<Element>,
    is_tensor: bool,
}

/// A kernel's name, and what its parameters point at.
type Signature = (&'static str, Vec<(usize, Option<Element>)>);

/// PyTorch's allocator calls in here with its own lock held, so no other lock is taken under these.
#[derive(Default)]
pub struct Types {
    memory: Mutex<Intervals<Type>>,
    /// By the address of the name, which a later kernel's may reuse.
    signatures: Mutex<FxHashMap<usize, Signature>>,
}

impl Types {
    fn set(&self, range: Range<u64>, new: Type) {
        let mut memory = lock(&self.memory);
        match memory.at(range.start).filter(|(known, _)| *known == range) {
            Some((_, known)) if known.element == new.element => {}
            Some(_) => memory.set(range, Type { element: None, ..new }),
            None => memory.set(range, new),
        }
    }

    pub(super) fn set_tensors(&self, storages: &[(Range<u64>, Option<Element>)]) {
        storages
            .iter()
            .for_each(|(range, element)| self.set(range.clone(), Type { element: *element, is_tensor: true }));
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
    pub(in crate::inject::check) fn note_launch(&'static self, data: CallData, name: &str) {
        if name.starts_with("cuMemcpy") || name.starts_with("cuMemset") {
            return operators::launched("");
        }
        // Where each takes the array of its kernel's arguments.
        let arguments_at = match name.split('_').next().unwrap_or_default() {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => 6,
            "cuLaunchKernelEx" => 2,
            _ => return,
        };
        // SAFETY: for a launch, the API gives the kernel's name or nothing.
        let (kernel, mut signatures) = (unsafe { text(data.symbol()) }, lock(&self.types.signatures));
        let known = signatures.entry(data.symbol() as usize).or_default();
        if known.0 != kernel {
            let pointers = if operators::is_in_one() { Vec::new() } else { signature::pointers(&kernel) };
            *known = (self.recorder.intern(&kernel), pointers);
        }
        let (kernel, pointers) = known.clone();
        drop(signatures);
        operators::launched(kernel);
        // SAFETY: that parameter is null, or points at a pointer to each of the kernel's arguments.
        let arguments = unsafe { data.parameters().add(arguments_at).read() } as *const usize;
        let Some(memory) =
            (!pointers.is_empty() && !arguments.is_null()).then(crate::inject::memory::Checked::new).flatten()
        else {
            return;
        };
        self.with_state(|state| {
            use crate::inject::memory::Memory;
            for (position, element) in pointers {
                // The name is all that says how many there are, so a mistake must not crash.
                let address = memory.word(arguments.wrapping_add(position) as usize).and_then(|at| memory.word(at));
                let Some(address) = address.map(|address| address as u64) else { break };
                let is_tensor = lock(&self.types.memory).at(address).is_some_and(|found| found.1.is_tensor);
                let buffer = state.allocations.at_or_below(address).filter(|buffer| address < buffer.end);
                if let Some(buffer) = buffer.filter(|buffer| !is_tensor && !buffer.about.holds_tensors) {
                    self.types.set(buffer.start..buffer.end, Type { element, is_tensor: false });
                }
            }
            Ok(())
        });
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
