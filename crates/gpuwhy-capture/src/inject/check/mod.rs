//! `gpuwhy check`, inside the program. The Sanitizer API takes CUPTI's place, and patches calls to the functions of
//! `device/` into every kernel.
//!
//! Most callbacks come while the driver holds locks of its own, and the checker's calls into the driver need those
//! too. So callbacks only queue events. The [`State`] is locked where a call into CUDA begins or ends, which for a
//! launch lasts until it returns.

mod arguments;
mod callbacks;
mod calls;
mod errors;
mod file_calls;
mod host_races;
mod launches;
mod mailboxes;
mod memory;
mod model;
mod modules;
pub mod nan;
mod padding;
mod shadows;
mod streams;
pub mod tensors;
mod traps;
mod waiting;
mod wording;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::check::model::allocations::Allocations;
use super::check::model::order::Order;
use super::recorder::Recorder;
use super::recorder::backend::{Backend, PerProcess};
use super::recorder::selection::Selection;
use super::recorder::writer::{Occasion, Output};
use super::{guard, lock};
use crate::format::keys;
use crate::nvidia::sanitizer::{Result, Sanitizer};
use crate::protocol::check_settings::{CheckSettings, Tool};

static CHECKER: PerProcess<Checker> = PerProcess::new();

pub struct Checker {
    recorder: &'static Recorder,
    settings: &'static CheckSettings,
    api: Sanitizer,
    selection: Selection,
    modules: modules::Modules,
    events: Mutex<Vec<memory::Event>>,
    /// The addresses and raised sizes of the buffers that graphs allocate.
    padded_in_graphs: Mutex<FxHashSet<(u64, u64)>>,
    types: nan::Types,
    operators: nan::operators::Shared,
    state: Mutex<State>,
    /// The program is exiting, and the driver may have taken its memory back.
    is_closed: AtomicBool,
}

#[derive(Default)]
struct State {
    allocations: Allocations<memory::About>,
    segments: tensors::Segments,
    /// By allocation.
    shadows: FxHashMap<u32, shadows::Shadow>,
    /// Counts the changes that make a stream's table of allocations stale.
    changes: u32,
    order: Order<errors::Location>,
    copies: host_races::Copies,
    nans: nan::Nans,
    contexts: FxHashMap<usize, launches::Context>,
    sites: Vec<launches::Site>,
    launching: Option<launches::Launching>,
    /// Those that the filter's name and range let through, and those that were checked.
    matched: u64,
    checked: u64,
    errors: errors::Errors,
}

pub fn attach(recorder: &'static Recorder, settings: &'static CheckSettings) {
    if CHECKER.get().is_some() || recorder.is_stopped() {
        return;
    }
    recorder.describe_process();
    let started = Sanitizer::load(&settings.library).and_then(|api| {
        let checker = CHECKER.get_or_init(|| Checker {
            recorder,
            settings,
            api,
            selection: Selection::new(&settings.filter),
            modules: modules::Modules::default(),
            events: Mutex::default(),
            padded_in_graphs: Mutex::default(),
            types: Default::default(),
            operators: Default::default(),
            state: Mutex::default(),
            is_closed: false.into(),
        });
        checker.subscribe()
    });
    if let Err(cause) = started {
        recorder.stop("check", &format!("nothing is being checked: {cause}; `gpuwhy doctor` may say why"));
    }
}

pub struct CheckBackend;

impl Backend for CheckBackend {
    fn tick(&self, _: &Recorder, _: &mut Output, is_urgent: bool) {
        CHECKER.get().inspect(|checker| checker.write(is_urgent, false));
    }

    fn before_exit(&self) -> bool {
        CHECKER.get().inspect(|checker| guard((), || checker.before_exit())).is_some()
    }

    fn finish(&self, _: &Recorder, _: &mut Output, _: bool) {
        CHECKER.get().inspect(|checker| checker.write(true, true));
    }

    fn forget(&self) {
        CHECKER.forget();
    }
}

impl Checker {
    fn subscribe(&self) -> Result {
        use crate::nvidia::sanitizer::*;
        let (api, mut subscriber) = (&self.api, 0);
        // SAFETY: the callback has the API's signature, and needs no user data.
        api.result("start", unsafe { (api.subscribe)(&mut subscriber, callbacks::callback, std::ptr::null_mut()) })?;
        let more: &[u32] = match self.settings.tool {
            Tool::Initcheck => &[COPY, MEMSET, MEMORY_OPERATION],
            Tool::Streamcheck => &[COPY, MEMSET, SYNCHRONIZE, EVENTS],
            _ if self.settings.padding > 0 => &[COPY, MEMSET],
            _ => &[],
        };
        // SAFETY: the subscriber is ours.
        let enable = |domain| api.result("follow CUDA", unsafe { (api.enable_domain)(1, subscriber, domain) });
        // Older drivers lack this one.
        let _ = enable(EXTERNAL_MEMORY);
        [DRIVER, RUNTIME, RESOURCE, LAUNCH, GRAPHS].iter().chain(more).try_for_each(|&domain| enable(domain))
    }

    /// After a fault every call into the driver fails, which is no news.
    fn or_stop(&self, state: &State, result: Result) {
        if let Some(cause) = result.err().filter(|_| !state.errors.is_context_dead) {
            self.stop(&cause);
        }
    }

    fn stop(&self, cause: &str) {
        self.recorder.stop("check", &format!("checking stopped: {cause}"));
    }

    fn try_lock(&self) -> Option<MutexGuard<'_, State>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// For the writer: it never waits for a launch, except briefly when it is urgent.
    fn write(&self, is_urgent: bool, is_last: bool) {
        let patiently =
            |_| self.try_lock().or_else(|| is_urgent.then(|| std::thread::sleep(Duration::from_millis(5))).and(None));
        let Some(mut state) = (0..if is_urgent { 200 } else { 1 }).find_map(patiently) else { return };
        if !self.is_closed.load(SeqCst) {
            self.read_mailboxes(&mut state);
            state.count_reports();
        }
        state.settle_copies();
        self.report_nans(&mut state, is_last);
        if is_last && !self.recorder.mailbox.has_stop_reason() {
            self.report_leaks(&mut state, None);
        }
        let mut rows = lock(&self.recorder.facts);
        state.errors.write(&mut rows);
        if std::mem::replace(&mut state.errors.has_steps_written, self.has_steps()) != self.has_steps() {
            rows.property(None, keys::HAS_STEPS, "yes");
        }
        let checked = state.checked;
        if std::mem::replace(&mut state.errors.checked_written, checked) != checked {
            rows.property(None, keys::LAUNCHES_CHECKED, &checked.to_string());
        }
    }

    /// Lets the last kernels end, and reads what they found. Leaks wait, since destructors have yet to run.
    fn before_exit(&'static self) {
        host_races::stop_watching();
        let contexts: Vec<usize> = self.try_lock().iter().flat_map(|state| state.contexts.keys().copied()).collect();
        waiting::let_kernels_end(contexts);
        self.recorder.mailbox.write_now(Occasion::Flush);
        self.is_closed.store(true, SeqCst);
    }
}
