//! Finds the loops in a sequence of calls, from nothing but the order of their tokens.
//!
//! Comparing whole iterations fails as soon as one kernel changes with a shape. So a loop is known by its anchors:
//! calls, or short runs of calls, that come once in every iteration, whatever happens between them. Loops nest, and
//! each length of iteration is a [`Level`].

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::durations::heaviest;
use crate::base::thresholds::steps::{FEWEST_STEPS, LIKE_LENGTH_FACTOR, VARYING_LENGTH_FACTOR};

/// The lengths of the runs that are tried as anchors. Each is twice the one before.
const RUN_LENGTHS: [usize; 3] = [1, 2, 4];
/// No program nests more loops than this.
const MOST_LEVELS: usize = 24;

/// A run of tokens, by its first and last occurrences. A position is that of the run's last token.
#[derive(Clone, Copy, Debug)]
struct Anchor {
    length: usize,
    count: usize,
    first: [usize; 2],
    last: [usize; 2],
    /// The median distance between two occurrences, and by what factor an iteration may differ from it.
    usual: usize,
    tolerance: f64,
    /// The iterations that are within that, and their calls.
    regular: usize,
    covered: usize,
}

#[derive(Clone, Debug)]
pub struct Level {
    pub usual: usize,
    /// How many calls lie in regular iterations.
    pub covered: usize,
    tolerance: f64,
    /// The anchors that come first and last in an iteration.
    opening: Anchor,
    closing: Anchor,
}

fn is_like(length: usize, usual: usize, tolerance: f64) -> bool {
    length as f64 <= usual as f64 * tolerance && usual as f64 <= length as f64 * tolerance
}

impl Anchor {
    fn of(length: usize, positions: &[u32], tolerance: f64, distances: &mut Vec<usize>) -> Anchor {
        distances.clear();
        distances.extend(positions.windows(2).map(|pair| (pair[1] - pair[0]) as usize));
        let middle = (distances.len() - 1) / 2;
        let usual = *distances.select_nth_unstable(middle).1;
        let regular = distances.iter().filter(|&&distance| is_like(distance, usual, tolerance));
        let (count, at) = (positions.len(), |index: usize| positions[index] as usize);
        Anchor {
            length,
            count,
            first: [at(0), at(1)],
            last: [at(count - 2), at(count - 1)],
            usual,
            tolerance,
            regular: regular.clone().count(),
            covered: regular.sum(),
        }
    }

    fn is_regular(&self) -> bool {
        self.regular * 5 >= (self.count - 1) * 3
    }

    /// Whether the two come once each in the same iterations.
    fn alternates_with(&self, other: &Anchor) -> bool {
        let interleave = |a: [usize; 2], b: [usize; 2]| a[0].max(b[0]) < a[1].min(b[1]);
        self.count == other.count && interleave(self.first, other.first) && interleave(self.last, other.last)
    }

    /// Iterations of like length are surer than those that only begin alike.
    fn quality(&self) -> impl Ord + use<> {
        let covered = if self.tolerance > LIKE_LENGTH_FACTOR { self.covered * 4 / 5 } else { self.covered };
        (covered, std::cmp::Reverse((self.count - self.regular, self.length, self.first)))
    }
}

/// Calls `visit` with the positions of each number that occurs at least twice.
fn for_each_repeated(numbers: &[u32], mut visit: impl FnMut(&[u32])) {
    let mut starts = vec![0u32; numbers.iter().max().map_or(0, |&most| most as usize) + 2];
    numbers.iter().for_each(|&number| starts[number as usize + 1] += 1);
    (1..starts.len()).for_each(|number| starts[number] += starts[number - 1]);
    let (mut next, mut positions) = (starts.clone(), vec![0; numbers.len()]);
    for (position, &number) in numbers.iter().enumerate() {
        positions[next[number as usize] as usize] = position as u32;
        next[number as usize] += 1;
    }
    starts
        .windows(2)
        .map(|ends| &positions[ends[0] as usize..ends[1] as usize])
        .filter(|all| all.len() >= 2)
        .for_each(&mut visit);
}

