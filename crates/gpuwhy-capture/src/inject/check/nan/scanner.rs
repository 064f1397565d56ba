//! Launches `device/scan.cu` in the program's own stream, so that a graph's capture takes it along.

use std::collections::hash_map::Entry;
use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use super::{Operation, Role};
use crate::dynamic_library;
use crate::inject::check::model::layout::{CHUNKS_IN_BLOCK, Scan, TALLIES, VIEWS, View};
use crate::inject::check::model::tensor::Tensor;
use crate::inject::check::{Checker, Result, State, calls};
use crate::nvidia::driver::{self, fetch};

const PTX: &str = include_str!("../../../../device/scan.ptx");
const THREADS: u32 = 256;
/// Enough to fill a large GPU. More would only queue for the tally.
const MOST_BLOCKS: u64 = 1024;
const OUTPUTS: usize = 16;
const INPUTS: usize = VIEWS - OUTPUTS;

dynamic_library! {
    Launcher {
        fn get_context = "cuCtxGetCurrent"(*mut usize);
        fn set_context = "cuCtxSetCurrent"(usize);
        fn load_module = "cuModuleLoadData"(*mut usize, *const c_char);
        fn get_function = "cuModuleGetFunction"(*mut usize, usize, *const c_char);
        fn is_capturing = "cuStreamIsCapturing"(usize, *mut u32);
        fn launch = "cuLaunchKernel"(usize, u32, u32, u32, u32, u32, u32, u32, usize, *const *const c_void, usize);
    }
}

static DRIVER: LazyLock<Result<Launcher>> = LazyLock::new(|| Launcher::load(driver::LIBRARY.as_ref()));

/// The kernel in one context.
pub struct Scanner {
    function: usize,
    /// The next for scans that run once, and for those of graphs, which keep theirs.
    tallies: [usize; 2],
}

fn load(driver: &Launcher) -> Option<Scanner> {
    let text = CString::new(PTX).ok()?;
    // SAFETY: each takes a C string, and writes one handle.
    unsafe {
        let module = fetch(|out| (driver.load_module)(out, text.as_ptr()))?;
        let function = fetch(|out| (driver.get_function)(out, module, c"scan_outputs".as_ptr()))?;
        Some(Scanner { function, tallies: [0; 2] })
    }
}

impl Checker {
    /// The context that holds a tensor, or 0 for a pool's. `None` unless the driver has told of its memory.
    fn context_of(state: &State, tensor: &Tensor) -> Option<usize> {
        let (span, all) = (tensor.span(), &state.allocations);
        let (mut at, context) = (span.start, all.at_or_below(span.start)?.about.context);
        // An expandable segment is mapped piece by piece.
        while at < span.end {
            at = all.at_or_below(at).filter(|piece| at < piece.end && piece.about.context == context)?.end;
        }
        Some(context)
    }

    /// `stream` is one of the first tensor's GPU.
    pub(super) fn scan(&self, state: &mut State, mut operation: Operation, stream: usize) -> Result {
        let (driver, device) = (DRIVER.as_ref()?, operation.scanned[0].device);
        let Some(context) = Self::context_of(state, &operation.scanned[0]) else { return Ok(()) };
        let view_of = |tensor: &Tensor| {
            tensor.view().filter(|_| tensor.device == device && Self::context_of(state, tensor) == Some(context))
        };
        let mut outputs = Vec::new();
        operation.scanned.retain(|tensor| view_of(tensor).map(|view| outputs.push(view)).is_some());
        let overlaps = |a: &Tensor, b: &Tensor| a.span().start < b.span().end && b.span().start < a.span().end;
        let mut inputs = Vec::new();
        for at in 0..operation.inputs.len().min(4 * INPUTS) {
            let input = &operation.inputs[at];
            let is_whole = || inputs.len() < INPUTS && !operation.scanned.iter().any(|output| overlaps(input, output));
            if let Some(view) = is_whole().then(|| view_of(input)).flatten() {
                operation.inputs.swap(at, inputs.len());
                inputs.push(view);
            }
        }
        operation.searched = inputs.len();
        let context = if context == 0 { calls::context() } else { context };
        if outputs.is_empty() || context == 0 {
            return Ok(());
        }
        // SAFETY: these take handles, and write one value. The thread's own context is current again afterwards.
        unsafe {
            let own = fetch(|out| (driver.get_context)(out)).unwrap_or(0);
            let switch = |to| (own != context).then(|| (driver.set_context)(to));
            switch(context);
            let result = match fetch(|out| (driver.is_capturing)(stream, out)) {
                Some(status @ (0 | 1)) => {
                    operation.is_in_graph = status == 1;
                    self.launch_scans(state, operation, [&outputs, &inputs], context, stream)
                }
                // The program has broken its capture, and will hear of it.
                _ => Ok(()),
            };
            switch(own);
            result
        }
    }

    fn launch_scans(
        &self,
        state: &mut State,
        operation: Operation,
        [outputs, inputs]: [&[View]; 2],
        context: usize,
        stream: usize,
    ) -> Result {
        let driver = DRIVER.as_ref()?;
        if !state.nans.scanners.contains_key(&context) {
            // Setting up would break a capture. PyTorch runs operators before it begins one.
            if operation.is_in_graph {
                return Ok(());
            }
            if let Entry::Vacant(place) = state.contexts.entry(context) {
                let handle = self.api.stream_handle(context, stream).unwrap_or(0);
                place.insert(self.new_context(context, handle)?);
            }
            state.nans.scanners.insert(context, load(driver).ok_or("the driver could not load nancheck's kernel")?);
        }
        let Some(scanner) = state.nans.scanners.get_mut(&context) else { return Ok(()) };
        let (number, half) = (state.nans.operations_made, usize::from(operation.is_in_graph));
        let inputs = if operation.role == Role::Writes { inputs } else { &[] };
        for (first_output, outputs) in (0..).step_by(OUTPUTS).zip(outputs.chunks(OUTPUTS)) {
            let next = &mut scanner.tallies[half];
            *next = if *next + outputs.len() + OUTPUTS > TALLIES / 2 { 0 } else { *next };
            let mut scan = Scan {
                context: state.contexts[&context].address,
                operation: number,
                first_tally: (half * TALLIES / 2 + *next) as u32,
                first_output,
                outputs: outputs.len() as u32,
                inputs: inputs.len() as u32,
                views: [View::default(); VIEWS],
            };
            *next += outputs.len();
            scan.views.iter_mut().zip(outputs.iter().chain(inputs)).for_each(|(to, view)| *to = *view);
            let chunks = outputs.iter().map(View::chunks).max().unwrap_or(1);
            let (blocks, arguments) = (chunks.div_ceil(CHUNKS_IN_BLOCK).min(MOST_BLOCKS), [(&raw const scan).cast()]);
            // SAFETY: the kernel's one parameter is that struct, and it reads only memory that is allocated.
            let code = unsafe {
                (driver.launch)(
                    scanner.function,
                    blocks as u32,
                    scan.outputs,
                    1,
                    THREADS,
                    1,
                    1,
                    0,
                    stream,
                    arguments.as_ptr(),
                    0,
                )
            };
            // A fault of the program's own is told by its next call.
            if code != 0 && crate::nvidia::faults::fault_of(code).is_none() {
                return Err(format!("nancheck's kernel could not be launched (error {code})"));
            }
        }
        state.nans.operations.insert(number, operation);
        state.nans.operations_made += 1;
        Ok(())
    }
}
