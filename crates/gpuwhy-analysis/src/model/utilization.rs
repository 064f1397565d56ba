//! How much of the GPUs' arithmetic a model uses, and where the rest of their busy time goes.

use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use super::operators::{Sums, total};
use super::{Model, Operation, is_matrix};
use crate::base::durations::{percent, total_ns};
use crate::base::thresholds::model::LEAST_COVERAGE_PERCENT;
use crate::base::units;
use crate::index::operators::{Operators, Phase};

pub(crate) const EXCESSES_KEPT: usize = 3;

#[derive(Clone, Debug, Serialize, TS)]
pub struct Utilization {
    /// Of matrix products, convolutions and attention, on one GPU. With no steps, of all the analysed time.
    pub flops_per_step: f64,
    /// The share of the elapsed time that they would take at the peak of their data types. `None` for an unknown GPU.
    pub mfu_percent: Option<f64>,
    /// The same for their bytes at the memory's peak. Those are the weights and the cache, which bound decoding.
    pub bandwidth_percent: Option<f64>,
    /// The share of the GPU's work whose least time is known, and that least time as a share of it.
    pub coverage_percent: f64,
    pub speed_of_light_percent: Option<f64>,
    /// What holds most of the time beyond that.
    pub operators: Vec<Excess>,
    pub modules: Vec<Excess>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Excess {
    pub name: String,
    /// Over all steps, on one GPU.
    pub excess_ns: i64,
}

fn excesses<'a>(model: &Model, gpus: usize, name: impl Fn(&Operation) -> Option<&'a str>) -> Vec<Excess> {
    let mut groups: FxHashMap<&str, Sums> = FxHashMap::default();
    for (name, operation) in model.operations.iter().filter_map(|it| Some((name(it)?, it))) {
        groups.entry(name).or_default().add(model, operation);
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(name, sums)| (-sums.excess_ns() / gpus as i64, name)));
    groups.sort_unstable();
    let largest = groups.into_iter().take(EXCESSES_KEPT).filter(|(less_ns, _)| *less_ns < 0);
    largest.map(|(less_ns, name)| Excess { name: name.to_owned(), excess_ns: -less_ns }).collect()
}

/// `None` unless nearly all matrix kernels have their shapes, since the figure would otherwise be too low.
pub fn utilization(
    model: &Model,
    operators: Operators,
    elapsed_ns: i64,
    steps: usize,
    gpus: usize,
) -> Option<Utilization> {
    let matrices = || model.operations.iter().filter(|it| is_matrix(model.signature(it).family));
    let known = || matrices().filter(|it| model.signature(it).cost.flops.is_some());
    let share = percent(total_ns(known().map(|it| it.gpu_ns)), total_ns(matrices().map(|it| it.gpu_ns)))?;
    (share >= LEAST_COVERAGE_PERCENT).then_some(())?;
    // What activation checkpointing computes twice is of use to the model once.
    let useful = || known().filter(|it| it.phase != Phase::Recomputed).map(|it| (it.peaks, model.signature(it)));
    let at_peak_ns = useful().map(|(peaks, it)| Some(it.cost.flops? * 1e9 / peaks?.flops_per_s(it.arithmetic?)?));
    let (all, gpus) = (total(model), gpus.max(1));
    let reading_ns = known().map(|it| model.signature(it).cost.memory_ns(it.peaks?));
    let of_elapsed = |ns: f64| (elapsed_ns > 0).then(|| units::rounded(100.0 * ns / (elapsed_ns as f64 * gpus as f64)));
    Some(Utilization {
        flops_per_step: useful().filter_map(|(_, it)| it.cost.flops).sum::<f64>() / (steps.max(1) * gpus) as f64,
        mfu_percent: at_peak_ns.sum::<Option<f64>>().and_then(of_elapsed),
        bandwidth_percent: reading_ns.sum::<Option<f64>>().and_then(of_elapsed),
        coverage_percent: all.coverage_percent().unwrap_or(0.0),
        speed_of_light_percent: all.speed_of_light_percent(),
        operators: excesses(model, gpus, |it| Some(model.signature(it).operator)),
        modules: excesses(model, gpus, |it| Some(operators.class(it.module?))),
    })
}
