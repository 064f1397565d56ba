//! Totals, and how much of the time a GPU was busy.

use gpuwhy_trace::format::{Detail, WorkKind, keys};
use gpuwhy_trace::{Device, Id, Work};
use serde::Serialize;
use ts_rs::TS;

use crate::base::durations::percent;
use crate::base::intervals::Intervals;
use crate::base::warning::Warning;
use crate::index::scope::Scope;
use crate::stats::trust::{self, Trust};

#[derive(Debug, Default, Serialize, TS)]
pub struct Summary {
    pub kernels: Total,
    pub copies: ByteTotal,
    pub memsets: ByteTotal,
    /// Graph launches that were traced whole.
    pub graphs: Total,
    /// GPUs with work.
    pub devices: usize,
    /// With several GPUs, busy means that any of them is.
    #[serde(flatten)]
    pub time: BusyTime,
    pub gpus: Vec<Gpu>,
    pub processes: Vec<ProcessRow>,
    pub trust: Trust,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, TS)]
pub struct Total {
    pub count: u64,
    pub total_ns: i64,
}

impl Total {
    fn add(&mut self, work: &Work) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(work.duration_ns);
    }
}

#[derive(Clone, Copy, Debug, Serialize, TS)]
pub struct ByteTotal {
    #[serde(flatten)]
    pub total: Total,
    /// Unknown if any one size is.
    pub bytes: Option<u64>,
}

impl Default for ByteTotal {
    fn default() -> Self {
        ByteTotal { total: Total::default(), bytes: Some(0) }
    }
}

impl ByteTotal {
    pub fn add(&mut self, work: &Work, detail: &Detail) {
        self.total.add(work);
        self.total.count += detail.operations() - 1;
        self.bytes = self.bytes.zip(detail.bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
    }
}

/// From the first work's start to the last one's end.
#[derive(Clone, Copy, Debug, Default, Serialize, TS)]
pub struct BusyTime {
    pub span_ns: i64,
    pub busy_ns: i64,
    pub idle_ns: i64,
    pub busy_percent: Option<f64>,
    #[serde(skip)]
    busy_from_ns: Option<i64>,
    #[serde(skip)]
    busy_until_ns: Option<i64>,
}

impl BusyTime {
    fn add(&mut self, start_ns: i64, end_ns: i64, idle_windows: &Intervals) {
        let until_ns = self.busy_until_ns.unwrap_or_else(|| *self.busy_from_ns.insert(start_ns));
        if start_ns > until_ns {
            self.idle_ns += idle_windows.overlap_ns(until_ns, start_ns);
        }
        self.busy_ns += (end_ns - start_ns.max(until_ns)).max(0);
        self.busy_until_ns = Some(until_ns.max(end_ns));
    }

    fn add_later(&mut self, later: BusyTime, idle_windows: &Intervals) {
        later.busy_from_ns.inspect(|&from_ns| self.add(from_ns, from_ns, idle_windows));
        (self.busy_ns, self.idle_ns) = (self.busy_ns + later.busy_ns, self.idle_ns + later.idle_ns);
        *self = BusyTime { busy_until_ns: self.busy_until_ns.max(later.busy_until_ns), ..self.finished() };
    }

    fn finished(self) -> Self {
        let span_ns = self.busy_ns + self.idle_ns;
        BusyTime { span_ns, busy_percent: percent(self.busy_ns, span_ns), ..self }
    }
}

#[derive(Debug, Serialize, TS)]
pub struct Gpu {
    /// Its number in the first process that used it.
    pub device: u32,
    pub ranks: Vec<u32>,
    pub name: Option<String>,
    #[serde(flatten)]
    pub time: BusyTime,
    pub properties: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Serialize, TS)]
pub struct ProcessRow {
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub kernels: u64,
    pub properties: std::collections::BTreeMap<String, String>,
}

pub fn summary(scope: &Scope) -> Summary {
    let (mut all, idle_windows) = (None::<Summary>, scope.idle_windows());
    scope.each_piece(|piece| match &mut all {
        Some(all) => all.add_later(totals(piece), &idle_windows),
        None => all = Some(totals(piece)),
    });
    let all = all.unwrap_or_default();
    Summary { warnings: trust::warnings(scope, &all.trust), ..all }
}

