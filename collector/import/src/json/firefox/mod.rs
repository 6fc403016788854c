//! The Firefox Profiler's processed format, which samply writes too.

mod format;
mod libraries;
mod stacks;

use fathom_core::{Error, EventId, Result, RunNs, StackId, Task, ThreadRowId};
use fathom_schemas::events::{COUNT, NANOSECONDS};
use fathom_schemas::manifest::Diagnostic;

use super::parsing::parse;
use crate::builder::{ProfileBuilder, Sample};
use crate::limits::check_json_samples;
use crate::units::nanoseconds_in;
use format::{File, Header, Meta, Thread};
use libraries::Libraries;
use stacks::Tables;

/// A later version of the format is read with a warning. Its changes are in `docs-developer/CHANGELOG-formats.md` of
/// firefox-devtools/profiler.
const NEWEST_KNOWN_VERSION: u32 = 70;
const NS_PER_MS: f64 = 1e6;

pub fn read(text: &[u8], builder: &mut ProfileBuilder) -> Result<()> {
    let Header { meta } = parse(text)?;
    check_version(&meta, builder)?;
    let file: File = parse(text)?;
    check_json_samples(file.threads.iter().map(|thread| thread.samples.stack.len()).sum())?;
    builder.source.format = "a Firefox profile".to_owned();
    builder.source.has_times = meta.sample_units.time != "bytes";
    let first_time_ms = file.threads.iter().flat_map(|thread| thread.samples.times_ms()).fold(f64::MAX, f64::min);
    if meta.start_time > 0.0 && builder.source.has_times {
        builder.manifest.started_unix_ns = ((meta.start_time + first_time_ms) * NS_PER_MS) as i64;
    }

    let [time_rank, count_rank, bytes_rank] = [1, 2, 3];
    let mut reader = SampleReader {
        cpu_time_event: builder.events.add_cpu_time()?,
        time_event: builder.events.add("time", NANOSECONDS, time_rank)?,
        count_event: builder.events.add("samples", COUNT, count_rank)?,
        bytes_event: builder.events.add("bytes", "bytes", bytes_rank)?,
        cpu_unit_ns: nanoseconds_in(&meta.sample_units.cpu_delta),
        first_time_ms,
        samples: Vec::new(),
    };
    let mut libraries = Libraries::new(&file.libs);
    let shared_stacks = Tables::shared(&file.shared).add_stacks(&mut libraries, builder)?;
    for thread in file.threads.iter() {
        match Tables::of_thread(thread, &file.shared) {
            Some(tables) => {
                let own_stacks = tables.add_stacks(&mut libraries, builder)?;
                reader.read_thread(thread, &own_stacks, builder)?;
            }
            None => reader.read_thread(thread, &shared_stacks, builder)?,
        }
    }
    if let Some(diagnostic) = libraries.diagnostic() {
        builder.manifest.tally.note(diagnostic);
    }
    builder.add_samples_sorted(reader.samples)
}

fn check_version(meta: &Meta, builder: &mut ProfileBuilder) -> Result<()> {
    let Some(version) = meta.preprocessed_profile_version else {
        return Err(Error::refused(
            "it is not in Firefox Profiler's processed format",
            "Open it in Firefox Profiler, and download it from there",
        ));
    };
    // Most new versions change only markers and counters. One that moves a column of the stacks is refused later.
    if version > NEWEST_KNOWN_VERSION {
        builder.manifest.tally.note(Diagnostic::warning(
            "newer_format",
            format!("The file has format version {version}, and Fathom knows those up to {NEWEST_KNOWN_VERSION}."),
            "Check its modules, files and lines against the Firefox Profiler.",
        ));
    }
    Ok(())
}

/// Each of a thread's samples gives up to two of the run's: one for its weight, and one for its CPU time.
struct SampleReader {
    cpu_time_event: EventId,
    time_event: EventId,
    count_event: EventId,
    bytes_event: EventId,
    /// The unit of a thread's CPU use. None where that is in cycles, or was not measured.
    cpu_unit_ns: Option<i64>,
    first_time_ms: f64,
    samples: Vec<Sample>,
}

impl SampleReader {
    /// Collects a thread's samples. `stacks` has the run's stack for each row of the thread's stack table.
    fn read_thread(&mut self, thread: &Thread, stacks: &[StackId], builder: &mut ProfileBuilder) -> Result<()> {
        let thread_row = add_thread(thread, builder)?;
        let table = &thread.samples;
        let times_ms = table.times_ms();
        let (weight_event, weight_scale) = match table.weight_type.as_str() {
            "tracing-ms" => (self.time_event, NS_PER_MS),
            "bytes" => (self.bytes_event, 1.0),
            _ => (self.count_event, 1.0),
        };
        for (row, stack_row) in table.stack.iter().enumerate() {
            let stack = match stack_row.and_then(|stack_row| usize::try_from(stack_row).ok()) {
                Some(stack_row) => stacks.get(stack_row).copied(),
                None => Some(builder.stack_or_empty(None)?),
            };
            let (Some(stack), Some(time_ms)) = (stack, times_ms.get(row)) else {
                builder.skip("with an unknown stack or no time", || format!("sample {} of `{}`", row + 1, thread.name));
                continue;
            };
            let time = if builder.source.has_times {
                RunNs(((time_ms - self.first_time_ms) * NS_PER_MS).round() as i64)
            } else {
                RunNs::START
            };
            let mut add = |event, weight: f64| {
                let weight = weight.round() as i64;
                if weight != 0 {
                    self.samples.push(Sample { time, ..Sample::new(thread_row, event, stack, weight) });
                }
            };
            add(weight_event, table.weight_at(row) * weight_scale);
            if let Some(unit_ns) = self.cpu_unit_ns {
                add(self.cpu_time_event, table.cpu_delta_at(row) * unit_ns as f64);
            }
        }
        Ok(())
    }
}

fn add_thread(thread: &Thread, builder: &mut ProfileBuilder) -> Result<ThreadRowId> {
    let task = Task { pid: thread.pid.as_pid(), tid: thread.tid.as_tid() };
    builder.tasks.ensure_process(task.pid, thread.process_name.as_ref().unwrap_or(&thread.name));
    builder.thread(task, &thread.name)
}
