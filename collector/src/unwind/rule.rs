//! One row of DWARF call frame information, in a form that can be cached and applied quickly.

use gimli::{EndianSlice, EvaluationResult, Expression, LittleEndian, Value};

use super::{Failure, Memory};
use crate::arch::{FP, PC, Registers, SP};

const MAX_EXPRESSION_STEPS: u32 = 256;

/// The canonical frame address: the caller's stack pointer at its call.
#[derive(Debug)]
pub enum Cfa {
    Register(u16, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Debug)]
pub enum Saved {
    At(i64),
    IsCfaPlus(i64),
    InRegister(u16),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
    Lost,
}

#[derive(Debug)]
pub struct Rule {
    pub cfa: Cfa,
    pub saved: Vec<(u16, Saved)>,
    pub is_signal_frame: bool,
}

impl Rule {
    pub fn uses_frame_pointer(&self) -> bool {
        matches!(self.cfa, Cfa::Register(FP, _))
    }

    pub(super) fn apply(&self, registers: &Registers, memory: &mut impl Memory) -> Result<Registers, Failure> {
        let cfa = match &self.cfa {
            Cfa::Register(register, offset) => {
                registers.get(*register).ok_or(Failure::Invalid)?.wrapping_add_signed(*offset)
            }
            Cfa::Expression(program) => evaluate(program, None, registers, memory)?,
        };
        let mut caller = *registers;
        caller.set(SP, Some(cfa));
        caller.set(PC, None);
        for (register, saved) in &self.saved {
            let address = match saved {
                Saved::At(offset) => cfa.wrapping_add_signed(*offset),
                Saved::AtExpression(program) => evaluate(program, Some(cfa), registers, memory)?,
                computed => {
                    let value = match computed {
                        Saved::IsCfaPlus(offset) => Some(cfa.wrapping_add_signed(*offset)),
                        Saved::InRegister(other) => registers.get(*other),
                        Saved::IsExpression(program) => Some(evaluate(program, Some(cfa), registers, memory)?),
                        _ => None,
                    };
                    caller.set(*register, value);
                    continue;
                }
            };
            // Compilers leave the rule in place after an epilogue has popped the register, which then has its value.
            if address >= registers.sp() || *register == PC {
                match memory.word(address) {
                    Some(value) => caller.set(*register, Some(value)),
                    None if *register == PC => return Err(Failure::Unreadable),
                    None => caller.set(*register, None),
                }
            }
        }
        caller.get(PC).map(|_| caller).ok_or(Failure::Invalid)
    }
}

fn evaluate(program: &[u8], cfa: Option<u64>, registers: &Registers, memory: &mut impl Memory) -> Result<u64, Failure> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(program, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Failure::Invalid)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0).ok_or(Failure::Invalid)?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.word(address).ok_or(Failure::Unreadable)?))
            }
            _ => return Err(Failure::Invalid),
        };
    }
    evaluation.value_result().and_then(|value| value.to_u64(u64::MAX).ok()).ok_or(Failure::Invalid)
}
