//! The recorder under `gpuwhy watch`.
//!
//! CUPTI slows each launch by a microsecond for merely being in a process. So the driver's few calls that matter are
//! [hooked](hooks) and [counted](log) without it, and it is borrowed only for a short [`window`].

mod hooks;
mod leasing;
mod listening;
mod log;
mod window;

use std::sync::Mutex;

use super::cuda::{self, failed_allocations};
use super::lock;
use super::recorder::Recorder;
use super::recorder::backend::{Backend, PerProcess};
use super::recorder::lease::LEASE;
use super::recorder::thread_log::ThisThread;
use super::recorder::writer::Output;
use crate::format::{AllocationRow, CallClass, HoldUpRow};
use crate::now_ns;
use crate::nvidia::contexts;
use crate::protocol::watch::{self, Orders, State};
use hooks::{Arguments, Hooked, Role};
use leasing::Leasing;
use listening::Listening;
use log::{Call, Log};
use window::Window;

/// A silence that has lasted this long is reported before it ends, since it may be a hang.
const OPEN_NS: i64 = 1_000_000_000;
const STATE_INTERVAL_NS: i64 = 400_000_000;

#[derive(Default)]
struct Watch {
    log: Log,
    leasing: Leasing,
    listening: Listening,
    window: Window,
    state: State,
    names: hooks::Names,
}

/// What only the writer uses.
#[derive(Default)]
struct Written {
    state: State,
    time_ns: i64,
    has_devices: bool,
}

static WATCH: PerProcess<(Mutex<Watch>, Mutex<Written>)> = PerProcess::new();

pub fn attach(recorder: &'static Recorder) {
    recorder.describe_process();
    WATCH.get_or_init(Default::default);
    if !hooks::install() {
        recorder.stop("driver", "the program is not watched, since the CUDA driver's calls cannot be followed");
    }
}

/// `None` where the call is to go unnoticed, as one does that is made inside another.
#[inline]
fn before(hooked: &'static Hooked) -> Option<(&'static Recorder, i64)> {
    let recorder = Recorder::existing().filter(|recorder| !recorder.is_stopped())?;
    let start_ns =
        ThisThread::with(recorder, |this| this.shared.enter_call(&hooked.function).then(|| this.calls.clock.now_ns()));
    Some((recorder, start_ns??))
}

/// For a launch that began under the lease, and then took long or failed.
fn after_leased(hooked: &'static Hooked, arguments: &Arguments, start_ticks: u64, result: u32) {
    if let Some(((recorder, _), (watch, _))) = before(hooked).zip(WATCH.get()) {
        let start_ns = lock(watch).leasing.time_ns(start_ticks);
        after(recorder, hooked, arguments, start_ns, result);
    }
}

fn after(recorder: &'static Recorder, hooked: &'static Hooked, arguments: &Arguments, start_ns: i64, result: u32) {
    let Some((watch, _)) = WATCH.get() else { return };
    let turn = ThisThread::with(recorder, |this| {
        let end_ns = this.calls.clock.now_ns().max(start_ns);
        this.stacks.call_ended(&this.shared, end_ns);
        let Watch { log, leasing, listening, window, state, names } = &mut *lock(watch);
        leasing.book(log, state);
        // SAFETY: these are the arguments of a call of that function, which has succeeded.
        let (token, kernel, size) = unsafe { names.describe(recorder, hooked, arguments, result == 0) };
        let call = Call { function: &hooked.function, token, kernel, size, start_ns, end_ns };
        state.calls += 1;
        if hooked.role != Role::Plain {
            // SAFETY: as above.
            unsafe { note_graphs(hooked, arguments, result, state, window) };
        }
        listening.hear(recorder, this, &call);
        let ends_step = log.add(recorder, this, &call);
        let turn = window.turn(ends_step, end_ns, state);
        let (kernel, may_lease) =
            ((result == 0).then(|| hooked.kernel(arguments)), !listening.is_on() && !window.is_open());
        leasing.renew(this, &call, kernel, log.anchor, may_lease);
        // Calls that CUPTI or we make next are not the program's.
        if turn.is_none() && result == 0 {
            this.shared.leave_call();
        }
        turn
    });
    if turn.flatten().is_some() || result != 0 {
        seldom(recorder, watch, hooked, arguments, result, turn.flatten());
    }
}

