//! Fathom's backend: SQL over runs, the analyses behind every view and report, and the web server.
//!
//! It knows nothing of perf events or ELF, and shares only the run folder with the collector. Each layer uses only
//! the ones before it: [`model`], then [`analyses`], then [`sql`], [`compare`], [`history`] and [`export`], then
//! [`server`].

pub mod analyses;
mod assets;
pub mod compare;
mod error;
pub mod export;
pub mod history;
pub mod model;
pub mod server;
pub mod sql;

pub use assets::Asset;
pub use error::{Error, Result};
pub use model::list_runs;
