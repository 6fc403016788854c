//! Typed rows as Arrow batches. One declaration gives a table its struct, schema and documentation.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type, UInt8Type, UInt32Type, UInt64Type};
use arrow_array::{BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;

pub use arrow_array::{ArrayRef, RecordBatch};
pub use arrow_schema::{ArrowError, DataType};
use arrow_schema::{Field, Schema, SchemaRef};

#[derive(Clone, Debug)]
pub struct Column {
    pub name: &'static str,
    pub data_type: DataType,
    pub nullable: bool,
    pub description: &'static str,
}

/// The format version of each table and column that is declared without `#[since]`.
pub const FIRST_FORMAT_VERSION: u32 = 1;

/// A column that came after its table. It is null in the runs of earlier format versions.
#[derive(Clone, Copy, Debug)]
pub struct AddedColumn {
    pub name: &'static str,
    /// The first format version that has it.
    pub since: u32,
}

/// What a [`Row`] type declares, as a value, so that tables can be listed.
#[derive(Clone, Copy, Debug)]
pub struct TableDefinition {
    pub name: &'static str,
    pub description: &'static str,
    /// The first format version that has the table.
    pub since: u32,
    pub columns: fn() -> Vec<Column>,
    pub added_columns: &'static [AddedColumn],
}

impl TableDefinition {
    pub const fn of<R: Row>() -> TableDefinition {
        TableDefinition {
            name: R::TABLE,
            description: R::DESCRIPTION,
            since: R::SINCE,
            columns: R::columns,
            added_columns: R::ADDED_COLUMNS,
        }
    }
}

pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|column| Field::new(column.name, column.data_type.clone(), column.nullable));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A Rust type that one Arrow type holds.
pub trait Scalar: Sized + 'static {
    const DATA_TYPE: DataType;
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef;
    /// Reads an array's values. None if it has another type.
    fn values(array: &ArrayRef) -> Option<impl Iterator<Item = Option<Self>>>;
}

macro_rules! primitive_scalars {
    ($($native:ty: $arrow:ty = $data_type:ident),*) => {$(
        impl Scalar for $native {
            const DATA_TYPE: DataType = DataType::$data_type;
            fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                Arc::new(values.map(|value| value.copied()).collect::<PrimitiveArray<$arrow>>())
            }
            fn values(array: &ArrayRef) -> Option<impl Iterator<Item = Option<Self>>> {
                Some(array.as_primitive_opt::<$arrow>()?.iter())
            }
        }
    )*};
}
primitive_scalars! {
    u8: UInt8Type = UInt8,
    u32: UInt32Type = UInt32,
    u64: UInt64Type = UInt64,
    i64: Int64Type = Int64,
    f32: Float32Type = Float32,
    f64: Float64Type = Float64
}

impl Scalar for bool {
    const DATA_TYPE: DataType = DataType::Boolean;
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(values.map(|value| value.copied()).collect::<BooleanArray>())
    }
    fn values(array: &ArrayRef) -> Option<impl Iterator<Item = Option<Self>>> {
        Some(array.as_boolean_opt()?.iter())
    }
}

impl Scalar for String {
    const DATA_TYPE: DataType = DataType::Utf8;
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(values.collect::<StringArray>())
    }
    fn values(array: &ArrayRef) -> Option<impl Iterator<Item = Option<Self>>> {
        Some(array.as_string_opt::<i32>()?.iter().map(|value| value.map(str::to_owned)))
    }
}

impl Scalar for Vec<u8> {
    const DATA_TYPE: DataType = DataType::Binary;
    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(values.collect::<BinaryArray>())
    }
    fn values(array: &ArrayRef) -> Option<impl Iterator<Item = Option<Self>>> {
        Some(array.as_binary_opt::<i32>()?.iter().map(|value| value.map(<[u8]>::to_vec)))
    }
}

/// A field of a row: a scalar, or an optional one.
pub trait Cell: Sized {
    type Scalar: Scalar;
    const NULLABLE: bool;
    fn get(&self) -> Option<&Self::Scalar>;
    /// Makes the field from a column's value. None for a null that the field cannot hold.
    fn from_value(value: Option<Self::Scalar>) -> Option<Self>;
}

impl<T: Scalar> Cell for T {
    type Scalar = T;
    const NULLABLE: bool = false;
    fn get(&self) -> Option<&T> {
        Some(self)
    }
    fn from_value(value: Option<T>) -> Option<T> {
        value
    }
}

impl<T: Scalar> Cell for Option<T> {
    type Scalar = T;
    const NULLABLE: bool = true;
    fn get(&self) -> Option<&T> {
        self.as_ref()
    }
    fn from_value(value: Option<T>) -> Option<Self> {
        Some(value)
    }
}

