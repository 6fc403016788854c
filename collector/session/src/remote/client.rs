//! This side of a recording over SSH: makes the run here as it arrives, and stands in for the program.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use fathom_core::{Error, Result};
use fathom_linux::proc;
use fathom_linux::signals::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SignalSet};
use fathom_schemas::daemon::{DebugSearch, Failure, Update};
use fathom_schemas::manifest::{Manifest, Remote};
use fathom_store::stream::{Arrival, Piece};
use fathom_store::{RecorderLock, Results, Run};
use fathom_symbols::{SYMBOLIZER_STACK_BYTES, lock};

use super::link::{Incoming, Link};
use super::messages::{Ending, Message, RemoteNotice, Stream};
use super::pipes::Pipes;
use super::shell::{Connection, Destination, connect};
use crate::client::{Notice, Observer, Outcome, outliving};
use crate::control::{ControlQueue, ControlSocket, RunHandle};

const FORWARDED_SIGNALS: [i32; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// What `ssh` exits with when its connection fails.
const CONNECTION_LOST_STATUS: i32 = 255;

pub struct Request {
    /// The options of `fathom-record`.
    pub options: serde_json::Value,
    /// Whether there is a program or a load, which gets this process's standard input.
    pub runs_command: bool,
    /// Where this machine has debug files.
    pub debug_files: DebugSearch,
}

/// Those who wait for a command to take effect, oldest first.
type Callers = Mutex<VecDeque<Option<crate::connection::Connection>>>;

/// Returns when the program has ended and the run is saved here, or the connection is lost. Call it before any other
/// thread starts. An error means that there is no run.
pub fn record(
    results: &Results,
    destination: &Destination,
    request: Request,
    observer: &dyn Observer,
) -> Result<Outcome> {
    results.ensure_writable()?;
    let Connection { ssh, link, incoming } = connect(destination)?;
    SignalSet::of(&FORWARDED_SIGNALS).block();
    link.send(Message::Record(request.options));
    let mut pipes = open_pipes(&link, request.runs_command).map_err(Error::system("pass input and output on"))?;

    let controls = ControlQueue::new();
    let callers = Callers::default();
    let mut receiver = Receiver {
        results,
        remote: &destination.remote,
        debug_files: &request.debug_files,
        observer,
        controls: controls.handle(),
        callers: &callers,
        run: None,
        live: None,
    };
    let ended = std::thread::scope(|scope| {
        let receive = || {
            let ended = receiver.receive_all(incoming, &mut pipes);
            link.send(Message::Goodbye);
            // Dropping it kills it.
            if ended.is_ok() {
                ssh.wait();
            }
            pipes.finish();
            receiver.conclude(ended)
        };
        let builder = std::thread::Builder::new().stack_size(SYMBOLIZER_STACK_BYTES);
        let thread = builder.spawn_scoped(scope, receive).map_err(Error::system("start a thread"))?;
        while !thread.is_finished() {
            pass_on_orders(&link, &controls, &callers);
        }
        thread.join().unwrap_or_else(|_| Err(Error::refused("Fathom met a fault of its own", "Please report it.")))
    });
    // A `stop` has its answer with the run's end.
    for caller in lock(&callers).drain(..).flatten() {
        let _ = caller.send(&Update::Done);
    }
    ended
}

fn open_pipes(link: &Link, runs_command: bool) -> io::Result<Pipes> {
    let copy = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let mut pipes = Pipes::new(link.clone());
    pipes.deliver_to(Stream::Output, copy(&io::stdout())?)?;
    pipes.deliver_to(Stream::Errors, copy(&io::stderr())?)?;
    if runs_command {
        pipes.send_from(Stream::Input, copy(&io::stdin())?)?;
    }
    Ok(pipes)
}

/// Waits a moment for a signal, and sends it and any commands to the relay.
fn pass_on_orders(link: &Link, controls: &ControlQueue, callers: &Callers) {
    if let Some(signal) = SignalSet::of(&FORWARDED_SIGNALS).wait(POLL_INTERVAL) {
        link.send(Message::Signal(signal));
    }
    while let Some(message) = controls.next() {
        lock(callers).push_back(message.caller);
        link.send(Message::Control(message.control));
    }
}

struct Receiver<'a> {
    results: &'a Results,
    remote: &'a Remote,
    debug_files: &'a DebugSearch,
    observer: &'a dyn Observer,
    controls: RunHandle,
    callers: &'a Callers,
    /// None until its first piece has come.
    run: Option<Run>,
    live: Option<LiveRun>,
}

/// What lasts while the run arrives.
struct LiveRun {
    arrival: Arrival,
    _control_socket: Option<ControlSocket>,
    _lock: RecorderLock,
}

