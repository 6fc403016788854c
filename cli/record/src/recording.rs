//! Records on this machine as the flags say.

use anyhow::Result;
use fathom_core::Pid;
use fathom_linux::containers;
use fathom_schemas::daemon::{Recording, Target};
use fathom_schemas::manifest::{Diagnostic, Severity};
use fathom_session::client::{self, Launch, LoadOptions, Outcome, RecorderChoice, SharedObserver};
use fathom_session::standalone::Scratch;
use fathom_store::{Results, Run, Snapshot};

use crate::{Options, embedded};

/// Where a run is recorded, and by which process.
pub struct Place<'a> {
    pub results: &'a Results,
    /// Where the agents are kept.
    pub agents_in: &'a Results,
    pub recorder: RecorderChoice,
}

impl<'a> Place<'a> {
    pub fn of_scratch(scratch: &'a Scratch) -> Place<'a> {
        Place { results: &scratch.results, agents_in: &scratch.lasting, recorder: RecorderChoice::Private }
    }
}

impl Options {
    /// Launches or attaches, and returns when the run is saved and any command has ended. An error means that nothing
    /// began. Later problems are in the outcome, so that the command's status is not lost.
    pub fn record(&self, place: &Place, observer: SharedObserver) -> Result<Outcome> {
        let Place { results, agents_in, recorder } = *place;
        let (command, iterations) = (self.command.clone(), self.repeat.unwrap_or(1));
        let Some(target) = self.attach_target()? else {
            let launch = Launch {
                command,
                analysis: self.analysis,
                iterations,
                kills_at_end: self.kill,
                may_inject: !self.no_inject,
                keeps_kernel_source: self.kernel_source,
                agents: embedded::AGENTS,
                agents_in: agents_in.clone(),
                recorder,
            };
            // The launch replaces this target.
            let request = self.request(Target::System)?;
            return Ok(client::launch(results, &launch, |target| Recording { target, ..request }, observer)?);
        };
        let mut request = self.request(target)?;
        request.debug_files.root = match &request.target {
            Target::Container(container) => containers::foreign_root(Pid(container.pid)),
            Target::Pid(pid) => containers::foreign_root(Pid(*pid)),
            _ => None,
        };
        if command.is_empty() {
            return Ok(client::attach(results, request, recorder, &*observer)?);
        }
        let load = LoadOptions { command, iterations, kills_at_end: self.kill, recorder };
        Ok(client::attach_under_load(results, request, &load, observer)?)
    }

    /// None for a launch.
    fn attach_target(&self) -> Result<Option<Target>> {
        Ok(if let Some(pid) = self.pid {
            Some(Target::Pid(pid))
        } else if let Some(name) = &self.process {
            Some(Target::Process(name.clone()))
        } else if let Some(name) = &self.container {
            Some(Target::Container(containers::find(name)?))
        } else if let Some(path) = &self.cgroup {
            Some(Target::Cgroup(path.clone()))
        } else if self.system {
            Some(Target::System)
        } else {
            None
        })
    }
}

/// The diagnostics which say that the run lacks a part of what was asked for.
pub fn error_diagnostics(run: &Run) -> Vec<Diagnostic> {
    let mut diagnostics = Snapshot::glance(run).map(|manifest| manifest.tally.diagnostics).unwrap_or_default();
    diagnostics.retain(|diagnostic| diagnostic.severity == Severity::Error);
    diagnostics
}
