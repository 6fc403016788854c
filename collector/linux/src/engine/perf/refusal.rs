//! Says why the kernel refused a perf event, and the command that would allow it.

use std::io;

use fathom_core::{Error, Pid};

use crate::engine::attach::{explain_unreachable, is_out_of_descriptors};
use crate::{machine, proc};

pub const LOCKED_MEMORY_FIX: &str = "Allow more with `sudo sysctl kernel.perf_event_mlock_kb=8192`.";

pub fn paranoid_fix(level: i64) -> String {
    format!("Run `sudo sysctl kernel.perf_event_paranoid={level}`, or run Fathom with sudo.")
}

/// Explains the refusal of an event on one of Fathom's own threads.
pub fn explain(cause: &io::Error) -> Error {
    let paranoid = proc::sysctl("kernel.perf_event_paranoid");
    match (cause.raw_os_error(), paranoid) {
        (Some(libc::EACCES), Some(level @ 3..)) => {
            Error::refused(format!("kernel.perf_event_paranoid is {level}, which forbids perf events"), paranoid_fix(1))
        }
        (Some(libc::EPERM | libc::EACCES | libc::ENOSYS), _) if machine::is_under_seccomp() => Error::refused(
            "a seccomp filter forbids perf events, as containers do by default",
            "Start the container with `docker run --cap-add PERFMON`, or profile it from the host with --cgroup.",
        ),
        (Some(libc::EPERM | libc::EACCES), _) => {
            Error::refused("a security policy forbids perf events", paranoid_fix(1))
        }
        _ if is_out_of_descriptors(cause) => too_few_descriptors(),
        _ => Error::refused(
            format!("this kernel does not offer perf events ({cause})"),
            "Use a kernel built with CONFIG_PERF_EVENTS, or pass `--engine ptrace`.",
        ),
    }
}

/// Explains the refusal of an event on the target, where events on Fathom's own threads are allowed.
pub fn explain_for_process(pid: Pid, cause: io::Error) -> Error {
    if is_out_of_descriptors(&cause) {
        return too_few_descriptors();
    }
    if let Some(error) = explain_unreachable(pid) {
        return error;
    }
    Error::refused(format!("the kernel refused perf events for process {pid} ({cause})"), "Run Fathom with sudo.")
}

fn too_few_descriptors() -> Error {
    Error::refused(
        "perf events need a descriptor for each thread and CPU, more than the limit on open files allows",
        "Raise the limit with `sudo prlimit --pid $$ --nofile=1048576`.",
    )
}
