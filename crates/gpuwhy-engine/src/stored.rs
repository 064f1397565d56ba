//! A table's values by column, in a few bytes each: numbers are packed, and each text is kept once.

use std::borrow::Cow;
use std::sync::Arc;

use gpuwhy_trace::Packed;
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::column::{Column, Type};
use crate::relation::{Cell, ColumnSet, Relation};

struct Values {
    kind: Type,
    /// Whether it is known, and the number, the bits of a real or the place of a text.
    cells: Packed<[i64; 2], 2>,
    /// A null repeats it, and so widens no block.
    last: i64,
}

pub(crate) struct Stored {
    /// 1 for each index that is a row.
    rows: Packed<[i64; 1], 1>,
    /// `None` for one that was not wanted.
    columns: Vec<Option<Values>>,
    texts: Vec<Arc<str>>,
}

pub(crate) struct Filling {
    stored: Stored,
    places: FxHashMap<Arc<str>, i64>,
}

impl Filling {
    pub fn new(kinds: impl Iterator<Item = Type>, wanted: ColumnSet) -> Self {
        let empty = |(at, kind)| wanted.has(at).then(|| Values { kind, cells: Packed::default(), last: 0 });
        let stored = Stored { rows: Packed::default(), columns: kinds.enumerate().map(empty).collect(), texts: vec![] };
        Filling { stored, places: FxHashMap::default() }
    }

    pub fn add<'c>(&mut self, cell: impl FnMut(usize) -> Option<Cell<'c>>) {
        self.add_index(true, cell);
    }

    /// Passes over an index that is no row.
    pub fn skip(&mut self) {
        self.add_index(false, |_| None);
    }

    fn add_index<'c>(&mut self, is_row: bool, mut cell: impl FnMut(usize) -> Option<Cell<'c>>) {
        let Filling { stored: Stored { rows, columns, texts }, places } = self;
        rows.push(&[is_row.into()]);
        for (at, values) in columns.iter_mut().enumerate().filter_map(|(at, values)| Some((at, values.as_mut()?))) {
            let number = cell(at).map(|cell| match cell {
                Cell::Integer(number) => number,
                Cell::Real(number) => number.to_bits().cast_signed(),
                Cell::Text(text) => places.get(&*text).copied().unwrap_or_else(|| {
                    let (text, place) = (Arc::<str>::from(text), texts.len() as i64);
                    texts.push(text.clone());
                    places.insert(text, place);
                    place
                }),
            });
            values.last = number.unwrap_or(values.last);
            values.cells.push(&[number.is_some().into(), values.last]);
        }
    }

    pub fn finish(mut self) -> Stored {
        self.stored.columns.iter_mut().flatten().for_each(|values| values.cells.shrink_to_fit());
        self.stored
    }
}

fn cell_of(kind: Type, value: &Value) -> Option<Cell<'_>> {
    match (kind, value) {
        (_, Value::Null) => None,
        // Neither SQLite nor Spark has unsigned integers, so the rare id above 2^63 shows as negative.
        (Type::Boolean | Type::Integer, _) => value
            .as_i64()
            .or(value.as_u64().map(u64::cast_signed))
            .or(value.as_bool().map(i64::from))
            .map(Cell::Integer),
        (Type::Real, _) => value.as_f64().map(Cell::Real),
        (Type::Text | Type::Json, Value::String(text)) => Some(Cell::Text(text.into())),
        (Type::Text | Type::Json, _) => Some(Cell::Text(value.to_string().into())),
    }
}

impl Stored {
    pub fn new(columns: &[Column], wanted: ColumnSet, rows: impl Iterator<Item = Vec<Value>>) -> Self {
        let kinds = Vec::from_iter(columns.iter().map(|column| column.unit.stored_as()));
        let mut filling = Filling::new(kinds.iter().copied(), wanted);
        rows.for_each(|row| filling.add(|at| cell_of(kinds[at], &row[at])));
        filling.finish()
    }
}

impl Relation for Stored {
    fn indexes(&self) -> usize {
        self.rows.count()
    }

    fn has(&self, index: usize) -> bool {
        self.rows.get(index) == [1]
    }

    fn cell(&self, index: usize, column: usize) -> Option<Cell<'_>> {
        let values = self.columns[column].as_ref().expect("only the wanted columns are read");
        let [is_known, number] = values.cells.get(index);
        (is_known == 1).then(|| match values.kind {
            Type::Boolean | Type::Integer => Cell::Integer(number),
            Type::Real => Cell::Real(f64::from_bits(number.cast_unsigned())),
            Type::Text | Type::Json => Cell::Text(Cow::Borrowed(&self.texts[number as usize])),
        })
    }
}
