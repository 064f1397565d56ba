//! The answers for the pages about the model: the engine's tables of operators and modules, and the operators' roofline.

use anyhow::Result;
use gpuwhy_analysis::index::operators;
use gpuwhy_analysis::model::modules::Grouping;
use gpuwhy_analysis::model::roofline;
use gpuwhy_analysis::timeline::Source;
use gpuwhy_engine::note::Note;
use gpuwhy_engine::rows::Rows;
use gpuwhy_engine::tables;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

use super::View;
use super::roofline::Chart;

/// The tables come longest first, so a module's callers are never cut off before it is.
const MOST_ROWS: usize = 5000;

#[derive(Serialize, TS)]
pub struct Operators {
    rows: Vec<OperatorRow>,
    rows_left_out: usize,
    notes: Vec<Note>,
    roofline: Chart,
}

#[derive(Serialize, Deserialize, TS)]
struct OperatorRow {
    operator: String,
    family: Option<String>,
    shapes: Option<Vec<Vec<u64>>>,
    dtype: Option<String>,
    count: u64,
    total_ns: i64,
    time_percent: f64,
    flops_per_s: Option<f64>,
    bytes_per_s: Option<f64>,
    limiter: Option<String>,
    speed_of_light_percent: Option<f64>,
}

#[derive(Serialize, TS)]
pub struct Modules {
    by_path: Vec<ModuleRow>,
    by_class: Vec<ModuleRow>,
    rows_left_out: usize,
    notes: Vec<Note>,
}

#[derive(Serialize, Deserialize, TS)]
struct ModuleRow {
    module: String,
    total_ns: i64,
    time_percent: f64,
    forward_ns: i64,
    backward_ns: i64,
    self_ns: i64,
    flops_per_s: Option<f64>,
    speed_of_light_percent: Option<f64>,
}

/// Those that the trace has anything for.
pub fn pages(view: &View) -> impl Iterator<Item = &'static str> {
    let (trace, has_work) = (view.scope.trace, view.timeline.events.count(Source::Work) > 0);
    let has_modules = trace.span_details.iter().any(|detail| operators::module_name(trace, detail).is_some());
    let offered = [("operators", operators::any(trace)), ("modules", has_modules)];
    offered.into_iter().filter_map(move |(page, is_offered)| (is_offered && has_work).then_some(page))
}

/// A table's first rows with the columns that `Row` names, how many more it has, and its notes.
fn read<Row: DeserializeOwned>(mut table: Rows) -> Result<(Vec<Row>, usize, Vec<Note>)> {
    let first = table.take(MOST_ROWS);
    let names = || table.columns.iter().map(|column| column.name.to_owned());
    let rows = first.into_iter().map(|cells| serde_json::from_value(Value::Object(names().zip(cells).collect())));
    Ok((rows.collect::<Result<_, _>>()?, table.cells.count(), table.notes))
}

pub fn operators(view: &View) -> Result<Operators> {
    view.with_model(|scope, model| {
        let (rows, rows_left_out, notes) = read(tables::operators::rows(scope, model).noting(view.warnings()?))?;
        Ok(Operators { rows, rows_left_out, notes, roofline: roofline::roofline(model).into() })
    })
}

pub fn modules(view: &View) -> Result<Modules> {
    view.with_model(|scope, model| {
        let by = |grouping| tables::modules::rows(scope, model, grouping);
        let (by_path, rows_left_out, notes) = read(by(Grouping::Path).noting(view.warnings()?))?;
        Ok(Modules { by_path, by_class: read(by(Grouping::Class))?.0, rows_left_out, notes })
    })
}
