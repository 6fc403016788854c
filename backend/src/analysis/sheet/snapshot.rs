//! Snapshot: what the target used, and which analysis to run next.

use fathom_schemas::analysis_report::{Advice, AnalysisReport, Bar, Tone};
use fathom_schemas::api::{CollectForm, TargetKind};
use fathom_schemas::manifest::{Aim, Analysis, Manifest};
use fathom_schemas::measured::{Census, Usage};
use fathom_schemas::units::{Unit, bytes, count, percent, seconds, share};

use super::scope::{Scope, finding, part};
use super::{Measured, metric, pipeline};
use crate::threading::usable_cpus;

const MAX_ADVICE: usize = 3;
const LARGE_BYTES: i64 = 500_000_000;
const TAKEN_SHARE: f64 = 0.25;
const LEAST_TAKEN_NS: i64 = 100_000_000;
const MANY_FAULTS_A_SECOND: f64 = 20_000.0;

/// All that the advice depends on.
#[derive(Clone, Copy, Default)]
struct Facts {
    usage: Usage,
    census: Census,
    elapsed_ns: i64,
    cpus: f64,
    memory_bytes: i64,
    ipc: Option<f64>,
    retiring: Option<f64>,
    back_end_bound: Option<f64>,
}

/// The analyses that have something to add, the best first, each with why.
fn candidates(facts: Facts) -> Vec<(Analysis, String)> {
    let Facts { usage, census, cpus, .. } = facts;
    let cpu_ns = usage.user_ns + usage.kernel_ns;
    let (busy, in_kernel, threads) =
        (share(cpu_ns, facts.elapsed_ns), share(usage.kernel_ns, cpu_ns), census.most_threads);
    let (faults, ready) =
        (usage.minor_faults + usage.major_faults, share(census.ready_ns, census.ready_ns + census.running_ns));
    let is_faulting = usage.major_faults > 1000
        || (faults > 10_000 && share(faults, cpu_ns) * 1e9 > MANY_FAULTS_A_SECOND && in_kernel > 0.3);
    // A thread that another program keeps from its CPU has work all the same.
    let wanted = busy + share(census.ready_ns, facts.elapsed_ns);
    let (peak, is_idle) = (bytes(usage.peak_bytes as u64), wanted < 0.5 * cpus.min(1.0));
    let all = [
        (census.uses_gpu, Analysis::Gpu, "It has loaded a GPU library, so its time may be the device's.".to_owned()),
        (census.uses_openmp, Analysis::Hpc, format!("It uses OpenMP or MPI, and kept {busy:.1} of {cpus} CPUs busy.")),
        (
            2 * usage.peak_bytes > facts.memory_bytes,
            Analysis::MemoryConsumption,
            format!("At {peak} it took over half of the memory."),
        ),
        (
            is_faulting,
            Analysis::MemoryAccess,
            format!(
                "It took {} page faults, and {} of its CPU time was the kernel's.",
                count(faults),
                percent(in_kernel)
            ),
        ),
        (is_idle, Analysis::Threading, format!("It mostly waited: on average {busy:.2} CPUs were busy.")),
        (
            4 * census.shared_ns > facts.elapsed_ns && wanted < 0.7 * cpus.min(threads.into()),
            Analysis::Threading,
            format!("With {threads} threads it kept only {busy:.1} of {cpus} CPUs busy."),
        ),
        (true, Analysis::Hotspots, format!("It kept {busy:.2} CPUs busy, so see which functions take that time.")),
        (
            ready > 0.4 && f64::from(threads) > cpus,
            Analysis::Threading,
            format!("Its {threads} threads waited for a CPU {} of the time that they could run.", percent(ready)),
        ),
        (
            facts.back_end_bound.is_some_and(|share| share > 0.4),
            Analysis::MemoryAccess,
            "The pipeline often waits, most likely for memory.".to_owned(),
        ),
        (
            facts.retiring.map_or(facts.ipc.is_some_and(|ipc| ipc < 1.0), |share| share < 0.35),
            Analysis::Uarch,
            "The pipeline stalls for most of its cycles.".to_owned(),
        ),
        (usage.peak_bytes > LARGE_BYTES, Analysis::MemoryConsumption, format!("Its memory reached {peak}.")),
    ];
    all.into_iter().filter(|(fits, ..)| *fits).fold(Vec::new(), |mut chosen, (_, analysis, reason)| {
        chosen.extend(chosen.iter().all(|(known, _)| *known != analysis).then_some((analysis, reason)));
        chosen
    })
}

