//! aarch64 instructions, in Arm's syntax, with NEON and SVE.
//!
//! Operands are read from the text. The decoder's typed operands would add megabytes to the binary.

use exarmo_aarch64::{BranchKind, decode_word};

use super::{Flow, Instruction, InstructionKind, OPERANDS_COLUMN, Operation};

/// How the names of arithmetic begin. Moves, shuffles, selects and conversions serve scalar code too, so they tell
/// nothing. Nor does `cnt` with its `addv`, which is how one integer's bits are counted.
const FLOATING: [&str; 28] = [
    "fadd", "fsub", "fmul", "fdiv", "fsqrt", "frsqrt", "frecp", "fmin", "fmax", "fmad", "fmsub", "fmsb", "fml", "fnm",
    "frint", "fabd", "fabs", "fneg", "fcm", "fccmp", "fcadd", "facg", "fscale", "fdot", "fmmla", "bfdot", "bfml",
    "bfmmla",
];
/// The same for integers. Each may also have an `s` or a `u` before it, for its signed and unsigned forms.
const PACKED_INTEGER: [&str; 39] = [
    "add", "sub", "mul", "ml", "mad", "msb", "div", "min", "max", "cm", "abs", "abd", "aba", "adalp", "neg", "hadd",
    "rhadd", "hsub", "q", "shl", "shr", "sra", "rshr", "lsl", "lsr", "asr", "and", "orr", "orn", "eor", "bic", "bcax",
    "xar", "dot", "sdot", "mmla", "pmul", "aes", "sha",
];
const ACROSS_LANES: [&str; 3] = ["addv", "uaddlv", "saddlv"];

pub fn decode(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let instruction = |(index, bytes): (usize, &[u8])| {
        let address = address.wrapping_add(4 * index as u64);
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        // Constants may lie between the instructions.
        let decoded = decode_word(word).ok().filter(|_| bytes.len() == 4);
        let text = decoded.as_ref().map_or_else(|| format!(".word\t{word:#010x}"), |it| it.at(address).to_string());
        let (name, operands) = text.split_once('\t').unwrap_or((&text, ""));
        Instruction {
            address,
            length: bytes.len(),
            text: format!("{name:<width$} {operands}", width = OPERANDS_COLUMN - 1).trim_end().to_owned(),
            flow: decoded.map_or(Flow::Next, |decoded| flow(decoded.branch().kind, operands)),
            operation: classify(name, operands),
            is_extension: vector_width(operands) == Some(InstructionKind::Scalable),
        }
    };
    bytes.chunks(4).enumerate().map(instruction).collect()
}

fn flow(kind: BranchKind, operands: &str) -> Flow {
    let target = operands.rsplit_once("0x").and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok());
    match (kind, target) {
        (BranchKind::DirectCall, Some(target)) => Flow::Call(target),
        (BranchKind::Direct, Some(target)) => Flow::Jump(target),
        (BranchKind::Direct | BranchKind::Indirect | BranchKind::Return, _) => Flow::Unknown,
        _ => Flow::Next,
    }
}

/// The operands' words, such as `v0.4s`, `v1.s[2]` and `x3`.
fn words(operands: &str) -> impl Iterator<Item = &str> {
    operands.split([',', ' ', '{', '}', '-']).map(|word| word.trim_start_matches('[')).filter(|word| !word.is_empty())
}

/// The packed kind of the instruction's widest vector. A single lane, such as `v1.s[2]`, is none.
fn vector_width(operands: &str) -> Option<InstructionKind> {
    let width = |word: &str| {
        let (register, lanes) = word.split_once('.').unwrap_or((word, ""));
        let (bank, number) = register.split_at_checked(1)?;
        number.parse::<u8>().ok()?;
        match (bank, lanes) {
            ("v", "8b" | "4h" | "2s") => Some(InstructionKind::Packed64),
            ("v", "16b" | "8h" | "4s" | "2d" | "1q") | ("q", "") => Some(InstructionKind::Packed128),
            ("z", _) => Some(InstructionKind::Scalable),
            _ => None,
        }
    };
    words(operands).filter_map(width).max()
}

