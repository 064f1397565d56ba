//! Which API calls are recorded, and where their stream and event arguments lie.
//!
//! Calls are chosen by the names that the loaded CUPTI lists, so one table serves every version. Only the driver's
//! arguments are read: a runtime call makes a driver call inside itself, which says what it refers to.

use super::failed_allocations::takes_size;
use super::orders::Order;
use crate::format::{CallClass, verb_of};
use crate::inject::recorder::calls::ApiFunction;
use crate::nvidia::cupti::{Cupti, DRIVER, RUNTIME};

/// More callback ids than any version has.
const ID_LIMIT: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Record(CallClass),
    ProfilerStart,
    ProfilerStop,
    /// It does nothing, so we can make it to get a callback.
    GetVersion,
    CreateStream,
    CreateGreenStream,
    ConvertGreenContext,
    AddHostNode,
    /// The argument at this offset points at the node's type.
    AddNode(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamArgument {
    None,
    /// The call takes none, and uses the default stream.
    Implied,
    At(usize),
    /// At this offset of the launch configuration that the first argument points to.
    InConfig(usize),
}

#[derive(Debug)]
pub struct Api {
    pub function: ApiFunction,
    pub role: Role,
    pub stream: StreamArgument,
    pub order: Order,
    /// The default stream means this thread's own.
    pub per_thread_stream: bool,
    pub allocates_managed: bool,
    /// It asks for as many bytes as its second argument says.
    pub takes_size: bool,
    pub capture: Option<Capture>,
    pub is_of_graphs: bool,
}

/// What a call does to the capture of a graph on the stream that is its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    Begins,
    Ends,
}

/// By domain and callback id.
pub struct ApiTable([Vec<Option<Api>>; 2]);

impl ApiTable {
    pub fn new(cupti: &Cupti) -> Self {
        let of = |domain| (0..ID_LIMIT).map(|id| Api::named(&cupti.callback_name(domain, id)?)).collect();
        ApiTable([of(DRIVER), of(RUNTIME)])
    }

    #[inline]
    pub fn get(&self, domain: u32, id: u32) -> Option<&Api> {
        self.0.get(domain.wrapping_sub(DRIVER) as usize)?.get(id as usize)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, &Api)> {
        let ids = [DRIVER, RUNTIME].into_iter().flat_map(|domain| (0..ID_LIMIT).map(move |id| (domain, id)));
        ids.filter_map(|(domain, id)| Some((domain, id, self.get(domain, id)?)))
    }
}

impl Api {
    pub fn named(listed: &str) -> Option<Api> {
        let name = listed.split('_').next()?;
        let verb = verb_of(name)?;
        let is_v2 = listed.contains("_v2");
        let role = role(name, verb, listed.contains("_v"))?;
        let (stream, order) = match name.starts_with("cuda") {
            true => (StreamArgument::None, Order::None),
            false => (stream_argument(verb, role, is_v2), order(verb)),
        };
        let per_thread_stream = listed.contains("_ptsz") || listed.contains("_ptds");
        Some(Api {
            function: ApiFunction {
                name: name.into(),
                class: if let Role::Record(class) = role { class } else { CallClass::Other },
            },
            role,
            stream,
            order,
            per_thread_stream,
            allocates_managed: verb.ends_with("Managed"),
            is_of_graphs: verb.starts_with("Graph") || verb.contains("apture"),
            // The first form of that call has a 32-bit size.
            takes_size: takes_size(verb) && listed != "cuMemAlloc",
            capture: [("StreamBegin", Capture::Begins), ("StreamEnd", Capture::Ends)]
                .into_iter()
                .find_map(|(start, capture)| verb.starts_with(start).then_some(capture)),
        })
    }

    /// Launches are the hot path, and return at once. Everything else may keep a thread waiting.
    #[inline]
    pub fn is_launch(&self) -> bool {
        self.role == Role::Record(CallClass::Launch)
    }
}

/// Calls of no class that are recorded all the same, by how their verbs begin.
const ALSO_RECORDED: [&str; 11] = [
    // It has a row for each of its waits and writes.
    "StreamBatchMemOp",
    // These launch no kernel, but explain a thread's time.
    "DeviceReset",
    "GraphExecUpdate",
    "GraphInstantiate",
    "GraphUpload",
    "LibraryLoad",
    "MemPrefetch",
    "ModuleLoad",
    "StreamBeginCapture",
    "StreamBeginRecapture",
    "StreamEndCapture",
];

