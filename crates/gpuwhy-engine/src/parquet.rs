//! Tables as Parquet files. Times stay plain 64-bit integers: Spark rejects nanosecond timestamps.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result as Written;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as Field;
use rustc_hash::FxHashMap;

use crate::Session;
use crate::column::{Column, Type};
use crate::relation::{Cell, ColumnSet, Relation, SqlTable};

const GROUP_ROWS: usize = 1 << 18;

/// Writes a table whole, with the columns that it has in SQL.
pub fn write(session: &Session, table: SqlTable, out: impl Write + Send) -> Result<()> {
    let (name, (relation, _)) = (table.name(), table.open(session, ColumnSet::ALL)?);
    session.progress.begin(format!("Writing {name}"), relation.indexes() as u64);
    let rows = (0..relation.indexes()).inspect(|index| {
        if (index + 1) % GROUP_ROWS == 0 {
            session.progress.advance(GROUP_ROWS as u64);
        }
    });
    let rows = rows.filter(|&index| relation.has(index));
    let columns = Vec::from_iter(table.columns().into_iter().enumerate());
    Ok(write_rows(&name, &*relation, &columns, rows, out)?)
}

/// Each of `columns` comes with its place in the relation.
pub(crate) fn write_rows(
    name: &str,
    relation: &dyn Relation,
    columns: &[(usize, Column)],
    rows: impl Iterator<Item = usize>,
    out: impl Write + Send,
) -> std::io::Result<()> {
    let write = || {
        let fields = columns.iter().map(|(_, column)| field(column)).collect::<Written<_>>()?;
        let schema = Field::group_type_builder(name).with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
        let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let (rows, mut group) = (Vec::from_iter(rows.by_ref().take(GROUP_ROWS)), file.next_row_group()?);
            for (place, column) in columns {
                let mut writer = group.next_column()?.expect("the schema has these columns");
                write_column(column.unit.stored_as(), rows.iter().map(|&row| relation.cell(row, *place)), &mut writer)?;
                writer.close()?;
            }
            group.close()?;
        }
        file.close().map(drop)
    };
    write().map_err(std::io::Error::other)
}

fn field(column: &Column) -> Written<Arc<Field>> {
    let (physical, logical) = match column.unit.stored_as() {
        Type::Boolean => (Physical::BOOLEAN, None),
        Type::Integer => (Physical::INT64, None),
        Type::Real => (Physical::DOUBLE, None),
        Type::Text | Type::Json => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let field = Field::primitive_type_builder(column.name, physical).with_logical_type(logical);
    field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
}

fn write_column<'a>(
    stored_as: Type,
    cells: impl Iterator<Item = Option<Cell<'a>>>,
    writer: &mut SerializedColumnWriter,
) -> Written<()> {
    let integer = |cell| if let Some(Cell::Integer(value)) = cell { Some(value) } else { None };
    let real = |cell| if let Some(Cell::Real(value)) = cell { Some(value) } else { None };
    // A relation stores each text once, so its address identifies it.
    let mut copies: FxHashMap<_, ByteArray> = FxHashMap::default();
    let text = |cell| match cell {
        Some(Cell::Text(Cow::Borrowed(text))) => {
            Some(copies.entry((text.as_ptr(), text.len())).or_insert_with(|| text.into()).clone())
        }
        Some(Cell::Text(Cow::Owned(text))) => Some(text.into_bytes().into()),
        _ => None,
    };
    match stored_as {
        Type::Boolean => write_values::<BoolType>(writer, cells.map(|cell| Some(integer(cell)? != 0))),
        Type::Integer => write_values::<Int64Type>(writer, cells.map(integer)),
        Type::Real => write_values::<DoubleType>(writer, cells.map(real)),
        Type::Text | Type::Json => write_values::<ByteArrayType>(writer, cells.map(text)),
    }
}

fn write_values<T: DataType>(
    writer: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Written<()> {
    let mut is_present = Vec::new();
    let values: Vec<_> = cells.inspect(|cell| is_present.push(i16::from(cell.is_some()))).flatten().collect();
    writer.typed::<T>().write_batch(&values, Some(&is_present), None).map(drop)
}
