//! What the layer knows of a command buffer: while it is being recorded, and afterwards.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use ash::vk;

use super::descriptors::Contents;
use super::device::Device;
use super::resources::Touch;
use super::timestamps::{Query, Stamps};
use crate::format::{Detail, WorkKind};
use crate::inject::lock;

/// A descriptor set as it was bound.
#[derive(Clone)]
pub struct BoundSet {
    pub contents: Arc<Contents>,
    pub dynamic_offsets: Box<[u32]>,
    /// It was bound for another pipeline layout, and may be a leftover.
    pub is_stale: bool,
}

#[derive(Clone, Default)]
pub struct Uses {
    pub touches: Vec<Touch>,
    pub sets: Vec<BoundSet>,
    pub unchecked: bool,
}

impl Uses {
    /// Beyond this many, a command counts as unchecked.
    const MOST: usize = 16_384;

    pub fn add(&mut self, touch: Option<Touch>) {
        match touch.filter(|_| self.touches.len() < Self::MOST) {
            Some(touch) => self.touches.push(touch),
            None => self.unchecked = true,
        }
    }

    fn add_set(&mut self, set: &BoundSet) {
        self.unchecked |= set.contents.is_bindless() || self.sets.len() >= Self::MOST;
        self.sets.extend((self.sets.len() < Self::MOST).then(|| set.clone()));
    }

    pub fn merge(&mut self, other: &Uses) {
        other.touches.iter().for_each(|touch| self.add(Some(touch.clone())));
        other.sets.iter().for_each(|set| self.add_set(set));
        self.unchecked |= other.unchecked;
    }
}

/// All that is the same each time that a command runs.
#[derive(Clone, Default)]
pub struct Description {
    /// Its name is filled in by the writer.
    pub detail: Detail,
    pub name: Arc<str>,
    pub uses: Uses,
    /// The writer's text of the uses, and whether one of them is aliased.
    pub text: OnceLock<(String, bool)>,
}

impl Description {
    pub fn shader(name: Arc<str>) -> Description {
        Description { detail: Detail { kind: WorkKind::Kernel, ..Detail::default() }, name, ..Description::default() }
    }
}

#[derive(Clone)]
pub struct Command {
    pub what: Arc<Description>,
    pub start: Option<Query>,
    pub end: Option<Query>,
    /// It goes on with a render pass that the command before it suspended, or it suspends one. No timestamp may lie
    /// between the two.
    pub resumes: bool,
    pub suspends: bool,
}

impl Command {
    /// One command for several that could only be timed together.
    pub fn whole(commands: &[Command], start: Option<Query>, end: Option<Query>) -> Option<Command> {
        let what = match commands {
            [] => return None,
            [only] => only.what.clone(),
            [first, rest @ ..] => {
                let is_one_pass = rest.iter().all(|command| command.resumes);
                let name = if is_one_pass { first.what.name.clone() } else { "command buffer, timed whole".into() };
                let mut what = Description::shader(name);
                commands.iter().for_each(|command| what.uses.merge(&command.what.uses));
                what.into()
            }
        };
        Some(Command { what, start, end, resumes: commands[0].resumes, suspends: commands.last()?.suspends })
    }
}

/// A command buffer's contents. A submission keeps them until its timestamps are read.
#[derive(Default)]
pub struct Recorded {
    pub commands: Vec<Command>,
    pub barriers: Uses,
    pub stamps: Option<Stamps>,
    pub secondaries: Vec<Arc<Recorded>>,
    /// It has no timestamps of its own, but could have them around it.
    pub needs_bracket: bool,
    /// The last submission that writes its queries.
    pub last_submission: AtomicU64,
}

impl Recorded {
    /// Itself and its secondaries, as far as they write queries.
    pub fn for_each_timed(&self, each: &mut impl FnMut(&Recorded, &Stamps)) {
        self.stamps.iter().for_each(|stamps| each(self, stamps));
        self.secondaries.iter().for_each(|secondary| secondary.for_each_timed(each));
    }

    pub fn has_open_ends(&self) -> bool {
        self.commands.first().is_some_and(|first| first.resumes)
            || self.commands.last().is_some_and(|last| last.suspends)
    }
}

/// What is bound for one kind of pipeline.
#[derive(Default)]
pub struct Bindings {
    pub pipeline: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    /// With whether the open render pass has it already.
    pub sets: Vec<Option<(BoundSet, bool)>>,
    /// Descriptors were bound in a way that is not followed.
    pub unchecked: bool,
}

