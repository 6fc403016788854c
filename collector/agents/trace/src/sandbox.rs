//! Decides whether an agent may make a system call. A seccomp filter can kill its process for any call, and no call
//! can safely ask whether there is one.
//!
//! So an agent asks once, while the loader is loading it, with the calls that the loader has just made itself. After
//! that it makes only calls that it can do without, through [`unless_filtered`].

use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use fathom_agent_journal::SOCKET_VARIABLE;

use crate::{clock, shared};

/// The number of filters that the launch itself had, such as a container's. It is not set for 0.
pub const FILTERS_VARIABLE: &CStr = c"FATHOM_SECCOMP_FILTERS";
/// A signal handler may install a filter in the middle of our own call, so the wait for such calls has an end.
const PATIENCE_NS: i64 = 200_000_000;

static MAY_BE_FILTERED: AtomicBool = AtomicBool::new(false);
static CALLS_IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

/// The number of seccomp filters, from the text of a `/proc/PID/status`. Before Linux 5.9 it is at most 1.
pub fn filter_count(status: &[u8]) -> u32 {
    let number = |key: &[u8]| parse(status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key))?);
    let has_filter = number(b"Seccomp:").is_some_and(|mode| mode != 0);
    number(b"Seccomp_filters:").unwrap_or(0).max(has_filter.into())
}

fn parse(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

fn read_filter_count(path: &CStr) -> Option<u32> {
    let mut buffer = [0; 8192];
    let capacity = buffer.len();
    let status = shared::read_file(path, &mut buffer)?;
    // A long list of groups may have pushed the count out.
    (status.len() < capacity).then(|| filter_count(status))
}

/// The filters that are taken to allow our calls: those of the launch, or without a launch those of the container.
fn harmless_filter_count() -> u32 {
    if shared::variable(SOCKET_VARIABLE).is_some() {
        shared::variable(FILTERS_VARIABLE).and_then(parse).unwrap_or(0)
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
        expect_filter();
    }
    is_allowed
}

/// Ends our system calls for good. It returns when other threads have finished theirs, as a filter can reach them too.
pub fn expect_filter() {
    MAY_BE_FILTERED.store(true, SeqCst);
    if CALLS_IN_PROGRESS.load(SeqCst) > 0 {
        let deadline_ns = clock::now_ns() + PATIENCE_NS;
        while CALLS_IN_PROGRESS.load(SeqCst) > 0 && clock::now_ns() < deadline_ns {
            std::hint::spin_loop();
        }
    }
}

/// What a call of the program's is about to do to its sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Nothing,
    /// A filter often follows, and its own call may bypass the C library.
    DropsPrivileges,
    ForbidsTsc,
    /// Strict mode forbids reading the time stamp counter too.
    Filters {
        is_strict: bool,
    },
}

impl Step {
    pub fn of_prctl(option: libc::c_int, argument: usize) -> Step {
        match option {
            libc::PR_SET_SECCOMP => Step::Filters { is_strict: argument as u32 == libc::SECCOMP_MODE_STRICT },
            libc::PR_SET_NO_NEW_PRIVS => Step::DropsPrivileges,
            libc::PR_SET_TSC => Step::ForbidsTsc,
            _ => Step::Nothing,
        }
    }

    pub fn of_syscall(number: libc::c_long, [a, b, c]: [usize; 3]) -> Step {
        // libseccomp probes the kernel with calls that must fail: strict mode with flags, and a null filter.
        match (number, a as u32) {
            (libc::SYS_prctl, _) => Step::of_prctl(a as libc::c_int, b),
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) if b as u32 == 0 => Step::Filters { is_strict: true },
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) if c != 0 => Step::Filters { is_strict: false },
            _ => Step::Nothing,
        }
    }

    /// Gives up what the step may forbid.
    pub fn prepare(self) {
        if matches!(self, Step::ForbidsTsc | Step::Filters { is_strict: true }) {
            clock::avoid_tsc();
        }
        if matches!(self, Step::DropsPrivileges | Step::Filters { .. }) {
            expect_filter();
        }
    }
}

pub fn may_be_filtered() -> bool {
    MAY_BE_FILTERED.load(SeqCst)
}

/// Runs code that makes system calls, unless a filter may have been installed.
pub fn unless_filtered<T>(calls: impl FnOnce() -> T) -> Option<T> {
    CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
    let outcome = if may_be_filtered() { None } else { Some(calls()) };
    CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
    outcome
}

/// The threads that were in a call do not exist in a forked child.
pub(crate) fn after_fork() {
    CALLS_IN_PROGRESS.store(0, SeqCst);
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
