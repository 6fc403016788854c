//! Names the file, pipe or socket behind a descriptor.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::{procfs, sys};

/// A host's list of sockets can be long, so reading it may take one part in this many of the time.
const LOOKUP_SHARE: i64 = 100;
/// The first few lookups need not wait for their share.
const FREE_LOOKUPS_NS: i64 = 2_000_000_000;
const MAX_SOCKETS: usize = 10_000;

#[derive(Default)]
pub struct Descriptors {
    /// By the link's text, such as `socket:[1234]`.
    sockets: FxHashMap<String, Rc<str>>,
    rests_until_ns: i64,
}

impl Descriptors {
    pub fn name(&mut self, tid: u32, descriptor: u32) -> Rc<str> {
        let Ok(link) = std::fs::read_link(format!("/proc/{tid}/fd/{descriptor}")) else {
            return format!("descriptor {descriptor}").into();
        };
        let link = link.to_string_lossy();
        let Some(inode) = link.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']')) else {
            return link.into();
        };
        if let Some(known) = self.sockets.get(&*link) {
            return known.clone();
        }
        if self.sockets.len() >= MAX_SOCKETS {
            self.sockets.clear();
        }
        let began_ns = sys::now_ns();
        let found = (began_ns >= self.rests_until_ns).then(|| socket_name(tid, inode)).flatten();
        self.rests_until_ns =
            self.rests_until_ns.max(began_ns - FREE_LOOKUPS_NS) + (sys::now_ns() - began_ns) * LOOKUP_SHARE;
        self.sockets.entry(link.to_string()).or_insert(found.as_deref().unwrap_or(&link).into()).clone()
    }
}

fn socket_name(tid: u32, inode: &str) -> Option<String> {
    ["unix", "tcp", "tcp6", "udp", "udp6"].into_iter().find_map(|list| {
        procfs::read(format!("/proc/{tid}/net/{list}"))?.lines().find_map(|line| describe(list, line, inode))
    })
}

fn describe(list: &str, line: &str, inode: &str) -> Option<String> {
    let fields: Vec<&str> = line.contains(inode).then(|| line.split_ascii_whitespace().collect())?;
    if list == "unix" {
        let path = fields.get(7).map_or_else(|| format!("socket:[{inode}]"), |path| path.to_string());
        return (*fields.get(6)? == inode).then(|| format!("unix {path}"));
    }
    let (own, peer) = (address(fields.get(1)?)?, address(fields.get(2)?)?);
    let to = if peer.port() == 0 { String::new() } else { format!(" to {peer}") };
    (*fields.get(9)? == inode).then(|| format!("{} {own}{to}", list.trim_end_matches('6')))
}

/// The kernel prints each 32-bit word of an address as the processor reads it.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(host.get(8 * at..8 * at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..host.len() / 8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = match <[u8; 16]>::try_from(&*bytes) {
        Ok(long) => Ipv6Addr::from(long).to_canonical(),
        Err(_) => Ipv4Addr::from(<[u8; 4]>::try_from(&*bytes).ok()?).into(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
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
        let name = Descriptors::default().name(std::process::id(), stream.as_raw_fd() as u32);
        assert_eq!(*name, format!("tcp {} to {}", stream.local_addr().unwrap(), stream.peer_addr().unwrap()));
    }
}
