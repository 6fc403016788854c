//! A file of `/proc` that is read at every tick. Opening and closing it costs twice what reading it does.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::engine::Task;

/// All runs together keep at most one part in this many of the descriptors that the process may have.
const DESCRIPTOR_SHARE: u64 = 8;

static KEPT: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub struct Gauge {
    path: String,
    file: Option<File>,
}

impl Gauge {
    pub fn new(Task { pid, tid }: Task, name: &str) -> Gauge {
        Gauge::at(format!("/proc/{pid}/task/{tid}/{name}"))
    }

    pub fn at(path: String) -> Gauge {
        Gauge { path, file: None }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Option<String> {
        let length = match &self.file {
            Some(file) => file.read_at(buffer, 0).ok()?,
            None => {
                let file = File::open(&self.path).ok()?;
                let length = file.read_at(buffer, 0).ok()?;
                if KEPT.load(Relaxed) < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTOR_SHARE {
                    KEPT.fetch_add(1, Relaxed);
                    self.file = Some(file);
                }
                length
            }
        };
        Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        KEPT.fetch_sub(self.file.is_some().into(), Relaxed);
    }
}

/// A thread's scheduler counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedstat {
    pub cpu_ns: i64,
    /// Time spent ready, with no CPU.
    pub delay_ns: i64,
    /// How often it has got a CPU.
    pub timeslices: i64,
}

impl Schedstat {
    pub fn read(gauge: &mut Gauge) -> Option<Schedstat> {
        let text = gauge.read(&mut [0; 96])?;
        let mut numbers = text.split_ascii_whitespace().map(|word| word.parse().ok());
        Some(Schedstat { cpu_ns: numbers.next()??, delay_ns: numbers.next()??, timeslices: numbers.next()?? })
    }
}
