//! The form that starts a run from the browser, and the command that it stands for.

use serde::{Deserialize, Serialize};

use crate::manifest::{Aim, Analysis, Engine, Manifest};
use crate::named::named_enums;
use crate::text::shell_line;

named_enums! {
    TargetKind {
        Launch = "launch" "Launch a program",
        Pid = "pid" "Attach to a process",
        Process = "process" "By name",
        Cgroup = "cgroup" "A cgroup",
        System = "system" "The whole system",
    }
}

/// Its texts are as typed; `fathom collect` checks them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectForm {
    pub analysis: Analysis,
    pub target: TargetKind,
    /// Split into words as a shell would, with nothing expanded.
    pub command: String,
    pub folder: String,
    pub pid: Option<u32>,
    pub process: String,
    pub cgroup: String,
    pub name: String,
    /// Words of the form `KEY=VALUE`.
    pub labels: String,
    pub engine: Option<Engine>,
    pub interval: String,
    pub duration: String,
    pub keep_last: String,
    pub repeat: String,
    pub no_stacks: bool,
    pub start_paused: bool,
    pub kernel_source: bool,
}

impl CollectForm {
    /// Another analysis of a run's target. An attach lasts as long as that run did. None where the target is unknown.
    pub fn again(manifest: &Manifest, analysis: Analysis) -> Option<CollectForm> {
        let seconds = ((manifest.tally.elapsed_ns - manifest.tally.kept_from_ns) as f64 / 1e9).round().max(1.0);
        let attach =
            |target| CollectForm { analysis, target, duration: format!("{seconds}s"), ..CollectForm::default() };
        Some(match manifest.aim.clone()? {
            Aim::Launch { folder } => {
                CollectForm { analysis, folder, command: manifest.command.clone(), ..CollectForm::default() }
            }
            Aim::Pid(pid) => CollectForm { pid: Some(pid), ..attach(TargetKind::Pid) },
            Aim::Process(process) => CollectForm { process, ..attach(TargetKind::Process) },
            Aim::Cgroup(cgroup) => CollectForm { cgroup, ..attach(TargetKind::Cgroup) },
            Aim::System => attach(TargetKind::System),
        })
    }

    /// The arguments of the `fathom` command that does the same.
    pub fn arguments(&self) -> Result<Vec<String>, String> {
        let mut words = vec!["collect".to_owned(), self.analysis.name().to_owned()];
        let engine = self.engine.filter(|_| self.analysis.has_samples()).map_or("", Engine::name);
        let shows_kernels = self.kernel_source && self.analysis == Analysis::Gpu;
        let options = [
            ("name", &*self.name),
            ("engine", engine),
            ("interval", &self.interval),
            ("duration", &self.duration),
            ("keep-last", &self.keep_last),
            ("repeat", if self.target == TargetKind::Launch { &self.repeat } else { "" }),
        ];
        words.extend(
            options
                .iter()
                .filter(|(_, value)| !value.trim().is_empty())
                .map(|(flag, value)| format!("--{flag}={}", value.trim())),
        );
        words.extend(
            [
                (self.no_stacks, "--no-stacks"),
                (self.start_paused, "--start-paused"),
                (shows_kernels, "--kernel-source"),
            ]
            .iter()
            .filter(|(on, _)| *on)
            .map(|(_, flag)| flag.to_string()),
        );
        let labels = shlex::split(&self.labels).ok_or("The labels have an unclosed quote.")?;
        words.extend(labels.iter().map(|label| format!("--label={label}")));
        match self.target {
            TargetKind::System => words.push("--system".to_owned()),
            TargetKind::Pid => words.push(format!("--pid={}", self.pid.ok_or("Choose a process.")?)),
            TargetKind::Process if self.process.is_empty() => return Err("Type the process's name.".to_owned()),
            TargetKind::Process => words.push(format!("--process={}", self.process)),
            TargetKind::Cgroup if self.cgroup.is_empty() => return Err("Type the cgroup's path.".to_owned()),
            TargetKind::Cgroup => words.push(format!("--cgroup={}", self.cgroup)),
            TargetKind::Launch => {
                let command = shlex::split(&self.command).ok_or("The command has an unclosed quote.")?;
                command.first().ok_or("Type the command to launch.")?;
                words.extend(std::iter::once("--".to_owned()).chain(command));
            }
        }
        Ok(words)
    }

    pub fn command_line(&self) -> Result<String, String> {
        let is_elsewhere = self.target == TargetKind::Launch && !self.folder.is_empty();
        let change_folder =
            if is_elsewhere { format!("cd {} && ", shell_line(&[&self.folder])) } else { String::new() };
        Ok(format!("{change_folder}fathom {}", shell_line(&self.arguments()?)))
    }
}
