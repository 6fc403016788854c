//! Decides whether an agent may make a system call. A seccomp filter can kill its process for any call, and no call
//! can safely ask whether there is one.
//!
//! So an agent checks once, while it is being loaded, with the calls that the loader has just made itself. After that
//! it makes only calls that it can do without, through [`unless_filtered`], and watches the program's `prctl` and
//! `seccomp` calls for a filter on its way.

use std::ffi::CStr;

use fathom_agent_journal::SOCKET_VARIABLE;

pub use crate::syscall_gate::{may_be_filtered, unless_filtered};
use crate::{clock, sys, syscall_gate};

/// The environment variable with the number of filters that the launch itself had, such as a container's. Unset for 0.
pub const FILTERS_VARIABLE: &CStr = c"FATHOM_SECCOMP_FILTERS";
/// How long `stop_system_calls` waits for calls in progress. The wait must have an end, as a signal handler may install
/// a filter in the middle of our own call.
const CALLS_TIMEOUT_NS: i64 = 200_000_000;
const MAX_STATUS_BYTES: usize = 8192;

/// The number of seccomp filters, from the text of a `/proc/PID/status`. Before Linux 5.9 it is at most 1.
pub fn filter_count(status: &[u8]) -> u32 {
    let count = status_number(status, b"Seccomp_filters:").unwrap_or(0);
    let has_filter = status_number(status, b"Seccomp:").is_some_and(|mode| mode != 0);
    if has_filter { count.max(1) } else { count }
}

fn status_number(status: &[u8], key: &[u8]) -> Option<u32> {
    let value = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key))?;
    parse_number(value)
}

fn parse_number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

fn read_filter_count(status_path: &CStr) -> Option<u32> {
    let mut buffer = [0; MAX_STATUS_BYTES];
    let status = sys::read_file(status_path, &mut buffer)?;
    if status.len() == MAX_STATUS_BYTES {
        // A long list of groups may have pushed the count out.
        return None;
    }
    Some(filter_count(status))
}

/// How many filters are taken to allow our calls: those of the launch, or without a launch those of the container.
fn harmless_filter_count() -> u32 {
    let was_launched = sys::environment_variable(SOCKET_VARIABLE).is_some();
    if was_launched {
        sys::environment_variable(FILTERS_VARIABLE).and_then(parse_number).unwrap_or(0)
    } else {
        read_filter_count(c"/proc/1/status").unwrap_or(0)
    }
}

/// Whether this thread may make the calls that set an agent up. Call it only right after the agent was loaded.
pub fn allows_setup() -> bool {
    let count = read_filter_count(c"/proc/thread-self/status");
    let is_allowed = count.is_some_and(|count| count == 0 || count <= harmless_filter_count());
    if is_allowed {
        clock::check_source();
    } else {
        stop_system_calls();
    }
    is_allowed
}

/// Ends the agent's system calls for good. It waits for those of other threads, as a filter can apply to them too.
pub fn stop_system_calls() {
    syscall_gate::close();
    if syscall_gate::has_calls_in_progress() {
        let deadline_ns = clock::now_ns() + CALLS_TIMEOUT_NS;
        while syscall_gate::has_calls_in_progress() && clock::now_ns() < deadline_ns {
            std::hint::spin_loop();
        }
    }
}

/// The restriction that a call of the program's is about to put on its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// `PR_SET_NO_NEW_PRIVS`. A filter often follows, and the call that installs it may bypass the C library.
    NoNewPrivileges,
    /// `PR_SET_TSC`, which can forbid reading the time stamp counter.
    Tsc,
    SeccompFilter,
    /// It forbids reading the time stamp counter too.
    SeccompStrict,
}

impl Restriction {
    pub fn of_prctl(option: libc::c_int, argument: usize) -> Option<Restriction> {
        match option {
            libc::PR_SET_SECCOMP if argument as u32 == libc::SECCOMP_MODE_STRICT => Some(Restriction::SeccompStrict),
            libc::PR_SET_SECCOMP => Some(Restriction::SeccompFilter),
            libc::PR_SET_NO_NEW_PRIVS => Some(Restriction::NoNewPrivileges),
            libc::PR_SET_TSC => Some(Restriction::Tsc),
            _ => None,
        }
    }

    /// The restriction that a system call would bring, if any. `arguments` are the call's first three.
    pub fn of_syscall(number: libc::c_long, arguments: [usize; 3]) -> Option<Restriction> {
        match (number, arguments) {
            (libc::SYS_prctl, [option, argument, _]) => Restriction::of_prctl(option as libc::c_int, argument),
            // libseccomp probes the kernel with calls that must fail: strict mode with flags, and a null filter.
            (libc::SYS_seccomp, [operation, flags, filter]) => match operation as u32 {
                libc::SECCOMP_SET_MODE_STRICT if flags as u32 == 0 => Some(Restriction::SeccompStrict),
                libc::SECCOMP_SET_MODE_FILTER if filter != 0 => Some(Restriction::SeccompFilter),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_seccomp(self) -> bool {
        matches!(self, Restriction::SeccompFilter | Restriction::SeccompStrict)
    }

    /// Makes the agent give up what the restriction may forbid. Call it before the restriction takes effect.
    pub fn comply(self) {
        if matches!(self, Restriction::Tsc | Restriction::SeccompStrict) {
            clock::avoid_tsc();
        }
        if self == Restriction::NoNewPrivileges || self.is_seccomp() {
            stop_system_calls();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_does_not_count_filters_still_shows_one() {
        assert_eq!(filter_count(b"Name:\tSeccomp: 2\nSeccomp:\t0\nSeccomp_filters:\t0\n"), 0);
        assert_eq!(filter_count(b"Seccomp:\t2\nSeccomp_filters:\t3\n"), 3);
        assert_eq!(filter_count(b"NoNewPrivs:\t1\nSeccomp:\t2\n"), 1);
    }
}
