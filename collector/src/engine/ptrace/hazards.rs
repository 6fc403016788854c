//! The cases in which no stop is safe, so that a thread is left alone.

use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::units::duration;

use super::repair::Descriptor;
use crate::arch::portable_syscall;
use crate::engine::Task;
use crate::procfs::{self, Stat};

const USE_PERF: &str = "Use the perf engine; `fathom doctor` says what that needs.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// While a thread is traced, the kernel does not drop the SIGCHLD that it ignores, but wakes another thread with it.
    ChildMayExit,
    /// It may be a spurious wake-up in a wait with a timeout, which a stop would start afresh.
    MayBeInTimedWait,
    /// LeakSanitizer and crash reporters trace their own process.
    TracesItself,
    /// A new child most often executes a program next, which may be setuid, or asks for a debugger.
    AboutToExec,
    /// Its calls cannot be repaired: it is 32-bit or has no vDSO, or a repair has failed.
    NoRepair,
    /// The kernel refused: it has a debugger or other rights, or Yama protects it.
    Refused,
}

impl Hazard {
    pub fn diagnostic(self, cpu_ns: i64) -> Diagnostic {
        let (why, fix) = match self {
            Hazard::ChildMayExit => ("a child's exit during a stop could have broken another thread's call", USE_PERF),
            Hazard::MayBeInTimedWait => ("a stop could have lengthened a timeout", USE_PERF),
            Hazard::TracesItself => ("the process was about to trace itself", USE_PERF),
            Hazard::AboutToExec => ("a new child was about to execute a program", USE_PERF),
            Hazard::NoRepair => ("a stop could have broken a call, as in a 32-bit program", USE_PERF),
            Hazard::Refused => (
                "the kernel refused, as it does for a setuid program, a debugger's target and, under Yama, an orphan",
                "End any debugger, or run Fathom with sudo.",
            ),
        };
        let message =
            format!("{} of CPU time has no samples. Its threads were not stopped, as {why}.", duration(cpu_ns));
        Diagnostic::warning("threads_left_alone", message, fix)
    }
}

/// What a stray wake-up would do to the call that a thread sleeps in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// It would fail with EINTR, or return a short count.
    pub is_breakable: bool,
    /// It may have a timeout that a restart begins again.
    pub is_timed: bool,
}

impl Wait {
    /// None unless the thread is asleep in a call.
    #[expect(non_upper_case_globals, reason = "libc spells the numbers of system calls so")]
    pub fn of(Task { pid, tid }: Task) -> Option<Wait> {
        use libc::*;
        let line = procfs::read_small(&format!("/proc/{pid}/task/{tid}/syscall"), &mut [0; 256])?;
        let mut words = line.split_ascii_whitespace();
        let number = portable_syscall(words.next()?.parse().ok()?);
        let mut arguments = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let first = arguments.next()?;
        let is_socket = || matches!(Descriptor::of(tid, first as u32), Descriptor::Socket { .. });
        Some(match number {
            SYS_epoll_pwait => Wait { is_breakable: true, is_timed: arguments.nth(2)? as i32 >= 0 },
            SYS_epoll_pwait2 | SYS_rt_sigtimedwait | SYS_semop | SYS_semtimedop | SYS_io_getevents
            | SYS_io_uring_enter => Wait { is_breakable: true, is_timed: true },
            // A socket may have a timeout of its own.
            SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept | SYS_accept4 | SYS_connect => {
                Wait { is_breakable: true, is_timed: true }
            }
            SYS_read | SYS_readv if is_socket() => Wait { is_breakable: true, is_timed: true },
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile => {
                Wait { is_breakable: true, is_timed: false }
            }
            // These go on through `restart_syscall`, which a filter of the target's own may kill for.
            SYS_ppoll | SYS_nanosleep | SYS_clock_nanosleep | SYS_futex => {
                Wait { is_breakable: has_own_seccomp_filter(tid), is_timed: number == SYS_ppoll }
            }
            _ => Wait::default(),
        })
    }
}

fn has_own_seccomp_filter(tid: u32) -> bool {
    fn filters(tid: u32) -> Option<u32> {
        procfs::status_number(tid, "Seccomp_filters").or_else(|| procfs::status_number(tid, "Seccomp"))
    }
    static OURS: std::sync::LazyLock<Option<u32>> = std::sync::LazyLock::new(|| filters(std::process::id()));
    filters(tid) > *OURS
}

/// A child must run in order to exit, and that takes longer than a stop.
pub fn has_running_child(Task { pid, tid }: Task) -> bool {
    let is_running = |child: u32| {
        let mut threads = procfs::tids(child).into_iter().filter_map(|tid| Stat::of(child, tid));
        threads.any(|stat| matches!(stat.state, 'R' | 'D'))
    };
    procfs::children(pid, tid).into_iter().any(is_running)
}
