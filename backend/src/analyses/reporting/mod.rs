//! The parts from which each analysis builds its report.

mod parts;
mod ranking;
mod scope;

pub use parts::{Measured, NamedRow, bar_part, finding, linked_finding, metric, rows_of, sum_of};
pub use ranking::{WeightByKey, ranked};
pub use scope::{METRICS_TABLE, Scope, SourceLine, main_line, table_query, without_event};
