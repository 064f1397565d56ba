//! What the timing analysis adds to the timeline: steps, the critical path, gaps by cause, and who waited for whom.
//!
//! The analysis takes seconds on a long trace, so its tracks exist from the start and are filled when it ends.

use std::collections::BTreeMap;

use gpuwhy_trace::format::Text;
use gpuwhy_trace::{Call, Id, Work};
use rustc_hash::FxHashMap;

use super::lane::Stacker;
use super::{Content, Event, Events, Inferred, Paint, Source, Timeline};
use crate::replay::graph::{Bound, Index};
use crate::replay::{Analysis, Cause};

/// A step, a gap or a part of the critical path.
#[derive(Clone, Copy)]
pub(super) struct InferredSpan {
    pub start_ns: i64,
    pub end_ns: i64,
    pub style: u32,
    /// The work that ran, or the call that the host was in or on its way to.
    pub subject: Option<Event>,
}

pub(super) struct InferredStyle {
    pub label: String,
    pub paint: Paint,
    pub kind: &'static str,
    pub cause: Option<Cause>,
}

/// One bit for each row of a table.
#[derive(Default)]
struct RowSet(Vec<u64>);

impl RowSet {
    fn insert(&mut self, row: usize) {
        self.0.resize(self.0.len().max(row / 64 + 1), 0);
        self.0[row / 64] |= 1 << (row % 64);
    }

    fn contains(&self, row: usize) -> bool {
        self.0.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }
}

#[derive(Default)]
pub(super) struct Overlay {
    /// Track after track, each in order of start.
    pub inferred_spans: Vec<InferredSpan>,
    pub styles: Vec<InferredStyle>,
    work_on_path: RowSet,
    calls_on_path: RowSet,
    /// Both are sorted by their first member.
    awaited: Vec<(Id<Call>, Id<Work>)>,
    held: Vec<(Id<Work>, Bound, Option<Id<Work>>)>,
}

impl Overlay {
    pub fn is_on_path(&self, event: Event) -> bool {
        match event.source {
            Source::Work => self.work_on_path.contains(event.index as usize),
            Source::Call => self.calls_on_path.contains(event.index as usize),
            Source::Span | Source::Inferred => false,
        }
    }

    pub fn awaited_by(&self, call: Id<Call>) -> Option<Id<Work>> {
        self.awaited.binary_search_by_key(&call, |wait| wait.0).ok().map(|at| self.awaited[at].1)
    }

    /// What held a piece of work back longest, and the work that was, if it was work.
    pub fn hold_on(&self, work: Id<Work>) -> Option<(Bound, Option<Id<Work>>)> {
        self.held.binary_search_by_key(&work, |hold| hold.0).ok().map(|at| (self.held[at].1, self.held[at].2))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meaning {
    Gap(Cause, Text),
    Wait(Cause, Text),
    /// On the critical path, with the work's style.
    Work(usize),
}

struct Builder<'a> {
    events: &'a Events<'a>,
    styles: Vec<InferredStyle>,
    numbers: FxHashMap<Meaning, u32>,
}

impl Builder<'_> {
    fn style(&mut self, meaning: Meaning) -> u32 {
        let Builder { events, styles, numbers } = self;
        let of_cause = |kind, cause: Cause, name| {
            let name = events.trace.texts.get(name);
            let label = name.map_or(cause.label().to_owned(), |name| format!("{}: {name}", cause.label()));
            InferredStyle { label, paint: Paint::of_cause(cause), kind, cause: Some(cause) }
        };
        *numbers.entry(meaning).or_insert_with(|| {
            styles.push(match meaning {
                Meaning::Gap(cause, name) => of_cause("gap in compute", cause, name),
                Meaning::Wait(cause, name) => of_cause("critical path", cause, name),
                Meaning::Work(style) => InferredStyle {
                    label: events.label(Source::Work, style).to_owned(),
                    paint: events.paint(Source::Work, style),
                    kind: "critical path",
                    cause: None,
                },
            });
            styles.len() as u32 - 1
        })
    }

    /// Those of the first process, as in the report.
    fn steps(&mut self, analysis: &Analysis) -> Vec<InferredSpan> {
        let inferred_spans = analysis.steps_of_lead().iter().map(|step| {
            let (remark, paint) = match step {
                _ if step.warm_up => (" (warm-up)", "call"),
                _ if step.is_slow => (" (slow)", "wait"),
                _ => ("", "range-4"),
            };
            let (label, paint) = (format!("Step {}{remark}", step.step), Paint::Named(paint));
            self.styles.push(InferredStyle { label, paint, kind: "step", cause: None });
            let (end_ns, style) = (step.end_ns(), self.styles.len() as u32 - 1);
            InferredSpan { start_ns: end_ns - step.duration_ns, end_ns, style, subject: None }
        });
        inferred_spans.collect()
    }
}

