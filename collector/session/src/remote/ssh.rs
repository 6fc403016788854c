//! The `ssh` process.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use fathom_core::{Error, Pid, Result};
use fathom_linux::process_tree;
use fathom_linux::signals::{self, Disposition, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use fathom_schemas::text::printable;

/// A terminal or a fixed command, which the user's configuration may ask for, would spoil the link.
const DEFAULT_COMMAND: &str = "ssh -T -o RemoteCommand=none";
/// These are passed on to the program. They must not end the connection when the whole job gets them.
const IGNORED_SIGNALS: [i32; 4] = [SIGINT, SIGQUIT, SIGTERM, SIGHUP];
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// A shared connection's master may keep standard error open, so its end is not waited for.
const LAST_WORDS_GRACE: Duration = Duration::from_millis(200);

/// Dropping it kills it.
pub struct Ssh {
    child: Child,
    complaints: Receiver<String>,
}

impl Ssh {
    /// Starts `sh` on the host, and returns it with its input and its output. Any login shell understands that command.
    pub fn start(host: &str) -> Result<(Ssh, File, File)> {
        if host.is_empty() || host.starts_with('-') {
            let fix =
                "Give a host as `ssh` takes it, such as `user@name`. Options go into ~/.ssh/config or FATHOM_SSH.";
            return Err(Error::refused(format!("`{host}` is not a host"), fix));
        }
        Ssh::spawn(host).map_err(Error::system("start ssh"))
    }

    fn spawn(host: &str) -> io::Result<(Ssh, File, File)> {
        let own_command = std::env::var_os("FATHOM_SSH").filter(|command| !command.is_empty());
        let mut script = own_command.unwrap_or_else(|| DEFAULT_COMMAND.into());
        script.push(r#" "$@""#);
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(script).args(["ssh", host, "sh"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

        let before = IGNORED_SIGNALS.map(|signal| (signal, signals::set_disposition(signal, Disposition::Ignored)));
        let spawned = command.spawn();
        for (signal, disposition) in before {
            signals::set_disposition(signal, disposition);
        }
        let mut child = spawned?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (sender, complaints) = channel();
        let ssh = Ssh { child, complaints };
        let (Some(input), Some(output), Some(errors)) = pipes else { return Err(io::ErrorKind::BrokenPipe.into()) };
        signals::spawn_thread("fathom-ssh", move || pass_on(errors, &sender))?;
        Ok((ssh, OwnedFd::from(input).into(), OwnedFd::from(output).into()))
    }

    /// The last line of its standard error, once it has failed.
    pub fn last_complaint(&self) -> Option<String> {
        std::iter::from_fn(|| self.complaints.recv_timeout(LAST_WORDS_GRACE).ok()).take(1000).last()
    }

    /// Gives it a moment to end by itself, which it does once the relay has.
    pub fn wait(mut self) {
        let started = Instant::now();
        while self.is_running() && started.elapsed() < EXIT_GRACE {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        if self.is_running() {
            process_tree::terminate(Pid(self.child.id()), Duration::ZERO);
            let _ = self.child.wait();
        }
    }
}

/// Prints what ssh says at once, as it may be a banner or a link to sign in with.
fn pass_on(errors: ChildStderr, complaints: &Sender<String>) {
    for line in BufReader::new(errors).split(b'\n').map_while(io::Result::ok) {
        let line = printable(String::from_utf8_lossy(&line).trim_end()).into_owned();
        let _ = writeln!(io::stderr(), "{line}");
        if !line.is_empty() {
            let _ = complaints.send(line);
        }
    }
}
