//! pprof's gzipped protocol buffer, with each sample's thread and process as labels.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fathom_pprof::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use fathom_schemas::events::CPU_TIME;
use fathom_schemas::stored::Frame;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::profile::Selection;

/// Ids count from 1, as 0 stands for none.
#[derive(Default)]
struct Tables<'a> {
    profile: Profile,
    strings: FxHashMap<&'a str, i64>,
    functions: FxHashMap<(&'a str, &'a str), u64>,
    mappings: FxHashMap<&'a str, u64>,
    locations: FxHashMap<u32, u64>,
}

impl<'a> Tables<'a> {
    fn text(&mut self, text: &'a str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as i64 - 1
        })
    }

    fn line(&mut self, name: &'a str, file: Option<&'a String>, line: Option<u32>) -> Line {
        let key = (name, file.map_or("", String::as_str));
        let (id, name, file) = (self.functions.len() as u64 + 1, self.text(key.0), self.text(key.1));
        let function = *self.functions.entry(key).or_insert_with(|| {
            self.profile.functions.push(Function { id, name, system_name: 0, file });
            id
        });
        Line { function, line: line.unwrap_or(0).into() }
    }

    fn mapping(&mut self, path: &'a str, build_id: Option<&'a String>) -> u64 {
        let (id, file, build_id) =
            (self.mappings.len() as u64 + 1, self.text(path), self.text(build_id.map_or("", String::as_str)));
        *self.mappings.entry(path).or_insert_with(|| {
            self.profile.mappings.push(Mapping { id, file, build_id, has_functions: true, ..Mapping::default() });
            id
        })
    }

    fn location(&mut self, key: u32, make: impl FnOnce(&mut Self) -> Location) -> u64 {
        self.locations.get(&key).copied().unwrap_or_else(|| {
            let location = Location { id: self.locations.len() as u64 + 1, ..make(self) };
            self.locations.insert(key, location.id);
            self.profile.locations.push(location);
            self.locations.len() as u64
        })
    }

    /// A stored stack, with its addresses, lines and inlined frames.
    fn stored(&mut self, selection: &'a Selection, stack: u32) -> Vec<u64> {
        let code = &selection.profile.code;
        let path = std::iter::successors(Some(stack), |&stack| code.stacks[stack as usize].parent);
        let locate = |stack: u32| {
            let at = &code.locations[code.stacks[stack as usize].location as usize];
            self.location(at.id, |tables| {
                let module = &code.modules[at.module as usize];
                let functions = &selection.profile.functions;
                let line = |(frame, &function): (&'a Frame, &u32)| {
                    tables.line(&functions.get(function).label.name, frame.file.as_ref(), frame.line)
                };
                let lines = code.frames_at(at.id).iter().zip(functions.at(at.id)).map(line).collect();
                Location {
                    id: 0,
                    mapping: tables.mapping(&module.path, module.build_id.as_ref()),
                    address: at.address,
                    lines,
                }
            })
        };
        path.map(locate).collect()
    }

    /// Shaped frames are functions, not places.
    fn shaped(&mut self, selection: &'a Selection, stack: u32) -> Vec<u64> {
        let tree = selection.tree();
        let locate = |node: u32| {
            let (function, functions) = (tree.nodes.functions[node as usize], &selection.profile.functions);
            let label = &functions.get(function).label;
            self.location(function, |tables| Location {
                mapping: tables.mapping(&label.module, None),
                lines: vec![tables.line(&label.name, label.file.as_ref(), None)],
                ..Location::default()
            })
        };
        tree.nodes.path(tree.of_stack[stack as usize]).map(locate).collect()
    }
}

pub fn write(selection: &Selection, out: impl Write) -> io::Result<()> {
    let (run, event, mut tables) = (&selection.profile, selection.event(), Tables::default());
    tables.text("");
    let kind = ValueType {
        name: tables.text(if event.name == CPU_TIME { "cpu" } else { &event.name }),
        unit: tables.text(&event.unit),
    };
    let mut weights = BTreeMap::<_, i64>::new();
    selection.points().into_iter().for_each(|point| {
        *weights.entry((point.thread, selection.samples.stack_of(point))).or_default() += point.weight
    });
    let is_shaped = selection.filter.shape.changes_frames();
    for ((thread, stack), weight) in weights {
        let thread = &run.tasks.threads[thread as usize];
        let process = &run.tasks.processes[thread.process as usize];
        let labels = [
            ("thread", &*thread.name, 0),
            ("tid", "", thread.tid),
            ("process", &process.name, 0),
            ("pid", "", process.pid),
        ];
        let labels = labels.map(|(key, text, number)| Label {
            key: tables.text(key),
            text: tables.text(text),
            number: number.into(),
        });
        let locations = if is_shaped { tables.shaped(selection, stack) } else { tables.stored(selection, stack) };
        tables.profile.samples.push(Sample { locations, values: vec![weight], labels: labels.into() });
    }
    let (manifest, span) =
        (run.manifest(), selection.range().and_then(|range| range.within(run.span())).unwrap_or(run.span()));
    let period = if event.name == CPU_TIME && manifest.import.is_none() { manifest.sampling.interval_ns } else { 1 };
    let profile = Profile {
        sample_types: vec![kind],
        period_type: Some(kind),
        period,
        time_ns: manifest.started_unix_ns,
        duration_ns: span.length_ns() - 1,
        ..tables.profile
    };
    let mut packed = GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&profile.encode_to_vec()).and_then(|()| packed.try_finish())
}
