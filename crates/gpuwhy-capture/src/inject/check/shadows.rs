//! Shadows, which hold a bit for each byte of an allocation; and initcheck's side of copies and memsets.

use super::errors::{Error, Location};
use super::memory::{Buffer, Memory, Rows, Transfer};
use super::model::layout::Entry;
use super::model::marks::shadow_bytes;
use super::model::order::Stream;
use super::{Checker, Result, State, wording};
use crate::format::keys::error;
use crate::protocol::check_settings::Tool;

#[derive(Default)]
pub struct Shadow {
    /// Its context and address, once a kernel is about to need it.
    place: Option<(usize, u64)>,
    /// The addresses that copies have written: one byte range exactly, and others that the shadow is yet to be told of.
    known: (u64, u64),
    untold: Vec<(u64, u64)>,
}

impl Shadow {
    fn add(&mut self, (from, to): (u64, u64)) {
        let touches = |byte_range: &&mut (u64, u64)| from <= byte_range.1 && byte_range.0 <= to;
        if self.known.0 == self.known.1 {
            self.known = (from, to);
        } else if let Some(byte_range) =
            [Some(&mut self.known), self.untold.last_mut()].into_iter().flatten().find(touches)
        {
            *byte_range = (byte_range.0.min(from), byte_range.1.max(to));
        } else {
            self.untold.push((from, to));
        }
    }
}

impl Checker {
    pub(super) fn add_shadow(&self, state: &mut State, buffer: &Buffer) {
        // The host writes managed and pinned memory unseen.
        let is_followed = match self.settings.tool {
            Tool::Initcheck => matches!(buffer.about.memory, Memory::Device),
            tool => tool == Tool::Streamcheck && buffer.about.memory != Memory::Foreign,
        };
        state.shadows.extend(is_followed.then(|| (buffer.born, Shadow::default())));
    }

    /// Only under `tool`. For initcheck, an allocation without a shadow counts as written.
    pub(super) fn drop_shadow(&self, state: &mut State, allocation: u32, tool: Tool) {
        if let Some(shadow) = (self.settings.tool == tool).then(|| state.shadows.remove(&allocation)).flatten() {
            shadow.place.into_iter().for_each(|(context, address)| self.api.free(context, address));
            state.changes += 1;
        }
    }

    /// The allocations for a kernel in this stream, with their shadows made ready.
    pub(super) fn entries(&self, state: &mut State, stream: Stream) -> Result<Vec<Entry>> {
        let (api, is_initcheck, mut has_filled) = (&self.api, self.settings.tool == Tool::Initcheck, false);
        let mut entries = Vec::with_capacity(state.allocations.live().len());
        for &Buffer { start, end, born, about } in state.allocations.live() {
            let mut entry = [start, end, 0, u64::MAX, 0];
            let is_here = about.context == stream.context || about.context == 0;
            if let Some(shadow) = state.shadows.get_mut(&born).filter(|_| is_here) {
                if shadow.place.is_none() {
                    let bytes = if is_initcheck { (end - start).div_ceil(32) * 4 } else { shadow_bytes(end - start) };
                    let address = api.allocate_zeros(stream.context, bytes as usize, stream.handle)?;
                    shadow.place = Some((stream.context, address));
                    has_filled = true;
                }
                entry[2] = shadow.place.filter(|place| place.0 == stream.context).map_or(0, |place| place.1);
                for (from, to) in shadow.untold.extract_if(.., |_| entry[2] != 0) {
                    // Rounding outwards can hide an error, but not make one up.
                    let (first, last) = ((from - start) / 8, (to - start).div_ceil(8));
                    api.fill(entry[2] + first, 0xff, (last - first) as usize, stream.handle)?;
                    has_filled = true;
                }
                if is_initcheck {
                    (entry[3], entry[4]) = shadow.known;
                }
            }
            entries.push(entry);
        }
        // The next kernel may be in another stream.
        has_filled.then(|| api.synchronize(stream.handle)).transpose().map(|_| entries)
    }

    pub(super) fn follow_writes(&self, state: &mut State, transfer: &Transfer) -> Result {
        let buffers = |state: &State, rows: Rows| -> Vec<(Buffer, (u64, u64))> {
            let part = |buffer: &Buffer| (*buffer, (rows.start.max(buffer.start), rows.end().min(buffer.end)));
            state.allocations.overlapping(rows.start, rows.end()).map(part).collect()
        };
        // Copies within the GPU often move a container's unused room, so only a download is judged.
        let read = transfer.from.filter(|rows| transfer.is_to_host && rows.count == 1);
        for (buffer, byte_range) in read.map_or(Vec::new(), |rows| buffers(state, rows)) {
            if let Some(offset) = self.first_unwritten(state, &buffer, byte_range, transfer.stream)? {
                let message = wording::unwritten("A copy to the host", offset, &buffer);
                let place = Location { stack: transfer.stack, ..Location::default() };
                state.errors.add_from_host(Error::new(error::UNINITIALIZED, message, place).in_buffer(&buffer));
            }
        }
        for (buffer, byte_range) in buffers(state, transfer.to) {
            let Some(shadow) = state.shadows.get_mut(&buffer.born) else { continue };
            shadow.add(byte_range);
            state.changes += 1;
            if shadow.known == (buffer.start, buffer.end) {
                self.drop_shadow(state, buffer.born, Tool::Initcheck);
            }
        }
        Ok(())
    }

    fn first_unwritten(
        &self,
        state: &State,
        buffer: &Buffer,
        (from, to): (u64, u64),
        stream: Stream,
    ) -> Result<Option<u64>> {
        let Some(shadow) = state.shadows.get(&buffer.born) else { return Ok(None) };
        let (first, last) = ((from - buffer.start) / 8, (to - buffer.start).div_ceil(8));
        let bits: Vec<u8> = match shadow.place {
            Some((_, address)) => self.api.download(address + first, (last - first) as usize, stream.handle)?,
            None => vec![0; (last - first) as usize],
        };
        let mut address = from;
        while address < to {
            let offset = address - buffer.start;
            let copied =
                || shadow.untold.iter().chain([&shadow.known]).find(|(from, to)| (*from..*to).contains(&address));
            address = match (bits[(offset / 8 - first) as usize] >> (offset % 8)).trailing_ones() {
                0 if copied().is_none() => return Ok(Some(offset)),
                0 => copied().map_or(to, |byte_range| byte_range.1),
                written => address + u64::from(written),
            };
        }
        Ok(None)
    }
}
