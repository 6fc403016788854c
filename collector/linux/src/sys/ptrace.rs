//! The ptrace requests of the ptrace engine. They must all come from the thread that seized the tracee.

use std::io;
use std::mem::MaybeUninit;

use fathom_core::Tid;

use super::check;

/// The state that a wait has found a tracee in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitStatus {
    /// It stays a zombie until `reap`.
    Ended,
    /// It is about to get this signal.
    Signal(i32),
    /// Job control has stopped it.
    GroupStop,
    /// It has stopped because of `interrupt`.
    Trap,
}

impl WaitStatus {
    /// The signal that the tracee was about to get, or 0.
    pub fn signal(self) -> i32 {
        match self {
            WaitStatus::Signal(signal) => signal,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct WaitEvent {
    pub tid: Tid,
    pub status: WaitStatus,
}

fn plain_request(request: libc::c_uint, tid: Tid, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: callers pass only requests that touch none of our memory.
    check(unsafe { libc::ptrace(request as _, tid.0, address, data) }).map(drop)
}

/// Whether this process may call ptrace at all, which a seccomp filter can forbid.
pub fn check_allowed() -> io::Result<()> {
    // No thread has the id 0.
    match plain_request(libc::PTRACE_SEIZE as _, Tid(0), 0, 0) {
        Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        outcome => outcome,
    }
}

/// Starts tracing the thread, but not its children. It is not stopped, and it runs on if the tracer dies.
pub fn seize(tid: Tid) -> io::Result<()> {
    plain_request(libc::PTRACE_SEIZE as _, tid, 0, 0)
}

pub fn interrupt(tid: Tid) -> io::Result<()> {
    plain_request(libc::PTRACE_INTERRUPT as _, tid, 0, 0)
}

/// Lets a stopped thread go, with `signal` delivered unless that is 0.
pub fn detach(tid: Tid, signal: i32) -> io::Result<()> {
    plain_request(libc::PTRACE_DETACH as _, tid, 0, signal as u64)
}

/// Writes to a stopped thread's memory. A read-only page becomes a private copy, as for a debugger's breakpoint.
pub fn write_words(tid: Tid, address: u64, words: &[u64]) -> io::Result<()> {
    for (index, &word) in (0..).zip(words) {
        plain_request(libc::PTRACE_POKEDATA as _, tid, address + 8 * index, word)?;
    }
    Ok(())
}

#[cfg(target_arch = "x86_64")]
pub fn registers(tid: Tid) -> io::Result<libc::user_regs_struct> {
    let mut registers = MaybeUninit::zeroed();
    // SAFETY: the request writes one `user_regs_struct`, for which zeros are valid too.
    unsafe {
        check(libc::ptrace(libc::PTRACE_GETREGS, tid.0, 0usize, registers.as_mut_ptr()))?;
        Ok(registers.assume_init())
    }
}

#[cfg(target_arch = "x86_64")]
pub fn set_registers(tid: Tid, registers: &libc::user_regs_struct) -> io::Result<()> {
    // SAFETY: the request reads one `user_regs_struct`.
    check(unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid.0, 0usize, std::ptr::from_ref(registers)) }).map(drop)
}

/// Reads the register set of this kind, such as `NT_PRSTATUS`. Returns how many bytes it has filled.
#[cfg(target_arch = "aarch64")]
pub fn register_set(tid: Tid, kind: usize, buffer: &mut [u8]) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the request writes within the buffer, and then to the vector's length.
    check(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid.0, kind, &raw mut vector) })?;
    Ok(vector.iov_len)
}

#[cfg(target_arch = "aarch64")]
pub fn set_register_set(tid: Tid, kind: usize, bytes: &[u8]) -> io::Result<()> {
    let mut vector = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the request reads within the bytes, and writes only the vector's length.
    check(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid.0, kind, &raw mut vector) }).map(drop)
}

/// Reads a stopped thread's memory, even code that may only be executed.
#[cfg(target_arch = "aarch64")]
pub fn read_word(tid: Tid, address: u64) -> io::Result<u64> {
    let mut word = 0u64;
    // SAFETY: unlike the C library's function, the system call writes the one word to its last argument.
    check(unsafe { libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKTEXT, tid.0, address, &raw mut word) })?;
    Ok(word)
}

