//! A run at a glance.

use fathom_schemas::api::{Hotspot, MarkSpan, Overview, ProcessTrack, Summary, ThreadTrack};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::units::{Unit, bytes, duration};
use rustc_hash::FxHashMap;

use super::findings::findings;
use super::{Trust, function_weights, threading, unsampled_kernel_ns};
use crate::profile::Selection;

const HOTSPOTS: usize = 10;
const LOCKS: usize = 5;
const MAX_MARKS: usize = 5000;
const LISTED_TASKS: usize = 200;

/// `whole` is the run's CPU time with no filter.
pub fn summary(selection: &Selection, whole: &Selection) -> Summary {
    let (profile, weights, trust) = (&selection.profile, function_weights(selection), Trust::of(whole));
    let by_thread = selection.by_thread();
    let hotspots = weights.iter().take(HOTSPOTS).filter(|found| found.own > 0);
    let (span, range) = (profile.span(), selection.range().unwrap_or(profile.span()));
    let concurrency = threading::concurrency(selection).ok();
    let unsampled_ns = match (unsampled_kernel_ns(selection), &concurrency) {
        // Switches give the CPU time too, and a run should show one figure.
        (1.., Some(figures)) => (figures.times.cpu_ns() - selection.total()).max(0),
        (ns, _) => ns,
    };
    Summary {
        paused_ns: profile
            .pauses()
            .iter()
            .filter_map(|pause| pause.within(range)?.within(span))
            .map(TimeRange::length_ns)
            .sum(),
        unsampled_ns,
        event: selection.event().name.clone(),
        unit: selection.event().measure(),
        elapsed_ns: (range.end_ns.min(span.end_ns - 1) - range.start_ns.max(span.start_ns)).max(0),
        total: selection.total(),
        threads: by_thread.iter().filter(|&&weight| weight > 0).count() as u32,
        samples: selection.samples.count,
        hotspots: hotspots
            .map(|found| Hotspot {
                label: profile.functions.get(found.function).label.clone(),
                own: found.own,
                total: found.total,
            })
            .collect(),
        findings: threading::findings(selection).unwrap_or_else(|_| {
            // Their advice is about time. A sheet has its own about memory.
            let is_covered = profile.manifest().analysis.has_sheet()
                && !selection.event().is_time()
                && profile.manifest().analysis != Analysis::Uarch;
            if is_covered { Vec::new() } else { findings(selection, &weights, &by_thread) }
        }),
        concurrency,
        locks: threading::locks(selection, LOCKS).map(|top| top.rows).unwrap_or_default(),
        trust: trust.items,
        diagnostics: trust.diagnostics,
        facts: facts(selection),
    }
}