fn role(name: &str, verb: &str, is_revised: bool) -> Option<Role> {
    Some(match (verb, CallClass::of(name)) {
        ("ProfilerStart", _) => Role::ProfilerStart,
        ("ProfilerStop", _) => Role::ProfilerStop,
        ("DriverGetVersion", _) => Role::GetVersion,
        ("StreamCreate" | "StreamCreateWithPriority", _) => Role::CreateStream,
        ("GreenCtxStreamCreate", _) => Role::CreateGreenStream,
        ("CtxFromGreenCtx", _) => Role::ConvertGreenContext,
        ("GraphAddHostNode", _) => Role::AddHostNode,
        ("GraphAddNode", _) => Role::AddNode(if is_revised { 40 } else { 32 }),
        (_, CallClass::Other) if !ALSO_RECORDED.iter().any(|start| verb.starts_with(start)) => return None,
        // These launches are long deprecated, and take their arguments from earlier calls.
        (_, CallClass::Launch) if !verb.contains("Kernel") => return None,
        (_, class) => Role::Record(class),
    })
}

/// The stream's offset in CUPTI's struct of a driver call's arguments.
fn stream_argument(verb: &str, role: Role, is_v2: bool) -> StreamArgument {
    use StreamArgument::{At, Implied, InConfig};
    match verb {
        "LaunchKernel" | "LaunchCooperativeKernel" => At(40),
        "LaunchKernelEx" => InConfig(32),
        "StreamSynchronize" | "StreamQuery" | "StreamWaitEvent" | "LaunchHostFunc" | "StreamAddCallback" => At(0),
        "StreamWaitValue32" | "StreamWaitValue64" | "StreamWriteValue32" | "StreamWriteValue64" => At(0),
        "StreamBatchMemOp" => At(0),
        "SignalExternalSemaphoresAsync" | "WaitExternalSemaphoresAsync" => At(24),
        "GraphLaunch" | "EventRecord" | "EventRecordWithFlags" | "MemFreeAsync" => At(8),
        "MemAllocAsync" | "Memcpy3DWithAttributesAsync" => At(16),
        "MemcpyAsync" | "MemsetD8Async" | "MemsetD16Async" | "MemsetD32Async" | "MemAllocFromPoolAsync" => At(24),
        "MemcpyHtoDAsync" | "MemcpyDtoHAsync" | "MemcpyDtoDAsync" if is_v2 => At(24),
        "MemcpyHtoAAsync" | "MemcpyAtoHAsync" if is_v2 => At(32),
        "MemcpyWithAttributesAsync" => At(32),
        "Memcpy2DAsync" | "Memcpy3DAsync" | "Memcpy3DPeerAsync" => At(8),
        "MemcpyPeerAsync" | "MemsetD2D8Async" | "MemsetD2D16Async" | "MemsetD2D32Async" => At(40),
        "MemcpyBatchAsync" => At(if is_v2 { 56 } else { 64 }),
        "Memcpy3DBatchAsync" => At(if is_v2 { 24 } else { 32 }),
        _ if matches!(role, Role::Record(CallClass::Copy | CallClass::Memset)) && !verb.ends_with("Async") => Implied,
        _ => StreamArgument::None,
    }
}

fn order(verb: &str) -> Order {
    match verb {
        "EventRecord" | "EventRecordWithFlags" | "EventSynchronize" | "EventQuery" => Order::Event(0),
        "StreamWaitEvent" => Order::Event(8),
        "StreamWaitValue32" | "StreamWriteValue32" => Order::Value { is_wide: false },
        "StreamWaitValue64" | "StreamWriteValue64" => Order::Value { is_wide: true },
        "StreamBatchMemOp" => Order::ValueBatch,
        "SignalExternalSemaphoresAsync" | "WaitExternalSemaphoresAsync" => Order::Semaphores,
        "CtxRecordEvent" | "CtxWaitEvent" | "GreenCtxRecordEvent" | "GreenCtxWaitEvent" => Order::Context,
        _ => Order::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_classed_by_name_whatever_their_suffix() {
        let class =
            |name| Api::named(name).map(|api| (api.function.name.into_string(), api.role, api.per_thread_stream));
        let recorded = |name: &str, class, per_thread| Some((name.to_owned(), Role::Record(class), per_thread));
        assert_eq!(class("cudaLaunchKernel_ptsz_v7000"), recorded("cudaLaunchKernel", CallClass::Launch, true));
        assert_eq!(class("cuMemcpyHtoDAsync_v2"), recorded("cuMemcpyHtoDAsync", CallClass::CopyAsync, false));
        assert_eq!(class("cudaLaunchHostFunc_v10000"), recorded("cudaLaunchHostFunc", CallClass::HostFunction, false));
        assert_eq!(class("cudaFreeAsync_v11020"), recorded("cudaFreeAsync", CallClass::FreeAsync, false));
        for ignored in
            ["cudaGetDevice_v3020", "cuGraphAddMemcpyNode", "cu64MemAlloc", "__cudaLaunchKernel_v13000", "INVALID"]
        {
            assert_eq!(class(ignored), None);
        }
    }
}
