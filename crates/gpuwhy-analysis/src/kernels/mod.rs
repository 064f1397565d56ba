//! What limits a kernel, from the counters of one of its launches.

mod causes;
mod figures;
pub mod occupancy;
pub mod roofline;
pub mod source;
mod verdict;

use std::collections::BTreeMap;

use gpuwhy_trace::format::{Detail, Text, WorkKind};
use gpuwhy_trace::{Device, Id, Process, Work};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::{percent, total_ns};
use crate::base::hardware;
use crate::base::limiter::Limiter;
use crate::index::scope::Scope;
use crate::kernels::occupancy::{Architecture, Launch, Occupancy, OccupancyLimiter};
pub use causes::{CAUSES, Cause, CauseKind};

/// A kernel's name, grid and block. Launches that share them are taken to do like work.
pub type Shape = (Text, [Option<u32>; 6]);

pub fn shape(detail: &Detail) -> Shape {
    (detail.name, [detail.grid_x, detail.grid_y, detail.grid_z, detail.block_x, detail.block_y, detail.block_z])
}

/// One launch's counters.
pub struct Profile<'a> {
    pub name: Text,
    pub work: Option<&'a Work>,
    detail: Option<&'a Detail>,
    device: Option<&'a Device>,
    /// The launch's duration as its counters give it; 0 if they do not.
    measured_ns: i64,
    metrics: BTreeMap<&'a str, f64>,
    /// The stall samples of a launch of its shape, by reason.
    stalls: BTreeMap<&'a str, u64>,
}

#[derive(Debug, Default, Serialize, TS)]
pub struct CounterRow {
    /// The short name.
    pub kernel: String,
    pub name: String,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    /// Of the launch that was measured.
    pub duration_ns: Option<i64>,
    /// All launches of this shape, and their share of all kernel time.
    pub count: u64,
    pub total_ns: i64,
    pub time_percent: Option<f64>,
    pub memory_percent: Option<f64>,
    pub compute_percent: Option<f64>,
    /// `None` where the counters do not tell.
    pub limiter: Option<Limiter>,
    pub causes: Vec<CauseKind>,
    pub verdict: String,
    pub remedy: Option<String>,
    /// Estimated, for one launch, with its worst cause mended.
    pub saving_ns: Option<i64>,
    /// The least that its bytes of DRAM and its arithmetic need.
    pub floor_ns: Option<i64>,
    pub occupancy_limiter: Option<OccupancyLimiter>,
    /// gpuwhy's own figures, and every counter by its producer's name.
    pub metrics: BTreeMap<String, f64>,
}

impl<'a> Profile<'a> {
    fn get(&self, metric: &str) -> Option<f64> {
        self.metrics.get(metric).copied()
    }

    fn of_elapsed(&self, counter: &str) -> Option<f64> {
        self.get(&format!("{counter}.avg.pct_of_peak_sustained_elapsed"))
    }

    fn of_active(&self, counter: &str) -> Option<f64> {
        self.get(&format!("{counter}.avg.pct_of_peak_sustained_active"))
    }

    fn sum(&self, counter: &str) -> Option<f64> {
        self.get(&format!("{counter}.sum"))
    }

    pub fn duration_ns(&self) -> Option<f64> {
        self.sum("gpu__time_duration")
            .or(self.work.map(|work| work.duration_ns as f64))
            .or(Some(self.measured_ns as f64))
            .filter(|&duration| duration > 0.0)
    }

    fn sm_count(&self) -> Option<f64> {
        Some(hardware::sm_count(self.device?)? as f64)
    }

    fn blocks(&self) -> Option<f64> {
        Some(hardware::blocks(self.detail?)? as f64)
    }

    fn warps(&self) -> Option<f64> {
        let threads: u32 = self.shape().1[3..].iter().try_fold(1u32, |all, &size| all.checked_mul(size?))?;
        Some(self.blocks()? * (f64::from(threads) / hardware::WARP_THREADS).ceil())
    }

    fn launch(&self) -> Option<(Architecture, Launch)> {
        Architecture::of(self.device?).zip(Launch::of(self.detail?))
    }

    fn occupancy(&self) -> Option<Occupancy> {
        self.launch().map(|(architecture, launch)| architecture.occupancy(launch))
    }

    pub fn shape(&self) -> Shape {
        self.detail.map_or((self.name, [None; 6]), shape)
    }
}

