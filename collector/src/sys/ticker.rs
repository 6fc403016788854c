//! A timer that breaks one thread out of its blocking call at a steady rate.
//!
//! A tracer must answer its tracees at once and also keep time, and `waitid` has no timeout.

use std::io;

use super::check;

#[derive(Debug)]
pub struct Ticker(libc::timer_t);

extern "C" fn do_nothing(_signal: libc::c_int) {}

impl Ticker {
    /// Starts to interrupt the calling thread every `period_ns`, which is under a second.
    pub fn start(period_ns: i64) -> io::Result<Ticker> {
        let period = libc::timespec { tv_sec: 0, tv_nsec: period_ns };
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
            let ticker = Ticker(timer);
            let setting = libc::itimerspec { it_interval: period, it_value: period };
            check(libc::timer_settime(ticker.0, 0, &setting, std::ptr::null_mut()))?;
            Ok(ticker)
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: the timer was created in `start`, and is deleted only here.
        unsafe { libc::timer_delete(self.0) };
    }
}
