//! HotSpot's attach protocol, by which `jcmd` gives a running JVM a command.
//!
//! The JVM opens its socket when it gets SIGQUIT and finds a trigger file. Any other SIGQUIT makes it print all its
//! stacks, or kills it, so the signal is sent only to one that is known to be ready for it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use fathom_core::{Pid, Task};
use fathom_linux::proc::{self, Stat};
use fathom_linux::{signals, unix_socket};
use fathom_symbols::open_regular;
use memchr::memmem;

use super::launch;
use crate::perf_map::TmpFolder;

pub const NO_ANSWER: &str = "it did not answer";
const TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_EVERY: Duration = Duration::from_millis(5);
const MAX_ANSWER_BYTES: u64 = 4096;
const MAX_COUNTERS_BYTES: u64 = 1 << 20;

/// Connects to the JVM's socket. None if the JVM is not ready yet, or has gone. The error says why it never will be.
pub fn connect(pid: Pid, tmp: &TmpFolder) -> Result<Option<UnixStream>, &'static str> {
    let folder = tmp.path();
    let socket_name = format!(".java_pid{}", tmp.inner_pid);
    let mut stream = unix_socket::connect(&folder, &socket_name);
    if stream.is_err() {
        if refuses_attach(pid, tmp) {
            return Err("it was started with -XX:+DisableAttachMechanism");
        }
        if !is_ready_for_signal(pid) {
            return Ok(None);
        }
        let trigger = folder.join(format!(".attach_pid{}", tmp.inner_pid));
        let began = Instant::now();
        let _ = fs::remove_file(&trigger);
        File::create_new(&trigger).map_err(|_| "its /tmp cannot be written")?;
        signals::send(pid, signals::SIGQUIT);
        while stream.is_err() && began.elapsed() < TIMEOUT && is_ready_for_signal(pid) {
            std::thread::sleep(CONNECT_EVERY);
            stream = unix_socket::connect(&folder, &socket_name);
        }
        let _ = fs::remove_file(&trigger);
    }
    if !is_running(pid) {
        return Ok(None);
    }
    stream.map(Some).map_err(|_| NO_ANSWER)
}

/// Runs a command of `jcmd`'s, and returns whether it succeeded.
pub fn run_command(mut stream: UnixStream, command: &str) -> io::Result<bool> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    // The protocol's version, the operation, and its three arguments.
    stream.write_all(format!("1\0jcmd\0{command}\0\0\0").as_bytes())?;
    let mut answer = String::new();
    stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer)?;
    Ok(answer.starts_with("0\n"))
}

/// Whether the JVM has started and not yet ended. Under `-Xrs` it takes no signal, and listens from its start.
pub fn is_running(pid: Pid) -> bool {
    is_ready_for_signal(pid) || has_thread(pid, "Attach ")
}

fn is_ready_for_signal(pid: Pid) -> bool {
    proc::catches_signal(pid, signals::SIGQUIT) && has_thread(pid, "Signal ")
}

/// Whether a thread's name begins with `prefix`. A long name is cut at its end, or from Java 26 on in its middle.
fn has_thread(pid: Pid, prefix: &str) -> bool {
    let has_prefix = |tid| Stat::of(Task { pid, tid }).is_some_and(|stat| stat.name.starts_with(prefix));
    proc::tids(pid).into_iter().any(has_prefix)
}

/// Whether attaching is turned off, by a flag or by what the JVM says of itself.
fn refuses_attach(pid: Pid, tmp: &TmpFolder) -> bool {
    attach_capability(tmp) == Some(b'0') || launch::has_flag(pid, "+DisableAttachMechanism") == Some(true)
}

/// The first digit of the counter `sun.rt.jvmCapabilities`, which is 1 if the JVM can be attached to.
fn attach_capability(tmp: &TmpFolder) -> Option<u8> {
    let counters = read_counters(tmp)?;
    let name = b"sun.rt.jvmCapabilities\0";
    let after_name = memmem::find(&counters, name)? + name.len();
    counters[after_name..].iter().copied().find(|&byte| byte != 0)
}

/// The JVM's performance counters, from `/tmp/hsperfdata_USER/PID`.
fn read_counters(tmp: &TmpFolder) -> Option<Vec<u8>> {
    let entries = tmp.path().read_dir().ok()?.flatten();
    let mut folders = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("hsperfdata_"));
    folders.find_map(|folder| {
        let (file, _) = open_regular(&folder.path().join(tmp.inner_pid.to_string())).ok()?;
        let mut counters = Vec::new();
        file.take(MAX_COUNTERS_BYTES).read_to_end(&mut counters).ok()?;
        Some(counters)
    })
}
