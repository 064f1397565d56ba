//! The options of `gpuwhy run`, spelt as the users of Nsight Systems type them.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use gpuwhy_capture::nvidia::locate;
use gpuwhy_capture::protocol::settings::{CaptureRange, Describe, Settings, Stacks, Tensors};

use crate::input::parse_time_ns;
use crate::launch::{sandbox, toolkit};
use crate::render;
use crate::sampler::counters;

/// Record a program, and report on it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuwhy run -- python train.py\n  gpuwhy run --delay 30 --duration 10 -o steady -- ./server\n  \
    mpirun -n 8 gpuwhy run -o rank%q{OMPI_COMM_WORLD_RANK} -- ./solver"
)]
pub struct Args {
    /// The recording's name; %p is a process id, %h the host, %q{VAR} a variable [default: after the program]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<String>,

    /// Replace a recording of that name
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        default_value = "false", action = clap::ArgAction::Set, hide_default_value = true, hide_possible_values = true)]
    pub force_overwrite: bool,

    /// What to record: cuda, nvtx, vulkan, torch (PyTorch's operators) and memory (its tensors); by themselves, the last
    /// two add to the default
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', default_value = "cuda,nvtx")]
    trace: Vec<String>,

    /// Which steps get PyTorch's operators, shapes and modules; --trace torch describes all
    #[arg(long, value_enum, default_value = "first", value_name = "WHICH")]
    describe: Described,

    /// Which of PyTorch's tensors are recorded; --trace memory records all
    #[arg(long, value_enum, default_value = "needed", value_name = "WHICH")]
    tensors: TensorsOf,

    /// Which calls get their Python and native stack
    #[arg(long, value_enum, default_value = "needed", value_name = "WHICH")]
    stacks: StacksOf,

    /// When to sample the stacks of the host's threads
    #[arg(short, long, value_enum, default_value = "gaps", value_name = "WHAT")]
    sample: Sample,

    /// Sample the GPUs' hardware counters, this many times a second [default: 10000]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, value_parser = hertz(), help_heading = METRICS)]
    gpu_metrics: Option<Option<u32>>,

    /// The same as --gpu-metrics=HZ
    #[arg(long, value_name = "HZ", value_parser = hertz(), help_heading = METRICS)]
    gpu_metrics_frequency: Option<u32>,

    /// Sample the counters of these GPUs only, by their numbers in CUDA; or all, or none
    #[arg(long, alias = "gpu-metrics-device", value_name = "LIST", value_delimiter = ',', help_heading = METRICS)]
    gpu_metrics_devices: Vec<String>,

    /// Do not read the GPUs' utilization, clocks and power
    #[arg(long, help_heading = METRICS)]
    pub no_gauges: bool,

    /// Record each node of a CUDA graph, or (cheaper) only each whole launch
    #[arg(long, value_enum, default_value = "node", value_name = "WHAT")]
    cuda_graph_trace: GraphTrace,

    /// Use this libcupti, or the one in this folder [default: the program's own]
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,

    /// The most memory that the recorder may use in each process, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = clap::value_parser!(u32).range(8..))]
    max_memory: u32,

    /// Make each launch wait for its kernel (CUDA_LAUNCH_BLOCKING=1), so that a fault names the right one
    #[arg(long)]
    pub blocking: bool,

    /// Save the recording without reading it back for a report
    #[arg(long)]
    pub no_report: bool,

    /// Start recording this long after the program starts, such as 30 (seconds) or 500ms
    #[arg(short = 'y', long, value_name = "TIME", value_parser = parse_time_ns, help_heading = WHEN)]
    pub delay: Option<i64>,

    /// Stop recording after this long; the program runs on
    #[arg(short, long, value_name = "TIME", value_parser = parse_time_ns, help_heading = WHEN)]
    duration: Option<i64>,

    /// Record only between cudaProfilerStart and cudaProfilerStop, or inside the range named by --nvtx-capture
    #[arg(short, long, value_enum, value_name = "KIND", ignore_case = true, help_heading = WHEN)]
    capture_range: Option<RangeKind>,

    /// The range for --capture-range nvtx: NAME, NAME@DOMAIN or NAME@*
    #[arg(short = 'p', long, value_name = "RANGE", help_heading = WHEN)]
    nvtx_capture: Option<String>,

    /// Record nothing until `gpuwhy start`
    #[arg(long, help_heading = WHEN)]
    pub paused: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

const WHEN: &str = "When to record";
const METRICS: &str = "GPU metrics";
const TRACED: [&str; 5] = ["cuda", "nvtx", "vulkan", "torch", "memory"];

