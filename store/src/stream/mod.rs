//! A run as a stream, for a recorder that is on another machine: in `fathom-record`'s file, and over SSH.
//!
//! The stream has the journal as it grows, and then the journal's `Seal`. So it opens wherever it is cut: a
//! stream without its seal becomes a run that is recovered from its journal.
//!
//! A [`Mirror`] turns a live run's folder into [`Piece`]s, and an [`Arrival`] turns those into a folder again.
//! Each piece is a frame, and `file` has the bytes of a whole file.

mod arrival;
pub mod file;
mod mirror;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use arrival::Arrival;
pub use mirror::Mirror;

/// What the bytes that come with it are. Stored files have these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    /// The manifest of the live run. It is the first piece, and may come again.
    Manifest,
    /// More of the journal's segment with this number.
    Segment(u32),
    /// A flight recorder has deleted this segment.
    DroppedSegment(u32),
    /// More of the log.
    Log,
    /// More of the journal's seal, which follows all its commits.
    Seal,
    SealEnd,
    /// The status of a launched program, which may end long after its run.
    Exit(i32),
}
