//! The critical path: from the end, back through whatever each thing was last waiting for. Only time on this path
//! is worth saving.

use gpuwhy_trace::format::Text;
use gpuwhy_trace::{Call, Id, Work};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use super::extents::End;
use super::graph::{Bound, Index, Wait};
use super::host::HostInterval;
use super::joint::{ArrivalId, Site};
use super::{Analysis, Cause};
use crate::base::durations::percent;
use crate::base::labels::work_name;
use crate::base::thresholds::replay::LONGEST_LAG_NS;
use crate::index::busy::busy_causes;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub start_ns: i64,
    pub end_ns: i64,
    pub cause: Cause,
    /// The work that ran, if any did.
    pub work: Option<Id<Work>>,
    /// Otherwise, the call that the host was in or on its way to.
    pub call: Option<Id<Call>>,
    /// The range of host work, or the name of a blocking call.
    pub name: Text,
}

#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct PathRow {
    pub cause: Cause,
    /// A kernel, a kind of copy, a range or a call.
    pub name: Option<String>,
    pub short_name: Option<String>,
    pub total_ns: i64,
    /// Of the elapsed time.
    pub time_percent: f64,
    pub count: u64,
}

#[derive(Clone, Copy)]
enum At {
    Work(Index),
    /// The moment at which work began, or its rank arrived at a collective.
    StartOf(Index),
    /// A call's return, which may have waited for work.
    Return(Index),
    /// Somewhere in a call, before it waited.
    InCall(Index),
    /// Somewhere in the gap before a call, with this many of the gap's collectives still before it.
    InGap(Index, usize),
}

/// Lays segments end to end, backwards, down to a floor.
struct Walk<'a, F> {
    analysis: &'a Analysis<'a>,
    causes: &'a [Cause],
    floor_ns: i64,
    until_ns: i64,
    visit: &'a mut F,
}

impl<F: FnMut(Segment)> Walk<'_, F> {
    fn back_to(&mut self, time_ns: i64, cause: Cause, work: Option<Id<Work>>, call: Option<Index>, name: Text) {
        let start_ns = time_ns.clamp(self.floor_ns, self.until_ns);
        let end_ns = std::mem::replace(&mut self.until_ns, start_ns);
        if start_ns < end_ns {
            (self.visit)(Segment {
                start_ns,
                end_ns,
                cause,
                work,
                call: call.map(|call| self.analysis.graph.call_id(call)),
                name,
            });
        }
    }

    fn wait(&mut self, since_ns: i64, cause: Cause) {
        self.back_to(since_ns, cause, None, None, Text::EMPTY);
    }

    fn host(&mut self, interval: HostInterval) {
        self.back_to(interval.start_ns, interval.cause, None, Some(interval.call), interval.name);
    }

    /// Where the rank that a collective waited for arrived.
    fn last_to_arrive(&self, id: ArrivalId) -> Option<At> {
        let joint = &self.analysis.graph.joint;
        let last = joint.awaited_by(id)?;
        Some(match joint.arrivals[last].site {
            Site::Work(work) => At::StartOf(work),
            Site::Gap(call) => At::InGap(call, joint.in_gap(call).iter().position(|&id| id == last)?),
        })
    }

    fn step(&mut self, at: At) -> Option<At> {
        let (analysis, graph) = (self.analysis, &self.analysis.graph);
        match at {
            At::Work(work) => {
                let event = graph.event(work);
                // A dependent launch or a collective starts earlier, and waits inside itself until then.
                let start_ns = event.end_ns() - analysis.traced.work[work as usize].duration_ns;
                self.back_to(
                    start_ns,
                    self.causes[event.detail.index()],
                    Some(graph.work[work as usize].id),
                    None,
                    Text::EMPTY,
                );
                let last = graph.joint.of_work(work).and_then(|id| self.last_to_arrive(id));
                last.or(Some(At::StartOf(work)))
            }
            At::StartOf(work) => {
                let (node, event, timing) =
                    (&graph.work[work as usize], graph.event(work), &analysis.traced.work[work as usize]);
                let arrival = graph.joint.of_work(work).map(|id| graph.joint.arrivals[id].time_ns);
                let start_ns = arrival.unwrap_or(event.end_ns() - timing.duration_ns);
                // What is left is the wait for ranks that are not here.
                self.back_to(start_ns, self.causes[event.detail.index()], Some(node.id), None, Text::EMPTY);
                self.wait(start_ns - timing.unexplained_ns, analysis.cause_of_delay(work));
                if let Some(blocker) = node.blocker {
                    let cause = match node.bound {
                        _ if node.call.is_none() && event.start_ns - graph.event(blocker).end_ns() > LONGEST_LAG_NS => {
                            Cause::Unknown
                        }
                        Bound::Stream => Cause::LaunchOverhead,
                        Bound::HostFunction => Cause::HostFunction,
                        _ => Cause::AnotherStream,
                    };
                    match node.call.filter(|&call| analysis.traced.calls[call as usize].wait == Wait::OwnWork) {
                        Some(staging) => self.host(analysis.during(staging, graph.event(blocker).end_ns())),
                        None => self.wait(graph.event(blocker).end_ns(), cause),
                    }
                    return Some(At::Work(blocker));
                }
                let (call, launched_ns) = analysis.launched_ns(work)?;
                let cause = if node.bound == Bound::HostFunction { Cause::HostFunction } else { Cause::LaunchOverhead };
                self.wait(launched_ns, cause);
                Some(if analysis.traced.calls[call as usize].wait == Wait::OwnWork {
                    At::InCall(call)
                } else {
                    At::Return(call)
                })
            }
            At::Return(call) => Some(graph.calls[call as usize].awaited.map_or(At::InCall(call), |work| {
                self.host(analysis.during(call, graph.event(work).end_ns()));
                At::Work(work)
            })),
            At::InCall(call) => {
                self.host(analysis.during(call, graph.call(call).start_ns));
                Some(At::InGap(call, graph.joint.in_gap(call).len()))
            }
            At::InGap(call, collectives) => {
                let awaiting =
                    |&id: &ArrivalId| Some((self.last_to_arrive(id)?, graph.joint.arrivals[id].transfer_start_ns()));
                let last = graph.joint.in_gap(call)[..collectives].iter().rev().find_map(awaiting);
                let awaited = graph.wait_before(call).map(|wait| (wait, graph.event(wait.work).end_ns()));
                let awaited = awaited.filter(|(wait, end_ns)| *end_ns > wait.start_ns + wait.lead_ns);
                let last = last.or(awaited.map(|(wait, end_ns)| (At::Work(wait.work), end_ns)));
                let floor_ns = last.map_or(i64::MIN, |(_, time_ns)| time_ns);
                for interval in analysis.before(call) {
                    self.host(HostInterval { start_ns: interval.start_ns.max(floor_ns), ..interval });
                }
                if let Some((last, _)) = last {
                    return Some(last);
                }
                let node = &graph.calls[call as usize];
                node.after.map(if node.is_nested { At::InCall } else { At::Return })
            }
        }
    }
}

