//! CUPTI's callbacks around API calls. This runs four times for each kernel launch, on the program's threads.
//!
//! A runtime call and the driver call inside it share a correlation id, and become one row: the outer one's name
//! and times, with the inner one's stream and event.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::api::{Api, Capture, Role, StreamArgument};
use super::handles::{LEGACY_STREAM, PER_THREAD_STREAM};
use super::{Cuda, failed_allocations, faults, graph_nodes, orders};
use crate::format::{AllocationRow, CallClass};
use crate::inject::recorder::Recorder;
use crate::inject::recorder::calls::{CallTracker, DeviceStream, HostCall};
use crate::inject::recorder::stacks::Stack;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::{guard, lock};
use crate::now_ns;
use crate::nvidia::cupti::{self, CallData, ModuleData, ResourceData, later};
use crate::protocol::settings::CaptureRange;
use crate::text;

const ENTER: u32 = 0;

thread_local! {
    /// CUPTI does not tell the type of a node that is being created, so the call that creates it has to.
    pub static ADDS_HOST_NODE: Cell<bool> = const { Cell::new(false) };
}

/// The driver's own code empties the processor's nearest caches between two callbacks, so a launch's path is kept short
/// and in one piece: it is compiled apart from that of other calls, and all that is rare is out of line.
pub unsafe extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const u8) {
    guard((), || {
        let Some(cuda @ &Cuda { recorder, .. }) = Cuda::get() else { return };
        // SAFETY: in the two API domains, this is what CUPTI passes.
        let (call, is_driver) = (|| unsafe { CallData::at(data) }, domain == cupti::DRIVER);
        match cuda.apis.get(domain, id) {
            Some(api) if api.is_launch() => record::<true>(recorder, cuda, api, is_driver, call()),
            Some(api) => on_other_call(recorder, cuda, api, is_driver, call()),
            // SAFETY: this is what CUPTI passes in that domain.
            None => unsafe { on_other_domain(recorder, cuda, domain, id, data) },
        }
    });
}

/// # Safety
/// `data` is what CUPTI passes with this domain and id.
#[inline(never)]
unsafe fn on_other_domain(recorder: &'static Recorder, cuda: &Cuda, domain: u32, id: u32, data: *const u8) {
    // SAFETY: as the caller promises.
    unsafe {
        match (domain, id) {
            (cupti::RESOURCE, _) => on_resource(recorder, cuda, id, ResourceData::at(data)),
            (later::STATE, later::FATAL_ERROR) => {
                let error = later::StateData::at(data);
                cuda.on_fatal_error(recorder, error.code(), &text(error.message()));
            }
            _ => {}
        }
        cuda.guest.pass_on(domain, id, data);
    }
}

fn on_resource(recorder: &'static Recorder, cuda: &Cuda, id: u32, data: ResourceData) {
    if let (Some(profiler), cupti::MODULE_LOADED | cupti::MODULE_UNLOADED) = (&cuda.profiler, id) {
        // SAFETY: in a module's callbacks, this is what the descriptor points at.
        profiler.module_changed(unsafe { ModuleData::at(data.descriptor()) }, id == cupti::MODULE_LOADED);
    }
    match id {
        cupti::CONTEXT_CREATED => {
            cuda.handles.context_created(data.context());
            cuda.has_context.store(true, SeqCst);
            recorder.mailbox.wake();
        }
        cupti::GRAPH_NODE_CREATED => {
            ThisThread::with(recorder, |this| this.calls.current.iter_mut().for_each(|call| call.captured = true));
            graph_nodes::created(recorder, cuda, data);
        }
        cupti::GRAPH_NODE_CLONED => graph_nodes::cloned(recorder, cuda, data),
        cupti::CONTEXT_DESTROYED => {
            cuda.profiler.iter().for_each(|profiler| profiler.context_ends(data.context()));
            cuda.handles.context_destroyed(data.context());
        }
        cupti::STREAM_CREATED => cuda.handles.stream_appeared(data.context(), data.stream()),
        cupti::STREAM_DESTROYED => cuda.handles.stream_destroyed(data.stream()),
        cupti::MODULE_UNLOADED => cuda.handles.outdate(),
        _ => {}
    }
}

/// # Safety
/// The call's arguments hold a `T` at `offset`.
#[inline]
pub unsafe fn argument<T>(data: CallData, offset: usize) -> T {
    // SAFETY: as the caller promises.
    unsafe { data.parameters().add(offset).cast::<T>().read() }
}

#[inline]
fn result(data: CallData) -> u32 {
    // SAFETY: when a call ends, CUPTI points at its error code.
    unsafe { data.result().as_ref() }.copied().unwrap_or(0)
}

