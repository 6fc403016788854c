//! Works a frame out from machine code that has no unwind table.
//!
//! It follows the instructions from the program counter to a `ret`, and tracks each register in terms of the registers
//! and memory at the start. That needs no symbol, and holds in a prologue, an epilogue and a realigned stack alike.

use std::collections::VecDeque;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory};
use iced_x86::{Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;

use super::{Failure, Memory};
use crate::arch::{FP, PC, Registers, SP};

/// The largest unrolled kernels of OpenBLAS have about half as many.
const MAX_INSTRUCTIONS: usize = 40_000;
const MAX_RECIPES: usize = 3;
const MAX_STORES: usize = 64;
/// A realigned frame keeps the old stack pointer in a slot, and the saved registers are behind that.
const MAX_LOAD_DEPTH: u8 = 3;
const GENERAL_REGISTERS: usize = 16;
/// The DWARF numbers of the registers, in the order of their encodings.
const DWARF_NUMBERS: [u16; GENERAL_REGISTERS] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Base {
    /// As it was at the start.
    Register(u16),
    /// The word that was at this address at the start.
    Word(Rc<Value>),
    /// A result that is not tracked. Each has its own number.
    Opaque(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Value {
    base: Base,
    offset: i64,
}

impl Value {
    fn of(base: Base) -> Value {
        Value { base, offset: 0 }
    }

    fn plus(&self, more: i64) -> Value {
        Value { base: self.base.clone(), offset: self.offset.wrapping_add(more) }
    }

    /// None if it depends on something that is not tracked.
    fn load_depth(&self) -> Option<u8> {
        match &self.base {
            Base::Register(_) => Some(0),
            Base::Word(address) => Some(address.load_depth()? + 1),
            Base::Opaque(_) => None,
        }
    }

    fn evaluate(&self, registers: &Registers, memory: &mut impl Memory) -> Result<u64, Failure> {
        let base = match &self.base {
            Base::Register(register) => registers.get(*register).ok_or(Failure::Invalid)?,
            Base::Word(address) => {
                let address = address.evaluate(registers, memory)?;
                memory.word(address).ok_or(Failure::Unreadable)?
            }
            Base::Opaque(_) => return Err(Failure::Invalid),
        };
        Ok(base.wrapping_add_signed(self.offset))
    }
}

/// How to get the caller's registers, by one way out of the function.
#[derive(Debug)]
pub struct Recipe {
    return_address: Value,
    stack_pointer: Value,
    changed: Vec<(u16, Value)>,
    /// The way goes on after an indirect jump, or after a call that seems not to return.
    pub is_guess: bool,
}

impl Recipe {
    pub(super) fn apply(&self, registers: &Registers, memory: &mut impl Memory) -> Result<Registers, Failure> {
        let mut caller = *registers;
        caller.set(PC, Some(self.return_address.evaluate(registers, memory)?));
        caller.set(SP, Some(self.stack_pointer.evaluate(registers, memory)?));
        for (register, value) in &self.changed {
            caller.set(*register, value.evaluate(registers, memory).ok());
        }
        Ok(caller)
    }
}

/// What was found of the ways out of a function.
#[derive(Debug)]
pub struct Exits {
    /// The surest first.
    pub recipes: Vec<Recipe>,
    /// False only if every way was followed to a dead end.
    pub may_return: bool,
}

impl Exits {
    pub const UNKNOWN: Exits = Exits { recipes: Vec::new(), may_return: true };

    /// `code` begins at `start`. `is_elsewhere` tells that an address belongs to another function.
    pub fn from(pc: u64, code: &[u8], start: u64, is_elsewhere: impl Fn(u64) -> bool) -> Exits {
        let mut search = Search {
            code,
            start,
            is_elsewhere: &is_elsewhere,
            waiting: Default::default(),
            visited: FxHashSet::default(),
            opaques: 0,
            effects: InstructionInfoFactory::new(),
            exits: Exits { recipes: Vec::new(), may_return: false },
        };
        let registers = std::array::from_fn(|number| Value::of(Base::Register(number as u16)));
        search.put_off(Path { pc, registers, stores: Vec::new(), trust: Trust::Sure });
        while let Some(path) = search.waiting.iter_mut().find_map(VecDeque::pop_back) {
            let is_sure = path.trust == Trust::Sure;
            search.follow(path);
            let found = search.exits.recipes.len();
            if found >= if is_sure { 1 } else { MAX_RECIPES } || search.visited.len() >= MAX_INSTRUCTIONS {
                search.exits.may_return |= search.visited.len() >= MAX_INSTRUCTIONS;
                break;
            }
        }
        search.exits
    }
}

/// Surer ways are followed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    Sure,
    /// The callee might not return.
    AfterCall,
    Guess,
}

#[derive(Clone)]
struct Path {
    pc: u64,
    /// By DWARF number.
    registers: [Value; GENERAL_REGISTERS],
    /// Addresses with what this path has written there.
    stores: Vec<(Value, Value)>,
    trust: Trust,
}

fn number_of(register: Register) -> Option<usize> {
    register.is_gpr64().then(|| DWARF_NUMBERS[register.number()].into())
}

impl Path {
    fn sp(&self) -> &Value {
        &self.registers[usize::from(SP)]
    }

    fn move_sp(&mut self, bytes: i64) {
        self.registers[usize::from(SP)] = self.sp().plus(bytes);
    }

    fn address_in(&self, instruction: &Instruction) -> Option<Value> {
        let is_plain = instruction.memory_index() == Register::None && !instruction.has_segment_prefix();
        let base = number_of(instruction.memory_base()).filter(|_| is_plain)?;
        Some(self.registers[base].plus(instruction.memory_displacement64() as i64))
    }

    fn load(&self, address: Value) -> Option<Value> {
        if let Some((_, value)) = self.stores.iter().rfind(|(stored_at, _)| *stored_at == address) {
            return Some(value.clone());
        }
        (address.load_depth()? < MAX_LOAD_DEPTH).then(|| Value::of(Base::Word(Rc::new(address))))
    }

    fn store(&mut self, address: Value, value: Value) {
        self.stores.retain(|(stored_at, _)| *stored_at != address);
        if self.stores.len() < MAX_STORES {
            self.stores.push((address, value));
        }
    }

    /// The value of a 64-bit register or memory operand.
    fn operand(&self, instruction: &Instruction, index: u32) -> Option<Value> {
        match instruction.op_kind(index) {
            OpKind::Register => Some(self.registers[number_of(instruction.op_register(index))?].clone()),
            OpKind::Memory => self.load(self.address_in(instruction)?),
            _ => None,
        }
    }
}

struct Search<'a> {
    code: &'a [u8],
    start: u64,
    is_elsewhere: &'a dyn Fn(u64) -> bool,
    /// By `Trust`.
    waiting: [VecDeque<Path>; 3],
    visited: FxHashSet<u64>,
    opaques: u32,
    effects: InstructionInfoFactory,
    exits: Exits,
}

impl Search<'_> {
    fn put_off(&mut self, path: Path) {
        self.waiting[path.trust as usize].push_back(path);
    }

    fn decode(&self, address: u64) -> Option<Instruction> {
        let rest = self.code.get(usize::try_from(address.checked_sub(self.start)?).ok()?..)?;
        Some(Decoder::with_ip(64, rest, address, DecoderOptions::NONE).decode()).filter(|found| !found.is_invalid())
    }

    fn or_opaque(&mut self, value: Option<Value>) -> Value {
        value.unwrap_or_else(|| {
            self.opaques += 1;
            Value::of(Base::Opaque(self.opaques))
        })
    }

    fn follow(&mut self, mut path: Path) {
        while self.visited.len() < MAX_INSTRUCTIONS && self.visited.insert(path.pc) {
            let Some(instruction) = self.decode(path.pc) else { return self.note_open_end(&path) };
            path.pc = instruction.next_ip();
            match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Hlt => return,
                _ if instruction.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::Next | FlowControl::XbeginXabortXend => self.execute(&instruction, &mut path),
                FlowControl::Return => return self.leave(&path, i64::from(instruction.stack_pointer_increment())),
                FlowControl::UnconditionalBranch => {
                    path.pc = instruction.near_branch_target();
                    if (self.is_elsewhere)(path.pc) {
                        return self.leave(&path, 8);
                    }
                }
                FlowControl::ConditionalBranch => self.branch(instruction.near_branch_target(), &mut path),
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => return self.leave(&path, 8),
                // The cases of a jump table mostly follow it, with the same frame.
                FlowControl::IndirectBranch => {
                    self.note_open_end(&path);
                    return self.go_on(path, Trust::Guess);
                }
                FlowControl::Call | FlowControl::IndirectCall => return self.go_on(path, Trust::AfterCall),
                FlowControl::Interrupt | FlowControl::Exception => return,
            }
        }
    }

    fn note_open_end(&mut self, path: &Path) {
        self.exits.may_return |= path.trust != Trust::Guess;
    }

    /// The way that leads further ahead is likelier to end soon.
    fn branch(&mut self, target: u64, path: &mut Path) {
        if (self.is_elsewhere)(target) {
            return self.note_open_end(path);
        }
        self.put_off(Path { pc: target.min(path.pc), ..path.clone() });
        path.pc = target.max(path.pc);
    }

    /// Goes on with the next instruction, unless that begins another function.
    fn go_on(&mut self, mut path: Path, trust: Trust) {
        let before = path.pc;
        while let Some(padding) = self.decode(path.pc).filter(|found| found.mnemonic() == Mnemonic::Nop) {
            path.pc = padding.next_ip();
        }
        let is_entry = self.decode(path.pc).is_some_and(|found| found.mnemonic() == Mnemonic::Endbr64);
        let may_be_entry = is_entry || (path.pc != before && path.pc.is_multiple_of(16));
        path.trust = path.trust.max(if may_be_entry { Trust::Guess } else { trust });
        if !(self.is_elsewhere)(path.pc) {
            self.put_off(path);
        }
    }

    /// Records a return, or a jump to another function. `popped` is how far that moves the stack pointer.
    fn leave(&mut self, path: &Path, popped: i64) {
        self.note_open_end(path);
        let stack_pointer = path.sp().plus(popped);
        let Some(return_address) = path.load(path.sp().clone()) else { return };
        let is_known = self.exits.recipes.iter().any(|known| known.return_address == return_address);
        if is_known || return_address.load_depth().is_none() || stack_pointer.load_depth().is_none() {
            return;
        }
        let is_changed = |(number, value): &(u16, Value)| *number != SP && *value != Value::of(Base::Register(*number));
        let changed = (0..).zip(path.registers.iter().cloned()).filter(is_changed).collect();
        self.exits.recipes.push(Recipe {
            return_address,
            stack_pointer,
            changed,
            is_guess: path.trust == Trust::Guess,
        });
    }

    fn execute(&mut self, instruction: &Instruction, path: &mut Path) {
        let target = (instruction.op0_kind() == OpKind::Register).then(|| number_of(instruction.op0_register()));
        let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
        match (instruction.mnemonic(), target.flatten(), constant) {
            (Mnemonic::Push, ..) => {
                let value = self.or_opaque(path.operand(instruction, 0));
                path.move_sp(instruction.stack_pointer_increment().into());
                path.store(path.sp().clone(), value);
            }
            (Mnemonic::Pop, Some(target), _) => self.pop(target, path),
            (Mnemonic::Leave, ..) => {
                path.registers[usize::from(SP)] = path.registers[usize::from(FP)].clone();
                self.pop(FP.into(), path);
            }
            (Mnemonic::Add, Some(target), Some(more)) => path.registers[target] = path.registers[target].plus(more),
            (Mnemonic::Sub, Some(target), Some(less)) => {
                path.registers[target] = path.registers[target].plus(less.wrapping_neg());
            }
            (Mnemonic::Lea, Some(target), _) => path.registers[target] = self.or_opaque(path.address_in(instruction)),
            (Mnemonic::Mov, Some(target), _) => path.registers[target] = self.or_opaque(path.operand(instruction, 1)),
            (Mnemonic::Mov, None, _) if instruction.op0_kind() == OpKind::Memory => {
                if let Some(address) = path.address_in(instruction) {
                    let value = self.or_opaque(path.operand(instruction, 1));
                    path.store(address, value);
                }
            }
            (Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, ..) => {
                path.move_sp(instruction.stack_pointer_increment().into());
            }
            _ => self.clobber(instruction, path),
        }
    }

    fn pop(&mut self, target: usize, path: &mut Path) {
        let value = self.or_opaque(path.load(path.sp().clone()));
        path.move_sp(8);
        path.registers[target] = value;
    }

    fn clobber(&mut self, instruction: &Instruction, path: &mut Path) {
        for used in self.effects.info(instruction).used_registers() {
            let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
            if let Some(number) = number_of(used.register().full_register()).filter(|_| is_written) {
                self.opaques += 1;
                path.registers[number] = Value::of(Base::Opaque(self.opaques));
            }
        }
    }
}

