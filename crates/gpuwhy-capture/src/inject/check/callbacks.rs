//! Turns the Sanitizer API's callbacks into events and launches.

use std::cell::Cell;
use std::ffi::c_void;

use super::memory::{About, Event, Memory, Rows, Transfer};
use super::model::order::Stream;
use super::{CHECKER, Checker, arguments, calls, host_races, tensors};
use crate::inject::{guard, lock};
use crate::nvidia::sanitizer::*;

const ENTER: u32 = 0;

// The stream of the graph whose nodes are being launched; `None` while one is only uploaded.
thread_local!(static GRAPH_STREAM: Cell<Option<Stream>> = const { Cell::new(None) });

pub unsafe extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const u8) {
    let Some(checker) = CHECKER.get() else { return };
    // SAFETY: the API passes the struct of that domain and id.
    let handle = || guard((), || unsafe { checker.dispatch(domain, id, data) });
    if !checker.recorder.is_stopped() {
        calls::as_checker(handle);
    }
    if checker.recorder.is_stopped() {
        calls::let_go();
        host_races::stop_watching();
    }
}

impl Checker {
    /// # Safety
    /// `data` is what the API passes for this domain and id.
    unsafe fn dispatch(&'static self, domain: u32, id: u32, data: *const u8) {
        // SAFETY: as the caller promises.
        let event = unsafe {
            match (domain, id) {
                (DRIVER | RUNTIME, _) if CallData::at(data).site() == ENTER => {
                    return self.call_begins(CallData::at(data), domain == DRIVER);
                }
                (DRIVER | RUNTIME, _) => return self.call_ends(CallData::at(data), domain == DRIVER),
                (RESOURCE, MODULE_LOADED) => return self.module_loaded(ModuleData::at(data)),
                (RESOURCE, MODULE_ENDS) => return self.modules.forget(ModuleData::at(data).module()),
                (RESOURCE, CONTEXT_ENDS) => return self.context_ends(ContextData::at(data).context()),
                (RESOURCE, DEVICE_ALLOCATED..=FREED_IN_STREAM) => self.memory_event(id, MemoryData::at(data)),
                (EXTERNAL_MEMORY, EXTERNAL_MAPPED) => {
                    let data = ExternalData::at(data);
                    let about = About { memory: Memory::Foreign, context: data.context(), ..About::default() };
                    Some(Event::Allocated(data.address(), data.bytes(), about, None))
                }
                (LAUNCH, LAUNCH_BEGINS) => {
                    let data = LaunchData::at(data);
                    let stream = self.stream(data.context(), data.stream());
                    return self.with_state(|state| self.launch_begins(state, data, stream, false));
                }
                (GRAPHS, GRAPH_BEGINS) => {
                    let data = GraphData::at(data);
                    GRAPH_STREAM.set((data.is_upload() == 0).then(|| self.stream(data.context(), data.stream())));
                    GRAPH_STREAM.get().map(|_| Event::GraphLaunched)
                }
                (GRAPHS, NODE_BEGINS) => GRAPH_STREAM.get().and_then(|stream| self.node_event(data, stream)),
                (COPY, COPY_BEGINS | BATCH_COPY_BEGINS) => Some(self.copy_event(CopyData::at(data), None)),
                (MEMSET, MEMSET_BEGINS) => Some(self.memset_event(MemsetData::at(data), None)),
                (MEMORY_OPERATION, VALUE_WRITTEN | VALUE_REDUCED) => {
                    let data = OperationData::at(data);
                    let to = Rows::whole(data.address(), 4 << data.is_wide().min(1));
                    let stream = self.stream(data.context(), data.stream());
                    let is_atomic = id == VALUE_REDUCED;
                    Some(Event::Transfer(Transfer { is_atomic, ..Transfer::new("A memory operation", stream, to) }))
                }
                (SYNCHRONIZE, STREAM_SYNCHRONIZED) => {
                    let data = SynchronizeData::at(data);
                    Some(Event::StreamDone(self.stream(data.context(), data.stream())))
                }
                (SYNCHRONIZE, CONTEXT_SYNCHRONIZED) => Some(Event::ContextDone(SynchronizeData::at(data).context())),
                (EVENTS, EVENT_SYNCHRONIZED) => Some(Event::Reached(EventData::at(data).event())),
                (EVENTS, EVENT_RECORDED | EVENT_AWAITED) => {
                    let (event, context) = (EventData::at(data).event(), EventData::at(data).context());
                    let stream = self.stream(context, event_stream(data, || self.api.stream_handle(context, 0)));
                    Some(if id == EVENT_RECORDED {
                        Event::Recorded(event, stream)
                    } else {
                        Event::Awaited(event, stream)
                    })
                }
                // A later version adds ids to a domain, each with a struct of its own.
                _ => None,
            }
        };
        lock(&self.events).extend(event);
    }

