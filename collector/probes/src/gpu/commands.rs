//! Follows OpenCL commands from their enqueueing to their end. Each becomes a row of `gpu_ops`, and a sample of the
//! event `device_time` whose innermost frame is the command's name.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use fathom_agent_trace::{Body, Operation, Record};
use fathom_core::{Context, EventId, LocationId, Module, MonotonicNs, RunNs, StackResolver, Task};
use fathom_schemas::stored::{Frame, GpuOp, Sample, Source, TaskSpan, gpu_kind, module_kind};
use fathom_schemas::text::clip;
use fathom_symbols::ModuleAddress;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::device_clock::DeviceClock;
use crate::agent_rings::{RecordHandler, resolve_stack};

/// Beyond this many bytes of pending commands' stacks, further commands lose theirs. A stack is unwound only when its
/// command ends, so that it belongs to the journal segment of its row.
const MAX_PENDING_BYTES: usize = 128 << 20;
const MAX_NAME_CHARS: usize = 1000;
/// A command whose times span more than this has implausible ones, which are dropped.
const MAX_SPAN_NS: u64 = 1 << 50;

pub struct Commands {
    event: EventId,
    /// The module of the frames that name commands. None until the first.
    module: Option<Arc<Module>>,
}

#[derive(Default)]
pub struct ProcessQueues {
    queues: Vec<Queue>,
    /// An index into `queues` for each `cl_command_queue`. A handle can be used again.
    by_handle: FxHashMap<u64, usize>,
    /// By id.
    pending: BTreeMap<u64, PendingCommand>,
    pending_bytes: usize,
}

struct Queue {
    name: String,
    clock: DeviceClock,
}

struct PendingCommand {
    /// Its body is `Body::Enqueued`.
    record: Record,
    task: Task,
    queue: usize,
}

/// OpenCL's profiling information, on the device's clock.
#[derive(Clone, Copy)]
struct DeviceTimes {
    queued: u64,
    start: u64,
    end: u64,
}

impl DeviceTimes {
    fn are_plausible(&self) -> bool {
        self.start <= self.end && self.end - self.queued.min(self.start) < MAX_SPAN_NS
    }
}

#[derive(Clone, Copy)]
struct Execution {
    start: RunNs,
    duration_ns: i64,
}

impl RecordHandler for Commands {
    type Process = ProcessQueues;

    fn handle(
        &mut self,
        process: &mut ProcessQueues,
        record: Record,
        task: Task,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        let time = context.to_run(MonotonicNs(record.time_ns));
        match record.body {
            Body::QueueMade { queue } => {
                process.add_queue(queue, &text_of(&record));
            }
            Body::Enqueued { id, queue, .. } if !context.is_paused_at(time) => process.enqueue(id, queue, record, task),
            Body::Completed { id, stamps } => {
                if let Some(command) = process.pending.remove(&id) {
                    let times = stamps.map(|[queued, start, end]| DeviceTimes { queued, start, end });
                    self.record_command(process, command, times.filter(DeviceTimes::are_plausible), context, stacks);
                }
            }
            Body::HostCall { is_build, called_ns } => {
                let start = context.to_run(MonotonicNs(called_ns as i64));
                if time > start && !context.is_paused_at(time) {
                    context.commit.tasks.push(TaskSpan {
                        name: if is_build { gpu_kind::BUILDING } else { gpu_kind::WAITING }.to_owned(),
                        domain: gpu_kind::HOST_DOMAIN.to_owned(),
                        is_frame: false,
                        thread: context.tasks.thread(task).0,
                        start_ns: start.0,
                        duration_ns: time - start,
                    });
                }
            }
            Body::Program => {
                if let Some((kernel_names, source)) = String::from_utf8_lossy(&record.text).split_once('\0')
                    && !source.is_empty()
                {
                    context.commit.programs.push(Source { file: kernel_names.into(), text: source.into() });
                }
            }
            _ => {}
        }
    }

    fn finish_process(&mut self, mut process: ProcessQueues, context: &mut Context, stacks: &mut StackResolver) {
        for command in std::mem::take(&mut process.pending).into_values() {
            self.record_command(&mut process, command, None, context, stacks);
        }
    }
}

