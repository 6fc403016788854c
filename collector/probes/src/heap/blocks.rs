//! Turns the heap sampler's records into rows of `allocations`, and into samples of the event `allocated_bytes`.
//!
//! While the recorder is behind, the agent reports only one sampled block in a record's `thinning`.

use fathom_agent_trace::{Body, Record, sampling_probability};
use fathom_core::{Context, EventId, MonotonicNs, RunNs, StackResolver, Task};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Allocation, MAX_AMOUNT, Release, Sample};
use rustc_hash::FxHashMap;

use crate::agent_rings::{RecordHandler, left_out_warning, resolve_stack};

pub struct SampledBlocks {
    event: EventId,
    /// The id of the run's next allocation.
    next_id: u64,
}

#[derive(Default)]
pub struct ProcessHeap {
    /// The id of each live block, by its address.
    live: FxHashMap<u64, u64>,
    has_reported_thinning: bool,
}

impl SampledBlocks {
    pub fn new(event: EventId) -> SampledBlocks {
        SampledBlocks { event, next_id: 0 }
    }
}

impl RecordHandler for SampledBlocks {
    type Process = ProcessHeap;

    fn handle(
        &mut self,
        heap: &mut ProcessHeap,
        mut record: Record,
        task: Task,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        let time = context.to_run(MonotonicNs(record.time_ns));
        let (Body::Allocated { address, .. } | Body::Freed { address }) = record.body else { return };
        // An address that is allocated again was freed, whether that was seen or not.
        if let Some(id) = heap.live.remove(&address) {
            release(id, time, context);
        }
        let Body::Allocated { size, thinning, .. } = record.body else { return };
        if size == 0 || context.is_paused_at(time) {
            return;
        }
        if thinning > 1 && !heap.has_reported_thinning {
            heap.has_reported_thinning = true;
            let message = "For a while the heap was sampled less often, as samples came faster than they could be read. \
                           They were scaled up to match, so totals are rougher, but not biased.";
            context.tally.note(Diagnostic::info("heap_thinned", message, "Leave a CPU free for Fathom."));
        }

        // A sampled block stands for all those that had the same chance and were not sampled.
        let estimated_bytes = size as f64 / sampling_probability(size) * thinning as f64;
        let bytes = (estimated_bytes.round() as i64).clamp(1, MAX_AMOUNT);
        let thread = context.tasks.thread(task);
        let stack = resolve_stack(&mut record, task, time, context, stacks);
        context.commit.allocations.push(Allocation {
            id: self.next_id,
            time_ns: time.0,
            thread: thread.0,
            stack: stack.id.0,
            bytes,
            size: size.min(MAX_AMOUNT as u64) as i64,
            address,
            freed_ns: None,
        });
        context.commit.samples.push(Sample {
            time_ns: time.0,
            thread: thread.0,
            event: self.event.0,
            weight: bytes,
            stack: stack.id.0,
            state: stack.state as u8,
            ..Sample::default()
        });
        heap.live.insert(address, self.next_id);
        self.next_id += 1;
    }

    fn child_left_out(&mut self, is_under_seccomp: bool, context: &mut Context) {
        let lead = "The heap of a child program was not sampled";
        context.tally.note(left_out_warning("heap_left_out", lead, is_under_seccomp));
    }
}

/// Records that a block was freed. Most are freed before their row is committed, and then need no row of `releases`.
fn release(id: u64, time: RunNs, context: &mut Context) {
    let uncommitted = &mut context.commit.allocations;
    let index = uncommitted.first().and_then(|first| id.checked_sub(first.id));
    match index.and_then(|index| uncommitted.get_mut(index as usize)) {
        Some(row) => row.freed_ns = Some(time.0.max(row.time_ns)),
        None => context.commit.releases.push(Release { id, time_ns: time.0 }),
    }
}