    /// # Safety
    /// `data` is a graph node's.
    unsafe fn node_event(&'static self, data: *const u8, stream: Stream) -> Option<Event> {
        // SAFETY: the node's kind says what its details are.
        unsafe {
            let (node, details) = (NodeData::at(data), data.add(NODE_DETAILS));
            match node.kind() {
                KERNEL_NODE => {
                    self.with_state(|state| self.launch_begins(state, LaunchData::at(details), stream, true))
                }
                COPY_NODE => return Some(self.copy_event(CopyData::at(details), Some(stream))),
                MEMSET_NODE => return Some(self.memset_event(MemsetData::at(details), Some(stream))),
                FREE_NODE => return Some(Event::FreedByGraph(node.freed_address())),
                ALLOCATION_NODE => {
                    let (data, stack) = (MemoryData::at(details), calls::current().1);
                    let (context, padding) = (stream.context, self.padding_in_graph(data.address(), data.bytes()));
                    let about = About { memory: Memory::OfGraph, context, padding, stack, ..About::default() };
                    return Some(Event::Allocated(data.address(), data.bytes() - padding, about, None));
                }
                _ => {}
            }
        }
        None
    }

    fn memory_event(&self, id: u32, data: MemoryData) -> Option<Event> {
        let ((call, stack), flags) = (calls::current(), data.flags());
        let is_in_stream = matches!(id, ALLOCATED_IN_STREAM | FREED_IN_STREAM);
        let stream = is_in_stream.then(|| {
            // A pool's memory belongs to no context, but its stream does.
            let context = Some(data.context()).filter(|&context| context != 0).unwrap_or_else(calls::context);
            let handle = Some(data.stream()).filter(|&handle| handle != 0);
            self.stream(context, handle.or_else(|| self.api.stream_handle(context, data.public_stream())).unwrap_or(0))
        });
        if matches!(id, DEVICE_FREED | HOST_FREED | FREED_IN_STREAM) {
            return (flags & OF_PEER == 0).then_some(Event::Freed(data.address(), stack, stream));
        }
        let memory = match () {
            _ if flags & OF_MODULE != 0 => Memory::Variable,
            _ if flags & (OF_PEER | OF_GROUPS | OF_NESTED_LAUNCHES) != 0 => Memory::Foreign,
            _ if id == HOST_ALLOCATED => Memory::Pinned,
            _ if !call.allocates => Memory::Foreign,
            _ if flags & MANAGED != 0 => Memory::Managed,
            _ => Memory::Device,
        };
        let (context, padding) = (data.context(), self.padding_of(data.bytes()));
        let holds_tensors = memory == Memory::Device && tensors::is_in_allocator();
        let about =
            About { memory, context, padding, stack, is_owned: call.allocates, holds_tensors, ..About::default() };
        Some(Event::Allocated(data.address(), data.bytes() - padding, about, stream))
    }

    fn copy_event(&self, data: CopyData, graph: Option<Stream>) -> Event {
        let ends = [(data.context(), data.stream()), (data.source_context(), data.source_stream())];
        let (context, handle) = ends.into_iter().find(|(_, handle)| *handle != 0).unwrap_or(ends[0]);
        let (height, depth, heights) = (data.height().max(1), data.depth().max(1), arguments::SLICE_ROWS.get());
        let (count, slices) = if heights == Some([height; 2]) { (height * depth, 1) } else { (height, depth) };
        let rows = |start, pitch| match count * slices > 1 {
            true => Rows { start, width: data.width(), pitch, count },
            false => Rows::whole(start, data.bytes()),
        };
        Event::Transfer(Transfer {
            from: Some(rows(data.from(), data.source_pitch())),
            slices,
            slice_rows: heights.filter(|_| graph.is_none()),
            is_in_graph: graph.is_some(),
            is_to_host: data.direction() == TO_HOST && graph.is_none(),
            blocks: data.is_async() == 0 && data.direction() != ON_DEVICE && graph.is_none(),
            ..Transfer::new(
                "A copy",
                graph.unwrap_or_else(|| self.stream(context, handle)),
                rows(data.to(), data.to_pitch()),
            )
        })
    }

    fn memset_event(&self, data: MemsetData, graph: Option<Stream>) -> Event {
        let width = data.width() * u64::from(data.element_bytes().max(1));
        let to = Rows { start: data.address(), width, pitch: data.pitch(), count: data.height().max(1) };
        let stream = graph.unwrap_or_else(|| self.stream(data.context(), data.stream()));
        // It may return early, but CUDA's guide counts it among the calls that keep streams apart.
        Event::Transfer(Transfer {
            blocks: data.is_async() == 0 && graph.is_none(),
            ..Transfer::new("A memset", stream, to)
        })
    }
}
