//! Runs with more launches than one graph holds, which in these tests' build is 5,000.

use gpuwhy_trace::format::*;
use gpuwhy_trace::import::Sink;
use gpuwhy_trace::{LongBuilder, Opened, Progress, Trace, TraceBuilder};
use serde_json::json;

use super::pieces::{self, Failure};
use super::{Report, report};
use crate::index::pieces::{MOST_HELD_EVENTS, PIECE_EVENTS};
use crate::index::scope::Scope;
use crate::replay::Cause;
use crate::replay::long_run::LongRun;
use crate::replay::whatif::{Change, Target, what_if};

const STEP_NS: i64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Program {
    rows: BatchBuilder,
    host_ns: i64,
    gpu_ns: i64,
    correlation: u32,
}

impl Program {
    fn call(&mut self, name: &str, class: CallClass, duration_ns: i64) {
        self.correlation += 1;
        let (name, start_ns, correlation) = (self.rows.text(name), self.host_ns, self.correlation);
        self.rows.batch.calls.push(CallRow { start_ns, duration_ns, correlation, name, class, ..Default::default() });
        self.host_ns += duration_ns;
    }

    /// Each takes 10 µs.
    fn launch(&mut self, kernel: &str, count: usize) {
        let name = self.rows.text(kernel);
        let detail = self.rows.detail(Detail { kind: WorkKind::Kernel, name, ..Default::default() });
        for _ in 0..count {
            let start_ns = self.gpu_ns.max(self.host_ns);
            self.call("launch", CallClass::Launch, 2000);
            let (duration_ns, correlation) = (10_000, self.correlation);
            self.rows.batch.work.push(WorkRow { start_ns, duration_ns, correlation, detail, ..Default::default() });
            self.gpu_ns = start_ns + duration_ns;
        }
    }

    fn wait(&mut self, name: &str) {
        self.call(name, CallClass::DeviceSync, (self.gpu_ns - self.host_ns).max(1000));
    }

    /// A step is a pause of the host's, and 100 kernels. It waits for those only if `waits`.
    pub(crate) fn marked(pauses_ns: impl Iterator<Item = i64>, waits: bool) -> Self {
        let mut program = Program { host_ns: 10_000, ..Program::default() };
        for pause_ns in pauses_ns {
            let start_ns = program.host_ns;
            program.host_ns += pause_ns;
            program.launch("k", 100);
            if waits {
                program.wait("sync");
            }
            let (duration_ns, kind, name) = (program.host_ns - start_ns, SpanKind::Range, program.rows.text("step"));
            program.rows.batch.spans.push(SpanRow { start_ns, duration_ns, kind, name, ..Default::default() });
        }
        program
    }

    /// Like kernels lie on both sides of a step's end, and its longest pause is among them.
    fn unmarked(&mut self, steps: usize) {
        for _ in 0..steps {
            self.launch("k", 20);
            self.launch("first", 1);
            self.launch("k", 40);
            self.launch("last", 1);
            self.launch("k", 10);
            self.host_ns += STEP_NS;
            self.launch("k", 28);
        }
    }

    pub(crate) fn add_to(mut self, sink: &mut impl Sink) {
        self.rows.property(None, keys::PRODUCER, keys::GPUWHY);
        self.rows.property(Some(0), keys::device::MEMORY_BYTES, "80000000000");
        sink.add(1, self.rows.take());
    }

    /// The report from its pieces, and that on all of it together.
    fn reports(self) -> (Result<Report, Failure>, Report) {
        let mut builder = LongBuilder::new(MOST_HELD_EVENTS);
        self.add_to(&mut builder);
        let Opened::Long(long) = builder.finish().unwrap() else { panic!("it is held whole") };
        (
            pieces::report(&long, 2 * PIECE_EVENTS, &Progress::default()),
            report(&Scope::whole(&long.into_whole().unwrap())),
        )
    }
}

fn run(pauses_ns: impl Iterator<Item = i64>, waits: bool) -> Trace {
    let mut builder = TraceBuilder::default();
    Program::marked(pauses_ns, waits).add_to(&mut builder);
    builder.finish()
}

fn assert_near(found_ns: i64, true_ns: i64) {
    assert!((found_ns - true_ns).abs() <= true_ns / 100, "{found_ns} for {true_ns}");
}

