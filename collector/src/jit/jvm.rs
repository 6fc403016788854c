//! Asks a running HotSpot JVM for a perf map, as `jcmd PID Compiler.perfmap` does.
//!
//! The JVM opens its socket when it gets SIGQUIT and finds a trigger file. Any other SIGQUIT makes it print all its
//! stacks, or kills it, so the signal is sent only to one that is known to be ready for it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use memchr::memmem;

use super::perf_map::{self, Scratch};
use super::{Change, names};
use crate::daemon::socket;
use crate::{procfs, signals};

pub const MODULE: &str = "[jvm]";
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
    /// Reads the map that the JVM has written, and removes it.
    pub fn take(scratch: &Scratch, asked_ns: i64) -> Option<Snapshot> {
        let mut bytes = Vec::new();
        scratch.open_map()?.take(MAX_MAP_BYTES).read_to_end(&mut bytes).ok()?;
        let _ = fs::remove_file(scratch.map_path());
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
    let is_dispatcher = |tid| procfs::Stat::of(pid, tid).is_some_and(|stat| stat.name == "Signal Dispatch");
    caught.is_some_and(|mask| mask >> (signals::SIGQUIT - 1) & 1 == 1)
        && procfs::tids(pid).into_iter().any(is_dispatcher)
}

/// Ok(false) if the JVM is not ready yet, or has gone.
fn write_map(pid: u32, scratch: &Scratch) -> Result<bool, &'static str> {
    let (folder, name) = (scratch.folder(), format!(".java_pid{}", scratch.pid));
    let mut stream = socket::connect(&folder, &name);
    if stream.is_err() {
        if refuses_attach(pid, scratch) {
            return Err("it was started with -XX:+DisableAttachMechanism");
        } else if !is_ready(pid) {
            return Ok(false);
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
    let mut answer = String::new();
    let asked = stream.and_then(|mut stream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"1\0jcmd\0Compiler.perfmap\0\0\0")?;
        stream.take(4096).read_to_string(&mut answer)
    });
    match asked {
        _ if !is_ready(pid) => Ok(false),
        Err(_) => Err("it did not answer"),
        Ok(_) if answer.starts_with("0\n") => Ok(true),
        Ok(_) => Err("it has no Compiler.perfmap, which came with Java 16"),
    }
}

/// A thread that takes snapshots until this is dropped.
pub struct Jvm {
    hurry: Sender<()>,
    snapshots: Receiver<Snapshot>,
}

impl Jvm {
    pub fn watch(pid: u32, scratch: Arc<Scratch>) -> Option<Jvm> {
        let ((hurry, hurried), (results, snapshots)) = (channel(), channel());
        let ask = move || {
            let mut rest = FIRST_REST;
            while hurried.recv_timeout(rest) != Err(std::sync::mpsc::RecvTimeoutError::Disconnected) {
                let (began, asked_ns) = (Instant::now(), crate::sys::now_ns());
                let snapshot = match write_map(pid, &scratch) {
                    Ok(is_written) => is_written.then(|| Snapshot::take(&scratch, asked_ns)).flatten(),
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
