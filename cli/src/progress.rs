//! A progress line on standard error. It shows only on a terminal, and only once work has taken a moment.

use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use fathom_schemas::text::printable;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// How long work must take before the line appears.
const DELAY: Duration = Duration::from_millis(300);
/// The time between two steps of the spinner.
const TICK: Duration = Duration::from_millis(100);

/// A spinner with a message. Dropping it clears the line.
pub struct Progress {
    bar: ProgressBar,
    ticker: Option<Ticker>,
}

/// The thread that shows the line after the delay, and then turns its spinner.
struct Ticker {
    /// Nothing is sent. Dropping it ends the thread.
    keep_alive: Sender<()>,
    thread: JoinHandle<()>,
}

impl Ticker {
    fn spawn(bar: ProgressBar) -> Option<Ticker> {
        let (keep_alive, receiver) = channel::<()>();
        let tick = move || {
            let is_alive_after = |time| receiver.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if is_alive_after(DELAY) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while is_alive_after(TICK) {
                    bar.tick();
                }
            }
        };
        let thread = std::thread::Builder::new().spawn(tick).ok()?;
        Some(Ticker { keep_alive, thread })
    }
}

impl Progress {
    pub fn start(message: &str) -> Progress {
        let style =
            ProgressStyle::with_template("{spinner} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::hidden().with_style(style).with_message(printable(message).into_owned());
        let ticker = if std::io::stderr().is_terminal() { Ticker::spawn(bar.clone()) } else { None };
        Progress { bar, ticker }
    }

    /// Returns a function that clears the line, for a thread that is about to end the process.
    pub fn clearer(&self) -> impl FnOnce() + Send + use<> {
        let bar = self.bar.clone();
        move || bar.finish_and_clear()
    }

    pub fn set_message(&self, message: String) {
        self.bar.set_message(printable(&message).into_owned());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Ticker { keep_alive, thread }) = self.ticker.take() {
            drop(keep_alive);
            let _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}
