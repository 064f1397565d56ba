//! The callbacks around each call into CUDA: its stack, its failure, and the lock that a launch holds.

use std::cell::{Cell, RefCell};
use std::sync::MutexGuard;

use rustc_hash::FxHashMap;

use super::errors::{Error, Location};
use super::memory::Event;
use super::model::order::Stream;
use super::modules::HAS_LOADED;
use super::nan::operators;
use super::{Checker, State, arguments, host_races, waiting};
use crate::format::keys::error;
use crate::inject::lock;
use crate::inject::recorder::stacks::Stack;
use crate::inject::recorder::thread_log::ThisThread;
use crate::inject::recorder::writer::Occasion;
use crate::nvidia::driver::Driver;
use crate::nvidia::faults::fault_of;
use crate::nvidia::sanitizer::CallData;
use crate::protocol::check_settings::Tool;
use crate::text;

/// Answers that are no failure: CUDA is shutting down, work is not done yet, or peers were already joined.
const HARMLESS: [u32; 4] = [4, 600, 704, 705];
const CAPTURE_FAILURES: std::ops::RangeInclusive<u32> = 900..=908;

/// What a function's name says about it.
#[derive(Clone, Copy, Default)]
pub struct Kind {
    holds_lock: bool,
    needs_stack: bool,
    /// Memory that appears during it is new, and the program's.
    pub allocates: bool,
    /// CUDA puts it after all earlier work of the GPUs that it involves, and before all later work.
    orders_all: bool,
    /// It may let the host learn of a copy's end unseen, or hand pinned memory to the kernel's driver.
    ends_watch: bool,
    /// What the context's running kernels find would go with it.
    ends_context: bool,
    /// It ends the context if it is the last such call.
    releases_context: bool,
}

#[derive(Default)]
struct Calls {
    depth: u32,
    outermost: (Kind, Stack),
    context: usize,
    /// By the address of the name.
    kinds: FxHashMap<usize, Kind>,
}

thread_local! {
    static IS_CHECKER: Cell<bool> = const { Cell::new(false) };
    // These outlive the thread's destructors, after which the program may still free memory.
    static CALLS: RefCell<std::mem::ManuallyDrop<Calls>> = RefCell::default();
    static HELD: RefCell<std::mem::ManuallyDrop<Option<MutexGuard<'static, State>>>> = RefCell::default();
}

/// The checker's own calls must not be taken for the program's, so `body` is skipped inside one.
pub fn as_checker(body: impl FnOnce()) {
    if !IS_CHECKER.replace(true) {
        body();
        IS_CHECKER.set(false);
    }
}

/// The call that the thread is in.
pub fn current() -> (Kind, Stack) {
    CALLS.with_borrow(|calls| if calls.depth > 0 { calls.outermost } else { Default::default() })
}

/// For a signal's handler, which may have interrupted the checker itself.
pub fn is_in_one() -> bool {
    IS_CHECKER.get() || CALLS.with(|calls| calls.try_borrow().map_or(true, |calls| calls.depth > 0))
}

/// That of the thread's latest call.
pub fn context() -> usize {
    CALLS.with_borrow(|calls| calls.context)
}

/// For a thread that was in a launch when the check stopped.
pub fn let_go() {
    HELD.with(|held| held.try_borrow_mut().map(|mut held| drop(held.take()))).ok();
}

/// This asks which calls can make the Sanitizer API report a launch, memory or a transfer. Those are more than have a
/// `CallClass`: a graph's nodes, graphics resources, and the `__cudaLaunchKernel` of CUDA 13.
fn kind_of(name: &str) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    Kind {
        holds_lock: has(&["Launch", "CtxDestroy", "CtxRelease", "CtxReset", "DeviceReset"]),
        needs_stack: has(&[
            "Launch",
            "lloc",
            "Free",
            "Memcpy",
            "Memset",
            "MemMap",
            "Unmap",
            "SetAccess",
            "Register",
            "TensorMap",
        ]),
        allocates: has(&["lloc", "MemMap", "MemSetAccess"]),
        orders_all: name.contains("Memcpy") && name.contains("Peer") && !name.contains("Async"),
        ends_context: has(&["cuCtxDestroy", "PrimaryCtxReset", "DeviceReset"]),
        releases_context: name.contains("PrimaryCtxRelease"),
        ends_watch: has(&[
            "HostFunc",
            "Callback",
            "GraphLaunch",
            "FreeHost",
            "egister",
            "Semaphore",
            "Reset",
            "CtxDestroy",
            "CtxRelease",
        ]),
    }
}

