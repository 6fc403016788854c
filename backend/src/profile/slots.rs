//! Dense numbers for the stacks that have samples, in the order in which they are first met.
//!
//! Most stored stacks are only callers. Sums by slot are a tenth the size of sums by stack and have the busy
//! stacks side by side, so they stay in the processor's cache.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const NONE: u32 = u32::MAX;

/// Shared by the threads that load a run.
pub struct Slots {
    of_stack: Vec<AtomicU32>,
    count: AtomicU32,
}

impl Slots {
    pub fn new(stacks: usize) -> Slots {
        Slots { of_stack: (0..stacks).map(|_| AtomicU32::new(NONE)).collect(), count: AtomicU32::new(0) }
    }

    #[inline]
    pub fn of(&self, stack: u32) -> u32 {
        let slot = &self.of_stack[stack as usize];
        match slot.load(Relaxed) {
            NONE => {
                // If another thread is quicker, this number stays unused.
                let new = self.count.fetch_add(1, Relaxed);
                slot.compare_exchange(NONE, new, Relaxed, Relaxed).err().unwrap_or(new)
            }
            known => known,
        }
    }

    /// Every slot that this thread has seen is below this.
    pub fn count(&self) -> usize {
        self.count.load(Relaxed) as usize
    }

    /// Each stack that has a slot, with it, in the order of the stacks.
    pub fn pairs(&self) -> Vec<(u32, u32)> {
        (0..).zip(self.of_stack.iter().map(|slot| slot.load(Relaxed))).filter(|(_, slot)| *slot != NONE).collect()
    }
}
