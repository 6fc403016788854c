//! Memory Consumption: who allocates, who holds, and who never frees, from the sampled heap blocks.

mod curve;
mod derived;
mod heap;
mod report;
mod table;

pub use derived::is_of_one_moment;
pub(super) use derived::{derived_samples, heap_event, resample};
pub(super) use heap::{Heap, most_added_by_sampling};
pub(super) use report::{report, sites_section};
pub use table::allocations_table;
