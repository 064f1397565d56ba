//! A recording whose events are too many to hold. They wait in temporary files, and are looked at in excerpts.
//!
//! Names, stacks, readings and the driver's allocations stay in memory, so an id means the same in every excerpt.

mod excerpt;
mod packed;
mod shelf;
mod tensors;

use std::io;
use std::ops::Range;

pub use self::packed::{Packed, PackedEvents};
use self::shelf::{Shelf, Shelved};
use self::tensors::Tensors;
use super::TraceBuilder;
use super::link::PendingSync;
use super::sort::sort_by_key;
use super::times::stale_starts;
use crate::format::{Batch, WorkKind};
use crate::import::Sink;
use crate::model::{Call, Process, Span, Trace, Work};
use crate::table::Id;

/// So many blocks hold as many events as are kept in memory. An excerpt reads whole blocks, and drops a part of few.
const BLOCKS: usize = 1024;
/// The start of one event in so many is kept, to tell where a run has how many.
const MARKS_IN_A_BLOCK: usize = 32;

struct Shelves {
    work: Shelf<Work, 5>,
    calls: Shelf<Call, 5>,
    spans: Shelf<Span, 6>,
    syncs: Shelf<PendingSync, 9>,
    tensors: Tensors,
    block_rows: usize,
    marks_ns: Vec<i64>,
}

impl Shelves {
    fn new(block_rows: usize) -> io::Result<Self> {
        let (work, calls, spans, syncs) = (Shelf::new()?, Shelf::new()?, Shelf::new()?, Shelf::new()?);
        Ok(Shelves { work, calls, spans, syncs, tensors: Tensors::new()?, block_rows, marks_ns: Vec::new() })
    }

    fn events_between_marks(&self) -> usize {
        self.block_rows.div_ceil(MARKS_IN_A_BLOCK)
    }

    /// Takes blocks of at least that many rows. Where the disk is full, the rest stays with the builder.
    fn take_from(&mut self, builder: &mut TraceBuilder, fewest_rows: usize) -> io::Result<()> {
        fn take<T: Shelved<N>, const N: usize>(
            (shelf, rows): (&mut Shelf<T, N>, &mut Vec<T>),
            (fewest, most): (usize, usize),
            mut mark: impl FnMut(&[T]),
        ) -> io::Result<()> {
            let (mut blocks, mut taken) = (rows.chunks(most).filter(|block| block.len() >= fewest), 0);
            let outcome = blocks.try_for_each(|block| {
                shelf.put(block)?;
                mark(block);
                taken += block.len();
                Ok(())
            });
            rows.drain(..taken);
            rows.shrink_to(most * 16);
            outcome
        }
        let (trace, sizes, step) = (&mut builder.trace, (fewest_rows, self.block_rows), self.events_between_marks());
        let marks_ns = &mut self.marks_ns;
        take((&mut self.work, &mut trace.work.0), sizes, |rows| marks_ns.extend(starts_ns(rows, step)))?;
        take((&mut self.calls, &mut trace.calls.0), sizes, |rows| marks_ns.extend(starts_ns(rows, step)))?;
        take((&mut self.spans, &mut trace.spans.0), sizes, |rows| marks_ns.extend(starts_ns(rows, step)))?;
        self.tensors.take_from(&mut trace.allocations);
        let Tensors { shelf, waiting, envelope, .. } = &mut self.tensors;
        take((shelf, waiting), sizes, |rows| envelope.extend(rows.chunks(step).flat_map(tensors::extremes)))?;
        take((&mut self.syncs, &mut builder.syncs), sizes, |_| ())
    }

    fn give_back(self, builder: &mut TraceBuilder) -> io::Result<()> {
        fn give<T: Shelved<N>, const N: usize>(shelf: Shelf<T, N>, rows: &mut Vec<T>) -> io::Result<()> {
            let later = std::mem::replace(rows, Vec::with_capacity(shelf.rows_where(|_| true) + rows.len()));
            shelf.read(|_| true, |row| rows.push(row))?;
            rows.extend(later);
            Ok(())
        }
        give(self.work, &mut builder.trace.work.0)?;
        give(self.calls, &mut builder.trace.calls.0)?;
        give(self.spans, &mut builder.trace.spans.0)?;
        // Events of one moment keep their order.
        builder.trace.allocations.splice(0..0, self.tensors.waiting);
        give(self.tensors.shelf, &mut builder.trace.allocations)?;
        give(self.syncs, &mut builder.syncs)
    }
}

fn starts_ns<T: Shelved<N>, const N: usize>(rows: &[T], step: usize) -> impl Iterator<Item = i64> {
    rows.iter().step_by(step).map(|row| row.place().first_start_ns)
}

/// Builds a [`Trace`] of up to `most_held` events, and a [`LongTrace`] of more where it can.
pub struct LongBuilder {
    builder: TraceBuilder,
    most_held: usize,
    shelves: Option<Shelves>,
    /// The disk has no room, or the trace is of another kind.
    is_held_whole: bool,
}

pub enum Opened {
    Whole(Box<Trace>),
    Long(Box<LongTrace>),
}

