//! The recorder's side of its agents, the libraries of Fathom's that a target loads.
//!
//! An agent writes to shared memory: a *journal* for what it must keep, or a *ring* for what it streams. That journal
//! is the agent's own, and not a run's.

mod inner_tids;
mod socket;

use std::fs;

use fathom_agent_journal::SOCKET_VARIABLE;
use fathom_agent_trace::sandbox;
pub use fathom_agent_trace::{HEAP_AGENT, IO_AGENT};

pub use inner_tids::InnerTids;
pub use socket::{AgentSocket, Sent};

use crate::launch::LaunchCommand;

/// The file name of the agent that receives the calls of Intel's ITT API, and is an OpenCL layer.
pub const ITT_OPENCL_AGENT: &str = "libfathom_agent.so";

pub fn is_agent(module_name: &str) -> bool {
    module_name == ITT_OPENCL_AGENT || is_preloaded_agent(module_name)
}

/// Whether it is one of the agents that interpose functions of the C library.
pub fn is_preloaded_agent(module_name: &str) -> bool {
    module_name == HEAP_AGENT || module_name == IO_AGENT
}

/// Tells the agents of a launch where to send their shared memory. The recorder listens there with [`AgentSocket`].
pub fn prepare_launch(launch: &mut LaunchCommand, socket_name: String) {
    launch.set(&SOCKET_VARIABLE.to_string_lossy(), socket_name.clone().into(), &socket_name);
    launch.injection.socket = Some(socket_name);

    // The seccomp filters that Fathom itself lives under, such as a container's, allow what an agent needs.
    let filters = sandbox::filter_count(&fs::read("/proc/self/status").unwrap_or_default());
    if filters > 0 {
        let count = filters.to_string();
        launch.set(&sandbox::FILTERS_VARIABLE.to_string_lossy(), count.clone().into(), &count);
    }
}
