//! A command as it will be executed, with a record of all that Fathom has added to it.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use fathom_schemas::daemon::Injection;

use crate::proc;

#[derive(Debug, Default)]
pub struct LaunchCommand {
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    /// Set over this process's own environment.
    pub variables: Vec<(OsString, OsString)>,
    pub injection: Injection,
    /// Where runtimes may write what they report. Only the user can read it, and it goes when the recording ends.
    pub private_folder: Option<PathBuf>,
}

impl LaunchCommand {
    pub fn untouched(command: &[OsString]) -> LaunchCommand {
        LaunchCommand { command: command.to_vec(), ..LaunchCommand::default() }
    }

    /// Sets a variable. The run records `addition` and not `value`, which may have the user's own text in it.
    pub fn set(&mut self, name: &str, value: OsString, addition: &str) {
        self.variables.push((name.into(), value));
        self.injection.additions.push(format!("{name}={addition}"));
    }

    /// Lists a library first in a variable such as `LD_PRELOAD`, and marks the launch as traced by an agent.
    pub fn put_first(&mut self, variable: &str, library: &Path) -> io::Result<()> {
        let mut list = OsString::from(library);
        // The loaders know no quoting, so a path that they would split is reached through a descriptor of ours.
        if library.to_string_lossy().contains([' ', ':']) {
            let descriptor = File::open(library)?.into_raw_fd();
            list = format!("/proc/{}/fd/{descriptor}", proc::own_pid()).into();
        }
        let addition = list.to_string_lossy().into_owned();
        if let Some(others) = env::var_os(variable).filter(|others| !others.is_empty()) {
            list.push(":");
            list.push(others);
        }
        self.set(variable, list, &addition);
        self.injection.is_traced = true;
        Ok(())
    }

    pub(super) fn exec_arguments(&self) -> io::Result<Vec<CString>> {
        self.command.iter().map(|word| Ok(CString::new(word.as_bytes())?)).collect()
    }

    /// The whole environment, as `NAME=value` entries.
    pub(super) fn exec_environment(&self) -> Vec<CString> {
        let is_overridden = |name: &OsString| self.variables.iter().any(|(set, _)| set == name);
        let inherited = env::vars_os().filter(|(name, _)| !is_overridden(name));
        let variables = inherited.chain(self.variables.iter().cloned());
        variables
            .filter_map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok())
            .collect()
    }
}
