//! Renderers on an ideal GPU, for the cases that the example's recordings do not hold.

use gpuwhy_trace::format::*;
use gpuwhy_trace::import::Sink;
use gpuwhy_trace::{Trace, TraceBuilder};

use crate::index::scope::Scope;
use crate::report::{Report, report};
use crate::vulkan::classes::{Class, classify};

const GRAPHICS: u64 = 0;
const TRANSFER: u64 = 1;
const COMPUTE: u64 = 2;
const FRAMES: u64 = 60;
const US: i64 = 1000;

/// Its direction if it is a copy, its microseconds, and its uses. Resource 9 is the host's; `?` marks it unchecked.
type Step<'a> = (Option<Direction>, i64, &'a str);

const UP: Option<Direction> = Some(Direction::HostToDevice);
const LOCAL: Option<Direction> = Some(Direction::DeviceToDevice);

#[derive(Default)]
struct Program {
    rows: BatchBuilder,
    now_ns: i64,
    calls: u32,
    free_ns: [i64; 3],
    /// By submission.
    ends_ns: Vec<i64>,
}

impl Program {
    fn new(families: &str) -> Self {
        let mut program = Program { now_ns: US, ..Program::default() };
        program.rows.property(Some(0), keys::device::QUEUE_FAMILIES, families);
        let kinds = [QueueKind::Graphics, QueueKind::Transfer, QueueKind::Compute];
        program.rows.batch.queues.extend(kinds.into_iter().zip(0..).map(|(kind, stream)| QueueRow {
            device: 0,
            stream,
            kind,
        }));
        let resource = |id| ResourceRow { id, host_visible: id == 9, ..ResourceRow::default() };
        program.rows.batch.resources.extend((1..=9).map(resource));
        program
    }

    fn call(&mut self, name: &str, class: CallClass, until_ns: i64) -> u32 {
        let (start_ns, name) = (self.now_ns + US, self.rows.text(name));
        (self.now_ns, self.calls) = (until_ns.max(start_ns) + 5 * US, self.calls + 1);
        let (duration_ns, correlation, device) = (self.now_ns - start_ns, self.calls, Some(0));
        self.rows.batch.calls.push(CallRow {
            start_ns,
            duration_ns,
            correlation,
            name,
            class,
            device,
            ..CallRow::default()
        });
        correlation
    }

    /// A wait for submission 0 is none. No steps make it a sparse bind of resource 1, which takes 300 µs.
    fn submit(&mut self, stream: u64, steps: &[Step], awaited: u64) -> u64 {
        let correlation = self.call("vkQueueSubmit", CallClass::Launch, 0);
        let number = self.ends_ns.len() as u64 + 1;
        let signal_ns = self.ends_ns.get((awaited as usize).wrapping_sub(1)).map_or(0, |end_ns| end_ns + 20 * US);
        let mut start_ns = self.free_ns[stream as usize].max(self.now_ns).max(signal_ns) + 2 * US;
        let (kind, uses) = if steps.is_empty() { (SubmissionKind::SparseBind, "p1:0-8") } else { Default::default() };
        let uses = self.rows.text(uses);
        self.rows.batch.submissions.push(SubmissionRow { number, correlation, device: 0, stream, kind, uses });
        let wait = DependencyRow { waiting_submission: number, awaited_submission: awaited, ..Default::default() };
        self.rows.batch.dependencies.push(wait);
        for (&(direction, micros, uses), position) in steps.iter().zip(0..) {
            let (kind, bytes) = direction.map_or((WorkKind::Kernel, None), |_| (WorkKind::Copy, Some(32 << 20)));
            let detail = self.rows.detail(Detail {
                kind,
                bytes,
                direction: direction.unwrap_or_default(),
                ..Default::default()
            });
            let (duration_ns, unchecked, uses) =
                (micros * US, uses.ends_with('?'), self.rows.text(uses.trim_end_matches('?')));
            self.rows.batch.work.push(WorkRow {
                start_ns,
                duration_ns,
                stream,
                correlation,
                detail,
                ..Default::default()
            });
            self.rows.batch.commands.push(CommandRow {
                submission: number,
                position,
                start_ns,
                detail,
                uses,
                unchecked,
            });
            start_ns += duration_ns;
        }
        self.free_ns[stream as usize] = start_ns + if steps.is_empty() { 300 * US } else { 0 };
        self.ends_ns.push(self.free_ns[stream as usize]);
        number
    }

