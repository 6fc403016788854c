//! A command's side: finds or starts a recorder, and follows a run.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fathom_schemas::daemon::{Control, Hello, Recording, Request, Update};
use fathom_store::Results;

use super::server::record_in_process;
use super::socket::Connection;
use super::{SOCKET_FILE, build, home, log_path, make_home};
use crate::{Error, Result, machine, sys};

/// A daemon that takes longer to start or to answer is passed over.
const PATIENCE: Duration = Duration::from_secs(3);
const PRIVATE_PATIENCE: Duration = Duration::from_secs(30);
const MAX_LOG_BYTES: u64 = 1 << 20;

/// A process that is ready to record one run.
pub struct Recorder {
    connection: Connection,
    pid: u32,
    /// Set if it is this command's own, and so ends with the run.
    private: Option<Child>,
    /// Set if it is to be a thread of this process: its end of the connection.
    in_process: Option<(Results, UnixStream)>,
}

fn greet(results: &Results) -> Option<(Connection, Hello)> {
    let mut connection = Connection::open(&home(results), SOCKET_FILE).ok()?;
    let hello = connection.receive_within(PATIENCE)?;
    Some((connection, hello))
}

/// Starts this very binary again, free of its starter's terminal, folder and pipes.
fn spawn(results: &Results, socket: Option<UnixStream>) -> io::Result<Child> {
    let log = make_home(results).and_then(|_| File::options().append(true).create(true).open(log_path(results)));
    let log = log.inspect(|log| _ = log.metadata().map(|found| found.len() > MAX_LOG_BYTES && log.set_len(0).is_ok()));
    let program = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
    let mut command = Command::new(program);
    command
        .arg0("fathom")
        .args(["daemon", "run", "--results"])
        .arg(results.path())
        .args(socket.is_some().then_some("--private"));
    command.current_dir("/").stdout(Stdio::null()).stderr(log.map_or_else(|_| Stdio::null(), Stdio::from));
    command.stdin(socket.map_or_else(Stdio::null, |socket| OwnedFd::from(socket).into()));
    sys::fork::detach(&mut command);
    command.spawn()
}

impl Recorder {
    /// The daemon if `may_share` and it has this process's rights; otherwise a private recorder, which inherits them.
    pub fn connect(results: &Results, may_share: bool) -> Result<Recorder> {
        results.ensure_writable()?;
        match may_share.then(|| Self::daemon(results)).flatten() {
            Some(recorder) => Ok(recorder),
            None => Self::private(results).map_err(Error::system("start a recorder")),
        }
    }

    /// Yama lets a process read and trace only its own descendants. Where that applies, this one does the recording.
    pub fn for_launch(results: &Results, may_share: bool) -> Result<Recorder> {
        if !machine::restricts_attaching() {
            return Self::connect(results, may_share);
        }
        results.ensure_writable()?;
        let (ours, theirs) = UnixStream::pair().map_err(Error::system("start a recorder"))?;
        let in_process = Some((results.clone(), theirs));
        Ok(Recorder { connection: Connection::new(ours), pid: std::process::id(), private: None, in_process })
    }

    fn daemon(results: &Results) -> Option<Recorder> {
        make_home(results).ok()?;
        let (deadline, mut started) = (Instant::now() + PATIENCE, None::<Child>);
        while Instant::now() < deadline {
            match greet(results) {
                Some((connection, hello)) if hello.build != build() => _ = connection.send(&Request::Retire),
                Some((connection, hello)) => {
                    return (hello.footing == machine::footing()).then_some(Recorder {
                        connection,
                        pid: hello.pid,
                        private: None,
                        in_process: None,
                    });
                }
                // One that lost the race to another, or to one that was leaving, exits well. Any other has failed.
                None => match started.as_mut().map(Child::try_wait) {
                    Some(Ok(None)) => {}
                    Some(Ok(Some(status))) if !status.success() => return None,
                    _ => started = Some(spawn(results, None).ok()?),
                },
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        None
    }

    fn private(results: &Results) -> io::Result<Recorder> {
        let (ours, theirs) = UnixStream::pair()?;
        let (child, mut connection) = (spawn(results, Some(theirs))?, Connection::new(ours));
        let hello: Hello =
            connection.receive_within(PRIVATE_PATIENCE).ok_or_else(|| io::Error::other("it did not answer"))?;
        Ok(Recorder { connection, pid: hello.pid, private: Some(child), in_process: None })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns once sampling has begun.
    pub fn record(mut self, request: Recording) -> Result<Session> {
        match self.in_process.take() {
            // Only now, as the launch has blocked its signals by now and each new thread inherits that.
            Some((results, socket)) => record_in_process(results, request, Connection::new(socket))
                .map_err(Error::system("start a recorder"))?,
            None => _ = self.connection.send(&Request::Record(Box::new(request))),
        }
        match self.connection.receive() {
            Some(Update::Started { run }) => Ok(Session { run, recorder: self }),
            Some(Update::Failed { message }) => Err(Error::Recorder(message)),
            _ => Err(Error::refused(
                "the recorder ended before the run began",
                "Run `fathom doctor` to check this machine.",
            )),
        }
    }
}

/// A live run, as its client sees it.
pub struct Session {
    pub run: String,
    recorder: Recorder,
}

pub struct Steerer(Connection);

impl Steerer {
    /// A recorder that is gone needs no telling.
    pub fn send(&self, control: &Control) {
        let _ = self.0.send(control);
    }
}

impl Session {
    pub fn steerer(&self) -> Result<Steerer> {
        self.recorder.connection.sender().map(Steerer).map_err(Error::system("share the recorder's socket"))
    }

    /// Passes on each update until the run is published.
    pub fn follow(mut self, mut each: impl FnMut(&Update)) -> Result<()> {
        let outcome = loop {
            match self.recorder.connection.receive() {
                Some(Update::Published) => break Ok(()),
                Some(Update::Failed { message }) => break Err(Error::Recorder(message)),
                Some(update) => each(&update),
                None => break Err(Error::refused("the recorder was killed", "What it had recorded is kept.")),
            }
        };
        self.recorder.private.iter_mut().for_each(|child| _ = child.wait());
        outcome
    }
}

/// None if no daemon runs.
pub fn status(results: &Results) -> Option<Hello> {
    greet(results).map(|(_, hello)| hello)
}

/// Has the daemon save its live runs and exit, and waits for that. Returns its pid if there was one.
pub fn stop(results: &Results) -> Option<u32> {
    let (mut connection, hello) = greet(results)?;
    connection.send(&Request::Shutdown).ok()?;
    connection.receive::<Update>();
    Some(hello.pid)
}
