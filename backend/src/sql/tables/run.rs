//! The tables that describe a run and its target: `runs`, `labels`, `events`, `processes`, `threads`, `marks`, `tasks`
//! and `counters`.

use std::sync::Arc;

use datafusion::arrow::array::TimestampNanosecondArray;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::work::Work;

use crate::Result;
use crate::analyses::table::{Batches, Scan, batch_ranges, booleans, floats, gather, ints, texts, thread_column};
use crate::model::Profile;

pub fn runs(manifest: &Manifest, scan: &Scan) -> Batches {
    scan.single_batch(1, |name| {
        Some(match name {
            "uuid" => texts([manifest.uuid.as_str()]),
            "name" => texts([manifest.name.as_deref()]),
            "analysis" => texts([manifest.analysis.name()]),
            "engine" => texts([manifest.sampling.engine.name()]),
            "command" => texts([manifest.command.as_str()]),
            "started_at" => {
                Arc::new(TimestampNanosecondArray::from(vec![manifest.started_unix_ns()]).with_timezone_utc())
            }
            "elapsed_ns" => ints([manifest.elapsed_ns()]),
            "paused_ns" => ints([manifest.tally.paused_ns]),
            "exit_code" => ints([manifest.tally.exit_code.map(i64::from)]),
            "status" => texts([manifest.status.name()]),
            "interval_ns" => ints([manifest.import.is_none().then_some(manifest.sampling.interval_ns)]),
            "host" => texts([manifest.machine.host.as_str()]),
            "git_commit" => texts([manifest.provenance.git_commit.as_deref()]),
            "load" => texts([manifest.load.as_ref().map(|load| load.command.as_str())]),
            "load_exit_code" => ints([manifest.load_exit_code().map(i64::from)]),
            "work" => texts([manifest.work.as_ref().map(Work::to_string).as_deref()]),
            _ => return None,
        })
    })
}

pub fn labels(scan: &Scan) -> Batches {
    let labels = &scan.manifest.provenance.labels;
    scan.single_batch(labels.len(), |name| match name {
        "key" => Some(texts(labels.keys().map(String::as_str))),
        "value" => Some(texts(labels.values().map(String::as_str))),
        _ => None,
    })
}

pub fn events(scan: &Scan) -> Batches {
    let sampling = &scan.manifest.sampling;
    let events = sampling.shown_events();
    scan.single_batch(events.len(), |name| match name {
        "event" => Some(texts(events.iter().map(|event| event.name.as_str()))),
        "unit" => Some(texts(events.iter().map(|event| event.unit.as_str()))),
        "is_default" => Some(booleans((0..events.len()).map(|index| index == sampling.default_event))),
        _ => None,
    })
}

pub fn processes(profile: &Profile, scan: &Scan) -> Batches {
    scan.single_batch(profile.tasks.processes.len(), |name| {
        let rows = profile.tasks.processes.iter();
        Some(match name {
            "process_id" => ints(rows.map(|row| scan.global_id(row.id))),
            "parent_id" => ints(rows.map(|row| row.parent.map(|parent| scan.global_id(parent)))),
            "pid" => ints(rows.map(|row| i64::from(row.pid))),
            "process" | "name" => texts(rows.map(|row| row.name.as_str())),
            "command" => texts(rows.map(|row| row.command.as_str())),
            "start_ns" => ints(rows.map(|row| row.start_ns)),
            "end_ns" => ints(rows.map(|row| row.end_ns)),
            _ => return None,
        })
    })
}

pub fn threads(profile: &Profile, scan: &Scan) -> Batches {
    scan.single_batch(profile.tasks.threads.len(), |name| thread_column(profile, scan.run_number, name))
}

pub fn marks(profile: &Profile, scan: &Scan) -> Batches {
    scan.single_batch(profile.tasks.marks.len(), |name| {
        let rows = profile.tasks.marks.iter();
        Some(match name {
            "kind" => texts(rows.map(|row| row.kind.as_str())),
            "name" => texts(rows.map(|row| row.name.as_str())),
            "start_ns" => ints(rows.map(|row| row.start_ns)),
            "duration_ns" => ints(rows.map(|row| row.duration_ns)),
            _ => return None,
        })
    })
}

pub fn tasks(profile: Arc<Profile>, scan: Scan) -> Batches {
    let by_thread = scan.thread_columns(&profile);
    Box::new(batch_ranges(profile.annotations.spans.len()).map(move |range| {
        let annotations = &profile.annotations;
        let spans = &annotations.spans[range];
        scan.batch(spans.len(), |name| {
            let spans = spans.iter();
            Some(match name {
                "name" => texts(spans.map(|span| annotations.name(span.name))),
                "domain" => texts(spans.map(|span| annotations.name(span.domain))),
                "kind" => texts(spans.map(|span| if span.is_frame { "frame" } else { "task" })),
                "start_ns" => ints(spans.map(|span| span.range.start_ns)),
                "duration_ns" => ints(spans.map(|span| span.range.length_ns())),
                _ => gather(by_thread.get(name)?, spans.map(|span| span.thread))?,
            })
        })
    }))
}

pub fn counters(profile: &Profile, scan: Scan) -> Result<Batches> {
    let readings = profile.snapshot.counters()?;
    Ok(Box::new(batch_ranges(readings.len()).map(move |range| {
        let rows = &readings[range];
        scan.batch(rows.len(), |name| {
            let rows = rows.iter();
            Some(match name {
                "time_ns" => ints(rows.map(|row| row.time_ns)),
                "name" => texts(rows.map(|row| row.name.as_str())),
                "unit" => texts(rows.map(|row| row.unit.as_deref())),
                "value" => floats(rows.map(|row| row.value)),
                "process_id" => ints(rows.map(|row| row.process.map(|process| scan.global_id(process)))),
                _ => return None,
            })
        })
    })))
}