impl Checker {
    /// With the events that have come so far applied.
    pub(super) fn with_state(&'static self, body: impl FnOnce(&mut State) -> super::Result) {
        let run = |state: &mut State| {
            let result = self.apply_events(state).and_then(|()| body(state));
            self.or_stop(state, result);
        };
        HELD.with_borrow_mut(|held| match held.as_mut() {
            Some(state) => run(state),
            None => run(&mut lock(&self.state)),
        });
    }

    pub(super) fn take_stack(&self, hint: usize) -> Stack {
        ThisThread::with(self.recorder, |this| this.stacks.take(self.recorder, &this.shared, hint)).unwrap_or_default()
    }

    pub(super) fn call_begins(&'static self, data: CallData, is_driver: bool) {
        // SAFETY: a function's name is a static C string.
        let name = unsafe { text(data.name()) };
        self.outermost_begins(data, &name);
        if is_driver {
            self.add_padding(data, &name);
            if let Some(rows) = arguments::slice_rows(data, name.split('_').next().unwrap_or_default()) {
                arguments::SLICE_ROWS.set(Some(rows));
            }
            if self.settings.tool == Tool::Nancheck {
                self.note_call(data, &name);
            }
        }
    }

    fn outermost_begins(&'static self, data: CallData, name: &str) {
        let kind = CALLS.with_borrow_mut(|calls| {
            (calls.depth, calls.context) = (calls.depth + 1, data.context());
            let classify = || kind_of(name);
            (calls.depth == 1).then(|| *calls.kinds.entry(data.name() as usize).or_insert_with(classify))
        });
        let Some(kind) = kind else { return };
        if kind.ends_context {
            // SAFETY: that call takes the context as its one argument.
            let named = name.starts_with("cuCtxDestroy").then(|| unsafe { *data.parameters() });
            let context = named.unwrap_or(data.context());
            if lock(&self.state).contexts.contains_key(&context) {
                waiting::let_kernels_end(vec![context]);
            }
        }
        // SAFETY: that call takes the device as its one argument.
        if kind.releases_context && waiting::count_reference(unsafe { *data.parameters().cast() }, -1) {
            let contexts = Vec::from_iter(lock(&self.state).contexts.keys().copied());
            waiting::let_kernels_end(contexts);
        }
        if self.settings.tool == Tool::Streamcheck {
            lock(&self.events).extend(kind.orders_all.then_some(Event::AllDone));
            kind.ends_watch.then(host_races::stop_watching);
        }
        // An operator that nancheck scans has one stack for all its launches.
        let stack = if kind.needs_stack && !operators::is_in_one() {
            self.take_stack(data.name() as usize)
        } else {
            Stack::default()
        };
        CALLS.with_borrow_mut(|calls| calls.outermost = (kind, stack));
        if kind.holds_lock {
            HELD.with_borrow_mut(|held| _ = held.get_or_insert_with(|| lock(&self.state)));
        }
    }

