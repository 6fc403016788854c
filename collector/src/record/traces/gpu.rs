//! One process's OpenCL commands, from their enqueueing to their end.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use fathom_agent_trace::{Body, Operation, Record};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Frame, GpuOp, Sample, Source, TaskSpan, gpu_kind};
use fathom_schemas::text::clip;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::engine::Task;
use crate::record::recorder::Recorder;

/// A command's stack is unwound when it ends, so that it belongs to the journal segment of its row. Beyond this many
/// bytes of waiting stacks, further commands lose theirs.
const MAX_PENDING_BYTES: usize = 128 << 20;
const MAX_NAME_CHARS: usize = 1000;
/// A command cannot have waited or run for longer.
const MAX_SPAN_NS: u64 = 1 << 50;

/// What turns a device's times into ours. Drivers may not tell, but a command is stamped during the call that enqueues it.
#[derive(Default)]
struct Clock {
    offset_ns: Option<i64>,
}

impl Clock {
    /// It moves no more than each call demands, and so follows a drift too.
    fn queued_at(&mut self, stamp: u64, called_ns: i64, returned_ns: i64) -> i64 {
        let guess_ns = self.offset_ns.map_or(called_ns, |offset_ns| offset_ns.wrapping_add(stamp as i64));
        let queued_ns = guess_ns.min(returned_ns).max(called_ns);
        self.offset_ns = Some(queued_ns.wrapping_sub(stamp as i64));
        queued_ns
    }
}

#[derive(Default)]
pub struct Queues {
    /// Each one's name and clock.
    all: Vec<(String, Clock)>,
    by_handle: FxHashMap<u64, usize>,
    /// By id, each with its queue.
    pending: BTreeMap<u64, (Record, Task, usize)>,
    pending_bytes: usize,
}

fn text(bytes: &[u8]) -> String {
    clip(&String::from_utf8_lossy(bytes), MAX_NAME_CHARS).into_owned()
}

fn stack_bytes(record: &Record) -> usize {
    record.stack.as_ref().map_or(0, |(_, bytes)| bytes.len())
}

impl Queues {
    fn add(&mut self, handle: u64, device: &str) -> usize {
        self.all.push((format!("Queue {} ({device})", self.all.len() + 1), Clock::default()));
        self.by_handle.insert(handle, self.all.len() - 1);
        self.all.len() - 1
    }

    pub fn follow(&mut self, mut record: Record, task: Task, event: u8, recorder: &mut Recorder) {
        match record.body {
            Body::QueueMade { queue } => _ = self.add(queue, &text(&record.text)),
            Body::Enqueued { id, queue, .. } if !recorder.pauses.cover(recorder.since_origin(record.time_ns)) => {
                let queue = self.by_handle.get(&queue).copied().unwrap_or_else(|| self.add(queue, "unknown device"));
                record.stack.take_if(|_| self.pending_bytes > MAX_PENDING_BYTES);
                self.pending_bytes += stack_bytes(&record);
                self.pending.insert(id, (record, task, queue));
            }
            Body::Completed { id, stamps } => {
                self.pending.remove(&id).into_iter().for_each(|pending| self.end(pending, stamps, event, recorder))
            }
            Body::HostCall { is_build, called_ns } => {
                let (start_ns, end_ns) =
                    (recorder.since_origin(called_ns as i64), recorder.since_origin(record.time_ns));
                let name = if is_build { gpu_kind::BUILDING } else { gpu_kind::WAITING }.to_owned();
                let (domain, thread) = (gpu_kind::HOST_DOMAIN.to_owned(), recorder.tasks.thread(task));
                let span = TaskSpan { name, domain, is_frame: false, thread, start_ns, duration_ns: end_ns - start_ns };
                recorder.commit.tasks.extend((end_ns > start_ns && !recorder.pauses.cover(end_ns)).then_some(span));
            }
            Body::Program => {
                let parts = String::from_utf8_lossy(&record.text);
                let parts = parts.split_once('\0').filter(|(_, text)| !text.is_empty());
                recorder
                    .commit
                    .programs
                    .extend(parts.map(|(kernels, text)| Source { file: kernels.into(), text: text.into() }));
            }
            _ => {}
        }
    }

    fn end(
        &mut self,
        (mut record, task, queue): (Record, Task, usize),
        stamps: Option<[u64; 3]>,
        event: u8,
        recorder: &mut Recorder,
    ) {
        let Body::Enqueued { operation, size, called_ns, .. } = record.body else { return };
        self.pending_bytes -= stack_bytes(&record);
        let (time_ns, (queue, clock)) = (recorder.since_origin(called_ns as i64), &mut self.all[queue]);
        let times =
            stamps.filter(|[queued, start, end]| start <= end && end.saturating_sub(*queued.min(start)) < MAX_SPAN_NS);
        let times = times.map(|[queued, start, end]| {
            let queued_ns = recorder.since_origin(clock.queued_at(queued, called_ns as i64, record.time_ns));
            (queued_ns.saturating_add(start.saturating_sub(queued) as i64), (end - start) as i64)
        });
        let kind = match operation {
            Operation::Kernel => gpu_kind::KERNEL,
            Operation::Copy => gpu_kind::COPY,
            Operation::Fill => gpu_kind::FILL,
            Operation::Map => gpu_kind::MAP,
        };
        let (name, thread) = (text(&record.text), recorder.tasks.thread(task));
        let (stack, state) = super::stack_of(&mut record, task, time_ns, recorder);
        if let Some((start_ns, weight)) = times {
            let (location, is_new) =
                recorder.interner.bare_location(&recorder.modules.gpu, FxBuildHasher.hash_one(&name));
            if is_new {
                recorder
                    .interner
                    .describe(location, vec![Frame { function: name.clone(), named: true, ..Frame::default() }]);
            }
            let (time_ns, stack) = (start_ns.saturating_add(weight), recorder.interner.stack(Some(stack), location));
            recorder.commit.samples.push(Sample { time_ns, thread, event, weight, stack, state, ..Sample::default() });
        } else {
            let message = "Some GPU work failed, or had not ended with the recording. It has no times.";
            recorder.tally.note(Diagnostic::warning(
                "gpu_unfinished",
                message,
                "Have the program wait for its queues before it ends.",
            ));
        }
        let ((start_ns, duration_ns), size) = (times.unzip(), i64::try_from(size).ok().filter(|&size| size > 0));
        let (kind, queue) = (kind.to_owned(), queue.clone());
        recorder.commit.gpu_ops.push(GpuOp { name, kind, queue, thread, stack, time_ns, start_ns, duration_ns, size });
    }

    pub fn finish(mut self, event: u8, recorder: &mut Recorder) {
        std::mem::take(&mut self.pending).into_values().for_each(|pending| self.end(pending, None, event, recorder));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_call_borrows_the_offset_that_a_quick_one_found_and_a_drift_is_followed() {
        let mut clock = Clock::default();
        // The device's clock is 5000 ahead, and later 5100.
        let found = [(5_105, 100, 106), (6_400, 1_000, 9_000), (15_101, 10_000, 10_002)];
        assert_eq!(
            found.map(|(stamp, called_ns, returned_ns)| clock.queued_at(stamp, called_ns, returned_ns)),
            [100, 1_395, 10_002]
        );
    }
}
