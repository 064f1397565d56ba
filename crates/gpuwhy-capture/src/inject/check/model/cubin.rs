//! What the checker must know of a module's functions, and the Sanitizer API does not tell.
//!
//! The opcodes are those that nvdisasm shows for sm_75 to sm_120: the low 9 bits of a 16-byte instruction.

use object::{FileFlags, Object, ObjectSection, ObjectSymbol, SymbolFlags};
use rustc_hash::FxHashMap;

use super::code::{self, Traits};
use super::layout::MAY_POLL;
use crate::protocol::check_settings::Tool;

/// From sm_90 on, CUDA keeps the start of a block's shared memory for itself.
const RESERVED_SHARED_BYTES: u32 = 1024;

/// Instructions that the Sanitizer API has no patch for, or the checker none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unseen {
    TensorLoad,
    TensorStore,
    /// Its opcode is the same both ways.
    BulkCopy,
    Texture,
    SurfaceStore,
    WarpgroupMma,
    AsyncStore,
    AsyncCopy,
}

impl Unseen {
    const ALL: [Unseen; 8] = [
        Self::TensorLoad,
        Self::TensorStore,
        Self::BulkCopy,
        Self::Texture,
        Self::SurfaceStore,
        Self::WarpgroupMma,
        Self::AsyncStore,
        Self::AsyncCopy,
    ];

