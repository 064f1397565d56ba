//! Keeps the range profiler or the stall sampler set up from one look to the next. Setting up takes 0.15 s, and CUPTI
//! allows only one of them at a time.

use rustc_hash::FxHashMap;

use crate::format::keys;
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::nvidia::counters::host::Plan;
use crate::nvidia::counters::{Library, Result, range, sets, stalls};
use crate::protocol::kernel_settings::KernelSettings;

const SAMPLES_PER_SM: i64 = 1000;
/// Periods are 2 to the power of 7, 10, 13 and so on, since changing one means setting up again.
const SHORTEST_PERIOD: u32 = 7;
const PERIOD_STEP: u32 = 3;

enum Tool {
    Counters(range::Profiler<'static>),
    Stalls(stalls::Sampler<'static>, u32),
}

pub struct Session {
    library: &'static Library,
    /// With its context.
    open: Option<(usize, Tool)>,
    /// By context, with their metrics' names.
    plans: FxHashMap<usize, (Plan<'static>, Vec<String>)>,
}

// SAFETY: CUPTI's handles belong to no thread, and the pointers lead only into its own buffers.
unsafe impl Send for Session {}

fn period(expected_ns: i64) -> u32 {
    let finer = (expected_ns / SAMPLES_PER_SM).max(1).ilog2().saturating_sub(SHORTEST_PERIOD);
    (SHORTEST_PERIOD + finer.next_multiple_of(PERIOD_STEP)).min(31)
}

impl Session {
    pub fn new(library: &'static Library) -> Session {
        Session { library, open: None, plans: FxHashMap::default() }
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    pub fn context_ends(&mut self, context: usize) {
        self.open.take_if(|(of, _)| *of == context);
        self.plans.remove(&context);
    }

    pub fn start_counters(
        &mut self,
        recorder: &Recorder,
        settings: &KernelSettings,
        context: usize,
        device: u32,
    ) -> Result<()> {
        self.open.take_if(|open| !matches!(open, (of, Tool::Counters(_)) if *of == context));
        if !self.plans.contains_key(&context) {
            let chip = range::chip(self.library, device, context)?;
            let names = sets::metrics(&chip, settings.set, &settings.metrics)?;
            let plan = chip.plan(&names)?;
            lock(&recorder.facts).property(Some(device), keys::device::PASSES, &plan.passes.to_string());
            self.plans.insert(context, (plan, names));
        }
        let mut profiler = match self.open.take() {
            Some((_, Tool::Counters(profiler))) => profiler,
            _ => range::Profiler::enable(self.library, context)?,
        };
        profiler.start(&self.plans[&context].0)?;
        self.open = Some((context, Tool::Counters(profiler)));
        Ok(())
    }

    /// Each metric with its value. There are none unless exactly one kernel ran.
    pub fn stop_counters(&mut self) -> Result<Vec<(String, f64)>> {
        let Some((context, Tool::Counters(profiler))) = &mut self.open else { return Ok(Vec::new()) };
        let (plan, names) = &self.plans[context];
        Ok(names.iter().cloned().zip(profiler.stop(plan)?.unwrap_or_default()).collect())
    }

    pub fn start_stalls(&mut self, context: usize, expected_ns: i64) -> Result<()> {
        let period = period(expected_ns);
        self.open.take_if(|open| !matches!(open, (of, Tool::Stalls(_, kept)) if (*of, *kept) == (context, period)));
        let sampler = match self.open.take() {
            Some((_, Tool::Stalls(sampler, _))) => sampler,
            _ => stalls::Sampler::enable(self.library, context, period)?,
        };
        sampler.start()?;
        self.open = Some((context, Tool::Stalls(sampler, period)));
        Ok(())
    }

    /// The kernel must have ended.
    pub fn stop_stalls(&mut self) -> Result<Vec<stalls::Stall>> {
        let Some((_, Tool::Stalls(sampler, _))) = &mut self.open else { return Ok(Vec::new()) };
        sampler.stop()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_of_like_length_share_a_period_and_long_ones_get_a_longer_one() {
        assert_eq!(
            [0, 2_000, 250_000, 300_000, 2_000_000, 35_000_000, i64::MAX].map(super::period),
            [7, 7, 7, 10, 10, 16, 31]
        );
    }
}
