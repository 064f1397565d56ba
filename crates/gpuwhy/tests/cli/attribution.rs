//! Counter samples and gauges joined with kernels, on made-up recordings whose true levels are known.

use gpuwhy_capture::format::metrics::{self, Metric};
use gpuwhy_capture::format::*;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, column};

const SAMPLE_NS: i64 = 100_000;

#[derive(Default)]
struct Run {
    rows: BatchBuilder,
    /// The start and end of each kernel, and its levels of DRAM, tensor and SM activity.
    truth: Vec<(i64, i64, [f64; 3])>,
}

impl Run {
    fn kernel(&mut self, name: &str, stream: u64, (start_ns, duration_ns): (i64, i64), levels: [f64; 3]) {
        let name = self.rows.text(name);
        let detail = self.rows.detail(Detail { kind: WorkKind::Kernel, name, ..Detail::default() });
        self.rows.batch.work.push(WorkRow { start_ns, duration_ns, stream, detail, ..WorkRow::default() });
        self.truth.push((start_ns, start_ns + duration_ns, levels));
    }

    fn reading(&mut self, metric: Metric, (time_ns, duration_ns): (i64, i64), value: f64) {
        let (metric, unit) = (self.rows.text(metric.name), self.rows.text(metric.unit));
        self.rows.batch.samples.push(SampleRow {
            time_ns,
            duration_ns,
            device: Some(0),
            metric,
            unit,
            value,
            ..SampleRow::default()
        });
    }

    fn save(mut self) -> Sandbox {
        let end_ns = self.truth.iter().map(|kernel| kernel.1).max().unwrap();
        for from_ns in (0..end_ns).step_by(SAMPLE_NS as usize) {
            let share = |&(start, end, _): &(i64, i64, _)| {
                (end.min(from_ns + SAMPLE_NS) - start.max(from_ns)).max(0) as f64 / SAMPLE_NS as f64
            };
            let [dram, tensor, sm] =
                [0, 1, 2].map(|which| self.truth.iter().map(|kernel| share(kernel) * kernel.2[which]).sum());
            let levels = [
                (metrics::DRAM, dram),
                (metrics::TENSOR_ACTIVE, tensor),
                (metrics::SM_ACTIVE, sm),
                (metrics::ISSUE, 0.0),
            ];
            levels.into_iter().for_each(|(metric, value)| self.reading(metric, (from_ns, SAMPLE_NS), value));
        }
        let sandbox = Sandbox::new();
        std::fs::write(sandbox.path("out.gpuwhy"), FrameWriter::new(1).encode(&self.rows.take())).unwrap();
        sandbox
    }
}

fn findings(sandbox: &Sandbox) -> Value {
    let report = sandbox.json("report out.gpuwhy");
    report["findings"].as_array().unwrap().iter().map(|found| json!([found["rule"], found["saving_ns"]])).collect()
}

#[test]
fn kernels_far_shorter_than_a_sample_get_their_own_levels() {
    let mut run = Run::default();
    for start_ns in (0..200).map(|round| round * 167_000) {
        run.kernel("multiply", 1, (start_ns, 70_000), [10.0, 80.0, 100.0]);
        run.kernel("stream", 1, (start_ns + 70_000, 30_000), [90.0, 0.0, 100.0]);
        run.kernel("narrow", 1, (start_ns + 100_000, 20_000), [0.0, 0.0, 6.0]);
    }
    run.kernel("once", 1, (200 * 167_000, 1_000), [50.0, 0.0, 100.0]);
    let rows = run.save().stats("gpu-metrics --by kernel");
    assert_eq!(column(&rows, "dram_percent"), json!([10.0, 90.0, 0.0, null]));
    assert_eq!(column(&rows, "sm_percent"), json!([100.0, 100.0, 6.0, null]));
    assert_eq!(column(&rows, "bound"), json!(["compute", "memory", "latency", null]));
}