impl ProcessQueues {
    fn add_queue(&mut self, handle: u64, device: &str) -> usize {
        let index = self.queues.len();
        self.queues.push(Queue { name: format!("Queue {} ({device})", index + 1), clock: DeviceClock::default() });
        self.by_handle.insert(handle, index);
        index
    }

    fn enqueue(&mut self, id: u64, queue_handle: u64, mut record: Record, task: Task) {
        let queue = match self.by_handle.get(&queue_handle) {
            Some(&index) => index,
            None => self.add_queue(queue_handle, "unknown device"),
        };
        if self.pending_bytes > MAX_PENDING_BYTES {
            record.stack = None;
            record.runtime_frames = Vec::new();
        }
        self.pending_bytes += stack_bytes(&record);
        self.pending.insert(id, PendingCommand { record, task, queue });
    }
}

impl Commands {
    pub fn new(event: EventId) -> Commands {
        Commands { event, module: None }
    }

    /// Adds a command's row and sample. One that failed, or did not end, has no `times` and gets no sample.
    fn record_command(
        &mut self,
        process: &mut ProcessQueues,
        PendingCommand { mut record, task, queue }: PendingCommand,
        times: Option<DeviceTimes>,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        let Body::Enqueued { operation, size, called_ns, .. } = record.body else { return };
        process.pending_bytes -= stack_bytes(&record);
        let queue = &mut process.queues[queue];
        let called = MonotonicNs(called_ns as i64);
        let execution = times.map(|times| {
            let queued = queue.clock.queued_at(times.queued, called..=MonotonicNs(record.time_ns));
            let waited_ns = times.start.saturating_sub(times.queued) as i64;
            Execution { start: context.to_run(queued) + waited_ns, duration_ns: (times.end - times.start) as i64 }
        });

        let name = text_of(&record);
        let time = context.to_run(called);
        let thread = context.tasks.thread(task);
        let stack = resolve_stack(&mut record, task, time, context, stacks);
        if let Some(Execution { start, duration_ns }) = execution {
            let location = self.location_of(&name, context);
            context.commit.samples.push(Sample {
                time_ns: (start + duration_ns).0,
                thread: thread.0,
                event: self.event.0,
                weight: duration_ns,
                stack: context.interner.stack(Some(stack.id), location).0,
                state: stack.state as u8,
                ..Sample::default()
            });
        } else {
            context.warn(
                "gpu_unfinished",
                "Some GPU work failed, or had not ended with the recording. It has no times.",
                "Have the program wait for its queues before it ends.",
            );
        }
        context.commit.gpu_ops.push(GpuOp {
            name,
            kind: kind_of(operation).to_owned(),
            queue: queue.name.clone(),
            thread: thread.0,
            stack: stack.id.0,
            time_ns: time.0,
            start_ns: execution.map(|execution| execution.start.0),
            duration_ns: execution.map(|execution| execution.duration_ns),
            size: i64::try_from(size).ok().filter(|&size| size > 0),
        });
    }

    /// The location that names a command. A command has no address, so the hash of its name serves as one.
    fn location_of(&mut self, name: &str, context: &mut Context) -> LocationId {
        let module = self.module.get_or_insert_with(|| context.modules.add_named("[gpu]", module_kind::MARKER));
        let location = context.interner.location_without_frames(module, ModuleAddress(FxBuildHasher.hash_one(name)));
        if location.is_new {
            let frame = Frame { function: name.to_owned(), named: true, ..Frame::default() };
            context.interner.set_frames(location.id, vec![frame]);
        }
        location.id
    }
}

fn kind_of(operation: Operation) -> &'static str {
    match operation {
        Operation::Kernel => gpu_kind::KERNEL,
        Operation::Copy => gpu_kind::COPY,
        Operation::Fill => gpu_kind::FILL,
        Operation::Map => gpu_kind::MAP,
    }
}

fn text_of(record: &Record) -> String {
    clip(&String::from_utf8_lossy(&record.text), MAX_NAME_CHARS).into_owned()
}

fn stack_bytes(record: &Record) -> usize {
    record.stack.as_ref().map_or(0, |(_, bytes)| bytes.len()) + record.runtime_frames.len()
}
