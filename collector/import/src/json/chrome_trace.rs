//! Chrome's trace JSON, which the Performance panel of DevTools saves. Only its V8 CPU profiles are read.
//!
//! A `Profile` event begins a thread's profile, and `ProfileChunk` events with the same process and id continue it.
//! Before Chrome 69, one `CpuProfile` event held it all. Times are in microseconds.

use fathom_core::{Error, Pid, Result, RunNs, Task, ThreadRowId};
use fathom_schemas::events::NANOSECONDS;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::parsing::{List, ListEntry, TaskId, charge_memory, parse};
use super::v8::{CallTree, Node, NodeId, times_from_deltas};
use crate::builder::ProfileBuilder;
use crate::limits::check_json_samples;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File<'a> {
    #[serde(borrow)]
    pub trace_events: List<TraceEvent<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TraceEvent<'a> {
    name: Option<String>,
    pid: TaskId,
    tid: TaskId,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    /// The event's time, as a number or as one in a string.
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    /// Each kind of event has its own, so these are parsed once the kind is known.
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

impl ListEntry for TraceEvent<'_> {
    fn is_kept(&self) -> bool {
        matches!(self.name(), "Profile" | "ProfileChunk" | "CpuProfile" | "process_name" | "thread_name")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    /// Of a process or thread.
    name: String,
    data: ProfileData,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProfileData {
    cpu_profile: Chunk,
    time_deltas: List<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    nodes: List<Node>,
    samples: List<NodeId>,
    /// These two are here only in a `CpuProfile` event.
    time_deltas: List<f64>,
    start_time: Option<f64>,
}

impl<'a> TraceEvent<'a> {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn task(&self) -> Task {
        Task { pid: self.pid.as_pid(), tid: self.tid.as_tid() }
    }

    fn time_us(&self) -> f64 {
        self.ts.and_then(|time| time.get().trim_matches('"').parse().ok()).unwrap_or(0.0)
    }

    /// What the events of one profile share. A chunk's thread is the sampler's, and so is no part of it.
    fn profile_key(&self) -> (Pid, Option<&'a str>) {
        (self.pid.as_pid(), self.id.map(RawValue::get))
    }

    fn arguments(&self) -> Result<Arguments> {
        match self.args {
            Some(text) => parse(text.get().as_bytes()),
            None => Ok(Arguments::default()),
        }
    }
}

pub fn read(events: List<TraceEvent>, builder: &mut ProfileBuilder) -> Result<()> {
    builder.source.format = "a Chrome trace".to_owned();
    builder.source.has_times = true;
    let mut events = events.into_vec();
    events.sort_by(|a, b| a.time_us().total_cmp(&b.time_us()));
    let mut profiles = join_chunks(&events, builder)?;
    profiles.sort_by(|a, b| a.start_us.total_cmp(&b.start_us));
    let profiles = without_overlaps(profiles, builder);
    let Some(first_start_us) = profiles.first().map(|profile| profile.start_us) else {
        return Err(Error::refused(
            "it is JSON that may be a Chrome trace, but has no CPU profile",
            "Record in the Performance panel of DevTools, with JavaScript samples on",
        ));
    };
    check_json_samples(profiles.iter().map(|profile| profile.samples.len()).sum())?;

    let names = TaskNames::of(&events)?;
    let event = builder.events.add_default("time", NANOSECONDS)?;
    let mut samples = Vec::new();
    for profile in &profiles {
        let thread = names.thread(profile.task, builder)?;
        let tree = CallTree::new(&profile.nodes, builder)?;
        let start = RunNs(((profile.start_us - first_start_us) * 1e3) as i64);
        let times = times_from_deltas(start, &profile.deltas_us);
        samples.extend(tree.timed_samples(&profile.samples, &times, thread, event, builder)?);
    }
    builder.add_samples_sorted(samples)
}

/// One thread's profile, with its chunks joined.
struct Profile {
    task: Task,
    /// By the trace's clock, which is one for all processes.
    start_us: f64,
    nodes: Vec<Node>,
    samples: Vec<NodeId>,
    /// One for each sample.
    deltas_us: Vec<f64>,
}

impl Profile {
    fn begun_by(event: &TraceEvent) -> Result<Profile> {
        charge_memory(size_of::<Profile>())?;
        let start_us = event.time_us();
        Ok(Profile { task: event.task(), start_us, nodes: Vec::new(), samples: Vec::new(), deltas_us: Vec::new() })
    }

    fn append(&mut self, data: ProfileData, builder: &mut ProfileBuilder) {
        let chunk = data.cpu_profile;
        if let Some(start_us) = chunk.start_time {
            self.start_us = start_us;
        }
        self.nodes.extend(chunk.nodes.into_vec());
        let deltas = if data.time_deltas.is_empty() { &chunk.time_deltas } else { &data.time_deltas };
        // A chunk that lacks times must not shift those of the next.
        let timed_count = deltas.len().min(chunk.samples.len());
        for index in timed_count..chunk.samples.len() {
            let number = self.samples.len() + index + 1;
            builder.skip("with no time", || format!("sample {number} of thread {}", self.task.tid));
        }
        self.samples.extend_from_slice(&chunk.samples[..timed_count]);
        self.deltas_us.extend_from_slice(&deltas[..timed_count]);
    }
}

/// The profiles that have samples.
fn join_chunks(events: &[TraceEvent], builder: &mut ProfileBuilder) -> Result<Vec<Profile>> {
    let mut profiles = Vec::new();
    let mut index_by_key = FxHashMap::default();
    for event in events.iter().filter(|event| event.name() == "Profile") {
        index_by_key.insert(event.profile_key(), profiles.len());
        profiles.push(Profile::begun_by(event)?);
    }
    for event in events {
        match event.name() {
            "CpuProfile" => {
                let mut profile = Profile::begun_by(event)?;
                profile.append(event.arguments()?.data, builder);
                profiles.push(profile);
            }
            "ProfileChunk" => match index_by_key.get(&event.profile_key()) {
                Some(&index) => profiles[index].append(event.arguments()?.data, builder),
                None => builder.skip("of a profile whose start is missing", || format!("time {}", event.time_us())),
            },
            _ => {}
        }
    }
    profiles.retain(|profile| !profile.samples.is_empty());
    Ok(profiles)
}

/// Drops a profile that overlaps an earlier one of its thread, as with `console.profile()`, so that time counts once.
/// `profiles` are in the order of their starts.
fn without_overlaps(profiles: Vec<Profile>, builder: &mut ProfileBuilder) -> Vec<Profile> {
    let mut kept = Vec::new();
    let mut covered_until_us = FxHashMap::default();
    for profile in profiles {
        let end_us = profile.start_us + profile.deltas_us.iter().sum::<f64>();
        // The middle decides, as a profile may begin just before the last samples of the one that it follows.
        let middle_us = profile.start_us.midpoint(end_us);
        if covered_until_us.get(&profile.task).is_some_and(|&covered_us| middle_us < covered_us) {
            builder.skip("of a second profile of the same thread and time", || format!("thread {}", profile.task.tid));
        } else {
            covered_until_us.insert(profile.task, end_us);
            kept.push(profile);
        }
    }
    kept
}

#[derive(Default)]
struct TaskNames {
    processes: FxHashMap<Pid, String>,
    threads: FxHashMap<Task, String>,
}

impl TaskNames {
    fn of(events: &[TraceEvent]) -> Result<TaskNames> {
        let mut names = TaskNames::default();
        for event in events {
            if event.name() == "process_name" {
                names.processes.insert(event.task().pid, event.arguments()?.name);
            } else if event.name() == "thread_name" {
                names.threads.insert(event.task(), event.arguments()?.name);
            }
        }
        Ok(names)
    }

    fn thread(&self, task: Task, builder: &mut ProfileBuilder) -> Result<ThreadRowId> {
        let process_name = self.processes.get(&task.pid).cloned().unwrap_or_else(|| format!("[pid {}]", task.pid));
        let thread_name = self.threads.get(&task).cloned().unwrap_or_else(|| format!("[tid {}]", task.tid));
        builder.tasks.ensure_process(task.pid, &process_name);
        builder.thread(task, &thread_name)
    }
}
