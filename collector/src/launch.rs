//! Starts a target from the user's own command, so that it has their terminal, limits and environment, and
//! stands in for it towards the shell: its stops and its status become ours, and signals sent to us become its.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus, WaitOptions, waitid, waitpid};

use crate::inject::Prepared;
use crate::signals::{
    self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SignalSet,
};
use crate::sys::fork::{self, Inheritance};
use crate::{Error, Result};

const PASSED_ON: [i32; 8] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];
/// After SIGTERM or SIGHUP, the target has this long to end by itself before the run is saved without it.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

fn cannot_run(program: &OsStr, cause: &io::Error) -> Error {
    let (program, is_path) = (program.to_string_lossy(), program.as_bytes().contains(&b'/'));
    let exists = Path::new(program.as_ref()).is_file();
    let (cause, fix) = match cause.kind() {
        io::ErrorKind::NotFound if exists && is_path => {
            ("its interpreter or loader is missing".into(), "Check its first line, or run `ldd` on it.".into())
        }
        io::ErrorKind::NotFound if is_path => ("there is no such file".into(), "Check the path after `--`.".into()),
        io::ErrorKind::NotFound if exists => {
            ("it is not on the PATH".into(), format!("Write `./{program}` for the one in this folder."))
        }
        io::ErrorKind::NotFound => ("it is not on the PATH".into(), "Check its name, or give its path.".into()),
        io::ErrorKind::PermissionDenied => {
            ("it is not an executable file".into(), "Check the path, or allow it with `chmod +x`.".into())
        }
        _ => (cause.to_string(), String::from("Check that it runs without Fathom.")),
    };
    Error::refused(format!("cannot run `{program}`: {cause}"), fix)
}

/// Fails if the program plainly is not there, before a run is made for it.
pub fn check_program(program: &OsStr) -> Result<()> {
    let is_found = match std::env::var_os("PATH") {
        _ if program.as_bytes().contains(&b'/') => Path::new(program).exists(),
        Some(folders) => std::env::split_paths(&folders).any(|folder| folder.join(program).is_file()),
        None => true,
    };
    if is_found { Ok(()) } else { Err(cannot_run(program, &io::ErrorKind::NotFound.into())) }
}

/// A child that this process owns. Dropping it before it has been released or has ended kills it.
struct Owned(Option<u32>);

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            signals::send(pid, SIGKILL);
            let _ = waitpid(Pid::from_raw(pid as i32), WaitOptions::empty());
        }
    }
}

/// A target that waits before its exec, so that a recorder can attach first.
pub struct Held {
    pid: u32,
    child: Owned,
    gate: UnixStream,
    program: OsString,
    witness: Witness,
}

/// Tells a signal sent to the whole process group, which the target has had too, from one sent to us alone.
struct Witness {
    line: UnixStream,
    _child: Owned,
}

impl Witness {
    fn has_had(&mut self, signal: i32) -> bool {
        let mut answer = [0];
        self.line.write_all(&[signal as u8]).and_then(|()| self.line.read_exact(&mut answer)).is_ok() && answer == [1]
    }
}

fn waited_for() -> SignalSet {
    SignalSet::of(&[&PASSED_ON[..], &[SIGCHLD]].concat())
}

