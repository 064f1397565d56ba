//! Makes an ordinary trace of some times of a long one.
//!
//! The GPU may be far behind the host. So an excerpt also has the launches of the work that ran in its times, and the
//! work of all its launches.

use std::io;
use std::ops::Range;

use super::LongTrace;
use super::shelf::{Place, Shelf, Shelved};
use crate::build::times::{clocks, overruns};
use crate::build::{TraceBuilder, finish, link, untimed};
use crate::model::{Call, Trace};
use crate::table::Table;

fn touches(place: &Place, times: &[Range<i64>]) -> bool {
    times.iter().any(|time| place.first_start_ns < time.end && place.end_ns >= time.start)
}

fn has_any(place: &Place, correlations: &[(u32, u32)]) -> bool {
    correlations.iter().any(|&(least, most)| place.correlations.0 <= most && least <= place.correlations.1)
}

/// Rows that never ended are not on the shelf, and come as `held`.
fn select<T: Shelved<N> + Copy, const N: usize>(
    shelf: &Shelf<T, N>,
    held: &[T],
    is_wanted: impl Fn(&Place) -> bool,
) -> io::Result<Vec<T>> {
    let mut rows = Vec::with_capacity(shelf.rows_where(&is_wanted) + held.len());
    let mut keep = |row: T| {
        if is_wanted(&row.place()) {
            rows.push(row);
        }
    };
    shelf.read(&is_wanted, &mut keep)?;
    held.iter().copied().for_each(keep);
    Ok(rows)
}

/// The rows are in order of time, and the times lie apart.
fn during<T: Copy>(rows: &[T], times: &[Range<i64>], time_ns: impl Fn(&T) -> i64) -> Vec<T> {
    let place = |wanted_ns: i64| rows.partition_point(|row| time_ns(row) < wanted_ns);
    times.iter().flat_map(|time| &rows[place(time.start)..place(time.end)]).copied().collect()
}

impl LongTrace {
    fn is_of_the_user(&self, call: &Call) -> bool {
        call.correlation != 0 && self.outline().threads[call.thread].process == self.process
    }

    /// When the earliest launch of the work that starts in that time began, or else that time.
    fn first_launch_ns(&self, time: &Range<i64>) -> io::Result<i64> {
        let is_inside = |place: &Place| time.contains(&place.first_start_ns) && time.contains(&place.last_start_ns);
        let inside = self.shelves.work.places().filter(|place| is_inside(place));
        let mut least = inside.map(|place| place.correlations.0).min().unwrap_or(u32::MAX);
        let is_partly = |it: &Place| !is_inside(it) && it.first_start_ns < time.end && it.last_start_ns >= time.start;
        self.shelves.work.read(is_partly, |work| {
            least = least.min(if is_inside(&work.place()) { work.place().correlations.0 } else { least });
        })?;
        let (mut first_ns, is_wanted) =
            (time.start, |place: &Place| place.first_start_ns < time.start && place.correlations.1 >= least);
        self.shelves.calls.read(is_wanted, |call| {
            if call.correlation >= least && self.is_of_the_user(&call) {
                first_ns = first_ns.min(call.start_ns);
            }
        })?;
        Ok(first_ns)
    }

    /// The times come in order of start. An excerpt that reaches the run's end has every reading and allocation of the outline.
    pub fn excerpt(&self, wanted: &[Range<i64>]) -> io::Result<Trace> {
        let mut times: Vec<Range<i64>> = Vec::new();
        for time in wanted {
            let mut time = self.first_launch_ns(time)?..time.end;
            while let Some(last) = times.pop_if(|last| last.end >= time.start) {
                time = last.start.min(time.start)..last.end.max(time.end);
            }
            times.push(time);
        }
        let (all, shelves) = (self.outline(), &self.shelves);
        let calls = select(&shelves.calls, &all.calls, |place| touches(place, &times))?;
        let correlations = Vec::from_iter(times.iter().map(|time| {
            let own = calls.iter().filter(|call| time.contains(&call.start_ns) && self.is_of_the_user(call));
            own.fold((u32::MAX, 0), |(least, most), call| (least.min(call.correlation), most.max(call.correlation)))
        }));
        let is_last = times.last().is_some_and(|time| time.end == i64::MAX);
        let whole_run = i64::MIN..i64::MAX;
        let measured = if is_last { std::slice::from_ref(&whole_run) } else { &times };
        let trace = Trace {
            origin_ns: all.origin_ns,
            texts: all.texts.clone(),
            processes: all.processes.clone(),
            devices: all.devices.clone(),
            threads: all.threads.clone(),
            streams: all.streams.clone(),
            details: all.details.clone(),
            call_details: all.call_details.clone(),
            span_details: all.span_details.clone(),
            work: Table(select(&shelves.work, &[], |place| touches(place, &times) || has_any(place, &correlations))?),
            calls: Table(calls),
            spans: Table(select(&shelves.spans, &all.spans, |place| touches(place, &times))?),
            allocations: during(&all.allocations, measured, |it| it.time_ns),
            samples: during(&all.samples, measured, |it| it.time_ns),
            frames: all.frames.clone(),
            stacks: all.stacks.clone(),
            captures: all.captures.clone(),
            graphs_with_host_nodes: all.graphs_with_host_nodes.clone(),
            cpu_samples: during(&all.cpu_samples, &times, |it| it.time_ns),
            gap_samples: during(&all.gap_samples, &times, |it| it.sample.time_ns),
            ..Trace::default()
        };
        let mut syncs = select(&shelves.syncs, &[], |place| has_any(place, &correlations))?;
        syncs.retain(|sync| sync.process == self.process);
        let mut timeless = if is_last { self.builder.untimed.clone() } else { Vec::new() };
        let mut builder = TraceBuilder { trace, notes: self.builder.notes.clone(), ..TraceBuilder::default() };
        finish::sort_events(&mut builder.trace);
        link::link(&mut builder.trace, &mut timeless, syncs);
        builder.trace.untimed = untimed::find(&mut builder, &timeless);
        builder.add_up_notes();
        Ok(builder.trace)
    }
}

impl Trace {
    /// Whether an excerpt has times that cannot be true. Only the whole trace shows how to mend them.
    pub fn has_false_times(&self) -> bool {
        overruns::any(self) || clocks::disagree(self)
    }
}
