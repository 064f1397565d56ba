//! The bugs in a run: what `gpuwhy check` found, with repeats folded, and the faults of a plain run.

pub mod out_of_memory;
mod scratch;
mod suppressions;

use gpuwhy_trace::format::keys::{self, error};
use gpuwhy_trace::{ErrorLocation, Fate, Stack};
use rustc_hash::FxHashMap;
use serde::Serialize;
pub use suppressions::Suppressions;
use ts_rs::TS;

use crate::index::origins::{CodeOwner, Location, StackFrame};
use crate::index::scope::Scope;
use crate::memory::failure::OutOfMemory;
use crate::names;
use crate::stats::trust::Trust;

#[derive(Debug, Default, Serialize, TS)]
pub struct GpuError {
    pub kind: String,
    #[serde(flatten)]
    pub place: ErrorSite,
    /// Of the first that was seen, as are the block and the thread.
    pub message: String,
    pub count: u64,
    /// Counting stopped there.
    pub count_is_at_least: bool,
    pub rank: Option<u32>,
    pub related: Vec<Related>,
    /// The command to run next.
    pub next: Option<String>,
    /// Only for `out_of_memory`.
    pub memory: Option<OutOfMemory>,
}

#[derive(Debug, Serialize, TS)]
pub struct Related {
    /// `allocated`, `freed`, `other`, or `effect` for where an infinity turned into a NaN.
    pub role: String,
    #[serde(flatten)]
    pub place: ErrorSite,
}

#[derive(Debug, Default, Serialize, TS)]
pub struct ErrorSite {
    /// Its short name. For a fault, `None` unless the recording narrows it down to one.
    pub kernel: Option<String>,
    /// Its short name without what tells namesakes apart, which is the same in every run.
    #[serde(skip)]
    pub kernel_stem: Option<String>,
    /// Of the kernel's instruction where there is one, and else of the call.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub source: Option<String>,
    /// The instruction's, in its function.
    pub offset: Option<u64>,
    pub block: Option<[u32; 3]>,
    pub thread: Option<[u32; 3]>,
    /// The user's line that made the launch or the call, and its stack from the inside out.
    pub origin: Option<String>,
    pub stack: Vec<CallFrame>,
    /// These are for `nan`. Steps are the optimizer's, from 1.
    pub step: Option<u64>,
    /// `forward`, `backward` or `optimizer`. The line and the module of a backward pass are those of the forward one.
    pub pass: Option<String>,
    pub module: Option<String>,
    pub operator: Option<String>,
    /// Its type and shape, as in `float16[8, 512]`.
    pub tensor: Option<String>,
}

#[derive(Debug, Serialize, TS)]
pub struct CallFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    pub owner: CodeOwner,
}

/// What a run of `gpuwhy check` covered.
#[derive(Debug, Serialize, TS)]
pub struct Check {
    pub tool: String,
    pub launches_checked: u64,
    /// False where checking stopped, or a process was killed, before the program's end.
    pub is_complete: bool,
    pub suppressed: usize,
    pub not_modelled: Vec<NotModelled>,
}

#[derive(Debug, Serialize, TS)]
pub struct NotModelled {
    pub what: String,
    pub kernels: Vec<String>,
}

fn owned(text: Option<&str>) -> Option<String> {
    text.map(str::to_owned)
}

/// A helper in a header, as around `cudaMalloc`, says less than its caller.
fn own_line<'a>(frames: &[StackFrame<'a>], source: Location<'a>) -> Location<'a> {
    let is_header =
        |at: &Location| [".h", ".hpp", ".cuh"].iter().any(|end| at.file.is_some_and(|file| file.ends_with(end)));
    let users = frames.iter().rev().filter(|frame| frame.owner == CodeOwner::User).map(|frame| frame.location);
    users.skip_while(|at| *at != source).find(|at| at.line.is_some() && !is_header(at)).unwrap_or(source)
}

pub(crate) fn called_from(scope: &Scope, stack: Stack) -> ErrorSite {
    let frames = scope.indexes.origins().frames(stack);
    let at = scope.indexes.origins().of_frames(stack).map(|source| own_line(&frames, source.at));
    let frame = |frame: StackFrame| CallFrame {
        function: frame.name,
        file: owned(frame.location.file),
        line: frame.location.line,
        module: owned(frame.module),
        owner: frame.owner,
    };
    ErrorSite {
        file: at.and_then(|at| owned(at.file)),
        line: at.and_then(|at| at.line),
        origin: at.map(|at| at.to_string()),
        stack: frames.into_iter().rev().map(frame).collect(),
        ..ErrorSite::default()
    }
}

