//! A row for each piece of GPU work, with or without times.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::stats::events::{self, WorkEvent};

use super::by_piece::by_piece;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::{Column, Row};
use crate::columns;
use crate::rows::Rows;

inventory::submit!(
    Table::new("trace", "Every kernel, copy and memset", WorkEvent::columns, Source::Trace(Clocks::AsRecorded, rows))
        .aliases(&["cuda_gpu_trace", "cuda_kern_exec_trace", "gputrace"])
        .repeating_events()
);

columns!(WorkEvent<'_> {
    /// From the trace's start
    start_ns: Moment "Start",
    /// On the GPU
    duration_ns: Duration "Duration",
    /// `finished`, `times_lost` or `unfinished`
    state: Text "State",
    /// `kernel`, `copy`, `memset` or `graph`
    kind: Text,
    /// A kernel's whole name, or the kind of other work
    name: Text,
    /// Its name in tables
    short_name: ShortName "Name",
    /// The rank of its process
    rank: Integer "Rank",
    /// The id of its process on its host
    pid: Integer "Process",
    /// The number by which the process knew the GPU
    device: Integer "GPU",
    /// The stream's number
    stream: Integer "Stream",
    /// Where the program named it
    stream_name: Text,
    /// In blocks
    grid: Shape "Grid",
    /// In threads
    block: Shape "Block",
    /// Per thread
    registers: Integer,
    /// All shared memory, where the producer gives one figure
    static_shared_bytes: Bytes,
    /// Asked for by the launch
    dynamic_shared_bytes: Bytes,
    /// Theoretical, from the launch's shape
    occupancy_percent: Percent "Occupancy",
    /// How many fit on an SM at once
    blocks_per_sm: Integer,
    /// How much it copied or set
    bytes: Bytes "Bytes",
    /// Of a copy, such as `host_to_device`
    direction: Text,
    /// `pageable`, `pinned`, `device`, `array` or `managed`
    source_memory: Text,
    /// As `source_memory`
    destination_memory: Text,
    /// The GPU that it read from
    source_device: Integer,
    /// The GPU that it wrote to
    destination_device: Integer,
    /// Why the driver moved unified memory, such as `page_fault`
    migration: Text,
    /// The hardware channel
    channel: Integer,
    /// That channel's type
    channel_type: Text,
    /// The CUDA graph that it is part of
    graph: Integer,
    /// Its node in that graph
    graph_node: Integer,
    /// The producer's id of the launch
    correlation: Integer,
    /// The function that launched it
    api: Text,
    /// When that call began
    launch_ns: Moment,
    /// From the call's end to its start
    queue_ns: Duration,
    /// The innermost range of its launch
    range: Text "Range",
    /// For a graph's node, the innermost range of its capture
    capture_range: Text,
    /// The line of your code that launched or captured it
    source: Text "Source",
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    Ok(by_piece(scope, |scope| {
        Rows::new(events::work(scope), |c| {
            let place = [c.start_ns, c.duration_ns, c.state, c.rank.optional(), c.device.optional(), c.stream];
            let details = [c.grid, c.block, c.occupancy_percent, c.bytes, c.range, c.source].map(Column::optional);
            [&place[..], &details, &[c.short_name]].concat()
        })
    }))
}
