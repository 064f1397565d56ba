//! `xtask recording EVENTS FILE` writes a recording shaped like a training run: steps and layers as ranges, launches
//! from two threads, and their kernels on four streams, each frame holding them stream by stream.
//!
//! `xtask lengthen RECORDING FIRST END EVENTS FILE` repeats a real recording's calls from one correlation id to another.
//!
//! `xtask job FOLDER KEY=VALUE…` writes the ranks of a simulated job, and prints what is true of it.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use gpuwhy_capture::format::{
    BatchBuilder, CallClass, CallRow, Detail, FrameWriter, Phase, PhaseRow, SpanKind, SpanRow, WorkKind, WorkRow, keys,
};
use xtask::job::{Fault, Job, Labels, Truth};
use xtask::lengthen::lengthen;

const KERNEL_NAMES: u64 = 200;
const LAUNCHES_PER_LAYER: u64 = 20;
const LAYERS_PER_STEP: u64 = 100;
const START_NS: i64 = 1_800_000_000_000_000_000;

fn main() -> io::Result<ExitCode> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [task, events, path] = &words[..]
        && task == "recording"
        && let Ok(events) = events.parse()
    {
        let (events, kernels) = write_recording(events, BufWriter::new(File::create(path)?))?;
        println!("{{\"events\": {events}, \"kernels\": {kernels}}}");
        return Ok(ExitCode::SUCCESS);
    }
    if let [task, recording, first, end, events, path] = &words[..]
        && task == "lengthen"
        && let (Ok(first), Ok(end), Ok(events)) = (first.parse(), end.parse(), events.parse())
    {
        let added = lengthen(File::open(recording)?, first..end, events, BufWriter::new(File::create(path)?))?;
        println!("{{\"events\": {added}}}");
        return Ok(ExitCode::SUCCESS);
    }
    if let [task, folder, settings @ ..] = &words[..]
        && task == "job"
        && let Some(job) = settings.iter().try_fold(Job::default(), |job, setting| with_setting(job, setting))
    {
        let Truth { offsets_ns, step_ns, events } = job.write(folder.as_ref())?;
        println!("{{\"events\": {events}, \"step_ns\": {step_ns}, \"offsets_ns\": {offsets_ns:?}}}");
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("usage: xtask recording EVENTS FILE");
    eprintln!("       xtask lengthen RECORDING FIRST END EVENTS FILE");
    eprintln!(
        "       xtask job FOLDER [{{ranks|steps|layers|kernels|kernel_ns|stages|seed|slow|loader|hangs|labelled}}=NUMBER]…"
    );
    Ok(ExitCode::from(2))
}

fn with_setting(job: Job, setting: &str) -> Option<Job> {
    let (key, value) = setting.split_once('=')?;
    let value: u32 = value.parse().ok()?;
    Some(match key {
        "ranks" => Job { ranks: value, ..job },
        "steps" => Job { steps: value, ..job },
        "layers" => Job { layers: value, ..job },
        "kernels" => Job { kernels_per_layer: value, ..job },
        "kernel_ns" => Job { kernel_ns: value.into(), ..job },
        "stages" => Job { stages: value, microbatches: 2 * value, ..job },
        "seed" => Job { seed: value.into(), ..job },
        "slow" => Job { fault: Some((value, Fault::SlowKernels)), ..job },
        "loader" => Job { fault: Some((value, Fault::SlowLoader)), ..job },
        "hangs" => Job { fault: Some((value, Fault::HangsOnHost)), ..job },
        "labelled" => Job { labels: if value == 0 { Labels::None } else { Labels::Nccl }, ..job },
        _ => return None,
    })
}

struct Run {
    rows: BatchBuilder,
    random: u64,
    host_ns: i64,
    stream_free_ns: [i64; 4],
    kernels: u64,
    names: Vec<String>,
}

impl Run {
    fn below(&mut self, limit: u64) -> i64 {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((self.random >> 33) % limit) as i64
    }

    fn launch(&mut self, thread: u64) {
        self.kernels += 1;
        let correlation = self.kernels as u32;
        let (start_ns, duration_ns) = (self.host_ns + self.below(6_000), 3_000 + self.below(3_000));
        self.host_ns = start_ns + duration_ns;
        let (name, class) = (self.rows.text("cudaLaunchKernel"), CallClass::Launch);
        let (which, stream) = (self.below(KERNEL_NAMES), self.below(4) as usize);
        let place = CallRow { device: Some(0), stream: Some(stream as u64), ..CallRow::default() };
        self.rows.batch.calls.push(CallRow { start_ns, duration_ns, thread, correlation, name, class, ..place });

        let (name, grid_x) = (self.rows.text(&self.names[which as usize]), Some(1 << (which % 12)));
        let detail = self.rows.detail(Detail { kind: WorkKind::Kernel, name, grid_x, ..Detail::default() });
        let (start_ns, duration_ns) = (self.stream_free_ns[stream].max(self.host_ns) + 900, 2_000 + self.below(40_000));
        self.stream_free_ns[stream] = start_ns + duration_ns;
        let work = WorkRow { start_ns, duration_ns, stream: stream as u64, correlation, detail, ..WorkRow::default() };
        self.rows.batch.work.push(work);
    }

    fn end_range(&mut self, name: &str, thread: u64, start_ns: i64) {
        let (name, duration_ns, kind) = (self.rows.text(name), self.host_ns - start_ns, SpanKind::Range);
        self.rows.batch.spans.push(SpanRow { start_ns, duration_ns, thread, kind, name, ..SpanRow::default() });
    }

    fn take_frame(&mut self, frames: &mut FrameWriter) -> Vec<u8> {
        self.rows.batch.work.sort_by_key(|work| work.stream);
        frames.encode(&self.rows.take())
    }
}

/// Returns how many events it wrote, which is `wanted` rounded up to a whole step, and how many are kernels.
fn write_recording(wanted: u64, mut out: impl Write) -> io::Result<(u64, u64)> {
    let names = (0..KERNEL_NAMES)
        .map(|index| format!("void layer_kernel<{index}, float>(float const*, float*, int)"))
        .collect();
    let mut run =
        Run { rows: BatchBuilder::default(), random: 1, host_ns: START_NS, stream_free_ns: [0; 4], kernels: 0, names };
    let (mut frames, mut events) = (FrameWriter::new(1), 0);
    run.rows.property(None, keys::PRODUCER, keys::GPUWHY);
    run.rows.batch.phases.push(PhaseRow { time_ns: START_NS, phase: Phase::Recording });
    while events < wanted {
        let step_ns = run.host_ns;
        for layer in 0..LAYERS_PER_STEP {
            let (layer_ns, thread) = (run.host_ns, 1 + 2 * layer / LAYERS_PER_STEP);
            (0..LAUNCHES_PER_LAYER).for_each(|_| run.launch(thread));
            run.end_range(&format!("layer {layer}"), thread, layer_ns);
        }
        run.end_range("step", 1, step_ns);
        events += LAYERS_PER_STEP * (2 * LAUNCHES_PER_LAYER + 1) + 1;
        if run.rows.is_full() {
            out.write_all(&run.take_frame(&mut frames))?;
        }
    }
    run.rows.batch.phases.push(PhaseRow { time_ns: run.host_ns, phase: Phase::Ended });
    out.write_all(&run.take_frame(&mut frames))?;
    out.flush().map(|()| (events, run.kernels))
}
