//! `gpuwhy kernel`: looks into chosen launches, from the callbacks around the driver's launch calls.

mod choice;
mod modules;
mod rehearsal;
mod session;
mod turns;

use std::cell::RefCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::calls::stream_handle;
use super::handles::{LEGACY_STREAM, PER_THREAD_STREAM};
use super::{Api, Cuda, HostCall};
use crate::format::keys::note;
use crate::format::{CallClass, Detail, SampleRow, StallRow, WorkRow};
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::selection::{Selection, function_names};
use crate::now_ns;
use crate::nvidia::contexts;
use crate::nvidia::counters::sets::{self, Set};
use crate::nvidia::counters::{self, Library, stalls};
use crate::nvidia::cupti::{CallData, ModuleData};
use crate::protocol::kernel_settings::KernelSettings;
use choice::{Chooser, Look, Shape, Sign};
use modules::Modules;
use rehearsal::{Checkpoint, Rehearsals};
use session::Session;
use turns::Turns;

/// These wait for other GPUs, which do not replay with them.
const COLLECTIVES: [&str; 5] = ["nccl", "nvshmem", "cross_device_reduce", "all_reduce", "allreduce"];
/// CUPTI's error where the samples of one kernel fill its buffer.
const OUT_OF_MEMORY: u32 = 8;
/// After so many launches with no look, the GPU's counters are given back.
const IDLE_LAUNCHES: u64 = 5000;

pub struct Profiler {
    settings: &'static KernelSettings,
    library: &'static Library,
    cupti: PathBuf,
    selection: Selection,
    /// Never held across a call into CUDA, since the writer needs it.
    state: Mutex<State>,
    turns: Turns,
    /// Only the thread that has claimed its turn locks it.
    session: Mutex<Session>,
    rehearsals: &'static Rehearsals,
}

#[derive(Default)]
struct State {
    chooser: Chooser,
    looks: usize,
    /// The launches since the last look, while the session may be open.
    idle_launches: Option<u64>,
    /// By the address of a kernel's name: what it is called, if it is wanted.
    wanted: FxHashMap<usize, Option<String>>,
    /// By correlation: the end and the duration of a kernel that was replayed. Its own record has no times.
    replayed: FxHashMap<u32, (i64, i64)>,
    modules: Modules,
}

/// A look between a launch's two callbacks.
struct Looking {
    look: Look,
    shape: Shape,
    name: String,
    started_ns: i64,
    rehearsal: Option<Checkpoint>,
}

thread_local! {
    static OPEN: RefCell<Option<Looking>> = const { RefCell::new(None) };
}

/// Its blocks, and the threads of one.
fn launch_shape(api: &Api, data: CallData) -> Option<(u64, u64)> {
    // SAFETY: six sizes follow the function, or begin the configuration that the first argument points to.
    let sizes = unsafe {
        match &*api.function.name {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => data.parameters().add(8).cast::<[u32; 6]>().read(),
            "cuLaunchKernelEx" => *data.parameters().cast::<*const [u32; 6]>().read().as_ref()?,
            _ => return None,
        }
    };
    let product = |sizes: &[u32]| sizes.iter().map(|&size| u64::from(size)).product();
    Some((product(&sizes[..3]), product(&sizes[3..])))
}

impl Profiler {
    pub fn new(recorder: &Recorder, cupti: &Path) -> Option<Profiler> {
        let settings = recorder.settings.kernels.as_ref()?;
        let library = Library::load(cupti).inspect_err(|error| say_why(recorder, "counters", error)).ok()?;
        let library: &Library = Box::leak(Box::new(library));
        let mut state = State::default();
        state.chooser.wants_counters = settings.set != Set::Source;
        state.chooser.wants_stalls = !settings.skips_source;
        state.chooser.launches = settings.filter.launches;
        Some(Profiler {
            settings,
            library,
            cupti: cupti.to_owned(),
            selection: Selection::new(&settings.filter),
            state: Mutex::new(state),
            turns: Turns::default(),
            session: Mutex::new(Session::new(library)),
            rehearsals: Box::leak(Box::default()),
        })
    }

    fn wanted_as(&self, mangled: &str) -> Option<String> {
        let (whole, bare) = function_names(mangled);
        let is_collective = COLLECTIVES.iter().any(|word| whole.to_lowercase().contains(word));
        (self.selection.has_name(mangled) && !is_collective).then_some(bare)
    }

    fn between_looks(&self, change: impl FnOnce(&mut Session)) {
        if !self.turns.is_mine() {
            self.turns.claim();
            change(&mut lock(&self.session));
            self.turns.release();
        }
    }

    /// Waits for a look that is under way, and gives the GPU's counters back.
    pub fn rest(&self) {
        if lock(&self.state).idle_launches.is_some() {
            self.between_looks(|session| {
                session.close();
                lock(&self.state).idle_launches = None;
            });
        }
    }

    /// It does not wait, since the thread that looks may never come back.
    pub fn before_exit(&self) {
        if !self.turns.is_claimed() {
            self.rest();
        }
    }

    pub fn context_ends(&self, context: usize) {
        self.between_looks(|session| session.context_ends(context));
    }

