//! A thread's `stat` file. The ptrace engine parses it before every sample, so only the needed fields are converted.

use fathom_core::{MonotonicNs, Pid, Task};

use super::{read, task_path};
use crate::clock;

/// The numbers that proc_pid_stat(5) gives the fields.
mod field {
    pub const STATE: usize = 3;
    pub const PPID: usize = 4;
    pub const PGRP: usize = 5;
    pub const SESSION: usize = 6;
    pub const FLAGS: usize = 9;
    pub const MINFLT: usize = 10;
    pub const MAJFLT: usize = 12;
    pub const UTIME: usize = 14;
    pub const STIME: usize = 15;
    pub const NUM_THREADS: usize = 20;
    pub const STARTTIME: usize = 22;
    pub const STARTCODE: usize = 26;
    pub const ENDCODE: usize = 27;
    pub const STARTSTACK: usize = 28;
    pub const SIGIGNORE: usize = 33;
    pub const SIGCATCH: usize = 34;
    pub const EXIT_SIGNAL: usize = 38;
    pub const PROCESSOR: usize = 39;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: Pid,
    /// In user and kernel mode together.
    pub cpu_ticks: u64,
    pub system_ticks: u64,
    pub faults: u64,
    pub threads: u32,
    /// Tells a process from a later one with its pid.
    pub started_ticks: u64,
    /// The CPU that it last ran on.
    pub cpu: u32,
    pub process_group: u32,
    pub session: u32,
    /// It has executed no program since its fork.
    pub is_fresh_fork: bool,
    /// The signal that its parent gets when it ends: 0 for none, and -1 for any thread but the main one.
    pub exit_signal: i32,
    /// Whether SIGCHLD is neither caught nor explicitly ignored.
    pub has_default_sigchld: bool,
    pub layout: MemoryLayout,
}

/// Where a process has its program and its stack, which changes with an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryLayout {
    /// It is in the middle of an exec or an exit.
    Changing,
    /// The kernel hides the addresses, as we may not trace the process.
    Hidden,
    Known {
        code_start: u64,
        code_end: u64,
        stack_start: u64,
    },
}

impl Stat {
    pub fn of(task: Task) -> Option<Stat> {
        Stat::parse(&read(task_path(task, "stat"))?)
    }

    pub fn of_main_thread(pid: Pid) -> Option<Stat> {
        Stat::of(Task::main_thread_of(pid))
    }

    pub(crate) fn parse(text: &str) -> Option<Stat> {
        // The name may hold spaces and brackets.
        let (_, after_pid) = text.split_once('(')?;
        let (name, after_name) = after_pid.rsplit_once(')')?;
        let words: Vec<&str> = after_name.split_ascii_whitespace().take(field::PROCESSOR - field::STATE + 1).collect();
        let word = |field: usize| words.get(field - field::STATE);
        let number = |field: usize| word(field)?.parse::<u64>().ok();

        let layout = match (number(field::STARTCODE)?, number(field::ENDCODE)?, number(field::STARTSTACK)?) {
            (0, ..) | (_, 0, _) => MemoryLayout::Changing,
            (1, 1, _) => MemoryLayout::Hidden,
            (code_start, code_end, stack_start) => MemoryLayout::Known { code_start, code_end, stack_start },
        };
        let handled_signals = number(field::SIGIGNORE)? | number(field::SIGCATCH)?;
        let system_ticks = number(field::STIME)?;
        Some(Stat {
            name: name.to_owned(),
            state: word(field::STATE)?.chars().next()?,
            parent: Pid(number(field::PPID)? as u32),
            cpu_ticks: number(field::UTIME)? + system_ticks,
            system_ticks,
            faults: number(field::MINFLT)? + number(field::MAJFLT)?,
            threads: number(field::NUM_THREADS)? as u32,
            started_ticks: number(field::STARTTIME)?,
            cpu: number(field::PROCESSOR)? as u32,
            // Both are -1 for a task that is nearly gone.
            process_group: number(field::PGRP).unwrap_or(0) as u32,
            session: number(field::SESSION).unwrap_or(0) as u32,
            is_fresh_fork: number(field::FLAGS)? & libc::PF_FORKNOEXEC as u64 != 0,
            exit_signal: word(field::EXIT_SIGNAL)?.parse().ok()?,
            has_default_sigchld: handled_signals & (1 << (libc::SIGCHLD - 1)) == 0,
            layout,
        })
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    pub(crate) fn is_main_thread(&self) -> bool {
        self.exit_signal != -1
    }
}

pub fn is_alive(task: Task) -> bool {
    Stat::of(task).is_some_and(|stat| !stat.has_exited())
}

/// The unit of the times in `/proc`.
pub fn clock_tick_ns() -> i64 {
    1_000_000_000 / rustix::param::clock_ticks_per_second() as i64
}

/// When a process began. It is early by up to a clock tick.
pub fn start_time(pid: Pid) -> Option<MonotonicNs> {
    let since_boot_ns = Stat::of_main_thread(pid)?.started_ticks as i64 * clock_tick_ns();
    Some(MonotonicNs(since_boot_ns - clock::suspended_ns()))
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
                parent: Pid(4),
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
                layout: MemoryLayout::Known { code_start: 26, code_end: 27, stack_start: 28 },
            }
        );
    }
}
