//! Walks native stacks by the unwind tables of the loaded modules, since few programs keep frame pointers.

use std::ops::Range;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder as _,
    UnwinderNative,
};

use super::tree::Frame;
use crate::base::modules::{self, Module};
use crate::format::FrameKind;

const MOST_FRAMES: usize = 160;
/// What lies between a program's call and our callback.
const TRACING_MODULES: [&str; 4] = ["libgpuwhy-", "libcupti.so", "libsanitizer-public.so", "libcuda.so"];

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
    /// Only Arm has it.
    pub link: u64,
}

impl Registers {
    /// They describe the function that this is inlined into, for as long as it runs.
    #[inline(always)]
    pub fn here() -> Self {
        let (instruction, stack, frame, link): (u64, u64, u64, u64);
        // SAFETY: it only copies registers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", "mov esi, 0",
                out("rax") instruction, out("rcx") stack, out("rdx") frame, out("rsi") link, options(nostack));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x30",
                out("x0") instruction, out("x1") stack, out("x2") frame, out("x3") link, options(nostack));
        }
        Registers { instruction, stack, frame, link }
    }

    fn for_unwinding(self) -> UnwindRegsNative {
        #[cfg(target_arch = "x86_64")]
        let (first, _) = (self.instruction, self.link);
        #[cfg(target_arch = "aarch64")]
        let first = self.link;
        UnwindRegsNative::new(first, self.stack, self.frame)
    }
}

struct Loaded {
    addresses: Range<u64>,
    base: u64,
    path: Box<str>,
    build_id: Box<str>,
    is_tracing: bool,
}

#[derive(Default)]
pub struct Unwinder {
    tables: UnwinderNative<&'static [u8], MayAllocateDuringUnwind>,
    rules: CacheNative<MayAllocateDuringUnwind>,
    /// By address.
    modules: Vec<Loaded>,
    changes: Option<u64>,
}

/// The bytes from `address` to the end of its segment. They last only until the module is unloaded.
fn bytes_from(module: &Module, address: u64) -> Option<&'static [u8]> {
    let is_readable =
        |segment: &&libc::Elf64_Phdr| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_R != 0;
    let mut extents = module.segments.iter().filter(is_readable).map(|load| load.p_vaddr..load.p_vaddr + load.p_filesz);
    let length = extents.find(|extent| extent.contains(&address))?.end - address;
    // SAFETY: the loader has mapped the segment.
    Some(unsafe { std::slice::from_raw_parts((module.base + address as usize) as *const u8, length as usize) })
}

fn segments<'a>(module: &'a Module, kind: u32) -> impl Iterator<Item = (u64, &'static [u8])> + 'a {
    let of_kind = module.segments.iter().filter(move |segment| segment.p_type == kind);
    of_kind.filter_map(|segment| {
        Some((segment.p_vaddr, bytes_from(module, segment.p_vaddr)?.get(..segment.p_filesz as usize)?))
    })
}

fn build_id(mut notes: &[u8]) -> Option<String> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let (header, rest) = notes.split_first_chunk::<12>()?;
        let [name, content, kind] = [0, 1, 2].map(|index| u32::from_ne_bytes(header.as_chunks().0[index]) as usize);
        let (name, rest) = rest.split_at_checked(name.next_multiple_of(4))?;
        if kind == GNU_BUILD_ID && name == b"GNU\0" {
            return Some(rest.get(..content)?.iter().map(|byte| format!("{byte:02x}")).collect());
        }
        notes = rest.get(content.next_multiple_of(4)..)?;
    }
}

