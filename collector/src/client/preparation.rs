//! All that a launch does for particular runtimes and analyses: the agents, variables and flags, and the perf maps.

use std::path::Path;

use fathom_schemas::manifest::Analysis;
use fathom_store::Results;

use super::{Launch, Notice, Observer};
use crate::inject::Prepared;
use crate::private_maps::{self, LateMaps};

pub struct Preparation {
    results: Results,
    /// The command as it will be executed.
    pub command: Prepared,
}

impl Preparation {
    pub fn new(results: &Results, launch: &Launch, observer: &dyn Observer) -> Preparation {
        Preparation { results: results.clone(), command: inject(results, launch, observer) }
    }

    /// Called for each iteration, while its process is held before its exec.
    pub fn before_exec(&self, pid: u32) {
        private_maps::prepare_launch(&self.results, &self.command, pid);
    }

    /// Called if the program outlives its recording. It may block for as long as `is_running` holds.
    pub fn after_recording(&self, is_running: impl Fn() -> bool) {
        LateMaps::new(&self.results, &self.command.injection).watch_while(is_running);
    }

    /// Called when the program and the recording have both ended.
    pub fn clean_up(&self) {
        private_maps::remove_orphans(&self.results);
    }
}

/// If an agent cannot be installed, the launch goes on and loses only what that agent would have reported.
fn inject(results: &Results, launch: &Launch, observer: &dyn Observer) -> Prepared {
    if !launch.may_inject || !launch.analysis.has_samples() {
        return Prepared::untouched(&launch.command);
    }
    let agent = launch.agents.install_itt_opencl(results).ok();
    let mut command = Prepared::injected(&launch.command, agent.as_deref());
    if let Err(cause) = add_tracing(&mut command, results, launch, agent.as_deref()) {
        observer.notify(Notice::Warning(&format!("the agent is left out: {cause}")));
    }
    command
}

/// Adds the OpenCL layer or the heap sampler, if the analysis needs one.
fn add_tracing(
    command: &mut Prepared,
    results: &Results,
    launch: &Launch,
    agent: Option<&Path>,
) -> Result<(), Box<dyn std::error::Error>> {
    if launch.analysis == Analysis::Gpu
        && let Some(agent) = agent
    {
        command.trace_opencl(agent, launch.keeps_kernel_source)?;
    } else if launch.analysis.samples_heap() {
        command.sample_heap(&launch.agents.install_heap(results)?)?;
    }
    Ok(())
}