    fn wait(&mut self, awaited_submission: u64) {
        let Some(&end_ns) = self.ends_ns.get((awaited_submission as usize).wrapping_sub(1)) else { return };
        let waiting_call = self.call("vkWaitForFences", CallClass::EventSync, end_ns);
        self.rows.batch.dependencies.push(DependencyRow { waiting_call, awaited_submission, ..Default::default() });
    }

    fn trace(mut self) -> Trace {
        let mut builder = TraceBuilder::default();
        builder.add(1, self.rows.take());
        builder.finish()
    }

    fn report(self) -> Report {
        report(&Scope::whole(&self.trace()))
    }
}

/// `frame` gets the last submission of the frame before it, and returns its own. Two frames are in flight.
fn render(families: &str, mut frame: impl FnMut(&mut Program, u64) -> u64) -> Report {
    let (mut program, mut before) = (Program::new(families), [0, 0]);
    for _ in 0..FRAMES {
        let start_ns = program.now_ns;
        program.wait(before[1]);
        before = [frame(&mut program, before[0]), before[0]];
        let (name, duration_ns) = (program.rows.text("frame"), program.now_ns - start_ns);
        program.rows.batch.spans.push(SpanRow {
            start_ns,
            duration_ns,
            kind: SpanKind::Range,
            name,
            ..Default::default()
        });
    }
    program.report()
}

const ALL: &str = "graphics+sparse,transfer+sparse,compute";

/// Each rule, with the frame time in tenths of a millisecond that it predicts.
fn found(report: &Report) -> Vec<(&str, i64)> {
    let frames = report.diagnosis.steps.as_ref().unwrap().count as f64;
    let findings = report.diagnosis.findings.iter().filter(|found| found.rule != "host_work");
    findings.map(|found| (found.rule, (found.predicted_ns as f64 / frames / 1e5).round() as i64)).collect()
}

#[test]
fn an_upload_moves_to_the_queue_that_the_gpu_has_unless_the_gpu_made_its_source() {
    let inline = |families, shader| {
        render(families, |program, _| program.submit(GRAPHICS, &[(UP, 600, "R9:0-8 W1:0-8"), (None, 1000, shader)], 0))
    };
    let report = inline("graphics,compute", "r1:0-8");
    assert_eq!(found(&report), [("upload_on_graphics_queue", 10)]);
    assert!(report.diagnosis.findings[0].remedy.contains("has no transfer queue"));
    assert_eq!(found(&inline("graphics", "r1:0-8")), []);
    assert_eq!(found(&inline(ALL, "r1:0-8 s9:0-8")), []);
}

#[test]
fn a_prefetched_upload_that_is_longer_than_the_frame_sets_the_frame_time() {
    let report = render(ALL, |program, last| {
        let upload = program.submit(TRANSFER, &[(UP, 1500, "R9:0-8 W1:0-8")], last);
        program.submit(GRAPHICS, &[(None, 1000, "r1:0-8")], upload)
    });
    assert_eq!(found(&report), [("transfer_needed_at_once", 15)]);
}

#[test]
fn an_upload_that_is_a_frame_ahead_and_sometimes_slow_is_not_needed_at_once() {
    let (mut frame, mut readers) = (0, [0, 0]);
    let report = render(ALL, |program, _| {
        let (buffer, micros) = (frame % 2, if frame % 3 == 0 { 1500 } else { 600 });
        let [written, read] = [["R9:0-8 W1:0-8", "r1:0-8"], ["R9:0-8 W2:0-8", "r2:0-8"]][buffer];
        let upload = program.submit(TRANSFER, &[(UP, micros, written)], readers[buffer]);
        (frame, readers[buffer]) = (frame + 1, program.submit(GRAPHICS, &[(None, 1000, read)], upload));
        readers[buffer]
    });
    assert_eq!(found(&report), []);
}

