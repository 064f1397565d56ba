//! Judges one process's steps as they come, in memory that does not grow.

use std::collections::{BTreeMap, VecDeque};

use gpuwhy_trace::format::{Batch, HoldUpRow, Text, WatchedStepRow};
use rustc_hash::FxHashMap;

use super::polling::Polling;
use super::times::{self, Glimpse, Times};
use super::{Size, Trigger, length_ns};
use crate::base::cause::Cause;
use crate::base::durations::{median, total_ns};
use crate::base::thresholds::steps::STALLED_STEP_FACTOR;
use crate::base::thresholds::watch::*;
use crate::index::host::{Activity, Marks};
use crate::steps::StepKind;

const MOST_SIZES: usize = 512;
const MOST_FRAMES: usize = 1 << 20;
const MOST_WAITING: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Limits {
    /// A slow step takes this many times as long as usual, and at least so much longer.
    pub factor: f64,
    pub least_ns: i64,
    pub hang_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alarm {
    pub trigger: Trigger,
    pub cause: Cause,
    pub start_ns: i64,
    pub end_ns: i64,
    /// For each step.
    pub extra_ns: i64,
}

pub struct Judged {
    pub row: WatchedStepRow,
    pub kind: StepKind,
    pub times: Times,
    /// It is a slow step.
    pub alarm: Option<Alarm>,
}

#[derive(Default)]
struct Peers {
    steps: VecDeque<(i64, Times)>,
    /// The median step, and the length that nine in ten stay below.
    usual: Option<(i64, Times, i64)>,
    last_block: u64,
}

pub struct Judge {
    limits: Limits,
    marks: FxHashMap<u32, Marks>,
    polling: Polling,
    /// These have come for steps that have not ended yet.
    samples: Vec<Glimpse<u32>>,
    hold_ups: VecDeque<(i64, i64, Times)>,
    kinds: BTreeMap<Size, StepKind>,
    peers: FxHashMap<Size, Peers>,
    block: Vec<(WatchedStepRow, Times)>,
    blocks: u64,
    is_slowed: bool,
    hang_start_ns: i64,
}

impl Judge {
    pub fn new(limits: Limits) -> Judge {
        let (marks, polling, samples, hold_ups, kinds, peers, block) = Default::default();
        Judge {
            limits,
            marks,
            polling,
            samples,
            hold_ups,
            kinds,
            peers,
            block,
            blocks: 0,
            is_slowed: false,
            hang_start_ns: 0,
        }
    }

    /// With `are_others`, steps are cut in another way from now on.
    pub fn learn(&mut self, kinds: &[(Size, StepKind)], are_others: bool) {
        if are_others {
            (self.peers, self.block, self.blocks, self.kinds) = Default::default();
        }
        for &(size, kind) in kinds.iter().take(MOST_SIZES.saturating_sub(self.kinds.len())) {
            // A short listen may show less of a step than an earlier one did.
            let known = self.kinds.entry(size).or_insert(kind);
            if matches!(known, StepKind::Step | StepKind::Repeat | StepKind::Inference) && kind != StepKind::Repeat {
                *known = kind.max(if *known == StepKind::Repeat { kind } else { *known });
            }
        }
    }

    fn kind_of(&self, size: Size) -> StepKind {
        let distance = |other: &Size| (other.launches.abs_diff(size.launches), other.blocks.abs_diff(size.blocks));
        let is_like =
            |(launches, blocks): (u32, u32)| launches <= 1 && f64::from(blocks) <= 2.0 * LIKE_SIZE_FACTOR.log2();
        let like = self.kinds.iter().filter(|(other, _)| is_like(distance(other)));
        like.min_by_key(|(other, _)| (distance(other).1, distance(other).0)).map_or(StepKind::Step, |(_, kind)| *kind)
    }

    fn trains(&self) -> bool {
        self.kinds.values().any(|&kind| kind == StepKind::Train)
    }

    fn activity(&self, python: u32, native: u32) -> Activity {
        let marks = |id| self.marks.get(&id).copied().unwrap_or_default();
        marks(python).then(marks(native)).activity
    }

    /// Writes its judgements into the batch's rows. Returns the steps, and the alarms that are not those of one step.
    pub fn take(&mut self, batch: &mut Batch) -> (Vec<Judged>, Vec<Alarm>) {
        if self.marks.len() > MOST_FRAMES {
            (self.marks, self.polling) = Default::default();
        }
        self.polling.learn(batch);
        for row in &batch.stack_frames {
            let own = Marks::of_frame(row.kind, batch.text(row.function), batch.text(row.file), batch.text(row.module));
            self.marks.insert(row.id, self.marks.get(&row.parent).map_or(own, |caller| caller.then(own)));
        }
        for row in &batch.gap_samples {
            let activity = times::activity(row.state, self.activity(row.python_stack, row.native_stack));
            let (is_native, is_asleep) = (row.python_stack == 0, row.is_asleep);
            self.samples.push(Glimpse {
                time_ns: row.time_ns,
                thread: row.thread,
                activity,
                is_native,
                is_asleep,
                stack: row.python_stack,
            });
        }
        self.samples.sort_by_key(|sample| sample.time_ns);
        let mut alarms = Vec::new();
        for row in &mut batch.hold_ups {
            alarms.extend(self.take_hold_up(row, &batch.texts[row.call.0 as usize]));
        }
        self.samples.drain(..self.samples.len().saturating_sub(MOST_WAITING));
        self.hold_ups.drain(..self.hold_ups.len().saturating_sub(MOST_WAITING));
        let (mut steps, mut texts) = (Vec::new(), BTreeMap::new());
        for row in &mut batch.watched_steps {
            let step = self.take_step(row);
            row.kind = *texts.entry(step.kind).or_insert_with(|| {
                batch.texts.push(step.kind.as_str().into());
                Text(batch.texts.len() as u32 - 1)
            });
            steps.push(step);
            alarms.extend(self.end_block());
        }
        (steps, alarms)
    }

    fn take_hold_up(&mut self, row: &mut HoldUpRow, call: &str) -> Option<Alarm> {
        let (start_ns, end_ns) = (row.start_ns, row.start_ns + row.duration_ns);
        // A server that has finished its work waits for more, but a training loop always has some.
        let may_rest = call.is_empty() && row.follows_wait && !self.trains();
        if row.open {
            let is_hang =
                row.duration_ns >= self.limits.hang_ns && !may_rest && !(call.is_empty() && self.peers.is_empty());
            let alarm = Alarm { trigger: Trigger::Hang, cause: Cause::Unknown, start_ns, end_ns, extra_ns: 0 };
            return (is_hang && std::mem::replace(&mut self.hang_start_ns, start_ns) != start_ns).then_some(alarm);
        }
        let portions = times::divide(row, &self.samples);
        let waits = |sample: &Glimpse<u32>| sample.is_asleep || self.polling.has(sample.stack);
        let rests = portions.iter().filter(|(sample, _)| waits(sample) && !sample.activity.is_cause());
        row.is_idle = may_rest && total_ns(rests.map(|(_, time_ns)| *time_ns)) * 2 > row.duration_ns;
        let of_call = times::activity_of_call(call, self.activity(row.python_stack, row.native_stack));
        let mut times = Times::default();
        times.add_hold_up(row, (!call.is_empty()).then_some(of_call), &portions);
        self.hold_ups.push_back((start_ns, if row.is_idle { row.duration_ns } else { 0 }, times));
        self.samples.drain(..self.samples.partition_point(|sample| sample.time_ns <= end_ns));
        None
    }

    fn take_step(&mut self, row: &mut WatchedStepRow) -> Judged {
        let (start_ns, end_ns, mut times) = (row.start_ns, row.start_ns + row.duration_ns, Times::default());
        let ended = self.hold_ups.partition_point(|hold_up| hold_up.0 < end_ns);
        for (_, idle_ns, of_hold_up) in self.hold_ups.drain(..ended).filter(|hold_up| hold_up.0 >= start_ns) {
            row.idle_ns += idle_ns;
            of_hold_up.0.into_iter().for_each(|(cause, time_ns)| times.add(cause, time_ns));
        }
        let (times, size) = (times.complete(row), Size::of(row));
        let own = self.peers.get(&size).and_then(|peers| peers.usual.as_ref());
        row.usual_ns = own.map_or(0, |usual| usual.0);
        // A step unlike any before may have more to do, so only its time on the host counts, against the longest kind.
        let longest = || self.peers.values().filter_map(|peers| peers.usual.as_ref()).max_by_key(|usual| usual.0);
        let judged_ns = if own.is_some() { length_ns(row) } else { times.on_host_ns() };
        let alarm = (judged_ns >= self.limits.least_ns).then(|| own.or_else(longest)).flatten().and_then(|usual| {
            let (usual_ns, usual_times, most_ns) = usual;
            let limit_ns = (*usual_ns as f64 * self.limits.factor).max(*most_ns as f64 * ABOVE_MOST_FACTOR);
            (judged_ns as f64 > limit_ns && judged_ns - usual_ns >= self.limits.least_ns).then_some(())?;
            let (cause, _) = *times.excess_over(usual_times).first()?;
            Some(Alarm { trigger: Trigger::SlowStep, cause, start_ns, end_ns, extra_ns: judged_ns - usual_ns })
        });
        if !row.is_traced {
            self.block.push((*row, times.clone()));
        }
        Judged { row: *row, kind: self.kind_of(size), times, alarm }
    }

    fn end_block(&mut self) -> Option<Alarm> {
        let (start_ns, last) = (self.block.first()?.0.start_ns, self.block.last()?.0);
        let (end_ns, least_ns) =
            (last.start_ns + last.duration_ns, if self.blocks == 0 { FIRST_BLOCK_NS } else { BLOCK_NS });
        (self.block.len() >= FEWEST_WATCHED_STEPS && end_ns - start_ns >= least_ns).then_some(())?;
        let block = std::mem::take(&mut self.block);
        let is_slow = |row: &WatchedStepRow| {
            row.usual_ns > 0 && length_ns(row) as f64 > row.usual_ns as f64 * STALLED_STEP_FACTOR
        };
        let slow = Vec::from_iter(block.iter().filter(|(row, _)| is_slow(row)));
        // The first block is too short to set the pace by itself.
        let is_slowed = slow.len() * 2 > block.len() && self.blocks > 1;
        let alarm = (is_slowed & !std::mem::replace(&mut self.is_slowed, is_slowed)).then(|| {
            let usual = slow.iter().filter_map(|(row, _)| Some(&self.peers.get(&Size::of(row))?.usual.as_ref()?.1));
            let usual = Times::mean(Vec::from_iter(usual).into_iter());
            let excess = Times::mean(slow.iter().map(|(_, times)| times)).excess_over(&usual);
            let extra_ns = median(&mut Vec::from_iter(slow.iter().map(|(row, _)| length_ns(row) - row.usual_ns)));
            let (cause, start_ns) = (excess.first().map_or(Cause::Unknown, |it| it.0), slow[0].0.start_ns);
            Alarm { trigger: Trigger::Slowdown, cause, start_ns, end_ns, extra_ns: extra_ns.unwrap_or(0) }
        });
        self.remember(block);
        alarm
    }

    fn remember(&mut self, mut block: Vec<(WatchedStepRow, Times)>) {
        self.blocks += 1;
        block.sort_by_cached_key(|(row, _)| Size::of(row));
        for steps in block.chunk_by(|a, b| Size::of(&a.0) == Size::of(&b.0)) {
            let peers = self.peers.entry(Size::of(&steps[0].0)).or_default();
            // An even stride could fall in with a rhythm of the program's, as of logging every tenth step.
            let places = (0..steps.len().min(REMEMBERED_OF_BLOCK)).map(|nth| match steps.len() {
                count @ ..=REMEMBERED_OF_BLOCK => nth % count,
                count => ((nth as f64 * GOLDEN_RATIO).fract() * count as f64) as usize,
            });
            peers.steps.extend(places.map(|place| (length_ns(&steps[place].0), steps[place].1.clone())));
            peers.steps.drain(..peers.steps.len().saturating_sub(REMEMBERED_STEPS));
            let mut sorted = Vec::from_iter(&peers.steps);
            sorted.sort_by_key(|(length_ns, _)| *length_ns);
            let (middle, most) = (sorted[sorted.len() / 2], sorted[(sorted.len() - 1) * 9 / 10]);
            peers.usual = (sorted.len() >= FEWEST_WATCHED_STEPS).then(|| (middle.0.max(1), middle.1.clone(), most.0));
            peers.last_block = self.blocks;
        }
        if self.peers.len() > MOST_SIZES {
            let mut ages =
                Vec::from_iter(self.peers.iter().map(|(size, peers)| (peers.last_block, peers.steps.len(), *size)));
            ages.sort();
            ages[..ages.len() - MOST_SIZES].iter().for_each(|(.., size)| _ = self.peers.remove(size));
        }
    }
}

const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
