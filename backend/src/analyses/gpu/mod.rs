//! GPU: kernels and transfers, and whether the host, the transfers or the device set the pace.

mod device_time;
mod report;
mod sections;
mod table;

pub(super) use report::report;
pub(super) use sections::{kernel_lines_section, kernels_section, transfers_section};
pub use table::gpu_ops_table;