#[test]
fn a_semaphore_is_needless_only_where_all_that_is_used_is_known() {
    let unrelated = |shader| {
        render(ALL, |program, last| {
            let upload = program.submit(TRANSFER, &[(UP, 600, "R9:0-8 W1:0-8")], last);
            program.submit(GRAPHICS, &[(None, 1000, shader)], upload)
        })
    };
    assert_eq!(found(&unrelated("r1:8-16 s2:0-8")), [("needless_wait", 10)]);
    let bindless = unrelated("s2:0-8?");
    assert!(found(&bindless).iter().all(|(rule, _)| *rule != "needless_wait"));
    assert!(bindless.summary.warnings.iter().any(|warning| warning.message.ends_with("aliased memory: 60")));
}

#[test]
fn the_host_may_drain_a_queue_to_read_a_result() {
    let drained = |shader| {
        render(ALL, |program, last| {
            program.wait(last);
            program.now_ns += 500 * US;
            program.submit(GRAPHICS, &[(None, 1000, shader)], 0)
        })
    };
    assert_eq!(found(&drained("r9:0-8 s1:0-8")), [("needless_wait", 10)]);
    assert_eq!(found(&drained("s9:0-8")), []);
}

#[test]
fn a_wait_on_the_host_that_orders_two_queues_becomes_a_semaphore() {
    let report = render(ALL, |program, last| {
        program.wait(last);
        let upload = program.submit(TRANSFER, &[(UP, 600, "R9:0-8 W1:0-8")], 0);
        program.wait(upload);
        program.now_ns += 400 * US;
        program.submit(GRAPHICS, &[(None, 1000, "r1:0-8")], 0)
    });
    assert_eq!((found(&report), report.errors.len()), (vec![("needless_wait", 16)], 0));
}

#[test]
fn a_local_copy_is_left_alone_where_it_is_hidden() {
    let copied = |target: &'static str| {
        render(ALL, |program, last| {
            let copy = program.submit(TRANSFER, &[(LOCAL, 800, target)], last);
            program.submit(GRAPHICS, &[(None, 1000, "r1:0-8")], if target == "W1:0-8" { copy } else { 0 })
        })
    };
    assert_eq!(found(&copied("W1:0-8")), [("local_copy_on_transfer_queue", 12)]);
    let hidden = copied("W2:0-8");
    assert_eq!((found(&hidden), hidden.copy_classes[0].class), (vec![], Class::FullyParallel));
}

#[test]
fn a_sparse_bind_is_judged_by_its_queue_and_its_lead() {
    let bound = |families, queue, is_ahead: bool| {
        let mut earlier = 0;
        render(families, |program, last| {
            let bind = program.submit(queue, &[], last);
            let earlier = std::mem::replace(&mut earlier, bind);
            program.submit(GRAPHICS, &[(None, 1000, "r1:0-8")], if is_ahead { earlier } else { bind })
        })
    };
    assert_eq!(found(&bound(ALL, GRAPHICS, true)), [("sparse_bind_on_busy_queue", 10)]);
    assert_eq!(found(&bound("graphics+sparse,transfer", GRAPHICS, true)), []);
    assert_eq!(found(&bound(ALL, TRANSFER, false)), [("sparse_bind_too_late", 10)]);
    assert_eq!(found(&bound(ALL, TRANSFER, true)), []);
}

#[test]
fn a_copy_that_costs_the_shaders_more_than_it_would_in_line_is_negative() {
    let class = |disturbed_micros| {
        let mut program = Program::new(ALL);
        for _ in 0..3 {
            let alone = program.submit(GRAPHICS, &[(None, 1000, ""), (LOCAL, 300, "")], 0);
            program.wait(alone);
        }
        program.submit(GRAPHICS, &[(None, disturbed_micros, "")], 0);
        program.submit(COMPUTE, &[(LOCAL, 900, "")], 0);
        let rows = classify(&program.trace());
        rows.iter().map(|copy| (copy.class, copy.slowdown_ns.unwrap() / (10 * US))).next_back().unwrap()
    };
    assert_eq!([class(1205), class(1505)], [(Class::PartlyParallel, 20), (Class::Negative, 50)]);
}

