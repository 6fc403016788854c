//! Says why the kernel refused to let a process be traced, and the command that would allow it.

use std::io;
use std::time::Duration;

use fathom_core::{Error, Pid, Tid};

use crate::engine::attach::explain_unreachable;
use crate::{machine, proc};

/// A tracer is lasting if it is there at each of these checks.
const TRACER_CHECKS: u32 = 20;
const TRACER_CHECK_PERIOD: Duration = Duration::from_millis(3);

/// The thread's debugger. Another recording by Fathom attaches only for moments, and does not count.
pub fn lasting_tracer(tid: Tid) -> Option<Pid> {
    let mut tracer = None;
    for _ in 0..TRACER_CHECKS {
        match proc::status_number(tid, "TracerPid") {
            None | Some(0) => return None,
            Some(pid) => tracer = Some(Pid(pid)),
        }
        std::thread::sleep(TRACER_CHECK_PERIOD);
    }
    tracer
}

pub fn explain(pid: Pid, cause: io::Error) -> Error {
    if let Some(tracer) = lasting_tracer(pid.main_thread()) {
        let cause = format!("process {pid} is already traced by {tracer}, and can have only one tracer");
        return Error::refused(cause, "End that debugger first.");
    }
    if let Some(error) = explain_unreachable(pid) {
        return error;
    }
    match proc::sysctl("kernel.yama.ptrace_scope") {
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
