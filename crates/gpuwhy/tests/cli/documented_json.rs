//! Pins the JSON of every documented command that reads a trace, on the example recordings and a simulated job.
//!
//! A snapshot holds every key, but only the first rows of a list; the rest shows in their count and their sums.
//! After an intended change, run these with `INSTA_UPDATE=always` and read the diff.

use serde_json::{Map, Value, json};
use xtask::job::{Fault, Job};

use crate::sandbox::Sandbox;

const ROWS_SHOWN: usize = 2;
const LETTERS_SHOWN: usize = 240;

/// The last digits of a float may differ between maths libraries.
fn rounded(number: f64) -> Value {
    json!(format!("{number:.6e}").parse::<f64>().unwrap())
}

fn sums(rows: &[Value]) -> Map<String, Value> {
    let mut sums = Map::new();
    for (key, value) in rows.iter().filter_map(Value::as_object).flatten() {
        let sum = sums.get(key).and_then(Value::as_f64).unwrap_or(0.0);
        sums.extend(value.as_f64().map(|number| (key.clone(), json!(sum + number))));
    }
    sums
}

fn abridged(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => rounded(number.as_f64().unwrap()),
        Value::String(text) if text.chars().count() > LETTERS_SHOWN => {
            text.chars().take(LETTERS_SHOWN).chain(['…']).collect::<String>().into()
        }
        Value::Array(rows) if rows.len() > ROWS_SHOWN + 1 => {
            let rest = json!({"(rows)": rows.len(), "(sums)": sums(rows)});
            rows[..ROWS_SHOWN].iter().chain([&rest]).map(abridged).collect()
        }
        Value::Array(rows) => rows.iter().map(abridged).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), abridged(value))).collect(),
        _ => value.clone(),
    }
}

/// A line for each key of the answer, and for each row of a table.
fn lines(path: &str, value: &Value) -> String {
    match value {
        Value::Object(fields) if path.is_empty() => fields.iter().map(|(key, value)| lines(key, value)).collect(),
        Value::Array(rows) if rows.iter().any(Value::is_object) => {
            rows.iter().map(|row| format!("{path}[]: {row}\n")).collect()
        }
        _ => format!("{path}: {value}\n"),
    }
}

/// `commands` has one on each line.
fn pin(name: &str, commands: &str) {
    let sandbox = Sandbox::new();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/recordings");
    std::os::unix::fs::symlink(examples, sandbox.path("examples")).unwrap();
    let older = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/older");
    std::os::unix::fs::symlink(older, sandbox.path("older")).unwrap();
    if name == "job" {
        Job { ranks: 4, fault: Some((2, Fault::SlowKernels)), ..Job::default() }
            .write(&sandbox.path("4-gpus"))
            .unwrap();
        Job { ranks: 2, ..Job::default() }.write(&sandbox.path("2-gpus")).unwrap();
    }
    let answer = |command: &str| format!("$ {}\n{}", command.trim(), lines("", &abridged(&sandbox.json(command))));
    insta::assert_snapshot!(name, Vec::from_iter(commands.lines().map(answer)).join("\n"));
}

#[test]
fn training() {
    pin(
        "training",
        "report older/gpt2-training.gpuwhy
        whatif older/gpt2-training.gpuwhy --speedup SoftMax=2 --remove range:optimizer
        stats summary older/gpt2-training.gpuwhy
        stats kernels older/gpt2-training.gpuwhy
        stats kernels older/gpt2-training.gpuwhy --range backward --by family
        stats kernels older/gpt2-training.gpuwhy --by library
        stats kernels older/gpt2-training.gpuwhy --by source
        stats api older/gpt2-training.gpuwhy --by source
        stats ranges older/gpt2-training.gpuwhy
        stats launches older/gpt2-training.gpuwhy
        stats steps older/gpt2-training.gpuwhy
        stats critical-path older/gpt2-training.gpuwhy
        stats memory older/gpt2-training.gpuwhy
        stats gpu-metrics older/gpt2-training.gpuwhy
        stats gpu-metrics older/gpt2-training.gpuwhy --by kernel
        stats gpu-metrics older/gpt2-training.gpuwhy --by range",
    );
}

#[test]
fn stalls() {
    pin(
        "stalls",
        "report older/stalls.gpuwhy --range pageable_copy/slow
        stats copies older/stalls.gpuwhy
        stats api older/stalls.gpuwhy
        stats idle older/stalls.gpuwhy --range slow_loader/slow
        stats transfers older/stalls.gpuwhy
        stats transfers older/stalls.gpuwhy --interval 500ms
        stats engines older/stalls.gpuwhy
        stats trace older/stalls.gpuwhy --range serial_copy/slow
        stats api-trace older/stalls.gpuwhy --range serial_copy/slow
        stats range-trace older/stalls.gpuwhy
        sql older/stalls.gpuwhy SELECT*FROM[kernels]",
    );
}

#[test]
fn kernels() {
    pin(
        "kernels",
        "report older/kernels.gpuwhy
        stats counters older/kernels.gpuwhy
        stats source older/kernels.gpuwhy
        stats source older/kernels.gpuwhy --sass
        roofline older/kernels.gpuwhy
        report examples/bugs-oob-write.gpuwhy
        occupancy --arch sm_90 --threads 256 --registers 86 --shared 32768
        explain ampere_sgemm_64x64_tn
        explain pageable_copy",
    );
}

#[test]
fn vulkan() {
    pin("vulkan", "report examples/vulkan.gpuwhy\nstats copy-classes examples/vulkan.gpuwhy");
}

#[test]
fn comparison() {
    pin(
        "comparison",
        "diff examples/compare/pageable-slow.gpuwhy examples/compare/pageable-fixed.gpuwhy
        diff examples/compare/healthy-1.gpuwhy examples/compare/healthy-2.gpuwhy --fail-above 3%",
    );
}

#[test]
fn job() {
    pin(
        "job",
        "report 4-gpus
        stats overlap 4-gpus
        stats ranks 4-gpus
        stats collectives 4-gpus
        stats collective-trace 4-gpus
        scaling 2-gpus 4-gpus",
    );
}