fn classify(name: &str, operands: &str) -> Option<Operation> {
    let begins = |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let Some(width) = vector_width(operands) else {
        return begins(name, &FLOATING).then_some(Operation::Arithmetic(InstructionKind::Scalar));
    };
    let is_integer = begins(name, &PACKED_INTEGER)
        || name.strip_prefix(['s', 'u']).is_some_and(|unsigned| begins(unsigned, &PACKED_INTEGER));
    let has_equal_operands = matches!(Vec::from_iter(words(operands))[..], [.., left, right] if left == right);
    if begins(name, &FLOATING) {
        Some(Operation::Arithmetic(width))
    } else if ACROSS_LANES.contains(&name) || (has_equal_operands && begins(name, &["eor", "cmeq", "sub"])) {
        // The latter only makes a constant.
        None
    } else if is_integer {
        Some(Operation::Arithmetic(width))
    } else {
        // `ld1r` and its like load one value into all lanes.
        let is_whole = begins(name, &["ld", "st"]) && !begins(name, &["ld1r", "ld2r", "ld3r", "ld4r"]);
        is_whole.then_some(Operation::Move(width))
    }
}

#[cfg(test)]
mod tests {
    use super::InstructionKind::{Packed64, Packed128, Scalable, Scalar};
    use super::Operation::{Arithmetic, Move};
    use super::*;

    fn decoded(word: u32) -> Instruction {
        decode(0x1000, &word.to_le_bytes()).remove(0)
    }

    #[test]
    fn arithmetic_has_its_width_and_the_idioms_of_scalar_code_have_none() {
        for (word, assembly, operation) in [
            (0x1f02_0c20, "fmadd s0, s1, s2, s3", Some(Arithmetic(Scalar))),
            (0x5fa2_9020, "fmul s0, s1, v2.s[1]", Some(Arithmetic(Scalar))),
            (0x1e61_2010, "fcmpe d0, d1", Some(Arithmetic(Scalar))),
            (0x4f82_1020, "fmla v0.4s, v1.4s, v2.s[0]", Some(Arithmetic(Packed128))),
            (0x0e22_d420, "fadd v0.2s, v1.2s, v2.2s", Some(Arithmetic(Packed64))),
            (0x2e22_8020, "umlal v0.8h, v1.8b, v2.8b", Some(Arithmetic(Packed128))),
            (0x6f3d_0420, "ushr v0.4s, v1.4s, #3", Some(Arithmetic(Packed128))),
            (0x0e22_0c20, "sqadd v0.8b, v1.8b, v2.8b", Some(Arithmetic(Packed64))),
            (0x65a2_8420, "fmad z0.s, p1/m, z1.s, z2.s", Some(Arithmetic(Scalable))),
            (0x04a1_0000, "add z0.s, z0.s, z1.s", Some(Arithmetic(Scalable))),
            (0xa540_4020, "ld1w {z0.s}, p0/z, [x1, x0, lsl #2]", Some(Move(Scalable))),
            (0xad40_0400, "ldp q0, q1, [x0]", Some(Move(Packed128))),
            (0x4c40_0800, "ld4 {v0.4s-v3.4s}, [x0]", Some(Move(Packed128))),
            (0x4d40_c800, "ld1r {v0.4s}, [x0]", None),
            (0x0d00_9000, "st1 {v0.s}[1], [x0]", None),
            (0xfd40_0000, "ldr d0, [x0]", None),
            (0x4ea1_1c20, "mov v0.16b, v1.16b", None),
            (0x0f00_0400, "movi v0.2s, #0", None),
            (0x6e20_1c00, "eor v0.16b, v0.16b, v0.16b", None),
            (0x0e20_5800, "cnt v0.8b, v0.8b", None),
            (0x0e31_b800, "addv b0, v0.8b", None),
            (0x2ea2_1c20, "bit v0.8b, v1.8b, v2.8b", None),
            (0x1e27_0020, "fmov s0, w1", None),
            (0x25a1_0c00, "whilelo p0.s, w0, w1", None),
            (0x8b02_0020, "add x0, x1, x2", None),
        ] {
            assert_eq!(decoded(word).operation, operation, "{assembly} is {}", decoded(word).text);
        }
    }

    #[test]
    fn each_kind_of_branch_has_its_target() {
        for (word, text, flow) in [
            (0x54ff_ffc1, "b.ne    0xff8", Flow::Jump(0xff8)),
            (0x3618_0080, "tbz     w0, #0x3, 0x1010", Flow::Jump(0x1010)),
            (0xb500_0041, "cbnz    x1, 0x1008", Flow::Jump(0x1008)),
            (0x9400_0010, "bl      0x1040", Flow::Call(0x1040)),
            (0xd63f_0020, "blr     x1", Flow::Next),
            (0xd61f_0020, "br      x1", Flow::Unknown),
            (0xd65f_0bff, "retaa", Flow::Unknown),
            (0xffff_ffff, ".word   0xffffffff", Flow::Next),
        ] {
            assert_eq!((decoded(word).text.as_str(), decoded(word).flow), (text, flow));
        }
    }
}
