//! The maps that are still to be removed: a file for each in the results folder, so that they outlast a crash and their run.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use fathom_store::Results;
use serde::{Deserialize, Serialize};

use crate::jit::perf_map::{Scratch, map_name};
use crate::procfs::Stat;
use crate::sys;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    folder: Option<PathBuf>,
}

/// Its shared lock says that a recorder has yet to read the map.
pub struct Entry {
    path: PathBuf,
    _lock: File,
}

impl Entry {
    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// Several machines or containers may share a results folder. A pid and `/tmp` mean the same only where this is equal.
#[derive(PartialEq, Serialize, Deserialize)]
struct Viewpoint {
    host: String,
    pid_namespace: u64,
    tmp_inode: u64,
}

impl Viewpoint {
    fn own() -> Viewpoint {
        let inode = |path: &str| fs::metadata(path).map_or(0, |found| found.ino());
        Viewpoint {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pid_namespace: inode("/proc/self/ns/pid"),
            tmp_inode: inode("/tmp"),
        }
    }
}

/// The process that writes a map.
#[derive(Serialize, Deserialize)]
struct Writer {
    seen_from: Viewpoint,
    pid: u32,
    started_ticks: u64,
    /// The pid in the map's name, which is that of the process's own namespace.
    inner_pid: u32,
}

impl Writer {
    fn is_running(&self) -> bool {
        // A main thread that has exited is a zombie while the others run.
        Stat::of(self.pid, self.pid)
            .is_some_and(|stat| stat.started_ticks == self.started_ticks && (!stat.has_exited() || stat.threads > 1))
    }

    /// Whether a later process with the same pid has written to the map, and so made it its own.
    fn has_successor(&self) -> bool {
        Stat::is_alive(self.inner_pid, self.inner_pid)
            && Scratch::of(self.inner_pid, sys::now_ns()).open_map().is_some()
    }
}

impl Ledger {
    pub fn of(results: &Results) -> Ledger {
        Ledger { folder: Some(results.path().join(".perf-maps")) }
    }

    /// None if the process has ended, or has a `/tmp` of its own, which nobody could reach after its end.
    pub fn add(&self, pid: u32, scratch: &Scratch) -> Option<Entry> {
        let folder = self.folder.as_ref().filter(|_| scratch.is_our_tmp())?;
        let started_ticks = Stat::of(pid, pid)?.started_ticks;
        let writer = Writer { seen_from: Viewpoint::own(), pid, started_ticks, inner_pid: scratch.pid };
        let path = folder.join(format!("{pid}-{started_ticks}"));
        let _ = DirBuilder::new().mode(0o700).create(folder);
        // The launching command and the recorder may both add it, with the same text.
        let file = File::options().write(true).create(true).truncate(false).open(&path).ok()?;
        file.try_lock_shared().ok()?;
        serde_json::to_writer(&file, &writer).ok()?;
        Some(Entry { path, _lock: file })
    }

    pub fn remove_orphans(&self) {
        let Some(Ok(entries)) = self.folder.as_ref().map(fs::read_dir) else { return };
        for path in entries.flatten().map(|entry| entry.path()) {
            let Ok(file) = File::open(&path) else { continue };
            let Ok(writer) = serde_json::from_reader::<_, Writer>(std::io::BufReader::new(&file)) else { continue };
            if writer.seen_from != Viewpoint::own() || writer.is_running() || file.try_lock().is_err() {
                continue;
            }
            if !writer.has_successor() {
                let _ = fs::remove_file(Path::new("/tmp").join(map_name(writer.inner_pid)));
            }
            let _ = fs::remove_file(path);
        }
    }
}
