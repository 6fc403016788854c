//! Undoes what a stop did to a system call.
//!
//! To the kernel a request to stop is like a signal, and a running thread may be in a call, or enter one, before it
//! takes effect. Most calls then restart by themselves. This module mends the others, so that the program sees the
//! result that it would have had without us.

mod descriptor;
mod exec;
mod remainder;

use std::sync::LazyLock;

pub use descriptor::Descriptor;
use remainder::{Remainder, Target};

use crate::arch::{Continuation, StoppedRegisters, trampoline};
use crate::procfs;
use crate::sys::{memory, ptrace};

/// The kernel's "resume through `restart_syscall`", which user code never sees.
const ERESTART_RESTARTBLOCK: i64 = 516;
const EINTR: i64 = libc::EINTR as i64;

/// The call was cut short, and stays so.
#[derive(Debug)]
pub struct Unrepaired;

/// Where the trampoline goes in a 64-bit process. None if that has no vDSO.
pub fn trampoline_address(tid: u32) -> Option<u64> {
    // Every process gets the same vDSO.
    static VDSO_BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
        let own = procfs::code_mappings(std::process::id())?;
        own.iter().find(|found| found.path.as_os_str() == "[vdso]").map(|vdso| vdso.end - vdso.start)
    });
    let start = procfs::auxiliary_value(tid, libc::AT_SYSINFO_EHDR)?;
    let is_there = memory::bytes(tid, start, 4) == b"\x7fELF";
    is_there.then_some(start + (*VDSO_BYTES)? - trampoline::CODE_FROM_VDSO_END)
}

struct Stopped(u32);

impl Target for Stopped {
    fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        memory::words(self.0, address, count)
    }

    fn descriptor(&self, fd: u64) -> Descriptor {
        Descriptor::of(self.0, fd as u32)
    }
}

/// Mends the call that the stopped thread is returning from, if it needs that. `trampoline` is its process's.
pub fn repair(tid: u32, mut registers: StoppedRegisters, trampoline: u64) -> Result<(), Unrepaired> {
    let Some((call, result)) = registers.returning_call() else { return Ok(()) };
    // A new program starts with every register cleared, so this comes before the check of how the call was made.
    if matches!(call.number, libc::SYS_execve | libc::SYS_execveat) && result == 0 {
        let Some(again) = exec::to_regain_rights(tid, registers.general().sp())? else { return Ok(()) };
        return continue_with(tid, registers, trampoline_address(tid).ok_or(Unrepaired)?, &again);
    }
    let is_restarted = match -result {
        // `close` has released its descriptor even when it fails, so it must not run twice.
        EINTR => call.number != libc::SYS_close,
        // A seccomp filter may kill for `restart_syscall`, which the program itself has never needed.
        ERESTART_RESTARTBLOCK => procfs::status_number(tid, "Seccomp").is_some_and(|mode| mode != 0),
        _ => false,
    };
    if is_restarted {
        return restart(tid, registers);
    }
    if result <= 0 || !registers.is_native_call() {
        return Ok(());
    }
    // A long transfer can be cut again and again. Each time, work from the program's own call.
    if registers.general().pc() == trampoline + trampoline::AFTER_CALL {
        let frame = memory::words(tid, registers.general().sp(), trampoline::SAVED_WORDS);
        registers.leave_trampoline(frame.and_then(|words| words.try_into().ok()).ok_or(Unrepaired)?);
    }
    let Some((call, done)) = registers.returning_call() else { return Ok(()) };
    let scratch = trampoline::scratch_address(registers.general().sp());
    match remainder::of(call, done as u64, scratch, &Stopped(tid)) {
        Remainder::Nothing => Ok(()),
        Remainder::WholeCall => restart(tid, registers),
        Remainder::Calls(continuation) => continue_with(tid, registers, trampoline, &continuation),
        Remainder::Unknown => Err(Unrepaired),
    }
}

fn restart(tid: u32, mut registers: StoppedRegisters) -> Result<(), Unrepaired> {
    registers.restart_call();
    ptrace::set_registers(tid, &registers).map_err(|_| Unrepaired)
}

/// The registers change last and all at once, so the thread is sound wherever this is broken off.
fn continue_with(
    tid: u32,
    mut registers: StoppedRegisters,
    trampoline: u64,
    continuation: &Continuation,
) -> Result<(), Unrepaired> {
    let code = trampoline::code();
    if memory::words(tid, trampoline, code.len()).as_ref() != Some(&code) {
        ptrace::write_words(tid, trampoline, &code).map_err(|_| Unrepaired)?;
    }
    let frame = registers.enter_trampoline(trampoline, continuation);
    ptrace::write_words(tid, registers.general().sp(), &frame).map_err(|_| Unrepaired)?;
    ptrace::set_registers(tid, &registers).map_err(|_| Unrepaired)
}