/// Without the warnings.
pub(crate) fn totals(scope: &Scope) -> Summary {
    let trace = scope.trace;
    let (idle_windows, (from_ns, to_ns)) = (scope.idle_windows(), scope.bounds_ns());
    let (from_ns, to_ns) = (from_ns.max(scope.share.start), to_ns.min(scope.share.end));
    let mut summary = Summary::default();
    let mut by_device = vec![BusyTime::default(); trace.devices.len()];
    let mut kernels_by_process = vec![0; trace.processes.len()];
    for work in scope.work() {
        let (detail, stream) = (&trace.details[work.detail], &trace.streams[work.stream]);
        let (start_ns, end_ns) = (work.start_ns.max(from_ns), work.end_ns().min(to_ns));
        let is_own = scope.share.contains(&work.start_ns);
        for time in [&mut summary.time, &mut by_device[stream.device.index()]] {
            if is_own || start_ns < end_ns {
                time.add(start_ns, end_ns, &idle_windows);
            }
        }
        match detail.kind {
            _ if !is_own => continue,
            WorkKind::Kernel => summary.kernels.add(work),
            WorkKind::Copy => summary.copies.add(work, detail),
            WorkKind::Memset => summary.memsets.add(work, detail),
            WorkKind::Graph => summary.graphs.add(work),
            WorkKind::Unknown => {}
        }
        kernels_by_process[stream.process.index()] += u64::from(detail.kind == WorkKind::Kernel);
    }
    summary.time = summary.time.finished();
    let used = by_device.into_iter().enumerate().filter(|(_, time)| time.busy_until_ns.is_some());
    summary.gpus = used.map(|(index, time)| gpu(scope, Id::new(index), time.finished())).collect();
    summary.gpus.sort_by_key(|gpu| (gpu.ranks.first().copied(), gpu.device));
    summary.devices = summary.gpus.len();

    let processes = trace.processes.with_ids().filter(|(id, process)| scope.has_process(*id) && !process.is_launcher());
    summary.processes = processes
        .map(|(id, process)| ProcessRow {
            pid: process.pid,
            rank: process.rank,
            kernels: kernels_by_process[id.index()],
            properties: process.properties.clone(),
        })
        .collect();
    summary.processes.sort_by_key(|process| (process.rank, process.pid));
    summary.trust = trust::trust(scope);

    summary
}

impl Summary {
    /// Adds the totals of the next piece of a run of one process. What that piece lacks is what the run lacks.
    pub(crate) fn add_later(&mut self, later: Summary, idle_windows: &Intervals) {
        let Summary { kernels, copies, memsets, graphs, time, gpus, mut processes, trust, .. } = later;
        let totals = [&mut self.kernels, &mut self.copies.total, &mut self.memsets.total, &mut self.graphs];
        for (total, more) in totals.into_iter().zip([kernels, copies.total, memsets.total, graphs]) {
            *total = Total { count: total.count + more.count, total_ns: total.total_ns.saturating_add(more.total_ns) };
        }
        for (sum, more) in [(&mut self.copies.bytes, copies.bytes), (&mut self.memsets.bytes, memsets.bytes)] {
            *sum = sum.zip(more).map(|(sum, more)| sum.saturating_add(more));
        }
        self.time.add_later(time, idle_windows);
        for gpu in gpus {
            match self.gpus.iter_mut().find(|known| known.device == gpu.device) {
                Some(known) => known.time.add_later(gpu.time, idle_windows),
                None => self.gpus.push(gpu),
            }
        }
        self.gpus.sort_by_key(|gpu| gpu.device);
        processes.iter_mut().zip(&self.processes).for_each(|(process, earlier)| process.kernels += earlier.kernels);
        (self.devices, self.processes, self.trust) = (self.gpus.len(), processes, trust);
    }
}

fn gpu(scope: &Scope, id: Id<Device>, time: BusyTime) -> Gpu {
    let trace = scope.trace;
    let streams =
        || trace.streams.with_ids().filter(|(stream_id, stream)| stream.device == id && scope.has_stream(*stream_id));
    let mut ranks: Vec<u32> = streams().filter_map(|(_, stream)| trace.processes[stream.process].rank).collect();
    ranks.sort_unstable();
    ranks.dedup();
    Gpu {
        device: streams().next().map_or(0, |(_, stream)| stream.device_number),
        ranks,
        name: trace.devices[id].property(keys::device::NAME).map(str::to_owned),
        time,
        properties: trace.devices[id].properties.clone(),
    }
}
