//! Fathom's collector: it samples a target, unwinds and names its stacks, journals them, and publishes a run.
//!
//! It knows nothing of DataFusion or of serving HTTP.

mod arch;
mod binary;
mod cache;
mod capacity;
pub mod client;
pub mod daemon;
mod engine;
mod error;
pub mod family;
pub mod finalize;
pub mod import;
pub mod inject;
pub mod install;
mod jit;
pub mod launch;
pub mod machine;
mod perf_records;
pub mod pmu;
pub mod private_maps;
mod procfs;
mod python;
mod record;
pub mod self_check;
pub mod subprocess;
mod symbols;
#[allow(unsafe_code)]
mod sys;
mod unwind;
pub mod usage;

pub use error::{Error, Result, store_failure};
pub use symbols::debug_search_from_environment;
pub use sys::fork::detach;
pub use sys::signals;
