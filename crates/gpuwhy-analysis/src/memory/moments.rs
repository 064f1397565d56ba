//! What is live at the fullest moment of each of many intervals, for a chart by category and a flame graph.

use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use super::Attributed;
use super::categories::Category;
use super::history::{NEVER, histories};
use super::table::fullest;
use crate::index::scope::Scope;
use crate::steps::find_steps;

/// In one moment. Smaller ones count only for their category.
const MOST_GROUPS: usize = 200;

#[derive(Default, Serialize, TS)]
#[ts(rename = "MemoryMoments")]
pub struct Moments {
    pub groups: Vec<Group>,
    pub moments: Vec<Moment>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, TS)]
#[ts(rename = "MemoryGroup")]
pub struct Group {
    pub category: Category,
    /// The classes of its modules from the outermost on, and then its line.
    pub path: Vec<String>,
}

#[derive(Serialize, TS)]
#[ts(rename = "MemoryMoment")]
pub struct Moment {
    pub time_ns: i64,
    /// Each group's place in the list, and its bytes. They add up to the level.
    pub live: Vec<(usize, u64)>,
}

#[derive(Default)]
struct Groups(FxHashMap<Group, usize>);

impl Groups {
    fn number(&mut self, category: Category, path: Vec<String>) -> usize {
        let next = self.0.len();
        *self.0.entry(Group { category, path }).or_insert(next)
    }
}

/// Of the heap that has the highest peak. `starts_ns` are those of its intervals, in order.
pub fn moments(scope: &Scope, starts_ns: &[i64]) -> Moments {
    let histories = histories(scope);
    let Some(history) = fullest(scope, &histories) else { return Moments::default() };
    let (attributed, operators) =
        (Attributed::new(scope, history, &find_steps(&scope.unfiltered())), scope.indexes.operators());
    let (mut groups, mut known) = (Groups::default(), FxHashMap::default());
    let group_of = Vec::from_iter((0..history.blocks.len()).map(|block| {
        let (site, category) = (attributed.site(block), attributed.categories[block]);
        *known.entry((category, attributed.sites.number(block))).or_insert_with(|| {
            let mut path = Vec::from_iter(operators.with_callers(site.module).map(|it| operators.class(it).to_owned()));
            path.reverse();
            path.extend(site.source.map(|source| source.to_string()));
            (groups.number(category, path), category)
        })
    }));
    let mut frees = Vec::from_iter((0..history.blocks.len()).filter(|&block| history.blocks[block].to != NEVER));
    frees.sort_by_key(|&block| history.blocks[block].to);
    let (mut starts, mut frees) = ((0..history.blocks.len()).peekable(), frees.into_iter().peekable());
    let (mut live, selected) = (FxHashMap::<(usize, Category), u64>::default(), history.selected(scope));
    let ends = starts_ns.iter().skip(1).map(|&end_ns| history.place_of(end_ns)).chain([selected.end]);
    let mut moment = |(&start_ns, end): (&i64, u32)| {
        let at = (history.place_of(start_ns).saturating_sub(1)..end).max_by_key(|&at| history.levels[at as usize])?;
        while let Some(block) = starts.next_if(|&block| history.blocks[block].from <= at) {
            let bytes = live.entry(group_of[block]).or_default();
            *bytes = bytes.wrapping_add(history.blocks[block].bytes);
        }
        while let Some(block) = frees.next_if(|&block| history.blocks[block].to <= at) {
            live.entry(group_of[block]).and_modify(|bytes| *bytes = bytes.wrapping_sub(history.blocks[block].bytes));
        }
        live.retain(|_, bytes| *bytes > 0);
        let mut rows = Vec::from_iter(live.iter().map(|(&group, &bytes)| (group, bytes)));
        rows.sort_by_key(|&(group, bytes)| (std::cmp::Reverse(bytes), group));
        let rest = rows.iter().fold(history.levels[at as usize], |rest, (_, bytes)| rest.saturating_sub(*bytes));
        let mut small = std::collections::BTreeMap::from([(attributed.unrecorded(), rest)]);
        for ((_, category), bytes) in rows.split_off(rows.len().min(MOST_GROUPS)) {
            small.entry(category).and_modify(|sum| *sum = sum.saturating_add(bytes)).or_insert(bytes);
        }
        let small =
            small.into_iter().filter(|(_, bytes)| *bytes > 0).map(|(it, bytes)| (groups.number(it, Vec::new()), bytes));
        let live = rows.into_iter().map(|((group, _), bytes)| (group, bytes)).chain(small).collect();
        Some(Moment { time_ns: history.events[at as usize].time_ns.max(start_ns), live })
    };
    let empty = |start_ns| Moment { time_ns: start_ns, live: Vec::new() };
    let moments = starts_ns.iter().zip(ends).map(|bounds| moment(bounds).unwrap_or_else(|| empty(*bounds.0))).collect();
    let mut groups = Vec::from_iter(groups.0);
    groups.sort_by_key(|(_, number)| *number);
    Moments { groups: groups.into_iter().map(|(group, _)| group).collect(), moments }
}
