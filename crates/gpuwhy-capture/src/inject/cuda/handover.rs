//! Lets a profiler of the program's own, such as `torch.profiler`, work as if we were not there.
//!
//! Its calls into CUPTI are intercepted, and what it asks for decides:
//!
//! | It asks for | We |
//! |---|---|
//! | records of API calls only | keep CUPTI, and serve it as a [guest](super::guest) |
//! | a subscription beside others (CUPTI 13.3 on) | reset CUPTI, and subscribe again beside it, unless we have traced a graph |
//! | anything else | end our recording, and make the calls that it has made so far in its name |

use std::ffi::CStr;
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::Cuda;
use super::guest::{self, Clock, Listener};
use crate::inject::recorder::Recorder;
use crate::inject::recorder::interpose;
use crate::inject::recorder::writer::Occasion;
use crate::inject::{guard, lock};
use crate::nvidia::cupti::{self, BufferCompleted, BufferRequested, Callback, SubscriberParameters, later};

const ADVICE: &str = "That profiler cannot share CUPTI, so switch it off to record with gpuwhy";

/// Every function below takes at most five integers or pointers, which the calling convention passes alike.
type Arguments = [usize; 5];
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> u32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    Subscribe,
    SubscribeWithParameters,
    Unsubscribe,
    EnableCallback,
    RegisterBuffers,
    RegisterClock,
    SetAttribute,
    Enable,
    Disable,
    Flush,
    Finalize,
    /// Of the unversioned interface, and more than a guest can have.
    Exclusive,
    GetAttributeV2,
    SetAttributeV2,
    OtherV2,
}

/// Declares the intercepted functions, each with the place of a subscriber's handle among its arguments.
macro_rules! hooks {
    ($($index:literal $name:literal $request:ident $handle_at:expr,)*) => {
        const HOOKS: [(&CStr, Request, Option<usize>, Function); [$($index),*].len()] =
            [$(($name, Request::$request, $handle_at, hook::<$index>)),*];
    };
}

hooks! {
    0 c"cuptiSubscribe" Subscribe None,
    1 c"cuptiSubscribe_v2" SubscribeWithParameters None,
    2 c"cuptiUnsubscribe" Unsubscribe Some(0),
    3 c"cuptiEnableCallback" EnableCallback Some(1),
    4 c"cuptiEnableDomain" Exclusive Some(1),
    5 c"cuptiEnableAllDomains" Exclusive Some(1),
    6 c"cuptiGetCallbackState" Exclusive Some(1),
    7 c"cuptiFinalize" Finalize None,
    8 c"cuptiActivityRegisterCallbacks" RegisterBuffers None,
    9 c"cuptiActivityRegisterTimestampCallback" RegisterClock None,
    10 c"cuptiActivitySetAttribute" SetAttribute None,
    11 c"cuptiActivityEnable" Enable None,
    12 c"cuptiActivityDisable" Disable None,
    13 c"cuptiActivityFlushAll" Flush None,
    14 c"cuptiActivityEnableContext" Exclusive None,
    15 c"cuptiActivityEnableAndDump" Exclusive None,
    16 c"cuptiActivityGetAttribute_v2" GetAttributeV2 Some(0),
    17 c"cuptiActivitySetAttribute_v2" SetAttributeV2 Some(0),
    18 c"cuptiActivityRegisterCallbacks_v2" OtherV2 Some(0),
    19 c"cuptiActivityEnable_v2" OtherV2 Some(0),
    20 c"cuptiActivityEnableAndDump_v2" OtherV2 Some(0),
    21 c"cuptiActivityDisable_v2" OtherV2 Some(0),
    22 c"cuptiActivityEnableDriverApi_v2" OtherV2 Some(0),
    23 c"cuptiActivityEnableRuntimeApi_v2" OtherV2 Some(0),
    24 c"cuptiActivityGetNextRecord_v2" OtherV2 Some(0),
    25 c"cuptiActivityGetNumDroppedRecords_v2" OtherV2 Some(0),
    26 c"cuptiActivityPushExternalCorrelationId_v2" OtherV2 Some(0),
    27 c"cuptiActivityPopExternalCorrelationId_v2" OtherV2 Some(0),
    28 c"cuptiActivityGetEnabledKinds" OtherV2 Some(0),
    29 c"cuptiGetEnabledCallbacks" OtherV2 Some(0),
    30 c"cuptiGetTimestamp_v2" OtherV2 Some(0),
}

