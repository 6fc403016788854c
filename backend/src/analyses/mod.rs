//! The analyses of a run, a folder each. The browser's views, the command line's reports and SQL all call these.
//!
//! An analysis keeps everything of its own in its folder: what it derives from the model, its findings, its report and
//! the rows of its SQL tables. `instructions`, `quality`, `reporting`, `sample_weight` and `table` are the parts that they
//! build those from. `select`, `report`, `summary` and `view_sql` combine the analyses, and `whole_run` has the findings
//! that come before those of any of them.
//!
//! Start at [`select()`], which applies a filter to a run, and then at `hotspots`.

pub(crate) mod gpu;
pub mod hotspots;
mod hpc;
mod instructions;
pub(crate) mod io;
pub(crate) mod memory_access;
pub(crate) mod memory_consumption;
mod pipeline;
pub(crate) mod processes;
mod quality;
pub mod report;
mod reporting;
mod sample_weight;
mod select;
mod snapshot;
mod summary;
pub(crate) mod table;
pub mod threading;
pub mod timeline;
mod view_sql;
pub mod what_if;
mod whole_run;
pub(crate) mod work;

pub use quality::DataQuality;
pub(crate) use reporting::SourceLine;
pub(crate) use sample_weight::SampleWeight;
pub(crate) use select::select_range;
pub use select::{select, select_unfiltered};
pub use summary::{data_quality, overview, summary};
pub(crate) use view_sql::FUNCTION_COLUMNS;
pub use view_sql::view_sql;
