//! A ring as a process has sent it, and a way to tell whether any process can still write to it.
//!
//! A *ring* is the shared memory to which an agent streams its records.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use fathom_agent_trace::Ring;
use fathom_core::{FileIdentity, MonotonicNs, Pid};
use fathom_linux::proc;

pub struct SharedRing {
    pub ring: Ring,
    /// Opened anew, so that it does not share the lock of the target's open file.
    file: File,
}

impl SharedRing {
    /// Maps the ring, and locks the sent file. A lock lasts as long as its open file, and each of the target's mappings
    /// keeps that open. So the lock ends when no process can write any more.
    pub fn open(sent: File) -> Option<SharedRing> {
        let file = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", sent.as_raw_fd())).ok()?;
        sent.try_lock_shared().ok()?;
        Some(SharedRing { ring: Ring::open(file.as_fd())?, file })
    }

    pub fn created(&self) -> MonotonicNs {
        MonotonicNs(self.ring.created_ns())
    }

    pub fn has_writers(&self) -> bool {
        self.file.try_lock().is_err()
    }

    pub fn is_mapped_by(&self, pid: Pid) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        let mappings = proc::mappings(pid.main_thread()).unwrap_or_default();
        mappings.iter().any(|mapping| mapping.file.identity == FileIdentity::Inode(metadata.ino()))
    }
}
