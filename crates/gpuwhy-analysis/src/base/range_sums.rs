//! Sums over any stretch of a list in logarithmic time, for values that cannot be subtracted, such as extents.

use std::ops::Range;

const FAN_OUT: usize = 16;

/// The order in which values are added must not matter.
pub trait Sum: Clone + Default {
    fn add(&mut self, other: &Self);
}

/// The list, then the sums of its chunks, and so on.
pub struct RangeSums<T>(Vec<Vec<T>>);

fn total<'a, T: Sum + 'a>(values: impl IntoIterator<Item = &'a T>) -> T {
    let mut total = T::default();
    values.into_iter().for_each(|value| total.add(value));
    total
}

impl<T: Sum> RangeSums<T> {
    pub fn new(values: Vec<T>) -> Self {
        let above = |level: &Vec<T>| (level.len() > FAN_OUT).then(|| level.chunks(FAN_OUT).map(total).collect());
        RangeSums(std::iter::successors(Some(values), above).collect())
    }

    pub fn of(&self, Range { mut start, mut end }: Range<usize>) -> T {
        let mut sum = T::default();
        for level in &self.0 {
            let (first, last) = (start.div_ceil(FAN_OUT), end / FAN_OUT);
            if first >= last || level.len() <= FAN_OUT {
                sum.add(&total(level.get(start..end).unwrap_or_default()));
                break;
            }
            sum.add(&total(level[start..first * FAN_OUT].iter().chain(&level[last * FAN_OUT..end])));
            (start, end) = (first, last);
        }
        sum
    }

    /// The first value from `start` on that is wanted. A sum must be wanted exactly if one of its values is.
    pub fn find(&self, start: usize, is_wanted: impl Fn(&T) -> bool) -> Option<usize> {
        let in_chunk = |level: &[T], start: usize| {
            (start..level.len().min((start / FAN_OUT + 1) * FAN_OUT)).find(|&at| is_wanted(&level[at]))
        };
        let starts = std::iter::successors(Some(start), |start| Some(start / FAN_OUT + 1));
        let mut upwards = self.0.iter().zip(starts).enumerate();
        let (height, at) = upwards.find_map(|(height, (level, start))| Some((height, in_chunk(level, start)?)))?;
        self.0[..height].iter().rev().try_fold(at, |at, level| in_chunk(level, at * FAN_OUT))
    }
}

/// Its sum is the largest.
#[derive(Clone, Copy)]
pub struct Latest(pub i64);

impl Default for Latest {
    fn default() -> Self {
        Latest(i64::MIN)
    }
}

impl Sum for Latest {
    fn add(&mut self, other: &Self) {
        self.0 = self.0.max(other.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sum for usize {
        fn add(&mut self, other: &usize) {
            *self += other;
        }
    }

    #[test]
    fn the_next_large_value_is_found_from_any_place() {
        let values = Vec::from_iter((0..5000).map(|at: i64| at * at % 4999));
        let largest = RangeSums::new(values.iter().copied().map(Latest).collect());
        for (least, start) in
            [0, 4900, 4995, 5000].into_iter().flat_map(|it| (0..=5000).step_by(7).map(move |at| (it, at)))
        {
            assert_eq!(largest.find(start, |it| it.0 >= least), (start..5000).find(|&at| values[at] >= least));
        }
    }

    #[test]
    fn each_stretch_has_the_sum_of_its_values() {
        for length in [0, 16, 17, 256, 300] {
            let sums = RangeSums::new((0..length).map(|value| value * value + 1).collect());
            for (start, end) in (0..=length).flat_map(|end| (0..=end).map(move |start| (start, end))) {
                assert_eq!(sums.of(start..end), (start..end).map(|value| value * value + 1).sum::<usize>());
            }
        }
    }
}
