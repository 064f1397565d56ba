//! Applies the program's allocations, copies and waits to the checker's state, in the order in which they came.

use super::errors::{Error, Location};
use super::model::allocations::Allocation;
use super::model::order::Stream;
use super::{Checker, Result, State, calls, wording};
use crate::format::keys::error;
use crate::inject::lock;
use crate::inject::recorder::stacks::Stack;
use crate::protocol::check_settings::Tool;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Memory {
    #[default]
    Device,
    Managed,
    Pinned,
    OfGraph,
    /// Within a segment of PyTorch's allocator.
    Tensor,
    Variable,
    /// Another process's, another GPU's or CUDA's own.
    Foreign,
}

#[derive(Clone, Copy, Default)]
pub struct About {
    pub memory: Memory,
    pub context: usize,
    /// Bytes after its end that the checker has added.
    pub padding: u64,
    /// The program allocated it, and should free it.
    pub is_owned: bool,
    /// It is a segment of PyTorch's allocator.
    pub holds_tensors: bool,
    /// A tensor that a graph may use after it has been freed.
    pub is_kept: bool,
    pub stack: Stack,
    pub freed_by: Stack,
}

pub type Buffer = Allocation<About>;

#[derive(Clone, Copy)]
pub struct Rows {
    pub start: u64,
    pub width: u64,
    pub pitch: u64,
    pub count: u64,
}

impl Rows {
    pub fn whole(start: u64, bytes: u64) -> Rows {
        Rows { start, width: bytes, pitch: bytes, count: 1 }
    }

    pub fn end(self) -> u64 {
        self.start.saturating_add(self.pitch.saturating_mul(self.count - 1)).saturating_add(self.width)
    }
}

/// A copy or a memset.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub what: &'static str,
    pub stream: Stream,
    pub stack: Stack,
    pub from: Option<Rows>,
    pub to: Rows,
    /// The rows are those of the first of this many slices. Only a 3D copy's own call says how many rows lie between
    /// one slice's start and the next's, in the source and in the target.
    pub slices: u64,
    pub slice_rows: Option<[u64; 2]>,
    pub is_in_graph: bool,
    pub is_to_host: bool,
    pub is_atomic: bool,
    /// The host goes on only once it is done.
    pub blocks: bool,
}

impl Transfer {
    pub fn new(what: &'static str, stream: Stream, to: Rows) -> Transfer {
        let stack = calls::current().1;
        let (is_in_graph, is_to_host, is_atomic, blocks, slice_rows) = Default::default();
        Transfer {
            what,
            stream,
            stack,
            from: None,
            to,
            slices: 1,
            slice_rows,
            is_in_graph,
            is_to_host,
            is_atomic,
            blocks,
        }
    }

    /// Those whose places are known.
    fn each_slice(self) -> impl Iterator<Item = Transfer> {
        let [from_rows, to_rows] = self.slice_rows.unwrap_or_default();
        let moved =
            |rows: Rows, by: u64| Rows { start: rows.start.saturating_add(by.saturating_mul(rows.pitch)), ..rows };
        (0..if self.slice_rows.is_some() { self.slices } else { 1 }).map(move |slice| Transfer {
            from: self.from.map(|from| moved(from, slice * from_rows)),
            to: moved(self.to, slice * to_rows),
            ..self
        })
    }
}

pub enum Event {
    /// Its address and size. It has a stream if it happens in that stream's order.
    Allocated(u64, u64, About, Option<Stream>),
    Freed(u64, Stack, Option<Stream>),
    FreedByGraph(u64),
    Tensor(u64, u64, About),
    TensorFreed(u64, Stack),
    /// Whether it begins.
    Capture(bool),
    TensorMap(Rows, Stack),
    Transfer(Transfer),
    GraphLaunched,
    /// Whether it is non-blocking.
    StreamCreated(usize, bool),
    Recorded(usize, Stream),
    RecordedAfterAll(usize),
    Awaited(usize, Stream),
    Reached(usize),
    StreamDone(Stream),
    ContextDone(usize),
    AllDone,
    /// A call that may order anything.
    UnknownOrder(&'static str),
}

impl Checker {
    pub(super) fn apply_events(&self, state: &mut State) -> Result {
        let events = std::mem::take(&mut *lock(&self.events));
        for event in events {
            match event {
                Event::Allocated(start, bytes, about, stream) => {
                    self.allocated(state, start, start + bytes, about, stream)
                }
                Event::Freed(start, stack, stream) => self.freed(state, start, stack, stream),
                // All of a graph's kernels see one table, so this waits until they have been launched.
                Event::FreedByGraph(start) => match &mut state.launching {
                    Some(launching) => launching.frees.push(start),
                    None => self.freed(state, start, calls::current().1, None),
                },
                Event::Tensor(start, bytes, about) => state.add_tensor(start, start + bytes, about),
                Event::TensorFreed(start, stack) => state.free_tensor(start, stack),
                Event::Capture(begins) => state.capture(begins),
                Event::TensorMap(rows, stack) => {
                    state.judge_extent("A map for tensor (TMA) copies reaches", rows, stack)
                }
                Event::Transfer(transfer) => self.transferred(state, transfer)?,
                Event::GraphLaunched => state.changes += u32::from(self.settings.tool.follows_threads()),
                Event::StreamCreated(handle, is_non_blocking) => state.order.stream_created(handle, is_non_blocking),
                Event::Recorded(event, stream) => state.order.record(event, stream),
                Event::RecordedAfterAll(event) => state.order.record_after_all(event),
                Event::Awaited(event, stream) => state.order.stream_waits(stream, event),
                Event::Reached(event) => state.order.host_waits_for_event(event),
                Event::StreamDone(stream) => state.order.host_waits_for_stream(stream),
                Event::ContextDone(context) => state.order.host_waits(Some(context)),
                Event::AllDone => state.order.host_waits(None),
                Event::UnknownOrder(what) => {
                    state.order.host_waits(None);
                    state.errors.not_modelled(&format!("{what}, which are taken to order all earlier work"), "");
                }
            }
        }
        state.settle_copies();
        Ok(())
    }

