//! Reads the structures of the interpreter that runs in this very process.

use std::ops::Range;

/// Without the first page, so that no field of a null pointer is read.
const USER_ADDRESSES: Range<u64> = 4096..1 << 56;

pub(super) fn read_word(address: u64) -> Option<u64> {
    // SAFETY: each caller reads a field of one of the interpreter's live structures, by a layout that was checked.
    USER_ADDRESSES.contains(&address).then(|| unsafe { (address as *const u64).read_unaligned() })
}
