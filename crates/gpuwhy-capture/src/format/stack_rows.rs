//! Rows that say where in the program something came from.
//!
//! A process's stacks form one tree, so a stack is the number of its innermost frame, and costs a call one cell.

use super::cell::{Cell, Text, coded_enum};
use super::columns::row;

coded_enum! {
    FrameKind {
        Unknown = 0 "unknown",
        Python = 1 "python",
        Native = 2 "native",
        /// These two stand for the spans that were open when a graph's node was captured.
        Range = 3 "range",
        Operator = 4 "operator",
    }
}

coded_enum! {
    /// What Python's interpreter was doing with a thread.
    InterpreterState {
        Unknown = 0 "unknown",
        /// The garbage collector ran, on this thread or on the one whose lock it waited for.
        Collecting = 1 "collecting",
        AwaitingLock = 2 "awaiting_lock",
    }
}

row! {
    /// One frame of a process's tree of stacks.
    StackFrameRow {
        /// Counted from 1 in each process.
        id: u32,
        /// Its caller, whose number is lower; 0 for the outermost.
        parent: u32,
        kind: FrameKind,
        /// These three are empty for a native frame, which has a [`SymbolRow`] instead.
        function: Text,
        file: Text,
        line: u32,
        module: Text,
        /// In hexadecimal.
        build_id: Text,
        /// As the module's file numbers it. For a caller, this is a byte of the call instruction.
        address: u64,
    }
}

row! {
    /// What lies at a native frame's address. A row with no function says that nothing is known.
    SymbolRow {
        module: Text,
        build_id: Text,
        address: u64,
        /// 0 for the function itself, and one more for each function that is inlined into it.
        depth: u32,
        /// Mangled or not.
        function: Text,
        file: Text,
        line: u32,
    }
}

row! {
    /// Where a node of a CUDA graph came from: a call, or another node that it is a copy of.
    GraphNodeRow {
        graph: u32,
        node: u32,
        original_graph: Option<u32>,
        original_node: u32,
        python_stack: u32,
        native_stack: u32,
        /// The ranges and operators that were open, as a stack.
        span_stack: u32,
        /// It runs a function of the host's, and so has no row of work.
        is_host: bool,
        /// Of the call that made it, or 0.
        correlation: u32,
    }
}

row! {
    /// Where a host thread was at one moment.
    CpuSampleRow {
        time_ns: i64,
        thread: u64,
        /// The time that it stands for.
        period_ns: u32,
        /// A Python stack is sampled whether its thread runs or waits, and a native one only while it runs.
        python_stack: u32,
        native_stack: u32,
    }
}

row! {
    /// Where a thread was while it made no GPU call, or waited for the interpreter's lock.
    GapSampleRow {
        time_ns: i64,
        thread: u64,
        /// The time before it that it stands for.
        period_ns: u32,
        /// A row has one of these, as in a [`CpuSampleRow`]; or neither, where a thread with no Python frame waits.
        python_stack: u32,
        native_stack: u32,
        state: InterpreterState,
        /// The thread that had the lock last, or 0; and its Python stack, if it still had the lock.
        holder_thread: u64,
        holder_stack: u32,
        /// It had mostly slept since its last sample. Only `gpuwhy watch` finds that out.
        is_asleep: bool,
    }
}
