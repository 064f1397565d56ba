//! Why a request for memory failed.

use gpuwhy_trace::format::{CallClass, DeviceMemory, keys};
use gpuwhy_trace::{Allocation, Trace};
use serde::Serialize;
use ts_rs::TS;

use super::fixes::{Fix, for_growth};
use super::growth::Growth;
use super::history::{History, by_gpu};
use super::sites::{Activity, Site};
use super::{Attributed, LiveRow};
use crate::base::thresholds::memory::*;
use crate::base::units;
use crate::index::scope::Scope;
use crate::steps::Step;

const LIVE_ROWS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "MemoryCause")]
pub enum Cause {
    Growth,
    Fragmentation,
    AnotherProcess,
    HugeRequest,
    PeakInStep,
    /// What lasts from step to step leaves no room.
    Resident,
    Unknown,
}

/// The parts that are known add up to `total_bytes`.
#[derive(Clone, Copy, Debug, Default, Serialize, TS)]
pub struct Ledger {
    pub total_bytes: Option<u64>,
    /// In a framework's pool: those in use, and its free blocks.
    pub tensors_bytes: Option<u64>,
    pub allocator_free_bytes: Option<u64>,
    /// From the driver, outside any pool.
    pub allocations_bytes: Option<u64>,
    pub context_bytes: Option<u64>,
    pub other_processes_bytes: Option<u64>,
    /// In place of those two, where the driver does not tell them apart.
    pub context_and_others_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct OutOfMemory {
    pub requested_bytes: Option<u64>,
    pub device: Option<u32>,
    pub cause: Cause,
    /// The cause in words, and what to do about it.
    pub explanation: String,
    pub ledger: Ledger,
    /// The GPU had room, so the process ran into a limit of its own.
    pub is_limited: bool,
    pub growth: Option<Growth>,
    /// The largest groups of blocks, and all of them by category.
    pub live: Vec<LiveRow>,
    #[serde(skip)]
    pub categories: Vec<(super::categories::Category, u64)>,
    pub fixes: Vec<Fix>,
}

pub struct Failure<'a> {
    /// The last of its heap, and how many there were.
    pub event: &'a Allocation,
    pub count: u64,
    pub source: Option<String>,
    /// Whether the program did nothing more, or failed soon after.
    pub is_fatal: bool,
    pub memory: OutOfMemory,
}

pub(super) fn total_bytes(trace: &Trace, history: &History) -> Option<u64> {
    let device = history.process(trace).devices.get(&history.heap.device?)?;
    trace.devices[*device].property(keys::device::MEMORY_BYTES)?.parse().ok()
}

fn ledger(trace: &Trace, history: &History, at: u32, driver: Option<&History>) -> Ledger {
    let (event, level) = (history.events[at as usize], history.levels[at as usize]);
    let memory = DeviceMemory::from_json(&trace.texts[event.device_memory]);
    let reserved = history.is_pool().then(|| event.pool_reserved_bytes.unwrap_or(0).max(level));
    let of_driver = driver.and_then(|it| Some(it.levels[it.at(event.time_ns)? as usize]));
    let total_bytes = memory.total_bytes.or(total_bytes(trace, history));
    let used = total_bytes.zip(memory.free_bytes).map(|(total, free)| total.saturating_sub(free));
    // Managed memory need not be on the GPU.
    let own = of_driver.map(|it| it.min(used.unwrap_or(it))).max(reserved).unwrap_or(0);
    let (rest, context) =
        (used.map(|used| used.saturating_sub(own)), memory.process_bytes.map(|it| it.saturating_sub(own)));
    let context_bytes = rest.zip(context).map(|(rest, context)| context.min(rest));
    Ledger {
        total_bytes,
        tensors_bytes: reserved.map(|_| level),
        allocator_free_bytes: reserved.map(|reserved| reserved - level),
        allocations_bytes: of_driver.map(|_| own - reserved.unwrap_or(0)),
        context_bytes,
        other_processes_bytes: rest.zip(context_bytes).map(|(rest, context)| rest - context),
        context_and_others_bytes: rest.filter(|_| context_bytes.is_none()),
        free_bytes: memory.free_bytes,
    }
}