impl Bindings {
    pub fn add_to(&mut self, uses: &mut Uses, only_new: bool) {
        uses.unchecked |= self.unchecked;
        for (set, is_known) in self.sets.iter_mut().flatten() {
            if !(std::mem::replace(is_known, true) && only_new) {
                uses.add_set(set);
            }
        }
    }
}

pub struct Pass {
    pub what: Description,
    pub start: Option<Query>,
    pub resumes: bool,
    pub suspends: bool,
    pub has_drawn: bool,
}

#[derive(Default)]
pub struct Recording {
    pub handle: vk::CommandBuffer,
    pub recorded: Recorded,
    pub pass: Option<Pass>,
    pub labels: Vec<Arc<str>>,
    pub graphics: Bindings,
    pub compute: Bindings,
    pub ray_tracing: Bindings,
    /// The index buffer, then the vertex buffers; with whether the open render pass has each already.
    pub geometry: Vec<Option<(Touch, bool)>>,
}

#[derive(Default)]
pub struct Buffer {
    pub can_time: bool,
    pub is_secondary: bool,
    pub recording: Option<Box<Recording>>,
    pub recorded: Option<Arc<Recorded>>,
}

impl Device {
    /// Nothing happens unless the command buffer is being recorded.
    #[inline]
    pub fn record<T>(&self, handle: vk::CommandBuffer, change: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        // A thread mostly records one buffer at a time, which spares it the table that all threads share.
        thread_local!(static LAST: RefCell<Option<Arc<Mutex<Buffer>>>> = const { RefCell::new(None) });
        let run = |last: &RefCell<Option<Arc<Mutex<Buffer>>>>| {
            let mut last = last.borrow_mut();
            if let Some(buffer) = last.as_deref()
                && let Some(recording) = lock(buffer).recording.as_mut().filter(|recording| recording.handle == handle)
            {
                return Some(change(recording));
            }
            *last = self.command_buffer(handle);
            lock(last.as_ref()?).recording.as_deref_mut().map(change)
        };
        LAST.try_with(run).ok().flatten()
    }

    pub fn command_buffer(&self, handle: vk::CommandBuffer) -> Option<Arc<Mutex<Buffer>>> {
        self.objects().command_buffers.get(&handle).map(|(_, buffer)| buffer.clone())
    }

    pub fn recorded(&self, handle: vk::CommandBuffer) -> Option<Arc<Recorded>> {
        let buffer = self.command_buffer(handle)?;
        lock(&buffer).recorded.clone()
    }
}

impl Recording {
    pub fn stamp(&mut self) -> Option<Query> {
        // SAFETY: the hooks call this on the thread that records the buffer, and only outside render passes.
        unsafe { self.recorded.stamps.as_mut()?.write(self.handle) }
    }

    pub fn label_or(&self, name: &str) -> Arc<str> {
        self.labels.last().cloned().unwrap_or_else(|| name.into())
    }

    /// Records a command between two timestamps.
    pub fn timed(&mut self, what: Description, record: impl FnOnce()) {
        let start = self.stamp();
        record();
        let end = self.stamp();
        self.recorded.commands.push(Command { what: what.into(), start, end, resumes: false, suspends: false });
    }

    pub fn begin_pass(&mut self, uses: Uses, resumes: bool, suspends: bool) {
        let what = Description { uses, ..Description::shader(self.label_or("render pass")) };
        let start = if resumes { None } else { self.stamp() };
        self.pass = Some(Pass { what, start, resumes, suspends, has_drawn: false });
    }

    pub fn end_pass(&mut self) {
        let Some(Pass { what, start, resumes, suspends, .. }) = self.pass.take() else { return };
        let end = if suspends { None } else { self.stamp() };
        self.recorded.commands.push(Command { what: what.into(), start, end, resumes, suspends });
        // The next pass may well draw without them.
        self.geometry.iter_mut().flatten().for_each(|(touch, _)| touch.access = touch.access.doubtful());
    }

    #[inline]
    pub fn draw(&mut self) {
        let Some(pass) = &mut self.pass else { return };
        let only_new = std::mem::replace(&mut pass.has_drawn, true);
        self.graphics.add_to(&mut pass.what.uses, only_new);
        for (touch, is_known) in self.geometry.iter_mut().flatten() {
            if !(std::mem::replace(is_known, true) && only_new) {
                pass.what.uses.add(Some(touch.clone()));
            }
        }
    }
}
