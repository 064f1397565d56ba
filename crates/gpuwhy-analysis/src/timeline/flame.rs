//! GPU time by the stack of its launch.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gpuwhy_trace::Work;
use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use ts_rs::TS;

use crate::index::scope::Scope;
use crate::timeline::stacks::{Frame, Kind, Stacks, Trail};
use crate::timeline::{Event, Events, Source};

/// Beyond this many, the smallest nodes are left out. Their time stays in their parents.
const MAX_NODES: usize = 20_000;

#[derive(Debug, Serialize, TS)]
pub struct Flame<'a> {
    /// The sum of the durations of all work, so work that overlaps counts twice.
    pub total_ns: i64,
    /// Of that, the work whose launch has frames of code. By default only some launches are given them.
    pub with_code_ns: i64,
    /// A parent comes before its children, and of siblings the larger first.
    pub nodes: Vec<Node<'a>>,
    pub nodes_left_out: usize,
}

#[derive(Clone, Debug, Serialize, TS)]
#[ts(rename = "FlameNode")]
pub struct Node<'a> {
    pub parent: Option<usize>,
    #[serde(flatten)]
    pub frame: Frame<'a>,
    pub total_ns: i64,
    /// Pieces of work.
    pub count: u64,
    /// The longest of them.
    pub example: Event,
    #[serde(skip)]
    example_ns: i64,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total_ns: i64,
    count: u64,
    longest: (i64, u32),
}

impl Sum {
    fn add(&mut self, other: Sum) {
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.count += other.count;
        self.longest = self.longest.max(other.longest);
    }
}

/// By trail and style. The work in those rows has the numbers from `first` on.
fn sums(scope: &Scope, stacks: &Stacks, rows: Range<usize>, first: usize) -> FxHashMap<(Trail, usize), Sum> {
    let work = &scope.trace.work.as_slice()[rows];
    let part_size = work.len().div_ceil(rayon::current_num_threads()).max(1);
    let of_part = |(part, work): (usize, &[Work])| {
        let mut sums: FxHashMap<_, Sum> = FxHashMap::default();
        for (work, index) in work.iter().zip(first + part * part_size..).filter(|(work, _)| scope.has_work(work)) {
            let one = Sum { total_ns: work.duration_ns, count: 1, longest: (work.duration_ns, index as u32) };
            sums.entry((stacks.of_work(work), work.detail.index())).or_default().add(one);
        }
        sums
    };
    work.par_chunks(part_size).enumerate().map(of_part).reduce(FxHashMap::default, |mut all, part| {
        part.into_iter().for_each(|(key, sum)| all.entry(key).or_default().add(sum));
        all
    })
}

/// The GPU's time by whole stack and style, from which a flame graph of any kinds of frame is made.
#[derive(Default)]
pub struct Leaves {
    frames: IndexSet<Frame<'static>, FxBuildHasher>,
    stacks: IndexSet<Vec<u32>, FxBuildHasher>,
    sums: BTreeMap<(usize, usize), Sum>,
}

impl Leaves {
    pub fn of(scope: &Scope, stacks: &Stacks) -> Self {
        let mut leaves = Leaves::default();
        leaves.add(scope, stacks, 0..scope.trace.work.len(), 0);
        leaves
    }

    /// The work in those rows has the numbers from `first` on in the whole run.
    pub(super) fn add(&mut self, scope: &Scope, stacks: &Stacks, rows: Range<usize>, first: usize) {
        let mut known = FxHashMap::default();
        for ((trail, style), sum) in sums(scope, stacks, rows, first) {
            let stack = *known.entry(trail).or_insert_with(|| {
                let number = |frame: Frame| self.frames.insert_full(frame.into_owned()).0 as u32;
                self.stacks.insert_full(stacks.frames(trail).into_iter().map(number).collect()).0
            });
            self.sums.entry((stack, style)).or_default().add(sum);
        }
    }
}

/// Work is a leaf under its stack's ranges, and its frames of the given kinds.
pub fn flame<'a>(events: &'a Events, leaves: &'a Leaves, kinds: &[Kind]) -> Flame<'a> {
    let sums = &leaves.sums;
    let mut nodes: Vec<Node> = Vec::new();
    let mut numbers = FxHashMap::default();
    let mut with_code_ns = 0i64;
    for (&(stack, style), sum) in sums {
        let frames = Vec::from_iter(leaves.stacks[stack].iter().map(|&frame| &leaves.frames[frame as usize]));
        if frames.iter().any(|frame| matches!(frame.kind, Kind::Code | Kind::Library)) {
            with_code_ns = with_code_ns.saturating_add(sum.total_ns);
        }
        let (label, paint) = (events.label(Source::Work, style).into(), events.paint(Source::Work, style));
        let leaf = Frame { kind: Kind::Work, label, paint, path: None };
        let (example_ns, example) = (sum.longest.0, Event { source: Source::Work, index: sum.longest.1 });
        let mut parent = None;
        for frame in frames
            .into_iter()
            .filter(|frame| frame.kind == Kind::Range || kinds.contains(&frame.kind))
            .cloned()
            .chain([leaf])
        {
            let number = *numbers.entry((parent, frame.clone())).or_insert_with(|| {
                nodes.push(Node { parent, frame, total_ns: 0, count: 0, example, example_ns });
                nodes.len() - 1
            });
            let node = &mut nodes[number];
            node.total_ns = node.total_ns.saturating_add(sum.total_ns);
            node.count += sum.count;
            (node.example_ns, node.example) = (node.example_ns, node.example).max((example_ns, example));
            parent = Some(number);
        }
    }
    // A parent is at least as large as its children and older, so it stays in front of them.
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_by_key(|&number| Reverse(nodes[number].total_ns));
    order.truncate(MAX_NODES);
    let renumbered: FxHashMap<usize, usize> = order.iter().enumerate().map(|(new, &old)| (old, new)).collect();
    let kept = |&old: &usize| Node { parent: nodes[old].parent.map(|old| renumbered[&old]), ..nodes[old].clone() };
    Flame {
        total_ns: crate::base::durations::total_ns(sums.values().map(|sum| sum.total_ns)),
        with_code_ns,
        nodes_left_out: nodes.len() - order.len(),
        nodes: order.iter().map(kept).collect(),
    }
}