    /// Call it before the driver's calls other than launches.
    pub fn before_call(&self, api: &Api) {
        if !self.turns.is_mine() {
            self.rehearsals.notice(api);
        }
        // Under the range profiler, a graph loses nodes.
        if api.function.class == CallClass::GraphLaunch {
            self.rest();
            self.turns.begin_launch();
        }
    }

    pub fn after_call(&self, api: &Api) {
        if api.function.class == CallClass::GraphLaunch {
            self.turns.end_launch();
        }
    }

    /// `api` is the driver's call.
    #[cold]
    pub fn before_launch(&self, recorder: &Recorder, cuda: &Cuda, api: &Api, data: CallData, call: &HostCall) {
        self.rehearsals.notice(api);
        let shape = launch_shape(api, data).filter(|_| self.selection.is_in_range(recorder));
        self.turns.begin_launch();
        let mut state = lock(&self.state);
        let name =
            state.wanted.entry(call.kernel.as_ptr() as usize).or_insert_with(|| self.wanted_as(call.kernel)).clone();
        let is_on_own_stream = !matches!(stream_handle(api, data), None | Some(LEGACY_STREAM | PER_THREAD_STREAM));
        let sign = match state.modules.has_lines(call.kernel) {
            true => Some(Sign::HasLines),
            false => is_on_own_stream.then_some(Sign::MayBeCaptured),
        };
        let chosen = name.zip(shape).filter(|_| !cuda.captures.any()).and_then(|(name, (blocks, threads))| {
            let shape = choice::shape(call.kernel, blocks, threads);
            Some((name, shape, state.chooser.offer(shape, sign)?))
        });
        let Some((name, shape, look)) = chosen else {
            state.idle_launches = state.idle_launches.map(|launches| launches + 1);
            if state.idle_launches >= Some(IDLE_LAUNCHES) {
                drop(state);
                self.rest();
                self.turns.begin_launch();
            }
            return;
        };
        let expected_ns = state.chooser.expected_ns(shape);
        let rehearses = look == Look::Counters && state.chooser.may_be_last(shape);
        drop(state);
        self.turns.claim();
        lock(&self.state).idle_launches = Some(0);
        // A capture that begins from now on waits for us.
        if cuda.captures.any() {
            self.turns.release();
            return self.turns.begin_launch();
        }

        // The look takes its time even if it fails or finds nothing.
        lock(&recorder.facts).batch.stalls.push(StallRow { correlation: call.correlation, ..StallRow::default() });
        let (started_ns, context, device) = (now_ns(), data.context(), call.place.device.unwrap_or(0));
        // Earlier work must not be counted in.
        contexts::wait_for_current();
        let rehearsal = rehearses.then(|| self.rehearsals.prepare(&self.cupti, context)).flatten();
        let started = match look {
            Look::Counters => lock(&self.session).start_counters(recorder, self.settings, context, device),
            Look::Stalls => lock(&self.session).start_stalls(context, expected_ns),
        };
        match started {
            Ok(()) => OPEN.set(Some(Looking { look, shape, name, started_ns, rehearsal })),
            Err(error) => {
                drop(rehearsal);
                self.give_up(recorder, look, &error);
                self.turns.release();
                self.turns.begin_launch();
            }
        }
    }

    /// `api` is the driver's call.
    #[cold]
    pub fn after_launch(&self, recorder: &Recorder, cuda: &Cuda, api: &Api, data: CallData, call: Option<&HostCall>) {
        self.turns.end_launch();
        let Some(call) = call else { return };
        let Some(Looking { look, shape, name, started_ns, rehearsal }) = OPEN.take() else { return };
        contexts::wait_for_current();
        let result = match look {
            Look::Counters => {
                let values = lock(&self.session).stop_counters();
                let has_run = values.map(|values| self.write_counters(recorder, &values, shape, call));
                // CUPTI never completes a replayed kernel's record, and holds back all that follow it. Nothing is
                // running now, so forcing them out loses nothing.
                cuda.flush(true);
                let has_lines = lock(&self.state).modules.has_lines(call.kernel);
                if let Some(rehearsal) = rehearsal.filter(|_| has_lines && has_run == Ok(true)) {
                    self.rehearse(recorder, cuda, rehearsal, shape, (api, data, call));
                }
                has_run.map(drop)
            }
            Look::Stalls => self.stop_stalls(recorder, shape, call),
        };
        lock(&self.state).looks += 1;
        if let Err(error) = result {
            self.give_up(recorder, look, &error);
        } else if self.settings.shows_progress {
            let (number, what) = (lock(&self.state).looks, look.gives());
            let line = format!("gpuwhy: {number}. {what} of {name} ({:.2} s)\n", (now_ns() - started_ns) as f64 / 1e9);
            let _ = std::io::stderr()
                .write_all(line.replace(|letter: char| letter.is_control() && letter != '\n', "?").as_bytes());
        }
        self.turns.release();
    }

