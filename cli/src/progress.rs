//! A progress line on standard error. It shows only on a terminal, and only once work has taken a moment.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use fathom_schemas::text::printable;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(300);
const TICK: Duration = Duration::from_millis(100);

/// Dropping it clears the line.
pub struct Progress {
    bar: ProgressBar,
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn start(message: &str) -> Progress {
        let style =
            ProgressStyle::with_template("{spinner} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::hidden().with_style(style).with_message(printable(message).into_owned());
        let ((alive, ended), shown) = (channel::<()>(), bar.clone());
        let tick = move || {
            if ended.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    shown.tick();
                }
            }
        };
        let thread =
            std::io::IsTerminal::is_terminal(&std::io::stderr()).then(|| std::thread::Builder::new().spawn(tick).ok());
        Progress { bar, ticker: thread.flatten().map(|thread| (alive, thread)) }
    }

    /// Clears the line, for a thread that is about to end the process.
    pub fn eraser(&self) -> impl FnOnce() + Send + use<> {
        let bar = self.bar.clone();
        move || bar.finish_and_clear()
    }

    pub fn say(&self, message: String) {
        self.bar.set_message(printable(&message).into_owned());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.ticker.take() {
            drop(alive);
            let _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}
