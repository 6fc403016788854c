//! Every `unsafe` block of the project, each module a thin and safe face on a few system calls.

pub mod alarm;
pub mod bytes;
pub mod fork;
pub mod memory;
pub mod perf_event;
pub mod ptrace;
pub mod ring;
pub mod scheduling;
pub mod signals;
pub mod tracefs;

use std::io;

use rustix::time::{ClockId, clock_gettime};

fn check<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn clock_ns(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// `CLOCK_MONOTONIC`, which is also the clock of every event.
pub fn now_ns() -> i64 {
    clock_ns(ClockId::Monotonic)
}

/// How long the machine has been suspended, which that clock leaves out.
pub fn suspended_ns() -> i64 {
    clock_ns(ClockId::Boottime) - now_ns()
}

pub fn unix_ns() -> i64 {
    clock_ns(ClockId::Realtime)
}

pub fn thread_cpu_ns() -> i64 {
    clock_ns(ClockId::ThreadCPUTime)
}

/// The CPU time of all the threads that a process has had. `/proc` has it only in hundredths of a second.
pub fn process_cpu_ns(pid: u32) -> Option<i64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes one local.
    let is_read =
        unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    is_read.then_some(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}

/// The resources of the children that this process has waited for.
pub fn children_usage() -> libc::rusage {
    // SAFETY: zeros are a valid `rusage`, and the call writes one.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    }
}

/// Left alone, glibc raises these two limits whenever a large block is freed. Each of its arenas then keeps
/// megabytes that `malloc_trim` does not reach, and a daemon grows from run to run.
pub fn keep_allocator_lean() {
    // SAFETY: `mallopt` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives the allocator's free pages back, so that an idle daemon is small.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
