//! What the checker must read from a driver call's own arguments, because the Sanitizer API has no callback for it.

use std::cell::Cell;

use super::memory::{Event, Rows};
use super::{Checker, calls};
use crate::format::CallClass;
use crate::nvidia::sanitizer::{CallData, Copy3d, TensorMapArguments};

const NON_BLOCKING: u32 = 1;

// The rows in a slice of the source and of the target, during a 3D copy's call.
thread_local!(pub static SLICE_ROWS: Cell<Option<[u64; 2]>> = const { Cell::new(None) });

/// `call` has no suffix.
pub fn slice_rows(data: CallData, call: &str) -> Option<[u64; 2]> {
    let is_3d = matches!(call, "cuMemcpy3D" | "cuMemcpy3DAsync" | "cuMemcpy3DPeer" | "cuMemcpy3DPeerAsync");
    // SAFETY: each takes a description first, and the two kinds of those have their heights in the same places.
    unsafe {
        let copy =
            is_3d.then(|| data.parameters().read()).filter(|&copy| copy != 0).map(|at| Copy3d::at(at as *const u8))?;
        Some([copy.source_height(), copy.target_height()])
    }
}

/// The bytes that a map lets tensor (TMA) copies reach. The GPU clips each copy to the map, but never to the buffer.
///
/// # Safety
/// The call is a `cuTensorMapEncodeTiled` that has worked.
pub unsafe fn tensor_map(data: CallData) -> Option<Event> {
    /// By `CUtensorMapDataType`. Later ones pack several elements into a byte.
    const ELEMENT_BYTES: [u64; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];
    // SAFETY: the driver has accepted the arguments, so there is a size for each axis and a stride for each but the first.
    unsafe {
        let map = TensorMapArguments::at(data.parameters().cast());
        let element = ELEMENT_BYTES.get(map.element() as usize).filter(|_| map.interleave() == 0)?;
        let size = |axis| map.sizes().add(axis).read();
        let reach = |axis| size(axis).saturating_sub(1).saturating_mul(map.strides().add(axis - 1).read());
        let bytes = (1..map.rank() as usize).map(reach).fold(size(0).saturating_mul(*element), u64::saturating_add);
        Some(Event::TensorMap(Rows::whole(map.address(), bytes), calls::current().1))
    }
}

impl Checker {
    /// For streamcheck, once the call has worked.
    pub(super) fn order_of(&self, data: CallData, name: &str) -> Option<Event> {
        // SAFETY: each use below reads an argument that the call has.
        let argument = |index: usize| unsafe { data.parameters().add(index).read() };
        let context = data.context();
        match name.split('_').next().unwrap_or_default() {
            "cuStreamCreate" | "cuStreamCreateWithPriority" => {
                // SAFETY: the call has written the new stream there, and its flags fill half of the next word.
                let (stream, flags) =
                    unsafe { (*(argument(0) as *const usize), *data.parameters().add(1).cast::<u32>()) };
                self.api
                    .stream_handle(context, stream)
                    .map(|handle| Event::StreamCreated(handle, flags & NON_BLOCKING != 0))
            }
            "cuEventQuery" | "cuEventSynchronize" => Some(Event::Reached(argument(0))),
            // It fails unless both events have been reached.
            "cuEventElapsedTime" => Some(Event::Reached(argument(2))),
            "cuStreamQuery" | "cuStreamSynchronize" => {
                const PER_THREAD: usize = 2;
                let stream = if argument(0) == 0 && name.ends_with("_ptsz") { PER_THREAD } else { argument(0) };
                self.api.stream_handle(context, stream).map(|handle| Event::StreamDone(self.stream(context, handle)))
            }
            "cuCtxSynchronize" => Some(Event::ContextDone(context)),
            "cuCtxRecordEvent" | "cuGreenCtxRecordEvent" => Some(Event::RecordedAfterAll(argument(1))),
            "cuCtxWaitEvent" | "cuGreenCtxWaitEvent" => Some(Event::UnknownOrder("waits of a whole context")),
            _ if CallClass::of(name) == CallClass::HostFunction => {
                Some(Event::UnknownOrder("host functions in streams"))
            }
            "cuStreamWaitValue32" | "cuStreamWaitValue64" | "cuStreamBatchMemOp" | "cuWaitExternalSemaphoresAsync" => {
                Some(Event::UnknownOrder("waits for values and external semaphores"))
            }
            _ => None,
        }
    }
}
