//! Decodes the machine code that a run has kept, whichever processor this machine has.
//!
//! `x86_64` and `aarch64` mirror each other, and give the same `Instruction`s.

mod aarch64;
mod x86_64;

use fathom_schemas::manifest::Manifest;
use fathom_schemas::stored::Code;

/// The column at which an instruction's operands begin.
const OPERANDS_COLUMN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    /// 32-bit programs, which x86-64 also runs.
    I386,
    Aarch64,
}

impl Processor {
    /// The processor of a function's binary, or else of the machine that was recorded. The error says why its code
    /// cannot be decoded.
    pub fn of(code: &Code, manifest: &Manifest) -> Result<Processor, String> {
        match code.processor.as_deref().unwrap_or(&manifest.machine.architecture) {
            "x86_64" => Ok(Processor::X86_64),
            "i386" | "i686" => Ok(Processor::I386),
            "aarch64" | "arm64" => Ok(Processor::Aarch64),
            "" => Err("The run does not say which processor its code is for, so that is not decoded.".to_owned()),
            other => Err(format!("The code is for {other}. Fathom decodes only x86 and aarch64 code.")),
        }
    }

    pub fn is_arm(self) -> bool {
        self == Processor::Aarch64
    }

    /// The instructions of `bytes`, which begin at `address`. Every byte is in one.
    pub fn decode(self, address: u64, bytes: &[u8]) -> Vec<Instruction> {
        match self {
            Processor::X86_64 => x86_64::decode(64, address, bytes),
            Processor::I386 => x86_64::decode(32, address, bytes),
            Processor::Aarch64 => aarch64::decode(address, bytes),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub address: u64,
    pub length: usize,
    pub text: String,
    pub flow: Flow,
    /// None if it says nothing about vectorization.
    pub operation: Option<Operation>,
    /// Whether it is of AVX or SVE, which a compiler uses only when it is told of the processor.
    pub is_extension: bool,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length as u64)
    }
}

/// Where execution can go from an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Only to the next. An indirect call counts as this.
    Next,
    Call(u64),
    /// With or without a condition.
    Jump(u64),
    /// A return, or an indirect jump.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Arithmetic(InstructionKind),
    /// A load or store of a whole vector.
    Move(InstructionKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionKind {
    /// Floating-point arithmetic on one value at a time.
    Scalar,
    /// Half of a NEON register.
    Packed64,
    Packed128,
    Packed256,
    Packed512,
    /// SVE. The same code runs at any width from 128 bits up, as the processor has it.
    Scalable,
    Other,
}

impl InstructionKind {
    pub const COUNT: usize = InstructionKind::Other as usize + 1;
    /// Each with its width in bits.
    pub const PACKED: [(InstructionKind, Option<i64>); 5] = [
        (InstructionKind::Packed64, Some(64)),
        (InstructionKind::Packed128, Some(128)),
        (InstructionKind::Packed256, Some(256)),
        (InstructionKind::Packed512, Some(512)),
        (InstructionKind::Scalable, None),
    ];
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_at_any_address_are_covered_once(
            processor in select(&[Processor::X86_64, Processor::I386, Processor::Aarch64][..]),
            address in prop_oneof![any::<u64>(), u64::MAX - 64..],
            bytes in any::<Vec<u8>>(),
        ) {
            let mut next = address;
            for instruction in processor.decode(address, &bytes) {
                prop_assert!(instruction.address == next && instruction.length > 0 && !instruction.text.is_empty());
                next = instruction.end();
            }
            prop_assert_eq!(next, address.wrapping_add(bytes.len() as u64));
        }
    }

    #[test]
    fn the_binarys_processor_counts_before_the_machines() {
        let mut manifest = Manifest::default();
        manifest.machine.architecture = "aarch64".to_owned();
        let of = |name: Option<&str>| {
            Processor::of(&Code { processor: name.map(str::to_owned), ..Code::default() }, &manifest)
        };
        assert_eq!([of(None), of(Some("x86_64"))], [Ok(Processor::Aarch64), Ok(Processor::X86_64)]);
        assert!(of(Some("riscv64")).unwrap_err().contains("for riscv64"));
    }
}
