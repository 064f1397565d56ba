//! What a function's instructions say about its fences and its shuffles, for which the Sanitizer API has no words.
//!
//! The encodings are those that nvdisasm shows for sm_75 to sm_120.

use super::layout::{HAS_FENCES, MAY_POLL, NO_FENCES};

#[derive(Clone, Copy)]
struct Instruction(u128);

const NO_REGISTER: usize = 255;
const ALWAYS: usize = 7;
const WARP_REDUCTION: usize = 0x1c4;
/// A value that is not stored within this many instructions is not followed further.
const LONGEST_PATH: usize = 96;

impl Instruction {
    fn bits(self, first: u32, count: u32) -> usize {
        (self.0 >> first) as usize & ((1 << count) - 1)
    }

    fn opcode(self) -> usize {
        self.bits(0, 9)
    }

    fn guard(self) -> usize {
        self.bits(12, 4)
    }

    fn target(self) -> usize {
        self.bits(16, 8)
    }

    /// A load or store of global memory that is volatile, or has a memory order.
    fn is_strong(self, architecture: u32) -> bool {
        let is_weak = if architecture < 80 { self.bits(79, 2) < 2 } else { matches!(self.bits(77, 4), 0 | 4) };
        matches!(self.opcode(), 0x180 | 0x181 | 0x185 | 0x186) && !is_weak
    }

    /// The registers that it adds, compares or moves. A product is left out, since it may be with zero.
    fn terms(self) -> Option<[usize; 3]> {
        let [first, second, third] = [24, 32, 64].map(|at| self.bits(at, 8));
        let second = if self.bits(9, 3) == 1 { second } else { NO_REGISTER };
        match self.opcode() {
            0x002 => Some([NO_REGISTER, second, NO_REGISTER]),
            0x009 | 0x017 | 0x021 | 0x035 | 0x036 | 0x048 => Some([first, second, NO_REGISTER]),
            0x010 => Some([first, second, third]),
            0x024 if self.bits(9, 3) == 4 && self.bits(32, 32) == 1 => Some([first, NO_REGISTER, third]),
            _ => None,
        }
    }

    /// The lane that a shuffle gives to this one, as the PTX manual defines it. `None` unless its operands are constants.
    fn source_lane(self, lane: usize) -> Option<usize> {
        let limits = match self.bits(0, 12) {
            0xf89 => self.bits(40, 13),
            0x989 if self.bits(64, 8) == NO_REGISTER => 0,
            _ => return None,
        };
        let (by, segment) = (self.bits(53, 5), limits >> 8);
        let limit = (lane & segment) | (limits & 31 & !segment);
        let source = match self.bits(58, 2) {
            0 => Some((lane & segment) | (by & !segment)).filter(|&source| source <= limit),
            1 => lane.checked_sub(by).filter(|&source| source >= limit),
            2 => Some(lane + by).filter(|&source| source <= limit),
            _ => Some(lane ^ by).filter(|&source| source <= limit),
        };
        Some(source.unwrap_or(lane))
    }
}

fn instructions(code: &[u8]) -> impl Iterator<Item = Instruction> {
    code.as_chunks().0.iter().map(|bytes| Instruction(u128::from_le_bytes(*bytes)))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    has_fence: bool,
    has_strong_load: bool,
    has_fetching_atomic: bool,
    pub has_call: bool,
    pub has_shuffle: bool,
}

impl Traits {
    pub fn of(code: &[u8], architecture: u32) -> Traits {
        let one = |it: Instruction| Traits {
            has_fence: it.opcode() == 0x192,
            has_strong_load: it.opcode() <= 0x181 && it.is_strong(architecture),
            has_fetching_atomic: matches!(it.opcode(), 0x18a | 0x18b | 0x1a8 | 0x1a9) && it.target() != NO_REGISTER,
            has_call: matches!(it.opcode(), 0x143 | 0x144),
            has_shuffle: it.opcode() == 0x189,
        };
        instructions(code).map(one).fold(Traits::default(), Traits::with)
    }

    pub fn with(self, other: Traits) -> Traits {
        Traits {
            has_fence: self.has_fence || other.has_fence,
            has_strong_load: self.has_strong_load || other.has_strong_load,
            has_fetching_atomic: self.has_fetching_atomic || other.has_fetching_atomic,
            has_call: self.has_call || other.has_call,
            has_shuffle: self.has_shuffle || other.has_shuffle,
        }
    }

