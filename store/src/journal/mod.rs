//! The journal: what a recorder appends while it runs, in a form that survives a cut at any byte.
//!
//! It is a folder of segments. Each segment stands alone, with its own ids for stacks, locations and
//! modules, so a recorder can forget what it interned and a flight recorder (`--keep-last`) can delete old segments.
//! A segment is a series of commits. A commit has a length and a checksum, and so is there whole or not at all.
//! Damage costs the commits that it touches, and a reader goes on with the next.
//!
//! Start at `commit` for the format. `segment` writes it, `reader` opens it, and `events` reads its samples and other
//! events. `framing`, `damage` and `placeholders` deal with damage.

mod commit;
mod damage;
mod events;
mod framing;
mod part;
mod placeholders;
mod reader;
mod segment;
mod traced;

pub use commit::Commit;
pub use reader::{Journal, Part};
pub use segment::Segment;
pub(crate) use segment::{numbers as segment_numbers, path_of as segment_path};
pub use traced::Traced;
pub(crate) use traced::for_each_traced_table;
