//! What a run counts and does not sample: the kernel's resource accounting, and the totals of performance counters.

use serde::{Deserialize, Serialize};

/// The resources that the target has used, as the kernel accounts for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub user_ns: i64,
    pub kernel_ns: i64,
    pub minor_faults: i64,
    pub major_faults: i64,
    /// Bytes read, then bytes written, through system calls of any kind. None without the permission to see them.
    pub called_bytes: Option<[i64; 2]>,
    /// The calls that read, then those that wrote. The kernel leaves out `recv` and `send` and their kin.
    pub calls: Option<[i64; 2]>,
    /// Bytes read from disks, then bytes written to them.
    pub disk_bytes: Option<[i64; 2]>,
    /// Voluntary context switches, then involuntary ones.
    pub switches: Option<[i64; 2]>,
    /// Peak resident memory. 0 if the target ended before that could be read.
    pub peak_bytes: i64,
}

/// The time that the target's threads spent in each scheduler state, from polling them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadStateTotals {
    pub running_ns: i64,
    /// Waiting for a CPU.
    pub ready_ns: i64,
    /// Blocked on a disk, or in another wait that no signal ends.
    pub disk_ns: i64,
    /// Blocked on a futex: a lock, a condition or another thread's end.
    pub futex_ns: i64,
    pub asleep_ns: i64,
    /// The elapsed time in which several threads did some work. A shell that only waits for a program does none.
    pub shared_ns: i64,
    pub most_threads: u32,
    pub uses_openmp: bool,
    pub uses_gpu: bool,
}

/// What other programs did to the target's CPUs, and what the machine as a whole started, while the target was polled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Neighbours {
    /// The elapsed time that the other figures cover.
    pub observed_ns: i64,
    /// The time of the CPUs that the target may use.
    pub capacity_ns: i64,
    /// The part of that which other programs had. Fathom is not among those.
    pub busy_ns: i64,
    /// The elapsed time that the target lost, as its threads were ready while other programs ran.
    pub lost_ns: i64,
    /// The processes and threads that began on the whole machine, the target's among them.
    pub forks: i64,
}

/// An event's total over a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub event: String,
    /// What the counter saw.
    pub value: u64,
    /// How long the event was enabled.
    pub enabled_ns: u64,
    /// How long it had a hardware counter. That is less than `enabled_ns` when events are multiplexed.
    pub running_ns: u64,
}

impl Count {
    /// The part of the time that it counted.
    pub fn coverage(&self) -> f64 {
        let part = self.running_ns as f64 / self.enabled_ns.max(1) as f64;
        // The two times differ a little even without multiplexing.
        let least_full_coverage = 0.98;
        if part > least_full_coverage || self.enabled_ns == 0 { 1.0 } else { part }
    }

    /// The value scaled up for multiplexing. None if the event never got a counter.
    pub fn estimate(&self) -> Option<f64> {
        (self.coverage() > 0.0).then(|| self.value as f64 / self.coverage())
    }
}

/// A kind of core, and how its events give the top-down metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoreKind {
    /// What the names of its events begin with: empty, or on a hybrid processor such as `cpu_atom_`.
    pub prefix: String,
    pub name: String,
    /// Names and formulas, each of which may use those before it. Empty where no table fits the core.
    pub formulas: Vec<(String, String)>,
}

/// The names of the counters that every run records.
pub mod level {
    pub const CPU: &str = "cpu";
    pub const MEMORY: &str = "memory";
    pub const READ: &str = "io_read";
    pub const WRITTEN: &str = "io_written";
    /// These three are rates a second, which are worked out from the calls of an I/O run.
    pub const IO_CALLS: &str = "io_calls";
    pub const SYNCS: &str = "io_syncs";
    pub const ROUND_TRIPS: &str = "io_round_trips";
    /// Begins the name of a GPU engine's counter. The engine's name follows.
    pub const GPU_PREFIX: &str = "gpu_busy:";

    pub fn title(name: &str) -> String {
        match name {
            CPU => "CPU".to_owned(),
            MEMORY => "Resident memory".to_owned(),
            READ => "I/O read".to_owned(),
            WRITTEN => "I/O written".to_owned(),
            IO_CALLS => "I/O calls/s".to_owned(),
            SYNCS => "Syncs/s".to_owned(),
            ROUND_TRIPS => "Round trips/s".to_owned(),
            _ => name.strip_prefix(GPU_PREFIX).map_or(name.to_owned(), |engine| format!("GPU {engine}")),
        }
    }
}

/// The codes of the diagnostics that say why an analysis lacks something.
pub mod lack {
    pub const COUNTERS: &str = "no_hardware_counters";
    pub const TABLE: &str = "no_pipeline_table";
    pub const GROUPS: &str = "no_group_samples";
    pub const LOADS: &str = "no_load_samples";
    pub const ADDRESSES: &str = "no_fault_addresses";
    pub const HEAP: &str = "no_heap_samples";
    pub const GPU: &str = "gpu_not_traced";
    pub const IO: &str = "io_not_traced";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiplexed_event_is_scaled_and_one_that_never_ran_is_unknown() {
        let count = |running_ns| Count { value: 300, enabled_ns: 1000, running_ns, ..Count::default() }.estimate();
        assert_eq!([count(1000), count(995), count(250), count(0)], [Some(300.0), Some(300.0), Some(1200.0), None]);
    }
}
