//! The answers for the pages that compare: the ranks with each other, and this run with an earlier one.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuwhy_analysis::base::warning::Warning;
use gpuwhy_analysis::diff::Diff;
use gpuwhy_analysis::ranks::collectives::{self, CollectiveRow};
use gpuwhy_analysis::ranks::heat::{self, HeatMap};
use gpuwhy_analysis::ranks::tables::{self, RankRow};
use gpuwhy_engine::Clocks;
use serde::Serialize;
use ts_rs::TS;

use super::View;
use crate::render;

#[derive(Serialize, TS)]
pub struct Ranks<'a> {
    verdict: Vec<String>,
    warnings: &'a [Warning],
    /// One for each of `ranks`.
    names: Vec<String>,
    ranks: Vec<RankRow>,
    heat: HeatMap,
    collectives: Vec<CollectiveRow<'a>>,
}

#[derive(Serialize, TS)]
pub struct Comparison<'a> {
    #[serde(flatten)]
    diff: &'a Diff,
    before_title: &'a str,
    remarks: Vec<(&'static str, String)>,
}

/// Those that the view has anything for.
pub fn pages(view: &View) -> impl Iterator<Item = &'static str> {
    let streams = view.scope.trace.streams.with_ids().filter(|(id, _)| view.scope.has_stream(*id));
    let gpus: BTreeSet<_> = streams.map(|(_, stream)| (stream.process, stream.device_number)).collect();
    [(gpus.len() > 1).then_some("ranks"), view.diff.as_ref().map(|_| "diff")].into_iter().flatten()
}

pub fn ranks(view: &View) -> Result<Option<Ranks<'_>>> {
    if !pages(view).any(|page| page == "ranks") {
        return Ok(None);
    }
    let job = view.session.job()?;
    // The heat map leads to the timeline, so it needs that one's times where they are not the recorded ones.
    let on_timeline = (!view.has_recorded_times()).then(|| view.session.trace(Clocks::Aligned)?.job()).transpose()?;
    Ok(Some(Ranks {
        verdict: job.overview().verdict,
        warnings: &job.warnings,
        names: job.names().collect(),
        ranks: tables::ranks(job),
        heat: heat::heat_map(on_timeline.as_ref().unwrap_or(job)),
        collectives: collectives::by_kind(job),
    }))
}

pub fn diff(view: &View) -> Option<Comparison<'_>> {
    let diff = view.diff.as_ref()?;
    Some(Comparison {
        diff,
        before_title: &view.before_title,
        remarks: [render::diff::remarks(diff), render::diff::footnotes(diff)].concat(),
    })
}
