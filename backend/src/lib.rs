//! Fathom's backend: SQL over runs, the analyses behind every view and report, and the web server.
//!
//! It knows nothing of perf events or ELF. It meets the collector only at the run folder.

pub mod analysis;
mod error;
mod library;
pub mod profile;
pub mod server;
pub mod sql;
mod threading;

pub use error::{Error, Result};
pub use library::{Library, list};
