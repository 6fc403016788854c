//! The other side of a recording over SSH. It takes the connection from its standard input and output, puts pipes in
//! their place, and records as `fathom-record` does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use fathom_core::{Error, Result};
use fathom_linux::signals::{self, SIGINT, SIGQUIT};
use fathom_linux::{detach, proc};
use fathom_schemas::daemon::{Control, Failure};
use fathom_store::Run;
use fathom_store::stream::Mirror;
use rustix::event::PollFlags;
use rustix::process::{Signal, kill_current_process_group};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::checking::record_samples;
use super::link::{Incoming, Link, is_ready};
use super::messages::{Ending, MARKER, Message, RemoteNotice, Stream, greeting};
use super::pipes::{Pipes, Sending};
use crate::client::{Notice, Observer, Outcome, SharedObserver};
use crate::control::control;
use crate::install::SampleProgram;
use crate::standalone::{Scratch, Sink, Streaming};

/// Serves one client, and ends the process when that has gone. It returns only if there is no link to report on.
///
/// `record` records with the client's options.
pub fn relay(
    sample: &SampleProgram,
    record: impl FnOnce(serde_json::Value, &Scratch, SharedObserver) -> std::result::Result<Outcome, Failure>,
) -> Result<()> {
    let cannot_start = Error::system::<io::Error>("start the relay");
    let scratch = Scratch::create(Path::new("."))?;
    // The client's Ctrl-C goes to this group, and must not reach a sudo that would send it again.
    let _ = rustix::process::setpgid(None, None);
    let (link, mut incoming) = take_connection().map_err(&cannot_start)?;
    let mut pipes = Pipes::new(link.clone());
    let outputs = replace_standard_streams(&mut pipes).map_err(&cannot_start)?;
    let (job, _) = incoming.next().map_err(&cannot_start)?;

    let streaming = Streaming::start(&scratch.results, RunSender { link: link.clone(), mirror: None })?;
    let controls = start_answering(streaming.clone(), link.clone()).map_err(&cannot_start)?;
    let folder = scratch.path().to_owned();
    let listen = move || listen(incoming, pipes, &controls, folder);
    let listener = signals::spawn_thread("fathom-listen", listen).map_err(&cannot_start)?;

    let ended = match job {
        Message::Record(options) => {
            let observer = Arc::new(NoticeSender { link: link.clone(), streaming: streaming.clone() });
            record(options, &scratch, observer).map(|outcome| Ending {
                errors: outcome.errors.iter().map(Error::to_failure).collect(),
                exit_code: outcome.exit_code,
                load_status: outcome.load_status,
            })
        }
        _ => {
            record_samples(scratch.path(), sample, &link);
            Ok(Ending::default())
        }
    };
    let _ = streaming.finish();
    let _ = close_standard_outputs();
    outputs.into_iter().for_each(Sending::finish);
    link.send(Message::Ended(ended));
    let _ = listener.join();
    Ok(())
}

/// Moves the connection to descriptors that no child inherits, and greets the client.
fn take_connection() -> io::Result<(Link, Incoming)> {
    let incoming = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut outgoing = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    write!(outgoing, "\n{MARKER} {}\n", greeting())?;
    Ok((Link::start(outgoing)?, Incoming(incoming)))
}

fn replace_standard_streams(pipes: &mut Pipes) -> io::Result<[Sending; 2]> {
    let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
    dup2_stdin(input.0)?;
    dup2_stdout(output.1)?;
    dup2_stderr(errors.1)?;
    pipes.deliver_to(Stream::Input, OwnedFd::from(input.1).into())?;
    Ok([
        pipes.send_from(Stream::Output, OwnedFd::from(output.0).into())?,
        pipes.send_from(Stream::Errors, OwnedFd::from(errors.0).into())?,
    ])
}

/// Lets the pipes end with the program's copies of them.
fn close_standard_outputs() -> io::Result<()> {
    let null = File::options().write(true).open("/dev/null")?;
    dup2_stdout(&null)?;
    Ok(dup2_stderr(&null)?)
}

/// Takes the client's messages until it has gone, and then ends the process. The target is left as by a killed
/// `fathom`: it runs on. The private recorder ends when it finds its client and its folder gone.
fn listen(mut incoming: Incoming, mut pipes: Pipes, controls: &Sender<Control>, scratch_folder: PathBuf) {
    while let Ok((message, bytes)) = incoming.next() {
        match message {
            Message::Pipe(stream, event) => pipes.take(stream, event, bytes),
            Message::Control(command) => _ = controls.send(command),
            // A terminal sends these two to the whole job.
            Message::Signal(SIGINT) => _ = kill_current_process_group(Signal::INT),
            Message::Signal(SIGQUIT) => _ = kill_current_process_group(Signal::QUIT),
            Message::Signal(signal) => signals::send(proc::own_pid(), signal),
            Message::Goodbye => break,
            _ => {}
        }
    }
    let _ = close_standard_outputs();
    for pipe in pipes.sources() {
        let _ = keep_draining(pipe);
    }
    let _ = fs::remove_dir_all(scratch_folder);
    std::process::exit(0)
}

/// Leaves a `cat` behind on a pipe that still has a writer, whose next line would otherwise kill it with SIGPIPE.
fn keep_draining(pipe: &File) -> io::Result<()> {
    let has_hung_up = is_ready(pipe, PollFlags::empty(), Duration::ZERO);
    if !has_hung_up {
        let mut cat = Command::new("cat");
        cat.stdin(pipe.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
        detach(&mut cat);
        cat.spawn()?;
    }
    Ok(())
}

/// Carries out commands one after another, on a thread, as a `stop` takes as long as finalization.
fn start_answering(streaming: Arc<Streaming<RunSender>>, link: Link) -> io::Result<Sender<Control>> {
    let (sender, commands) = channel();
    let answer_all = move || {
        for command in commands {
            let answer = streaming.run().and_then(|run| control(&run, &command));
            streaming.flush();
            link.send(Message::Answer(answer.map_err(|error| error.to_failure())));
        }
    };
    signals::spawn_thread("fathom-answer", answer_all)?;
    Ok(sender)
}

struct RunSender {
    link: Link,
    mirror: Option<Mirror>,
}

impl Sink for RunSender {
    fn write_news(&mut self, run: &Run) -> io::Result<()> {
        self.link.send_news(self.mirror.get_or_insert_with(|| Mirror::new(run.clone())));
        Ok(())
    }
}

struct NoticeSender {
    link: Link,
    streaming: Arc<Streaming<RunSender>>,
}

impl Observer for NoticeSender {
    fn notify(&self, notice: Notice<'_>) {
        let notice = match notice {
            Notice::Attached { .. } => RemoteNotice::Attached,
            Notice::Progress { elapsed_ns, samples, is_paused, .. } => {
                RemoteNotice::Progress { elapsed_ns, samples, is_paused }
            }
            Notice::SavedBeforeExit { .. } => RemoteNotice::SavedBeforeExit,
            Notice::Finalizing { .. } => RemoteNotice::Finalizing,
            Notice::Warning(message) => RemoteNotice::Warning(message.to_owned()),
            Notice::Recovering { .. } => return,
        };
        // The client must have the run that the notice is about.
        self.streaming.flush();
        self.link.send(Message::Notice(notice));
    }
}
