//! What a binary's tables and code say about the frames of its functions.

use std::ops::Range;

use object::{Object, ObjectSymbol};

use super::Binary;
use crate::arch::{self, CallSite};
use crate::unwind::{Caller, Exits, Step, may_jump_out};

/// A loader's entry code may have no unwind entry; it is this short.
const ENTRY_STUB_BYTES: u64 = 64;
/// A longer function is taken to have a jump out of it.
const MAX_SCANNED_BYTES: u64 = 64 << 10;
const GREENLET_MODULE: &str = "_greenlet.";
/// The function in which a greenlet begins.
const GREENLET_START: &str = "inner_bootstrap";

impl Binary {
    fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// How to find the caller of the code at `address`.
    pub fn step(&self, address: u64) -> Step {
        let found = self.go().and_then(|go| go.step(address)).or_else(|| self.cfi().step(address));
        let is_entry = self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_STUB_BYTES;
        match found {
            Some(step) => step,
            None if self.is_stub(address) => Step::Fixed { frame_bytes: 0 },
            None if is_entry => Step::Root,
            None => Step::Unknown,
        }
    }

    /// The same for a frame that has made a call, which may be the first frame of a fiber. `name` is the file's.
    pub fn step_of_caller(&self, return_address: u64, name: &str) -> Step {
        let step = self.step(return_address.wrapping_sub(1));
        let may_be_first = match &step {
            Step::Cfi(rule) => !rule.is_signal_frame,
            other => matches!(other, Step::Unknown),
        };
        if !may_be_first {
            step
        } else if self.call_before(return_address).is_none() && !self.exits(return_address).may_return {
            Step::Planted
        } else if name.starts_with(GREENLET_MODULE) && self.starts_greenlet(return_address) {
            Step::Root
        } else {
            step
        }
    }

    /// A greenlet grows from the stack of the one that started it, whose frames have long been written over.
    fn starts_greenlet(&self, return_address: u64) -> bool {
        let Some(elf) = self.elf() else { return false };
        let holds_it = |symbol: &object::Symbol| (return_address - 1).wrapping_sub(symbol.address()) < symbol.size();
        let is_named_so =
            elf.symbols().filter(holds_it).any(|symbol| symbol.name().is_ok_and(|name| name.contains(GREENLET_START)));
        is_named_so || !self.exits(return_address).may_return
    }

    fn call_before(&self, return_address: u64) -> Option<CallSite> {
        let start = return_address.checked_sub(arch::CALL_BYTES)?;
        arch::call_ending(&self.bytes_from(start)?.slice(0, arch::CALL_BYTES)?)
    }

    pub fn caller(&self, return_address: u64) -> Caller {
        let target = match self.call_before(return_address) {
            None => return Caller::NoCall,
            Some(CallSite::Indirect) => return Caller::Call,
            Some(CallSite::Direct(distance)) => return_address.wrapping_add_signed(distance.into()),
        };
        let function = self.function_around(target).filter(|range| range.end - range.start <= MAX_SCANNED_BYTES);
        let stays_within = function.is_some_and(|Range { start, end }| {
            let code = self.bytes_from(start).and_then(|code| code.slice(0, end - start));
            code.is_some_and(|code| !may_jump_out(&code, start))
        });
        if stays_within { Caller::CallOfAnother } else { Caller::Call }
    }

    /// The ways out of the function at `pc`, from its instructions.
    pub fn exits(&self, pc: u64) -> Exits {
        let segment = self.segments.iter().find(|segment| pc.wrapping_sub(segment.address) < segment.size);
        let Some((start, code)) = segment.and_then(|found| Some((found.address, self.bytes_from(found.address)?)))
        else {
            return Exits::UNKNOWN;
        };
        match self.function_around(pc) {
            Some(own) => Exits::from(pc, &code, start, |address| !own.contains(&address)),
            None => Exits::from(pc, &code, start, |address| {
                self.is_stub(address) || self.function_around(address).is_some()
            }),
        }
    }

    /// The extent of the function around `address`, by its unwind entry. It needs no symbol.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.go().and_then(|go| Some(go.function(address)?.range)).or_else(|| self.cfi().function_around(address))
    }
}
