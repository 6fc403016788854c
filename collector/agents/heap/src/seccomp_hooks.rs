//! The functions through which a program installs a seccomp filter. Both are variadic, and Linux passes their
//! arguments as it does those of a plain function.

use fathom_agent_trace::sandbox::Step;
use libc::{c_int, c_long};

use crate::next::forward;
use crate::{preload, startup};

fn before(step: Step) {
    if step == Step::Nothing {
        return;
    }
    // A library's constructor may install the filter before ours has run, so this is the last chance to start.
    startup::start();
    step.prepare();
    if matches!(step, Step::Filters { .. }) {
        preload::note_filter();
    }
}

#[unsafe(no_mangle)]
extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    before(Step::of_prctl(option, a));
    forward!(PRCTL(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
    before(Step::of_syscall(number, [a, b, c]));
    match number {
        libc::SYS_execve => preload::before_exec(c as preload::Environment),
        libc::SYS_execveat => preload::before_exec(d as preload::Environment),
        _ => {}
    }
    forward!(SYSCALL(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long)
        .unwrap_or(-1)
}
