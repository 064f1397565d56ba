//! A row for each range and mark.

use std::sync::Arc;

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::stats::ranges::{LaterWork, Launched, RangeEvent, range_trace};

use super::by_piece::by_piece;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::rows::Rows;

inventory::submit!(
    Table::new("range-trace", "Every range and mark", RangeEvent::columns, Source::Trace(Clocks::AsRecorded, rows))
        .aliases(&["nvtx_pushpop_trace", "nvtx_gpu_proj_trace", "nvtxpptrace"])
        .repeating_events()
);

columns!(RangeEvent<'_> {
    /// From the trace's start
    start_ns: Moment "Start",
    /// On the host
    duration_ns: Duration "Host time",
    /// As the program gave it
    name: Name "Range",
    /// NVTX's domain
    domain: Text "Domain",
    /// `range`, `process_range` or `mark`
    kind: Text,
    /// NVTX's category
    category: Text,
    /// As `#AARRGGBB`
    color: Text,
    /// Its payload, as the text of a JSON object
    args: Text,
    /// The rank of its process
    rank: Integer "Rank",
    /// The id of its process on its host
    pid: Integer "Process",
    /// The id of its thread
    thread: Integer "Thread",
    /// Where the program named the thread
    thread_name: Text,
    /// It had ended when the recording did
    ended: Flag,
    launched: {Launched},
});

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let later = Arc::new(LaterWork::of(scope));
    Ok(by_piece(scope, move |scope| {
        Rows::new(range_trace(scope, later.clone()), |c| {
            let gpu = c.launched;
            [
                c.start_ns,
                c.duration_ns,
                gpu.gpu_ns,
                gpu.kernels,
                c.rank.optional(),
                c.thread,
                c.domain.optional(),
                c.name,
            ]
        })
    }))
}
