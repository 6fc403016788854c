//! Reads what the arguments of a thread's system call point to.

use fathom_core::{Sample, UserStack};
use fathom_linux::memory;
use fathom_unwind::{Memory, StackCopy};

/// Words of the sampled thread's memory: as they were at the sample if the copy of the stack reaches them, or else as
/// they are.
pub fn read_words(sample: &Sample, address: u64, count: usize) -> Option<Vec<u64>> {
    let from_copy = || {
        let UserStack::Copied { bytes, .. } = &sample.stack else { return None };
        let mut copy = StackCopy { start: sample.registers?.sp(), bytes };
        (0..count as u64).map(|index| copy.word(address.checked_add(8 * index)?)).collect()
    };
    from_copy().or_else(|| memory::words(sample.task.tid, address, count))
}
