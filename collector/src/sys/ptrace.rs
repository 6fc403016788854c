//! The ptrace requests of the ptrace engine. They must all come from the thread that seized the tracee.

use std::io;
use std::mem::MaybeUninit;

use super::check;
use crate::arch::{GET_REGISTERS, SET_REGISTERS, StoppedRegisters};

/// What a tracee has to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// It stays a zombie until `reap`.
    Ended,
    /// It is about to get this signal.
    Signal(i32),
    /// Job control has stopped it.
    GroupStop,
    /// It was interrupted, continued, or has just been born.
    Trap,
    Cloned,
    Execed,
}

fn plain_request(request: libc::c_uint, tid: u32, data: usize) -> io::Result<()> {
    // SAFETY: callers pass only requests that take `data` as a number, and so touch none of our memory.
    check(unsafe { libc::ptrace(request as _, tid, 0usize, data) }).map(drop)
}

/// Starts tracing the thread and all that it creates. It is not stopped, and it runs on if the tracer dies.
/// A child of `vfork` only ever executes another program, so it can be left out.
pub fn seize(tid: u32, follows_vfork: bool) -> io::Result<()> {
    let vfork = if follows_vfork { libc::PTRACE_O_TRACEVFORK } else { 0 };
    let options = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEEXEC | vfork;
    plain_request(libc::PTRACE_SEIZE as _, tid, options as usize)
}

pub fn interrupt(tid: u32) -> io::Result<()> {
    plain_request(libc::PTRACE_INTERRUPT as _, tid, 0)
}

/// Lets it run, with `signal` delivered unless that is 0.
pub fn resume(tid: u32, signal: i32) -> io::Result<()> {
    plain_request(libc::PTRACE_CONT as _, tid, signal as usize)
}

/// The same, and it is no longer traced.
pub fn detach(tid: u32, signal: i32) -> io::Result<()> {
    plain_request(libc::PTRACE_DETACH as _, tid, signal as usize)
}

/// Leaves it stopped by job control, so that SIGCONT wakes it as usual.
pub fn listen(tid: u32) -> io::Result<()> {
    plain_request(libc::PTRACE_LISTEN as _, tid, 0)
}

/// The new thread after `Cloned`; the thread's earlier id after `Execed`.
pub fn event_tid(tid: u32) -> io::Result<u32> {
    let mut message: libc::c_ulong = 0;
    // SAFETY: the request writes one `c_ulong`.
    check(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, tid, 0usize, &mut message) })?;
    Ok(message as u32)
}

pub fn registers(tid: u32) -> io::Result<StoppedRegisters> {
    let mut registers = MaybeUninit::zeroed();
    // SAFETY: the request writes the one field of `StoppedRegisters`, for which zeros are valid too.
    unsafe {
        check(libc::ptrace(GET_REGISTERS, tid, 0usize, registers.as_mut_ptr()))?;
        Ok(StoppedRegisters(registers.assume_init()))
    }
}

pub fn set_registers(tid: u32, registers: &StoppedRegisters) -> io::Result<()> {
    // SAFETY: the request reads the one field of `StoppedRegisters`.
    check(unsafe { libc::ptrace(SET_REGISTERS, tid, 0usize, &raw const registers.0) }).map(drop)
}

/// Only this thread's tracees, not those of another run.
const OWN_TRACEES: libc::c_int = libc::__WALL | libc::__WNOTHREAD;

/// The next report; None if there is none yet, or a signal ended the wait. The report is left with the kernel until
/// the tracee is resumed, so a signal that it was about to get is still delivered if the tracer is killed in between.
pub fn wait(blocks: bool) -> io::Result<Option<(u32, Report)>> {
    let flags = libc::WEXITED | libc::WNOWAIT | OWN_TRACEES | if blocks { 0 } else { libc::WNOHANG };
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `waitid` writes one `siginfo_t`, of the kind that has a pid and a status.
    let (tid, code, status) = unsafe {
        match check(libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), flags)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(None),
            result => result?,
        };
        let info = info.assume_init();
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    let report = match (code, status >> 8, status & 0xff) {
        _ if tid == 0 => return Ok(None),
        (libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED, ..) => Report::Ended,
        (_, 0, signal) => Report::Signal(signal),
        (_, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Report::Trap,
        (_, libc::PTRACE_EVENT_STOP, _) => Report::GroupStop,
        (_, libc::PTRACE_EVENT_EXEC, _) => Report::Execed,
        _ => Report::Cloned,
    };
    Ok(Some((tid, report)))
}

/// Takes a report off the kernel's hands. An ended tracee then passes to its real parent.
pub fn reap(tid: u32) {
    // SAFETY: a null status pointer is allowed.
    unsafe { libc::waitpid(tid as i32, std::ptr::null_mut(), libc::WNOHANG | OWN_TRACEES) };
}
