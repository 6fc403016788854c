//! Which system call a thread is blocked in, and on what.

use fathom_core::Task;
use fathom_linux::{arch, proc};
use fathom_schemas::waits::Call;

const FUTEX_FLAGS: u64 = (libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) as u64;
/// What glibc's mutex holds while it has waiters.
const CONTENDED: u32 = 2;
/// No process has memory below this.
pub const LOWEST_ADDRESS: u64 = 0x1_0000;
/// Calls that have one number on every processor, and that `libc` lacks on some.
const IO_URING_ENTER: i64 = 426;
const EPOLL_PWAIT2: i64 = 441;
const FUTEX_WAITV: i64 = 449;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockedOn {
    Futex(FutexWait),
    Descriptor(Watched),
    Accept(u32),
    Poll(PollSet),
    Other(Call),
}

/// A descriptor that a thread waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watched {
    pub descriptor: u32,
    /// Whether it waits for input, and for nothing else.
    pub is_input: bool,
}

/// Where the descriptors of a poll are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PollSet {
    /// The address of `poll`'s array, and its length.
    Array { address: u64, count: u32 },
    /// The addresses of `select`'s sets, either of which may be null, and their length in bits.
    Bits { input: u64, output: u64, count: u32 },
    /// The descriptor of an epoll instance.
    Epoll(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FutexWait {
    pub address: u64,
    /// What the thread expects the futex to hold.
    pub value: u32,
    pub call: Call,
    /// False for a futex that is private to its process.
    pub is_shared: bool,
}

/// Says what a system call blocks on. `number` is None where only the registers at a switch are known, from which the
/// kernel has removed it.
#[expect(non_upper_case_globals, reason = "libc spells the numbers of system calls so")]
pub fn interpret(number: Option<i64>, arguments: [u64; 4]) -> BlockedOn {
    use libc::*;
    let [first, second, third, _] = arguments;
    let Some(number) = number else {
        // Of the calls that block, only a futex wait takes an aligned address and then an operation with these flags.
        let looks_like_futex = first >= LOWEST_ADDRESS && first.is_multiple_of(4) && second & FUTEX_FLAGS != 0;
        return if looks_like_futex { futex(arguments) } else { BlockedOn::Other(Call::Unknown) };
    };
    match arch::portable_syscall(number) {
        SYS_futex => futex(arguments),
        FUTEX_WAITV | SYS_semop | SYS_semtimedop => BlockedOn::Other(Call::Futex),
        SYS_nanosleep | SYS_clock_nanosleep => BlockedOn::Other(Call::Sleep),
        // Wrappers such as `timeout` wait for their child by its signal.
        SYS_wait4 | SYS_waitid | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => BlockedOn::Other(Call::Join),
        // With no descriptor, these are an old way to sleep.
        SYS_pselect6 if first as u32 == 0 => BlockedOn::Other(Call::Sleep),
        SYS_ppoll if second as u32 == 0 => BlockedOn::Other(Call::Sleep),
        SYS_pselect6 => BlockedOn::Poll(PollSet::Bits { input: second, output: third, count: first as u32 }),
        SYS_ppoll => BlockedOn::Poll(PollSet::Array { address: first, count: second as u32 }),
        SYS_epoll_pwait | EPOLL_PWAIT2 => BlockedOn::Poll(PollSet::Epoll(first as u32)),
        IO_URING_ENTER => BlockedOn::Other(Call::Poll),
        SYS_accept | SYS_accept4 => BlockedOn::Accept(first as u32),
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg => {
            BlockedOn::Descriptor(Watched { descriptor: first as u32, is_input: true })
        }
        SYS_write | SYS_pread64 | SYS_pwrite64 | SYS_writev | SYS_preadv | SYS_pwritev | SYS_preadv2 | SYS_pwritev2
        | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_connect | SYS_fsync | SYS_fdatasync | SYS_flock | SYS_fcntl
        | SYS_ioctl | SYS_sendfile | SYS_splice | SYS_copy_file_range | SYS_fallocate | SYS_ftruncate
        | SYS_getdents64 | SYS_mq_timedreceive | SYS_mq_timedsend => {
            BlockedOn::Descriptor(Watched { descriptor: first as u32, is_input: false })
        }
        SYS_openat | SYS_close | SYS_sync | SYS_msync | SYS_renameat2 | SYS_unlinkat | SYS_newfstatat | SYS_statx
        | SYS_io_getevents | SYS_msgrcv | SYS_msgsnd => BlockedOn::Other(Call::Io),
        _ => BlockedOn::Other(Call::Unknown),
    }
}

fn futex([address, operation, value, _]: [u64; 4]) -> BlockedOn {
    let value = value as u32;
    let call = match (operation & !FUTEX_FLAGS) as i32 {
        libc::FUTEX_WAIT if value == CONTENDED => Call::Lock,
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => Call::Lock,
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => Call::Futex,
        _ => return BlockedOn::Other(Call::Unknown),
    };
    let is_shared = operation & libc::FUTEX_PRIVATE_FLAG as u64 == 0;
    BlockedOn::Futex(FutexWait { address, value, call, is_shared })
}

/// What `/proc/TID/syscall` shows of a thread that is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SleepingThread {
    pub blocked_on: BlockedOn,
    pub sp: u64,
    pub pc: u64,
}

