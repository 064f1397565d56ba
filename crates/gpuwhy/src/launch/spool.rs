//! Cuts recordings from the frames that long-lived processes put into a [spool](gpuwhy_capture::protocol::spool).
//!
//! A process says some things only once: what it is, its threads' names, its stacks and its graphs. Those are kept when
//! the frames that held them go, and each recording begins with them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use gpuwhy_capture::format::{
    Batch, BatchBuilder, FrameReader, GraphNodeRow, Item, LabelKind, Phase, PhaseRow, StackFrameRow, keys,
};
use gpuwhy_capture::protocol::part::{PartFile, STACKS_EXTENSION};
use gpuwhy_capture::protocol::spool;
use rustc_hash::FxHashMap;

/// Half a million stack frames and graph nodes, after which older ones go.
const MOST_BATCHES: usize = 16;
const MOST_LABELS: usize = 1 << 15;

#[derive(Default)]
struct Lasting {
    properties: BTreeMap<(Option<u32>, String), String>,
    labels: FxHashMap<(LabelKind, u32, u64), String>,
    notes: BTreeSet<(String, String)>,
    full: Vec<Batch>,
    filling: BatchBuilder,
}

impl Lasting {
    fn keep(&mut self, batch: &Batch) {
        let text = |text| batch.text(text).to_owned();
        self.properties.extend(batch.properties.iter().map(|row| ((row.device, text(row.key)), text(row.value))));
        if self.labels.len() > MOST_LABELS {
            // A server may start a thread for each request.
            self.labels.retain(|(kind, ..), _| *kind != LabelKind::Thread);
        }
        self.labels.extend(batch.labels.iter().map(|row| ((row.kind, row.device, row.id), text(row.name))));
        let notes = batch.notes.iter().filter(|row| batch.text(row.kind) == keys::note::NO_PYTHON_STACKS);
        self.notes.extend(notes.map(|row| (text(row.kind), text(row.message))));
        let rows = &mut self.filling;
        for row in &batch.stack_frames {
            let [function, file, module, build_id] =
                [row.function, row.file, row.module, row.build_id].map(|text| rows.text(batch.text(text)));
            rows.batch.stack_frames.push(StackFrameRow { function, file, module, build_id, ..*row });
        }
        // The call that made a node is in no later recording, and another may get its number.
        rows.batch.graph_nodes.extend(batch.graph_nodes.iter().map(|&row| GraphNodeRow { correlation: 0, ..row }));
        if rows.is_full() {
            self.full.push(rows.take());
            // The first has the frames of the program's main loop, which stay in use.
            self.full.drain(1..self.full.len().saturating_sub(MOST_BATCHES).max(1));
        }
    }

    fn batches(&self) -> impl Iterator<Item = Batch> {
        let mut rows = BatchBuilder::default();
        self.properties.iter().for_each(|((device, key), value)| rows.property(*device, key, value));
        self.labels.iter().for_each(|(&(kind, device, id), name)| rows.label(kind, device, id, name));
        self.notes.iter().for_each(|(kind, message)| rows.note(kind, 1, message));
        std::iter::once(rows.batch).chain(self.full.iter().chain([&self.filling.batch]).cloned())
    }
}

#[derive(Default)]
struct Source {
    next_frame: u64,
    lasting: Lasting,
}

pub struct Spool {
    pub folder: PathBuf,
    sources: BTreeMap<String, Source>,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Spool {
        Spool { folder, sources: BTreeMap::new() }
    }

    /// The frames that have come, with their sources. Each must be given to [`Self::drop_frame`] in the end.
    pub fn take(&mut self) -> Vec<(String, Batch)> {
        let mut batches = Vec::new();
        for name in BTreeSet::from_iter(spool::sources(&self.folder)) {
            let source = self.sources.entry(name.clone()).or_default();
            while let Some(bytes) = spool::take(&self.folder, &name, source.next_frame) {
                source.next_frame += 1;
                if let Ok(Some(Item::Frame(frame))) = FrameReader::new(&bytes[..]).next_item() {
                    batches.extend(frame.decode().map(|batch| (name.clone(), batch)));
                }
            }
        }
        batches
    }

    pub fn drop_frame(&mut self, source: &str, batch: &Batch) {
        self.sources.get_mut(source).into_iter().for_each(|source| source.lasting.keep(batch));
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.sources.keys().map(String::as_str)
    }

    /// What the source has said only once, in the frames that have been dropped.
    pub fn lasting(&self, source: &str) -> impl Iterator<Item = Batch> {
        self.sources.get(source).into_iter().flat_map(|source| source.lasting.batches())
    }

    pub fn property(&self, source: &str, device: Option<u32>, key: &str) -> Option<&str> {
        self.sources.get(source)?.lasting.properties.get(&(device, key.to_owned())).map(String::as_str)
    }

    /// For one whose process has ended.
    pub fn forget(&mut self, source: &str) {
        self.sources.remove(source);
    }
}

/// The parts of one recording, which has the frames after those that have been dropped.
pub struct Cut {
    folder: PathBuf,
    /// By source: its part, and the copy of its stacks.
    parts: BTreeMap<String, [PartFile; 2]>,
}

fn append([part, stacks]: &mut [PartFile; 2], batch: &Batch) -> io::Result<()> {
    if !batch.stack_frames.is_empty() {
        stacks.append(batch)?;
    }
    part.append(batch)
}

impl Cut {
    pub fn new(folder: &Path) -> Cut {
        Cut { folder: folder.to_owned(), parts: BTreeMap::new() }
    }

    pub fn add(&mut self, spool: &Spool, source: &str, batch: &Batch) -> io::Result<()> {
        let is_new = !self.parts.contains_key(source);
        let parts = self
            .parts
            .entry(source.to_owned())
            .or_insert_with(|| [PartFile::new(&self.folder), PartFile::with_extension(&self.folder, STACKS_EXTENSION)]);
        if is_new {
            spool.lasting(source).try_for_each(|batch| append(parts, &batch))?;
        }
        append(parts, batch)
    }

    /// Without this, its processes look as if they had been killed.
    pub fn end(&mut self, time_ns: i64) -> io::Result<()> {
        let batch = Batch { phases: vec![PhaseRow { time_ns, phase: Phase::Ended }], ..Batch::default() };
        self.parts.values_mut().try_for_each(|[part, _]| part.append(&batch))
    }
}
