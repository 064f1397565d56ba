//! Each kernel's arithmetic against the bytes that it moves, beside the GPU's limits for both.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Profile, profiles};
use crate::base::thresholds::counters::SMALLEST_PRECISION_SHARE;
use crate::index::scope::Scope;

#[derive(Debug, Default, Serialize)]
pub struct Roofline {
    /// The flat roofs, by kind of arithmetic, and the slopes: `dram` and `l2`.
    pub flops_per_s: BTreeMap<String, f64>,
    pub bytes_per_s: BTreeMap<&'static str, f64>,
    pub points: Vec<Point>,
    /// The kernels that have no point, fastest first.
    pub without_arithmetic: Vec<Mover>,
}

#[derive(Debug, Serialize)]
pub struct Mover {
    pub kernel: String,
    pub dram_bytes_per_s: f64,
}

#[derive(Debug, Serialize)]
pub struct Point {
    pub kernel: String,
    /// Such as `fp32` or `tensor_bf16`.
    pub kind: String,
    pub flops_per_s: f64,
    /// Operations for each byte.
    pub dram_intensity: Option<f64>,
    pub l2_intensity: Option<f64>,
}

impl Roofline {
    pub fn can_be_drawn(&self) -> bool {
        self.points.iter().any(|point| point.dram_intensity.is_some())
    }
}

fn peak_bytes_per_s(profile: &Profile, unit: &str, counter: &str) -> Option<f64> {
    Some(
        profile.get(&format!("{counter}.sum.peak_sustained"))?
            * profile.get(&format!("{unit}__cycles_elapsed.avg.per_second"))?,
    )
}

pub fn roofline(scope: &Scope) -> Roofline {
    let mut roofline = Roofline::default();
    let raise = |roof: &mut f64, seen: f64| *roof = roof.max(seen);
    for profile in profiles(scope) {
        for (name, unit, counter) in [("dram", "dram", "dram__bytes"), ("l2", "lts", "lts__t_bytes")] {
            peak_bytes_per_s(&profile, unit, counter)
                .into_iter()
                .for_each(|peak| raise(roofline.bytes_per_s.entry(name).or_default(), peak));
        }
        let (arithmetic, Some(duration_ns)) = (profile.arithmetic(), profile.duration_ns()) else { continue };
        let (all, instructions) =
            (arithmetic.iter().map(|done| done.operations).sum::<f64>(), profile.sum("sm__inst_executed"));
        let (kernel, earlier_points) =
            (scope.indexes.kernel_names().short_name(&scope.trace.texts[profile.name]), roofline.points.len());
        for done in arithmetic {
            let is_stray =
                done.kind == "fp16" && instructions.is_some_and(|warps| done.operations / 4.0 < warps * 32.0 * 0.1);
            let is_shown = done.operations > 0.0 && done.operations >= all * SMALLEST_PRECISION_SHARE && !is_stray;
            let peak =
                done.peak_per_cycle.zip(profile.clock_hz()).filter(|_| is_shown || !done.kind.starts_with("tensor"));
            peak.into_iter().for_each(|(peak, hertz)| {
                raise(roofline.flops_per_s.entry(done.kind.clone()).or_default(), peak * hertz)
            });
            let intensity = |bytes: Option<f64>| Some(done.operations / bytes.filter(|&bytes| bytes > 0.0)?);
            roofline.points.extend(is_shown.then(|| Point {
                kernel: kernel.clone(),
                flops_per_s: done.operations / duration_ns * 1e9,
                dram_intensity: intensity(profile.dram_bytes()),
                l2_intensity: intensity(profile.sum("lts__t_bytes")),
                kind: done.kind.clone(),
            }));
        }
        let rate =
            profile.dram_bytes().filter(|_| roofline.points.len() == earlier_points).map(|it| it / duration_ns * 1e9);
        roofline.without_arithmetic.extend(rate.map(|dram_bytes_per_s| Mover { kernel, dram_bytes_per_s }));
    }
    roofline.without_arithmetic.sort_by(|a, b| b.dram_bytes_per_s.total_cmp(&a.dram_bytes_per_s));
    roofline
}
