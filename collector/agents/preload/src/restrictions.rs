//! What an agent's hooks of `prctl` and `syscall` do before the call, through which a program may install a seccomp
//! filter or execute another.

use fathom_agent_trace::sandbox::Restriction;
use libc::{c_int, c_long};

use crate::environment::{self, Environment};

fn prepare_for(restriction: Restriction, start_agent: fn()) {
    // A library's constructor may install the filter before ours has run, so this is the last chance to start.
    start_agent();
    restriction.comply();
    if restriction.is_seccomp() {
        environment::note_seccomp_filter();
    }
}

pub fn before_prctl(option: c_int, argument: usize, start_agent: fn()) {
    if let Some(restriction) = Restriction::of_prctl(option, argument) {
        prepare_for(restriction, start_agent);
    }
}

#[inline]
pub fn before_syscall(number: c_long, [arg1, arg2, arg3, arg4]: [usize; 4], start_agent: fn()) {
    if let Some(restriction) = Restriction::of_syscall(number, [arg1, arg2, arg3]) {
        prepare_for(restriction, start_agent);
    }
    match number {
        libc::SYS_execve => environment::before_exec(arg3 as Environment),
        libc::SYS_execveat => environment::before_exec(arg4 as Environment),
        _ => {}
    }
}
