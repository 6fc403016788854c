//! Names the file, pipe or socket behind a descriptor.

use std::fs;
use std::net::SocketAddr;
use std::rc::Rc;

use fathom_core::{MonotonicNs, Tid};
use fathom_linux::{clock, proc};
use procfs::net::UnixNetEntries;
use procfs::process::Process;
use procfs::{FromBufRead, ProcResult};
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
    // The crate's own reader would fail on another socket's name that is not UTF-8.
    let unix_list = proc::read(format!("/proc/{tid}/net/unix")).unwrap_or_default();
    let unix_sockets = UnixNetEntries::from_buf_read(unix_list.as_bytes()).map(|list| list.0);
    if let Some(socket) = find(unix_sockets, |socket| socket.inode == inode) {
        return Some(match socket.path {
            Some(path) => format!("unix {}", path.display()),
            None => format!("unix socket:[{inode}]"),
        });
    }
    let process = Process::new(tid.0 as i32).ok()?;
    for list in [Process::tcp, Process::tcp6] {
        if let Some(socket) = find(list(&process), |socket| socket.inode == inode) {
            return Some(describe("tcp", socket.local_address, socket.remote_address));
        }
    }
    for list in [Process::udp, Process::udp6] {
        if let Some(socket) = find(list(&process), |socket| socket.inode == inode) {
            return Some(describe("udp", socket.local_address, socket.remote_address));
        }
    }
    None
}

fn find<T>(list: ProcResult<Vec<T>>, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
    list.ok()?.into_iter().find(is_wanted)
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
