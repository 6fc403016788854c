//! Firefox Profiler's processed format. Its weights are 32-bit counts, so each sample has its CPU time beside one.

mod lines;

use std::io::{self, Write};
use std::sync::Arc;

use fathom_schemas::api::CodeKind;
use fathom_schemas::events::{CPU_TIME, NANOSECONDS};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, LibraryHandle, LibraryInfo, ProcessHandle,
    Profile, ReferenceTimestamp, SamplingInterval, StackHandle, Symbol, SymbolTable, ThreadHandle, Timestamp,
    WeightType,
};
use rustc_hash::FxHashMap;

use crate::model::{ProcessId, Selection, ShownFrame, StackId, ThreadId};
use lines::Places;

/// The colour of each kind of code, in the order of `CodeKind::ALL`.
const COLOURS: [CategoryColor; 5] =
    [CategoryColor::Orange, CategoryColor::Purple, CategoryColor::Blue, CategoryColor::Green, CategoryColor::Gray];
const MILLISECOND_NS: i64 = 1_000_000;

fn timestamp(time_ns: i64) -> Timestamp {
    Timestamp::from_nanos_since_reference(time_ns.max(0) as u64)
}

/// A library for each module, in which a function has an address for each of its places.
fn add_libraries<'a>(
    selection: &'a Selection,
    places: &Places,
    output: &mut Profile,
) -> FxHashMap<&'a str, LibraryHandle> {
    let mut symbols_by_module = FxHashMap::<&str, Vec<Symbol>>::default();
    for (function, addresses) in places.functions() {
        let label = selection.profile.label(function);
        let symbol = Symbol { address: addresses.start, size: Some(addresses.len() as u32), name: label.name.clone() };
        symbols_by_module.entry(&label.module).or_default().push(symbol);
    }
    let mut libraries = FxHashMap::default();
    for (module, symbols) in symbols_by_module {
        let library = LibraryInfo {
            name: module.to_owned(),
            debug_name: module.to_owned(),
            path: module.to_owned(),
            debug_path: module.to_owned(),
            debug_id: Default::default(),
            code_id: None,
            arch: None,
            symbol_table: Some(Arc::new(SymbolTable::new(symbols))),
        };
        libraries.insert(module, output.add_lib(library));
    }
    libraries
}

/// Adds each process, thread and stack to the output when a sample first needs it.
struct Converter<'a> {
    selection: &'a Selection,
    places: Places<'a>,
    output: Profile,
    /// By `CodeKind`.
    categories: Vec<CategoryHandle>,
    libraries: FxHashMap<&'a str, LibraryHandle>,
    weight_type: Option<WeightType>,
    processes: FxHashMap<ProcessId, ProcessHandle>,
    threads: FxHashMap<ThreadId, ThreadHandle>,
    stacks: FxHashMap<(ThreadHandle, StackId), Option<StackHandle>>,
}

impl<'a> Converter<'a> {
    fn new(selection: &'a Selection, interval_ns: i64, weight_type: Option<WeightType>) -> Converter<'a> {
        let title = format!("Fathom {}", selection.profile.run_id());
        let started =
            ReferenceTimestamp::from_millis_since_unix_epoch(selection.profile.manifest().started_unix_ns as f64 / 1e6);
        let mut output = Profile::new(&title, started, SamplingInterval::from_nanos(interval_ns as u64));
        output.set_symbolicated(true);
        let places = Places::of(selection);
        Converter {
            selection,
            categories: CodeKind::ALL
                .iter()
                .zip(COLOURS)
                .map(|(kind, colour)| output.add_category(kind.label(), colour))
                .collect(),
            libraries: add_libraries(selection, &places, &mut output),
            places,
            output,
            weight_type,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    fn thread(&mut self, id: ThreadId) -> ThreadHandle {
        *self.threads.entry(id).or_insert_with(|| {
            let tasks = &self.selection.profile.tasks;
            let thread = &tasks.threads[id];
            let process_id = ProcessId(thread.process);
            let process = &tasks.processes[process_id];
            let add_process = || self.output.add_process(&process.name, process.pid, timestamp(process.start_ns));
            let process = *self.processes.entry(process_id).or_insert_with(add_process);
            // `write_with_lines` marks the main threads.
            let is_main = false;
            let handle = self.output.add_thread(process, thread.tid, timestamp(thread.start_ns), is_main);
            self.output.set_thread_name(handle, &thread.name);
            if let Some(weight_type) = self.weight_type.clone() {
                self.output.set_thread_samples_weight_type(handle, weight_type);
            }
            handle
        })
    }

    fn stack(&mut self, thread: ThreadHandle, stack: StackId) -> Option<StackHandle> {
        *self.stacks.entry((thread, stack)).or_insert_with(|| {
            let frame = |frame: ShownFrame| {
                let label = self.selection.profile.label(frame.function);
                FrameInfo {
                    frame: Frame::RelativeAddressFromInstructionPointer(
                        self.libraries[label.module.as_str()],
                        self.places.address_of(frame),
                    ),
                    category_pair: self.categories[label.kind.unwrap_or(CodeKind::Unknown) as usize].into(),
                    flags: FrameFlags::empty(),
                }
            };
            let innermost_first: Vec<_> = self.selection.frames(stack).map(frame).collect();
            self.output.intern_stack_frames(thread, innermost_first.into_iter().rev())
        })
    }
}

pub fn write(selection: &Selection, out: impl Write) -> io::Result<()> {
    let manifest = selection.profile.manifest();
    let event = selection.event();
    let is_cpu_time = event.name == CPU_TIME;
    let interval_ns =
        if manifest.import.is_none() && is_cpu_time { manifest.sampling.interval_ns } else { MILLISECOND_NS };
    let mut points = selection.points();
    points.sort_by_key(|point| point.time_ns);

    let largest_weight = points.iter().map(|point| point.weight.abs()).max().unwrap_or(0);
    let least_that_fits = largest_weight / i64::from(i32::MAX / 2) + 1;
    let weight_per_count = least_that_fits.max(if event.is_time() { interval_ns } else { 1 });
    let weight_type = match (event.unit.as_str(), weight_per_count) {
        (NANOSECONDS, MILLISECOND_NS) if !is_cpu_time => Some(WeightType::TracingMs),
        ("bytes", 1) => Some(WeightType::Bytes),
        _ => None,
    };

    let mut converter = Converter::new(selection, interval_ns, weight_type);
    // What rounding takes from one sample goes to the thread's next.
    let mut remainders = vec![0i64; selection.profile.tasks.threads.len()];
    for (index, point) in (0..).zip(points) {
        let thread = converter.thread(point.thread);
        let stack = converter.stack(thread, selection.samples.stack_of(point));
        let remainder = &mut remainders[point.thread];
        let count = ((*remainder + point.weight) as f64 / weight_per_count as f64).round() as i64;
        *remainder += point.weight - count * weight_per_count;
        // The format keeps microseconds, so this rounds to the nearest.
        let cpu = CpuDelta::from_nanos(if is_cpu_time { (point.weight + 500).max(0) as u64 } else { 0 });
        let time_ns = if manifest.has_times() { point.time_ns } else { index * interval_ns };
        converter.output.add_sample(thread, timestamp(time_ns), stack, cpu, count as i32);
    }
    Ok(converter.places.write_with_lines(&serde_json::to_string(&converter.output)?, out)?)
}
