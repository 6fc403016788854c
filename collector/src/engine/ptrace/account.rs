//! Reads a thread's scheduler counters, and reports the switches that they imply.

use super::gauge::{Gauge, Schedstat};
use super::ledger::{Change, Reading, between};
use crate::engine::{Event, Sink, Task};

use crate::sys;

#[derive(Debug)]
pub struct Account {
    task: Task,
    schedstat: Gauge,
    status: Gauge,
    last: Reading,
    /// How long the tracer has held the thread since.
    held_ns: i64,
    /// How often it had got a CPU at the last reading.
    timeslices: i64,
}

/// Whether it is running or ready, and its counts of sleeps and of preemptions.
fn switches(status: &mut Gauge) -> Option<(bool, u32, u32)> {
    let text = status.read(&mut [0; 8192])?;
    let field = |key: &str| Some(text.rsplit_once(key)?.1.lines().next()?.trim());
    let count = |key: &str| field(key)?.parse::<u64>().ok().map(|count| count as u32);
    Some((
        field("\nState:")?.starts_with('R'),
        count("\nvoluntary_ctxt_switches:")?,
        count("\nnonvoluntary_ctxt_switches:")?,
    ))
}

impl Account {
    /// None where the kernel keeps no scheduler statistics.
    pub fn open(task: Task) -> Option<Account> {
        let (mut schedstat, mut status) = (Gauge::new(task, "schedstat"), Gauge::new(task, "status"));
        let Schedstat { cpu_ns, delay_ns, timeslices } = Schedstat::read(&mut schedstat)?;
        let (_, sleeps, preemptions) = switches(&mut status)?;
        let last = Reading { time_ns: sys::now_ns(), cpu_ns, delay_ns, sleeps, preemptions, is_asleep: false };
        Some(Account { task, schedstat, status, last, held_ns: 0, timeslices })
    }

    /// The thread was just seen asleep, or else it is stopped or has ended.
    pub fn settle(&mut self, is_asleep: bool, sink: &mut dyn Sink) -> Option<()> {
        let time_ns = sys::now_ns();
        let Schedstat { cpu_ns, delay_ns, timeslices } = Schedstat::read(&mut self.schedstat)?;
        if is_asleep && self.last.is_asleep && timeslices == self.timeslices {
            self.last.time_ns = time_ns;
            return Some(());
        }
        let (is_running, sleeps, preemptions) =
            switches(&mut self.status).filter(|(is_running, ..)| !(is_asleep && *is_running))?;
        // A thread that has reported its stop may not have left the CPU yet.
        let sleeps = sleeps.wrapping_add(is_running.into());
        self.timeslices = timeslices;
        let now = Reading { time_ns, cpu_ns, delay_ns, sleeps, preemptions, is_asleep };
        for (at_ns, change) in between(std::mem::replace(&mut self.last, now), now, std::mem::take(&mut self.held_ns)) {
            let event = match change {
                Change::Turns(turn) => Event::Switch(self.task, turn),
                Change::Wakes => Event::Wake { tid: self.task.tid, waker_tid: None },
            };
            sink.handle(at_ns, event);
        }
        Some(())
    }

    /// The tracer is about to let it go on.
    pub fn release(&mut self) {
        self.held_ns = sys::now_ns() - self.last.time_ns;
    }
}
