//! The results folder: where runs live, and how their journals and tables are written and read.
//!
//! The collector and the backend meet here. This crate knows nothing of sampling, ELF, SQL or HTTP.

pub mod bundle;
mod dimensions;
mod error;
pub mod journal;
mod log;
mod origin;
mod outgoing;
mod parquet_tables;
mod pending_file;
pub mod redact;
mod removal;
mod results;
mod run;
mod shares;
mod snapshot;
mod totals;
mod unpacked_size;

pub use dimensions::{CodeTables, Dimensions, FirstRows, TaskTables};
pub use error::{Error, Result};
pub use log::Log;
pub use origin::Origin;
pub use outgoing::{OutgoingFile, OutgoingRun};
pub use parquet_tables::{CHECKSUMS_PART, Staging, TableWriter, table_part};
pub use pending_file::PendingFile;
pub use results::{Draft, Results};
pub use run::{LOG_PARTS, MANIFEST_FILE, RecorderLock, Run};
pub use shares::Presence;
pub use snapshot::{SampleBatches, Snapshot};
