//! The functions through which a program installs a seccomp filter. Both are variadic, and Linux passes their
//! arguments as it does those of a plain function.

use fathom_agent_trace::{clock, sandbox};
use libc::{c_int, c_long};

use crate::next::forward;
use crate::{preload, startup};

/// A library's constructor may install the filter before ours has run, so this is the last chance to start.
fn before_filter(is_strict: bool) {
    startup::start();
    if is_strict {
        clock::avoid_tsc();
    }
    sandbox::expect_filter();
    preload::note_filter();
}

fn before_prctl(option: c_int, argument: usize) {
    match option {
        libc::PR_SET_SECCOMP => before_filter(argument as u32 == libc::SECCOMP_MODE_STRICT),
        // A filter often follows, and its own call may bypass the C library.
        libc::PR_SET_NO_NEW_PRIVS => {
            startup::start();
            sandbox::expect_filter();
        }
        libc::PR_SET_TSC => clock::avoid_tsc(),
        _ => {}
    }
}

#[unsafe(no_mangle)]
extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    before_prctl(option, a);
    forward!(PRCTL(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    match number {
        libc::SYS_prctl => before_prctl(a as c_int, b),
        // libseccomp probes the kernel with calls that must fail: strict mode with flags, and a null filter.
        libc::SYS_seccomp if a as u32 == libc::SECCOMP_SET_MODE_STRICT && b as u32 == 0 => before_filter(true),
        libc::SYS_seccomp if a as u32 == libc::SECCOMP_SET_MODE_FILTER && c != 0 => before_filter(false),
        libc::SYS_execve => preload::before_exec(c as preload::Environment),
        libc::SYS_execveat => preload::before_exec(d as preload::Environment),
        _ => {}
    }
    forward!(SYSCALL(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long)
        .unwrap_or(-1)
}
