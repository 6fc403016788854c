//! The reasons why stopping a thread could harm the target. A thread with such a hazard gets no sample.

use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::units::duration;

use crate::engine::USE_PERF_FIX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// While a thread is traced, the kernel does not drop a SIGCHLD that it ignores, but wakes another thread with it.
    ChildMayExit,
    /// It may be in a spurious wake-up inside a wait with a timeout, which a stop would start afresh.
    MayBeInTimedWait,
    /// LeakSanitizer and crash reporters trace their own process.
    TracesItself,
    /// A new child most often executes a program next, which may be setuid, or it asks for a debugger.
    AboutToExec,
    /// A system call that the stop interrupts could not be repaired: it is 32-bit or has no vDSO, or a repair has
    /// failed.
    NoRepair,
    /// The kernel refused: it has a debugger or other rights, or Yama protects it.
    Refused,
}

impl Hazard {
    /// Says that this hazard has left `cpu_ns` without samples.
    pub fn diagnostic(self, cpu_ns: i64) -> Diagnostic {
        let reason = match self {
            Hazard::ChildMayExit => "a child's exit during a stop could have broken another thread's call",
            Hazard::MayBeInTimedWait => "a stop could have lengthened a timeout",
            Hazard::TracesItself => "the process was about to trace itself",
            Hazard::AboutToExec => "a new child was about to execute a program",
            Hazard::NoRepair => "a stop could have broken a call, as in a 32-bit program",
            Hazard::Refused => {
                "the kernel refused, as it does for a setuid program, a debugger's target and, under Yama, an orphan"
            }
        };
        let fix = if self == Hazard::Refused { "End any debugger, or run Fathom with sudo." } else { USE_PERF_FIX };
        let message =
            format!("{} of CPU time has no samples. Its threads were not stopped, as {reason}.", duration(cpu_ns));
        Diagnostic::warning("threads_left_alone", message, fix)
    }
}
