//! Turns what the heap sampler and the OpenCL layer report into rows, in step with the engine's events.

mod gpu;
mod heap;

use fathom_agent_trace::{Body, DWARF_NUMBERS, Record, Ring};
use fathom_schemas::manifest::{Analysis, Diagnostic};
use fathom_schemas::measured::lack;
use fathom_schemas::stored::StackState;

use super::address_space::Region;
use super::recorder::Recorder;
use super::tasks::InnerIds;
use crate::arch::Registers;
use crate::engine::{Extra, Sample, Task, UserStack};
use gpu::Queues;
use heap::Heap;

/// How the names of the libraries begin that take C++'s `new` past `malloc`.
const OTHER_ALLOCATORS: [&str; 4] = ["libjemalloc", "libtcmalloc", "libmimalloc", "libasan"];

/// One process's ring, and what has come of it so far.
struct Trace {
    ring: Ring,
    pid: u32,
    /// The process's row, which an exec changes.
    row: u32,
    ids: InnerIds,
    heap: Heap,
    queues: Queues,
}

pub struct Traces {
    analysis: Analysis,
    /// The index of the event that their samples have. None if no agent was added to the target.
    event: Option<u8>,
    /// Each with its process, and whether that is of our own user.
    waiting: Vec<(u32, bool, Ring)>,
    traces: Vec<Trace>,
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

impl Trace {
    fn read(&mut self, until_ns: i64, event: u8, allocations: &mut u64, recorder: &mut Recorder) {
        while let Some(record) = self.ring.take(until_ns) {
            let task = self.ids.task(record.tid);
            match record.body {
                Body::Allocated { .. } | Body::Freed { .. } => {
                    self.heap.follow(record, task, event, allocations, recorder)
                }
                _ => self.queues.follow(record, task, event, recorder),
            }
        }
    }

    fn finish(self, event: u8, recorder: &mut Recorder) {
        self.queues.finish(event, recorder);
        let dropped = self.ring.dropped();
        if dropped > 0 {
            let message =
                "The target reported allocations or GPU work faster than they could be read, and some were lost.";
            let fix = "Leave a CPU free for Fathom, or record a part of the run with --resume-after.";
            recorder.tally.note(Diagnostic::warning("trace_overrun", message, fix).times(dropped));
        }
    }
}

impl Traces {
    pub fn new(analysis: Analysis, event: Option<u8>) -> Traces {
        let (waiting, traces, allocations, has_had_ring, gpu_library) = Default::default();
        Traces { analysis, event, waiting, traces, allocations, has_had_ring, gpu_library }
    }

    pub fn is_crowded(&self) -> bool {
        self.traces.iter().any(|trace| trace.ring.fullness() > 0)
    }

    pub fn mapped(&mut self, Region { module, .. }: &Region, recorder: &mut Recorder) {
        let name = &module.row.name;
        if ["libOpenCL", "libcuda.", "libamdhip", "libze_loader", "libvulkan."]
            .iter()
            .any(|known| name.starts_with(known))
        {
            self.gpu_library.get_or_insert_with(|| name.clone());
        } else if self.analysis == Analysis::MemoryConsumption
            && OTHER_ALLOCATORS.iter().any(|known| name.starts_with(known))
        {
            let message =
                format!("{name} has its own C++ `new`, whose blocks are missing. Those of `malloc` are there.");
            recorder.tally.note(Diagnostic::warning(
                "other_allocator",
                message,
                "Record a build that does not link it.",
            ));
        }
    }

    /// Takes in what was reported up to a time before which the engine has no more events.
    pub fn advance(&mut self, until_ns: i64, arrived: Vec<(u32, bool, Ring)>, recorder: &mut Recorder) {
        let Some(event) = self.event else { return };
        self.waiting.extend(arrived);
        for (pid, is_own_users, ring) in self.waiting.extract_if(.., |(.., ring)| ring.created_ns() <= until_ns) {
            if is_own_users || recorder.tasks.has(pid) {
                recorder.tasks.read_command(pid);
                let (row, ids, (heap, queues)) =
                    (recorder.tasks.process_row(pid), InnerIds::of(pid), Default::default());
                self.traces.push(Trace { ring, pid, row, ids, heap, queues });
                self.has_had_ring = true;
            }
        }
        self.traces.iter_mut().for_each(|trace| trace.read(until_ns, event, &mut self.allocations, recorder));
        let has_ended = |trace: &mut Trace| recorder.tasks.live_row(trace.pid) != Some(trace.row);
        for trace in self.traces.extract_if(.., has_ended).collect::<Vec<_>>() {
            trace.finish(event, recorder);
        }
    }

    pub fn finish(&mut self, recorder: &mut Recorder) {
        std::mem::take(&mut self.traces).into_iter().for_each(|trace| trace.finish(self.event.unwrap_or(0), recorder));
        let launch = "Launch it with `fathom collect`, without --no-inject.";
        let (code, message, fix) = match (self.analysis, self.event, &self.gpu_library) {
            _ if self.has_had_ring => return,
            (Analysis::MemoryConsumption, None, _) => {
                (lack::HEAP, "The heap can be sampled only from a program's start.".to_owned(), launch)
            }
            (Analysis::MemoryConsumption, ..) => (
                lack::HEAP,
                "The heap sampler was not loaded, as happens with a static or setuid program.".to_owned(),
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
