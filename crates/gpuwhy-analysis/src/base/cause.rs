//! What a moment of a run was spent on.

use serde::Serialize;
use ts_rs::TS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A kernel, a memset or a whole graph ran.
    Compute,
    Collective,
    Copy,
    /// The program's own code, where it is none of the next five.
    HostWork,
    GarbageCollection,
    Compilation,
    DataLoading,
    Checkpoint,
    InterpreterLock,
    /// Launch calls, the short gaps between them, and the GPU's delay in starting what it is given.
    LaunchOverhead,
    BlockingCall,
    AnotherStream,
    /// Its own process had no step under way, while another had.
    AnotherProcess,
    /// A function that the program put into a stream or a graph ran on the host.
    HostFunction,
    /// A graphics API bound sparse memory that the next work needed, or on its queue.
    SparseBind,
    #[default]
    Unknown,
}

impl Cause {
    pub fn label(self) -> &'static str {
        match self {
            Cause::Compute => "compute",
            Cause::Collective => "communication",
            Cause::Copy => "copies",
            Cause::HostWork => "host work",
            Cause::GarbageCollection => "garbage collection",
            Cause::Compilation => "compilation",
            Cause::DataLoading => "data loading",
            Cause::Checkpoint => "checkpoints",
            Cause::InterpreterLock => "interpreter lock",
            Cause::LaunchOverhead => "launch overhead",
            Cause::BlockingCall => "blocking calls",
            Cause::AnotherStream => "another stream",
            Cause::AnotherProcess => "another process",
            Cause::HostFunction => "host functions",
            Cause::SparseBind => "sparse binds",
            Cause::Unknown => "unknown",
        }
    }
}
