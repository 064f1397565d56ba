//! Walks the engine's registry: every table shows in every front end, with the same rows.

use std::collections::BTreeSet;
use std::fs::File;

use gpuwhy_engine::column::{Column, Type};
use gpuwhy_engine::relation::SqlTable;
use gpuwhy_engine::tables::{TABLES, Table};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::{Value, json};
use xtask::job::{Fault, Job};

use crate::sandbox::{Sandbox, text};
use crate::view::Viewer;

fn stdout(sandbox: &Sandbox, arguments: &str) -> String {
    let output = sandbox.gpuwhy(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
    text(&output.stdout).to_owned()
}

/// A value of the JSON output as SQL holds it. It panics if the value is not of the declared type.
fn stored(column: &Column, value: &Value) -> Value {
    match (column.unit.stored_as(), value) {
        (_, Value::Null) => Value::Null,
        (Type::Boolean, Value::Bool(yes)) => i64::from(*yes).into(),
        (Type::Integer, _) if value.is_i64() => value.clone(),
        (Type::Real, _) if value.is_f64() => value.clone(),
        (Type::Text, Value::String(_)) => value.clone(),
        (Type::Json, Value::Array(_) | Value::Object(_)) => value.clone(),
        _ => panic!("{value} in {column:?}"),
    }
}

fn parsed(column: &Column, value: &Value) -> Value {
    let text = value.as_str().filter(|_| column.unit.stored_as() == Type::Json);
    text.map_or(value.clone(), |text| text.parse().unwrap())
}

fn parquet_rows(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    let file = SerializedFileReader::new(File::open(sandbox.path(&format!("tables/{name}.parquet"))).unwrap()).unwrap();
    let value = |field: &Field| match field {
        Field::Null => Value::Null,
        Field::Bool(yes) => i64::from(*yes).into(),
        Field::Long(number) => json!(number),
        // As JSON's parser reads it, which may differ in the last bit.
        Field::Double(number) => json!(number).to_string().parse().unwrap(),
        Field::Str(text) => json!(text),
        other => panic!("{other:?}"),
    };
    let rows = file.get_row_iter(None).unwrap().map(Result::unwrap);
    rows.map(|row| row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()).collect()
}

/// Returns whether the table has any row.
fn check(sandbox: &Sandbox, viewer: &Viewer, table: &'static Table) -> bool {
    let (stats, name) = (format!("stats {} run.json", table.words()), SqlTable::Computed(table).name());
    let (columns, sql) = ((table.columns)(), format!("SELECT*FROM[{name}]"));
    let answer = sandbox.json(&format!("sql run.json {sql} --with-notes"));
    let rows = answer["rows"].as_array().unwrap();

    let json = sandbox.json(&format!("{stats} --with-notes"));
    assert_eq!(json["notes"], answer["notes"], "{name}");
    // The JSON of `summary` and `memory` is a document, and has no `rows`.
    if let Some(from_json) = json["rows"].as_array() {
        let as_stored = |row: &Value| Value::from_iter(columns.iter().map(|it| (it.name, stored(it, &row[it.name]))));
        let parsed = |row: &Value| Value::from_iter(columns.iter().map(|it| (it.name, parsed(it, &row[it.name]))));
        assert_eq!(Vec::from_iter(from_json.iter().map(as_stored)), Vec::from_iter(rows.iter().map(parsed)), "{name}");
    }

    let csv = stdout(sandbox, &format!("{stats} --format csv"));
    let header = Vec::from_iter(columns.iter().map(|column| column.name)).join(",");
    assert_eq!((csv.lines().next(), csv.lines().count()), (Some(&*header), rows.len() + 1), "{name}");

    if !table.repeats_events {
        assert_eq!(&parquet_rows(sandbox, &name), rows, "{name}");
    }

    let ask = |question| viewer.ask(question).1.parse::<Value>().unwrap();
    let (shown, screen) = (ask(json!({"ask": "table", "name": table.name, "by": table.by})), stdout(sandbox, &stats));
    let first_row = shown["rows"][0].as_array().into_iter().flatten().map(|cell| cell["text"].as_str().unwrap());
    assert!(table.name == "summary" || first_row.clone().all(|cell| screen.contains(cell)), "{shown}\n{screen}");
    assert_eq!(first_row.count() > 0, !rows.is_empty(), "{name}");
    let queried = ask(json!({"ask": "sql", "query": format!("SELECT count(*) FROM {name}")}));
    assert_eq!(
        (&queried["rows"][0][0]["integer"], &queried["notes"]),
        (&json!(rows.len().to_string()), &answer["notes"])
    );
    !rows.is_empty()
}

/// Returns the tables that had rows.
fn walk(make: impl FnOnce(&Sandbox)) -> BTreeSet<String> {
    let sandbox = Sandbox::new();
    make(&sandbox);
    stdout(&sandbox, "export run.json --format parquet --output tables");
    let viewer = Viewer::start(&sandbox, "", &[]);
    let listed = &viewer.ask(json!({"ask": "outline"})).1.parse::<Value>().unwrap()["tables"];
    assert_eq!(listed.as_array().unwrap().len(), TABLES.len());
    TABLES.iter().filter(|table| check(&sandbox, &viewer, table)).map(|table| table.words()).collect()
}

fn example(name: &str) -> impl FnOnce(&Sandbox) {
    let path = crate::examples::path_of(name);
    |sandbox| std::os::unix::fs::symlink(path, sandbox.path("run.json")).unwrap()
}

#[track_caller]
fn assert_filled(filled: BTreeSet<String>, expected: &[&str]) {
    assert!(expected.iter().all(|name| filled.contains(*name)), "{filled:?}");
}

#[test]
fn on_a_program_with_stalls() {
    assert_filled(walk(example("stalls")), &["findings", "idle", "transfers", "engines", "memory", "api --by source"]);
}

#[test]
fn on_profiled_kernels() {
    assert_filled(walk(example("kernels")), &["counters", "source"]);
}

#[test]
fn on_vulkan() {
    assert_filled(walk(example("vulkan")), &["copy-classes"]);
}

#[test]
fn on_a_job_whose_clocks_differ() {
    let job = Job { ranks: 4, fault: Some((2, Fault::SlowKernels)), ..Job::default() };
    let filled = walk(|sandbox| drop(job.write(&sandbox.path("run.json")).unwrap()));
    assert_filled(filled, &["ranks", "overlap", "collectives", "collective-trace", "steps"]);
}
