//! Which calls and work the parts of a [`Window`] hold, and how long each part is in a replay.

use gpuwhy_trace::format::Migration;
use gpuwhy_trace::{Id, Process, Stream, Work};

use super::graph::{Graph, Index, Timing};
use super::schedule::Schedule;
use crate::base::intervals::Intervals;
use crate::index::scope::Scope;
use crate::steps::window::{Part, Window};

/// What ends a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    Host(Option<Index>),
    Work(Index),
}

pub(super) type Extent = (i64, i64, End);

#[derive(Clone, Copy, Default)]
struct Calls {
    first: Option<Index>,
    /// The one that ends last, and the process's next after the part.
    last: Option<Index>,
    next: Option<Index>,
    /// The work that starts first.
    opener: Option<Index>,
    /// After a hole: the work from outside it that its opener waited for.
    behind: Option<Index>,
}

/// Which calls and work are in which part.
pub(super) struct Membership {
    pub of_call: Vec<Option<Id<Part>>>,
    pub of_work: Vec<Option<Id<Part>>>,
    /// Those with work in a part, in the order of their first.
    pub streams: Vec<Id<Stream>>,
    calls: Vec<Calls>,
}

impl Window {
    /// The last part of the process that has begun by then.
    fn part_before(&self, process: Id<Process>, time_ns: i64) -> Option<usize> {
        let begun = self.parts.partition_point(|part| (part.process, part.start_ns) <= (process, time_ns));
        begun.checked_sub(1).filter(|&index| self.parts[index].process == process)
    }

    pub(super) fn membership(&self, scope: &Scope, graph: &Graph) -> Membership {
        let trace = graph.trace;
        let mut calls = vec![Calls::default(); self.parts.len()];
        let mut part_of_call = |index: Index| {
            let call = graph.call(index);
            let part = self.part_before(trace.threads[call.thread].process, call.start_ns)?;
            let calls = &mut calls[part];
            if call.start_ns >= self.parts[part].end_ns {
                calls.next.get_or_insert(index);
                return None;
            }
            scope.has_call(graph.call_id(index)).then_some(())?;
            calls.first.get_or_insert(index);
            calls.last = calls.last.filter(|&last| graph.call(last).end_ns() > call.end_ns()).or(Some(index));
            Some(Id::new(part))
        };
        let of_call: Vec<_> = (0..graph.calls.len() as Index).map(&mut part_of_call).collect();
        let part_of_work = |index: Index| {
            let work = graph.event(index);
            (scope.has_stream(work.stream) && graph.detail(index).migration == Migration::None).then_some(())?;
            match graph.work[index as usize].call {
                Some(call) => of_call[call as usize],
                None => {
                    let part = self.part_before(trace.streams[work.stream].process, work.start_ns)?;
                    let is_in_it = (self.parts[part].floor_ns..=self.parts[part].end_ns).contains(&work.start_ns);
                    (work.call.is_none() && scope.has_work(work) && is_in_it).then(|| Id::new(part))
                }
            }
        };
        let of_work: Vec<_> = (0..graph.work.len() as Index).map(part_of_work).collect();
        let (mut streams, mut is_listed) = (Vec::new(), vec![false; trace.streams.len()]);
        for (part, index) in of_work.iter().zip(0..).filter_map(|(part, index)| Some(((*part)?, index))) {
            let (opener, &Work { stream, start_ns, .. }) = (&mut calls[part.index()].opener, graph.event(index));
            *opener = opener.filter(|&opener| graph.event(opener).start_ns <= start_ns).or(Some(index));
            if !std::mem::replace(&mut is_listed[stream.index()], true) {
                streams.push(stream);
            }
        }
        for (calls, _) in calls.iter_mut().zip(&self.parts).filter(|(_, part)| part.follows_a_hole) {
            let blocker = calls.opener.and_then(|opener| graph.work[opener as usize].blocker);
            calls.behind = blocker.filter(|&blocker| of_work[blocker as usize].is_none());
        }
        Membership { of_work, of_call, streams, calls }
    }

