//! A row for each API call.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::stats::events::{self, CallEvent};

use super::by_piece::by_piece;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::{Column, Row};
use crate::columns;
use crate::rows::Rows;

inventory::submit!(
    Table::new("api-trace", "Every API call", CallEvent::columns, Source::Trace(Clocks::AsRecorded, rows))
        .aliases(&["cuda_api_trace", "cudaapitrace"])
        .repeating_events()
);

columns!(CallEvent<'_> {
    /// From the trace's start
    start_ns: Moment "Start",
    /// On the host
    duration_ns: Duration "Duration",
    /// The API function
    name: Name "Call",
    /// What it does under any vendor's name, such as `launch` or `stream_sync`
    class: Text,
    /// The API's error code; null for a call that never returned
    result: Integer "Result",
    /// The rank of its process
    rank: Integer "Rank",
    /// The id of its process on its host
    pid: Integer "Process",
    /// The id of its thread
    thread: Integer "Thread",
    /// Where the program named the thread
    thread_name: Text,
    /// The number by which the process knew the GPU
    device: Integer "GPU",
    /// The stream that it refers to
    stream: Integer "Stream",
    /// The producer's id of the call
    correlation: Integer,
    /// For a wait on an event, the correlation of the call that recorded it
    waits_for: Integer,
    /// It went into a graph, and did not run
    captured: Flag,
    /// The innermost range around it
    range: Text "Range",
    /// The line of your code that made it
    source: Text "Source",
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    Ok(by_piece(scope, |scope| {
        Rows::new(events::calls(scope), |c| {
            let details = [c.stream, c.result, c.range, c.source].map(Column::optional);
            [&[c.start_ns, c.duration_ns, c.rank.optional(), c.thread][..], &details, &[c.name]].concat()
        })
    }))
}
