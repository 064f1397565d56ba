//! Collects the errors found on the GPU and on the host, and writes them as rows.

use rustc_hash::FxHashMap;

use super::memory::{Buffer, Memory};
use crate::format::keys::error;
use crate::format::{BatchBuilder, ErrorRow};
use crate::inject::recorder::stacks::Stack;

/// What nancheck knows of a place. The texts are empty where it does not.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct During {
    pub step: Option<u64>,
    pub pass: &'static str,
    pub module: &'static str,
    pub operator: &'static str,
    pub tensor: &'static str,
}

/// A call, or an instruction of the kernel that it launched.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// What it is, unless it is a kernel.
    pub what: &'static str,
    pub kernel: &'static str,
    pub stack: Stack,
    /// The module's checksum, the function and the offset in it.
    pub instruction: Option<(u64, &'static str, u64)>,
    pub block_and_thread: Option<([u32; 3], [u32; 3])>,
    pub during: During,
}

type Locations = Vec<(&'static str, Location)>;

pub struct Error {
    pub kind: &'static str,
    message: String,
    /// With their roles; the error's own comes first.
    locations: Locations,
    count: u64,
    is_at_least: bool,
    /// The count that was last written.
    written: u64,
}

impl Error {
    pub fn new(kind: &'static str, message: String, location: Location) -> Error {
        Error { kind, message, locations: vec![("", location)], count: 1, is_at_least: false, written: 0 }
    }

    pub fn with(mut self, role: &'static str, location: Location) -> Error {
        self.locations.push((role, location));
        self
    }

    pub fn in_unknown_thread(mut self) -> Error {
        self.locations[0].1.block_and_thread = None;
        self
    }

    pub fn in_buffer(self, buffer: &Buffer) -> Error {
        match buffer.about.memory {
            Memory::Variable | Memory::Foreign => self,
            _ => self.with(error::ALLOCATED, Location { stack: buffer.about.stack, ..Location::default() }),
        }
    }
}

#[derive(Default)]
pub struct Errors {
    list: Vec<Error>,
    /// The host's, by what makes two of them the same.
    known: FxHashMap<(&'static str, String, Locations), usize>,
    has_faulted: bool,
    pub is_context_dead: bool,
    pub checked_written: u64,
    pub has_steps_written: bool,
}

impl Errors {
    pub fn add_from_host(&mut self, found: Error) {
        // Every later call repeats a fault.
        if found.kind == error::FAULT && std::mem::replace(&mut self.has_faulted, true) {
            return;
        }
        self.is_context_dead |= self.has_faulted;
        // Other messages differ only in their offsets.
        let message = if error::is_told_by_message(found.kind) { found.message.clone() } else { String::new() };
        let repeats =
            |&(role, at): &(_, Location)| (role, Location { block_and_thread: None, during: During::default(), ..at });
        match *self
            .known
            .entry((found.kind, message, found.locations.iter().map(repeats).collect()))
            .or_insert(self.list.len())
        {
            index if index < self.list.len() => self.list[index].count += 1,
            _ => self.list.push(found),
        }
    }

    /// Returns its number.
    pub fn add_from_gpu(&mut self, found: Error) -> usize {
        self.list.push(found);
        self.list.len() - 1
    }

    pub fn recount(&mut self, number: usize, count: u32, is_at_least: bool) {
        let found = &mut self.list[number];
        (found.count, found.is_at_least) = (count.max(1).into(), is_at_least);
    }

    pub fn not_modelled(&mut self, what: &str, kernel: &'static str) {
        self.add_from_host(Error::new(
            error::NOT_MODELLED,
            what.to_owned(),
            Location { kernel, ..Location::default() },
        ));
    }

    pub fn write(&mut self, rows: &mut BatchBuilder) {
        for (number, found) in self.list.iter_mut().enumerate().filter(|(_, found)| found.count != found.written) {
            let locations = if found.written == 0 { &found.locations[..] } else { &found.locations[..1] };
            found.written = found.count;
            for (role, location) in locations {
                let (cubin, function, offset) =
                    location.instruction.map_or((0, "", None), |at| (at.0, at.1, Some(at.2)));
                let message = if role.is_empty() { &found.message } else { location.what };
                let [kind, role, message, kernel, function] =
                    [found.kind, role, message, location.kernel, function].map(|text| rows.text(text));
                let ([block_x, block_y, block_z], [thread_x, thread_y, thread_z]) =
                    location.block_and_thread.unwrap_or_default();
                let During { step, pass, module, operator, tensor } = location.during;
                let [pass, module, operator, tensor] = [pass, module, operator, tensor].map(|text| rows.text(text));
                rows.batch.errors.push(ErrorRow {
                    error: number as u32,
                    kind,
                    role,
                    message,
                    count: found.count,
                    is_at_least: found.is_at_least,
                    kernel,
                    cubin,
                    function,
                    offset,
                    block_x: location.block_and_thread.map(|_| block_x),
                    block_y,
                    block_z,
                    thread_x,
                    thread_y,
                    thread_z,
                    python_stack: location.stack.python,
                    native_stack: location.stack.native,
                    step,
                    pass,
                    module,
                    operator,
                    tensor,
                });
            }
        }
    }
}