/// Copies the column `name` of `batch` into the field that `field` picks from each row. If the batch lacks a
/// column that can be null, as one of an earlier format version does, the field stays None.
pub fn read_column<R, C: Cell>(
    batch: &RecordBatch,
    name: &str,
    rows: &mut [R],
    field: impl Fn(&mut R) -> &mut C,
) -> Result<(), ArrowError> {
    if C::NULLABLE && batch.column_by_name(name).is_none() {
        return Ok(());
    }
    let mismatch = || ArrowError::SchemaError(format!("the column `{name}` is missing or has another type"));
    let values = batch.column_by_name(name).and_then(C::Scalar::values).ok_or_else(mismatch)?;
    for (row, value) in rows.iter_mut().zip(values) {
        *field(row) = C::from_value(value).ok_or_else(mismatch)?;
    }
    Ok(())
}

/// A row of a table. `tables!` implements it.
pub trait Row: Sized + Clone {
    const TABLE: &'static str;
    const DESCRIPTION: &'static str;
    /// The first format version that has the table.
    const SINCE: u32 = FIRST_FORMAT_VERSION;
    const ADDED_COLUMNS: &'static [AddedColumn];

    fn columns() -> Vec<Column>;
    fn to_batch(rows: &[Self]) -> Result<RecordBatch, ArrowError>;
    fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>, ArrowError>;

    fn schema() -> SchemaRef {
        schema_of(&Self::columns())
    }
}

/// Declares row structs. The doc comments become the descriptions in the reference pages.
///
/// `#[since = 2]`, after the doc comment of a stored table or column, names the format version that added it.
#[macro_export]
macro_rules! tables {
    ($($(#[doc = $doc:literal])+ $(#[since = $since:expr])? $row:ident in $table:literal {
        $($(#[doc = $field_doc:literal])+ $(#[since = $field_since:expr])? $field:ident: $type:ty,)+
    })+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $row {
            $($(#[doc = $field_doc])+ pub $field: $type,)+
        }

        const _: () = {
            use $crate::rows::{AddedColumn, ArrowError, Cell, Column, RecordBatch, Row, Scalar, read_column};

            $($(assert!(
                <$type as Cell>::NULLABLE && $field_since > $crate::rows::FIRST_FORMAT_VERSION,
                "an added column must be an `Option`, as earlier runs lack it, and must have a later version than 1"
            );)?)+

            impl Row for $row {
                const TABLE: &'static str = $table;
                const DESCRIPTION: &'static str = concat!($($doc),+).trim_ascii();
                $(const SINCE: u32 = $since;)?
                const ADDED_COLUMNS: &'static [AddedColumn] =
                    &[$($(AddedColumn { name: stringify!($field), since: $field_since },)?)+];

                fn columns() -> Vec<Column> {
                    vec![$(Column {
                        name: stringify!($field),
                        data_type: <$type as Cell>::Scalar::DATA_TYPE,
                        nullable: <$type as Cell>::NULLABLE,
                        description: concat!($($field_doc),+).trim_ascii(),
                    }),+]
                }

                fn to_batch(rows: &[Self]) -> Result<RecordBatch, ArrowError> {
                    let arrays = vec![$(Scalar::array(rows.iter().map(|row| Cell::get(&row.$field)))),+];
                    RecordBatch::try_new(Self::schema(), arrays)
                }

                fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>, ArrowError> {
                    let mut rows = vec![Self::default(); batch.num_rows()];
                    $(read_column(batch, stringify!($field), &mut rows, |row| &mut row.$field)?;)+
                    Ok(rows)
                }
            }
        };
    )+};
}
pub use tables;

/// The rows as one Arrow IPC stream.
pub fn to_ipc<R: Row>(rows: &[R]) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), &R::schema())?;
    writer.write(&R::to_batch(rows)?)?;
    writer.into_inner()
}

/// The rows of one Arrow IPC stream.
pub fn from_ipc<R: Row>(bytes: &[u8]) -> Result<Vec<R>, ArrowError> {
    let mut rows = Vec::new();
    for batch in StreamReader::try_new(bytes, None)? {
        rows.append(&mut R::from_batch(&batch?)?);
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stored::{Frame, Sample};

    #[test]
    fn rows_survive_ipc_with_their_nulls() {
        let named = Frame { function: "é<T>".into(), file: Some("a.c".into()), line: Some(7), ..Frame::default() };
        let rows = vec![named, Frame::default()];
        assert_eq!(from_ipc::<Frame>(&to_ipc(&rows).unwrap()).unwrap(), rows);
    }

    #[test]
    fn another_tables_bytes_are_refused_by_column_name() {
        let error = from_ipc::<Frame>(&to_ipc(&[Sample::default()]).unwrap()).unwrap_err();
        assert!(error.to_string().contains("`location`"), "{error}");
    }
}
