//! Gives each launch what its patches need: its site, and the table of allocations as they are now.
//!
//! Each stream has a table of its own, which is rewritten in that stream's order. So a kernel sees the allocations of
//! its launch, however late it runs, and memcheck never has to wait for one.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::errors::Location;
use super::mailboxes::Seen;
use super::model::cubin::{Function, Unseen};
use super::model::layout::{self, Mailbox, Sighting};
use super::model::order::Stream;
use super::modules::Module;
use super::nan::operators;
use super::{Checker, Result, State, calls, wording};
use crate::inject::recorder::stacks::Stack;
use crate::nvidia::sanitizer::LaunchData;
use crate::protocol::check_settings::Tool;
use crate::text;

const SITES_AT_A_TIME: u64 = 4096;

/// The module, the function, the table, the stack, whether it is checked, whether leniently, whether in a graph, and
/// what the GPU is told.
type SiteKey = (usize, usize, u64, Stack, [bool; 3], Terms);

/// What a kernel is held to. All of a graph's kernels are given the site that was set last, so each node's terms are
/// wide enough for the nodes before it too.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Terms {
    is_checked: bool,
    shared_to: u32,
    frame_bytes: u32,
}

/// The checker's memory in one of CUDA's contexts.
pub struct Context {
    pub mailbox: u64,
    pub reports: Vec<Seen>,
    /// nancheck's, or 0; and how many of its sightings have been read.
    pub log: u64,
    pub logged: u64,
    pub address: u64,
    /// By stream.
    tables: FxHashMap<usize, Table>,
    /// Their addresses.
    sites: FxHashMap<SiteKey, u64>,
    /// By module and function.
    kernels: FxHashMap<(usize, usize), Kernel>,
    free_sites: std::ops::Range<u64>,
}

#[derive(Clone)]
struct Kernel {
    name: &'static str,
    is_wanted: bool,
    /// Keeping the module keeps its address, which is the key, from being used again.
    module: Arc<Module>,
    function: Function,
    is_located: bool,
    /// Its first site's id.
    number: u64,
    seeks_global_races: bool,
}

#[derive(Default)]
struct Table {
    address: u64,
    room: usize,
    count: usize,
    changes: Option<u32>,
}

#[derive(Clone)]
pub struct Site {
    pub place: Location,
    pub module: Arc<Module>,
    /// Its table lacks the module's variables, so its reports may be about those.
    pub is_lenient: bool,
    /// Of its first launch, to turn a thread's number into its index.
    pub block: [u32; 2],
    is_checked: bool,
    is_node: bool,
}

/// The site of the kernel that holds an instruction, given the one that the GPU named. `None` if it is not checked.
pub fn site_of(sites: &[Site], id: u32, pc: u64) -> Option<Site> {
    let named = sites.get(id as usize)?;
    if !named.is_node {
        return Some(named.clone());
    }
    let nodes = || sites.iter().filter(|site| site.is_node && site.place.stack == named.place.stack);
    let own = nodes().filter(|site| site.module.instruction(pc).is_some_and(|found| found.0 == site.place.kernel));
    match own.max_by_key(|site| site.is_checked) {
        Some(site) => site.is_checked.then(|| site.clone()),
        // It is in a function that any of the module's kernels may have called.
        None => {
            let site = nodes().find(|site| site.module.instruction(pc).is_some()).unwrap_or(named);
            Some(Site { place: Location { kernel: "", ..site.place }, ..site.clone() })
        }
    }
}

impl Site {
    pub fn at(&self, pc: u64, block: [u32; 3], thread: [u32; 3]) -> Location {
        let instruction = self.module.instruction(pc).map(|(name, offset)| (self.module.checksum, name, offset));
        Location { instruction, block_and_thread: Some((block, thread)), ..self.place }
    }

    pub fn thread_index(&self, number: u32) -> [u32; 3] {
        let [width, height] = self.block.map(|size| size.max(1));
        [number % width, number / width % height, number / width / height]
    }
}

