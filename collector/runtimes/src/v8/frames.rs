//! Unwinds and names the frames of V8's builtins and generated code.
//!
//! All of them keep a frame pointer. Below it, a frame of JavaScript has its context and its closure, and any other has
//! a marker of its type. An interpreted frame also has its bytecode and the offset in it.

use std::sync::Arc;

use fathom_core::{AddressSpace, CodeQuery, Context, ManagedCode, Module, Region, SourcePlace, StackEntry};
use fathom_symbols::ModuleAddress;
use fathom_unwind::{CodeStyle, Cursor, FrameState, ManagedFrame, ManagedStep, Memory, Processor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Body;
use super::code_cache::{Clock, CodeCache, Found, MODULE, Witnesses};
use super::heap::{Heap, Tagged};
use super::layout::{IS_ARM, WORD, register};
use super::positions::ENTRY_OFFSET;

/// The frames that are of no unit. Units count from 1.
pub const STUB: ManagedFrame = ManagedFrame { function: 0, position: 0 };
pub const WASM: ManagedFrame = ManagedFrame { function: 0, position: 1 };
/// JavaScript that could not be read. It keeps its native name.
pub const UNREAD: ManagedFrame = ManagedFrame { function: 0, position: 2 };

/// A regular expression's code gets the expression as its ninth argument, which is this far above the frame pointer.
const REGEXP_ARGUMENT: i64 = if IS_ARM { 12 } else { 4 } * WORD as i64;
/// On x86-64, baseline code has a builtin build its frame, with a call at this offset at the latest.
const BASELINE_PROLOGUE_CALL: u64 = 15;
/// Prologues and epilogues are shorter than this.
const LOOKAHEAD_BYTES: u64 = 192;
const MAX_MARKER: u64 = 256;
const MAX_BYTECODE_OFFSET: u32 = 1 << 26;

pub struct FrameReader {
    /// The binary that has V8.
    pub module: Arc<Module>,
    pub heap: Heap,
    pub cache: CodeCache,
    pub clock: Clock,
    space: Arc<AddressSpace>,
    builtin_states: FxHashMap<ModuleAddress, FrameState>,
    /// The return addresses in builtins whose frames have turned out to be the interpreter's.
    interpreter_returns: FxHashSet<ModuleAddress>,
}

/// The words of a frame, as far as it has been built.
struct Slots<'a> {
    fp: Option<u64>,
    sp: u64,
    stack: &'a mut dyn Memory,
}

impl Slots<'_> {
    fn get(&mut self, offset: i64) -> Option<Tagged> {
        let address = self.fp?.checked_add_signed(offset).filter(|&address| address >= self.sp)?;
        self.stack.word(address).map(Tagged)
    }
}

impl FrameReader {
    pub fn new(module: Arc<Module>, heap: Heap) -> FrameReader {
        FrameReader {
            module,
            heap,
            cache: CodeCache::default(),
            clock: Clock::default(),
            space: Arc::default(),
            builtin_states: FxHashMap::default(),
            interpreter_returns: FxHashSet::default(),
        }
    }

    /// The address in V8's binary. V8 may map its builtins a second time, close to the code that it generates.
    pub fn address_in_binary(&self, region: &Region, address: u64) -> Option<ModuleAddress> {
        let is_own = region.module.key == self.module.key || region.module.row.path == self.module.row.path;
        is_own.then(|| region.module_address(address))
    }

    fn step_in_builtin(&mut self, address: ModuleAddress, cursor: &Cursor, stack: &mut dyn Memory) -> ManagedStep {
        let build = &self.heap.build;
        let pc = if cursor.is_interrupted { address } else { address + 1 };
        let find =
            || FrameState::find(Processor::HOST, pc.0, &build.builtins_code, build.builtins.start.0, CodeStyle::Stubs);
        let mut state = *self.builtin_states.entry(pc).or_insert_with(find);
        // A jump into the middle of the interpreter looks like a tail call, but has no return address on the stack.
        if state != FrameState::Built
            && state.caller(cursor, stack).is_ok_and(|caller| self.space.find(caller.pc()).is_none())
        {
            state = FrameState::Built;
        }
        let frame = self.read_interpreted(Some(address), cursor, &mut slots_of(cursor, state, stack));
        ManagedStep { frame, caller: state.caller(cursor, stack) }
    }

    fn step_in_generated(&mut self, cursor: &Cursor, stack: &mut dyn Memory) -> ManagedStep {
        let address = cursor.address();
        let mut state = FrameState::Built;
        if cursor.is_interrupted {
            let code = self.heap.bytes_up_to(address, LOOKAHEAD_BYTES);
            state = FrameState::find(Processor::HOST, address, &code, address, CodeStyle::Functions);
        }
        let mut slots = slots_of(cursor, state, stack);
        let layout = &self.heap.layout().frame;
        let marker = slots.get(layout.context_or_marker).map(|slot| slot.0).filter(|&word| word < MAX_MARKER);
        let is_regexp = marker == Some(layout.regexp_marker);
        if marker.is_some() && !is_regexp {
            let frame = if marker == layout.wasm_marker { WASM } else { STUB };
            return ManagedStep { frame: Some(frame), caller: state.caller(cursor, stack) };
        }
        let mut witnesses = self.witnesses(cursor, &mut slots);
        if is_regexp {
            witnesses = Witnesses { regexp: slots.get(REGEXP_ARGUMENT), ..Witnesses::default() };
        }
        let frame = match self.cache.compiled(address, &witnesses, self.clock, &self.heap) {
            Found::Unit(unit) => {
                let start = unit.machine_code.as_ref().map_or(0, |(header, _)| header.range.start);
                let is_baseline = matches!(unit.body, Body::Baseline(..));
                if is_baseline && !IS_ARM && cursor.is_interrupted && address - start <= BASELINE_PROLOGUE_CALL {
                    state = FrameState::Unbuilt { return_offset: 0 };
                }
                ManagedFrame { function: unit.id, position: address - start }
            }
            // Under `--interpreted-frames-native-stack`, each function has a copy of the interpreter's entry.
            Found::Stub => self.read_interpreted(None, cursor, &mut slots).unwrap_or(STUB),
            Found::Nothing if witnesses.closure.is_some() || is_regexp => {
                self.read_interpreted(None, cursor, &mut slots).unwrap_or(UNREAD)
            }
            Found::Nothing => WASM,
        };
        ManagedStep { frame: Some(frame), caller: state.caller(cursor, stack) }
    }

