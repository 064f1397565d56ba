//! Decides when a process is to report all its calls, and finds its steps in them.

use std::time::Duration;

use gpuwhy_analysis::watch::learn::{Heard, Rhythm, learn};
use gpuwhy_capture::format::{Batch, WatchedStepRow};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::watch::{Anchor, Listen, token};
use gpuwhy_trace::TraceBuilder;
use gpuwhy_trace::import::Sink;

use super::SECOND_NS;
use super::cutting::without_symbols;
use super::look_back::Packed;
use crate::isolated::{self, Unless};
use crate::launch::spool::Spool;

/// Most programs make many steps in the first number of calls, and the largest a few in the second.
const CALLS: (u32, u32) = (100_000, 1_000_000);
/// A loop that was found early may be one of the start-up's, so it is checked again, less and less often.
const PAUSES_NS: (i64, i64) = (15 * SECOND_NS, 600 * SECOND_NS);
/// A step has lost its anchor once it has this many times the calls of the last, and some.
const LOST: (u64, u64) = (20, 2_000);
/// After listening for this long, it settles for less.
const ENOUGH_NS: i64 = 20 * SECOND_NS;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Learner {
    order: Option<Listen>,
    orders: u32,
    since_ns: i64,
    heard: Vec<Packed>,
    calls: u32,
    /// The calls and the time of the last attempt.
    tried: (u32, i64),
    failures: u32,
    pause_ns: i64,
    next_ns: i64,
    /// The launches of the last step, and the process's calls when that was heard of.
    last_step: (u64, Option<u64>),
}

impl Learner {
    pub fn order(&self) -> Option<Listen> {
        self.order
    }

    pub fn hear(&mut self, batch: &Batch) {
        if self.order.is_some() {
            self.calls += batch.calls.len() as u32;
            self.heard.push(Packed::new(batch));
        }
    }

    pub fn saw_step(&mut self, step: &WatchedStepRow) {
        self.last_step = (step.launches + step.waits, None);
    }

    /// `calls` are all that the process has made, and `worked_ns` the time in which it did.
    pub fn tick(
        &mut self,
        spool: &Spool,
        source: &str,
        anchor: Option<Anchor>,
        calls: u64,
        worked_ns: i64,
    ) -> Option<Rhythm> {
        let Some(order) = self.order else {
            let since = calls - *self.last_step.1.get_or_insert(calls);
            let is_lost = self.failures == 0 && since > LOST.0 * self.last_step.0 + LOST.1;
            if is_lost || worked_ns >= self.next_ns {
                (self.orders, self.since_ns) = (self.orders + 1, now_ns());
                let calls = CALLS.0.saturating_mul(3u32.saturating_pow(self.failures)).min(CALLS.1);
                (self.order, self.tried) = (Some(Listen { number: self.orders, calls }), (0, now_ns()));
                self.pause_ns = if is_lost { 0 } else { self.pause_ns };
            }
            return None;
        };
        let (is_full, waited_ns) = (self.calls >= order.calls, now_ns() - self.tried.1);
        let has_grown = self.calls > self.tried.0 && waited_ns >= SECOND_NS / 2;
        if !(is_full || (has_grown && (self.calls >= self.tried.0 * 3 / 2 || waited_ns >= 5 * SECOND_NS))) {
            return None;
        }
        let has_heard_enough = is_full || now_ns() - self.since_ns >= ENOUGH_NS;
        let found =
            isolated::run(Unless::LongerThan(PATIENCE), || Ok(self.find(spool, source, anchor, has_heard_enough)))
                .ok()
                .flatten();
        self.tried = (self.calls, now_ns());
        if found.is_some() || is_full {
            self.failures = if found.is_some() { 0 } else { self.failures + 1 };
            let can_hear_more = found.is_none() && order.calls < CALLS.1;
            if !can_hear_more {
                self.pause_ns = (2 * self.pause_ns).clamp(PAUSES_NS.0, PAUSES_NS.1);
            }
            self.next_ns = worked_ns + if can_hear_more { 0 } else { self.pause_ns };
            (self.order, self.heard, self.calls, self.last_step) = (None, Vec::new(), 0, (u64::from(self.calls), None));
        }
        found
    }

    fn find(&self, spool: &Spool, source: &str, anchor: Option<Anchor>, has_heard_enough: bool) -> Option<Rhythm> {
        let (mut builder, mut calls) = (TraceBuilder::default(), Vec::new());
        spool.lasting(source).for_each(|batch| builder.add(0, without_symbols(batch)));
        for batch in self.heard.iter().map(Packed::open) {
            let mut work = batch.work.iter().peekable();
            calls.extend(batch.calls.iter().map(|call| {
                let own = work.next_if(|work| work.correlation == call.correlation);
                let blocks = own.and_then(|work| batch.details[work.detail.0 as usize].grid_x).map_or(0, u64::from);
                let token = token(batch.text(call.name), batch.text(call.kernel));
                Heard { start_ns: call.start_ns, token, class: call.class, blocks }
            }));
            builder.add(0, batch);
        }
        calls.sort_by_key(|call| call.start_ns);
        learn(&builder.finish(), &calls, anchor, has_heard_enough)
    }
}