/// `None` for a function that this CUPTI lacks.
static ORIGINALS: OnceLock<[Option<Function>; HOOKS.len()]> = OnceLock::new();

/// A guest is given this variable's address as its handle. It holds the real one once we have stepped aside.
static GUEST_HANDLE: AtomicUsize = AtomicUsize::new(0);

/// A guest's call that has not reached CUPTI.
struct Deferred {
    hook: usize,
    arguments: Arguments,
    /// An attribute's value, which the guest's pointer will not outlive.
    value: Vec<u8>,
}

#[derive(Default)]
pub struct Handover {
    /// `None` once the program has CUPTI to itself.
    deferred: Option<Vec<Deferred>>,
    /// The kinds of record that a guest has on.
    kinds: Vec<u32>,
}

pub fn watch_for_other_profilers(cuda: &Cuda, library: &std::path::Path) {
    cuda.intercept();
    // SAFETY: the library is loaded already, and stays so.
    let Ok(library) = (unsafe { libloading::Library::new(library) }) else { return };
    // SAFETY: see `Function`.
    let originals = HOOKS.map(|(name, ..)| unsafe { library.get::<Function>(name) }.ok().map(|found| *found));
    if ORIGINALS.set(originals).is_ok() {
        let present = HOOKS.iter().zip(originals).filter_map(|(hook, original)| Some((hook.0, original?, hook.3)));
        let hooks = Vec::from_iter(present.map(|(name, original, hook)| (name, original as usize, hook as usize)));
        // SAFETY: each hook passes its function's arguments on.
        unsafe { interpose::functions(&hooks) };
    }
}

unsafe extern "C" fn hook<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize, e: usize) -> u32 {
    let arguments = [a, b, c, d, e];
    let ours = Cuda::get().map(|cuda| (cuda.recorder, cuda));
    // SAFETY: these are the arguments of that function.
    let answer = ours.and_then(|(recorder, cuda)| guard(None, || unsafe { answer(recorder, cuda, INDEX, arguments) }));
    // SAFETY: the program's own arguments are passed on.
    answer.unwrap_or_else(|| unsafe { call_original(INDEX, arguments) })
}

/// # Safety
/// The arguments are those of the function.
unsafe fn call_original(hook: usize, mut arguments: Arguments) -> u32 {
    if let Some(at) = HOOKS[hook].2.filter(|&at| arguments[at] == GUEST_HANDLE.as_ptr() as usize) {
        arguments[at] = GUEST_HANDLE.load(SeqCst);
    }
    let ([a, b, c, d, e], original) = (arguments, ORIGINALS.get().and_then(|originals| originals[hook]));
    // SAFETY: as the caller promises.
    original.map_or(cupti::NOT_INITIALIZED, |original| unsafe { original(a, b, c, d, e) })
}