/// What Nsight Systems can trace and gpuwhy cannot. A command line copied from there should still run.
const NOT_TRACED: &[&str] = &[
    "vulkan-annotations",
    "osrt",
    "cublas",
    "cublas-verbose",
    "cudnn",
    "cusparse",
    "cusolver",
    "cudla",
    "mpi",
    "ucx",
    "nccl",
    "openmp",
    "openacc",
    "opengl",
    "python-gil",
    "syscall",
    "cusparse-verbose",
    "cusolver-verbose",
    "cudla-verbose",
    "opengl-annotations",
    "nvvideo",
    "oshmem",
    "gds",
    "s3",
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Described {
    /// The first few of each kind, whose description is carried to the others
    First,
    None,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TensorsOf {
    /// The large ones, and all while the memory in use grows
    Needed,
    None,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StacksOf {
    /// Calls that block, copy or allocate, and a sample of the launches
    Needed,
    /// Every launch too
    All,
    None,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sample {
    /// While they make no GPU call, so that findings name what the GPU waited for
    Gaps,
    /// All the time, for `stats cpu`
    #[value(alias = "process-tree")]
    Cpu,
    None,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum GraphTrace {
    Node,
    Graph,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum RangeKind {
    None,
    #[value(name = "cudaProfilerApi")]
    CudaProfilerApi,
    Nvtx,
}

fn hertz() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(10..=200_000)
}

impl Args {
    /// How often to sample the counters, and those of which GPUs: all, if none is named.
    pub fn counters(&self) -> Result<Option<(u32, Vec<u32>)>> {
        let named: Vec<&str> = self.gpu_metrics_devices.iter().map(String::as_str).collect();
        let number = |name: &&str| {
            name.parse().with_context(|| format!("--gpu-metrics-devices takes numbers, all or none, and not {name:?}"))
        };
        let devices = match named[..] {
            ["none"] => return Ok(None),
            [] if self.gpu_metrics.is_none() && self.gpu_metrics_frequency.is_none() => return Ok(None),
            ["all" | "cuda-visible"] => Vec::new(),
            _ => named.iter().map(number).collect::<Result<_>>()?,
        };
        Ok(Some((self.gpu_metrics.flatten().or(self.gpu_metrics_frequency).unwrap_or(counters::DEFAULT_HZ), devices)))
    }

    /// All but the folder and the start time, which are settled once these have been checked.
    pub fn settings(&self) -> Result<Settings> {
        let [cuda, nvtx, vulkan, torch, memory] = self.traced()?;
        Ok(Settings {
            packages: toolkit::environment_packages(),
            folder: PathBuf::new(),
            cupti: self.cupti.as_deref().map(resolve_cupti).transpose()?,
            cuda,
            nvtx,
            describe: match self.describe {
                _ if torch => Describe::All,
                Described::First if cuda => Describe::First,
                _ => Describe::None,
            },
            tensors: match self.tensors {
                _ if memory => Tensors::All,
                TensorsOf::Needed if cuda => Tensors::Needed,
                _ => Tensors::None,
            },
            vulkan,
            stacks: match self.stacks {
                StacksOf::Needed => Stacks::Needed,
                StacksOf::All => Stacks::All,
                StacksOf::None => Stacks::None,
            },
            sample_cpu: self.sample == Sample::Cpu,
            sample_gaps: self.sample != Sample::None && !matches!(self.stacks, StacksOf::None),
            is_perf_fatal: self.sample != Sample::None && sandbox::is_perf_fatal(),
            whole_graphs: self.cuda_graph_trace == GraphTrace::Graph,
            capture_range: match (self.capture_range, &self.nvtx_capture) {
                (None | Some(RangeKind::Nvtx), Some(name)) => CaptureRange::Nvtx(name.clone()),
                (Some(RangeKind::Nvtx), None) => {
                    bail!("--capture-range nvtx needs the range's name: add --nvtx-capture NAME")
                }
                (Some(_), Some(_)) => bail!("--nvtx-capture goes with --capture-range nvtx"),
                (Some(RangeKind::CudaProfilerApi), None) => CaptureRange::ProfilerApi,
                (None | Some(RangeKind::None), None) => CaptureRange::None,
            },
            not_before_ns: 0,
            // 0 means no limit.
            duration_ns: self.duration.filter(|&duration| duration > 0),
            kernels: None,
            check: None,
            memory_bytes: (self.max_memory as usize) << 20,
        })
    }

    fn traced(&self) -> Result<[bool; 5]> {
        let others: Vec<&str> = self.trace.iter().map(String::as_str).filter(|name| !TRACED.contains(name)).collect();
        if let Some(unknown) = others.iter().find(|name| !NOT_TRACED.contains(name)) {
            bail!("--trace {unknown} is unknown; the choices are cuda, nvtx, torch, memory and vulkan");
        } else if others.len() == self.trace.len() {
            bail!("--trace needs cuda, nvtx, torch, memory or vulkan: gpuwhy does not trace {}", others.join(", "));
        } else if !others.is_empty() {
            render::say(format_args!("--trace {} is not supported, and is left out", others.join(",")));
        }
        match TRACED.map(|name| self.trace.iter().any(|traced| traced == name)) {
            // Operators or tensors alone would say nothing about the GPU.
            [false, false, false, torch, memory] => Ok([true, true, false, torch, memory]),
            chosen => Ok(chosen),
        }
    }
}

pub fn resolve_cupti(path: &std::path::Path) -> Result<PathBuf> {
    let file = if path.is_dir() { locate::cupti_in(path).next() } else { path.is_file().then(|| path.to_owned()) };
    let advice = "name a libcupti.so.12 or libcupti.so.13, or its folder";
    Ok(std::path::absolute(
        file.with_context(|| format!("--cupti: there is no CUPTI at {}; {advice}", path.display()))?,
    )?)
}