#[inline(always)]
fn record<const IS_LAUNCH: bool>(
    recorder: &'static Recorder,
    cuda: &Cuda,
    api: &'static Api,
    is_driver: bool,
    data: CallData,
) {
    let is_entry = data.site() == ENTER;
    if is_entry && !(recorder.is_recording() && recorder.settings.cuda) {
        return;
    }
    let has_ended = ThisThread::with(
        recorder,
        #[inline(always)]
        |this| {
            if is_entry {
                enter::<IS_LAUNCH>(recorder, cuda, this, api, is_driver, data);
            }
            !is_entry && leave::<IS_LAUNCH>(recorder, cuda, this, api, data)
        },
    );
    if has_ended == Some(true) && result(data) != 0 {
        on_error(recorder, cuda, api, data);
    }
}

#[inline(never)]
fn on_other_call(recorder: &'static Recorder, cuda: &Cuda, api: &'static Api, is_driver: bool, data: CallData) {
    let is_entry = data.site() == ENTER;
    let has_succeeded = is_driver && !is_entry && result(data) == 0;
    let adds_node = |is_host| ADDS_HOST_NODE.set(is_entry && is_host);
    match api.role {
        Role::Record(class) => {
            if api.allocates_managed && is_driver && is_entry {
                cuda.trace_migrations(recorder);
            }
            if api.is_of_graphs && is_driver && is_entry {
                cuda.has_met_graphs.store(true, Relaxed);
            }
            if let Some(profiler) = cuda.profiler.as_ref().filter(|_| is_driver) {
                if is_entry { profiler.before_call(api) } else { profiler.after_call(api) }
            }
            if let Some((profiler, capture)) = cuda.profiler.as_ref().zip(api.capture).filter(|_| is_driver) {
                // SAFETY: such a call takes its stream first.
                let stream = explicit_stream(api, unsafe { argument(data, 0) });
                cuda.captures.around(capture, stream, (!is_entry).then_some(has_succeeded));
                if is_entry {
                    profiler.rest();
                }
            }
            if matches!(api.capture, Some(Capture::Begins)) && has_succeeded {
                recorder.describing.begin(recorder);
            }
            if class == CallClass::HostFunction && is_driver {
                adds_node(true);
            }
            if api.order.has_many() && has_succeeded && recorder.is_recording() && recorder.settings.cuda {
                let place = ThisThread::with(recorder, |this| Some(this.calls.current?.place)).flatten();
                orders::write_rows(recorder, cuda, api.order, class, place.unwrap_or_default(), data);
            }
            record::<false>(recorder, cuda, api, is_driver, data);
        }
        Role::ProfilerStart | Role::ProfilerStop => {
            // A start counts when it returns, by when CUDA is up; a stop, as it begins.
            let is_start = api.role == Role::ProfilerStart;
            if is_start != is_entry && recorder.settings.capture_range == CaptureRange::ProfilerApi {
                recorder.update_gate(|gate| gate.set_in_range(is_start, now_ns()));
                recorder.mailbox.wake();
            }
        }
        Role::GetVersion if is_driver && !is_entry => cuda.on_version_call(data.correlation()),
        Role::CreateStream if has_succeeded => {
            const NON_BLOCKING: u32 = 1;
            // SAFETY: both calls take the stream's flags second.
            let flags = unsafe { argument::<u32>(data, 8) };
            cuda.stream_created(recorder, data, data.context(), flags & NON_BLOCKING == 0);
        }
        // SAFETY: it takes the green context second, whose streams never block.
        Role::CreateGreenStream if has_succeeded => unsafe {
            cuda.stream_created(recorder, data, argument(data, 8), false)
        },
        // SAFETY: it takes the place for the context, then the green context.
        Role::ConvertGreenContext if has_succeeded => unsafe {
            cuda.handles.green_context_converted(argument(data, 8), *argument::<*const usize>(data, 0))
        },
        Role::AddHostNode if is_driver => adds_node(true),
        Role::AddNode(offset) if is_driver => {
            // SAFETY: that argument is null or the node's parameters, which begin with its type.
            adds_node(unsafe { argument::<*const u32>(data, offset).as_ref() } == Some(&cupti::HOST_NODE))
        }
        _ => {}
    }
}

#[inline]
pub fn stream_handle(api: &Api, data: CallData) -> Option<usize> {
    // SAFETY: the table's offsets are those of CUPTI's argument structs, which `header_check` confirms.
    let handle = unsafe {
        match api.stream {
            StreamArgument::None => return None,
            StreamArgument::Implied => 0,
            StreamArgument::At(offset) => argument(data, offset),
            StreamArgument::InConfig(offset) => {
                let config: *const u8 = argument(data, 0);
                (!config.is_null()).then(|| config.add(offset).cast::<usize>().read())?
            }
        }
    };
    Some(explicit_stream(api, handle))
}

