//! Interposes `prctl` and `syscall`, through which a program installs a seccomp filter. Both are variadic, and Linux
//! passes their arguments as it does those of a plain function.

use fathom_agent_trace::sandbox::Restriction;
use libc::{c_int, c_long};

use crate::original::call_original;
use crate::preload::{self, Environment};
use crate::startup;

fn prepare_for(restriction: Restriction) {
    // A library's constructor may install the filter before ours has run, so this is the last chance to start.
    startup::start_once();
    restriction.comply();
    if restriction.is_seccomp() {
        preload::note_seccomp_filter();
    }
}

#[unsafe(no_mangle)]
extern "C" fn prctl(option: c_int, arg1: usize, arg2: usize, arg3: usize, arg4: usize) -> c_int {
    if let Some(restriction) = Restriction::of_prctl(option, arg1) {
        prepare_for(restriction);
    }
    call_original!(PRCTL(option: c_int, arg1: usize, arg2: usize, arg3: usize, arg4: usize) -> c_int).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn syscall(
    number: c_long,
    arg1: usize,
    arg2: usize,
    arg3: usize,
    arg4: usize,
    arg5: usize,
    arg6: usize,
) -> c_long {
    if let Some(restriction) = Restriction::of_syscall(number, [arg1, arg2, arg3]) {
        prepare_for(restriction);
    }
    match number {
        libc::SYS_execve => preload::before_exec(arg3 as Environment),
        libc::SYS_execveat => preload::before_exec(arg4 as Environment),
        _ => {}
    }
    let result = call_original!(
        SYSCALL(number: c_long, arg1: usize, arg2: usize, arg3: usize, arg4: usize, arg5: usize, arg6: usize) -> c_long
    );
    result.unwrap_or(-1)
}
