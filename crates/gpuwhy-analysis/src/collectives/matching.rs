//! Finds which collectives of different members are one and the same.
//!
//! NCCL's own numbers settle that. Without them, the members of a communicator make its calls in the same order, but
//! their traces may begin at different calls, and older traces do not even name the communicator. What is left is
//! that a collective ends at nearly the same moment everywhere: two streams belong together, at a certain shift, if
//! their ends differ by a constant.

use std::collections::BTreeMap;

use serde::Serialize;
use ts_rs::TS;

use super::clocks::{Clock, Line};
use super::kinds::{Communicator, Kind, Operation};
use super::median_of;
use super::member::{Collective, Member};
use crate::base::durations::total_ns;
use crate::base::thresholds::ranks::{END_TOLERANCE_NS, FEWEST_SHIFTED_PAIRS, HOST_END_TOLERANCE_NS};

const SHIFTS_TRIED: i64 = 64;
/// A shift is judged by at most this many collectives.
const SAMPLES: usize = 48;
/// A shift's roughness is that of this many in a row.
const NEIGHBOURS: usize = 400;
/// For a stream that fits no group as it is, shifts are tried against this many.
const GROUPS_TRIED: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum MatchedBy {
    /// NCCL's numbers.
    Sequence,
    /// Their order in a communicator that the trace names.
    Order,
    #[default]
    Timing,
}

/// One member's side of a collective.
#[derive(Clone, Copy)]
pub struct Part {
    pub member: usize,
    pub index: usize,
}

impl Part {
    pub fn of(self, members: &[Member]) -> &Collective {
        &members[self.member].collectives[self.index]
    }
}

/// Members that take part in the same collectives.
pub struct Group {
    pub communicator: Option<Communicator>,
    pub by: MatchedBy,
    pub members: Vec<usize>,
    /// How many take part, whether their traces are here or not.
    pub size: Option<u32>,
    /// Each collective's parts in order of member. None is empty.
    pub rounds: Vec<Vec<Part>>,
    /// How badly the ends agree, where that is all that makes these members a group.
    pub doubt_ns: Option<i64>,
    /// By how much a clock would differ at another shift that fits as well.
    pub ambiguity_ns: i64,
}

/// What streams have in common if they may be of one group.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Label<'a> {
    by: MatchedBy,
    communicator: Option<&'a Communicator>,
    pair: Option<(u64, u64)>,
    /// Two ranks may each send before they receive, so only one direction's calls are in the same order on both.
    is_upward: Option<bool>,
    is_on_host: bool,
}

struct StreamCollectives<'a> {
    member: usize,
    origin_ns: i64,
    collectives: Vec<(usize, &'a Collective)>,
}

fn label(collective: &Collective) -> Label<'_> {
    let Kind { operation, communicator, pair, is_upward, is_on_host, .. } = &*collective.kind;
    let by = match communicator {
        Some(_) if collective.sequence.is_some() => MatchedBy::Sequence,
        Some(known) if !operation.is_point_to_point() || pair.is_some() || known.size == Some(2) => MatchedBy::Order,
        _ => MatchedBy::Timing,
    };
    Label { by, communicator: communicator.as_ref(), pair: *pair, is_upward: *is_upward, is_on_host: *is_on_host }
}

