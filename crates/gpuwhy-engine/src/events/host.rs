//! Tables of what happened on the host, and of measurements.

use super::stacks::stack_columns;
use super::{
    Column, EventColumn, EventTable, Shelf, Unit, Values, index, integer, known, large, process_columns, quantity,
    small, stored, text, time_columns,
};
use gpuwhy_trace::{CallDetail, Device, Id, SpanDetail, Trace};

macro_rules! thread_columns {
    ($events:ident) => {
        &[
            integer("thread", "The thread's id", |trace, at| {
                large(Some(trace.threads[trace.$events.as_slice()[at].thread].tid))
            }),
            text("thread_name", "Where the program named it", |trace, at| {
                stored(trace, trace.threads[trace.$events.as_slice()[at].thread].name)
            }),
        ]
    };
}

const ID: &str = "What other tables refer to it by";

fn call(trace: &Trace, at: usize) -> &CallDetail {
    &trace.call_details[trace.calls.as_slice()[at].detail]
}

pub static CALLS: EventTable = EventTable {
    name: "calls",
    about: "Calls of the CUDA or HIP API",
    indexes: |trace| trace.calls.len(),
    shelf: Some(Shelf::Calls),
    has: |trace, at| trace.scope().has_call(Id::new(at)),
    times_ns: Some(|trace, at| (trace.calls.as_slice()[at].start_ns, trace.calls.as_slice()[at].end_ns())),
    column_groups: &[
        &[integer("id", ID, |trace, at| index(trace.call_id(Id::new(at))?))],
        &[
            text("name", "As the program or the API has it", |trace, at| stored(trace, call(trace, at).name)),
            text(
                "class",
                "What it does under any vendor's name, such as `launch`, `copy_async` or `stream_sync`",
                |trace, at| Some(call(trace, at).class.as_str()),
            ),
        ],
        time_columns!(calls),
        thread_columns!(calls),
        process_columns!(|trace, at| trace.threads[trace.calls.as_slice()[at].thread].process),
        &[
            integer("correlation", "The producer's id of the call", |trace, at| {
                small(Some(trace.calls.as_slice()[at].correlation).filter(|&id| id != 0))
            }),
            integer("work_count", "How many rows of `work` it launched", |trace, at| {
                small(Some(trace.calls.as_slice()[at].work_count))
            }),
            integer("error", "The API's error code, where one was recorded", |trace, at| {
                small(Some(call(trace, at).result).filter(|&code| code != 0))
            }),
            integer("is_open", "1 if it had not returned when the trace ended", |trace, at| {
                Some(call(trace, at).open.into())
            }),
        ],
        stack_columns!(|trace, at| call(trace, at).stack?),
    ],
    ..EventTable::PLAIN
};

fn span(trace: &Trace, at: usize) -> &SpanDetail {
    &trace.span_details[trace.spans.as_slice()[at].detail]
}

pub static SPANS: EventTable = EventTable {
    name: "spans",
    about: "Named intervals of host time: NVTX ranges, annotations, operators and Python frames",
    indexes: |trace| trace.spans.len(),
    shelf: Some(Shelf::Spans),
    has: |trace, at| trace.scope().has_span(&trace.spans.as_slice()[at]),
    times_ns: Some(|trace, at| (trace.spans.as_slice()[at].start_ns, trace.spans.as_slice()[at].end_ns())),
    column_groups: &[
        &[integer("id", ID, |trace, at| index(trace.span_id(Id::new(at))?))],
        &[
            text("kind", "`range`, `process_range`, `mark`, `operator`, `python_frame` or `overhead`", |trace, at| {
                known(span(trace, at).kind.as_str())
            }),
            text("name", "As the program or the API has it", |trace, at| stored(trace, span(trace, at).name)),
        ],
        time_columns!(spans),
        thread_columns!(spans),
        process_columns!(|trace, at| trace.threads[trace.spans.as_slice()[at].thread].process),
        &[
            text("domain", "NVTX's domain", |trace, at| stored(trace, span(trace, at).domain)),
            text("category", "NVTX's category, or the producer's", |trace, at| stored(trace, span(trace, at).category)),
            text("args", "A JSON object: an operator's shapes, or an NVTX payload", |trace, at| {
                stored(trace, trace.spans.as_slice()[at].args)
            }),
            integer("is_open", "1 if it had not ended when the trace did", |trace, at| {
                Some(trace.spans.as_slice()[at].open.into())
            }),
            integer("parent_id", "The innermost span of its thread that holds it", |trace, at| {
                index(trace.span_id(trace.parent_of(at)?)?)
            }),
        ],
    ],
    ..EventTable::PLAIN
};

