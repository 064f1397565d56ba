//! Happens-before among streams, by vector clocks, and the uses of memory that it leaves unordered.
//!
//! It follows from the calls alone, so a race is found on a run that got lucky. All of a process's threads share one
//! clock: they may have ordered themselves in ways that cannot be seen.

use rustc_hash::FxHashMap;

use super::extent::Extent;

/// Beyond these, an allocation's oldest uses are forgotten.
const MOST_USES: usize = 4096;
const MOST_BYTES: usize = 256 << 20;
/// Beyond this many streams, one that takes over a handle is taken to follow the handle's earlier work.
const MOST_LANES: usize = 256;

/// In the order of a shadow's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Atomic,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    pub handle: usize,
    pub context: usize,
    /// The legacy default stream, which takes turns with all of its context's blocking streams.
    pub is_legacy: bool,
}

/// By stream: how many of its operations come first.
#[derive(Clone, Default)]
struct Clock(Vec<u64>);

/// One operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    lane: usize,
    tick: u64,
}

impl Clock {
    fn join(&mut self, other: &Clock) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine = (*mine).max(*theirs));
    }

    fn follows(&self, earlier: Stamp) -> bool {
        self.0.get(earlier.lane).is_some_and(|&tick| tick >= earlier.tick)
    }
}

struct Lane {
    stream: Stream,
    blocks: bool,
    clock: Clock,
}

struct Use<Who> {
    stamp: Stamp,
    mode: Mode,
    extent: Extent,
    who: Who,
}

#[derive(Debug, PartialEq)]
pub struct Race<Who> {
    pub earlier: Who,
    pub earlier_mode: Mode,
    pub offset: u64,
}

pub struct Order<Who> {
    lanes: Vec<Lane>,
    numbers: FxHashMap<(usize, usize), usize>,
    /// By handle. A stream that is not known is taken to block, which can only hide a race.
    is_non_blocking: FxHashMap<usize, bool>,
    events: FxHashMap<usize, Clock>,
    host: Clock,
    /// By allocation: those that the host has not waited for.
    uses: FxHashMap<u32, Vec<Use<Who>>>,
    pub forgotten: u64,
}

impl<Who> Default for Order<Who> {
    fn default() -> Self {
        let (numbers, is_non_blocking, events, uses) = Default::default();
        Order { lanes: Vec::new(), numbers, is_non_blocking, events, host: Clock::default(), uses, forgotten: 0 }
    }
}

impl<Who: Copy> Order<Who> {
    pub fn stream_created(&mut self, handle: usize, is_non_blocking: bool) {
        self.is_non_blocking.insert(handle, is_non_blocking);
        // A destroyed stream's work goes on, while its handle may be given out again.
        let is_done = |lane: usize| self.host.follows(Stamp { lane, tick: self.lanes[lane].clock.0[lane] });
        self.numbers.retain(|key, lane| key.1 != handle || is_done(*lane) || self.lanes.len() >= MOST_LANES);
    }

    pub fn submit(&mut self, stream: Stream) -> Stamp {
        let handle = if stream.is_legacy { 0 } else { stream.handle };
        let lane = *self.numbers.entry((stream.context, handle)).or_insert(self.lanes.len());
        let blocks = self.is_non_blocking.get(&stream.handle) != Some(&true);
        self.lanes.resize_with(self.lanes.len().max(lane + 1), || Lane { stream, blocks, clock: Clock::default() });
        let mut clock = std::mem::take(&mut self.lanes[lane].clock);
        clock.join(&self.host);
        for other in self.lanes.iter().filter(|other| other.stream.context == stream.context) {
            if (stream.is_legacy && other.blocks) || (other.stream.is_legacy && blocks) {
                clock.join(&other.clock);
            }
        }
        clock.0.resize(self.lanes.len(), 0);
        clock.0[lane] += 1;
        let stamp = Stamp { lane, tick: clock.0[lane] };
        self.lanes[lane] = Lane { stream, blocks, clock };
        stamp
    }

    pub fn record(&mut self, event: usize, stream: Stream) {
        let lane = self.submit(stream).lane;
        self.events.insert(event, self.lanes[lane].clock.clone());
    }

    /// For an event that stands for a whole context's work. Taking in all contexts can only hide a race.
    pub fn record_after_all(&mut self, event: usize) {
        let mut clock = self.host.clone();
        self.lanes.iter().for_each(|lane| clock.join(&lane.clock));
        self.events.insert(event, clock);
    }

    pub fn host_follows(&self, stamp: Stamp) -> bool {
        self.host.follows(stamp)
    }

    pub fn stream_waits(&mut self, stream: Stream, event: usize) {
        let lane = self.submit(stream).lane;
        self.events.get(&event).into_iter().for_each(|recorded| self.lanes[lane].clock.join(recorded));
    }

    pub fn host_waits_for_event(&mut self, event: usize) {
        self.events.get(&event).into_iter().for_each(|recorded| self.host.join(recorded));
    }

    pub fn host_waits_for_stream(&mut self, stream: Stream) {
        let lane = self.submit(stream).lane;
        self.host.join(&self.lanes[lane].clock);
    }

