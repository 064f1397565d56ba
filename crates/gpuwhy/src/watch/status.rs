//! What a watcher has counted so far. It keeps this in a file, for the metrics' server and for `gpuwhy monitor`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpuwhy_analysis::base::cause::Cause;
use gpuwhy_analysis::watch::judge::Judged;
use gpuwhy_analysis::watch::{Trigger, length_ns};
use gpuwhy_capture::now_ns;
use gpuwhy_capture::protocol::part;
use serde::{Deserialize, Serialize};

use super::budget::StandingCost;
use super::cutting::Saved;
use super::{Plan, SECOND_NS};
use crate::launch::cache::write_atomically;
use crate::launch::registry;

const FILE: &str = "status.json";
const MOST_RANKS: usize = 64;
/// The upper bounds of a histogram's buckets are this, and each twice the one before.
pub const FIRST_BUCKET_NS: i64 = 250_000;
pub const BUCKETS: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub program: String,
    pub pid: u32,
    pub output: String,
    pub is_rank: bool,
    pub started_ns: i64,
    pub updated_ns: i64,
    /// By rank, which is `none` for the processes that have none, and `other` beyond [`MOST_RANKS`].
    pub ranks: BTreeMap<String, OfRank>,
    /// Of the latest window.
    pub findings: Vec<Finding>,
    /// By metric and GPU.
    pub gauges: BTreeMap<String, BTreeMap<u32, f64>>,
    /// Recordings by trigger, and alarms that gave none by reason.
    pub saved: BTreeMap<String, u64>,
    pub skipped: BTreeMap<String, u64>,
    pub saved_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub saving_percent: f64,
    /// For each step.
    pub saving_ns: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct OfRank {
    pub kinds: BTreeMap<String, Histogram>,
    /// These two are by cause.
    pub times_ns: BTreeMap<String, i64>,
    pub slow_steps: BTreeMap<String, u64>,
    pub idle_ns: i64,
    pub tensor_bytes: Option<u64>,
    /// Ours, by part.
    pub cost_ns: BTreeMap<String, i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Histogram {
    /// Each has only its own steps.
    pub buckets: [u64; BUCKETS],
    pub count: u64,
    pub total_ns: i64,
    /// Of the latest step that had peers.
    pub usual_ns: Option<i64>,
}

fn name_of(cause: Cause) -> String {
    serde_json::to_value(cause).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

impl OfRank {
    pub fn count_step(&mut self, step: &Judged, cost_ns: i64) {
        let (histogram, length_ns) =
            (self.kinds.entry(step.kind.as_str().to_owned()).or_default(), length_ns(&step.row));
        let bucket = (0..BUCKETS).find(|&bucket| length_ns <= FIRST_BUCKET_NS << bucket);
        bucket.into_iter().for_each(|bucket| histogram.buckets[bucket] += 1);
        (histogram.count, histogram.total_ns) = (histogram.count + 1, histogram.total_ns + length_ns);
        histogram.usual_ns = Some(step.row.usual_ns).filter(|&usual_ns| usual_ns > 0).or(histogram.usual_ns);
        step.times.0.iter().for_each(|(&cause, time_ns)| *self.times_ns.entry(name_of(cause)).or_default() += time_ns);
        self.idle_ns += step.row.idle_ns;
        self.tensor_bytes = step.row.tensor_bytes.or(self.tensor_bytes);
        self.count_cost("windows", cost_ns);
    }

    pub fn count_slow(&mut self, cause: Cause) {
        *self.slow_steps.entry(name_of(cause)).or_default() += 1;
    }

    pub fn count_standing_cost(&mut self, cost: StandingCost) {
        self.count_cost("hooks", cost.hooks_ns);
        self.count_cost("attached", cost.cupti_ns);
    }

    fn count_cost(&mut self, part: &str, cost_ns: i64) {
        *self.cost_ns.entry(part.to_owned()).or_default() += cost_ns;
    }
}

impl Status {
    pub fn new(plan: &Plan) -> Status {
        Status {
            program: plan.program.clone(),
            pid: std::os::unix::process::parent_id(),
            output: plan.output.to_string_lossy().into_owned(),
            is_rank: part::rank(|name| std::env::var(name).ok()).is_some(),
            started_ns: now_ns(),
            ..Status::default()
        }
    }

    pub fn of(&mut self, rank: Option<u32>) -> &mut OfRank {
        let label = rank.map_or("none".to_owned(), |rank| rank.to_string());
        let has_room = self.ranks.len() < MOST_RANKS || self.ranks.contains_key(&label);
        self.ranks.entry(if has_room { label } else { "other".to_owned() }).or_default()
    }

    pub fn count_saved(&mut self, trigger: Trigger, saved: &Saved) {
        *self.saved.entry(trigger.as_str().to_owned()).or_default() += 1;
        self.saved_bytes = saved.folder_bytes;
    }

    pub fn count_skipped(&mut self, reason: &str) {
        *self.skipped.entry(reason.to_owned()).or_default() += 1;
    }

    pub fn write_if_due(&mut self, folder: &Path) {
        if now_ns().abs_diff(self.updated_ns) >= SECOND_NS as u64 / 2 {
            self.updated_ns = now_ns();
            let _ = write_atomically(&folder.join(FILE), &serde_json::to_vec(self).unwrap_or_default());
        }
    }

    pub fn read(folder: &Path) -> Option<Status> {
        serde_json::from_slice(&std::fs::read(folder.join(FILE)).ok()?).ok()
    }

    /// Of the user's watchers on this machine, each with its folder.
    pub fn all() -> Vec<(PathBuf, Status)> {
        let folders = registry::running(registry::WATCHES).into_iter();
        folders.filter_map(|folder| Status::read(&folder).map(|status| (folder, status))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_beyond_the_limit_share_a_label() {
        let mut status = Status::default();
        (0..1000).for_each(|rank| status.of(Some(rank)).count_slow(Cause::GarbageCollection));
        assert_eq!(status.ranks.len(), MOST_RANKS + 1);
        assert_eq!(status.ranks["other"].slow_steps["garbage_collection"], 1000 - MOST_RANKS as u64);
    }
}
