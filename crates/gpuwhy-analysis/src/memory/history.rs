//! Each heap's events in order, its level after each, and the blocks that they begin and end.

use std::collections::BTreeMap;

use gpuwhy_trace::format::MemoryKind;
use gpuwhy_trace::{Allocation, Id, Process, Trace};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::index::scope::Scope;

pub(crate) const POOL: &str = "pool";
/// The place at which a block that was never freed ends.
pub(super) const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, TS)]
pub struct Heap {
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub device: Option<u32>,
    /// `driver`, or `pool` for a framework's allocator.
    pub allocator: &'static str,
    #[serde(skip)]
    pub(super) process: Option<Id<Process>>,
}

/// Its life is given by places among its heap's events.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub from: u32,
    pub to: u32,
    pub bytes: u64,
}

pub struct History<'a> {
    pub heap: Heap,
    pub(super) events: Vec<&'a Allocation>,
    /// By event: the bytes in use after it.
    pub(super) levels: Vec<u64>,
    /// A request that failed is a block that is never live.
    pub(super) blocks: Vec<Block>,
}

pub fn is_on_device(event: &Allocation) -> bool {
    matches!(event.memory, MemoryKind::Device | MemoryKind::Array | MemoryKind::Managed)
}

fn heap_of(scope: &Scope, event: &Allocation) -> Option<Heap> {
    let is_wanted = scope.has_process(event.process)
        && scope.filter.device.is_none_or(|device| event.device_number == Some(device));
    let Process { rank, pid, .. } = scope.trace.processes[event.process];
    // Only the driver's events come from a call. A failure in a pool that gives no totals is set against the driver's.
    let is_pools =
        event.correlation == 0 && ((event.thread.is_some() && !event.failed) || event.pool_reserved_bytes.is_some());
    let allocator = if is_pools { POOL } else { "driver" };
    (is_on_device(event) && is_wanted).then_some(Heap {
        rank,
        pid,
        device: event.device_number,
        allocator,
        process: Some(event.process),
    })
}

pub fn histories<'a>(scope: &Scope<'a>) -> Vec<History<'a>> {
    let mut heaps = BTreeMap::<Heap, Vec<&Allocation>>::new();
    for (event, heap) in scope.trace.allocations.iter().filter_map(|event| Some((event, heap_of(scope, event)?))) {
        heaps.entry(heap).or_default().push(event);
    }
    heaps.into_iter().map(|(heap, events)| History::new(heap, events)).collect()
}

/// The heaps of each process and GPU: the driver's, and then a pool.
pub(super) fn by_gpu<'h, 'a>(all: &'h [History<'a>]) -> impl Iterator<Item = &'h [History<'a>]> {
    all.chunk_by(|a, b| (a.heap.process, a.heap.device) == (b.heap.process, b.heap.device))
}

/// The heap that says most for each process and GPU: its pool, if it has one.
pub fn leading<'h, 'a>(all: &'h [History<'a>]) -> impl Iterator<Item = &'h History<'a>> {
    by_gpu(all).filter_map(<[_]>::last)
}

impl<'a> History<'a> {
    fn new(heap: Heap, events: Vec<&'a Allocation>) -> Self {
        let (mut live, mut blocks, mut bytes) = (FxHashMap::<u64, usize>::default(), Vec::<Block>::new(), 0u64);
        let mut levels = Vec::with_capacity(events.len());
        for (at, event) in (0..).zip(&events) {
            let own = event.bytes.unwrap_or(0);
            // An address that is handed out again was freed, whether or not the trace shows it.
            if let Some(earlier) = live.remove(&event.address) {
                (blocks[earlier].to, bytes) = (at, bytes.saturating_sub(blocks[earlier].bytes));
            }
            if !event.freed || event.failed {
                // Without an address, nothing can say for how long it lives.
                let is_followed = event.address != 0 && !event.failed;
                live.extend(is_followed.then_some((event.address, blocks.len())));
                bytes = bytes.saturating_add(if event.failed { 0 } else { own });
                blocks.push(Block { from: at, to: if is_followed { NEVER } else { at }, bytes: own });
            } else if event.address == 0 {
                bytes = bytes.saturating_sub(own);
            }
            levels.push(event.pool_allocated_bytes.unwrap_or(bytes));
        }
        History { heap, events, levels, blocks }
    }

    pub(super) fn is_pool(&self) -> bool {
        self.heap.allocator == POOL
    }

    pub(super) fn process(&self, trace: &'a Trace) -> &'a Process {
        &trace.processes[self.events[0].process]
    }

    pub(super) fn event(&self, block: usize) -> &'a Allocation {
        self.events[self.blocks[block].from as usize]
    }

    /// How many events came before that time.
    pub(super) fn place_of(&self, time_ns: i64) -> u32 {
        self.events.partition_point(|event| event.time_ns < time_ns) as u32
    }

    /// The last event up to that time.
    pub fn at(&self, time_ns: i64) -> Option<u32> {
        self.place_of(time_ns.saturating_add(1)).checked_sub(1)
    }

    pub(super) fn live(&self, at: u32) -> impl Iterator<Item = (usize, Block)> {
        self.blocks
            .iter()
            .copied()
            .enumerate()
            .take_while(move |(_, it)| it.from <= at)
            .filter(move |(_, it)| it.to > at)
    }

    /// The events that set the level in the selected time.
    pub(super) fn selected(&self, scope: &Scope) -> std::ops::Range<u32> {
        let window = scope.host_window(self.events[0].process);
        window.map_or(0..0, |(from_ns, to_ns)| {
            self.place_of(from_ns).saturating_sub(1)..self.place_of(to_ns.saturating_add(1))
        })
    }

    pub fn peak_ns(&self, scope: &Scope) -> Option<i64> {
        Some(self.events[self.peak(scope)?.0 as usize].time_ns)
    }

    /// The place and the level. Of blocks that all date from before the trace, it is the last.
    pub fn peak(&self, scope: &Scope) -> Option<(u32, u64)> {
        let (first, bytes) =
            self.selected(scope).map(|at| (at, self.levels[at as usize])).rev().max_by_key(|it| it.1)?;
        let is_alike = |&at: &u32| {
            self.levels[at as usize] == bytes && self.events[at as usize].time_ns == self.events[first as usize].time_ns
        };
        Some(((first..self.events.len() as u32).take_while(is_alike).last()?, bytes))
    }
}
