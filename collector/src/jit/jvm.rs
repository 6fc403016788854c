//! Asks a running HotSpot JVM for a perf map, as `jcmd PID Compiler.perfmap` does.
//!
//! The JVM opens its socket when it gets SIGQUIT and finds a trigger file. Any other SIGQUIT makes it print all its
//! stacks, or kills it, so the signal is sent only to one that is known to be ready for it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use memchr::memmem;

use super::perf_map::{self, Scratch};
use super::{Change, names};
use crate::daemon::socket;
use crate::private_maps::{Ledger, PrivateMap};
use crate::{procfs, signals};

pub const MODULE: &str = "[jvm]";
const NO_ANSWER: &str = "it did not answer";
const PATIENCE: Duration = Duration::from_secs(3);
const FIRST_REST: Duration = Duration::from_millis(300);
const LONGEST_REST: Duration = Duration::from_secs(3);
/// The JVM compiles nothing while it writes a map, so it spends at most one part in this many on that.
const REST_FACTOR: u32 = 50;
const MAX_MAP_BYTES: u64 = 256 << 20;

/// Its code at a moment after `asked_ns`; or why there will be none.
pub struct Snapshot {
    pub asked_ns: i64,
    entries: Result<Vec<(Range<u64>, String)>, &'static str>,
}

impl Snapshot {
    /// Reads the map that the JVM has written.
    pub fn take(scratch: &Scratch, asked_ns: i64) -> Option<Snapshot> {
        let mut bytes = Vec::new();
        scratch.open_map()?.take(MAX_MAP_BYTES).read_to_end(&mut bytes).ok()?;
        Some(Snapshot { asked_ns, entries: Ok(perf_map::parse(&bytes).collect()) })
    }

    pub fn changes(self) -> Result<impl Iterator<Item = Change>, &'static str> {
        Ok(self.entries?.into_iter().map(|(range, symbol)| Change::Load(names::of_java(range, &symbol))))
    }
}

/// Whether attaching is turned off, by a flag or by what the JVM says of itself.
fn refuses_attach(pid: u32, scratch: &Scratch) -> bool {
    let options =
        ["cmdline", "environ"].map(|file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).concat();
    let folders = scratch.folder().read_dir().into_iter().flatten().flatten();
    let mut counters = folders.filter(|entry| entry.file_name().to_string_lossy().starts_with("hsperfdata_"));
    let counters = counters.find_map(|entry| {
        let mut bytes = Vec::new();
        crate::binary::open_regular(&entry.path().join(scratch.pid.to_string()))
            .ok()?
            .0
            .take(1 << 20)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes)
    });
    let key = b"sun.rt.jvmCapabilities\0";
    let capability = counters
        .and_then(|bytes| bytes[memmem::find(&bytes, key)? + key.len()..].iter().copied().find(|&byte| byte != 0));
    capability == Some(b'0') || memmem::find(&options, b"+DisableAttachMechanism").is_some()
}

fn is_ready(pid: u32) -> bool {
    let caught =
        procfs::field(&format!("/proc/{pid}/status"), "SigCgt").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    caught.is_some_and(|mask| mask >> (signals::SIGQUIT - 1) & 1 == 1) && has_thread(pid, "Signal ")
}

/// A long name is cut at its end, or from Java 26 on in its middle.
fn has_thread(pid: u32, prefix: &str) -> bool {
    procfs::tids(pid)
        .into_iter()
        .any(|tid| procfs::Stat::of(pid, tid).is_some_and(|stat| stat.name.starts_with(prefix)))
}

/// Under `-Xrs` a JVM takes no signal, and listens from its start.
fn is_running(pid: u32) -> bool {
    is_ready(pid) || has_thread(pid, "Attach ")
}

