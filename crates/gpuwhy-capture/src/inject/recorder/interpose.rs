//! Routes a few of the program's library calls through the recorder.
//!
//! `LD_PRELOAD` would do it too, but for every child, CUDA or not, and it cannot name a path with a space. So the
//! loader's own tables are edited instead, in CUDA processes only. Where that fails, the call is simply not seen.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::base::modules::{self, Module};
use crate::inject::memory::{Checked, Direct, Memory};

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// The relocations that fill a slot with a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const IMPORT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

const ANY_MODULE: &str = "";

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// Makes the modules that are loaded now call each hook in place of the function it names. Ours is left alone.
///
/// # Safety
/// Each hook must have the signature of its function.
pub unsafe fn imports(hooks: &[(&CStr, usize)]) {
    // SAFETY: as the caller promises.
    unsafe { imports_of(ANY_MODULE, hooks) };
}

/// The same for the modules whose files' names begin so. Returns the slots, which may be changed again while their
/// modules are loaded.
///
/// # Safety
/// Each hook must have the signature of its function.
pub unsafe fn imports_of(library: &str, hooks: &[(&CStr, usize)]) -> Vec<&'static AtomicUsize> {
    let hook_of = |name, _| hooks.iter().find(|(known, _)| is_named(name, known)).map(|(_, hook)| *hook);
    // SAFETY: as the caller promises.
    unsafe { redirect_all_imports(library, hook_of) }
}

/// Makes every caller but us, now or later, call a hook in place of one library's function. Each entry is the
/// function's name, its address and the hook. Callers of another library's function of that name are left alone.
///
/// # Safety
/// Each hook must have the signature of its function.
pub unsafe fn functions(hooks: &[(&CStr, usize, usize)]) {
    // An import that is not bound yet will be looked up among the exports.
    let hook_of = |name, bound| hooks.iter().find(|hook| hook.1 == bound && is_named(name, hook.0)).map(|hook| hook.2);
    // SAFETY: as the caller promises.
    unsafe {
        hooks.iter().for_each(|&(_, address, hook)| export(address, hook));
        redirect_all_imports(ANY_MODULE, hook_of);
    }
}

/// Puts each pair's hook in place of its function in every variable that holds that, and had no value to begin with.
/// Ours are left alone, as are those of the modules whose files' names begin as one of `left_alone`.
///
/// # Safety
/// Each hook must have the signature of its function.
pub unsafe fn variables(pairs: &[(usize, usize)], left_alone: &[&str]) {
    /// A program's own arrays may take gigabytes, and libraries' variables lie before or after those.
    const FROM_EACH_END: usize = 16 << 20;
    const PAGE: usize = 4096;
    let (ours, checked) = (imports as *const () as usize, Checked::new());
    let (lowest, highest) = pairs.iter().fold((usize::MAX, 0), |(low, high), pair| (low.min(pair.0), high.max(pair.0)));
    let search = |start: usize, end: usize| {
        let mut copy = [0; PAGE];
        let copy = &mut copy[..end - start];
        // A page that the program has protected stays zero here.
        let _ = match checked {
            Some(memory) => memory.copy(start, copy),
            // SAFETY: the module is loaded.
            None => unsafe { Direct::new() }.copy(start, copy),
        };
        let words = copy.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).zip((start..).step_by(8));
        for (word, place) in words.filter(|(word, _)| (lowest..=highest).contains(word)) {
            let Some(&(function, hook)) = pairs.iter().find(|pair| pair.0 == word) else { continue };
            // SAFETY: the place is aligned, and the program has written to it.
            let variable = unsafe { AtomicUsize::from_ptr(place as *mut usize) };
            let _ = variable.compare_exchange(function, hook, Ordering::SeqCst, Ordering::SeqCst);
        }
    };
    modules::for_each(|module| {
        let is_named = |name: &&str| modules::is_named(module.path, name);
        if segment_at(module, ours, libc::PT_LOAD).is_some() || left_alone.iter().any(is_named) {
            return;
        }
        for segment in module.segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0) {
            let at = |offset: u64| module.base.wrapping_add((segment.p_vaddr + offset) as usize);
            let (start, end) = (at(segment.p_filesz).next_multiple_of(8), at(segment.p_memsz) & !7);
            let pages = (start & !(PAGE - 1)..end).step_by(PAGE);
            for page in pages.filter(|&page| page < start + FROM_EACH_END || page + FROM_EACH_END >= end) {
                search(page.max(start), (page + PAGE).min(end).max(start));
            }
        }
    });
}

/// The same for one entry of a table of virtual functions.
///
/// # Safety
/// `hook` must have the signature of the function in that entry.
pub unsafe fn slot(entry: usize, hook: usize) {
    // SAFETY: as the caller promises.
    modules::for_each(|module| _ = unsafe { write_word(module, entry, hook) });
}

fn is_named(symbol: Name, name: &CStr) -> bool {
    // SAFETY: both are C strings.
    unsafe { libc::strcmp(symbol.0, name.as_ptr()) == 0 }
}

/// A symbol's name in a loaded module. Its length is not worked out, since PyTorch imports very many.
#[derive(Clone, Copy)]
struct Name(*const c_char);

