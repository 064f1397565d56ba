//! Which function the host was running in some gaps, from their samples.
//!
//! The innermost function is mostly a clock or a `memcpy`. What the GPU waited for is the function at which a
//! sample parts from the stack of the GPU calls around it: the thing that the loop does besides launching.

use gpuwhy_trace::format::Text;
use gpuwhy_trace::{Call, Frame, Id, Stack};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CodeOwner, Location, Origins, Source, Tally, frame_name, short_function};
use crate::base::durations::heaviest;

pub struct Culprit<'a> {
    pub function: String,
    /// The user's line that was running.
    pub line: Location<'a>,
    /// Whether `line` calls `function`. If not, it lies in it.
    pub is_called: bool,
    /// Whether the line is the user's and no package's, and whether it calls anything but the framework.
    pub is_users_line: bool,
    pub calls_own_code: bool,
    /// Of the sampled time.
    pub share: f64,
    /// The function inside it that took most of its time.
    pub callee: Option<String>,
    /// Every line at which samples part, by their time.
    pub lines: Tally<'a>,
}

/// The user's frame at which a sample parts, the function that it calls there, and the innermost named function.
type Parting<'a> = (Location<'a>, Option<Text>, Option<Text>);

impl<'a> Origins<'_, 'a> {
    /// `samples` come with the time that each stands for, and `around` are the calls before and after their gaps.
    pub fn culprit(
        &self,
        samples: impl Iterator<Item = (Stack, i64)>,
        around: impl Iterator<Item = Id<Call>>,
    ) -> Option<Culprit<'a>> {
        let (trace, mut times) = (self.trace, FxHashMap::<Stack, i64>::default());
        samples.for_each(|(stack, time_ns)| *times.entry(stack).or_default() += time_ns);
        let around: FxHashSet<Stack> = around.map(|call| self.stack_of_call(call)).collect();
        let frames = around.iter().flat_map(|stack| trace.callers(stack.python).chain(trace.callers(stack.native)));
        let launching: FxHashSet<Text> = frames.map(|frame| frame.function).collect();
        let parting = |(stack, &time_ns): (&Stack, &i64)| {
            Some((self.parting(stack.python.or(stack.native)?, &launching)?, *stack, time_ns))
        };
        let partings: Vec<(Parting, Stack, i64)> = times.iter().filter_map(parting).collect();
        let mut lines = Tally::default();
        for &((at, ..), stack, time_ns) in &partings {
            // A line of a package is shown behind the user's that leads to it.
            let frames = self.owned_frames(stack.python.or(stack.native));
            let mut outer = frames.skip_while(|(frame, _)| Location::of(trace, frame) != at);
            let users = outer.find(|(_, owner)| *owner == CodeOwner::User).map(|(frame, _)| Location::of(trace, frame));
            let users = users.unwrap_or(at);
            lines.add(Source { at: users, via: (users != at).then_some(at) }, time_ns);
        }

        let ((line, callee), own_ns) =
            heaviest(partings.iter().map(|&((line, callee, _), _, ns)| ((line, callee), ns)))?;
        let own = || partings.iter().filter(|(parting, ..)| (parting.0, parting.1) == (line, callee));
        let innermost = trace.frames[own().find_map(|(_, stack, _)| stack.python.or(stack.native))?];
        let name = |function: Text| frame_name(trace, &Frame { function, ..innermost });
        let is_most = |&(_, time_ns): &(Text, i64)| time_ns * 2 > own_ns;
        let leaf = heaviest(own().filter_map(|&((.., leaf), _, time_ns)| Some((leaf?, time_ns)))).filter(is_most);
        let leaf = leaf.filter(|&(leaf, _)| callee.is_some_and(|callee| callee != leaf));
        // A Python line that calls no Python function spends its time in a native one.
        let native_leaf = || {
            let of_stack = |&(_, stack, time_ns): &(Parting, Stack, i64)| {
                Some((trace.frames[stack.python.and(stack.native)?].function, time_ns))
            };
            trace.texts.get(heaviest(own().filter_map(of_stack)).filter(is_most)?.0).map(short_function)
        };
        let owners = || own().flat_map(|(_, stack, _)| self.owned_frames(stack.python.or(stack.native)));
        Some(Culprit {
            is_users_line: owners()
                .any(|(frame, owner)| owner == CodeOwner::User && Location::of(trace, frame) == line),
            calls_own_code: owners()
                .any(|(frame, owner)| owner > CodeOwner::Platform && Some(frame.function) == callee),
            function: callee.map(name).or_else(|| line.function.map(short_function))?,
            line,
            is_called: callee.is_some(),
            share: own_ns as f64 / times.values().sum::<i64>().max(1) as f64,
            callee: leaf.map(|(leaf, _)| name(leaf)).or_else(native_leaf),
            lines,
        })
    }

    fn parting(&self, sample: Id<Frame>, launching: &FxHashSet<Text>) -> Option<Parting<'a>> {
        let frames: Vec<_> = self.owned_frames(Some(sample)).filter(|(frame, _)| !frame.function.is_empty()).collect();
        let innermost = |least: CodeOwner, is_shared: bool| {
            frames
                .iter()
                .position(|(frame, owner)| *owner >= least && (!is_shared || launching.contains(&frame.function)))
        };
        let shared = innermost(CodeOwner::Package, true).or_else(|| innermost(CodeOwner::Package, false))?;
        // Where a package runs the loop and calls the user back, the user's line says more.
        let is_theirs = frames[shared].1 == CodeOwner::Package;
        let at =
            frames[..shared].iter().rposition(|(_, owner)| is_theirs && *owner == CodeOwner::User).unwrap_or(shared);
        // Decorators and the like lie between a line and the function that it means to call.
        let inner = &frames[..at];
        let is_decorator = |frame: &Frame| self.trace.texts[frame.function].contains("<locals>");
        let callee = inner.iter().rfind(|(_, owner)| *owner > CodeOwner::Platform);
        let callee = callee.or(inner.iter().rfind(|(frame, _)| !is_decorator(frame))).or(inner.last());
        let leaf = inner.iter().find(|(_, owner)| *owner > CodeOwner::Platform).or(inner.first());
        let function = |found: &(&Frame, CodeOwner)| found.0.function;
        Some((Location::of(self.trace, frames[at].0), callee.map(function), leaf.map(function)))
    }
}
