//! Attaches to a thread for one stop.

use std::io;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::cache::lock;
use crate::engine::Task;
use crate::procfs;
use crate::sys::alarm::Alarm;
use crate::sys::ptrace::{self, Report};

const REAP_EVERY: Duration = Duration::from_millis(100);

pub struct Tracer {
    /// The threads that have been asked to stop, and not yet let go.
    attached: Arc<Mutex<Vec<Task>>>,
    alarm: Alarm,
    /// Dropping it ends the reaper.
    _reaper: Sender<()>,
}

impl Tracer {
    /// For the calling thread.
    pub fn new() -> io::Result<Tracer> {
        let attached = Arc::<Mutex<Vec<Task>>>::default();
        let (reaper, tracer_lives) = channel();
        // An exec waits until the threads that it has killed are reaped, and `seize` waits for that exec. So while
        // the tracer is in `seize`, another thread must do the reaping.
        std::thread::Builder::new().name("fathom-reaper".into()).spawn({
            let attached = attached.clone();
            move || {
                while tracer_lives.recv_timeout(REAP_EVERY) == Err(RecvTimeoutError::Timeout) {
                    lock(&attached).retain(|task| {
                        let has_ended = task.tid != task.pid && ptrace::has_ended(task.tid);
                        if has_ended {
                            ptrace::reap(task.tid);
                        }
                        !has_ended
                    });
                }
            }
        })?;
        Ok(Tracer { attached, alarm: Alarm::new()?, _reaper: reaper })
    }

    /// Whether we have the right to attach to the thread. It is not touched.
    pub fn check_rights(tid: u32) -> io::Result<()> {
        ptrace::check_allowed()?;
        // Opening this file takes the same right.
        match std::fs::File::open(format!("/proc/{tid}/mem")) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            outcome => outcome.map(drop),
        }
    }

    pub fn is_attached(&self, tid: u32) -> bool {
        lock(&self.attached).iter().any(|task| task.tid == tid)
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.attached).is_empty()
    }

    /// The stop is reported by `next_stop`.
    pub fn request_stop(&mut self, task: Task) -> io::Result<()> {
        ptrace::seize(task.tid)?;
        lock(&self.attached).push(task);
        // A thread that has just executed a program has taken its process's id.
        let _ = ptrace::interrupt(task.tid).or_else(|_| ptrace::interrupt(task.pid));
        Ok(())
    }

    /// A thread that has stopped, which the caller must `release`. It waits at most `limit_ns`.
    pub fn next_stop(&mut self, limit_ns: i64) -> Option<(u32, Report)> {
        let mut report = ptrace::wait(false);
        if limit_ns > 0 && matches!(report, Ok(None)) {
            report = self.alarm.limit(limit_ns, || ptrace::wait(true));
        }
        match report {
            Ok(Some((tid, Report::Ended))) => {
                // Where the target is this very process's child, reaping it would take its exit status.
                let is_own_child = procfs::status_number(tid, "Tgid") == Some(tid)
                    && procfs::status_number(tid, "PPid") == Some(std::process::id());
                if !is_own_child {
                    ptrace::reap(tid);
                }
                self.forget(tid);
                None
            }
            Ok(report) => report,
            // There is no tracee at all.
            Err(_) => {
                lock(&self.attached).clear();
                None
            }
        }
    }

    pub fn release(&mut self, tid: u32, report: Report) {
        let signal = if let Report::Signal(signal) = report { signal } else { 0 };
        // If this fails the thread has been killed, and its end is the next report.
        if ptrace::detach(tid, signal).is_ok() {
            self.forget(tid);
        }
    }

    fn forget(&mut self, tid: u32) {
        let mut attached = lock(&self.attached);
        let own = attached.iter().position(|task| task.tid == tid);
        // After an exec it has another id than the one that we attached to.
        if let Some(index) = own.or_else(|| attached.iter().position(|task| task.pid == tid)) {
            attached.swap_remove(index);
        }
    }
}
