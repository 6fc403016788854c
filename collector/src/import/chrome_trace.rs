//! Chrome's trace JSON, which the Performance panel of DevTools saves. Only its V8 CPU profiles are read.
//!
//! A `Profile` event begins a thread's profile, and `ProfileChunk` events with the same process and id continue it.
//! Before Chrome 69, one `CpuProfile` event held it all. Times are in microseconds.

use std::ops::Range;

use fathom_schemas::events::NANOSECONDS;
use fathom_schemas::stored::{Process, Sample};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{self, Entry, List, TaskId};
use super::limits::check_entries;
use super::sketch::Sketch;
use super::v8::{self, Node, Stacks};
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File<'a> {
    #[serde(borrow)]
    pub trace_events: List<Event<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event<'a> {
    name: Option<String>,
    pid: TaskId,
    tid: TaskId,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    /// Each kind of event has its own, so these are parsed once the kind is known.
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

impl Entry for Event<'_> {
    fn is_kept(&self) -> bool {
        ["Profile", "ProfileChunk", "CpuProfile", "process_name", "thread_name"].contains(&self.name())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    name: String,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    cpu_profile: Chunk,
    time_deltas: List<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    nodes: List<Node>,
    samples: List<i64>,
    /// These two are here only in a `CpuProfile` event.
    time_deltas: List<f64>,
    start_time: Option<f64>,
}

impl Event<'_> {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn time(&self) -> f64 {
        self.ts.and_then(|time| time.get().trim_matches('"').parse().ok()).unwrap_or(0.0)
    }

    fn arguments(&self) -> Result<Arguments> {
        self.args.map_or_else(|| Ok(Arguments::default()), |text| json::parse(text.get().as_bytes()))
    }
}

/// One thread's profile, with its chunks joined.
#[derive(Default)]
struct Profile {
    pid: TaskId,
    tid: TaskId,
    /// By the trace's clock, which is one for all processes.
    start_time: f64,
    nodes: Vec<Node>,
    samples: Vec<i64>,
    time_deltas: Vec<f64>,
}

impl Profile {
    fn new(event: &Event) -> Profile {
        Profile { pid: event.pid, tid: event.tid, start_time: event.time(), ..Profile::default() }
    }

    fn append(&mut self, Data { cpu_profile: chunk, time_deltas }: Data, sketch: &mut Sketch) {
        self.start_time = chunk.start_time.unwrap_or(self.start_time);
        self.nodes.extend(chunk.nodes.0);
        let deltas = if time_deltas.is_empty() { &chunk.time_deltas } else { &time_deltas };
        // A chunk that lacks times must not shift those of the next.
        for index in deltas.len()..chunk.samples.len() {
            sketch
                .skip("with no time", || format!("sample {} of thread {}", self.samples.len() + index + 1, self.tid.0));
        }
        self.samples.extend(chunk.samples.iter().take(deltas.len()));
        self.time_deltas.extend(deltas.iter().take(chunk.samples.len()));
    }

    fn span(&self) -> Range<f64> {
        self.start_time..self.start_time + self.time_deltas.iter().sum::<f64>()
    }
}

fn profiles(events: &[Event], sketch: &mut Sketch) -> Result<Vec<Profile>> {
    let mut profiles = Vec::new();
    // A chunk's own thread is the sampler's, so only its process and id say which profile it belongs to.
    let mut index_of = FxHashMap::default();
    let key = |event: &Event| (event.pid, event.id.map(|id| id.get().to_owned()));
    for event in events.iter().filter(|event| event.name() == "Profile") {
        json::charge(size_of::<Profile>())?;
        index_of.insert(key(event), profiles.len());
        profiles.push(Profile::new(event));
    }
    for event in events {
        match event.name() {
            "CpuProfile" => {
                json::charge(size_of::<Profile>())?;
                let mut profile = Profile::new(event);
                profile.append(event.arguments()?.data, sketch);
                profiles.push(profile);
            }
            "ProfileChunk" => match index_of.get(&key(event)) {
                Some(&index) => profiles[index].append(event.arguments()?.data, sketch),
                None => sketch.skip("of a profile whose start is missing", || format!("time {}", event.time())),
            },
            _ => {}
        }
    }
    profiles.retain(|profile| !profile.samples.is_empty());
    Ok(profiles)
}

/// Two profilers may sample one thread at once, as with `console.profile()`. Its time must count only once.
fn drop_overlaps(mut profiles: Vec<Profile>, sketch: &mut Sketch) -> Vec<Profile> {
    profiles.sort_by(|a, b| a.start_time.total_cmp(&b.start_time));
    let mut ends = FxHashMap::<(TaskId, TaskId), f64>::default();
    profiles.retain(|profile| {
        let span = profile.span();
        let end = ends.entry((profile.pid, profile.tid)).or_insert(f64::MIN);
        // A profile may begin just before the last samples of the one that it follows.
        let is_repeat = span.start.midpoint(span.end) < *end;
        if is_repeat {
            sketch.skip("of a second profile of the same thread and time", || format!("thread {}", profile.tid.0));
        } else {
            *end = span.end;
        }
        !is_repeat
    });
    profiles
}

#[derive(Default)]
struct Names {
    processes: FxHashMap<TaskId, String>,
    threads: FxHashMap<(TaskId, TaskId), String>,
}

impl Names {
    fn of(events: &[Event]) -> Result<Names> {
        let mut names = Names::default();
        for event in events {
            match event.name() {
                "process_name" => names.processes.insert(event.pid, event.arguments()?.name),
                "thread_name" => names.threads.insert((event.pid, event.tid), event.arguments()?.name),
                _ => None,
            };
        }
        Ok(names)
    }

    fn thread(&self, &Profile { pid, tid, .. }: &Profile, sketch: &mut Sketch) -> Result<u32> {
        if sketch.process(pid.0).is_none() {
            let name = self.processes.get(&pid).cloned().unwrap_or_else(|| format!("[pid {}]", pid.0));
            sketch.add_process(Process { pid: pid.0, command: name.clone(), name, ..Process::default() });
        }
        let name = self.threads.get(&(pid, tid)).cloned().unwrap_or_else(|| format!("[tid {}]", tid.0));
        sketch.thread(pid.0, tid.0, &name)
    }
}

pub fn read(List(mut events): List<Event>, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = "a Chrome trace".to_owned();
    sketch.import.has_times = true;
    events.sort_by(|a, b| a.time().total_cmp(&b.time()));
    let profiles = drop_overlaps(profiles(&events, sketch)?, sketch);
    let Some(origin) = profiles.first().map(|profile| profile.start_time) else {
        return Err(Error::refused(
            "it is JSON that may be a Chrome trace, but has no CPU profile",
            "Record in the Performance panel of DevTools, with JavaScript samples on",
        ));
    };
    check_entries(profiles.iter().map(|profile| profile.samples.len()).sum(), "samples in a JSON file")?;
    let names = Names::of(&events)?;
    let event = sketch.event("time", NANOSECONDS, 0)?;
    let mut samples = Vec::new();
    for profile in &profiles {
        let template = Sample { thread: names.thread(profile, sketch)?, event, ..Sample::default() };
        let stacks = Stacks::of(&profile.nodes, sketch)?;
        let times_ns = v8::times_ns(((profile.start_time - origin) * 1e3) as i64, &profile.time_deltas);
        samples.extend(v8::timed_samples(&stacks, &profile.samples, &times_ns, template, sketch)?);
    }
    samples.sort_by_key(|sample| sample.time_ns);
    samples.into_iter().try_for_each(|sample| sketch.sample(sample))
}
