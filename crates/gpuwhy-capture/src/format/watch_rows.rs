//! What `gpuwhy watch` keeps of a process while its GPU is not traced.

use super::cell::{Cell, Text};
use super::columns::row;

row! {
    /// A step as the host saw it, from one return of a call that comes once in each step to the next.
    WatchedStepRow {
        start_ns: i64,
        duration_ns: i64,
        device: Option<u32>,
        /// Of kernels and of graphs, and the kernels' blocks.
        launches: u64,
        blocks: u64,
        /// Differs between steps that launch different graphs.
        graphs: u64,
        /// The calls that wait for the GPU, and the time in those and in any other call that was slow to return.
        waits: u64,
        waited_ns: i64,
        /// Spent on starting or ending a trace.
        own_ns: i64,
        is_traced: bool,
        /// In use in PyTorch's allocator at its end. Of short steps, only some have it.
        tensor_bytes: Option<u64>,
        /// From here on, as it was judged while the program ran.
        kind: Text,
        /// Of steps that launch as much; 0 where there had been too few.
        usual_ns: i64,
        /// The program had nothing to do, as a server between requests.
        idle_ns: i64,
        /// The recording was saved because of it.
        is_subject: bool,
    }
}

row! {
    /// A stretch of some milliseconds in which no GPU call of the process began or ended.
    HoldUpRow {
        start_ns: i64,
        duration_ns: i64,
        /// The one that ended it, or is in the call.
        thread: u64,
        /// The call that took so long, with its stack. It is empty for a gap between calls.
        call: Text,
        python_stack: u32,
        native_stack: u32,
        /// The call before it had waited for the GPU.
        follows_wait: bool,
        /// It had not ended yet. A later row with the same start replaces this one.
        open: bool,
        /// As for a step.
        is_idle: bool,
    }
}
