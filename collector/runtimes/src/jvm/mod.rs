//! The HotSpot JVM. It reports its code only in snapshots, so a sampled address gets its name from the next one.
//!
//! A *snapshot* is a perf map of all its code at one moment, which it writes on request or at its exit.

mod attach;
mod launch;
mod snapshots;

use std::sync::Arc;

use fathom_core::generated::{GENERATION_SHIFT, GeneratedCode, NameSource};
use fathom_core::{
    CodeQuery, Context, Interner, LocationId, Module, MonotonicNs, Pid, ProcessEnd, Region, Runtime, SegmentLocation,
    Task,
};
use fathom_schemas::daemon::Injection;
use fathom_schemas::stored::module_kind;
use fathom_symbols::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::perf_map::{CleanupList, PrivateMap, TmpFolder};
use crate::registration::{Registration, Setup};
use snapshots::{MODULE, Snapshot, SnapshotSource, SnapshotThread};

pub const RUNTIME: Registration =
    Registration { start, prepare_launch: launch::add_flags, will_write_perf_map: launch::will_write_map };

fn start(setup: &Setup) -> Box<dyn Runtime> {
    let cleanup = CleanupList::of(setup.results);
    Box::new(Jvms { injection: setup.injection.clone(), cleanup, processes: FxHashMap::default(), count: 0 })
}

struct Jvms {
    injection: Injection,
    cleanup: CleanupList,
    processes: FxHashMap<Pid, Jvm>,
    /// How many JVMs the run has had.
    count: u64,
}

struct Jvm {
    folder: Arc<TmpFolder>,
    /// None once the JVM has ended, or if it must not be disturbed.
    snapshot_thread: Option<SnapshotThread>,
    /// The map that it will write at its exit, if it does so because of our flags.
    exit_map: Option<PrivateMap>,
    /// The module of the locations that had no name when they were sampled.
    module: Arc<Module>,
    /// It keeps the addresses of those locations apart from another JVM's.
    number: u64,
    unnamed: Vec<UnnamedLocation>,
    /// Why there will be no snapshots. It completes "A JVM's methods have no names, as".
    problem: Option<&'static str>,
}

/// A location that waits for the next snapshot.
struct UnnamedLocation {
    location: SegmentLocation,
    address: u64,
    sampled: MonotonicNs,
}

impl Runtime for Jvms {
    fn mapped(&mut self, task: Task, region: &Region, time: MonotonicNs, context: &mut Context) {
        if region.module.row.name != "libjvm.so" || self.processes.contains_key(&task.pid) {
            return;
        }
        let process = context.tasks.process(task);
        process.generated.add_source(NameSource::Snapshots);
        // It makes too much code to read the instructions of.
        process.traits.generated_code_has_frame_pointers = true;
        let jvm = self.new_jvm(task.pid, time, context);
        self.processes.insert(task.pid, jvm);
        if launch::lacks_frame_pointers(task.pid) {
            context.warn(
                "java_callers_missing",
                "This JVM keeps no frame pointers, so most Java methods are there without their callers.",
                format!("Start it with `{}`.", launch::FRAME_POINTERS),
            );
        }
    }

    fn locate_unnamed_code(&mut self, query: &CodeQuery, context: &mut Context) -> Option<LocationId> {
        let jvm = self.processes.get_mut(&query.task.pid)?;
        let address = ModuleAddress(query.address | jvm.number << GENERATION_SHIFT);
        let interned = context.interner.location_without_frames(&jvm.module, address);
        if interned.is_new && jvm.problem.is_none() {
            let location = SegmentLocation { segment: context.interner.segment(), id: interned.id };
            jvm.unnamed.push(UnnamedLocation { location, address: query.address, sampled: query.sampled });
        }
        Some(interned.id)
    }

    fn before_commit(&mut self, context: &mut Context) {
        for (&pid, jvm) in &mut self.processes {
            let arrived = jvm.snapshot_thread.as_ref().map(SnapshotThread::take_arrived);
            jvm.apply_all(pid, arrived.unwrap_or_default(), context);
        }
    }

    fn begin_segment(&mut self, _: MonotonicNs, context: &mut Context) {
        let segment = context.interner.segment();
        for jvm in self.processes.values_mut() {
            jvm.unnamed.retain(|unnamed| segment - unnamed.location.segment <= Interner::OPEN_SEGMENTS);
        }
    }

    fn process_ended(&mut self, pid: Pid, end: ProcessEnd, time: MonotonicNs, context: &mut Context) {
        let Some(jvm) = self.processes.get_mut(&pid) else { return };
        let mut snapshots = Vec::new();
        if let Some(thread) = jvm.snapshot_thread.take() {
            if end == ProcessEnd::StillRunning && !jvm.unnamed.is_empty() {
                thread.request_now();
            }
            snapshots = thread.finish();
        }
        // One that runs on has yet to write that map.
        if let (Some(exit_map), ProcessEnd::Gone) = (jvm.exit_map.take(), end) {
            snapshots.extend(Snapshot::read(&jvm.folder, time));
            exit_map.remove();
        }
        jvm.apply_all(pid, snapshots, context);
        if let Some(problem) = jvm.problem {
            context.warn(
                "java_names_missing",
                format!("A JVM's methods have no names, as {problem}."),
                "Use Java 16 or later, and leave attaching to it allowed.",
            );
        }
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}

impl Jvms {
    fn new_jvm(&mut self, pid: Pid, time: MonotonicNs, context: &mut Context) -> Jvm {
        let folder = Arc::new(TmpFolder::of(pid, time));
        let writes_at_exit = launch::has_caused_exit_map(&self.injection, pid);
        let exit_map = writes_at_exit.then(|| PrivateMap::claim(pid, folder.clone(), &self.cleanup));
        let mut snapshot_thread = None;
        if context.settings().may_disturb_target {
            let source = SnapshotSource { pid, folder: folder.clone(), cleanup: self.cleanup.clone(), writes_at_exit };
            snapshot_thread = SnapshotThread::start(source);
        }
        let problem = snapshot_thread.is_none().then_some("Fathom was not to disturb it");
        let module = context.modules.add_named(MODULE, module_kind::JIT);
        let number = self.count;
        self.count += 1;
        Jvm { folder, snapshot_thread, exit_map, module, number, unnamed: Vec::new(), problem }
    }
}

impl Jvm {
    fn apply_all(&mut self, pid: Pid, snapshots: Vec<Snapshot>, context: &mut Context) {
        let Some(process) = context.tasks.find_process(pid) else { return };
        for snapshot in snapshots {
            self.apply(snapshot, &mut process.generated, &mut context.interner);
        }
    }

    /// Takes a snapshot in, and names the locations that have waited for it.
    fn apply(&mut self, snapshot: Snapshot, code: &mut GeneratedCode, interner: &mut Interner) {
        let requested = snapshot.requested;
        let mut has_failed = false;
        match snapshot.changes() {
            Ok(changes) => code.apply(changes),
            Err(problem) => {
                self.problem.get_or_insert(problem);
                has_failed = true;
            }
        }
        for unnamed in std::mem::take(&mut self.unnamed) {
            if unnamed.sampled > requested {
                if !has_failed {
                    self.unnamed.push(unnamed);
                }
            } else if let Some(method) = code.map().find(unnamed.address) {
                interner.set_frames_in_segment(unnamed.location, code.map().frames(method, unnamed.address));
            }
            // Otherwise its code has gone. What a later snapshot has at its address is other code.
        }
    }
}
