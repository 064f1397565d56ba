//! What `gpuwhy check` finds.

use super::cell::{Cell, Text};
use super::columns::row;

row! {
    /// One place that an error involves. A later row of the same error and role replaces an earlier one.
    ErrorRow {
        /// Numbers the errors of a process.
        error: u32,
        /// One of [`super::keys::error`]'s kinds.
        kind: Text,
        /// Empty for the error's own place; for another, words such as `allocated`.
        role: Text,
        message: Text,
        count: u64,
        /// Counting stopped there.
        is_at_least: bool,
        kernel: Text,
        /// The instruction, as an [`super::InstructionRow`] names it.
        cubin: u64,
        function: Text,
        offset: Option<u64>,
        block_x: Option<u32>,
        block_y: u32,
        block_z: u32,
        thread_x: u32,
        thread_y: u32,
        thread_z: u32,
        /// Of the launch, or the call.
        python_stack: u32,
        native_stack: u32,
        /// For a NaN: the optimizer's step, from 1; the pass; and the tensor's type and shape.
        step: Option<u64>,
        pass: Text,
        module: Text,
        operator: Text,
        tensor: Text,
    }
}
