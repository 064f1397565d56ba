//! Turns the bits that a kernel has marked under streamcheck into extents.
//!
//! Most kernels touch whole tensors. So the pages' summaries are read first, and bits only for pages with some of each.

use std::ops::Range;

use super::extent::Extent;
use super::layout::{PAGE_BYTES, SUMMARY_WORDS};
use super::order::Mode;

/// Scattered accesses become one extent with holes, or they would crowd an allocation's other uses out.
const MOST_RUNS: usize = 32;
const FULL: u32 = 2 * (PAGE_BYTES / 32) as u32 + 1;

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Untouched,
    Mixed,
    Full,
}

/// Where the bits of an allocation of this size end, and the summaries begin.
pub fn bits_bytes(bytes: u64) -> u64 {
    bytes.div_ceil(32) * 12
}

pub fn shadow_bytes(bytes: u64) -> u64 {
    bits_bytes(bytes) + bytes.div_ceil(PAGE_BYTES) * 4 * SUMMARY_WORDS as u64
}

/// `fetch` gives the words of the bits of some pages.
pub fn extents<E>(
    mode: Mode,
    first_page: u64,
    summaries: &[[u32; SUMMARY_WORDS]],
    mut fetch: impl FnMut(Range<u64>) -> Result<Vec<u32>, E>,
) -> Result<Vec<Extent>, E> {
    let pages = Vec::from_iter(summaries.iter().map(|summary| match summary[mode as usize] {
        0 => Page::Untouched,
        FULL if mode != Mode::Read || summary[Mode::Atomic as usize] == 0 => Page::Full,
        _ => Page::Mixed,
    }));
    let mut runs = Vec::from_iter(pages.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u64)));
    if runs.len() > MOST_RUNS {
        runs = vec![(Page::Mixed, pages.len() as u64)];
    }
    let of_mode = |words: &[u32; 3]| match mode {
        // A compare-and-swap loop begins with a plain read.
        Mode::Read => words[Mode::Read as usize] & !words[Mode::Atomic as usize],
        _ => words[mode as usize],
    };
    let (mut extents, mut page) = (Vec::new(), first_page);
    for (kind, count) in runs {
        extents.extend(match kind {
            Page::Untouched => None,
            Page::Full => Some(Extent::whole(page * PAGE_BYTES, (page + count) * PAGE_BYTES)),
            Page::Mixed => {
                let bits = Vec::from_iter(fetch(page..page + count)?.as_chunks().0.iter().map(of_mode));
                Extent::of_bits(page * PAGE_BYTES / 32, &bits)
            }
        });
        page += count;
    }
    extents.dedup_by(|next, last| last.absorb(next));
    Ok(extents)
}
