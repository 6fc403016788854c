//! Go. Its stacks need no help, as the symbolizer and unwinder read Go's own table. This finds the goroutines that are
//! parked, and marks the garbage collector's work.

mod binary;
mod goroutines;
mod objects;
mod reasons;

use std::sync::Arc;

use fathom_core::{
    Context, CoroutineState, ListLimit, Listing, Module, MonotonicNs, NativeStack, Pid, Region, Runtime, StackEntry,
    Task,
};
use fathom_symbols::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::registration::Registration;
use binary::{GarbageCollector, Scheduler};
use goroutines::Goroutines;

pub const RUNTIME: Registration = Registration::new(|_| Box::new(Go::default()));

const GOROUTINES_MISSING: &str = "goroutines_missing";

#[derive(Default)]
struct Go {
    /// A Go program forks only to execute another, so a child gets no entry.
    processes: FxHashMap<Pid, GoProcess>,
}

struct GoProcess {
    program: Program,
    garbage_collector: Arc<GarbageCollector>,
    /// None until they are asked for.
    goroutines: Option<Result<Goroutines, Unsupported>>,
}

struct Unsupported;

/// The binary that has Go's runtime, as one process has loaded it.
#[derive(Clone)]
struct Program {
    module: Arc<Module>,
    load_bias: u64,
}

impl Program {
    fn in_module(&self, runtime_address: u64) -> ModuleAddress {
        ModuleAddress(runtime_address.wrapping_sub(self.load_bias))
    }

    fn in_process(&self, address: ModuleAddress) -> u64 {
        address.0.wrapping_add(self.load_bias)
    }
}

impl Runtime for Go {
    fn mapped(&mut self, task: Task, region: &Region, _: MonotonicNs, _: &mut Context) {
        let Some(binary) = region.module.binary.as_ref().filter(|binary| binary.go().is_some()) else { return };
        let Some(load_bias) = binary.load_bias(region.file.range()) else { return };
        // A plugin comes later, and uses the program's runtime.
        self.processes.entry(task.pid).or_insert_with(|| GoProcess {
            program: Program { module: region.module.clone(), load_bias },
            garbage_collector: binary.derived(GarbageCollector::of),
            goroutines: None,
        });
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    /// Go's users know the collector's functions, so those stay, under the frame that stands for all of them.
    fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        let Some(GoProcess { program, garbage_collector, .. }) = self.processes.get(&native.sample.task.pid) else {
            return;
        };
        if entries.len() == native.frames.len()
            && let Some(outermost) =
                native.frames.iter().rposition(|frame| garbage_collector.contains(program.in_module(frame.address)))
        {
            entries.insert(outermost + 1, StackEntry::shown(context.garbage_collection()));
        }
    }

    fn list_coroutines(&mut self, task: Task, limit: ListLimit, context: &mut Context) -> Option<Listing<u64>> {
        let Some(GoProcess { program, goroutines, .. }) = self.processes.get_mut(&task.pid) else {
            return Some(Listing::whole(Vec::new()));
        };
        match goroutines.get_or_insert_with(|| find_goroutines(program, context)) {
            Ok(goroutines) => goroutines.list(task.tid, limit, context),
            Err(Unsupported) => Some(Listing::whole(Vec::new())),
        }
    }

    fn fingerprint_coroutines(&mut self, task: Task, handles: &[u64]) -> Vec<u64> {
        goroutines::stack_depths(task.tid, handles)
    }

    fn read_coroutine(&mut self, task: Task, handle: u64, context: &mut Context) -> CoroutineState {
        match self.processes.get_mut(&task.pid) {
            Some(GoProcess { goroutines: Some(Ok(goroutines)), .. }) => goroutines.read(task.tid, handle, context),
            _ => CoroutineState::Unreadable,
        }
    }
}

fn find_goroutines(program: &Program, context: &mut Context) -> Result<Goroutines, Unsupported> {
    let binary = program.module.binary.as_ref().ok_or(Unsupported)?;
    match &*binary.derived(Scheduler::of) {
        Ok(scheduler) => Ok(Goroutines::new(program.clone(), scheduler.clone())),
        Err(reason) => {
            let name = &program.module.row.name;
            let message = format!("The goroutines of {name} are missing, as {reason}. Its threads are there.");
            context.warn(GOROUTINES_MISSING, message, "Build it with Go 1.19 to 1.26.");
            Err(Unsupported)
        }
    }
}
