//! Work, calls and spans seen alike: each has times, a label and a paint.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use gpuwhy_trace::format::{CallClass, SpanKind, WorkKind};
use gpuwhy_trace::{Id, SpanDetail, Trace};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use ts_rs::TS;

use super::Rows;
use super::overlay::{InferredSpan, InferredStyle, Overlay};
use crate::base::labels::work_name;
use crate::index::kernel_names::KernelNames;
use crate::index::operators::{class_of, module_name};
use crate::index::origins::user_span;
use crate::index::scope::Scope;
use crate::names::{Explanation, Family};
use crate::replay::Cause;
use crate::timeline::stacks::without_step_number;

/// The table that an event is a row of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Work,
    Call,
    Span,
    /// Of the analysis. Only this table is not sorted by start.
    Inferred,
}

impl Source {
    const NAMES: [(Source, &str); 4] =
        [(Source::Work, "work"), (Source::Call, "call"), (Source::Span, "span"), (Source::Inferred, "inferred")];
}

/// Written as `work-12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, TS)]
#[ts(type = "string")]
pub struct Event {
    pub source: Source,
    pub index: u32,
}

impl Event {
    pub fn of<T>(source: Source, id: Id<T>) -> Self {
        Event { source, index: id.index() as u32 }
    }

    pub(super) fn id<T>(self) -> Id<T> {
        Id::new(self.index as usize)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", Source::NAMES[self.source as usize].1, self.index)
    }
}

impl FromStr for Event {
    type Err = ();
    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, index) = text.split_once('-').ok_or(())?;
        let &(source, _) = Source::NAMES.iter().find(|(_, known)| *known == name).ok_or(())?;
        Ok(Event { source, index: index.parse().map_err(|_| ())? })
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What an event's colour stands for. The page's theme picks the colours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TS)]
#[ts(type = "string")]
pub enum Paint {
    Named(&'static str),
    /// The program chose it.
    Rgb(u32),
}

impl Serialize for Paint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Paint::Named(name) => serializer.serialize_str(name),
            Paint::Rgb(rgb) => serializer.collect_str(&format_args!("#{rgb:06x}")),
        }
    }
}

impl Paint {
    pub fn of_family(family: Family) -> Self {
        Paint::Named(match family {
            Family::Gemm | Family::Convolution | Family::Attention => "matrix",
            Family::Communication => "communication",
            _ => "kernel",
        })
    }

    pub fn of_cause(cause: Cause) -> Self {
        Paint::Named(match cause {
            Cause::Compute => "matrix",
            Cause::Collective => "communication",
            Cause::Copy => "copy",
            Cause::HostWork | Cause::HostFunction => "host",
            Cause::GarbageCollection => "collection",
            Cause::Compilation => "compilation",
            Cause::DataLoading => "loading",
            Cause::Checkpoint => "checkpoint",
            Cause::InterpreterLock => "lock",
            Cause::LaunchOverhead => "launch",
            Cause::BlockingCall | Cause::SparseBind => "wait",
            Cause::AnotherStream | Cause::AnotherProcess => "stream",
            Cause::Unknown => "unknown",
        })
    }
}

pub(crate) fn span_label<'a>(trace: &'a Trace, detail: &SpanDetail) -> &'a str {
    let name = &trace.texts[detail.name];
    let file_end = name.find(".py").filter(|_| detail.kind == SpanKind::PythonFrame);
    file_end.and_then(|end| name[..end].rfind('/')).map_or(name, |slash| &name[slash + 1..])
}

/// By span detail. Modules, and ranges that the program did not colour, take turns at a few tints, so that neighbours differ.
fn span_paints(trace: &Trace) -> Vec<Paint> {
    const TINTS: [&str; 6] = ["range-1", "range-2", "range-3", "range-4", "range-5", "range-6"];
    let mut turns = FxHashMap::default();
    let paint = |detail: &SpanDetail| match (detail.kind, detail.color_argb) {
        (_, Some(argb)) => Paint::Rgb(argb & 0xff_ffff),
        (SpanKind::Operator, _) => Paint::Named("operator"),
        (SpanKind::PythonFrame, _) if module_name(trace, detail).is_none() => {
            Paint::Named(if user_span(trace, detail).is_some() { "code" } else { "library" })
        }
        _ => {
            let next = turns.len();
            let name = module_name(trace, detail).map_or(without_step_number(&trace.texts[detail.name]), class_of);
            let turn = *turns.entry(name).or_insert(next);
            Paint::Named(TINTS[turn % TINTS.len()])
        }
    };
    trace.span_details.iter().map(paint).collect()
}

pub struct Events<'a> {
    /// For names. Events come from `rows`.
    pub trace: &'a Trace,
    pub rows: Rows<'a>,
    kernels: Arc<KernelNames>,
    span_paints: Vec<Paint>,
    pub(super) overlay: OnceLock<Overlay>,
}