/// None if the JVM is not ready yet, or has gone.
fn connect(pid: u32, scratch: &Scratch) -> Result<Option<UnixStream>, &'static str> {
    let (folder, name) = (scratch.folder(), format!(".java_pid{}", scratch.pid));
    let mut stream = socket::connect(&folder, &name);
    if stream.is_err() {
        if refuses_attach(pid, scratch) {
            return Err("it was started with -XX:+DisableAttachMechanism");
        } else if !is_ready(pid) {
            return Ok(None);
        }
        let (trigger, began) = (folder.join(format!(".attach_pid{}", scratch.pid)), Instant::now());
        let _ = fs::remove_file(&trigger);
        File::create_new(&trigger).map_err(|_| "its /tmp cannot be written")?;
        signals::send(pid, signals::SIGQUIT);
        while stream.is_err() && began.elapsed() < PATIENCE && is_ready(pid) {
            std::thread::sleep(Duration::from_millis(5));
            stream = socket::connect(&folder, &name);
        }
        let _ = fs::remove_file(&trigger);
    }
    match stream {
        _ if !is_running(pid) => Ok(None),
        Err(_) => Err(NO_ANSWER),
        Ok(stream) => Ok(Some(stream)),
    }
}

fn ask_for_map(mut stream: UnixStream) -> io::Result<String> {
    let mut answer = String::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"1\0jcmd\0Compiler.perfmap\0\0\0")?;
    stream.take(4096).read_to_string(&mut answer)?;
    Ok(answer)
}

/// A JVM that may be asked for its map.
pub struct Target {
    pub pid: u32,
    pub scratch: Arc<Scratch>,
    pub ledger: Ledger,
    /// Whether we have told it to write a map at its exit too. The private file must then stay.
    pub writes_at_exit: bool,
}

impl Target {
    /// None if the JVM is not ready yet, or has gone.
    fn snapshot(&self, asked_ns: i64) -> Result<Option<Snapshot>, &'static str> {
        let Some(stream) = connect(self.pid, &self.scratch)? else { return Ok(None) };
        let map = PrivateMap::claim(&self.ledger, self.pid, self.scratch.clone());
        let outcome = match ask_for_map(stream) {
            _ if !is_running(self.pid) => Ok(None),
            // It may still write the map, so the file stays until its end.
            Err(_) => return Err(NO_ANSWER),
            Ok(answer) if answer.starts_with("0\n") => Ok(Snapshot::take(&self.scratch, asked_ns)),
            Ok(_) => Err("it has no Compiler.perfmap, which came with Java 16"),
        };
        if !self.writes_at_exit {
            map.remove();
        }
        outcome
    }
}

/// A thread that takes snapshots until this is dropped.
pub struct Jvm {
    hurry: Sender<()>,
    snapshots: Receiver<Snapshot>,
}

impl Jvm {
    pub fn watch(target: Target) -> Option<Jvm> {
        let ((hurry, hurried), (results, snapshots)) = (channel(), channel());
        let ask = move || {
            let mut rest = FIRST_REST;
            while hurried.recv_timeout(rest) != Err(std::sync::mpsc::RecvTimeoutError::Disconnected) {
                let (began, asked_ns) = (Instant::now(), crate::sys::now_ns());
                let snapshot = match target.snapshot(asked_ns) {
                    Ok(snapshot) => snapshot,
                    Err(why) => return results.send(Snapshot { asked_ns, entries: Err(why) }).unwrap_or(()),
                };
                let _ = results.send(snapshot.unwrap_or(Snapshot { asked_ns: 0, entries: Ok(Vec::new()) }));
                rest = (rest * 2).min(LONGEST_REST).max(began.elapsed().min(LONGEST_REST / 10) * REST_FACTOR);
            }
        };
        std::thread::Builder::new().name("fathom-jvm".into()).spawn(ask).ok().map(|_| Jvm { hurry, snapshots })
    }

    pub fn arrived(&self) -> Vec<Snapshot> {
        self.snapshots.try_iter().collect()
    }

    /// Waits for one more, and for the thread's end.
    pub fn finish(self, asks_again: bool) -> Vec<Snapshot> {
        let _ = asks_again.then(|| self.hurry.send(()));
        drop(self.hurry);
        self.snapshots.iter().collect()
    }
}
