//! Finds a function's loops, and how much of each basic block is scalar or packed. x86-64 only.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionKind {
    /// Floating-point arithmetic on one value at a time.
    Scalar,
    Packed128,
    Packed256,
    Packed512,
    Other,
}

impl InstructionKind {
    /// Each with its width in bits.
    pub const PACKED: [(InstructionKind, i64); 3] =
        [(InstructionKind::Packed128, 128), (InstructionKind::Packed256, 256), (InstructionKind::Packed512, 512)];
}

/// An amount for each kind of instruction, in the order of the kinds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix(pub [f64; 5]);

impl Mix {
    pub fn of(&self, kind: InstructionKind) -> f64 {
        self.0[kind as usize]
    }

    pub fn packed(&self) -> f64 {
        InstructionKind::PACKED.iter().map(|&(kind, _)| self.of(kind)).sum()
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn add(&mut self, shares: Mix, weight: i64) {
        for (sum, share) in self.0.iter_mut().zip(shares.0) {
            *sum += share * weight as f64;
        }
    }
}

/// How the names of arithmetic begin. Moves, shuffles and bit masks serve scalar code too, so they tell nothing.
const FLOATING: [&str; 18] = [
    "add", "sub", "mul", "div", "sqrt", "rsqrt", "rcp", "min", "max", "fmadd", "fmsub", "fnmadd", "fnmsub", "round",
    "rndscale", "hadd", "dp", "cmp",
];
const PACKED_INTEGER: [&str; 19] = [
    "padd", "psub", "pmul", "pmadd", "pmin", "pmax", "pcmp", "pavg", "pabs", "psad", "psll", "psrl", "psra", "pand",
    "por", "pxor", "pdp", "pternlog", "aes",
];
const X87: [&str; 5] = ["fadd", "fsub", "fmul", "fdiv", "fsqrt"];

/// The packed kind of the instruction's widest vector register.
fn vector_width(instruction: &Instruction) -> Option<InstructionKind> {
    let width = |operand| match instruction.op_register(operand) {
        register if (Register::XMM0..=Register::XMM31).contains(&register) => Some(InstructionKind::Packed128),
        register if (Register::YMM0..=Register::YMM31).contains(&register) => Some(InstructionKind::Packed256),
        register if (Register::ZMM0..=Register::ZMM31).contains(&register) => Some(InstructionKind::Packed512),
        _ => None,
    };
    (0..instruction.op_count()).filter_map(width).max()
}

enum Operation {
    Arithmetic(InstructionKind),
    /// A load or store of a whole vector.
    Move(InstructionKind),
}

/// Whether an instruction is arithmetic or a vector move. None if it says nothing about vectorization.
fn classify(instruction: &Instruction) -> Option<Operation> {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let ends = |suffixes: [&str; 3]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    let Some(width) = vector_width(instruction) else {
        return begins(&X87).then_some(Operation::Arithmetic(InstructionKind::Scalar));
    };
    let last = instruction.op_count().saturating_sub(1);
    let has_memory = (0..=last).any(|operand| instruction.op_kind(operand) == OpKind::Memory);
    let has_equal_operands =
        last > 0 && !has_memory && instruction.op_register(last) == instruction.op_register(last - 1);
    if ends(["ss", "sd", "sh"]) && (begins(&FLOATING) || name.contains("comi")) {
        Some(Operation::Arithmetic(InstructionKind::Scalar))
    } else if ends(["ps", "pd", "ph"]) && begins(&FLOATING) {
        Some(Operation::Arithmetic(width))
    } else if has_equal_operands && begins(&["pxor", "pcmpeq", "psub", "pternlog"]) {
        // This only makes a constant.
        None
    } else if begins(&PACKED_INTEGER) {
        Some(Operation::Arithmetic(width))
    } else {
        (has_memory && begins(&["movap", "movup", "movdq", "movntp", "movntdq"])).then_some(Operation::Move(width))
    }
}

/// The share of each kind of instruction in a basic block. They add up to 1.
fn block_mix(block: &[Instruction]) -> Mix {
    let mut arithmetic = Vec::new();
    let mut moves = Vec::new();
    for operation in block.iter().filter_map(classify) {
        match operation {
            Operation::Arithmetic(kind) => arithmetic.push(kind),
            Operation::Move(kind) => moves.push(kind),
        }
    }
    // A move or two among other work is a spill or a structure's copy.
    let counted = if !arithmetic.is_empty() {
        arithmetic
    } else if 4 * moves.len() >= block.len() {
        moves
    } else {
        vec![InstructionKind::Other]
    };
    let mut mix = Mix::default();
    for &kind in &counted {
        mix.0[kind as usize] += 1.0 / counted.len() as f64;
    }
    mix
}

pub struct ControlFlow {
    /// The start of each basic block, with its shares.
    blocks: Vec<(u64, Mix)>,
    loops: Vec<Range<u64>>,
}

impl ControlFlow {
    pub fn of(address: u64, bytes: &[u8]) -> ControlFlow {
        let instructions: Vec<_> = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().collect();
        let mut block_starts = BTreeSet::from([address]);
        let mut loops = Vec::new();
        for instruction in &instructions {
            let is_jump = instruction.op0_kind() == OpKind::NearBranch64 && instruction.mnemonic() != Mnemonic::Call;
            if is_jump || matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp) {
                block_starts.insert(instruction.next_ip());
            }
            if is_jump {
                let target = instruction.near_branch64();
                block_starts.insert(target);
                if (address..=instruction.ip()).contains(&target) {
                    loops.push(target..instruction.next_ip());
                }
            }
        }
        let blocks = instructions.chunk_by(|_, next| !block_starts.contains(&next.ip()));
        ControlFlow { blocks: blocks.map(|block| (block[0].ip(), block_mix(block))).collect(), loops }
    }

