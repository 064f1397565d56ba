//! Rows from one process with the strings they use: a frame's content, and what every importer produces.

use rustc_hash::FxHashMap;

use super::cell::{DetailRef, Text};
use super::columns::{MAX_ROWS, Row, put_block, put_varint, take_block, take_varint};
use super::error_rows::*;
use super::kernel_rows::*;
use super::queue_rows::*;
use super::rows::*;
use super::stack_rows::*;
use super::watch_rows::*;

const TEXTS: u64 = 0;
/// Only a row of nothing but zeros takes no byte. Without a bound on those, a tiny frame could claim gigabytes.
const MOST_EMPTY_ROWS: usize = 1 << 16;

macro_rules! batch {
    ($($number:literal $table:ident: $row:ty,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Batch {
            /// What [`Text`] indexes. The first is the empty string.
            pub texts: Vec<Box<str>>,
            $(pub $table: Vec<$row>,)*
        }

        impl Default for Batch {
            fn default() -> Self {
                Batch { texts: vec!["".into()], $($table: Vec::new(),)* }
            }
        }

        impl Batch {
            pub fn rows(&self) -> usize {
                0 $(+ self.$table.len())*
            }

            fn write_tables(&self, out: &mut Vec<u8>) {
                $(if !self.$table.is_empty() {
                    write_table($number, self.$table.len(), out, |out| Row::write_columns(&self.$table, out));
                })*
            }

            fn read_table(&mut self, number: u64, rows: usize, mut bytes: &[u8]) -> Option<()> {
                match number {
                    TEXTS => self.read_texts(rows, bytes),
                    $($number => {
                        self.$table = vec![Default::default(); rows];
                        Row::read_columns(&mut self.$table, &mut bytes)
                    })*
                    _ => Some(()),
                }
            }

            fn is_consistent(&self) -> bool {
                let (texts, details) = (self.texts.len(), self.details.len());
                true $(&& self.$table.iter().all(|row| row.is_within(texts, details)))*
            }
        }
    };
}

// The numbers are part of the format: never reuse one.
batch! {
    1 properties: Property,
    2 labels: Label,
    3 details: Detail,
    4 work: WorkRow,
    5 calls: CallRow,
    6 syncs: SyncRow,
    7 spans: SpanRow,
    8 allocations: AllocationRow,
    9 samples: SampleRow,
    10 notes: Note,
    11 phases: PhaseRow,
    12 stack_frames: StackFrameRow,
    13 symbols: SymbolRow,
    14 graph_nodes: GraphNodeRow,
    15 cpu_samples: CpuSampleRow,
    16 stalls: StallRow,
    17 instructions: InstructionRow,
    18 errors: ErrorRow,
    19 gap_samples: GapSampleRow,
    20 watched_steps: WatchedStepRow,
    21 hold_ups: HoldUpRow,
    32 queues: QueueRow,
    33 submissions: SubmissionRow,
    34 commands: CommandRow,
    35 dependencies: DependencyRow,
    36 resources: ResourceRow,
}

fn write_table(number: u64, rows: usize, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    put_varint(out, number);
    put_varint(out, rows as u64);
    put_block(out, write);
}

impl Batch {
    pub fn text(&self, text: Text) -> &str {
        &self.texts[text.0 as usize]
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        write_table(TEXTS, self.texts.len() - 1, out, |out| {
            for text in &self.texts[1..] {
                put_varint(out, text.len() as u64);
                out.extend(text.as_bytes());
            }
        });
        self.write_tables(out);
    }

    /// `None` for bytes that no writer produces. Every index in the result is valid.
    pub(super) fn decode(mut bytes: &[u8]) -> Option<Batch> {
        let (mut batch, mut rows_left) = (Batch::default(), bytes.len() + MOST_EMPTY_ROWS);
        while !bytes.is_empty() {
            let number = take_varint(&mut bytes)?;
            let rows = usize::try_from(take_varint(&mut bytes)?).ok().filter(|&rows| rows <= MAX_ROWS)?;
            rows_left = rows_left.checked_sub(rows)?;
            batch.read_table(number, rows, take_block(&mut bytes)?)?;
        }
        batch.is_consistent().then_some(batch)
    }

    fn read_texts(&mut self, count: usize, mut bytes: &[u8]) -> Option<()> {
        for _ in 0..count {
            let length = usize::try_from(take_varint(&mut bytes)?).ok()?;
            let (text, rest) = bytes.split_at_checked(length)?;
            self.texts.push(String::from_utf8_lossy(text).into());
            bytes = rest;
        }
        Some(())
    }
}

/// Fills a [`Batch`], storing each string and detail once. Rows are pushed straight onto `batch`'s tables.
#[derive(Default)]
pub struct BatchBuilder {
    pub batch: Batch,
    texts: FxHashMap<Box<str>, Text>,
    text_bytes: usize,
    details: FxHashMap<Detail, DetailRef>,
}

impl BatchBuilder {
    const FULL_ROWS: usize = 1 << 15;
    const FULL_TEXT_BYTES: usize = 1 << 20;

    pub fn text(&mut self, text: &str) -> Text {
        if text.is_empty() {
            return Text::EMPTY;
        }
        if let Some(&known) = self.texts.get(text) {
            return known;
        }
        let index = Text(self.batch.texts.len() as u32);
        self.batch.texts.push(text.into());
        self.texts.insert(text.into(), index);
        self.text_bytes += text.len();
        index
    }

    pub fn detail(&mut self, detail: Detail) -> DetailRef {
        *self.details.entry(detail).or_insert_with(|| {
            self.batch.details.push(detail);
            DetailRef(self.batch.details.len() as u32 - 1)
        })
    }

    pub fn property(&mut self, device: Option<u32>, key: &str, value: &str) {
        let row = Property { device, key: self.text(key), value: self.text(value) };
        self.batch.properties.push(row);
    }

    pub fn label(&mut self, kind: LabelKind, device: u32, id: u64, name: &str) {
        let row = Label { kind, device, id, name: self.text(name) };
        self.batch.labels.push(row);
    }

    /// `message` may hold `{count}`, which readers replace with the total.
    pub fn note(&mut self, kind: &str, count: u64, message: &str) {
        let row = Note { kind: self.text(kind), count, message: self.text(message) };
        self.batch.notes.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.rows() == 0
    }

    /// Whether it is time to [`take`](Self::take) the batch: damage to one frame should cost little.
    pub fn is_full(&self) -> bool {
        self.batch.rows() >= Self::FULL_ROWS || self.text_bytes >= Self::FULL_TEXT_BYTES
    }

    /// Starts a new batch. Earlier [`Text`] and [`DetailRef`] values mean nothing in it.
    pub fn take(&mut self) -> Batch {
        self.texts.clear();
        self.details.clear();
        self.text_bytes = 0;
        std::mem::take(&mut self.batch)
    }
}