#[inline]
fn explicit_stream(api: &Api, handle: usize) -> usize {
    match handle {
        0 if api.per_thread_stream => PER_THREAD_STREAM,
        0 => LEGACY_STREAM,
        handle => handle,
    }
}

#[inline(always)]
fn enter<const IS_LAUNCH: bool>(
    recorder: &Recorder,
    cuda: &Cuda,
    this: &mut ThisThread,
    api: &'static Api,
    is_driver: bool,
    data: CallData,
) {
    let CallTracker { current, handles, clock } = &mut this.calls;
    let correlation = data.correlation();
    let call = match current {
        Some(outer) if outer.correlation == correlation => outer,
        _ => {
            let start_ns = clock.now_ns();
            current.insert(HostCall {
                function: &api.function,
                end_ns: 0,
                correlation,
                result: 0,
                place: DeviceStream::default(),
                kernel: "",
                event: 0,
                has_own_syncs: false,
                captured: false,
                start_ns,
                // Taken now, since the call may never return. A launch's waits until its kernel is on its way.
                stack: match IS_LAUNCH {
                    true => Stack::default(),
                    false => this.stacks.before_call(recorder, &this.shared, &api.function, start_ns),
                },
                announced: false,
            })
        }
    };
    if !is_driver {
        return;
    }
    // A runtime call may load a module or allocate before it makes the driver call that it stands for.
    if call.place.stream.is_none() || call.function.class == api.function.class {
        cuda.refresh(handles);
        call.place = cuda.cached_place(handles, data.context(), stream_handle(api, data));
        if !IS_LAUNCH {
            (call.event, call.has_own_syncs) = (api.order.event(data), api.order.has_many());
        }
    }
    if IS_LAUNCH {
        // SAFETY: for a launch, CUPTI gives the kernel's name.
        call.kernel = unsafe { handles.kernel_name(recorder, data.symbol()) };
        if let Some(profiler) = &cuda.profiler {
            profiler.before_launch(recorder, cuda, api, data, call);
        }
    } else if !matches!(call.function.class, CallClass::Launch | CallClass::Query) {
        let waiting = &mut lock(&this.shared.log).waiting;
        *waiting = Some(HostCall {
            announced: waiting.is_some_and(|open| open.announced && open.correlation == correlation),
            ..*call
        });
    }
}

/// Whether this ended the call that the thread was in, and not one inside it.
#[inline(always)]
fn leave<const IS_LAUNCH: bool>(
    recorder: &Recorder,
    cuda: &Cuda,
    this: &mut ThisThread,
    api: &'static Api,
    data: CallData,
) -> bool {
    let CallTracker { current, handles, clock } = &mut this.calls;
    if let Some(profiler) = cuda.profiler.as_ref().filter(|_| IS_LAUNCH) {
        profiler.after_launch(recorder, cuda, api, data, current.as_ref());
    }
    let Some(mut call) =
        current.take_if(|call| std::ptr::eq(call.function, &api.function) && call.correlation == data.correlation())
    else {
        return false;
    };
    (call.end_ns, call.result) = (clock.now_ns().max(call.start_ns), result(data));
    const NOT_READY: u32 = 600;
    if call.result == NOT_READY {
        // A program may poll millions of times, and only the answer "done" says anything.
        return false;
    }
    if IS_LAUNCH {
        (call.stack, call.end_ns) = this.stacks.after_launch(recorder, &this.shared, &call);
    }
    this.stacks.call_ended(&this.shared, call.end_ns);
    if call.place.device.is_none() {
        call.place = cuda.cached_place(handles, data.context(), None);
    }
    // A launch that ends after a pause may have been too late for its kernel to be traced.
    lock(&this.shared.log).end_call(recorder, call, recorder.is_recording() || !IS_LAUNCH);
    true
}

#[cold]
fn on_error(recorder: &'static Recorder, cuda: &Cuda, api: &Api, data: CallData) {
    let code = result(data);
    if code == failed_allocations::OUT_OF_MEMORY && !api.function.name.contains("Host") {
        let device =
            ThisThread::with(recorder, |this| cuda.cached_place(&mut this.calls.handles, data.context(), None));
        let row = AllocationRow {
            correlation: recorder.numbered(data.correlation()),
            device: device.and_then(|place| place.device),
            // SAFETY: `header_check` confirms that offset.
            bytes: api.takes_size.then(|| unsafe { argument(data, 8) }),
            ..AllocationRow::default()
        };
        failed_allocations::record(recorder, row);
    }
    faults::note(recorder, &api.function.name, code);
}
