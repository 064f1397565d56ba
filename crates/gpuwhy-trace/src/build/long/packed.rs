//! Rows in a quarter of their room, of which any one can still be read by itself.
//!
//! A block stores each field as its distance from the block's least, in as few bits as the greatest needs. That takes
//! about eight bytes for an event.

use std::marker::PhantomData;

use crate::model::{Call, Span, Work};

const BLOCK_ROWS: usize = 256;
/// Reading a cell takes this many bytes at once, so they must follow the last.
pub(super) const SPARE_BYTES: usize = size_of::<u128>();

#[inline(always)]
fn word_at(packed: &[u8], bit: usize) -> u64 {
    (u128::from_le_bytes(*packed[bit / 8..].first_chunk().expect("there is room behind")) >> (bit % 8)) as u64
}

#[inline(always)]
fn mask(bits: u32) -> u64 {
    u64::MAX.unbounded_shr(u64::BITS - bits)
}

/// A row as numbers.
pub trait Cells<const N: usize> {
    fn cells(&self) -> [i64; N];
    fn of_cells(cells: [i64; N]) -> Self;
}

impl<const N: usize> Cells<N> for [i64; N] {
    fn cells(&self) -> [i64; N] {
        *self
    }

    fn of_cells(cells: [i64; N]) -> Self {
        cells
    }
}

/// How a block's cells are stored.
pub(super) struct Widths<const N: usize> {
    least: [i64; N],
    /// The bit of a row at which each cell ends.
    ends: [u16; N],
}

impl<const N: usize> Widths<N> {
    /// Adds the rows to `packed`.
    pub fn pack(rows: impl Iterator<Item = [i64; N]> + Clone, packed: &mut Vec<u8>) -> Self {
        let (mut least, mut most) = ([i64::MAX; N], [i64::MIN; N]);
        for cells in rows.clone() {
            (0..N).for_each(|at| (least[at], most[at]) = (least[at].min(cells[at]), most[at].max(cells[at])));
        }
        let bits: [u32; N] = std::array::from_fn(|at| u64::BITS - most[at].abs_diff(least[at]).leading_zeros());
        let (mut pending, mut filled) = (0u128, 0);
        for cells in rows {
            for at in 0..N {
                pending |= u128::from(cells[at].abs_diff(least[at])) << filled;
                filled += bits[at];
                if filled >= u64::BITS {
                    packed.extend((pending as u64).to_le_bytes());
                    (pending, filled) = (pending >> u64::BITS, filled - u64::BITS);
                }
            }
        }
        packed.extend((pending as u64).to_le_bytes());
        Widths { least, ends: std::array::from_fn(|at| bits[..=at].iter().sum::<u32>() as u16) }
    }

    pub fn bytes_of(&self, rows: usize) -> usize {
        (rows * usize::from(self.ends[N - 1])).div_ceil(8)
    }

    #[inline(always)]
    fn cell(&self, packed: &[u8], row: usize, at: usize) -> i64 {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        let bit = row * usize::from(self.ends[N - 1]) + usize::from(start);
        self.least[at].wrapping_add_unsigned(word_at(packed, bit) & mask((self.ends[at] - start).into()))
    }

    #[inline(always)]
    fn cells(&self, packed: &[u8], row: usize) -> [i64; N] {
        std::array::from_fn(|at| self.cell(packed, row, at))
    }

    /// Several times faster than asking for each row, since most rows fit one word.
    #[inline(always)]
    pub fn for_each(&self, packed: &[u8], rows: usize, mut visit: impl FnMut([i64; N])) {
        let width = usize::from(self.ends[N - 1]);
        let starts: [u32; N] = std::array::from_fn(|at| at.checked_sub(1).map_or(0, |it| self.ends[it].into()));
        let masks: [u64; N] = std::array::from_fn(|at| mask(u32::from(self.ends[at]) - starts[at]));
        for row in 0..rows {
            visit(if width < u64::BITS as usize {
                let word = word_at(packed, row * width);
                std::array::from_fn(|at| self.least[at].wrapping_add_unsigned(word >> starts[at] & masks[at]))
            } else {
                let word = |at: usize| word_at(packed, row * width + starts[at] as usize);
                std::array::from_fn(|at| self.least[at].wrapping_add_unsigned(word(at) & masks[at]))
            });
        }
    }
}

pub struct Packed<T, const N: usize> {
    /// With where each begins in `bytes`.
    blocks: Vec<(usize, Widths<N>)>,
    bytes: Vec<u8>,
    /// Those that do not fill a block.
    last_rows: Vec<[i64; N]>,
    row: PhantomData<fn() -> T>,
}

impl<T, const N: usize> Default for Packed<T, N> {
    fn default() -> Self {
        Packed { blocks: Vec::new(), bytes: Vec::new(), last_rows: Vec::new(), row: PhantomData }
    }
}

impl<T: Cells<N>, const N: usize> Packed<T, N> {
    #[inline]
    pub fn push(&mut self, row: &T) {
        self.last_rows.push(row.cells());
        if self.last_rows.len() == BLOCK_ROWS {
            let offset = self.bytes.len().saturating_sub(SPARE_BYTES);
            self.bytes.truncate(offset);
            self.blocks.push((offset, Widths::pack(self.last_rows.iter().copied(), &mut self.bytes)));
            self.bytes.extend([0; SPARE_BYTES]);
            self.last_rows.clear();
        }
    }

    pub fn extend(&mut self, rows: &[T]) {
        rows.iter().for_each(|row| self.push(row));
    }

    pub fn shrink_to_fit(&mut self) {
        self.blocks.shrink_to_fit();
        self.bytes.shrink_to_fit();
    }

    pub fn count(&self) -> usize {
        self.blocks.len() * BLOCK_ROWS + self.last_rows.len()
    }

    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(T)) {
        for (offset, widths) in &self.blocks {
            widths.for_each(&self.bytes[*offset..], BLOCK_ROWS, |cells| visit(T::of_cells(cells)));
        }
        self.last_rows.iter().for_each(|&cells| visit(T::of_cells(cells)));
    }

    /// How many rows have a lower first cell, such as an event's start. They are in its order.
    pub fn count_before(&self, first: i64) -> usize {
        let (mut low, mut high) = (0, self.count());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.get(middle).cells()[0] < first { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> T {
        T::of_cells(match self.blocks.get(index / BLOCK_ROWS) {
            Some((offset, widths)) => widths.cells(&self.bytes[*offset..], index % BLOCK_ROWS),
            None => self.last_rows[index - self.blocks.len() * BLOCK_ROWS],
        })
    }
}

impl<T: Cells<N>, const N: usize> FromIterator<T> for Packed<T, N> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut packed = Packed::default();
        rows.into_iter().for_each(|row| packed.push(&row));
        packed
    }
}

/// A run's events in their order, without what links them and without which of them never ended.
#[derive(Default)]
pub struct PackedEvents {
    pub work: Packed<Work, 5>,
    pub calls: Packed<Call, 5>,
    pub spans: Packed<Span, 6>,
}