    fn rehearse(
        &self,
        recorder: &Recorder,
        cuda: &Cuda,
        before: Checkpoint,
        shape: Shape,
        (api, data, call): (&Api, CallData, &HostCall),
    ) {
        let expected_ns = lock(&self.state).chooser.expected_ns(shape);
        lock(&self.session).close();
        // The second launch is not the program's, so it gets no record.
        cuda.set_kinds(recorder, false);
        before.rehearse(api, data, |launch| {
            let started = lock(&self.session).start_stalls(data.context(), expected_ns);
            let result = started.map(|()| launch()).and_then(|()| self.stop_stalls(recorder, shape, call));
            result.unwrap_or_else(|error| self.give_up(recorder, Look::Stalls, &error));
        });
        // CUPTI refuses to begin tracing beside the sampler.
        lock(&self.session).close();
        cuda.set_kinds(recorder, recorder.is_recording());
    }

    fn stop_stalls(&self, recorder: &Recorder, shape: Shape, call: &HostCall) -> counters::Result<()> {
        let stalls = lock(&self.session).stop_stalls();
        match stalls {
            Err(error) if error.code() == Some(OUT_OF_MEMORY) => {
                lock(&self.session).close();
                if !lock(&self.state).chooser.overflowed(shape) {
                    say_why(recorder, Look::Stalls.gives(), &error);
                }
            }
            stalls => {
                let stalls = stalls?;
                if !stalls.is_empty() {
                    lock(&self.state).chooser.sampled(shape);
                }
                self.write_stalls(recorder, &stalls, call);
            }
        }
        Ok(())
    }

    /// What has failed once is not tried again.
    fn give_up(&self, recorder: &Recorder, look: Look, error: &counters::Error) {
        lock(&self.session).close();
        say_why(recorder, look.gives(), error);
        let Chooser { wants_counters, wants_stalls, launches, .. } = &mut lock(&self.state).chooser;
        *[&mut *wants_counters, &mut *wants_stalls][look as usize] = false;
        // Without permission for the one, the other fails too.
        *wants_stalls &= !matches!(error.code(), Some(26 | 35));
        if !*wants_stalls && !*wants_counters {
            *launches = None;
        }
    }

    /// Returns whether the kernel ran, and alone.
    fn write_counters(&self, recorder: &Recorder, values: &[(String, f64)], shape: Shape, call: &HostCall) -> bool {
        if let Some(&(_, duration_ns)) = values.iter().find(|(name, _)| name.starts_with(sets::DURATION)) {
            let mut state = lock(&self.state);
            state.replayed.insert(call.correlation, (now_ns(), duration_ns as i64));
            state.chooser.measured(shape, duration_ns as i64);
        }
        let mut rows = lock(&recorder.facts);
        if values.is_empty() {
            rows.note(
                note::NO_COUNTERS,
                1,
                "launches whose counters were dropped, because they failed or another kernel ran with them: {count}",
            );
        }
        for &(ref name, value) in values.iter().filter(|(_, value)| value.is_finite()) {
            let (metric, kernel, device) = (rows.text(name), rows.text(call.kernel), call.place.device);
            rows.batch.samples.push(SampleRow {
                time_ns: call.start_ns,
                device,
                metric,
                value,
                correlation: call.correlation,
                kernel,
                ..SampleRow::default()
            });
        }
        !values.is_empty()
    }

    fn write_stalls(&self, recorder: &Recorder, stalls: &[stalls::Stall], call: &HostCall) {
        let mut rows = lock(&recorder.facts);
        for &stalls::Stall { cubin, ref function, function_index, offset, ref reason, samples } in stalls {
            let (function, reason) = (rows.text(function), rows.text(reason));
            rows.batch.stalls.push(StallRow {
                correlation: call.correlation,
                cubin,
                function,
                function_index,
                offset,
                reason,
                samples,
            });
        }
        drop(rows);
        let mut state = lock(&self.state);
        stalls.iter().for_each(|stall| state.modules.save(self.library, stall.cubin, &recorder.settings.folder));
    }

    pub fn module_changed(&self, module: ModuleData, is_loaded: bool) {
        lock(&self.state).modules.changed(module, is_loaded);
    }

    /// Counts a kernel's record, and gives that of a replayed one its times.
    pub fn kernel_ran(&self, name: &str, detail: &Detail, row: &mut WorkRow) {
        let mut state = lock(&self.state);
        if let Some((end_ns, duration_ns)) = state.replayed.remove(&row.correlation) {
            let start_ns = if row.untimed { end_ns - duration_ns } else { row.start_ns };
            (row.start_ns, row.duration_ns, row.untimed) = (start_ns, duration_ns, false);
        }
        let product = |sizes: [Option<u32>; 3]| sizes.into_iter().map(|size| u64::from(size.unwrap_or(1))).product();
        let (blocks, threads) =
            ([detail.grid_x, detail.grid_y, detail.grid_z], [detail.block_x, detail.block_y, detail.block_z]);
        if !row.untimed {
            state.chooser.ran(choice::shape(name, product(blocks), product(threads)), row.duration_ns);
        }
    }
}

fn say_why(recorder: &Recorder, what: &str, error: &counters::Error) {
    lock(&recorder.facts).note(note::NO_COUNTERS, 1, &format!("kernels' {what} are missing: {error}"));
}
