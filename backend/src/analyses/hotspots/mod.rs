//! Hotspots: where the weight of any event is, by function, group, line and instruction.
//!
//! Call trees and lists of functions are computed in `fathom_calls`, which also runs in the browser.

mod disassembly;
mod findings;
mod flame_chart;
mod groups;
mod lead;
mod query_flame;
mod source;
mod unsampled;

pub use fathom_calls::{
    FunctionWeights, Side, TreeRequest, Unfolding, function_weights, functions, heaviest_stacks, hottest, neighbours,
    tree,
};
pub(super) use findings::{findings, lead};
pub use flame_chart::flame_chart;
pub use groups::{functions_in, groups};
pub(super) use lead::Lead;
pub use query_flame::query_flame;
pub(crate) use source::line_weights;
pub use source::{hottest_named, lines, source};
pub(crate) use unsampled::{UNSAMPLED_KERNEL, unsampled_kernel_ns, unsampled_kernel_of_run};
