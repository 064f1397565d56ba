//! Cuts an answer to what an agent can take in at once, and says where the rest begins.

use gpuwhy_engine::rows::Rows;
use serde_json::{Value, json};

use crate::render::text::truncate;

/// About 6,000 tokens.
pub const MOST_BYTES: usize = 20_000;
pub const DEFAULT_ROWS: usize = 30;
const LONGEST_CELL: usize = 1000;
const MOST_NOTES: usize = 10;

/// Long text ends in an ellipsis, and so does the text of a long array or object.
fn shortened(cell: Value, most: usize) -> Value {
    match cell {
        Value::String(text) => truncate(&text, most).into(),
        Value::Array(_) | Value::Object(_) if cell.to_string().len() > most => truncate(&cell.to_string(), most).into(),
        cell => cell,
    }
}

/// Every page has the notes, since an agent may read only one.
pub fn of_rows(rows: Rows, offset: usize, limit: usize) -> Value {
    let notes = rows.notes.iter().take(MOST_NOTES).map(|note| truncate(&note.message, LONGEST_CELL / 2).into_owned());
    let more = rows.notes.len().checked_sub(MOST_NOTES).filter(|&more| more > 0);
    let notes = Vec::from_iter(notes.chain(more.map(|more| format!("and {more} more"))));
    let columns = Vec::from_iter(rows.columns.iter().map(|column| column.name));
    let mut answer = json!({"notes": notes, "columns": columns, "rows": [], "next_offset": usize::MAX});
    let room = MOST_BYTES.saturating_sub(answer.to_string().len());
    let (mut shown, mut used, mut next_offset) = (Vec::new(), 0, None);
    for row in rows.cells.skip(offset) {
        let with_cells_of = |most| Value::from_iter(row.iter().map(|cell| shortened(cell.clone(), most)));
        let mut row = with_cells_of(LONGEST_CELL);
        if row.to_string().len() >= room {
            // An escaped character takes up to six bytes.
            row = with_cells_of((room / columns.len() / 8).max(2));
        }
        used += row.to_string().len() + 1;
        if shown.len() == limit || used > room && !shown.is_empty() {
            next_offset = Some(offset + shown.len());
            break;
        }
        shown.push(row);
    }
    (answer["rows"], answer["next_offset"]) = (shown.into(), json!(next_offset));
    answer
}

/// The offset counts lines.
pub fn of_text(text: &str, offset: usize) -> String {
    let mut page = String::new();
    for (number, line) in text.lines().enumerate().skip(offset) {
        let line = truncate(line, 2 * LONGEST_CELL);
        if page.len() + line.len() > MOST_BYTES - 100 {
            return page + &format!("[There is more: call again with offset {number}.]\n");
        }
        page += &format!("{line}\n");
    }
    page
}

#[cfg(test)]
mod tests {
    use gpuwhy_engine::column::{Column, Unit};

    use super::*;

    fn rows(count: usize, width: usize, text: &str) -> Rows<'static> {
        let (columns, cell) = (vec![Column::new("name", Unit::Text, ""); width], json!(text));
        let row = move |number: usize| [vec![json!(number)], vec![cell.clone(); width - 1]].concat();
        Rows { shown: Vec::new(), columns, cells: Box::new((0..count).map(row)), notes: Vec::new(), detail: None }
    }

    #[test]
    fn pages_are_bounded_and_hold_every_row_once() {
        for (width, text) in [(2, "gemm".to_owned()), (3, "k".repeat(50_000)), (40, "\u{1}é".repeat(900))] {
            let (mut offset, mut seen) = (Some(0), Vec::new());
            while let Some(from) = offset {
                let page = of_rows(rows(25, width, &text), from as usize, 10);
                assert!(page.to_string().len() <= MOST_BYTES);
                seen.extend(page["rows"].as_array().unwrap().iter().map(|row| row[0].as_u64().unwrap()));
                offset = page["next_offset"].as_u64();
            }
            assert_eq!(seen, Vec::from_iter(0..25));
        }
    }

    #[test]
    fn a_long_text_says_where_it_goes_on() {
        let text = String::from_iter((0..1000).map(|number| format!("{number:099}\n")));
        let first = of_text(&text, 0);
        assert!(first.len() <= MOST_BYTES && first.ends_with("offset 199.]\n"));
        assert!(of_text(&text, 199).starts_with(&format!("{:099}\n", 199)));
    }
}