#[cold]
fn seldom(
    recorder: &'static Recorder,
    watch: &Mutex<Watch>,
    hooked: &Hooked,
    arguments: &Arguments,
    result: u32,
    turn: Option<window::Turn>,
) {
    let name = &*hooked.function.name;
    // In a window, CUPTI's callback has reported it.
    if result == failed_allocations::OUT_OF_MEMORY && !name.contains("Host") && !recorder.is_recording() {
        let bytes = hooked.takes_size.then_some(arguments[1] as u64);
        failed_allocations::record(recorder, AllocationRow { bytes, device: contexts::device(), ..Default::default() });
    }
    cuda::faults::note(recorder, name, result);
    if let Some(turn) = turn {
        let start_ns = now_ns();
        let outcome = turn.take(recorder);
        let Watch { log, window, state, .. } = &mut *lock(watch);
        window.settle(outcome, state);
        log.set_own_time_aside(start_ns, now_ns(), window.is_open());
    }
    ThisThread::with(recorder, |this| this.shared.leave_call());
}

/// # Safety
/// The arguments are those of the function.
unsafe fn note_graphs(hooked: &Hooked, arguments: &Arguments, result: u32, state: &mut State, window: &mut Window) {
    let nodes = match hooked.role {
        // SAFETY: it takes the graph second.
        Role::Instantiate if result == 0 => unsafe { contexts::count_nodes(arguments[1]) },
        _ => 0,
    };
    state.graph_nodes = state.graph_nodes.max(Some(nodes));
    state.graph_launches += u64::from(hooked.function.class == CallClass::GraphLaunch);
    match hooked.role {
        Role::BeginCapture if result == 0 => window.captures += 1,
        Role::EndCapture => window.captures = window.captures.saturating_sub(1),
        _ => {}
    }
}

fn write_open_hold_up(recorder: &Recorder, output: &mut Output, (start_ns, thread, follows_wait): (i64, u64, bool)) {
    let duration_ns = now_ns() - start_ns;
    if start_ns > 0 && duration_ns >= OPEN_NS {
        let in_call = recorder.threads.find_map(|log| Some((log.tid, &*log.current_call()?.name)));
        let (thread, call) =
            in_call.map(|(thread, name)| (thread, output.static_text(name))).unwrap_or((thread, Default::default()));
        let row = HoldUpRow { start_ns, duration_ns, thread, call, follows_wait, open: true, ..HoldUpRow::default() };
        output.rows.batch.hold_ups.push(row);
    }
}

pub struct WatchBackend;

impl Backend for WatchBackend {
    fn tick(&self, recorder: &Recorder, output: &mut Output, _: bool) {
        let Some((watch, written)) = WATCH.get() else { return };
        let (orders, mut written) = (Orders::read(&recorder.settings.folder, recorder.pid), lock(written));
        let mut watch = lock(watch);
        let Watch { log, leasing, state, .. } = &mut *watch;
        leasing.book(log, state);
        if let Some(orders) = orders {
            if std::mem::replace(&mut log.anchor, orders.anchor) != orders.anchor {
                LEASE.forget_plain();
            }
            watch.listening.obey(orders.listening);
            watch.window.obey(&orders);
        }
        let ((steps, hold_ups), heard) = (watch.log.take(), watch.listening.take());
        let (state, silence) = (watch.state.clone(), watch.log.silence());
        drop(watch);
        listening::write(&heard, output);
        output.rows.batch.watched_steps.extend(steps);
        for (call, row) in hold_ups {
            let call = output.static_text(call);
            output.rows.batch.hold_ups.push(HoldUpRow { call, ..row });
        }
        if state.calls > 0 && !std::mem::replace(&mut written.has_devices, true) {
            cuda::describe_devices(&mut output.rows);
            hooks::look_again();
        }
        if now_ns() - written.time_ns >= STATE_INTERVAL_NS || state.window != written.state.window {
            write_open_hold_up(recorder, output, silence);
            if state != written.state {
                output.rows.property(None, watch::STATE, &serde_json::to_string(&state).unwrap_or_default());
            }
            (written.state, written.time_ns) = (state, now_ns());
        }
    }

    fn finish(&self, recorder: &Recorder, output: &mut Output, _: bool) {
        WATCH.get().inspect(|(_, written)| lock(written).time_ns = 0);
        self.tick(recorder, output, true);
    }

    fn forget(&self) {
        WATCH.forget();
    }
}
