//! Ties PyTorch's backward pass to the line that started it.
//!
//! The pass runs on a thread with no Python frames. But just before it, the thread that called `backward()` makes
//! calls from inside `torch/autograd`, and then none until the pass has ended.

use gpuwhy_trace::format::CallClass;
use gpuwhy_trace::{Call, Id, Stack, Thread, Trace};

/// From this call on, the process's autograd threads work for this stack.
type Change = (Id<Call>, Option<Id<Stack>>);

#[derive(Default)]
pub(super) struct BackwardPasses {
    /// By thread.
    is_autograd: Vec<bool>,
    /// By process.
    changes: Vec<Vec<Change>>,
}

impl BackwardPasses {
    pub fn new(trace: &Trace) -> Self {
        let starts_pass = |stack: &Stack| {
            let innermost = stack.python.map(|frame| &trace.texts[trace.frames[frame].file]);
            innermost.is_some_and(|file| {
                file.ends_with("torch/autograd/__init__.py") || file.ends_with("torch/autograd/graph.py")
            })
        };
        let starts_pass: Vec<bool> = trace.stacks.iter().map(starts_pass).collect();
        if !starts_pass.contains(&true) {
            return Self::default();
        }
        let is_autograd: Vec<bool> = trace.threads.iter().map(|thread| super::is_autograd(trace, thread)).collect();
        let mut changes: Vec<Vec<Change>> = vec![Vec::new(); trace.processes.len()];
        let mut waiting: Vec<Option<Id<Thread>>> = vec![None; trace.processes.len()];
        for (id, call) in trace.calls.with_ids().filter(|(_, call)| !is_autograd[call.thread.index()]) {
            let (detail, process) = (&trace.call_details[call.detail], trace.threads[call.thread].process.index());
            if detail.stack.is_some_and(|stack| starts_pass[stack.index()]) {
                waiting[process] = Some(call.thread);
                changes[process].push((id, detail.stack));
            } else if (detail.stack.is_some() || detail.class == CallClass::Launch)
                && waiting[process].take_if(|thread| *thread == call.thread).is_some()
            {
                changes[process].push((id, None));
            }
        }
        BackwardPasses { is_autograd, changes }
    }

    /// `None` unless the call is an autograd thread's.
    pub fn started_by(&self, trace: &Trace, call: Id<Call>) -> Option<Id<Stack>> {
        let thread = trace.calls[call].thread;
        self.is_autograd.get(thread.index()).filter(|is_autograd| **is_autograd)?;
        let changes = &self.changes[trace.threads[thread].process.index()];
        changes[..changes.partition_point(|&(from, _)| from < call)].last()?.1
    }
}
