//! Makes private the maps of the Node processes that a launched program starts after its recording has ended.
//! They still inherit our flags.

use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;

use fathom_core::Pid;
use fathom_linux::clock;
use fathom_schemas::daemon::Injection;
use fathom_store::Results;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::launch;
use crate::perf_map::{CleanupList, PrivateMap, TmpFolder, pid_in_map_name};

/// How often the caller is asked whether to go on.
const POLL_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Watches `/tmp` for as long as `goes_on` says.
pub fn protect_late_perf_maps(results: &Results, injection: &Injection, goes_on: impl Fn() -> bool) {
    if !injection.causes_node_maps {
        return;
    }
    let cleanup = CleanupList::of(results);
    let claim = |file_name: &str| {
        let Some(pid) = pid_in_map_name(file_name).map(Pid) else { return };
        if launch::is_of_launch(injection, pid) && launch::has_caused_map(injection, pid) {
            cleanup.remove_orphans();
            PrivateMap::claim(pid, Arc::new(TmpFolder::of(pid, clock::now())), &cleanup);
        }
    };
    // The run is saved, and nothing depends on this.
    let _ = watch_tmp(claim, goes_on);
}

/// Calls `found` with the name of each file that is in `/tmp`, and then of each new one.
fn watch_tmp(found: impl Fn(&str), goes_on: impl Fn() -> bool) -> io::Result<()> {
    let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    inotify::add_watch(&watcher, "/tmp", WatchFlags::CREATE)?;
    for entry in fs::read_dir("/tmp")?.flatten() {
        found(&entry.file_name().to_string_lossy());
    }
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    while goes_on() {
        if let Ok(event) = events.next() {
            found(&event.file_name().unwrap_or_default().to_string_lossy());
        } else {
            let _ = poll(&mut [PollFd::new(&watcher, PollFlags::IN)], Some(&POLL_PERIOD));
        }
    }
    Ok(())
}
