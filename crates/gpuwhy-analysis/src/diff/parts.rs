//! The change, split up in four ways. Each of them adds up to the whole, to the nanosecond.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use super::counters::{CounterChange, Counters};
use super::ledger::{Account, Amount};
use super::pairing::{self, MatchedBy, Use};
use super::side::Side;
use crate::base::units;
use crate::names;

/// A kernel's count or duration that moves by a smaller share is not worth a word.
const NOTABLE_SHARE: f64 = 0.01;

#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct Part {
    pub name: String,
    pub before_ns: i64,
    pub after_ns: i64,
    pub change_ns: i64,
}

#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct KernelPart {
    #[serde(flatten)]
    pub part: Part,
    pub before_names: Vec<String>,
    pub after_names: Vec<String>,
    /// `None` for what only one side has.
    pub matched_by: Option<MatchedBy>,
    pub before_launches: f64,
    pub after_launches: f64,
    /// Of one launch.
    pub before_mean_ns: Option<i64>,
    pub after_mean_ns: Option<i64>,
    pub why: String,
    pub counters: Option<CounterChange>,
}

/// Largest change first.
#[derive(Debug, Serialize, TS)]
pub struct Parts {
    pub ranges: Vec<Part>,
    /// Empty unless both sides record operators.
    pub operators: Vec<Part>,
    /// The same by each operator's shapes and type, and by the innermost module's class, where both sides have those.
    pub shapes: Vec<Part>,
    pub modules: Vec<Part>,
    pub families: Vec<Part>,
    pub kernels: Vec<KernelPart>,
}

type Entries<'a> = Vec<(&'a Account, Amount)>;

/// A GPU's mean step in whole nanoseconds, which add up to `total_ns`.
fn entries(side: &Side, total_ns: i64) -> Entries<'_> {
    let mut entries: Entries = side.ledger.iter().map(|(account, amount)| (account, *amount)).collect();
    entries.par_sort_unstable_by_key(|(account, _)| *account);
    let (gpus, mut exact_ns, mut given_ns, last) = (side.gpus(), 0.0, 0.0, entries.len().saturating_sub(1));
    for (index, (_, amount)) in entries.iter_mut().enumerate() {
        exact_ns += amount.booked_ns / gpus;
        // The last also settles a tie in rounding.
        let is_tie = index == last && (exact_ns - total_ns as f64).abs() < 1.0;
        let reached_ns = if is_tie { total_ns as f64 } else { f64::round(exact_ns) };
        let booked_ns = reached_ns - std::mem::replace(&mut given_ns, reached_ns);
        *amount = Amount { booked_ns, launches: amount.launches / gpus, duration_ns: amount.duration_ns / gpus };
    }
    entries
}

fn part(name: String, [before, after]: [Amount; 2]) -> Part {
    let (before_ns, after_ns) = (before.booked_ns as i64, after.booked_ns as i64);
    Part { name, before_ns, after_ns, change_ns: after_ns.saturating_sub(before_ns) }
}

fn order(part: &Part) -> impl Ord + use<> {
    std::cmp::Reverse((part.change_ns.unsigned_abs(), part.after_ns))
}

fn grouped<'a, Name: Eq + Hash + Into<String>>(
    sides: &[Entries<'a>; 2],
    name: impl Fn(&'a Account) -> Name,
) -> Vec<Part> {
    let mut groups: FxHashMap<Name, [Amount; 2]> = FxHashMap::default();
    for (side, entries) in sides.iter().enumerate() {
        entries.iter().for_each(|(account, amount)| groups.entry(name(account)).or_default()[side].add(*amount, 1.0));
    }
    let mut parts: Vec<_> = groups.into_iter().map(|(name, amounts)| part(name.into(), amounts)).collect();
    parts.par_sort_unstable_by(|a, b| order(a).cmp(&order(b)).then_with(|| a.name.cmp(&b.name)));
    parts
}

pub(super) fn parts(sides: [&Side; 2], totals_ns: [i64; 2]) -> Parts {
    let entries = [0, 1].map(|side| entries(sides[side], totals_ns[side]));
    let have = |name: fn(&Account) -> &str| entries.iter().all(|side| side.iter().any(|(it, _)| !name(it).is_empty()));
    let has_operators = have(|account| &account.operator);
    let or_none = |account: &Account, name: &str, what: &str| match name {
        "" => format!("({}in no {what})", if account.is_idle { "idle, " } else { "" }),
        name => name.to_owned(),
    };
    let operator = |account: &Account| or_none(account, &account.operator, "operator");
    let with_shapes = |account: &Account| format!("{} {}", operator(account), account.shapes).trim_end().to_owned();
    let module = |account: &Account| or_none(account, &account.module, "module");
    Parts {
        ranges: grouped(
            &entries,
            |account| if account.range.is_empty() { "(in no range)" } else { account.range.as_str() },
        ),
        operators: if has_operators { grouped(&entries, operator) } else { Vec::new() },
        shapes: if have(|account| &account.shapes) { grouped(&entries, with_shapes) } else { Vec::new() },
        modules: if have(|account| &account.module) { grouped(&entries, module) } else { Vec::new() },
        families: grouped(&entries, |account| account.family.as_str()),
        kernels: kernels(sides, &entries, has_operators),
    }
}

/// By whole name, for the kernels that share a short name on either side. Both sides are named together, so that a
/// kernel has one name in both even where only one of them has its namesakes.
fn distinct_names<'a>(entries: &[Entries<'a>; 2]) -> BTreeMap<&'a str, String> {
    let mut by_stem: BTreeMap<&str, [BTreeSet<&str>; 2]> = BTreeMap::new();
    for (side, entries) in entries.iter().enumerate() {
        for (account, _) in entries.iter().filter(|(account, _)| !account.whole_name.is_empty()) {
            by_stem.entry(&account.kernel).or_default()[side].insert(&account.whole_name);
        }
    }
    let shared = by_stem.into_iter().filter(|(_, sides)| sides.iter().any(|names| names.len() > 1));
    let mut short_names: BTreeMap<_, _> =
        shared.flat_map(|(stem, sides)| sides.into_iter().flatten().map(|name| (name, stem.to_owned()))).collect();
    names::make_distinct(short_names.iter_mut().map(|(name, short_name)| (*name, short_name)));
    short_names
}

