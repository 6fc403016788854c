//! Classifies the system call that a thread is asleep in, by what a stray wake-up would do to it.

use std::sync::LazyLock;

use fathom_core::{Task, Tid};

use super::repair::Descriptor;
use crate::arch::portable_syscall;
use crate::proc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockingCall {
    /// It would fail with EINTR, or return a short count.
    pub is_breakable: bool,
    /// It may have a timeout, which a restart would begin again.
    pub may_have_timeout: bool,
}

const BREAKABLE_WITH_TIMEOUT: BlockingCall = BlockingCall { is_breakable: true, may_have_timeout: true };

impl BlockingCall {
    /// Reads the call that a thread is asleep in. None if it is in none.
    #[expect(non_upper_case_globals, reason = "libc spells the numbers of system calls so")]
    pub fn of(task: Task) -> Option<BlockingCall> {
        use libc::*;
        // The line has the call's number, and then its arguments in hexadecimal.
        let line = proc::read_small(&proc::task_path(task, "syscall"), &mut [0; 256])?;
        let mut words = line.split_ascii_whitespace();
        let number = portable_syscall(words.next()?.parse().ok()?);
        let mut arguments = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let fd = arguments.next()? as u32;
        let is_socket = || matches!(Descriptor::of(task.tid, fd), Descriptor::Socket { .. });
        Some(match number {
            SYS_epoll_pwait => {
                // It comes after the array of events and that array's length.
                let timeout_ms = arguments.nth(2)? as i32;
                BlockingCall { is_breakable: true, may_have_timeout: timeout_ms >= 0 }
            }
            SYS_epoll_pwait2 | SYS_rt_sigtimedwait | SYS_semop | SYS_semtimedop | SYS_io_getevents
            | SYS_io_uring_enter => BREAKABLE_WITH_TIMEOUT,
            // A socket may have a timeout of its own.
            SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept | SYS_accept4 | SYS_connect => {
                BREAKABLE_WITH_TIMEOUT
            }
            SYS_read | SYS_readv if is_socket() => BREAKABLE_WITH_TIMEOUT,
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile => {
                BlockingCall { is_breakable: true, may_have_timeout: false }
            }
            // These resume through `restart_syscall`, for which the target's own seccomp filter may kill it.
            SYS_ppoll | SYS_nanosleep | SYS_clock_nanosleep | SYS_futex => {
                BlockingCall { is_breakable: has_own_seccomp_filter(task.tid), may_have_timeout: number == SYS_ppoll }
            }
            _ => BlockingCall::default(),
        })
    }
}

/// Whether a thread has a seccomp filter. One that Fathom has too, such as a container's, does not count.
fn has_own_seccomp_filter(tid: Tid) -> bool {
    static FATHOMS_FILTERS: LazyLock<Option<u32>> = LazyLock::new(|| seccomp_filters(proc::own_pid().main_thread()));
    seccomp_filters(tid) > *FATHOMS_FILTERS
}

/// How many filters a thread has. An older kernel gives only the mode, which is 0 without any.
fn seccomp_filters(tid: Tid) -> Option<u32> {
    proc::status_number(tid, "Seccomp_filters").or_else(|| proc::status_number(tid, "Seccomp"))
}
