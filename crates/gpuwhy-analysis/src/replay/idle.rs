//! A cause for every nanosecond of each GPU's time.
//!
//! A moment with a kernel running is compute; failing that a collective, then a copy. A moment with nothing running
//! belongs to whatever held back the next work to start, and where that is its launch, to what the host was doing.

use std::collections::BTreeMap;

use gpuwhy_trace::format::{Migration, Text};
use gpuwhy_trace::{Device, Id};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::extents::End;
use super::graph::{Bound, Index, Wait};
use super::host::HostInterval;
use super::{Analysis, Cause};
use crate::base::durations::percent;
use crate::base::intervals::Intervals;
use crate::index::busy::busy_causes;

/// A stretch in which a GPU computed nothing.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub device: Id<Device>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub cause: Cause,
    /// The range of host work, or the name of a blocking call.
    pub name: Text,
    /// The call that the host was in or on its way to.
    pub call: Option<Index>,
}

pub type GapTotals = FxHashMap<(Id<Device>, Cause, Text), i64>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct IdleRow {
    pub rank: Option<u32>,
    pub device: u32,
    pub cause: Cause,
    pub name: Option<String>,
    pub total_ns: i64,
    /// Of the elapsed time.
    pub time_percent: f64,
}

/// When a device ran each kind of work.
#[derive(Clone, Default)]
pub struct Busy {
    pub compute: Intervals,
    pub collectives: Intervals,
    pub copies: Intervals,
    /// When each stretch of doing nothing ended, and the work that was next. Nobody launches a page fault's
    /// migration, so there it is the work after that.
    openers: Vec<(i64, Index)>,
    opened_by_faults: Vec<i64>,
    all: Intervals,
}

