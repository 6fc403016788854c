//! Finalization: from a run's journal to its Parquet tables, at the run's end or after its recorder has died.
//!
//! It also stores the hottest source files and machine code with the run, so that the run stands alone.
//!
//! Start at `publish`, which writes the tables. `recover` calls it for an abandoned run, and `resymbolize` rewrites the
//! frames of a finished one. `hot_sources` and `hot_code` pick what is kept, by the sums in `weights`.

mod excerpt;
mod hot_code;
mod hot_sources;
mod opencl_sources;
mod publish;
mod recover;
mod resymbolize;
mod run_files;
mod source_file;
mod symbolize;
mod weights;

pub use publish::{publish, publish_with};
pub use recover::{recover, recover_all};
pub use resymbolize::{Resymbolized, complete_arrival, resymbolize};
pub use run_files::{CONTROL_FILE, Reserve};
