//! A value for each of some ranges of addresses, where a later range replaces what it overlaps.

use std::collections::BTreeMap;
use std::ops::Range;

pub struct Intervals<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Intervals<T> {
    fn default() -> Self {
        Intervals(BTreeMap::new())
    }
}

impl<T: Clone> Intervals<T> {
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.0.iter().map(|(start, (end, value))| (*start..*end, value))
    }

    /// The highest first.
    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let start = range.start;
        let below = self.0.range(..range.end).rev().map(|(start, (end, value))| (*start..*end, value));
        below.take_while(move |(found, _)| found.end > start)
    }

    pub fn at(&self, address: u64) -> Option<(Range<u64>, &T)> {
        self.0.range(..=address).next_back().filter(|it| address < it.1.0).map(|(start, it)| (*start..it.0, &it.1))
    }

    pub fn clear(&mut self, range: &Range<u64>) {
        let found: Vec<_> = self.overlapping(range).map(|(old, value)| (old, value.clone())).collect();
        for (old, value) in found {
            self.0.remove(&old.start);
            self.0.extend((old.start < range.start).then(|| (old.start, (range.start, value.clone()))));
            self.0.extend((range.end < old.end).then_some((range.end, (old.end, value))));
        }
    }

    pub fn set(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.clear(&range);
            self.0.insert(range.start, (range.end, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn intervals_agree_with_an_array(steps in prop::collection::vec((0..30u64, 1..9u64, any::<bool>()), 0..30)) {
            let (mut intervals, mut array) = (Intervals::default(), [None; 40]);
            for (value, (start, length, sets)) in steps.into_iter().enumerate() {
                let range = start..start + length;
                array[start as usize..][..length as usize].fill(sets.then_some(value));
                if sets { intervals.set(range, value) } else { intervals.clear(&range) }
            }
            prop_assert_eq!(Vec::from_iter((0..40).map(|at| intervals.at(at).map(|found| *found.1))), array);
        }
    }
}
