//! Reads a traced thread's scheduler counters, and reports the switches that they imply.

use super::gauge::Gauge;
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
    turns: i64,
}

/// Its time on a CPU, its time waiting for one, and how often it has got one.
fn times(schedstat: &mut Gauge) -> Option<(i64, i64, i64)> {
    let text = schedstat.read(&mut [0; 96])?;
    let mut numbers = text.split_ascii_whitespace().map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?))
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
        let ((cpu_ns, delay_ns, turns), (_, sleeps, preemptions)) = (times(&mut schedstat)?, switches(&mut status)?);
        let last = Reading { time_ns: sys::now_ns(), cpu_ns, delay_ns, sleeps, preemptions, is_asleep: false };
        Some(Account { task, schedstat, status, last, held_ns: 0, turns })
    }

    /// Whether it has not run since it was last seen asleep. Stopping it then would only lengthen its wait.
    pub fn is_still_waiting(&mut self) -> bool {
        self.last.is_asleep && times(&mut self.schedstat).is_some_and(|(.., turns)| turns == self.turns)
    }

    /// The thread was just seen asleep, or else it is stopped or has ended.
    pub fn settle(&mut self, is_asleep: bool, sink: &mut dyn Sink) -> Option<()> {
        let (time_ns, (cpu_ns, delay_ns, turns)) = (sys::now_ns(), times(&mut self.schedstat)?);
        if is_asleep && self.last.is_asleep && turns == self.turns {
            self.last.time_ns = time_ns;
            return Some(());
        }
        let (is_running, sleeps, preemptions) =
            switches(&mut self.status).filter(|(is_running, ..)| !(is_asleep && *is_running))?;
        // A thread that has reported its stop may not have left the CPU yet.
        let sleeps = sleeps.wrapping_add(is_running.into());
        self.turns = turns;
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
