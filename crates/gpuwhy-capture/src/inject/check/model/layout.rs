//! What the checker's two halves share. `device/layout.h` says the same for the GPU, and explains it.

pub const WRITE: u32 = 2;
pub const READ_AND_WRITE: u32 = 3;
pub const IS_BULK: u32 = 1 << 23;
pub const OTHER_WRITES: u32 = 1 << 25;
pub const OTHER_IS_ATOMIC: u32 = 1 << 26;
pub const OTHER_BLOCK: u32 = 1 << 27;

pub const SPACES: [&str; 3] = ["global", "shared", "local"];
pub const GLOBAL: u32 = 0;
pub const SHARED: u32 = 1;

pub const OUTSIDE: u32 = 0;
pub const BEYOND_FRAME: u32 = 1;
pub const MISALIGNED: u32 = 2;
pub const UNWRITTEN: u32 = 3;
pub const RACE: u32 = 4;
pub const NOT_IN_MASK: u32 = 5;
pub const OTHER_BARRIER: u32 = 6;
pub const SKIPPED_BARRIER: u32 = 7;
pub const PARTIAL_SHUFFLE: u32 = 8;

pub const NO_FENCES: u32 = 0;
pub const HAS_FENCES: u32 = 1;
pub const MAY_POLL: u32 = 2;

pub const IS_NAN: u32 = 1;
pub const IS_INFINITE: u32 = 2;
pub const INPUT_SHIFT: u32 = 2;

pub const REPORTS: usize = 4096;
pub const MOST_COUNTED: u32 = 100_000;
pub const CELLS_BYTES: usize = (1 << 22) * 3 * 16;
pub const THREADS_BYTES: usize = 256 * 64 * 32 * 32;
pub const PAGE_BYTES: u64 = 1 << 16;
pub const SUMMARY_WORDS: usize = 16;
pub const GLOBAL_CELLS_BYTES: usize = (1 << 21) * 3 * 16;
pub const MARKS_BYTES: usize = (1 << 20) * 8;
pub const VALUE_CELLS_BYTES: usize = (1 << 20) * 16;
pub const SIGHTINGS: usize = 1 << 17;
pub const TALLIES: usize = 1 << 17;
pub const TALLY_BYTES: usize = 24;
pub const VIEWS: usize = 40;
pub const CHUNKS_IN_BLOCK: u64 = 1024;

/// A table is one word, its count below its version, and then these.
pub type Entry = [u64; 5];

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub is_ready: u32,
    pub slot: u32,
    pub kind: u32,
    pub site: u32,
    pub pc: u64,
    pub other_pc: u64,
    pub address: u64,
    pub space: u32,
    pub bytes: u32,
    pub flags: u32,
    pub version: u32,
    pub other_thread: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub limit: u32,
}

#[repr(C)]
pub struct Mailbox {
    pub is_full: u32,
    pub unused: u32,
    pub counts: [u32; REPORTS],
    pub reports: [Report; REPORTS],
    pub ends: [[u64; 2]; REPORTS],
}

pub const CONTEXT_WORDS: usize = 11 + REPORTS + REPORTS / 2 + 2 * REPORTS;

/// A new context's words, from the addresses that it begins with. The heap is empty, and the rest are 0.
pub fn context(addresses: [u64; 7]) -> Vec<u64> {
    let mut words = [&addresses[..], &[0, u64::MAX]].concat();
    words.resize(CONTEXT_WORDS, 0);
    words
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Site {
    pub table: u64,
    pub context: u64,
    pub id: u32,
    pub is_checked: u32,
    pub shared_from: u32,
    pub shared_to: u32,
    pub frame_bytes: u32,
    pub is_lenient: u32,
    pub lowest: u64,
    pub highest: u64,
    pub function: u64,
    pub fences: u32,
    pub is_node: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sighting {
    pub number: u64,
    pub work: u64,
    pub site: u32,
    pub index: u32,
    pub kinds: u32,
    pub thread: u32,
    pub first: u64,
    pub count: u64,
    pub cause: u64,
    pub pc: u64,
    pub start: u64,
    pub end: u64,
    pub block: [u32; 3],
    pub unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct View {
    pub start: u64,
    pub row_bytes: u64,
    pub strides: [u64; 3],
    pub sizes: [u32; 3],
    pub element: u32,
}

impl View {
    pub fn chunks(&self) -> u64 {
        self.sizes.iter().fold((self.row_bytes + 30) / 16, |all, &size| all * u64::from(size))
    }
}

#[repr(C)]
pub struct Scan {
    pub context: u64,
    pub operation: u64,
    pub first_tally: u32,
    pub first_output: u32,
    pub outputs: u32,
    pub inputs: u32,
    pub views: [View; VIEWS],
}