    /// The analysed time, from each part's extent. A job's starts when its last rank does.
    pub(super) fn times(&self, extents: &[Extent], left_out: &[Id<Process>]) -> Intervals {
        let own = || self.parts.iter().zip(extents).filter(|(part, _)| !left_out.contains(&part.process));
        let is_of_job = |part: &Part| self.job.binary_search(&part.process).is_ok();
        let mut process = None;
        let firsts = own().filter(|(part, _)| is_of_job(part) && process.replace(part.process) != Some(part.process));
        let start_ns = firsts.map(|(_, extent)| extent.0).max().unwrap_or(i64::MIN);
        let clipped = own()
            .map(|(part, &(from_ns, to_ns, _))| (if is_of_job(part) { from_ns.max(start_ns) } else { from_ns }, to_ns));
        clipped.filter(|(from_ns, to_ns)| from_ns <= to_ns).collect()
    }

    /// Each part's start and end in a replay, and what ends it.
    pub(super) fn extents(
        &self,
        members: &Membership,
        graph: &Graph,
        timing: &Timing,
        schedule: &Schedule,
    ) -> Vec<Extent> {
        // A range's edge lies in the gap before some call, and moves with it.
        let scaled = |length_ns: i64, call: Index| {
            let traced_ns = graph.call(call).start_ns - graph.gap_start_ns(call);
            let gap_ns = match graph.calls[call as usize].after {
                _ if graph.joint.in_gap(call).is_empty() => timing.calls[call as usize].gap_ns,
                Some(after) => schedule.call_start_ns[call as usize] - schedule.call_end_ns[after as usize],
                None => schedule.call_start_ns[call as usize] - graph.gap_start_ns(call),
            };
            let ratio = if traced_ns > 0 { gap_ns as f64 / traced_ns as f64 } else { 1.0 };
            if length_ns > 0 { (length_ns as f64 * ratio).round() as i64 } else { length_ns }
        };
        // One that lies in a wait keeps its share of that.
        let in_wait = |time_ns: i64, call: Index| {
            let wait = graph.wait_before(call).filter(|wait| time_ns > wait.start_ns)?;
            let (start_ns, after) = (schedule.call_start_ns[call as usize], graph.calls[call as usize].after?);
            if time_ns >= wait.end_ns {
                return Some(start_ns - scaled(graph.call(call).start_ns - time_ns, call));
            }
            let (from_ns, to_ns) =
                (schedule.call_end_ns[after as usize], start_ns - timing.calls[call as usize].gap_ns);
            let share = (time_ns - wait.start_ns) as f64 / (wait.end_ns - wait.start_ns) as f64;
            Some(from_ns + ((to_ns - from_ns) as f64 * share).round() as i64)
        };
        let mut shift_ns = 0;
        let host_extent = |(index, (part, calls)): (usize, (&Part, &Calls))| {
            let Some((first, last)) = calls.first.zip(calls.last) else {
                // With no call to move with, a part ends with its work, if it has any.
                return (
                    part.start_ns + shift_ns,
                    if calls.opener.is_some() { part.start_ns } else { part.end_ns } + shift_ns,
                    End::Host(None),
                );
            };
            let start_ns = in_wait(part.start_ns, first).unwrap_or_else(|| {
                schedule.call_start_ns[first as usize] - scaled(graph.call(first).start_ns - part.start_ns, first)
            });
            let trail_ns = part.end_ns - graph.call(last).end_ns();
            let following = calls.next.or_else(|| {
                members.calls.get(index + 1)?.first.filter(|_| self.parts[index + 1].process == part.process)
            });
            let end_ns = following.and_then(|next| in_wait(part.end_ns, next)).unwrap_or_else(|| {
                schedule.call_end_ns[last as usize] + following.map_or(trail_ns, |next| scaled(trail_ns, next))
            });
            shift_ns = end_ns - part.end_ns;
            let start_ns = calls.behind.map_or(start_ns, |work| start_ns.max(schedule.work_end_ns[work as usize]));
            (if part.start_ns < part.floor_ns { part.floor_ns } else { start_ns }, end_ns, End::Host(Some(last)))
        };
        let mut extents: Vec<_> = self.parts.iter().zip(&members.calls).enumerate().map(host_extent).collect();
        for ((index, part), &end_ns) in members.of_work.iter().enumerate().zip(&schedule.work_end_ns) {
            if let Some(extent) = part.map(|part| &mut extents[part.index()]).filter(|extent| end_ns > extent.1) {
                (extent.1, extent.2) = (end_ns, End::Work(index as Index));
            }
        }
        extents
    }
}
