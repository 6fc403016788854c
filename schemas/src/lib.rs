//! The words that Fathom's crates share: tables, the run manifest, messages and view state.
//!
//! This crate does no I/O, and builds for wasm.

pub mod analysis;
pub mod analysis_report;
pub mod api;
mod bulk;
pub mod compare;
pub mod daemon;
mod diagnostic;
pub mod events;
pub mod filter;
mod form;
pub mod history;
pub mod listings;
pub mod manifest;
pub mod measured;
mod named;
pub mod order;
mod overview;
pub mod pushed;
pub mod rows;
pub mod search;
pub mod sql;
pub mod stored;
pub mod table;
pub mod text;
pub mod threading;
pub mod units;
pub mod view;
