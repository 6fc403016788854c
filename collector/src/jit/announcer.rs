//! Takes the journals that the agents of a launch send, so that none is missed however soon its process ends.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{Receiver, sync_channel};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, UCred};

/// Further ones are left to be found by their mapping.
const MAX_WAITING: usize = 256;

/// A journal or a ring, and who has sent it.
pub struct Announced<T> {
    pub pid: u32,
    /// Anyone can reach the socket, so the journal of another user counts only for a process of the run.
    pub is_own_users: bool,
    pub what: T,
}

impl<T> Announced<T> {
    pub fn with<U>(&self, what: U) -> Announced<U> {
        Announced { pid: self.pid, is_own_users: self.is_own_users, what }
    }
}

pub struct Announcer {
    socket: UnixDatagram,
    pub announcements: Receiver<Announced<File>>,
}

/// None once the socket has been shut down.
fn receive(socket: &UnixDatagram) -> Option<(UCred, Option<File>)> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
    let (mut control, mut sender, mut journal) = (RecvAncillaryBuffer::new(&mut room), None, None);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })
    .ok()?;
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmRights(descriptors) => journal = descriptors.last().map(File::from),
            RecvAncillaryMessage::ScmCredentials(credentials) => sender = Some(credentials),
            _ => {}
        }
    }
    Some((sender?, journal))
}

impl Announcer {
    /// Each announcement wakes the calling thread.
    pub fn listen(name: &str) -> io::Result<Announcer> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        rustix::net::sockopt::set_socket_passcred(&socket, true)?;
        let (theirs, (waiting, announcements), sampler) =
            (socket.try_clone()?, sync_channel(MAX_WAITING), std::thread::current());
        std::thread::Builder::new().name("fathom-agents".into()).spawn(move || {
            while let Some((sender, journal)) = receive(&theirs) {
                let (pid, is_own_users) =
                    (sender.pid.as_raw_nonzero().get() as u32, sender.uid == rustix::process::geteuid());
                let _ = journal.map(|what| waiting.try_send(Announced { pid, is_own_users, what }));
                sampler.unpark();
            }
        })?;
        Ok(Announcer { socket, announcements })
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