pub fn groups(members: &[Member]) -> Vec<Group> {
    let mut labelled: BTreeMap<Label, Vec<StreamCollectives>> = BTreeMap::new();
    for (member, all) in members.iter().enumerate() {
        let mut streams: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, collective) in all.collectives.iter().enumerate() {
            let stream = collective.kind.communicator.is_none().then_some(collective.stream);
            streams.entry((label(collective), stream)).or_default().push((index, collective));
        }
        for ((label, _), collectives) in streams {
            labelled.entry(label).or_default().push(StreamCollectives {
                member,
                origin_ns: all.origin_ns,
                collectives,
            });
        }
    }
    let mut ranks: Vec<u32> = members.iter().filter_map(|member| member.rank).collect();
    ranks.dedup();
    let has_everyone = members.iter().all(|member| member.world_size.is_none_or(|size| ranks.len() >= size as usize));
    let mut groups = Vec::new();
    for (label, streams) in &labelled {
        let clusters = match label.by {
            MatchedBy::Sequence => vec![streams.iter().map(|on_stream| (on_stream, Fit::default())).collect()],
            by => clusters(members, streams, by == MatchedBy::Order),
        };
        groups.extend(clusters.into_iter().map(|cluster| {
            let counted = (has_everyone && cluster.len() > 1).then_some(cluster.len() as u32);
            let declared = label.communicator.filter(|_| label.by != MatchedBy::Timing).and_then(|it| it.size);
            Group {
                communicator: label.communicator.cloned(),
                by: label.by,
                members: cluster.iter().map(|(on_stream, _)| on_stream.member).collect(),
                size: label.pair.map(|(low, high)| if low == high { 1 } else { 2 }).or(declared).or(counted),
                rounds: rounds(&cluster),
                ambiguity_ns: cluster.iter().map(|(_, fit)| fit.ambiguity_ns).max().unwrap_or(0),
                doubt_ns: median_of(cluster[1..].iter().map(|(_, fit)| fit.misfit_ns()))
                    .filter(|_| label.by == MatchedBy::Timing),
            }
        }));
    }
    groups
}

/// Groups that run in step, as those of tensor parallelism do, have ends that differ by a constant too. On one clock,
/// it shows that the constant is not nought.
pub fn split_by_clocks(members: &[Member], clocks: &[Clock], group: Group) -> Vec<Group> {
    if group.doubt_ns.is_none() {
        return vec![group];
    }
    let end_ns = |part: &Part| clocks[part.member].aligned(part.of(members).end_ns());
    let tells = |parts: &&Vec<Part>| {
        let ended_together = |it: &Collective| it.is_finished && it.kind.operation.synchronises();
        parts.len() == group.members.len() && parts.iter().all(|part| ended_together(part.of(members)))
    };
    let rounds = Vec::from_iter(group.rounds.iter().filter(tells).take(NEIGHBOURS));
    let lag_ns = |place: usize| median_of(rounds.iter().map(|it| end_ns(&it[place]).saturating_sub(end_ns(&it[0]))));
    let lags = group.members.iter().enumerate().map(|(place, &member)| (lag_ns(place).unwrap_or(0), member));
    let mut lags = Vec::from_iter(lags);
    lags.sort_unstable();
    let error_ns = group.members.iter().filter_map(|&member| clocks[member].error_ns).max().unwrap_or(0);
    let are_together = |a: &(i64, usize), b: &(i64, usize)| {
        b.0.saturating_sub(a.0) <= END_TOLERANCE_NS.saturating_add(error_ns.saturating_mul(2))
    };
    let part_of_group = |lags: &[(i64, usize)]| {
        let mut own = Vec::from_iter(lags.iter().map(|(_, member)| *member));
        own.sort_unstable();
        let keep = |parts: &Vec<Part>| {
            let kept = Vec::from_iter(parts.iter().copied().filter(|part| own.binary_search(&part.member).is_ok()));
            (!kept.is_empty()).then_some(kept)
        };
        let rounds = group.rounds.iter().filter_map(keep).collect();
        let size = group.size.and(Some(own.len() as u32)).filter(|&size| size > 1);
        Group { communicator: group.communicator.clone(), members: own, size, rounds, ..group }
    };
    lags.chunk_by(are_together).map(part_of_group).collect()
}

/// Streams, each with how it fits the first.
type Cluster<'a> = Vec<(&'a StreamCollectives<'a>, Fit)>;

fn rounds(cluster: &Cluster) -> Vec<Vec<Part>> {
    let (mut rounds, mut places) = (Vec::<(i64, Vec<Part>)>::new(), rustc_hash::FxHashMap::default());
    for (on_stream, Fit { shift, .. }) in cluster {
        for (place, &(index, collective)) in (0..).zip(&on_stream.collectives) {
            let key =
                collective.sequence.map_or((None, place - shift), |it| (Some(collective.kind.operation), it as i64));
            let round = *places.entry(key).or_insert_with(|| {
                rounds.push((place - shift, Vec::new()));
                rounds.len() - 1
            });
            // NCCL does not count what it runs from a graph, so a number can come twice.
            match rounds[round].1.last() {
                Some(last) if last.member == on_stream.member => {
                    rounds.push((place - shift, vec![Part { index, ..*last }]))
                }
                _ => rounds[round].1.push(Part { member: on_stream.member, index }),
            }
        }
    }
    rounds.sort_by_key(|(place, _)| *place);
    rounds.into_iter().map(|(_, parts)| parts).collect()
}

