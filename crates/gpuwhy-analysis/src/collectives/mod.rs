//! Which collectives of a job's GPUs are one and the same, and who waited in each (docs/ranks.md).
//!
//! A job's traces need not fit in memory together. Each GPU of each process is first reduced to a [`Member`], and
//! all that follows works on those: collectives are matched, the clocks are aligned on them, and then the time from
//! one member's arrival to the last one's is waiting.

pub mod clocks;
mod describer;
mod digest;
pub mod dumps;
pub mod kinds;
pub mod matching;
pub mod member;
mod on_host;
mod tally;

use std::collections::BTreeSet;

pub use digest::Members;

use crate::base::cause::Cause;
use crate::base::durations::median;
use crate::index::busy::busy_causes;
use crate::index::scope::Scope;
use clocks::Clock;
use matching::{Group, Part};
use member::{Collective, Member};

pub struct Matched {
    /// By rank, then by device.
    pub members: Vec<Member>,
    pub groups: Vec<Group>,
    pub clocks: Vec<Clock>,
    /// By member and collective. `None` where the others' arrival is not known.
    pub waiting_ns: Vec<Vec<Option<i64>>>,
}

impl Matched {
    /// Of every GPU and all the trace's time, whatever the filter. `None` with no collectives.
    pub fn of_trace(scope: &Scope) -> Option<Matched> {
        let trace = scope.trace;
        let is_on_host = trace.span_details.iter().any(|detail| describer::is_host_collective(trace, detail));
        (is_on_host || busy_causes(scope).contains(&Cause::Collective)).then_some(())?;
        let mut members = Members::without_steps();
        members.add(&scope.unfiltered());
        Some(Matched::new(members))
    }

    /// By process: whether it shares a collective with another. All are false unless those have one clock.
    pub fn joined_processes(&self, count: usize) -> Vec<bool> {
        let (mut is_joined, mut references) = (vec![false; count], BTreeSet::new());
        let process = |part: &Part| self.members[part.member].process;
        for (_, parts) in self.rounds().filter(|(_, parts)| parts.iter().any(|it| process(it) != process(&parts[0]))) {
            references.insert(self.clocks[parts[0].member].reference);
            parts.iter().for_each(|part| is_joined[process(part)] = true);
        }
        if references.len() > 1 { vec![false; count] } else { is_joined }
    }

    pub fn new(mut members: Members) -> Matched {
        members.sort();
        let mut members = members.list;
        for alike in members.chunk_by_mut(|a, b| a.rank == b.rank && (a.rank.is_some() || a.device == b.device)) {
            let is_ambiguous = alike.len() > 1;
            alike.iter_mut().for_each(|member| member.is_ambiguous = is_ambiguous);
        }
        let groups = matching::groups(&members);
        let clocks = clocks::align(&members, &groups);
        let groups = groups.into_iter().flat_map(|group| matching::split_by_clocks(&members, &clocks, group)).collect();
        let waiting_ns = members.iter().map(|member| vec![None; member.collectives.len()]).collect();
        let mut matched = Matched { members, groups, clocks, waiting_ns };
        matched.split_collectives();
        matched
    }

    pub fn collective(&self, part: Part) -> &Collective {
        part.of(&self.members)
    }

    /// On the job's clock.
    pub fn arrival_ns(&self, part: Part) -> i64 {
        self.clocks[part.member].aligned(self.collective(part).start_ns)
    }

    /// Whether every member has finished it, and their times can be compared.
    pub fn is_matched(&self, group: &Group, parts: &[Part]) -> bool {
        let reference = self.clocks[parts[0].member].reference;
        parts.len() == group.members.len()
            && (parts.len() > 1 || group.size == Some(1))
            && parts
                .iter()
                .all(|&part| self.collective(part).is_finished && self.clocks[part.member].reference == reference)
    }

    /// The collectives that were matched on all their members.
    pub fn rounds(&self) -> impl Iterator<Item = (&Group, &[Part])> {
        let all = self.groups.iter().flat_map(|group| group.rounds.iter().map(move |parts| (group, parts.as_slice())));
        all.filter(|(group, parts)| self.is_matched(group, parts))
    }

    fn split_collectives(&mut self) {
        let mut waiting_ns = std::mem::take(&mut self.waiting_ns);
        for (_, parts) in self.rounds() {
            let last_ns = parts.iter().map(|&part| self.arrival_ns(part)).max().unwrap_or(0);
            for &part in parts {
                let waited_ns = last_ns.saturating_sub(self.arrival_ns(part)).min(self.collective(part).duration_ns);
                waiting_ns[part.member][part.index] = Some(waited_ns);
            }
        }
        self.waiting_ns = waiting_ns;
    }
}

pub(crate) fn median_of(values: impl Iterator<Item = i64>) -> Option<i64> {
    median(&mut values.collect::<Vec<_>>())
}

/// One of the values themselves, so that no rounding makes it depend on where a trace's times count from.
pub(crate) fn lower_median(mut values: Vec<i64>) -> Option<i64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