    /// Whether it can see memory change as it runs, and so wait for the host or for another kernel.
    pub fn may_wait(self) -> bool {
        self.has_strong_load || self.has_fetching_atomic
    }

    pub fn fences(self) -> u32 {
        match (self.has_fence, self.has_strong_load) {
            (false, _) => NO_FENCES,
            (true, false) => HAS_FENCES,
            (true, true) => MAY_POLL,
        }
    }
}

pub fn strong_offsets(code: &[u8], architecture: u32) -> Vec<u64> {
    (0..).step_by(16).zip(instructions(code)).filter(|(_, it)| it.is_strong(architecture)).map(|(at, _)| at).collect()
}

/// Of the atomic exchanges that drop the old value, and so only write. A copy of a tensor map is made of these.
pub fn overwriting_offsets(code: &[u8]) -> Vec<u64> {
    const EXCHANGE: usize = 8;
    let overwrites =
        |it: &Instruction| it.opcode() == 0x1a8 && it.bits(87, 4) == EXCHANGE && it.target() == NO_REGISTER;
    (0..).step_by(16).zip(instructions(code)).filter(|(_, it)| overwrites(it)).map(|(at, _)| at).collect()
}

/// For the shuffle that `code` begins with, made by the lanes of `mask`: a lane that reads one outside it, and that one.
///
/// Such a read is undefined, but correct code makes many and drops them. So it counts only if the value is stored by a
/// lane that is sure to store; or if it reaches the first lane, which holds a reduction's result, and is stored at all.
pub fn stored_from_outside(code: &[u8], mask: u32) -> Option<(usize, usize)> {
    let mut path = instructions(code).take(LONGEST_PATH);
    let (first, lanes) = (path.next()?, || (0..32).filter(|lane| mask >> lane & 1 == 1));
    let reading = |shuffle: Instruction, bad: u32| {
        lanes().try_fold(0, |all, lane| Some(all | (bad >> shuffle.source_lane(lane)? & 1) << lane))
    };
    // By register, the lanes in which it is undefined.
    let mut undefined = [0u32; 256 + 4];
    let readers = reading(first, !mask).filter(|&readers| readers != 0)?;
    undefined[first.target()] = readers;
    let (is_reduction, mut are_lanes_same, mut are_lanes_sure) = (first.bits(58, 2) >= 2, true, true);
    for next in path {
        undefined[NO_REGISTER] = 0;
        let is_sure = next.guard() == ALWAYS || next.guard() == first.guard();
        match next.opcode() {
            // The compiler begins an atomic on one address with a reduction over the warp.
            opcode @ (0x185 | 0x186 | 0x188 | 0x18e | 0x1a6 | 0x1a8 | WARP_REDUCTION) => {
                let source = next.bits(if opcode == WARP_REDUCTION { 24 } else { 32 }, 8);
                let (stored, is_shared) = (undefined[source], opcode == 0x188);
                undefined[if opcode == 0x1a8 { next.target() } else { NO_REGISTER }] = 0;
                if (stored != 0 && is_sure && are_lanes_sure && !is_shared) || (stored & 1 == 1 && is_reduction) {
                    let reader = readers.trailing_zeros() as usize;
                    return Some((reader, first.source_lane(reader)?));
                }
            }
            0x189 => {
                let from = undefined[next.bits(24, 8)];
                undefined[next.target()] = reading(next, from).filter(|_| is_sure && are_lanes_same).unwrap_or(0);
            }
            // Other lanes join here; and some may leave at an exit.
            0x141 => are_lanes_same = false,
            0x14d if !is_sure => (are_lanes_same, are_lanes_sure) = (false, false),
            // These write no register.
            0x00b | 0x00c | 0x080..=0x0ff | 0x118 | 0x11d | 0x145 | 0x148 => {}
            0x11b | 0x140..=0x15f => return None,
            opcode => match next.terms().filter(|_| is_sure) {
                Some(terms) => undefined[next.target()] = terms.iter().fold(0, |all, &term| all | undefined[term]),
                // Loads and matrix instructions may write four registers, and others two.
                None if matches!(opcode, 0x037..=0x03f | 0x160..=0x181 | 0x183 | 0x184) => {
                    undefined[next.target()..][..4].fill(0)
                }
                None => undefined[next.target()..][..2].fill(0),
            },
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the two words that `nvdisasm -hex` prints for each instruction.
    fn code(words: &[(u64, u64)]) -> Vec<u8> {
        words.iter().flat_map(|&(low, high)| [low, high]).flat_map(u64::to_le_bytes).collect()
    }

    /// `R0 = __shfl_down_sync(_, R5, by)`.
    fn down(by: u64) -> (u64, u64) {
        (0x0800_1f00_0500_7f89 | by << 53, 0x000e_2400_000e_0000)
    }
    /// `R5 += R0`, and the same under a predicate.
    const ADD: (u64, u64) = (0x0000_0000_0505_7221, 0x001f_ce00_0000_0000);
    const GUARDED_ADD: (u64, u64) = (0x0000_0000_0505_0221, 0x001f_ce00_0000_0000);
    const JOIN: (u64, u64) = (0x7941, 0x000f_ea00_0380_0000);
    const SOME_EXIT: (u64, u64) = (0x094d, 0x000f_ea00_0380_0000);
    const STORE: (u64, u64) = (0x0000_0005_0200_7986, 0x000f_e200_0c10_1904);

    #[test]
    fn a_value_from_outside_the_mask_counts_only_if_it_is_stored() {
        assert_eq!(stored_from_outside(&code(&[down(8), ADD, JOIN, STORE]), 0xfffff), Some((12, 20)));
        assert_eq!(stored_from_outside(&code(&[down(8), GUARDED_ADD, JOIN, STORE]), 0xfffff), None);
        assert_eq!(stored_from_outside(&code(&[down(8), ADD, JOIN]), 0xfffff), None);
    }

    #[test]
    fn a_reduction_is_wrong_only_if_the_first_lane_gets_such_a_value() {
        let reduction = |steps: &[u64]| {
            code(&Vec::from_iter(steps.iter().flat_map(|&by| [down(by), ADD]).chain([SOME_EXIT, STORE])))
        };
        assert_eq!(stored_from_outside(&reduction(&[16, 8, 4, 2, 1]), 0xfffff), Some((4, 20)));
        for steps in [&[8, 4, 2, 1][..], &[4, 2, 1], &[1]] {
            assert_eq!(stored_from_outside(&reduction(steps), 0xffff), None);
        }
    }

    #[test]
    fn a_reduction_that_ends_in_an_atomic_of_the_whole_warp_counts() {
        let over_warp = (0x0505_73c4, 0x000e_e200_0001_0200);
        let steps = [16, 8, 4, 2, 1].into_iter().flat_map(|by| [down(by), ADD]);
        assert_eq!(
            stored_from_outside(&code(&Vec::from_iter(steps.chain([SOME_EXIT, over_warp]))), 0xfff),
            Some((0, 16))
        );
    }

    #[test]
    fn only_an_exchange_whose_result_is_dropped_overwrites() {
        let dropped = (0x0000_0005_02ff_73a8, 0x002f_e200_041e_e100);
        let used = (0x0001_000b_020b_79a8, 0x000e_a200_0c1e_e1c4);
        let added = (0x0000_0013_02ff_79a8, 0x000e_a800_081e_e1c4);
        assert_eq!(overwriting_offsets(&code(&[used, dropped, added])), [16]);
    }

    #[test]
    fn volatile_accesses_are_told_from_plain_and_read_only_ones() {
        let load = |high| (0x0000_0004_0209_7981, high);
        let new = [load(0x001e_aa00_0c1e_1900), load(0x001e_e800_0c1e_9900), load(0x000e_a400_0c1f_5900)];
        let old = [load(0x000e_a800_0c1e_e900), load(0x000f_2800_0c1e_6900), load(0x001e_a400_0c1f_6900)];
        assert_eq!([strong_offsets(&code(&new), 90), strong_offsets(&code(&old), 75)], [[32], [32]]);
        let fence = (0x7992, 0x000f_ec00_0000_2000);
        let fences = [&new[..], &[new[0], fence], &[new[2], fence]].map(|it| Traits::of(&code(it), 90).fences());
        assert_eq!(fences, [NO_FENCES, HAS_FENCES, MAY_POLL]);
        assert_eq!(new.map(|load| Traits::of(&code(&[load]), 90).may_wait()), [false, false, true]);
    }
}
