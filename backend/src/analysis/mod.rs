//! The analyses. The browser's views and the command line's reports both call these.

#[cfg(test)]
mod agreement;
mod as_sql;
mod findings;
mod flame_chart;
mod groups;
mod imported;
mod query_flame;
pub mod sheet;
mod source;
mod stacks;
mod summary;
mod task_spans;
pub mod threading;
mod timeline;
mod trust;
mod unsampled;

pub(crate) use as_sql::FUNCTION;
pub use as_sql::as_sql;
pub use fathom_calls::{
    FunctionWeights, Side, TreeRequest, Unfolding, function_weights, functions, heaviest_stacks, hottest, neighbours,
    tree,
};
pub use flame_chart::flame_chart;
pub use groups::{functions_in, groups};
pub use query_flame::query_flame;
pub use source::{hottest_named, line_weights, lines, source};
pub use stacks::stack_at;
pub use summary::{overview, summary};
pub use task_spans::task_spans;
pub use timeline::{levels, levels_of};
pub use trust::Trust;
pub(crate) use unsampled::{UNSAMPLED_KERNEL, unsampled_kernel_ns, unsampled_kernel_of_run};
