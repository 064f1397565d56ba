//! nancheck: finds the work that first made a NaN or an infinity.
//!
//! Patching every store would slow a model tenfold, and miss those of bulk copies. So PyTorch's own kernels run as they
//! are, and a kernel of ours scans each operator's outputs ([`operators`], [`scanner`]). Only other kernels, such as
//! Triton's or the program's, are patched ([`kernels`]). Both write to one log in the GPU's order, graphs included, and
//! the host reads it whenever it likes ([`log`]). Nothing waits.

mod kernels;
mod log;
pub mod operators;
mod scanner;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use self::kernels::Types;
use super::errors::{During, Location};
use super::model::origins::{Origins, Work};
use super::model::tensor::Tensor;
use crate::inject::recorder::stacks::Stack;

/// Where in the program some work was launched.
#[derive(Clone, Copy, Default)]
struct Moment {
    work: Work,
    during: During,
    /// For a backward pass, the Python stack of the forward one; else 0.
    forward_stack: u32,
    is_in_optimizer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Writes,
    /// It writes numbers that the host has given it.
    Uploads,
    Reads,
    Downloads,
    ChecksScale,
    UpdatesScale,
}

/// A scan of an operator's tensors.
struct Operation {
    role: Role,
    moment: Moment,
    kernel: &'static str,
    stack: Stack,
    scanned: Vec<Tensor>,
    /// The scan searches the first few for a NaN's cause. The others are too many, or have been overwritten.
    inputs: Vec<Tensor>,
    searched: usize,
    is_in_graph: bool,
    sightings: u64,
}

/// A place, with what was found there.
#[derive(Clone)]
struct Found {
    location: Location,
    tensor: String,
    /// Such as `3 of its elements, first at [0, 7]`.
    extent: String,
    is_from_host: bool,
}

#[derive(Default)]
pub struct Nans {
    origins: Origins<Found>,
    /// Those whose sightings are yet to come, or may come again.
    operations: FxHashMap<u64, Operation>,
    operations_made: u64,
    /// The latest launches of patched kernels, by the versions of their tables.
    launches: VecDeque<(u32, Moment)>,
    /// The launch and the buffer of the last store that was logged.
    latest_store: (u64, u64),
    /// By the kernel's handle.
    signatures: FxHashMap<usize, kernels::Signature>,
    scanners: FxHashMap<usize, scanner::Scanner>,
}

impl Nans {
    pub fn forget_context(&mut self, context: usize) {
        self.scanners.remove(&context);
    }
}
