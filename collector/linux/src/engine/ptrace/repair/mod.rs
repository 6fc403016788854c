//! Undoes what a stop did to a system call.
//!
//! To the kernel a request to stop is like a signal, and a running thread may be in a call, or enter one, before it
//! takes effect. Most calls then restart by themselves. This module repairs the others, so that the program sees the
//! result that it would have had without the stop.

mod descriptor;
mod exec;
mod remainder;

use std::sync::LazyLock;

use fathom_core::Tid;

pub use descriptor::Descriptor;
use remainder::{Remainder, Tracee, remainder_of};

use crate::arch::{Continuation, ReturningCall, StoppedRegisters, trampoline};
use crate::sys::ptrace;
use crate::{mapped_files, memory, proc};

/// The kernel's "resume through `restart_syscall`", which user code never sees.
const ERESTART_RESTARTBLOCK: i64 = 516;
const EINTR: i64 = libc::EINTR as i64;

/// The call was cut short, and stays so.
#[derive(Debug)]
pub struct Unrepaired;

/// Where the trampoline goes in a 64-bit process: that is the code with which a thread finishes a call that was cut
/// short. None if the process has no vDSO.
pub fn trampoline_address(tid: Tid) -> Option<u64> {
    // Every process gets the same vDSO.
    static VDSO_BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
        let own_mappings = proc::code_mappings(proc::own_pid().main_thread())?;
        own_mappings.iter().find(|mapping| mapped_files::is_vdso(mapping)).map(|vdso| vdso.end - vdso.start)
    });
    let start = proc::auxiliary_value(tid, libc::AT_SYSINFO_EHDR)?;
    let is_mapped = memory::bytes(tid, start, 4) == b"\x7fELF";
    is_mapped.then_some(start + (*VDSO_BYTES)? - trampoline::CODE_FROM_VDSO_END)
}

struct StoppedThread(Tid);

impl Tracee for StoppedThread {
    fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        memory::words(self.0, address, count)
    }

    fn descriptor(&self, fd: u64) -> Descriptor {
        Descriptor::of(self.0, fd as u32)
    }
}

/// Repairs the call that the stopped thread is returning from, if it needs that. `signal` is the one that it has
/// stopped for, or 0. `trampoline` is its process's.
pub fn repair(tid: Tid, registers: StoppedRegisters, signal: i32, trampoline: u64) -> Result<(), Unrepaired> {
    let Some(ReturningCall { call, result }) = registers.returning_call() else { return Ok(()) };
    // A new program starts with every register cleared, so this comes before the check of how the call was made.
    if matches!(call.number, libc::SYS_execve | libc::SYS_execveat) && result == 0 {
        let Some(second_exec) = exec::exec_to_regain_rights(tid, registers.general().sp())? else { return Ok(()) };
        return continue_with(tid, registers, trampoline_address(tid).ok_or(Unrepaired)?, &second_exec);
    }
    let needs_restart = match -result {
        // `close` has released its descriptor even when it fails, so it must not run twice.
        EINTR => call.number != libc::SYS_close,
        // A seccomp filter may kill for `restart_syscall`, which the program itself has never needed.
        ERESTART_RESTARTBLOCK => proc::status_number(tid, "Seccomp").is_some_and(|mode| mode != 0),
        _ => false,
    };
    if needs_restart {
        return if registers.was_ended_by_signal(signal) { Ok(()) } else { restart(registers) };
    }
    if result <= 0 || !registers.is_native_call() {
        return Ok(());
    }
    finish_short_transfer(tid, registers, signal, trampoline)
}

/// Has the thread finish a call that has returned a positive count, if the stop has cut it short.
fn finish_short_transfer(tid: Tid, at_stop: StoppedRegisters, signal: i32, trampoline: u64) -> Result<(), Unrepaired> {
    let mut registers = at_stop;
    // A long transfer can be cut again and again. Each time, work from the program's own call.
    if registers.general().pc() == trampoline + trampoline::AFTER_CALL {
        let frame = memory::words(tid, registers.general().sp(), trampoline::SAVED_WORDS);
        registers.leave_trampoline(frame.and_then(|words| words.try_into().ok()).ok_or(Unrepaired)?);
    }
    let Some(ReturningCall { call, result: done }) = registers.returning_call() else { return Ok(()) };
    let scratch = trampoline::scratch_address(registers.general().sp());
    match remainder_of(call, done as u64, scratch, &StoppedThread(tid)) {
        Remainder::Nothing => Ok(()),
        _ if at_stop.was_ended_by_signal(signal) => Ok(()),
        Remainder::WholeCall => restart(registers),
        Remainder::Calls(continuation) => continue_with(tid, registers, trampoline, &continuation),
        Remainder::Unknown => Err(Unrepaired),
    }
}

fn restart(mut registers: StoppedRegisters) -> Result<(), Unrepaired> {
    if !registers.restart_call() {
        return Err(Unrepaired);
    }
    registers.write().map_err(|_| Unrepaired)
}

/// Sends the thread to the trampoline, to make the calls of `continuation`. The registers change last and all at once,
/// so the thread is sound even if Fathom is killed in the middle.
fn continue_with(
    tid: Tid,
    mut registers: StoppedRegisters,
    trampoline: u64,
    continuation: &Continuation,
) -> Result<(), Unrepaired> {
    let frame = registers.enter_trampoline(trampoline, continuation).ok_or(Unrepaired)?;
    let code = trampoline::code();
    if memory::words(tid, trampoline, code.len()).as_ref() != Some(&code) {
        ptrace::write_words(tid, trampoline, &code).map_err(|_| Unrepaired)?;
    }
    ptrace::write_words(tid, registers.general().sp(), &frame).map_err(|_| Unrepaired)?;
    registers.write().map_err(|_| Unrepaired)
}
