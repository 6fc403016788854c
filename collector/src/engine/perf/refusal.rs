//! Says why the kernel refused a perf event, and the command that would allow it.

use std::io;

use crate::engine::out_of_reach;
use crate::{Error, machine, procfs};

pub fn rights_fix(level: i64) -> String {
    format!("Run `sudo sysctl kernel.perf_event_paranoid={level}`, or run Fathom with sudo.")
}

pub fn of_perf(cause: &io::Error) -> Error {
    let paranoid = procfs::sysctl("kernel.perf_event_paranoid");
    match (cause.raw_os_error(), paranoid) {
        (Some(libc::EACCES), Some(level @ 3..)) => {
            Error::refused(format!("kernel.perf_event_paranoid is {level}, which forbids perf events"), rights_fix(1))
        }
        (Some(libc::EPERM | libc::EACCES | libc::ENOSYS), _) if machine::is_under_seccomp() => Error::refused(
            "a seccomp filter forbids perf events, as containers do by default",
            "Start the container with `docker run --cap-add PERFMON`, or profile it from the host with --cgroup.",
        ),
        (Some(libc::EPERM | libc::EACCES), _) => Error::refused("a security policy forbids perf events", rights_fix(1)),
        (Some(libc::EMFILE | libc::ENFILE), _) => too_few_descriptors(),
        _ => Error::refused(
            format!("this kernel does not offer perf events ({cause})"),
            "Use a kernel built with CONFIG_PERF_EVENTS, or pass `--engine ptrace`.",
        ),
    }
}

fn too_few_descriptors() -> Error {
    Error::refused(
        "perf events need a descriptor for each thread and CPU, more than the limit on open files allows",
        "Raise the limit with `sudo prlimit --pid $$ --nofile=1048576`.",
    )
}

pub fn of_process(pid: u32, cause: io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => too_few_descriptors(),
        _ => out_of_reach(pid).unwrap_or_else(|| {
            Error::refused(
                format!("the kernel refused perf events for process {pid} ({cause})"),
                "Run Fathom with sudo.",
            )
        }),
    }
}

pub const LOCKED_MEMORY_FIX: &str = "Allow more with `sudo sysctl kernel.perf_event_mlock_kb=8192`.";
