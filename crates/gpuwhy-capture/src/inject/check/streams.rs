//! streamcheck: what each kernel and copy touched, set against the order that the program gave them.

use std::ops::Range;

use super::errors::{Error, Location};
use super::launches::Launching;
use super::memory::{Buffer, Memory, Rows, Transfer};
use super::model::extent::Extent;
use super::model::layout::{PAGE_BYTES, SUMMARY_WORDS};
use super::model::marks::{self, bits_bytes};
use super::model::order::{Mode, Stamp};
use super::{Checker, Result, State, host_races, wording};
use crate::format::keys::error;

/// The host may poll what the GPU writes into its memory, and so know that earlier copies are done.
fn may_signal_host(buffer: &Buffer, mode: Mode) {
    if matches!(buffer.about.memory, Memory::Pinned | Memory::Managed) && mode != Mode::Read {
        host_races::stop_watching();
    }
}

impl State {
    fn touch(&mut self, stamp: Stamp, buffer: &Buffer, extent: Extent, mode: Mode, place: Location) {
        for race in self.order.touch(stamp, buffer.born, extent, mode, place) {
            let message = wording::stream_race(&place, mode, &race, buffer);
            let found = Error::new(error::STREAM_RACE, message, place).with(error::OTHER, race.earlier);
            self.errors.add_from_host(found.in_buffer(buffer));
        }
        if std::mem::take(&mut self.order.forgotten) > 0 {
            self.errors.not_modelled("races with the oldest of thousands of uses of one buffer", "");
        }
    }

    pub(super) fn order_transfer(&mut self, transfer: &Transfer) {
        let stamp = self.order.submit(transfer.stream);
        let place = Location { what: transfer.what, stack: transfer.stack, ..Location::default() };
        let mut is_to_pageable = transfer.is_to_host;
        let write = if transfer.is_atomic { Mode::Atomic } else { Mode::Write };
        for (rows, mode) in transfer.from.map(|from| (from, Mode::Read)).into_iter().chain([(transfer.to, write)]) {
            let buffers: Vec<Buffer> = self.allocations.overlapping(rows.start, rows.end()).copied().collect();
            for buffer in buffers.iter().filter(|buffer| buffer.about.memory != Memory::Foreign) {
                let Rows { start, width, pitch, count } = rows;
                let extent = match buffer.start <= start && rows.end() <= buffer.end {
                    true => Extent::of_rows(start - buffer.start, width, pitch, count),
                    false => {
                        Extent::whole(start.saturating_sub(buffer.start), rows.end().min(buffer.end) - buffer.start)
                    }
                };
                self.touch(stamp, buffer, extent, mode, place);
                is_to_pageable &= mode == Mode::Read;
                match transfer.from {
                    Some(_) if transfer.blocks || transfer.is_in_graph => {}
                    Some(_) => self.watch_copy(stamp, place, rows, buffer, mode != Mode::Read),
                    None => may_signal_host(buffer, mode),
                }
            }
        }
        // A download into ordinary memory returns only when it is done, whatever the call's name.
        if transfer.blocks || is_to_pageable {
            self.order.host_waits_for_stream(transfer.stream);
        }
    }
}

impl Checker {
    /// Reads what the kernels of a launch have marked, and wipes it.
    pub(super) fn order_launch(&self, state: &mut State, launching: &Launching) -> Result {
        let (api, stream) = (&self.api, launching.stream.handle);
        let stamp = state.order.submit(launching.stream);
        let (table, count) = launching.table;
        let words: Vec<u64> = if count > 0 { api.download(table + 8, count * 5, stream)? } else { Vec::new() };
        for &[start, end, shadow, first, last] in words.as_chunks().0.iter().filter(|entry| entry[3] <= entry[4]) {
            let Some(buffer) = state.allocations.overlapping(start, start + 1).next().copied() else { continue };
            let bits_of = |pages: Range<u64>| {
                let [from, to] = [pages.start, pages.end].map(|it| bits_bytes((it * PAGE_BYTES).min(end - start)));
                (shadow + from, (to - from) as usize)
            };
            let fetch = |pages| {
                let (address, bytes) = bits_of(pages);
                api.download(address, bytes / 4, stream)
            };
            let address = shadow + bits_bytes(end - start) + first * 4 * SUMMARY_WORDS as u64;
            let summaries: Vec<u32> = api.download(address, (last + 1 - first) as usize * SUMMARY_WORDS, stream)?;
            for mode in [Mode::Read, Mode::Atomic, Mode::Write] {
                for extent in marks::extents(mode, first, summaries.as_chunks().0, fetch)? {
                    state.touch(stamp, &buffer, extent, mode, launching.place);
                    may_signal_host(&buffer, mode);
                }
            }
            for (address, bytes) in [(address, 4 * summaries.len()), bits_of(first..last + 1)] {
                api.fill(address, 0, bytes, stream)?;
            }
        }
        state.changes += 1;
        api.synchronize(stream)
    }
}