    pub(super) fn call_ends(&'static self, data: CallData, is_driver: bool) {
        // SAFETY: as a call ends, the API points at its error code.
        let code = unsafe { data.result().as_ref() }.copied().unwrap_or(0);
        if is_driver {
            self.driver_call_ends(data, code == 0);
        }
        let orders_all = current().0.orders_all && self.settings.tool == Tool::Streamcheck;
        let depth = CALLS.with_borrow_mut(|calls| {
            calls.depth = calls.depth.saturating_sub(1);
            calls.depth
        });
        if depth > 0 {
            return;
        }
        arguments::SLICE_ROWS.set(None);
        if orders_all {
            lock(&self.events).push(Event::AllDone);
        }
        let failure = (code != 0).then(|| self.failure(data, is_driver, code)).flatten();
        let is_fault = failure.as_ref().is_some_and(|failure| failure.kind == error::FAULT);
        let has_lock = HELD.with_borrow(|held| held.is_some());
        // Any other thread may have no context to ask in.
        let locates = HAS_LOADED.take() || has_lock;
        if locates || failure.is_some() || !lock(&self.events).is_empty() {
            self.with_state(|state| {
                // Under the lock, so that no launch finds the variables neither lacking nor in the table.
                let variables = if locates { self.modules.locate_variables() } else { Vec::new() };
                if !variables.is_empty() {
                    lock(&self.events).extend(variables);
                    self.apply_events(state)?;
                }
                self.read_mailboxes(state);
                failure.into_iter().for_each(|failure| state.errors.add_from_host(failure));
                self.launch_ends(state)
            });
        }
        let_go();
        if is_fault {
            self.recorder.mailbox.write_now(Occasion::Flush);
        }
    }

    fn driver_call_ends(&'static self, data: CallData, has_worked: bool) {
        // SAFETY: a function's name is a static C string.
        let name = unsafe { text(data.name()) };
        self.padding_ends(data, &name, has_worked);
        self.note_call_ended(&name);
        if has_worked && name == "cuDevicePrimaryCtxRetain" {
            // SAFETY: it takes the device second.
            waiting::count_reference(unsafe { *data.parameters().add(1).cast() }, 1);
        }
        let event = match self.settings.tool {
            Tool::Memcheck if name.starts_with("cuStreamEndCapture") => Some(Event::Capture(false)),
            _ if !has_worked => None,
            Tool::Memcheck if name.starts_with("cuStreamBeginCapture") => Some(Event::Capture(true)),
            // SAFETY: it is that call, and it has worked.
            Tool::Memcheck if name == "cuTensorMapEncodeTiled" => unsafe { arguments::tensor_map(data) },
            Tool::Streamcheck => self.order_of(data, &name),
            _ => None,
        };
        event.into_iter().for_each(|event| lock(&self.events).push(event));
    }

    fn failure(&self, data: CallData, is_driver: bool, code: u32) -> Option<Error> {
        // SAFETY: a function's name is a static C string.
        let name = unsafe { text(data.name()) };
        let name = name.split('_').next().unwrap_or_default();
        // Libraries ask the driver questions that they expect to fail, and a failure has been told before it is fetched.
        let is_question = (is_driver && name.contains("Get")) || name.contains("Error") || name.contains("ChannelDesc");
        let (kind, message) = match fault_of(code) {
            _ if is_question || HARMLESS.contains(&code) => return None,
            Some(fault) => (error::FAULT, format!("The GPU faulted: {name} reported {fault} (error {code})")),
            None if self.settings.tool != Tool::Memcheck && !CAPTURE_FAILURES.contains(&code) => return None,
            None => {
                // The runtime numbers its errors as the driver does, and has a few of its own.
                let known = super::wording::runtime_error(code).filter(|_| !is_driver).map(str::to_owned);
                let cause = known.or_else(|| Some(Driver::open().ok()?.error_name(code))).unwrap_or_default();
                let cause = if cause.starts_with("error") { String::new() } else { format!(": {cause}") };
                let how = if CAPTURE_FAILURES.contains(&code) { error::DURING_CAPTURE } else { "" };
                (error::API_ERROR, format!("{name} failed{how} with error {code}{cause}"))
            }
        };
        let launches = name.contains("Launch") && name.contains("Kernel");
        // SAFETY: for a launch, the API gives the kernel's name or nothing.
        let kernel = if launches { self.recorder.intern(&unsafe { text(data.symbol()) }) } else { "" };
        Some(Error::new(kind, message, Location { kernel, stack: self.take_stack(0), ..Location::default() }))
    }

    pub(super) fn stream(&self, context: usize, handle: usize) -> Stream {
        let is_legacy = || handle == 0 || self.api.stream_handle(context, 0) == Some(handle);
        Stream { handle, context, is_legacy: self.settings.tool == Tool::Streamcheck && is_legacy() }
    }
}
