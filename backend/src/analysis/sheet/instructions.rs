//! Finds a function's loops, and how much of each stretch of its code is scalar or packed. x86-64 only.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

/// Scalar floating point, packed in up to 128, 256 and 512 bits, and all else.
pub type Mix = [f64; 5];
pub const SCALAR: usize = 0;
pub const OTHER: usize = 4;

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

/// The place in a `Mix` of its widest vector register.
fn width(instruction: &Instruction) -> Option<usize> {
    let of = |register| {
        [Register::XMM0..=Register::XMM31, Register::YMM0..=Register::YMM31, Register::ZMM0..=Register::ZMM31]
            .iter()
            .position(|all| all.contains(&register))
    };
    (0..instruction.op_count()).filter_map(|operand| of(instruction.op_register(operand))).max().map(|place| place + 1)
}

/// Its place in a `Mix`, and whether it is arithmetic and not only a move to or from memory.
fn classify(instruction: &Instruction) -> Option<(usize, bool)> {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let (name, last) = (name.strip_prefix('v').unwrap_or(&name), instruction.op_count().saturating_sub(1));
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let ends = |suffixes: [&str; 3]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    let has_memory = (0..=last).any(|operand| instruction.op_kind(operand) == OpKind::Memory);
    let is_constant = last > 0 && !has_memory && instruction.op_register(last) == instruction.op_register(last - 1);
    match width(instruction) {
        None => begins(&X87).then_some((SCALAR, true)),
        Some(_) if ends(["ss", "sd", "sh"]) && (begins(&FLOATING) || name.contains("comi")) => Some((SCALAR, true)),
        Some(width) if ends(["ps", "pd", "ph"]) && begins(&FLOATING) => Some((width, true)),
        Some(_) if is_constant && begins(&["pxor", "pcmpeq", "psub", "pternlog"]) => None,
        Some(width) if begins(&PACKED_INTEGER) => Some((width, true)),
        Some(width) => {
            (has_memory && begins(&["movap", "movup", "movdq", "movntp", "movntdq"])).then_some((width, false))
        }
    }
}

pub struct Layout {
    /// Each stretch that runs from its start to its end, by its start. Its mix adds up to 1.
    blocks: Vec<(u64, Mix)>,
    loops: Vec<Range<u64>>,
}

impl Layout {
    pub fn of(address: u64, bytes: &[u8]) -> Layout {
        let instructions: Vec<_> = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().collect();
        let (mut starts, mut loops) = (BTreeSet::from([address]), Vec::new());
        for instruction in &instructions {
            let is_jump = instruction.op0_kind() == OpKind::NearBranch64 && instruction.mnemonic() != Mnemonic::Call;
            starts.extend(
                (is_jump || matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp))
                    .then(|| instruction.next_ip()),
            );
            if is_jump {
                let target = instruction.near_branch64();
                starts.insert(target);
                loops.extend((address..=instruction.ip()).contains(&target).then_some(target..instruction.next_ip()));
            }
        }
        let mix = |block: &[Instruction]| {
            let classes: Vec<_> = block.iter().filter_map(classify).collect();
            let has_arithmetic = classes.iter().any(|(_, is_arithmetic)| *is_arithmetic);
            // A move or two among other work is a spill or a structure's copy.
            let only_moves = !has_arithmetic && 4 * classes.len() >= block.len();
            let counted: Vec<_> = classes.iter().filter(|(_, is_arithmetic)| *is_arithmetic || only_moves).collect();
            let mut mix = Mix::default();
            counted.iter().for_each(|(place, _)| mix[*place] += 1.0 / counted.len() as f64);
            mix[OTHER] = counted.is_empty().into();
            (block[0].ip(), mix)
        };
        Layout { blocks: instructions.chunk_by(|_, next| !starts.contains(&next.ip())).map(mix).collect(), loops }
    }

    /// A sample lands a little after the instruction that took the time, so its whole block speaks for it.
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
            .filter(|found| found.contains(&address))
            .min_by_key(|found| found.end - found.start)
            .map(|found| found.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mix of a loop with this body, then `dec rcx` and a jump back.
    fn looped(body: &[u8]) -> Mix {
        let bytes = [&[0x90], body, &[0x48, 0xff, 0xc9, 0x75, (-(body.len() as i8) - 5) as u8, 0xc3]].concat();
        let layout = Layout::of(0x100, &bytes);
        assert_eq!((layout.loop_at(0x100), layout.loop_at(0x102)), (None, Some(0x101)));
        layout.mix_at(0x101 + body.len() as u64)
    }

    #[test]
    fn arithmetic_decides_and_the_idioms_of_scalar_code_do_not() {
        let (mulss, movaps, pxor_itself) = ([0xf3, 0x0f, 0x59, 0xc1], [0x0f, 0x28, 0xc1], [0x66, 0x0f, 0xef, 0xc0]);
        let (vmulps_ymm, vpaddd_zmm, store_xmm) =
            ([0xc5, 0xfc, 0x59, 0xc1], [0x62, 0xf1, 0x7d, 0x48, 0xfe, 0xc1], [0x0f, 0x11, 0x07]);
        assert_eq!(looped(&[&pxor_itself[..], &movaps, &mulss, &store_xmm].concat()), [1.0, 0.0, 0.0, 0.0, 0.0]);
        assert_eq!(looped(&[&vmulps_ymm[..], &vpaddd_zmm].concat()), [0.0, 0.0, 0.5, 0.5, 0.0]);
        assert_eq!(looped(&store_xmm), [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_eq!(looped(&[&pxor_itself[..], &[0x48, 0x01, 0xd0]].concat()), [0.0, 0.0, 0.0, 0.0, 1.0]);
    }
}
