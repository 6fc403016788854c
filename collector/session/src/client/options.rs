//! The options of a launch, and of an attach under load.

use std::ffi::OsString;

use fathom_schemas::manifest::Analysis;
use fathom_store::Results;

use crate::daemon::RecorderChoice;
use crate::install::Agents;

/// What to launch, and how.
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub analysis: Analysis,
    /// How many times to run the program, one after another, in one run.
    pub iterations: u32,
    /// Whether to kill the program and its descendants if the recording ends first.
    pub kills_at_end: bool,
    /// Whether variables and flags may be added to the command.
    pub may_inject: bool,
    /// Whether OpenCL kernels are built with line tables, and their source is kept.
    pub keeps_kernel_source: bool,
    pub agents: Agents,
    /// The folder to install them in. They must outlast the run, as the program may leave children behind.
    pub agents_in: Results,
    pub recorder: RecorderChoice,
}

/// What load to run during an attach, and how.
pub struct LoadOptions {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// How many times to run it, one after another, in one run.
    pub iterations: u32,
    /// Whether to kill it and its descendants if the recording ends first.
    pub kills_at_end: bool,
    pub recorder: RecorderChoice,
}
