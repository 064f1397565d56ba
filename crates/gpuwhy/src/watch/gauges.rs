//! What the watcher takes from the gauges: their latest values, and whether a process has come onto a GPU.

use std::collections::{BTreeMap, VecDeque};

use gpuwhy_analysis::base::thresholds::watch::GAUGE_LAG_NS;
use gpuwhy_analysis::watch::judge::Alarm;
use gpuwhy_capture::format::keys::device as key;
use gpuwhy_capture::format::{Batch, metrics};

use super::SECOND_NS;
use super::status::Status;
use crate::launch::spool::Spool;

const REMEMBERED_NS: i64 = 60 * SECOND_NS;

/// By a GPU's UUID: how many processes it had, and when.
#[derive(Default)]
pub struct Gauges(BTreeMap<String, VecDeque<(i64, f64)>>);

impl Gauges {
    pub fn take(&mut self, spool: &Spool, source: &str, batch: &Batch, status: &mut Status) {
        for row in &batch.samples {
            let (metric, uuid) = (batch.text(row.metric), spool.property(source, row.device, key::UUID));
            status.gauges.entry(metric.to_owned()).or_default().extend(row.device.map(|gpu| (gpu, row.value)));
            if let Some(uuid) = uuid.filter(|_| metric == metrics::PROCESSES.name) {
                let counts = self.0.entry(uuid.to_owned()).or_default();
                counts.drain(..counts.partition_point(|count| count.0 < row.time_ns - REMEMBERED_NS));
                counts.push_back((row.time_ns, row.value));
            }
        }
    }

    pub fn has_newcomer(&self, uuid: &str, alarm: &Alarm) -> bool {
        let between =
            |from_ns, to_ns| self.0.get(uuid).into_iter().flatten().filter(move |it| (from_ns..to_ns).contains(&it.0));
        // With none on it, the watched process itself was still to come.
        let before = between(i64::MIN, alarm.start_ns).map(|it| it.1).filter(|&count| count > 0.0).reduce(f64::min);
        before.is_some_and(|before| between(alarm.start_ns, alarm.end_ns + GAUGE_LAG_NS).any(|it| it.1 > before))
    }
}
