//! Which analysis to run after a snapshot, and why.

use fathom_schemas::api::{CollectForm, TargetKind};
use fathom_schemas::manifest::{Analysis, Manifest, RecordedTarget, Remote};
use fathom_schemas::measured::{ThreadStateTotals, Usage};
use fathom_schemas::units::{bytes, count, percent, share};
use fathom_schemas::work::Load;

const LARGE_BYTES: i64 = 500_000_000;
const MANY_FAULTS_A_SECOND: f64 = 20_000.0;
/// A generous count of the page faults that it takes to start a program. Only starting fewer saves those.
const FAULTS_OF_A_START: i64 = 2000;
/// The least reads and writes a second, and in all, that can take a notable part of the time.
const MANY_CALLS_A_SECOND: f64 = 20_000.0;
const MANY_CALLS: i64 = 5000;
/// A program that blocks this often, for under a millisecond each time, is taking turns with a disk or a server.
const MANY_WAITS_A_SECOND: f64 = 500.0;
const MANY_WAITS: i64 = 200;

/// All that the advice depends on.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub usage: Usage,
    pub thread_states: ThreadStateTotals,
    pub elapsed_ns: i64,
    pub cpus: f64,
    pub started_processes: i64,
    pub memory_bytes: i64,
    pub ipc: Option<f64>,
    pub retiring: Option<f64>,
    pub back_end_bound: Option<f64>,
}

/// Why the I/O analysis would tell more, if it would.
fn io_reason(Facts { usage, thread_states, elapsed_ns, .. }: Facts) -> Option<String> {
    let calls = usage.calls.map_or(0, |[reads, writes]| reads + writes);
    let kernel_share = share(usage.kernel_ns, usage.user_ns + usage.kernel_ns);
    if calls >= MANY_CALLS && share(calls, elapsed_ns) * 1e9 >= MANY_CALLS_A_SECOND && kernel_share >= 0.2 {
        let called_bytes = usage.called_bytes.map_or(0, |[read, written]| read + written);
        let mean = bytes((called_bytes / calls) as u64);
        return Some(format!("It made {} reads and writes, of {mean} on average.", count(calls)));
    }
    let disk_share = share(thread_states.disk_ns, elapsed_ns);
    if disk_share >= 0.2 {
        return Some(format!("It waited for a disk for {} of the time.", percent(disk_share.min(1.0))));
    }
    // Threads that wait for each other show as futexes.
    let waits = usage.switches.map_or(0, |[voluntary, _]| voluntary);
    let waits_often = waits >= MANY_WAITS && share(waits, elapsed_ns) * 1e9 >= MANY_WAITS_A_SECOND;
    let is_alone = thread_states.most_threads == 1 && share(thread_states.asleep_ns, elapsed_ns) >= 0.1;
    (waits_often && is_alone).then(|| format!("Its one thread blocked {} times, as on round trips.", count(waits)))
}

/// The analyses that have something to add, the best first, each with its reason.
pub fn candidates(facts: Facts) -> Vec<(Analysis, String)> {
    let Facts { usage, thread_states, cpus, .. } = facts;
    let cpu_ns = usage.user_ns + usage.kernel_ns;
    let busy = share(cpu_ns, facts.elapsed_ns);
    // A thread that another program keeps from its CPU has work all the same.
    let wanted_cpus = busy + share(thread_states.ready_ns, facts.elapsed_ns);
    let kernel_share = share(usage.kernel_ns, cpu_ns);
    let ready_share = share(thread_states.ready_ns, thread_states.ready_ns + thread_states.running_ns);
    let threads = thread_states.most_threads;
    let faults = usage.minor_faults + usage.major_faults;
    let own_faults = faults - facts.started_processes * FAULTS_OF_A_START;
    let faults_often =
        own_faults > 10_000 && share(own_faults, cpu_ns) * 1e9 > MANY_FAULTS_A_SECOND && kernel_share > 0.3;
    let peak = bytes(usage.peak_bytes as u64);

    let mut chosen: Vec<(Analysis, String)> = Vec::new();
    let mut suggest = |analysis: Analysis, reason: String| {
        if chosen.iter().all(|(earlier, _)| *earlier != analysis) {
            chosen.push((analysis, reason));
        }
    };
    if thread_states.uses_gpu {
        suggest(Analysis::Gpu, "It has loaded a GPU library, so its time may be the device's.".to_owned());
    }
    if thread_states.uses_openmp {
        suggest(Analysis::Hpc, format!("It uses OpenMP or MPI, and kept {busy:.1} of {cpus} CPUs busy."));
    }
    if 2 * usage.peak_bytes > facts.memory_bytes {
        suggest(Analysis::MemoryConsumption, format!("At {peak} it took over half of the memory."));
    }
    if usage.major_faults > 1000 || faults_often {
        let reason = format!(
            "It took {} page faults, and {} of its CPU time was the kernel's.",
            count(faults),
            percent(kernel_share)
        );
        suggest(Analysis::MemoryAccess, reason);
    }
    if let Some(reason) = io_reason(facts) {
        suggest(Analysis::Io, reason);
    }
    if wanted_cpus < 0.5 * cpus.min(1.0) {
        suggest(Analysis::Threading, format!("It mostly waited: on average {busy:.2} CPUs were busy."));
    }
    if 4 * thread_states.shared_ns > facts.elapsed_ns && wanted_cpus < 0.7 * cpus.min(threads.into()) {
        suggest(Analysis::Threading, format!("With {threads} threads it kept only {busy:.1} of {cpus} CPUs busy."));
    }
    suggest(Analysis::Hotspots, format!("It kept {busy:.2} CPUs busy, so see which functions take that time."));
    if ready_share > 0.4 && f64::from(threads) > cpus {
        let reason =
            format!("Its {threads} threads waited for a CPU {} of the time that they could run.", percent(ready_share));
        suggest(Analysis::Threading, reason);
    }
    if facts.back_end_bound.is_some_and(|share| share > 0.4) {
        suggest(Analysis::MemoryAccess, "The pipeline often waits, most likely for memory.".to_owned());
    }
    if facts.retiring.map_or(facts.ipc.is_some_and(|ipc| ipc < 1.0), |share| share < 0.35) {
        suggest(Analysis::Uarch, "The pipeline stalls for most of its cycles.".to_owned());
    }
    if usage.peak_bytes > LARGE_BYTES {
        suggest(Analysis::MemoryConsumption, format!("Its memory reached {peak}."));
    }
    chosen
}

