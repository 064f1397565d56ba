//! Kernels of our own recordings that have the start of an earlier kernel.

use gpuwhy_trace::format::*;
use gpuwhy_trace::{TimeCut, Trace, open};

use crate::scratch::Scratch;

const SECOND: i64 = 1_000_000_000;
const FIRST_NS: i64 = 100 * SECOND;

/// A launch each second, whose kernel starts 5 µs later and takes 800 ns unless `change` says otherwise. The launches
/// are written a frame before the kernels, or a frame after them.
fn recording(launches_come_first: bool, change: impl Fn(&mut WorkRow, &mut BatchBuilder)) -> Vec<u8> {
    let [mut facts, mut calls, mut work] = [(); 3].map(|()| BatchBuilder::default());
    facts.property(None, keys::PRODUCER, keys::GPUWHY);
    facts.batch.phases.push(PhaseRow { time_ns: FIRST_NS, phase: Phase::Recording });
    facts.batch.phases.push(PhaseRow { time_ns: FIRST_NS + 11 * SECOND, phase: Phase::Ended });
    for correlation in 1..=10 {
        let (start_ns, name) = (FIRST_NS + i64::from(correlation) * SECOND, calls.text("cudaLaunchKernel"));
        let launch = CallRow { start_ns, duration_ns: 4000, correlation, name, ..CallRow::default() };
        calls.batch.calls.push(CallRow { class: CallClass::Launch, ..launch });
        let (detail, start_ns) = (kernel(&mut work, "k"), start_ns + 5000);
        let mut row = WorkRow { start_ns, duration_ns: 800, correlation, detail, ..WorkRow::default() };
        if correlation == 8 {
            change(&mut row, &mut work);
        }
        work.batch.work.push(row);
    }
    let mut writer = FrameWriter::new(1);
    let frames = if launches_come_first { [facts, calls, work] } else { [facts, work, calls] };
    frames.into_iter().flat_map(|mut rows| writer.encode(&rows.take())).collect()
}

fn kernel(rows: &mut BatchBuilder, name: &str) -> DetailRef {
    let name = rows.text(name);
    rows.detail(Detail { kind: WorkKind::Kernel, name, ..Detail::default() })
}

fn make_stale(row: &mut WorkRow, _: &mut BatchBuilder) {
    row.start_ns -= 6 * SECOND;
    row.duration_ns += 6 * SECOND;
}

fn read(bytes: Vec<u8>, cut: TimeCut) -> Trace {
    let scratch = Scratch::new();
    open(&[scratch.write("a.gpuwhy", bytes).path("a.gpuwhy")], cut).unwrap()
}

fn times(trace: &Trace) -> Vec<(i64, i64)> {
    trace.work.iter().map(|work| (work.start_ns, work.duration_ns)).collect()
}

fn repairs(trace: &Trace) -> Vec<(&str, u64)> {
    trace.diagnostics.iter().map(|note| (note.kind.as_str(), note.count)).collect()
}

#[test]
fn it_keeps_its_end_and_gets_its_usual_duration() {
    for launches_come_first in [true, false] {
        let trace = read(recording(launches_come_first, make_stale), TimeCut::default());
        assert_eq!(times(&trace), times(&read(recording(true, |_, _| ()), TimeCut::default())));
        assert_eq!(repairs(&trace), [("stale_starts", 1)]);
    }
}

#[test]
fn it_is_no_part_of_a_cut_that_lacks_its_launch() {
    let cut = TimeCut { from_ns: Some(3 * SECOND), to_ns: Some(5 * SECOND) };
    assert_eq!(times(&read(recording(true, make_stale), cut)), times(&read(recording(true, |_, _| ()), cut)));
}

#[test]
fn with_no_other_launch_to_go_by_it_has_no_times() {
    let lone = |row: &mut WorkRow, rows: &mut BatchBuilder| {
        make_stale(row, rows);
        row.detail = kernel(rows, "once");
    };
    let trace = read(recording(true, lone), TimeCut::default());
    assert_eq!((trace.work.len(), trace.untimed.len(), repairs(&trace)), (9, 1, vec![]));
}

#[test]
fn one_whose_end_is_stale_too_is_left_out() {
    let trace = read(recording(true, |row, _| row.start_ns -= 6 * SECOND + 9000), TimeCut::default());
    assert_eq!((trace.work.len(), repairs(&trace)), (9, vec![("stray_records", 1)]));
}

#[test]
fn a_kernel_that_is_really_long_keeps_its_times() {
    for launches_come_first in [true, false] {
        let trace = read(recording(launches_come_first, |row, _| row.duration_ns = SECOND / 2), TimeCut::default());
        assert_eq!((times(&trace)[7], repairs(&trace)), ((8 * SECOND + 5000, SECOND / 2), vec![]));
    }
}
