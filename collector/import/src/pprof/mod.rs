//! pprof's profiles. Each sample type becomes an event, and the labels `pid` and `tid` give the threads.

mod decode;

use std::borrow::Cow;

use fathom_core::{EventId, LocationId, Pid, Result, Task, ThreadRowId, Tid};
use fathom_pprof::{self as pprof, Profile};
use fathom_schemas::events::{CPU_TIME, NANOSECONDS};
use fathom_schemas::stored::{Frame, module_kind};
use fathom_symbols::demangle;
use rustc_hash::FxHashMap;

pub use decode::detect;

use crate::builder::{BinaryIdentity, ProfileBuilder, Sample, UNKNOWN, named_frame};
use crate::error::truncated;
use crate::limits::MAX_SUM;
use crate::units::nanoseconds_in;

/// The run's event for a sample type.
struct ScaledEvent {
    id: EventId,
    /// Turns a sample's value into its weight.
    scale: i64,
}

pub fn read(bytes: &[u8], builder: &mut ProfileBuilder) -> Result<()> {
    builder.source.format = "pprof".to_owned();
    let profile = &decode::decode(bytes)?;
    if !is_complete(profile) {
        return Err(truncated(format!("at byte {}, before the end of its table of strings", bytes.len())));
    }
    builder.manifest.tally.elapsed_ns = profile.duration_ns.clamp(0, MAX_SUM as i64);
    if profile.time_ns > 0 {
        builder.manifest.started_unix_ns = profile.time_ns;
        builder.modules.written_unix_ns = profile.time_ns;
    }
    let default_type = default_sample_type(profile);
    let events = add_events(profile, default_type, builder)?;
    let default_scale = events[default_type].scale;
    builder.source.sample_weight =
        value_per_sample(profile, default_type).map(|value| value.saturating_mul(default_scale));

    let locations = add_locations(profile, builder)?;
    for (number, sample) in (1..).zip(&profile.samples) {
        let path: Option<Vec<_>> = sample.locations.iter().rev().map(|id| locations.get(id).copied()).collect();
        let Some(path) = path.filter(|_| sample.values.len() == events.len()) else {
            builder.skip("with an unknown location or the wrong number of values", || format!("sample {number}"));
            continue;
        };
        let stack = builder.stack(path)?;
        let thread = thread_of(profile, sample, builder)?;
        for (event, &value) in events.iter().zip(&sample.values) {
            if value != 0 {
                builder.add_sample(Sample::new(thread, event.id, stack, value.saturating_mul(event.scale)))?;
            }
        }
    }
    Ok(())
}

/// An entry of the profile's string table.
fn string(profile: &Profile, index: i64) -> Cow<'_, str> {
    profile.strings.get(index as usize).map(|bytes| String::from_utf8_lossy(bytes)).unwrap_or_default()
}

/// Whether the profile has the strings that it refers to. They come last, and a file that is truncated between two
/// fields still decodes.
fn is_complete(profile: &Profile) -> bool {
    let has_string = |index: i64| (index as usize) < profile.strings.len();
    !profile.sample_types.is_empty()
        && profile.sample_types.iter().all(|kind| has_string(kind.name) && has_string(kind.unit))
        && profile.functions.iter().all(|function| has_string(function.name) && has_string(function.file))
}

/// The index of the type that the profile names, or else of its last.
fn default_sample_type(profile: &Profile) -> usize {
    let last = profile.sample_types.len() - 1;
    if profile.default_sample_type == 0 {
        return last;
    }
    find_sample_type(profile, &string(profile, profile.default_sample_type)).unwrap_or(last)
}

fn find_sample_type(profile: &Profile, name: &str) -> Option<usize> {
    profile.sample_types.iter().position(|kind| string(profile, kind.name) == name)
}

fn add_events(profile: &Profile, default_type: usize, builder: &mut ProfileBuilder) -> Result<Vec<ScaledEvent>> {
    let mut events = Vec::new();
    for (index, kind) in profile.sample_types.iter().enumerate() {
        let name = string(profile, kind.name);
        let unit = string(profile, kind.unit);
        let rank = if index == default_type { 0 } else { index + 1 };
        let event = match nanoseconds_in(&unit) {
            Some(scale) => {
                let name = if name == "cpu" { CPU_TIME } else { &name };
                ScaledEvent { id: builder.events.add(name, NANOSECONDS, rank)?, scale }
            }
            None => ScaledEvent { id: builder.events.add(&name, &unit, rank)?, scale: 1 },
        };
        events.push(event);
    }
    Ok(events)
}

