//! CPython. Its frames are read from outside while the thread stands still, and take the place of the interpreter's
//! native frames in the stack.

mod binary;
mod code_objects;
mod debug_offsets;
mod interleave;
mod interpreter;
mod layout;
mod lines;
mod locations;
mod thread_states;

use std::sync::Arc;

use fathom_core::{
    Context, EventId, Module, MonotonicNs, NativeStack, Pid, ProcessEnd, Region, Runtime, SampleData, StackEntry, Task,
    UserStack,
};
use fathom_schemas::stored::StackState;
use fathom_schemas::waits::GIL;
use rustc_hash::FxHashMap;

use crate::registration::Registration;
use binary::Build;
use interleave::NativeFrame;
use interpreter::{FrameGroup, Interpreter};
use locations::FunctionLocations;

pub const RUNTIME: Registration = Registration::new(|_| Box::new(Python::default()));

const FRAMES_MISSING: &str = "python_frames_missing";
const USE_KNOWN_VERSION: &str = "Use a release build of CPython 3.8 to 3.15.";

#[derive(Default)]
struct Python {
    processes: FxHashMap<Pid, PythonProcess>,
    locations: FunctionLocations,
}

struct PythonProcess {
    /// The binary that has the interpreter.
    module: Arc<Module>,
    build: Arc<Build>,
    /// If not, the module is a program that has Python inside.
    is_module_all_python: bool,
    interpreter: Interpreter,
    counts: SampleCounts,
}

#[derive(Default)]
struct SampleCounts {
    /// The samples at which the interpreter was read.
    read: u64,
    /// Those of them at which its structures made no sense, or had no frame though bytecode was running.
    failed: u64,
    /// The samples in the interpreter at which the thread did not stand still.
    not_stopped: u64,
}

impl SampleCounts {
    /// A sound interpreter is caught between two states now and then, and a few samples come before the first stop.
    fn is_notable(&self, count: u64) -> bool {
        count >= 50 && count * 10 >= self.read
    }
}

impl Runtime for Python {
    fn mapped(&mut self, task: Task, region: &Region, _: MonotonicNs, context: &mut Context) {
        let Some(binary) = &region.module.binary else { return };
        let Some(build) = &*binary.derived(|binary| Build::of(binary).map(Arc::new)) else { return };
        let name = &region.module.row.name;
        let layout = match &build.layout {
            Ok(layout) => *layout,
            Err(reason) => {
                let message =
                    format!("{name} has a Python whose frames are missing, as {reason}. Its native stacks are there.");
                context.warn(FRAMES_MISSING, message, USE_KNOWN_VERSION);
                return;
            }
        };
        if self.processes.contains_key(&task.pid) {
            return;
        }
        let Some(load_bias) = binary.load_bias(region.file.range()) else { return };
        let process = PythonProcess {
            module: region.module.clone(),
            build: build.clone(),
            is_module_all_python: name.trim_start_matches("lib").starts_with("python"),
            interpreter: Interpreter::new(layout, build.runtime.0.wrapping_add(load_bias)),
            counts: SampleCounts::default(),
        };
        self.processes.insert(task.pid, process);
        context.request_stops(task);
    }

    fn forking(&mut self, parent: Pid, child: Pid, _: MonotonicNs, _: &mut Context) {
        let Some(original) = self.processes.get(&parent) else { return };
        let copy = PythonProcess {
            module: original.module.clone(),
            build: original.build.clone(),
            is_module_all_python: original.is_module_all_python,
            interpreter: original.interpreter.for_child(),
            counts: SampleCounts::default(),
        };
        self.processes.insert(child, copy);
    }

