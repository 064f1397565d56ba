//! Joins each process's numbered frames with their symbols, into one tree for the whole trace.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Interner, Source, TraceBuilder};
use crate::format::{Batch, FrameKind, GraphNodeRow, StackFrameRow, SymbolRow, Text};
use crate::model::Process;
use crate::stacks::{Capture, CpuSample, Frame, GapSample, Stack};
use crate::symbols::native::{self, Wanted};
use crate::table::Id;

/// Far beyond what the recorder writes. They keep a made-up file from making each walk of a stack endless.
const MOST_FRAMES_DEEP: u32 = 2048;
const MOST_INLINED: u32 = 64;
const MOST_CLONES_DEEP: usize = 16;

/// A module's path and build id, and an address in it.
type FrameKey = (Text, Text, u64);

#[derive(Default)]
pub(super) struct PendingStacks {
    /// By the numbers of the Python frame and the native one.
    stacks: Interner<(Id<Process>, u32, u32), Stack>,
    /// Their texts are the trace's already.
    frames: Vec<(Id<Process>, StackFrameRow)>,
    symbols: FxHashMap<FrameKey, BTreeMap<u32, SymbolRow>>,
    nodes: FxHashMap<(Id<Process>, u32, u32), GraphNodeRow>,
}

impl TraceBuilder {
    /// Its frames are filled in at the end, since they may come in any batch.
    pub(super) fn stack(&mut self, process: Id<Process>, python: u32, native: u32) -> Option<Id<Stack>> {
        let key = (python != 0 || native != 0).then_some((process, python, native))?;
        Some(self.stacks.stacks.id(&mut self.trace.stacks, key, Stack::default))
    }

    pub(super) fn add_stack_rows(&mut self, source: &Source, batch: &Batch) {
        let process = source.process;
        for row in &batch.stack_frames {
            let [function, file, module, build_id] =
                [row.function, row.file, row.module, row.build_id].map(|text| source.text(text));
            self.stacks.frames.push((process, StackFrameRow { function, file, module, build_id, ..*row }));
        }
        self.add_symbols(&batch.symbols, |text| source.text(text));
        for row in &batch.graph_nodes {
            let known = self.stacks.nodes.entry((process, row.graph, row.node)).or_insert(*row);
            // A copy is also reported as created, by the call that copied it.
            if row.original_graph.is_some() {
                *known = *row;
            }
        }
        for row in &batch.cpu_samples {
            let Some((time_ns, _)) = self.admit(process, row.time_ns, 0, false) else { continue };
            let Some(stack) = self.stack(process, row.python_stack, row.native_stack) else { continue };
            let thread = self.thread(process, row.thread);
            self.trace.cpu_samples.push(CpuSample { time_ns, thread, period_ns: row.period_ns, stack });
        }
        for row in &batch.gap_samples {
            let Some((time_ns, _)) = self.admit(process, row.time_ns, 0, false) else { continue };
            let key = (process, row.python_stack, row.native_stack);
            let stack = self.stacks.stacks.id(&mut self.trace.stacks, key, Stack::default);
            let sample =
                CpuSample { time_ns, thread: self.thread(process, row.thread), period_ns: row.period_ns, stack };
            let holder_tid = (row.holder_thread != 0).then_some(row.holder_thread);
            let holder_stack = self.stack(process, row.holder_stack, 0);
            self.trace.gap_samples.push(GapSample {
                sample,
                state: row.state,
                holder_tid,
                holder_stack,
                is_asleep: row.is_asleep,
            });
        }
    }

    fn add_symbols(&mut self, rows: &[SymbolRow], text: impl Fn(Text) -> Text) {
        for row in rows.iter().filter(|row| row.depth < MOST_INLINED) {
            let symbol = SymbolRow { function: self.kernel_name(text(row.function)), file: text(row.file), ..*row };
            let place = (text(row.module), text(row.build_id), row.address);
            self.stacks.symbols.entry(place).or_default().insert(row.depth, symbol);
        }
    }

    /// A run that is still going, or whose launcher was killed, has no symbols. Its files may well be here.
    fn look_up_missing_symbols(&mut self) {
        let (texts, mut wanted) = (&self.trace.texts, Wanted::default());
        for (_, row) in self.stacks.frames.iter().filter(|(_, row)| !row.build_id.is_empty()) {
            if !self.stacks.symbols.contains_key(&(row.module, row.build_id, row.address)) {
                wanted.add(&texts[row.module], &texts[row.build_id], row.address);
            }
        }
        for batch in native::look_up(&wanted) {
            let texts: Vec<_> = batch.texts.iter().map(|text| self.trace.texts.intern(text)).collect();
            self.add_symbols(&batch.symbols, |text| texts[text.0 as usize]);
        }
    }

    pub(super) fn settle_stacks(&mut self) {
        self.look_up_missing_symbols();
        let frames = self.build_tree();
        let frame = |process, number| frames.get(&(process, number)).map(|&(frame, _)| frame);
        let nodes = std::mem::take(&mut self.stacks.nodes);
        for (&key, row) in &nodes {
            let original = |row: &&GraphNodeRow| nodes.get(&(key.0, row.original_graph?, row.original_node));
            let row = std::iter::successors(Some(row), original).take(MOST_CLONES_DEEP).last().unwrap_or(row);
            self.trace.graphs_with_host_nodes.extend(row.is_host.then_some((key.0, key.1)));
            let stack = self.stack(key.0, row.python_stack, row.native_stack);
            self.trace
                .captures
                .insert(key, Capture { stack, spans: frame(key.0, row.span_stack), correlation: row.correlation });
        }
        for (&(process, python, native), &id) in &self.stacks.stacks.ids {
            self.trace.stacks[id] = Stack { python: frame(process, python), native: frame(process, native) };
        }
    }

    /// Returns each numbered frame's place in the tree, and its depth there.
    fn build_tree(&mut self) -> FxHashMap<(Id<Process>, u32), (Id<Frame>, u32)> {
        let mut rows = std::mem::take(&mut self.stacks.frames);
        rows.sort_by_key(|(process, row)| (*process, row.id));
        let (mut numbered, mut tree) = (FxHashMap::default(), Interner::<Frame, Frame>::default());
        for (process, row) in rows.into_iter().filter(|(_, row)| row.id != 0) {
            // Where damage took a caller, the stack begins here.
            let caller = numbered.get(&(process, row.parent)).copied().filter(|&(_, depth)| depth < MOST_FRAMES_DEEP);
            let (mut parent, mut depth) = (caller.map(|(frame, _)| frame), caller.map_or(0, |(_, depth)| depth));
            let own = SymbolRow { function: row.function, file: row.file, line: row.line, ..SymbolRow::default() };
            let known = self
                .stacks
                .symbols
                .get(&(row.module, row.build_id, row.address))
                .filter(|_| row.kind == FrameKind::Native);
            for &SymbolRow { function, file, line, .. } in
                known.into_iter().flat_map(BTreeMap::values).chain(known.is_none().then_some(&own))
            {
                let address = (row.kind == FrameKind::Native && function.is_empty()).then_some(row.address);
                let line = (line > 0).then_some(line);
                let frame = Frame { parent, kind: row.kind, function, file, line, module: row.module, address };
                (parent, depth) = (Some(tree.id(&mut self.trace.frames, frame, || frame)), depth + 1);
            }
            numbered.extend(parent.map(|frame| ((process, row.id), (frame, depth))));
        }
        numbered
    }
}
