//! Firefox Profiler's processed format. Its weights are 32-bit counts, so each sample has its CPU time beside one.

use std::io::{self, Write};
use std::sync::Arc;

use fathom_schemas::api::CodeKind;
use fathom_schemas::events::{CPU_TIME, NANOSECONDS};
use fxprof_processed_profile::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, LibraryHandle, LibraryInfo, Profile, ReferenceTimestamp,
    SamplingInterval, Symbol, SymbolTable, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;

use crate::profile::Selection;

/// In the order of `CodeKind::ALL`.
const COLOURS: [CategoryColor; 6] = [
    CategoryColor::Orange,
    CategoryColor::Blue,
    CategoryColor::Yellow,
    CategoryColor::Red,
    CategoryColor::Green,
    CategoryColor::Gray,
];
const MILLISECOND_NS: i64 = 1_000_000;

/// A library for each module, in which a function's address is its id.
fn libraries<'a>(selection: &'a Selection, profile: &mut Profile) -> FxHashMap<&'a str, LibraryHandle> {
    let mut symbols = FxHashMap::<&str, Vec<Symbol>>::default();
    for (address, function) in (0..).zip(&selection.profile.functions.all) {
        symbols.entry(&function.label.module).or_default().push(Symbol {
            address,
            size: Some(1),
            name: function.label.name.clone(),
        });
    }
    let add = |(module, symbols): (&'a str, _)| {
        let [name, debug_name, path, debug_path] = [module; 4].map(str::to_owned);
        let symbol_table = Some(Arc::new(SymbolTable::new(symbols)));
        (
            module,
            profile.add_lib(LibraryInfo {
                name,
                debug_name,
                path,
                debug_path,
                debug_id: Default::default(),
                code_id: None,
                arch: None,
                symbol_table,
            }),
        )
    };
    symbols.into_iter().map(add).collect()
}

pub fn write(selection: &Selection, out: impl Write) -> io::Result<()> {
    let (run, manifest, nodes) = (&selection.profile, selection.profile.manifest(), &selection.tree().nodes);
    let mut points = selection.points();
    points.sort_by_key(|point| point.time_ns);
    let is_cpu_time = selection.event().name == CPU_TIME;
    let interval_ns =
        if manifest.import.is_none() && is_cpu_time { manifest.sampling.interval_ns } else { MILLISECOND_NS };
    let largest = points.iter().map(|point| point.weight.abs()).max().unwrap_or(0);
    let unit = (largest / i64::from(i32::MAX / 2) + 1).max(if selection.event().is_time() { interval_ns } else { 1 });
    let started = ReferenceTimestamp::from_millis_since_unix_epoch(manifest.started_unix_ns as f64 / 1e6);
    let mut profile = Profile::new(
        &format!("Fathom {}", run.snapshot.run.id()),
        started,
        SamplingInterval::from_nanos(interval_ns as u64),
    );
    profile.set_symbolicated(true);
    let categories: Vec<_> =
        CodeKind::ALL.iter().zip(COLOURS).map(|(kind, colour)| profile.add_category(kind.label(), colour)).collect();
    let (libraries, at) = (libraries(selection, &mut profile), |time_ns: i64| {
        Timestamp::from_nanos_since_reference(time_ns.max(0) as u64)
    });
    let (mut processes, mut threads, mut stacks) = (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    for (index, point) in (0..).zip(points) {
        // What rounding takes from one sample goes to the thread's next.
        let (thread, owed) = threads.entry(point.thread).or_insert_with(|| {
            let row = &run.tasks.threads[point.thread as usize];
            let owner = &run.tasks.processes[row.process as usize];
            let process = *processes
                .entry(owner.id)
                .or_insert_with(|| profile.add_process(&owner.name, owner.pid, at(owner.start_ns)));
            let thread = profile.add_thread(process, row.tid, at(row.start_ns), false);
            profile.set_thread_name(thread, &row.name);
            match (selection.event().unit.as_str(), unit) {
                (NANOSECONDS, MILLISECOND_NS) if !is_cpu_time => {
                    profile.set_thread_samples_weight_type(thread, WeightType::TracingMs)
                }
                ("bytes", 1) => profile.set_thread_samples_weight_type(thread, WeightType::Bytes),
                _ => {}
            }
            (thread, 0i64)
        });
        let stack = *stacks.entry((point.thread, selection.leaf_of(point))).or_insert_with(|| {
            let frame = |node: u32| {
                let function = nodes.functions[node as usize];
                let label = &run.functions.get(function).label;
                let category_pair = categories[label.kind.unwrap_or(CodeKind::Unknown) as usize].into();
                FrameInfo {
                    frame: Frame::RelativeAddressFromInstructionPointer(libraries[label.module.as_str()], function),
                    category_pair,
                    flags: FrameFlags::empty(),
                }
            };
            profile.intern_stack_frames(
                *thread,
                nodes.path(selection.leaf_of(point)).map(frame).collect::<Vec<_>>().into_iter().rev(),
            )
        });
        let count = ((*owed + point.weight) as f64 / unit as f64).round() as i64;
        *owed += point.weight - count * unit;
        let cpu = CpuDelta::from_nanos(if is_cpu_time { (point.weight + 500).max(0) as u64 } else { 0 });
        profile.add_sample(
            *thread,
            at(if manifest.has_times() { point.time_ns } else { index * interval_ns }),
            stack,
            cpu,
            count as i32,
        );
    }
    Ok(serde_json::to_writer(out, &profile)?)
}
