//! A long recording's tensors. A training step has about as many of those events as launches, and each is three times as large.
//!
//! So they wait on a shelf too. What stays in memory is their envelope, which shows the peaks and any growth.

use std::io;
use std::ops::Range;

use super::packed::Cells;
use super::shelf::{Place, Shelf, Shelved, id, number};
use crate::build::sort::sort_by_key;
use crate::format::Cell;
use crate::model::Allocation;

/// Nothing refers to such an event, and it says itself how much is in use.
pub(super) fn is_tensors(event: &Allocation) -> bool {
    event.correlation == 0 && event.pool_allocated_bytes.is_some() && !event.failed
}

pub(super) struct Tensors {
    pub shelf: Shelf<Allocation, 12>,
    /// Too few for a block.
    pub waiting: Vec<Allocation>,
    /// Copies of some of the shelf's.
    pub envelope: Vec<Allocation>,
    /// How many of the builder's allocations are known to be none of these.
    others: usize,
}

impl Tensors {
    pub fn new() -> io::Result<Self> {
        Ok(Tensors { shelf: Shelf::new()?, waiting: Vec::new(), envelope: Vec::new(), others: 0 })
    }

    pub fn take_from(&mut self, allocations: &mut Vec<Allocation>) {
        self.waiting.extend(allocations.extract_if(self.others.., |event| is_tensors(event)));
        allocations.shrink_to(2 * allocations.len() + self.waiting.len().min(1 << 16));
        self.others = allocations.len();
    }

    /// Puts all the tensors of that time in place of their envelope.
    pub fn fill_in(&self, allocations: &mut Vec<Allocation>, time: &Range<i64>) -> io::Result<()> {
        let touches = |place: &Place| place.first_start_ns < time.end && place.last_start_ns >= time.start;
        allocations.retain(|event| !(is_tensors(event) && time.contains(&event.time_ns)));
        allocations.reserve_exact(self.shelf.rows_where(touches));
        self.shelf.read(touches, |event| allocations.extend(time.contains(&event.time_ns).then_some(event)))?;
        sort_by_key(allocations, |event| event.time_ns);
        Ok(())
    }
}

/// For each GPU, in their order: the events that leave the least and the most in use, and the last.
pub(super) fn extremes(events: &[Allocation]) -> impl Iterator<Item = Allocation> {
    let (level, mut found) = (|at: usize| events[at].pool_allocated_bytes, Vec::<[usize; 3]>::new());
    for (at, event) in events.iter().enumerate() {
        match found.iter_mut().find(|known| events[known[0]].device_number == event.device_number) {
            Some([least, most, last]) => {
                *least = if level(at) < level(*least) { at } else { *least };
                *most = if level(at) > level(*most) { at } else { *most };
                *last = at;
            }
            None => found.push([at; 3]),
        }
    }
    let mut places = found.into_flattened();
    places.sort_unstable();
    places.dedup();
    places.into_iter().map(|at| events[at])
}

impl Cells<12> for Allocation {
    fn cells(&self) -> [i64; 12] {
        [
            self.time_ns,
            number(self.process),
            self.thread.map_or(-1, number),
            self.device_number.to_raw(),
            self.address.to_raw(),
            self.bytes.to_raw(),
            self.memory.to_raw(),
            self.freed.to_raw(),
            self.pool_allocated_bytes.to_raw(),
            self.pool_reserved_bytes.to_raw(),
            self.stack.map_or(-1, number),
            self.device_memory.to_raw(),
        ]
    }

    fn of_cells(cells: [i64; 12]) -> Self {
        let [time_ns, process, thread, device, address, bytes, memory, freed, allocated, reserved, stack, kind] = cells;
        Allocation {
            time_ns,
            process: id(process),
            thread: (thread >= 0).then(|| id(thread)),
            correlation: 0,
            call: None,
            device_number: Cell::from_raw(device),
            address: Cell::from_raw(address),
            bytes: Cell::from_raw(bytes),
            memory: Cell::from_raw(memory),
            freed: Cell::from_raw(freed),
            pool_allocated_bytes: Cell::from_raw(allocated),
            pool_reserved_bytes: Cell::from_raw(reserved),
            stack: (stack >= 0).then(|| id(stack)),
            failed: false,
            device_memory: Cell::from_raw(kind),
        }
    }
}

impl Shelved<12> for Allocation {
    fn place(&self) -> Place {
        Place::new(self.time_ns, 0, 0)
    }
}
