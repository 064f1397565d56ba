//! `gpuwhy answer`, the other end of `python/gpuwhy/_engine.py`: a line of JSON in, and lines of JSON out.
//!
//! A table is its columns and then batches of rows. Every answer ends with a line that has `page` or `error`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use gpuwhy_engine::rows::Rows;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Asker, open_runs};

const BATCH_ROWS: usize = 10_000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Ask(Vec<String>),
    Stamp(Vec<PathBuf>),
}

pub fn serve() -> Result<()> {
    let asker = Asker::default();
    for line in io::stdin().lines() {
        let page = match serde_json::from_str(&line?) {
            Ok(Request::Ask(words)) => asker.ask(&words, &mut send_rows).map(|page| json!(page)),
            Ok(Request::Stamp(files)) => open_runs::stamp(&files).map(Value::from),
            Err(error) => Err(error.into()),
        };
        send(page.map_or_else(|error| json!({"error": format!("{error:#}")}), |page| json!({"page": page})))?;
    }
    Ok(())
}

fn send(message: Value) -> Result<()> {
    Ok(io::stdout().write_all(format!("{message}\n").as_bytes())?)
}

fn send_rows(mut rows: Rows) -> Result<()> {
    let columns = rows.columns.iter().map(|column| (column.name, format!("{:?}", column.unit.stored_as())));
    send(json!({"columns": Vec::from_iter(columns), "notes": rows.notes}))?;
    loop {
        let batch = rows.take(BATCH_ROWS);
        if batch.is_empty() {
            return Ok(());
        }
        send(json!({"rows": batch}))?;
    }
}
