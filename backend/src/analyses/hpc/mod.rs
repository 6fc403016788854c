//! HPC: serial and parallel time, the use of physical cores, OpenMP's regions, and vectorization.

mod build_advice;
mod control_flow;
mod findings;
mod parallelism;
mod regions;
mod report;
mod vectors;

pub(super) use regions::regions_section;
pub(super) use report::report;
pub(super) use vectors::{functions_section, loops_section};
