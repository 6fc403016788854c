//! Says why the kernel refused to let a process be traced, and the command that would allow it.

use std::io;

use crate::engine::out_of_reach;
use crate::{Error, machine, procfs};

pub fn of_process(pid: u32, cause: io::Error) -> Error {
    let is_root = rustix::process::geteuid().is_root();
    if let Some(tracer @ 1..) = procfs::status_number(pid, "TracerPid") {
        let cause = format!("process {pid} is already traced by {tracer}, and can have only one tracer");
        return Error::refused(cause, "End that debugger or recording first.");
    }
    if let Some(error) = out_of_reach(pid) {
        return error;
    }
    match procfs::sysctl("kernel.yama.ptrace_scope") {
        Some(3) => {
            Error::refused("kernel.yama.ptrace_scope is 3, which forbids ptrace until a reboot", "Use the perf engine.")
        }
        Some(scope @ 1..) if !is_root => Error::refused(
            format!("kernel.yama.ptrace_scope is {scope}, which forbids tracing process {pid}"),
            "Run `sudo sysctl kernel.yama.ptrace_scope=0`, or run Fathom with sudo.",
        ),
        _ if machine::is_under_seccomp() => Error::refused(
            "a seccomp filter forbids ptrace",
            "Start the container with `docker run --cap-add SYS_PTRACE`.",
        ),
        _ => Error::refused(
            format!("the kernel refused to let process {pid} be traced ({cause})"),
            "Run Fathom with sudo.",
        ),
    }
}