impl Receiver<'_> {
    /// Returns the relay's last message. The outer error is the connection's, or this machine's.
    fn receive_all(
        &mut self,
        mut incoming: Incoming,
        pipes: &mut Pipes,
    ) -> Result<std::result::Result<Ending, Failure>> {
        loop {
            let (message, bytes) = incoming.next().map_err(|cause| connection_lost(&self.remote.host, &cause))?;
            match message {
                Message::Pipe(stream, event) => pipes.take(stream, event, bytes),
                Message::Run(piece) => self.take_piece(piece, &bytes)?,
                Message::Notice(notice) => self.notify(notice),
                Message::Answer(answer) => {
                    if let Some(Some(caller)) = lock(self.callers).pop_front() {
                        let _ = caller.send(&answer.map_or_else(Update::Failed, |()| Update::Done));
                    }
                }
                Message::Ended(ended) => return Ok(ended),
                _ => {}
            }
        }
    }

    fn take_piece(&mut self, piece: Piece, bytes: &[u8]) -> Result<()> {
        let Some(run) = &self.run else { return self.begin_run(Arrival::parse_manifest(bytes)?) };
        let Some(live) = &mut self.live else { return Ok(()) };
        live.arrival.take(piece, bytes)?;
        if live.arrival.is_published() {
            self.live = None;
            fathom_finalize::complete_arrival(run, self.debug_files)?;
        }
        Ok(())
    }

    fn begin_run(&mut self, manifest: Manifest) -> Result<()> {
        let (run, lock) = self.results.create(&Manifest { remote: Some(self.remote.clone()), ..manifest })?;
        self.run = Some(run.clone());
        let control_socket = ControlSocket::open(&run, self.controls.clone()).ok();
        let arrival = Arrival::new(self.results, run)?;
        self.live = Some(LiveRun { arrival, _control_socket: control_socket, _lock: lock });
        Ok(())
    }

    fn notify(&self, notice: RemoteNotice) {
        let run = self.run.as_ref().map_or("", Run::id);
        self.observer.notify(match &notice {
            RemoteNotice::Attached => Notice::Attached { run },
            &RemoteNotice::Progress { elapsed_ns, samples, is_paused } => {
                Notice::Progress { run, elapsed_ns, samples, is_paused }
            }
            RemoteNotice::SavedBeforeExit => {
                // This process stands in for the program, and passes signals on to it.
                outliving::note(self.results, run, proc::own_pid());
                Notice::SavedBeforeExit { run }
            }
            RemoteNotice::Finalizing => Notice::Finalizing { run },
            RemoteNotice::Warning(message) => Notice::Warning(message),
        });
    }

    fn conclude(mut self, ended: Result<std::result::Result<Ending, Failure>>) -> Result<Outcome> {
        let live = self.live.take();
        let Some(run) = self.run else {
            let no_run = Failure::new("the recorder sent no run", "Run `fathom doctor --ssh HOST`.");
            return Err(Error::Failed(ended?.map_or_else(|failure| failure, |_| no_run)));
        };
        let mut outcome =
            Outcome { run_id: run.id().to_owned(), run: None, errors: Vec::new(), exit_code: None, load_status: None };
        let mut program_status = None;
        match ended {
            Ok(Ok(Ending { errors, exit_code, load_status })) => {
                program_status = exit_code;
                outcome = Outcome {
                    errors: errors.into_iter().map(Error::Failed).collect(),
                    exit_code,
                    load_status,
                    ..outcome
                };
            }
            // The program could not be started.
            Ok(Err(failure)) => {
                drop(live);
                let _ = run.remove();
                return Err(Error::Failed(failure));
            }
            Err(error) => {
                outcome.exit_code = Some(CONNECTION_LOST_STATUS);
                outcome.errors.push(error);
            }
        }
        if let Some(live) = live {
            let cause =
                outcome.errors.first().map_or("it was not finished".to_owned(), |error| error.to_failure().cause);
            let message = format!("The run ends early, as {cause}. Up to its last second may be missing.");
            let _ = live.arrival.note_cut(message, "Record again if you need the rest.");
            drop(live);
            self.observer.notify(Notice::Recovering { run: run.id() });
            // If this fails, the run still opens from its journal.
            let _ = fathom_finalize::complete_arrival(&run, self.debug_files);
        }
        if program_status.is_some() {
            let _ = run.amend(|manifest| manifest.tally.exit_code = program_status);
        }
        Ok(Outcome { run: Some(run), ..outcome })
    }
}

pub(super) fn connection_lost(host: &str, cause: &io::Error) -> Error {
    let detail = if cause.kind() == io::ErrorKind::UnexpectedEof { String::new() } else { format!(" ({cause})") };
    let fix = "The recorder there ends by itself, and leaves its target running.";
    Error::refused(format!("the connection to {host} was lost{detail}"), fix)
}
