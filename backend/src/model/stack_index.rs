//! Dense indexes for the stacks that have samples, in the order in which they are first seen.
//!
//! Most stored stacks are only callers. Sums by index are a tenth the size of sums by stack id and have the busy
//! stacks side by side, so they stay in the processor's cache.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::ids::{StackId, StackIndex};

const UNASSIGNED: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct IndexedStack {
    pub stack: StackId,
    pub index: StackIndex,
}

/// Shared by the threads that load a run.
pub struct StackIndexer {
    index_of_stack: Vec<AtomicU32>,
    count: AtomicU32,
}

impl StackIndexer {
    pub fn new(stacks: usize) -> StackIndexer {
        let index_of_stack = (0..stacks).map(|_| AtomicU32::new(UNASSIGNED)).collect();
        StackIndexer { index_of_stack, count: AtomicU32::new(0) }
    }

    #[inline]
    pub fn index_of(&self, stack: StackId) -> StackIndex {
        let index = &self.index_of_stack[stack];
        match index.load(Relaxed) {
            UNASSIGNED => {
                // If another thread is quicker, this index stays unused.
                let new = self.count.fetch_add(1, Relaxed);
                StackIndex(index.compare_exchange(UNASSIGNED, new, Relaxed, Relaxed).err().unwrap_or(new))
            }
            assigned => StackIndex(assigned),
        }
    }

    /// Every index that this thread has seen is below this.
    pub fn count(&self) -> usize {
        self.count.load(Relaxed) as usize
    }

    /// The stacks that have an index, in the order of their ids.
    pub fn stacks(&self) -> Vec<IndexedStack> {
        let mut stacks = Vec::new();
        for stack in StackId::all(self.index_of_stack.len()) {
            let index = self.index_of_stack[stack].load(Relaxed);
            if index != UNASSIGNED {
                stacks.push(IndexedStack { stack, index: StackIndex(index) });
            }
        }
        stacks
    }
}