#[test]
fn a_fault_that_begins_late_in_a_long_run_is_found_with_its_whole_cost() {
    let trace = run((0..300).map(|step| if step < 240 { 0 } else { 5 * STEP_NS }), true);
    let scope = Scope::whole(&trace);
    let found = report(&scope).diagnosis;
    assert_eq!((found.steps.unwrap().count, found.findings[0].rule), (300, "host_work"));
    assert_near(found.elapsed_ns, 600 * STEP_NS);
    assert_near(found.findings[0].saving_ns, 300 * STEP_NS);
    assert_near(found.breakdown.iter().map(|share| share.total_ns).sum(), found.elapsed_ns);
    assert!(found.findings[0].evidence[0].start_ns >= 240 * STEP_NS);
    assert_eq!(Vec::from_iter(found.slow_steps.iter().map(|it| (it.cause, it.count))), [(Cause::HostWork, 60)]);
    let run = LongRun::of(&scope).unwrap();
    assert_eq!(run.idle().iter().map(|row| row.total_ns).sum::<i64>(), 600 * STEP_NS);
    assert_near(run.critical_path().iter().map(|row| row.total_ns).sum(), 600 * STEP_NS);
    assert!(replayed(&run) * 2 < run.each().count());
}

fn replayed(run: &LongRun) -> usize {
    run.replay_sample(|_| false, |_| {}).weights().count()
}

#[test]
fn stalls_all_through_a_run_are_sampled_and_keep_their_cost_and_their_causes() {
    let pause_ns = |step: i64| if step % 6 == 5 { 5 * STEP_NS } else { 0 };
    let mut program = Program::marked((0..600).map(pause_ns), true);
    // Late in the run, two stalls are longer, and lie in a kernel.
    for step in [500, 520] {
        let (rows, delay_ns) = (&mut program.rows.batch, 20 * STEP_NS);
        let from_ns = rows.work[step * 100 + 99].start_ns;
        let delay = |start_ns: &mut i64, duration_ns: &mut i64| match *start_ns > from_ns {
            true => *start_ns += delay_ns,
            false => *duration_ns += if *start_ns + *duration_ns > from_ns { delay_ns } else { 0 },
        };
        rows.work.iter_mut().for_each(|row| delay(&mut row.start_ns, &mut row.duration_ns));
        rows.calls.iter_mut().for_each(|row| delay(&mut row.start_ns, &mut row.duration_ns));
        rows.spans.iter_mut().for_each(|row| delay(&mut row.start_ns, &mut row.duration_ns));
    }
    let mut builder = TraceBuilder::default();
    program.add_to(&mut builder);
    let trace = builder.finish();
    let scope = Scope::whole(&trace);
    let (found, run) = (report(&scope).diagnosis, LongRun::of(&scope).unwrap());
    let slow = Vec::from_iter(found.slow_steps.iter().map(|it| (it.cause, it.count)));
    assert_eq!(slow, [(Cause::HostWork, 100), (Cause::Compute, 2)]);
    assert_near(found.elapsed_ns, 1140 * STEP_NS);
    assert_near(found.findings[0].saving_ns, 500 * STEP_NS);
    assert!(replayed(&run) * 4 < run.each().count());
}

#[test]
fn the_stretches_add_up_to_the_run_even_where_the_host_is_far_ahead() {
    for (waits, pause_ns) in [(true, 0), (false, 790_000)] {
        let trace = run((0..300).map(|_| pause_ns), waits);
        let scope = Scope::whole(&trace);
        let (run, change) =
            (LongRun::of(&scope).unwrap(), Change { target: Target::Pattern("k".into()), speedup: Some(0.5) });
        let slower = what_if(run.each(), run.steps(), &[change], &[]).unwrap();
        let steps = slower.steps.unwrap().count as i64;
        assert!(steps >= 295 && slower.changes[0].count as i64 == 100 * steps);
        assert_near(slower.elapsed_ns, steps * STEP_NS);
        assert_near(slower.predicted_ns, 2 * slower.baseline_ns);
    }
}

