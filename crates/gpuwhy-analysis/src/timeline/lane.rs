//! One row of events, and a tree of summaries over it.
//!
//! Keeping only the longest event of each pixel would paint a GPU that is busy a tenth of the time as solid. So a
//! summary holds the busy time too. A query descends only into summaries that are wider than a pixel.

use super::Window;

const LEAF_EVENTS: usize = 32;
const BRANCHES: usize = 4;

/// Events that would need more lanes share the last, where they overlap.
const MAX_LANES: usize = 200;

/// One event, or neighbours that together are no wider than the window's resolution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub start_ns: i64,
    pub end_ns: i64,
    pub busy_ns: i64,
    pub count: u32,
    /// The index of the longest event, which gives the block its name and colour.
    pub longest: u32,
    longest_ns: i64,
}

impl Block {
    fn of(index: u32, (start_ns, end_ns): (i64, i64)) -> Self {
        Block { start_ns, end_ns, busy_ns: end_ns - start_ns, count: 1, longest: index, longest_ns: end_ns - start_ns }
    }

    fn absorb(&mut self, later: &Block) {
        self.end_ns = self.end_ns.max(later.end_ns);
        self.busy_ns = self.busy_ns.saturating_add(later.busy_ns);
        self.count += later.count;
        if later.longest_ns > self.longest_ns {
            (self.longest, self.longest_ns) = (later.longest, later.longest_ns);
        }
    }

    pub fn busy_share(&self) -> f32 {
        match self.end_ns - self.start_ns {
            0 => 1.0,
            width_ns => (self.busy_ns as f32 / width_ns as f32).min(1.0),
        }
    }
}

pub struct Lane {
    /// Indexes into a table that is sorted by start, in rising order.
    members: Vec<u32>,
    /// The leaves come first.
    levels: Vec<Vec<Block>>,
}

impl Lane {
    pub fn members(&self) -> &[u32] {
        &self.members
    }

    pub fn whole(&self) -> &Block {
        &self.levels[self.levels.len() - 1][0]
    }

    pub fn holds(&self, index: u32) -> bool {
        self.members.binary_search(&index).is_ok()
    }

    /// `times` gives an event's start and end. A block at the window's edge may hold events just beyond it.
    pub fn blocks(&self, window: Window, times: impl Fn(u32) -> (i64, i64)) -> Vec<Block> {
        let mut blocks: Vec<Block> = Vec::new();
        self.visit(window, times, |block| match blocks.last_mut() {
            Some(last) if block.end_ns.max(last.end_ns) - last.start_ns <= window.resolution_ns => last.absorb(block),
            _ => blocks.push(*block),
        });
        blocks
    }

    /// Calls `found` with events and summaries that touch the window, in order of start.
    pub fn visit(&self, window: Window, times: impl Fn(u32) -> (i64, i64), found: impl FnMut(&Block)) {
        Descent { lane: self, window, times, found }.enter(self.levels.len() - 1, 0);
    }
}

struct Descent<'a, Times, Found> {
    lane: &'a Lane,
    window: Window,
    times: Times,
    found: Found,
}

impl<Times: Fn(u32) -> (i64, i64), Found: FnMut(&Block)> Descent<'_, Times, Found> {
    fn touches(&self, block: &Block) -> bool {
        block.start_ns <= self.window.to_ns && block.end_ns >= self.window.from_ns
    }

    fn enter(&mut self, level: usize, position: usize) {
        let Lane { members, levels } = self.lane;
        let summary = &levels[level][position];
        if !self.touches(summary) {
        } else if summary.end_ns - summary.start_ns <= self.window.resolution_ns {
            (self.found)(summary);
        } else if level > 0 {
            let children = position * BRANCHES..((position + 1) * BRANCHES).min(levels[level - 1].len());
            children.for_each(|child| self.enter(level - 1, child));
        } else {
            // Fetching all the times before looking at any lets their cache misses overlap.
            let members = &members[position * LEAF_EVENTS..][..summary.count as usize];
            let mut times = [(0, 0); LEAF_EVENTS];
            times.iter_mut().zip(members).for_each(|(times, &index)| *times = (self.times)(index));
            for (&index, times) in members.iter().zip(times) {
                let block = Block::of(index, times);
                if self.touches(&block) {
                    (self.found)(&block);
                }
            }
        }
    }
}

/// Deals a track's events, which come in order of start, out to lanes.
#[derive(Default)]
pub struct Stacker {
    free_from_ns: Vec<i64>,
    lanes: Vec<(Vec<u32>, Vec<Block>)>,
}

