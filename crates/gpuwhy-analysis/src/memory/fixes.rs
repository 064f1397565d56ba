//! What each known fix would free, from a replay of the allocations with that fix's blocks shortened or made smaller.

use gpuwhy_trace::format::keys;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use ts_rs::TS;

use super::Attributed;
use super::categories::Category;
use super::history::{Block, NEVER};
use super::sites::{Activity, Operation};
use crate::base::thresholds::memory::{BLOCK_SLACK_BYTES, CAUSE_PERCENT, SCORES_FACTOR, SMALLEST_FIX_PERCENT};
use crate::index::operators::Module;
use crate::index::origins::Location;
use crate::model::is_matrix;
use crate::names::DataType;

/// Of those that hold the most activations.
const CLASSES_TRIED: usize = 8;
/// A block this many times as small as the largest of its module is not its result.
const STATISTICS_DIVISOR: u64 = 256;

#[derive(Clone, Debug, Default, Serialize, TS)]
#[ts(rename = "MemoryFix")]
pub struct Fix {
    /// `no_grad`, `release_cache`, `fused_attention`, `checkpointing`, `half_batch`, `half_precision` or
    /// `expandable_segments`.
    pub fix: &'static str,
    pub remedy: String,
    pub saving_bytes: u64,
    /// Where the peak is then. For `expandable_segments`, that of the reserved bytes.
    pub predicted_peak_bytes: u64,
}

pub(super) fn for_growth(keeps_graphs: bool) -> &'static str {
    match keeps_graphs {
        true => "Run it under torch.no_grad(), or keep only .detach() or .item() of its results.",
        false => "Drop what is no longer needed, bound it, or move it to the host.",
    }
}

/// The change of the level at each event.
struct Replay<'h> {
    levels: &'h [u64],
    changes: Vec<i64>,
    first: u32,
    /// What was asked for at the last event, if that failed.
    failed_bytes: u64,
}

impl Replay<'_> {
    fn add(&mut self, from: u32, to: u32, bytes: i64) {
        for (at, bytes) in [(from, bytes), (to, bytes.saturating_neg())].into_iter().filter(|_| from < to) {
            self.changes.get_mut(at as usize).into_iter().for_each(|change| *change = change.saturating_add(bytes));
        }
    }

    fn shrink(&mut self, block: Block, bytes: u64) {
        self.add(block.from, block.to.max(block.from + 1), -(bytes as i64));
    }

    fn peak_bytes(&self) -> u64 {
        let (mut change, last) = (0i64, self.levels.len() - 1);
        let levels = self.levels.iter().zip(&self.changes).enumerate().map(|(at, (level, own))| {
            change = change.saturating_add(*own);
            level.saturating_add(if at == last { self.failed_bytes } else { 0 }).saturating_add_signed(change)
        });
        levels.skip(self.first as usize).max().unwrap_or(0)
    }
}

fn is_about(bytes: u64, wanted: u64) -> bool {
    bytes.abs_diff(wanted) <= BLOCK_SLACK_BYTES.min(wanted / 8)
}

