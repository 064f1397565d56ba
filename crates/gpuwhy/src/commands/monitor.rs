//! `gpuwhy monitor`: the GPUs' gauges and the programs under `gpuwhy watch`, live.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use gpuwhy_capture::format::keys::device as key;
use gpuwhy_capture::format::metrics::{self, Metric};
use gpuwhy_engine::column::{Column, Row as _};
use gpuwhy_engine::columns;
use gpuwhy_engine::rows::Rows;
use serde::Serialize;

use crate::input::parse_time_ns;
use crate::render::table::Screen;
use crate::render::{self, Format};
use crate::sampler::gauges::{Gauges, Gpu, Values};
use crate::watch::status::Status;

/// Show the utilization, clocks and power of this machine's NVIDIA and AMD GPUs, and the programs that `gpuwhy watch` runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuwhy monitor --once --format json")]
pub struct Args {
    /// Print one reading and end
    #[arg(long)]
    once: bool,
    /// The time between two readings, such as 2 (seconds) or 200ms
    #[arg(short = 'n', long, value_name = "TIME", default_value = "1", value_parser = parse_time_ns)]
    interval: i64,
    /// Without --once, JSON is an object a line
    #[arg(short, long, value_enum, default_value_t)]
    format: Format,
}

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// `None` is unknown.
#[derive(Clone, Default, Serialize)]
struct Row {
    device: Option<u32>,
    vendor: Option<String>,
    name: Option<String>,
    uuid: Option<String>,
    utilization_percent: Option<f64>,
    memory_used_bytes: Option<u64>,
    memory_used_percent: Option<f64>,
    memory_busy_percent: Option<f64>,
    sm_clock_mhz: Option<f64>,
    memory_clock_mhz: Option<f64>,
    power_watts: Option<f64>,
    temperature_celsius: Option<f64>,
    /// `power`, `heat`, `hardware` or `no`.
    throttled: Option<&'static str>,
    pcie_received_bytes_per_s: Option<f64>,
    pcie_sent_bytes_per_s: Option<f64>,
    nvlink_received_bytes_per_s: Option<f64>,
    nvlink_sent_bytes_per_s: Option<f64>,
}

#[derive(Serialize)]
struct Snapshot {
    /// Unix time.
    time_ns: i64,
    gpus: Vec<Row>,
    /// Over the GPUs for which each value is known.
    mean: Row,
    watched: Vec<Status>,
}

columns!(Row {
    /// Its number on this machine; null for the mean
    device: Integer "GPU",
    /// `nvidia` or `amd`
    vendor: Text,
    /// Its model
    name: Name "Name",
    /// The vendor's id for it
    uuid: Text,
    /// The share of the time in which a kernel ran
    utilization_percent: Percent "Utilization",
    /// By all processes
    memory_used_bytes: Bytes "Memory",
    /// Of its memory
    memory_used_percent: Percent "Of all",
    /// The share of the time in which memory was read or written
    memory_busy_percent: Percent "Memory busy",
    /// The SMs' clock
    sm_clock_mhz: Megahertz "MHz",
    /// The memory's clock
    memory_clock_mhz: Megahertz,
    /// What the board draws
    power_watts: Watts "W",
    /// Of the chip
    temperature_celsius: Celsius "°C",
    /// What lowers its clock
    throttled: Text "Throttled",
    /// From the host
    pcie_received_bytes_per_s: BytesPerSecond "PCIe in",
    /// To the host
    pcie_sent_bytes_per_s: BytesPerSecond "PCIe out",
    /// From other GPUs
    nvlink_received_bytes_per_s: BytesPerSecond,
    /// To other GPUs
    nvlink_sent_bytes_per_s: BytesPerSecond "NVLink out",
});

fn table(now: &Snapshot) -> String {
    let rows = Rows::copied(now.gpus.iter().chain((now.gpus.len() > 1).then_some(&now.mean)), |c| {
        let load = [c.utilization_percent, c.memory_used_bytes, c.memory_used_percent, c.memory_busy_percent];
        let state = [c.sm_clock_mhz, c.power_watts, c.temperature_celsius, c.throttled].map(Column::optional);
        let links = [c.pcie_received_bytes_per_s, c.pcie_sent_bytes_per_s, c.nvlink_sent_bytes_per_s];
        [&[c.device.null_as("")][..], &load, &state, &links.map(Column::optional), &[c.name]].concat()
    });
    render::table::table(
        rows,
        usize::MAX,
        Screen { width: render::terminal_width(std::io::stdout()), full_names: false },
    )
}

