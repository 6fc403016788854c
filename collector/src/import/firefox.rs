//! Firefox Profiler's processed format, which samply writes too. Times are in milliseconds.

use fathom_schemas::events::{COUNT, CPU_TIME, NANOSECONDS};
use fathom_schemas::stored::{Process, Sample, module_kind};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::amounts::nanoseconds_in;
use super::bad;
use super::sketch::{KERNEL, Sketch, frame};
use crate::Result;

#[derive(Deserialize)]
pub struct File {
    meta: Meta,
    /// Newer versions keep some or all of the threads' tables here.
    #[serde(default)]
    shared: Thread,
    threads: Vec<Thread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    start_time: f64,
    preprocessed_profile_version: Option<u32>,
    sample_units: FxHashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread {
    name: String,
    process_name: Option<String>,
    pid: Value,
    tid: Value,
    samples: Samples,
    stack_table: Option<Columns>,
    frame_table: Option<Columns>,
    func_table: Option<Columns>,
    resource_table: Option<Columns>,
    string_array: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Samples {
    stack: Vec<Option<usize>>,
    time: Vec<f64>,
    time_deltas: Vec<f64>,
    weight: Option<Vec<f64>>,
    weight_type: String,
    #[serde(rename = "threadCPUDelta")]
    cpu_delta: Option<Vec<Option<f64>>>,
}

/// The columns that are used of any of the tables. Null and -1 both stand for none.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Columns {
    prefix: Vec<Option<i64>>,
    frame: Vec<Option<i64>>,
    func: Vec<Option<i64>>,
    line: Vec<Option<i64>>,
    name: Vec<Option<i64>>,
    resource: Vec<Option<i64>>,
    file_name: Vec<Option<i64>>,
}

fn cell(column: &[Option<i64>], row: usize) -> Option<usize> {
    (*column.get(row)?)?.try_into().ok()
}

/// An id is a number, or a text such as `1234.1` where one was used twice.
fn id(value: &Value) -> u32 {
    value.as_u64().map(|id| id as u32).or_else(|| value.as_str()?.split('.').next()?.parse().ok()).unwrap_or(0)
}

/// The run's stack for each row of the thread's table.
fn stacks(thread: &Thread, shared: &Thread, sketch: &mut Sketch) -> Result<Vec<u32>> {
    let (none, broken) = (Columns::default(), |row| {
        bad(format!("stack {row} of the thread `{}` refers to what is not there", thread.name))
    });
    let table = |pick: for<'a> fn(&'a Thread) -> &'a Option<Columns>| {
        pick(thread).as_ref().or(pick(shared).as_ref()).unwrap_or(&none)
    };
    let (paths, frames) = (table(|found| &found.stack_table), table(|found| &found.frame_table));
    let (functions, resources) = (table(|found| &found.func_table), table(|found| &found.resource_table));
    let text = |index: Option<usize>| {
        Some(thread.string_array.as_ref().or(shared.string_array.as_ref())?.get(index?)?.as_str())
    };
    let (mut stacks, mut locations) = (Vec::new(), FxHashMap::default());
    for row in 0..paths.frame.len() {
        let index = cell(&paths.frame, row).ok_or_else(|| broken(row))?;
        let function = cell(&frames.func, index).ok_or_else(|| broken(row))?;
        let location = *locations.entry(index).or_insert_with(|| {
            let module =
                match text(cell(&functions.resource, function).and_then(|resource| cell(&resources.name, resource))) {
                    Some(name) if name.starts_with("[kernel") => sketch.module(KERNEL, module_kind::KERNEL),
                    name => sketch.module(name.unwrap_or_default(), module_kind::IMPORTED),
                };
            let (name, line) =
                (text(cell(&functions.name, function)), cell(&frames.line, index).map(|line| line as u32));
            sketch
                .named(&module, vec![frame(name.unwrap_or_default(), text(cell(&functions.file_name, function)), line)])
        });
        let parent = cell(&paths.prefix, row)
            .map(|prefix| stacks.get(prefix).copied().ok_or_else(|| broken(row)))
            .transpose()?;
        stacks.push(sketch.stack(parent, location)?);
    }
    Ok(stacks)
}

impl Samples {
    fn times(&self) -> Vec<f64> {
        let sums = self.time_deltas.iter().scan(0.0, |sum, delta| Some(*sum + delta).inspect(|now| *sum = *now));
        self.time.iter().copied().chain(sums).collect()
    }
}

pub fn read(file: File, sketch: &mut Sketch) -> Result<()> {
    if file.meta.preprocessed_profile_version.is_none() {
        return Err(crate::Error::refused(
            "it is not in Firefox Profiler's processed format",
            "Open it in Firefox Profiler, and download it from there",
        ));
    }
    (sketch.import.format, sketch.import.has_times) = ("a Firefox profile".to_owned(), true);
    let origin = file.threads.iter().flat_map(|thread| thread.samples.times()).fold(f64::MAX, f64::min);
    sketch.manifest.started_unix_ns =
        if file.meta.start_time > 0.0 { ((file.meta.start_time + origin) * 1e6) as i64 } else { 0 };
    let cpu_unit = file.meta.sample_units.get("threadCPUDelta").and_then(|unit| nanoseconds_in(unit));
    let (cpu_time, time) = (sketch.event(CPU_TIME, NANOSECONDS, 0)?, sketch.event("time", NANOSECONDS, 1)?);
    let (counted, bytes) = (sketch.event("samples", COUNT, 2)?, sketch.event("bytes", "bytes", 3)?);
    let (mut rows, shared) = (Vec::new(), stacks(&file.shared, &file.shared, sketch)?);
    for found in &file.threads {
        let (pid, samples) = (id(&found.pid), &found.samples);
        if sketch.process(pid).is_none() {
            let name = found.process_name.clone().unwrap_or_else(|| found.name.clone());
            sketch.add_process(Process { pid, command: name.clone(), name, ..Process::default() });
        }
        let own = found.stack_table.as_ref().map(|_| stacks(found, &file.shared, sketch)).transpose()?;
        let (thread, times) = (sketch.thread(pid, id(&found.tid), &found.name)?, samples.times());
        let (event, scale) = match samples.weight_type.as_str() {
            "tracing-ms" => (time, 1e6),
            "bytes" => (bytes, 1.0),
            _ => (counted, 1.0),
        };
        for (index, row) in samples.stack.iter().enumerate() {
            let stack = row.map_or_else(
                || sketch.path([]).map(Some),
                |row| Ok(own.as_ref().unwrap_or(&shared).get(row).copied()),
            )?;
            let Some((stack, at)) = stack.zip(times.get(index)) else {
                sketch.skip("with an unknown stack or no time", || format!("sample {} of `{}`", index + 1, found.name));
                continue;
            };
            let weight = samples.weight.as_ref().and_then(|weights| weights.get(index).copied()).unwrap_or(1.0);
            let cpu_ns = samples.cpu_delta.as_ref().and_then(|deltas| Some((*deltas.get(index)?)? * cpu_unit? as f64));
            let time_ns = ((at - origin) * 1e6).round() as i64;
            let weights = [(event, (weight * scale).round() as i64), (cpu_time, cpu_ns.unwrap_or(0.0).round() as i64)]
                .into_iter()
                .filter(|(_, weight)| *weight != 0);
            rows.extend(weights.map(|(event, weight)| Sample {
                time_ns,
                thread,
                event,
                stack,
                weight,
                ..Sample::default()
            }));
        }
    }
    rows.sort_by_key(|row| row.time_ns);
    rows.into_iter().try_for_each(|row| sketch.sample(row))
}
