//! Tables of GPU work. They share their ids.

use super::{
    Column, EventColumn, EventTable, Shelf, Unit, Values, index, integer, known, large, process_columns, quantity,
    small, stored, text, time_columns,
};
use crate::OpenTrace;
use gpuwhy_analysis::index::scope::range_name;
use gpuwhy_analysis::names::Explanation;
use gpuwhy_trace::format::{Detail, WorkKind};
use gpuwhy_trace::{Id, Stream, Trace, Work};

fn work(trace: &Trace, at: usize) -> &Work {
    &trace.work.as_slice()[at]
}

fn is_selected(trace: &OpenTrace, at: usize, kind: WorkKind) -> bool {
    detail(trace, at).kind == kind && trace.scope().has_work(work(trace, at))
}

fn kernel(trace: &OpenTrace, at: usize) -> Option<&Explanation> {
    trace.scope().indexes.kernel_names().of(detail(trace, at))
}

fn detail(trace: &Trace, at: usize) -> &Detail {
    &trace.details[work(trace, at).detail]
}

fn stream(trace: &Trace, at: usize) -> &Stream {
    &trace.streams[work(trace, at).stream]
}

const ID: &[EventColumn] =
    &[integer("id", "Unique among all GPU work", |trace, at| index(trace.work_id(Id::new(at))?))];
const NAME: &[EventColumn] =
    &[text("name", "The kernel's whole name, demangled", |trace, at| stored(trace, detail(trace, at).name))];
const TIMES: &[EventColumn] = time_columns!(work);
const PROCESS: &[EventColumn] = process_columns!(|trace, at| stream(trace, at).process);
const BYTES: &[EventColumn] =
    &[quantity("bytes", Unit::Bytes, "How much it copied or set", |trace, at| large(detail(trace, at).bytes))];

const PLACE: &[EventColumn] = &[
    integer("device", "The number by which the process knew the GPU", |trace, at| {
        small(Some(stream(trace, at).device_number))
    }),
    integer("stream", "The stream's number", |trace, at| large(Some(stream(trace, at).number))),
    text("stream_name", "Where the program named it", |trace, at| stored(trace, stream(trace, at).name)),
    integer("device_id", "Its row in `devices`", |trace, at| index(stream(trace, at).device.index())),
];

const ORIGIN: &[EventColumn] = &[
    integer("call_id", "Its launch's row in `calls`", |trace, at| index(trace.call_id(work(trace, at).call?)?)),
    integer("correlation", "The producer's id of the launch", |trace, at| {
        small(Some(work(trace, at).correlation).filter(|&id| id != 0))
    }),
    integer("graph", "The CUDA graph that it is part of", |trace, at| small(detail(trace, at).graph)),
    integer("graph_node", "Its node in that graph", |trace, at| small(detail(trace, at).graph_node)),
    integer("channel", "The hardware channel", |trace, at| small(detail(trace, at).channel)),
    text("args", "A JSON object of what else the producer knew", |trace, at| stored(trace, detail(trace, at).args)),
];

const SHAPE: &[EventColumn] = &[
    integer("grid_x", "In blocks, on AMD GPUs too", |trace, at| small(detail(trace, at).grid_x)),
    integer("grid_y", "In blocks", |trace, at| small(detail(trace, at).grid_y)),
    integer("grid_z", "In blocks", |trace, at| small(detail(trace, at).grid_z)),
    integer("block_x", "In threads", |trace, at| small(detail(trace, at).block_x)),
    integer("block_y", "In threads", |trace, at| small(detail(trace, at).block_y)),
    integer("block_z", "In threads", |trace, at| small(detail(trace, at).block_z)),
    integer("registers", "Per thread", |trace, at| small(detail(trace, at).registers)),
    quantity(
        "static_shared_bytes",
        Unit::Bytes,
        "All shared memory, where the producer gives one figure",
        |trace, at| small(detail(trace, at).static_shared_bytes),
    ),
    quantity("dynamic_shared_bytes", Unit::Bytes, "Asked for by the launch", |trace, at| {
        small(detail(trace, at).dynamic_shared_bytes)
    }),
    quantity("local_bytes_per_thread", Unit::Bytes, "Spilled registers and local arrays", |trace, at| {
        small(detail(trace, at).local_bytes_per_thread)
    }),
];