/// Whether the analysis can record the same target again.
pub fn is_possible(analysis: Analysis, target: Option<&RecordedTarget>) -> bool {
    match analysis {
        Analysis::Gpu | Analysis::MemoryConsumption => matches!(target, Some(RecordedTarget::Launch { .. })),
        _ => !analysis.has_waits() || target != Some(&RecordedTarget::System),
    }
}

/// The form for another analysis of a run's target. An attach has the same load, or else lasts as long as that run
/// did. None if the target is unknown.
pub fn form_for_same_target(manifest: &Manifest, analysis: Analysis) -> Option<CollectForm> {
    let seconds = ((manifest.tally.elapsed_ns - manifest.tally.kept_from_ns) as f64 / 1e9).round().max(1.0);
    let attach = |target| match manifest.load.clone() {
        Some(Load { command, folder }) => {
            CollectForm { analysis, target, load: command, folder, ..CollectForm::default() }
        }
        None => CollectForm { analysis, target, duration: format!("{seconds}s"), ..CollectForm::default() },
    };
    let form = match manifest.target.clone()? {
        RecordedTarget::Launch { folder } => {
            CollectForm { analysis, folder, command: manifest.command.clone(), ..CollectForm::default() }
        }
        RecordedTarget::Pid(pid) => CollectForm { pid: Some(pid), ..attach(TargetKind::Pid) },
        RecordedTarget::Process(process) => CollectForm { process, ..attach(TargetKind::Process) },
        RecordedTarget::Cgroup(cgroup) => CollectForm { cgroup, ..attach(TargetKind::Cgroup) },
        RecordedTarget::Container(container) => CollectForm { container, ..attach(TargetKind::Container) },
        RecordedTarget::System => attach(TargetKind::System),
    };
    Some(match manifest.remote.clone() {
        Some(Remote { host, uses_sudo }) => CollectForm { host, uses_sudo, ..form },
        None => form,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_program_is_sent_to_its_analysis() {
        let best = |change: fn(&mut Facts)| {
            let mut facts = Facts { elapsed_ns: 1_000_000_000, cpus: 4.0, memory_bytes: 1 << 34, ..Facts::default() };
            facts.usage.user_ns = 950_000_000;
            facts.thread_states.most_threads = 1;
            change(&mut facts);
            candidates(facts).into_iter().map(|(analysis, _)| analysis.name()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(best(|_| {}), "hotspots");
        assert_eq!(best(|facts| facts.thread_states.most_threads = 4), "hotspots");
        assert_eq!(
            best(|facts| facts.thread_states =
                ThreadStateTotals { most_threads: 4, shared_ns: 900_000_000, ..facts.thread_states }),
            "threading hotspots"
        );
        assert_eq!(best(|facts| facts.usage.user_ns = 1000), "threading hotspots");
        let crowded_out = |facts: &mut Facts| {
            facts.thread_states = ThreadStateTotals {
                most_threads: 4,
                shared_ns: 900_000_000,
                ready_ns: 3_000_000_000,
                ..facts.thread_states
            }
        };
        assert_eq!(best(crowded_out), "hotspots");
        assert_eq!(
            best(|facts| facts.usage = Usage { kernel_ns: 900_000_000, minor_faults: 400_000, ..facts.usage }),
            "memory-access hotspots"
        );
        let forking = |facts: &mut Facts| {
            facts.usage = Usage { kernel_ns: 900_000_000, minor_faults: 400_000, ..facts.usage };
            facts.started_processes = 2000;
        };
        assert_eq!(best(forking), "hotspots");
        assert_eq!(
            best(|facts| facts.usage = Usage { kernel_ns: 400_000_000, calls: Some([900_000, 0]), ..facts.usage }),
            "io hotspots"
        );
        assert_eq!(best(|facts| facts.usage.calls = Some([900_000, 0])), "hotspots");
        assert_eq!(best(|facts| facts.thread_states.disk_ns = 400_000_000), "io hotspots");
        assert_eq!(best(|facts| facts.ipc = Some(0.4)), "hotspots uarch");
        assert_eq!(best(|facts| facts.usage.peak_bytes = 1 << 30), "hotspots memory-consumption");
    }
}
