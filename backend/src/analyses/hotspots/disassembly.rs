//! Disassembles the code around sampled addresses, and gives each instruction its weight, its line and its target.

use fathom_schemas::api::Instruction;
use fathom_schemas::manifest::Manifest;
use fathom_schemas::stored::{Code, Outline};

use crate::analyses::instructions::{Flow, Processor};

/// The most functions that are disassembled for one view. An inlined function can be in many others.
const MAX_FUNCTIONS: usize = 3;
/// The bits that hold the real address. A JIT compiler reuses addresses, so those above hold a generation number.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// The function on show.
pub struct Shown<'a> {
    /// As its stored frames have it.
    pub name: &'a str,
    pub file: Option<&'a str>,
}

impl Shown<'_> {
    /// Its line at an offset of outlined code, and the innermost function that is inlined into it there.
    fn place_in(&self, outline: &Outline, offset: u64) -> (Option<u32>, Option<String>) {
        let mut frames = outline.frames_at(offset).enumerate();
        let Some((depth, (function, line))) = frames.find(|(_, (function, _))| function.name == self.name) else {
            return (None, None);
        };
        let inlined = outline.frames_at(offset).next().filter(|_| depth > 0);
        (line.filter(|_| function.file.as_deref() == self.file), inlined.map(|(inner, _)| inner.name.clone()))
    }
}

fn within(sampled: &[Instruction], start: u64, length: usize) -> &[Instruction] {
    let from_start = &sampled[sampled.partition_point(|hit| hit.address < start)..];
    &from_start[..from_start.partition_point(|hit| hit.address - start < length as u64)]
}

/// The instructions of those `functions` that have samples. `sampled` is sorted by address. The error says why they
/// cannot be decoded.
pub fn disassemble(
    shown: &Shown,
    sampled: &[Instruction],
    mut functions: Vec<Code>,
    manifest: &Manifest,
) -> Result<Vec<Instruction>, String> {
    let weight = |code: &Code| within(sampled, code.address, code.bytes.len()).iter().map(|hit| hit.total).sum::<i64>();
    functions.retain(|code| weight(code) > 0);
    functions.sort_by_cached_key(|code| -weight(code));

    let mut instructions = Vec::new();
    for code in functions.iter().take(MAX_FUNCTIONS) {
        let start = code.address & ADDRESS_MASK;
        let decoded = Processor::of(code, manifest)?.decode(start, &code.bytes);
        let outline = Outline::of(code);
        let first_index = instructions.len();
        for instruction in &decoded {
            let offset = instruction.address - start;
            let hits = within(sampled, code.address.wrapping_add(offset), instruction.length);
            let (line, inlined) = shown.place_in(&outline, offset);
            let (callee, jump) = match instruction.flow {
                Flow::Call(target) => (outline.callee_at(target), None),
                Flow::Jump(target) => (outline.callee_at(target), Some(target)),
                Flow::Next | Flow::Unknown => (None, None),
            };
            let jumps_to = jump.and_then(|target| decoded.binary_search_by_key(&target, |to| to.address).ok());
            instructions.push(Instruction {
                address: instruction.address,
                text: instruction.text.clone(),
                line: hits.first().and_then(|hit| hit.line).or(line),
                inlined,
                callee: callee.filter(|_| jumps_to.is_none()).map(str::to_owned),
                jumps_to: jumps_to.map(|index| first_index + index),
                own: hits.iter().map(|hit| hit.own).sum(),
                total: hits.iter().map(|hit| hit.total).sum(),
            });
        }
    }
    Ok(instructions)
}

#[cfg(test)]
mod tests {
    use fathom_schemas::stored::{LineSpan, OutlinedFunction};

    use super::*;

    /// `walk` calls `visit` on line 5, and on line 6 has a loop that was inlined from `spin`.
    fn shown(processor: &str, bytes: Vec<u8>, call: u32, after_call: u32) -> Result<Vec<Instruction>, String> {
        let function = |name: &str| OutlinedFunction { name: name.to_owned(), file: Some(format!("{name}.c")) };
        let outline = Outline {
            functions: vec![function("walk"), function("spin")],
            spans: vec![
                LineSpan(0, vec![(0, Some(4))]),
                LineSpan(call, vec![(0, Some(5))]),
                LineSpan(after_call, vec![(1, Some(70)), (0, Some(6))]),
            ],
            callees: vec![(0x1100, "visit".to_owned())],
        };
        let processor = Some(processor.to_owned());
        let code = Code { address: 0x1000, bytes, processor, outline: outline.stored(), ..Code::default() };
        let sampled = [Instruction { address: 0x1000 + u64::from(after_call) - 1, total: 9, ..Instruction::default() }];
        disassemble(&Shown { name: "walk", file: Some("walk.c") }, &sampled, vec![code], &Manifest::default())
    }

    #[test]
    fn a_callers_address_falls_on_its_call_and_the_rest_have_lines_and_targets() {
        let on_x86 = shown("x86_64", vec![0x55, 0xe8, 0xfa, 0, 0, 0, 0x75, 0xf9], 1, 6).unwrap();
        let words = [0xd503_201f_u32, 0x9400_003f, 0x54ff_ffe1].map(u32::to_le_bytes);
        let on_arm = shown("aarch64", words.concat(), 4, 8).unwrap();
        assert_eq!([&on_x86[1].text, &on_arm[1].text], ["call    0x1100", "bl      0x1100"]);
        for rows in [on_x86, on_arm] {
            let rows = rows
                .iter()
                .map(|row| (row.total, row.line, row.callee.as_deref(), row.inlined.as_deref(), row.jumps_to));
            let expected = [
                (0, Some(4), None, None, None),
                (9, Some(5), Some("visit"), None, None),
                (0, Some(6), None, Some("spin"), Some(1)),
            ];
            assert_eq!(Vec::from_iter(rows), expected);
        }
    }

    #[test]
    fn another_processors_code_is_not_taken_for_ours() {
        assert!(shown("riscv64", vec![0; 12], 4, 8).unwrap_err().contains("for riscv64"));
    }
}