fn is_fatal(trace: &Trace, history: &History, at: u32) -> bool {
    let event = history.events[at as usize];
    let later_calls = trace.calls.iter().rev().take_while(|call| call.start_ns > event.time_ns);
    let launches = later_calls.filter(|call| {
        trace.threads[call.thread].process == event.process
            && matches!(trace.call_details[call.detail].class, CallClass::Launch | CallClass::GraphLaunch)
    });
    let allocations = history.events[at as usize + 1..].iter().filter(|event| !event.freed);
    let later = launches.take(MOST_CLEAN_UP_EVENTS).count() + allocations.take(MOST_CLEAN_UP_EVENTS).count();
    let has_failed = trace.launcher_property(keys::EXIT).is_some_and(|exit| exit != "status 0");
    later == 0 || (has_failed && later < MOST_CLEAN_UP_EVENTS)
}

fn share(bytes: u64, percent: u64) -> u64 {
    bytes / 100 * percent
}

impl<'a> Attributed<'_, 'a> {
    fn failed_site(&self, at: u32) -> &Site<'a> {
        self.site(self.history.blocks.partition_point(|block| block.from < at))
    }

    fn cause(&self, at: u32, ledger: &Ledger, growth: Option<&Growth>, is_limited: bool) -> (Cause, u64) {
        let (level, asked) = (self.history.levels[at as usize], self.history.events[at as usize].bytes.unwrap_or(0));
        let (cached, free) =
            (ledger.allocator_free_bytes.unwrap_or(0), ledger.free_bytes.filter(|_| !is_limited).unwrap_or(0));
        let unexplained = ledger.context_and_others_bytes.map(|bytes| bytes.saturating_sub(MOST_CONTEXT_BYTES));
        let others = ledger.other_processes_bytes.or(unexplained).filter(|_| !is_limited).unwrap_or(0);
        let room = [cached, free].into_iter().fold(level, u64::saturating_add);
        // Each with the bytes that it holds, and those that would then be there for the request.
        let grown = growth.map_or(0, |growth| growth.bytes);
        let wasted =
            [(Cause::Growth, grown, cached), (Cause::Fragmentation, cached, 0), (Cause::AnotherProcess, others, 0)];
        let would_fit = |&(_, bytes, also): &(Cause, u64, u64)| {
            bytes > 0 && bytes >= share(room, CAUSE_PERCENT) && bytes.saturating_add(also).saturating_add(free) >= asked
        };
        // A limit on the driver's blocks is that of a pool, and what that holds is not known.
        let is_known = !self.steps.are_repeats && (self.history.is_pool() || !is_limited);
        let of_step = self.floor_bytes(at).filter(|_| is_known).map(|floor| level.saturating_sub(floor));
        match (wasted.into_iter().filter(would_fit).max_by_key(|it| it.1), of_step) {
            (Some((cause, bytes, _)), _) => (cause, bytes),
            _ if asked > 0 && asked >= share(room, HUGE_REQUEST_PERCENT) && asked >= of_step.unwrap_or(0) / 2 => {
                (Cause::HugeRequest, asked)
            }
            (_, Some(bytes)) if bytes >= share(room, STEP_PEAK_PERCENT) => (Cause::PeakInStep, bytes),
            (_, Some(bytes)) => (Cause::Resident, level - bytes),
            _ if self.failed_site(at).activity == Activity::SetUp => (Cause::Resident, level),
            _ => (Cause::Unknown, level),
        }
    }

    fn explanation(
        &self,
        cause: Cause,
        bytes: u64,
        growth: Option<&Growth>,
        ledger: &Ledger,
        has_fixes: bool,
    ) -> String {
        let (size, noun) = (units::bytes(bytes), if self.steps.are_repeats { "pass of a loop" } else { "step" });
        match (cause, growth) {
            (Cause::Growth, Some(growth)) => {
                let remedy = if has_fixes { String::new() } else { format!(" {}", for_growth(growth.keeps_graphs)) };
                format!(
                    "Memory grows: {}. That made {size} in {}.{remedy}",
                    growth.in_words(noun),
                    units::count(growth.steps as u64, noun.split(' ').next().unwrap_or(noun))
                )
            }
            (Cause::Fragmentation, _) => {
                format!("The memory is fragmented: the allocator has {size} free, but in no one block of that size.")
            }
            (Cause::AnotherProcess, _) => {
                let at_least = if ledger.other_processes_bytes.is_none() { "at least " } else { "" };
                format!(
                    "Other processes hold {at_least}{size} of this GPU. nvidia-smi lists them; end them, or choose another GPU."
                )
            }
            (Cause::HugeRequest, _) => {
                "That one request is too large. Check its shape, or compute it in parts.".to_owned()
            }
            (Cause::PeakInStep, _) => format!("One step needs too much: it had taken {size} by then."),
            (Cause::Resident, _) => format!(
                "What lasts from step to step takes {size}, and leaves no room. Shard it, offload it, or store it in fewer bits."
            ),
            _ => "The trace does not show the cause. `gpuwhy stats memory` lists what was allocated.".to_owned(),
        }
    }
}