fn is_possible(analysis: Analysis, aim: Option<&Aim>) -> bool {
    match analysis {
        Analysis::Gpu | Analysis::MemoryConsumption => matches!(aim, Some(Aim::Launch { .. })),
        _ => !analysis.has_waits() || aim != Some(&Aim::System),
    }
}

pub fn fill(scope: &Scope, sheet: &mut AnalysisReport) {
    let (manifest, tally) = (scope.manifest, &scope.manifest.tally);
    let (usage, elapsed_ns, cpus) =
        (tally.usage.unwrap_or_default(), tally.elapsed_ns - tally.paused_ns, usable_cpus(manifest));
    let cpu_ns = usage.user_ns + usage.kernel_ns;
    let known = |value: i64| Ok(value as f64);
    let or = |value: Option<i64>, why: &str| -> Measured<f64> { value.map(|value| value as f64).ok_or(why.to_owned()) };
    let unseen = if manifest.aim == Some(Aim::System) {
        "It is not kept for the whole system."
    } else {
        "The target was gone before it was looked at."
    };
    let census = tally.census.filter(|census| census.most_threads > 0);
    let seen = |read: fn(Census) -> i64| or(census.map(read), unseen);
    let io = |pair: Option<[i64; 2]>, index: usize| {
        or(pair.map(|pair| pair[index]), "It is kept for each process, and only its owner may read it.")
    };
    let switches = |index: usize| {
        or(usage.switches.map(|pair| pair[index]), "Only a launch that is recorded to its end has them.")
    };
    let rows = [
        (0, "elapsed_ns", "Elapsed Time", Unit::Time, known(elapsed_ns)),
        (0, "cpu_ns", "CPU Time", Unit::Time, known(cpu_ns)),
        (1, "user_ns", "User Time", Unit::Time, known(usage.user_ns)),
        (1, "kernel_ns", "Kernel Time", Unit::Time, known(usage.kernel_ns)),
        (0, "core_use", "Core Use", Unit::Share, Ok(share(cpu_ns, elapsed_ns) / cpus)),
        (1, "busy_cpus", "Average Busy CPUs", Unit::Cpus, Ok(share(cpu_ns, elapsed_ns))),
        (1, "usable_cpus", "Usable CPUs", Unit::Cpus, Ok(cpus)),
        (1, "most_threads", "Most Threads", Unit::Count, seen(|census| census.most_threads.into())),
        (
            0,
            "waiting_ns",
            "Waiting, over All Threads",
            Unit::Time,
            seen(|found| found.ready_ns + found.futex_ns + found.disk_ns + found.asleep_ns),
        ),
        (1, "ready_ns", "For a CPU", Unit::Time, seen(|census| census.ready_ns)),
        (1, "futex_ns", "For Locks and Threads", Unit::Time, seen(|census| census.futex_ns)),
        (1, "disk_ns", "For Disks", Unit::Time, seen(|census| census.disk_ns)),
        (1, "asleep_ns", "Asleep, or for Other I/O", Unit::Time, seen(|census| census.asleep_ns)),
        (0, "voluntary_switches", "Times Blocked", Unit::Count, switches(0)),
        (0, "involuntary_switches", "Times Preempted", Unit::Count, switches(1)),
        (0, "page_faults", "Page Faults", Unit::Count, known(usage.minor_faults + usage.major_faults)),
        (1, "major_faults", "From a Disk", Unit::Count, known(usage.major_faults)),
        (0, "peak_bytes", "Peak Memory", Unit::Bytes, or(Some(usage.peak_bytes).filter(|&peak| peak > 0), unseen)),
        (0, "read_bytes", "Read", Unit::Bytes, io(usage.called_bytes, 0)),
        (1, "disk_read_bytes", "From Disks", Unit::Bytes, io(usage.disk_bytes, 0)),
        (0, "written_bytes", "Written", Unit::Bytes, io(usage.called_bytes, 1)),
        (1, "disk_written_bytes", "To Disks", Unit::Bytes, io(usage.disk_bytes, 1)),
    ];
    sheet.metrics =
        rows.into_iter().map(|(depth, name, label, unit, value)| metric(depth, name, label, unit, value)).collect();

    let of_cpus = [
        ("User", Tone::Green, usage.user_ns),
        ("Kernel", Tone::Orange, usage.kernel_ns),
        ("Idle", Tone::Grey, (elapsed_ns as f64 * cpus) as i64 - cpu_ns),
    ];
    let census = census.unwrap_or_default();
    let of_threads = [
        // The looks miss each thread's last moments, which the kernel's total has.
        ("Running", Tone::Green, if census.most_threads > 0 { cpu_ns } else { 0 }),
        ("Waiting for a CPU", Tone::Orange, census.ready_ns),
        ("Locks and threads", Tone::Red, census.futex_ns),
        ("Disks", Tone::Purple, census.disk_ns),
        ("Asleep", Tone::Grey, census.asleep_ns),
    ];
    for (title, parts) in [("Time of the Usable CPUs", &of_cpus[..]), ("Time of the Threads", &of_threads[..])] {
        let parts = parts.iter().map(|&(label, tone, ns)| part(label, tone, ns.max(0) as f64)).collect();
        sheet.bars.push(Bar { title: title.to_owned(), unit: Unit::Time, parts });
    }
    let hardware = pipeline::add_metrics(scope, sheet, true);
    let [ipc, retiring, back_end_bound] = ["ipc", "retiring", "back_end_bound"].map(|name| hardware.get(name).copied());
    let memory_bytes = manifest.machine.memory_bytes as i64;
    let mut chosen = candidates(Facts { usage, census, elapsed_ns, cpus, memory_bytes, ipc, retiring, back_end_bound });
    chosen.retain(|(analysis, _)| is_possible(*analysis, manifest.aim.as_ref()));
    sheet.findings.extend(chosen.first().map(|(analysis, reason)| {
        finding("next_analysis", format!("{reason} Run `{}` next.", analysis.name()), "", None)
    }));
    let taken_ns = census.ready_ns.min((elapsed_ns as f64 * cpus) as i64 - cpu_ns);
    sheet
        .findings
        .extend((share(taken_ns, taken_ns + cpu_ns) >= TAKEN_SHARE && taken_ns >= LEAST_TAKEN_NS).then(|| {
        let text = format!(
            "Its threads were ready for {} while CPUs that they may use were not theirs. Record on a quieter machine.",
            seconds(taken_ns)
        );
        finding("cpus_taken", text, "", None)
    }));
    let advice = |(analysis, reason)| Some(Advice { reason, form: form_for_same_target(manifest, analysis)? });
    sheet.advice = chosen.into_iter().filter_map(advice).take(MAX_ADVICE).collect();
}

