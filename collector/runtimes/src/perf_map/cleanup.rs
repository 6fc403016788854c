//! The perf maps that are still to be removed. Each has a file in the results folder, which outlasts a crash and its run.

use std::fs::{self, DirBuilder, File};
use std::io::BufReader;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use fathom_core::{Pid, Task};
use fathom_linux::clock;
use fathom_linux::proc::{self, Stat};
use fathom_store::Results;
use serde::{Deserialize, Serialize};

use super::tmp_folder::{TmpFolder, map_name};

#[derive(Clone, Debug)]
pub struct CleanupList {
    folder: PathBuf,
}

/// One map's file in the list. Its shared lock says that a recorder has yet to read the map.
pub struct CleanupEntry {
    path: PathBuf,
    _lock: File,
}

impl CleanupEntry {
    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// Where an entry was made. Several machines or containers may share a results folder. A pid and `/tmp` mean the same
/// only where this is equal.
#[derive(PartialEq, Serialize, Deserialize)]
struct Namespaces {
    host: String,
    pid_namespace: u64,
    tmp_inode: u64,
}

impl Namespaces {
    fn own() -> Namespaces {
        let inode = |path: &str| fs::metadata(path).map_or(0, |metadata| metadata.ino());
        Namespaces {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pid_namespace: inode("/proc/self/ns/pid"),
            tmp_inode: inode("/tmp"),
        }
    }
}

/// An entry's content: the process that writes the map.
#[derive(Serialize, Deserialize)]
struct MapWriter {
    seen_from: Namespaces,
    pid: u32,
    started_ticks: u64,
    /// The pid in the map's name, which is that of the process's own namespace.
    inner_pid: u32,
}

impl MapWriter {
    fn is_running(&self) -> bool {
        let Some(stat) = Stat::of_main_thread(Pid(self.pid)) else { return false };
        // A main thread that has exited is a zombie while the others run.
        stat.started_ticks == self.started_ticks && (!stat.has_exited() || stat.threads > 1)
    }

    /// Whether a later process with the pid in the map's name has written to the map, and so made it its own.
    fn has_successor(&self) -> bool {
        let pid = Pid(self.inner_pid);
        proc::is_alive(Task::main_thread_of(pid)) && TmpFolder::of(pid, clock::now()).open_map().is_some()
    }
}

impl CleanupList {
    pub fn of(results: &Results) -> CleanupList {
        CleanupList { folder: results.path().join(".perf-maps") }
    }

    /// Lists a process's map. None if the process has ended, or has a `/tmp` of its own, which nobody could reach after
    /// its end.
    pub fn add(&self, pid: Pid, tmp: &TmpFolder) -> Option<CleanupEntry> {
        if !tmp.is_ours() {
            return None;
        }
        let started_ticks = Stat::of_main_thread(pid)?.started_ticks;
        let writer = MapWriter { seen_from: Namespaces::own(), pid: pid.0, started_ticks, inner_pid: tmp.inner_pid };
        let path = self.folder.join(format!("{pid}-{started_ticks}"));
        let _ = DirBuilder::new().mode(0o700).create(&self.folder);
        // The launching command and the recorder may both add it, with the same text.
        let file = File::options().write(true).create(true).truncate(false).open(&path).ok()?;
        file.try_lock_shared().ok()?;
        serde_json::to_writer(&file, &writer).ok()?;
        Some(CleanupEntry { path, _lock: file })
    }

    /// Removes the maps whose process has ended, and that no recorder still means to read.
    pub fn remove_orphans(&self) {
        let Ok(entries) = fs::read_dir(&self.folder) else { return };
        for path in entries.flatten().map(|entry| entry.path()) {
            let Ok(file) = File::open(&path) else { continue };
            let Ok(writer) = serde_json::from_reader::<_, MapWriter>(BufReader::new(&file)) else { continue };
            if writer.seen_from != Namespaces::own() || writer.is_running() || file.try_lock().is_err() {
                continue;
            }
            if !writer.has_successor() {
                let _ = fs::remove_file(Path::new("/tmp").join(map_name(writer.inner_pid)));
            }
            let _ = fs::remove_file(path);
        }
    }
}