/// How many races there are when `between` runs between an upload and the shader that reads it, and gives its wait.
fn races(between: impl FnOnce(&mut Program, u64) -> u64) -> usize {
    let mut program = Program::new(ALL);
    let upload = program.submit(TRANSFER, &[(UP, 10, "R9:0-8 W1:0-8")], 0);
    program.now_ns += 1000 * US;
    let awaited = between(&mut program, upload);
    program.submit(GRAPHICS, &[(None, 10, "r1:0-8")], awaited);
    program.report().errors.len()
}

#[test]
fn only_a_chain_of_waits_orders_two_queues_and_time_does_not() {
    assert_eq!(races(|_, _| 0), 1);
    assert_eq!(races(|program, _| program.submit(COMPUTE, &[(None, 10, "")], 0)), 1);
    assert_eq!(races(|program, upload| program.submit(COMPUTE, &[(None, 10, "")], upload)), 0);
    assert_eq!(races(|program, _| program.submit(TRANSFER, &[(UP, 10, "")], 0)), 0);
    let earlier_on_its_queue = |program: &mut Program, upload| {
        program.submit(GRAPHICS, &[(None, 10, "")], upload);
        0
    };
    assert_eq!(races(earlier_on_its_queue), 0);
}

#[test]
fn a_wait_may_be_submitted_before_its_signal() {
    let mut program = Program::new(ALL);
    program.submit(GRAPHICS, &[(None, 10, "r1:0-8")], 2);
    program.submit(TRANSFER, &[(UP, 10, "W1:0-8")], 0);
    let report = program.report();
    assert!(report.errors.is_empty() && report.diagnosis.replay.unwrap().limits[0].contains("signal made after"));
}

#[test]
fn no_race_is_claimed_where_a_wait_may_have_gone_unrecorded() {
    let paused = |program: &mut Program, _| {
        let phases = [(500 * US, Phase::Paused), (600 * US, Phase::Recording)];
        program.rows.batch.phases.extend(phases.map(|(time_ns, phase)| PhaseRow { time_ns, phase }));
        0
    };
    let lost = |program: &mut Program, _| {
        program.rows.note(keys::note::RECORDS_LOST, 1, "lost");
        0
    };
    let shared = |program: &mut Program, _| {
        program.rows.property(None, keys::SHARES_SYNC, "yes");
        0
    };
    assert_eq!([races(paused), races(lost), races(shared)], [0; 3]);
}

#[test]
fn a_slow_first_submission_is_not_taken_for_the_loading_of_a_cuda_module() {
    let report = render(ALL, |program, before| {
        let number = program.submit(GRAPHICS, &[(None, 1000, "r1:0-8")], 0);
        if before == FRAMES / 2 {
            program.rows.property(None, keys::PRODUCER, keys::GPUWHY);
            let (name, kind) = (program.rows.text("new pass"), WorkKind::Kernel);
            let (detail, delay_ns) = (program.rows.detail(Detail { kind, name, ..Default::default() }), 50_000 * US);
            let Batch { calls, work, commands, .. } = &mut program.rows.batch;
            let (work, command) = (work.last_mut().unwrap(), commands.last_mut().unwrap());
            (work.detail, command.detail) = (detail, detail);
            let times_ns = [&mut work.start_ns, &mut command.start_ns, &mut calls.last_mut().unwrap().duration_ns];
            let ends_ns = [&mut program.now_ns, &mut program.free_ns[0], program.ends_ns.last_mut().unwrap()];
            times_ns.into_iter().chain(ends_ns).for_each(|time_ns| *time_ns += delay_ns);
        }
        number
    });
    assert_eq!(report.diagnosis.slow_steps.iter().map(|slow| slow.count).sum::<usize>(), 1);
    assert!(report.diagnosis.findings.iter().all(|found| found.rule != "compilation"));
}
