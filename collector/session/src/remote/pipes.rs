//! Carries standard input, output and error over the link.
//!
//! A sender waits while `WINDOW` chunks are not yet written at the other end. So a reader that pauses, as `less` does,
//! holds up its program and nothing else.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use fathom_linux::signals;
use rustix::event::PollFlags;

use super::link::{Link, is_ready};
use super::messages::{Message, PipeEvent, Stream};

const CHUNK_BYTES: usize = 64 << 10;
const WINDOW: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Pipes {
    link: Link,
    sources: HashMap<Stream, Source>,
    destinations: HashMap<Stream, Sender<Vec<u8>>>,
    writers: Vec<JoinHandle<()>>,
}

/// A file that is being sent. Dropping it ends that, and closes the file.
struct Source {
    state: Arc<SourceState>,
    /// Each lets one more chunk be sent.
    credits: Sender<()>,
    file: Arc<File>,
}

#[derive(Default)]
struct SourceState {
    is_closed: AtomicBool,
    is_finishing: AtomicBool,
}

impl Drop for Source {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
    }
}

/// Waits for the end of a stream that is being sent.
pub struct Sending {
    state: Arc<SourceState>,
    thread: JoinHandle<()>,
}

impl Sending {
    /// Sends what the pipe has now, and no more: a child that the program has left behind may keep it open for ever.
    pub fn finish(self) {
        self.state.is_finishing.store(true, SeqCst);
        let _ = self.thread.join();
    }
}

impl Pipes {
    pub fn new(link: Link) -> Pipes {
        Pipes { link, sources: HashMap::new(), destinations: HashMap::new(), writers: Vec::new() }
    }

    pub fn send_from(&mut self, stream: Stream, file: File) -> io::Result<Sending> {
        let (credits, taken_credits) = channel();
        for _ in 0..WINDOW {
            let _ = credits.send(());
        }
        let source = Source { state: Arc::default(), credits, file: Arc::new(file) };
        let (link, state, file) = (self.link.clone(), source.state.clone(), source.file.clone());
        let send = move || {
            send_chunks(&file, &state, &taken_credits, |chunk| {
                link.send_with(Message::Pipe(stream, PipeEvent::Data), chunk);
            });
            link.send(Message::Pipe(stream, PipeEvent::End));
        };
        let sending = Sending { state: source.state.clone(), thread: signals::spawn_thread("fathom-send", send)? };
        self.sources.insert(stream, source);
        Ok(sending)
    }

    pub fn deliver_to(&mut self, stream: Stream, file: File) -> io::Result<()> {
        let (sender, chunks) = channel::<Vec<u8>>();
        let link = self.link.clone();
        let write = move || {
            for chunk in chunks {
                if PatientWriter(&file).write_all(&chunk).is_err() {
                    return link.send(Message::Pipe(stream, PipeEvent::Closed));
                }
                link.send(Message::Pipe(stream, PipeEvent::Written));
            }
        };
        self.writers.push(signals::spawn_thread("fathom-deliver", write)?);
        self.destinations.insert(stream, sender);
        Ok(())
    }

    /// Takes a message from the other end. It never waits.
    pub fn take(&mut self, stream: Stream, event: PipeEvent, bytes: Vec<u8>) {
        match event {
            PipeEvent::Data => _ = self.destinations.get(&stream).map(|chunks| chunks.send(bytes)),
            PipeEvent::End => _ = self.destinations.remove(&stream),
            PipeEvent::Written => _ = self.sources.get(&stream).map(|source| source.credits.send(())),
            PipeEvent::Closed => _ = self.sources.remove(&stream),
        }
    }

    /// The files that are being sent.
    pub fn sources(&self) -> impl Iterator<Item = &File> {
        self.sources.values().map(|source| &*source.file)
    }

    /// Stops sending, and waits until all that has arrived is written.
    pub fn finish(self) {
        drop((self.sources, self.destinations));
        for writer in self.writers {
            let _ = writer.join();
        }
    }
}

fn send_chunks(mut file: &File, state: &SourceState, credits: &Receiver<()>, send: impl Fn(&[u8])) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut bytes_left = None;
    while !state.is_closed.load(SeqCst) {
        if bytes_left.is_none() && state.is_finishing.load(SeqCst) {
            bytes_left = Some(rustix::io::ioctl_fionread(file).unwrap_or(0));
        }
        if bytes_left == Some(0) {
            return;
        }
        if !is_ready(&file, PollFlags::IN, POLL_INTERVAL) || state.is_closed.load(SeqCst) {
            continue;
        }
        let Ok(length @ 1..) = file.read(&mut chunk) else { return };
        if credits.recv().is_err() {
            return;
        }
        send(&chunk[..length]);
        bytes_left = bytes_left.map(|left| left.saturating_sub(length as u64));
    }
}

/// Waits for a file that another process has made non-blocking, as Node does with the pipes that it shares.
struct PatientWriter<'a>(&'a File);

impl Write for PatientWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    is_ready(self.0, PollFlags::OUT, POLL_INTERVAL);
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
