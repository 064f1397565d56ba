//! Operators, modules and the savings that come from shapes, on real traces of `workloads/field` from an H100.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_has, column};

pub fn ask(command: &str, file: &str) -> Value {
    let sandbox = Sandbox::new();
    let path = format!("{}/../../workloads/field/{file}", env!("CARGO_MANIFEST_DIR"));
    std::os::unix::fs::symlink(path, sandbox.path("trace")).unwrap();
    sandbox.json(&format!("{command} trace"))
}

fn row<'a>(rows: &'a Value, key: &str, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row[key] == name).unwrap_or_else(|| panic!("no {name} in {rows}"))
}

fn sum(rows: &Value, key: &str) -> f64 {
    rows.as_array().unwrap().iter().filter_map(|row| row[key].as_f64()).sum()
}

/// What the job's fix really saved, in milliseconds a step.
fn assert_saves(report: &Value, rule: &str, real_ms: f64) {
    let leading = json!(report["findings"].as_array().unwrap().iter().take(2).collect::<Vec<_>>());
    let saving_ms =
        row(&leading, "rule", rule)["saving_ns"].as_f64().unwrap() / 1e6 / report["steps"]["count"].as_f64().unwrap();
    assert!((saving_ms / real_ms - 1.0).abs() <= 0.2, "{rule}: {saving_ms} ms");
}

#[test]
fn flops_are_those_that_pytorch_counts() {
    let counted =
        [("attention", 6_339_371_728_896_f64), ("vit_fp32", 3_387_746_746_368.0), ("resnet_nchw", 3_110_281_936_896.0)];
    for (job, flops) in counted {
        let file = format!("shapes/{job}.shapes.json.gz");
        assert_eq!(ask("report", &file)["model"]["flops_per_step"], flops, "{job}");
        let with_the_rest = sum(&ask("stats operators", &file), "flops") / 2.0;
        assert!((flops..flops * 1.02).contains(&with_the_rest), "{job}: {with_the_rest}");
    }
}

#[test]
fn the_backward_pass_belongs_to_the_module_of_its_forward_operator() {
    const FILE: &str = "shapes/attention.shapes.json.gz";
    let modules = ask("stats modules", FILE);
    assert_has(row(&modules, "module", "GPT2Attention"), json!({"instances": 12}));
    assert_eq!(row(&modules, "module", "unknown")["backward_ns"], 0);
    // The head multiplies 8,192 tokens by a 768 × 8,192 matrix: once forward and twice backward, in each of two steps.
    assert_eq!(
        row(&modules, "module", "Linear")["flops"].as_f64().unwrap() as u64 >> 20,
        (6 * 2 * 8192 * 768 * 8192) >> 20
    );
    assert_eq!(sum(&modules, "self_ns"), sum(&ask("stats operators", FILE), "total_ns"));

    let mlp = row(&modules, "module", "GPT2MLP");
    assert_eq!(sum(&ask("stats operators --range GPT2MLP", FILE), "total_ns"), mlp["total_ns"].as_f64().unwrap());
    let paths = ask("stats modules --by path", FILE);
    assert_eq!(row(&paths, "module", "GPT2LMHeadModel_0/GPT2Model_0/GPT2Block_3/GPT2MLP_3")["instances"], 1);
    let sources = ask("stats kernels --by source --range aten::_softmax", FILE);
    assert_eq!(column(&sources, "source"), json!(["modeling_gpt2.py (eager_attention_forward)"]));
    assert_eq!(sum(&sources, "count"), 3.0 * 24.0, "one kernel forward and two backward");
}

#[test]
fn savings_are_near_the_real_ones_with_shapes_and_without() {
    let fixes = [
        ("attention", "unfused_attention", 80.2),
        ("resnet_nchw", "layout_conversion", 25.2),
        ("vit_fp32", "no_tensor_cores", 57.6),
        ("optimizer", "per_tensor_loop", 15.4),
    ];
    for (job, rule, real_ms) in fixes {
        assert_saves(&ask("report", &format!("recordings/{job}.gpuwhy")), rule, real_ms);
    }
    for (job, rule, real_ms) in &fixes[..2] {
        assert_saves(&ask("report", &format!("shapes/{job}.shapes.json.gz")), rule, *real_ms);
    }
}

