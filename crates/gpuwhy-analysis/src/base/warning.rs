//! Something that makes an answer less complete or less certain than it looks.

use std::fmt;

use gpuwhy_trace::Diagnostic;
use serde::{Serialize, Serializer};
use ts_rs::TS;

/// Code decides by the kind. The message is for people, and is all that a JSON list of `warnings` holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, TS)]
#[ts(type = "string")]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    NoGpuWork,
    TimesLost,
    UnfinishedWork,
    WholeGraphs,
    LaunchesWithoutRecord,
    /// The report contradicted itself.
    DiagnosisWithheld,
    /// A recording of `gpuwhy check` was asked for times.
    CheckHasNoTimes,
    /// `gpuwhy kernel` held the program up.
    ProfilingIncluded,
    ReplayLimit,
    SharedGpu,
    OverlappingKernels,
    UncheckedRaces,
    MoreRaces,
    NoSteps,
    UntiedCollectives,
    UnmatchedCollectives,
    MissingRanks,
    DuplicateRank,
    ClocksDiffer,
    DifferentGpus,
    StartUpDiffers,
    StepsDiffer,
    WarmUpDiffers,
    MemoryGrows,
    /// The program went on after them.
    AllocationsFailed,
    /// A recorder or an importer lost or repaired something. Their kinds are stored in files, so the set is open.
    #[serde(untagged)]
    Diagnostic(String),
}

impl WarningKind {
    pub fn with(self, message: impl Into<String>) -> Warning {
        Warning { kind: self, message: message.into() }
    }
}

impl Warning {
    /// Names the run that it is about, where an answer has several.
    pub fn in_run(&self, run: impl fmt::Display) -> Warning {
        self.kind.clone().with(format!("{run}: {}", self.message))
    }
}

impl From<&Diagnostic> for Warning {
    fn from(found: &Diagnostic) -> Self {
        WarningKind::Diagnostic(found.kind.clone()).with(&found.message)
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.message)
    }
}
