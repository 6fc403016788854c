//! Attaches an engine to a target's processes, and reports those that refuse.

use std::io;

use fathom_core::{Error, Pid, Result};
use fathom_schemas::manifest::Diagnostic;

use crate::proc;

/// The error of a process or thread that is gone.
pub fn no_such_process() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

pub fn is_no_such_process(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Calls `attach` for each process. Fails if not one could be attached to, or if descriptors run out. The diagnostic is
/// about those left out.
pub fn attach_all(
    pids: &[Pid],
    mut attach: impl FnMut(Pid) -> io::Result<()>,
    explain: impl Fn(Pid, io::Error) -> Error,
) -> Result<Option<Diagnostic>> {
    let mut has_attached = false;
    let mut refusals = Vec::new();
    for &pid in pids {
        match attach(pid) {
            Ok(()) => has_attached = true,
            Err(cause) if is_out_of_descriptors(&cause) => return Err(explain(pid, cause)),
            Err(cause) if is_no_such_process(&cause) && pids.len() > 1 => {}
            Err(cause) => refusals.push((pid, cause)),
        }
    }
    let count = refusals.len();
    let Some((pid, cause)) = refusals.into_iter().next() else { return Ok(None) };
    match explain(pid, cause) {
        error if !has_attached => Err(error),
        Error::Refused { cause, fix } => {
            let message = format!("{count} of the {} processes were left out. For one, {cause}.", pids.len());
            Ok(Some(Diagnostic::warning("processes_left_out", message, fix).times(count as u64)))
        }
        _ => Ok(None),
    }
}

/// The reason why no engine can attach to a process, if it has ended or is another user's.
pub fn explain_unreachable(pid: Pid) -> Option<Error> {
    let Some(owner) = proc::owner(pid) else {
        return Some(Error::refused(format!("process {pid} has ended"), "Find a running one with `ps`."));
    };
    if owner == rustix::process::geteuid().as_raw() {
        return None;
    }
    Some(Error::refused(format!("process {pid} belongs to user {owner}"), "Run Fathom as that user, or with sudo."))
}
