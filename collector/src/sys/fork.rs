//! Children that `std::process::Command` cannot make.
//!
//! After a fork only async-signal-safe calls are allowed, so each child's body is a few system calls.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use super::check;
use super::signals::{SignalSet, set_ignored};

/// What a held child puts back before its exec, so that the program starts as it would without Fathom.
pub struct Inheritance {
    pub environment: Vec<CString>,
    pub mask: SignalSet,
    pub ignores_children: bool,
}

/// Forks a child that waits for one byte on `gate`, then executes `arguments`. If that fails, it writes errno there.
/// `parent_end` is the other end of `gate`. `tracer` may trace the child even under Yama.
pub fn fork_held(
    arguments: &[CString],
    (gate, parent_end): (BorrowedFd, BorrowedFd),
    tracer: u32,
    inheritance: &Inheritance,
) -> io::Result<u32> {
    let list = |words: &[CString]| words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>();
    let (pointers, environment) = (list(arguments), list(&inheritance.environment));
    // SAFETY: the child makes only system calls, on memory that was prepared above, and never returns.
    // Both lists end with null, and their strings outlive the call.
    unsafe {
        let pid = check(libc::fork())?;
        if pid > 0 {
            return Ok(pid as u32);
        }
        libc::close(parent_end.as_raw_fd());
        libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(tracer), 0, 0, 0);
        if libc::write(gate.as_raw_fd(), [0u8].as_ptr().cast(), 1) == 1 && read_byte(gate.as_raw_fd()).is_some() {
            // Rust's runtime ignores SIGPIPE, and an exec would pass that on.
            set_ignored(libc::SIGPIPE, false);
            set_ignored(libc::SIGCHLD, inheritance.ignores_children);
            inheritance.mask.make_the_mask();
            libc::execvpe(pointers[0], pointers.as_ptr(), environment.as_ptr());
            let errno = *libc::__errno_location() as u8;
            libc::write(gate.as_raw_fd(), (&raw const errno).cast(), 1);
        }
        libc::_exit(127)
    }
}

/// Forks a child that stays in this process group with the same signals blocked. For each signal number that it
/// reads from `line`, it answers 1 if that signal has reached it too. It exits when the line closes.
pub fn fork_witness(line: BorrowedFd) -> io::Result<u32> {
    // SAFETY: the child makes only system calls, and never returns.
    unsafe {
        let pid = check(libc::fork())?;
        if pid > 0 {
            return Ok(pid as u32);
        }
        // It must not keep its parent's pipes open.
        libc::dup2(line.as_raw_fd(), 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            (1..FALLBACK_DESCRIPTORS).for_each(|fd| _ = libc::close(fd));
        }
        libc::prctl(libc::PR_SET_NAME, c"fathom-signals".as_ptr(), 0, 0, 0);
        while let Some(signal) = read_byte(0) {
            let answer = u8::from(SignalSet::of(&[signal.into()]).wait(Duration::from_millis(20)).is_some());
            libc::write(0, (&raw const answer).cast(), 1);
        }
        libc::_exit(0)
    }
}

/// How many descriptors are closed one by one on a kernel without `close_range`.
const FALLBACK_DESCRIPTORS: RawFd = 1024;

fn read_byte(fd: RawFd) -> Option<u8> {
    let mut byte = 0u8;
    loop {
        // SAFETY: the call writes at most the one byte.
        match check(unsafe { libc::read(fd, (&raw mut byte).cast(), 1) } as i64) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return matches!(result, Ok(1)).then_some(byte),
        }
    }
}

/// Makes `command` start in its own session, with no blocked signal and none of its starter's other descriptors.
pub fn detach(command: &mut Command) {
    let prepare = || {
        SignalSet::of(&[]).make_the_mask();
        // SAFETY: these take only numbers. Descriptors are marked, not closed, as `Command` still needs its own.
        unsafe {
            libc::setsid();
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                (3..FALLBACK_DESCRIPTORS).for_each(|fd| _ = libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC));
            }
        }
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls.
    unsafe { command.pre_exec(prepare) };
}