fn facts(selection: &Selection) -> Vec<(String, String)> {
    let (profile, unit) = (&selection.profile, &selection.event().unit);
    let manifest = profile.manifest();
    let (machine, tally) = (&manifest.machine, &manifest.tally);
    let started =
        manifest.started_unix_ns().map(|ns| chrono::DateTime::from_timestamp_nanos(ns).with_timezone(&chrono::Local));
    // An import may know any part of its machine.
    let known =
        |parts: [String; 2]| Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", "));
    let said = |is_known: bool, text: String| if is_known { text } else { String::new() };
    // The manifest has the variables' values too.
    let added: Vec<_> = manifest.injected.iter().filter_map(|addition| addition.split('=').next()).collect();
    let facts = [
        (if manifest.import.is_some() { "Origin" } else { "Command Line" }, Some(manifest.command.clone())),
        ("Labels", Some(manifest.provenance.labels_text())),
        ("Git Commit", manifest.provenance.git_commit.clone()),
        ("Iterations", (manifest.iterations() > 1).then(|| manifest.iterations().to_string())),
        ("Unit", Some(unit.clone()).filter(|unit| unit.parse::<Unit>().is_err())),
        ("Note", Some(manifest.note.clone()).filter(|note| !note.is_empty())),
        ("Exit Status", tally.exit_code.map(|code| code.to_string())),
        ("Start Time", started.map(|started| started.format("%Y-%m-%d %H:%M:%S %:z").to_string())),
        (
            "Kept",
            (tally.kept_from_ns > 0).then(|| {
                format!(
                    "the last {} of {}",
                    duration(tally.elapsed_ns - tally.kept_from_ns),
                    duration(tally.elapsed_ns)
                )
            }),
        ),
        (
            "Sampling Interval",
            (manifest.import.is_none() && manifest.analysis.has_samples())
                .then(|| duration(manifest.sampling.interval_ns)),
        ),
        ("Added to the Target", Some(added.join(", ")).filter(|added| !added.is_empty())),
        ("Stops", tally.stopped_python.then(|| "Python threads, for a moment at each sample".to_owned())),
        ("Computer Name", Some(machine.host.clone())),
        (
            "Operating System",
            known([machine.os.clone(), said(!machine.kernel.is_empty(), format!("Linux {}", machine.kernel))]),
        ),
        (
            "CPU",
            known([
                machine.cpu.clone(),
                said(machine.logical_cpus > 0, format!("{} logical CPUs", machine.logical_cpus)),
            ]),
        ),
        ("Memory", (machine.memory_bytes > 0).then(|| bytes(machine.memory_bytes))),
        (
            "Result",
            Some(format!(
                "{}, {}, {}",
                profile.snapshot.run.id(),
                manifest.status.name(),
                bytes(profile.snapshot.run.size_bytes())
            )),
        ),
    ];
    facts
        .into_iter()
        .filter_map(|(label, value)| Some((label.to_owned(), value.filter(|value| !value.is_empty())?)))
        .collect()
}

/// `whole` is the run's CPU time with no filter.
pub fn overview(whole: &Selection) -> Overview {
    let (profile, span) = (&whole.profile, whole.profile.span());
    let life = |start_ns: i64, end_ns: Option<i64>| TimeRange::between(start_ns, end_ns.unwrap_or(span.end_ns));
    let mut processes: Vec<_> = (profile.tasks.processes.iter().cloned())
        .map(|row| ProcessTrack {
            id: row.id,
            pid: row.pid,
            parent: row.parent,
            life: life(row.start_ns, row.end_ns),
            name: row.name,
            command: row.command,
            threads: Vec::new(),
        })
        .collect();
    for (row, cpu_ns) in profile.tasks.threads.iter().zip(whole.by_thread()) {
        let track = ThreadTrack {
            id: row.id,
            tid: row.tid,
            name: row.name.clone(),
            life: life(row.start_ns, row.end_ns),
            cpu_ns,
        };
        processes[row.process as usize].threads.push(track);
    }

    let mut by_module: FxHashMap<&str, i64> = FxHashMap::default();
    for &(stack, weight) in whole.by_stack() {
        let location = &profile.code.locations[profile.code.stacks[stack as usize].location as usize];
        *by_module.entry(&profile.code.modules[location.module as usize].name).or_default() += weight;
    }
    let mut modules: Vec<_> = by_module.into_iter().collect();
    modules.sort_by_key(|&(name, weight)| (-weight, name));
    let marks = profile.tasks.marks.iter().take(MAX_MARKS).cloned();
    Overview {
        id: profile.snapshot.run.id().to_owned(),
        manifest: profile.manifest().clone(),
        span,
        modules: modules.into_iter().map(|(name, _)| name.to_owned()).collect(),
        processes,
        task_tracks: profile.announced.rows.iter().map(|(track, _)| track.clone()).collect(),
        counter_tracks: profile.levels.iter().map(|series| series.track.clone()).collect(),
        task_names: profile.announced.longest(LISTED_TASKS),
        has_python: profile.has_python(),
        marks: marks
            .map(|mark| MarkSpan {
                range: TimeRange::between(mark.start_ns, mark.start_ns + mark.duration_ns),
                kind: mark.kind,
                name: mark.name,
            })
            .collect(),
    }
}
