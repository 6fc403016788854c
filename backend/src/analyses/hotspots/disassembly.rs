//! Disassembles the x86-64 code around sampled addresses, and gives each instruction its weight.

use fathom_schemas::api::Instruction;
use fathom_schemas::stored::Code;
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

/// The most functions that are disassembled for one view. An inlined function can be in many others.
const MAX_FUNCTIONS: usize = 3;
/// The bits that hold the real address. A JIT compiler reuses addresses, so those above hold a generation number.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    formatter
}

fn within(sampled: &[Instruction], start: u64, length: usize) -> &[Instruction] {
    let from_start = &sampled[sampled.partition_point(|hit| hit.address < start)..];
    &from_start[..from_start.partition_point(|hit| hit.address - start < length as u64)]
}

/// The instructions of those `functions` that have samples, or else `sampled` itself, which is sorted by address.
pub fn disassemble(sampled: Vec<Instruction>, mut functions: Vec<Code>) -> Vec<Instruction> {
    let weight =
        |code: &Code| within(&sampled, code.address, code.bytes.len()).iter().map(|hit| hit.total).sum::<i64>();
    functions.retain(|code| weight(code) > 0);
    functions.sort_by_cached_key(|code| -weight(code));

    let mut formatter = formatter();
    let mut instructions = Vec::new();
    for code in functions.iter().take(MAX_FUNCTIONS) {
        let generation = code.address & !ADDRESS_MASK;
        for decoded in Decoder::with_ip(64, &code.bytes, code.address & ADDRESS_MASK, DecoderOptions::NONE) {
            let hits = within(&sampled, generation | decoded.ip(), decoded.len());
            let mut text = String::new();
            formatter.format(&decoded, &mut text);
            instructions.push(Instruction {
                address: decoded.ip(),
                text,
                line: hits.first().and_then(|hit| hit.line),
                own: hits.iter().map(|hit| hit.own).sum(),
                total: hits.iter().map(|hit| hit.total).sum(),
            });
        }
    }
    if instructions.is_empty() { sampled } else { instructions }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_address_falls_on_its_call() {
        let sampled = vec![Instruction { address: 0x1005, total: 9, ..Instruction::default() }];
        let code = Code { address: 0x1000, bytes: vec![0x55, 0xe8, 0xfa, 0x00, 0x00, 0x00, 0xc3], ..Code::default() };
        let shown: Vec<_> = disassemble(sampled, vec![code]).into_iter().map(|row| (row.text, row.total)).collect();
        assert_eq!(shown, [("push    rbp".into(), 0), ("call    0x1100".into(), 9), ("ret".into(), 0)]);
    }
}
