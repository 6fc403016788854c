//! One process's sampled heap blocks.

use fathom_agent_trace::{Body, Record, chance_of};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Allocation, MAX_AMOUNT, Release, Sample};
use rustc_hash::FxHashMap;

use crate::engine::Task;
use crate::record::recorder::Recorder;

#[derive(Default)]
pub struct Heap {
    /// The id of each live block, by its address.
    live: FxHashMap<u64, u64>,
    was_thinned: bool,
}

/// Most blocks end before their row has been committed.
fn release(id: u64, time_ns: i64, recorder: &mut Recorder) {
    let rows = &mut recorder.commit.allocations;
    let index = rows.first().and_then(|first| id.checked_sub(first.id));
    match index.and_then(|index| rows.get_mut(index as usize)) {
        Some(row) => row.freed_ns = Some(time_ns.max(row.time_ns)),
        None => recorder.commit.releases.push(Release { id, time_ns }),
    }
}

impl Heap {
    /// `count` is of the run's allocations so far.
    pub fn follow(&mut self, mut record: Record, task: Task, event: u8, count: &mut u64, recorder: &mut Recorder) {
        let time_ns = recorder.since_origin(record.time_ns);
        let (Body::Allocated { address, .. } | Body::Freed { address }) = record.body else { return };
        // An address that comes again was freed, whether that was seen or not.
        self.live.remove(&address).into_iter().for_each(|id| release(id, time_ns, recorder));
        let Body::Allocated { size: size @ 1.., thinning, .. } = record.body else { return };
        if recorder.pauses.cover(time_ns) {
            return;
        }
        if thinning > 1 && !std::mem::replace(&mut self.was_thinned, true) {
            let message = "For a while the heap was sampled less often, as samples came faster than they could be read. \
                           They were scaled up to match, so totals are rougher, but not biased.";
            recorder.tally.note(Diagnostic::info("heap_thinned", message, "Leave a CPU free for Fathom."));
        }
        let bytes = ((size as f64 / chance_of(size) * thinning as f64).round() as i64).clamp(1, MAX_AMOUNT);
        let (thread, (stack, state)) =
            (recorder.tasks.thread(task), super::stack_of(&mut record, task, time_ns, recorder));
        let (id, size) = (*count, size.min(MAX_AMOUNT as u64) as i64);
        recorder.commit.allocations.push(Allocation {
            id,
            time_ns,
            thread,
            stack,
            bytes,
            size,
            address,
            freed_ns: None,
        });
        recorder.commit.samples.push(Sample {
            time_ns,
            thread,
            event,
            weight: bytes,
            stack,
            state,
            ..Sample::default()
        });
        self.live.insert(address, id);
        *count += 1;
    }
}
