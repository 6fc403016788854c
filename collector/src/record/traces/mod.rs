//! Turns what the heap sampler and the OpenCL layer report into rows, in step with the engine's events.

mod gpu;
mod heap;
mod trace;

use fathom_agent_trace::{DWARF_NUMBERS, Record};
use fathom_schemas::manifest::{Analysis, Diagnostic};
use fathom_schemas::measured::lack;
use fathom_schemas::stored::StackState;

use super::address_space::Region;
use super::recorder::Recorder;
use crate::arch::Registers;
use crate::engine::{Extra, Sample, Task, UserStack};
use crate::jit::announcer::Announced;
pub use trace::SentRing;
use trace::Trace;

/// How often rings and writers are checked for their end.
const SWEEP_NS: i64 = 50_000_000;

pub struct Traces {
    analysis: Analysis,
    /// The index of the event that their samples have. None if no agent was added to the target.
    event: Option<u8>,
    waiting: Vec<Announced<SentRing>>,
    traces: Vec<Trace>,
    read_ns: i64,
    swept_ns: i64,
    allocations: u64,
    has_had_ring: bool,
    /// A GPU library that the target has loaded.
    gpu_library: Option<String>,
}

/// The id of a record's stack, and how whole it is. One that has lost its stack gets the marker for that.
fn stack_of(record: &mut Record, task: Task, time_ns: i64, recorder: &mut Recorder) -> (u32, u8) {
    let unwound = record.stack.take().and_then(|(values, bytes)| {
        let mut registers = Registers::default();
        DWARF_NUMBERS.into_iter().zip(values).for_each(|(number, value)| registers.set(number, Some(value)));
        let (registers, stack) = (Some(registers), UserStack::Copied { bytes, frame_pointer_chain: Vec::new() });
        let sample =
            Sample { task, cpu: 0, event: 0, weight: 0, kernel: Vec::new(), registers, stack, extra: Extra::InAgent };
        recorder.stack_of(&sample, time_ns).map(|(stack, _, state)| (stack, state as u8))
    });
    unwound.unwrap_or_else(|| (recorder.no_stack(), StackState::Cut as u8))
}

impl Traces {
    pub fn new(analysis: Analysis, event: Option<u8>) -> Traces {
        let (waiting, traces, allocations, has_had_ring, gpu_library) = Default::default();
        Traces { analysis, event, waiting, traces, read_ns: 0, swept_ns: 0, allocations, has_had_ring, gpu_library }
    }

    pub fn is_crowded(&self) -> bool {
        self.traces.iter().any(Trace::is_crowded)
    }

    pub fn mapped(&mut self, Region { module, .. }: &Region, recorder: &mut Recorder) {
        let name = &module.row.name;
        if ["libOpenCL", "libcuda.", "libamdhip", "libze_loader", "libvulkan."]
            .iter()
            .any(|known| name.starts_with(known))
        {
            self.gpu_library.get_or_insert_with(|| name.clone());
        } else if self.analysis == Analysis::MemoryConsumption
            && !name.contains(".so")
            && module.binary.as_ref().is_some_and(|binary| binary.exports("malloc"))
        {
            let message = format!("{name} has an allocator linked into it, whose blocks are missing.");
            let fix = "Link the allocator as a shared library. For a sanitizer of Clang's, that is `-shared-libsan`.";
            recorder.tally.note(Diagnostic::warning("other_allocator", message, fix));
        }
    }

    /// Takes in what was reported up to a time before which the engine has no more events.
    pub fn advance(&mut self, until_ns: i64, arrived: Vec<Announced<SentRing>>, recorder: &mut Recorder) {
        let Some(event) = self.event else { return };
        self.waiting.extend(arrived);
        let is_due =
            |found: &mut Announced<SentRing>| recorder.is_ready_for(found.pid, found.what.ring.created_ns(), until_ns);
        for found in self.waiting.extract_if(.., is_due).collect::<Vec<_>>() {
            self.adopt(found, recorder);
        }
        self.read_ns = until_ns;
        for trace in &mut self.traces {
            trace.read(until_ns, event, &mut self.allocations, recorder);
        }
        if until_ns - self.swept_ns > SWEEP_NS {
            self.swept_ns = until_ns;
            for trace in self.traces.extract_if(.., |trace| trace.sweep(until_ns, event, recorder)).collect::<Vec<_>>()
            {
                trace.finish(until_ns, event, &mut self.allocations, recorder);
            }
        }
    }

    fn adopt(&mut self, found: Announced<SentRing>, recorder: &mut Recorder) {
        if found.is_own_users || recorder.tasks.has(found.pid) {
            recorder.tasks.read_command(found.pid);
            self.traces.push(Trace::new(found.what, found.pid));
            self.has_had_ring = true;
        }
    }

    pub fn finish(&mut self, recorder: &mut Recorder) {
        for found in std::mem::take(&mut self.waiting) {
            self.adopt(found, recorder);
        }
        let event = self.event.unwrap_or(0);
        for mut trace in std::mem::take(&mut self.traces) {
            trace.read(self.read_ns, event, &mut self.allocations, recorder);
            trace.finish(self.read_ns, event, &mut self.allocations, recorder);
        }
        let launch = "Launch it with `fathom collect`, without --no-inject.";
        let (code, message, fix) = match (self.analysis, self.event, &self.gpu_library) {
            _ if self.has_had_ring => return,
            (Analysis::MemoryConsumption, None, _) => {
                (lack::HEAP, "The heap can be sampled only from a program's start.".to_owned(), launch)
            }
            (Analysis::MemoryConsumption, ..) => (
                lack::HEAP,
                "The heap sampler was not loaded, as happens with a static or setuid program, and under a seccomp filter.".to_owned(),
                "Link it dynamically, and keep LD_PRELOAD in its environment. For a Go program, import Go's own heap profile.",
            ),
            (Analysis::Gpu, None, _) => {
                (lack::GPU, "OpenCL can be traced only from a program's start.".to_owned(), launch)
            }
            (Analysis::Gpu, _, Some(library)) if library.starts_with("libOpenCL") => (
                lack::GPU,
                format!("The target has loaded {library}, which was never called or did not load Fathom's layer."),
                "Use a loader that has layers, such as ocl-icd 2.3 or later.",
            ),
            (Analysis::Gpu, _, Some(library)) => (
                lack::GPU,
                format!("The target has loaded {library}, but Fathom traces only OpenCL."),
                "Use its vendor's profiler.",
            ),
            _ => return,
        };
        recorder.tally.note(Diagnostic::warning(code, message, fix));
    }
}
