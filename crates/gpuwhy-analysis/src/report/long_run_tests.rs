//! Runs with more launches than one graph holds, which in these tests' build is 5,000.

use gpuwhy_trace::format::*;
use gpuwhy_trace::import::Sink;
use gpuwhy_trace::{Trace, TraceBuilder};

use super::report;
use crate::index::scope::Scope;
use crate::replay::Cause;
use crate::replay::long_run::LongRun;
use crate::replay::whatif::{Change, Target, what_if};

const STEP_NS: i64 = 1_000_000;

/// A step is a pause of the host's, and 100 kernels of 10 µs. It waits for those only if `waits`.
fn run(pauses_ns: impl Iterator<Item = i64>, waits: bool) -> Trace {
    let mut rows = BatchBuilder::default();
    let [kernel, name, launch, sync] = ["k", "step", "launch", "sync"].map(|name| rows.text(name));
    let detail = rows.detail(Detail { kind: WorkKind::Kernel, name: kernel, ..Default::default() });
    let (mut host_ns, mut gpu_ns, mut correlation) = (10_000, 0, 0);
    for pause_ns in pauses_ns {
        let start_ns = host_ns;
        host_ns += pause_ns;
        for _ in 0..100 {
            (correlation, gpu_ns) = (correlation + 1, gpu_ns.max(host_ns));
            let call = CallRow { start_ns: host_ns, duration_ns: 2000, correlation, ..Default::default() };
            rows.batch.calls.push(CallRow { name: launch, class: CallClass::Launch, ..call });
            let work = WorkRow { start_ns: gpu_ns, duration_ns: 10_000, correlation, detail, ..Default::default() };
            rows.batch.work.push(work);
            (host_ns, gpu_ns) = (host_ns + 2000, gpu_ns + 10_000);
        }
        if waits {
            correlation += 1;
            let call = CallRow { start_ns: host_ns, duration_ns: gpu_ns - host_ns, correlation, ..Default::default() };
            rows.batch.calls.push(CallRow { name: sync, class: CallClass::DeviceSync, ..call });
            host_ns = gpu_ns;
        }
        let (duration_ns, kind) = (host_ns - start_ns, SpanKind::Range);
        rows.batch.spans.push(SpanRow { start_ns, duration_ns, kind, name, ..Default::default() });
    }
    let mut builder = TraceBuilder::default();
    builder.add(1, rows.take());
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
    assert!(run.samples().count() * 2 < run.each().count());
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