    fn witnesses(&self, cursor: &Cursor, slots: &mut Slots) -> Witnesses {
        let layout = &self.heap.layout().frame;
        // The feedback vector has had two places: that of the offset, in a baseline frame, and the one after it.
        let feedback_slots = [layout.bytecode_offset - WORD as i64, layout.bytecode_offset];
        Witnesses {
            closure: slots.get(layout.closure),
            closure_in_register: cursor.registers.get(register::CLOSURE).map(Tagged),
            feedback_vectors: feedback_slots.map(|offset| slots.get(offset)),
            regexp: None,
        }
    }

    /// None if the frame is not the interpreter's. `builtin` is where its code is.
    fn read_interpreted(
        &mut self,
        builtin: Option<ModuleAddress>,
        cursor: &Cursor,
        slots: &mut Slots,
    ) -> Option<ManagedFrame> {
        let layout = self.heap.layout();
        slots.get(layout.frame.context_or_marker)?.address()?;
        let bytecode = slots.get(layout.frame.bytecode).filter(|slot| slot.address().is_some())?;
        // Offsets count from the tagged pointer, so the entry, which comes before the first bytecode, is the lowest.
        let entry = (layout.bytecode_start as u32).checked_sub(2)?;
        let since_entry = |offset: u32| offset.checked_sub(entry).filter(|&offset| offset < MAX_BYTECODE_OFFSET);
        let mut position = since_entry(slots.get(layout.frame.bytecode_offset)?.count()?)?;
        // A handler saves the offset in the frame only before a call.
        if cursor.registers.get(register::BYTECODE) == Some(bytecode.0) {
            let in_register = cursor.registers.get(register::BYTECODE_OFFSET).and_then(|value| value.try_into().ok());
            position = in_register.and_then(since_entry).unwrap_or(position);
        }

        let witnesses = self.witnesses(cursor, slots);
        let unit = if builtin.is_some_and(|address| self.interpreter_returns.contains(&address)) {
            let Some(unit) = self.cache.interpreted(bytecode, &witnesses, self.clock, &self.heap) else {
                return Some(UNREAD);
            };
            unit
        } else {
            // Another builtin's frame may have the remains of an interpreted one in its unused slots.
            let unit = self.cache.confirmed(bytecode, &witnesses, self.clock, &self.heap)?;
            if let Some(address) = builtin.filter(|_| !cursor.is_interrupted) {
                self.interpreter_returns.insert(address);
            }
            unit
        };
        Some(ManagedFrame { function: unit.id, position: position.into() })
    }

    pub fn evict_unused(&mut self) {
        self.cache.evict_unused();
        self.builtin_states.clear();
    }
}

fn slots_of<'a>(cursor: &Cursor, state: FrameState, stack: &'a mut dyn Memory) -> Slots<'a> {
    let fp = cursor.registers.fp().filter(|_| state == FrameState::Built);
    Slots { fp, sp: cursor.registers.sp(), stack }
}

impl ManagedCode for FrameReader {
    fn use_mappings(&mut self, space: &Arc<AddressSpace>) {
        self.space = space.clone();
    }

    fn step(&mut self, cursor: &Cursor, stack: &mut dyn Memory) -> Option<ManagedStep> {
        let region = self.space.find(cursor.address())?;
        if region.module.binary.is_none() && !region.file.is_file() {
            return Some(self.step_in_generated(cursor, stack));
        }
        let address = self.address_in_binary(region, cursor.address())?;
        self.heap.build.builtins.contains(&address).then(|| self.step_in_builtin(address, cursor, stack))
    }

    fn locate(&mut self, query: &CodeQuery, frame: ManagedFrame, context: &mut Context) -> Option<StackEntry> {
        let unit = self.cache.unit(frame.function)?;
        let bytecode_sizes = &self.heap.build.bytecode_sizes;
        let location = match &unit.machine_code {
            Some((_, method)) => {
                context.locate_compiled(query, method, || unit.body.frames(frame.position as i64, bytecode_sizes))
            }
            None => {
                let place = SourcePlace { function: unit.number, position: frame.position as u32 };
                let offset = ENTRY_OFFSET + frame.position as i64;
                context.locate_interpreted(MODULE, place, || unit.body.frames(offset, bytecode_sizes))
            }
        };
        Some(StackEntry::shown(location))
    }
}
