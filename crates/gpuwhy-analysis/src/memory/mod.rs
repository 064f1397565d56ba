//! What holds a GPU's memory, why it ran out, and what would free some.
//!
//! A trace may hold the driver's allocations, or the events of a framework's pool, which takes large blocks from the
//! driver and hands out parts. The two count the same bytes, so each is a heap of its own and they are never added.

pub mod categories;
pub mod failure;
pub mod fixes;
pub mod growth;
pub mod history;
pub mod moments;
mod sites;
mod step_starts;
pub mod table;

use std::collections::BTreeMap;

use serde::Serialize;
use ts_rs::TS;

pub use history::{Heap, History, histories, leading};

use crate::index::scope::Scope;
use crate::steps::Step;
use categories::Category;
use sites::{Site, Sites};
use step_starts::StepStarts;

/// One heap's blocks, with where each came from and what it is for.
pub struct Attributed<'s, 'a> {
    scope: &'s Scope<'a>,
    pub history: &'s History<'a>,
    sites: Sites<'a>,
    steps: StepStarts,
    /// By block.
    categories: Vec<Category>,
    /// Whether the graphs of earlier steps are still alive.
    keeps_graphs: bool,
}

/// Blocks of one category, module and line that are live at one moment.
#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct LiveRow {
    #[serde(flatten)]
    #[ts(skip)]
    pub heap: Heap,
    pub category: Category,
    pub module: Option<String>,
    pub source: Option<String>,
    pub bytes: u64,
    /// `None` for what has no events of its own.
    pub count: Option<u64>,
}

impl<'s, 'a> Attributed<'s, 'a> {
    /// `steps` are those of any processes.
    pub fn new(scope: &'s Scope<'a>, history: &'s History<'a>, steps: &[Step]) -> Self {
        let sites = Sites::new(scope, history);
        let steps = StepStarts::new(scope.trace, history, &sites, steps);
        let (categories, keeps_graphs) = categories::of(history, &sites, &steps);
        Attributed { scope, history, sites, steps, categories, keeps_graphs }
    }

    fn site(&self, block: usize) -> &Site<'a> {
        self.sites.of(block)
    }

    /// The category of what is in use but in no block.
    fn unrecorded(&self) -> Category {
        let process = self.history.process(self.scope.trace);
        if process.is_ours() { Category::NotRecorded } else { Category::BeforeTrace }
    }

    /// Just after the event at this place. Most bytes first; they add up to the level there.
    pub fn live(&self, at: u32) -> Vec<LiveRow> {
        let (operators, heap) = (self.scope.indexes.operators(), self.history.heap);
        let mut groups = BTreeMap::<_, (u64, u64)>::new();
        for (index, block) in self.history.live(at) {
            let site = self.site(index);
            let key = (self.categories[index], site.module.map(|module| operators.class(module)), site.source);
            let (bytes, count) = groups.entry(key).or_default();
            (*bytes, *count) = (bytes.saturating_add(block.bytes), *count + 1);
        }
        let known = groups.values().map(|(bytes, _)| *bytes).fold(0, u64::saturating_add);
        let mut rows = Vec::from_iter(groups.into_iter().map(|((category, module, source), (bytes, count))| LiveRow {
            heap,
            category,
            module: module.map(str::to_owned),
            source: source.map(|source| source.to_string()),
            bytes,
            count: Some(count),
        }));
        let bytes = self.history.levels[at as usize].saturating_sub(known);
        rows.extend((bytes > 0).then(|| LiveRow { heap, category: self.unrecorded(), bytes, ..LiveRow::default() }));
        rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
        rows
    }
}

/// Most bytes first.
pub fn by_category(rows: &[LiveRow]) -> Vec<(Category, u64)> {
    let mut sums = BTreeMap::<Category, u64>::new();
    for row in rows {
        let sum = sums.entry(row.category).or_default();
        *sum = sum.saturating_add(row.bytes);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    sums
}
