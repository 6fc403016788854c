//! The few instructions with which a target finishes a system call that one of our stops cut short.
//!
//! They make the call for the rest, add the results up, restore the registers and jump back. No tracer takes part,
//! so the target is right however long the call blocks, and whether or not Fathom lives that long.

use std::ops::RangeInclusive;

use crate::arch::Continuation;

/// The code lies this far before the end of the target's vDSO, in padding or section headers that no loader reads.
pub const CODE_FROM_VDSO_END: u64 = 128;
/// The offset in the code of a thread's program counter while the trampoline's call runs.
pub const AFTER_CALL: u64 = 2;
/// The offsets in the code at which a sample is given the program's own stack.
pub const WITH_WHOLE_FRAME: RangeInclusive<u64> = AFTER_CALL..=AFTER_CALL;

#[rustfmt::skip]
const CODE: &[&[u8]] = &[
    &[0x0f, 0x05],                                      // call:   syscall
    &[0x48, 0x3d, 0x00, 0xfe, 0xff, 0xff],              //         cmp rax, -ERESTARTSYS, which recvmmsg leaves behind
    &[0x74, 0x23],                                      //         je again
    &[0x48, 0x85, 0xc0],                                //         test rax, rax
    &[0x78, 0x25],                                      //         js finish
    &[0x48, 0x01, 0x04, 0x24],                          //         add [rsp + done], rax
    &[0x48, 0x3b, 0x44, 0x24, 0x08],                    //         cmp rax, [rsp + whole_first_result]
    &[0x75, 0x1a],                                      //         jne finish
    &[0x48, 0xc7, 0x44, 0x24, 0x08, 255, 255, 255, 255],//         mov qword [rsp + whole_first_result], -1
    &[0x48, 0x8b, 0x74, 0x24, 0x18],                    //         mov rsi, [rsp + second_rsi]
    &[0x48, 0x8b, 0x54, 0x24, 0x20],                    //         mov rdx, [rsp + second_rdx]
    &[0x48, 0x8b, 0x44, 0x24, 0x10],                    // again:  mov rax, [rsp + number]
    &[0xeb, 0xcc],                                      //         jmp call
    &[0x58],                                            // finish: pop rax
    &[0x48, 0x83, 0xc4, 0x20],                          //         add rsp, 32
    &[0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58],        //         pop rdi, rsi, rdx, r10, r8
    &[0x4c, 0x8b, 0x1c, 0x24],                          //         mov r11, [rsp]; a system call leaves the flags in r11
    &[0x9d],                                            //         popf
    &[0x59],                                            //         pop rcx; and its return address in rcx
    &[0x48, 0x8d, 0xa4, 0x24, 0x00, 0x01, 0x00, 0x00],  //         lea rsp, [rsp + scratch + red zone]
    &[0x3e, 0xff, 0xe1],                                //         notrack jmp rcx
];

/// The words in the trampoline's frame: `done`, `whole_first_result`, `number`, `second_rsi` and `second_rdx`, then
/// five of the program's registers, its flags and its return address.
pub const SAVED_WORDS: usize = 12;
pub const RETURN_ADDRESS_OFFSET: u64 = 8 * (SAVED_WORDS as u64 - 1);
const SCRATCH_BYTES: u64 = 128;
/// The program may keep data this far under its stack pointer.
const RED_ZONE_BYTES: u64 = 128;
/// How far the trampoline's stack pointer is under the program's.
pub const FRAME_BYTES: u64 = 8 * SAVED_WORDS as u64 + SCRATCH_BYTES + RED_ZONE_BYTES;

/// The code as words, padded with breakpoints.
pub fn code() -> Vec<u64> {
    let mut bytes = CODE.concat();
    bytes.resize(bytes.len().next_multiple_of(8), 0xcc);
    let (words, _) = bytes.as_chunks();
    words.iter().map(|word| u64::from_ne_bytes(*word)).collect()
}

/// Where `Continuation::scratch` will lie, given the program's stack pointer.
pub fn scratch_address(stack_pointer: u64) -> u64 {
    stack_pointer.wrapping_sub(RED_ZONE_BYTES + SCRATCH_BYTES)
}

/// What the trampoline restores before it jumps back.
pub struct ProgramState {
    /// rdi, rsi, rdx, r10 and r8.
    pub arguments: [u64; 5],
    pub flags: u64,
    pub return_address: u64,
}

/// The words at the trampoline's stack pointer.
pub fn frame(continuation: &Continuation, program: ProgramState) -> Vec<u64> {
    let number = continuation.first.number as u64;
    let mut frame = match &continuation.second {
        Some(second) => {
            vec![
                continuation.result_so_far,
                second.whole_first_result,
                number,
                second.second_argument,
                second.third_argument,
            ]
        }
        // No call returns this as a count, so no second call follows.
        None => vec![continuation.result_so_far, u64::MAX, number, 0, 0],
    };
    frame.extend(program.arguments);
    frame.push(program.flags);
    frame.push(program.return_address);
    frame.extend(&continuation.scratch);
    frame
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, Instruction, Mnemonic};

    use super::*;

    #[test]
    fn the_jumps_land_on_their_labels_and_the_frame_is_given_back_whole() {
        let bytes = CODE.concat();
        let instructions: Vec<Instruction> = Decoder::new(64, &bytes, 0).into_iter().collect();
        let at = |address: u64| instructions.iter().find(|found| found.ip() == address).map(Instruction::mnemonic);
        let jumps = instructions.iter().filter(|found| found.is_jcc_short() || found.is_jmp_short());
        let targets: Vec<_> = jumps.map(|jump| at(jump.near_branch_target()).unwrap()).collect();
        assert_eq!(targets, [Mnemonic::Mov, Mnemonic::Pop, Mnemonic::Pop, Mnemonic::Syscall]);

        let lea = instructions.iter().find(|found| found.mnemonic() == Mnemonic::Lea).unwrap();
        assert_eq!(8 * SAVED_WORDS as u64 + lea.memory_displacement64(), FRAME_BYTES);
        assert!(8 * code().len() as u64 <= CODE_FROM_VDSO_END);
    }
}
