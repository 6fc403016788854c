//! Signals taken as messages: blocked, and waited for.

use std::mem::MaybeUninit;
use std::time::Duration;

pub use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn of(signals: &[i32]) -> SignalSet {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set, and `sigaddset` refuses a wrong number.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for &signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            SignalSet(set.assume_init())
        }
    }

    fn change_mask(&self, how: libc::c_int) -> SignalSet {
        let mut before = SignalSet::of(&[]);
        // SAFETY: both pointers are to initialised sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Blocks these in this thread and in those that it starts, and returns the mask as it was.
    pub fn block(&self) -> SignalSet {
        self.change_mask(libc::SIG_BLOCK)
    }

    pub fn make_the_mask(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    /// Takes one pending signal of this set, which must be blocked.
    pub fn wait(&self, limit: Duration) -> Option<i32> {
        let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        // SAFETY: the set and the limit are initialised, and the info pointer may be null.
        super::check(unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &limit) }).ok()
    }
}

/// Sets whether `signal` is ignored or has its default action, and returns whether it was ignored.
pub fn set_ignored(signal: i32, is_ignored: bool) -> bool {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

/// Makes a write beyond the limit on file size fail, where it would end this process. Unlike ignoring the signal,
/// this does not pass on to the programs that are started.
pub fn survive_file_size_limit() {
    extern "C" fn nothing(_: libc::c_int) {}
    if !set_ignored(libc::SIGXFSZ, true) {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGXFSZ, nothing as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    }
}

pub fn send(pid: u32, signal: i32) {
    // Zero and negative numbers would name whole groups.
    if let Ok(pid @ 1..) = i32::try_from(pid) {
        // SAFETY: `kill` takes only numbers.
        unsafe { libc::kill(pid, signal) };
    }
}