impl<'a> Attributed<'_, 'a> {
    /// The blocks that begin up to the replay's end. Only the last event may be a failure.
    fn blocks(&self, replay: &Replay) -> impl Iterator<Item = (usize, Block)> + Clone + use<'_, 'a> {
        let (history, last) = (self.history, replay.levels.len() as u32 - 1);
        let all = history.blocks.iter().copied().enumerate().take_while(move |(_, block)| block.from <= last);
        all.filter(move |(index, block)| block.from == last || !history.event(*index).failed)
    }

    fn is_of_the_batch(&self, block: usize) -> bool {
        matches!(self.categories[block], Category::Activations | Category::Temporaries)
            && !matches!(self.site(block).activity, Activity::Optimizer | Activity::SetUp)
    }

    fn free_with_their_step(&self, replay: &mut Replay, category: Category) {
        for (_, block) in self.blocks(replay).filter(|(index, _)| self.categories[*index] == category) {
            let step = self.steps.number(block.from);
            let next = self.steps.places.get(step).filter(|_| step > 0);
            next.into_iter().for_each(|&next| replay.add(next, block.to, -(block.bytes as i64)));
        }
    }

    /// The size of the scores in each function that computes attention itself.
    fn attention(&self, replay: &Replay) -> FxHashMap<Location<'a>, Vec<u64>> {
        let (operators, mut found) = (self.scope.indexes.operators(), FxHashMap::<_, Vec<u64>>::default());
        let is_named = |block: usize| {
            let (site, function) = (self.site(block), self.site(block).function().unwrap_or_default());
            let names = [
                function.function,
                function.file.map(crate::index::origins::file_name),
                site.module.map(|it| operators.class(it)),
            ];
            names
                .into_iter()
                .flatten()
                .map(str::to_lowercase)
                .any(|name| name.contains("attn") || name.contains("attention"))
        };
        let (mut products, mut largest) = (FxHashMap::default(), FxHashMap::default());
        for (index, block) in self.blocks(replay) {
            let Some(function) = self.site(index).function() else { continue };
            let largest = largest.entry(function).or_insert(0);
            let is_scores = match self.site(index).operation {
                Operation::Softmax => {
                    products
                        .get(&function)
                        .is_some_and(|&it| is_about(it, block.bytes) || is_about(it, block.bytes / 2))
                        || is_named(index)
                }
                _ => self.history.event(index).failed && block.bytes / SCORES_FACTOR >= *largest && is_named(index),
            };
            *largest = block.bytes.max(*largest);
            products.extend((self.site(index).operation == Operation::Product).then_some((function, block.bytes)));
            let sizes = is_scores.then(|| found.entry(function).or_default());
            sizes
                .filter(|sizes| sizes.last() != Some(&block.bytes))
                .into_iter()
                .for_each(|sizes| sizes.push(block.bytes));
        }
        found.values_mut().for_each(|sizes| sizes.sort_unstable());
        found
    }

    fn fuse_attention(&self, replay: &mut Replay) -> Option<String> {
        let functions = self.attention(replay);
        let (&first, all) = functions.iter().max_by_key(|(function, sizes)| (sizes.last(), **function))?;
        for (index, block) in self.blocks(replay).filter(|(index, _)| self.is_of_the_batch(*index)) {
            let site = self.site(index);
            let unplaced = (site.activity == Activity::Backward && site.module.is_none()).then_some(all);
            let sizes = site.function().and_then(|function| functions.get(&function)).or(unplaced);
            // A mask has a byte for each score, and scores may be in another precision than their softmax.
            let has = |bytes: u64| {
                let near = |sizes: &Vec<u64>| {
                    sizes[sizes.partition_point(|&it| it < bytes).saturating_sub(1)..]
                        .iter()
                        .take(2)
                        .any(|&it| is_about(bytes, it))
                };
                sizes.is_some_and(near)
            };
            if [block.bytes / 2, block.bytes, block.bytes.saturating_mul(2), block.bytes.saturating_mul(4)]
                .into_iter()
                .any(has)
            {
                replay.shrink(block, block.bytes);
            }
        }
        Some(format!("Use F.scaled_dot_product_attention in {first}, which stores no matrix of scores."))
    }

    fn outermost_of(&self, block: usize, class: &str) -> Option<Module> {
        let operators = self.scope.indexes.operators();
        operators.with_callers(self.site(block).module).filter(|&it| operators.class(it) == class).last()
    }

    /// Each call of such a module keeps only its result, and makes the rest again when its backward pass begins.
    fn checkpoint(&self, replay: &mut Replay, class: &str) {
        let saved = self.blocks(replay).filter(|(index, _)| self.categories[*index] == Category::Activations);
        let saved = Vec::from_iter(saved.map(|(index, block)| (self.outermost_of(index, class), block)));
        for call in saved.chunk_by(|a, b| a.0 == b.0).filter(|call| call[0].0.is_some()) {
            // A normalisation makes its result, and then a few statistics.
            let least_bytes = call.iter().map(|(_, block)| block.bytes).max().unwrap_or(0) / STATISTICS_DIVISOR;
            let result = call.iter().rposition(|(_, block)| block.bytes >= least_bytes).unwrap_or(0);
            let (inner, done) = (&call[..result], call[result].1.from + 1);
            let again = inner.iter().map(|(_, block)| block.to).min().unwrap_or(NEVER);
            inner.iter().for_each(|(_, block)| replay.add(done, again.saturating_sub(1), -(block.bytes as i64)));
        }
    }

    /// Those with several instances, by their activations at that place.
    fn classes(&self, at: u32) -> Vec<&'a str> {
        let (operators, mut classes) = (self.scope.indexes.operators(), FxHashMap::<_, (u64, FxHashSet<_>)>::default());
        for (index, block) in
            self.history.live(at).filter(|(index, _)| self.categories[*index] == Category::Activations)
        {
            for module in operators.with_callers(self.site(index).module) {
                let (bytes, instances) = classes.entry(operators.class(module)).or_default();
                (*bytes, _) = (bytes.saturating_add(block.bytes), instances.insert(module));
            }
        }
        let mut classes = Vec::from_iter(classes.into_iter().filter(|(_, (_, instances))| instances.len() > 1));
        classes.sort_by_key(|(class, (bytes, _))| (std::cmp::Reverse(*bytes), *class));
        classes.into_iter().take(CLASSES_TRIED).map(|(class, _)| class).collect()
    }

    fn halve(&self, replay: &mut Replay) {
        let gradients = self.blocks(replay).filter(|(index, _)| self.categories[*index] == Category::Gradients);
        let weights = FxHashSet::from_iter(gradients.map(|(_, block)| block.bytes));
        for (index, block) in self.blocks(replay).filter(|(index, _)| self.is_of_the_batch(*index)) {
            // Autocast's copies of the weights are the same for any batch.
            if self.site(index).operation != Operation::Cast || !weights.contains(&block.bytes.saturating_mul(2)) {
                replay.shrink(block, block.bytes / 2);
            }
        }
    }

    fn is_in_single_precision(&self) -> bool {
        let names = self.scope.indexes.kernel_names();
        let mut types = names.all().filter(|it| is_matrix(it.family)).filter_map(|it| it.traits.data_type).peekable();
        types.peek().is_some() && types.all(|it| matches!(it, DataType::Fp32 | DataType::Tf32))
    }

    fn expand_segments(&self, at: u32) -> Option<Fix> {
        let settings = self.history.process(self.scope.trace).property(keys::ALLOCATOR_SETTINGS);
        let (event, level) = (self.history.events[at as usize], self.history.levels[at as usize]);
        let (reserved, is_on) =
            (event.pool_reserved_bytes?, settings.is_some_and(|it| it.contains("expandable_segments:True")));
        let saving_bytes = reserved.saturating_sub(level);
        // Until a request fails, free blocks are only a cache, which the allocator gives up when it has to.
        (event.failed && !is_on && saving_bytes >= reserved / (100 / CAUSE_PERCENT)).then(|| Fix {
            fix: "expandable_segments",
            remedy: "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that free blocks can be joined."
                .to_owned(),
            saving_bytes,
            predicted_peak_bytes: level.saturating_add(event.bytes.unwrap_or(0)),
        })
    }

    /// For the peak among these events, which is at `at`. Largest saving first.
    pub fn fixes(&self, events: std::ops::Range<u32>, at: u32) -> Vec<Fix> {
        let (levels, last) =
            (&self.history.levels[..events.end as usize], self.history.events[events.end as usize - 1]);
        let failed_bytes = last.bytes.filter(|_| last.failed).unwrap_or(0);
        let fresh = || Replay { levels, changes: vec![0; levels.len()], first: events.start, failed_bytes };
        let peak_bytes = fresh().peak_bytes();
        let tried = |fix, edit: &dyn Fn(&mut Replay) -> Option<String>| {
            let mut replay = fresh();
            let (remedy, predicted_peak_bytes) = (edit(&mut replay)?, replay.peak_bytes());
            Some(Fix {
                fix,
                remedy,
                saving_bytes: peak_bytes.saturating_sub(predicted_peak_bytes),
                predicted_peak_bytes,
            })
        };
        if !self.history.is_pool() {
            return Vec::new();
        }
        let mut fixes = vec![self.expand_segments(at)];
        if let Some(growth) = self.growth(at).filter(|it| it.bytes >= peak_bytes / (100 / CAUSE_PERCENT)) {
            // Whatever else is made smaller, growth fills the memory again.
            let (fix, category) = if growth.keeps_graphs {
                ("no_grad", Category::Activations)
            } else {
                ("release_cache", Category::Caches)
            };
            fixes.push(tried(fix, &|replay| {
                self.free_with_their_step(replay, category);
                Some(for_growth(growth.keeps_graphs).to_owned())
            }));
        } else {
            let has_model = (0..self.categories.len())
                .any(|it| matches!(self.site(it).activity, Activity::Forward | Activity::Backward));
            let checkpointed = self.classes(at).into_iter().filter_map(|class| {
                tried("checkpointing", &|replay| {
                    self.checkpoint(replay, class);
                    Some(format!(
                        "Checkpoint each {class} (torch.utils.checkpoint), which runs its forward pass twice."
                    ))
                })
            });
            let halved = |fix, is_apt: bool, remedy: &str| {
                tried(fix, &|replay| is_apt.then(|| (self.halve(replay), remedy.to_owned()).1))
            };
            fixes.extend([
                tried("fused_attention", &|replay| self.fuse_attention(replay)),
                checkpointed.rev().max_by_key(|fix| fix.saving_bytes),
                halved("half_batch", has_model, "Halve the batch, and accumulate gradients to keep its effect."),
                halved(
                    "half_precision",
                    has_model && self.is_in_single_precision(),
                    "Compute in BF16 (torch.autocast); this is the most that it can free.",
                ),
            ]);
        }
        let mut fixes = Vec::from_iter(fixes.into_iter().flatten());
        fixes.retain(|fix| fix.saving_bytes > 0 && fix.saving_bytes >= peak_bytes / (100 / SMALLEST_FIX_PERCENT));
        fixes.sort_by_key(|fix| std::cmp::Reverse(fix.saving_bytes));
        fixes
    }
}