/// CUPTI's error code, or `None` where the call is to reach CUPTI.
///
/// # Safety
/// The arguments are those of the function.
unsafe fn answer(recorder: &'static Recorder, cuda: &Cuda, hook: usize, arguments: Arguments) -> Option<u32> {
    use Request::*;
    let (request, [first, second, _, fourth, _]) = (HOOKS[hook].1, arguments);
    // SAFETY: the fourth argument of that function is null or its parameters.
    let shares = request == SubscribeWithParameters && unsafe { SubscriberParameters::allows_sharing(fourth) };
    if cuda.subscription.is_shared() {
        // Some attributes hold for all subscribers, and can be set only while none of them traces.
        let is_global = first == 0 || [later::HARDWARE_TRACE, later::SHARED_GRAPH_TRACE].contains(&(second as u32));
        let can_stay = match request {
            SetAttributeV2 => !is_global,
            _ => shares || request == Flush || HOOKS[hook].2.is_some(),
        };
        if !can_stay && lock(&cuda.handover).deferred.take().is_some() {
            stop_recording(recorder);
        }
        return None;
    }
    // A flush waits for the writer, which calls the guest back, so it holds no lock meanwhile.
    if request == Flush && lock(&cuda.handover).deferred.is_some() && !recorder.is_stopped() {
        cuda.flush_for_guest(recorder, first as u32 & cupti::FORCED != 0);
        let is_on = !lock(&cuda.handover).kinds.is_empty();
        if is_on {
            cuda.guest.borrow_buffer();
        }
        let is_done = first as u32 & cupti::FORCED != 0 && !is_on;
        cuda.guest.is_tracing.fetch_and(!is_done, SeqCst);
        return Some(0);
    }
    let mut handover = lock(&cuda.handover);
    if request == Finalize && handover.deferred.is_none() && cuda.has_met_graphs.load(SeqCst) {
        // It would make the graphs that we have traced fault.
        return Some(0);
    }
    let is_alone = handover.deferred.as_ref()?.is_empty() && handover.kinds.is_empty();
    let needs_reset = match request {
        GetAttributeV2 if second as u32 == later::SHARING_STATE && fourth != 0 => {
            const UNDECIDED: u8 = 2;
            // SAFETY: the attribute's value is one byte.
            unsafe { (fourth as *mut u8).write(if lock(&cuda.guest.listener).is_some() { 0 } else { UNDECIDED }) };
            return Some(0);
        }
        SubscribeWithParameters => shares && cuda.subscription.can_share(),
        request => matches!(request, GetAttributeV2 | SetAttributeV2 | OtherV2),
    };
    // CUPTI then refuses the newer interface, which the program can survive. A fault in its graphs it cannot.
    let resets = needs_reset && !cuda.has_met_graphs.load(SeqCst);
    if resets && shares && is_alone && cuda.can_rejoin(recorder) {
        // SAFETY: the program's own arguments are passed on.
        let answer = cuda.reset_and_rejoin(recorder, || unsafe { call_original(hook, arguments) });
        handover.deferred.take_if(|_| !cuda.subscription.is_shared());
        return Some(answer);
    }
    if !needs_reset && !recorder.is_stopped() {
        // SAFETY: as the caller promises.
        if let answer @ Some(_) = unsafe { handover.serve(cuda, hook, arguments) } {
            return answer;
        }
    }
    if resets {
        cuda.wait_for_gpu();
    }
    let kinds = std::mem::take(&mut handover.kinds);
    kinds.iter().for_each(|&kind| _ = cuda.subscription.set_kind(kind, false));
    stop_recording(recorder);
    cuda.guest.return_buffer();
    if resets {
        cuda.reset();
    }
    // CUPTI may call the program back from here on, and that may call CUPTI.
    let deferred = handover.deferred.take()?;
    drop(handover);
    deferred.into_iter().for_each(Deferred::make);
    kinds.iter().for_each(|&kind| _ = cuda.subscription.set_kind(kind, true));
    None
}

pub fn taken() -> String {
    format!("another profiler already uses CUPTI in this process. {ADVICE}")
}

impl Cuda {
    /// From now on, the program's calls are answered by us or passed on.
    pub(super) fn intercept(&self) {
        lock(&self.handover).deferred = Some(Vec::new());
    }

    pub(super) fn has_guest(&self) -> bool {
        let handover = lock(&self.handover);
        !handover.kinds.is_empty() || handover.deferred.as_ref().is_none_or(|calls| !calls.is_empty())
    }

    /// From now on they reach CUPTI, which we have left. A guest gets what it has asked for so far.
    pub(super) fn stop_intercepting(&self) {
        let Handover { deferred, kinds } = std::mem::take(&mut *lock(&self.handover));
        self.guest.return_buffer();
        lock(&self.guest.listener).take();
        self.guest.leave();
        deferred.into_iter().flatten().for_each(Deferred::make);
        kinds.iter().for_each(|&kind| _ = self.subscription.set_kind(kind, true));
    }
}

pub fn give_way(recorder: &Recorder) {
    recorder.stop("profiler", &format!("recording stopped when the program started a profiler of its own. {ADVICE}"));
}

/// Returns once we have left CUPTI.
fn stop_recording(recorder: &Recorder) {
    give_way(recorder);
    recorder.mailbox.write_now(Occasion::Exit);
}

