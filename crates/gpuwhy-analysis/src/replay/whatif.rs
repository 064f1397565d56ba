//! The end-to-end effect of making a kernel, a range, a copy or the links faster.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use gpuwhy_trace::format::{Detail, WorkKind};
use gpuwhy_trace::{Id, Process, Span};
use serde::Serialize;

use crate::base::durations::{percent, total_ns};
use crate::base::intervals::Intervals;
use crate::base::labels::work_name;
use crate::base::pattern;
use crate::index::range_instances;
use crate::index::scope::range_is_named;
use crate::names;
use crate::replay::graph::{Index, Timing, Wait};
use crate::replay::joint::{ArrivalId, Site};
use crate::replay::{Analysis, ReplayCheck};
use crate::steps::Steps;

#[derive(Clone, Debug)]
pub enum Target {
    /// A range's name, or part of a kernel's or copy's in any case. `range:`, `kernel:` or `copy:` in front says which.
    Pattern(String),
    /// The transfer of every collective.
    Links,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub target: Target,
    /// `None` removes it.
    pub speedup: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct WhatIf {
    pub elapsed_ns: i64,
    pub baseline_ns: i64,
    pub predicted_ns: i64,
    pub saving_ns: i64,
    pub saving_percent: f64,
    pub steps: Option<Steps>,
    pub changes: Vec<Applied>,
    /// Those that the changes are limited to, if they are.
    pub ranks: Vec<u32>,
    pub replay: ReplayCheck,
}

#[derive(Debug, Serialize)]
pub struct Applied {
    pub pattern: String,
    pub speedup: Option<f64>,
    /// `range`, `kernel`, `copy` or `link`.
    pub kind: &'static str,
    /// The GPU work that it changes, and that work's time as traced. A collective's waiting is no part of that.
    pub count: usize,
    pub gpu_ns: i64,
    /// How many GPUs that time is the sum over.
    pub gpus: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum NoMatch {
    #[error(
        "no range, kernel or copy in the analysed part of the trace matches {0:?}; `gpuwhy stats ranges` and \
         `gpuwhy stats kernels` list the names, and a copy goes by its direction, such as host_to_device"
    )]
    Pattern(String),
    #[error(
        "the analysed part of the trace has no collective for --link-speedup to change; for copies, give for example \
         --speedup host_to_device=2"
    )]
    Links,
    #[error("the selected part of the trace holds no GPU work to change")]
    Work,
}

/// The part of an analysis that is changed.
struct Changed<'a> {
    analysis: &'a Analysis<'a>,
    /// Empty for all.
    ranks: &'a [u32],
}

impl Changed<'_> {
    fn has(&self, process: Id<Process>) -> bool {
        let rank = self.analysis.graph.trace.processes[process].rank;
        self.ranks.is_empty() || rank.is_some_and(|rank| self.ranks.binary_search(&rank).is_ok())
    }

    /// A transfer ends on all its ranks together, so it changes on all if it does on one.
    fn with_peers(&self, ids: impl Iterator<Item = ArrivalId>) -> BTreeSet<ArrivalId> {
        let arrivals = &self.analysis.graph.joint.arrivals;
        let firsts = BTreeSet::from_iter(ids.map(|id| arrivals[id].round.start));
        firsts.into_iter().flat_map(|first| arrivals[first].round.clone()).collect()
    }
}

/// `ranks` are those to change, in order; with none, all are. The analyses are a run's one, or those of its stretches.
pub fn what_if<'a>(
    analyses: impl IntoIterator<Item = impl Borrow<Analysis<'a>>>,
    steps: Option<Steps>,
    changes: &[Change],
    ranks: &[u32],
) -> Result<WhatIf, NoMatch> {
    let (mut elapsed_ns, mut baseline_ns, mut predicted_ns, mut replay) = (0, 0, 0, None::<ReplayCheck>);
    let mut applied = Vec::from_iter(changes.iter().map(|_| None::<Result<Applied, NoMatch>>));
    for analysis in analyses {
        let analysis = analysis.borrow();
        let (changed, mut timing) = (Changed { analysis, ranks }, analysis.baseline.clone());
        for (change, so_far) in changes.iter().zip(&mut applied) {
            let own = match &change.target {
                Target::Pattern(pattern) => apply(&changed, pattern, change.speedup, &mut timing),
                Target::Links => change_links(&changed, change.speedup, &mut timing),
            };
            *so_far = Some(match (so_far.take(), own) {
                (Some(Ok(all)), Ok(own)) => {
                    Ok(Applied { count: all.count + own.count, gpu_ns: all.gpu_ns + own.gpu_ns, ..all })
                }
                (Some(Ok(all)), Err(_)) => Ok(all),
                (_, own) => own,
            });
        }
        (elapsed_ns, baseline_ns) = (elapsed_ns + analysis.elapsed_ns, baseline_ns + analysis.baseline_ns);
        predicted_ns += analysis.predict_ns(&timing);
        replay = replay.into_iter().chain([analysis.check()]).reduce(ReplayCheck::and);
    }
    let saving_ns = baseline_ns - predicted_ns;
    Ok(WhatIf {
        elapsed_ns,
        baseline_ns,
        predicted_ns,
        saving_ns,
        saving_percent: percent(saving_ns, baseline_ns).unwrap_or(0.0),
        steps,
        changes: applied.into_iter().flatten().collect::<Result<_, _>>()?,
        ranks: ranks.to_vec(),
        replay: replay.ok_or(NoMatch::Work)?,
    })
}

