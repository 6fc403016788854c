//! Measures how much of the target's CPUs other programs have had, and how long that kept the target waiting.
//!
//! A thread that is ready may also be held back by its own siblings or by a quota. So its wait counts only as far as
//! the target left its CPUs unused and other programs did use them.

use std::collections::BTreeSet;

use fathom_core::{Task, Tid};
use fathom_schemas::measured::Neighbours;
use rustc_hash::FxHashMap;

use crate::capacity::{CpuLimits, WORKING_SAMPLES};
use crate::clock;
use crate::proc::{self, Schedstat};

/// The limits of this many threads are read in a period: those that wanted a CPU most.
const THREADS_FOR_LIMITS: usize = 4;

/// The machine's counters at one moment.
struct MachineReading {
    /// By CPU, without interrupts, which may be the target's own.
    busy_ns: FxHashMap<u32, i64>,
    forks: i64,
    /// The CPU time of this process.
    recorder_ns: i64,
}

impl MachineReading {
    fn now() -> Option<MachineReading> {
        let recorder_ns = clock::process_cpu_ns(proc::own_pid())?;
        let mut reading = MachineReading { busy_ns: FxHashMap::default(), forks: 0, recorder_ns };
        for line in proc::read("/proc/stat")?.lines() {
            let mut words = line.split_ascii_whitespace();
            let key = words.next().unwrap_or_default();
            let mut numbers = words.filter_map(|word| word.parse::<i64>().ok());
            if key == "processes" {
                reading.forks = numbers.next()?;
            } else if let Some(Ok(cpu)) = key.strip_prefix("cpu").map(str::parse) {
                // The first three are user, nice and system time.
                reading.busy_ns.insert(cpu, numbers.take(3).sum::<i64>() * proc::clock_tick_ns());
            }
        }
        Some(reading)
    }

    fn busy_since(&self, before: &MachineReading, cpus: &BTreeSet<u32>) -> i64 {
        cpus.iter().filter_map(|cpu| Some(self.busy_ns.get(cpu)? - before.busy_ns.get(cpu)?)).sum()
    }
}

/// One period between two polls. All but `elapsed_ns` are summed over CPUs or threads.
#[derive(Clone, Copy)]
struct Period {
    elapsed_ns: i64,
    /// The time that the target's affinity and quota let it have.
    usable_ns: i64,
    own_ns: i64,
    ready_ns: i64,
    others_ns: i64,
}

impl Period {
    /// The elapsed time that the target would have saved without the other programs.
    fn lost_ns(self) -> i64 {
        let taken_ns = self.ready_ns.min(self.others_ns).min(self.usable_ns - self.own_ns).max(0);
        let wanted_cpus = (taken_ns + self.own_ns) as f64 / self.elapsed_ns as f64;
        (taken_ns as f64 / wanted_cpus.max(1.0)) as i64
    }
}

struct ThreadDemand {
    ready_ns: i64,
    /// How long each thread ran or was ready.
    by_thread: Vec<(i64, Tid)>,
}

#[derive(Default)]
pub struct NeighbourMeter {
    machine: Option<MachineReading>,
    threads: FxHashMap<Tid, Schedstat>,
    limits: CpuLimits,
}

impl NeighbourMeter {
    /// Begins a period, without counting the time since the last one.
    pub fn restart(&mut self, threads: &[Task]) {
        self.machine = MachineReading::now();
        self.read_threads(threads);
    }

    /// Ends a period in which the target has used `own_ns` of CPU time, adds it to `totals`, and begins the next.
    pub fn measure(&mut self, threads: &[Task], elapsed_ns: i64, own_ns: i64, totals: &mut Option<Neighbours>) {
        let before = std::mem::replace(&mut self.machine, MachineReading::now());
        let ThreadDemand { ready_ns, by_thread } = self.read_threads(threads);
        self.observe_limits(by_thread);
        let (Some(before), Some(now)) = (before, &self.machine) else { return };
        let cpus = self.limits.allowed_cpus();
        if cpus.is_empty() {
            return;
        }
        let capacity_ns = elapsed_ns * cpus.len() as i64;
        let quota_ns = self.limits.quota_cpus().map(|quota| (quota * elapsed_ns as f64) as i64);
        let others_ns = now.busy_since(&before, cpus) - own_ns - (now.recorder_ns - before.recorder_ns);
        let others_ns = others_ns.clamp(0, capacity_ns);
        let usable_ns = capacity_ns.min(quota_ns.unwrap_or(i64::MAX));
        let totals = totals.get_or_insert_default();
        totals.observed_ns += elapsed_ns;
        totals.capacity_ns += capacity_ns;
        totals.busy_ns += others_ns;
        totals.lost_ns += Period { elapsed_ns, usable_ns, own_ns, ready_ns, others_ns }.lost_ns();
        totals.forks += now.forks - before.forks;
    }

    /// Reads each thread's counters, and returns what they have added since the last time.
    fn read_threads(&mut self, threads: &[Task]) -> ThreadDemand {
        let before = std::mem::take(&mut self.threads);
        let mut ready_ns = 0;
        let mut by_thread = Vec::new();
        for &task in threads {
            let text = proc::read_small(&proc::task_path(task, "schedstat"), &mut [0; 96]);
            let Some(now) = text.and_then(|text| Schedstat::parse(&text)) else { continue };
            let earlier = before.get(&task.tid).copied().unwrap_or_default();
            let delay_ns = (now.run_delay_ns - earlier.run_delay_ns).max(0);
            ready_ns += delay_ns;
            by_thread.push((delay_ns + now.cpu_ns - earlier.cpu_ns, task.tid));
            self.threads.insert(task.tid, now);
        }
        ThreadDemand { ready_ns, by_thread }
    }

    /// Reads the affinity and quota of the threads that wanted a CPU most. A shell that only waits for them may have
    /// other limits.
    fn observe_limits(&mut self, mut by_thread: Vec<(i64, Tid)>) {
        by_thread.sort_unstable_by_key(|&(ns, _)| -ns);
        let most_ns = by_thread.first().map_or(0, |&(ns, _)| ns);
        for &(_, tid) in by_thread.iter().take(THREADS_FOR_LIMITS).filter(|&&(ns, _)| 4 * ns >= most_ns) {
            self.limits.observe(tid, WORKING_SAMPLES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_that_other_programs_cause_is_lost() {
        let lost = |usable_ns, own_ns, ready_ns, others_ns| {
            Period { elapsed_ns: 100, usable_ns, own_ns, ready_ns, others_ns }.lost_ns()
        };
        assert_eq!(lost(200, 30, 70, 170), 70, "one thread among many programs");
        assert_eq!(lost(200, 50, 350, 150), 75, "four threads among many programs");
        assert_eq!(lost(200, 200, 600, 0), 0, "it crowds the CPUs itself");
        assert_eq!(lost(20, 20, 80, 180), 0, "a quota holds it back");
        assert_eq!(lost(200, 1, 2, 199), 2, "it is idle");
    }
}
