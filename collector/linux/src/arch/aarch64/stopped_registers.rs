//! The registers of a thread that ptrace has stopped, and the changes to them that repair a system call.
//!
//! The trampoline is Fathom's code in the target, with which a thread finishes a call that a stop has cut short.

use std::io;

use fathom_core::Tid;
use fathom_unwind::aarch64::{self, INSTRUCTION_BYTES, Instruction, is_scratch_register_free};
use fathom_unwind::{Processor, Registers};

use super::syscall_site::NUMBER;
use super::{interrupted_call, trampoline};
use crate::arch::{Continuation, ReturningCall, SystemCall};
use crate::sys::ptrace;

const X0: usize = 0;
const SCRATCH: usize = aarch64::IP1 as usize;
const SP: usize = aarch64::SP as usize;
const PC: usize = aarch64::PC as usize;
/// `user_pt_regs` has the general registers in the order of their DWARF numbers, and then the flags.
const WORDS: usize = aarch64::REGISTER_COUNT + 1;
const NT_PRSTATUS: usize = 1;
/// The register set of the guarded control stack. Its first word says whether that is on.
const NT_ARM_GCS: usize = 0x410;

/// The kernel's own results for "restart the call" and "resume through `restart_syscall`".
const ERESTARTSYS: i64 = 512;
const ERESTART_RESTARTBLOCK: i64 = 516;
/// The processor drops the top byte of the address that the kernel returns to.
const PC_TAG: u64 = 1 << 56;

/// Where the thread is, relative to a system call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outside,
    /// At an `svc`, to which the kernel has most likely sent it back for a restart.
    BeforeCall,
    AfterCall,
    /// Before the first instruction of a new program.
    AfterExec,
}

#[derive(Clone, Copy)]
pub struct StoppedRegisters {
    tid: Tid,
    words: [u64; WORDS],
    is_64_bit: bool,
    place: Place,
    /// Known only after a call that may have been cut short.
    first_argument: Option<u64>,
    /// Whether the thread is being sent back into a call.
    repeats_call: bool,
}

fn instruction_at(tid: Tid, address: u64) -> Option<u32> {
    // An aligned word does not reach into the next page.
    let word = ptrace::read_word(tid, address & !7).ok()?;
    Some((word >> (8 * (address & 4))) as u32)
}

fn is_svc_at(tid: Tid, address: u64) -> bool {
    instruction_at(tid, address).and_then(|word| Instruction::decode(&word.to_le_bytes()))
        == Some(Instruction::SystemCall)
}

/// The trampoline comes back through the scratch register. Without a PLT stub on the way, that still has the same
/// address at the next call from that place. So the total in the trampoline's dead frame must be the result too.
fn has_just_left_trampoline(tid: Tid, words: &[u64; WORDS]) -> bool {
    let total_address = words[SP].wrapping_sub(trampoline::FRAME_BYTES);
    words[SCRATCH] == words[PC] && ptrace::read_word(tid, total_address).ok() == Some(words[X0])
}

