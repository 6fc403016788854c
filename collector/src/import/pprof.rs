//! pprof's protocol buffers.

use std::borrow::Cow;

use fathom_pprof::{self as pprof, Profile};
use fathom_schemas::events::{CPU_TIME, NANOSECONDS};
use fathom_schemas::stored::{Frame, Sample, module_kind};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, decode_varint, skip_field};
use rustc_hash::FxHashMap;

use super::amounts::nanoseconds_in;
use super::limits::{check_depth, check_parsed};
use super::sketch::{KERNEL, Sketch, UNKNOWN, frame};
use super::{bad, beyond, cut};
use crate::Result;

/// A sample, a location or a string. It bounds what one step of decoding can allocate.
const MAX_FIELD_BYTES: usize = 16 << 20;
/// More than a name keeps.
const MAX_STRING_BYTES: usize = 16 << 10;

/// The length of the first field, if it is one that a profile has.
fn field_length(bytes: &[u8]) -> Option<u64> {
    let mut rest = bytes;
    let (key, value) = (decode_varint(&mut rest).ok()?, decode_varint(&mut rest).ok()?);
    let length = match (key >> 3, key & 7) {
        (1..=6 | 11 | 13, 2) => value,
        (7..=10 | 12..=15, 0) => 0,
        _ => return None,
    };
    length.checked_add((bytes.len() - rest.len()) as u64)
}

/// Where the whole, known fields at the start of `bytes` end, and how many they are.
fn fields(bytes: &[u8]) -> (usize, usize) {
    let next = |&at: &usize| {
        usize::try_from(field_length(&bytes[at..])?).ok()?.checked_add(at).filter(|&end| end <= bytes.len())
    };
    std::iter::successors(Some(0), next).zip(0..).last().unwrap_or_default()
}

/// It has no signature, but text has no such control bytes.
pub fn is_it(head: &[u8]) -> bool {
    let (end, count) = fields(head);
    let is_control = |byte: &u8| matches!(byte, 0..=8 | 14..=26);
    count >= 2
        && head[..end.min(64)].iter().any(is_control)
        && (head.len() - end < 12 || field_length(&head[end..]).is_some())
}

/// Decodes one field into `profile`, and returns the memory that it takes there.
fn append(profile: &mut Profile, field: &[u8]) -> std::result::Result<usize, prost::DecodeError> {
    let (samples, locations, strings) = (profile.samples.len(), profile.locations.len(), profile.strings.len());
    profile.merge(field)?;
    if let Some(sample) = profile.samples.get(samples) {
        let lists = size_of_val(&*sample.locations) + size_of_val(&*sample.values) + size_of_val(&*sample.labels);
        return Ok(size_of::<pprof::Sample>() + lists);
    }
    if let Some(location) = profile.locations.get(locations) {
        return Ok(size_of::<pprof::Location>() + size_of_val(&*location.lines));
    }
    if let Some(string) = profile.strings.get_mut(strings) {
        string.truncate(MAX_STRING_BYTES);
        string.shrink_to_fit();
        return Ok(size_of::<Vec<u8>>() + string.len());
    }
    // The largest of the entries that have no lists.
    Ok(size_of::<pprof::Mapping>())
}

/// Decodes one field at a time, to check the limits between them.
fn decode(bytes: &[u8]) -> Result<Profile> {
    let mut profile = Profile::default();
    let mut parsed_bytes = 0;
    let mut rest = bytes;
    while !rest.is_empty() {
        let start = rest;
        let skipped = decode_key(&mut rest)
            .and_then(|(tag, wire_type)| skip_field(wire_type, tag, &mut rest, DecodeContext::default()));
        let at = bytes.len() - start.len();
        let damaged = |cause| bad(format!("the field at byte {at} is damaged ({cause})"));
        match skipped {
            Err(_) if start.len() < 12 || field_length(start).is_some() => {
                return Err(cut(format!("in the field at byte {at}")));
            }
            other => other.map_err(damaged)?,
        }
        let field = &start[..start.len() - rest.len()];
        if field.len() > MAX_FIELD_BYTES {
            return Err(beyond(format!("{} MiB for a field, at byte {at}", MAX_FIELD_BYTES >> 20)));
        }
        parsed_bytes += append(&mut profile, field).map_err(damaged)?;
        check_parsed(parsed_bytes)?;
        check_depth(profile.samples.last().map_or(0, |sample| sample.locations.len()))?;
        check_depth(profile.locations.last().map_or(0, |location| location.lines.len()))?;
    }
    Ok(profile)
}

fn text(profile: &Profile, index: i64) -> Cow<'_, str> {
    profile.strings.get(index as usize).map(|bytes| String::from_utf8_lossy(bytes)).unwrap_or_default()
}