/// The last launch that was measured of each kernel and shape, which is the warmest.
pub fn profiles<'a>(scope: &Scope<'a>) -> Vec<Profile<'a>> {
    let trace = scope.trace;
    let of_kernels =
        || trace.samples.iter().filter(|sample| !sample.kernel.is_empty() && scope.has_process(sample.process));
    if of_kernels().next().is_none() {
        return Vec::new();
    }
    // Without a correlation, a producer gives a launch's counters the launch's start. So does rocprof, where the
    // kernels of a graph share their correlation.
    let key = |process: Id<Process>, correlation: u32, time_ns: Option<i64>| (process, correlation, time_ns);
    let mut launches: FxHashMap<_, (i64, Profile)> = FxHashMap::default();
    for sample in of_kernels() {
        let number = sample.device_number.and_then(|number| trace.processes[sample.process].devices.get(&number));
        let new = || Profile {
            name: sample.kernel,
            work: None,
            detail: None,
            device: number.map(|&id| &trace.devices[id]),
            measured_ns: sample.duration_ns,
            metrics: BTreeMap::new(),
            stalls: BTreeMap::new(),
        };
        let start_ns = (sample.correlation == 0 || sample.duration_ns > 0).then_some(sample.time_ns);
        let (_, profile) = launches
            .entry(key(sample.process, sample.correlation, start_ns))
            .or_insert_with(|| (sample.time_ns, new()));
        // rocprof writes a counter once for each of its units.
        *profile.metrics.entry(&trace.texts[sample.metric]).or_default() += sample.value;
    }
    for work in trace.work.iter().filter(|work| trace.details[work.detail].kind == WorkKind::Kernel) {
        let stream = &trace.streams[work.stream];
        let keys = [Some(work.start_ns), None].map(|start_ns| key(stream.process, work.correlation, start_ns));
        if let Some((_, profile)) = launches.get_mut(&keys[usize::from(!launches.contains_key(&keys[0]))]) {
            (profile.work, profile.detail, profile.device) =
                (Some(work), Some(&trace.details[work.detail]), Some(&trace.devices[stream.device]));
        }
    }
    for work in &trace.untimed {
        if let Some((_, profile)) = launches.get_mut(&key(trace.streams[work.stream].process, work.correlation, None)) {
            profile.detail = profile.detail.or(Some(&trace.details[work.detail]));
        }
    }
    let mut launches: Vec<_> = launches.into_iter().collect();
    launches.sort_by_key(|(key, (time_ns, _))| (*time_ns, *key));
    let mut last: BTreeMap<Shape, Profile> =
        launches.into_iter().map(|(_, (_, profile))| (profile.shape(), profile)).collect();
    let mut sampled = FxHashMap::<_, BTreeMap<&str, u64>>::default();
    for stall in trace.stalls.iter().filter(|stall| stall.samples > 0) {
        let reasons = sampled.entry((stall.process, stall.correlation)).or_default();
        *reasons.entry(&trace.texts[stall.reason]).or_default() += stall.samples;
    }
    for work in trace.work.iter().take(if sampled.is_empty() { 0 } else { usize::MAX }) {
        let reasons = sampled.remove(&(trace.streams[work.stream].process, work.correlation));
        if let Some((reasons, profile)) = reasons.zip(last.get_mut(&shape(&trace.details[work.detail]))) {
            profile.stalls = reasons;
        }
    }
    last.into_values().collect()
}

/// Most time first. With filters, the kernels that have launches in them.
pub fn counters(scope: &Scope) -> Vec<CounterRow> {
    let (trace, profiles) = (scope.trace, profiles(scope));
    let mut totals: FxHashMap<Shape, (u64, i64)> = FxHashMap::default();
    for work in scope
        .work()
        .take_while(|_| !profiles.is_empty())
        .filter(|work| trace.details[work.detail].kind == WorkKind::Kernel)
    {
        let (count, time_ns) = totals.entry(shape(&trace.details[work.detail])).or_default();
        (*count, *time_ns) = (*count + 1, time_ns.saturating_add(work.duration_ns));
    }
    let all_ns = total_ns(totals.values().map(|total| total.1));
    let row = |profile: &Profile| {
        let (count, total_ns) = totals.get(&profile.shape()).copied().or(profile.work.is_none().then_some((1, 0)))?;
        let (name, (_, sizes), causes) = (&trace.texts[profile.name], profile.shape(), profile.causes());
        let triple = |sizes: &[Option<u32>]| Some([sizes[0]?, sizes[1]?, sizes[2]?]);
        let (memory_percent, compute_percent) = (profile.memory_level(), profile.compute_level());
        let raw = profile.metrics.iter().map(|(name, value)| (name.to_string(), *value));
        Some(CounterRow {
            kernel: scope.indexes.kernel_names().short_name(name),
            name: name.to_owned(),
            grid: triple(&sizes[..3]),
            block: triple(&sizes[3..]),
            duration_ns: profile.duration_ns().map(|duration| duration as i64),
            count,
            total_ns,
            time_percent: percent(total_ns, all_ns).filter(|_| profile.work.is_some()),
            memory_percent,
            compute_percent,
            limiter: profile.limiter(),
            causes: causes.iter().map(|cause| cause.kind).collect(),
            verdict: std::iter::once(profile.verdict())
                .chain(causes.iter().map(|cause| cause.message.clone()))
                .chain(profile.why_no_cause().filter(|_| causes.is_empty()).map(str::to_owned))
                .chain(profile.tensor_core_advice().map(str::to_owned))
                .collect::<Vec<_>>()
                .join(" "),
            remedy: causes.iter().map(|cause| cause.remedy.clone()).reduce(|all, next| all + " " + &next),
            saving_ns: causes
                .first()
                .zip(profile.duration_ns())
                .map(|(cause, duration)| ((1.0 - cause.remains) * duration) as i64),
            floor_ns: profile.floor_ns().map(|floor_ns| floor_ns as i64),
            occupancy_limiter: profile.occupancy().map(|occupancy| occupancy.limiter),
            metrics: profile.figures().into_iter().chain(raw).collect(),
        })
    };
    let mut rows: Vec<_> = profiles.iter().filter_map(row).collect();
    rows.sort_by_key(|row| (-row.total_ns, -row.duration_ns.unwrap_or(0)));
    rows
}
