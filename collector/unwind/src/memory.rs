//! How the unwinder reads the target's stack.

pub(crate) const WORD_BYTES: u64 = 8;

pub trait Memory {
    /// The 64-bit word at `address`, if it can be read.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// The top of a thread's stack, as it was at the sample.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// The address of the first byte.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        let bytes = self.bytes.get(offset..)?.first_chunk()?;
        Some(u64::from_ne_bytes(*bytes))
    }
}

/// Why a rule did not yield the caller's registers.
#[derive(Debug)]
pub(crate) enum RuleError {
    /// It needs memory that was not supplied.
    Unreadable,
    /// It needs a register that is not known, or makes no sense.
    Invalid,
}