/// `hook_of` is given each import's name and the address that it is bound to.
unsafe fn redirect_all_imports(
    library: &str,
    hook_of: impl Fn(Name, usize) -> Option<usize>,
) -> Vec<&'static AtomicUsize> {
    let (ours, mut slots) = (imports as *const () as usize, Vec::new());
    modules::for_each(|module| {
        let is_chosen = library == ANY_MODULE || modules::is_named(module.path, library);
        if is_chosen && segment_at(module, ours, libc::PT_LOAD).is_none() {
            // SAFETY: the module is loaded, so its dynamic section is valid; the caller vouches for the hooks.
            unsafe { redirect_imports(module, &hook_of, &mut slots) };
        }
    });
    slots
}

/// Makes later look-ups of an exported function, by the loader or by `dlsym`, find `hook` instead.
///
/// # Safety
/// `hook` must have the signature of the function at `address`.
unsafe fn export(address: usize, hook: usize) {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut symbol: *mut libc::Elf64_Sym = std::ptr::null_mut();
    // SAFETY: `dladdr1` fills `info`, and points `symbol` at the entry that covers the address, if there is one.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr1(address as *const c_void, &mut info, (&raw mut symbol).cast(), RTLD_DL_SYMENT) != 0;
        if !found || symbol.is_null() || info.dli_saddr as usize != address {
            return;
        }
        let slot = &raw mut (*symbol).st_value as usize;
        modules::for_each(|module| _ = write_word(module, slot, hook.wrapping_sub(module.base)));
    }
}

unsafe fn redirect_imports(
    module: &Module,
    hook_of: &impl Fn(Name, usize) -> Option<usize>,
    slots: &mut Vec<&'static AtomicUsize>,
) -> Option<()> {
    let dynamic = module.segments.iter().find(|segment| segment.p_type == libc::PT_DYNAMIC)?;
    let start = module.base.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
    // SAFETY: the segment is an array of tag and value pairs.
    let entries = unsafe { std::slice::from_raw_parts(start, dynamic.p_memsz as usize / 16) };
    let value =
        |tag| entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1]);
    // glibc adds the base to these in place, except where the section is read-only.
    let address = |tag| value(tag).map(|value| if value < module.base { module.base + value } else { value });
    let (names, symbols) = (address(DT_STRTAB)? as *const c_char, address(DT_SYMTAB)? as *const libc::Elf64_Sym);

    // The relative relocations come first, and PyTorch has millions of them.
    for (table, size, skipped) in [(DT_JMPREL, DT_PLTRELSZ, None), (DT_RELA, DT_RELASZ, value(DT_RELACOUNT))] {
        let Some((table, size)) = address(table).zip(value(size)).filter(|&(_, size)| size > 0) else { continue };
        // SAFETY: the dynamic section gives the table's place and size.
        let relocations =
            unsafe { std::slice::from_raw_parts(table as *const Relocation, size / size_of::<Relocation>()) };
        for relocation in
            relocations.iter().skip(skipped.unwrap_or(0)).filter(|entry| IMPORT_KINDS.contains(&entry.kind))
        {
            // SAFETY: a relocation's slot, its symbol and that symbol's name lie in the module.
            unsafe {
                let symbol = &*symbols.add(relocation.symbol as usize);
                let (name, slot) = (names.add(symbol.st_name as usize), module.base.wrapping_add(relocation.offset));
                let is_import = symbol.st_shndx == 0;
                if is_import && let Some(hook) = hook_of(Name(name), (slot as *const usize).read_volatile()) {
                    slots.extend(write_word(module, slot, hook));
                }
            }
        }
    }
    Some(())
}

fn segment_at<'a>(module: &Module<'a>, address: usize, kind: u32) -> Option<&'a libc::Elf64_Phdr> {
    let offset = address.wrapping_sub(module.base) as u64;
    module
        .segments
        .iter()
        .find(|segment| segment.p_type == kind && offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
}

/// Does nothing unless `slot` lies in this module. Returns the word, if it can still be written.
unsafe fn write_word(module: &Module, slot: usize, value: usize) -> Option<&'static AtomicUsize> {
    let segment = segment_at(module, slot, libc::PT_LOAD)?;
    // SAFETY: `sysconf` takes no pointer.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page = slot & !(page_bytes - 1);
    let flag = |bit, protection| if segment.p_flags & bit != 0 { protection } else { 0 };
    let protection = libc::PROT_READ | flag(libc::PF_X, libc::PROT_EXEC);
    // SAFETY: the page belongs to the module, and keeps every access that it allowed.
    unsafe {
        if libc::mprotect(page as *mut c_void, page_bytes, protection | libc::PROT_WRITE) != 0 {
            return None;
        }
        let word = AtomicUsize::from_ptr(slot as *mut usize);
        word.store(value, Ordering::SeqCst);
        // A page of a writable segment stays writable: another thread may still be relocating the module.
        libc::mprotect(page as *mut c_void, page_bytes, protection | flag(libc::PF_W, libc::PROT_WRITE));
        (segment.p_flags & libc::PF_W != 0).then_some(word)
    }
}
