//! Routes the driver's launches, copies, waits and allocations through us, with no CUPTI.
//!
//! Whoever looks one of those functions up from now on gets a hook. But a CUDA runtime has fetched them all before it
//! starts the driver, and keeps them in its variables, so those are searched and changed too.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;

use crate::base::modules::reopen;
use crate::format::{CallClass, verb_of};
use crate::inject::cuda::failed_allocations::takes_size;
use crate::inject::recorder::calls::ApiFunction;
use crate::inject::recorder::lease::LEASE;
use crate::inject::recorder::{Recorder, interpose};
use crate::inject::{guard, lock};
use crate::nvidia::driver::fetch;
use crate::protocol::watch::token;
use crate::text;

const NAMES: &str = "cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel cuGraphLaunch
    cuCtxSynchronize cuStreamSynchronize cuEventSynchronize
    cuMemcpy cuMemcpyAsync cuMemcpyHtoD cuMemcpyHtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync
    cuMemAlloc cuMemAllocAsync cuMemAllocFromPoolAsync cuMemCreate cuMemHostAlloc cuMemFree
    cuModuleLoadData cuModuleLoadDataEx cuLibraryLoadData
    cuStreamBeginCapture cuStreamBeginCaptureToGraph cuStreamEndCapture
    cuGraphInstantiate cuGraphInstantiateWithFlags cuGraphInstantiateWithParams";
/// A function has a form for each version that changed it, and for each kind of default stream.
const SUFFIXES: [&str; 7] = ["", "_v2", "_ptsz", "_ptds", "_v2_ptsz", "_v2_ptds", "_v3"];
const VERSIONS: [c_int; 9] = [2000, 3020, 7000, 10000, 10010, 11000, 11060, 12030, 13000];
const STREAM_KINDS: [u64; 2] = [1, 2];
const LOOK_UPS: [&CStr; 2] = [c"cuGetProcAddress", c"cuGetProcAddress_v2"];
/// The driver's own pointers, and those of the tools beneath us, must keep leading into it.
const LEFT_ALONE: [&str; 3] = ["libcuda.", "libcupti", "libnvidia-"];
const MOST_KERNELS: usize = 1 << 16;

/// None of those functions takes more, and all are integers or pointers, which the calling convention passes alike.
pub type Arguments = [usize; 11];
type Function =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> u32;
type LookUp = unsafe extern "C" fn(*const c_char, *mut usize, c_int, u64, usize) -> u32;
type NameOf = unsafe extern "C" fn(*mut *const c_char, usize) -> u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    LaunchGraph,
    Instantiate,
    BeginCapture,
    EndCapture,
}

pub struct Hooked {
    pub function: ApiFunction,
    pub role: Role,
    pub takes_size: bool,
    token: u64,
    is_launch: bool,
    /// It takes a launch's grid in a struct.
    is_configured: bool,
    original: Function,
}

impl Hooked {
    #[inline(always)]
    fn handle(&self, arguments: &Arguments) -> usize {
        if self.is_configured { arguments[1] } else { arguments[0] }
    }

    /// What the lease knows a launch by.
    #[inline(always)]
    pub fn kernel(&self, arguments: &Arguments) -> u64 {
        self.token ^ self.handle(arguments) as u64
    }

    /// # Safety
    /// The arguments are those of a launch that has succeeded.
    #[inline(always)]
    unsafe fn blocks(&self, arguments: &Arguments) -> u64 {
        let [x, y, z] = match self.is_configured {
            // SAFETY: the configuration begins with the grid.
            true => unsafe { *(arguments[0] as *const [u32; 3]) },
            false => [arguments[1] as u32, arguments[2] as u32, arguments[3] as u32],
        };
        (u64::from(x) * u64::from(y)).saturating_mul(z.into())
    }
}

macro_rules! hooks {
    ($($high:literal)*) => { [$(hooks!($high: 0 1 2 3 4 5 6 7)),*] };
    ($high:literal: $($low:literal)*) => { [$(hook::<{ $high * 8 + $low }>),*] };
}

const HOOKS: [[Function; 8]; 12] = hooks!(0 1 2 3 4 5 6 7 8 9 10 11);
static SLOTS: [OnceLock<Hooked>; 96] = [const { OnceLock::new() }; 96];
static LOOK_UP_ORIGINALS: OnceLock<[Option<LookUp>; 2]> = OnceLock::new();
/// A launch takes a function or a kernel, and each has its own way to its name.
static NAMERS: OnceLock<Vec<NameOf>> = OnceLock::new();

