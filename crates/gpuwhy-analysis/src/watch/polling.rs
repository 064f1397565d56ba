//! Tells the stacks on which a server polls for requests, which it may do without ever sleeping.

use std::hash::BuildHasher;

use gpuwhy_trace::format::Batch;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::index::host::words;

const WORDS: [&str; 6] = ["poll", "polling", "recv", "receive", "idle", "nowait"];

#[derive(Default)]
pub struct Polling {
    /// By frame: the innermost function on its stack whose name says that it polls.
    functions: FxHashMap<u32, u64>,
    /// Those that the GPU's work is launched under, and so are the server's whole loop.
    working: FxHashSet<u64>,
}

impl Polling {
    pub fn learn(&mut self, batch: &Batch) {
        for row in &batch.stack_frames {
            let (function, file) = (batch.text(row.function), batch.text(row.file));
            let own = function.rsplit('.').next().unwrap_or(function);
            let polls = words(own).iter().any(|word| WORDS.contains(&word.as_str()));
            let innermost = if polls {
                Some(FxBuildHasher.hash_one((function, file)))
            } else {
                self.functions.get(&row.parent).copied()
            };
            self.functions.extend(innermost.map(|function| (row.id, function)));
        }
        self.working.extend(batch.calls.iter().filter_map(|call| self.functions.get(&call.python_stack)));
    }

    pub fn has(&self, stack: u32) -> bool {
        self.functions.get(&stack).is_some_and(|function| !self.working.contains(function))
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_trace::format::{BatchBuilder, CallRow, StackFrameRow};

    use super::*;

    #[test]
    fn a_function_that_polls_is_no_work_unless_the_model_runs_under_it() {
        let mut rows = BatchBuilder::default();
        let frames = [
            (0, "poll_loop"),
            (1, "forward"),
            (0, "poll_loop"),
            (3, "tokenize"),
            (3, "Server.recv_requests"),
            (5, "loads"),
        ];
        for (id, (parent, function)) in (1..).zip(frames) {
            let function = rows.text(function);
            rows.batch.stack_frames.push(StackFrameRow { id, parent, function, ..Default::default() });
        }
        rows.batch.calls.push(CallRow { python_stack: 2, ..Default::default() });
        let mut polling = Polling::default();
        polling.learn(&rows.take());
        assert_eq!([3, 4, 5, 6].map(|stack| polling.has(stack)), [false, false, true, true]);
    }
}