/// By short name.
type CountersOf<'a> = BTreeMap<&'a str, &'a Counters>;

fn kernels(sides: [&Side; 2], entries: &[Entries; 2], has_operators: bool) -> Vec<KernelPart> {
    let distinct = distinct_names(entries);
    let mut counters = [CountersOf::new(), CountersOf::new()];
    let uses = [0, 1].map(|side| {
        let mut uses: BTreeMap<Use, Amount> = BTreeMap::new();
        for (account, amount) in &entries[side] {
            let operator = if has_operators && !account.is_idle { account.operator.as_str() } else { "" };
            let kernel = distinct.get(account.whole_name.as_str()).unwrap_or(&account.kernel).as_str();
            counters[side].extend(sides[side].counters.get(&account.whole_name).map(|found| (kernel, found)));
            let one = Use { operator, family: &account.family, kernel, stem: &account.kernel };
            uses.entry(one).or_default().add(*amount, 1.0);
        }
        uses
    });
    let launches = uses.each_ref().map(|uses| uses.iter().map(|(&one, amount)| (one, amount.launches)).collect());
    let pairs = pairing::pair(launches);
    let kept: BTreeSet<_> = pairs.iter().filter(|pair| pair.by == Some(MatchedBy::Name)).map(|it| it.names()).collect();
    let mut rows: BTreeMap<_, (Option<MatchedBy>, [Amount; 2])> = BTreeMap::new();
    for pair in &pairs {
        // One more operator that launches a kernel does not make the kernel new.
        let names = pair.names();
        let on_both = [0, 1].map(|_| &names[0] | &names[1]);
        let (by, amounts) = rows.entry(if kept.contains(&on_both) { on_both } else { names }).or_default();
        *by = pair.by.max(*by);
        for (side, amount) in amounts.iter_mut().enumerate() {
            pair.uses[side].iter().for_each(|one| amount.add(uses[side][one], 1.0));
        }
    }
    let mut rows: Vec<_> =
        rows.into_iter().map(|(names, (by, amounts))| kernel(&counters, names, by, amounts)).collect();
    rows.sort_by_key(|row| order(&row.part));
    rows
}

fn kernel(
    counters: &[CountersOf; 2],
    names: [BTreeSet<&str>; 2],
    by: Option<MatchedBy>,
    amounts: [Amount; 2],
) -> KernelPart {
    let names = names.map(|names| Vec::from_iter(names.into_iter().map(str::to_owned)));
    let [old, new] = names.each_ref().map(|names| match names.as_slice() {
        [first, _, ..] => format!("{first} and {} more", names.len() - 1),
        one_or_none => one_or_none.concat(),
    });
    let name = match by {
        None => old + &new,
        Some(MatchedBy::Name) => new,
        Some(_) => format!("{old} → {new}"),
    };
    let of_only = |side: usize| counters[side].get(names[side].first().filter(|_| names[side].len() == 1)?.as_str());
    let counters = of_only(0).zip(of_only(1)).and_then(|(before, after)| CounterChange::new(before, after));
    let launches = amounts.map(|amount| (amount.launches * 100.0).round() / 100.0);
    let means_ns = amounts.map(|it| (it.launches > 0.0).then(|| (it.duration_ns / it.launches).round() as i64));

    let differ = |old: f64, new: f64| (new - old).abs() > old * NOTABLE_SHARE;
    let mut why = Vec::from_iter(by.is_none().then(|| if names[0].is_empty() { "new" } else { "gone" }.to_owned()));
    if let [Some(old_ns), Some(new_ns)] = means_ns {
        why.extend(differ(launches[0], launches[1]).then(|| format!("launches {} → {}", launches[0], launches[1])));
        let each = || format!("each {} → {}", units::duration(old_ns), units::duration(new_ns));
        why.extend(differ(old_ns as f64, new_ns as f64).then(each));
    }
    why.extend(counters.iter().flat_map(CounterChange::in_words));
    let ([before_names, after_names], [before_mean_ns, after_mean_ns]) = (names, means_ns);
    KernelPart {
        part: part(name, amounts),
        before_names,
        after_names,
        matched_by: by,
        before_launches: launches[0],
        after_launches: launches[1],
        before_mean_ns,
        after_mean_ns,
        why: why.join(", "),
        counters,
    }
}
