//! A process that records itself, or is watched, holds CUPTI only while it is traced, and so runs at full speed in between.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use super::{Cuda, FLAGS, handover};
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::inject::recorder::writer::Occasion;
use crate::nvidia::cupti;
use crate::nvidia::driver::Driver;

/// That of CUDA 12.6. An older one can crash a program when it is started again.
const FIRST_TO_RESTART: u32 = 24;

thread_local! {
    static WANTS_FINALIZING: Cell<bool> = const { Cell::new(false) };
    static CORRELATION: Cell<u32> = const { Cell::new(0) };
}

impl Cuda {
    pub fn borrow(recorder: &'static Recorder) -> Result<(), String> {
        Cuda::get().map_or_else(|| super::subscribe(recorder), |cuda| cuda.subscribe_again(recorder))
    }

    fn subscribe_again(&self, recorder: &Recorder) -> Result<(), String> {
        let mut attached = lock(&self.attached);
        match self.subscription.subscribe() {
            0 => *attached = true,
            cupti::ALREADY_SUBSCRIBED => return Err(handover::taken()),
            code => return Err(format!("CUPTI refused to trace again ({})", self.subscription.cupti.error_name(code))),
        }
        for (attribute, value) in FLAGS.into_iter().filter(|_| !self.subscription.is_shared()) {
            self.subscription.cupti.swap_flag(attribute, value);
        }
        self.handles.forget_all();
        self.intercept();
        recorder.with_gate_held(|| self.listen(recorder));
        Ok(())
    }

    /// Whether all the work that was traced has ended. Asking, unlike waiting for the GPU, cannot ruin the capture of a
    /// graph on another thread.
    pub fn has_all_records(&self) -> bool {
        self.flush(false);
        self.buffers.lent().is_empty() || self.recorder.has_faulted.load(SeqCst) || self.has_failed.load(SeqCst)
    }

    /// Whether no one has used CUPTI since the process began or we finalized it. Ask as tracing begins.
    pub fn is_first_client(&self) -> bool {
        // It numbers the calls that it is asked about, and some versions start again once finalized.
        let (number, before) = (call_driver(false), self.last_correlation.load(SeqCst));
        [number, number.wrapping_sub(before)].iter().any(|count| (1..=2).contains(count))
    }

    /// With `may_have_graphs`, the process may hold a graph that someone else has traced. Returns whether CUPTI is gone.
    pub fn unsubscribe(&self, recorder: &Recorder, may_have_graphs: bool) -> bool {
        self.detach(recorder, || {
            recorder.mailbox.write_now(Occasion::Flush);
            if !may_have_graphs {
                self.finalize();
            }
        });
        // No callback will say that these have returned.
        recorder.threads.all().iter().for_each(|thread| lock(&thread.log).waiting = None);
        self.traces_migrations.store(false, SeqCst);
        self.stop_intercepting();
        self.subscription.is_forgotten()
    }

    /// Until this is done, each launch stays about a microsecond slower. But a graph that has been traced faults at its
    /// next launch after it. CUPTI holds other threads back meanwhile only if it is done as a call returns.
    fn finalize(&self) {
        let is_alone = !self.subscription.is_shared() && !self.has_guest() && !self.has_failed.load(SeqCst);
        if is_alone && !self.has_met_graphs.load(SeqCst) && self.subscription.version >= Some(FIRST_TO_RESTART) {
            call_driver(true);
        }
    }

    pub(super) fn on_version_call(&self, correlation: u32) {
        CORRELATION.set(correlation);
        if WANTS_FINALIZING.take() {
            self.reset();
            self.subscription.forget();
            self.last_correlation.store(correlation, SeqCst);
            self.recorder.first_correlation.fetch_add(correlation, SeqCst);
        }
    }
}

/// Makes a call that does nothing, for the sake of its callback. Returns its correlation id, or 0.
fn call_driver(finalizes: bool) -> u32 {
    CORRELATION.set(0);
    WANTS_FINALIZING.set(finalizes);
    Driver::open().iter().for_each(|driver| _ = driver.cuda_version());
    WANTS_FINALIZING.set(false);
    CORRELATION.get()
}