/// The thread is gone, or Fathom may not read its state.
pub struct Unreadable;

impl SleepingThread {
    /// Ok(None) if the thread is running.
    pub fn read(task: Task) -> Result<Option<SleepingThread>, Unreadable> {
        let line = proc::read_small(&proc::task_path(task, "syscall"), &mut [0; 256]).ok_or(Unreadable)?;
        Ok(SleepingThread::parse(&line))
    }

    fn parse(line: &str) -> Option<SleepingThread> {
        let (number, rest) = line.split_once(' ')?;
        let parse_hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<u64> = rest.split_ascii_whitespace().map(parse_hex).collect::<Option<_>>()?;
        match *words {
            [first, second, third, fourth, _, _, sp, pc] => {
                let blocked_on = interpret(Some(number.parse().ok()?), [first, second, third, fourth]);
                Some(SleepingThread { blocked_on, sp, pc })
            }
            // It is in no call, as during a page fault.
            [sp, pc] if pc != 0 => Some(SleepingThread { blocked_on: BlockedOn::Other(Call::Unknown), sp, pc }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proc_gives_the_futex_or_descriptor() {
        let line = format!("{} 0x5000040 0x80 0x2 0x0 0x0 0x0 0x7ffc0 0x7f123\n", libc::SYS_futex);
        let blocked_on =
            BlockedOn::Futex(FutexWait { address: 0x500_0040, value: 2, call: Call::Lock, is_shared: false });
        assert_eq!(SleepingThread::parse(&line), Some(SleepingThread { blocked_on, sp: 0x7ffc0, pc: 0x7f123 }));
        assert_eq!(
            interpret(Some(libc::SYS_read), [5, 0, 0, 0]),
            BlockedOn::Descriptor(Watched { descriptor: 5, is_input: true })
        );
        assert_eq!(SleepingThread::parse("running\n"), None);
    }

    #[test]
    fn without_its_number_only_a_futex_wait_is_recognised() {
        let wait = interpret(None, [0x500_0040, 0x89, 0, 0]);
        assert!(matches!(wait, BlockedOn::Futex(FutexWait { call: Call::Futex, .. })));
        // `nanosleep(&time, NULL)` and `read(3, buffer, 0x80)`.
        for arguments in [[0x500_0040, 0, 0, 0], [3, 0x500_0080, 0x80, 0]] {
            assert_eq!(interpret(None, arguments), BlockedOn::Other(Call::Unknown));
        }
    }
}
