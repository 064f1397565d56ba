//! The tree of a model's modules, whichever framework named them.

use gpuwhy_trace::Trace;
use gpuwhy_trace::format::Text;

/// A part of one of the trace's texts. An index outlives any borrow of its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Excerpt {
    text: Text,
    from: u32,
    to: u32,
}

impl Excerpt {
    /// `part` is a slice of that text.
    pub fn new(trace: &Trace, text: Text, part: &str) -> Self {
        let from = part.as_ptr().addr() - trace.texts[text].as_ptr().addr();
        Excerpt { text, from: from as u32, to: (from + part.len()) as u32 }
    }

    pub fn read(self, trace: &Trace) -> &str {
        &trace.texts[self.text][self.from as usize..self.to as usize]
    }
}

/// One `nn.Module` object, or one scope of XLA's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Module(u32);

/// Each module's name, and the module that called it first.
#[derive(Default)]
pub(super) struct Modules(Vec<(Excerpt, Option<Module>)>);

impl Modules {
    pub fn add(&mut self, name: Excerpt, caller: Option<Module>) -> Module {
        self.0.push((name, caller));
        Module(self.0.len() as u32 - 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = Module> + use<> {
        (0..self.0.len() as u32).map(Module)
    }

    pub fn name(&self, module: Module) -> Excerpt {
        self.0[module.0 as usize].0
    }

    pub fn caller(&self, module: Module) -> Option<Module> {
        self.0[module.0 as usize].1
    }
}
