//! Adds what was seen inside kernels: stall samples, errors, and the instructions at which they lie.

use super::{Source, TraceBuilder};
use crate::errors::ErrorLocation;
use crate::format::{Batch, StallRow};
use crate::stalls::{Instruction, Stall};

impl TraceBuilder {
    pub(super) fn add_kernel_rows(&mut self, source: &Source, batch: &Batch) {
        let process = source.process;
        for &StallRow { correlation, cubin, function, function_index, offset, reason, samples } in &batch.stalls {
            let (function, reason) = (source.text(function), source.text(reason));
            self.trace.stalls.push(Stall {
                process,
                correlation,
                cubin,
                function,
                function_index,
                offset,
                reason,
                samples,
            });
        }
        for row in &batch.instructions {
            let [function, file, text, sass, access] =
                [row.function, row.file, row.source, row.sass, row.access].map(|text| source.text(text));
            let instruction =
                Instruction { file, line: (row.line > 0).then_some(row.line), source: text, sass, access };
            self.trace.instructions.insert((row.cubin, function, row.offset), instruction);
        }
        for row in &batch.errors {
            let [kind, role, message, kernel, function] =
                [row.kind, row.role, row.message, row.kernel, row.function].map(|text| source.text(text));
            let [pass, module, operator, tensor] =
                [row.pass, row.module, row.operator, row.tensor].map(|text| source.text(text));
            let thread = [row.thread_x, row.thread_y, row.thread_z];
            let place = ErrorLocation {
                process,
                error: row.error,
                kind,
                role,
                message,
                count: row.count,
                is_at_least: row.is_at_least,
                kernel: self.kernel_name(kernel),
                instruction: row.offset.map(|offset| (row.cubin, function, offset)),
                block_and_thread: row.block_x.map(|x| ([x, row.block_y, row.block_z], thread)),
                stack: self.stack(process, row.python_stack, row.native_stack),
                step: row.step,
                pass,
                module,
                operator,
                tensor,
            };
            self.trace.errors.push(place);
        }
    }

    /// A place is written again as its count grows.
    pub(super) fn settle_errors(&mut self) {
        let key = |place: &ErrorLocation| (place.process, place.error, place.role.0);
        self.trace.errors.sort_by_key(|place| (key(place), std::cmp::Reverse(place.count)));
        self.trace.errors.dedup_by_key(|place| key(place));
    }
}
