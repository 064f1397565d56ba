//! What is said of a program once its steps are known: warm-up, stalls, figures and savings.

use gpuwhy_trace::format::*;

use gpuwhy_analysis::base::cause::Cause;
use gpuwhy_analysis::index::filter::Filter;
use gpuwhy_analysis::index::scope::Scope;
use gpuwhy_analysis::ranks::{Job, Members, tables};
use gpuwhy_analysis::replay::Analysis;
use gpuwhy_analysis::replay::whatif::{Change, Target, what_if};
use gpuwhy_analysis::report::report;
use gpuwhy_analysis::steps::StepKind::*;
use gpuwhy_analysis::steps::select;

use crate::program::*;

/// Thirty marked steps, of which each stalls on the host for that long.
fn stalling(stall_ns: impl Fn(usize) -> i64) -> Program {
    let mut program = Program::new(false);
    for step in 1..=30 {
        program.range("step", |program| {
            program.host_ns += stall_ns(step);
            program.train();
            program.sync();
        });
    }
    program
}

#[test]
fn a_stall_that_recurs_is_never_warm_up() {
    let recurring = stalling(|step| if step % 10 == 1 { 50_000_000 } else { 0 }).diagnosis();
    assert_eq!(recurring.steps.unwrap().warm_up, 0);
    let [slow] = &recurring.slow_steps[..] else { panic!("{:?}", recurring.slow_steps) };
    assert_eq!((slow.cause, &slow.steps[..], slow.cost_ns), (Cause::HostWork, &[1, 11, 21][..], 150_000_000));

    let after_loading =
        stalling(|step| [(1, 900_000_000), (11, 50_000_000)].iter().find(|it| it.0 == step).map_or(0, |it| it.1));
    let after_loading = after_loading.diagnosis();
    assert_eq!((after_loading.steps.unwrap().warm_up, after_loading.slow_steps[0].count), (1, 1));
    assert_eq!(after_loading.startup_ns, after_loading.start_ns);
    assert!(after_loading.startup_ns > Some(900_000_000));
}

#[test]
fn a_first_step_that_loads_code_is_warm_up_unless_later_stalls_do_so_too() {
    let warm_up = |later_call: &str| {
        let mut program = Program::new(false);
        for step in 1..=30 {
            program.range("step", |program| {
                (step % 10 == 1)
                    .then(|| program.call(if step == 1 { "cuModuleLoadData" } else { later_call }, 50_000_000));
                program.train();
                program.sync();
            });
        }
        program.diagnosis().steps.unwrap().warm_up
    };
    assert_eq!(["cudaFreeHost", "cuModuleLoadData"].map(warm_up), [1, 0]);
}

#[test]
fn one_long_gap_is_not_averaged_with_short_ones() {
    let found = stalling(|step| if step == 20 { 200_000_000 } else { 2_000_000 }).diagnosis().findings;
    let of_host = found.iter().filter(|finding| finding.rule == "host_work");
    assert_eq!(Vec::from_iter(of_host.map(|it| (it.count, it.saving_ns))), [(1, 200_000_000), (29, 58_000_000)]);
}

#[test]
fn hundreds_of_short_gaps_are_launch_overhead() {
    let mut program = Program::new(false);
    for _ in 0..5 {
        program.range("step", |program| {
            for _ in 0..200 {
                program.host_ns += 300_000;
                program.launch(&["add"]);
            }
        });
    }
    assert_eq!(Vec::from_iter(program.diagnosis().findings.iter().map(|finding| finding.rule)), ["launch_bound"]);
}

#[test]
fn work_from_before_the_trace_belongs_to_no_step() {
    for is_recorded in [true, false] {
        let mut program = Program::new(false);
        program.correlation = 1000;
        (0..if is_recorded { 500 } else { 0 })
            .for_each(|id| program.work(Detail { kind: WorkKind::Kernel, ..Default::default() }, id + 1));
        program.gpu_ns = 500 * KERNEL_NS;
        program.range("ProfilerStep#7", |program| program.launch(&[GEMM; 10]));
        let found = program.diagnosis();
        assert_eq!((found.elapsed_ns, found.steps.unwrap().mean_ns), (10 * KERNEL_NS, 10 * KERNEL_NS));
        assert_eq!(found.breakdown[0].time_percent, 100.0);
    }
}

#[test]
fn a_servers_steps_have_figures_by_kind_and_batch() {
    let mut program = Program::new(false);
    for step in 0..21 {
        let (name, kernels) = match step {
            10 => ("execute_context_2(600)_generation_0(0)", 500),
            _ => ("execute_context_0(0)_generation_8(8)", 50),
        };
        program.range(name, |program| program.launch(&vec![GEMM; kernels]));
    }
    let found = program.diagnosis();
    let kinds = found.steps.unwrap().kinds;
    let brief = kinds.iter().map(|it| (it.kind, it.batch, it.count, it.p90_ns, it.tokens_per_s.map(f64::round)));
    let expected = [(Decode, Some(8), 20, 1_000_000, Some(7998.0)), (Prefill, Some(2), 1, 10_000_000, Some(60_000.0))];
    assert_eq!((Vec::from_iter(brief), found.slow_steps.len()), (expected.to_vec(), 0));
    assert!(found.findings.iter().all(|finding| !finding.remedy.contains("torch")));
}