impl Stacker {
    #[inline(always)]
    pub fn push(&mut self, index: u32, (start_ns, end_ns): (i64, i64)) {
        let free = self.free_from_ns.iter().position(|&free_ns| free_ns <= start_ns);
        let lane = free.unwrap_or(self.lanes.len()).min(MAX_LANES - 1);
        if lane == self.lanes.len() {
            self.free_from_ns.push(end_ns);
            self.lanes.push(Default::default());
        }
        self.free_from_ns[lane] = self.free_from_ns[lane].max(end_ns);
        let ((members, leaves), block) = (&mut self.lanes[lane], Block::of(index, (start_ns, end_ns)));
        match leaves.last_mut() {
            Some(leaf) if members.len() % LEAF_EVENTS != 0 => leaf.absorb(&block),
            _ => leaves.push(block),
        }
        members.push(index);
    }

    pub fn finish(self) -> Vec<Lane> {
        let summarise = |blocks: &[Block]| {
            let mut summary = blocks[0];
            blocks[1..].iter().for_each(|block| summary.absorb(block));
            summary
        };
        let lane = |(members, leaves)| {
            let mut levels: Vec<Vec<Block>> = vec![leaves];
            while let Some(top) = levels.last().filter(|top| top.len() > 1) {
                levels.push(top.chunks(BRANCHES).map(summarise).collect());
            }
            Lane { members, levels }
        };
        self.lanes.into_iter().map(lane).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stack(events: &[(i64, i64)]) -> Vec<Lane> {
        let mut stacker = Stacker::default();
        events.iter().enumerate().for_each(|(index, &times)| stacker.push(index as u32, times));
        stacker.finish()
    }

    fn events() -> impl Strategy<Value = Vec<(i64, i64)>> {
        let length = prop_oneof![8 => 0..6i64, 1 => 0..900i64];
        prop::collection::vec((0..4000i64, length).prop_map(|(start, length)| (start, start + length)), 1..700)
    }

    proptest! {
        #[test]
        fn blocks_add_up_to_their_events_at_any_zoom(
            mut events in events(), from_ns in -50..4000i64, width_ns in 1..5000i64, resolution_ns in -1..600i64,
        ) {
            events.sort_unstable();
            let window = Window { from_ns, to_ns: from_ns + width_ns, resolution_ns };
            let lanes = stack(&events);
            prop_assert_eq!(lanes.iter().map(|lane| lane.members.len()).sum::<usize>(), events.len());
            for lane in lanes {
                let own: Vec<_> = lane.members.iter().map(|&index| events[index as usize]).collect();
                prop_assert!(own.windows(2).all(|pair| pair[0].1 <= pair[1].0));
                let blocks = lane.blocks(window, |index| events[index as usize]);
                for &(start, end) in own.iter().filter(|(start, end)| *start <= window.to_ns && *end >= from_ns) {
                    prop_assert!(blocks.iter().any(|block| block.start_ns <= start && end <= block.end_ns));
                }
                for block in &blocks {
                    prop_assert!(block.count == 1 || block.end_ns - block.start_ns <= resolution_ns);
                    let inside = own.iter().filter(|(start, end)| block.start_ns <= *start && *end <= block.end_ns);
                    let lengths: Vec<_> = inside.map(|(start, end)| end - start).collect();
                    let (start, end) = events[block.longest as usize];
                    prop_assert_eq!(block.busy_ns, lengths.iter().sum::<i64>());
                    prop_assert_eq!(Some(end - start), lengths.into_iter().max());
                }
                prop_assert!(resolution_ns <= 0 || blocks.len() as i64 <= 2 * width_ns / resolution_ns + 6);
            }
        }
    }

    #[test]
    fn a_wide_view_reads_no_events_and_keeps_the_busy_share() {
        let events: Vec<_> = (0..100_000).map(|n| (n * 100, n * 100 + if n == 777 { 90 } else { 10 })).collect();
        let window = Window { from_ns: 0, to_ns: 10_000_000, resolution_ns: 100_000 };
        let blocks = stack(&events)[0].blocks(window, |_| unreachable!("summaries are enough"));
        assert_eq!(blocks.iter().map(|block| block.count).sum::<u32>(), 100_000);
        assert_eq!(blocks.iter().find(|block| block.end_ns > 77_700).unwrap().longest, 777);
        assert!(blocks.iter().all(|block| (0.09..0.11).contains(&block.busy_share())));
    }

    #[test]
    fn events_beyond_the_last_lane_are_still_found() {
        let events: Vec<_> = (0..1000).map(|n| (n, 5000 - n)).collect();
        let lanes = stack(&events);
        let at_4500 = |lane: &Lane| lane.blocks(Window::exact(4500, 4500), |index| events[index as usize]).len();
        assert_eq!((lanes.len(), lanes.iter().map(at_4500).sum()), (MAX_LANES, 501));
    }
}
