//! Messages over a pair of pipes, with heartbeats, so that each side notices a connection that has died in silence.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use fathom_linux::signals;
use fathom_store::frames;
use fathom_store::stream::Mirror;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::messages::Message;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// More than the pipes' windows can fill, so only a run's pieces ever wait for room.
const QUEUED_MESSAGES: usize = 96;

/// The sending half. A thread writes its messages in order.
#[derive(Clone)]
pub struct Link(SyncSender<(Message, Vec<u8>)>);

impl Link {
    pub fn start(mut out: File) -> io::Result<Link> {
        let (sender, queue) = sync_channel(QUEUED_MESSAGES);
        let write_all = move || -> io::Result<()> {
            loop {
                match queue.recv_timeout(HEARTBEAT_INTERVAL) {
                    Ok((Message::Goodbye, _)) => return frames::write(&mut out, &Message::Goodbye, &[]),
                    Ok((message, bytes)) => frames::write(&mut out, &message, Vec::as_slice(&bytes))?,
                    Err(RecvTimeoutError::Timeout) => frames::write(&mut out, &Message::Heartbeat, &[])?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        };
        signals::spawn_thread("fathom-link", write_all)?;
        Ok(Link(sender))
    }

    /// Does nothing once the connection has failed. The receiving half reports that.
    pub fn send(&self, message: Message) {
        self.send_with(message, &[]);
    }

    pub fn send_with(&self, message: Message, bytes: &[u8]) {
        let _ = self.0.send((message, bytes.to_vec()));
    }

    /// Sends what a run has gained.
    pub fn send_news(&self, mirror: &mut Mirror) {
        let _ = mirror.send_news(&mut |piece, bytes| {
            self.send_with(Message::Run(piece), bytes);
            Ok(())
        });
    }
}

/// The receiving half.
pub struct Incoming(pub File);

impl Incoming {
    pub fn next(&mut self) -> io::Result<(Message, Vec<u8>)> {
        frames::read(self)
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !is_ready(&self.0, PollFlags::IN, SILENCE_LIMIT) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, format!("it was silent for {SILENCE_LIMIT:?}")));
        }
        self.0.read(buffer)
    }
}

/// Waits until a read or a write would not block, and returns whether that was within `limit`.
pub fn is_ready(file: &impl AsFd, flags: PollFlags, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).unwrap_or_default();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, flags)], Some(&limit))) != Ok(0)
}
