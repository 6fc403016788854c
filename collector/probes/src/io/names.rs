//! The name of each file that calls refer to.
//!
//! A descriptor that no record has named is looked up in `/proc`. That happens after its call, when the number may be
//! another file's. So the name is *unsettled* until the calls have been read up to the lookup, and is withdrawn if one
//! of them closes the descriptor.

use std::rc::Rc;

use fathom_agent_trace::io::{FileId, Naming};
use fathom_core::{Pid, RunNs};
use rustc_hash::FxHashMap;

use super::socket_names::{address_text, from_description};
use crate::off_cpu::descriptors::Descriptors;

/// A name that is not used while this many others are defined, twice over, is dropped.
const GENERATION_NAMES: usize = 200_000;

/// Which end of a connection a socket is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Server,
}

#[derive(Clone)]
pub struct Name {
    pub text: Rc<str>,
    pub role: Option<Role>,
}

impl Name {
    fn new(text: String) -> Name {
        let role = match text.split(' ').nth(1).filter(|_| !text.starts_with(['/', '.'])) {
            Some("to") => Some(Role::Client),
            Some("accepted") => Some(Role::Server),
            _ => None,
        };
        Name { text: text.into(), role }
    }

    fn of_descriptor(descriptor: i32) -> Name {
        Name::new(format!("descriptor {descriptor}"))
    }
}

struct Lookup {
    pid: Pid,
    descriptor: i32,
    time: RunNs,
}

#[derive(Default)]
pub struct Names {
    recent: FxHashMap<FileId, Name>,
    older: FxHashMap<FileId, Name>,
    unsettled: FxHashMap<FileId, Lookup>,
    descriptors: Descriptors,
}

/// Joins a path to its folder, and resolves `.` and `..` by their text.
fn join(folder: Option<&str>, path: &str) -> String {
    let folder = if path.starts_with('/') { Some("") } else { folder.filter(|folder| folder.starts_with('/')) };
    let Some(folder) = folder else { return format!("./{path}") };
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

/// A link of `/proc/PID/fd` without the inode, so that all pipes add up.
fn without_inode(link: &str) -> &str {
    match link.split_once(':') {
        Some((kind @ ("pipe" | "socket"), _)) => kind,
        Some(("anon_inode", kind)) => kind.trim_matches(['[', ']']),
        _ => link,
    }
}

impl Names {
    pub fn get(&mut self, file: FileId) -> Option<&Name> {
        if !self.older.is_empty()
            && let Some(name) = self.older.remove(&file)
        {
            self.recent.entry(file).or_insert(name);
        }
        self.recent.get(&file)
    }

    fn insert(&mut self, file: FileId, name: Name) {
        if self.recent.len() >= GENERATION_NAMES {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(file, name);
    }

    pub fn define(&mut self, file: FileId, naming: Naming, base: FileId, text: &[u8]) {
        if self.get(file).is_some() {
            return;
        }
        let base = self.get(base).map(|name| name.text.clone());
        let base = base.as_deref();
        let socket = |relation: &str| {
            let address = address_text(text)?;
            let protocol = base.and_then(|base| base.split(' ').next()).filter(|&word| word != "descriptor");
            Some(format!("{} {relation} {address}", protocol.unwrap_or("socket")))
        };
        let name = match naming {
            Naming::Path => Some(join(base, &String::from_utf8_lossy(text))),
            Naming::Plain => Some(without_inode(&String::from_utf8_lossy(text)).to_owned()),
            Naming::Connected => socket("to").or(base.map(str::to_owned)),
            Naming::Bound => socket("on").or(base.map(str::to_owned)),
            Naming::Accepted => base.map(|listener| match listener.split_once(" on ") {
                Some((protocol, address)) => {
                    format!("{} accepted on {address}", protocol.trim_end_matches(" accepted"))
                }
                None => "socket accepted".to_owned(),
            }),
        };
        if let Some(name) = name {
            self.insert(file, Name::new(name));
        }
    }

    /// Names a file by what its descriptor is `now`.
    pub fn look_up(&mut self, file: FileId, pid: Pid, descriptor: i32, now: RunNs) {
        let found = self.descriptors.describe(pid.main_thread(), descriptor as u32);
        let text = from_description(&found).unwrap_or_else(|| without_inode(&found.name).to_owned());
        self.insert(file, Name::new(text));
        self.unsettled.insert(file, Lookup { pid, descriptor, time: now });
    }

    /// Names a file whose descriptor is gone by that one's number.
    pub fn give_up_on(&mut self, file: FileId, descriptor: i32) {
        self.insert(file, Name::of_descriptor(descriptor));
    }

    pub fn closed(&mut self, file: FileId, time: RunNs) {
        if let Some(lookup) = self.unsettled.remove(&file)
            && time <= lookup.time
        {
            self.give_up_on(file, lookup.descriptor);
        }
    }

    /// The process becomes another program, which may close any descriptor.
    pub fn executing(&mut self, pid: Pid) {
        let doubtful: Vec<_> = self.unsettled.extract_if(|_, lookup| lookup.pid == pid).collect();
        for (file, lookup) in doubtful {
            self.give_up_on(file, lookup.descriptor);
        }
    }

    /// All calls up to `until` have been read.
    pub fn settle(&mut self, until: RunNs) {
        self.unsettled.retain(|_, lookup| lookup.time >= until);
    }

    pub fn is_settled(&self, file: FileId) -> bool {
        !self.unsettled.contains_key(&file)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn paths_are_joined_to_their_folders() {
        assert_eq!(join(Some("/srv/app"), "../data//./a.db"), "/srv/data/a.db");
        assert_eq!(join(Some("/srv"), "/../etc/hosts"), "/etc/hosts");
        assert_eq!([join(None, "a to b"), join(Some("descriptor 5"), "c")], ["./a to b", "./c"]);
    }

    #[test]
    fn a_name_is_withdrawn_if_its_descriptor_was_closed_before_the_lookup() {
        let file = std::fs::File::open("/dev/null").unwrap();
        let mut names = Names::default();
        let mut name_if_closed_at = |id, time| {
            names.look_up(FileId::unnamed(id), fathom_linux::proc::own_pid(), file.as_raw_fd(), RunNs(10));
            names.closed(FileId::unnamed(id), RunNs(time));
            names.get(FileId::unnamed(id)).unwrap().text.to_string()
        };
        assert_eq!(name_if_closed_at(1, 11), "/dev/null");
        assert_eq!(name_if_closed_at(2, 9), format!("descriptor {}", file.as_raw_fd()));
    }
}
