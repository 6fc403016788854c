//! What a recording gathers beside the samples. Each probe is a folder that implements [`fathom_core::Probe`], and has
//! one line in `register!` below. `memory_access` is the smallest.

mod agent_rings;
mod registration;

use std::error::Error;

use fathom_core::Probe;
use fathom_linux::engine::ResolvedTarget;
use fathom_linux::launch::LaunchCommand;
use fathom_schemas::manifest::Analysis;

pub use registration::{AgentFiles, LaunchSetup, Setup};

use registration::Registration;

/// Declares the modules, and lists the `PROBE` of each in `PROBES`.
macro_rules! register {
    ($(mod $folder:ident;)*) => {
        $(mod $folder;)*
        const PROBES: &[Registration] = &[$($folder::PROBE),*];
    };
}

register! {
    mod resource_usage;
    mod off_cpu;
    mod awaits;
    mod heap;
    mod gpu;
    mod io;
    mod memory_access;
}

/// Fails if the analysis could record nothing of its own on this target.
pub fn check(analysis: Analysis, target: &ResolvedTarget) -> fathom_core::Result<()> {
    PROBES.iter().try_for_each(|probe| (probe.check)(analysis, target))
}

/// The probes that a new recording needs. They add the events that they record to `setup.sampling`.
pub fn start_all(setup: &mut Setup) -> Vec<Box<dyn Probe>> {
    PROBES.iter().filter_map(|probe| (probe.start)(setup)).collect()
}

/// Adds the agents that the analysis needs to a launch.
pub fn prepare_launch(launch: &mut LaunchCommand, setup: &LaunchSetup) -> Result<(), Box<dyn Error>> {
    PROBES.iter().try_for_each(|probe| (probe.prepare_launch)(launch, setup))
}