#[test]
fn one_step_can_be_selected_with_the_gap_before_it() {
    let mut program = Program::new(true);
    for step in 1..=20 {
        program.host_ns += if step == 12 { 30_000_000 } else { 0 };
        program.train();
        program.sync();
    }
    let trace = program.finish();
    let [usual, slow] =
        [11, 12].map(|step| report(&select(&trace, Filter { step: Some(step), ..Filter::default() }).unwrap()));
    assert_eq!((usual.summary.kernels.count, slow.summary.kernels.count), (95, 95));
    assert_eq!(slow.diagnosis.elapsed_ns - usual.diagnosis.elapsed_ns, 30_000_000);
    let refusal = select(&trace, Filter { step: Some(21), ..Filter::default() }).err().unwrap();
    assert!(refusal.to_string().contains("1 to 20"), "{refusal}");
}

#[test]
fn the_tracers_cost_on_an_h100_is_not_taken_from_another_vendors_trace() {
    let diagnosis = |launch: &str| {
        let mut program = Program::new(false);
        for _ in 0..200 {
            program.call(launch, 30_000);
            program.work(Detail { kind: WorkKind::Kernel, ..Default::default() }, program.correlation);
        }
        program.diagnosis()
    };
    let [nvidia, amd] = ["cudaLaunchKernel", "hipLaunchKernel"].map(diagnosis);
    assert!(nvidia.baseline_ns < nvidia.elapsed_ns && nvidia.findings[0].remedy.contains("cudaStreamBeginCapture"));
    assert_eq!((amd.baseline_ns, amd.tracer_cost.unwrap().is_known), (amd.elapsed_ns, false));
    assert!(amd.findings[0].remedy.contains("hipStreamBeginCapture"), "{}", amd.findings[0].remedy);
}

#[test]
fn a_kernel_that_starts_early_and_waits_inside_itself_gains_from_a_faster_producer() {
    let mut program = Program::new(false);
    for _ in 0..10 {
        program.launch(&["producer", "consumer"]);
        let [.., producer, consumer] = &mut program.rows.batch.work[..] else { unreachable!() };
        producer.duration_ns = 1_000_000;
        (consumer.start_ns, consumer.duration_ns) = (producer.start_ns + 100_000, 1_000_000);
        program.gpu_ns = consumer.start_ns + consumer.duration_ns;
        program.sync();
    }
    let trace = program.finish();
    let scope = Scope::whole(&trace);
    let analysis = Analysis::new(&scope);
    let result = what_if(
        analysis.as_ref(),
        analysis.as_ref().and_then(Analysis::steps),
        &[Change { target: Target::Pattern("producer".into()), speedup: Some(2.0) }],
        &[],
    )
    .unwrap();
    assert!((result.saving_ns / result.steps.unwrap().count as i64 - 500_000).abs() < 2000, "{}", result.saving_ns);
}

/// Ten steps of a kernel of 10 ms. After the fifth comes a call that returns that long after the GPU has finished.
fn with_a_slow_call(name: &str, after_gpu_ns: i64) -> Program {
    let mut program = Program::new(false);
    program.rows.property(None, keys::PRODUCER, keys::GPUWHY);
    for step in 1..=10 {
        program.range("step", |program| {
            program.launch(&["slow"]);
            let slow = program.rows.batch.work.last_mut().unwrap();
            slow.duration_ns = 10_000_000;
            program.gpu_ns = slow.start_ns + slow.duration_ns;
            if step == 5 {
                program.call(name, program.gpu_ns - program.host_ns + after_gpu_ns);
                let first = Detail { kind: WorkKind::Kernel, name: program.rows.text("new"), ..Default::default() };
                (name == "cudaLaunchKernel").then(|| program.work(first, program.correlation));
            }
        });
    }
    program
}

#[test]
fn loading_a_module_waits_for_the_gpu_and_so_gains_from_faster_kernels() {
    let saved_ms = |name, after_gpu_ns| {
        let trace = with_a_slow_call(name, after_gpu_ns).finish();
        let scope = Scope::whole(&trace);
        let analysis = Analysis::new(&scope);
        let change = Change { target: Target::Pattern("slow".into()), speedup: Some(2.0) };
        let result = what_if(analysis.as_ref(), analysis.as_ref().and_then(Analysis::steps), &[change], &[]);
        (result.unwrap().saving_ns as f64 / 1e6).round()
    };
    assert_eq!([saved_ms("cudaLaunchKernel", 300_000), saved_ms("cuModuleLoadData", 30_000)], [50.0; 2]);
    // This one is busy on the host all that time.
    assert_eq!(saved_ms("cuLibraryLoadData", 5_000_000), 25.0);
}

#[test]
fn steps_that_are_still_queued_when_recording_pauses_keep_their_length() {
    let mut program = Program::new(true);
    for _ in 0..2 {
        program.rows.batch.phases.push(PhaseRow { time_ns: program.host_ns, phase: Phase::Recording });
        for _ in 0..10 {
            program.range("step", |program| program.launch(&[GEMM; 50]));
        }
        program.rows.batch.phases.push(PhaseRow { time_ns: program.host_ns, phase: Phase::Paused });
        program.host_ns += 1_000_000_000;
    }
    let (trace, step_ns) = (program.finish(), 50 * KERNEL_NS);
    let found = report(&Scope::whole(&trace)).diagnosis;
    let steps = found.steps.unwrap();
    assert_eq!((steps.count, steps.median_ns, steps.mean_ns / 1000), (20, step_ns, step_ns / 1000));
    assert_eq!(found.elapsed_ns / step_ns, 20);
    let mut members = Members::default();
    members.add(&Scope::whole(&trace));
    let times = tables::ranks(&Job::new(members))[0].times;
    assert_eq!((times.compute_ns, times.elapsed_ns / step_ns), (20 * step_ns, 20));
}
