//! A process with those that it has started.

use std::time::{Duration, Instant};

use crate::procfs::{self, Stat};
use crate::signals::{self, SIGKILL, SIGTERM};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A pid with its start time, which tells the process from a later one with that pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pid: u32,
    started_ticks: u64,
}

impl Member {
    pub fn of(pid: u32) -> Option<Member> {
        Some(Member { pid, started_ticks: running(pid)?.started_ticks })
    }

    pub fn is_running(&self) -> bool {
        Member::of(self.pid) == Some(*self)
    }
}

pub(crate) fn others() -> impl Iterator<Item = (u32, Stat)> {
    procfs::pids().into_iter().filter(|&pid| pid != std::process::id()).filter_map(|pid| Some((pid, running(pid)?)))
}

/// A process whose main thread has exited runs on as long as another thread does.
pub(crate) fn running(pid: u32) -> Option<Stat> {
    Stat::of(pid, pid).filter(|stat| !stat.has_exited() || stat.threads > 1)
}

/// Parents come before their children.
pub(crate) fn with_descendants(mut pids: Vec<u32>) -> Vec<u32> {
    let all: Vec<_> = others().collect();
    let mut next = 0;
    while let Some(&parent) = pids.get(next) {
        let children = all.iter().filter(|(pid, stat)| stat.parent == parent && !pids.contains(pid));
        pids.extend(children.map(|(pid, _)| *pid).collect::<Vec<_>>());
        next += 1;
    }
    pids
}

fn members_from(pids: impl IntoIterator<Item = u32>) -> Vec<Member> {
    let roots = pids.into_iter().filter(|&pid| running(pid).is_some()).collect();
    with_descendants(roots).into_iter().filter_map(Member::of).collect()
}

/// Sends SIGTERM to a process and its descendants, and SIGKILL to those that are left after `grace`.
pub fn end(pid: u32, grace: Duration) {
    let (mut members, began) = (members_from([pid]), Instant::now());
    members.iter().for_each(|member| signals::send(member.pid, SIGTERM));
    while !members.is_empty() && began.elapsed() < grace {
        std::thread::sleep(LOOK_EVERY);
        members.retain(Member::is_running);
    }
    let left = members_from(members.iter().map(|member| member.pid));
    left.iter().for_each(|member| signals::send(member.pid, SIGKILL));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pid_zero_has_no_family_though_init_names_it_as_its_parent() {
        assert_eq!(members_from([0]), []);
    }
}
