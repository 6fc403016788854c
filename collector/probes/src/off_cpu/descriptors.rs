//! Names the file, pipe or socket behind a descriptor.

use std::fs;
use std::net::SocketAddr;
use std::rc::Rc;

use fathom_core::{MonotonicNs, Tid};
use fathom_linux::{clock, proc};
use procfs::net::{TcpNetEntries, UdpNetEntries, UnixNetEntries};
use procfs::{FromBufRead, FromBufReadSI, current_system_info};
use rustc_hash::FxHashMap;

/// A host's lists of sockets can be long, so reading them may take only one part in this many of the time.
const LOOKUP_COST_RATIO: i64 = 100;
/// How much unused time is saved up as credit, so that the first few lookups need not wait for their share.
const FREE_LOOKUPS_NS: i64 = 2_000_000_000;
/// The cache of names is emptied when it has this many.
const MAX_SOCKETS: usize = 10_000;

#[derive(Default)]
pub struct Descriptors {
    /// By inode.
    socket_names: FxHashMap<u64, Rc<str>>,
    no_lookup_until: MonotonicNs,
}

impl Descriptors {
    pub fn name(&mut self, tid: Tid, descriptor: u32) -> Rc<str> {
        let Ok(link) = fs::read_link(format!("/proc/{tid}/fd/{descriptor}")) else {
            return format!("descriptor {descriptor}").into();
        };
        let link = link.to_string_lossy();
        let Some(inode) = socket_inode(&link) else { return link.into() };
        if let Some(known) = self.socket_names.get(&inode) {
            return known.clone();
        }
        if self.socket_names.len() >= MAX_SOCKETS {
            self.socket_names.clear();
        }
        let name: Rc<str> = self.look_up_if_affordable(tid, inode).as_deref().unwrap_or(&link).into();
        self.socket_names.insert(inode, name.clone());
        name
    }

    fn look_up_if_affordable(&mut self, tid: Tid, inode: u64) -> Option<String> {
        let began = clock::now();
        if began < self.no_lookup_until {
            return None;
        }
        let name = socket_name(tid, inode);
        let cost_ns = clock::now() - began;
        self.no_lookup_until = self.no_lookup_until.max(began - FREE_LOOKUPS_NS) + cost_ns * LOOKUP_COST_RATIO;
        name
    }
}

/// The number in a link such as `socket:[1234]`.
fn socket_inode(link: &str) -> Option<u64> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// Searches the lists of the thread's network namespace.
fn socket_name(tid: Tid, inode: u64) -> Option<String> {
    let rows = |list: &str| rows_with(&inode.to_string(), &format!("/proc/{tid}/net/{list}"));
    if let Ok(UnixNetEntries(sockets)) = UnixNetEntries::from_buf_read(rows("unix").as_bytes())
        && let Some(socket) = sockets.iter().find(|socket| socket.inode == inode)
    {
        return Some(match &socket.path {
            Some(path) => format!("unix {}", path.display()),
            None => format!("unix socket:[{inode}]"),
        });
    }
    for list in ["tcp", "tcp6"] {
        if let Ok(TcpNetEntries(sockets)) = TcpNetEntries::from_buf_read(rows(list).as_bytes(), current_system_info())
            && let Some(socket) = sockets.iter().find(|socket| socket.inode == inode)
        {
            return Some(describe("tcp", socket.local_address, socket.remote_address));
        }
    }
    for list in ["udp", "udp6"] {
        if let Ok(UdpNetEntries(sockets)) = UdpNetEntries::from_buf_read(rows(list).as_bytes(), current_system_info())
            && let Some(socket) = sockets.iter().find(|socket| socket.inode == inode)
        {
            return Some(describe("udp", socket.local_address, socket.remote_address));
        }
    }
    None
}

/// A list's header, and the rows that have `text`. Parsing all would be slow, and fail on any one odd socket's name.
fn rows_with(text: &str, path: &str) -> String {
    let list = proc::read(path).unwrap_or_default();
    let mut lines = list.split_inclusive('\n');
    let header = lines.next();
    header.into_iter().chain(lines.filter(|row| row.contains(text))).collect()
}

fn describe(protocol: &str, local: SocketAddr, peer: SocketAddr) -> String {
    // An IPv4 address is shown as one, also on an IPv6 socket.
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    if peer.port() == 0 {
        format!("{protocol} {}", plain(local))
    } else {
        format!("{protocol} {} to {}", plain(local), plain(peer))
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_socket_is_named_by_its_ends() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let name = Descriptors::default().name(Tid(std::process::id()), stream.as_raw_fd() as u32);
        assert_eq!(*name, format!("tcp {} to {}", stream.local_addr().unwrap(), stream.peer_addr().unwrap()));
    }
}