    fn transferred(&self, state: &mut State, mut transfer: Transfer) -> Result {
        let is_unplaced = transfer.slices > 1 && transfer.slice_rows.is_none();
        if is_unplaced && self.settings.tool.has_shadows() {
            state.errors.not_modelled("the later slices of 3D copies in graphs and batches", "");
        }
        // The later slices may lie anywhere in the rest of the buffer.
        let target = state.allocations.overlapping(transfer.to.start, transfer.to.start + 1).next();
        if let Some(target) = target.filter(|_| is_unplaced && self.settings.tool == Tool::Initcheck) {
            transfer.to = Rows::whole(transfer.to.start, target.end - transfer.to.start);
        }
        for slice in transfer.each_slice() {
            match self.settings.tool {
                Tool::Initcheck => self.follow_writes(state, &slice)?,
                Tool::Streamcheck => state.order_transfer(&slice),
                _ => state.judge_against_padding(&slice),
            }
        }
        Ok(())
    }

    fn allocated(&self, state: &mut State, mut start: u64, mut end: u64, about: About, stream: Option<Stream>) {
        if self.settings.tool.follows_threads() || start >= end {
            return;
        }
        if self.settings.tool == Tool::Memcheck && about.holds_tensors {
            return state.segments.all.set(start..end, about.context);
        }
        // Another GPU has been given access to a segment.
        if state.segments.all.at(start).is_some() {
            return;
        }
        let in_the_way: Vec<Buffer> = state.allocations.overlapping(start, end).copied().collect();
        for old in in_the_way {
            // Each context that can reach a buffer tells of it again.
            if old.start <= start
                && end <= old.end + old.about.padding
                && matches!(about.memory, Memory::Foreign | Memory::Pinned | Memory::Variable)
            {
                return self.drop_shadow(state, old.born, Tool::Initcheck);
            }
            // Allocations of one graph may share addresses.
            if about.memory == Memory::OfGraph && old.about.memory == Memory::OfGraph {
                (start, end) = (start.min(old.start), end.max(old.end));
                state.launching.iter_mut().for_each(|launching| launching.frees.retain(|&freed| freed != old.start));
            }
            self.remove(state, old.start, about.stack);
        }
        if about.padding == 0 {
            self.note_unpadded(state, about.memory);
        }
        let buffer = state.allocations.insert(start, end, about);
        state.changes += 1;
        self.add_shadow(state, &buffer);
        if let Some(stream) = stream.filter(|_| self.settings.tool == Tool::Streamcheck) {
            let to = Rows::whole(start, end - start);
            state.order_transfer(&Transfer { stack: about.stack, ..Transfer::new("An allocation", stream, to) });
        }
    }

    pub(super) fn freed(&self, state: &mut State, start: u64, stack: Stack, stream: Option<Stream>) {
        if state.segments.all.at(start).is_some() {
            return state.free_segment(start, stack);
        }
        let Some(&buffer) = state.allocations.overlapping(start, start + 1).find(|found| found.start == start) else {
            return;
        };
        match stream {
            _ if self.settings.tool != Tool::Streamcheck || buffer.about.memory == Memory::OfGraph => {}
            Some(stream) => {
                let to = Rows::whole(start, buffer.end - start);
                state.order_transfer(&Transfer { stack, ..Transfer::new("A free", stream, to) });
            }
            // cudaFree waits for the GPU.
            None => state.order.host_waits(Some(buffer.about.context)),
        }
        self.remove(state, start, stack);
    }

    fn remove(&self, state: &mut State, start: u64, stack: Stack) {
        let Some(gone) = state.allocations.remove(start, |about| about.freed_by = stack) else { return };
        state.changes += 1;
        state.order.freed(gone.born);
        self.types.freed(&(gone.start..gone.end));
        self.drop_shadow(state, gone.born, self.settings.tool);
    }

    /// Of one context, or of all.
    pub(super) fn report_leaks(&self, state: &mut State, context: Option<usize>) {
        let is_left = |buffer: &&Buffer| context.is_none_or(|context| buffer.about.context == context);
        let left: Vec<Buffer> = state.allocations.live().filter(is_left).copied().collect();
        for buffer in left {
            state.allocations.remove(buffer.start, |about| about.freed_by = calls::current().1);
            state.shadows.remove(&buffer.born);
            state.changes += 1;
            let About { memory, is_owned, stack, .. } = buffer.about;
            if self.settings.finds_leaks && is_owned && !matches!(memory, Memory::Variable | Memory::Foreign) {
                let message = format!("{} is never freed", crate::capitalised(&wording::buffer(&buffer)));
                state.errors.add_from_host(Error::new(error::LEAK, message, Location { stack, ..Location::default() }));
            }
        }
    }
}