#[test]
fn a_roofline_needs_no_counters() {
    let roofline = ask("roofline", "shapes/vit_fp32.shapes.json.gz");
    assert_eq!(
        (&roofline["flops_per_s"]["tensor_bf16"], &roofline["bytes_per_s"]["dram"]),
        (&json!(989.4e12), &json!(3.35e12))
    );
    let product = row(&roofline["points"], "kernel", "aten::mm 6304×768, 768×3072");
    let (flops, elements) = (2.0 * 6304.0 * 768.0 * 3072.0, 6304.0 * 768.0 + 768.0 * 3072.0 + 6304.0 * 3072.0);
    assert_eq!(product["dram_intensity"], flops / (2.0 * elements));
}

/// A torch.profiler trace with one event every 100 µs.
#[derive(Default)]
struct Kineto(Vec<Value>);

impl Kineto {
    fn now(&self) -> usize {
        1000 + 100 * self.0.len()
    }

    fn call(&mut self, name: &str) -> usize {
        let (ts, correlation) = (self.now(), self.0.len() + 1);
        let args = json!({"correlation": correlation});
        self.0.push(json!({"ph": "X", "cat": "cuda_runtime", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": 5, "args": args}));
        correlation
    }

    fn kernel(&mut self, name: &str, correlation: usize) {
        let (ts, args) = (self.now(), json!({"correlation": correlation, "device": 0, "stream": 7}));
        self.0.push(
            json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": 90, "args": args}),
        );
    }

    /// Its launch is captured if it has no kernel.
    fn operator(&mut self, name: &str, dims: Value, data_type: &str, kernel: Option<&str>) {
        let (ts, types) = (self.now() + 50, vec![data_type; dims.as_array().unwrap().len()]);
        let args = json!({"Input Dims": dims, "Input type": types});
        self.0.push(
            json!({"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": 80, "args": args}),
        );
        let correlation = self.call("cudaLaunchKernel");
        kernel.into_iter().for_each(|kernel| self.kernel(kernel, correlation));
    }

    fn inside(&mut self, category: &str, name: &str, body: impl FnOnce(&mut Self)) {
        let (at, ts) = (self.0.len(), self.now());
        self.0.push(json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": ts}));
        body(self);
        self.0[at]["dur"] = json!(self.now() - ts - 20 - at);
    }

    fn ask(&self, gpu: &str, command: &str) -> Value {
        let sandbox = Sandbox::new();
        let device = json!({"id": 0, "name": gpu, "computeMajor": 9, "computeMinor": 0, "numSms": 132});
        let trace = json!({"schemaVersion": 1, "deviceProperties": [device], "traceEvents": self.0});
        std::fs::write(sandbox.path("trace.json"), trace.to_string()).unwrap();
        sandbox.json(&format!("{command} trace.json"))
    }
}

const H100: &str = "NVIDIA H100 80GB HBM3";
const GEMM: &str = "nvjet_sm90_tst_128x128_64x6_4x2_h_bz_NTT";
const HALF: &str = "c10::BFloat16";

#[test]
fn an_unknown_gpu_or_operator_has_no_speed_of_light() {
    let mut trace = Kineto::default();
    trace.operator("aten::mm", json!([[4096, 1024], [1024, 4096]]), HALF, Some(GEMM));
    trace.operator("mine::warp", json!([[4096, 1024]]), HALF, Some("warp"));
    let figures = |gpu| {
        let rows = trace.ask(gpu, "stats operators");
        ["aten::mm", "mine::warp"].map(|name| {
            ["flops", "limiter", "speed_of_light_percent"].map(|key| row(&rows, "operator", name)[key].clone())
        })
    };
    let flops = 2.0 * 4096.0 * 1024.0 * 4096.0;
    assert_eq!(json!(figures(H100)), json!([[flops, "compute", 38.6], [null, null, null]]));
    assert_eq!(json!(figures("NVIDIA Z900")), json!([[flops, null, null], [null, null, null]]));
    assert_has(&trace.ask("NVIDIA Z900", "report")["model"], json!({"flops_per_step": flops, "mfu_percent": null}));
    trace.operator("mine::experts", json!([[4096, 1024]]), HALF, Some(GEMM));
    assert_eq!(trace.ask(H100, "report")["model"], json!(null), "half of the matrix work has no count");
}

#[test]
fn an_unaligned_matrix_has_its_odd_size_named() {
    let mut trace = Kineto::default();
    let kernel = "cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1";
    trace.operator("aten::mm", json!([[256, 768], [768, 30001]]), HALF, Some(kernel));
    let report = trace.ask(H100, "report");
    let message = row(&report["findings"], "rule", "unaligned_matrix")["message"].to_string();
    assert!(message.contains("The odd size is 30001. By its shapes, it would be 2.9 times as fast."), "{message}");
}

#[test]
fn a_softmax_between_products_is_attention_only_if_they_are_batched() {
    let rules = |product: &str, dims: Value| {
        let mut trace = Kineto::default();
        trace.operator(product, dims.clone(), HALF, Some(GEMM));
        trace.operator(
            "aten::_softmax",
            json!([[8, 512, 512]]),
            HALF,
            Some("void softmax_warp_forward<float>(float*)"),
        );
        trace.operator(product, dims, HALF, Some(GEMM));
        column(&trace.ask(H100, "report")["findings"], "rule").to_string()
    };
    assert!(rules("aten::bmm", json!([[8, 512, 64], [8, 64, 512]])).contains("unfused_attention"));
    assert!(!rules("aten::mm", json!([[4096, 64], [64, 512]])).contains("unfused_attention"));
}

#[test]
fn a_graphs_kernels_have_the_operators_of_its_capture_at_each_replay() {
    let mut trace = Kineto::default();
    trace.call("cudaStreamBeginCapture");
    trace.operator("aten::mm", json!([[8, 16], [16, 32]]), HALF, None);
    trace.operator("aten::relu", json!([[8, 32]]), HALF, None);
    trace.call("cudaStreamEndCapture");
    for _ in 0..3 {
        let correlation = trace.call("cudaGraphLaunch");
        [GEMM, "relu"].into_iter().for_each(|kernel| trace.kernel(kernel, correlation));
    }
    let rows = trace.ask(H100, "stats operators");
    assert_has(row(&rows, "operator", "aten::mm"), json!({"count": 3, "flops": 3.0 * 2.0 * 8.0 * 16.0 * 32.0}));
    assert_has(row(&rows, "operator", "aten::relu"), json!({"count": 3, "bytes": 3 * 2 * 2 * 8 * 32}));
}

#[test]
fn two_runs_are_compared_by_operator_and_shape() {
    let sandbox = Sandbox::new();
    for (name, width) in [("before", 50257), ("after", 50304)] {
        let mut trace = Kineto::default();
        trace.operator("aten::mm", json!([[8, 768], [768, width]]), HALF, Some(GEMM));
        std::fs::write(sandbox.path(name), json!({"traceEvents": trace.0}).to_string()).unwrap();
    }
    let shapes = &sandbox.json("diff before after")["shapes"];
    assert_eq!(row(shapes, "name", "aten::mm 8×768, 768×50257 BF16")["after_ns"], 0);
    assert_eq!(row(shapes, "name", "aten::mm 8×768, 768×50304 BF16")["before_ns"], 0);
}

#[test]
fn work_in_a_compiled_region_but_outside_its_graph_is_eager() {
    let elementwise = "void at::native::vectorized_elementwise_kernel<4, at::native::AUnaryFunctor<float>>(int)";
    // Its launches come close together, since host work between two kernels would part a chain.
    let chain = |trace: &mut Kineto| {
        let (from, start) = (trace.0.len(), trace.now() as u64);
        (0..6).for_each(|_| trace.operator("aten::mul", json!([[8]]), HALF, Some(elementwise)));
        for event in trace.0[from..].iter_mut() {
            event["ts"] = json!(start + (event["ts"].as_u64().unwrap() - start) / 3);
            event["dur"] = if event["cat"] == "cpu_op" { json!(26) } else { event["dur"].clone() };
        }
    };
    let graph = |trace: &mut Kineto| {
        trace.inside("user_annotation", "## Call CompiledFxGraph f3 ##", |trace| {
            trace.operator("aten::mm", json!([[8, 8], [8, 8]]), HALF, Some(GEMM));
        })
    };
    let mut trace = Kineto::default();
    let step = json!({"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": 1, "tid": 1, "ts": 0, "dur": 4000});
    trace.0.push(step.clone());
    trace.inside("cpu_op", "Torch-Compiled Region: 0/0", |trace| {
        trace.inside("python_function", "net.py(16): forward", |trace| {
            graph(trace);
            chain(trace);
            trace.inside("cpu_op", "Torch-Compiled Region: 1/0", |trace| {
                trace.inside("python_function", "net.py(18): torch_dynamo_resume_in_forward_at_18", graph);
            });
        });
    });
    let rows = trace.ask(H100, "stats regions");
    let first = json!({"total_ns": 630_000, "eager_ns": 540_000, "eager_operators": "aten::mul", "graph_break": null});
    assert_has(row(&rows, "region", "0/0"), first);
    assert_has(
        row(&rows, "region", "1/0"),
        json!({"eager_ns": 0, "source": "net.py (forward)", "graph_break": "net.py:18"}),
    );
    let report = trace.ask(H100, "report");
    assert_has(&report["compiled"], json!({"regions": 2, "graph_breaks": ["net.py:18"], "eager_percent": 75.0}));
    let remedy = |report: &Value| row(&report["findings"], "rule", "elementwise_chain")["remedy"].to_string();
    assert!(remedy(&report).contains("Remove its graph break"));

    let mut plain = Kineto(vec![step]);
    chain(&mut plain);
    assert!(remedy(&plain.ask(H100, "report")).contains("Wrap that code in torch.compile"));
    assert_eq!(plain.ask(H100, "stats regions"), json!([]));
}

#[test]
fn xlas_ranges_give_operators_modules_and_the_backward_pass() {
    let mut trace = Kineto::default();
    let mut program = |program: &str, instructions: &[&str]| {
        trace.inside("user_annotation", &format!("XlaModule:#{program},program_id=7#"), |trace| {
            for instruction in instructions {
                trace.inside("user_annotation", &format!("Thunk:#{instruction}#"), |trace| {
                    let correlation = trace.call("cuLaunchKernel");
                    trace.kernel("fusion", correlation);
                });
            }
        })
    };
    program(
        "hlo_module=jit_step",
        &[
            "name=jit(step)/jvp(Net)/Block_0/Dense_0/dot_general[dimension_numbers=(a/b, c)],hlo_op=custom-call.1",
            "name=jit(step)/jvp(Net)/while/body/Block_1/Dense_0,hlo_op=loop_add_fusion.5,unique_hlo_op_id=8",
            "name=jit(step)/transpose(jvp(Net))/Block_0/Dense_0/dot_general,hlo_op=custom-call.2",
            "name=params['Dense_0']['kernel'],hlo_op=copy.1",
        ],
    );
    program("prefix=jit(apply)/jit(main)/Net,hlo_module=jit_apply", &["name=Block_0/jit(relu)/max,hlo_op=fusion"]);
    let by = |command: &str, key: &str| {
        let rows = trace.ask(H100, command);
        let cells =
            |row: &Value| (row[key].as_str().unwrap().to_owned(), json!(row["total_ns"].as_i64().unwrap() / 90_000));
        Value::Object(rows.as_array().unwrap().iter().map(cells).collect())
    };
    assert_eq!(by("stats operators", "operator"), json!({"dot_general": 2, "loop_add_fusion": 1, "copy": 1, "max": 1}));
    assert_eq!(by("stats modules", "module"), json!({"Net": 4, "Block": 4, "Dense": 3, "unknown": 1}));
    assert_eq!(by("stats regions", "region"), json!({"jit_step": 4, "jit_apply": 1}));
    let paths = trace.ask(H100, "stats modules --by path");
    assert_has(row(&paths, "module", "Net/Block_0/Dense_0"), json!({"forward_ns": 90_000, "backward_ns": 90_000}));
    assert_has(row(&paths, "module", "Net/Block_1/Dense_0"), json!({"forward_ns": 90_000, "backward_ns": 0}));
}
