//! Interposes `prctl` and `syscall`, through which a program installs a seccomp filter. Both are variadic, and Linux
//! passes their arguments as it does those of a plain function.

use fathom_agent_preload::restrictions;
use libc::{c_int, c_long};

use crate::original::call_original;
use crate::startup::start_once;

#[unsafe(no_mangle)]
extern "C" fn prctl(option: c_int, arg1: usize, arg2: usize, arg3: usize, arg4: usize) -> c_int {
    restrictions::before_prctl(option, arg1, start_once);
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
    restrictions::before_syscall(number, [arg1, arg2, arg3, arg4], start_once);
    let result = call_original!(
        SYSCALL(number: c_long, arg1: usize, arg2: usize, arg3: usize, arg4: usize, arg5: usize, arg6: usize) -> c_long
    );
    result.unwrap_or(-1)
}
