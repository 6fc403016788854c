//! A timer that breaks one thread out of its blocking call. A tracer must keep time, and `waitid` has no timeout.

use std::io;

use super::check;

const MIN_PERIOD_NS: i64 = 50_000;

#[derive(Debug)]
pub struct Alarm(libc::timer_t);

extern "C" fn do_nothing(_signal: libc::c_int) {}

impl Alarm {
    /// A timer that interrupts the calling thread.
    pub fn new() -> io::Result<Alarm> {
        // SAFETY: zeros are valid for both structs, every pointer is to a live local, and the handler does nothing.
        // Without SA_RESTART the signal ends a wait with EINTR.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as usize;
            check(libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()))?;

            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGALRM;
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer = std::ptr::null_mut();
            check(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer))?;
            Ok(Alarm(timer))
        }
    }

    /// Runs `wait`, and interrupts it after `timeout_ns`, which is under a second.
    pub fn with_timeout<T>(&self, timeout_ns: i64, wait: impl FnOnce() -> T) -> T {
        // It repeats, as the first signal may come before the wait has begun.
        self.repeat_every(timeout_ns.max(MIN_PERIOD_NS));
        let outcome = wait();
        self.repeat_every(0);
        outcome
    }

    /// Sets the timer's period. 0 stops it.
    fn repeat_every(&self, period_ns: i64) {
        let period = libc::timespec { tv_sec: 0, tv_nsec: period_ns };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the timer lives as long as `self`, and the setting is a live local.
        unsafe { libc::timer_settime(self.0, 0, &setting, std::ptr::null_mut()) };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the timer was created in `new`, and is deleted only here.
        unsafe { libc::timer_delete(self.0) };
    }
}
