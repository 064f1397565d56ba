//! Traces the GPU for a few whole steps.
//!
//! A thread of the program's does each [`Turn`] as one of its calls returns. So a window is never opened in a process
//! that hangs, and what it costs lies on that thread's clock.

use crate::inject::cuda::Cuda;
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::calls::HostCall;
use crate::inject::recorder::thread_log::ThisThread;
use crate::now_ns;
use crate::protocol::watch::{Orders, State};

/// A window closes once it has as many steps and nanoseconds as one of these.
const ENOUGH: [(u32, i64); 3] = [(8, 100_000_000), (4, 2_000_000_000), (1, 10_000_000_000)];
/// A program with no known steps is traced for this long, and one with steps waits no longer for its next to begin.
const WITHOUT_STEPS_NS: i64 = 1_000_000_000;
const MOST_CALLS: u64 = 200_000;
const POLL_NS: i64 = 10_000_000;

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Closed,
    Wanted {
        until_ns: i64,
    },
    Open {
        since_ns: i64,
        steps: u32,
        first_call: u64,
    },
    /// Work that was traced may still run.
    Draining {
        next_ns: i64,
    },
    /// A thread is taking a turn.
    Changing,
}

#[derive(Default)]
pub struct Window {
    stage: Stage,
    orders: Orders,
    /// The graphs that are being captured.
    pub captures: u32,
}

#[derive(Clone, Copy)]
pub enum Turn {
    Open,
    Close { has_graphs: bool },
}

pub enum Outcome {
    Opened,
    Refused(String),
    Draining,
    Closed { is_attached: bool },
}

impl Window {
    pub fn obey(&mut self, orders: &Orders) {
        if self.stage == Stage::Closed && orders.window != self.orders.window {
            (self.stage, self.orders) = (Stage::Wanted { until_ns: now_ns() + WITHOUT_STEPS_NS }, *orders);
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage != Stage::Closed
    }

    /// What the thread has to do now, after which it must call [`Self::settle`].
    #[inline]
    pub fn turn(&mut self, ends_step: bool, now_ns: i64, state: &mut State) -> Option<Turn> {
        if matches!(self.stage, Stage::Closed) { None } else { self.next_turn(ends_step, now_ns, state) }
    }

    #[inline(never)]
    fn next_turn(&mut self, ends_step: bool, now_ns: i64, state: &mut State) -> Option<Turn> {
        let close = Turn::Close { has_graphs: state.graph_nodes.is_some() };
        let turn = match &mut self.stage {
            Stage::Wanted { .. } if state.graph_nodes.is_some() && !self.orders.may_stay => {
                self.settle(Outcome::Refused("the program has begun to use CUDA graphs".to_owned()), state);
                None
            }
            Stage::Wanted { until_ns } => (ends_step || now_ns >= *until_ns).then_some(Turn::Open),
            Stage::Open { since_ns, steps, first_call } => {
                *steps += u32::from(ends_step);
                let has = |&(least, least_ns): &(u32, i64)| *steps >= least && now_ns - *since_ns >= least_ns;
                let longest_ns = if self.orders.anchor.is_some() { 3 * ENOUGH[2].1 } else { WITHOUT_STEPS_NS };
                let is_overdue = now_ns - *since_ns >= longest_ns || state.calls - *first_call >= MOST_CALLS;
                ((ends_step && ENOUGH.iter().any(has)) || is_overdue).then_some(close)
            }
            Stage::Draining { next_ns } => (now_ns >= *next_ns).then_some(close),
            Stage::Closed | Stage::Changing => None,
        };
        turn.filter(|_| self.captures == 0).inspect(|_| self.stage = Stage::Changing)
    }

    pub fn settle(&mut self, outcome: Outcome, state: &mut State) {
        self.stage = match outcome {
            Outcome::Opened => Stage::Open { since_ns: now_ns(), steps: 0, first_call: state.calls },
            Outcome::Draining => Stage::Draining { next_ns: now_ns() + POLL_NS },
            Outcome::Refused(cause) => {
                (state.window, state.refusal) = (self.orders.window, Some(cause));
                Stage::Closed
            }
            Outcome::Closed { is_attached } => {
                (state.window, state.refusal, state.is_cupti_attached) = (self.orders.window, None, is_attached);
                Stage::Closed
            }
        }
    }
}

impl Turn {
    pub fn take(self, recorder: &'static Recorder) -> Outcome {
        let set_tracing = |is_on| _ = recorder.update_gate(|gate| gate.set_in_range(is_on, now_ns()));
        let Turn::Close { has_graphs } = self else {
            return Cuda::borrow(recorder)
                .map(|()| set_tracing(true))
                .map_or_else(Outcome::Refused, |()| Outcome::Opened);
        };
        // The runtime's call that this turn lies in returns only after CUPTI has gone.
        ThisThread::with(recorder, |this| {
            if let Some(call) = this.calls.current.take() {
                lock(&this.shared.log).end_call(recorder, HostCall { end_ns: now_ns(), ..call }, true);
            }
        });
        set_tracing(false);
        match Cuda::get().filter(|cuda| cuda.has_all_records()) {
            Some(cuda) => Outcome::Closed { is_attached: !cuda.unsubscribe(recorder, has_graphs) },
            None => Outcome::Draining,
        }
    }
}