pub static SYNCS: EventTable = EventTable {
    name: "syncs",
    about: "What a call that waits, queries or records an event refers to",
    indexes: |trace| trace.syncs.len(),
    shelf: Some(Shelf::Syncs),
    has: |trace, at| trace.scope().has_call(trace.syncs[at].call),
    column_groups: &[&[
        integer("call_id", "Its row in `calls`", |trace, at| index(trace.call_id(trace.syncs[at].call)?)),
        text(
            "class",
            "`device_sync`, `stream_sync`, `event_sync`, `event_record`, `stream_wait` or `query`",
            |trace, at| Some(trace.syncs[at].class.as_str()),
        ),
        integer("device", "The number by which the process knew the GPU", |trace, at| {
            small(trace.syncs[at].device_number)
        }),
        integer("stream", "The stream that is waited for, recorded on or made to wait", |trace, at| {
            large(Some(trace.streams[trace.syncs[at].stream?].number))
        }),
        integer("record_call_id", "The call that recorded the event waited for", |trace, at| {
            index(trace.call_id(trace.syncs[at].record?)?)
        }),
        integer("record_stream", "The stream on which that event was recorded", |trace, at| {
            large(Some(trace.streams[trace.syncs[at].record_stream?].number))
        }),
    ]],
    ..EventTable::PLAIN
};

pub static ALLOCATIONS: EventTable = EventTable {
    name: "allocations",
    about: "Memory allocated or freed",
    indexes: |trace| trace.allocations.len(),
    shelf: Some(Shelf::Allocations),
    has: |trace, at| {
        let (scope, allocation) = (trace.scope(), &trace.allocations[at]);
        scope.has_moment(allocation.process, allocation.time_ns)
            && scope.filter.device.is_none_or(|wanted| allocation.device_number == Some(wanted))
    },
    times_ns: Some(|trace, at| (trace.allocations[at].time_ns, trace.allocations[at].time_ns)),
    column_groups: &[
        &[
            quantity("time_ns", Unit::Moment, "From the trace's start", |trace, at| {
                Some(trace.allocations[at].time_ns)
            }),
            integer("is_free", "1 for a free", |trace, at| Some(trace.allocations[at].freed.into())),
            integer("has_failed", "1 for a request that got no memory", |trace, at| {
                Some(trace.allocations[at].failed.into())
            }),
            quantity("bytes", Unit::Bytes, "Its size", |trace, at| large(trace.allocations[at].bytes)),
            integer("address", "Where it begins", |trace, at| {
                large(Some(trace.allocations[at].address).filter(|&address| address != 0))
            }),
            text("memory", "`pageable`, `pinned`, `device`, `array` or `managed`", |trace, at| {
                known(trace.allocations[at].memory.as_str())
            }),
            integer("device", "The number by which the process knew the GPU", |trace, at| {
                small(trace.allocations[at].device_number)
            }),
            quantity("pool_allocated_bytes", Unit::Bytes, "The framework allocator's total afterwards", |trace, at| {
                large(trace.allocations[at].pool_allocated_bytes)
            }),
            quantity("pool_reserved_bytes", Unit::Bytes, "What that allocator held from the driver", |trace, at| {
                large(trace.allocations[at].pool_reserved_bytes)
            }),
            integer("call_id", "Its row in `calls`", |trace, at| index(trace.call_id(trace.allocations[at].call?)?)),
        ],
        process_columns!(|trace, at| trace.allocations[at].process),
    ],
    ..EventTable::PLAIN
};

fn sampled_device(trace: &Trace, at: usize) -> Option<Id<Device>> {
    let sample = &trace.samples[at];
    trace.processes[sample.process].devices.get(&sample.device_number?).copied()
}

pub static SAMPLES: EventTable = EventTable {
    name: "samples",
    about: "Readings of GPU metrics",
    indexes: |trace| trace.samples.len(),
    has: |trace, at| trace.has_reading(sampled_device(trace, at), trace.samples[at].time_ns),
    times_ns: Some(|trace, at| (trace.samples[at].time_ns, trace.samples[at].time_ns)),
    column_groups: &[
        &[
            quantity("time_ns", Unit::Moment, "From the trace's start", |trace, at| Some(trace.samples[at].time_ns)),
            quantity("duration_ns", Unit::Duration, "Set where the value is a mean from `time_ns` on", |trace, at| {
                Some(trace.samples[at].duration_ns).filter(|&duration_ns| duration_ns > 0)
            }),
            text("metric", "Such as `sm_active`", |trace, at| stored(trace, trace.samples[at].metric)),
            EventColumn {
                column: Column::new("value", Unit::Reading, "In the row's `unit`"),
                values: Values::Real(|trace, at| trace.samples[at].value),
            },
            text("unit", "Of the value", |trace, at| stored(trace, trace.samples[at].unit)),
            integer("device", "The number by which the process knew the GPU", |trace, at| {
                small(trace.samples[at].device_number)
            }),
            integer("device_id", "Its row in `devices`. Join on this: a sampler has its own numbers", |trace, at| {
                index(sampled_device(trace, at)?.index())
            }),
            text("kernel", "Set where the value belongs to one kernel", |trace, at| {
                stored(trace, trace.samples[at].kernel)
            }),
            integer("correlation", "The producer's id of the call", |trace, at| {
                small(Some(trace.samples[at].correlation).filter(|&id| id != 0))
            }),
        ],
        process_columns!(|trace, at| trace.samples[at].process),
    ],
    ..EventTable::PLAIN
};
