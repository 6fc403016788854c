//! Collects a query's Arrow batches into a table of plain values, up to the limits on rows and memory.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use fathom_schemas::table::{Table, Value};
use futures::TryStreamExt;

use super::Limits;
use crate::Result;

pub async fn collect(mut stream: SendableRecordBatchStream, limits: Limits) -> Result<Table> {
    let mut table = Table {
        columns: stream.schema().fields().iter().map(|field| field.name().clone()).collect(),
        ..Table::default()
    };
    let mut bytes = 0;
    while let Some(batch) = stream.try_next().await? {
        let count = batch.num_rows().min(limits.rows - table.rows.len());
        let mut rows = vec![Vec::with_capacity(batch.num_columns()); count];
        for column in batch.columns() {
            for (row, value) in rows.iter_mut().zip(values(&column.slice(0, count))?) {
                bytes += size_of::<Value>();
                if let Value::Text(text) = &value {
                    bytes += text.len();
                }
                row.push(value);
            }
        }
        table.rows.append(&mut rows);
        if count < batch.num_rows() || bytes > limits.memory_bytes {
            table.is_cut = true;
            break;
        }
    }
    Ok(table)
}

fn values(array: &ArrayRef) -> std::result::Result<Vec<Value>, DataFusionError> {
    Ok(match array.data_type() {
        DataType::Boolean => array.as_boolean().iter().map(Value::from).collect(),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().iter().map(Value::from).collect(),
        kind if kind.is_integer() => {
            cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(Value::from).collect()
        }
        kind if kind.is_numeric() => {
            cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().iter().map(Value::from).collect()
        }
        _ => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
            let nulls = array.logical_nulls();
            let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let value = |row| if is_null(row) { Value::Null } else { Value::Text(formatter.value(row).to_string()) };
            (0..array.len()).map(value).collect()
        }
    })
}