/// The arguments of a stopped thread's last system call. The kernel reports them only for a stop that its signal
/// information says is seccomp's, so that information says so for a moment.
#[cfg(target_arch = "aarch64")]
pub fn last_call_arguments(tid: Tid) -> io::Result<[u64; 6]> {
    // SAFETY: both are plain numbers, for which zeros are valid.
    let (mut own, mut pretended, mut call): (libc::siginfo_t, libc::siginfo_t, libc::ptrace_syscall_info) =
        unsafe { std::mem::zeroed() };
    pretended.si_signo = libc::SIGTRAP;
    pretended.si_code = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
    // SAFETY: each request reads or writes one structure of the type or the size that it is given. The union's variant
    // is the one that `op` names.
    unsafe {
        check(libc::ptrace(libc::PTRACE_GETSIGINFO, tid.0, 0usize, &raw mut own))?;
        check(libc::ptrace(libc::PTRACE_SETSIGINFO, tid.0, 0usize, &raw const pretended))?;
        let outcome = check(libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, tid.0, size_of_val(&call), &raw mut call));
        check(libc::ptrace(libc::PTRACE_SETSIGINFO, tid.0, 0usize, &raw const own))?;
        outcome?;
        if call.op == libc::PTRACE_SYSCALL_INFO_SECCOMP {
            Ok(call.u.seccomp.args)
        } else {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}

/// Ends the signal mask that a call has set for its own duration, if any. The kernel reports the thread's own mask
/// meanwhile, and setting that makes it the current one.
#[cfg(target_arch = "aarch64")]
pub fn restore_signal_mask(tid: Tid) -> io::Result<()> {
    const GET_SIGNAL_MASK: libc::c_uint = 0x420a;
    const SET_SIGNAL_MASK: libc::c_uint = 0x420b;
    let mut mask = 0u64;
    for request in [GET_SIGNAL_MASK, SET_SIGNAL_MASK] {
        // SAFETY: the request writes or reads one mask of the size that it is given.
        check(unsafe { libc::ptrace(request, tid.0, size_of_val(&mask), &raw mut mask) })?;
    }
    Ok(())
}

/// The next event of one of this thread's tracees. None if there is none yet.
pub fn try_wait() -> io::Result<Option<WaitEvent>> {
    peek(libc::P_ALL, 0, libc::__WNOTHREAD | libc::WNOHANG)
}

/// Blocks until one of this thread's tracees has an event. None if a signal ended the wait.
pub fn wait() -> io::Result<Option<WaitEvent>> {
    peek(libc::P_ALL, 0, libc::__WNOTHREAD)
}

/// Whether a tracee of any of our threads is a zombie.
pub fn has_ended(tid: Tid) -> bool {
    matches!(peek(libc::P_PID, tid.0, libc::WNOHANG), Ok(Some(WaitEvent { status: WaitStatus::Ended, .. })))
}

/// Waits for a tracee's event without consuming it. It is left with the kernel until the tracee is detached, so a
/// signal that it was about to get is still delivered if the tracer is killed in between.
fn peek(id_type: libc::idtype_t, id: u32, flags: libc::c_int) -> io::Result<Option<WaitEvent>> {
    let flags = flags | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `waitid` writes one `siginfo_t`.
    match check(unsafe { libc::waitid(id_type, id, info.as_mut_ptr(), flags) }) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(None),
        result => result?,
    };
    // SAFETY: it is all zeros, or of the kind that has a pid and a status.
    let (tid, code, status) = unsafe {
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };
    if tid == 0 {
        return Ok(None);
    }
    let ptrace_event = status >> 8;
    let signal = status & 0xff;
    let status = if matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED) {
        WaitStatus::Ended
    } else if ptrace_event == 0 {
        WaitStatus::Signal(signal)
    } else if signal == libc::SIGTRAP {
        WaitStatus::Trap
    } else {
        WaitStatus::GroupStop
    };
    Ok(Some(WaitEvent { tid: Tid(tid as u32), status }))
}

/// Lets an ended tracee pass to its real parent.
pub fn reap(tid: Tid) {
    // SAFETY: a null status pointer is allowed.
    unsafe { libc::waitpid(tid.0 as i32, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
}