/// What one sample adds to a type's values, as pprof merges samples. It follows from their count, or else the period.
fn value_per_sample(profile: &Profile, sample_type: usize) -> Option<i64> {
    let total = |index: usize| {
        let values = profile.samples.iter().filter_map(|sample| sample.values.get(index).copied());
        values.fold(0, i64::saturating_add)
    };
    if let Some(count_type) = find_sample_type(profile, "samples")
        && let Some(mean) = total(sample_type).checked_div(total(count_type))
    {
        return (mean > 0).then_some(mean);
    }
    let period_unit = string(profile, profile.period_type?.unit);
    let is_period_of_type = period_unit == string(profile, profile.sample_types[sample_type].unit);
    (is_period_of_type && profile.period > 1).then_some(profile.period)
}

/// The run's location for each of the profile's, by id. One that the profile has not named is left to the symbolizer.
fn add_locations(profile: &Profile, builder: &mut ProfileBuilder) -> Result<FxHashMap<u64, LocationId>> {
    let functions: FxHashMap<_, _> = profile.functions.iter().map(|function| (function.id, function)).collect();
    let mappings: FxHashMap<_, _> = profile.mappings.iter().map(|mapping| (mapping.id, *mapping)).collect();
    let frame_at = |line: &pprof::Line| Some(frame_of(profile, functions.get(&line.function)?, line));
    let mut binaries = FxHashMap::default();
    let mut locations = FxHashMap::default();
    for location in &profile.locations {
        let mapping = mappings.get(&location.mapping).copied().unwrap_or_default();
        let frames: Vec<Frame> = location.lines.iter().filter_map(frame_at).collect();
        let id = if frames.is_empty() {
            let module = binaries.entry(mapping.id).or_insert_with(|| builder.add_binary(binary_of(profile, &mapping)));
            let file_offset = location.address.wrapping_sub(mapping.start).wrapping_add(mapping.offset);
            builder.charge_name_memory(size_of::<Frame>())?;
            builder.location(module, module.address_of(file_offset))
        } else {
            let path = string(profile, mapping.file);
            let module = if path.starts_with("[kernel") {
                builder.modules.kernel()
            } else {
                builder.modules.named(&path, module_kind::IMPORTED)
            };
            builder.add_named_location(&module, frames)?
        };
        locations.insert(location.id, id);
    }
    Ok(locations)
}

fn frame_of(profile: &Profile, function: &pprof::Function, line: &pprof::Line) -> Frame {
    let mut name = string(profile, if function.name == 0 { function.system_name } else { function.name });
    if name.starts_with("_Z") {
        name = demangle(&name).name.into();
    }
    named_frame(&name, Some(&string(profile, function.file)), line.line.try_into().ok())
}

fn binary_of(profile: &Profile, mapping: &pprof::Mapping) -> BinaryIdentity {
    let build_id = string(profile, mapping.build_id).to_lowercase();
    let is_elf_build_id = !build_id.is_empty() && build_id.chars().all(|c| c.is_ascii_hexdigit());
    let path = string(profile, mapping.file).into_owned();
    BinaryIdentity { path, build_id: is_elf_build_id.then_some(build_id), inode: None }
}

fn thread_of(profile: &Profile, sample: &pprof::Sample, builder: &mut ProfileBuilder) -> Result<ThreadRowId> {
    let key_of = |label: &pprof::Label| profile.strings.get(label.key as usize).map(Vec::as_slice);
    let label = |key: &str| sample.labels.iter().find(|label| key_of(label) == Some(key.as_bytes()));
    let label_text = |key| label(key).map_or(UNKNOWN.into(), |label| string(profile, label.text));

    let Some(tid_label) = label("tid") else { return builder.default_thread() };
    let tid = Tid(tid_label.number as u32);
    let pid = Pid(label("pid").map_or(0, |label| label.number as u32));
    builder.tasks.ensure_process(pid, &label_text("process"));
    builder.thread(Task { pid, tid }, &label_text("thread"))
}