impl Analysis<'_> {
    /// The segments fill the analysed time exactly. Each window's come from its last to its first.
    pub fn for_each_critical_segment(&self, mut visit: impl FnMut(Segment)) {
        let causes = busy_causes(self.scope);
        let ends: FxHashMap<i64, End> = self.extents.iter().map(|&(_, end_ns, end)| (end_ns, end)).collect();
        for &(floor_ns, until_ns) in self.windows.as_slice() {
            let mut walk = Walk { analysis: self, causes: &causes, floor_ns, until_ns, visit: &mut visit };
            let mut at = match ends.get(&until_ns) {
                Some(&End::Work(work)) => Some(At::Work(work)),
                Some(&End::Host(Some(last))) => {
                    walk.host(self.after_last(last, until_ns));
                    Some(At::Return(last))
                }
                _ => None,
            };
            // Within a process each step goes back in the graph's order. Between two, wrong clocks could make a circle.
            for _ in 0..4 * (self.graph.calls.len() + self.graph.work.len()) {
                let Some(here) = at.filter(|_| walk.until_ns > floor_ns) else { break };
                at = walk.step(here);
            }
            walk.wait(floor_ns, Cause::Unknown);
        }
    }

    /// Longest first.
    pub fn critical_path(&self) -> Vec<PathRow> {
        let trace = self.graph.trace;
        let mut totals: FxHashMap<(Cause, Option<Id<_>>, Text), (i64, u64)> = FxHashMap::default();
        self.for_each_critical_segment(|segment| {
            let total = totals
                .entry((segment.cause, segment.work.map(|work| trace.work[work].detail), segment.name))
                .or_default();
            *total = (total.0 + segment.end_ns - segment.start_ns, total.1 + 1);
        });
        let mut named: FxHashMap<(Cause, Option<&str>, bool), (i64, u64)> = FxHashMap::default();
        for ((cause, detail, name), (total_ns, count)) in totals {
            let name = detail.map(|detail| work_name(trace, &trace.details[detail])).or(trace.texts.get(name));
            let total = named.entry((cause, name, detail.is_some())).or_default();
            *total = (total.0 + total_ns, total.1 + count);
        }
        let mut rows = Vec::new();
        for ((cause, name, is_work), (total_ns, count)) in named {
            let short_name = name.map(|name| {
                if is_work && cause != Cause::Copy {
                    self.scope.indexes.kernel_names().short_name(name)
                } else {
                    name.to_owned()
                }
            });
            let time_percent = percent(total_ns, self.elapsed_ns).unwrap_or(0.0);
            rows.push(PathRow { cause, name: name.map(str::to_owned), short_name, total_ns, time_percent, count });
        }
        rows.sort_by(|a, b| b.total_ns.cmp(&a.total_ns).then_with(|| (a.cause, &a.name).cmp(&(b.cause, &b.name))));
        rows
    }
}
