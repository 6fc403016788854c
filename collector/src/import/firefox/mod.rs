//! The Firefox Profiler's processed format, which samply writes too. Times are in milliseconds.

mod stacks;

use fathom_schemas::events::{COUNT, CPU_TIME, NANOSECONDS};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Process, Sample};
use serde::Deserialize;

use super::amounts::nanoseconds_in;
use super::json::{self, Entry, List, TaskId};
use super::limits::check_entries;
use super::sketch::Sketch;
use crate::{Error, Result};
use stacks::{
    FrameTable, FuncTable, Libraries, Library, ResourceTable, SourceLocationTable, SourceTable, StackTable, Tables,
};

/// The format's changes are in `docs-developer/CHANGELOG-formats.md` of firefox-devtools/profiler.
const NEWEST_KNOWN_VERSION: u32 = 70;

/// Read first, as the rest of Gecko's own format has the same keys with other contents.
#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    meta: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    start_time: f64,
    preprocessed_profile_version: Option<u32>,
    sample_units: SampleUnits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SampleUnits {
    /// `bytes` in a profile of a file's size.
    time: String,
    #[serde(rename = "threadCPUDelta")]
    cpu_delta: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    libs: List<Library>,
    shared: Shared,
    threads: List<Thread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Shared {
    stack_table: StackTable,
    frame_table: FrameTable,
    func_table: FuncTable,
    resource_table: ResourceTable,
    string_array: List<String>,
    sources: SourceTable,
    source_location_table: SourceLocationTable,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread {
    name: String,
    process_name: Option<String>,
    pid: TaskId,
    tid: TaskId,
    samples: Samples,
    /// These four are shared from version 60.
    stack_table: Option<StackTable>,
    frame_table: FrameTable,
    func_table: FuncTable,
    resource_table: ResourceTable,
    /// Shared from version 56.
    string_array: Option<List<String>>,
}

impl Entry for Thread {}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Samples {
    stack: List<Option<i64>>,
    time: List<f64>,
    time_deltas: List<f64>,
    weight: Option<List<f64>>,
    weight_type: String,
    #[serde(rename = "threadCPUDelta")]
    cpu_delta: Option<List<Option<f64>>>,
}

impl Shared {
    fn tables(&self) -> Tables<'_> {
        Tables {
            stacks: &self.stack_table,
            frames: &self.frame_table,
            functions: &self.func_table,
            resources: &self.resource_table,
            strings: &self.string_array,
            sources: &self.sources,
            source_locations: &self.source_location_table,
        }
    }
}

impl Thread {
    fn own_tables<'a>(&'a self, shared: &'a Shared) -> Option<Tables<'a>> {
        Some(Tables {
            stacks: self.stack_table.as_ref()?,
            frames: &self.frame_table,
            functions: &self.func_table,
            resources: &self.resource_table,
            strings: self.string_array.as_ref().unwrap_or(&shared.string_array),
            ..shared.tables()
        })
    }

    fn add_to(&self, sketch: &mut Sketch) -> Result<u32> {
        let TaskId(pid) = self.pid;
        if sketch.process(pid).is_none() {
            let name = self.process_name.clone().unwrap_or_else(|| self.name.clone());
            sketch.add_process(Process { pid, command: name.clone(), name, ..Process::default() });
        }
        sketch.thread(pid, self.tid.0, &self.name)
    }
}

impl Samples {
    fn times(&self) -> Vec<f64> {
        if !self.time.is_empty() {
            return self.time.to_vec();
        }
        let mut now = 0.0;
        let advance = |delta: &f64| {
            now += delta;
            now
        };
        self.time_deltas.iter().map(advance).collect()
    }
}

/// Turns the threads' samples into the run's.
struct Reader {
    cpu_time_event: u8,
    time_event: u8,
    count_event: u8,
    bytes_event: u8,
    /// None where CPU use is in cycles, or was not measured.
    cpu_unit_ns: Option<i64>,
    /// The time of the first sample.
    origin: f64,
    rows: Vec<Sample>,
}

impl Reader {
    fn add_thread(&mut self, source: &Thread, stacks: &[u32], sketch: &mut Sketch) -> Result<()> {
        let thread = source.add_to(sketch)?;
        let samples = &source.samples;
        let times = samples.times();
        let (event, scale) = match samples.weight_type.as_str() {
            "tracing-ms" => (self.time_event, 1e6),
            "bytes" => (self.bytes_event, 1.0),
            _ => (self.count_event, 1.0),
        };
        for (index, row) in samples.stack.iter().enumerate() {
            let stack = match row.and_then(|row| usize::try_from(row).ok()) {
                Some(row) => stacks.get(row).copied(),
                None => Some(sketch.path([])?),
            };
            let Some((stack, time)) = stack.zip(times.get(index)) else {
                sketch
                    .skip("with an unknown stack or no time", || format!("sample {} of `{}`", index + 1, source.name));
                continue;
            };
            let time_ns = if sketch.import.has_times { ((time - self.origin) * 1e6).round() as i64 } else { 0 };
            let weight = samples.weight.as_ref().and_then(|weights| weights.get(index).copied()).unwrap_or(1.0);
            let cpu_delta = samples.cpu_delta.as_ref().and_then(|deltas| *deltas.get(index)?).unwrap_or(0.0);
            let cpu_ns = cpu_delta * self.cpu_unit_ns.unwrap_or(0) as f64;
            for (event, weight) in [(event, weight * scale), (self.cpu_time_event, cpu_ns)] {
                let weight = weight.round() as i64;
                if weight != 0 {
                    self.rows.push(Sample { time_ns, thread, event, stack, weight, ..Sample::default() });
                }
            }
        }
        Ok(())
    }
}

fn check_version(meta: &Meta, sketch: &mut Sketch) -> Result<()> {
    let Some(version) = meta.preprocessed_profile_version else {
        return Err(Error::refused(
            "it is not in Firefox Profiler's processed format",
            "Open it in Firefox Profiler, and download it from there",
        ));
    };
    // Most new versions change only markers and counters. One that moves a column of the stacks is refused later.
    if version > NEWEST_KNOWN_VERSION {
        sketch.manifest.tally.note(Diagnostic::warning(
            "newer_format",
            format!("The file has format version {version}, and Fathom knows those up to {NEWEST_KNOWN_VERSION}."),
            "Check its modules, files and lines against the Firefox Profiler.",
        ));
    }
    Ok(())
}

pub fn read(text: &[u8], sketch: &mut Sketch) -> Result<()> {
    let Header { meta } = json::parse(text)?;
    check_version(&meta, sketch)?;
    let file: File = json::parse(text)?;
    check_entries(file.threads.iter().map(|thread| thread.samples.stack.len()).sum(), "samples in a JSON file")?;
    sketch.import.format = "a Firefox profile".to_owned();
    sketch.import.has_times = meta.sample_units.time != "bytes";
    let origin = file.threads.iter().flat_map(|thread| thread.samples.times()).fold(f64::MAX, f64::min);
    if meta.start_time > 0.0 && sketch.import.has_times {
        sketch.manifest.started_unix_ns = ((meta.start_time + origin) * 1e6) as i64;
    }
    let mut reader = Reader {
        cpu_time_event: sketch.event(CPU_TIME, NANOSECONDS, 0)?,
        time_event: sketch.event("time", NANOSECONDS, 1)?,
        count_event: sketch.event("samples", COUNT, 2)?,
        bytes_event: sketch.event("bytes", "bytes", 3)?,
        cpu_unit_ns: nanoseconds_in(&meta.sample_units.cpu_delta),
        origin,
        rows: Vec::new(),
    };
    let mut libraries = Libraries::new(&file.libs);
    let shared_stacks = file.shared.tables().stacks(&mut libraries, sketch)?;
    for thread in file.threads.iter() {
        match thread.own_tables(&file.shared) {
            Some(tables) => reader.add_thread(thread, &tables.stacks(&mut libraries, sketch)?, sketch)?,
            None => reader.add_thread(thread, &shared_stacks, sketch)?,
        }
    }
    if let Some(diagnostic) = libraries.diagnostic() {
        sketch.manifest.tally.note(diagnostic);
    }
    reader.rows.sort_by_key(|row| row.time_ns);
    reader.rows.into_iter().try_for_each(|row| sketch.sample(row))
}
