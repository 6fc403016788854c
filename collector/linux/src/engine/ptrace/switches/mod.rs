//! Reports a thread's context switches without perf. It reads the scheduler's counters whenever the thread is off its
//! CPU, and `inference` works out the switches between two readings.

mod inference;

use fathom_core::{Event, EventSink, Task};

use inference::{Reading, Transition, transitions_between};

use super::cached_file::CachedFile;
use crate::clock;

#[derive(Debug)]
pub struct SwitchTracker {
    task: Task,
    schedstat_file: CachedFile,
    status_file: CachedFile,
    last: Reading,
    /// How often the thread had got a CPU at the last reading.
    last_timeslices: i64,
    /// How long the engine has kept the thread stopped since the last reading.
    stopped_ns: i64,
}

impl SwitchTracker {
    /// Takes the first reading. None where the kernel keeps no scheduler statistics.
    pub fn start(task: Task) -> Option<SwitchTracker> {
        let mut schedstat_file = CachedFile::of_task(task, "schedstat");
        let mut status_file = CachedFile::of_task(task, "status");
        let schedstat = schedstat_file.read_schedstat()?;
        let status = SwitchCounts::read(&mut status_file)?;
        let last = Reading {
            time: clock::now(),
            cpu_ns: schedstat.cpu_ns,
            run_delay_ns: schedstat.run_delay_ns,
            sleeps: status.sleeps,
            preemptions: status.preemptions,
            is_asleep: false,
        };
        Some(SwitchTracker {
            task,
            schedstat_file,
            status_file,
            last,
            last_timeslices: schedstat.timeslices,
            stopped_ns: 0,
        })
    }

    /// Reports the switches since the last reading, of a thread that was just seen asleep.
    pub fn report_until_sleep(&mut self, sink: &mut dyn EventSink) {
        let is_asleep = true;
        self.report(is_asleep, sink);
    }

    /// Reports the switches since the last reading, of a thread that the engine has stopped or that has exited.
    pub fn report_until_stop(&mut self, sink: &mut dyn EventSink) {
        let is_asleep = false;
        self.report(is_asleep, sink);
    }

    /// Notes how long the stop has lasted, as the engine is about to let the thread go.
    pub fn note_release(&mut self) {
        self.stopped_ns = clock::now() - self.last.time;
    }

    fn report(&mut self, is_asleep: bool, sink: &mut dyn EventSink) {
        let time = clock::now();
        let Some(schedstat) = self.schedstat_file.read_schedstat() else { return };
        let is_same_sleep = is_asleep && self.last.is_asleep && schedstat.timeslices == self.last_timeslices;
        if is_same_sleep {
            self.last.time = time;
            return;
        }
        let Some(status) = SwitchCounts::read(&mut self.status_file) else { return };
        let has_woken_again = is_asleep && status.is_runnable;
        if has_woken_again {
            return;
        }
        // A thread that has reported its stop may not have left the CPU yet, so that sleep is not yet counted.
        let sleeps = if status.is_runnable { status.sleeps.wrapping_add(1) } else { status.sleeps };
        let current = Reading {
            time,
            cpu_ns: schedstat.cpu_ns,
            run_delay_ns: schedstat.run_delay_ns,
            sleeps,
            preemptions: status.preemptions,
            is_asleep,
        };
        for (time, transition) in transitions_between(self.last, current, self.stopped_ns) {
            let event = match transition {
                Transition::Switch(kind) => Event::Switch(self.task, kind),
                Transition::Wake => Event::Wake { tid: self.task.tid, waker: None },
            };
            sink.handle(time, event);
        }
        self.last = current;
        self.last_timeslices = schedstat.timeslices;
        self.stopped_ns = 0;
    }
}

/// Three lines of a thread's `status`. It is read while the thread is stopped, so the others are not parsed.
struct SwitchCounts {
    is_runnable: bool,
    sleeps: u32,
    preemptions: u32,
}

impl SwitchCounts {
    fn read(status_file: &mut CachedFile) -> Option<SwitchCounts> {
        let text = status_file.read(&mut [0; 8192])?;
        let field = |key: &str| {
            let (_, rest) = text.rsplit_once(key)?;
            Some(rest.lines().next()?.trim())
        };
        let count = |key: &str| Some(field(key)?.parse::<u64>().ok()? as u32);
        Some(SwitchCounts {
            is_runnable: field("\nState:")?.starts_with('R'),
            sleeps: count("\nvoluntary_ctxt_switches:")?,
            preemptions: count("\nnonvoluntary_ctxt_switches:")?,
        })
    }
}
