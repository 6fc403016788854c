//! Reads `CLOCK_MONOTONIC` in a way that the target's sandbox allows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{sys, syscall_gate};

/// The clock sources that the vDSO reads by itself. For the others it makes a system call.
const VDSO_SOURCES: [&[u8]; 4] = [b"tsc", b"kvm-clock", b"hyperv_clocksource_tsc_page", b"arch_sys_counter"];

static NEEDS_SYSTEM_CALL: AtomicBool = AtomicBool::new(false);
static IS_TSC_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Finds out whether reading the exact time takes a system call. This itself makes some.
pub(crate) fn check_source() {
    let mut buffer = [0; 64];
    let source = sys::read_file(c"/sys/devices/system/clocksource/clocksource0/current_clocksource", &mut buffer);
    let needs_system_call = source.is_some_and(|name| !VDSO_SOURCES.contains(&name.trim_ascii()));
    NEEDS_SYSTEM_CALL.store(needs_system_call, Relaxed);
}

/// Makes `now_ns` use the coarse clock. In seccomp's strict mode, and after `PR_SET_TSC`, the vDSO's `rdtsc` raises
/// SIGSEGV.
pub(crate) fn avoid_tsc() {
    IS_TSC_FORBIDDEN.store(true, Relaxed);
}

/// The current time. Where the exact time is not safe to read, this is the time of the last timer tick, which is a
/// plain load.
pub fn now_ns() -> i64 {
    let is_call_forbidden = NEEDS_SYSTEM_CALL.load(Relaxed) && syscall_gate::may_be_filtered();
    let must_be_coarse = is_call_forbidden || IS_TSC_FORBIDDEN.load(Relaxed);
    let clock = if must_be_coarse { libc::CLOCK_MONOTONIC_COARSE } else { libc::CLOCK_MONOTONIC };
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}
