//! What `gpuwhy check` tells the injected library, beyond the settings of any run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::kernel_settings::KernelFilter;
use super::path_bytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tool {
    #[default]
    Memcheck,
    Initcheck,
    Racecheck,
    Synccheck,
    Streamcheck,
    Nancheck,
}

impl Tool {
    pub const NAMES: [&str; 6] = ["memcheck", "initcheck", "racecheck", "synccheck", "streamcheck", "nancheck"];

    pub fn named(name: &str) -> Option<Tool> {
        use Tool::*;
        [Memcheck, Initcheck, Racecheck, Synccheck, Streamcheck, Nancheck].into_iter().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Its shadows are shared by all streams, so it waits for each kernel to end.
    pub fn has_shadows(self) -> bool {
        matches!(self, Tool::Initcheck | Tool::Streamcheck)
    }

    pub fn follows_threads(self) -> bool {
        matches!(self, Tool::Racecheck | Tool::Synccheck)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSettings {
    pub tool: Tool,
    pub finds_leaks: bool,
    /// Bytes to add to each buffer.
    pub padding: u64,
    #[serde(with = "path_bytes")]
    pub library: PathBuf,
    #[serde(with = "path_bytes")]
    pub ptxas: PathBuf,
    /// Where assembled patches are kept from run to run.
    #[serde(with = "path_bytes")]
    pub cache: PathBuf,
    pub filter: KernelFilter,
}
