//! Sums, medians and shares of durations, and the statistics that every table of them has.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

#[derive(Clone, Debug, Default, PartialEq, Serialize, TS)]
pub struct Durations {
    pub count: u64,
    pub total_ns: i64,
    /// This row's share of the total of all rows.
    pub time_percent: f64,
    pub mean_ns: i64,
    pub median_ns: i64,
    pub min_ns: i64,
    pub max_ns: i64,
    pub stddev_ns: i64,
}

impl Durations {
    pub fn of(mut durations_ns: Vec<i64>, all_rows_ns: i64) -> Self {
        let count = durations_ns.len().max(1) as f64;
        let total_ns = total_ns(durations_ns.iter().copied());
        let mean = total_ns as f64 / count;
        let squares: f64 = durations_ns.iter().map(|&duration| (duration as f64 - mean).powi(2)).sum();
        Durations {
            count: durations_ns.len() as u64,
            total_ns,
            time_percent: percent(total_ns, all_rows_ns).unwrap_or(0.0),
            mean_ns: mean.round() as i64,
            min_ns: durations_ns.iter().copied().min().unwrap_or(0),
            max_ns: durations_ns.iter().copied().max().unwrap_or(0),
            stddev_ns: (squares / (count - 1.0).max(1.0)).sqrt().round() as i64,
            median_ns: median(&mut durations_ns).unwrap_or(0),
        }
    }

    /// Of several pieces of a run. The median is that of theirs, and all else is exact.
    pub fn of_pieces(pieces: &[Durations], all_rows_ns: i64) -> Self {
        let (count, total_ns) = (pieces.iter().map(|it| it.count).sum(), total_ns(pieces.iter().map(|it| it.total_ns)));
        let mean = total_ns as f64 / count as f64;
        let squares = |it: &Durations| {
            let (count, deviation) = (it.count as f64, it.stddev_ns as f64);
            (count - 1.0) * deviation.powi(2) + count * (it.total_ns as f64 / count - mean).powi(2)
        };
        Durations {
            count,
            total_ns,
            time_percent: percent(total_ns, all_rows_ns).unwrap_or(0.0),
            mean_ns: mean.round() as i64,
            median_ns: weighted_median(pieces.iter().map(|it| (it.median_ns, it.count)).collect()),
            min_ns: pieces.iter().map(|it| it.min_ns).min().unwrap_or(0),
            max_ns: pieces.iter().map(|it| it.max_ns).max().unwrap_or(0),
            stddev_ns: (pieces.iter().map(squares).sum::<f64>() / (count as f64 - 1.0).max(1.0)).sqrt().round() as i64,
        }
    }
}

/// Of values that each come with their count. It is 0 for none.
pub fn weighted_median(mut values: Vec<(i64, u64)>) -> i64 {
    values.sort_unstable();
    let (all, mut passed) = (values.iter().map(|(_, count)| count).sum::<u64>(), 0);
    let is_middle = |(_, count): &(i64, u64)| {
        passed += count;
        passed * 2 >= all
    };
    values.into_iter().find(is_middle).map_or(0, |(value, _)| value)
}

/// The sum saturates, since a damaged file may hold any durations.
pub fn total_ns(durations_ns: impl IntoIterator<Item = i64>) -> i64 {
    durations_ns.into_iter().fold(0, i64::saturating_add)
}

/// Reorders `values`.
pub fn median(values: &mut [i64]) -> Option<i64> {
    let (count, middle) = (values.len(), values.len() / 2);
    let (lower, &mut upper, _) = (count > 0).then(|| values.select_nth_unstable(middle))?;
    Some(lower.iter().max().filter(|_| count % 2 == 0).map_or(upper, |&below| below.midpoint(upper)))
}

/// The item with the greatest sum of weights, and that sum.
pub fn heaviest<T: Copy + Hash + Ord>(items: impl Iterator<Item = (T, i64)>) -> Option<(T, i64)> {
    let mut totals: FxHashMap<T, i64> = FxHashMap::default();
    items.for_each(|(item, weight)| *totals.entry(item).or_default() += weight);
    totals.into_iter().max_by_key(|&(item, total)| (total, item))
}

/// The share in percent, to two decimals. `None` if the whole is not positive.
pub fn percent(part: i64, whole: i64) -> Option<f64> {
    (whole > 0).then(|| (part as f64 / whole as f64 * 1e4).round() / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_arithmetic() {
        let expected = Durations {
            count: 4,
            total_ns: 200,
            time_percent: 25.0,
            mean_ns: 50,
            median_ns: 30,
            min_ns: 10,
            max_ns: 130,
            stddev_ns: 55,
        };
        assert_eq!(Durations::of(vec![130, 10, 40, 20], 800), expected);
        assert_eq!(median(&mut [5, 1, 9]), Some(5));
        assert_eq!(median(&mut []), None);
    }
}
