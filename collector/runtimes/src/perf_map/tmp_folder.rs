//! A process's `/tmp`, and the perf map in it. Anyone can write there, so each file is checked before it is trusted.

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use fathom_core::{MonotonicNs, Pid};
use fathom_linux::{clock, proc};
use fathom_symbols::{Stamp, open_regular};

/// A map may seem this much older than its process, as file times and a process's start are both coarse.
const CLOCK_SLACK_NS: i64 = 50_000_000;
const ROOT: u32 = 0;

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn is_our_tmp(folder: &File) -> bool {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    folder.metadata().ok().map(identity) == fs::metadata("/tmp").ok().map(identity)
}

/// A process's `/tmp`. It is held open, so that a container's stays within reach when the process has gone.
#[derive(Debug)]
pub struct TmpFolder {
    /// None if the process shares ours, or its own could not be opened.
    separate: Option<File>,
    /// The pid as the process's own namespace has it, which is the one in its files' names.
    inner_pid: u32,
    user: Option<u32>,
    started_unix_ns: i64,
}

impl TmpFolder {
    /// `seen` stands in for the start of a process that has already ended.
    pub fn of(pid: Pid, seen: MonotonicNs) -> TmpFolder {
        // The last slash admits only a folder. Opening a pipe of that name would block the recorder.
        let folder = File::open(format!("/proc/{pid}/root/tmp/")).ok();
        let started = proc::start_time(pid).unwrap_or(seen);
        TmpFolder {
            separate: folder.filter(|folder| !is_our_tmp(folder)),
            inner_pid: proc::inner_pid(pid).unwrap_or(pid.0),
            user: proc::owner(pid),
            started_unix_ns: clock::unix_ns() - (clock::now() - started),
        }
    }

    fn path(&self) -> PathBuf {
        match &self.separate {
            Some(folder) => format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()).into(),
            None => "/tmp".into(),
        }
    }

    fn map_path(&self) -> PathBuf {
        self.path().join(format!("perf-{}.map", self.inner_pid))
    }

    /// Opens the map. None if there is none, or it is a link, another user's, or left by an earlier process with this
    /// pid.
    pub fn open_map(&self) -> Option<File> {
        let path = self.map_path();
        if path.is_symlink() {
            return None;
        }
        let (file, metadata) = open_regular(&path).ok()?;
        let has_right_owner = metadata.uid() == ROOT || self.is_its_user_or_ours(metadata.uid());
        let is_recent = Stamp::of(&metadata).modified_ns + CLOCK_SLACK_NS >= self.started_unix_ns;
        (has_right_owner && is_recent).then_some(file)
    }

    fn is_its_user_or_ours(&self, user: u32) -> bool {
        self.user == Some(user) || user == own_user()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_is_never_opened_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let tmp =
            TmpFolder { separate: File::open(folder.path()).ok(), ..TmpFolder::of(proc::own_pid(), clock::now()) };
        let other = folder.path().join("other");
        fs::write(tmp.map_path(), "10 8 f\n").unwrap();
        assert!(tmp.open_map().is_some());

        fs::rename(tmp.map_path(), &other).unwrap();
        std::os::unix::fs::symlink(&other, tmp.map_path()).unwrap();
        assert!(tmp.open_map().is_none());
    }
}
