//! Gives a setuid program its rights back. The kernel withholds them from a thread that is traced during its exec.

use std::fs;
use std::os::unix::fs::MetadataExt;

use fathom_core::Tid;

use super::Unrepaired;
use crate::arch::{Continuation, SystemCall};
use crate::{memory, proc};

/// For a thread that has stopped before the first instruction of a new program: the same exec again, to be made
/// once the tracer has detached. None if the program has no rights to gain.
pub fn exec_to_regain_rights(tid: Tid, stack_pointer: u64) -> Result<Option<Continuation>, Unrepaired> {
    let link = format!("/proc/{tid}/exe");
    let program = fs::metadata(&link).map_err(|_| Unrepaired)?;
    let has_capabilities = rustix::fs::getxattr(&link, "security.capability", &mut [0u8; 0]).is_ok();
    if program.mode() & (libc::S_ISUID | libc::S_ISGID) == 0 && !has_capabilities {
        return Ok(None);
    }
    // The stack begins with the count of arguments. The arguments and the environment follow, each ended by null.
    let argument_count = memory::words(tid, stack_pointer, 1).ok_or(Unrepaired)?[0];
    let arguments = stack_pointer + 8;
    let environment = arguments + 8 * (argument_count + 1);

    // For a script, the path that was executed is the script's, and the first argument is its interpreter's.
    let executed_path = proc::auxiliary_value(tid, libc::AT_EXECFN);
    let first_argument = memory::words(tid, arguments, 1).map(|words| words[0]);
    let mut paths = [executed_path, first_argument].into_iter().flatten();
    let path = paths.find(|&path| is_path_of(tid, path, &program)).ok_or(Unrepaired)?;
    let first = SystemCall { number: libc::SYS_execve, arguments: [path, arguments, environment, 0, 0] };
    Ok(Some(Continuation { result_so_far: 0, first, second: None, scratch: Vec::new() }))
}

/// Whether the C string at `address` is a path of `program`, as the thread would resolve it.
fn is_path_of(tid: Tid, address: u64, program: &fs::Metadata) -> bool {
    let bytes = memory::bytes(tid, address, libc::PATH_MAX as usize);
    let Ok(path) = std::ffi::CStr::from_bytes_until_nul(&bytes) else { return false };
    let base = if path.to_bytes().starts_with(b"/") { "root" } else { "cwd" };
    let found = fs::metadata(format!("/proc/{tid}/{base}/{}", path.to_string_lossy()));
    found.is_ok_and(|found| found.dev() == program.dev() && found.ino() == program.ino())
}