#[rustfmt::skip]
#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn hook<const SLOT: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize,
) -> u32 {
    // SAFETY: a hook is handed out only once its slot is filled, and these are the program's own arguments.
    unsafe {
        let (hooked, arguments) = (SLOTS[SLOT].get().unwrap_unchecked(), [a, b, c, d, e, f, g, h, i, j, k]);
        let entry = hooked.is_launch.then(|| LEASE.enter(&hooked.function, hooked.kernel(&arguments)));
        let Some(entry) = entry.flatten() else {
            return pass_on(hooked, &{ arguments });
        };
        let result = (hooked.original)(a, b, c, d, e, f, g, h, i, j, k);
        if !LEASE.leave(entry, (result == 0).then(|| hooked.blocks(&arguments))) {
            end_lease(hooked, &{ arguments }, entry.1, result);
        }
        result
    }
}

#[cold]
#[inline(never)]
fn end_lease(hooked: &'static Hooked, arguments: &Arguments, start_ticks: u64, result: u32) {
    guard((), || super::after_leased(hooked, arguments, start_ticks, result));
}

#[cold]
#[inline(never)]
unsafe fn pass_on(hooked: &'static Hooked, arguments: &Arguments) -> u32 {
    let (began, [a, b, c, d, e, f, g, h, i, j, k]) = (guard(None, || super::before(hooked)), *arguments);
    // SAFETY: as the caller promises.
    let result = unsafe { (hooked.original)(a, b, c, d, e, f, g, h, i, j, k) };
    if let Some((recorder, start_ns)) = began {
        guard((), || super::after(recorder, hooked, arguments, start_ns, result));
    }
    result
}

/// Each function that has a hook, with that.
fn pairs() -> impl Iterator<Item = (usize, usize)> {
    let hooked = SLOTS.iter().map_while(OnceLock::get).zip(HOOKS.as_flattened());
    hooked.map(|(hooked, &hook)| (hooked.original as usize, hook as usize))
}

/// `None` for a function that is not followed, and once the slots have run out.
fn hook_for(listed: &str, address: usize) -> Option<usize> {
    static FILLING: Mutex<()> = Mutex::new(());
    let name = listed.split('_').next().filter(|name| NAMES.split_whitespace().any(|known| known == *name))?;
    let (verb, _filling) = (verb_of(name)?, lock(&FILLING));
    if let Some((_, hook)) = pairs().find(|&(original, hook)| address == original || address == hook) {
        return Some(hook);
    }
    let roles = [
        ("GraphLaunch", Role::LaunchGraph),
        ("GraphInstantiate", Role::Instantiate),
        ("StreamBegin", Role::BeginCapture),
        ("StreamEnd", Role::EndCapture),
    ];
    let hooked = Hooked {
        function: ApiFunction { name: name.into(), class: CallClass::of(name) },
        role: roles.into_iter().find(|(start, _)| verb.starts_with(start)).map_or(Role::Plain, |(_, role)| role),
        takes_size: takes_size(verb),
        token: token(name, ""),
        is_launch: CallClass::of(name) == CallClass::Launch,
        is_configured: verb == "LaunchKernelEx",
        // SAFETY: the driver has given that address for the function; see `Arguments`.
        original: unsafe { std::mem::transmute::<usize, Option<Function>>(address) }?,
    };
    let slot = pairs().count();
    SLOTS.get(slot)?.set(hooked).ok()?;
    Some(HOOKS.as_flattened()[slot] as usize)
}

fn look_up_pairs() -> impl Iterator<Item = (usize, usize)> {
    let hooks: [LookUp; 2] = [look_up::<0>, look_up::<1>];
    let originals = LOOK_UP_ORIGINALS.get().into_iter().flatten();
    originals.zip(hooks).filter_map(|(original, hook)| Some(((*original)? as usize, hook as usize)))
}

unsafe extern "C" fn look_up<const FORM: usize>(
    name: *const c_char,
    place: *mut usize,
    version: c_int,
    kind: u64,
    status: usize,
) -> u32 {
    // SAFETY: it is handed out only where there is an original. That has succeeded only with a name and a place.
    unsafe {
        let result =
            LOOK_UP_ORIGINALS.get().unwrap_unchecked()[FORM].unwrap_unchecked()(name, place, version, kind, status);
        if result == 0 && !place.is_null() {
            let of_look_up = || look_up_pairs().find(|&(original, _)| original == *place).map(|(_, hook)| hook);
            *place = guard(None, || of_look_up().or_else(|| hook_for(&text(name), *place))).unwrap_or(*place);
        }
        result
    }
}

