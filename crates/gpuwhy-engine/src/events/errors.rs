//! The table of what `gpuwhy check` found.

use super::stacks::stack_columns;
use super::{EventTable, index, integer, large, process_columns, small, stored, text};
use gpuwhy_trace::Instruction;
use gpuwhy_trace::Trace;

fn instruction(trace: &Trace, at: usize) -> Option<&Instruction> {
    trace.instructions.get(&trace.errors[at].instruction?)
}

pub static ERRORS: EventTable = EventTable {
    name: "errors",
    about: "The places of the errors that `gpuwhy check` found, before folding and suppressions",
    indexes: |trace| trace.errors.len(),
    has: |trace, at| trace.scope().has_process(trace.errors[at].process),
    column_groups: &[
        &[
            integer("error", "Numbers the errors of a process", |trace, at| small(Some(trace.errors[at].error))),
            text("kind", "As in the report, or `not_modelled`", |trace, at| stored(trace, trace.errors[at].kind)),
            text("role", "`allocated`, `freed`, `other` or `effect`; null for the error's own place", |trace, at| {
                stored(trace, trace.errors[at].role)
            }),
            text("message", "What went wrong", |trace, at| stored(trace, trace.errors[at].message)),
            integer("count", "How often it happened", |trace, at| large(Some(trace.errors[at].count))),
            text("kernel", "The kernel's whole name", |trace, at| stored(trace, trace.errors[at].kernel)),
            text("file", "Of the kernel's instruction", |trace, at| stored(trace, instruction(trace, at)?.file)),
            integer("line", "In that file", |trace, at| small(instruction(trace, at)?.line)),
            text("pass", "For a NaN: `forward`, `backward` or `optimizer`", |trace, at| {
                stored(trace, trace.errors[at].pass)
            }),
            text("module", "For a NaN, the innermost module", |trace, at| stored(trace, trace.errors[at].module)),
            text("operator", "For a NaN, PyTorch's operator", |trace, at| stored(trace, trace.errors[at].operator)),
            text("tensor", "For a NaN, its type and shape", |trace, at| stored(trace, trace.errors[at].tensor)),
        ],
        stack_columns!(|trace, at| trace.errors[at].stack?),
        process_columns!(|trace, at| trace.errors[at].process),
    ],
    ..EventTable::PLAIN
};
