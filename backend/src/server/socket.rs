//! A client's socket, with a timeout on writes and a count of what is still to be written.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

#[derive(Default)]
struct Progress {
    total_bytes: u64,
    sent_bytes: u64,
}

/// The answers that a connection is sending. An answer is one allocation, so all of it is held until its end is sent.
#[derive(Clone, Default)]
pub struct Unsent(Arc<Mutex<Progress>>);

impl Unsent {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, bytes: u64) {
        self.progress().total_bytes += bytes;
    }

    pub fn held_bytes(&self) -> u64 {
        self.progress().total_bytes
    }

    fn note_sent(&self, bytes: usize) {
        let mut progress = self.progress();
        progress.sent_bytes += bytes as u64;
        if progress.sent_bytes >= progress.total_bytes {
            *progress = Progress::default();
        }
    }
}

pub struct Socket {
    stream: TcpStream,
    timeout: Duration,
    /// Set while a write waits for the client to read.
    deadline: Option<Pin<Box<Sleep>>>,
    unsent: Unsent,
}

impl Socket {
    pub fn new(stream: TcpStream, timeout: Duration, unsent: Unsent) -> Socket {
        Socket { stream, timeout, deadline: None, unsent }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(context, slices) {
            self.deadline = None;
            return Poll::Ready(written.inspect(|&bytes| self.unsent.note_sent(bytes)));
        }
        let timeout = self.timeout;
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)));
        ready!(deadline.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    /// Without this, hyper would copy each answer into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