fn place(scope: &Scope, row: &ErrorLocation) -> ErrorSite {
    let trace = scope.trace;
    let mut place = called_from(scope, row.stack.map(|stack| trace.stacks[stack]).unwrap_or_default());
    place.kernel = trace.texts.get(row.kernel).map(|name| scope.indexes.kernel_names().short_name(name));
    place.kernel_stem = trace.texts.get(row.kernel).map(names::short_name);
    (place.block, place.thread) = row.block_and_thread.unzip();
    place.step = row.step.filter(|_| trace.processes[row.process].property(keys::HAS_STEPS).is_some());
    [place.pass, place.module, place.operator, place.tensor] =
        [row.pass, row.module, row.operator, row.tensor].map(|text| owned(trace.texts.get(text)));
    if row.instruction.is_some() || row.block_and_thread.is_some() {
        let known = row.instruction.and_then(|key| trace.instructions.get(&key)).copied().unwrap_or_default();
        [place.file, place.source] = [known.file, known.source].map(|text| owned(trace.texts.get(text)));
        (place.line, place.offset) = (known.line, row.instruction.map(|key| key.2));
    }
    place
}

fn checked(scope: &Scope, rows: &[ErrorLocation]) -> Option<GpuError> {
    let (texts, own) = (&scope.trace.texts, rows.iter().find(|row| row.role.is_empty())?);
    let related = |row: &ErrorLocation| Related { role: texts[row.role].to_owned(), place: place(scope, row) };
    Some(GpuError {
        kind: texts[own.kind].to_owned(),
        place: place(scope, own),
        message: texts[own.message].to_owned(),
        count: own.count,
        count_is_at_least: own.is_at_least,
        rank: scope.trace.processes[own.process].rank,
        related: rows.iter().filter(|row| !row.role.is_empty()).map(related).collect(),
        next: None,
        memory: None,
    })
}

/// One line's instructions are one error, in all launches from one line and in all processes.
fn fold(errors: impl Iterator<Item = GpuError>) -> Vec<GpuError> {
    let (mut folded, mut known) = (Vec::<GpuError>::new(), FxHashMap::default());
    for found in errors {
        let key = |at: &ErrorSite| {
            // The backward pass of a line that has made a NaN tends to make another, in another kernel.
            let kernel = at.kernel.clone().filter(|_| found.kind != error::NAN || at.line.is_none());
            (kernel, at.file.clone(), at.line, at.offset.filter(|_| at.line.is_none()), at.origin.clone())
        };
        // One store that lacks an atomic races with each load and store of its word.
        let others =
            found.related.iter().filter(|other| other.role == error::OTHER && found.kind != error::GLOBAL_RACE);
        let others: Vec<_> = others.map(|other| key(&other.place)).collect();
        let message = error::is_told_by_message(&found.kind).then(|| found.message.clone());
        let index = *known.entry((found.kind.clone(), key(&found.place), others, message)).or_insert(folded.len());
        match folded.get_mut(index) {
            Some(first) => {
                first.count = first.count.saturating_add(found.count);
                first.count_is_at_least |= found.count_is_at_least;
            }
            None => folded.push(found),
        }
    }
    folded
}

fn faults(scope: &Scope, trust: &Trust) -> Vec<GpuError> {
    let trace = scope.trace;
    let is_profiled = trace.is_profiled();
    let doubt = ". Kernels were being replayed for their counters, so the program may not be at fault";
    let culprit = || match trust.first_unfinished.as_slice() {
        [only] if trust.times_lost == 0 && !is_profiled => {
            let call = scope.untimed().find(|work| work.fate == Fate::Unfinished).and_then(|work| work.call);
            let stack = call.map(|call| scope.indexes.origins().stack_of_call(call)).unwrap_or_default();
            let own = called_from(scope, stack);
            // Only some launches have stacks, but the others' lines may be known from the steps that were described.
            let source = call.and_then(|call| scope.indexes.origins().of_call(call)).filter(|_| own.origin.is_none());
            let at = source.map(|source| source.at);
            ErrorSite {
                kernel: Some(only.short_name.clone()),
                kernel_stem: Some(names::short_name(&only.name)),
                file: own.file.or_else(|| owned(at?.file)),
                line: own.line.or_else(|| at?.line),
                origin: own.origin.or_else(|| Some(at?.to_string())),
                ..own
            }
        }
        _ => ErrorSite::default(),
    };
    let fault = |message: &String| GpuError {
        kind: error::FAULT.to_owned(),
        place: culprit(),
        message: message.clone() + if is_profiled { doubt } else { "" },
        count: 1,
        next: Some(format!("gpuwhy check -- {}", trace.launcher_property(keys::COMMAND).unwrap_or("COMMAND"))),
        ..GpuError::default()
    };
    trace
        .diagnostics
        .iter()
        .filter(|found| found.kind == keys::note::GPU_FAULT)
        .map(|found| fault(&found.message))
        .collect()
}

