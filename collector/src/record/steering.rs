//! Carries `pause`, `resume`, `mark` and `stop` to a live run: from its client, or through its own socket.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use fathom_schemas::daemon::{Control, Update};
use fathom_store::Run;

use crate::daemon::socket::{Connection, Listener};
use crate::{Error, Result, sys};

/// The socket in a live run's folder.
pub const CONTROL_FILE: &str = "control";
const CALLER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Order {
    pub control: Control,
    /// When it arrived, on the monotonic clock.
    pub time_ns: i64,
    /// Who waits to hear that it took effect.
    pub caller: Option<Connection>,
}

#[derive(Clone)]
pub struct Steering {
    orders: Sender<Order>,
    sampler: Arc<OnceLock<Thread>>,
}

impl Steering {
    pub fn new() -> (Steering, Receiver<Order>) {
        let (orders, received) = channel();
        (Steering { orders, sampler: Arc::default() }, received)
    }

    /// Makes the calling thread the one that orders wake.
    pub(super) fn wake_this_thread(&self) {
        self.sampler.get_or_init(thread::current);
    }

    pub fn send(&self, control: Control, caller: Option<Connection>) {
        let _ = self.orders.send(Order { control, time_ns: sys::now_ns(), caller });
        self.sampler.get().inspect(|thread| thread.unpark());
    }
}

/// Listens in the run's folder until it is dropped.
pub struct ControlSocket {
    listener: Arc<Listener>,
    path: PathBuf,
}

impl ControlSocket {
    pub fn open(run: &Run, steering: Steering) -> std::io::Result<ControlSocket> {
        let listener = Arc::new(Listener::bind(run.path(), CONTROL_FILE)?);
        let socket = ControlSocket { listener: listener.clone(), path: run.path().join(CONTROL_FILE) };
        thread::Builder::new().name("fathom-control".into()).spawn(move || {
            while let Ok(mut caller) = listener.accept() {
                if let Some(control) = caller.receive_within(CALLER_PATIENCE) {
                    steering.send(control, Some(caller));
                }
            }
        })?;
        Ok(socket)
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.listener.close();
    }
}

/// Steers a live run, and returns once that has taken effect. For `Stop`, that is when the run is published.
pub fn control(run: &Run, control: &Control) -> Result<()> {
    let not_live =
        || Error::refused(format!("run {} is not recording", run.id()), "`fathom list` shows which runs are.");
    let mut connection = Connection::open(run.path(), CONTROL_FILE).map_err(|_| not_live())?;
    connection.send(control).map_err(|_| not_live())?;
    match connection.receive() {
        Some(Update::Failed(failure)) => Err(Error::Failed(failure)),
        Some(_) => Ok(()),
        None => Err(not_live()),
    }
}
