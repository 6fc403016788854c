//! Attaches to a thread for one stop, waits for that stop, and detaches again.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fathom_core::{Task, Tid};

use crate::engine::attach::no_such_process;
use crate::engine::lock;
use crate::proc;
use crate::sys::alarm::Alarm;
use crate::sys::ptrace::{self, WaitEvent, WaitStatus};

const REAP_PERIOD: Duration = Duration::from_millis(100);

pub struct Tracer {
    /// The threads that have been asked to stop, and not yet released. The reaper's thread shares it.
    tracees: Arc<Mutex<Vec<Task>>>,
    alarm: Alarm,
    /// Dropping it ends the reaper.
    _reaper_keepalive: Sender<()>,
}

impl Tracer {
    /// A tracer that can be used only on the calling thread.
    pub fn new() -> io::Result<Tracer> {
        let tracees = Arc::<Mutex<Vec<Task>>>::default();
        let (keepalive, disconnected) = channel();
        let shared_tracees = tracees.clone();
        let reaper = std::thread::Builder::new().name("fathom-reaper".into());
        reaper.spawn(move || run_reaper(&shared_tracees, &disconnected))?;
        Ok(Tracer { tracees, alarm: Alarm::new()?, _reaper_keepalive: keepalive })
    }

    /// Whether Fathom has the right to attach to the thread, which is not touched.
    pub fn check_rights(tid: Tid) -> io::Result<()> {
        ptrace::check_allowed()?;
        // Opening this file takes the same right.
        match std::fs::File::open(format!("/proc/{tid}/mem")) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(no_such_process()),
            outcome => outcome.map(drop),
        }
    }

    pub fn is_attached(&self, tid: Tid) -> bool {
        lock(&self.tracees).iter().any(|task| task.tid == tid)
    }

    pub fn has_tracees(&self) -> bool {
        !lock(&self.tracees).is_empty()
    }

    /// Attaches to a thread and asks it to stop. `next_stop` reports when it has.
    pub fn request_stop(&mut self, task: Task) -> io::Result<()> {
        ptrace::seize(task.tid)?;
        lock(&self.tracees).push(task);
        if ptrace::interrupt(task.tid).is_err() {
            // A thread that has just executed a program has taken its process's id.
            let _ = ptrace::interrupt(task.pid.main_thread());
        }
        Ok(())
    }

    /// Waits at most `timeout_ns` for a thread to stop. The caller must `release` it.
    pub fn next_stop(&mut self, timeout_ns: i64) -> Option<WaitEvent> {
        let mut outcome = ptrace::try_wait();
        if timeout_ns > 0 && matches!(outcome, Ok(None)) {
            outcome = self.alarm.with_timeout(timeout_ns, ptrace::wait);
        }
        match outcome {
            Ok(Some(WaitEvent { tid, status: WaitStatus::Ended })) => {
                // Reaping a child of this very process would take its exit status.
                if !is_own_child(tid) {
                    ptrace::reap(tid);
                }
                self.forget(tid);
                None
            }
            Ok(stop) => stop,
            // There is no tracee at all.
            Err(_) => {
                lock(&self.tracees).clear();
                None
            }
        }
    }

    /// Detaches, and passes on any signal that the thread was about to get.
    pub fn release(&mut self, stop: WaitEvent) {
        // If this fails the thread has been killed, and the next wait reports its end.
        if ptrace::detach(stop.tid, stop.status.signal()).is_ok() {
            self.forget(stop.tid);
        }
    }

    fn forget(&mut self, tid: Tid) {
        let mut tracees = lock(&self.tracees);
        let by_own_id = tracees.iter().position(|task| task.tid == tid);
        // After an exec it has its process's id, not the one that it was attached under.
        let index = by_own_id.or_else(|| tracees.iter().position(|task| task.pid.main_thread() == tid));
        if let Some(index) = index {
            tracees.swap_remove(index);
        }
    }
}

fn is_own_child(tid: Tid) -> bool {
    proc::status_number(tid, "Tgid") == Some(tid.0) && proc::status_number(tid, "PPid") == Some(proc::own_pid().0)
}

/// The reaper: a thread that reaps tracees that have ended. An exec waits until the threads that it has killed are
/// reaped, and `seize` waits for that exec. So while the tracer is in `seize`, another thread must do the reaping.
fn run_reaper(tracees: &Mutex<Vec<Task>>, disconnected: &Receiver<()>) {
    while disconnected.recv_timeout(REAP_PERIOD) == Err(RecvTimeoutError::Timeout) {
        lock(tracees).retain(|task| {
            let has_ended = !task.is_main_thread() && ptrace::has_ended(task.tid);
            if has_ended {
                ptrace::reap(task.tid);
            }
            !has_ended
        });
    }
}