    /// The mix of the basic block around an address. The whole block is used, as a sample lands a little after the
    /// instruction that took the time.
    pub fn mix_at(&self, address: u64) -> Mix {
        self.blocks[..self.blocks.partition_point(|(start, _)| *start <= address)]
            .last()
            .map(|(_, mix)| *mix)
            .unwrap_or_default()
    }

    /// The start of the innermost loop around an address.
    pub fn loop_at(&self, address: u64) -> Option<u64> {
        self.loops
            .iter()
            .filter(|addresses| addresses.contains(&address))
            .min_by_key(|addresses| addresses.end - addresses.start)
            .map(|addresses| addresses.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mix of a loop with this body, then `dec rcx` and a jump back.
    fn looped(body: &[u8]) -> [f64; 5] {
        let bytes = [&[0x90], body, &[0x48, 0xff, 0xc9, 0x75, (-(body.len() as i8) - 5) as u8, 0xc3]].concat();
        let control_flow = ControlFlow::of(0x100, &bytes);
        assert_eq!((control_flow.loop_at(0x100), control_flow.loop_at(0x102)), (None, Some(0x101)));
        control_flow.mix_at(0x101 + body.len() as u64).0
    }

    #[test]
    fn arithmetic_decides_and_the_idioms_of_scalar_code_do_not() {
        let mulss = [0xf3, 0x0f, 0x59, 0xc1];
        let movaps = [0x0f, 0x28, 0xc1];
        let pxor_itself = [0x66, 0x0f, 0xef, 0xc0];
        let vmulps_ymm = [0xc5, 0xfc, 0x59, 0xc1];
        let vpaddd_zmm = [0x62, 0xf1, 0x7d, 0x48, 0xfe, 0xc1];
        let store_xmm = [0x0f, 0x11, 0x07];
        assert_eq!(looped(&[&pxor_itself[..], &movaps, &mulss, &store_xmm].concat()), [1.0, 0.0, 0.0, 0.0, 0.0]);
        assert_eq!(looped(&[&vmulps_ymm[..], &vpaddd_zmm].concat()), [0.0, 0.0, 0.5, 0.5, 0.0]);
        assert_eq!(looped(&store_xmm), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(looped(&[&pxor_itself[..], &[0x48, 0x01, 0xd0]].concat()), [0.0, 0.0, 0.0, 0.0, 1.0]);
    }
}
