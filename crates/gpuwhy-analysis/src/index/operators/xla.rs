//! Operators and modules from the names that JAX and TensorFlow give to work.
//!
//! Such a name is a path: `jit(step)/transpose(jvp(Net))/Dense_0/dot_general`. Their own profiler stores it with each
//! kernel. Under NVTX it is split between the range of a compiled program and that of one of its instructions.

use gpuwhy_trace::format::{FrameKind, SpanKind, Text};
use gpuwhy_trace::{SpanDetail, Trace, Work};
use rustc_hash::FxHashMap;

use super::Phase;
use super::modules::{Excerpt, Module, Modules};
use crate::index::open_spans::{innermost_at, moment};

pub const PROGRAM: &str = "XlaModule:#";
const INSTRUCTION: &str = "Thunk:#";

/// Scopes that a transformation or control flow opens, and the model's author did not.
const NO_MODULES: &str = "while body cond scan checkpoint remat rematted_computation closed_call core_call pjit \
    shard_map custom_jvp_call custom_vjp_call custom_vjp_call_jaxpr gradient_tape gradients StatefulPartitionedCall \
    PartitionedCall";
/// Those whose argument is a function, and not a scope.
const CALLS: [&str; 4] = ["jit(", "pjit(", "pmap(", "xla_pmap("];
/// A fusion is named by what its instructions' paths share, which may end in a scope as well as in one of these.
const PRIMITIVES: &str = "abs add add_any all_gather all_to_all and argmax argmin broadcast_in_dim cholesky clamp \
    concatenate conv_general_dilated convert_element_type copy cos cumsum div dot_general dynamic_slice \
    dynamic_update_slice eq erf erf_inv exp expm1 ffi_call fft floor gather ge gt integer_pow iota le log log1p \
    logistic lt max min mul ne neg not or pad pallas_call pow ppermute psum ragged_dot random_bits reduce_and \
    reduce_max reduce_min reduce_or reduce_scatter reduce_sum reduce_window_max reduce_window_sum rem reshape rev \
    round rsqrt scatter scatter-add select_and_scatter_add select_n shift_left shift_right_logical sign sin slice \
    sort sqrt square squeeze sub tanh threefry2x32 top_k transpose triangular_solve xor";

#[derive(Clone, Copy)]
pub(super) struct Name {
    /// The compiled program, such as `jit_step`.
    pub program: Option<Excerpt>,
    pub operator: Option<Excerpt>,
    pub module: Option<Module>,
    pub phase: Phase,
}

/// The names of a program's range and of an instruction's. Either may be empty.
type Ranges = (Text, Text);

#[derive(Default)]
pub(super) struct XlaNames {
    /// By a kernel's arguments.
    of_arguments: FxHashMap<Text, Name>,
    of_ranges: FxHashMap<Ranges, Name>,
    /// By call. Empty if the trace has no such ranges.
    of_calls: Vec<Ranges>,
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// What follows `key`, up to the first of `ends`.
fn value<'a>(text: &'a str, key: &str, ends: &[&str]) -> Option<&'a str> {
    let rest = text.split_once(key)?.1;
    Some(&rest[..ends.iter().filter_map(|end| rest.find(end)).min()?]).filter(|value| !value.is_empty())
}

/// A primitive's parameters and a transformation's argument may hold slashes of their own.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let ends_one = move |letter| {
        depth += i32::from(matches!(letter, '(' | '[')) - i32::from(matches!(letter, ')' | ']'));
        letter == '/' && depth == 0
    };
    Vec::from_iter(path.split_terminator(ends_one)).into_iter().filter(|part| !part.is_empty())
}

/// `Net` for `transpose(jvp(Net))`.
fn scope(part: &str) -> Option<&str> {
    // An argument of the program is named by its indexes.
    let is_other = CALLS.iter().any(|call| part.contains(call)) || part.contains('[');
    let inner = part.split(')').next()?.rsplit('(').next()?;
    (!is_other && !inner.is_empty() && !inner.starts_with("branch_") && !is_among(NO_MODULES, inner)).then_some(inner)
}

fn in_capture(trace: &Trace, work: &Work) -> Option<Ranges> {
    Some(ranges_among(trace, trace.capture_of(work)?.spans))
}

fn ranges_among(trace: &Trace, innermost: Option<gpuwhy_trace::Id<gpuwhy_trace::Frame>>) -> Ranges {
    let names = || trace.callers(innermost).filter(|it| it.kind == FrameKind::Range).map(|it| it.function);
    let named = |start| names().find(|&name| trace.texts[name].starts_with(start)).unwrap_or_default();
    (named(PROGRAM), named(INSTRUCTION))
}

struct Reader<'a, 'm> {
    trace: &'a Trace,
    modules: &'m mut Modules,
    known: FxHashMap<(Option<Module>, &'a str), Module>,
}

/// A value, and the text that it is a slice of.
type Found<'a> = Option<(Text, &'a str)>;

