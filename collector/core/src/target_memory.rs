//! A target's memory, read in chunks on demand. A walk up a stack then needs few system calls.

use std::rc::Rc;

use fathom_unwind::{LiveMemory, Memory, StackCopy};

use crate::{MonotonicNs, System, Tid};

const STACK_CHUNK_BYTES: usize = 16 << 10;
const PAGE_BYTES: usize = 4096;
const WORD_BYTES: usize = 8;

struct Chunk {
    start: u64,
    bytes: Vec<u8>,
}

impl Chunk {
    fn word(&self, address: u64) -> Option<u64> {
        StackCopy { start: self.start, bytes: &self.bytes }.word(address)
    }
}

pub struct TargetMemory {
    system: Rc<dyn System>,
    tid: Tid,
    chunk_bytes: usize,
    /// No chunk is older than this.
    began: MonotonicNs,
    chunks: Vec<Chunk>,
}

impl TargetMemory {
    pub(crate) fn new(system: Rc<dyn System>) -> TargetMemory {
        let began = MonotonicNs::default();
        TargetMemory { system, tid: Tid::default(), chunk_bytes: STACK_CHUNK_BYTES, began, chunks: Vec::new() }
    }

    /// Forgets what was read, and prepares to read a thread's stack.
    pub(crate) fn begin_stack(&mut self, tid: Tid) {
        self.tid = tid;
        self.chunk_bytes = STACK_CHUNK_BYTES;
        self.began = self.system.now();
        self.chunks.clear();
    }

    /// Goes on in smaller chunks, for what lies scattered on a heap. What was read so far still serves.
    pub fn for_heap(&mut self, tid: Tid) -> &mut TargetMemory {
        self.tid = tid;
        self.chunk_bytes = PAGE_BYTES;
        self
    }

    pub(crate) fn clear(&mut self) {
        self.chunks.clear();
    }

    /// Whether it has this thread's stack from no earlier than `time`.
    pub(crate) fn has_stack_since(&self, tid: Tid, time: MonotonicNs) -> bool {
        self.tid == tid && self.began >= time
    }
}

impl Memory for TargetMemory {
    fn word(&mut self, address: u64) -> Option<u64> {
        if let Some(word) = self.chunks.iter().rev().find_map(|chunk| chunk.word(address)) {
            return Some(word);
        }
        let start = address & !(PAGE_BYTES as u64 - 1);
        let length = self.chunk_bytes.max((address - start) as usize + WORD_BYTES);
        let chunk = Chunk { start, bytes: self.system.read_memory(self.tid, start, length) };
        let word = chunk.word(address)?;
        self.chunks.push(chunk);
        Some(word)
    }
}

impl LiveMemory for TargetMemory {
    fn time_ns(&self) -> i64 {
        self.began.0
    }
}
