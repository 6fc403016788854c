//! A process's code as the unwinder asks about it, with the answers kept for the next samples.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::address_space::{AddressSpace, Region};
use crate::arch::{self, CallSite};
use crate::binary::Binary;
use crate::sys;
use crate::unwind::{Caller, Code, Exits, Step};

/// Generated code is read from this far before the program counter to this far after.
const GENERATED_REACH_BYTES: u64 = 2048;
/// Its address may be used again for other code.
const GENERATED_LIFE_NS: i64 = 250_000_000;

/// A module's key, and an address as that counts it.
type Place = (u64, u64);

#[derive(Default)]
pub struct KnownCode {
    steps: FxHashMap<Place, Rc<Step>>,
    steps_of_callers: FxHashMap<Place, Rc<Step>>,
    callers: FxHashMap<Place, Caller>,
    exits: FxHashMap<Place, Rc<Exits>>,
    /// By thread and address.
    generated_exits: FxHashMap<(u32, u64), Rc<Exits>>,
    generated_since_ns: i64,
}

pub struct ProcessCode<'a> {
    space: &'a AddressSpace,
    known: &'a mut KnownCode,
    /// None for a process that is long gone.
    tid: Option<u32>,
    keeps_frame_pointers: OnceCell<bool>,
}

fn in_binary(region: &Region, address: u64) -> Option<(&Binary, Place)> {
    Some((region.module.binary.as_ref()?, (region.module.key, region.module_address(address))))
}

impl<'a> ProcessCode<'a> {
    pub fn new(space: &'a AddressSpace, known: &'a mut KnownCode, tid: Option<u32>) -> ProcessCode<'a> {
        ProcessCode { space, known, tid, keeps_frame_pointers: OnceCell::new() }
    }

    /// V8 and HotSpot make too much code to read, and are unwound by their frame pointers.
    fn keeps_frame_pointers(&self) -> bool {
        let is_such_runtime = |Region { module, .. }: &Region| {
            module.row.name == "libjvm.so" || module.binary.as_ref().is_some_and(|binary| binary.is_node())
        };
        *self.keeps_frame_pointers.get_or_init(|| self.space.regions().iter().any(is_such_runtime))
    }

    fn exits_of_generated(&mut self, region: &Region, pc: u64) -> Option<Rc<Exits>> {
        let tid = self.tid.filter(|_| !self.keeps_frame_pointers())?;
        let now_ns = sys::now_ns();
        if now_ns - self.known.generated_since_ns > GENERATED_LIFE_NS {
            self.known.generated_exits.clear();
            self.known.generated_since_ns = now_ns;
        }
        let read = || {
            let start = pc.saturating_sub(GENERATED_REACH_BYTES).max(region.file.start);
            let end = pc.saturating_add(GENERATED_REACH_BYTES).min(region.file.end);
            Rc::new(Exits::from(pc, &sys::memory::bytes(tid, start, (end - start) as usize), start, |_| false))
        };
        Some(self.known.generated_exits.entry((tid, pc)).or_insert_with(read).clone())
    }
}

impl Code for ProcessCode<'_> {
    fn step(&mut self, address: u64) -> Option<Rc<Step>> {
        let Some((binary, place)) = in_binary(self.space.find(address)?, address) else {
            return Some(Rc::new(Step::Unknown));
        };
        Some(self.known.steps.entry(place).or_insert_with(|| Rc::new(binary.step(place.1))).clone())
    }

    fn step_of_caller(&mut self, return_address: u64) -> Option<Rc<Step>> {
        let address = return_address.wrapping_sub(1);
        let region = self.space.find(address)?;
        let Some((binary, place)) = in_binary(region, address) else { return Some(Rc::new(Step::Unknown)) };
        let find = || Rc::new(binary.step_of_caller(place.1.wrapping_add(1), &region.module.row.name));
        Some(self.known.steps_of_callers.entry(place).or_insert_with(find).clone())
    }

    fn caller(&mut self, return_address: u64) -> Caller {
        let address = return_address.wrapping_sub(1);
        let Some((binary, place)) = self.space.find(address).and_then(|region| in_binary(region, address)) else {
            return Caller::Unread;
        };
        *self.known.callers.entry(place).or_insert_with(|| binary.caller(place.1.wrapping_add(1)))
    }

    fn function_start(&mut self, address: u64) -> Option<u64> {
        self.space.function_start(address)
    }

    fn calls_another(&mut self, return_address: u64, pc: u64) -> bool {
        let call = self.space.code_before(return_address, arch::CALL_BYTES).and_then(|code| arch::call_ending(&code));
        let Some(CallSite::Direct(distance)) = call else { return false };
        // A call into another module goes by way of a stub.
        let module = |address| self.space.find(address).map(|region| region.module.key);
        let start = self.space.function_start(pc).filter(|_| module(pc) == module(return_address));
        start.is_some_and(|start| start != return_address.wrapping_add_signed(distance.into()))
    }

    fn exits(&mut self, pc: u64) -> Rc<Exits> {
        let found = self.space.find(pc).and_then(|region| match in_binary(region, pc) {
            Some((binary, place)) => {
                Some(self.known.exits.entry(place).or_insert_with(|| Rc::new(binary.exits(place.1))).clone())
            }
            None => self.exits_of_generated(region, pc),
        });
        found.unwrap_or_else(|| Rc::new(Exits::UNKNOWN))
    }
}
