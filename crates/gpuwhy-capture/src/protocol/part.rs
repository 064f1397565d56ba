//! A process's own file in a run's folder, and what it says there about itself.

use std::fs::{self, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::settings::Settings;
use super::spool;
use crate::format::{Batch, BatchBuilder, FrameWriter, keys};

pub const EXTENSION: &str = "part";
/// A second copy of a process's stack frames, so that the launcher can look up their symbols without reading all.
pub const STACKS_EXTENSION: &str = "stacks";

/// In order of precedence: `torchrun` under `srun` has both kinds, and its own rank is the finer one.
const RANK_VARIABLES: [(&str, &str); 6] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// The only other variables that a recording holds: environments are full of secrets.
const STORED_VARIABLES: [&str; 10] = [
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "LOCAL_RANK",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "OMP_NUM_THREADS",
    keys::ALLOCATOR_SETTINGS,
    "SLURM_JOB_ID",
];

pub struct PartFile {
    path: PathBuf,
    frames: FrameWriter,
    /// How many frames it has put into a spool, where it writes to one.
    spooled: Option<u64>,
}

impl PartFile {
    pub fn new(folder: &Path) -> Self {
        Self::with_extension(folder, EXTENSION)
    }

    pub fn with_extension(folder: &Path, extension: &str) -> Self {
        // A process id alone repeats across hosts, and across `exec`.
        let pid = std::process::id();
        let source = RandomState::new().hash_one((pid, crate::now_ns()));
        let path = folder.join(format!("{pid}-{source:016x}.{extension}"));
        PartFile { path, frames: FrameWriter::new(source), spooled: None }
    }

    /// That of a recorder or a sampler.
    pub fn of(settings: &Settings) -> Self {
        PartFile { spooled: settings.is_spooled().then_some(0), ..Self::new(&settings.folder) }
    }

    /// Appends a whole frame or nothing. The file is opened each time: a program may close every descriptor and
    /// reuse the number for a file of its own.
    pub fn append(&mut self, batch: &Batch) -> io::Result<()> {
        if let Some((number, (folder, source))) =
            self.spooled.as_mut().zip(self.path.parent().zip(self.path.file_stem()))
        {
            return spool::put(folder, &source.to_string_lossy(), *number, &self.frames.encode(batch))
                .map(|()| *number += 1);
        }
        let mut file = OpenOptions::new().append(true).create(true).open(&self.path)?;
        let length = file.metadata()?.len();
        file.write_all(&self.frames.encode(batch)).inspect_err(|_| drop(file.set_len(length)))
    }
}

/// Where `gpuwhy kernel` and `check` keep a module until the run has ended.
pub fn cubin_path(folder: &Path, checksum: u64) -> PathBuf {
    folder.join(format!("module{checksum:016x}.cubin"))
}

pub fn host_name() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim_end().to_owned())
}

/// The rank and the world's size, from an environment.
pub fn rank(variable: impl Fn(&str) -> Option<String>) -> Option<(String, Option<String>)> {
    let number = |name: &str| variable(name).filter(|value| value.parse::<u32>().is_ok());
    RANK_VARIABLES.iter().find_map(|(rank, size)| Some((number(rank)?, number(size))))
}

/// Adds the calling process's identity and rank.
pub fn describe_process(rows: &mut BatchBuilder) {
    let variable = |name: &str| std::env::var(name).ok();
    let (rank, world_size) = rank(variable).unzip();
    let facts = [
        (keys::PRODUCER, Some(keys::GPUWHY.to_owned())),
        (keys::PRODUCER_VERSION, Some(env!("CARGO_PKG_VERSION").to_owned())),
        (keys::PID, Some(std::process::id().to_string())),
        (keys::HOST, host_name()),
        (keys::RANK, rank),
        (keys::WORLD_SIZE, world_size.flatten()),
    ];
    for (key, value) in facts.into_iter().chain(STORED_VARIABLES.map(|name| (name, variable(name)))) {
        if let Some(value) = value {
            rows.property(None, key, &value);
        }
    }
}
