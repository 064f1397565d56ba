//! What the watcher knows of one process, and the orders that it gives it.

use gpuwhy_analysis::watch::judge::{Alarm, Judge, Limits};
use gpuwhy_analysis::watch::{Trigger, length_ns};
use gpuwhy_capture::format::{Batch, Phase, keys};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::control;
use gpuwhy_capture::protocol::watch::{self, Orders, State};

use super::budget::{Budget, Occasion};
use super::learner::Learner;
use super::status::Status;
use super::{SECOND_NS, triggers};
use crate::launch::cache::write_atomically;
use crate::launch::spool::Spool;

pub struct Process {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: Option<u32>,
    pub learner: Learner,
    /// It has said so, or its death has been noticed.
    pub has_ended: bool,
    pub is_killed: bool,
    pub last_step_ns: Option<i64>,
    pub usual_step_ns: i64,
    /// So far, and when the last slow one came.
    pub steps: u64,
    pub steps_at_last_slow: u64,
    /// Why it was last refused a window.
    pub refusal: Option<String>,
    judge: Judge,
    budget: Budget,
    state: State,
    /// When its state last changed.
    active_ns: i64,
    /// For how long it has been making calls. An idle spell earns no window, and is no reason to seek its steps anew.
    worked_ns: i64,
    gone_since_ns: Option<i64>,
    has_pool: bool,
    orders: Orders,
    given: Orders,
}

impl Process {
    pub fn new(limits: Limits) -> Process {
        Process {
            pid: 0,
            rank: None,
            device: None,
            learner: Learner::default(),
            has_ended: false,
            is_killed: false,
            last_step_ns: None,
            usual_step_ns: 0,
            steps: 0,
            steps_at_last_slow: 0,
            refusal: None,
            judge: Judge::new(limits),
            budget: Budget::default(),
            state: State::default(),
            active_ns: 0,
            worked_ns: 0,
            gone_since_ns: None,
            has_pool: false,
            orders: Orders::default(),
            given: Orders::default(),
        }
    }

    pub fn take(
        &mut self,
        spool: &Spool,
        source: &str,
        batch: &mut Batch,
        budget: f64,
        status: &mut Status,
    ) -> Vec<Alarm> {
        let property = |key| spool.property(source, None, key);
        self.pid = property(keys::PID).and_then(|pid| pid.parse().ok()).unwrap_or(0);
        self.rank = property(keys::RANK).and_then(|rank| rank.parse().ok());
        // It may go on after this, where an `exec` fails.
        self.has_ended = batch.phases.iter().any(|row| row.phase == Phase::Ended)
            || (self.has_ended && batch.watched_steps.is_empty());
        let (steps, mut alarms) = self.judge.take(batch);
        for step in steps {
            let row = &step.row;
            self.steps += 1;
            (self.device, self.last_step_ns) = (row.device, Some(row.start_ns + row.duration_ns));
            self.usual_step_ns = if row.usual_ns > 0 { row.usual_ns } else { self.usual_step_ns };
            self.has_pool |= row.tensor_bytes.is_some();
            self.learner.saw_step(row);
            let is_only_traced = row.is_traced && row.usual_ns > 0 && step.alarm.is_none();
            let cost_ns = row.own_ns + if is_only_traced { (length_ns(row) - row.usual_ns).max(0) } else { 0 };
            self.budget.pay_for_window(cost_ns);
            status.of(self.rank).count_step(&step, cost_ns);
            if step.alarm.is_some() {
                self.steps_at_last_slow = self.steps;
            }
            alarms.extend(step.alarm);
        }
        let state = batch.properties.iter().rfind(|row| batch.text(row.key) == watch::STATE);
        if let Some(state) = state.and_then(|row| serde_json::from_str::<State>(batch.text(row.value)).ok()) {
            self.worked_ns += (now_ns() - self.active_ns).min(SECOND_NS.max(self.usual_step_ns));
            self.active_ns = now_ns();
            status.of(self.rank).count_standing_cost(self.budget.advance(&self.state, &state, budget, self.worked_ns));
            if state.window != self.state.window {
                self.refusal.clone_from(&state.refusal);
            }
            self.state = state;
        }
        if batch.notes.iter().any(|note| batch.text(note.kind) == keys::note::GPU_FAULT) {
            alarms.push(triggers::plain(Trigger::Fault));
        }
        // A pool that the driver refuses frees its spare blocks, and tries again.
        let is_torch = self.has_pool || property(keys::FRAMEWORK).is_some();
        if batch.allocations.iter().any(|row| row.failed && (row.pool_allocated_bytes.is_some() || !is_torch)) {
            alarms.push(triggers::plain(Trigger::OutOfMemory));
        }
        alarms
    }

    pub fn uses_cuda(&self) -> bool {
        self.state.calls > 0
    }

    pub fn is_working(&self) -> bool {
        self.uses_cuda() && !self.has_ended && now_ns() - self.active_ns < (2 * SECOND_NS).max(2 * self.usual_step_ns)
    }

    /// True once, for a process that used CUDA and has been gone for this long without a word.
    pub fn has_died(&mut self, after_ns: i64) -> bool {
        if self.has_ended || control::is_alive(self.pid) {
            return false;
        }
        self.has_ended = *self.gone_since_ns.get_or_insert_with(now_ns) + after_ns <= now_ns();
        self.is_killed = self.has_ended && self.uses_cuda();
        self.is_killed
    }

    pub fn is_being_traced(&self) -> bool {
        self.orders.window != self.state.window && !self.has_ended
    }

    pub fn why_not_traced(&self, occasion: Occasion) -> Option<String> {
        match occasion {
            Occasion::Routine if self.last_step_ns.is_none() => Some("no steps had been found".to_owned()),
            _ => self.budget.objection(&self.state, occasion),
        }
    }

    /// Returns whether it has asked for one.
    pub fn open_window(&mut self, occasion: Occasion) -> bool {
        if !self.uses_cuda() || self.has_ended || self.is_being_traced() {
            return false;
        }
        self.refusal = self.why_not_traced(occasion);
        if self.refusal.is_none() {
            (self.orders.window, self.orders.may_stay) = (self.orders.window + 1, self.budget.may_stay(&self.state));
            self.budget.begin_window();
        }
        self.refusal.is_none()
    }

    pub fn tick(&mut self, spool: &Spool, source: &str) {
        if !self.uses_cuda() || self.has_ended {
            return;
        }
        if let Some(rhythm) = self.learner.tick(spool, source, self.orders.anchor, self.state.calls, self.worked_ns) {
            self.judge.learn(&rhythm.kinds, self.orders.anchor.replace(rhythm.anchor) != Some(rhythm.anchor));
        }
        self.orders.listening = self.learner.order();
        let give = |orders| write_atomically(&Orders::path(&spool.folder, self.pid), &serde_json::to_vec(&orders)?);
        if self.orders != self.given && give(self.orders).is_ok() {
            self.given = self.orders;
        }
    }
}
