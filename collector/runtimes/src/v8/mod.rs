//! V8, as Node has it. Its frames are read from the sampled stack, and what they run from its heap a moment later.
//!
//! `binary` and `layout` learn a build. `frames` unwinds, and asks `code_cache` what each frame runs. That reads `code`,
//! `functions` and `scripts` from the `heap`. This file hides the engine's own frames, which `engine_code` tells apart.

mod binary;
mod code;
mod code_cache;
mod engine_code;
mod frames;
mod functions;
mod heap;
mod layout;
mod positions;
mod scripts;
mod source_map;
mod strings;

use std::sync::Arc;

use fathom_core::{
    Context, ManagedCode, MonotonicNs, NativeStack, Pid, ProcessEnd, Region, Runtime, Sample, StackEntry, Task,
};
use fathom_unwind::Frame;
use rustc_hash::FxHashMap;

use crate::registration::Registration;
use binary::Build;
use engine_code::Work;
use frames::{FrameReader, STUB, WASM};
use heap::Heap;

pub const RUNTIME: Registration = Registration::new(|_| Box::new(V8::default()));

const LANGUAGE: &str = "JavaScript";
const FRAMES_MISSING: &str = "javascript_frames_missing";
const USE_KNOWN_VERSION: &str = "Use Node 20 to 26, or start it with `--perf-basic-prof` to have functions named.";
/// A process that has had this many pieces of code does not wait for the next segment to forget some.
const MAX_UNITS: usize = 100_000;
/// A sound V8 fails a few reads in each collection, and at its exit.
const MIN_NOTABLE_FAILURES: u64 = 200;

#[derive(Default)]
struct V8 {
    processes: FxHashMap<Pid, Node>,
}

struct Node {
    reader: FrameReader,
    /// The stacks that had JavaScript, and those of them in which some could not be read.
    stacks: u64,
    failed_stacks: u64,
}

/// Whose a frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    JavaScript,
    UnreadJavaScript,
    Engine(Work),
    /// The rest of the binary that has V8: Node's bindings, and the libraries that are linked into it.
    Host,
    Other,
}

impl Runtime for V8 {
    fn mapped(&mut self, task: Task, region: &Region, _: MonotonicNs, context: &mut Context) {
        let Some(binary) = &region.module.binary else { return };
        let Some(build) = &*binary.derived(|binary| Build::of(binary).map(|build| build.map(Arc::new))) else { return };
        // It makes too much code to read the instructions of.
        context.tasks.process(task).traits.generated_code_has_frame_pointers = true;
        match build {
            Ok(build) => {
                let heap = Heap::new(build.clone(), context.system.clone(), task.pid.main_thread());
                let node =
                    || Node { reader: FrameReader::new(region.module.clone(), heap), stacks: 0, failed_stacks: 0 };
                self.processes.entry(task.pid).or_insert_with(node);
            }
            Err(reason) => warn(&region.module.row.name, reason, USE_KNOWN_VERSION, context),
        }
    }

    fn process_ended(&mut self, pid: Pid, _: ProcessEnd, _: MonotonicNs, context: &mut Context) {
        if let Some(node) = self.processes.get(&pid)
            && node.failed_stacks >= MIN_NOTABLE_FAILURES
            && node.failed_stacks * 2 >= node.stacks
        {
            let fix = format!("Under Yama, attach with `--engine ptrace` or sudo. {USE_KNOWN_VERSION}");
            warn(&node.reader.module.row.name, "its heap could not be read", &fix, context);
        }
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    fn managed_code(&mut self, sample: &Sample, time: MonotonicNs) -> Option<&mut (dyn ManagedCode + 'static)> {
        let reader = &mut self.processes.get_mut(&sample.task.pid)?.reader;
        if reader.clock.sampled != time {
            reader.clock.sampled = time;
            reader.clock.now = reader.heap.now();
        }
        Some(reader)
    }

    fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        let Some(node) = self.processes.get_mut(&native.sample.task.pid) else { return };
        let owners: Vec<Owner> = native.frames.iter().map(|frame| node.owner_of(frame, native)).collect();
        let has_failed = owners.contains(&Owner::UnreadJavaScript);
        let has_javascript = owners.contains(&Owner::JavaScript);
        if has_javascript || has_failed {
            context.tally.count_frame_read(LANGUAGE, has_failed);
            node.stacks += 1;
            node.failed_stacks += u64::from(has_failed);
        }
        // Without a frame to take their time, the engine's frames say more than Node's beneath them.
        let work = runtime_work(&owners);
        if !has_javascript && work.is_none() {
            return;
        }
        for (depth, (entry, owner)) in entries.iter_mut().zip(&owners).enumerate() {
            let is_inside_work = work.is_some_and(|(outermost, _)| depth < outermost);
            entry.is_hidden = matches!(owner, Owner::Engine(_)) || (is_inside_work && *owner == Owner::Host);
        }
        if let Some((outermost, work)) = work {
            let row =
                if work == Work::GarbageCollection { context.garbage_collection() } else { context.compilation() };
            entries.insert(outermost + 1, StackEntry::shown(row));
        }
    }

    fn before_commit(&mut self, _: &mut Context) {
        for node in self.processes.values_mut().filter(|node| node.reader.cache.unit_count() > MAX_UNITS) {
            node.reader.evict_unused();
        }
    }

    fn begin_segment(&mut self, _: MonotonicNs, _: &mut Context) {
        for node in self.processes.values_mut() {
            node.reader.evict_unused();
        }
    }
}

fn warn(binary_name: &str, reason: &str, fix: &str, context: &mut Context) {
    let message = format!("JavaScript's frames are missing for {binary_name}, as {reason}. Native stacks are there.");
    context.warn(FRAMES_MISSING, message, fix);
}

impl Node {
    fn owner_of(&self, frame: &Frame, native: &NativeStack) -> Owner {
        match frame.managed {
            Some(STUB) => Owner::Engine(Work::Other),
            Some(WASM) => Owner::Other,
            Some(read) if self.reader.cache.unit(read.function).is_some() => Owner::JavaScript,
            Some(_) => Owner::UnreadJavaScript,
            None => {
                let build = &self.reader.heap.build;
                let region = native.space.find(frame.address);
                match region.and_then(|region| self.reader.address_in_binary(region, frame.address)) {
                    Some(address) if build.builtins.contains(&address) => Owner::Engine(Work::Other),
                    Some(address) => build.engine_code.work_at(address).map_or(Owner::Host, Owner::Engine),
                    None => Owner::Other,
                }
            }
        }
    }
}

/// The garbage collection or compilation that the innermost native frames do, and the depth of its outermost frame.
fn runtime_work(owners: &[Owner]) -> Option<(usize, Work)> {
    let native = owners.iter().take_while(|owner| !matches!(owner, Owner::JavaScript | Owner::UnreadJavaScript));
    let works = native.enumerate().filter_map(|(depth, owner)| match *owner {
        Owner::Engine(work) if work != Work::Other => Some((depth, work)),
        _ => None,
    });
    works.max_by_key(|&(depth, work)| (work, depth))
}
