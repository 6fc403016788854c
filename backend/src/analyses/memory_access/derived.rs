//! What is derived from the sampled accesses: their latency as samples, and the heap block that each one fell in.

use std::collections::BTreeMap;
use std::sync::Arc;

use fathom_schemas::events::LOAD_LATENCY;
use fathom_schemas::filter::{Filter, SampleFilter};
use fathom_schemas::stored::{Access, Sample, data_kind};

use crate::Result;
use crate::analyses::memory_consumption::Heap;
use crate::model::{NO_CPU, Profile, Samples, Selection, StackId, ThreadId};

/// The samples of the selection's event, if that is the latency of loads.
pub async fn derived_samples(selection: &Selection) -> Result<Option<Arc<Samples>>> {
    if selection.event().name != LOAD_LATENCY || selection.profile.is_stored_event(selection.event_index()) {
        return Ok(None);
    }
    let samples = SampleFilter { event: Some(LOAD_LATENCY.to_owned()), ..SampleFilter::default() };
    let derive =
        |profile: &Profile| profile.pack_samples(&Vec::from_iter(profile.accesses.iter().filter_map(latency_sample)));
    selection.profile.derived_samples(Filter { samples, ..Filter::default() }, derive).await.map(Some)
}

fn latency_sample(&Access { time_ns, thread, stack, latency, .. }: &Access) -> Option<Sample> {
    Some(Sample { time_ns, thread, stack, cpu: NO_CPU.into(), weight: latency?.into(), ..Sample::default() })
}

/// For each access, the stack that allocated the sampled heap block that it fell in.
pub fn allocating_stacks(profile: &Profile) -> Vec<Option<StackId>> {
    let heap = Heap::of(profile);
    let mut accesses: Vec<_> = profile.accesses.iter().enumerate().collect();
    accesses.sort_by_key(|(_, access)| access.time_ns);
    let mut blocks: Vec<_> = heap.blocks.iter().collect();
    blocks.sort_by_key(|block| block.time_ns);
    let mut blocks = blocks.into_iter().peekable();
    // The blocks allocated so far, by process and address.
    let mut allocated = BTreeMap::new();
    let mut stacks = vec![None; accesses.len()];
    for (index, access) in accesses {
        while let Some(block) = blocks.next_if(|block| block.time_ns <= access.time_ns) {
            allocated.insert((profile.process_of(ThreadId(block.thread)), block.address), block);
        }
        let Some(address) = access.address.filter(|_| access.kind != data_kind::STACK) else { continue };
        let process = profile.process_of(ThreadId(access.thread));
        // Blocks that have been freed are dropped only once they are in the way.
        while let Some((&key, &block)) = allocated.range((process, 0)..=(process, address)).next_back() {
            if heap.life(block).contains(access.time_ns) {
                stacks[index] = (address - block.address < block.size as u64).then_some(StackId(block.stack));
                break;
            }
            allocated.remove(&key);
        }
    }
    stacks
}
