//! Chooses the launches to look into, while the program runs.
//!
//! Which kernels matter is known only once they have run, and whether a kernel will run again is never known. So a
//! small program's kernels are measured at their first launch. And in any program, a kernel and shape that has come
//! to matter by time is measured at its next launch, and sampled at a later one.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// A program with more shapes than this is no small one.
const FEW_SHAPES: usize = 16;
/// So many more are measured at once for each [`Sign`].
const SIGNED_SHAPES: usize = 32;
/// The kernels that matter hold this share of the time.
const COVERED_PERCENT: i64 = 91;
/// A first launch that was within this of the usual time is not measured again.
const LIKE_PERCENT: i64 = 20;
/// In a large program, a shape's share is judged only after this much other work, so that a whole step is in.
const SETTLING_NS: i64 = 200_000_000;
/// What a kernel that has not been timed is taken to last, and how many times that after its samples overflowed.
const USUAL_NS: i64 = 200_000;
const OVERFLOW_FACTOR: i64 = 256;

/// The hash of a kernel's name, its blocks, and the threads of one.
pub type Shape = (u64, u64, u64);

pub fn shape(name: &str, blocks: u64, threads: u64) -> Shape {
    (FxBuildHasher.hash_one(name), blocks, threads)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    Counters,
    Stalls,
}

impl Look {
    pub fn gives(self) -> &'static str {
        ["counters", "stall samples"][self as usize]
    }
}

/// Why a launch of a large program may be worth a look before it has come to matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// Work is warmed up on a stream of its own before it is captured, and CUPTI cannot look into a graph.
    MayBeCaptured,
    /// It has line information, so someone is working on it.
    HasLines,
}

#[derive(Default)]
struct Seen {
    launches: u64,
    timed: i64,
    total_ns: i64,
    /// All kernels' time when it first ran.
    since_ns: i64,
    matters: bool,
    sign: Option<Sign>,
    is_measured: bool,
    is_measured_warm: bool,
    is_sampled: bool,
    /// A kernel's record comes late, so its first looks go by this instead.
    expected_ns: Option<i64>,
    has_overflowed: bool,
}

#[derive(Default)]
pub struct Chooser {
    pub wants_counters: bool,
    pub wants_stalls: bool,
    /// How many launches are still to be skipped and to be taken, where the user said.
    pub launches: Option<(u64, u64)>,
    shapes: FxHashMap<Shape, Seen>,
    all_ns: i64,
    /// `all_ns` when the shapes were last ranked.
    ranked_ns: i64,
    signed: [usize; 2],
    /// `all_ns` at the last look at counters, and the launches since.
    counted: (i64, u64),
}

impl Chooser {
    /// Only kernels that were offered count.
    pub fn ran(&mut self, shape: Shape, duration_ns: i64) {
        let Some(seen) = self.shapes.get_mut(&shape) else { return };
        if seen.timed == 0 {
            seen.since_ns = self.all_ns;
        }
        (seen.timed, seen.total_ns, self.all_ns) =
            (seen.timed + 1, seen.total_ns + duration_ns, self.all_ns + duration_ns);
    }

    pub fn expected_ns(&self, shape: Shape) -> i64 {
        let of_seen = |seen: &Seen| seen.total_ns.checked_div(seen.timed).max(seen.expected_ns);
        self.shapes.get(&shape).and_then(of_seen).unwrap_or(USUAL_NS)
    }

    pub fn measured(&mut self, shape: Shape, duration_ns: i64) {
        self.shapes.entry(shape).or_default().expected_ns = Some(duration_ns);
    }

    /// Whether its stall samples must come from the launch that was just offered, since there may be no other.
    pub fn may_be_last(&self, shape: Shape) -> bool {
        self.wants_stalls && self.shapes.get(&shape).is_some_and(|seen| seen.launches == 1)
    }

    pub fn sampled(&mut self, shape: Shape) {
        self.shapes.entry(shape).or_default().is_sampled = true;
    }

    /// Its stall samples did not fit, since it ran for longer than expected. Returns whether it is tried again.
    pub fn overflowed(&mut self, shape: Shape) -> bool {
        let longer_ns = self.expected_ns(shape).saturating_mul(OVERFLOW_FACTOR);
        let seen = self.shapes.entry(shape).or_default();
        (seen.expected_ns, seen.is_sampled) = (Some(longer_ns), std::mem::replace(&mut seen.has_overflowed, true));
        !seen.is_sampled
    }

    fn rank(&mut self) {
        self.ranked_ns = self.all_ns;
        let mut shapes: Vec<&mut Seen> = self.shapes.values_mut().collect();
        shapes.sort_by_key(|seen| -seen.total_ns);
        let mut covered_ns = 0;
        for seen in shapes {
            // A program of tiny kernels may never reach the settling time, but repeats them very often.
            let is_settled = self.all_ns - seen.since_ns >= SETTLING_NS || seen.timed >= 1000;
            seen.matters = is_settled && covered_ns < self.all_ns / 100 * COVERED_PERCENT;
            covered_ns += seen.total_ns;
        }
    }

