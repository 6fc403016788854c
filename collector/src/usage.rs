//! Reads the kernel's accounts: of a process, of the machine, and of the children that have ended.

use fathom_schemas::measured::Usage;

use crate::{procfs, sys};

/// Totals that only grow, by the constants below.
pub(crate) type Account = [i64; 9];
/// Finer than the next two.
pub(crate) const CPU_NS: usize = 0;
const USER_NS: usize = 1;
const KERNEL_NS: usize = 2;
const MINOR_FAULTS: usize = 3;
const MAJOR_FAULTS: usize = 4;
/// This and the next are what system calls have read and written, and the two after that are the disks' part.
pub(crate) const READ: usize = 5;
pub(crate) const DISK_READ: usize = 7;

fn tick_ns() -> i64 {
    1_000_000_000 / rustix::param::clock_ticks_per_second() as i64
}

fn values<const N: usize>(text: &str, keys: [&str; N]) -> Option<[i64; N]> {
    let value =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    keys.map(value).into_iter().collect::<Option<Vec<i64>>>()?.try_into().ok()
}

fn io_of(process: &str) -> Option<[i64; 4]> {
    let text = procfs::read_small(&format!("/proc/{process}/io"), &mut [0; 512])?;
    values(&text, ["rchar:", "wchar:", "read_bytes:", "write_bytes:"])
}

/// One look at a process. Its totals include the children that it has waited for.
pub(crate) struct Look {
    pub account: Account,
    pub has_io: bool,
    pub parent: u32,
    pub started_ticks: i64,
    pub resident_bytes: i64,
}

impl Look {
    /// Its I/O stays as it was `before` if that cannot be read any more, as for a zombie.
    pub fn of(pid: u32, before: Option<&Look>) -> Option<Look> {
        let text = procfs::read_small(&format!("/proc/{pid}/stat"), &mut [0; 1024])?;
        let words = text.rsplit_once(')')?.1.split_ascii_whitespace().take(22);
        let fields: [i64; 22] = words.map(|word| word.parse().unwrap_or(0)).collect::<Vec<_>>().try_into().ok()?;
        let [
            _,
            parent,
            ..,
            minor,
            childrens_minor,
            major,
            childrens_major,
            user,
            kernel,
            childrens_user,
            childrens_kernel,
            _,
            _,
            _,
            _,
            started_ticks,
            _,
            pages,
        ] = fields;
        let (mut account, io) = (before.map_or([0; 9], |before| before.account), io_of(&pid.to_string()));
        let own_ns = sys::process_cpu_ns(pid).unwrap_or((user + kernel) * tick_ns());
        account[..READ].copy_from_slice(&[
            own_ns + (childrens_user + childrens_kernel) * tick_ns(),
            (user + childrens_user) * tick_ns(),
            (kernel + childrens_kernel) * tick_ns(),
            minor + childrens_minor,
            major + childrens_major,
        ]);
        io.iter().for_each(|io| account[READ..].copy_from_slice(io));
        let resident_bytes = pages * rustix::param::page_size() as i64;
        Some(Look { account, has_io: io.is_some(), parent: parent as u32, started_ticks, resident_bytes })
    }

    /// Only its disks' I/O is known.
    pub fn of_machine() -> Option<Look> {
        let times = procfs::read_small("/proc/stat", &mut [0; 256])?;
        let times: Vec<i64> = times.lines().next()?.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let [user, nice, system, _idle, _waiting, interrupts, soft, ..] = times[..] else { return None };
        let (user_ns, kernel_ns) = ((user + nice) * tick_ns(), (system + interrupts + soft) * tick_ns());
        let [faults, major, read, written] =
            values(&procfs::read("/proc/vmstat")?, ["pgfault ", "pgmajfault ", "pgpgin ", "pgpgout "])?;
        let [total, available] = values(&procfs::read("/proc/meminfo")?, ["MemTotal:", "MemAvailable:"])?;
        let account = [user_ns + kernel_ns, user_ns, kernel_ns, faults - major, major, 0, 0, read << 10, written << 10];
        Some(Look { account, has_io: true, parent: 0, started_ticks: 0, resident_bytes: (total - available) << 10 })
    }
}

pub(crate) fn usage_of(account: &Account, has_calls: bool, has_disks: bool, peak_bytes: i64) -> Usage {
    let pair = |first: usize| [account[first], account[first + 1]];
    Usage {
        user_ns: account[USER_NS],
        kernel_ns: account[KERNEL_NS],
        minor_faults: account[MINOR_FAULTS],
        major_faults: account[MAJOR_FAULTS],
        called_bytes: has_calls.then(|| pair(READ)),
        disk_bytes: has_disks.then(|| pair(DISK_READ)),
        switches: None,
        peak_bytes,
    }
}

/// What this process's ended children have used. It is exact, where the last look at `/proc` is always too early.
pub struct Children(libc::rusage, Option<[i64; 4]>);

impl Children {
    pub fn so_far() -> Children {
        Children(sys::children_usage(), io_of("self"))
    }

    pub fn used_since(&self) -> Usage {
        let (Children(before, io_before), Children(now, io)) = (self, Children::so_far());
        let ns = |time: libc::timeval| time.tv_sec * 1_000_000_000 + time.tv_usec * 1000;
        let pair =
            |first: usize| io.zip(*io_before).map(|(now, before)| [first, first + 1].map(|at| now[at] - before[at]));
        // A child's peak includes its time as a copy of this process, before its exec.
        let is_targets =
            now.ru_maxrss > before.ru_maxrss && now.ru_maxrss << 10 > crate::machine::peak_memory_bytes() as i64;
        Usage {
            user_ns: ns(now.ru_utime) - ns(before.ru_utime),
            kernel_ns: ns(now.ru_stime) - ns(before.ru_stime),
            minor_faults: now.ru_minflt - before.ru_minflt,
            major_faults: now.ru_majflt - before.ru_majflt,
            called_bytes: pair(0),
            disk_bytes: pair(2),
            switches: Some([now.ru_nvcsw - before.ru_nvcsw, now.ru_nivcsw - before.ru_nivcsw]),
            peak_bytes: if is_targets { now.ru_maxrss << 10 } else { 0 },
        }
    }
}