const ATTRIBUTION: &[EventColumn] = &[
    text("short_name", "The name in tables, which no other kernel of the trace has", |trace, at| {
        Some(&kernel(trace, at)?.short_name)
    }),
    text("family", "The kind of work, such as `gemm` or `attention`", |trace, at| {
        Some(kernel(trace, at)?.family.as_str())
    }),
    text("library", "The library that its name belongs to", |trace, at| Some(kernel(trace, at)?.library?.as_str())),
    text("operator", "The framework's innermost operator around its launch", |trace, at| {
        trace.operator_of(work(trace, at))
    }),
    EventColumn {
        column: Column::new("source", Unit::Text, "The line of your code that launched or captured it"),
        values: Values::Formatted(|trace, at| {
            Some(trace.scope().indexes.origins().of_work(work(trace, at))?.at.to_string())
        }),
    },
    text("range", "The innermost range around its launch", |trace, at| {
        range_name(trace.scope(), work(trace, at).call?)
    }),
    integer("step", "The step of its process that launched it, as in `steps`", |trace, at| {
        index(trace.step_of(work(trace, at))?)
    }),
];

const ROUTE: &[EventColumn] = &[
    text(
        "direction",
        "`host_to_device`, `device_to_host`, `device_to_device`, `host_to_host` or `peer_to_peer`",
        |trace, at| known(detail(trace, at).direction.as_str()),
    ),
    text("source_memory", "`pageable`, `pinned`, `device`, `array` or `managed`", |trace, at| {
        known(detail(trace, at).source_memory.as_str())
    }),
    text("destination_memory", "As `source_memory`", |trace, at| known(detail(trace, at).destination_memory.as_str())),
    integer("source_device", "The GPU that it read from", |trace, at| small(detail(trace, at).source_device)),
    integer("destination_device", "The GPU that it wrote to", |trace, at| small(detail(trace, at).destination_device)),
    integer("batch_size", "How many copies ran as this one, where that is more than one", |trace, at| {
        small(detail(trace, at).batch_size)
    }),
    text("migration", "Why the driver moved unified memory, such as `page_fault`", |trace, at| {
        Some(detail(trace, at).migration.as_str()).filter(|&cause| cause != "none")
    }),
];

const ANY_WORK: EventTable = EventTable {
    indexes: |trace| trace.work.len(),
    shelf: Some(Shelf::Work),
    has: |trace, at| trace.scope().has_work(work(trace, at)),
    times_ns: Some(|trace, at| (work(trace, at).start_ns, work(trace, at).end_ns())),
    ..EventTable::PLAIN
};

pub static KERNELS: EventTable = EventTable {
    name: "kernels",
    about: "Kernels that ran on a GPU",
    has: |trace, at| is_selected(trace, at, WorkKind::Kernel),
    column_groups: &[ID, NAME, TIMES, PLACE, PROCESS, SHAPE, ORIGIN, ATTRIBUTION],
    ..ANY_WORK
};

pub static COPIES: EventTable = EventTable {
    name: "copies",
    about: "Copies, with migrations of unified memory",
    has: |trace, at| is_selected(trace, at, WorkKind::Copy),
    column_groups: &[ID, TIMES, PLACE, PROCESS, BYTES, ROUTE, ORIGIN],
    ..ANY_WORK
};

pub static MEMSETS: EventTable = EventTable {
    name: "memsets",
    about: "Memsets",
    has: |trace, at| is_selected(trace, at, WorkKind::Memset),
    column_groups: &[ID, TIMES, PLACE, PROCESS, BYTES, ORIGIN],
    ..ANY_WORK
};

pub static GRAPHS: EventTable = EventTable {
    name: "graphs",
    about: "Graph launches that were traced whole, without their kernels",
    has: |trace, at| is_selected(trace, at, WorkKind::Graph),
    column_groups: &[ID, TIMES, PLACE, PROCESS, ORIGIN],
    ..ANY_WORK
};

const KIND: &[EventColumn] =
    &[text("kind", "`kernel`, `copy`, `memset` or `graph`", |trace, at| Some(detail(trace, at).kind.as_str()))];

pub static WORK: EventTable = EventTable {
    name: "work",
    about: "Kernels, copies, memsets and graphs together: all that keeps a GPU busy",
    is_redundant: true,
    column_groups: &[ID, KIND, NAME, TIMES, PLACE, PROCESS, BYTES, ORIGIN],
    ..ANY_WORK
};
