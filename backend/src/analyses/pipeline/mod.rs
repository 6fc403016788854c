//! Microarchitecture: top-down levels 1 and 2, IPC and miss rates, for the program and by function.

mod metrics;
mod report;
mod sections;
mod top_down;

pub(super) use metrics::{MetricSet, add_pipeline_metrics};
pub(super) use report::report;
pub(super) use sections::{counts_section, functions_section};
