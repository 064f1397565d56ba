//! GPU time by operator, shape and data type, beside the least that each could take.

use rustc_hash::FxHashMap;

use super::{Model, Operation};
use crate::base::durations::percent;
use crate::base::limiter::Limiter;
use crate::base::thresholds::model::{LATENCY_BOUND_NS, LATENCY_BOUND_PERCENT};
use crate::base::units;
use crate::names::{DataType, Family};

/// What a number of operations add up to.
#[derive(Clone, Debug, Default)]
pub struct Sums {
    pub count: u64,
    pub gpu_ns: i64,
    /// Of those for which each is known.
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
    /// The time of those whose floor is known, and that floor.
    pub covered_ns: i64,
    pub floor_ns: f64,
    compute_floor_ns: f64,
    /// The time of those whose FLOPs are known.
    counted_ns: i64,
}

impl Sums {
    pub fn add(&mut self, model: &Model, operation: &Operation) {
        let cost = &model.signature(operation).cost;
        let plus = |sum: Option<f64>, each: Option<f64>| {
            sum.into_iter().chain(each.map(|each| each * operation.count as f64)).reduce(|a, b| a + b)
        };
        (self.count, self.gpu_ns) = (self.count + operation.count, self.gpu_ns.saturating_add(operation.gpu_ns));
        (self.flops, self.bytes) = (plus(self.flops, cost.flops), plus(self.bytes, cost.bytes));
        self.counted_ns = self.counted_ns.saturating_add(cost.flops.map_or(0, |_| operation.gpu_ns));
        if let Some((floor_ns, limiter)) = model.floor_ns(operation) {
            self.covered_ns = self.covered_ns.saturating_add(operation.gpu_ns);
            self.floor_ns += floor_ns;
            self.compute_floor_ns += if limiter == Limiter::Compute { floor_ns } else { 0.0 };
        }
    }

    /// `None` where it is known for the lesser part of the time.
    pub fn speed_of_light_percent(&self) -> Option<f64> {
        (self.covered_ns > 0 && self.covered_ns >= self.gpu_ns / 2)
            .then(|| units::rounded(100.0 * self.floor_ns / self.covered_ns as f64))
    }

    pub fn coverage_percent(&self) -> Option<f64> {
        percent(self.covered_ns, self.gpu_ns)
    }

    /// The time beyond the floor.
    pub fn excess_ns(&self) -> i64 {
        self.covered_ns - self.floor_ns as i64
    }

    /// `None` where they are known for the lesser part of the time.
    pub fn flops_per_s(&self) -> Option<f64> {
        self.flops
            .filter(|_| self.gpu_ns > 0 && self.counted_ns >= self.gpu_ns / 2)
            .map(|flops| flops * 1e9 / self.gpu_ns as f64)
    }

    fn limiter(&self) -> Option<Limiter> {
        let is_short = self.gpu_ns / (self.count.max(1) as i64) < LATENCY_BOUND_NS;
        Some(match self.speed_of_light_percent()? {
            share if is_short && share < LATENCY_BOUND_PERCENT => Limiter::Latency,
            _ if self.compute_floor_ns * 2.0 > self.floor_ns => Limiter::Compute,
            _ => Limiter::Memory,
        })
    }
}

#[derive(Debug, Default)]
pub struct OperatorShapeRow<'a> {
    pub operator: &'a str,
    pub family: Family,
    pub shapes: Option<Vec<Vec<u64>>>,
    pub dtype: Option<DataType>,
    pub count: u64,
    pub total_ns: i64,
    pub time_percent: f64,
    pub flops: Option<f64>,
    pub bytes: Option<u64>,
    pub flops_per_s: Option<f64>,
    pub bytes_per_s: Option<f64>,
    pub limiter: Option<Limiter>,
    pub speed_of_light_percent: Option<f64>,
}

pub fn total(model: &Model) -> Sums {
    let mut sums = Sums::default();
    model.operations.iter().for_each(|operation| sums.add(model, operation));
    sums
}

/// Longest first.
pub fn by_shape<'a>(model: &Model<'a>) -> Vec<OperatorShapeRow<'a>> {
    let (mut places, mut groups) = (FxHashMap::default(), Vec::new());
    let place_of = Vec::from_iter(model.signatures.iter().map(|it| {
        *places.entry((it.operator, it.family, &it.shapes, it.cost.data_type)).or_insert_with(|| {
            groups.push((it, Sums::default()));
            groups.len() - 1
        })
    }));
    model.operations.iter().for_each(|operation| groups[place_of[operation.signature]].1.add(model, operation));
    let all_ns = total(model).gpu_ns;
    let mut rows = Vec::from_iter(groups.into_iter().map(|(signature, sums)| OperatorShapeRow {
        operator: signature.operator,
        family: signature.family,
        shapes: signature.shapes.clone(),
        dtype: signature.cost.data_type,
        count: sums.count,
        total_ns: sums.gpu_ns,
        time_percent: percent(sums.gpu_ns, all_ns).unwrap_or(0.0),
        flops: sums.flops,
        bytes: sums.bytes.map(|bytes| bytes as u64),
        flops_per_s: sums.flops_per_s(),
        bytes_per_s: sums.bytes.filter(|_| sums.gpu_ns > 0).map(|bytes| bytes * 1e9 / sums.gpu_ns as f64),
        limiter: sums.limiter(),
        speed_of_light_percent: sums.speed_of_light_percent(),
    }));
    rows.sort_by(|a, b| (b.total_ns, a.operator, &a.shapes).cmp(&(a.total_ns, b.operator, &b.shapes)));
    rows
}
