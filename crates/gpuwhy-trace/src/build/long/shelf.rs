//! Keeps rows in a temporary file, in [packed](super::packed) blocks that can be read back one at a time.

use std::fs::File;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use super::super::link::PendingSync;
use super::packed::{Cells, SPARE_BYTES, Widths};
use crate::format::Cell;
use crate::model::{Call, SequenceNumber, Span, Work};
use crate::table::Id;

pub trait Shelved<const N: usize>: Cells<N> {
    fn place(&self) -> Place;
}

/// Where a row lies, or the rows of a block. Each range includes its ends.
#[derive(Clone, Copy)]
pub struct Place {
    pub first_start_ns: i64,
    pub last_start_ns: i64,
    pub end_ns: i64,
    pub correlations: (u32, u32),
}

impl Place {
    pub(super) fn new(start_ns: i64, duration_ns: i64, correlation: u32) -> Self {
        // No correlation is an empty range.
        let correlations = (if correlation == 0 { u32::MAX } else { correlation }, correlation);
        Place { first_start_ns: start_ns, last_start_ns: start_ns, end_ns: start_ns + duration_ns, correlations }
    }

    fn and(self, other: Place) -> Place {
        Place {
            first_start_ns: self.first_start_ns.min(other.first_start_ns),
            last_start_ns: self.last_start_ns.max(other.last_start_ns),
            end_ns: self.end_ns.max(other.end_ns),
            correlations: (
                self.correlations.0.min(other.correlations.0),
                self.correlations.1.max(other.correlations.1),
            ),
        }
    }
}

struct Block<const N: usize> {
    place: Place,
    offset: u64,
    rows: usize,
    widths: Widths<N>,
}

/// A row's first cell is its start, which reading moves to the trace's origin.
pub(super) struct Shelf<T, const N: usize> {
    file: File,
    bytes: u64,
    blocks: Vec<Block<N>>,
    origin_ns: i64,
    row: PhantomData<fn() -> T>,
}

impl<T: Shelved<N>, const N: usize> Shelf<T, N> {
    pub fn new() -> io::Result<Self> {
        Ok(Shelf { file: tempfile::tempfile()?, bytes: 0, blocks: Vec::new(), origin_ns: 0, row: PhantomData })
    }

    pub fn put(&mut self, rows: &[T]) -> io::Result<()> {
        let Some(place) = rows.iter().map(T::place).reduce(Place::and) else { return Ok(()) };
        let mut packed = Vec::new();
        let widths = Widths::pack(rows.iter().map(T::cells), &mut packed);
        self.file.write_all(&packed)?;
        self.blocks.push(Block { place, offset: self.bytes, rows: rows.len(), widths });
        self.bytes += packed.len() as u64;
        Ok(())
    }

    pub fn move_to_origin(&mut self, origin_ns: i64) {
        self.origin_ns += origin_ns;
        for Block { place, .. } in &mut self.blocks {
            let times_ns = [&mut place.first_start_ns, &mut place.last_start_ns, &mut place.end_ns];
            times_ns.into_iter().for_each(|time_ns| *time_ns -= origin_ns);
        }
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.blocks.iter().map(|block| &block.place)
    }

    pub fn rows_where(&self, is_wanted: impl Fn(&Place) -> bool) -> usize {
        self.blocks.iter().filter(|block| is_wanted(&block.place)).map(|block| block.rows).sum()
    }

    /// All rows of the wanted blocks, in the order in which they came.
    pub fn read(&self, is_wanted: impl Fn(&Place) -> bool, mut visit: impl FnMut(T)) -> io::Result<()> {
        let mut packed = Vec::new();
        for Block { offset, rows, widths, .. } in self.blocks.iter().filter(|block| is_wanted(&block.place)) {
            let bytes = widths.bytes_of(*rows);
            packed.resize(bytes + SPARE_BYTES, 0);
            self.file.read_exact_at(&mut packed[..bytes], *offset)?;
            widths.for_each(&packed, *rows, |mut cells| {
                cells[0] -= self.origin_ns;
                visit(T::of_cells(cells));
            });
        }
        Ok(())
    }
}

pub(super) fn number<T>(id: Id<T>) -> i64 {
    id.index() as i64
}

#[inline(always)]
pub(super) fn id<T>(cell: i64) -> Id<T> {
    Id::new(cell as usize)
}

