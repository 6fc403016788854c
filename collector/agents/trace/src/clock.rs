//! `CLOCK_MONOTONIC`, read in a way that a sandbox allows.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{sandbox, shared};

/// The clock sources that the vDSO reads by itself. For the others it makes a system call.
const VDSO_SOURCES: [&[u8]; 4] = [b"tsc", b"kvm-clock", b"hyperv_clocksource_tsc_page", b"arch_sys_counter"];

static NEEDS_SYSTEM_CALL: AtomicBool = AtomicBool::new(false);
static IS_TSC_FORBIDDEN: AtomicBool = AtomicBool::new(false);

pub(crate) fn check_source() {
    let mut buffer = [0; 64];
    let source = shared::read_file(c"/sys/devices/system/clocksource/clocksource0/current_clocksource", &mut buffer);
    NEEDS_SYSTEM_CALL.store(source.is_some_and(|name| !VDSO_SOURCES.contains(&name.trim_ascii())), Relaxed);
}

/// In seccomp's strict mode, and after `PR_SET_TSC`, the vDSO's `rdtsc` raises SIGSEGV.
pub fn avoid_tsc() {
    IS_TSC_FORBIDDEN.store(true, Relaxed);
}

/// Where the exact time is not safe to read, this is the time of the last timer tick, which is a plain load.
pub fn now_ns() -> i64 {
    let is_unsafe = IS_TSC_FORBIDDEN.load(Relaxed) || (NEEDS_SYSTEM_CALL.load(Relaxed) && sandbox::may_be_filtered());
    let clock = if is_unsafe { libc::CLOCK_MONOTONIC_COARSE } else { libc::CLOCK_MONOTONIC };
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}
