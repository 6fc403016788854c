//! What a runtime's folder exports.

use std::path::Path;
use std::rc::Rc;

use fathom_core::Runtime;
use fathom_linux::agents::AgentSocket;
use fathom_linux::launch::LaunchCommand;
use fathom_schemas::daemon::Injection;

/// What a runtime is told when a recording begins.
pub struct Setup<'a> {
    /// What a launch has added to the target. It is empty for an attach.
    pub injection: &'a Injection,
    /// None unless the target was launched with agents.
    pub agent_socket: Option<Rc<AgentSocket>>,
}

pub struct Registration {
    pub start: fn(&Setup) -> Box<dyn Runtime>,
    /// Adds variables or flags to a launch. It also gets the path of Fathom's agent.
    pub prepare_launch: fn(&mut LaunchCommand, Option<&Path>),
}

impl Registration {
    /// A runtime that adds nothing to a launch.
    pub const fn new(start: fn(&Setup) -> Box<dyn Runtime>) -> Registration {
        Registration { start, prepare_launch: |_, _| {} }
    }
}