/// The form for another analysis of a run's target. An attach lasts as long as that run did. None if the target is unknown.
fn form_for_same_target(manifest: &Manifest, analysis: Analysis) -> Option<CollectForm> {
    let seconds = ((manifest.tally.elapsed_ns - manifest.tally.kept_from_ns) as f64 / 1e9).round().max(1.0);
    let attach = |target| CollectForm { analysis, target, duration: format!("{seconds}s"), ..CollectForm::default() };
    Some(match manifest.aim.clone()? {
        Aim::Launch { folder } => {
            CollectForm { analysis, folder, command: manifest.command.clone(), ..CollectForm::default() }
        }
        Aim::Pid(pid) => CollectForm { pid: Some(pid), ..attach(TargetKind::Pid) },
        Aim::Process(process) => CollectForm { process, ..attach(TargetKind::Process) },
        Aim::Cgroup(cgroup) => CollectForm { cgroup, ..attach(TargetKind::Cgroup) },
        Aim::System => attach(TargetKind::System),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_program_is_sent_to_its_analysis() {
        let best = |change: fn(&mut Facts)| {
            let mut facts = Facts { elapsed_ns: 1_000_000_000, cpus: 4.0, memory_bytes: 1 << 34, ..Facts::default() };
            (facts.usage.user_ns, facts.census.most_threads) = (950_000_000, 1);
            change(&mut facts);
            candidates(facts).into_iter().map(|(analysis, _)| analysis.name()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(best(|_| {}), "hotspots");
        assert_eq!(best(|facts| facts.census.most_threads = 4), "hotspots");
        assert_eq!(
            best(|facts| (facts.census.most_threads, facts.census.shared_ns) = (4, 900_000_000)),
            "threading hotspots"
        );
        assert_eq!(best(|facts| facts.usage.user_ns = 1000), "threading hotspots");
        let crowded_out = |facts: &mut Facts| {
            facts.census = Census { most_threads: 4, shared_ns: 900_000_000, ready_ns: 3_000_000_000, ..facts.census }
        };
        assert_eq!(best(crowded_out), "hotspots");
        assert_eq!(
            best(|facts| (facts.usage.kernel_ns, facts.usage.minor_faults) = (900_000_000, 400_000)),
            "memory-access hotspots"
        );
        assert_eq!(best(|facts| facts.ipc = Some(0.4)), "hotspots uarch");
        assert_eq!(best(|facts| facts.usage.peak_bytes = 1 << 30), "hotspots memory-consumption");
    }
}
