//! What a recorder needs that has no results folder, and sends its run elsewhere: `fathom-record`, alone or over SSH.
//!
//! It records as `fathom collect` does, into a [`Scratch`] folder. [`Streaming`] passes on what appears there.

mod scratch;
mod streaming;

pub use scratch::{Scratch, live_runs};
pub use streaming::{Sink, Streaming};
