//! The latest frames of all sources, up to an age and a size.

use std::collections::{BTreeMap, VecDeque};

use gpuwhy_capture::format::{Batch, FrameReader, FrameWriter, Item, Phase};
use gpuwhy_capture::now_ns;

const MOST_BYTES: u64 = 32 << 20;
/// What keeping a frame takes beside its bytes.
const ENTRY_BYTES: u64 = 128;

/// A batch in a tenth of its memory.
pub struct Packed(Vec<u8>);

impl Packed {
    pub fn new(batch: &Batch) -> Packed {
        Packed(FrameWriter::new(0).encode(batch))
    }

    pub fn open(&self) -> Batch {
        match FrameReader::new(&self.0[..]).next_item() {
            Ok(Some(Item::Frame(frame))) => frame.decode().unwrap_or_default(),
            _ => Batch::default(),
        }
    }
}

struct Entry {
    source: String,
    arrived_ns: i64,
    packed: Packed,
    /// Where it says whether its process is traced from then on.
    is_traced: Option<bool>,
}

pub struct LookBack {
    entries: VecDeque<Entry>,
    bytes: u64,
    most_bytes: u64,
    /// By source: how many frames it has here, and whether it was being traced before the first.
    sources: BTreeMap<String, (usize, bool)>,
}

impl LookBack {
    /// Several recordings should fit under the cap on disk.
    pub fn new(disk_bytes: u64) -> LookBack {
        LookBack {
            entries: VecDeque::new(),
            bytes: 0,
            most_bytes: MOST_BYTES.min(disk_bytes / 4),
            sources: BTreeMap::new(),
        }
    }

    /// Leaves out what the spool keeps for good.
    pub fn push(&mut self, source: String, batch: Batch) {
        let (properties, labels, stack_frames, graph_nodes) = Default::default();
        let batch = Batch { properties, labels, stack_frames, graph_nodes, ..batch };
        if batch.rows() == 0 {
            return;
        }
        let phase = batch.phases.iter().rfind(|row| row.phase != Phase::Alive);
        let (packed, is_traced) = (Packed::new(&batch), phase.map(|row| row.phase == Phase::Recording));
        self.bytes += packed.0.len() as u64 + ENTRY_BYTES;
        self.sources.entry(source.clone()).or_default().0 += 1;
        self.entries.push_back(Entry { source, arrived_ns: now_ns(), packed, is_traced });
        self.keep_from(i64::MIN);
    }

    pub fn keep_from(&mut self, from_ns: i64) {
        while self.entries.front().is_some_and(|first| first.arrived_ns < from_ns || self.bytes > self.most_bytes) {
            let Some(Entry { source, packed, is_traced, .. }) = self.entries.pop_front() else { return };
            self.bytes -= packed.0.len() as u64 + ENTRY_BYTES;
            let (count, was_traced) = self.sources.remove(&source).unwrap_or((1, false));
            let left = (count - 1, is_traced.unwrap_or(was_traced));
            self.sources.extend((left != (0, false)).then_some((source, left)));
        }
    }

    pub fn has(&self, source: &str) -> bool {
        self.sources.get(source).is_some_and(|(count, _)| *count > 0)
    }

    /// Those that arrived from then on, and whether the source was being traced before them.
    pub fn of(&self, source: &str, from_ns: i64) -> (bool, Vec<Batch>) {
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.entries.iter().filter(|entry| entry.source == source).partition(|entry| entry.arrived_ns < from_ns);
        let was_traced = earlier.iter().rev().find_map(|entry| entry.is_traced);
        let was_traced = was_traced.unwrap_or(self.sources.get(source).is_some_and(|known| known.1));
        (was_traced, later.into_iter().map(|entry| entry.packed.open()).collect())
    }
}

#[cfg(test)]
mod tests {
    use gpuwhy_capture::format::PhaseRow;

    use super::*;

    #[test]
    fn it_keeps_the_latest_frames_that_fit_and_whether_they_begin_in_a_window() {
        let mut look_back = LookBack::new(40_000);
        for time_ns in 0..1000 {
            let phase = if time_ns == 0 { Phase::Recording } else { Phase::Alive };
            look_back.push("a".to_owned(), Batch { phases: vec![PhaseRow { time_ns, phase }], ..Batch::default() });
            assert!(look_back.bytes <= 10_000);
        }
        let (was_traced, batches) = look_back.of("a", i64::MIN);
        assert!(was_traced && batches.len() > 20);
        assert_eq!(batches[0].phases[0].time_ns as usize, 1000 - batches.len());
        look_back.keep_from(i64::MAX);
        assert!(!look_back.has("a") && look_back.bytes == 0);
    }
}
