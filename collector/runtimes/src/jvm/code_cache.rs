//! Finds the blob at an address of the code cache, and keeps the blobs that are sampled.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use fathom_core::MonotonicNs;

use super::blob::Blob;
use super::layout::{HeapLayout, Layout};
use super::memory::VmMemory;

/// A blob that was on a stack this recently is still there: only a later collection can free it.
const RECHECK_NS: i64 = 20_000_000;
const MAX_HEAPS: u32 = 8;
const MAX_SEGMENT_SHIFT: u32 = 16;
/// In the segment map, this marks free space. Any other value is a number of segments to go back, up to a 0.
const FREE_SEGMENT: u8 = 0xff;
/// How much of the map is read. It covers a blob of half a megabyte, and more is read for a larger one.
const MAP_WINDOW_SEGMENTS: u64 = 4096;
const MAX_MAP_WINDOWS: usize = 64;

struct Heap {
    reserved: Range<u64>,
    segment_map: u64,
    segment_shift: u32,
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    /// By start.
    blobs: BTreeMap<u64, Rc<Blob>>,
}

impl CodeCache {
    pub fn read(layout: &HeapLayout, memory: &VmMemory) -> Option<CodeCache> {
        let array = memory.pointer(layout.heaps, 0)?;
        let pointers = memory.pointer(array, layout.array_data)?;
        let mut heaps = Vec::new();
        for index in 0..memory.u32(array, layout.array_length)?.min(MAX_HEAPS) as usize {
            let heap = memory.pointer(pointers, index * size_of::<u64>())?;
            heaps.push(Heap {
                reserved: memory.pointer(heap, layout.low)?..memory.pointer(heap, layout.high)?,
                segment_map: memory.pointer(heap, layout.segment_map)?,
                segment_shift: memory.u32(heap, layout.segment_shift).filter(|&shift| shift <= MAX_SEGMENT_SHIFT)?,
            });
        }
        Some(CodeCache { heaps, blobs: BTreeMap::new() })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.reserved.contains(&address))
    }

    /// A blob that `find` has given, by its start.
    pub fn known(&self, start: u64) -> Option<Rc<Blob>> {
        self.blobs.get(&start).cloned()
    }

    /// The blob whose code has `address`, for a sample at `time`.
    pub fn find(&mut self, address: u64, layout: &Layout, memory: &VmMemory, time: MonotonicNs) -> Option<Rc<Blob>> {
        let heap = self.heaps.iter().find(|heap| heap.reserved.contains(&address))?;
        let known = self.blobs.range(..=address).next_back().map(|(_, blob)| blob);
        if let Some(known) = known.filter(|blob| blob.code.contains(&address))
            && (time - known.checked.get() < RECHECK_NS || heap.still_has(known, layout, memory, time))
        {
            return Some(known.clone());
        }
        let start = heap.blob_start(address, &layout.heap, memory)?;
        let blob = Rc::new(Blob::read(start, layout, memory, time).filter(|blob| blob.code.contains(&address))?);
        // What it overlaps has been freed.
        while let Some((&old, _)) = self.blobs.range(..blob.end).next_back().filter(|(_, old)| old.end > start) {
            self.blobs.remove(&old);
        }
        self.blobs.insert(start, blob.clone());
        Some(blob)
    }

    /// Forgets what has not been sampled since `time`.
    pub fn evict_before(&mut self, time: MonotonicNs) {
        self.blobs.retain(|_, blob| blob.checked.get() >= time);
    }
}

impl Heap {
    /// Whether `blob` is still in its place. So it is in a JVM that has exited, of which nothing can be read.
    fn still_has(&self, blob: &Blob, layout: &Layout, memory: &VmMemory, time: MonotonicNs) -> bool {
        let Some(size) = memory.u32(blob.start, layout.blob.size) else { return true };
        // A freed blob keeps its header until its memory is used again, and that may be from a lower address.
        let is_same = u64::from(size) == blob.end - blob.start
            && self.blob_start(blob.start, &layout.heap, memory) == Some(blob.start)
            && blob
                .nmethod
                .as_ref()
                .is_none_or(|nmethod| memory.u32(blob.start, layout.nmethod.compile_id) == Some(nmethod.compile_id));
        if is_same {
            blob.checked.set(time);
        }
        is_same
    }

    fn blob_start(&self, address: u64, layout: &HeapLayout, memory: &VmMemory) -> Option<u64> {
        let mut segment = (address - self.reserved.start) >> self.segment_shift;
        for _ in 0..MAX_MAP_WINDOWS {
            let first = segment.saturating_sub(MAP_WINDOW_SEGMENTS);
            let window = memory.bytes(self.segment_map.checked_add(first)?, (segment - first) as usize + 1)?;
            while segment >= first {
                match window[(segment - first) as usize] {
                    FREE_SEGMENT => return None,
                    0 => {
                        let block = self.reserved.start + (segment << self.segment_shift);
                        let is_used = memory.u8(block, layout.block_is_used)? != 0;
                        return block.checked_add(layout.block_bytes as u64).filter(|_| is_used);
                    }
                    back => segment = segment.checked_sub(back.into())?,
                }
            }
        }
        None
    }
}