impl<'a> Reader<'a, '_> {
    fn name(&mut self, paths: [Found<'a>; 2], instruction: Found<'a>, program: Found<'a>) -> Name {
        let excerpt = |(text, part)| Excerpt::new(self.trace, text, part);
        let mut path =
            Vec::from_iter(paths.into_iter().flatten().flat_map(|(it, path)| parts(path).map(move |part| (it, part))));
        let has = |is_such: fn(&str) -> bool| path.iter().any(|(_, part)| is_such(part));
        let phase = match has(|it| it.starts_with("transpose(") || it == "gradient_tape" || it == "gradients") {
            true if has(|it| it == "rematted_computation") => Phase::Recomputed,
            true => Phase::Backward,
            false => Phase::Forward,
        };
        // TensorFlow ends a path with `name:Type`, and JAX with a primitive and its parameters.
        let is_path = path.len() > 1;
        let operator = path.last().and_then(|&(text, last)| {
            let primitive = last.split(['[', ':']).next().filter(|word| is_among(PRIMITIVES, word));
            let typed = last.rsplit_once(':').map(|(_, kind)| kind).filter(|it| !it.is_empty() && !last.contains('['));
            Some((text, typed.or(primitive)?))
        });
        // A single word is the name of one of the program's arguments.
        path.truncate(if is_path { path.len() - usize::from(operator.is_some()) } else { 0 });
        let instruction = instruction.map(|(text, name)| (text, name.split('.').next().unwrap_or(name)));
        let (program, operator) = (program.map(excerpt), operator.or(instruction).map(excerpt));
        let mut module = None;
        for (text, name) in path.into_iter().filter_map(|(text, part)| Some((text, scope(part.trim_end_matches(':'))?)))
        {
            let add = || self.modules.add(Excerpt::new(self.trace, text, name), module);
            module = Some(*self.known.entry((module, name)).or_insert_with(add));
        }
        Name { program, operator, module, phase }
    }

    fn find(&self, text: Text, key: &str, ends: &[&str]) -> Found<'a> {
        Some((text, value(&self.trace.texts[text], key, ends)?))
    }

    fn read_arguments(&mut self, text: Text) -> Option<Name> {
        let [name, path, older_path, instruction, program] = ["name", "tf_op", "level 0", "hlo_op", "hlo_module"]
            .map(|key| self.find(text, &format!("\"{key}\":\""), &["\""]));
        let path = name
            .filter(|_| instruction.is_some())
            .or(path.or(older_path).filter(|(_, it)| !it.starts_with("XlaModule")));
        path.or(instruction).map(|_| self.name([None, path], instruction, program))
    }

    fn read_ranges(&mut self, (program, instruction): Ranges) -> Name {
        let (prefix, path) =
            (self.find(program, "#prefix=", &[",hlo_module="]), self.find(instruction, "#name=", &[",hlo_op="]));
        // An instruction that lacks its program's prefix has its whole path.
        let first = |path: Found<'a>| parts(path?.1).next();
        let prefix = prefix.filter(|_| first(prefix) != first(path));
        let (instruction, program) =
            (self.find(instruction, "hlo_op=", &[",", "#"]), self.find(program, "hlo_module=", &[",", "#"]));
        self.name([prefix, path], instruction, program)
    }
}

impl XlaNames {
    pub fn new(trace: &Trace, modules: &mut Modules) -> Self {
        let (mut names, mut reader) = (XlaNames::default(), Reader { trace, modules, known: FxHashMap::default() });
        let is_named =
            |text: &Text| ["\"tf_op\"", "\"hlo_op\"", "\"level 0\""].iter().any(|key| trace.texts[*text].contains(key));
        for text in trace.details.iter().map(|detail| detail.args).filter(is_named) {
            if !names.of_arguments.contains_key(&text) {
                names.of_arguments.extend(reader.read_arguments(text).map(|name| (text, name)));
            }
        }
        let is_range = |it: &SpanDetail, start| it.kind == SpanKind::Range && trace.texts[it.name].starts_with(start);
        if trace.span_details.iter().any(|detail| is_range(detail, PROGRAM)) {
            let [programs, instructions] = [PROGRAM, INSTRUCTION].map(|start| {
                let spans = innermost_at(trace, |it| is_range(it, start), trace.calls.iter().map(moment)).into_iter();
                spans.map(|span| span.map_or(Text::EMPTY, |span| trace.span_details[trace.spans[span].detail].name))
            });
            names.of_calls = programs.zip(instructions).collect();
            let mut captured = Vec::from_iter(trace.captures.values().map(|it| ranges_among(trace, it.spans)));
            captured.sort_unstable_by_key(|(program, instruction)| (program.0, instruction.0));
            for ranges in names.of_calls.iter().copied().chain(captured).filter(|it| *it != Ranges::default()) {
                names.of_ranges.entry(ranges).or_insert_with(|| reader.read_ranges(ranges));
            }
        }
        names
    }

    pub fn is_empty(&self) -> bool {
        self.of_arguments.is_empty() && self.of_ranges.is_empty()
    }

    pub fn of(&self, trace: &Trace, work: &Work) -> Option<&Name> {
        if self.is_empty() {
            return None;
        }
        self.of_arguments.get(&trace.details[work.detail].args).or_else(|| {
            let captured = in_capture(trace, work).filter(|(_, instruction)| !instruction.is_empty());
            self.of_ranges.get(&captured.or_else(|| self.of_calls.get(work.call?.index()).copied())?)
        })
    }
}