/// Returns the number of steps, and of those in the warm-up.
fn assert_pieces_agree(program: Program) -> (usize, usize) {
    let (own, whole) = program.reports();
    let own = own.unwrap();
    let exact = |it: &Report| {
        let (steps, findings) = (it.diagnosis.iterations(), it.diagnosis.findings.iter().map(|found| found.rule));
        let slow = it.diagnosis.slow_steps.iter().map(|slow| (slow.cause, slow.count, slow.steps.clone()));
        let kernels = it.top_kernels.iter().map(|row| (row.name.clone(), row.durations.count, row.durations.total_ns));
        json!([
            it.summary,
            steps,
            Vec::from_iter(findings),
            Vec::from_iter(slow),
            Vec::from_iter(kernels),
            it.top_ranges
        ])
    };
    assert_eq!(exact(&own), exact(&whole));
    assert_near(own.diagnosis.elapsed_ns, whole.diagnosis.elapsed_ns);
    for (own, whole) in own.diagnosis.findings.iter().zip(&whole.diagnosis.findings) {
        assert_near(own.saving_ns, whole.saving_ns);
    }
    own.diagnosis.iterations().map(|steps| (steps.count, steps.warm_up)).unwrap()
}

#[test]
fn a_report_from_pieces_is_that_on_the_whole_run() {
    let late_fault = (0..300).map(|step| if step < 240 { 0 } else { 5 * STEP_NS });
    assert_eq!(assert_pieces_agree(Program::marked(late_fault, true)), (300, 0));
    assert_pieces_agree(Program::marked((0..300).map(|_| 790_000), false));
}

#[test]
fn pieces_cut_an_unmarked_loop_at_one_place_and_count_the_steps_that_it_times() {
    let mut program = Program { host_ns: 10_000, ..Program::default() };
    program.unmarked(7);
    program.wait("timer");
    program.unmarked(293);
    program.wait("timer");
    assert_eq!(assert_pieces_agree(program), (293, 7));
}

#[test]
fn pieces_find_the_steps_of_threads_that_run_side_by_side() {
    let mut program = Program { host_ns: 10_000, ..Program::default() };
    // Each thread is a third of a request behind the one before.
    for (turn, thread) in (0..9000 + 20).flat_map(|turn| (0..3).map(move |thread| (turn, thread))) {
        let Some(place) = usize::checked_sub(turn, 10 * thread).filter(|&place| place < 9000) else { continue };
        program.host_ns += if (turn % 3000, thread) == (1500, 0) { 5 * STEP_NS } else { 10_000 };
        program.launch(&format!("layer {}", place % 30), 1);
        program.rows.batch.calls.last_mut().unwrap().thread = thread as _;
    }
    assert_eq!(assert_pieces_agree(program), (899, 1));
}

#[test]
fn what_pieces_cannot_tell_is_left_to_the_whole_run() {
    let reason = |program: Program| program.reports().0.unwrap_err().to_string();
    let steady = || Program::marked((0..300).map(|_| 0), true);

    let mut changes = steady();
    changes.unmarked(300);
    assert!(reason(changes).contains("differ on its steps"));

    let mut leaks = steady();
    let allocation = |(step, span): (u64, &SpanRow)| AllocationRow {
        time_ns: span.start_ns + 1,
        device: Some(0),
        address: (step + 1) << 24,
        bytes: Some(1 << 24),
        memory: MemoryKind::Device,
        ..AllocationRow::default()
    };
    leaks.rows.batch.allocations = (0..).zip(&leaks.rows.batch.spans).map(allocation).collect();
    assert!(reason(leaks).contains("its memory"));

    // A hundred tensors come and go in each step, and from one step on, each keeps one more.
    let with_tensors = |leaks_from: u64| {
        let mut program = steady();
        for (step, span) in (0u64..).zip(program.rows.batch.spans.clone()) {
            program.rows.batch.allocations.extend((0..100).map(|at| AllocationRow {
                thread: Some(0),
                time_ns: span.start_ns + at,
                address: (step * 100 + at as u64 + 1) << 24,
                pool_allocated_bytes: Some((at.min(100 - at) as u64 + step.saturating_sub(leaks_from)) << 24),
                ..allocation((0, &span))
            }));
        }
        program
    };
    assert!(with_tensors(300).reports().0.is_ok());
    for leaks_from in [0, 270] {
        let (of_pieces, whole) = with_tensors(leaks_from).reports();
        assert!(of_pieces.is_err() && whole.summary.warnings[0].message.contains("memory grows"), "{leaks_from}");
    }

    let mut early = steady();
    early.rows.batch.work[15_000..].iter_mut().for_each(|work| work.start_ns -= 300_000);
    assert!(reason(early).contains("need mending"));
}