    pub fn offer(&mut self, shape: Shape, sign: Option<Sign>) -> Option<Look> {
        if self.all_ns > self.ranked_ns + self.ranked_ns / 50 {
            self.rank();
        }
        let is_small = self.shapes.len() <= FEW_SHAPES;
        let seen = self.shapes.entry(shape).or_default();
        seen.launches += 1;
        if let Some(sign) = sign.filter(|&sign| seen.sign < Some(sign) && self.signed[sign as usize] < SIGNED_SHAPES) {
            (seen.sign, self.signed[sign as usize]) = (Some(sign), self.signed[sign as usize] + 1);
        }
        self.counted.1 += 1;
        let lacks_stalls = self.wants_stalls && !seen.is_sampled;
        let is_eager = is_small || seen.sign == Some(Sign::HasLines);
        // Changing between the two kinds of look takes as long as one at counters, so each kind comes in a run.
        let is_calm = !self.wants_counters || self.all_ns - self.counted.0 >= SETTLING_NS / 2 || self.counted.1 >= 2000;
        let usual_ns = seen.total_ns.checked_div(seen.timed).unwrap_or(0);
        let was_like_usual = seen.expected_ns.is_some_and(|ns| (ns - usual_ns).abs() <= usual_ns / 100 * LIKE_PERCENT);
        let is_measured_well = seen.is_measured_warm || (was_like_usual && !is_eager);
        let look = match &mut self.launches {
            Some((skip @ 1.., _)) => {
                *skip -= 1;
                return None;
            }
            Some((_, count @ 1..)) => {
                *count -= 1;
                if self.wants_counters { Look::Counters } else { Look::Stalls }
            }
            Some(_) => (seen.is_measured && lacks_stalls).then_some(Look::Stalls)?,
            None if !is_eager && !seen.matters && (seen.sign.is_none() || seen.is_measured) => return None,
            None if self.wants_counters && !seen.is_measured => Look::Counters,
            None if lacks_stalls && (is_eager || is_calm) => Look::Stalls,
            None => (self.wants_counters && !is_measured_well).then_some(Look::Counters)?,
        };
        match look {
            Look::Counters => {
                (seen.is_measured, seen.is_measured_warm, self.counted) = (true, seen.launches > 1, (self.all_ns, 0))
            }
            Look::Stalls => seen.is_sampled = true,
        }
        Some(look)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chooser(launches: Option<(u64, u64)>) -> Chooser {
        Chooser { wants_counters: true, wants_stalls: true, launches, ..Chooser::default() }
    }

    /// One letter for each launch: C for counters and S for stalls.
    fn run(chooser: &mut Chooser, name: &str, duration_ns: i64, launches: usize) -> String {
        let launch = |_| {
            let signs = [("own", Sign::HasLines), ("warm-up", Sign::MayBeCaptured)];
            let look =
                chooser.offer(shape(name, 1, 1), signs.iter().find(|sign| name.starts_with(sign.0)).map(|sign| sign.1));
            chooser.ran(shape(name, 1, 1), duration_ns);
            look.map_or('.', |look| if look == Look::Counters { 'C' } else { 'S' })
        };
        (0..launches).map(launch).collect()
    }

    #[test]
    fn a_small_programs_kernel_is_measured_at_once_and_again_when_warm() {
        assert_eq!(run(&mut chooser(None), "k", 1000, 5), "CSC..");
        assert_eq!(run(&mut chooser(Some((2, 2))), "k", 1000, 7), "..CCS..");
    }

    #[test]
    fn samples_are_spaced_by_the_measured_time_and_tried_once_more_after_an_overflow() {
        let (mut chooser, long) = (chooser(None), shape("long", 1, 1));
        assert_eq!(chooser.offer(long, None), Some(Look::Counters));
        chooser.measured(long, 35_000_000);
        assert_eq!((chooser.offer(long, None), chooser.expected_ns(long)), (Some(Look::Stalls), 35_000_000));
        assert!(chooser.overflowed(long) && chooser.expected_ns(long) > 35_000_000);
        assert_eq!(chooser.offer(long, None), Some(Look::Stalls));
        assert!(!chooser.overflowed(long));
        assert_eq!(chooser.offer(long, None), Some(Look::Counters));
        assert_eq!(run(&mut chooser, "next", 1000, 3), "CSC");
    }

    #[test]
    fn of_a_large_program_only_what_matters_is_looked_into() {
        let mut chooser = chooser(None);
        (0..=FEW_SHAPES).for_each(|number| _ = run(&mut chooser, &format!("set-up {number}"), 1000, 1));
        let (mut heavy, mut light) = (String::new(), String::new());
        for _ in 0..7 {
            heavy += &run(&mut chooser, "heavy", 70_000_000, 1);
            light += &run(&mut chooser, "light", 100_000, 1);
        }
        assert_eq!([heavy, light], ["...C.S.", "......."]);
        assert_eq!([run(&mut chooser, "own", 1000, 4), run(&mut chooser, "warm-up", 1000, 4)], ["CSC.", "C..."]);
        let more: String = (0..99).map(|number| run(&mut chooser, &format!("warm-up {number}"), 1000, 1)).collect();
        assert_eq!(more.matches('C').count(), SIGNED_SHAPES - 1);
    }
}