/// The mean over these GPUs' values.
fn row(readings: &[Values]) -> Row {
    let get = |wanted: Metric| {
        let known: Vec<f64> =
            readings.iter().flatten().filter(|(metric, _)| *metric == wanted).map(|(_, value)| *value).collect();
        (!known.is_empty()).then(|| (100.0 * known.iter().sum::<f64>() / known.len() as f64).round() / 100.0)
    };
    let causes = [
        (metrics::THROTTLED_BY_HEAT, "heat"),
        (metrics::THROTTLED_BY_HARDWARE, "hardware"),
        (metrics::THROTTLED_BY_POWER, "power"),
    ];
    let cause = causes.into_iter().find(|(metric, _)| get(*metric) > Some(0.0)).map_or("no", |(_, cause)| cause);
    Row {
        utilization_percent: get(metrics::UTILIZATION),
        memory_used_bytes: get(metrics::MEMORY_USED).map(|bytes| bytes as u64),
        memory_used_percent: get(metrics::MEMORY_USED_PERCENT),
        memory_busy_percent: get(metrics::MEMORY_BUSY),
        sm_clock_mhz: get(metrics::SM_CLOCK).map(f64::round),
        memory_clock_mhz: get(metrics::MEMORY_CLOCK).map(f64::round),
        power_watts: get(metrics::POWER).map(f64::round),
        temperature_celsius: get(metrics::TEMPERATURE).map(f64::round),
        throttled: get(metrics::THROTTLED_BY_POWER).map(|_| cause),
        pcie_received_bytes_per_s: get(metrics::PCIE_RECEIVED),
        pcie_sent_bytes_per_s: get(metrics::PCIE_SENT),
        nvlink_received_bytes_per_s: get(metrics::NVLINK_RECEIVED),
        nvlink_sent_bytes_per_s: get(metrics::NVLINK_SENT),
        ..Row::default()
    }
}

fn snapshot(gauges: &mut Gauges) -> Snapshot {
    let readings: Vec<Values> = gauges.read(true).into_iter().map(|reading| reading.values).collect();
    let of_gpu = |(gpu, values): (&Gpu, &Values)| {
        let [vendor, name, uuid] = [key::VENDOR, key::NAME, key::UUID].map(|key| gpu.property(key).map(str::to_owned));
        let device = gpu.property(key::MACHINE_INDEX).and_then(|index| index.parse().ok());
        Row { device, vendor, name, uuid, ..row(std::slice::from_ref(values)) }
    };
    let mean = Row { name: Some("mean of all".to_owned()), ..row(&readings) };
    let (gpus, watched) =
        (gauges.gpus().zip(&readings).map(of_gpu).collect(), Status::all().into_iter().map(|it| it.1));
    Snapshot { time_ns: gpuwhy_capture::now_ns(), gpus, mean, watched: watched.collect() }
}

pub fn run(args: &Args) -> Result<()> {
    let mut gauges = Gauges::find();
    let has_gpus = gauges.gpus().next().is_some();
    if !has_gpus {
        render::say("no GPU was found through NVIDIA's driver or amdgpu; in a container, start it with --gpus all");
    }
    let is_last = args.once || !has_gpus;
    for round in 0.. {
        let now = snapshot(&mut gauges);
        render::to_stdout(|out| match args.format {
            Format::Json if is_last => render::write_json(out, &now),
            Format::Json => Ok(writeln!(out, "{}", serde_json::to_string(&now)?)?),
            Format::Csv => {
                let mut text = Vec::new();
                render::write_csv(&mut text, &Row::columns(), now.gpus.iter().map(Row::cells))?;
                let mut lines = text.split_inclusive(|&byte| byte == b'\n').skip(usize::from(round > 0));
                Ok(lines.try_for_each(|line| out.write_all(line))?)
            }
            Format::Table => {
                let clear = if !is_last && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
                let width = render::terminal_width(std::io::stdout());
                let watched = now.watched.iter().map(|status| render::watch::status(status, width));
                let parts = Vec::from_iter(has_gpus.then(|| table(&now)).into_iter().chain(watched));
                Ok(write!(out, "{clear}{}", parts.join("\n"))?)
            }
        })?;
        if is_last {
            break;
        }
        std::thread::sleep(Duration::from_nanos(args.interval.max(0) as u64).max(SHORTEST_INTERVAL));
    }
    Ok(())
}
