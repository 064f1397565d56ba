//! The steps of each process.

use anyhow::Result;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::steps::Step;

use super::common::analysed;
use super::{Parameters, Source, Table};
use crate::Clocks;
use crate::column::Row;
use crate::columns;
use crate::note::Hint;
use crate::rows::Rows;

inventory::submit!(Table::new(
    "steps",
    "Each step's kind, length and GPU work, and why a slow one was slow",
    Step::columns,
    Source::Trace(Clocks::AsRecorded, rows)
));

columns!(Step {
    /// The rank of its process
    rank: Integer "Rank",
    /// Counted from 1, warm-up included
    step: Integer "Step",
    /// The report leaves it out
    warm_up: Flag "Warm-up",
    /// On the host
    start_ns: Moment "Start",
    /// From the end of the step before to its own, when its host and its GPU work have both ended
    duration_ns: Duration "Duration",
    /// Kernels, copies and memsets launched in it
    launched: Integer "Launched",
    /// The sum of their durations
    gpu_ns: Duration "GPU time",
    /// `train`, `validate`, `inference`, `prefill`, `decode` or `mixed`; `step` where nothing shows which, and `repeat`
    /// where it may be a layer
    kind: Text "Kind",
    /// Its requests, where a server's range gives them
    batch: Integer "Batch",
    /// The tokens that it computes for them
    tokens: Integer "Tokens",
    /// Its length on its own thread. That is more than its duration where threads make steps side by side
    latency_ns: Duration "Latency",
    /// It took half as long again as the median of its kind, or longer
    is_slow: Flag "Slow",
    /// What most of a slow step's extra time went to, as in `idle`
    cause: Text "Cause",
} ..);

fn rows<'a>(scope: &'a Scope<'a>, _: &Parameters) -> Result<Rows<'a>> {
    let (found, notes) = analysed(scope, |analysis| analysis.steps_with_causes(), |run| run.steps_with_causes())?;
    let message = "no steps were found; put an NVTX range around each, or name a range with --range";
    let hint = (found.is_empty() && scope.work().next().is_some()).then(|| Hint::NotRecorded.with(message));
    let rows = Rows::new(found, |c| {
        let (batch, tokens, warm_up) = (c.batch.optional(), c.tokens.optional(), c.warm_up.optional());
        let (is_slow, cause) = (c.is_slow.optional(), c.cause.optional());
        [
            c.rank.optional(),
            c.step,
            c.kind,
            batch,
            tokens,
            c.start_ns,
            c.duration_ns,
            c.gpu_ns,
            c.launched,
            warm_up,
            is_slow,
            cause,
        ]
    });
    Ok(rows.noting(hint).noting(notes))
}
