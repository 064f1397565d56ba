//! Device memory over time. Its JSON also has each heap's peak, and the notable allocations.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::memory::fixes::Fix;
use gpuwhy_analysis::memory::table::{AllocationsRow, HeapRow, IntervalRow, levels, memory};
use gpuwhy_analysis::memory::{Heap, LiveRow};

use super::{Parameter, Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::Hint;
use crate::rows::{Detail, Rows};

inventory::submit!(
    Table::new(
        "memory",
        "Device memory over time, what is live at its peak, what would free some, and the largest and never-freed allocations",
        IntervalRow::columns,
        Source::Trace(Clocks::AsRecorded, rows)
    )
    .parameters(&[Parameter::Interval])
);

columns!(Heap {
    /// The rank of its process
    rank: Integer "Rank",
    /// The id of its process on its host
    pid: Integer "Process",
    /// The number by which the process knew the GPU
    device: Integer "GPU",
    /// `driver`, or `pool` for a framework's allocator
    allocator: Text "Allocator",
} ..);

columns!(IntervalRow {
    /// Of the interval
    start_ns: Moment "From",
    heap: {Heap},
    /// The most that was in use in it
    allocated_bytes: Bytes "Allocated",
    /// The most that a pool held from the driver in it
    reserved_bytes: Bytes "Reserved",
});

columns!(HeapRow {
    heap: {Heap},
    /// The most that was in use
    peak_bytes: Bytes "Peak",
    /// When that was
    peak_at_ns: Moment "At",
    /// The most that a pool held from the driver
    peak_reserved_bytes: Bytes "Peak reserved",
    /// In use when the trace ended
    final_bytes: Bytes "At the end",
    /// How many were made
    allocations: Integer "Allocations",
    /// How many were freed
    frees: Integer "Frees",
});

columns!(LiveRow {
    heap: {Heap},
    /// What the blocks are for, such as `activations`
    category: Text "Category",
    /// The class of the innermost module that allocated them
    module: Text "Module",
    /// The line of your code
    source: Name "Source",
    /// Of all of them
    bytes: Bytes "Bytes",
    /// How many there are
    count: Integer "Count",
});

columns!(Fix {
    /// Its name, such as `checkpointing`
    fix: Text "Fix",
    /// What to do
    remedy: Name "Remedy",
    /// How much lower the peak would be
    saving_bytes: Bytes "Frees",
    /// The peak with this fix alone
    predicted_peak_bytes: Bytes "Peak",
});

columns!(AllocationsRow<'_> {
    heap: {Heap},
    /// Of the largest
    bytes: Bytes "Bytes",
    /// Of all of them
    total_bytes: Bytes "Bytes",
    /// Allocations from this place
    count: Integer "Count",
    /// When the first was made
    start_ns: Moment "First",
    /// The line of your code
    source: Name "Source",
    /// The innermost operator around it
    operator: Text "Operator",
    /// The innermost range around it
    range: Text "Range",
});

pub fn rows<'a>(scope: &'a Scope<'a>, parameters: &Parameters) -> Result<Rows<'a>> {
    if scope.long.is_some() {
        let found = levels(scope, parameters.interval_ns)?;
        let message = "a long run's levels are from the extremes of each 250 allocations and frees; `gpuwhy stats memory` uses all";
        let has_several = found.iter().any(|row| row.heap != found[0].heap);
        return Ok(timeline(found, has_several).noting(Some(Hint::Incomplete.with(message))));
    }
    let (trace, found) = (scope.trace, memory(scope, parameters.interval_ns)?);
    let is_partial = trace.is_cut || trace.processes.iter().any(|process| !process.pauses.is_empty());
    let hint = if found.heaps.is_empty() {
        Some(Hint::NotRecorded.with(
            "this trace has no allocations of device memory; `gpuwhy run` records them, as does torch.profiler with profile_memory=True",
        ))
    } else {
        let message =
            "only part of the run was recorded or read, so what was allocated or freed outside it is not counted";
        (is_partial && found.heaps.iter().any(|row| row.heap.allocator == "driver"))
            .then(|| Hint::Incomplete.with(message))
    };
    Ok(timeline(found.timeline.clone(), found.heaps.len() > 1).noting(hint).with_detail(Detail::Memory(found)))
}

fn timeline(found: Vec<IntervalRow>, has_several_heaps: bool) -> Rows<'static> {
    Rows::new(found, |c| {
        let heap = [c.heap.rank.optional(), c.heap.pid, c.heap.device, c.heap.allocator];
        let heap = if has_several_heaps { &heap[..] } else { &[] };
        [heap, &[c.start_ns, c.allocated_bytes, c.reserved_bytes.optional()]].concat()
    })
}