fn unwind_tables(module: &Module) -> Option<ExplicitModuleSectionInfo<&'static [u8]>> {
    /// Version 1, with the table's address as four bytes relative to themselves: what every linker writes.
    const USUAL_START: [u8; 2] = [1, 0x1b];
    let (index_at, index) = segments(module, libc::PT_GNU_EH_FRAME).next()?;
    let distance = i32::from_ne_bytes(*index.strip_prefix(&USUAL_START)?.get(2..)?.first_chunk()?);
    let table_at = (index_at + 4).checked_add_signed(distance.into())?;
    let table = bytes_from(module, table_at)?;
    Some(ExplicitModuleSectionInfo {
        eh_frame_hdr_svma: Some(index_at..index_at + index.len() as u64),
        eh_frame_hdr: Some(index),
        eh_frame_svma: Some(table_at..table_at + table.len() as u64),
        eh_frame: Some(table),
        ..Default::default()
    })
}

impl Unwinder {
    /// Whether it knows the modules as they are after this many loads and unloads.
    pub fn is_current(&self, changes: u64) -> bool {
        self.changes == Some(changes)
    }

    /// Call before unwinding: the tables of a module that has been unloaded are gone.
    pub fn refresh(&mut self) {
        if modules::with_first(|first| self.is_current(first.changes)) == Some(true) {
            return;
        }
        self.tables = UnwinderNative::default();
        let mut before = std::mem::take(&mut self.modules);
        let has_all = modules::for_each(|module| {
            self.changes = Some(module.changes);
            let loads = || module.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
            let (Some(first), Some(last), base) = (loads().next(), loads().next_back(), module.base as u64) else {
                return;
            };
            let addresses = base + first.p_vaddr..base + last.p_vaddr + last.p_memsz;
            let tables = unwind_tables(module).unwrap_or_default();
            self.tables.add_module(framehop::Module::new(String::new(), addresses.clone(), base, tables));
            let build_id = segments(module, libc::PT_NOTE).find_map(|(_, notes)| build_id(notes)).unwrap_or_default();
            // A relative path is resolved once, since the program may change directory.
            let known = before.iter_mut().find(|known| known.addresses == addresses && *known.build_id == build_id);
            let path = known.map(|known| std::mem::take(&mut known.path)).unwrap_or_else(|| {
                let path = match module.path {
                    path if path.as_os_str().is_empty() => std::env::current_exe(),
                    path if path.is_relative() => path.canonicalize(),
                    path => Ok(path.to_owned()),
                };
                path.as_deref().unwrap_or(module.path).to_string_lossy().into()
            });
            let is_tracing = TRACING_MODULES.iter().any(|name| modules::is_named(module.path, name));
            self.modules.push(Loaded { addresses, base, path, build_id: build_id.into(), is_tracing });
        });
        self.changes.take_if(|_| !has_all);
        self.modules.sort_by_key(|module| module.addresses.start);
    }

    fn module_at(&self, address: u64) -> Option<&Loaded> {
        let after = self.modules.partition_point(|module| module.addresses.start <= address);
        self.modules[..after].last().filter(|module| module.addresses.contains(&address))
    }

    /// The addresses of the frames, innermost first, up to one that lies in `stop_in`.
    pub fn unwind(
        &mut self,
        registers: Registers,
        stop_in: &Range<u64>,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<u64> {
        let (mut frame, mut registers) =
            (FrameAddress::InstructionPointer(registers.instruction), registers.for_unwinding());
        let mut addresses = Vec::new();
        while addresses.len() < MOST_FRAMES && !stop_in.contains(&frame.address_for_lookup()) {
            addresses.push(frame.address_for_lookup());
            let caller = self.tables.unwind_frame(frame, &mut registers, &mut self.rules, &mut |at| read(at).ok_or(()));
            let Some(caller) = caller.ok().flatten().and_then(FrameAddress::from_return_address) else { break };
            frame = caller;
        }
        addresses
    }

    pub fn is_tracing(&self, address: u64) -> bool {
        self.module_at(address).is_some_and(|module| module.is_tracing)
    }

    /// `None` for code that belongs to no file, such as a just-in-time compiler's.
    pub fn frame(&self, address: u64) -> Option<Frame<'_>> {
        let Loaded { base, path, build_id, .. } = self.module_at(address)?;
        Some(Frame { kind: FrameKind::Native, module: path, build_id, address: address - base, ..Frame::default() })
    }
}