/// Numbers the runs that are twice as long as these, which have that length.
fn doubled(numbers: &[u32], length: usize) -> Vec<u32> {
    let mut known = FxHashMap::default();
    let number = |(position, &own): (usize, &u32)| {
        // A run that would begin before the sequence is like no other.
        let earlier = position.checked_sub(length).map_or(u32::MAX - position as u32, |at| numbers[at]);
        let next = known.len() as u32;
        *known.entry((earlier, own)).or_insert(next)
    };
    numbers.iter().enumerate().map(number).collect()
}

fn anchors(tokens: &[u32]) -> Vec<Anchor> {
    let (mut regular, mut varying, mut distances) = (Vec::new(), Vec::new(), Vec::new());
    let mut longer: Option<Vec<u32>> = None;
    for length in RUN_LENGTHS {
        if length > 1 {
            longer = Some(doubled(longer.as_deref().unwrap_or(tokens), length / 2));
        }
        for_each_repeated(longer.as_deref().unwrap_or(tokens), |positions| {
            let anchor = Anchor::of(length, positions, LIKE_LENGTH_FACTOR, &mut distances);
            if anchor.is_regular() {
                regular.push(anchor);
            } else if length == 1 {
                varying.push(Anchor::of(length, positions, VARYING_LENGTH_FACTOR, &mut distances));
            }
        });
    }
    varying.retain(Anchor::is_regular);
    // One anchor proves a long, regular loop. A short or a varying one needs several that take turns.
    let needed = |anchor: &Anchor| match anchor.count {
        ..FEWEST_STEPS => 5,
        _ if anchor.tolerance > LIKE_LENGTH_FACTOR => 3,
        count if count < 2 * FEWEST_STEPS && anchor.usual > 8 => 2,
        _ => 0,
    };
    regular.append(&mut varying);
    let mut singles: FxHashMap<usize, Vec<Anchor>> = FxHashMap::default();
    regular.iter().filter(|anchor| anchor.length == 1).for_each(|&it| singles.entry(it.count).or_default().push(it));
    regular.retain(|anchor| {
        let peers = singles.get(&anchor.count).into_iter().flatten().take(256);
        let is_peer =
            |peer: &&Anchor| peer.alternates_with(anchor) && is_like(peer.usual, anchor.usual, LIKE_LENGTH_FACTOR);
        peers.filter(is_peer).take(needed(anchor)).count() == needed(anchor)
    });
    regular
}

/// Outermost first. Tokens are small numbers, since they index tables.
pub fn levels(tokens: &[u32]) -> Vec<Level> {
    let (mut anchors, mut levels) = (anchors(tokens), Vec::new());
    while let Some(best) = anchors.iter().copied().max_by_key(Anchor::quality).filter(|_| levels.len() < MOST_LEVELS) {
        // A first iteration may use an anchor twice, so the count is the one on which most good anchors agree.
        let is_long =
            |it: &&Anchor| is_like(it.usual, best.usual, LIKE_LENGTH_FACTOR) && it.covered * 5 >= best.covered * 4;
        // An anchor that another loop shares, as validation does, makes many irregular iterations.
        let regular_percent = |it: &Anchor| it.regular * 100 / (it.count - 1);
        let most_percent = anchors.iter().filter(is_long).map(regular_percent).max().unwrap_or(0);
        let is_good = |it: &&Anchor| is_long(it) && regular_percent(it) + 10 >= most_percent;
        // Each call is in several runs, and those that reach into the next iteration come once less.
        let votes = |it: &Anchor| 16 / it.length.pow(2) as i64;
        let count = heaviest(anchors.iter().filter(is_good).map(|it| (it.count, votes(it)))).map(|(count, _)| count);
        let agreeing = anchors.iter().filter(is_good).filter(|it| Some(it.count) == count);
        let best = agreeing.copied().max_by_key(Anchor::quality).unwrap_or(best);
        let is_peer = |anchor: &&Anchor| anchor.alternates_with(&best) && anchor.regular >= best.regular;
        let peers = anchors.iter().filter(is_peer);
        let opening = *peers.clone().min_by_key(|anchor| anchor.first).unwrap_or(&best);
        let closing = *peers.max_by_key(|anchor| anchor.last[1]).unwrap_or(&best);
        levels.push(Level { usual: best.usual, covered: best.covered, tolerance: best.tolerance, opening, closing });
        anchors.retain(|anchor| !is_like(anchor.usual, best.usual, LIKE_LENGTH_FACTOR.powi(2)));
    }
    levels.sort_by_key(|level| std::cmp::Reverse(level.usual));
    levels
}

