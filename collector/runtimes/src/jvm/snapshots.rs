//! Has a running JVM write its perf map again and again, as `jcmd PID Compiler.perfmap` does, and reads each.

use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use fathom_core::generated::{Change, Method};
use fathom_core::{MonotonicNs, Pid};
use fathom_linux::clock;

use super::attach;
use crate::perf_map::{self, CleanupList, MapEntry, PrivateMap, TmpFolder};

pub const MODULE: &str = "[jvm]";
/// The delay before a snapshot doubles from the first of these to the second.
const FIRST_DELAY: Duration = Duration::from_millis(300);
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// The delay is at least this many times the last snapshot's duration, in which the JVM compiles nothing.
const DELAY_FACTOR: u32 = 50;
/// The most that a snapshot's duration counts for. One that took longer was held up by something else.
const LONGEST_COST: Duration = Duration::from_millis(300);
const MAX_MAP_BYTES: u64 = 256 << 20;

/// A JVM's code at some moment after `requested`.
pub struct Snapshot {
    pub requested: MonotonicNs,
    /// The error says why there will be no snapshots.
    entries: Result<Vec<MapEntry>, &'static str>,
}

impl Snapshot {
    /// Reads the map that the JVM has written.
    pub fn read(folder: &TmpFolder, requested: MonotonicNs) -> Option<Snapshot> {
        let mut map = Vec::new();
        folder.open_map()?.take(MAX_MAP_BYTES).read_to_end(&mut map).ok()?;
        Some(Snapshot { requested, entries: Ok(perf_map::parse(&map).collect()) })
    }

    pub fn changes(self) -> Result<impl Iterator<Item = Change>, &'static str> {
        Ok(self.entries?.into_iter().map(|entry| Change::Load(method(entry))))
    }
}

/// Parses a symbol such as `void shop.Till.open(int)`, or the name of one of the JVM's own stubs.
fn method(MapEntry { range, symbol }: MapEntry) -> Method {
    let mut method = Method { range, module: Some(MODULE.to_owned()), ..Method::default() };
    if let Some(bracket) = symbol.find('(')
        && symbol.ends_with(')')
        && let Some((_return_type, name)) = symbol[..bracket].split_once(' ')
        && name.contains('.')
    {
        method.name = name.to_owned();
        method.parameters = Some(symbol[bracket..].to_owned());
        method.language = Some("java");
    } else {
        method.name = symbol;
    }
    method
}

/// A JVM that may be asked for its map.
pub struct SnapshotSource {
    pub pid: Pid,
    pub folder: Arc<TmpFolder>,
    pub cleanup: CleanupList,
    /// Whether we have told it to write a map at its exit too. The private file must then stay.
    pub writes_at_exit: bool,
}

impl SnapshotSource {
    /// Has the JVM write its map, and reads that. None if the JVM is not ready yet, or has gone.
    fn take_snapshot(&self, requested: MonotonicNs) -> Result<Option<Snapshot>, &'static str> {
        let Some(stream) = attach::connect(self.pid, &self.folder)? else { return Ok(None) };
        let map = PrivateMap::claim(self.pid, self.folder.clone(), &self.cleanup);
        let outcome = match attach::run_command(stream, "Compiler.perfmap") {
            _ if !attach::is_running(self.pid) => Ok(None),
            // It may still write the map, so the file stays until its end.
            Err(_) => return Err(attach::NO_ANSWER),
            Ok(true) => Ok(Snapshot::read(&self.folder, requested)),
            Ok(false) => Err("it has no Compiler.perfmap, which came with Java 16"),
        };
        if !self.writes_at_exit {
            map.remove();
        }
        outcome
    }

    /// Takes a snapshot after each delay and at each request, until `requests` is closed or one fails.
    fn run(&self, requests: &Receiver<()>, snapshots: &Sender<Snapshot>) {
        let mut delay = FIRST_DELAY;
        while requests.recv_timeout(delay) != Err(RecvTimeoutError::Disconnected) {
            let began = Instant::now();
            let requested = clock::now();
            match self.take_snapshot(requested) {
                Ok(Some(snapshot)) => _ = snapshots.send(snapshot),
                Ok(None) => {}
                Err(problem) => {
                    let _ = snapshots.send(Snapshot { requested, entries: Err(problem) });
                    return;
                }
            }
            let cost = began.elapsed().min(LONGEST_COST);
            delay = (delay * 2).min(LONGEST_DELAY).max(cost * DELAY_FACTOR);
        }
    }
}

/// A thread that takes snapshots until this is dropped.
pub struct SnapshotThread {
    requests: Sender<()>,
    snapshots: Receiver<Snapshot>,
}

impl SnapshotThread {
    pub fn start(source: SnapshotSource) -> Option<SnapshotThread> {
        let (requests, threads_requests) = channel();
        let (threads_snapshots, snapshots) = channel();
        let builder = thread::Builder::new().name("fathom-jvm".into());
        builder.spawn(move || source.run(&threads_requests, &threads_snapshots)).ok()?;
        Some(SnapshotThread { requests, snapshots })
    }

    pub fn take_arrived(&self) -> Vec<Snapshot> {
        self.snapshots.try_iter().collect()
    }

    pub fn request_now(&self) {
        let _ = self.requests.send(());
    }

    /// Waits for the thread's end, and returns the snapshots that are left.
    pub fn finish(self) -> Vec<Snapshot> {
        drop(self.requests);
        self.snapshots.iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_loses_its_return_type_and_a_stub_keeps_its_name() {
        let name = |symbol: &str| method(MapEntry { range: 0..1, symbol: symbol.to_owned() }).name;
        assert_eq!(name("int[] shop.Till.open(int, long)"), "shop.Till.open");
        assert_eq!(name("StubRoutines (1)"), "StubRoutines (1)");
    }
}
