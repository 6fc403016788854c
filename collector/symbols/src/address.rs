//! The addresses of a binary, and where a process has mapped it.

use std::ops::{Add, Sub};

/// An address as a file's own symbols and debug information state it (framehop's SVMA).
///
/// An address in a process is a plain `u64`. The arithmetic wraps, as the operands come from other people's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleAddress(pub u64);

impl Add<u64> for ModuleAddress {
    type Output = ModuleAddress;

    fn add(self, bytes: u64) -> ModuleAddress {
        ModuleAddress(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for ModuleAddress {
    type Output = ModuleAddress;

    fn sub(self, bytes: u64) -> ModuleAddress {
        ModuleAddress(self.0.wrapping_sub(bytes))
    }
}

impl Sub for ModuleAddress {
    type Output = u64;

    fn sub(self, lower: ModuleAddress) -> u64 {
        self.0.wrapping_sub(lower.0)
    }
}

/// A part of a file in the memory of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MappedRange {
    pub start: u64,
    pub end: u64,
    /// Where `start` lies in the file.
    pub offset: u64,
}

impl MappedRange {
    pub(crate) fn size(self) -> u64 {
        self.end - self.start
    }
}
