//! Where in the program a finding happens: its lines, its operator, its module and its range.

use std::collections::BTreeMap;

use gpuwhy_trace::{Call, Id, Stack};
use serde::Serialize;
use ts_rs::TS;

use super::context::Context;
use crate::base::durations::percent;
use crate::index::origins::{Source, Tally};
use crate::replay::graph::Index;

const LINES_NAMED: usize = 3;
const LINES_KEPT: usize = 10;

#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct CallSite {
    /// `train.py:214 (aten::item in range "step")`, or as much of that as is known.
    pub place: Option<String>,
    /// The user's lines, commonest first.
    pub sources: Vec<SourceShare>,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct SourceShare {
    pub source: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// Of the instances that have a stack.
    pub share_percent: f64,
}

/// `a, b and c`.
pub fn listed(items: &[String]) -> Option<String> {
    let (last, others) = items.split_last()?;
    Some(if others.is_empty() { last.clone() } else { format!("{} and {last}", others.join(", ")) })
}

impl CallSite {
    /// Lines are named only where a few of them hold most of the instances.
    pub fn new(lines: Tally, within: Option<String>) -> CallSite {
        let lines = lines.ranked();
        let all: i64 = lines.iter().map(|(_, count)| count).sum();
        let named = &lines[..lines.iter().take(LINES_NAMED).take_while(|(_, count)| count * 10 >= all).count()];
        let is_most = named.iter().map(|(_, count)| count).sum::<i64>() * 2 >= all;
        let shown =
            |(source, _): &(Source, i64)| if named.len() > 1 { source.at.to_string() } else { source.to_string() };
        let share = |(source, count): &(Source, i64)| SourceShare {
            source: source.to_string(),
            file: source.at.file.map(str::to_owned),
            line: source.at.line,
            function: source.at.function.map(str::to_owned),
            share_percent: percent(*count, all).unwrap_or(0.0),
        };
        let place = match (listed(&Vec::from_iter(named.iter().map(shown))).filter(|_| is_most), within) {
            (Some(lines), Some(within)) if named.len() == 1 => Some(format!("{lines} ({within})")),
            (lines, within) => lines.or(within),
        };
        CallSite { place, sources: lines.iter().take(LINES_KEPT).map(share).collect() }
    }
}

/// A line; and an operator, a module's class and a range.
type Origin<'a> = (Option<Source<'a>>, [Option<&'a str>; 3]);

impl<'a> Context<'a> {
    fn place_of(&self, origins: impl Iterator<Item = Origin<'a>>) -> CallSite {
        let (mut lines, mut counts, mut count) = (Tally::default(), [const { BTreeMap::new() }; 3], 0);
        // Neighbours mostly have the very same texts, and are counted together without comparing those.
        let addresses = |(_, names): &Origin| names.map(|text| text.map(std::ptr::from_ref));
        let mut origins =
            origins.inspect(|origin| origin.0.into_iter().for_each(|source| lines.add(source, 1))).peekable();
        while let Some(first) = origins.next() {
            let alike = 1 + std::iter::from_fn(|| origins.next_if(|next| addresses(next) == addresses(&first))).count();
            counts.iter_mut().zip(first.1).for_each(|(counts, name)| *counts.entry(name).or_insert(0) += alike);
            count += alike;
        }
        let [operator, module, range] = counts.map(|counts: BTreeMap<Option<&'a str>, usize>| {
            counts.into_iter().max_by_key(|(_, times)| *times).filter(|(_, times)| times * 2 >= count)?.0
        });
        let range = range.filter(|name| !self.analysis.holds_everything(name));
        let parts =
            [operator.map(str::to_owned), module.map(str::to_owned), range.map(|name| format!("range {name:?}"))];
        CallSite::new(lines, parts.into_iter().flatten().reduce(|inner, outer| format!("{inner} in {outer}")))
    }

    fn range_of(&self, call: Id<Call>) -> Option<&'a str> {
        self.analysis.users_range(call).map(|name| &self.graph.trace.texts[name])
    }

    /// Where most of these calls are made.
    pub fn place(&self, calls: impl Iterator<Item = Index>) -> CallSite {
        self.place_of_waits(calls, std::iter::empty())
    }

    /// The same, with the stacks of waits that made no call.
    pub fn place_of_waits(&self, calls: impl Iterator<Item = Index>, stacks: impl Iterator<Item = Stack>) -> CallSite {
        let (origins, operators) = (self.analysis.scope.indexes.origins(), self.operators());
        let of_calls = calls.map(|call| self.graph.call_id(call)).map(|call| {
            let module = operators.module_of(call).0.map(|module| operators.class(module));
            (origins.of_call(call), [operators.of_call(call), module, self.range_of(call)])
        });
        self.place_of(of_calls.chain(stacks.map(|stack| (origins.of_frames(stack), [None; 3]))))
    }

    pub fn place_of_work(&self, work: &[Index]) -> CallSite {
        let (origins, operators) = (self.analysis.scope.indexes.origins(), self.operators());
        self.place_of(work.iter().map(|&work| self.graph.event(work)).map(|work| {
            let range = work.call.and_then(|call| self.range_of(call));
            (origins.of_work(work), [operators.of_work(work), operators.class_of_work(work), range])
        }))
    }
}