fn scale(time_ns: &mut i64, speedup: Option<f64>) {
    *time_ns = speedup.map_or(0, |speedup| (*time_ns as f64 / speedup).round() as i64);
}

fn change_links(changed: &Changed, speedup: Option<f64>, timing: &mut Timing) -> Result<Applied, NoMatch> {
    let (analysis, arrivals) = (changed.analysis, &changed.analysis.graph.joint.arrivals);
    let own = Vec::from_iter(analysis.arrivals().filter(|(_, arrival)| changed.has(arrival.process)));
    own.first().ok_or(NoMatch::Links)?;
    for id in changed.with_peers(own.iter().map(|(id, _)| *id)) {
        scale(timing.transfer_ns(id, arrivals[id].site), speedup);
    }
    let gpu_ns = total_ns(own.iter().map(|(_, arrival)| arrival.transfer_ns));
    let gpus = BTreeSet::from_iter(own.iter().map(|(_, arrival)| arrival.part.member)).len();
    Ok(Applied { pattern: "*".to_owned(), speedup, kind: "link", count: own.len(), gpu_ns, gpus })
}

fn apply(changed: &Changed, wanted: &str, speedup: Option<f64>, timing: &mut Timing) -> Result<Applied, NoMatch> {
    let graph = &changed.analysis.graph;
    let kinds = ["range", "kernel", "copy"];
    let named = kinds.into_iter().find_map(|kind| {
        Some((kind, wanted.strip_prefix(kind)?.strip_prefix(':').filter(|rest| !rest.starts_with(':'))?))
    });
    let pattern = named.map_or(wanted, |(_, pattern)| pattern);
    let mut tried = kinds.into_iter().filter(|kind| named.is_none_or(|(wanted, _)| wanted == *kind));
    let found = tried.find_map(|kind| {
        let work = if kind == "range" {
            change_range(changed, pattern, speedup, timing)
        } else {
            matching_work(changed, kind, pattern)
        };
        Some((kind, work?))
    });
    let (kind, work) = found.ok_or_else(|| NoMatch::Pattern(wanted.to_owned()))?;
    let collectives = changed.with_peers(work.iter().filter_map(|&work| graph.joint.of_work(work)));
    let of_peers = collectives.into_iter().filter_map(|id| match graph.joint.arrivals[id].site {
        Site::Work(work) => Some(work),
        Site::Gap(_) => None,
    });
    for index in work.iter().copied().filter(|&work| graph.joint.of_work(work).is_none()).chain(of_peers) {
        scale(&mut timing.work[index as usize].duration_ns, speedup);
        if speedup.is_none() {
            timing.work[index as usize].remove();
            // A graph is still launched when one of its nodes is gone.
            let own_call = graph.work[index as usize].call.filter(|&call| graph.work_of(call).len() == 1);
            own_call.into_iter().for_each(|call| timing.calls[call as usize].remove());
        }
    }
    let time_ns = |&work: &Index| {
        graph.joint.of_work(work).map_or(graph.event(work).duration_ns, |id| graph.joint.arrivals[id].transfer_ns)
    };
    let gpu = |&work: &Index| (graph.process_of_work(work), graph.trace.streams[graph.event(work).stream].device);
    let (gpu_ns, gpus) = (total_ns(work.iter().map(time_ns)), work.iter().map(gpu).collect::<BTreeSet<_>>().len());
    Ok(Applied { pattern: pattern.to_owned(), speedup, kind, count: work.len(), gpu_ns, gpus })
}