/// Whether a function can pass control on without a call, so that its caller's return address is another's.
pub fn may_jump_out(code: &[u8], start: u64) -> bool {
    let within = start..start + code.len() as u64;
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().any(|found| match found.flow_control() {
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            !within.contains(&found.near_branch_target())
        }
        FlowControl::IndirectBranch => true,
        _ => found.is_invalid(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::unwind::StackCopy;

    const STACK: u64 = 0x7000;
    const RBX: u16 = 3;

    fn exits(code: &[u8], pc: u64) -> Exits {
        Exits::from(pc, code, 0, |_| false)
    }

    /// The caller's pc, stack pointer and rbp. Each word of the stack holds its own address plus one.
    fn caller(code: &[u8], pc: u64, rbx: u64) -> [u64; 3] {
        let bytes: Vec<u8> = (0..0x400).flat_map(|index| (STACK + 8 * index + 1).to_ne_bytes()).collect();
        let mut registers = Registers::default();
        for (register, value) in [(PC, pc), (SP, STACK), (FP, 5), (RBX, rbx)] {
            registers.set(register, Some(value));
        }
        let found = exits(code, pc).recipes[0].apply(&registers, &mut StackCopy { start: STACK, bytes: &bytes });
        let found = found.ok().unwrap();
        [found.pc() - 1, found.sp(), found.get(FP).unwrap()]
    }

    #[test]
    fn a_frame_is_right_in_its_prologue_its_loop_and_its_epilogue() {
        // push rbp; sub rsp, 40; mov rbp, rdi; again: dec rbp; jnz again; add rsp, 40; pop rbp; ret
        let code = b"\x55\x48\x83\xec\x28\x48\x89\xfd\x48\xff\xcd\x75\xfb\x48\x83\xc4\x28\x5d\xc3";
        assert_eq!(caller(code, 0, 0), [STACK, STACK + 8, 5]);
        assert_eq!(caller(code, 1, 0), [STACK + 8, STACK + 16, STACK + 1]);
        assert_eq!(caller(code, 8, 0), [STACK + 48, STACK + 56, STACK + 41]);
        assert_eq!(caller(code, 18, 0), [STACK, STACK + 8, 5]);
    }

    #[test]
    fn a_realigned_stack_is_left_through_the_register_that_keeps_the_old_one() {
        // mov rbx, rsp; and rsp, -4096; nop; mov rsp, rbx; add rsp, 16; ret
        let code = b"\x48\x89\xe3\x48\x81\xe4\x00\xf0\xff\xff\x90\x48\x89\xdc\x48\x83\xc4\x10\xc3";
        assert_eq!(caller(code, 0, 0)[0], STACK + 16);
        assert_eq!(caller(code, 10, STACK + 0x1000)[0], STACK + 0x1010);
    }

    #[test]
    fn only_code_whose_every_way_is_a_dead_end_never_returns() {
        // call next; hlt. Then the same with `jmp rax`.
        assert!(!exits(b"\xe8\0\0\0\0\xf4", 0).may_return);
        assert!(exits(b"\xe8\0\0\0\0\xff\xe0\xf4", 0).may_return);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(11), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_give_at_most_a_few_recipes(code in prop::collection::vec(any::<u8>(), 0..400)) {
            prop_assert!(exits(&code, 0).recipes.len() <= MAX_RECIPES);
        }
    }
}
