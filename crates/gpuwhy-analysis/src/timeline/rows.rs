//! Where a timeline finds its events: in the trace or, for a long recording, packed beside its outline.

use gpuwhy_trace::{Call, PackedEvents, Span, Trace, Work};

use super::Source;

/// A packed row has no links to others.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Held(&'a Trace),
    Packed(&'a PackedEvents),
}

/// Declares a visit to every row of a table with its index, which is faster than asking for each.
macro_rules! for_each {
    ($name:ident, $table:ident, $row:ty) => {
        #[inline(always)]
        pub fn $name(self, mut visit: impl FnMut(u32, $row)) {
            let mut count = 0;
            let mut numbered = |row| {
                visit(count, row);
                count += 1;
            };
            match self {
                Rows::Held(trace) => trace.$table.iter().copied().for_each(numbered),
                Rows::Packed(packed) => packed.$table.for_each(&mut numbered),
            }
        }
    };
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn work(self, index: usize) -> Work {
        match self {
            Rows::Held(trace) => trace.work.as_slice()[index],
            Rows::Packed(packed) => packed.work.get(index),
        }
    }

    #[inline(always)]
    pub fn call(self, index: usize) -> Call {
        match self {
            Rows::Held(trace) => trace.calls.as_slice()[index],
            Rows::Packed(packed) => packed.calls.get(index),
        }
    }

    #[inline(always)]
    pub fn span(self, index: usize) -> Span {
        match self {
            Rows::Held(trace) => trace.spans.as_slice()[index],
            Rows::Packed(packed) => packed.spans.get(index),
        }
    }

    /// What the analysis infers is no row.
    pub fn count(self, source: Source) -> usize {
        let [work, calls, spans] = match self {
            Rows::Held(trace) => [trace.work.len(), trace.calls.len(), trace.spans.len()],
            Rows::Packed(packed) => [packed.work.count(), packed.calls.count(), packed.spans.count()],
        };
        [work, calls, spans, 0][source as usize]
    }

    pub fn all_work(self) -> impl Iterator<Item = Work> + Clone + 'a {
        (0..self.count(Source::Work)).map(move |index| self.work(index))
    }

    for_each!(for_each_work, work, Work);
    for_each!(for_each_call, calls, Call);
    for_each!(for_each_span, spans, Span);

    /// What tells a row from all that differ from it in any way that shows. Its start comes first.
    pub(super) fn identity(self, source: Source, index: usize) -> Option<(i64, i64, usize, usize, u32)> {
        let of_work = |it: Work| (it.start_ns, it.duration_ns, it.detail.index(), it.stream.index(), it.correlation);
        let of_call = |it: Call| (it.start_ns, it.duration_ns, it.detail.index(), it.thread.index(), it.correlation);
        let of_span = |it: Span| (it.start_ns, it.duration_ns, it.detail.index(), it.thread.index(), it.args.0);
        (index < self.count(source)).then(|| match source {
            Source::Work => of_work(self.work(index)),
            Source::Call => of_call(self.call(index)),
            Source::Span | Source::Inferred => of_span(self.span(index)),
        })
    }

    /// The rows that start at just that time.
    pub(super) fn starting_at(self, source: Source, time_ns: i64) -> impl Iterator<Item = usize> + 'a {
        let start_ns = move |index: usize| Some(self.identity(source, index)?.0);
        let (mut low, mut high) = (0, self.count(source));
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if start_ns(middle) < Some(time_ns) { (middle + 1, high) } else { (low, middle) };
        }
        (low..).take_while(move |&index| start_ns(index) == Some(time_ns))
    }
}
