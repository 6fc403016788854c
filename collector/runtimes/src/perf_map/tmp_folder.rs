//! A process's `/tmp`, and the perf map in it. Anyone can write there, so each file is checked before it is trusted.

use std::fs::{self, File, Metadata, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::PathBuf;

use fathom_core::{MonotonicNs, Pid};
use fathom_linux::{clock, proc};
use fathom_symbols::{Stamp, open_regular};

/// A map may seem this much older than its process, as file times and a process's start are both coarse.
const CLOCK_SLACK_NS: i64 = 50_000_000;
const PRIVATE_MODE: u32 = 0o600;
const ROOT: u32 = 0;

pub fn map_name(inner_pid: u32) -> String {
    format!("perf-{inner_pid}.map")
}

pub fn pid_in_map_name(name: &str) -> Option<u32> {
    name.strip_prefix("perf-")?.strip_suffix(".map")?.parse().ok()
}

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
    pub inner_pid: u32,
    user: Option<u32>,
    /// The user who will own the files that it makes. None if it has several, and so may yet change.
    sole_user: Option<u32>,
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
            sole_user: proc::sole_user(pid),
            started_unix_ns: clock::unix_ns() - (clock::now() - started),
        }
    }

    pub fn path(&self) -> PathBuf {
        match &self.separate {
            Some(folder) => format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()).into(),
            None => "/tmp".into(),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.separate.is_none()
    }

    fn map_path(&self) -> PathBuf {
        self.path().join(map_name(self.inner_pid))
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

    pub fn remove_map(&self) {
        if self.open_map().is_some() {
            let _ = fs::remove_file(self.map_path());
        }
    }

    /// Leaves a map that only the process's user can read: an empty one, or the one that is there.
    pub fn make_map_private(&self) {
        if self.create_private_map().is_none() {
            self.restrict_map();
        }
    }

    /// Creates an empty map. The file gets its name last, as a runtime may abort if it cannot open its map.
    fn create_private_map(&self) -> Option<File> {
        let user = self.sole_user?;
        let draft = tempfile::NamedTempFile::new_in(self.path()).ok()?;
        draft.as_file().set_permissions(Permissions::from_mode(PRIVATE_MODE)).ok()?;
        fchown(draft.as_file(), Some(user), None).ok()?;
        draft.persist_noclobber(self.map_path()).ok()
    }

    /// Makes an existing map private. Anyone can put a link in its place, which must not lead us to change another
    /// file.
    fn restrict_map(&self) {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let Ok(file) = File::options().read(true).custom_flags(flags).open(self.map_path()) else { return };
        let Ok(metadata) = file.metadata() else { return };
        if metadata.is_file() && metadata.nlink() == 1 && self.is_its_user_or_ours(metadata.uid()) {
            let _ = file.set_permissions(Permissions::from_mode(PRIVATE_MODE));
        }
    }

    fn is_its_user_or_ours(&self, user: u32) -> bool {
        self.user == Some(user) || user == own_user()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_map_is_made_private_before_or_after_it_is_begun_but_never_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let tmp =
            TmpFolder { separate: File::open(folder.path()).ok(), ..TmpFolder::of(proc::own_pid(), clock::now()) };
        let map = tmp.map_path();
        let other = folder.path().join("other");
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
        let write_public = |path: &Path| {
            fs::write(path, "10 8 f\n").unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
        };
        tmp.make_map_private();
        assert_eq!(mode(&map), 0o600);

        write_public(&map);
        tmp.make_map_private();
        assert_eq!((mode(&map), fs::read_to_string(&map).unwrap().as_str()), (0o600, "10 8 f\n"));

        write_public(&other);
        for link in [std::os::unix::fs::symlink, fs::hard_link] {
            fs::remove_file(&map).unwrap();
            link(&other, &map).unwrap();
            tmp.make_map_private();
            assert_eq!(mode(&other), 0o644);
        }
    }
}
