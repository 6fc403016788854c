//! I/O: calls on files and sockets by line, file, kind and latency, and the patterns in them that waste time.
//!
//! Start at `report`. Every table and finding is made from `KeptCalls`.

mod coverage;
mod findings;
mod kept;
mod report;
mod sections;
mod table;
#[cfg(test)]
mod tests;

pub(super) use report::report;
pub(super) use sections::{files_section, kinds_section, latency_section, lines_section};
pub use table::io_ops_table;