    /// For one context's work, or for all.
    pub fn host_waits(&mut self, context: Option<usize>) {
        let lanes = self.lanes.iter().filter(|lane| context.is_none_or(|context| lane.stream.context == context));
        lanes.for_each(|lane| self.host.join(&lane.clock));
    }

    /// `stamp` must be its stream's latest operation.
    pub fn touch(&mut self, stamp: Stamp, allocation: u32, extent: Extent, mode: Mode, who: Who) -> Vec<Race<Who>> {
        let (clock, uses) = (&self.lanes[stamp.lane].clock, self.uses.entry(allocation).or_default());
        // Whatever would race with a use that this one follows and includes races with this one too.
        let is_replaced = |old: &Use<Who>| {
            clock.follows(old.stamp) && (mode == Mode::Write || mode == old.mode) && extent.covers(&old.extent)
        };
        uses.retain(|old| !self.host.follows(old.stamp) && !is_replaced(old));
        let race = |old: &Use<Who>| {
            Some(Race { earlier: old.who, earlier_mode: old.mode, offset: old.extent.first_in_common(&extent)? })
        };
        // Atomics of different kernels are meant to meet.
        let clashes = |old: &Use<Who>| mode == Mode::Write || mode != old.mode;
        let races = uses.iter().filter(|old| clashes(old) && !clock.follows(old.stamp)).filter_map(race).collect();
        if uses.len() >= MOST_USES || uses.iter().map(|old| old.extent.bytes_in_memory()).sum::<usize>() > MOST_BYTES {
            self.forgotten += uses.drain(..uses.len().div_ceil(2)).count() as u64;
        }
        uses.push(Use { stamp, mode, extent, who });
        races
    }

    pub fn freed(&mut self, allocation: u32) {
        self.uses.remove(&allocation);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// Stream 0 is the legacy one, 1 and 2 block, and 3 and 4 do not.
    fn stream(handle: usize) -> Stream {
        Stream { handle, context: 1, is_legacy: handle == 0 }
    }

    #[test]
    fn a_stream_owes_nothing_to_an_earlier_one_with_its_handle() {
        let races = |is_non_blocking, then| {
            let mut order = Order::default();
            order.stream_created(1, false);
            let first = order.submit(stream(1));
            order.touch(first, 7, Extent::whole(0, 4), Mode::Write, ());
            order.stream_created(1, is_non_blocking);
            let second = order.submit(stream(then));
            order.touch(second, 7, Extent::whole(0, 4), Mode::Write, ()).len()
        };
        assert_eq!([races(false, 1), races(true, 0)], [1, 0]);
    }

    proptest! {
        /// The model keeps, for each step, the set of all the steps that come before it.
        #[test]
        fn a_use_races_exactly_when_no_chain_of_calls_orders_it(
            steps in prop::collection::vec((0..12u8, 0..5usize, 0..2usize, 0..4u64, 0..3usize), 0..40)
        ) {
            let mut order = Order::default();
            (1..5).for_each(|handle| order.stream_created(handle, handle > 2));
            let (mut streams, mut events, mut host): ([BTreeSet<usize>; 5], [BTreeSet<usize>; 2], BTreeSet<usize>) =
                Default::default();
            let mut uses: Vec<(usize, u64, Mode)> = Vec::new();
            for (step, (action, on, event, offset, mode)) in steps.into_iter().enumerate() {
                let mode = [Mode::Read, Mode::Atomic, Mode::Write][mode];
                let turns: &[usize] = [&[1, 2][..], &[0], &[0], &[], &[]][on];
                let mut before: BTreeSet<_> = turns.iter().chain([&on]).flat_map(|&at| &streams[at]).copied().collect();
                before.extend(host.iter().chain([&step]));
                match action {
                    0 => {
                        order.host_waits_for_event(event);
                        host.extend(&events[event]);
                        continue;
                    }
                    1 if mode == Mode::Write => {
                        order.host_waits(Some(1));
                        host.extend(streams.iter().flatten());
                        continue;
                    }
                    1 | 2 => {
                        order.host_waits_for_stream(stream(on));
                        host.extend(&before);
                    }
                    3 | 4 => {
                        order.record(event, stream(on));
                        events[event] = before.clone();
                    }
                    5 | 6 => {
                        order.stream_waits(stream(on), event);
                        before.extend(&events[event]);
                    }
                    _ => {
                        let stamp = order.submit(stream(on));
                        let found = order.touch(stamp, 7, Extent::whole(offset, offset + 2), mode, step);
                        let races = |&&(at, other, was): &&(usize, u64, Mode)| {
                            let may_meet = matches!((mode, was), (Mode::Read, Mode::Read) | (Mode::Atomic, Mode::Atomic));
                            !before.contains(&at) && other.abs_diff(offset) < 2 && !may_meet
                        };
                        let expected: Vec<_> = uses.iter().filter(races).map(|old| old.0).collect();
                        prop_assert_eq!(found.is_empty(), expected.is_empty());
                        prop_assert!(found.iter().all(|race| expected.contains(&race.earlier)));
                        uses.push((step, offset, mode));
                    }
                }
                streams[on] = before;
            }
        }
    }
}
