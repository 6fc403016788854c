//! The few files of `/proc` that the collector reads. A process can vanish at any moment, so all may be None.
//!
//! Files are opened by thread id wherever that works: a process whose main thread has exited has empty ones.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use fathom_schemas::text::{clip, shell_line};

use crate::binary::{Identity, MappedFile};

const MAX_COMMAND_CHARS: usize = 4096;

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// One read and no `stat`, for the files that are read for every thread at every tick.
pub fn read_small(path: &str, buffer: &mut [u8]) -> Option<String> {
    let length = std::io::Read::read(&mut fs::File::open(path).ok()?, buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn pids() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn tids(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// The processes that this thread has forked and not yet waited for.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let listed = read(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    listed.split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// The value of an entry of the auxiliary vector, such as `AT_EXECFN`.
pub fn auxiliary_value(tid: u32, key: u64) -> Option<u64> {
    let bytes = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    words.as_chunks().0.iter().find(|[found, _]| *found == key).map(|[_, value]| *value)
}

pub fn sysctl(name: &str) -> Option<i64> {
    read(format!("/proc/sys/{}", name.replace('.', "/")))?.trim().parse().ok()
}

/// The value after `key:` in a file such as `/proc/self/status`.
pub fn field(path: &str, key: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(key)?.trim_start().strip_prefix(':')?.trim().to_owned());
    read(path)?.lines().find_map(value)
}

/// The first number of a field.
pub fn number(path: &str, key: &str) -> Option<u64> {
    field(path, key)?.split_whitespace().next()?.parse().ok()
}

pub fn status_number(tid: u32, key: &str) -> Option<u32> {
    number(&format!("/proc/{tid}/status"), key)?.try_into().ok()
}

/// A thread's id as its own pid namespace has it.
pub fn inner_id(tid: u32) -> Option<u32> {
    let path = format!("/proc/{tid}/status");
    field(&path, "NSpid").or_else(|| field(&path, "Pid"))?.split_whitespace().last()?.parse().ok()
}

/// Whether we are in any pid namespace but the machine's first, which has a fixed inode.
pub fn is_in_pid_namespace() -> bool {
    static IS_NESTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::fs::read_link("/proc/self/ns/pid").is_ok_and(|name| name.as_os_str() != "pid:[4026531836]")
    });
    *IS_NESTED
}

/// When a process began, on the clock of events. It is early by up to a clock tick.
pub fn started_ns(pid: u32) -> Option<i64> {
    let since_boot_ns = Stat::of(pid, pid)?.started_ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second());
    Some(since_boot_ns as i64 - crate::sys::suspended_ns())
}

pub fn arguments(tid: u32) -> Option<Vec<String>> {
    let line = read(format!("/proc/{tid}/cmdline")).filter(|line| !line.is_empty())?;
    Some(line.trim_end_matches('\0').split('\0').map(str::to_owned).collect())
}

pub fn command_line(arguments: &[String]) -> String {
    // A server that has put a title in place of its arguments leaves one word, and often padding.
    let line = match arguments.split_first() {
        Some((title, rest)) if title.contains(": ") && rest.iter().all(String::is_empty) => title.trim_end().to_owned(),
        _ => shell_line(arguments),
    };
    clip(&line, MAX_COMMAND_CHARS).into_owned()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: u32,
    /// In user and kernel mode together.
    pub cpu_ticks: u64,
    pub system_ticks: u64,
    pub faults: u64,
    pub threads: u32,
    /// Tells a process from a later one with its pid.
    pub started_ticks: u64,
    pub cpu: u32,
    pub process_group: u32,
    pub session: u32,
    /// It has executed no program since its fork.
    pub is_fresh_fork: bool,
    /// What its parent gets when it ends; 0 for none.
    pub exit_signal: i32,
    /// Whether SIGCHLD is neither caught nor explicitly ignored.
    pub has_default_sigchld: bool,
    pub layout: Layout,
}

/// Where a process has its program and its stack, which changes with an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// It is in the middle of an exec or an exit.
    Changing,
    /// We lack the right to trace it.
    Hidden,
    Known {
        code_start: u64,
        code_end: u64,
        stack_start: u64,
    },
}

impl Stat {
    pub fn path(pid: u32, tid: u32) -> String {
        format!("/proc/{pid}/task/{tid}/stat")
    }

    pub fn of(pid: u32, tid: u32) -> Option<Stat> {
        Self::parse(&read(Self::path(pid, tid))?)
    }

