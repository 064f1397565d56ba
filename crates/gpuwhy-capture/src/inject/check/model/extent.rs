//! The bytes of an allocation that one operation touched: a range, with a bit for each byte if it has holes.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extent {
    start: u64,
    end: u64,
    /// From the word that holds `start`. Empty without holes.
    bits: Vec<u32>,
}

/// The bits of word `index` that lie in a range of bytes.
fn mask(index: u64, start: u64, end: u64) -> u32 {
    let below = |bound: u64| ((1u64 << bound.saturating_sub(index * 32).min(32)) - 1) as u32;
    below(end) & !below(start)
}

impl Extent {
    pub fn whole(start: u64, end: u64) -> Extent {
        Extent { start, end, bits: Vec::new() }
    }

    /// `None` if no bit is set.
    pub fn of_bits(first_word: u64, bits: &[u32]) -> Option<Extent> {
        let (first, last) = (bits.iter().position(|&word| word != 0)?, bits.iter().rposition(|&word| word != 0)?);
        let start = (first_word + first as u64) * 32 + u64::from(bits[first].trailing_zeros());
        let end = (first_word + last as u64 + 1) * 32 - u64::from(bits[last].leading_zeros());
        let bits = &bits[first..=last];
        let has_holes = bits.iter().map(|word| u64::from(word.count_ones())).sum::<u64>() < end - start;
        Some(Extent { start, end, bits: if has_holes { bits.to_vec() } else { Vec::new() } })
    }

    /// The rows of a two-dimensional copy.
    pub fn of_rows(start: u64, width: u64, pitch: u64, rows: u64) -> Extent {
        let end = start + pitch * rows.saturating_sub(1) + width;
        if rows <= 1 || pitch <= width {
            return Extent::whole(start, end);
        }
        let mut bits = vec![0; (end.div_ceil(32) - start / 32) as usize];
        for from in (0..rows).map(|row| start + row * pitch) {
            for index in from / 32..(from + width).div_ceil(32) {
                bits[(index - start / 32) as usize] |= mask(index, from, from + width);
            }
        }
        Extent { start, end, bits }
    }

    /// Takes in the next one, if that begins where this ends and neither has holes.
    pub fn absorb(&mut self, next: &Extent) -> bool {
        let joins = self.end == next.start && self.bits.is_empty() && next.bits.is_empty();
        joins.then(|| self.end = next.end).is_some()
    }

    pub fn bytes_in_memory(&self) -> usize {
        4 * self.bits.len()
    }

    /// It must be one of the extent's own words.
    fn word(&self, index: u64) -> u32 {
        self.bits.get((index - self.start / 32) as usize).copied().unwrap_or_else(|| mask(index, self.start, self.end))
    }

    pub fn first_in_common(&self, other: &Extent) -> Option<u64> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        let common =
            |index| Some(self.word(index) & other.word(index)).filter(|&bits| bits != 0).map(|bits| (index, bits));
        let (index, bits) = (start / 32..end.div_ceil(32)).filter(|_| start < end).find_map(common)?;
        Some(index * 32 + u64::from(bits.trailing_zeros()))
    }

    pub fn covers(&self, other: &Extent) -> bool {
        let is_covered = |index| other.word(index) & !self.word(index) == 0;
        self.start <= other.start
            && other.end <= self.end
            && (self.bits.is_empty() || (other.start / 32..other.end.div_ceil(32)).all(is_covered))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn extent() -> impl Strategy<Value = (Extent, BTreeSet<u64>)> {
        (0..80u64, 1..40u64, 0..12u64, 1..4u64, any::<bool>()).prop_map(|(start, width, gap, rows, from_bits)| {
            let row = |row: u64| (0..width).map(move |byte| start + row * (width + gap) + byte);
            let bytes: BTreeSet<u64> = (0..rows).flat_map(row).collect();
            let mut bits = [0; 8];
            bytes.iter().for_each(|byte| bits[*byte as usize / 32] |= 1 << (byte % 32));
            let first = start as usize / 64;
            match from_bits {
                true => (Extent::of_bits(first as u64, &bits[first..]).unwrap(), bytes),
                false => (Extent::of_rows(start, width, width + gap, rows), bytes),
            }
        })
    }

    proptest! {
        #[test]
        fn extents_agree_with_sets_of_bytes((a, a_bytes) in extent(), (b, b_bytes) in extent()) {
            prop_assert_eq!(a.first_in_common(&b), a_bytes.intersection(&b_bytes).next().copied());
            prop_assert_eq!(a.covers(&b), a_bytes.is_superset(&b_bytes));
        }
    }
}
