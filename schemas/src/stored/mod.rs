//! The tables of a run's folder. An `id` is its row's number, so a reference is an index.
//!
//! Runs of every earlier format version must stay readable, so the format only grows. To add a table or a column, raise
//! `FORMAT_VERSION` and mark the addition `#[since = VERSION]`. An added column must be an `Option`.

mod awaits;
mod code;
mod io;
mod outline;
mod processes;
#[cfg(test)]
mod released;
mod samples;
mod timeline;
mod traced;
mod waits;

pub use awaits::Await;
pub use code::{
    COMPILATION, CUT_STACK, Code, Frame, GARBAGE_COLLECTION, Location, Module, Source, Stack, Total, module_kind,
};
pub use io::{IoKind, IoOp};
pub use outline::{LineSpan, Outline, OutlinedFunction};
pub use processes::{Process, Thread};
pub use samples::{Sample, StackState};
pub use timeline::{Mark, Reading, TaskSpan, mark_kind};
pub use traced::{
    Access, Allocation, GpuOp, MAX_AMOUNT, MAX_TRACED, Release, TracedIds, TracedRow, data_kind, gpu_kind,
};
pub use waits::{MAX_WAITS, NO_STACK, Site, Wait};

use crate::rows::{Column, TableDefinition};

/// The tables that a finished run has as Parquet files.
pub const TABLES: &[TableDefinition] = &[
    TableDefinition::of::<Sample>(),
    TableDefinition::of::<Wait>(),
    TableDefinition::of::<Site>(),
    TableDefinition::of::<Stack>(),
    TableDefinition::of::<Location>(),
    TableDefinition::of::<Frame>(),
    TableDefinition::of::<Module>(),
    TableDefinition::of::<Process>(),
    TableDefinition::of::<Thread>(),
    TableDefinition::of::<Mark>(),
    TableDefinition::of::<TaskSpan>(),
    TableDefinition::of::<Reading>(),
    TableDefinition::of::<Allocation>(),
    TableDefinition::of::<Access>(),
    TableDefinition::of::<GpuOp>(),
    TableDefinition::of::<Total>(),
    TableDefinition::of::<Source>(),
    TableDefinition::of::<Code>(),
    TableDefinition::of::<Await>(),
    TableDefinition::of::<IoOp>(),
];

/// Each stored table's name, description and columns, for the reference page.
pub fn all() -> Vec<(&'static str, &'static str, Vec<Column>)> {
    TABLES.iter().map(|table| (table.name, table.description, (table.columns)())).collect()
}