impl Held {
    /// Blocks the signals that `Running::wait` takes, so call it before any thread starts.
    pub fn fork(Prepared { command, variables, .. }: &Prepared, recorder: u32) -> Result<Held> {
        let failed = Error::system("start the target");
        let arguments =
            command.iter().map(|word| CString::new(word.as_bytes())).collect::<std::result::Result<Vec<_>, _>>();
        let arguments = arguments.map_err(io::Error::from).map_err(&failed)?;
        let own = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(set, _)| set != name));
        let entry =
            |(name, value): (OsString, OsString)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok();
        let environment = own.chain(variables.iter().cloned()).filter_map(entry).collect();
        // A later launch must inherit what this command did, not what the first launch has set up.
        static AT_START: OnceLock<(SignalSet, bool)> = OnceLock::new();
        let now = (waited_for().block(), signals::set_ignored(SIGCHLD, false));
        let (mask, ignores_children) = *AT_START.get_or_init(|| now);
        let inheritance = Inheritance { environment, mask, ignores_children };

        let (line, their_line) = UnixStream::pair().map_err(&failed)?;
        let witness = Witness { line, _child: Owned(Some(fork::fork_witness(their_line.as_fd()).map_err(&failed)?)) };
        drop(their_line);
        let (mut gate, their_gate) = UnixStream::pair().map_err(&failed)?;
        let pid =
            fork::fork_held(&arguments, (their_gate.as_fd(), gate.as_fd()), recorder, &inheritance).map_err(&failed)?;
        let child = Owned(Some(pid));
        drop(their_gate);
        // It says when it has named its tracer.
        gate.read_exact(&mut [0]).map_err(&failed)?;
        Ok(Held { pid, child, gate, program: command.first().cloned().unwrap_or_default(), witness })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Lets it execute its program.
    pub fn release(mut self) -> Result<Running> {
        let mut errno = Vec::new();
        // The gate closes at a successful exec.
        let _ = self.gate.write_all(&[0]).and_then(|()| self.gate.read_to_end(&mut errno));
        if let Some(&errno) = errno.first() {
            return Err(cannot_run(&self.program, &io::Error::from_raw_os_error(errno.into())));
        }
        self.child.0 = None;
        Ok(Running { pid: self.pid, witness: self.witness })
    }
}

pub struct Running {
    pid: u32,
    witness: Witness,
}

impl Running {
    /// Where this process is also the recorder, the kernel reports each stop for a sample here too. Those are left
    /// for the tracer.
    fn take_status(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        let Some(pid) = Pid::from_raw(self.pid as i32) else { return Err(rustix::io::Errno::CHILD) };
        let options = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        match waitid(WaitId::Pid(pid), options | WaitIdOptions::NOWAIT)? {
            Some(status) if !status.trapped() => waitid(WaitId::Pid(pid), options),
            _ => Ok(None),
        }
    }

    /// Waits for the target's end and returns its status as a shell would. `save` is called if we were told
    /// to end and the target stays. `was_told` is set if we were told to end at all.
    pub fn wait(mut self, was_told: &mut bool, mut save: impl FnMut()) -> i32 {
        let (mut save_at, mut was_suspended) = (None::<Instant>, false);
        loop {
            match self.take_status() {
                Ok(Some(status)) => {
                    match (status.exit_status(), status.terminating_signal(), status.stopping_signal()) {
                        (Some(code), ..) => return code,
                        (_, Some(signal), _) => return 128 + signal,
                        // The shell sees only us. A plain SIGSTOP is some tool's doing, and it will continue the target alone.
                        (.., signal) if signal != Some(SIGSTOP) || was_suspended => {
                            signals::send(std::process::id(), SIGSTOP)
                        }
                        _ => {}
                    }
                }
                Ok(None) | Err(rustix::io::Errno::INTR) => {}
                Err(_) => return 1,
            }
            let patience = save_at.map_or(Duration::from_secs(1), |at| at.saturating_duration_since(Instant::now()));
            if let Some(signal) = waited_for().wait(patience).filter(|&signal| signal != SIGCHLD) {
                if !self.witness.has_had(signal) {
                    signals::send(self.pid, signal);
                }
                was_suspended = signal == SIGTSTP;
                *was_told |= matches!(signal, SIGINT | SIGTERM | SIGHUP | SIGQUIT);
                save_at = save_at.or(matches!(signal, SIGTERM | SIGHUP).then(|| Instant::now() + SHUTDOWN_GRACE));
            }
            if save_at.take_if(|at| Instant::now() >= *at).is_some() {
                save();
            }
        }
    }
}
