//! Says why the kernel refused to let a process be traced, and the command that would allow it.

use std::io;

use crate::engine::out_of_reach;
use crate::{Error, machine, procfs};

/// The thread's debugger. Another recording of ours comes and goes, and does not count.
pub fn lasting_tracer(tid: u32) -> Option<u32> {
    let mut tracer = None;
    for _ in 0..20 {
        tracer = Some(procfs::status_number(tid, "TracerPid").filter(|&tracer| tracer != 0)?);
        std::thread::sleep(std::time::Duration::from_millis(3));
    }
    tracer
}

pub fn of_process(pid: u32, cause: io::Error) -> Error {
    if let Some(tracer) = lasting_tracer(pid) {
        let cause = format!("process {pid} is already traced by {tracer}, and can have only one tracer");
        return Error::refused(cause, "End that debugger first.");
    }
    if let Some(error) = out_of_reach(pid) {
        return error;
    }
    match procfs::sysctl("kernel.yama.ptrace_scope") {
        Some(3) => {
            Error::refused("kernel.yama.ptrace_scope is 3, which forbids ptrace until a reboot", "Use the perf engine.")
        }
        Some(scope @ 1..) if !machine::may_trace_anyone() => Error::refused(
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
