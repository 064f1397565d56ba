//! Watches the GPUs from outside the program: their gauges in one child process, and their counters in another.

pub mod amdgpu;
pub mod bystanders;
pub mod counters;
mod decoder;
mod evaluator;
pub mod gauges;
mod metric_set;
mod nvml;

use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuwhy_capture::format::metrics::Metric;
use gpuwhy_capture::format::{BatchBuilder, SampleRow, keys};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::control::Order;
use gpuwhy_capture::protocol::gate::Gate;
use gpuwhy_capture::protocol::part::{self, PartFile};
use gpuwhy_capture::protocol::settings::{CaptureRange, Settings};

use crate::isolated::{Died, Isolated, Unless};
use gauges::Gauges;

const GAUGE_INTERVAL: Duration = Duration::from_millis(100);
const WATCHED_GAUGE_INTERVAL: Duration = Duration::from_millis(250);
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// A driver that hangs must not keep the run from ending.
const PATIENCE: Duration = Duration::from_secs(2);

/// A capture range opens in one of the program's processes, where no sampler sees it.
fn is_recording(settings: &Settings) -> bool {
    let duration_ns = settings.duration_ns.filter(|_| settings.capture_range == CaptureRange::None);
    let by_time = Settings { not_before_ns: settings.not_before_ns, duration_ns, ..Settings::default() };
    Gate::new(&by_time, Order::read(&settings.folder)).is_open(now_ns())
}

/// A sampler's part file.
struct Output {
    rows: BatchBuilder,
    part: PartFile,
    written: Instant,
}

impl Output {
    fn new(settings: &Settings) -> Output {
        let mut rows = BatchBuilder::default();
        rows.property(None, keys::PRODUCER, keys::GPUWHY);
        rows.property(None, keys::LAUNCHER, keys::SAMPLER);
        part::host_name().iter().for_each(|host| rows.property(None, keys::HOST, host));
        Output { rows, part: PartFile::of(settings), written: Instant::now() }
    }

    fn sample(&mut self, device: u32, metric: Metric, (time_ns, duration_ns): (i64, i64), value: f64) {
        let (device, unit, metric) = (Some(device), self.rows.text(metric.unit), self.rows.text(metric.name));
        self.rows.batch.samples.push(SampleRow {
            time_ns,
            duration_ns,
            device,
            metric,
            unit,
            value,
            ..SampleRow::default()
        });
    }

    /// Fails once the disk is full, which the program's own recorder reports.
    fn write(&mut self, is_urgent: bool) -> std::io::Result<()> {
        if !self.rows.is_empty() && (is_urgent || self.rows.is_full() || self.written.elapsed() >= WRITE_INTERVAL) {
            self.written = Instant::now();
            self.part.append(&self.rows.take())?;
        }
        Ok(())
    }
}

/// The process that reads the gauges while a run lasts.
pub struct GaugeChild {
    stop: UnixStream,
    child: Isolated<()>,
}

impl GaugeChild {
    pub fn start(settings: &Settings, program: u32, wants_gauges: bool) -> Result<GaugeChild> {
        let (stop, stopped) = UnixStream::pair()?;
        let child = Isolated::start(|| {
            // A full disk is reported by the program's own recorder.
            let _ = watch(settings, program, wants_gauges, &stopped);
            Ok(())
        })?;
        Ok(GaugeChild { stop, child })
    }

    pub fn finish(self) -> Result<()> {
        self.stop.shutdown(Shutdown::Both)?;
        // A driver that is slow to start has merely had no time to give samples.
        let finished = self.child.finish(Unless::LongerThan(PATIENCE));
        finished.or_else(|error| if matches!(error.downcast_ref(), Some(Died::Hung)) { Ok(()) } else { Err(error) })
    }
}

fn watch(settings: &Settings, program: u32, wants_gauges: bool, mut stopped: &UnixStream) -> std::io::Result<()> {
    let mut gauges = if wants_gauges { Gauges::find() } else { Gauges::default() };
    let (mut output, mut bystanders) = (Output::new(settings), bystanders::Bystanders::default());
    for (device, gpu) in (0..).zip(gauges.gpus()) {
        gpu.properties.iter().for_each(|(key, value)| output.rows.property(Some(device), key, value));
    }
    let has_gpus = gauges.gpus().next().is_some();
    loop {
        let started = Instant::now();
        if has_gpus && is_recording(settings) {
            for (device, reading) in (0..).zip(gauges.read(false)) {
                reading
                    .values
                    .into_iter()
                    .for_each(|(metric, value)| output.sample(device, metric, (reading.time_ns, 0), value));
            }
            // A program that is watched outlasts a full disk.
            output.write(false).or_else(|error| if settings.is_watch() { Ok(()) } else { Err(error) })?;
        }
        let interval = if settings.is_watch() { WATCHED_GAUGE_INTERVAL } else { GAUGE_INTERVAL };
        if !settings.is_watch() {
            bystanders.look(program);
        }
        stopped.set_read_timeout(Some(interval.saturating_sub(started.elapsed()).max(Duration::from_millis(1))))?;
        if stopped.read(&mut [0]).is_ok() {
            bystanders.write(Path::new(&settings.folder))?;
            return if has_gpus { output.write(true) } else { Ok(()) };
        }
    }
}