impl Analysis<'_> {
    /// By device; `None` for one with no analysed work.
    pub fn busy(&self) -> Vec<Option<Busy>> {
        let (graph, trace) = (&self.graph, self.graph.trace);
        let causes = busy_causes(self.scope);
        let mut devices: Vec<Option<Busy>> = vec![None; trace.devices.len()];
        for &stream in &self.members.streams {
            devices[trace.streams[stream].device.index()].get_or_insert_default();
        }
        for (index, work) in graph.work_by_start().map(|index| (index, graph.event(index))) {
            let Some(busy) = &mut devices[trace.streams[work.stream].device.index()] else { continue };
            let opened_ns =
                busy.all.as_slice().last().is_none_or(|last| last.1 < work.start_ns).then_some(work.start_ns);
            if work.call.is_none() && graph.detail(index).migration != Migration::None {
                busy.opened_by_faults.extend(opened_ns);
            } else {
                busy.openers.extend(busy.opened_by_faults.drain(..).chain(opened_ns).map(|time_ns| (time_ns, index)));
            }
            busy.all.push(work.start_ns, work.end_ns());
            match causes[work.detail.index()] {
                Cause::Copy => &mut busy.copies,
                Cause::Collective => &mut busy.collectives,
                _ => &mut busy.compute,
            }
            .push(work.start_ns, work.end_ns());
        }
        devices
    }

    /// Together with the time in compute, each device's gaps fill the analysed time exactly. They come in no order.
    pub fn for_each_gap(&self, mut visit: impl FnMut(Gap)) {
        let trace = self.graph.trace;
        let mut extents_of = vec![Vec::new(); trace.devices.len()];
        let streams = self.members.streams.iter().map(|&stream| &trace.streams[stream]);
        let users: FxHashSet<_> = streams.map(|stream| (stream.process, stream.device)).collect();
        for (part, &extent) in self.window.parts.iter().zip(&self.extents) {
            let devices = trace.processes[part.process].devices.values();
            devices
                .filter(|&&it| users.contains(&(part.process, it)))
                .for_each(|it| extents_of[it.index()].push(extent));
        }
        for (index, busy) in self.busy().into_iter().enumerate() {
            let (device, Some(busy)) = (Id::new(index), busy) else { continue };
            let mut emit = |start_ns: i64, end_ns: i64, cause, name, call| {
                if start_ns < end_ns {
                    visit(Gap { device, start_ns, end_ns, cause, name, call });
                }
            };
            let mut rest = self.windows.without(&busy.compute);
            for (cause, running) in [(Cause::Collective, &busy.collectives), (Cause::Copy, &busy.copies)] {
                if running.as_slice().is_empty() {
                    continue;
                }
                running
                    .intersection(&rest)
                    .as_slice()
                    .iter()
                    .for_each(|&(start, end)| emit(start, end, cause, Text::EMPTY, None));
                rest = rest.without(running);
            }
            let mut ends = Vec::from_iter(extents_of[index].iter().map(|&(_, end_ns, end)| (end_ns, end)));
            ends.sort_unstable();
            if self.processes().nth(1).is_some() {
                let own: Intervals =
                    extents_of[index].iter().map(|&(start_ns, end_ns, _)| (start_ns, end_ns)).collect();
                for &(start_ns, end_ns) in rest.without(&own).as_slice() {
                    emit(start_ns, end_ns, Cause::AnotherProcess, Text::EMPTY, None);
                }
                rest = rest.intersection(&own);
            }
            let mut openers = busy.openers.iter().peekable();
            let next_after = |&(_, end_ns): &(i64, i64)| {
                while openers.next_if(|opener| opener.0 < end_ns).is_some() {}
                let opener = openers.peek().filter(|opener| opener.0 == end_ns).map(|opener| End::Work(opener.1));
                let closer = || ends.binary_search_by_key(&end_ns, |end| end.0).ok().map(|index| ends[index].1);
                // Work on another device can end a part, but it is not what this one waited for.
                opener.or_else(|| closer().filter(|end| matches!(end, End::Host(_))))
            };
            let mut nexts = rest.as_slice().iter().map(next_after).enumerate().peekable();
            while let Some((first, next)) = nexts.next() {
                // Page faults cut the wait for one launch into many gaps, which one walk through the calls explains.
                let is_same = |(_, other): &(usize, Option<End>)| matches!(next, Some(End::Work(_))) && *other == next;
                let last = std::iter::from_fn(|| nexts.next_if(is_same)).last().map_or(first, |last| last.0);
                let mut gaps = &rest.as_slice()[first..=last];
                self.explain_gap(gaps[0].0, gaps[last - first].1, next, &mut |start_ns, end_ns, cause, name, call| {
                    while let [earlier @ .., gap] = gaps {
                        emit(start_ns.max(gap.0), end_ns.min(gap.1), cause, name, call);
                        if gap.0 < start_ns {
                            break;
                        }
                        gaps = earlier;
                    }
                });
            }
        }
    }

    /// Emits the gap's parts latest first.
    fn explain_gap(
        &self,
        start_ns: i64,
        end_ns: i64,
        next: Option<End>,
        emit: &mut impl FnMut(i64, i64, Cause, Text, Option<Index>),
    ) {
        let mut until_ns = end_ns;
        let mut back_to = |time_ns: i64, cause, name, call| {
            let time_ns = time_ns.clamp(start_ns, until_ns);
            emit(time_ns, std::mem::replace(&mut until_ns, time_ns), cause, name, call);
            until_ns > start_ns
        };
        let mut host =
            |interval: HostInterval| back_to(interval.start_ns, interval.cause, interval.name, Some(interval.call));
        let plain = |start_ns, cause, call| HostInterval { start_ns, cause, name: Text::EMPTY, call };
        let mut current = match next {
            Some(End::Host(Some(last))) => {
                host(self.after_last(last, end_ns));
                Some(last)
            }
            Some(End::Work(work)) => self.launched_ns(work).and_then(|(call, launched_ns)| {
                let node = &self.graph.work[work as usize];
                let explained_ns = self.graph.event(work).start_ns - self.traced.work[work as usize].unexplained_ns;
                host(plain(explained_ns, self.cause_of_delay(work), call));
                let (since_ns, cause) = match node.bound {
                    Bound::Launch => (launched_ns, Cause::LaunchOverhead),
                    Bound::Stream => (start_ns, Cause::LaunchOverhead),
                    Bound::HostFunction => (start_ns, Cause::HostFunction),
                    _ => (start_ns, Cause::AnotherStream),
                };
                // The driver stages a pageable copy inside the call, before the GPU sees any of it.
                let is_staging = self.traced.calls[call as usize].wait == Wait::OwnWork;
                host(if is_staging { self.during(call, since_ns) } else { plain(since_ns, cause, call) })
                    .then_some(call)
            }),
            _ => None,
        };
        while let Some(call) = current {
            let goes_on = host(self.during(call, self.graph.call(call).start_ns)) && self.before(call).all(&mut host);
            current = self.graph.calls[call as usize].after.filter(|_| goes_on);
        }
        back_to(start_ns, Cause::Unknown, Text::EMPTY, None);
    }

    /// The time of all gaps with one device, cause and name.
    pub fn gap_totals(&self) -> &GapTotals {
        self.gap_totals.get_or_init(|| {
            let (mut totals, mut run) = (GapTotals::default(), None);
            // Neighbouring gaps are mostly alike, which spares a look-up for each.
            self.for_each_gap(|gap| {
                let key = (gap.device, gap.cause, gap.name);
                if let Some((key, total_ns)) = run.take_if(|(last, _)| *last != key) {
                    *totals.entry(key).or_default() += total_ns;
                }
                run.get_or_insert((key, 0)).1 += gap.end_ns - gap.start_ns;
            });
            run.into_iter().for_each(|(key, total_ns)| *totals.entry(key).or_default() += total_ns);
            totals
        })
    }

    /// For each device, rows that add up to the elapsed time: compute, then the causes of the rest, longest first.
    pub fn idle(&self) -> Vec<IdleRow> {
        let (trace, totals) = (self.graph.trace, self.gap_totals());
        let mut streams = BTreeMap::new();
        for stream in self.members.streams.iter().map(|&stream| &trace.streams[stream]) {
            streams.entry(stream.device).or_insert(stream);
        }
        let mut rows = Vec::new();
        for (device, stream) in streams {
            let row = |cause, name, total_ns| IdleRow {
                rank: trace.processes[stream.process].rank,
                device: stream.device_number,
                cause,
                name: trace.texts.get(name).map(str::to_owned),
                total_ns,
                time_percent: percent(total_ns, self.elapsed_ns).unwrap_or(0.0),
            };
            let mut gaps: Vec<_> = totals
                .iter()
                .filter(|(key, _)| key.0 == device)
                .map(|(key, total)| row(key.1, key.2, *total))
                .collect();
            gaps.sort_by(|a, b| b.total_ns.cmp(&a.total_ns).then_with(|| (a.cause, &a.name).cmp(&(b.cause, &b.name))));
            let compute_ns = self.elapsed_ns - gaps.iter().map(|gap| gap.total_ns).sum::<i64>();
            rows.push(row(Cause::Compute, Text::EMPTY, compute_ns));
            rows.extend(gaps);
        }
        rows
    }
}
