//! speedscope's JSON. Each of its profiles becomes a thread.

use fathom_schemas::events::{COUNT, NANOSECONDS};
use fathom_schemas::stored::{Sample, module_kind};
use fathom_schemas::text::file_name;
use serde::Deserialize;

use super::amounts::{billionths, in_units, nanoseconds_in, unit_for};
use super::json::{Entry, List};
use super::limits::{check_depth, check_entries};
use super::sketch::{Sketch, frame};
use crate::Result;

#[derive(Deserialize)]
pub struct File {
    shared: Shared,
    profiles: List<Profile>,
}

#[derive(Deserialize)]
struct Shared {
    frames: List<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: String,
    file: Option<String>,
    line: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Profile {
    name: String,
    unit: String,
    start_value: f64,
    samples: List<List<FrameIndex>>,
    weights: List<f64>,
    events: List<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: char,
    at: f64,
    frame: usize,
}

#[derive(Deserialize)]
struct FrameIndex(u32);

impl Entry for FrameIndex {
    fn check_length(length: usize) -> Result<()> {
        check_depth(length)
    }
}

impl Entry for Frame {}
impl Entry for Profile {}
impl Entry for Event {}

/// A stack, when it ended and how long it lasted, in billionths of the profile's unit.
type Stretch = (u32, i128, i128);

fn sampled(profile: &Profile, locations: &[u32], sketch: &mut Sketch) -> Result<Vec<Stretch>> {
    let (mut stretches, mut end) = (Vec::new(), billionths(profile.start_value));
    for (index, frames) in profile.samples.iter().enumerate() {
        let path: Option<Vec<u32>> = frames.iter().map(|frame| locations.get(frame.0 as usize).copied()).collect();
        let weight = profile.weights.get(index).copied().or(profile.weights.is_empty().then_some(1.0)).map(billionths);
        end = end.saturating_add(weight.unwrap_or(0));
        match path.zip(weight) {
            Some((path, weight)) => stretches.push((sketch.path(path)?, end, weight)),
            None => sketch
                .skip("with an unknown frame or no weight", || format!("sample {} of `{}`", index + 1, profile.name)),
        }
    }
    Ok(stretches)
}

fn evented(profile: &Profile, locations: &[u32], sketch: &mut Sketch) -> Result<Vec<Stretch>> {
    let (mut stretches, mut open, mut last) = (Vec::new(), Vec::<(usize, u32)>::new(), i128::MIN);
    for (index, event) in profile.events.iter().enumerate() {
        let (at, top) = (billionths(event.at).max(last), open.last().copied());
        stretches.extend(top.filter(|_| at > last).map(|(_, stack)| (stack, at, at.saturating_sub(last))));
        last = at;
        match (event.kind, locations.get(event.frame)) {
            ('O', Some(&location)) => open.push((event.frame, sketch.stack(top.map(|(_, stack)| stack), location)?)),
            ('C', _) if top.is_some_and(|(frame, _)| frame == event.frame) => _ = open.pop(),
            _ => sketch.skip("for a frame that is unknown or not open", || {
                format!("event {} of `{}`", index + 1, profile.name)
            }),
        }
    }
    Ok(stretches)
}

pub fn read(file: File, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = "speedscope".to_owned();
    let records = file.profiles.iter().map(|profile| profile.samples.len() + profile.events.len());
    check_entries(records.sum(), "samples in a JSON file")?;
    let locate = |found: &Frame| {
        let module = sketch.module(file_name(found.file.as_deref().unwrap_or_default()), module_kind::IMPORTED);
        sketch.named(&module, vec![frame(&found.name, found.file.as_deref(), found.line.map(|line| line as u32))])
    };
    let locations: Vec<u32> = file.shared.frames.iter().map(locate).collect::<Result<_>>()?;
    // By event: its name and unit, and the stretches of each thread.
    let mut events = [("time", NANOSECONDS), ("bytes", "bytes"), ("samples", COUNT)].map(|event| (event, Vec::new()));
    let process = sketch.manifest.command.clone();
    sketch.add_process(fathom_schemas::stored::Process {
        name: process.clone(),
        command: process,
        ..Default::default()
    });
    for (tid, profile) in (0..).zip(file.profiles.0) {
        let (thread, scale) = (sketch.thread(0, tid, &profile.name)?, nanoseconds_in(&profile.unit));
        let scaled = |value: i128| value.saturating_mul(scale.unwrap_or(1).into());
        let stretches =
            sampled(&profile, &locations, sketch)?.into_iter().chain(evented(&profile, &locations, sketch)?);
        let event = if scale.is_some() { 0 } else { 1 + usize::from(profile.unit != "bytes") };
        events[event].1.extend(stretches.map(|(stack, end, weight)| (thread, stack, scaled(end), scaled(weight))));
    }
    sketch.import.has_times =
        events[1].1.is_empty() && events[2].1.is_empty() && events[0].1.iter().all(|(.., weight)| *weight >= 0);
    let origin = events[0]
        .1
        .iter()
        .map(|(.., end, weight)| end.saturating_sub(*weight))
        .min()
        .filter(|_| sketch.import.has_times);
    for (rank, ((name, unit), mut stretches)) in events.into_iter().enumerate() {
        let (size, unit) = if rank == 0 {
            (1_000_000_000, unit.to_owned())
        } else {
            unit_for(stretches.iter().map(|(.., weight)| *weight), unit)
        };
        let event = sketch.event(name, &unit, rank)?;
        stretches.sort_by_key(|(_, _, end, _)| *end);
        for (thread, stack, end, weight) in stretches {
            let time_ns = origin.map_or(0, |origin| in_units(end.saturating_sub(origin), size));
            sketch.sample(Sample {
                time_ns,
                thread,
                event,
                stack,
                weight: in_units(weight, size),
                ..Sample::default()
            })?;
        }
    }
    Ok(())
}
