//! Two runs, or two ranges of one: what changed, by how much, and whether that is beyond noise.
//!
//! `sides` selects the samples, `basis` says what is known of their work, `matcher` finds the same function in both,
//! `rows` measures each row in every iteration, `statistics` judges the rows, and `table` puts them together.
//!
//! The two sides are the base and the new. An iteration is one execution of the target, as `--repeat` makes several.

mod as_sql;
mod base_filter;
mod basis;
pub(crate) mod completeness;
mod environment;
mod matcher;
pub(crate) mod matching;
pub(crate) mod names;
mod per_side;
mod rows;
mod sides;
#[cfg(test)]
mod simulation;
mod source;
mod statistics;
mod table;
#[cfg(test)]
mod tests;
mod tree;

pub use as_sql::as_sql;
pub(crate) use per_side::PerSide;
pub use sides::Sides;
pub(crate) use sides::iterations;
pub use source::{source, source_as_sql};
pub use table::compare;
pub use tree::changes;
