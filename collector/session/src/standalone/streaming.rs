//! Passes a run on while it is recorded, on a thread of its own, so that a slow disk or network holds nothing up.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fathom_core::{Error, Result};
use fathom_linux::signals;
use fathom_schemas::daemon::Control;
use fathom_store::{Results, Run, stream};
use fathom_symbols::lock;

use crate::control::control;

/// With a commit every 0.4 s, what has been passed on is never more than half a second old.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where a run goes.
pub trait Sink: Send + 'static {
    /// Takes what the run has gained since the last call.
    fn write_news(&mut self, run: &Run) -> io::Result<()>;
}

impl Sink for stream::file::Writer {
    fn write_news(&mut self, run: &Run) -> io::Result<()> {
        self.write_news(run)
    }
}

pub struct Streaming<S> {
    results: Results,
    /// None once it has been taken back.
    sink: Mutex<Option<io::Result<S>>>,
}

impl<S: Sink> Streaming<S> {
    /// Follows the one run that will appear in `results`. If the sink fails, the recording is stopped.
    pub fn start(results: &Results, sink: S) -> Result<Arc<Streaming<S>>> {
        let streaming = Arc::new(Streaming { results: results.clone(), sink: Mutex::new(Some(Ok(sink))) });
        let polled = streaming.clone();
        let poll = move || {
            while polled.flush() {
                std::thread::sleep(POLL_INTERVAL);
            }
            let has_failed = lock(&polled.sink).is_some();
            if has_failed && let Ok(run) = polled.run() {
                let _ = control(&run, &Control::Stop);
            }
        };
        signals::spawn_thread("fathom-stream", poll).map_err(Error::system("start a thread"))?;
        Ok(streaming)
    }

    pub fn run(&self) -> Result<Run> {
        Ok(self.results.find("last")?)
    }

    /// Passes on what is new, and returns whether the sink will take more.
    pub fn flush(&self) -> bool {
        let mut state = lock(&self.sink);
        let Some(Ok(sink)) = &mut *state else { return false };
        let written = self.run().map_or(Ok(()), |run| sink.write_news(&run));
        written.map_err(|cause| *state = Some(Err(cause))).is_ok()
    }

    /// Passes on the rest, and returns the sink or its first error.
    pub fn finish(&self) -> io::Result<S> {
        self.flush();
        lock(&self.sink).take().unwrap_or_else(|| Err(io::ErrorKind::BrokenPipe.into()))
    }
}
