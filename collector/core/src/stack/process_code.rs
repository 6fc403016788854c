//! Answers the unwinder's questions about a process's code, and caches the answers for the next samples.

use std::rc::Rc;

use fathom_symbols::{Binary, ModuleAddress};
use fathom_unwind::{Code, Cursor, ManagedStep, Memory, Processor, ReturnPaths, ReturnSite, UnwindRule};
use rustc_hash::FxHashMap;

use crate::{AddressSpace, ManagedCode, ModuleKey, MonotonicNs, Region, System, Tid};

/// Generated code is read from this far before the program counter to this far after.
const GENERATED_REACH_BYTES: u64 = 2048;
/// What was read of generated code is kept only this long, as its address may be used again for other code.
const GENERATED_LIFE_NS: i64 = 250_000_000;

/// An address in a binary, which is the same in every process that maps it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CodeAddress {
    module: ModuleKey,
    address: ModuleAddress,
}

#[derive(Default)]
pub struct CodeCache {
    rules: FxHashMap<CodeAddress, Rc<UnwindRule>>,
    rules_for_callers: FxHashMap<CodeAddress, Rc<UnwindRule>>,
    return_sites: FxHashMap<CodeAddress, ReturnSite>,
    return_paths: FxHashMap<CodeAddress, Rc<ReturnPaths>>,
    /// By thread and runtime address.
    generated_return_paths: FxHashMap<(Tid, u64), Rc<ReturnPaths>>,
    generated_cleared: MonotonicNs,
}

/// A process whose generated code can still be read.
#[derive(Clone, Copy)]
pub struct LiveProcess<'a> {
    pub system: &'a dyn System,
    pub tid: Tid,
    pub generated_code_has_frame_pointers: bool,
}

pub struct ProcessCode<'a> {
    space: &'a AddressSpace,
    cache: &'a mut CodeCache,
    live: Option<LiveProcess<'a>>,
    managed: Option<&'a mut (dyn ManagedCode + 'static)>,
}

/// The binary that has `address`, and the key under which answers about it are cached. None if the region has no
/// binary.
fn in_binary(region: &Region, address: u64) -> Option<(&Binary, CodeAddress)> {
    let binary = region.module.binary.as_ref()?;
    Some((binary, CodeAddress { module: region.module.key, address: region.module_address(address) }))
}

impl<'a> ProcessCode<'a> {
    pub fn new(space: &'a AddressSpace, cache: &'a mut CodeCache, live: Option<LiveProcess<'a>>) -> ProcessCode<'a> {
        ProcessCode { space, cache, live, managed: None }
    }

    pub fn with_managed(self, managed: Option<&'a mut (dyn ManagedCode + 'static)>) -> ProcessCode<'a> {
        ProcessCode { managed, ..self }
    }

    fn return_paths_of_generated(&mut self, region: &Region, pc: u64) -> Option<Rc<ReturnPaths>> {
        let live = self.live.filter(|live| !live.generated_code_has_frame_pointers)?;
        let now = live.system.now();
        if now - self.cache.generated_cleared > GENERATED_LIFE_NS {
            self.cache.generated_return_paths.clear();
            self.cache.generated_cleared = now;
        }
        let return_paths = self.cache.generated_return_paths.entry((live.tid, pc)).or_insert_with(|| {
            let start = pc.saturating_sub(GENERATED_REACH_BYTES).max(region.file.start);
            let end = pc.saturating_add(GENERATED_REACH_BYTES).min(region.file.end);
            let code = live.system.read_memory(live.tid, start, (end - start) as usize);
            Rc::new(ReturnPaths::find(Processor::HOST, pc, &code, start, |_| false))
        });
        Some(return_paths.clone())
    }
}

/// A return address may lie just past its function's end, so each is looked up by the byte before it.
impl Code for ProcessCode<'_> {
    fn rule_at(&mut self, address: u64) -> Option<Rc<UnwindRule>> {
        let region = self.space.find(address)?;
        let Some((binary, key)) = in_binary(region, address) else { return Some(Rc::new(UnwindRule::Unknown)) };
        Some(self.cache.rules.entry(key).or_insert_with(|| Rc::new(binary.unwind_rule(key.address))).clone())
    }

    fn rule_for_caller(&mut self, return_address: u64) -> Option<Rc<UnwindRule>> {
        let in_call = return_address.wrapping_sub(1);
        let region = self.space.find(in_call)?;
        let Some((binary, key)) = in_binary(region, in_call) else { return Some(Rc::new(UnwindRule::Unknown)) };
        let find = || Rc::new(binary.unwind_rule_for_caller(key.address + 1, &region.module.row.name));
        Some(self.cache.rules_for_callers.entry(key).or_insert_with(find).clone())
    }

    fn return_site(&mut self, return_address: u64) -> ReturnSite {
        let in_call = return_address.wrapping_sub(1);
        let Some((binary, key)) = self.space.find(in_call).and_then(|region| in_binary(region, in_call)) else {
            return ReturnSite::Unknown;
        };
        *self.cache.return_sites.entry(key).or_insert_with(|| binary.return_site(key.address + 1))
    }

    fn function_start(&mut self, address: u64) -> Option<u64> {
        self.space.function_start(address)
    }

    fn plt_slot(&mut self, address: u64) -> Option<u64> {
        let (binary, stub) = in_binary(self.space.find(address)?, address)?;
        let slot = binary.processor.plt_stub(&binary.bytes_from(stub.address)?, stub.address.0)?.slot;
        Some(address.wrapping_add(slot.wrapping_sub(stub.address.0)))
    }

    fn calls_other_function(&mut self, return_address: u64, pc: u64) -> bool {
        let call = self.space.call_before(return_address);
        let Some(target) = call.and_then(|call| call.target(return_address)) else { return false };
        // A call into another module goes by way of a stub, so its target says nothing.
        let module_at = |address| self.space.find(address).map(|region| region.module.key);
        if module_at(pc) != module_at(return_address) {
            return false;
        }
        self.space.function_start(pc).is_some_and(|start| start != target)
    }

    fn return_paths(&mut self, pc: u64) -> Rc<ReturnPaths> {
        let found = self.space.find(pc).and_then(|region| match in_binary(region, pc) {
            Some((binary, key)) => Some(
                self.cache.return_paths.entry(key).or_insert_with(|| Rc::new(binary.return_paths(key.address))).clone(),
            ),
            None => self.return_paths_of_generated(region, pc),
        });
        found.unwrap_or_else(|| Rc::new(ReturnPaths::UNKNOWN))
    }

    fn managed_step(&mut self, cursor: &Cursor, stack: &mut dyn Memory) -> Option<ManagedStep> {
        self.managed.as_mut()?.step(cursor, stack)
    }
}