/// The analysis walks backwards, so a piece that ends where the last began and means the same extends it.
fn prepend(inferred_spans: &mut Vec<InferredSpan>, inferred_span: InferredSpan) {
    let is_work = inferred_span.subject.is_some_and(|event| event.source == Source::Work);
    match inferred_spans.last_mut() {
        Some(last) if !is_work && last.style == inferred_span.style && last.start_ns == inferred_span.end_ns => {
            (last.start_ns, last.subject) = (inferred_span.start_ns, last.subject.or(inferred_span.subject));
        }
        _ => inferred_spans.push(inferred_span),
    }
}

fn note_waits(analysis: &Analysis, overlay: &mut Overlay) {
    let graph = &analysis.graph;
    let id = |work: Index| graph.work[work as usize].id;
    let waits = graph.calls.iter().enumerate();
    let waits = waits.filter_map(|(at, call)| Some((graph.call_id(at as Index), id(call.awaited?))));
    // A copy that blocks waits for its own work, which is shown as what it launched.
    overlay.awaited = waits.filter(|&(call, work)| graph.trace.work[work].call != Some(call)).collect();
    // Work with no launch in the graph is bound by its launch only for want of anything better.
    let holds = graph.work.iter().filter(|work| work.call.is_some());
    overlay.held = holds.map(|work| (work.id, work.bound, work.blocker.map(id))).collect();
    overlay.held.sort_unstable_by_key(|hold| hold.0);
}

impl Timeline<'_> {
    pub fn is_analysed(&self) -> bool {
        self.tracks.iter().all(|track| !matches!(&track.content, Content::Inferred(_, lanes) if lanes.get().is_none()))
    }

    /// Fills the tracks that wait for the analysis. Only the first call has any effect.
    pub fn add_analysis(&self, analysis: &Analysis) {
        let (trace, mut overlay) = (analysis.graph.trace, Overlay::default());
        let mut builder = Builder { events: &self.events, styles: Vec::new(), numbers: FxHashMap::default() };
        let mut lists = BTreeMap::from([(Inferred::Steps, builder.steps(analysis))]);
        analysis.for_each_gap(|gap| {
            let subject = gap.call.map(|call| Event::of(Source::Call, analysis.graph.call_id(call)));
            let style = builder.style(Meaning::Gap(gap.cause, gap.name));
            let inferred_span = InferredSpan { start_ns: gap.start_ns, end_ns: gap.end_ns, style, subject };
            prepend(lists.entry(Inferred::Gaps(gap.device)).or_default(), inferred_span);
        });
        let path = lists.entry(Inferred::Path).or_default();
        analysis.for_each_critical_segment(|segment| {
            segment.work.inspect(|work| overlay.work_on_path.insert(work.index()));
            // A segment may name a call that the host was only on its way to.
            let is_inside = |call: &Id<Call>| trace.calls[*call].start_ns < segment.end_ns;
            segment.call.filter(is_inside).inspect(|call| overlay.calls_on_path.insert(call.index()));
            let (meaning, subject) = match segment.work {
                Some(work) => (Meaning::Work(trace.work[work].detail.index()), Some(Event::of(Source::Work, work))),
                None => {
                    (Meaning::Wait(segment.cause, segment.name), segment.call.map(|it| Event::of(Source::Call, it)))
                }
            };
            let style = builder.style(meaning);
            prepend(path, InferredSpan { start_ns: segment.start_ns, end_ns: segment.end_ns, style, subject });
        });
        note_waits(analysis, &mut overlay);
        overlay.styles = builder.styles;

        let mut filled = Vec::new();
        for track in &self.tracks {
            let Content::Inferred(what, lanes) = &track.content else { continue };
            let (mut inferred_spans, mut stacker) = (lists.remove(what).unwrap_or_default(), Stacker::default());
            inferred_spans.sort_unstable_by_key(|inferred_span| inferred_span.start_ns);
            for (at, inferred_span) in inferred_spans.iter().enumerate() {
                stacker
                    .push((overlay.inferred_spans.len() + at) as u32, (inferred_span.start_ns, inferred_span.end_ns));
            }
            overlay.inferred_spans.append(&mut inferred_spans);
            filled.push((lanes, stacker.finish()));
        }
        // Pictures are being drawn meanwhile, so the pieces must be there before any lane refers to them.
        if self.events.overlay.set(overlay).is_ok() {
            filled.into_iter().for_each(|(empty, lanes)| drop(empty.set(lanes)));
        }
    }
}
