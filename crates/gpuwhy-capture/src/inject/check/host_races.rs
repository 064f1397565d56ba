//! streamcheck's watch on the host: a pinned buffer is trapped from its copy until the host has waited for that.

use std::ops::Range;

use super::errors::{Error, Location};
use super::memory::{Buffer, Memory, Rows};
use super::model::order::Stamp;
use super::traps::{self, PAGE_BYTES};
use super::{State, file_calls, wording};
use crate::format::keys::error;

/// Beyond these the oldest go unwatched, since each splits a mapping, and a process may have only so many.
const MOST_COPIES: usize = 256;

struct Copy {
    number: u64,
    stamp: Stamp,
    place: Location,
    buffer: Buffer,
    bytes: Range<u64>,
    is_download: bool,
}

#[derive(Default)]
pub struct Copies {
    watched: Vec<Copy>,
    count: u64,
}

/// Those that hold nothing but the copy's bytes and the buffer's padding, so that no correct program touches them.
fn pages_of(bytes: &Range<u64>, buffer: &Buffer) -> Range<u64> {
    let end = if bytes.end == buffer.end { buffer.end + buffer.about.padding } else { bytes.end };
    bytes.start.next_multiple_of(PAGE_BYTES)..end - end % PAGE_BYTES
}

/// For a call that may let the host know of a copy's end unseen, or that hands pinned memory to the kernel's driver.
pub fn stop_watching() {
    traps::lift(|_, _| true);
}

impl State {
    pub(super) fn watch_copy(&mut self, stamp: Stamp, place: Location, rows: Rows, buffer: &Buffer, is_download: bool) {
        // Registered memory is the program's own, and may have other rights than we would give back.
        if buffer.about.memory != Memory::Pinned || !buffer.about.is_owned {
            return;
        }
        let bytes = rows.start.max(buffer.start)..rows.end().min(buffer.end);
        let pages = pages_of(&bytes, buffer);
        if pages.is_empty() || rows.count > 1 {
            return;
        }
        let (number, copies) = (self.copies.count, &mut self.copies);
        let oldest = (copies.watched.len() >= MOST_COPIES).then(|| copies.watched.remove(0).number);
        traps::lift(|other, set| Some(other) == oldest || (set.start < pages.end && pages.start < set.end));
        copies.count += 1;
        file_calls::follow();
        match traps::set(number, pages, !is_download) {
            true => copies.watched.push(Copy { number, stamp, place, buffer: *buffer, bytes, is_download }),
            false => self.errors.not_modelled("the host's use of pinned memory, since it could not be trapped", ""),
        }
    }

    /// Before the call that waited returns.
    pub(super) fn settle_copies(&mut self) {
        if self.copies.watched.is_empty() {
            return;
        }
        let is_done =
            |number| self.copies.watched.iter().any(|it| it.number == number && self.order.host_follows(it.stamp));
        traps::lift(|number, _| is_done(number));
        for sprung in traps::take_sprung() {
            let is_its = |copy: &&Copy| copy.number == sprung.trap && copy.bytes.contains(&sprung.address);
            let Some(Copy { place, buffer, is_download, .. }) = self.copies.watched.iter().find(is_its) else {
                continue;
            };
            let message = wording::host_race(sprung.is_write || !is_download, *is_download, sprung.address, buffer);
            let found = Error::new(error::HOST_RACE, message, Location { stack: sprung.stack, ..Location::default() });
            self.errors.add_from_host(found.with(error::OTHER, *place).in_buffer(buffer));
        }
        self.copies.watched.retain(|copy| !self.order.host_follows(copy.stamp));
    }
}