impl Level {
    pub fn count(&self) -> usize {
        self.closing.count
    }

    /// In calls, of the closing one.
    pub fn anchor_length(&self) -> usize {
        self.closing.length
    }

    /// From its first iteration to its last, with all that interrupts it.
    pub fn span(&self) -> Range<usize> {
        self.closing.first[0].saturating_sub(self.usual - 1)..self.closing.last[1] + 1
    }

    /// Where its first two iterations first differ from a loop inside them.
    pub fn first_openings(&self) -> [usize; 2] {
        self.opening.first
    }

    pub fn is_regular(&self, length: usize) -> bool {
        is_like(length, self.usual, self.tolerance)
    }

    pub fn has_even_lengths(&self) -> bool {
        self.tolerance <= LIKE_LENGTH_FACTOR && (self.closing.regular + 1) * 5 >= self.count() * 4
    }

    /// The position after each iteration's closing anchor.
    pub fn marks(&self, tokens: &[u32]) -> Vec<usize> {
        let Anchor { length, first: [first, _], .. } = self.closing;
        let run = &tokens[first + 1 - length..=first];
        let is_run = |&end: &usize| tokens[end - 1] == run[length - 1] && tokens[end - length..end] == *run;
        (first + 1..=self.closing.last[1] + 1).filter(is_run).collect()
    }

    /// How many calls may still belong to an iteration after its closing anchor, at the least and at the most. The last
    /// iteration shows how far it goes on, and the first how much comes before its opening anchor.
    pub fn tail(&self, tokens: &[u32]) -> (usize, usize) {
        let ([before_last, last], [first, second]) = (self.closing.last, self.opening.first);
        let between = self.opening.last[1].saturating_sub(before_last + 1);
        let alike = |pair: &(&u32, &u32)| pair.0 == pair.1;
        let most = tokens[last + 1..].iter().zip(&tokens[before_last + 1..]).take(between).take_while(alike).count();
        let head = tokens[..first].iter().rev().zip(tokens[..second].iter().rev()).take(between).take_while(alike);
        ((between - head.count()).min(most), most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(text: &str) -> Vec<u32> {
        text.bytes().map(u32::from).collect()
    }

    fn shape(text: &str) -> Vec<(usize, usize)> {
        levels(&tokens(text)).iter().map(|level| (level.usual, level.count())).collect()
    }

    #[test]
    fn nested_loops_come_outermost_first() {
        let step = format!("e{}hs", "qkv".repeat(6));
        assert_eq!(shape(&format!("ww{}", step.repeat(10)))[..2], [(21, 10), (3, 60)]);
    }

    #[test]
    fn a_loop_is_found_where_no_single_call_comes_once_in_it() {
        assert_eq!(shape(&"aabb".repeat(20))[0].0, 4);
    }

    #[test]
    fn iterations_may_differ_in_length_by_several_times() {
        let text: String = [3, 9, 5, 12, 4, 7, 10, 6].map(|cells| format!("e{}lo", "xy".repeat(cells))).concat();
        assert_eq!(shape(&text)[0].1, 8);
    }

    #[test]
    fn an_iteration_ends_where_the_last_one_does() {
        let all = tokens(&format!("ww{}s", "xaxxbxx".repeat(9)));
        let level = &levels(&all)[0];
        let (least, most) = level.tail(&all);
        assert_eq!((least, level.marks(&all)[0] + most), (most, 9));
    }

    #[test]
    fn a_sequence_with_no_loop_has_no_level() {
        assert_eq!(shape("abcdefgahijkblmnop"), []);
    }
}
