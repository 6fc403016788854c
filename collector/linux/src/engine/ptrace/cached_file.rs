//! A file of `/proc` that the engine reads at each of its ticks, and so is kept open. Opening and closing it costs
//! twice what a read does.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fathom_core::Task;
use rustix::process::{Resource, getrlimit};

use crate::proc::{self, Schedstat};

/// All recordings together keep open at most one part in this many of the descriptors that the process may have.
const DESCRIPTOR_SHARE: u64 = 8;

static OPEN_FILES: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub struct CachedFile {
    path: String,
    /// None before the first read, and while too many are open.
    file: Option<File>,
}

impl CachedFile {
    pub fn new(path: String) -> CachedFile {
        CachedFile { path, file: None }
    }

    pub fn of_task(task: Task, name: &str) -> CachedFile {
        CachedFile::new(proc::task_path(task, name))
    }

    /// As much of the file as fits in `buffer`.
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<String> {
        let length = match &self.file {
            Some(file) => file.read_at(buffer, 0).ok()?,
            None => self.open_and_read(buffer)?,
        };
        Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
    }

    /// Reads and parses the file, which must be a thread's `schedstat`.
    pub fn read_schedstat(&mut self) -> Option<Schedstat> {
        Schedstat::parse(&self.read(&mut [0; 96])?)
    }

    fn open_and_read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let file = File::open(&self.path).ok()?;
        let length = file.read_at(buffer, 0).ok()?;
        let max_open = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTOR_SHARE;
        if OPEN_FILES.load(Relaxed) < max_open {
            OPEN_FILES.fetch_add(1, Relaxed);
            self.file = Some(file);
        }
        Some(length)
    }
}

impl Drop for CachedFile {
    fn drop(&mut self) {
        if self.file.is_some() {
            OPEN_FILES.fetch_sub(1, Relaxed);
        }
    }
}