/// A kernel or a graph, until its call returns.
pub struct Launching {
    pub stream: Stream,
    pub place: Location,
    /// Its address, and its count of entries.
    pub table: (u64, usize),
    pub frees: Vec<u64>,
    /// One of its kernels that may wait for a word of memory to change.
    pub polling_kernel: Option<&'static str>,
    new_kernels: Vec<(Arc<Module>, &'static str)>,
    writes_unseen: bool,
    terms: Option<Terms>,
}

impl Checker {
    pub(super) fn new_context(&self, context: usize, stream: usize) -> Result<Context> {
        let (api, tool) = (&self.api, self.settings.tool);
        let on_host = |bytes| {
            // SAFETY: it is host memory of that size.
            api.allocate(context, bytes, true).inspect(|&start| unsafe { (start as *mut u8).write_bytes(0, bytes) })
        };
        let zeros = |is_needed, bytes| if is_needed { api.allocate_zeros(context, bytes, stream) } else { Ok(0) };
        let (is_nancheck, follows_threads) = (tool == Tool::Nancheck, tool.follows_threads());
        let mailbox = on_host(size_of::<Mailbox>())?;
        let log = if is_nancheck { on_host(layout::SIGHTINGS * size_of::<Sighting>())? } else { 0 };
        let addresses = [
            mailbox,
            zeros(
                follows_threads || is_nancheck,
                if is_nancheck { layout::VALUE_CELLS_BYTES } else { layout::CELLS_BYTES },
            )?,
            zeros(follows_threads, layout::THREADS_BYTES)?,
            zeros(tool == Tool::Racecheck, layout::GLOBAL_CELLS_BYTES)?,
            zeros(follows_threads, layout::MARKS_BYTES)?,
            log,
            zeros(is_nancheck, layout::TALLIES * layout::TALLY_BYTES)?,
        ];
        let address = api.allocate(context, layout::CONTEXT_WORDS * 8, false)?;
        api.upload(address, &layout::context(addresses), stream)?;
        api.synchronize(stream)?;
        let (reports, tables, sites, kernels) = Default::default();
        Ok(Context { mailbox, reports, log, logged: 0, address, tables, sites, kernels, free_sites: 0..0 })
    }

    fn refresh(&self, state: &mut State, table: &mut Table, stream: Stream) -> Result {
        if table.changes == Some(state.changes) {
            return Ok(());
        }
        let is_nancheck = self.settings.tool == Tool::Nancheck;
        let entries = if is_nancheck { self.types.entries() } else { self.entries(state, stream)? };
        if entries.len() >= table.room {
            // The old one stays, since kernels in the queue still read it.
            table.room = (entries.len() * 4).max(256);
            table.address = self.api.allocate(stream.context, 8 + table.room * size_of::<layout::Entry>(), false)?;
        }
        (table.changes, table.count) = (Some(state.changes), entries.len());
        let version =
            if self.settings.tool.follows_threads() || is_nancheck { state.changes } else { state.allocations.version };
        let words = [&[u64::from(version) << 32 | entries.len() as u64], entries.as_flattened()].concat();
        self.api.upload(table.address, &words, stream.handle)
    }

    pub(super) fn launch_begins(&self, state: &mut State, data: LaunchData, stream: Stream, is_node: bool) -> Result {
        if self.settings.tool == Tool::Nancheck {
            // SAFETY: the API gives the kernel's name.
            let name = unsafe { text(data.name()) };
            (!is_node).then(|| self.note_kernel(state, Some(&name)));
            if self.modules.get(data.module()).is_none() {
                let gap = "NCCL's kernels, and libraries' outside PyTorch's operators";
                match is_node || operators::is_in_one() {
                    true => state.checked += 1,
                    false => state.errors.not_modelled(gap, self.recorder.intern(&name)),
                }
                return Ok(());
            }
        }
        let stream = Stream { context: data.context(), ..stream };
        let mut context = match state.contexts.remove(&stream.context) {
            Some(known) => known,
            None => self.new_context(stream.context, stream.handle)?,
        };
        let site = self.prepare(state, &mut context, data, stream, is_node);
        state.contexts.insert(stream.context, context);
        let Some(site) = site? else { return Ok(()) };
        // SAFETY: it takes handles, and an address on the GPU.
        let code = unsafe { (self.api.set_launch_data)(data.launch(), data.function(), stream.handle, site) };
        self.api.result("prepare a launch", code)
    }

