//! One row of DWARF call frame information (CFI), in a form that can be cached and applied quickly.

use gimli::{EndianSlice, EvaluationResult, Expression, LittleEndian, Value};

use crate::memory::{RuleError, WORD_BYTES};
use crate::{Memory, Processor, Registers};

const MAX_EXPRESSION_STEPS: u32 = 256;

#[derive(Debug)]
pub struct CfiRule {
    pub cfa: Cfa,
    /// How to restore each register, by DWARF number. The caller has the same value in every register that is not
    /// listed.
    pub registers: Vec<(u16, RegisterRule)>,
    pub is_signal_frame: bool,
}

/// How to compute the canonical frame address (CFA), which is the caller's stack pointer at its call.
#[derive(Debug)]
pub enum Cfa {
    RegisterAndOffset { register: u16, offset: i64 },
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is. The names are those of DWARF and gimli.
#[derive(Debug)]
pub enum RegisterRule {
    /// In memory, at this offset from the CFA.
    Offset(i64),
    /// It is the CFA plus this offset.
    ValOffset(i64),
    /// In this other register.
    Register(u16),
    /// In memory, at the address that this DWARF expression yields.
    Expression(Box<[u8]>),
    /// It is what this DWARF expression yields.
    ValExpression(Box<[u8]>),
    Undefined,
}

impl CfiRule {
    /// Whether the frame is in the chain of frame pointers.
    pub fn uses_frame_pointer(&self, processor: Processor) -> bool {
        matches!(self.cfa, Cfa::RegisterAndOffset { register, .. } if register == processor.fp())
            || self.frame_record_offset(processor).is_some()
    }

    /// How far from the CFA an aarch64 function has saved the frame pointer with the link register above it. Its own
    /// frame pointer then points there, though its CFA mostly counts from the stack pointer.
    fn frame_record_offset(&self, processor: Processor) -> Option<i64> {
        if processor != Processor::Aarch64 || self.is_signal_frame {
            return None;
        }
        let saved_at = |wanted: u16| {
            self.registers.iter().find_map(|(register, rule)| match rule {
                RegisterRule::Offset(offset) if *register == wanted => Some(*offset),
                _ => None,
            })
        };
        let offset = saved_at(processor.fp())?;
        (saved_at(processor.return_address_column())? == offset.wrapping_add(WORD_BYTES as i64)).then_some(offset)
    }

    /// The CFA of a frame whose stack pointer is not known, as after a step by the frame pointer on aarch64.
    fn cfa_by_frame_record(&self, callee: &Registers) -> Option<u64> {
        let fp = callee.fp().filter(|&fp| fp >= callee.sp())?;
        Some(fp.wrapping_sub(self.frame_record_offset(callee.processor())? as u64))
    }

    /// The caller's registers.
    pub(crate) fn apply(&self, callee: &Registers, memory: &mut impl Memory) -> Result<Registers, RuleError> {
        let processor = callee.processor();
        let cfa = match &self.cfa {
            Cfa::RegisterAndOffset { register, offset } => match callee.get(*register) {
                Some(base) => base.wrapping_add_signed(*offset),
                None => self.cfa_by_frame_record(callee).ok_or(RuleError::Invalid)?,
            },
            Cfa::Expression(program) => evaluate(program, None, callee, memory)?,
        };
        let mut caller = *callee;
        caller.set_sp(cfa);
        caller.set(processor.pc(), None);
        for &(register, ref rule) in &self.registers {
            match rule {
                RegisterRule::Offset(offset) => {
                    restore(&mut caller, register, cfa.wrapping_add_signed(*offset), callee, memory)?;
                }
                RegisterRule::Expression(program) => {
                    let address = evaluate(program, Some(cfa), callee, memory)?;
                    restore(&mut caller, register, address, callee, memory)?;
                }
                RegisterRule::ValOffset(offset) => caller.set(register, Some(cfa.wrapping_add_signed(*offset))),
                RegisterRule::ValExpression(program) => {
                    caller.set(register, Some(evaluate(program, Some(cfa), callee, memory)?));
                }
                RegisterRule::Register(other) => caller.set(register, callee.get(*other)),
                RegisterRule::Undefined => caller.set(register, None),
            }
        }
        // On aarch64, only a signal frame has a rule for the program counter itself.
        if caller.get(processor.pc()).is_none() {
            caller.return_to(caller.get(processor.return_address_column()).ok_or(RuleError::Invalid)?);
        }
        Ok(caller)
    }
}

/// Loads a register that the callee has saved at `address`. Only the return address must be readable.
#[inline]
fn restore(
    caller: &mut Registers,
    register: u16,
    address: u64,
    callee: &Registers,
    memory: &mut impl Memory,
) -> Result<(), RuleError> {
    let processor = callee.processor();
    // Compilers leave the rule in place after an epilogue has popped the register, which then has its value already.
    if address < callee.sp() && register != processor.pc() {
        return Ok(());
    }
    let value = memory.word(address);
    if value.is_none() && (register == processor.pc() || register == processor.return_address_column()) {
        return Err(RuleError::Unreadable);
    }
    caller.set(register, value);
    Ok(())
}

/// Runs a DWARF expression. That of a register starts with the CFA on its stack.
fn evaluate(
    program: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: &mut impl Memory,
) -> Result<u64, RuleError> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(program, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| RuleError::Invalid)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.get(register.0).ok_or(RuleError::Invalid)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                let value = memory.word(address).ok_or(RuleError::Unreadable)?;
                evaluation.resume_with_memory(Value::Generic(value))
            }
            _ => return Err(RuleError::Invalid),
        };
    }
    let result = evaluation.value_result().ok_or(RuleError::Invalid)?;
    result.to_u64(u64::MAX).map_err(|_| RuleError::Invalid)
}
