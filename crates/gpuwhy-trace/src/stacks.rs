//! Where in the program things came from: stacks, graph captures and CPU samples.

use crate::format::{FrameKind, InterpreterState, Text};
use crate::model::{Thread, Trace, Work};
use crate::table::Id;

/// A stack is known by its innermost frame. A function that was inlined has a frame of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its caller, which comes earlier in the table.
    pub parent: Option<Id<Frame>>,
    pub kind: FrameKind,
    /// Demangled. It is empty where a native frame has no symbol.
    pub function: Text,
    pub file: Text,
    pub line: Option<u32>,
    pub module: Text,
    /// In the module's file. Kept only where there is no symbol.
    pub address: Option<u64>,
}

/// Where a call has both, the native frames are those that the innermost Python frame called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    pub python: Option<Id<Frame>>,
    pub native: Option<Id<Frame>>,
}

/// Where a node of a CUDA graph was captured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capture {
    pub stack: Option<Id<Stack>>,
    /// The ranges and operators that were open.
    pub spans: Option<Id<Frame>>,
    /// Of the call that was captured, or 0.
    pub correlation: u32,
}

/// See [`crate::format::CpuSampleRow`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuSample {
    pub time_ns: i64,
    pub thread: Id<Thread>,
    pub period_ns: u32,
    pub stack: Id<Stack>,
}

/// See [`crate::format::GapSampleRow`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GapSample {
    pub sample: CpuSample,
    pub state: InterpreterState,
    /// The holder may be a thread that the trace does not have otherwise, so this is its number.
    pub holder_tid: Option<u64>,
    pub holder_stack: Option<Id<Stack>>,
    pub is_asleep: bool,
}

impl Trace {
    /// From this frame outwards.
    pub fn callers(&self, innermost: Option<Id<Frame>>) -> impl Iterator<Item = &Frame> + Clone {
        let frame = |id: Option<Id<Frame>>| id.map(|id| &self.frames[id]);
        std::iter::successors(frame(innermost), move |callee| frame(callee.parent))
    }

    /// Innermost first.
    pub fn frames_of(&self, stack: Id<Stack>) -> impl Iterator<Item = &Frame> + Clone {
        self.callers(self.stacks[stack].native).chain(self.callers(self.stacks[stack].python))
    }

    pub fn has_host_nodes(&self, work: &Work) -> bool {
        let is_listed = |graph| self.graphs_with_host_nodes.contains(&(self.streams[work.stream].process, graph));
        self.details[work.detail].graph.is_some_and(is_listed)
    }

    pub fn capture_of(&self, work: &Work) -> Option<&Capture> {
        let detail = &self.details[work.detail];
        self.captures.get(&(self.streams[work.stream].process, detail.graph?, detail.graph_node?))
    }
}