    /// Returns the address of the launch's site; `None` for a kernel that has no patches.
    fn prepare(
        &self,
        state: &mut State,
        context: &mut Context,
        data: LaunchData,
        stream: Stream,
        is_node: bool,
    ) -> Result<Option<u64>> {
        // SAFETY: the API gives the kernel's name.
        let name = || self.recorder.intern(&unsafe { text(data.name()) });
        let Some(module) = self.modules.get(data.module()) else {
            state.errors.not_modelled("kernels whose code could not be read", name());
            return Ok(None);
        };
        let (module_key, stack) = (Arc::as_ptr(&module) as usize, calls::current().1);
        let kernel = context.kernels.entry((module_key, data.function())).or_insert_with(|| {
            // With no word of its shared memory, all of that is allowed.
            let function = module.cubin.functions.get(name()).copied().unwrap_or(Function::UNKNOWN);
            let (is_wanted, number) = (self.selection.has_name(name()), state.sites.len() as u64);
            let seeks_global_races = self.settings.tool == Tool::Racecheck && module.cubin.takes_global_race_patch();
            Kernel { name: name(), is_wanted, module, function, is_located: false, number, seeks_global_races }
        });
        let is_new = !std::mem::replace(&mut kernel.is_located, true);
        let Kernel { name, is_wanted, module, function, number, seeks_global_races, .. } = kernel.clone();
        let is_matched = is_wanted && self.selection.is_in_range(self.recorder);
        let (skip, count) = self.settings.filter.launches.unwrap_or((0, u64::MAX));
        let is_checked = is_matched && (skip..skip.saturating_add(count)).contains(&state.matched);
        (state.matched, state.checked) = (state.matched + u64::from(is_matched), state.checked + u64::from(is_checked));

        let (table, tool) = (context.tables.entry(stream.handle).or_default(), self.settings.tool);
        if state.launching.is_none() && tool == Tool::Nancheck {
            self.number_launch(state, is_node);
        }
        // All of a graph's kernels must share a table that is read back once, or whose version names the launch.
        if state.launching.is_none() || !matches!(tool, Tool::Streamcheck | Tool::Nancheck) {
            self.refresh(state, table, stream)?;
        }
        let place = Location { kernel: name, stack, ..Location::default() };
        let launching = state.launching.get_or_insert_with(|| Launching {
            stream,
            place: if is_node { Location { what: "A graph", kernel: "", ..place } } else { place },
            table: (table.address, table.count),
            frees: Vec::new(),
            polling_kernel: None,
            new_kernels: Vec::new(),
            writes_unseen: false,
            terms: None,
        });
        launching.new_kernels.extend(is_new.then(|| (module.clone(), name)));
        launching.polling_kernel = launching.polling_kernel.or(function.may_wait.then_some(name));
        launching.writes_unseen |=
            function.unseen().any(|kind| matches!(kind, Unseen::TensorStore | Unseen::BulkCopy | Unseen::SurfaceStore));
        let unseen = function.unseen().filter_map(|kind| wording::unseen(kind, tool, module.has_bulk_patches));
        let inside = match tool {
            Tool::Streamcheck if is_node => Some("races between the nodes of one graph"),
            Tool::Racecheck if is_node => Some("races in global memory, in graphs"),
            Tool::Racecheck if !seeks_global_races => {
                Some("races in global memory, in code that was compiled without -lineinfo or uses cp.async or wgmma")
            }
            Tool::Racecheck if function.fences == layout::MAY_POLL => {
                Some("races in global memory, in kernels that have both fences and volatile loads")
            }
            _ => None,
        };
        unseen.chain(inside).filter(|_| is_checked).for_each(|what| state.errors.not_modelled(what, name));

        // A kernel that reads unseen would be blamed for the NaNs that it was given.
        let reads_unseen = |kind| matches!(kind, Unseen::TensorLoad | Unseen::BulkCopy | Unseen::Texture);
        let is_checked = is_checked && !(tool == Tool::Nancheck && function.unseen().any(reads_unseen));
        let is_lenient = self.modules.lacks_variables(data.module());
        let Function { shared_from, shared_to, frame_bytes, fences, .. } = function;
        let terms = match launching.terms.filter(|_| is_node) {
            None => Terms { is_checked, shared_to, frame_bytes },
            Some(earlier) => Terms {
                is_checked: is_checked || earlier.is_checked,
                shared_to: shared_to.max(earlier.shared_to),
                frame_bytes: 0,
            },
        };
        launching.terms = Some(terms);
        let key = (module_key, data.function(), table.address, stack, [is_checked, is_lenient, is_node], terms);
        if let Some(&address) = context.sites.get(&key) {
            return Ok(Some(address));
        }
        const SITE_BYTES: u64 = size_of::<layout::Site>().next_multiple_of(64) as u64;
        if context.free_sites.is_empty() {
            let start = self.api.allocate(stream.context, (SITES_AT_A_TIME * SITE_BYTES) as usize, false)?;
            context.free_sites = start..start + SITES_AT_A_TIME * SITE_BYTES;
        }
        let address = context.free_sites.start;
        context.free_sites.start += SITE_BYTES;
        let site = layout::Site {
            table: table.address,
            context: context.address,
            id: state.sites.len() as u32,
            is_checked: terms.is_checked.into(),
            shared_from,
            shared_to: terms.shared_to,
            frame_bytes: terms.frame_bytes,
            is_lenient: is_lenient.into(),
            lowest: u64::MAX,
            highest: 0,
            function: number,
            // A graph's kernels share a site, so nothing sure tells one's notes from the next one's.
            fences: if is_node { layout::MAY_POLL } else { fences },
            is_node: is_node.into(),
        };
        context.sites.insert(key, address);
        state.sites.push(Site {
            place,
            module,
            is_lenient,
            block: [data.block_x(), data.block_y()],
            is_checked,
            is_node,
        });
        self.api.upload(address, &[site], stream.handle).map(|()| Some(address))
    }

