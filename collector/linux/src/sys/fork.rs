//! Children that `std::process::Command` cannot make.
//!
//! After a fork only async-signal-safe calls are allowed, so each child's body is a few system calls.
//!
//! A *held* child is a launched target that waits before its exec, so that a recorder can attach first.

use std::ffi::{CString, c_char};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use fathom_core::Pid;

use super::check;
use super::signals::{Disposition, SignalSet, set_disposition};

/// How many descriptors are closed one by one on a kernel without `close_range`.
const FALLBACK_DESCRIPTORS: RawFd = 1024;

/// What a held child puts back before its exec, so that the program starts as it would without Fathom.
#[derive(Clone, Copy)]
pub struct SignalState {
    pub mask: SignalSet,
    pub sigchld: Disposition,
}

/// The socket pair on which a held child waits before its exec.
pub struct ExecGate<'a> {
    pub child_end: BorrowedFd<'a>,
    pub parent_end: BorrowedFd<'a>,
}

fn null_terminated(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

/// Forks a child that lets `tracer` trace it even under Yama, and says so with one byte on `gate`. It then waits for
/// one byte there, and executes `arguments`. If that fails, it writes errno there.
pub fn fork_held(
    arguments: &[CString],
    environment: &[CString],
    signals: SignalState,
    gate: ExecGate,
    tracer: Pid,
) -> io::Result<Pid> {
    let arguments = null_terminated(arguments);
    let environment = null_terminated(environment);
    let child_end = gate.child_end.as_raw_fd();
    // SAFETY: the child makes only system calls, on memory that was prepared above, and never returns.
    // Both lists end with null, and their strings outlive the call.
    unsafe {
        let pid = check(libc::fork())?;
        if pid > 0 {
            return Ok(Pid(pid as u32));
        }
        libc::close(gate.parent_end.as_raw_fd());
        libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(tracer.0), 0, 0, 0);
        if write_byte(child_end, 0) && read_byte(child_end).is_some() {
            // Rust's runtime ignores SIGPIPE, and an exec would pass that on.
            set_disposition(libc::SIGPIPE, Disposition::Default);
            set_disposition(libc::SIGCHLD, signals.sigchld);
            signals.mask.set_as_mask();
            libc::execvpe(arguments[0], arguments.as_ptr(), environment.as_ptr());
            write_byte(child_end, *libc::__errno_location() as u8);
        }
        libc::_exit(127)
    }
}

/// Forks a child that stays in this process group with the same signals blocked. For each signal number that it
/// reads from `socket`, it answers 1 if that signal has reached it too. It exits when the socket closes.
pub fn fork_signal_detector(socket: BorrowedFd) -> io::Result<Pid> {
    // SAFETY: the child makes only system calls, and never returns.
    unsafe {
        let pid = check(libc::fork())?;
        if pid > 0 {
            return Ok(Pid(pid as u32));
        }
        // It must not keep its parent's pipes open.
        libc::dup2(socket.as_raw_fd(), 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            for fd in 1..FALLBACK_DESCRIPTORS {
                libc::close(fd);
            }
        }
        libc::prctl(libc::PR_SET_NAME, c"fathom-signals".as_ptr(), 0, 0, 0);
        while let Some(signal) = read_byte(0) {
            let has_arrived = SignalSet::of(&[signal.into()]).wait(Duration::from_millis(20)).is_some();
            write_byte(0, has_arrived.into());
        }
        libc::_exit(0)
    }
}

fn read_byte(fd: RawFd) -> Option<u8> {
    let mut byte = 0u8;
    loop {
        // SAFETY: the call writes at most the one byte.
        match check(unsafe { libc::read(fd, (&raw mut byte).cast(), 1) } as i64) {
            Ok(1) => return Some(byte),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return None,
        }
    }
}

/// Returns whether it was written.
fn write_byte(fd: RawFd, byte: u8) -> bool {
    // SAFETY: the call reads the one byte.
    unsafe { libc::write(fd, (&raw const byte).cast(), 1) == 1 }
}

/// Makes `command` start in its own session, with no blocked signal and none of its starter's other descriptors.
pub fn detach(command: &mut Command) {
    let prepare = || {
        SignalSet::of(&[]).set_as_mask();
        // SAFETY: these take only numbers. Descriptors are marked, not closed, as `Command` still needs its own.
        unsafe {
            libc::setsid();
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                for fd in 3..FALLBACK_DESCRIPTORS {
                    libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls.
    unsafe { command.pre_exec(prepare) };
}
