//! Adds up the tables of kernels, copies and ranges of a run's pieces.

use std::collections::BTreeMap;

use super::Tables;
use crate::base::durations::{Durations, total_ns, weighted_median};
use crate::base::link::per_second;
use crate::stats::copies::CopyRow;
use crate::stats::kernels::KernelRow;
use crate::stats::ranges::{self, RangeRow};

type CopyKey = (&'static str, Option<&'static str>, Option<&'static str>);
type RangeKey = (String, Option<String>, &'static str);

/// Each row comes with what every piece had of it.
#[derive(Default)]
pub(super) struct Sums {
    kernels: BTreeMap<String, (KernelRow, Vec<Durations>)>,
    copies: BTreeMap<CopyKey, (Option<u64>, Vec<Durations>)>,
    ranges: BTreeMap<RangeKey, (RangeRow, Vec<(i64, u64)>)>,
}

fn all_ns<'a>(rows: impl Iterator<Item = &'a Vec<Durations>>) -> i64 {
    total_ns(rows.flatten().map(|piece| piece.total_ns))
}

impl Sums {
    pub fn add(&mut self, Tables { rows: (kernels, copies, ranges), .. }: Tables) {
        for row in kernels {
            let durations = row.durations.clone();
            self.kernels.entry(row.name.clone()).or_insert((row, Vec::new())).1.push(durations);
        }
        for row in copies {
            let (bytes, pieces) =
                self.copies.entry((row.kind, row.direction, row.host_memory)).or_insert((Some(0), Vec::new()));
            *bytes = bytes.zip(row.bytes).map(|(sum, more)| sum.saturating_add(more));
            pieces.push(row.durations);
        }
        for row in ranges {
            let (sum, medians) = self.ranges.entry((row.name, row.domain, row.kind)).or_default();
            (sum.count, sum.unended) = (sum.count + row.count, sum.unended + row.unended);
            sum.host_ns = sum.host_ns.saturating_add(row.host_ns);
            sum.replayed_ns = sum.replayed_ns.saturating_add(row.replayed_ns);
            sum.launched.add(&row.launched);
            medians.push((row.host_median_ns, row.count));
        }
    }

    pub fn finish(self, steady: Option<(i64, i64)>) -> Tables {
        let kernels_ns = all_ns(self.kernels.values().map(|(_, pieces)| pieces));
        let kernel =
            |(row, pieces): (_, Vec<_>)| KernelRow { durations: Durations::of_pieces(&pieces, kernels_ns), ..row };
        let mut kernels = Vec::from_iter(self.kernels.into_values().map(kernel));
        kernels.sort_by_key(|row| -row.durations.total_ns);

        let copies_ns = all_ns(self.copies.values().map(|(_, pieces)| pieces));
        let mut copies = Vec::new();
        for ((kind, direction, host_memory), (bytes, pieces)) in self.copies {
            let durations = Durations::of_pieces(&pieces, copies_ns);
            let mean_bytes = bytes.map(|bytes| bytes / durations.count);
            let bytes_per_s = bytes.and_then(|bytes| per_second(bytes, durations.total_ns)).map(f64::round);
            copies.push(CopyRow { kind, direction, host_memory, bytes, mean_bytes, bytes_per_s, durations });
        }
        copies.sort_by_key(|row| -row.durations.total_ns);

        let range = |((name, domain, kind), (sum, medians))| RangeRow {
            name,
            domain,
            kind,
            host_median_ns: weighted_median(medians),
            ..sum
        };
        let mut ranges = Vec::from_iter(self.ranges.into_iter().map(range));
        ranges::sort(&mut ranges);
        Tables { steady, rows: (kernels, copies, ranges) }
    }
}
