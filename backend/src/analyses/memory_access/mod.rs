//! Memory Access: page faults and sampled loads by data object, by line and by cache level, and contended cache lines.

mod derived;
mod groups;
mod report;
mod sections;
mod table;

pub(super) use derived::derived_samples;
pub(super) use report::report;
pub(super) use sections::{contended_lines_section, levels_section, objects_section, sites_section};
pub use table::accesses_table;
