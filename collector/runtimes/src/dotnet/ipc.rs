//! The one command that Fathom sends over .NET's diagnostics IPC.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use fathom_core::Pid;
use fathom_linux::proc;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with, sockopt};

/// The magic, the message's size, the command set `Process`, its command `DisablePerfMap`, and two reserved bytes.
const DISABLE_PERF_MAP: &[u8; 20] = b"DOTNET_IPC_V1\0\x14\0\x04\x06\0\0";
/// The same header with the set `Server` and its `OK`, then an `HRESULT` of 0.
const SUCCESS: &[u8; 24] = b"DOTNET_IPC_V1\0\x18\0\xff\0\0\0\0\0\0\0";
/// The position of `starttime` in `/proc/PID/stat`, among the fields after the name.
const START_TICKS_FIELD: usize = 19;

/// A command that has been sent.
pub struct Request(UnixStream);

fn socket_name(pid: Pid) -> Option<String> {
    let stat = proc::read(format!("/proc/{pid}/stat"))?;
    let start_ticks = stat.rsplit_once(')')?.1.split_whitespace().nth(START_TICKS_FIELD)?;
    Some(format!("dotnet-diagnostic-{}-{start_ticks}-socket", proc::inner_pid(pid)?))
}

/// Asks a runtime to close its dump, without waiting. It has its socket in `temporary_folder`.
pub fn disable_perf_map(pid: Pid, temporary_folder: &Path) -> Option<Request> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    connect(&socket, &SocketAddrUnix::new(temporary_folder.join(socket_name(pid)?)).ok()?).ok()?;
    // Anyone can make a socket of that name.
    if sockopt::socket_peercred(&socket).ok()?.pid.as_raw_pid().cast_unsigned() != pid.0 {
        return None;
    }
    let mut stream = UnixStream::from(socket);
    stream.write_all(DISABLE_PERF_MAP).ok()?;
    Some(Request(stream))
}

impl Request {
    pub fn succeeds_by(mut self, deadline: Instant) -> bool {
        // After the deadline the socket stays non-blocking, so an answer that has come still counts.
        if self.0.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()))).is_ok() {
            let _ = self.0.set_nonblocking(false);
        }
        let mut answer = [0; SUCCESS.len()];
        self.0.read_exact(&mut answer).is_ok() && answer == *SUCCESS
    }
}