/// The last failure of each process and GPU. A pool's own counts, since it tries again when the driver refuses.
pub fn failures<'a>(scope: &Scope<'a>, histories: &[History<'a>], steps: &[Step]) -> Vec<Failure<'a>> {
    let trace = scope.trace;
    let last = |history: &History| {
        let selected = history.selected(scope);
        selected.rev().find(|&at| {
            history.events[at as usize].failed
                && scope.has_moment(history.events[0].process, history.events[at as usize].time_ns)
        })
    };
    let of_gpu = |heaps: &[History<'a>]| {
        let (leading, driver) = (heaps.last()?, heaps.first().filter(|it| !it.is_pool()));
        let time_ns = |history: &History, at: u32| history.events[at as usize].time_ns;
        let own = last(leading).map(|at| (leading, at));
        // Another library in the process may be the one that gets nothing.
        let outside = driver.and_then(|it| Some((it, last(it)?))).filter(|&(it, at)| {
            own.is_none_or(|(own, own_at)| time_ns(own, own_at) < time_ns(it, at))
                && leading.events.last().is_some_and(|last| last.freed || last.time_ns <= time_ns(it, at))
                && is_fatal(trace, it, at)
        });
        let (history, at) = outside.or(own)?;
        let (event, attributed) = (history.events[at as usize], Attributed::new(scope, history, steps));
        let (ledger, growth) = (ledger(trace, history, at, driver), attributed.growth(at));
        let needed = event.bytes.map(|bytes| bytes.saturating_add(DRIVER_SLACK_BYTES));
        let is_limited = ledger.free_bytes.zip(needed).is_some_and(|(free, needed)| free > needed);
        let (cause, bytes) = attributed.cause(at, &ledger, growth.as_ref(), is_limited);
        let (mut live, mut fixes) = (attributed.live(at), attributed.fixes(0..at + 1, at));
        let categories = super::by_category(&live);
        live.truncate(LIVE_ROWS);
        fixes.sort_by_key(|fix| cause == Cause::Fragmentation && fix.fix != "expandable_segments");
        let has_fixes = fixes.iter().any(|fix| matches!(fix.fix, "no_grad" | "release_cache"));
        let explanation = attributed.explanation(cause, bytes, growth.as_ref(), &ledger, has_fixes);
        let (requested_bytes, device) = (event.bytes, history.heap.device);
        Some(Failure {
            event,
            count: history.events.iter().filter(|event| event.failed).count() as u64,
            source: attributed.failed_site(at).source.map(|source| source.to_string()),
            is_fatal: is_fatal(trace, history, at),
            memory: OutOfMemory {
                requested_bytes,
                device,
                cause,
                explanation,
                ledger,
                is_limited,
                growth,
                live,
                categories,
                fixes,
            },
        })
    };
    by_gpu(histories).filter_map(of_gpu).collect()
}