fn clusters<'a>(members: &[Member], streams: &'a [StreamCollectives<'a>], is_named: bool) -> Vec<Cluster<'a>> {
    let mut clusters: Vec<Cluster> = Vec::new();
    for on_stream in streams {
        let own = &members[on_stream.member];
        let is_free = |&cluster: &usize| {
            let last = clusters[cluster].last().map_or(on_stream.member, |(last, _)| last.member);
            last != on_stream.member && (own.rank.is_none() || members[last].place() != own.place())
        };
        let free = (0..clusters.len()).filter(is_free);
        let as_is = |cluster: usize| Some((fit(clusters[cluster][0].0, on_stream, 0, is_named)?.scatter_ns, cluster));
        let tried: Vec<usize> = match free.clone().filter_map(as_is).min() {
            Some((_, best)) => vec![best],
            None => free.rev().take(GROUPS_TRIED).collect(),
        };
        let fits = tried
            .into_iter()
            .filter_map(|cluster| Some((best_fit(clusters[cluster][0].0, on_stream, is_named)?, cluster)));
        match fits.min_by_key(|(fit, _)| fit.scatter_ns) {
            Some((fit, cluster)) => clusters[cluster].push((on_stream, fit)),
            None => clusters.push(vec![(on_stream, Fit::default())]),
        }
    }
    clusters
}

#[derive(Clone, Copy, Default)]
struct Fit {
    /// How many places one stream is ahead of the other.
    shift: i64,
    scatter_ns: i64,
    /// The mean jump in the difference of the ends, from one collective to the next. Unlike the scatter, it shows a
    /// shift by one layer, which fits everywhere but between two steps.
    roughness_ns: i64,
    /// How far apart it takes the two clocks to be.
    offset_ns: i64,
    ambiguity_ns: i64,
}

impl Fit {
    fn misfit_ns(&self) -> i64 {
        self.scatter_ns.saturating_add(self.roughness_ns)
    }
}

fn best_fit(first: &StreamCollectives, other: &StreamCollectives, is_named: bool) -> Option<Fit> {
    // Beyond the near ones: the shift at which they end together, and that at which their clocks agree.
    let middle = first.collectives.len() / 2;
    let middle_ns = first.collectives[middle].1.end_ns().saturating_add(first.origin_ns - other.origin_ns);
    let by_clocks =
        other.collectives.partition_point(|(_, it)| it.is_finished && it.end_ns() < middle_ns) as i64 - middle as i64;
    let by_ends = other.collectives.len() as i64 - first.collectives.len() as i64;
    let shifts = (-SHIFTS_TRIED..=SHIFTS_TRIED).chain(by_clocks - 2..=by_clocks + 2).chain([by_ends]);
    let fits: Vec<Fit> = shifts.filter_map(|shift| fit(first, other, shift, is_named)).collect();
    // Steps that are much alike fit almost as well a whole step apart. Then traces that begin or end together are the
    // likeliest, and after those, clocks that agree.
    let nearly_best_ns = fits.iter().map(Fit::misfit_ns).min()?.saturating_mul(2).saturating_add(2_000);
    let loose_edges = |fit: &Fit| usize::from(fit.shift != 0) + usize::from(fit.shift != by_ends);
    let unlikeliness = |fit: &&Fit| match loose_edges(fit) {
        2 => (2, fit.offset_ns.unsigned_abs()),
        edges => (edges, fit.misfit_ns().unsigned_abs()),
    };
    let nearly_best = fits.iter().filter(|fit| fit.misfit_ns() <= nearly_best_ns);
    let best = *nearly_best.clone().min_by_key(unlikeliness)?;
    let rivals = nearly_best.filter(|fit| fit.shift != best.shift);
    let distances_ns = rivals.map(|fit| fit.offset_ns.saturating_sub(best.offset_ns).saturating_abs());
    // Any one of those three signs may be chance.
    let clocks_agree = distances_ns.clone().all(|distance_ns| best.offset_ns.saturating_abs() <= distance_ns / 10);
    let is_sure = loose_edges(&best) + usize::from(!clocks_agree) <= 1;
    Some(Fit { ambiguity_ns: distances_ns.max().filter(|_| !is_sure).unwrap_or(0), ..best })
}

fn are_alike(a: &Kind, b: &Kind) -> bool {
    let may_differ_in_size = matches!(a.operation, Operation::AllToAll | Operation::Gather | Operation::Scatter);
    (a.operation.is_point_to_point() && b.operation.is_point_to_point())
        || (a.operation == b.operation && (may_differ_in_size || a.bytes.zip(b.bytes).is_none_or(|(a, b)| a == b)))
}

/// `None` if they cannot be the same collectives at this shift. A named communicator is believed whatever the times.
fn fit(first: &StreamCollectives, other: &StreamCollectives, shift: i64, is_named: bool) -> Option<Fit> {
    let a = first.collectives.get((-shift).max(0) as usize..)?;
    let b = other.collectives.get(shift.max(0) as usize..)?;
    let finished =
        |on_stream: &[(usize, &Collective)]| on_stream.partition_point(|(_, collective)| collective.is_finished);
    let count = finished(a).min(finished(b));
    let shorter = finished(&first.collectives).min(finished(&other.collectives));
    (shift == 0 || count >= FEWEST_SHIFTED_PAIRS.max(shorter / 2)).then_some(())?;
    let all = (0..count).map(|at| (a[at].1, b[at].1));
    all.clone().take(2 * SAMPLES).all(|(a, b)| are_alike(&a.kind, &b.kind)).then_some(())?;
    // An odd stride is less likely to meet the same collective of every step.
    let mut pairs: Vec<_> = (0..count).step_by((count / SAMPLES) | 1).map(|at| (a[at].1, b[at].1)).collect();
    let any_synchronises = pairs.iter().any(|(a, _)| a.kind.operation.synchronises());
    let tells = |(a, _): &(&Collective, &Collective)| !any_synchronises || a.kind.operation.synchronises();
    pairs.retain(tells);
    let ends: Vec<_> = pairs.iter().map(|(a, b)| (b.end_ns(), b.end_ns().saturating_sub(a.end_ns()))).collect();
    let Some(line) = Line::through(&ends) else { return Some(Fit { shift, ..Fit::default() }) };
    let scatter_ns = line.scatter_ns(&ends, 75);
    let transfer_ns = median_of(pairs.iter().map(|(a, b)| a.duration_ns.min(b.duration_ns)))?;
    let offset_ns = line.offset_ns.saturating_add(other.origin_ns - first.origin_ns);
    let tolerance_ns = if pairs[0].0.kind.is_on_host { HOST_END_TOLERANCE_NS } else { END_TOLERANCE_NS };
    // One or two collectives fit any others, so they must be all there is.
    let fits = scatter_ns <= tolerance_ns.max(transfer_ns / 4) && (count > 2 || a.len().abs_diff(b.len()) <= 1);
    (is_named || fits).then_some(())?;
    let differences = all.take(NEIGHBOURS).filter(tells).map(|(a, b)| b.end_ns().saturating_sub(a.end_ns()));
    let differences = Vec::from_iter(differences);
    let jumps_ns = total_ns(differences.windows(2).map(|pair| pair[1].saturating_sub(pair[0]).saturating_abs()));
    let roughness_ns = jumps_ns / differences.len().max(1) as i64;
    Some(Fit { shift, scatter_ns, roughness_ns, offset_ns, ambiguity_ns: 0 })
}

/// Whether ends that scatter so much can still be called simultaneous.
pub fn is_simultaneous(scatter_ns: i64) -> bool {
    scatter_ns <= END_TOLERANCE_NS
}
