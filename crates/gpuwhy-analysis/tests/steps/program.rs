//! Writes a program as its calls, with their stacks and their work.

use gpuwhy_trace::format::*;
use gpuwhy_trace::import::Sink;
use gpuwhy_trace::{Trace, TraceBuilder};
use rustc_hash::FxHashMap;

use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::report::{Diagnosis, report};
use gpuwhy_analysis::steps::StepKind::{self};

pub const GEMM: &str = "ampere_sgemm_128x64_nn";
pub const OTHER_GEMM: &str = "ampere_sgemm_32x32_sliced1x4_tn";
pub const ADAM: &str = "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<at::native::(anonymous namespace)::\
    FusedOptimizerTensorListMetadata<4>, at::native::FusedAdamMathFunctor<float, 4>>()";
pub const LOSS: &str = "nll_loss_forward_reduce";
pub const MAIN: u64 = 1;
pub const AUTOGRAD: u64 = 2;
pub const KERNEL_NS: i64 = 20_000;

/// A launch takes 5 µs, and a kernel 20 µs on the one stream.
#[derive(Default)]
pub struct Program {
    pub rows: BatchBuilder,
    pub host_ns: i64,
    pub gpu_ns: i64,
    pub correlation: u32,
    pub thread: u64,
    has_stacks: bool,
    /// The numbers of the open frames, and of all by their caller and function.
    stack: Vec<u32>,
    frames: FxHashMap<(u32, &'static str), u32>,
}

impl Program {
    pub fn new(has_stacks: bool) -> Self {
        let mut program = Program { thread: MAIN, has_stacks, ..Program::default() };
        program.rows.label(LabelKind::Thread, 0, AUTOGRAD, "pt_autograd_0");
        program.enter("train.py main");
        program
    }

    pub fn enter(&mut self, frame: &'static str) {
        let (parent, id) = (self.stack.last().copied().unwrap_or(0), self.frames.len() as u32 + 1);
        let id = *self.frames.entry((parent, frame)).or_insert_with(|| {
            let (file, function) = frame.split_once(' ').unwrap();
            let (file, function) = (self.rows.text(file), self.rows.text(function));
            let row =
                StackFrameRow { id, parent, kind: FrameKind::Python, function, file, line: id, ..Default::default() };
            self.rows.batch.stack_frames.push(row);
            id
        });
        self.stack.push(id);
    }

    pub fn call(&mut self, name: &str, duration_ns: i64) {
        self.correlation += 1;
        let python_stack =
            if self.has_stacks && self.thread != AUTOGRAD { self.stack[self.stack.len() - 1] } else { 0 };
        let (start_ns, thread, correlation) = (self.host_ns, self.thread, self.correlation);
        let (class, name) = (CallClass::of(name), self.rows.text(name));
        let row =
            CallRow { start_ns, duration_ns, thread, correlation, name, class, python_stack, ..Default::default() };
        self.rows.batch.calls.push(row);
        self.host_ns += duration_ns;
    }

    pub fn work(&mut self, detail: Detail, correlation: u32) {
        let (start_ns, detail) = (self.gpu_ns.max(self.host_ns), self.rows.detail(detail));
        self.rows.batch.work.push(WorkRow {
            start_ns,
            duration_ns: KERNEL_NS,
            correlation,
            detail,
            ..Default::default()
        });
        self.gpu_ns = start_ns + KERNEL_NS;
    }

    pub fn launch_with(&mut self, kernel: &str, blocks: u32) {
        self.call("cudaLaunchKernel", 5000);
        let (name, one) = (self.rows.text(kernel), Some(1));
        let detail = Detail {
            kind: WorkKind::Kernel,
            name,
            grid_x: Some(blocks),
            grid_y: one,
            grid_z: one,
            ..Default::default()
        };
        self.work(detail, self.correlation);
    }

    pub fn launch(&mut self, kernels: &[&str]) {
        kernels.iter().for_each(|kernel| self.launch_with(kernel, 1));
    }

    pub fn sync(&mut self) {
        self.call("cudaDeviceSynchronize", (self.gpu_ns - self.host_ns).max(0) + 2000);
    }

    pub fn copy(&mut self, direction: Direction) {
        self.copy_of(direction, None);
    }

    pub fn copy_of(&mut self, direction: Direction, bytes: Option<u64>) {
        self.call("cudaMemcpyAsync", 5000);
        self.work(Detail { kind: WorkKind::Copy, direction, bytes, ..Default::default() }, self.correlation);
    }

    pub fn download(&mut self) {
        self.copy(Direction::DeviceToHost);
        self.sync();
    }

    pub fn within(&mut self, frames: &[&'static str], body: impl FnOnce(&mut Self)) {
        frames.iter().for_each(|frame| self.enter(frame));
        body(self);
        self.stack.truncate(self.stack.len() - frames.len());
    }

    pub fn range(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let (start_ns, name) = (self.host_ns, self.rows.text(name));
        body(self);
        let (duration_ns, kind) = (self.host_ns - start_ns, SpanKind::Range);
        self.rows.batch.spans.push(SpanRow { start_ns, duration_ns, thread: MAIN, kind, name, ..Default::default() });
    }

    /// Eight layers between an embedding of that many tokens and a head.
    pub fn forward(&mut self, gemm: &str, tokens: u32) {
        self.within(&["torch/nn/modules/module.py _call_impl", "model.py forward"], |program| {
            program.launch_with("embedding_lookup", tokens);
            for _ in 0..8 {
                program.within(&["model.py block"], |program| program.launch(&["norm", gemm, "gelu", gemm, "add"]));
            }
            program.launch(&["final_norm", "head"]);
        });
    }

    pub fn forward_and_backward(&mut self, gemm: &str) {
        self.forward(gemm, 64);
        self.launch(&[LOSS]);
        self.thread = AUTOGRAD;
        (0..8).for_each(|_| self.launch(&[gemm, "gelu_backward", gemm, gemm, "norm_backward", "add"]));
        self.thread = MAIN;
    }

    pub fn train(&mut self) {
        self.forward_and_backward(GEMM);
        self.launch(&[ADAM; 3]);
    }

    pub fn finish(mut self) -> Trace {
        let mut builder = TraceBuilder::default();
        builder.add(1, self.rows.take());
        builder.finish()
    }

    pub fn diagnosis(self) -> Diagnosis {
        report(&Scope::whole(&self.finish())).diagnosis
    }

    /// How many steps there are of each kind, with the warm-up.
    pub fn kinds(self) -> Vec<(StepKind, usize)> {
        let mut counts = std::collections::BTreeMap::new();
        gpuwhy_analysis::steps::find_steps(&Scope::whole(&self.finish()))
            .iter()
            .for_each(|step| *counts.entry(step.kind).or_default() += 1);
        counts.into_iter().collect()
    }
}
