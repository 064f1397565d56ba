//! Cuts a recording whose events are not in memory together into pieces that overlap. Each has a share of the time.

use std::io;
use std::ops::Range;

use gpuwhy_trace::format::metrics;
use gpuwhy_trace::{LongTrace, Trace};

use crate::base::intervals::Intervals;

/// A graph holds at most this many calls, or kernels and copies, since a replay takes 150 bytes for each.
pub const MOST_EVENTS: usize = if cfg!(test) { 5_000 } else { 2_000_000 };
/// A run of up to so many pieces is held whole. A report on that takes under 1 GB.
pub const PIECES_HELD: usize = 4;
pub const MOST_HELD_EVENTS: usize = PIECES_HELD * PIECE_EVENTS;
/// Two pieces at a time then take about 300 MB.
pub const PIECE_EVENTS: usize = MOST_EVENTS;
/// A piece reaches this part of its length into each neighbour. That must hold three steps.
const MARGIN_DIVISOR: usize = 8;
/// Each piece has a copy of all names and stacks, which must not take longer than its events.
const EVENTS_FOR_EACH_NAME: usize = 4;

/// They are fitted to all kernels together.
pub(crate) fn has_sampled_counters(trace: &Trace) -> bool {
    trace.texts.find(metrics::SM_ACTIVE.name).is_some()
}

/// Whether a launch in a piece's share has work without times. Only the last piece can tell what became of that.
pub(crate) fn has_early_untimed(trace: &Trace, share: &Range<i64>) -> bool {
    let mut launches = trace.untimed.iter().filter_map(|work| work.call).map(|call| trace.calls[call].start_ns);
    share.end != i64::MAX && launches.any(|launch_ns| share.contains(&launch_ns))
}

/// The rows that start in a piece's share.
pub(crate) fn share_of<T>(rows: &[T], share: &Range<i64>, start_ns: impl Fn(&T) -> i64) -> Range<usize> {
    let place = |time_ns: i64| rows.partition_point(|row| start_ns(row) < time_ns);
    place(share.start)..place(share.end)
}

pub struct Pieces<'a> {
    pub long: &'a LongTrace,
    pub margin_events: isize,
    /// From before the first event to after the last.
    pub shares: Vec<Range<i64>>,
    /// When the operators were described. That tells the operators of all other launches, so every excerpt has it.
    pub described: Intervals,
}

impl<'a> Pieces<'a> {
    pub fn new(long: &'a LongTrace, piece_events: usize) -> Self {
        let outline = long.outline();
        let names = outline.texts.count() + outline.details.len() + outline.call_details.len() + outline.frames.len();
        let piece_events = piece_events.max((names + outline.captures.len()) * EVENTS_FOR_EACH_NAME);
        let count = long.events().div_ceil(piece_events);
        let inner = (1..count).filter_map(|at| long.time_after(i64::MIN, (long.events() * at / count) as isize));
        let mut seams_ns = Vec::from_iter([i64::MIN].into_iter().chain(inner).chain([i64::MAX]));
        seams_ns.dedup();
        let shares = seams_ns.windows(2).map(|pair| pair[0]..pair[1]).collect();
        Pieces {
            long,
            margin_events: (piece_events / MARGIN_DIVISOR) as isize,
            shares,
            described: Intervals::default(),
        }
    }

    pub fn last_share(&self) -> Range<i64> {
        self.shares.last().cloned().unwrap_or(i64::MIN..i64::MAX)
    }

    /// Those times, with a margin on both sides of each.
    pub fn excerpt(&self, times: impl IntoIterator<Item = Range<i64>>) -> io::Result<Trace> {
        let with_margins = |time: Range<i64>| {
            let from_ns = self.long.time_after(time.start, -self.margin_events).unwrap_or(i64::MIN);
            from_ns.min(time.start)..self.long.time_after(time.end, self.margin_events).unwrap_or(i64::MAX)
        };
        let described = self.described.as_slice().iter().map(|&(from_ns, to_ns)| from_ns..to_ns);
        let mut times = Vec::from_iter(described.chain(times.into_iter().map(with_margins)));
        times.sort_by_key(|time| time.start);
        self.long.excerpt(&times)
    }

    /// The next piece is read while one is visited.
    pub fn for_each<'s, E: From<io::Error> + Send>(
        &self,
        mut shares: impl Iterator<Item = &'s Range<i64>> + Send,
        mut visit: impl FnMut(&Trace, Range<i64>) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let read = |share: &Range<i64>| io::Result::Ok((self.excerpt([share.clone()])?, share.clone()));
        let mut next = shares.next().map(read);
        while let Some((trace, share)) = next.transpose()? {
            let visited;
            (visited, next) = rayon::join(|| visit(&trace, share), || shares.next().map(read));
            visited?;
        }
        Ok(())
    }
}
