//! Lines of JSON over Unix sockets, between processes of one user.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use fathom_linux::unix_socket;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A launch's command line is the longest message, and the kernel limits that to a few megabytes.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

pub struct Listener(UnixListener);

impl Listener {
    /// Replaces a stale socket. The caller must hold a lock that keeps others from binding this name.
    pub fn bind(folder: &Path, name: &str) -> io::Result<Listener> {
        let _ = fs::remove_file(folder.join(name));
        unix_socket::bind(folder, name).map(Listener)
    }

    /// Waits for a client of the same user, or root. Fails only after `close`.
    pub fn accept(&self) -> io::Result<Connection> {
        loop {
            match self.0.accept() {
                Ok((stream, _)) if is_trusted(&stream) => return Ok(Connection::new(stream)),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error),
                // Most likely the process is out of file descriptors for a moment.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    pub fn close(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

fn is_trusted(stream: &UnixStream) -> bool {
    // The folder's mode already keeps others out. This also holds where a file system ignores modes.
    rustix::net::sockopt::socket_peercred(stream)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid() || peer.uid.is_root())
}

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn new(stream: UnixStream) -> Connection {
        Connection(BufReader::new(stream))
    }

    pub fn open(folder: &Path, name: &str) -> io::Result<Connection> {
        unix_socket::connect(folder, name).map(Connection::new)
    }

    /// Another handle, for sending while this one receives.
    pub fn sender(&self) -> io::Result<Connection> {
        self.0.get_ref().try_clone().map(Connection::new)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_ref().write_all(&line)
    }

    /// Drops the message if sending it could block. A suspended client must not hold up a recorder.
    pub fn send_if_ready(&self, message: &impl Serialize) {
        // A Unix socket is writable only while most of its buffer is free, so room is left for what must be sent.
        let mut socket = [PollFd::new(self.0.get_ref(), PollFlags::OUT)];
        let is_writable = poll(&mut socket, Some(&Timespec::default())) == Ok(1);
        if is_writable {
            let _ = self.send(message);
        }
    }

    /// None once the peer has gone, or if its message is not a `T`.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = Vec::new();
        self.0.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).ok()?;
        serde_json::from_slice(&line).ok()
    }

    pub fn receive_within<T: DeserializeOwned>(&mut self, limit: Duration) -> Option<T> {
        self.0.get_ref().set_read_timeout(Some(limit)).ok()?;
        let message = self.receive();
        self.0.get_ref().set_read_timeout(None).ok()?;
        message
    }

    /// Ends the connection for every handle.
    pub fn close(&self) {
        let _ = self.0.get_ref().shutdown(std::net::Shutdown::Both);
    }
}
