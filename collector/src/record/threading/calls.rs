//! Which system call a thread is blocked in, and on what.

use fathom_schemas::waits::Call;

use crate::engine::Task;
use crate::procfs;

const FUTEX_FLAGS: u64 = (libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) as u64;
/// What glibc's mutex holds while it has waiters.
const CONTENDED: u32 = 2;
/// `futex_waitv`, `io_uring_enter` and `epoll_pwait2`, which have one number on every processor.
const FUTEX_WAITV: i64 = 449;
const NEWER_POLLS: [i64; 2] = [426, 441];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    /// `is_shared` is false for a futex that is private to its process.
    Futex {
        address: u64,
        value: u32,
        call: Call,
        is_shared: bool,
    },
    Descriptor(u32),
    Other(Call),
}

fn futex([address, operation, value, _]: [u64; 4]) -> Option<Blocked> {
    let (operation, value) = (u64::from(operation as u32), value as u32);
    let call = match (operation & !FUTEX_FLAGS) as i32 {
        libc::FUTEX_WAIT if value == CONTENDED => Call::Lock,
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => Call::Lock,
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => Call::Futex,
        _ => return None,
    };
    Some(Blocked::Futex { address, value, call, is_shared: operation & libc::FUTEX_PRIVATE_FLAG as u64 == 0 })
}

/// `number` is None where only the registers at a switch are known, from which the kernel has removed it.
#[expect(non_upper_case_globals, reason = "libc spells the numbers of system calls so")]
pub fn interpret(number: Option<i64>, arguments: [u64; 4]) -> Blocked {
    use libc::*;
    let found = match number.map(crate::arch::portable_syscall) {
        // Of the calls that block, only a futex wait takes an aligned address and then one of these flagged operations.
        None => futex(arguments)
            .filter(|_| arguments[0] > 0xffff && arguments[0].is_multiple_of(4) && arguments[1] & FUTEX_FLAGS != 0),
        Some(SYS_futex) => futex(arguments),
        Some(FUTEX_WAITV | SYS_semop | SYS_semtimedop) => Some(Blocked::Other(Call::Futex)),
        Some(SYS_nanosleep | SYS_clock_nanosleep) => Some(Blocked::Other(Call::Sleep)),
        // Wrappers such as `timeout` wait for their child by its signal.
        Some(SYS_wait4 | SYS_waitid | SYS_rt_sigsuspend | SYS_rt_sigtimedwait) => Some(Blocked::Other(Call::Join)),
        // With no descriptor, these are an old way to sleep.
        Some(SYS_pselect6) if arguments[0] as u32 == 0 => Some(Blocked::Other(Call::Sleep)),
        Some(SYS_ppoll) if arguments[1] as u32 == 0 => Some(Blocked::Other(Call::Sleep)),
        Some(SYS_pselect6 | SYS_ppoll | SYS_epoll_pwait) => Some(Blocked::Other(Call::Poll)),
        Some(number) if NEWER_POLLS.contains(&number) => Some(Blocked::Other(Call::Poll)),
        Some(
            SYS_read | SYS_write | SYS_pread64 | SYS_pwrite64 | SYS_readv | SYS_writev | SYS_preadv | SYS_pwritev
            | SYS_preadv2 | SYS_pwritev2 | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto | SYS_sendmsg
            | SYS_sendmmsg | SYS_accept | SYS_accept4 | SYS_connect | SYS_fsync | SYS_fdatasync | SYS_flock | SYS_fcntl
            | SYS_ioctl | SYS_sendfile | SYS_splice | SYS_copy_file_range | SYS_fallocate | SYS_ftruncate
            | SYS_getdents64 | SYS_mq_timedreceive | SYS_mq_timedsend,
        ) => Some(Blocked::Descriptor(arguments[0] as u32)),
        Some(
            SYS_openat | SYS_close | SYS_sync | SYS_msync | SYS_renameat2 | SYS_unlinkat | SYS_newfstatat | SYS_statx
            | SYS_io_getevents | SYS_msgrcv | SYS_msgsnd,
        ) => Some(Blocked::Other(Call::Io)),
        Some(_) => None,
    };
    found.unwrap_or(Blocked::Other(Call::Unknown))
}

/// A thread that `/proc` shows asleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sleeper {
    pub blocked: Blocked,
    pub sp: u64,
    pub pc: u64,
}

impl Sleeper {
    /// Ok(None) if it is running. It fails if the thread is gone, or we may not look.
    pub fn of(Task { pid, tid }: Task) -> Result<Option<Sleeper>, ()> {
        procfs::read_small(&format!("/proc/{pid}/task/{tid}/syscall"), &mut [0; 256])
            .map(|line| Self::parse(&line))
            .ok_or(())
    }

    fn parse(line: &str) -> Option<Sleeper> {
        let (number, rest) = line.split_once(' ')?;
        let words = rest.split_ascii_whitespace().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        match *words.collect::<Option<Vec<_>>>()? {
            [a, b, c, d, _, _, sp, pc] => {
                Some(Sleeper { blocked: interpret(Some(number.parse().ok()?), [a, b, c, d]), sp, pc })
            }
            // It is in no call, as during a page fault.
            [sp, pc] if pc != 0 => Some(Sleeper { blocked: Blocked::Other(Call::Unknown), sp, pc }),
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
        let blocked = Blocked::Futex { address: 0x500_0040, value: 2, call: Call::Lock, is_shared: false };
        assert_eq!(Sleeper::parse(&line), Some(Sleeper { blocked, sp: 0x7ffc0, pc: 0x7f123 }));
        assert_eq!(interpret(Some(libc::SYS_read), [5, 0, 0, 0]), Blocked::Descriptor(5));
        assert_eq!(Sleeper::parse("running\n"), None);
    }

    #[test]
    fn without_its_number_only_a_futex_wait_is_recognised() {
        assert!(matches!(interpret(None, [0x500_0040, 0x89, 0, 0]), Blocked::Futex { call: Call::Futex, .. }));
        // `nanosleep(&time, NULL)` and `read(3, buffer, 0x80)`.
        for arguments in [[0x500_0040, 0, 0, 0], [3, 0x500_0080, 0x80, 0]] {
            assert_eq!(interpret(None, arguments), Blocked::Other(Call::Unknown));
        }
    }
}