    /// Once the call has returned.
    pub(super) fn launch_ends(&'static self, state: &mut State) -> Result {
        let Some(launching) = state.launching.take() else { return Ok(()) };
        launching.new_kernels.iter().for_each(|(module, name)| module.locate(self, name));
        self.settings.tool.has_shadows().then(|| self.outwait_polling(&launching)).transpose()?;
        // A fault is told by the program's next call.
        if self.settings.tool.has_shadows() && self.api.synchronize(launching.stream.handle).is_err() {
            state.errors.is_context_dead = true;
        } else if self.settings.tool == Tool::Streamcheck {
            self.order_launch(state, &launching)?;
        }
        if launching.writes_unseen {
            let all: Vec<u32> = state.shadows.keys().copied().collect();
            all.into_iter().for_each(|allocation| self.drop_shadow(state, allocation, Tool::Initcheck));
        }
        launching.frees.iter().for_each(|&start| self.freed(state, start, launching.place.stack, None));
        self.read_mailboxes(state);
        Ok(())
    }

    pub(super) fn context_ends(&'static self, context: usize) {
        self.modules.forget_context(context);
        self.with_state(|state| {
            self.read_mailboxes(state);
            state.count_reports();
            state.contexts.remove(&context);
            state.nans.forget_context(context);
            let segments =
                state.segments.all.iter().filter(|(_, owner)| **owner == context).map(|(segment, _)| segment);
            Vec::from_iter(segments).iter().for_each(|segment| state.segments.all.clear(segment));
            self.report_leaks(state, Some(context));
            Ok(())
        });
    }
}
