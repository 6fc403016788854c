//! x86 instructions, in Intel's syntax, with SSE, AVX and AVX-512.

use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Formatter, IntelFormatter, OpKind, Register};

use super::{Flow, Instruction, InstructionKind, OPERANDS_COLUMN, Operation};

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

pub fn decode(bits: u32, address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let mut formatter = formatter();
    let instruction = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        Instruction {
            address: decoded.ip(),
            length: decoded.len(),
            text,
            flow: flow(&decoded),
            operation: classify(&decoded),
            is_extension: matches!(decoded.encoding(), EncodingKind::VEX | EncodingKind::EVEX),
        }
    };
    Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).into_iter().map(instruction).collect()
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(OPERANDS_COLUMN as u32);
    formatter
}

fn flow(instruction: &iced_x86::Instruction) -> Flow {
    let is_direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    match instruction.flow_control() {
        FlowControl::Call if is_direct => Flow::Call(instruction.near_branch_target()),
        _ if is_direct => Flow::Jump(instruction.near_branch_target()),
        FlowControl::Return | FlowControl::IndirectBranch => Flow::Unknown,
        _ => Flow::Next,
    }
}

/// The packed kind of the instruction's widest vector register.
fn vector_width(instruction: &iced_x86::Instruction) -> Option<InstructionKind> {
    let width = |operand| match instruction.op_register(operand) {
        register if (Register::XMM0..=Register::XMM31).contains(&register) => Some(InstructionKind::Packed128),
        register if (Register::YMM0..=Register::YMM31).contains(&register) => Some(InstructionKind::Packed256),
        register if (Register::ZMM0..=Register::ZMM31).contains(&register) => Some(InstructionKind::Packed512),
        _ => None,
    };
    (0..instruction.op_count()).filter_map(width).max()
}

fn classify(instruction: &iced_x86::Instruction) -> Option<Operation> {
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