pub fn errors(scope: &Scope, trust: &Trust) -> (Vec<GpuError>, Option<Check>) {
    let trace = scope.trace;
    let Some(tool) = trace.launcher_property(keys::CHECK_TOOL) else { return (faults(scope, trust), None) };
    let rows = trace.errors.chunk_by(|a, b| (a.process, a.error) == (b.process, b.error));
    let all = rows.filter(|rows| scope.has_process(rows[0].process)).filter_map(|rows| checked(scope, rows));
    let (gaps, errors): (Vec<_>, Vec<_>) =
        all.partition(|found| found.kind == error::NOT_MODELLED || scratch::is_own(found));
    let suppressions =
        Suppressions::parse(trace.launcher_property(keys::SUPPRESSIONS).unwrap_or("")).unwrap_or_default();
    let (hidden, shown): (Vec<_>, Vec<_>) = errors.into_iter().partition(|found| suppressions.hide(found));

    let mut kernels_by_gap = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    for gap in gaps {
        let what = if gap.kind == error::NOT_MODELLED { gap.message } else { scratch::UNCHECKED.to_owned() };
        kernels_by_gap.entry(what).or_default().extend(gap.place.kernel);
    }
    let launches = trace.processes.iter().filter_map(|process| process.property(keys::LAUNCHES_CHECKED)?.parse().ok());
    let check = Check {
        tool: tool.to_owned(),
        launches_checked: launches.fold(0, u64::saturating_add),
        is_complete: !trust.stopped_early && !trace.processes.iter().any(|process| process.cut_short),
        suppressed: fold(hidden.into_iter()).len(),
        not_modelled: kernels_by_gap
            .into_iter()
            .map(|(what, kernels)| NotModelled { what, kernels: Vec::from_iter(kernels) })
            .collect(),
    };
    (fold(shown.into_iter()), Some(check))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(kind: &str, line: u32, offset: u64, count: u64) -> GpuError {
        let file = Some("/src/solver.cu".to_owned());
        let place = ErrorSite {
            kernel: Some("step<float> [arg2=1]".into()),
            kernel_stem: Some("step<float>".into()),
            file,
            line: Some(line),
            offset: Some(offset),
            ..ErrorSite::default()
        };
        GpuError { kind: kind.to_owned(), place, count, ..GpuError::default() }
    }

    proptest! {
        #[test]
        fn folding_keeps_every_count_under_its_kind_and_line(all in prop::collection::vec((0..3usize, 1..4u32, 0..9u64, 1..99u64), 0..40)) {
            let folded = fold(all.iter().map(|&(kind, line, offset, count)| at(error::KINDS[kind], line, offset, count)));
            let distinct: std::collections::BTreeSet<_> = all.iter().map(|one| (one.0, one.1)).collect();
            prop_assert_eq!(folded.len(), distinct.len());
            for found in folded {
                let same = all.iter().filter(|one| error::KINDS[one.0] == found.kind && Some(one.1) == found.place.line);
                prop_assert_eq!(same.clone().next().map(|first| first.2), found.place.offset);
                prop_assert_eq!(same.map(|one| one.3).sum::<u64>(), found.count);
            }
        }
    }

    #[test]
    fn a_suppression_needs_its_kind_and_its_place() {
        let hides = |text| Suppressions::parse(text).unwrap().hide(&at(error::MISALIGNED, 7, 0, 1));
        for text in ["misaligned step<*>", "\u{feff}# why\r\n\r\n*\tsolver.cu:7\r\n", "leak x\rmisaligned /src/*\r"] {
            assert!(hides(text), "{text}");
        }
        assert!(!hides("leak *") && !hides("misaligned solver.cu:8") && !hides("* step") && !hides(""));
        assert!(Suppressions::parse("leak a\n\nleeks b").err().unwrap().starts_with("line 3 should be"));
    }
}
