//! The maps of the Node processes that a launched program starts after its recording has ended. They still inherit our flags.

use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;

use fathom_schemas::daemon::Injection;
use fathom_store::Results;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{Ledger, PrivateMap};
use crate::jit::perf_map::{Scratch, pid_in_map_name};
use crate::{inject, sys};

/// How often the caller is asked whether to go on.
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub struct LateMaps {
    ledger: Ledger,
    injection: Injection,
}

impl LateMaps {
    pub fn new(results: &Results, injection: &Injection) -> LateMaps {
        LateMaps { ledger: Ledger::of(results), injection: injection.clone() }
    }

    /// Claims each such map as it appears, for as long as `goes_on` says.
    pub fn watch_while(&self, goes_on: impl Fn() -> bool) {
        if self.injection.causes_node_maps {
            // The run is saved, and nothing depends on this.
            let _ = self.watch(goes_on);
        }
    }

    fn watch(&self, goes_on: impl Fn() -> bool) -> io::Result<()> {
        let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&watcher, "/tmp", WatchFlags::CREATE)?;
        for entry in fs::read_dir("/tmp")?.flatten() {
            self.claim(&entry.file_name().to_string_lossy());
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&watcher, &mut buffer);
        while goes_on() {
            match events.next() {
                Ok(event) => self.claim(&event.file_name().unwrap_or_default().to_string_lossy()),
                Err(_) => _ = poll(&mut [PollFd::new(&watcher, PollFlags::IN)], Some(&POLL)),
            }
        }
        Ok(())
    }

    fn claim(&self, file_name: &str) {
        let Some(pid) = pid_in_map_name(file_name) else { return };
        if inject::is_of_launch(&self.injection, pid) && inject::causes_node_map(&self.injection, pid) {
            self.ledger.remove_orphans();
            PrivateMap::claim(&self.ledger, pid, Arc::new(Scratch::of(pid, sys::now_ns())));
        }
    }
}