impl Cells<5> for Work {
    fn cells(&self) -> [i64; 5] {
        [self.start_ns, self.duration_ns, number(self.stream), number(self.detail), self.correlation.into()]
    }

    #[inline(always)]
    fn of_cells([start_ns, duration_ns, stream, detail, correlation]: [i64; 5]) -> Self {
        Work {
            start_ns,
            duration_ns,
            stream: id(stream),
            detail: id(detail),
            correlation: correlation as u32,
            call: None,
        }
    }
}

impl Shelved<5> for Work {
    fn place(&self) -> Place {
        Place::new(self.start_ns, self.duration_ns, self.correlation)
    }
}

impl Cells<5> for Call {
    fn cells(&self) -> [i64; 5] {
        [self.start_ns, self.duration_ns, number(self.thread), number(self.detail), self.correlation.into()]
    }

    #[inline(always)]
    fn of_cells([start_ns, duration_ns, thread, detail, correlation]: [i64; 5]) -> Self {
        let correlation = correlation as u32;
        Call { start_ns, duration_ns, thread: id(thread), detail: id(detail), correlation, work_count: 0 }
    }
}

impl Shelved<5> for Call {
    fn place(&self) -> Place {
        Place::new(self.start_ns, self.duration_ns, self.correlation)
    }
}

impl Cells<6> for Span {
    fn cells(&self) -> [i64; 6] {
        let (args, sequence) = (self.args.to_raw(), self.sequence.get().to_raw());
        [self.start_ns, self.duration_ns, number(self.thread), number(self.detail), args, sequence]
    }

    #[inline(always)]
    fn of_cells([start_ns, duration_ns, thread, detail, args, sequence]: [i64; 6]) -> Self {
        let (args, sequence) = (Cell::from_raw(args), SequenceNumber::new(Cell::from_raw(sequence)));
        Span { start_ns, duration_ns, thread: id(thread), detail: id(detail), args, open: false, sequence }
    }
}

impl Shelved<6> for Span {
    fn place(&self) -> Place {
        Place::new(self.start_ns, self.duration_ns, 0)
    }
}

/// It has no time, and is found by its correlation.
impl Cells<9> for PendingSync {
    fn cells(&self) -> [i64; 9] {
        let [stream, record_stream] = [self.stream, self.record_stream].map(|stream| stream.map_or(-1, number));
        let [device, record] = [self.device_number, self.record_correlation].map(Cell::to_raw);
        let (class, event) = (self.class.to_raw(), self.event.to_raw());
        [0, number(self.process), self.correlation.into(), class, device, stream, event, record, record_stream]
    }

    fn of_cells([_, process, correlation, class, device, stream, event, record, record_stream]: [i64; 9]) -> Self {
        PendingSync {
            process: id(process),
            correlation: correlation as u32,
            class: Cell::from_raw(class),
            device_number: Cell::from_raw(device),
            stream: (stream >= 0).then(|| id(stream)),
            event: Cell::from_raw(event),
            record_correlation: Cell::from_raw(record),
            record_stream: (record_stream >= 0).then(|| id(record_stream)),
        }
    }
}

impl Shelved<9> for PendingSync {
    fn place(&self) -> Place {
        Place::new(0, 0, self.correlation)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl Shelved<3> for [i64; 3] {
        fn place(&self) -> Place {
            Place::new(0, 0, 0)
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn rows_of_any_width_come_back_as_they_were(rows: Vec<[i64; 3]>, shifts in [0..64u32, 0..64, 0..64], block in 1..40usize) {
            let rows = Vec::from_iter(rows.iter().map(|row| std::array::from_fn(|at| row[at] >> shifts[at])));
            let (mut shelf, mut read) = (Shelf::<[i64; 3], 3>::new().unwrap(), Vec::new());
            rows.chunks(block).for_each(|rows| shelf.put(rows).unwrap());
            shelf.read(|_| true, |row| read.push(row)).unwrap();
            prop_assert_eq!(&read, &rows);
            let (mut packed, many) = (super::super::packed::Packed::default(), rows.repeat(9));
            many.chunks(block).for_each(|rows| packed.extend(rows));
            prop_assert_eq!(Vec::<[i64; 3]>::from_iter((0..packed.count()).map(|index| packed.get(index))), many);
        }
    }
}
