//! Kernels of different streams share a GPU's SMs. Each block takes one, and an earlier launch is served first.
//!
//! A kernel that finds too few free SMs runs on those, and so takes longer.

use std::collections::BTreeMap;

use gpuwhy_trace::format::WorkKind;

use super::graph::{Graph, Index};
use crate::base::hardware;

#[derive(Clone, Default)]
struct Timeline {
    sms: u64,
    /// From each time on, so many SMs are in use.
    in_use: BTreeMap<i64, u64>,
    /// Most kernels overlap no other, and wait here with their SMs until one does. They are in order.
    apart: Vec<(i64, i64, u64)>,
    end_ns: i64,
}

impl Timeline {
    fn used_at(&self, time_ns: i64) -> u64 {
        self.in_use.range(..=time_ns).next_back().map_or(0, |(_, &used)| used)
    }

    /// Neighbours that are alike are joined, so that a full GPU is passed in one move.
    fn occupy(&mut self, start_ns: i64, end_ns: i64, wanted: u64) {
        for time_ns in [start_ns, end_ns] {
            self.in_use.insert(time_ns, self.used_at(time_ns));
        }
        let (mut before, mut repeats) = (self.used_at(start_ns - 1), Vec::new());
        for (&time_ns, used) in self.in_use.range_mut(start_ns..=end_ns) {
            *used = if time_ns < end_ns { (*used + wanted).min(self.sms) } else { *used };
            repeats.extend((std::mem::replace(&mut before, *used) == *used).then_some(time_ns));
        }
        repeats.iter().for_each(|time_ns| _ = self.in_use.remove(time_ns));
    }

    fn end_among_others_ns(&self, start_ns: i64, duration_ns: i64, wanted: u64) -> i64 {
        let (mut time_ns, mut used) = (start_ns, self.used_at(start_ns));
        let mut left = duration_ns as u128 * u128::from(wanted);
        for (&next_ns, &next_used) in self.in_use.range(start_ns + 1..) {
            let done = (next_ns - time_ns) as u128 * u128::from(wanted.min(self.sms - used));
            if done >= left {
                break;
            }
            (left, time_ns, used) = (left - done, next_ns, next_used);
        }
        time_ns + left.div_ceil(wanted.min(self.sms - used).into()) as i64
    }

    /// Returns when it ends if it yields to the others. It keeps its SMs until then only if `yields`.
    fn run(&mut self, start_ns: i64, duration_ns: i64, wanted: u64, yields: bool) -> i64 {
        let mut end_ns = start_ns + duration_ns;
        if start_ns >= self.end_ns {
            self.apart.push((start_ns, end_ns, wanted));
            self.end_ns = end_ns;
            return end_ns;
        }
        while let Some((from_ns, to_ns, sms)) = self.apart.pop_if(|(_, to_ns, _)| *to_ns > start_ns) {
            self.occupy(from_ns, to_ns, sms);
        }
        let late_ns = self.end_among_others_ns(start_ns, duration_ns, wanted);
        end_ns = if yields { late_ns } else { end_ns };
        self.occupy(start_ns, end_ns, wanted);
        self.end_ns = self.end_ns.max(end_ns);
        late_ns
    }
}

/// By device. Only those on which a small kernel could meet another have a timeline.
#[derive(Clone, Default)]
pub(super) struct SharedSms(Vec<Option<Timeline>>);

impl SharedSms {
    pub fn new(graph: &Graph) -> Self {
        let trace = graph.trace;
        let mut seen = Vec::from_iter(trace.devices.iter().map(|it| (hardware::sm_count(it), None, false, false)));
        for work in (0..graph.work.len() as Index).filter(|&work| graph.detail(work).kind == WorkKind::Kernel) {
            let stream = graph.event(work).stream;
            let (sms, first_stream, has_two, has_small) = &mut seen[trace.streams[stream].device.index()];
            *has_two |= *first_stream.get_or_insert(stream) != stream;
            *has_small = *has_small || hardware::blocks(graph.detail(work)).is_some_and(|blocks| Some(blocks) < *sms);
        }
        let timeline = |(sms, _, has_two, has_small): (Option<u64>, _, bool, bool)| {
            Some(Timeline { sms: sms.filter(|_| has_two && has_small)?, end_ns: i64::MIN, ..Timeline::default() })
        };
        SharedSms(seen.into_iter().map(timeline).collect())
    }

    #[inline]
    fn run(&mut self, graph: &Graph, work: Index, (start_ns, duration_ns): (i64, i64), yields: bool) -> Option<i64> {
        let timeline = self.0[graph.trace.streams[graph.event(work).stream].device.index()].as_mut()?;
        let detail = Some(graph.detail(work)).filter(|detail| detail.kind == WorkKind::Kernel && duration_ns > 0)?;
        let wanted = hardware::blocks(detail).map_or(timeline.sms, |blocks| blocks.clamp(1, timeline.sms));
        Some(timeline.run(start_ns, duration_ns, wanted, yields))
    }

    /// Adds work as it was traced. A kernel that had no room has its delay in its duration already.
    pub fn had_room(&mut self, graph: &Graph, work: Index, start_ns: i64) -> bool {
        let end_ns = graph.event(work).end_ns();
        self.run(graph, work, (start_ns, end_ns - start_ns), false) == Some(end_ns)
    }

    /// Adds work as it is replayed.
    #[inline]
    pub fn end_ns(&mut self, graph: &Graph, work: Index, start_ns: i64, duration_ns: i64) -> i64 {
        let yields = graph.work[work as usize].had_room;
        self.run(graph, work, (start_ns, duration_ns), yields).filter(|_| yields).unwrap_or(start_ns + duration_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends_ns(kernels: &[(i64, i64, u64)]) -> Vec<i64> {
        let mut timeline = Timeline { sms: 100, ..Timeline::default() };
        kernels.iter().map(|&(start_ns, duration_ns, sms)| timeline.run(start_ns, duration_ns, sms, true)).collect()
    }

    #[test]
    fn a_kernel_runs_on_the_sms_that_earlier_launches_leave() {
        assert_eq!(ends_ns(&[(0, 100, 50), (0, 100, 50), (0, 100, 50)]), [100, 100, 200]);
        assert_eq!(ends_ns(&[(0, 100, 80), (0, 100, 80), (50, 10, 40)]), [100, 175, 120]);
    }

    #[test]
    fn a_later_launch_may_run_before_what_another_stream_has_queued() {
        assert_eq!(
            ends_ns(&[(0, 100, 10), (100, 100, 10), (200, 100, 100), (0, 100, 90), (150, 100, 90)])[3..],
            [100, 350]
        );
    }
}
