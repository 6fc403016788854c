//! What kind of file a target's descriptor is, as far as that decides whether a signal shortens a transfer.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use fathom_core::Tid;

use crate::proc;

/// The major number of `/dev/zero`, `/dev/urandom` and their like.
const MEMORY_DEVICE_MAJOR: u32 = 1;
/// `SOCK_STREAM`, as `/proc/net/unix` prints it.
const STREAM_TYPE: &str = "0001";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor {
    Pipe {
        is_blocking: bool,
    },
    Socket {
        is_blocking: bool,
        is_stream: bool,
        is_unix: bool,
    },
    Terminal,
    /// Such as `/dev/zero`. It gives or takes any number of bytes.
    MemoryDevice,
    /// Only a fatal signal shortens a read or write of it.
    File,
    Other,
}

impl Descriptor {
    pub fn of(tid: Tid, fd: u32) -> Descriptor {
        let path = format!("/proc/{tid}/fd/{fd}");
        let Ok(file) = std::fs::metadata(&path) else { return Descriptor::Other };
        let kind = file.file_type();
        if kind.is_fifo() {
            Descriptor::Pipe { is_blocking: is_blocking(tid, fd) }
        } else if kind.is_socket() {
            let mut name = [0; 32];
            let length = rustix::fs::getxattr(&path, "system.sockprotoname", &mut name).unwrap_or(0);
            let protocol = &name[..length];
            let is_stream = match protocol {
                // Before Linux 5.15 every kind of Unix socket has this name.
                b"UNIX\0" => is_unix_stream(tid, file.ino()),
                _ => [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|stream| protocol.starts_with(stream)),
            };
            Descriptor::Socket { is_blocking: is_blocking(tid, fd), is_stream, is_unix: protocol.starts_with(b"UNIX") }
        } else if kind.is_char_device() {
            match rustix::fs::major(file.rdev()) {
                MEMORY_DEVICE_MAJOR => Descriptor::MemoryDevice,
                // Consoles, pseudoterminals, and the serial ports of several drivers.
                4 | 5 | 136..=143 | 166 | 188 | 204 | 229 => Descriptor::Terminal,
                _ => Descriptor::Other,
            }
        } else if kind.is_file() || kind.is_block_device() {
            Descriptor::File
        } else {
            Descriptor::Other
        }
    }
}

fn is_blocking(tid: Tid, fd: u32) -> bool {
    let flags = proc::field(&format!("/proc/{tid}/fdinfo/{fd}"), "flags");
    flags.and_then(|octal| i32::from_str_radix(&octal, 8).ok()).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

/// Whether the Unix socket with this inode is a stream. The `procfs` crate refuses the whole table if the name of one
/// socket is not UTF-8.
fn is_unix_stream(tid: Tid, inode: u64) -> bool {
    let inode = inode.to_string();
    let table = proc::read(format!("/proc/{tid}/net/unix")).unwrap_or_default();
    table.lines().any(|line| {
        let columns: Vec<&str> = line.split_ascii_whitespace().collect();
        let [_, _, _, _, socket_type, _state, socket_inode, ..] = columns[..] else { return false };
        socket_type == STREAM_TYPE && socket_inode == inode
    })
}
