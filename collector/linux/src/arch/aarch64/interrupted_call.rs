//! Finds out what aarch64's kernel does not tell a tracer about the call that a stop has interrupted.
//!
//! By the time of the stop, the kernel has forgotten that there was a call, and the result has replaced the first
//! argument. The kernel has also decided already whether to restart the call, so it cannot be asked to do that only if no
//! signal handler runs.

use fathom_core::Tid;
use fathom_unwind::aarch64::{ArgumentCopy, SIGNAL_FRAME_REGISTERS, SP, copy_of_first_argument};

use crate::sys::ptrace;
use crate::{memory, proc};

/// The register set with the number of the thread's current call.
const NT_ARM_SYSTEM_CALL: usize = 0x404;
const NO_CALL: i32 = -1;
/// How much code before an `svc` is searched for where the first argument came from.
const PRELUDE_BYTES: u64 = 48;
/// A signal frame has 4.6 KiB, and twice as much with the longest vectors.
const MAX_SIGNAL_FRAME_BYTES: u64 = 16 << 10;
const PAGE_BYTES: u64 = 4096;

/// The first argument of the last call that the thread has made, which the kernel keeps apart from the registers.
pub fn last_first_argument(tid: Tid, number: i64, result: u64) -> Option<u64> {
    match ptrace::last_call_arguments(tid) {
        Ok([first, ..]) => Some(first),
        Err(_) => first_argument_from_proc(tid, number).filter(|&argument| argument != result),
    }
}

/// For kernels before 5.3. `/proc` shows the argument only while the thread has a call's number, so that is given back for
/// a moment, in which it has no other effect. Recent kernels then overwrite the argument with the result.
fn first_argument_from_proc(tid: Tid, number: i64) -> Option<u64> {
    let set_number = |number: i32| ptrace::set_register_set(tid, NT_ARM_SYSTEM_CALL, &number.to_ne_bytes());
    set_number(number as i32).ok()?;
    let line = proc::read_small(&format!("/proc/{tid}/syscall"), &mut [0; 256]);
    set_number(NO_CALL).ok()?;
    u64::from_str_radix(line?.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()
}

/// Whether the thread's last call was the one at `svc_address`, given that call's first argument. A thread that has just
/// returned there from a signal handler looks the same, but its last call was `rt_sigreturn`.
///
/// `registers` are `x0` to `x30`, the stack pointer and the program counter.
pub fn was_last_call(tid: Tid, svc_address: u64, first_argument: u64, registers: &[u64]) -> bool {
    let prelude = memory::bytes(tid, svc_address.wrapping_sub(PRELUDE_BYTES), PRELUDE_BYTES as usize);
    let copy = match copy_of_first_argument(&prelude).filter(|_| prelude.len() as u64 == PRELUDE_BYTES) {
        Some(ArgumentCopy::Register(register)) => Some(registers[usize::from(register)]),
        Some(ArgumentCopy::Memory { base, offset }) => {
            let address = registers[usize::from(base)].wrapping_add_signed(offset);
            memory::words(tid, address, 1).map(|words| words[0])
        }
        None => None,
    };
    match copy {
        Some(copy) => copy as u32 == first_argument as u32,
        None => !has_left_signal_frame(tid, registers),
    }
}

/// Whether a signal frame with exactly these registers lies below the stack pointer.
fn has_left_signal_frame(tid: Tid, registers: &[u64]) -> bool {
    let sp = registers[usize::from(SP)];
    let end = sp.saturating_sub(SIGNAL_FRAME_REGISTERS) & !7;
    // The stack may end before the largest frame would.
    let starts = (sp.saturating_sub(MAX_SIGNAL_FRAME_BYTES) & !7..end).step_by(PAGE_BYTES as usize / 4);
    let below = starts.into_iter().find_map(|start| memory::words(tid, start, (end - start) as usize / 8));
    below.is_some_and(|words| words.windows(registers.len()).any(|saved| saved == registers))
}

/// Whether a signal handler is about to run in the thread. `signal` is the one that it has stopped for, or 0.
pub fn has_handler_due(tid: Tid, signal: i32) -> bool {
    let Some(status) = proc::status(tid) else { return true };
    let stopped_for = if signal > 0 { 1 << (signal - 1) } else { 0 };
    ((status.sigpnd | status.shdpnd) & !status.sigblk | stopped_for) & status.sigcgt != 0
}
