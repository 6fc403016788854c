//! Chooses where a sample's Python frames come from, and counts how often they are missing.

use fathom_core::{Context, EventId, ManagedCode, MonotonicNs, NativeStack, Sample, SampleData, Tid, UserStack};
use fathom_schemas::stored::StackState;
use rustc_hash::FxHashMap;

use super::copied::CopiedStacks;
use super::evaluator::EvaluatorReader;
use super::history::{History, Observation};
use super::interleave::{LocatedStack, NativeFrame};
use super::interpreter::{Interpreter, PythonStack};
use super::locations::FunctionLocations;

/// How long an observation is kept after the process's latest sample.
const HISTORY_NS: i64 = 2_000_000_000;

#[derive(Default)]
pub struct SampleCounts {
    /// The samples at which the interpreter was read from outside.
    read: u64,
    /// Those of them at which its structures made no sense, or had no frame though bytecode was running.
    pub failed: u64,
    /// The samples in the interpreter at which the thread did not stand still.
    pub not_stopped: u64,
    /// An agent's samples with Python frames, and those without though bytecode was running.
    pub copied: u64,
    pub not_copied: u64,
}

impl SampleCounts {
    /// A sound interpreter is caught between two states now and then, and a few samples come before the first stop.
    pub fn is_notable(&self, count: u64) -> bool {
        count >= 50 && count * 10 >= self.read
    }
}

/// One process's sources, but for its `Interpreter`.
pub struct FrameSources {
    pub counts: SampleCounts,
    copied: CopiedStacks,
    evaluator: EvaluatorReader,
    /// None until a sample has a data address. Only such runs need observations.
    histories: Option<FxHashMap<Tid, History>>,
}

impl FrameSources {
    pub fn new(evaluator: EvaluatorReader) -> FrameSources {
        FrameSources { counts: SampleCounts::default(), copied: CopiedStacks::default(), evaluator, histories: None }
    }

    pub fn for_child(&self) -> FrameSources {
        FrameSources::new(self.evaluator.for_child())
    }

    /// What must see the sample's frames as they are unwound, if anything.
    pub fn watch_unwinding(&mut self, sample: &Sample, time: MonotonicNs) -> Option<&mut (dyn ManagedCode + 'static)> {
        if matches!(sample.data, SampleData::DataAddress { .. }) {
            self.histories.get_or_insert_default();
        }
        self.histories.as_ref()?;
        self.evaluator.begin(time);
        Some(&mut self.evaluator)
    }

    pub fn forget_old_observations(&mut self) {
        if let Some(histories) = &mut self.histories {
            histories.retain(|_, history| history.forget_until(self.evaluator.sampled - HISTORY_NS));
        }
    }

    pub fn begin_segment(&mut self) {
        self.copied.clear();
        // Their locations are those of the last segment.
        if let Some(histories) = &mut self.histories {
            histories.clear();
        }
    }

    /// The sample's Python frames. None if its thread runs no Python, or they are not known.
    pub fn stack(
        &mut self,
        native: &mut NativeStack,
        frames: &[NativeFrame],
        interpreter: &mut Interpreter,
        locations: &mut FunctionLocations,
        context: &mut Context,
    ) -> Option<LocatedStack> {
        let sample = native.sample;
        let runs_bytecode = frames.iter().any(|frame| frame.is_evaluator);
        let may_be_in_python = native.state == StackState::Cut || frames.iter().any(|frame| frame.is_interpreter);
        let stack = match (&sample.stack, &sample.data) {
            (UserStack::Stopped { .. } | UserStack::Asleep { .. }, _) => {
                let stack = self.read_from_outside(native, interpreter, may_be_in_python, runs_bytecode);
                stack.map(|stack| self.observe(&stack, sample.task.tid, locations, context))
            }
            (_, SampleData::FromAgent { runtime_frames }) => {
                let stack = self.decode_copy(runtime_frames, runs_bytecode);
                stack.map(|stack| self.observe(&stack, sample.task.tid, locations, context))
            }
            (_, SampleData::DataAddress { .. }) => self.find_in_history(native),
            // Its stack is a wait's, which is read again while the thread sleeps.
            _ if sample.weight == 0 => {
                self.count_not_stopped(sample, may_be_in_python);
                return None;
            }
            _ => {
                self.count_not_stopped(sample, may_be_in_python);
                None
            }
        };
        if stack.is_some() || runs_bytecode {
            context.tally.count_frame_read("Python", stack.is_none());
        }
        stack
    }

    fn count_not_stopped(&mut self, sample: &Sample, may_be_in_python: bool) {
        if may_be_in_python && sample.event == EventId::CPU_TIME {
            self.counts.not_stopped += 1;
        }
    }

    fn read_from_outside(
        &mut self,
        native: &mut NativeStack,
        interpreter: &mut Interpreter,
        may_be_in_python: bool,
        runs_bytecode: bool,
    ) -> Option<PythonStack> {
        self.counts.read += 1;
        let tid = native.sample.task.tid;
        match interpreter.stack(tid, may_be_in_python, native.memory.for_heap(tid)) {
            Ok(stack) if !stack.groups.is_empty() => Some(stack),
            Ok(_) if !runs_bytecode => None,
            _ => {
                self.counts.failed += 1;
                None
            }
        }
    }

    fn decode_copy(&mut self, bytes: &[u8], runs_bytecode: bool) -> Option<PythonStack> {
        let stack = self.copied.decode(bytes).filter(|stack| !stack.groups.is_empty());
        if stack.is_some() {
            self.counts.copied += 1;
        } else if runs_bytecode {
            self.counts.not_copied += 1;
        }
        stack
    }

    /// Locates frames that were read at the sample itself, and keeps them for the page faults around it.
    fn observe(
        &mut self,
        stack: &PythonStack,
        tid: Tid,
        locations: &mut FunctionLocations,
        context: &mut Context,
    ) -> LocatedStack {
        let located = locations.locate_stack(stack, tid, context);
        if let Some(histories) = &mut self.histories {
            let observation =
                Observation::new(self.evaluator.sampled, located.clone(), stack.position, self.evaluator.take());
            histories.entry(tid).or_default().add(observation);
        }
        located
    }

    fn find_in_history(&mut self, native: &mut NativeStack) -> Option<LocatedStack> {
        let history = self.histories.as_ref()?.get(&native.sample.task.tid)?;
        let stack = history.stack_at(self.evaluator.sampled, &self.evaluator.take()?)?;
        if native.state == StackState::Whole {
            native.state = StackState::Joined;
        }
        Some(stack)
    }
}