#[test]
fn kernels_that_always_run_together_and_work_of_others_are_owned_up_to() {
    let mut run = Run::default();
    for start_ns in (0..20).map(|round| round * 1_000_000) {
        run.kernel("left", 1, (start_ns, 400_000), [70.0, 0.0, 50.0]);
        run.kernel("right", 2, (start_ns, 400_000), [10.0, 0.0, 50.0]);
        run.truth.push((start_ns + 500_000, start_ns + 900_000, [0.0, 0.0, 100.0]));
    }
    let sandbox = run.save();
    let rows = sandbox.stats("gpu-metrics --by kernel");
    assert_eq!(
        (column(&rows, "dram_percent"), column(&rows, "overlapped_percent")),
        (json!([null, null]), json!([100.0, 100.0]))
    );
    let warnings = sandbox.json("report out.gpuwhy")["summary"]["warnings"].to_string();
    assert!(warnings.contains("another process used the GPU") && warnings.contains("ran beside others"), "{warnings}");
}

#[test]
fn a_long_kernel_on_few_sms_is_a_finding_unless_others_fill_them() {
    let saved = |is_alone: bool| {
        let mut run = Run::default();
        run.kernel("narrow", 1, (0, 10_000_000), [0.0, 0.0, 25.0]);
        (!is_alone).then(|| run.kernel("beside", 2, (0, 10_000_000), [0.0, 0.0, 20.0]));
        findings(&run.save())
    };
    assert_eq!((saved(true), saved(false)), (json!([["idle_sms", 7_500_000]]), json!([])));
}

#[test]
fn a_lowered_clock_is_a_finding_only_where_the_gpu_says_that_it_throttled() {
    let saved = |throttled: f64| {
        let mut run = Run::default();
        for (time_ns, clock, throttled) in [(0, 2000.0, 0.0), (10_000_000, 1500.0, throttled)] {
            run.kernel("busy", 1, (time_ns, 10_000_000), [0.0, 0.0, 100.0]);
            run.reading(metrics::SM_CLOCK, (time_ns, 0), clock);
            run.reading(metrics::THROTTLED_BY_HEAT, (time_ns, 0), throttled);
        }
        findings(&run.save())
    };
    assert_eq!((saved(100.0), saved(0.0)), (json!([["throttling", 2_500_000]]), json!([])));
}

#[test]
fn a_power_limit_is_a_finding_only_where_it_can_be_raised() {
    let saved = |most_watts: &str| {
        let mut run = Run::default();
        run.rows.property(Some(0), keys::device::POWER_LIMIT_WATTS, "500");
        run.rows.property(Some(0), keys::device::MOST_POWER_WATTS, most_watts);
        for (time_ns, clock) in [(0, 2000.0), (10_000_000, 1500.0)] {
            run.kernel("busy", 1, (time_ns, 10_000_000), [0.0, 0.0, 100.0]);
            run.reading(metrics::SM_CLOCK, (time_ns, 0), clock);
            run.reading(metrics::THROTTLED_BY_POWER, (time_ns, 0), 100.0);
        }
        findings(&run.save())
    };
    assert_eq!(["700", "500", ""].map(saved), [json!([["throttling", 2_500_000]]), json!([]), json!([])]);
}

#[test]
fn a_comparison_says_which_level_moved() {
    let [before, after] = [(500_000, 80.0), (1_000_000, 40.0)].map(|(duration_ns, tensor)| {
        let mut run = Run::default();
        (0..20).for_each(|round| run.kernel("multiply", 1, (round * duration_ns, duration_ns), [10.0, tensor, 100.0]));
        run.save()
    });
    std::fs::copy(before.path("out.gpuwhy"), after.path("before.gpuwhy")).unwrap();
    let why = &after.json("diff before.gpuwhy out.gpuwhy")["kernels"][0]["why"];
    assert!(
        why.as_str().is_some_and(|why| why.starts_with("each 500 µs → 1.00 ms") && why.ends_with("tensor 80% → 40%")),
        "{why}"
    );
}
