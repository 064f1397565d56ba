//! Finds the finished records in a buffer that CUPTI has not given back.
//!
//! CUPTI keeps a buffer until all its work has finished, so one hung kernel, or a queue that never empties, would
//! keep a thousand finished kernels out of a killed program's recording. A forced flush is no way out: it loses
//! the times of all unfinished work for good.
//!
//! But an ordinary flush completes records in place, and the buffers are our memory. An unfinished record reads as
//! kind 0 and hides its size, so finished ones are found by their look: a known kind, then two times in order that
//! lie within the buffer's loan. None of this is documented. If a version of CUPTI differs, nothing is found, and the
//! records still arrive with their buffer.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::nvidia::cupti;

/// For a kind of record: the words that hold its start and its end, and how many words are read of it in all.
fn shape(kind: u32) -> Option<(usize, usize, usize)> {
    match kind {
        cupti::KERNEL => Some((2, 3, 24)),
        cupti::COPY | cupti::MEMSET => Some((2, 3, 11)),
        cupti::PEER_COPY => Some((2, 3, 12)),
        cupti::GRAPH => Some((1, 2, 5)),
        cupti::ALLOCATION => Some((4, 4, 7)),
        _ => None,
    }
}

/// A record's place is taken when its work is launched, so the work is hardly older than the loan. A record with an older
/// time may be one that another thread is still completing.
pub fn plausible_times(lent_ns: u64, now_ns: u64) -> Range<u64> {
    const SLACK_NS: u64 = 1_000_000_000;
    lent_ns.saturating_sub(SLACK_NS)..now_ns + SLACK_NS
}

/// Their offsets in bytes.
pub fn finished_records(buffer: &[AtomicU64], plausible: &Range<u64>) -> Vec<usize> {
    let word = |index: usize| buffer[index].load(Ordering::Acquire);
    let length_if_finished = |at: usize| {
        let (start, end, words) = shape(word(at) as u32).filter(|(.., words)| at + words <= buffer.len())?;
        let is_time = |index: usize| plausible.contains(&word(at + index));
        // A kernel's second word can pass for a copy's kind, but then a time comes one word too early.
        let is_aligned = start == 1 || !is_time(1);
        (is_aligned && is_time(start) && is_time(end) && word(at + start) <= word(at + end)).then_some(words)
    };
    let (mut offsets, mut at) = (Vec::new(), 0);
    while at < buffer.len() {
        let length = length_if_finished(at);
        offsets.extend(length.map(|_| at * 8));
        at += length.unwrap_or(1);
    }
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_finished_records_on_both_sides_of_an_unfinished_one() {
        let kernel = |kind: u64, start: u64, end: u64| [[kind, 2, start, end, end].as_slice(), &[1; 22]].concat();
        let copy = [1, 4096, 1300, 1400, 0, 0, 0, 0, 0, 0, 0, 0];
        // Finished; unfinished; timed but not yet given its kind; a copy; one from another run; one cut off.
        let records = [
            kernel(10, 1100, 1200),
            kernel(0, 0, 0),
            kernel(0, 1200, 1250),
            copy.into(),
            kernel(10, 5, 9),
            vec![10, 0, 1500, 1600],
        ];
        let buffer: Vec<AtomicU64> = records.concat().into_iter().map(AtomicU64::new).collect();
        assert_eq!(finished_records(&buffer, &(1000..2000)), [0, 3 * 27 * 8]);
    }

    #[test]
    fn a_record_that_is_older_than_the_loan_is_left_for_its_buffers_return() {
        let kernel = |start: u64| [[10, 2, start, start + 900].as_slice(), &[1; 23]].concat();
        let (lent_ns, now_ns) = (40_000_000_000, 40_600_000_000);
        let records = [kernel(lent_ns - 8_000_000_000), kernel(lent_ns + 500_000_000)];
        let buffer: Vec<AtomicU64> = records.concat().into_iter().map(AtomicU64::new).collect();
        assert_eq!(finished_records(&buffer, &plausible_times(lent_ns, now_ns)), [27 * 8]);
    }
}