    fn thread_exited(&mut self, task: Task) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.interpreter.forget_thread(task.tid);
        }
    }

    fn process_ended(&mut self, pid: Pid, _: ProcessEnd, _: MonotonicNs, context: &mut Context) {
        let Some(PythonProcess { module, counts, .. }) = self.processes.get(&pid) else { return };
        if counts.is_notable(counts.failed) {
            let message = format!(
                "Python's frames are missing for {}, as its structures are not those of its version. Native stacks are there.",
                module.row.name
            );
            context.warn(FRAMES_MISSING, message, USE_KNOWN_VERSION);
        } else if counts.is_notable(counts.not_stopped) {
            context.warn(
                FRAMES_MISSING,
                "Python's frames are missing from some samples, as its threads could not be stopped to read them.",
                "Record without --no-stops and --system, end any debugger, and under Yama use `--engine ptrace` or sudo.",
            );
        }
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        let task = native.sample.task;
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let frames = process.classify_frames(native);
        let is_whole = native.state != StackState::Cut;
        let may_be_in_python = !is_whole || frames.iter().any(|frame| frame.is_interpreter);
        let runs_bytecode = frames.iter().any(|frame| frame.is_evaluator);
        let groups = process.read_frames(native, may_be_in_python, runs_bytecode);
        if groups.is_empty() {
            return;
        }
        for (entry, frame) in entries.iter_mut().zip(&frames) {
            entry.is_hidden = frame.is_interpreter;
        }
        let anchors: Vec<_> = groups.iter().map(|group| group.anchor).collect();
        let positions = interleave::positions(&frames, &anchors, is_whole);
        // The outermost group goes in first, so that the positions of the others stay right.
        for (group, position) in groups.iter().zip(positions).rev() {
            let locate = |frame| StackEntry::shown(self.locations.locate(frame, task.tid, context));
            entries.splice(position..position, group.frames.iter().map(locate));
        }
    }

    fn name_of_lock(&self, variable: &str) -> Option<&'static str> {
        // No other futex lies in Python's one global structure.
        variable.starts_with("_PyRuntime").then_some(GIL)
    }

    fn begin_segment(&mut self, _: MonotonicNs, _: &mut Context) {
        self.locations.evict_unused();
        for process in self.processes.values_mut() {
            process.interpreter.evict_unused();
        }
    }
}

impl PythonProcess {
    /// Says of each native frame whether it is the interpreter's.
    fn classify_frames(&self, native: &NativeStack) -> Vec<NativeFrame> {
        let mut frames = Vec::with_capacity(native.frames.len());
        for frame in native.frames {
            let mut classified = NativeFrame { sp: frame.sp, is_interpreter: false, is_evaluator: false };
            if let Some(region) = native.space.find(frame.address)
                && region.module.row.path == self.module.row.path
            {
                let address = region.module_address(frame.address);
                classified.is_interpreter = self.is_module_all_python || self.build.is_interpreter(address);
                classified.is_evaluator = self.build.is_evaluator(address);
            }
            frames.push(classified);
        }
        // Under `-X perf`, the interpreter enters its evaluator through a trampoline that it has generated.
        for depth in 1..frames.len().saturating_sub(1) {
            if frames[depth - 1].is_evaluator && frames[depth + 1].is_interpreter {
                let region = native.space.find(native.frames[depth].address);
                frames[depth].is_interpreter |= region.is_some_and(|region| !region.file.is_file());
            }
        }
        frames
    }

    /// Empty if the thread runs no Python, or its frames cannot be read.
    fn read_frames(
        &mut self,
        native: &mut NativeStack,
        may_be_in_python: bool,
        runs_bytecode: bool,
    ) -> Vec<FrameGroup> {
        let sample = native.sample;
        let stands_still = matches!(sample.stack, UserStack::Stopped { .. } | UserStack::Asleep { .. });
        if !stands_still {
            let is_of_cpu_time = sample.event == EventId::CPU_TIME && !matches!(sample.data, SampleData::FromAgent);
            if may_be_in_python && is_of_cpu_time {
                self.counts.not_stopped += 1;
            }
            return Vec::new();
        }
        self.counts.read += 1;
        let tid = sample.task.tid;
        match self.interpreter.stack(tid, may_be_in_python, native.memory.for_heap(tid)) {
            Ok(groups) if !groups.is_empty() || !runs_bytecode => groups,
            _ => {
                self.counts.failed += 1;
                Vec::new()
            }
        }
    }
}
