//! The few instructions with which a target finishes a system call that one of our stops cut short.
//!
//! They make the call for the rest, add the results up, restore the registers and jump back. No tracer takes part,
//! so the target is right however long the call blocks, and whether or not Fathom lives that long. They leave the
//! flags alone, and lose only `x17`.

use std::ops::RangeInclusive;

use crate::arch::Continuation;

/// The code lies this far before the end of the target's vDSO, in padding or section headers that no loader reads.
pub const CODE_FROM_VDSO_END: u64 = 128;
/// The offset in the code of a thread's program counter while the trampoline's call runs.
pub const AFTER_CALL: u64 = 8;
/// The offsets in the code at which a sample is given the program's own stack: all before the stack pointer rises.
pub const WITH_WHOLE_FRAME: RangeInclusive<u64> = 0..=76;

#[rustfmt::skip]
const CODE: [u32; 22] = [
    0xf940_0be0, // call:   ldr x0, [sp, first_argument]
    0xd400_0001, //         svc #0
    0x9108_0011, //         add x17, x0, ERESTARTSYS, which recvmmsg leaves behind
    0xb4ff_ffb1, //         cbz x17, call
    0xb7f8_0160, //         tbnz x0, #63, finish
    0xf940_03f1, //         ldr x17, [sp, done]
    0x8b00_0231, //         add x17, x17, x0
    0xf900_03f1, //         str x17, [sp, done]
    0xf940_07f1, //         ldr x17, [sp, whole_first_result]
    0xcb00_0231, //         sub x17, x17, x0
    0xb500_00b1, //         cbnz x17, finish
    0x9280_0011, //         mov x17, #-1
    0xf900_07f1, //         str x17, [sp, whole_first_result]
    0xa941_8be1, //         ldp x1, x2, [sp, second_x1]
    0x17ff_fff2, //         b call
    0xf940_03e0, // finish: ldr x0, [sp, done]
    0xa943_0be1, //         ldp x1, x2, [sp, #48]
    0xa944_13e3, //         ldp x3, x4, [sp, #64]
    0xf940_2ff1, //         ldr x17, [sp, return_address]
    0x9105_83ff, //         add sp, sp, FRAME_BYTES
    0xd65f_0220, //         ret x17, which unlike `br` needs no landing pad
    0xd420_0000, //         brk #0
];

/// The words in the trampoline's frame: `done`, `whole_first_result`, `first_argument`, `second_x1` and `second_x2`,
/// then the program's five arguments, a word of padding, and its return address.
pub const SAVED_WORDS: usize = 12;
pub const RETURN_ADDRESS_OFFSET: u64 = 8 * (SAVED_WORDS as u64 - 1);
const SCRATCH_BYTES: u64 = 128;
/// The ABI has no red zone, but Go keeps its frame record under the stack pointer.
const RED_ZONE_BYTES: u64 = 128;
/// How far the trampoline's stack pointer is under the program's.
pub const FRAME_BYTES: u64 = 8 * SAVED_WORDS as u64 + SCRATCH_BYTES + RED_ZONE_BYTES;

const _: () =
    assert!((CODE[19] >> 10 & 0xfff) as u64 == FRAME_BYTES && size_of_val(&CODE) as u64 <= CODE_FROM_VDSO_END);

pub fn code() -> Vec<u64> {
    CODE.as_chunks().0.iter().map(|&[first, second]| u64::from(second) << 32 | u64::from(first)).collect()
}

/// Where `Continuation::scratch` will lie, given the program's stack pointer.
pub fn scratch_address(stack_pointer: u64) -> u64 {
    stack_pointer.wrapping_sub(RED_ZONE_BYTES + SCRATCH_BYTES)
}

/// The words at the trampoline's stack pointer. The other two arguments are the program's.
pub fn frame(continuation: &Continuation, arguments: [u64; 5], return_address: u64) -> Vec<u64> {
    let [whole_first_result, second_x1, second_x2] = match &continuation.second {
        Some(second) => [second.whole_first_result, second.second_argument, second.third_argument],
        // No call returns this as a count, so no second call follows.
        None => [u64::MAX, 0, 0],
    };
    let first_argument = continuation.first.arguments[0];
    let mut frame = vec![continuation.result_so_far, whole_first_result, first_argument, second_x1, second_x2];
    frame.extend(arguments);
    frame.extend([0, return_address]);
    frame.extend(&continuation.scratch);
    frame
}