fn matching_work(changed: &Changed, kind: &str, wanted: &str) -> Option<Vec<Index>> {
    let (analysis, graph, trace) = (changed.analysis, &changed.analysis.graph, changed.analysis.graph.trace);
    let anywhere = format!("*{wanted}*").to_lowercase();
    let is_named = |name: &str| pattern::matches(&anywhere, &name.to_lowercase());
    let kernels = analysis.scope.indexes.kernel_names();
    let mut is_wanted = rustc_hash::FxHashMap::default();
    let matches = |detail: &Detail| match detail.kind {
        WorkKind::Copy | WorkKind::Memset => {
            kind == "copy"
                && (is_named(work_name(trace, detail)) || detail.direction.as_str().eq_ignore_ascii_case(wanted))
        }
        _ => {
            let name = work_name(trace, detail);
            kind == "kernel"
                && *is_wanted.entry(name).or_insert_with(|| {
                    is_named(name) || is_named(&kernels.short_name(name)) || is_named(&names::short_name(name))
                })
        }
    };
    let details: Vec<bool> = trace.details.iter().map(matches).collect();
    let is_changed =
        |&work: &Index| details[graph.event(work).detail.index()] && changed.has(graph.process_of_work(work));
    Some(analysis.work().filter(is_changed).collect()).filter(|work: &Vec<Index>| !work.is_empty())
}

/// Scales the host's time inside the range, and returns the work launched there.
fn change_range(changed: &Changed, wanted: &str, speedup: Option<f64>, timing: &mut Timing) -> Option<Vec<Index>> {
    let (analysis, graph, trace) = (changed.analysis, &changed.analysis.graph, changed.analysis.graph.trace);
    let named: Vec<bool> = trace.span_details.iter().map(|detail| range_is_named(trace, detail, wanted)).collect();
    let is_analysed = |span: &Span| {
        analysis.reaches_into(span.start_ns, span.end_ns()) && changed.has(trace.threads[span.thread].process)
    };
    let spans: Vec<_> = trace.spans.iter().filter(|span| named[span.detail.index()] && is_analysed(span)).collect();
    spans.first()?;
    let mut open = vec![Intervals::default(); trace.threads.len()];
    spans.iter().for_each(|span| open[span.thread.index()].push(span.start_ns, span.end_ns()));
    let mut is_inside = vec![false; graph.calls.len()];
    let instances = range_instances::of(trace, spans.iter().map(|&span| ((), span)));
    range_instances::for_each_call_in(trace, analysis.scope.indexes.enclosing_ranges(), &instances, |call, _| {
        graph.index_of(call).into_iter().for_each(|call| is_inside[call as usize] = true);
    });
    let (mut work, mut on_host) = (Vec::new(), Vec::new());
    for call in analysis.calls() {
        let (event, timing) = (graph.call(call), &mut timing.calls[call as usize]);
        let (gap_start_ns, waiter) =
            (graph.gap_start_ns(call), analysis.scope.indexes.enclosing_ranges().waiter(graph.call_id(call)));
        let covered_ns = |from_ns: i64, to_ns: i64| {
            let threads = [Some(event.thread), waiter].into_iter().flatten();
            threads.map(|thread| open[thread.index()].overlap_ns(from_ns, to_ns)).max().unwrap_or(0)
        };
        // The gap's delay is only the host's own time, around any collectives that run there.
        let (mut own_ns, mut in_range_ns) = (event.start_ns - gap_start_ns, covered_ns(gap_start_ns, event.start_ns));
        for &id in graph.joint.in_gap(call) {
            let (from_ns, to_ns) = graph.joint.arrivals[id].in_gap_ns();
            (own_ns, in_range_ns) = (own_ns - (to_ns - from_ns), in_range_ns - covered_ns(from_ns, to_ns));
            let arrival = &graph.joint.arrivals[id];
            let threads = trace.threads.with_ids().filter(|(_, thread)| thread.process == arrival.process);
            let is_inside =
                threads.into_iter().any(|(id, _)| open[id.index()].overlap_ns(from_ns, to_ns) * 2 > to_ns - from_ns);
            on_host.extend(is_inside.then_some(id));
        }
        let share = in_range_ns as f64 / own_ns.max(1) as f64;
        let mut inside_ns = (timing.gap_ns as f64 * share) as i64;
        timing.gap_ns -= inside_ns;
        scale(&mut inside_ns, speedup);
        timing.gap_ns += inside_ns;
        if is_inside[call as usize] {
            scale(&mut timing.own_ns, speedup);
            timing.wait = if speedup.is_some() { timing.wait } else { Wait::None };
            work.extend(graph.work_of(call));
        }
    }
    for id in changed.with_peers(on_host.into_iter()) {
        let site = graph.joint.arrivals[id].site;
        scale(timing.transfer_ns(id, site), speedup);
        speedup.is_none().then(|| timing.remove_collective(id, site));
    }
    Some(work)
}
