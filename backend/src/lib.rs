//! Fathom's backend: SQL over runs, the analyses behind every view and report, and the web server.
//!
//! It knows nothing of perf events or ELF. It meets the collector only at the run folder.

pub mod analysis;
pub mod compare;
mod error;
pub mod export;
mod history;
mod library;
pub mod profile;
pub mod server;
pub mod sql;
mod threading;

pub use error::{Error, Result};
pub use history::history;
pub use library::{Library, list};