/// Returns whether anything is hooked.
pub fn install() -> bool {
    let Some(driver) = reopen("libcuda.so").filter(|_| LOOK_UP_ORIGINALS.get().is_none()) else {
        return pairs().next().is_some();
    };
    // SAFETY: each is looked up by its documented name, and has that signature.
    let (look_ups, namers) = unsafe {
        let namers = [c"cuFuncGetName", c"cuKernelGetName"].map(|name| driver.get::<NameOf>(name).ok().map(|it| *it));
        (LOOK_UPS.map(|name| driver.get::<LookUp>(name).ok().map(|it| *it)), namers)
    };
    NAMERS.get_or_init(|| namers.into_iter().flatten().collect());
    LOOK_UP_ORIGINALS.get_or_init(|| look_ups);
    let mut exports: Vec<(CString, usize, usize)> = Vec::new();
    for name in NAMES.split_whitespace() {
        for symbol in SUFFIXES.iter().filter_map(|suffix| CString::new(format!("{name}{suffix}")).ok()) {
            // SAFETY: only its address is taken.
            let address = unsafe { driver.get::<usize>(&*symbol) }.map(|found| found.into_raw() as usize).ok();
            exports.extend(address.and_then(|address| Some((symbol, address, hook_for(name, address)?))));
        }
        let (Some(look_up), Ok(symbol)) = (look_ups[1].or(look_ups[0]), CString::new(name)) else { continue };
        for (version, kind) in VERSIONS.into_iter().flat_map(|version| STREAM_KINDS.map(|kind| (version, kind))) {
            // SAFETY: it writes one address, and takes no place for a status.
            fetch(|out| unsafe { look_up(symbol.as_ptr(), out, version, kind, 0) }).and_then(|it| hook_for(name, it));
        }
    }
    let names = LOOK_UPS.iter().zip(look_ups).filter_map(|(name, original)| original.map(|_| (*name).to_owned()));
    exports.extend(names.zip(look_up_pairs()).map(|(name, (original, hook))| (name, original, hook)));
    // SAFETY: each hook passes its function's arguments on.
    unsafe { interpose::functions(&Vec::from_iter(exports.iter().map(|(name, from, to)| (&**name, *from, *to)))) };
    look_again();
    pairs().next().is_some()
}

/// Another thread's runtime may have been fetching its functions at the first look.
pub fn look_again() {
    // SAFETY: each hook passes its function's arguments on.
    unsafe { interpose::variables(&Vec::from_iter(pairs().chain(look_up_pairs())), &LEFT_ALONE) };
}

/// By the token of the function that launches it, and its handle: a kernel's token and its name.
#[derive(Default)]
pub struct Names(FxHashMap<(u64, usize), (u64, &'static str)>);

impl Names {
    /// A call's token, its kernel and its size.
    ///
    /// # Safety
    /// The arguments are those of the function.
    #[inline]
    pub unsafe fn describe(
        &mut self,
        recorder: &Recorder,
        hooked: &Hooked,
        arguments: &Arguments,
        has_succeeded: bool,
    ) -> (u64, &'static str, u64) {
        if !hooked.is_launch || !has_succeeded {
            return (hooked.token, "", if hooked.role == Role::LaunchGraph { arguments[0] as u64 } else { 0 });
        }
        let handle = hooked.handle(arguments);
        let known = self.0.get(&(hooked.token, handle)).copied();
        let (token, name) = known.unwrap_or_else(|| self.learn(recorder, hooked, handle));
        // SAFETY: as the caller promises.
        (token, name, unsafe { hooked.blocks(arguments) })
    }

    #[cold]
    fn learn(&mut self, recorder: &Recorder, hooked: &Hooked, handle: usize) -> (u64, &'static str) {
        let ask = |namer: &NameOf| {
            // SAFETY: the handle has just been launched, and the driver writes a pointer to a C string.
            unsafe {
                fetch(|out| namer(out, handle)).filter(|name| !name.is_null()).map(|name| text(name).into_owned())
            }
        };
        // A driver before CUDA 12.3 has no names to give.
        let name = NAMERS.get().into_iter().flatten().find_map(ask).unwrap_or_else(|| format!("kernel {handle:#x}"));
        if self.0.len() >= MOST_KERNELS {
            self.0.clear();
        }
        *self.0.entry((hooked.token, handle)).or_insert((token(&hooked.function.name, &name), recorder.intern(&name)))
    }
}
