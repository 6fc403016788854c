//! What kind of file a target's descriptor is, as far as that decides whether a signal shortens a transfer.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use crate::procfs;

/// `/dev/zero`, `/dev/urandom` and their like.
const MEMORY_DEVICES: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor {
    Pipe {
        blocks: bool,
    },
    Socket {
        blocks: bool,
        is_stream: bool,
        is_unix: bool,
    },
    Terminal,
    /// It gives or takes any number of bytes.
    Endless,
    /// Only a fatal signal shortens a read or write of it.
    File,
    Other,
}

impl Descriptor {
    pub fn of(tid: u32, fd: u32) -> Descriptor {
        let path = format!("/proc/{tid}/fd/{fd}");
        let Ok(file) = std::fs::metadata(&path) else { return Descriptor::Other };
        let kind = file.file_type();
        if kind.is_fifo() {
            Descriptor::Pipe { blocks: blocks(tid, fd) }
        } else if kind.is_socket() {
            let mut name = [0; 32];
            let length = rustix::fs::getxattr(&path, "system.sockprotoname", &mut name).unwrap_or(0);
            let protocol = &name[..length];
            let is_stream = match protocol {
                // Before Linux 5.15 every kind of Unix socket has this name.
                b"UNIX\0" => is_unix_stream(tid, file.ino()),
                _ => [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|stream| protocol.starts_with(stream)),
            };
            Descriptor::Socket { blocks: blocks(tid, fd), is_stream, is_unix: protocol.starts_with(b"UNIX") }
        } else if kind.is_char_device() {
            match rustix::fs::major(file.rdev()) {
                MEMORY_DEVICES => Descriptor::Endless,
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

fn blocks(tid: u32, fd: u32) -> bool {
    let flags = procfs::field(&format!("/proc/{tid}/fdinfo/{fd}"), "flags");
    flags.and_then(|octal| i32::from_str_radix(&octal, 8).ok()).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

fn is_unix_stream(tid: u32, inode: u64) -> bool {
    let inode = inode.to_string();
    let table = procfs::read(format!("/proc/{tid}/net/unix")).unwrap_or_default();
    table.lines().any(|line| {
        let columns: Vec<&str> = line.split_ascii_whitespace().collect();
        matches!(columns[..], [_, _, _, _, "0001", _, found, ..] if found == inode)
    })
}
