//! Takes in the rows of `gpuwhy watch`.

use super::{MAX_DURATION_NS, Source, TraceBuilder};
use crate::format::{Batch, HoldUpRow, WatchedStepRow};

impl TraceBuilder {
    pub(super) fn add_watched_rows(&mut self, source: &Source, batch: &Batch) {
        let process = source.process;
        for row in &batch.watched_steps {
            let Some((start_ns, duration_ns)) = self.admit(process, row.start_ns, row.duration_ns, false) else {
                continue;
            };
            let [waited_ns, own_ns, idle_ns] =
                [row.waited_ns, row.own_ns, row.idle_ns].map(|ns| ns.clamp(0, duration_ns));
            let (kind, usual_ns) = (source.text(row.kind), row.usual_ns.clamp(0, MAX_DURATION_NS));
            let row = WatchedStepRow { start_ns, duration_ns, waited_ns, own_ns, idle_ns, kind, usual_ns, ..*row };
            self.trace.watched.steps.push((process, row));
        }
        for row in &batch.hold_ups {
            let Some((start_ns, duration_ns)) = self.admit(process, row.start_ns, row.duration_ns, false) else {
                continue;
            };
            let stack = self.stack(process, row.python_stack, row.native_stack);
            let row = HoldUpRow { start_ns, duration_ns, call: source.text(row.call), ..*row };
            self.trace.watched.hold_ups.push((process, row, stack));
        }
    }

    pub(super) fn settle_watched_rows(&mut self) {
        let watched = &mut self.trace.watched;
        watched.steps.sort_by_key(|(process, row)| (*process, row.start_ns));
        watched.hold_ups.sort_by_key(|(process, row, _)| (*process, row.start_ns, row.open, -row.duration_ns));
        watched.hold_ups.dedup_by_key(|(process, row, _)| (*process, row.start_ns));
        // Only a process's last can still be open. An earlier one ended as a gap and a call, which have their own rows.
        let is_last = Vec::from_iter(watched.hold_ups.windows(2).map(|pair| pair[0].0 != pair[1].0));
        let mut is_last = is_last.into_iter();
        watched.hold_ups.retain(|(_, row, _)| is_last.next().unwrap_or(true) || !row.open);
    }
}
