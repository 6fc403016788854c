//! Interposes `syscall`, through which libraries such as libuv make some of their I/O calls, and `prctl`. Through
//! either, a program may install a seccomp filter.

use fathom_agent_preload::{call_at, restrictions, symbols};
use fathom_agent_trace::io::Call;
use libc::{c_int, c_long};

use crate::startup::start_once;
use crate::tracer;

symbols!(PRCTL = c"prctl", SYSCALL = c"syscall");

pub fn resolve_all() {
    for symbol in ALL {
        symbol.resolve();
    }
}

#[unsafe(no_mangle)]
extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    restrictions::before_prctl(option, a, start_once);
    call_at!(PRCTL.address(), (option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    restrictions::before_syscall(number, [a, b, c, d], start_once);
    let begun = Call::of_number(number).and_then(|call| tracer::begin(call, &[a, b, c, d], &SYSCALL));
    let result = call_at!(SYSCALL.address(), (number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long);
    let result = result.unwrap_or(-1);
    if let Some(begun) = &begun {
        // SAFETY: the call has just returned, and had these arguments.
        unsafe { tracer::end(begun, result) };
    }
    result
}
