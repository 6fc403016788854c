//! What the I/O agent and the recorder must agree on: the calls, how files are named, and which calls get a stack.
//!
//! The agent reports every call, and the recorder adds them up. A call refers to its file by a [`FileId`], which an
//! earlier record has named. The agent learns names from the arguments of the program's own calls, so it needs no
//! system call for them.

mod calls;
mod stack_sampling;

pub use calls::{Call, Subject};
pub use stack_sampling::StackSampler;

use crate::heap_sampling::splitmix64;

/// A call that takes this long has a row of its own, and its own stack.
pub const SLOW_CALL_NS: u64 = 1_000_000;

/// Stands for a file's name. It is a hash of what the name is made from, so equal names need no coordination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId(pub u64);

impl FileId {
    /// No file, or one that is not known.
    pub const NONE: FileId = FileId(0);
    const DURABLE: u64 = 1;
    const UNNAMED: u64 = 2;
    const FLAG_BITS: u32 = 2;

    pub fn of(naming: Naming, base: FileId, text: &[u8]) -> FileId {
        let mut hash = splitmix64(base.0 ^ (naming as u64 + 1));
        for chunk in text.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            hash = splitmix64(hash ^ u64::from_le_bytes(word));
        }
        FileId((hash | 1) << Self::FLAG_BITS)
    }

    /// The id of a descriptor whose making was not seen. The recorder must ask the kernel for its name.
    pub fn unnamed(unique: u64) -> FileId {
        FileId(unique << Self::FLAG_BITS | Self::UNNAMED)
    }

    pub fn is_unnamed(self) -> bool {
        self.0 & Self::UNNAMED != 0
    }

    /// The same file, opened so that each write waits for the disk.
    pub fn durable(self) -> FileId {
        FileId(self.0 | Self::DURABLE)
    }

    pub fn is_durable(self) -> bool {
        self.0 & Self::DURABLE != 0
    }
}

/// How a name is made from a record's text and the name of its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// The text is a path, and a relative one is in the base folder.
    Path,
    /// The text is the whole name, such as `pipe`.
    Plain,
    /// The base is a socket, and the text a `sockaddr` that it has connected to.
    Connected,
    /// The same for an address that it was bound to.
    Bound,
    /// The base is the socket that has accepted it.
    Accepted,
}

impl Naming {
    /// In the order of their discriminants.
    pub(crate) const ALL: [Naming; 5] =
        [Naming::Path, Naming::Plain, Naming::Connected, Naming::Bound, Naming::Accepted];
}

/// A call that has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoCall {
    pub call: Call,
    /// Negative if the call has none.
    pub descriptor: i32,
    pub file: FileId,
    /// Negative after a failure.
    pub result: i64,
    /// The bytes that it asked to move, up to `u32::MAX`.
    pub asked_bytes: u32,
    pub duration_ns: u64,
    /// From [`site_of`].
    pub site: u32,
    /// How many calls it stands for. That is 1, unless the ring is filling up.
    pub thinning: u16,
    /// Whether its stack also stands for the next calls of its site. That of a call which was merely slow does not.
    pub is_sample: bool,
}

/// Sizes of one class are within a factor of 8 of each other.
pub fn size_class(bytes: u64) -> u32 {
    bytes.checked_ilog2().map_or(0, |bits| bits / 3 + 1)
}

/// A *site* is a set of calls that probably come from the same code: they are of one thread, stack depth, system call
/// and size class. Telling sites apart costs no unwinding.
pub fn site_of(thread: u32, stack_pointer: usize, call: Call, result: i64) -> u32 {
    let class = if call.moves_bytes() { size_class(result.max(0) as u64) } else { 0 };
    let kind = u64::from(thread) << 32 | (call as u64) << 8 | u64::from(class);
    splitmix64(splitmix64(stack_pointer as u64) ^ kind) as u32
}

/// One in how many calls like this one to report, while `fullness` sixteenths of the ring are in use.
///
/// Dropping a slow or large call would skew a total, so those are all kept.
pub fn thinning_factor(call: Call, result: i64, duration_ns: u64, fullness: u64) -> u16 {
    const CROWDED: u64 = 7;
    const NOTABLE_NS: u64 = 100_000;
    const LARGE_BYTES: i64 = 256 << 10;
    if duration_ns >= NOTABLE_NS || (call.moves_bytes() && result >= LARGE_BYTES) {
        return 1;
    }
    1 << (2 * fullness.saturating_sub(CROWDED)).min(10)
}