impl Deferred {
    fn make(mut self) {
        let mut size = self.value.len();
        match HOOKS[self.hook].1 {
            Request::Subscribe => self.arguments[0] = GUEST_HANDLE.as_ptr() as usize,
            Request::SetAttribute => {
                self.arguments[1..3].copy_from_slice(&[&raw mut size as usize, self.value.as_mut_ptr() as usize])
            }
            _ => {}
        }
        // SAFETY: these are the guest's arguments, with places that are still valid.
        unsafe { call_original(self.hook, self.arguments) };
    }
}

impl Handover {
    /// Answers in CUPTI's stead, or gives `None` for what a guest cannot have.
    ///
    /// # Safety
    /// The arguments are those of the function.
    unsafe fn serve(&mut self, cuda: &Cuda, mut hook: usize, arguments: Arguments) -> Option<u32> {
        use Request::*;
        let ([first, second, third, fourth, _], guest) = (arguments, &cuda.guest);
        let (request, deferred, mut value) = (HOOKS[hook].1, self.deferred.as_mut()?, Vec::new());
        let mut forget = |is_outdated: &dyn Fn(Request, Arguments) -> bool| {
            deferred.retain(|earlier| !is_outdated(HOOKS[earlier.hook].1, earlier.arguments))
        };
        match request {
            Subscribe | SubscribeWithParameters if lock(&guest.listener).is_some() => {
                return Some(cupti::ALREADY_SUBSCRIBED);
            }
            Subscribe | SubscribeWithParameters if first != 0 => {
                // SAFETY: the first argument is the place for the handle, and the second a callback or null.
                let callback = unsafe {
                    (first as *mut usize).write(GUEST_HANDLE.as_ptr() as usize);
                    transmute::<usize, Option<Callback>>(second)
                };
                *lock(&guest.listener) = Some(Listener { callback, data: third, wants: [false; 2] });
                // The parameters hold only names, and will not outlive the call.
                hook = HOOKS.iter().position(|hook| hook.1 == Subscribe)?;
            }
            Unsubscribe | Finalize => {
                let had_subscribed = lock(&guest.listener).take().is_some();
                forget(&|earlier, _| request == Finalize || matches!(earlier, Subscribe | EnableCallback));
                if request == Finalize {
                    self.kinds.drain(..).for_each(|kind| _ = cuda.subscription.set_kind(kind, false));
                    guest.leave();
                }
                return Some(if had_subscribed || request == Finalize { 0 } else { cupti::INVALID_PARAMETER });
            }
            EnableCallback => {
                let index = guest::CALLBACKS.iter().position(|&known| known == (third as u32, fourth as u32))?;
                lock(&guest.listener).as_mut()?.wants[index] = first as u32 != 0;
                forget(&|earlier, old| earlier == request && old[3] as u32 == fourth as u32);
            }
            RegisterBuffers if first != 0 && second != 0 => {
                // SAFETY: these are the two callbacks.
                unsafe {
                    guest.set_buffers(
                        transmute::<usize, BufferRequested>(first),
                        transmute::<usize, BufferCompleted>(second),
                    )
                };
                forget(&|earlier, _| earlier == request);
            }
            RegisterClock => {
                // SAFETY: this is the callback, or null.
                guest.set_clock(unsafe { transmute::<usize, Option<Clock>>(first) }, || cuda.cupti_now());
                forget(&|earlier, _| earlier == request);
            }
            SetAttribute if second != 0 && third != 0 => {
                // SAFETY: the second argument points at the size of the value that the third points at.
                value = unsafe { std::slice::from_raw_parts(third as *const u8, *(second as *const usize)) }.to_vec();
                forget(&|earlier, old| earlier == request && old[0] as u32 == first as u32);
            }
            Enable | Disable if guest::KINDS.contains(&(first as u32)) => {
                let (kind, on) = (first as u32, request == Enable);
                guest.is_tracing.fetch_or(on, SeqCst);
                self.kinds.retain(|&other| other != kind);
                if on {
                    self.kinds.push(kind);
                    guest.borrow_buffer();
                }
                return Some(cuda.subscription.set_kind(kind, on));
            }
            // It has never had any other kind on, and must not switch ours off.
            Disable => return Some(0),
            _ => return None,
        }
        deferred.push(Deferred { hook, arguments, value });
        Some(0)
    }
}