/// The run's location for each of the profile's.
fn locations(profile: &Profile, sketch: &mut Sketch) -> Result<FxHashMap<u64, u32>> {
    let functions: FxHashMap<_, _> = profile.functions.iter().map(|function| (function.id, function)).collect();
    let mappings: FxHashMap<_, _> = profile.mappings.iter().map(|mapping| (mapping.id, mapping)).collect();
    let described = |line: &pprof::Line| {
        let function = functions.get(&line.function)?;
        let name = text(profile, if function.name == 0 { function.system_name } else { function.name });
        let name = if name.starts_with("_Z") { crate::symbols::demangle(&name).name.into() } else { name };
        Some(frame(&name, Some(&text(profile, function.file)), line.line.try_into().ok()))
    };
    let mut binaries = FxHashMap::default();
    let locate = |location: &pprof::Location| {
        let mapping = mappings.get(&location.mapping).copied().copied().unwrap_or_default();
        let (path, frames) =
            (text(profile, mapping.file), location.lines.iter().filter_map(described).collect::<Vec<Frame>>());
        if !frames.is_empty() {
            let module = if path.starts_with("[kernel") {
                sketch.module(KERNEL, module_kind::KERNEL)
            } else {
                sketch.module(&path, module_kind::IMPORTED)
            };
            return Ok((location.id, sketch.named(&module, frames)?));
        }
        let build_id = Some(text(profile, mapping.build_id).to_lowercase())
            .filter(|id| !id.is_empty() && id.chars().all(|c| c.is_ascii_hexdigit()));
        let module = binaries.entry(mapping.id).or_insert_with(|| sketch.binary(&path, build_id, None));
        let offset = location.address.wrapping_sub(mapping.start).wrapping_add(mapping.offset);
        sketch.hold_names(size_of::<Frame>())?;
        Ok((location.id, sketch.interner.location(module, module.address_of(offset))))
    };
    profile.locations.iter().map(locate).collect()
}

fn thread(profile: &Profile, sample: &pprof::Sample, sketch: &mut Sketch) -> Result<u32> {
    let is_key = |label: &pprof::Label, key: &str| {
        profile.strings.get(label.key as usize).is_some_and(|found| found == key.as_bytes())
    };
    let label = |key: &str| sample.labels.iter().find(|label| is_key(label, key));
    let Some(tid) = label("tid") else { return sketch.only_thread() };
    let name = |key| label(key).map_or(UNKNOWN.into(), |label| text(profile, label.text));
    let pid = label("pid").map_or(0, |label| label.number as u32);
    if sketch.process(pid).is_none() {
        let name = name("process").into_owned();
        sketch.add_process(fathom_schemas::stored::Process { pid, command: name.clone(), name, ..Default::default() });
    }
    sketch.thread(pid, tid.number as u32, &name("thread"))
}

/// From the profile's count of samples, or else from its period.
fn sample_weight(profile: &Profile, event: usize) -> Option<i64> {
    let sum = |index: usize| {
        profile
            .samples
            .iter()
            .filter_map(|sample| sample.values.get(index))
            .fold(0i64, |sum, value| sum.saturating_add(*value))
    };
    let counted = profile.sample_types.iter().position(|kind| text(profile, kind.name) == "samples");
    let is_of_event =
        |kind: &pprof::ValueType| text(profile, kind.unit) == text(profile, profile.sample_types[event].unit);
    let period = profile.period_type.filter(is_of_event).map(|_| profile.period).filter(|&period| period > 1);
    counted.and_then(|index| sum(event).checked_div(sum(index))).or(period).filter(|&weight| weight > 0)
}

pub fn read(bytes: &[u8], sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = "pprof".to_owned();
    let profile = &decode(bytes)?;
    let names = profile
        .sample_types
        .iter()
        .flat_map(|kind| [kind.name, kind.unit])
        .chain(profile.functions.iter().flat_map(|found| [found.name, found.file]));
    if profile.sample_types.is_empty() || names.into_iter().any(|index| index as usize >= profile.strings.len()) {
        return Err(cut(format!("at byte {}, before the end of its table of strings", bytes.len())));
    }
    sketch.manifest.started_unix_ns = profile.time_ns.max(0);
    sketch.manifest.tally.elapsed_ns = profile.duration_ns.clamp(0, 1 << 61);
    sketch.written_unix_ns = if profile.time_ns > 0 { profile.time_ns } else { sketch.written_unix_ns };
    let is_default = |kind: &pprof::ValueType| {
        profile.default_sample_type != 0 && text(profile, kind.name) == text(profile, profile.default_sample_type)
    };
    let default = profile.sample_types.iter().position(is_default).unwrap_or(profile.sample_types.len() - 1);
    let mut events = Vec::new();
    for (index, kind) in profile.sample_types.iter().enumerate() {
        let (name, unit, rank) =
            (text(profile, kind.name), text(profile, kind.unit), if index == default { 0 } else { index + 1 });
        events.push(match nanoseconds_in(&unit) {
            Some(ns) => (sketch.event(if name == "cpu" { CPU_TIME } else { &name }, NANOSECONDS, rank)?, ns),
            None => (sketch.event(&name, &unit, rank)?, 1),
        });
    }
    sketch.import.sample_weight =
        sample_weight(profile, default).map(|weight| weight.saturating_mul(events[default].1));
    let locations = locations(profile, sketch)?;
    for (number, sample) in (1..).zip(&profile.samples) {
        let path: Option<Vec<u32>> = sample.locations.iter().rev().map(|id| locations.get(id).copied()).collect();
        let Some(path) = path.filter(|_| sample.values.len() == events.len()) else {
            sketch.skip("with an unknown location or the wrong number of values", || format!("sample {number}"));
            continue;
        };
        let (stack, thread) = (sketch.path(path)?, thread(profile, sample, sketch)?);
        for (&(event, scale), &value) in events.iter().zip(&sample.values).filter(|(_, value)| **value != 0) {
            sketch.sample(Sample { thread, event, stack, weight: value.saturating_mul(scale), ..Sample::default() })?;
        }
    }
    Ok(())
}