impl<'a> Events<'a> {
    pub fn new(scope: &Scope<'a>, rows: Rows<'a>) -> Self {
        let (trace, kernels) = (scope.trace, scope.indexes.kernel_names().clone());
        Events { trace, rows, kernels, span_paints: span_paints(trace), overlay: OnceLock::new() }
    }

    pub(super) fn inferred_spans(&self) -> &[InferredSpan] {
        self.overlay.get().map_or(&[], |overlay| &overlay.inferred_spans)
    }

    pub(super) fn inferred_styles(&self) -> &[InferredStyle] {
        self.overlay.get().map_or(&[], |overlay| &overlay.styles)
    }

    pub fn is_on_critical_path(&self, event: Event) -> bool {
        self.overlay.get().is_some_and(|overlay| overlay.is_on_path(event))
    }

    pub fn count(&self, source: Source) -> usize {
        match source {
            Source::Inferred => self.inferred_spans().len(),
            recorded => self.rows.count(recorded),
        }
    }

    pub fn has(&self, event: Event) -> bool {
        (event.index as usize) < self.count(event.source)
    }

    /// The same recorded event as that one of `others`, where one of the two is an excerpt of the run.
    pub(super) fn same_as(&self, others: &Events, event: Event) -> Option<Event> {
        if std::ptr::eq(self, others) {
            return Some(event);
        }
        let wanted = others.rows.identity(event.source, event.index as usize)?;
        let mut alike = self.rows.starting_at(event.source, wanted.0);
        let index = alike.find(|&index| self.rows.identity(event.source, index) == Some(wanted))?;
        Some(Event { index: index as u32, ..event })
    }

    #[inline]
    pub fn times(&self, event: Event) -> (i64, i64) {
        let (rows, index) = (self.rows, event.index as usize);
        match event.source {
            Source::Work => (rows.work(index).start_ns, rows.work(index).end_ns()),
            Source::Call => (rows.call(index).start_ns, rows.call(index).end_ns()),
            Source::Span => (rows.span(index).start_ns, rows.span(index).end_ns()),
            Source::Inferred => {
                let inferred_span = &self.inferred_spans()[event.index as usize];
                (inferred_span.start_ns, inferred_span.end_ns)
            }
        }
    }

    /// Events of one source with the same style have the same name and paint.
    #[inline]
    pub fn style(&self, event: Event) -> usize {
        match event.source {
            Source::Work => self.rows.work(event.index as usize).detail.index(),
            Source::Call => self.rows.call(event.index as usize).detail.index(),
            Source::Span => self.rows.span(event.index as usize).detail.index(),
            Source::Inferred => self.inferred_spans()[event.index as usize].style as usize,
        }
    }

    pub fn style_count(&self, source: Source) -> usize {
        match source {
            Source::Work => self.trace.details.len(),
            Source::Call => self.trace.call_details.len(),
            Source::Span => self.trace.span_details.len(),
            Source::Inferred => self.inferred_styles().len(),
        }
    }

    pub fn explanation(&self, style: usize) -> Option<&Explanation> {
        let detail = &self.trace.details[Id::new(style)];
        self.kernels.of(detail).filter(|_| !detail.name.is_empty())
    }

    pub fn name(&self, source: Source, style: usize) -> &str {
        let trace = self.trace;
        match source {
            Source::Work => work_name(trace, &trace.details[Id::new(style)]),
            Source::Call => &trace.texts[trace.call_details[Id::new(style)].name],
            Source::Span => &trace.texts[trace.span_details[Id::new(style)].name],
            Source::Inferred => &self.inferred_styles()[style].label,
        }
    }

    /// The name, but short for a kernel or a module, and without its folders for a Python frame.
    pub fn label(&self, source: Source, style: usize) -> &str {
        match source {
            Source::Work => self.explanation(style).map_or_else(|| self.name(source, style), |it| &it.short_name),
            Source::Span => {
                let detail = &self.trace.span_details[Id::new(style)];
                module_name(self.trace, detail).unwrap_or_else(|| span_label(self.trace, detail))
            }
            Source::Call | Source::Inferred => self.name(source, style),
        }
    }

    pub fn paint(&self, source: Source, style: usize) -> Paint {
        use CallClass::*;
        let trace = self.trace;
        match source {
            Source::Work => match trace.details[Id::new(style)].kind {
                WorkKind::Copy => Paint::Named("copy"),
                WorkKind::Memset => Paint::Named("memset"),
                _ => Paint::of_family(self.explanation(style).map_or(Family::Unknown, |kernel| kernel.family)),
            },
            Source::Call => Paint::Named(match trace.call_details[Id::new(style)].class {
                Launch | GraphLaunch => "launch",
                Copy | CopyAsync => "copy",
                Memset => "memset",
                DeviceSync | StreamSync | EventSync => "wait",
                _ => "call",
            }),
            Source::Span => self.span_paints[style],
            Source::Inferred => self.inferred_styles()[style].paint,
        }
    }
}
