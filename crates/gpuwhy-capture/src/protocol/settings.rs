//! What `gpuwhy run` tells the injected library. It travels in the environment, which children inherit.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::check_settings::CheckSettings;
use super::kernel_settings::KernelSettings;
use super::path_bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CaptureRange {
    #[default]
    None,
    /// Between `cudaProfilerStart` and `cudaProfilerStop`.
    ProfilerApi,
    /// Inside the NVTX range `NAME` (in the default domain), `NAME@DOMAIN` or `NAME@*`.
    Nvtx(String),
    /// Inside the Python package's `record`, in a process that loads the library by itself.
    Package,
    /// In the [windows](super::watch) that `gpuwhy watch` asks for.
    Watch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stacks {
    None,
    /// Those of calls that block, copy or allocate, and a sample of the launches.
    #[default]
    Needed,
    All,
}

/// Which of PyTorch's operators are recorded, with their shapes and modules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Describe {
    #[default]
    None,
    /// Those of the first few steps that launch each kernel.
    First,
    All,
}

/// Which of the tensors of PyTorch's allocator are recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tensors {
    #[default]
    None,
    /// The large ones, and all while the memory in use grows.
    Needed,
    All,
}

impl Stacks {
    pub fn as_str(self) -> &'static str {
        ["none", "needed", "all"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Where part files go. It is absolute, since programs change directory.
    #[serde(with = "path_bytes")]
    pub folder: PathBuf,
    #[serde(with = "path_bytes::optional")]
    pub cupti: Option<PathBuf>,
    /// Folders of Python packages in which to look for CUPTI, after the program's own.
    #[serde(with = "path_bytes::list")]
    pub packages: Vec<PathBuf>,
    pub cuda: bool,
    pub nvtx: bool,
    pub describe: Describe,
    pub tensors: Tensors,
    pub vulkan: bool,
    pub whole_graphs: bool,
    pub stacks: Stacks,
    /// Samples of the host's threads: all the time, and while they make no GPU call.
    pub sample_cpu: bool,
    pub sample_gaps: bool,
    /// A sandbox kills the process that asks the kernel for native samples.
    pub is_perf_fatal: bool,
    pub capture_range: CaptureRange,
    /// Unix time before which nothing is recorded.
    pub not_before_ns: i64,
    /// How long recording lasts each time it starts.
    pub duration_ns: Option<i64>,
    pub memory_bytes: usize,
    pub kernels: Option<KernelSettings>,
    pub check: Option<CheckSettings>,
}

/// It holds the settings as JSON.
const VARIABLE: &str = "GPUWHY_RUN_SETTINGS";

impl Settings {
    #[inline]
    pub fn is_watch(&self) -> bool {
        matches!(self.capture_range, CaptureRange::Watch)
    }

    /// Whether the folder is a [spool](super::spool).
    pub fn is_spooled(&self) -> bool {
        matches!(self.capture_range, CaptureRange::Package | CaptureRange::Watch)
    }

    pub fn to_env(&self) -> [(&'static str, String); 1] {
        [(VARIABLE, self.to_json())]
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("settings are plain data")
    }

    /// `None` outside `gpuwhy run`.
    pub fn from_env(variable: impl Fn(&str) -> Option<OsString>) -> Option<Settings> {
        serde_json::from_str(variable(VARIABLE)?.to_str()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::protocol::check_settings::Tool;
    use crate::protocol::kernel_settings::KernelFilter;

    #[test]
    fn settings_survive_the_environment() {
        let filter = KernelFilter { name: Some("regex:a,b".into()), range: None, launches: Some((0, u64::MAX)) };
        let not_utf8 = PathBuf::from(OsString::from_vec(b"/a folder,with\n/caf\xe9".into()));
        let settings = Settings {
            folder: not_utf8.clone(),
            cupti: Some(not_utf8.join("libcupti.so.12")),
            packages: vec![not_utf8.join("site-packages"), "/c:d".into()],
            nvtx: true,
            stacks: Stacks::All,
            sample_cpu: true,
            kernels: Some(KernelSettings {
                metrics: vec!["a.sum".into(), "b".into()],
                filter: filter.clone(),
                ..KernelSettings::default()
            }),
            check: Some(CheckSettings {
                tool: Tool::Synccheck,
                padding: 32,
                ptxas: not_utf8,
                filter,
                ..CheckSettings::default()
            }),
            capture_range: CaptureRange::Nvtx("nvtx:step, 1@*".into()),
            not_before_ns: 1_700_000_000_000_000_001,
            duration_ns: Some(0),
            memory_bytes: 64 << 20,
            ..Settings::default()
        };
        for settings in [settings, Settings::default()] {
            let env = settings.to_env();
            let variable = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
            assert_eq!(Settings::from_env(variable), Some(settings));
        }
        assert_eq!(Settings::from_env(|_| None), None);
    }
}
