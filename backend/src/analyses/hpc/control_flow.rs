//! Finds a function's loops, and how much of each basic block is scalar or packed.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::analyses::instructions::{Flow, Instruction, InstructionKind, Operation};

/// An amount for each kind of instruction, in the order of the kinds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix([f64; InstructionKind::COUNT]);

impl Mix {
    pub fn of(&self, kind: InstructionKind) -> f64 {
        self.0[kind as usize]
    }

    /// The reports have one column for vectors of up to 128 bits.
    pub fn in_column(&self, kind: InstructionKind) -> f64 {
        self.of(kind) + if kind == InstructionKind::Packed128 { self.of(InstructionKind::Packed64) } else { 0.0 }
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

/// The share of each kind of instruction in a basic block. They add up to 1.
fn block_mix(block: &[Instruction]) -> Mix {
    let mut arithmetic = Vec::new();
    let mut moves = Vec::new();
    for operation in block.iter().filter_map(|instruction| instruction.operation) {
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
    /// `instructions` are those of one function.
    pub fn of(instructions: &[Instruction]) -> ControlFlow {
        let start = instructions.first().map_or(0, |first| first.address);
        let mut block_starts = BTreeSet::new();
        let mut loops = Vec::new();
        for instruction in instructions {
            if matches!(instruction.flow, Flow::Jump(_) | Flow::Unknown) {
                block_starts.insert(instruction.end());
            }
            if let Flow::Jump(target) = instruction.flow {
                block_starts.insert(target);
                if (start..=instruction.address).contains(&target) {
                    loops.push(target..instruction.end());
                }
            }
        }
        let blocks = instructions.chunk_by(|_, next| !block_starts.contains(&next.address));
        ControlFlow { blocks: blocks.map(|block| (block[0].address, block_mix(block))).collect(), loops }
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
    use super::InstructionKind::{Other, Packed128, Packed256, Packed512, Scalable, Scalar};
    use super::*;
    use crate::analyses::instructions::Processor;

    /// The kinds and shares in a loop that begins after the first instruction, and ends before the last.
    fn looped(processor: Processor, bytes: &[u8]) -> Vec<(InstructionKind, f64)> {
        let instructions = processor.decode(0x100, bytes);
        let control_flow = ControlFlow::of(&instructions);
        let [before, first, .., jump, after] = &instructions[..] else { panic!("too short for a loop") };
        let loops = [before, first, jump, after].map(|instruction| control_flow.loop_at(instruction.address));
        assert_eq!(loops, [None, Some(first.address), Some(first.address), None]);
        let mix = control_flow.mix_at(jump.address);
        let shares = [Scalar, Packed128, Packed256, Packed512, Scalable, Other].map(|kind| (kind, mix.in_column(kind)));
        shares.into_iter().filter(|&(_, share)| share > 0.0).collect()
    }

    /// With `dec rcx` and `jne` after the body.
    fn on_x86(body: &[u8]) -> Vec<(InstructionKind, f64)> {
        let end = [0x48, 0xff, 0xc9, 0x75, (-(body.len() as i8) - 5) as u8, 0xc3];
        looped(Processor::X86_64, &[&[0x90], body, &end].concat())
    }

    /// With `subs x1, x1, #1` and `b.ne` after the body.
    fn on_arm(body: &[u32]) -> Vec<(InstructionKind, f64)> {
        let end = [0xf100_0421, 0x54ff_ffe1 - ((body.len() as u32) << 5), 0xd65f_03c0];
        let words = [&[0xd503_201f], body, &end].concat();
        looped(Processor::Aarch64, &Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes)))
    }

    #[test]
    fn arithmetic_decides_on_x86_and_the_idioms_of_scalar_code_do_not() {
        let mulss = [0xf3, 0x0f, 0x59, 0xc1];
        let movaps = [0x0f, 0x28, 0xc1];
        let pxor_itself = [0x66, 0x0f, 0xef, 0xc0];
        let vmulps_ymm = [0xc5, 0xfc, 0x59, 0xc1];
        let vpaddd_zmm = [0x62, 0xf1, 0x7d, 0x48, 0xfe, 0xc1];
        let store_xmm = [0x0f, 0x11, 0x07];
        assert_eq!(on_x86(&[&pxor_itself[..], &movaps, &mulss, &store_xmm].concat()), [(Scalar, 1.0)]);
        assert_eq!(on_x86(&[&vmulps_ymm[..], &vpaddd_zmm].concat()), [(Packed256, 0.5), (Packed512, 0.5)]);
        assert_eq!(on_x86(&store_xmm), [(Packed128, 1.0)]);
        assert_eq!(on_x86(&[&pxor_itself[..], &[0x48, 0x01, 0xd0]].concat()), [(Other, 1.0)]);
    }

    #[test]
    fn arithmetic_decides_on_arm_and_the_idioms_of_scalar_code_do_not() {
        let fmadd = 0x1f02_0c20;
        let movi = 0x0f00_0400;
        let mov_vector = 0x4ea1_1c20;
        let fadd_half = 0x0e22_d420;
        let fmad_sve = 0x65a2_8420;
        let load_pair = 0xad40_0400;
        assert_eq!(on_arm(&[movi, mov_vector, fmadd, load_pair]), [(Scalar, 1.0)]);
        assert_eq!(on_arm(&[fadd_half, fmad_sve]), [(Packed128, 0.5), (Scalable, 0.5)]);
        assert_eq!(on_arm(&[load_pair]), [(Packed128, 1.0)]);
        assert_eq!(on_arm(&[movi, mov_vector]), [(Other, 1.0)]);
    }
}
