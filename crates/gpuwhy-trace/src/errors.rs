//! What `gpuwhy check` found.

use crate::format::Text;
use crate::model::Process;
use crate::stacks::Stack;
use crate::table::Id;

/// See [`crate::format::ErrorRow`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ErrorLocation {
    pub process: Id<Process>,
    pub error: u32,
    pub kind: Text,
    pub role: Text,
    pub message: Text,
    pub count: u64,
    pub is_at_least: bool,
    /// Demangled.
    pub kernel: Text,
    /// A key of [`crate::Trace::instructions`].
    pub instruction: Option<(u64, Text, u64)>,
    pub block_and_thread: Option<([u32; 3], [u32; 3])>,
    pub stack: Option<Id<Stack>>,
    pub step: Option<u64>,
    pub pass: Text,
    pub module: Text,
    pub operator: Text,
    pub tensor: Text,
}
