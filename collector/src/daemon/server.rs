//! The daemon's side: a thread for each client, and an exit when nobody has needed it for a while.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use fathom_schemas::daemon::{Control, Hello, Recording, Request, Update};
use fathom_store::Results;

use super::socket::{Connection, Listener};
use super::{SOCKET_FILE, build, make_home};
use crate::cache::{Cache, lock};
use crate::record::{Order, Steering, record};
use crate::signals::{self, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SignalSet};
use crate::{Error, Result, machine, sys};

const IDLE_EXIT: Duration = Duration::from_secs(120);
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
/// Makes the main thread look at once whether it may exit.
const WAKE: i32 = SIGUSR1;

struct Daemon {
    results: Results,
    cache: Arc<Cache>,
    hello: Hello,
    /// Each client's thread, with its run if it has started one.
    clients: Mutex<HashMap<ThreadId, Option<Steering>>>,
    last_used: Mutex<Instant>,
    is_retiring: AtomicBool,
    is_shutting_down: AtomicBool,
    /// Clients that hear of the exit by the end of their connection.
    mourners: Mutex<Vec<Connection>>,
}

impl Daemon {
    /// Also prepares the process, so call it before any thread starts.
    fn new(results: &Results) -> (Arc<Daemon>, SignalSet) {
        let hello = Hello {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            build: build(),
            footing: machine::footing(),
            recordings: 0,
            cache_bytes: 0,
        };
        let signals = SignalSet::of(&[SIGTERM, SIGINT, SIGHUP, WAKE]);
        signals.block();
        signals::set_ignored(libc::SIGCHLD, false);
        machine::raise_limits();
        sys::keep_allocator_lean();
        let daemon = Daemon {
            results: results.clone(),
            cache: Arc::default(),
            hello,
            clients: Mutex::default(),
            last_used: Mutex::new(Instant::now()),
            is_retiring: AtomicBool::new(false),
            is_shutting_down: AtomicBool::new(false),
            mourners: Mutex::default(),
        };
        (Arc::new(daemon), signals)
    }

    fn welcome(self: &Arc<Self>, connection: Connection) {
        let (daemon, mut clients) = (self.clone(), lock(&self.clients));
        let spawned = thread::Builder::new().name("fathom-client".into()).spawn(move || {
            daemon.attend(connection);
            lock(&daemon.clients).remove(&thread::current().id());
            signals::send(std::process::id(), WAKE);
        });
        clients.extend(spawned.ok().map(|thread| (thread.thread().id(), None)));
    }

    fn attend(&self, mut connection: Connection) -> Option<()> {
        let recordings = lock(&self.clients).values().flatten().count() as u32;
        connection.send(&Hello { recordings, cache_bytes: self.cache.bytes(), ..self.hello.clone() }).ok()?;
        match connection.receive_within(REQUEST_PATIENCE)? {
            Request::Record(request) => self.record(&request, connection)?,
            Request::Retire => self.is_retiring.store(true, SeqCst),
            Request::Shutdown => {
                self.shut_down();
                lock(&self.mourners).push(connection);
            }
        }
        *lock(&self.last_used) = Instant::now();
        Some(())
    }

    fn record(&self, request: &Recording, connection: Connection) -> Option<()> {
        let (steering, orders) = Steering::new();
        lock(&self.clients).insert(thread::current().id(), Some(steering.clone()));
        if self.is_shutting_down.load(SeqCst) {
            steering.send(Control::Stop, None);
        }
        record_for_client(request, &self.results, &self.cache, (steering, orders), connection)
    }

    fn shut_down(&self) {
        self.is_shutting_down.store(true, SeqCst);
        self.is_retiring.store(true, SeqCst);
        lock(&self.clients).values().flatten().for_each(|run| run.send(Control::Stop, None));
    }

    /// Takes signals for as long as `goes_on` says.
    fn wait_while(&self, signals: SignalSet, goes_on: impl Fn() -> bool) {
        while goes_on() {
            if signals.wait(Duration::from_secs(1)).is_some_and(|signal| signal != WAKE) {
                self.shut_down();
            }
        }
    }

    fn has_clients(&self) -> bool {
        !lock(&self.clients).is_empty()
    }
}

fn record_for_client(
    request: &Recording,
    results: &Results,
    cache: &Arc<Cache>,
    (steering, orders): (Steering, Receiver<Order>),
    mut connection: Connection,
) -> Option<()> {
    let replies = connection.sender().ok()?;
    let from_client = steering.clone();
    let listen = move || {
        while let Some(control) = connection.receive() {
            from_client.send(control, None);
        }
        // A client that was killed leaves a saved run, not one that records for ever.
        from_client.send(Control::Stop, None);
    };
    thread::Builder::new().name("fathom-orders".into()).spawn(listen).ok()?;
    record(request, results, cache, (steering, orders), &|update| match update {
        Update::Progress { .. } => replies.offer(&update),
        _ => _ = replies.send(&update),
    });
    replies.close();
    Some(())
}

/// Records one run on a thread of this process.
pub(super) fn record_in_process(results: Results, request: Recording, client: Connection) -> std::io::Result<()> {
    let recording = move || record_for_client(&request, &results, &Arc::default(), Steering::new(), client);
    thread::Builder::new().name("fathom-client".into()).spawn(recording).map(drop)
}

/// Runs the daemon of `results` until it is idle. It returns at once if there already is one.
pub fn serve(results: &Results) -> Result<()> {
    let failed = Error::system("start the daemon");
    let home = make_home(results).map_err(&failed)?;
    let only_daemon = File::create(home.join("lock")).map_err(&failed)?;
    if only_daemon.try_lock().is_err() {
        return Ok(());
    }
    let (daemon, signals) = Daemon::new(results);
    let listener = Arc::new(Listener::bind(&home, SOCKET_FILE).map_err(&failed)?);
    let accepting = thread::Builder::new().name("fathom-accept".into()).spawn({
        let (daemon, listener) = (daemon.clone(), listener.clone());
        move || std::iter::from_fn(|| listener.accept().ok()).for_each(|connection| daemon.welcome(connection))
    });
    let accepting = accepting.map_err(&failed)?;

    // The lock file goes with its folder, and another daemon may then be given the same paths.
    let is_at_home = || only_daemon.metadata().is_ok_and(|lock| std::os::unix::fs::MetadataExt::nlink(&lock) > 0);
    let is_wanted = || daemon.has_clients() || lock(&daemon.last_used).elapsed() < IDLE_EXIT;
    daemon.wait_while(signals, || !daemon.is_retiring.load(SeqCst) && is_at_home() && is_wanted());
    if is_at_home() {
        let _ = fs::remove_file(home.join(SOCKET_FILE));
    }
    listener.close();
    let _ = accepting.join();
    drop(only_daemon);
    daemon.wait_while(signals, || daemon.has_clients());
    // Freeing the caches would only make those wait who are waiting for the exit.
    std::mem::forget(daemon);
    Ok(())
}

/// Records one run for the client on standard input, which is a socket, then exits.
pub fn serve_one(results: &Results) -> Result<()> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned().map_err(Error::system("take the client's socket"))?;
    let (daemon, signals) = Daemon::new(results);
    daemon.welcome(Connection::new(UnixStream::from(socket)));
    daemon.wait_while(signals, || daemon.has_clients());
    std::mem::forget(daemon);
    Ok(())
}