    fn of(opcode: u64, architecture: u32) -> Option<Unseen> {
        match opcode {
            0x1b4 if architecture >= 90 => Some(Unseen::TensorLoad),
            0x1b5 | 0x1b6 if architecture >= 90 => Some(Unseen::TensorStore),
            0x1ba | 0x1bb if architecture >= 90 => Some(Unseen::BulkCopy),
            0x1f0 if architecture == 90 => Some(Unseen::WarpgroupMma),
            0x1bd if architecture >= 90 => Some(Unseen::AsyncStore),
            0x160 | 0x163 | 0x166 | 0x16c | 0x199 => Some(Unseen::Texture),
            0x1ae if architecture >= 80 => Some(Unseen::AsyncCopy),
            0x19d => Some(Unseen::SurfaceStore),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Function {
    pub is_kernel: bool,
    pub code_bytes: u64,
    /// Where the program's static shared memory lies. The dynamic part follows it.
    pub shared_from: u32,
    pub shared_to: u32,
    /// All of a thread's stack; 0 where calls or `alloca` leave that open.
    pub frame_bytes: u32,
    /// See [`Traits::fences`]. What it calls is counted in.
    pub fences: u32,
    /// See [`Traits::may_wait`]. What it calls is counted in.
    pub may_wait: bool,
    unseen: u8,
}

impl Function {
    pub const UNKNOWN: Function = Function {
        is_kernel: true,
        code_bytes: 0,
        shared_from: 0,
        shared_to: 1 << 18,
        frame_bytes: 0,
        fences: MAY_POLL,
        may_wait: true,
        unseen: 0,
    };

    pub fn unseen(self) -> impl Iterator<Item = Unseen> {
        Unseen::ALL.into_iter().filter(move |kind| self.unseen >> *kind as u8 & 1 == 1)
    }

    fn of_code(code: &[u8], architecture: u32) -> Function {
        let (mut function, mut stack_changes) = (Function { code_bytes: code.len() as u64, ..Function::default() }, 0);
        for word in instructions(code) {
            function.unseen |= Unseen::of(word & 0x1ff, architecture).map_or(0, |kind| 1 << kind as u8);
            // R1 is the stack pointer, and the first three add a constant.
            match (word & 0xfff, word >> 16 & 0xffff) {
                (0x810 | 0x835 | 0x836, 0x0101) => {
                    function.frame_bytes = ((word >> 32) as u32).wrapping_neg();
                    stack_changes += 1;
                }
                (0x210 | 0x212 | 0x224 | 0x235 | 0x812 | 0x824, 0x0101) | (0x343 | 0x943, _) => stack_changes += 2,
                _ => {}
            }
        }
        if stack_changes != 1 {
            function.frame_bytes = 0;
        }
        function
    }
}

/// The low half of each.
fn instructions(code: &[u8]) -> impl Iterator<Item = u64> {
    code.as_chunks::<8>().0.iter().step_by(2).map(|bytes| u64::from_le_bytes(*bytes))
}

/// The offsets of a function's atomics, with the loads that begin its compare-and-swap loops. Even `atomicAdd` of a float
/// in shared memory is such a loop. It is empty where there is none.
fn atomic_offsets(code: &[u8]) -> Vec<u64> {
    const LONGEST_LOOP: usize = 32;
    const ADDRESS: u64 = 0xffff_ff00_ff00_0000;
    let is_swap = |word: u64| matches!(word & 0x1ff, 0x18b | 0x18d);
    if !instructions(code).any(is_swap) {
        return Vec::new();
    }
    let (words, mut found) = (Vec::from_iter(instructions(code)), Vec::new());
    for (at, &word) in words.iter().enumerate() {
        // It loads the register that is compared, or from the same address.
        let begins = |&before: &usize| {
            let load = words[before];
            matches!(load & 0x1ff, 0x180 | 0x184)
                && ((load >> 16) as u8 == (word >> 32) as u8 || (load ^ word) & ADDRESS == 0)
        };
        found.extend(is_swap(word).then(|| (at.saturating_sub(LONGEST_LOOP)..at).rfind(begins)).flatten());
        found.extend(matches!(word & 0x1ff, 0x18a..=0x18e | 0x1a2).then_some(at));
    }
    found.into_iter().map(|at| at as u64 * 16).collect()
}

pub struct Cubin {
    /// Such as 90.
    pub architecture: u32,
    pub has_lines: bool,
    pub functions: FxHashMap<String, Function>,
    /// Those in global memory.
    pub variables: Vec<String>,
    /// By function; see [`atomic_offsets`].
    pub atomics: FxHashMap<String, Vec<u64>>,
    /// For racecheck, the offsets of each function's volatile and ordered accesses to global memory.
    pub strong: FxHashMap<String, Vec<u64>>,
    /// For initcheck; see [`code::overwriting_offsets`].
    pub overwriting: FxHashMap<String, Vec<u64>>,
    /// For synccheck, the code of the functions that have shuffles.
    pub shuffling: FxHashMap<String, Vec<u8>>,
}

impl Cubin {
    /// One of cuBLAS's matrix kernels faulted on an H100 with that patch in it, for a reason that is not known. So the
    /// patch stays out of libraries, which have no lines, and out of other code of that kind.
    pub fn takes_global_race_patch(&self) -> bool {
        let is_pipelined = |kind| matches!(kind, Unseen::AsyncCopy | Unseen::WarpgroupMma);
        self.has_lines && !self.functions.values().any(|function| function.unseen().any(is_pipelined))
    }

    pub fn parse(bytes: &[u8], tool: Tool) -> Option<Cubin> {
        const KERNEL: u8 = 0x10;
        let file = object::File::parse(bytes).ok()?;
        let FileFlags::Elf { abi_version, e_flags, .. } = file.flags() else { return None };
        let architecture = e_flags.0 >> if abi_version < 8 { 0 } else { 8 } & 0xff;
        let reserved = if architecture >= 90 { RESERVED_SHARED_BYTES } else { 0 };
        let named = |prefix: &'static str| {
            file.sections().filter_map(move |section| Some((section.name().ok()?.strip_prefix(prefix)?, section)))
        };
        let shared: FxHashMap<_, _> = named(".nv.shared.").map(|(name, section)| (name, section.size())).collect();
        let (mut functions, mut atomics) = (FxHashMap::default(), FxHashMap::default());
        let (mut strong, mut shuffling, mut traits) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        let mut overwriting = FxHashMap::default();
        for (name, section) in named(".text.") {
            if tool == Tool::Initcheck {
                overwriting.insert(name.to_owned(), code::overwriting_offsets(section.data().ok()?));
            }
            if tool.follows_threads() || tool.has_shadows() {
                let code = section.data().ok()?;
                let own = Traits::of(code, architecture);
                traits.push((name, own));
                strong.extend(
                    (tool == Tool::Racecheck).then(|| (name.to_owned(), code::strong_offsets(code, architecture))),
                );
                shuffling
                    .extend((tool == Tool::Synccheck && own.has_shuffle).then(|| (name.to_owned(), code.to_vec())));
            }
            let shared_to = shared.get(name).map_or(reserved, |&bytes| reserved.max(bytes as u32));
            let function = Function::of_code(section.data().ok()?, architecture);
            functions.insert(name.to_owned(), Function { shared_from: reserved, shared_to, ..function });
            let offsets = atomic_offsets(section.data().ok()?);
            atomics.extend((!offsets.is_empty()).then(|| (name.to_owned(), offsets)));
        }
        for symbol in file.symbols() {
            if let (SymbolFlags::Elf { st_other, .. }, Ok(name)) = (symbol.flags(), symbol.name()) {
                functions.get_mut(name).into_iter().for_each(|found| found.is_kernel |= st_other.0 & KERNEL != 0);
            }
        }
        let called = traits.iter().filter(|(name, _)| !functions[*name].is_kernel).map(|(_, own)| *own);
        let called = called.fold(Traits::default(), Traits::with);
        for (name, own) in traits {
            let (function, all) = (functions.get_mut(name)?, if own.has_call { own.with(called) } else { own });
            (function.fences, function.may_wait) = (all.fences(), all.may_wait());
        }
        let global: Vec<_> = named(".nv.global").map(|(_, section)| Some(section.index())).collect();
        let is_variable = |symbol: &object::Symbol| symbol.size() > 0 && global.contains(&symbol.section_index());
        let names = file.symbols().filter(is_variable).filter_map(|symbol| symbol.name().ok());
        // The strings of assertions and printf are only ever passed on.
        let variables = names
            .filter(|name| !name.starts_with("$str") && !name.starts_with("__unnamed_"))
            .map(str::to_owned)
            .collect();
        let has_lines = named(".debug_line").next().is_some();
        Some(Cubin { variables, atomics, strong, overwriting, shuffling, architecture, has_lines, functions })
    }
}