impl StoppedRegisters {
    pub fn read(tid: Tid) -> io::Result<StoppedRegisters> {
        let mut bytes = [0; 8 * WORDS];
        let is_64_bit = ptrace::register_set(tid, NT_PRSTATUS, &mut bytes)? == bytes.len();
        let mut words: [u64; WORDS] = std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]));
        // An earlier stop has tagged it, if the thread has not run since.
        let was_tagged = words[PC] & PC_TAG != 0;
        words[PC] &= !PC_TAG;
        let pc = words[PC];
        let place = if !is_64_bit || was_tagged {
            Place::Outside
        } else if words[..SP].iter().all(|&word| word == 0) {
            Place::AfterExec
        } else if is_svc_at(tid, pc) {
            Place::BeforeCall
        } else if is_svc_at(tid, pc.wrapping_sub(INSTRUCTION_BYTES)) && !has_just_left_trampoline(tid, &words) {
            Place::AfterCall
        } else {
            Place::Outside
        };
        let mut registers =
            StoppedRegisters { tid, words, is_64_bit, place, first_argument: None, repeats_call: false };
        let result = words[X0] as i64;
        if place == Place::AfterCall && (result > 0 || result == -i64::from(libc::EINTR)) {
            registers.first_argument = interrupted_call::last_first_argument(tid, registers.number(), words[X0]);
        }
        Ok(registers)
    }

    pub fn write(&self) -> io::Result<()> {
        if self.repeats_call {
            // A call such as `epoll_pwait` has left its own mask in force. A signal that only that lets through must
            // wait for the call's next run, or its handler would not end the wait.
            ptrace::restore_signal_mask(self.tid)?;
        }
        ptrace::set_register_set(self.tid, NT_PRSTATUS, self.words.map(u64::to_ne_bytes).as_flattened())
    }

    pub fn general(&self) -> Registers {
        let mut registers = Registers::new(Processor::Aarch64);
        for (number, value) in (0..).zip(self.words) {
            registers.set(number, Some(value));
        }
        registers
    }

    pub fn is_64_bit(&self) -> bool {
        self.is_64_bit
    }

    fn number(&self) -> i64 {
        i64::from(self.words[usize::from(NUMBER)] as i32)
    }

    fn arguments(&self) -> [u64; 5] {
        let [x0, x1, x2, x3, x4, ..] = self.words;
        [self.first_argument.unwrap_or(x0), x1, x2, x3, x4]
    }

    fn set_arguments(&mut self, arguments: [u64; 5]) {
        self.words[..arguments.len()].copy_from_slice(&arguments);
    }

    /// The call that the thread is returning from. None if it was stopped outside a system call.
    pub fn returning_call(&self) -> Option<ReturningCall> {
        let number = self.number();
        let (number, result) = match (self.place, number) {
            (Place::Outside, _) => return None,
            (Place::AfterExec, _) => (libc::SYS_execve, 0),
            (Place::AfterCall, _) => (number, self.words[X0] as i64),
            (Place::BeforeCall, libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_futex) => {
                (number, -ERESTART_RESTARTBLOCK)
            }
            (Place::BeforeCall, _) => (number, -ERESTARTSYS),
        };
        Some(ReturningCall { call: SystemCall { number, arguments: self.arguments() }, result })
    }

    /// A 64-bit program has only one way to make a call.
    pub fn is_native_call(&self) -> bool {
        self.is_64_bit
    }

    /// Whether a signal of the program's own has ended the call, which must then stay ended. `signal` is the one that
    /// the thread has stopped for, or 0.
    pub fn was_ended_by_signal(&self, signal: i32) -> bool {
        let registers = &self.words[..aarch64::REGISTER_COUNT];
        let svc_address = self.words[PC].wrapping_sub(INSTRUCTION_BYTES);
        let was_not_last = |argument| !interrupted_call::was_last_call(self.tid, svc_address, argument, registers);
        interrupted_call::has_handler_due(self.tid, signal) || self.first_argument.is_some_and(was_not_last)
    }

    /// Has the thread make the call again. Returns whether that is possible.
    pub fn restart_call(&mut self) -> bool {
        if self.place == Place::BeforeCall {
            // The kernel changes to `restart_syscall` only if the program counter is as it has left it.
            self.words[PC] |= PC_TAG;
            return true;
        }
        let Some(first_argument) = self.first_argument else { return false };
        self.words[X0] = first_argument;
        self.words[PC] -= INSTRUCTION_BYTES;
        self.repeats_call = true;
        true
    }

    /// Sends the thread to the trampoline at `address`. Returns the words that must lie at its new stack pointer, or
    /// None if the trampoline could not come back.
    pub fn enter_trampoline(&mut self, address: u64, continuation: &Continuation) -> Option<Vec<u64>> {
        let return_address = self.words[PC];
        // A call keeps every register but `x0`, and the jump back needs one.
        let can_return = self.place == Place::AfterExec
            || (self.first_argument.is_some()
                && is_scratch_register_free(return_address, |address| instruction_at(self.tid, address)));
        if !can_return || self.has_guarded_control_stack() {
            return None;
        }
        let frame = trampoline::frame(continuation, self.arguments(), return_address);
        self.set_arguments(continuation.first.arguments);
        self.words[usize::from(NUMBER)] = continuation.first.number as u64;
        self.words[SP] -= trampoline::FRAME_BYTES;
        self.words[PC] = address;
        self.repeats_call = true;
        Some(frame)
    }

    /// With one, the processor refuses a return that no call has preceded.
    fn has_guarded_control_stack(&self) -> bool {
        let mut features = [0; 8];
        ptrace::register_set(self.tid, NT_ARM_GCS, &mut features).is_ok() && features[0] & 1 == 1
    }

    /// Undoes `enter_trampoline` after its call has returned a count: the thread then returns from the program's own
    /// call, with the total so far.
    pub fn leave_trampoline(&mut self, frame: [u64; trampoline::SAVED_WORDS]) {
        let [result_so_far, .., x0, x1, x2, x3, x4, _, return_address] = frame;
        let total = self.words[X0].wrapping_add(result_so_far);
        self.set_arguments([total, x1, x2, x3, x4]);
        self.first_argument = Some(x0);
        self.words[PC] = return_address;
        self.words[SP] += trampoline::FRAME_BYTES;
    }
}
