//! The system's clocks.

use fathom_core::{MonotonicNs, Pid};
use rustix::time::{ClockId, clock_gettime};

fn read_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// `CLOCK_MONOTONIC`, which is also the clock of every event.
pub fn now() -> MonotonicNs {
    MonotonicNs(read_ns(ClockId::Monotonic))
}

/// How long the machine has been suspended, which the monotonic clock leaves out.
pub(crate) fn suspended_ns() -> i64 {
    read_ns(ClockId::Boottime) - read_ns(ClockId::Monotonic)
}

pub fn unix_ns() -> i64 {
    read_ns(ClockId::Realtime)
}

/// The CPU time of the calling thread.
pub fn thread_cpu_ns() -> i64 {
    read_ns(ClockId::ThreadCPUTime)
}

/// The CPU time of all the threads that a process has had. `/proc` has it only in hundredths of a second.
pub(crate) fn process_cpu_ns(pid: Pid) -> Option<i64> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes one local.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.0 as i32, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then_some(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}
