//! Signals taken as messages: blocked, and waited for.

use std::mem::MaybeUninit;
use std::time::Duration;

use fathom_core::Pid;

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

    /// Blocks exactly these in this thread.
    pub(crate) fn set_as_mask(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    /// Takes one pending signal of this set, which must be blocked.
    pub fn wait(&self, timeout: Duration) -> Option<i32> {
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the set and the timeout are initialised, and the info pointer may be null.
        super::check(unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &timeout) }).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignored,
}

/// Sets a signal's disposition, and returns the one that an exec would have passed on before the call. For a handler,
/// that is `Default`.
pub fn set_disposition(signal: i32, disposition: Disposition) -> Disposition {
    let action = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignored => libc::SIG_IGN,
    };
    // SAFETY: neither disposition runs any code of ours.
    let before = unsafe { libc::signal(signal, action) };
    if before == libc::SIG_IGN { Disposition::Ignored } else { Disposition::Default }
}

/// Makes a write beyond the limit on file size fail, where it would end this process. Unlike ignoring the signal,
/// this does not pass on to the programs that are started.
pub fn survive_file_size_limit() {
    extern "C" fn nothing(_: libc::c_int) {}
    if set_disposition(libc::SIGXFSZ, Disposition::Ignored) != Disposition::Ignored {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGXFSZ, nothing as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    }
}

/// Starts a thread that has blocked every signal which a launch or an attach waits for, and so never takes one.
pub fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<T>> {
    let awaited = [SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2];
    let before = SignalSet::of(&awaited).block();
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    before.set_as_mask();
    spawned
}

pub fn unblock_all() {
    SignalSet::of(&[]).set_as_mask();
}

pub fn send(pid: Pid, signal: i32) {
    // Zero and negative numbers would name whole groups.
    if let Ok(pid @ 1..) = i32::try_from(pid.0) {
        // SAFETY: `kill` takes only numbers.
        unsafe { libc::kill(pid, signal) };
    }
}
