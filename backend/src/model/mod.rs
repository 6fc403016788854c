//! A run in memory: its stored tables, its functions, its samples as narrow columns, and its call trees.
//!
//! The model knows no analysis. An analysis keeps what it derives from a run in the run's [`Attachments`].
//!
//! Start at [`Profile`], an open run, and then at [`Selection`], which is what a filter keeps of its [`Samples`].

mod annotations;
mod attachments;
mod cache;
mod callers;
mod chunk;
mod counters;
mod frames;
mod functions;
pub(crate) mod identity;
mod ids;
mod io_tracks;
mod owners;
mod profile;
mod run_cache;
mod samples;
mod scan;
mod selection;
mod stack_index;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tree_tests;
mod wait;

pub use annotations::{Annotation, SpanIndex};
pub use attachments::{Attachment, Attachments};
pub use callers::{Callers, is_library_code};
pub use chunk::{NO_CPU, Point};
pub use counters::Counter;
pub use frames::{FrameRef, ShownFrame, StoredFrame};
pub use ids::{FrameId, FunctionId, LocationId, NameId, NodeId, ProcessId, SiteId, StackId, StackIndex, ThreadId};
pub use owners::is_top_level;
pub use profile::Profile;
pub(crate) use run_cache::map_runs;
pub use run_cache::{RunCache, list_runs};
pub use samples::{Detail, Samples, nonzero_sums};
pub(crate) use scan::{BatchStream, partitions};
pub use selection::{Origin, Selection};
pub use wait::Wait;
