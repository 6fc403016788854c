//! The CPU time, waits, memory and I/O that the kernel counted for the target, as metrics and bars.

use fathom_schemas::analysis_report::{Bar, Metric, Tone};
use fathom_schemas::api::Finding;
use fathom_schemas::manifest::RecordedTarget;
use fathom_schemas::measured::{ThreadStateTotals, Usage};
use fathom_schemas::units::{Unit, seconds, share};

use crate::analyses::reporting::{Measured, bar_part, finding, metric};
use crate::analyses::whole_run::CPUS_TAKEN;
use crate::model::Profile;

const TAKEN_SHARE: f64 = 0.25;
const LEAST_TAKEN_NS: i64 = 100_000_000;
const NO_IO: &str = "It is kept for each process, and only its owner may read it.";
const NO_SWITCHES: &str = "Only a launch that is recorded to its end has them.";

pub struct Resources {
    pub usage: Usage,
    /// The states of the threads, where any thread was seen.
    pub thread_states: Option<ThreadStateTotals>,
    /// The elapsed time without pauses.
    pub elapsed_ns: i64,
    pub cpus: f64,
    /// Why the figures that are polled from the target may be missing.
    why_unseen: &'static str,
}

fn measured(value: Option<i64>, why_not: &str) -> Measured<f64> {
    value.map(|value| value as f64).ok_or_else(|| why_not.to_owned())
}

impl Resources {
    pub fn of(profile: &Profile) -> Resources {
        let tally = &profile.manifest().tally;
        Resources {
            usage: tally.usage.unwrap_or_default(),
            thread_states: tally.thread_states.filter(|thread_states| thread_states.most_threads > 0),
            elapsed_ns: tally.elapsed_ns - tally.paused_ns,
            cpus: profile.usable_cpus(),
            why_unseen: match profile.manifest().target {
                Some(RecordedTarget::System) => "It is not kept for the whole system.",
                _ => "The target was gone before it was looked at.",
            },
        }
    }

    fn cpu_ns(&self) -> i64 {
        self.usage.user_ns + self.usage.kernel_ns
    }

    /// The time of the usable CPUs that the target did not use.
    fn idle_ns(&self) -> i64 {
        (self.elapsed_ns as f64 * self.cpus) as i64 - self.cpu_ns()
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let usage = self.usage;
        let known = |value: i64| Ok(value as f64);
        let polled = |read: fn(ThreadStateTotals) -> i64| measured(self.thread_states.map(read), self.why_unseen);
        let busy_cpus = share(self.cpu_ns(), self.elapsed_ns);
        let waiting_ns = polled(|thread_states| {
            thread_states.ready_ns + thread_states.futex_ns + thread_states.disk_ns + thread_states.asleep_ns
        });
        let (voluntary, involuntary) = usage.switches.map(<(i64, i64)>::from).unzip();
        let (read, written) = usage.called_bytes.map(<(i64, i64)>::from).unzip();
        let (disk_read, disk_written) = usage.disk_bytes.map(<(i64, i64)>::from).unzip();
        let peak_bytes = Some(usage.peak_bytes).filter(|&bytes| bytes > 0);
        vec![
            metric(0, "elapsed_ns", "Elapsed Time", Unit::Time, known(self.elapsed_ns)),
            metric(0, "cpu_ns", "CPU Time", Unit::Time, known(self.cpu_ns())),
            metric(1, "user_ns", "User Time", Unit::Time, known(usage.user_ns)),
            metric(1, "kernel_ns", "Kernel Time", Unit::Time, known(usage.kernel_ns)),
            metric(0, "core_use", "Core Use", Unit::Share, Ok(busy_cpus / self.cpus)),
            metric(1, "busy_cpus", "Average Busy CPUs", Unit::Cpus, Ok(busy_cpus)),
            metric(1, "usable_cpus", "Usable CPUs", Unit::Cpus, Ok(self.cpus)),
            metric(
                1,
                "most_threads",
                "Most Threads",
                Unit::Count,
                polled(|thread_states| thread_states.most_threads.into()),
            ),
            metric(0, "waiting_ns", "Waiting, over All Threads", Unit::Time, waiting_ns),
            metric(1, "ready_ns", "For a CPU", Unit::Time, polled(|thread_states| thread_states.ready_ns)),
            metric(1, "futex_ns", "For Locks and Threads", Unit::Time, polled(|thread_states| thread_states.futex_ns)),
            metric(1, "disk_ns", "For Disks", Unit::Time, polled(|thread_states| thread_states.disk_ns)),
            metric(
                1,
                "asleep_ns",
                "Asleep, or for Other I/O",
                Unit::Time,
                polled(|thread_states| thread_states.asleep_ns),
            ),
            metric(0, "voluntary_switches", "Times Blocked", Unit::Count, measured(voluntary, NO_SWITCHES)),
            metric(0, "involuntary_switches", "Times Preempted", Unit::Count, measured(involuntary, NO_SWITCHES)),
            metric(0, "page_faults", "Page Faults", Unit::Count, known(usage.minor_faults + usage.major_faults)),
            metric(1, "major_faults", "From a Disk", Unit::Count, known(usage.major_faults)),
            metric(0, "peak_bytes", "Peak Memory", Unit::Bytes, measured(peak_bytes, self.why_unseen)),
            metric(0, "read_bytes", "Read", Unit::Bytes, measured(read, NO_IO)),
            metric(1, "disk_read_bytes", "From Disks", Unit::Bytes, measured(disk_read, NO_IO)),
            metric(0, "written_bytes", "Written", Unit::Bytes, measured(written, NO_IO)),
            metric(1, "disk_written_bytes", "To Disks", Unit::Bytes, measured(disk_written, NO_IO)),
        ]
    }

    pub fn bars(&self) -> Vec<Bar> {
        let part = |label, tone, ns: i64| bar_part(label, tone, ns.max(0) as f64);
        let of_cpus = vec![
            part("User", Tone::Green, self.usage.user_ns),
            part("Kernel", Tone::Orange, self.usage.kernel_ns),
            part("Idle", Tone::Grey, self.idle_ns()),
        ];
        let mut bars = vec![Bar { title: "Time of the Usable CPUs".to_owned(), unit: Unit::Time, parts: of_cpus }];
        if let Some(thread_states) = self.thread_states {
            let parts = vec![
                // Polling misses each thread's last moments, which the kernel's total has.
                part("Running", Tone::Green, self.cpu_ns()),
                part("Waiting for a CPU", Tone::Orange, thread_states.ready_ns),
                part("Locks and threads", Tone::Red, thread_states.futex_ns),
                part("Disks", Tone::Purple, thread_states.disk_ns),
                part("Asleep", Tone::Grey, thread_states.asleep_ns),
            ];
            bars.push(Bar { title: "Time of the Threads".to_owned(), unit: Unit::Time, parts });
        }
        bars
    }

    /// The finding that threads were ready while the target left its own CPUs unused. It is for a loss that is too
    /// small, or too unclear in its cause, to be a finding about the whole run.
    pub fn cpus_taken(&self) -> Option<Finding> {
        let taken_ns = self.thread_states?.ready_ns.min(self.idle_ns());
        if taken_ns < LEAST_TAKEN_NS || share(taken_ns, taken_ns + self.cpu_ns()) < TAKEN_SHARE {
            return None;
        }
        let text = format!(
            "Its threads were ready for {} while CPUs that they may use were not theirs. Record on a quieter machine.",
            seconds(taken_ns)
        );
        Some(finding(CPUS_TAKEN, text))
    }
}
