//! Builds the batches of a SQL table, with only the columns that a query asks for.

mod columns;
mod origins;
mod scan;

pub use columns::{
    booleans, floats, frame_column, function_column, gather, ints, nulls, span_column, texts, thread_column,
    unsigned_ints,
};
pub use origins::{caller_rows, rows_with_origins};
pub use scan::{BATCH_ROWS, Batches, Partition, Scan, batch_ranges, no_batches};