    pub fn parse(text: &str) -> Option<Stat> {
        // The name may hold spaces and brackets.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().take(37).collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let layout = match (number(23)?, number(24)?, number(25)?) {
            (0, ..) | (_, 0, _) => Layout::Changing,
            (1, 1, _) => Layout::Hidden,
            (code_start, code_end, stack_start) => Layout::Known { code_start, code_end, stack_start },
        };
        Some(Stat {
            name: name.to_owned(),
            state: fields.first()?.chars().next()?,
            parent: fields.get(1)?.parse().ok()?,
            cpu_ticks: fields.get(11)?.parse::<u64>().ok()? + fields.get(12)?.parse::<u64>().ok()?,
            system_ticks: fields.get(12)?.parse().ok()?,
            faults: fields.get(7)?.parse::<u64>().ok()? + fields.get(9)?.parse::<u64>().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            started_ticks: fields.get(19)?.parse().ok()?,
            cpu: fields.get(36)?.parse().ok()?,
            // Both are -1 for a task that is nearly gone.
            process_group: number(2).unwrap_or(0) as u32,
            session: number(3).unwrap_or(0) as u32,
            is_fresh_fork: number(6)? & libc::PF_FORKNOEXEC as u64 != 0,
            exit_signal: fields.get(35)?.parse().ok()?,
            has_default_sigchld: (number(30)? | number(31)?) & 1 << (libc::SIGCHLD - 1) == 0,
            layout,
        })
    }

    pub fn is_alive(pid: u32, tid: u32) -> bool {
        Self::of(pid, tid).is_some_and(|stat| !stat.has_exited())
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// The executable mappings of the thread's process.
pub fn code_mappings(tid: u32) -> Option<Vec<MappedFile>> {
    let maps = mappings(tid)?;
    Some(maps.into_iter().filter_map(|(is_code, mapping)| is_code.then_some(mapping)).collect())
}

/// Every mapping, with whether it is executable.
pub fn mappings(tid: u32) -> Option<Vec<(bool, MappedFile)>> {
    let bytes = fs::read(format!("/proc/{tid}/maps")).ok().filter(|bytes| !bytes.is_empty())?;
    Some(bytes.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect())
}

fn parse_mapping(line: &[u8]) -> Option<(bool, MappedFile)> {
    let mut parts = line.splitn(6, |&byte| byte == b' ');
    let mut word = || std::str::from_utf8(parts.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset) = (word()?.split_once('-')?, word()?, word()?);
    let (_device, inode) = (word()?, word()?.parse().ok()?);
    let path = PathBuf::from(OsString::from_vec(parts.next().unwrap_or_default().trim_ascii_start().to_vec()));
    let mapping =
        MappedFile { start: hex(start)?, end: hex(end)?, offset: hex(offset)?, path, identity: Identity::Inode(inode) };
    Some((permissions.contains('x'), mapping))
}

/// The numbers in a list such as `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

pub fn online_cpus() -> Vec<u32> {
    let listed = read("/sys/devices/system/cpu/online").or_else(|| field("/proc/self/status", "Cpus_allowed_list"));
    cpu_list(&listed.unwrap_or_else(|| "0".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let numbers: Vec<String> = (4..=52).map(|n| n.to_string()).collect();
        let stat = Stat::parse(&format!("7 (a) R (b) S {}", numbers.join(" "))).unwrap();
        assert_eq!(
            stat,
            Stat {
                name: "a) R (b".into(),
                state: 'S',
                parent: 4,
                cpu_ticks: 29,
                system_ticks: 15,
                faults: 22,
                threads: 20,
                started_ticks: 22,
                cpu: 39,
                process_group: 5,
                session: 6,
                is_fresh_fork: false,
                exit_signal: 38,
                has_default_sigchld: true,
                layout: Layout::Known { code_start: 26, code_end: 27, stack_start: 28 },
            }
        );
    }

    #[test]
    fn a_path_keeps_its_spaces() {
        let (is_code, mapping) =
            parse_mapping(b"1000-3000 r-xp 00002000 fe:00 42      /opt/my app/x (deleted)").unwrap();
        assert!(is_code);
        assert_eq!((mapping.start, mapping.end, mapping.offset), (0x1000, 0x3000, 0x2000));
        assert_eq!((mapping.path.to_str(), mapping.identity), (Some("/opt/my app/x (deleted)"), Identity::Inode(42)));
    }

    #[test]
    fn cpu_lists_have_ranges_and_gaps() {
        assert_eq!(cpu_list("0-2,8,510-511\n"), [0, 1, 2, 8, 510, 511]);
    }
}