impl Sink for LongBuilder {
    fn add(&mut self, source: u64, batch: Batch) {
        self.builder.add(source, batch);
        let trace = &self.builder.trace;
        let events = trace.work.len() + trace.calls.len() + trace.spans.len() + trace.allocations.len();
        let is_long = self.shelves.is_some() || events > self.most_held;
        if is_long && !self.is_held_whole {
            self.is_held_whole = self.builder.only_user().is_none() || self.shelve(self.block_rows()).is_err();
        }
    }
}

impl LongBuilder {
    pub fn new(most_held: usize) -> Self {
        LongBuilder { builder: TraceBuilder::default(), most_held, shelves: None, is_held_whole: false }
    }

    fn block_rows(&self) -> usize {
        self.most_held.div_ceil(BLOCKS)
    }

    fn shelve(&mut self, fewest_rows: usize) -> io::Result<()> {
        let block_rows = self.block_rows();
        let shelves = match &mut self.shelves {
            Some(shelves) => shelves,
            none => none.insert(Shelves::new(block_rows)?),
        };
        shelves.take_from(&mut self.builder, fewest_rows)
    }

    pub fn finish(mut self) -> io::Result<Opened> {
        stale_starts::finish(&mut self.builder);
        let is_long = self.shelves.is_some() && !self.is_held_whole && self.builder.has_only_a_timeline();
        let process = self.builder.only_user().filter(|_| is_long && self.shelve(1).is_ok());
        let LongBuilder { mut builder, shelves, .. } = self;
        let (process, mut shelves) = match (process, shelves) {
            (Some(process), Some(shelves)) => (process, shelves),
            (_, shelves) => {
                shelves.map_or(Ok(()), |shelves| shelves.give_back(&mut builder))?;
                return Ok(Opened::Whole(builder.finish().into()));
            }
        };
        builder.trace.allocations.extend(std::mem::take(&mut shelves.tensors.envelope));
        builder.settle();
        let origin_ns = builder.trace.origin_ns;
        shelves.work.move_to_origin(origin_ns);
        shelves.calls.move_to_origin(origin_ns);
        shelves.spans.move_to_origin(origin_ns);
        shelves.tensors.shelf.move_to_origin(origin_ns);
        shelves.marks_ns.iter_mut().for_each(|mark_ns| *mark_ns -= origin_ns);
        sort_by_key(&mut shelves.marks_ns, |&mark_ns| mark_ns);
        super::finish::sort_events(&mut builder.trace);
        Ok(Opened::Long(LongTrace { builder, shelves, process }.into()))
    }
}

impl TraceBuilder {
    /// The process that used a GPU, if there is just one. Other tools' times need mending, which takes them all.
    fn only_user(&self) -> Option<Id<Process>> {
        let (trace, process) = (&self.trace, self.trace.streams.first()?.process);
        let is_ours = trace.processes.iter().all(Process::is_ours);
        (is_ours && trace.streams.iter().all(|stream| stream.process == process)).then_some(process)
    }

    /// Whether nothing refers to single launches from afar, as counters, errors and Vulkan's submissions do.
    fn has_only_a_timeline(&self) -> bool {
        let trace = &self.trace;
        (trace.stalls.is_empty() && trace.errors.is_empty() && trace.queues.kinds.is_empty())
            && (trace.watched.steps.is_empty() && trace.watched.hold_ups.is_empty())
            && trace.samples.iter().all(|sample| sample.kernel.is_empty())
            && trace.details.iter().all(|detail| detail.kind != WorkKind::Graph)
    }
}

pub struct LongTrace {
    /// Of calls and spans it has only those that never ended.
    builder: TraceBuilder,
    shelves: Shelves,
    /// The one that used a GPU.
    pub process: Id<Process>,
}

impl LongTrace {
    /// All but the events, and of the tensors only their envelope.
    pub fn outline(&self) -> &Trace {
        &self.builder.trace
    }

    /// About how many calls, spans, kernels and copies there are.
    pub fn events(&self) -> usize {
        self.shelves.marks_ns.len() * self.shelves.events_between_marks()
    }

    /// The time about so many events later, or earlier. `None` beyond the run's ends.
    pub fn time_after(&self, time_ns: i64, events: isize) -> Option<i64> {
        let (marks_ns, marks) = (&self.shelves.marks_ns, events / self.shelves.events_between_marks() as isize);
        marks_ns.get(marks_ns.partition_point(|&mark_ns| mark_ns <= time_ns).checked_add_signed(marks)?).copied()
    }

    /// An excerpt has only the envelope of the tensors, until this gives it all of those in that time.
    pub fn add_tensors(&self, excerpt: &mut Trace, time: &Range<i64>) -> io::Result<()> {
        self.shelves.tensors.fill_in(&mut excerpt.allocations, time)
    }

    pub fn into_whole(self) -> io::Result<Trace> {
        let LongTrace { mut builder, shelves, .. } = self;
        builder.trace.allocations.retain(|event| !tensors::is_tensors(event));
        shelves.give_back(&mut builder)?;
        Ok(builder.put_in_order())
    }
}
