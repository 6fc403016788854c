//! pprof's gzipped protocol buffer, with each sample's thread and process as labels.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fathom_pprof::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use fathom_schemas::events::CPU_TIME;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::model::{Selection, StackId};

/// Builds a profile's tables without repeats. Ids count from 1, as 0 stands for none.
#[derive(Default)]
struct ProfileBuilder<'a> {
    profile: Profile,
    strings: FxHashMap<&'a str, i64>,
    /// By name and file.
    functions: FxHashMap<(&'a str, &'a str), u64>,
    /// By path.
    mappings: FxHashMap<&'a str, u64>,
    /// By the run's location, or under a shape by function.
    locations: FxHashMap<u32, u64>,
}

impl<'a> ProfileBuilder<'a> {
    fn string(&mut self, text: &'a str) -> i64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as i64 - 1
        })
    }

    fn line(&mut self, name: &'a str, file: Option<&'a str>, line: Option<u32>) -> Line {
        let file = file.unwrap_or_default();
        let id = self.functions.len() as u64 + 1;
        let function = Function { id, name: self.string(name), system_name: 0, file: self.string(file) };
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            self.profile.functions.push(function);
            id
        });
        Line { function, line: line.unwrap_or(0).into() }
    }

    fn mapping(&mut self, path: &'a str, build_id: Option<&'a str>) -> u64 {
        let id = self.mappings.len() as u64 + 1;
        let file = self.string(path);
        let build_id = self.string(build_id.unwrap_or_default());
        *self.mappings.entry(path).or_insert_with(|| {
            self.profile.mappings.push(Mapping { id, file, build_id, has_functions: true, ..Mapping::default() });
            id
        })
    }

    fn location(&mut self, key: u32, make: impl FnOnce(&mut Self) -> Location) -> u64 {
        if let Some(&id) = self.locations.get(&key) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let location = Location { id, ..make(self) };
        self.profile.locations.push(location);
        self.locations.insert(key, id);
        id
    }

    /// A stored stack, with its addresses, lines and inlined frames.
    fn stored_stack(&mut self, selection: &'a Selection, stack: StackId) -> Vec<u64> {
        let run = &selection.profile;
        let mut ids = Vec::new();
        for stack in std::iter::successors(Some(stack), |&stack| run.parent_of(stack)) {
            let location = run.location_of(stack);
            ids.push(self.location(location.id, |builder| {
                let mut lines = Vec::new();
                for (frame, &function) in run.code.frames_at(location.id).iter().zip(run.innermost_functions(stack)) {
                    lines.push(builder.line(&run.label(function).name, frame.file.as_deref(), frame.line));
                }
                let module = run.module_of(stack);
                let mapping = builder.mapping(&module.path, module.build_id.as_deref());
                Location { mapping, address: location.address, lines, ..Location::default() }
            }));
        }
        ids
    }

    /// A stack under the selection's shape, whose frames are functions without addresses or lines.
    fn shaped_stack(&mut self, selection: &'a Selection, stack: StackId) -> Vec<u64> {
        let tree = selection.tree();
        let mut ids = Vec::new();
        for node in tree.nodes.path(tree.of_stack[stack]) {
            let function = tree.nodes.functions[node];
            let label = selection.profile.label(function);
            ids.push(self.location(function.0, |builder| Location {
                mapping: builder.mapping(&label.module, None),
                lines: vec![builder.line(&label.name, label.file.as_deref(), None)],
                ..Location::default()
            }));
        }
        ids
    }

    fn text_label(&mut self, key: &'a str, text: &'a str) -> Label {
        Label { key: self.string(key), text: self.string(text), number: 0 }
    }

    fn number_label(&mut self, key: &'a str, number: u32) -> Label {
        Label { key: self.string(key), text: 0, number: number.into() }
    }

    fn add_samples(&mut self, selection: &'a Selection) {
        let mut weights = BTreeMap::<_, i64>::new();
        for point in selection.points() {
            *weights.entry((point.thread, selection.samples.stack_of(point))).or_default() += point.weight;
        }
        let tasks = &selection.profile.tasks;
        let is_shaped = selection.filter.shape.changes_frames();
        for ((thread, stack), weight) in weights {
            let thread = &tasks.threads[thread];
            let process = &tasks.processes[thread.process as usize];
            let labels = vec![
                self.text_label("thread", &thread.name),
                self.number_label("tid", thread.tid),
                self.text_label("process", &process.name),
                self.number_label("pid", process.pid),
            ];
            let locations =
                if is_shaped { self.shaped_stack(selection, stack) } else { self.stored_stack(selection, stack) };
            self.profile.samples.push(Sample { locations, values: vec![weight], labels });
        }
    }
}

pub fn write(selection: &Selection, out: impl Write) -> io::Result<()> {
    let run = &selection.profile;
    let manifest = run.manifest();
    let event = selection.event();
    let is_cpu_time = event.name == CPU_TIME;
    let mut builder = ProfileBuilder::default();
    // The format requires the first string to be empty.
    builder.string("");
    let name = builder.string(if is_cpu_time { "cpu" } else { &event.name });
    let value_type = ValueType { name, unit: builder.string(&event.unit) };
    builder.add_samples(selection);

    let span = selection.range().and_then(|range| range.within(run.span())).unwrap_or(run.span());
    let profile = Profile {
        sample_types: vec![value_type],
        period_type: Some(value_type),
        period: if is_cpu_time && manifest.import.is_none() { manifest.sampling.interval_ns } else { 1 },
        time_ns: manifest.started_unix_ns,
        duration_ns: span.length_ns() - 1,
        ..builder.profile
    };
    let mut encoder = GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(&profile.encode_to_vec())?;
    encoder.try_finish()
}
