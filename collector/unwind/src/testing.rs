//! Made-up code and stacks for this crate's tests.

use std::rc::Rc;

use crate::{Code, Cursor, Processor, Registers, ReturnPaths, ReturnSite, UnwindRule};

pub const ROOT: u64 = 0x9000;

/// Code from 0x1000 up in which every frame holds one word and a return address, and `ROOT` is outermost.
pub struct SmallFrames;

impl Code for SmallFrames {
    fn rule_at(&mut self, address: u64) -> Option<Rc<UnwindRule>> {
        match address {
            0x1000..ROOT => Some(Rc::new(UnwindRule::FixedFrame { frame_bytes: 8 })),
            ROOT => Some(Rc::new(UnwindRule::Root)),
            _ => None,
        }
    }

    fn return_site(&mut self, _: u64) -> ReturnSite {
        ReturnSite::AfterCall
    }

    fn return_paths(&mut self, _: u64) -> Rc<ReturnPaths> {
        Rc::new(ReturnPaths::UNKNOWN)
    }
}

/// A stack for `SmallFrames` whose frames all hold `local` and return into `callers`.
pub fn stack(local: u64, callers: &[u64]) -> Vec<u8> {
    callers.iter().flat_map(|caller| [local, caller + 1]).flat_map(u64::to_ne_bytes).collect()
}

pub fn cursor(pc: u64, sp: u64) -> Cursor {
    Cursor { registers: Registers::at(Processor::X86_64, pc, sp), is_interrupted: true }
}
