//! A place in a program's source, and the count of things that came from each.

use std::fmt;

use gpuwhy_trace::{Frame, Trace};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::code_owner::file_name;

/// What is known of it: a native program without debug information has only the function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Location<'a> {
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub function: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source<'a> {
    pub at: Location<'a>,
    /// The innermost line of a package or an extension that `at` called.
    pub via: Option<Location<'a>>,
}

impl<'a> Location<'a> {
    pub fn of(trace: &'a Trace, frame: &Frame) -> Self {
        Location { file: trace.texts.get(frame.file), line: frame.line, function: trace.texts.get(frame.function) }
    }

    /// torch.profiler writes `model.py(58): forward` and JAX `model.py:58 forward`. That number is where the
    /// function begins, and not the line that was running, so it is left out.
    pub(crate) fn of_span(name: &'a str) -> Option<Self> {
        let end = [".py(", ".py:"].iter().find_map(|mark| name.find(mark))? + ".py".len();
        Some(Location { file: Some(&name[..end]), line: None, function: Some(name[end..].split_once(' ')?.1) })
    }
}

/// A C++ function without its return type, template arguments and parameters.
pub fn short_function(function: &str) -> String {
    // A recording keeps a name mangled that the demangler refused.
    let function = &*crate::names::demangle(function);
    if function.starts_with('<') || !function.contains(['(', ' ', ':']) {
        return function.to_owned();
    }
    let function = function.split(" [clone ").next().unwrap_or(function);
    let (mut short, mut depth) = (String::new(), 0usize);
    for letter in function.replace("(anonymous namespace)::", "").chars() {
        depth += usize::from(matches!(letter, '<' | '(' | '{'));
        short.extend((depth == 0).then_some(letter));
        depth = depth.saturating_sub(usize::from(matches!(letter, '>' | ')' | '}')));
    }
    let short = short.replace(" const", "");
    let is_operator = short.contains("operator ");
    short.rsplit(' ').next().filter(|name| !name.is_empty() && !is_operator).unwrap_or(&short).replace("::::", "::")
}

/// `train.py:214`.
impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file.map(file_name), self.line, self.function.map(short_function)) {
            (Some(file), Some(line), _) => write!(f, "{file}:{line}"),
            (Some(file), None, Some(function)) => write!(f, "{file} ({function})"),
            (Some(file), None, None) => f.write_str(file),
            (None, _, function) => write!(f, "{}()", function.unwrap_or_default()),
        }
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.at)?;
        self.via.map_or(Ok(()), |via| write!(f, " via {via}"))
    }
}

/// Adds up a weight for each of the user's lines.
#[derive(Default)]
pub struct Tally<'a>(FxHashMap<Source<'a>, i64>);

impl<'a> Tally<'a> {
    pub fn add(&mut self, source: Source<'a>, weight: i64) {
        let total = self.0.entry(source).or_default();
        *total = total.saturating_add(weight);
    }

    /// Heaviest first. A line keeps its `via` only if most of its weight went that way.
    pub fn ranked(self) -> Vec<(Source<'a>, i64)> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|&(source, weight)| (source.at, -weight, source.via));
        let of_line = |ways: &[(Source<'a>, i64)]| {
            let (total, (first, most)) = (crate::base::durations::total_ns(ways.iter().map(|way| way.1)), ways[0]);
            (Source { via: first.via.filter(|_| most > total / 2), ..first }, total)
        };
        let mut lines: Vec<_> = all.chunk_by(|a, b| a.0.at == b.0.at).map(of_line).collect();
        lines.sort_by_key(|&(source, weight)| (-weight, source));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_shortened_and_python_s_left_alone() {
        for (function, short) in [
            ("void at::native::(anonymous namespace)::fill<float, 4>(at::Tensor const&)", "at::native::fill"),
            ("Solver::step(int) const", "Solver::step"),
            ("void scan<long>(long*) [clone .isra.0]", "scan"),
            ("operator new(unsigned long)", "operator new"),
            ("train.<locals>.step", "train.<locals>.step"),
            ("<module>", "<module>"),
        ] {
            assert_eq!(short_function(function), short);
        }
    }

    #[test]
    fn an_imported_frame_has_no_line() {
        let shown = |name| Location::of_span(name).map(|at| at.to_string());
        assert_eq!(shown("models/bert.py(58): forward").as_deref(), Some("bert.py (forward)"));
        assert_eq!(shown("api.py:120 cache_miss").as_deref(), Some("api.py (cache_miss)"));
        assert_eq!(shown("<built-in method item of Tensor object at 0x7f>"), None);
    }
}
