//! A roofline as the page draws it.

use std::collections::BTreeMap;

use gpuwhy_analysis::kernels::roofline::{Point, Roofline};
use serde::Serialize;
use ts_rs::TS;

#[derive(Serialize, TS)]
#[ts(rename = "Roofline")]
pub struct Chart {
    /// The flat roofs by kind of arithmetic, and the slopes by level of memory.
    flops_per_s: BTreeMap<String, f64>,
    bytes_per_s: BTreeMap<&'static str, f64>,
    pub points: Vec<Dot>,
}

#[derive(Serialize, TS)]
pub struct Dot {
    pub name: String,
    kind: String,
    flops_per_s: f64,
    dram_intensity: f64,
    l2_intensity: Option<f64>,
}

impl From<Roofline> for Chart {
    fn from(Roofline { flops_per_s, bytes_per_s, points, .. }: Roofline) -> Self {
        let dot = |Point { kernel, kind, flops_per_s, dram_intensity, l2_intensity }| {
            Some(Dot { name: kernel, kind, flops_per_s, dram_intensity: dram_intensity?, l2_intensity })
        };
        Chart { flops_per_s, bytes_per_s, points: points.into_iter().filter_map(dot).collect() }
    }
}
