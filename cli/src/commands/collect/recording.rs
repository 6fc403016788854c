//! Launches or attaches, waits, and prints the summary.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use fathom_collector::daemon::{self, Recorder, Session, Steerer};
use fathom_collector::family;
use fathom_collector::inject::Prepared;
use fathom_collector::launch::{self, Held};
use fathom_collector::private_maps::{self, LateMaps};
use fathom_collector::signals::{SIGHUP, SIGINT, SIGTERM, SignalSet};
use fathom_collector::usage::Children;
use fathom_schemas::daemon::{Control, Target, Update};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::{Analysis, Severity};
use fathom_schemas::units::{SECOND_NS, count};
use fathom_store::{Results, Snapshot};
use rustix::fs::{SeekFrom, seek};
use rustix::stdio::stdin;

use super::Collect;
use crate::commands::{find_run, sheet, summary};
use crate::embedded;
use crate::output::{complain, tell};
use crate::progress::Progress;
use crate::selection::FilterFlags;

/// With --kill, SIGKILL follows SIGTERM after this long.
const KILL_GRACE: Duration = Duration::from_secs(5);
/// Signals during a finalization are ignored for this long, as they often come twice. A later one ends the wait.
const SIGNAL_GRACE: Duration = Duration::from_secs(3);

fn ending_signals() -> SignalSet {
    SignalSet::of(&[SIGINT, SIGTERM, SIGHUP])
}

enum News {
    Update(Update),
    Over(fathom_collector::Result<()>),
}

/// Follows the run on another thread, so that this one can take signals. `afterwards` runs there at its end.
fn follow(session: Session, afterwards: impl FnOnce(bool) + Send + 'static) -> Result<Receiver<News>> {
    let (news, received) = sync_channel(4);
    std::thread::Builder::new().spawn(move || {
        let outcome = session.follow(|update| {
            // A launch does not read these while its program runs, and that may be for days.
            let _ = news.try_send(News::Update(update.clone()));
        });
        afterwards(outcome.is_ok());
        let _ = news.send(News::Over(outcome));
    })?;
    Ok(received)
}

/// Waits until the run is saved, showing progress. `stop` is called at the first signal.
fn await_end(run: &str, news: &Receiver<News>, mut stopped: Option<Instant>, stop: impl Fn()) -> Result<()> {
    let progress = Progress::start(&format!("{} {run}", if stopped.is_some() { "Finalizing" } else { "Recording" }));
    loop {
        match news.recv_timeout(Duration::from_millis(20)) {
            Ok(News::Over(outcome)) => return Ok(outcome?),
            Ok(News::Update(Update::Progress { elapsed_ns, samples, paused })) if stopped.is_none() => {
                let state = if paused { "Paused" } else { "Recording" };
                progress.say(format!(
                    "{state} {run}: {} s, {} samples. Ctrl-C saves it.",
                    elapsed_ns / SECOND_NS,
                    count(samples as i64)
                ));
            }
            Ok(News::Update(_)) => progress.say(format!("Finalizing {run}")),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                anyhow::bail!("the run's end was not reported. `fathom list` shows its state")
            }
        }
        if ending_signals().wait(Duration::ZERO).is_some() {
            anyhow::ensure!(
                stopped.is_none_or(|at| at.elapsed() < SIGNAL_GRACE),
                "the run is still being finalized. `fathom list` shows when it is done"
            );
            stopped.get_or_insert_with(Instant::now);
            stop();
        }
    }
}

impl Collect {
    pub fn run(self, results: &Results) -> Result<ExitCode> {
        self.check_flags();
        let attach_to = match (self.pid, &self.process, &self.cgroup) {
            (Some(pid), ..) => Target::Pid(pid),
            (_, Some(name), _) => Target::Process(name.clone()),
            (.., Some(path)) => Target::Cgroup(path.clone()),
            _ if self.system => Target::System,
            _ => return self.launch(results).map(|(_, code)| ExitCode::from(code as u8)),
        };
        let request = self.request(attach_to, self.labelling.provenance()?);
        let recorder = Recorder::connect(results, !self.no_daemon)?;
        ending_signals().block();
        let session = recorder.record(request)?;
        let (run, steerer) = (session.run.clone(), session.steerer()?);
        self.say(&format!("Recording {run}. Ctrl-C or `fathom control {run} stop` saves it.\n"));
        let outcome = await_end(&run, &follow(session, |_| {})?, None, || steerer.send(&Control::Stop));
        Ok(if self.conclude(results, &run, outcome, None) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Without its agent a launch loses only what that would have been told.
    fn prepared(&self, results: &Results) -> Prepared {
        if self.no_inject || !self.analysis.has_samples() {
            return Prepared::untouched(&self.command);
        }
        let agent = embedded::agent(results).ok();
        let mut prepared = Prepared::injected(&self.command, agent.as_deref());
        let outcome = match agent {
            Some(agent) if self.analysis == Analysis::Gpu => {
                prepared.trace_opencl(&agent, self.kernel_source).map_err(Into::into)
            }
            _ if self.analysis.samples_heap() => {
                embedded::heap_agent(results).and_then(|library| Ok(prepared.sample_heap(&library)?))
            }
            _ => Ok(()),
        };
        outcome.unwrap_or_else(|error| complain("warning", &format!("the agent is left out: {error:#}")));
        prepared
    }

    /// Returns the run's id and the program's status. Once the program has started, nothing is an error any more.
    pub fn launch(&self, results: &Results) -> Result<(String, i32)> {
        self.command.first().map(|program| launch::check_program(program)).transpose()?;
        let provenance = self.labelling.provenance()?;
        let recorder = Recorder::for_launch(results, !self.no_daemon)?;
        let (prepared, recorder_pid) = (self.prepared(results), recorder.pid());
        let hold = || -> Result<Held> {
            let held = Held::fork(&prepared, recorder_pid)?;
            private_maps::prepare_launch(results, &prepared, held.pid());
            Ok(held)
        };
        let held = hold()?;
        let (pid, command) =
            (held.pid(), self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect());
        let (folder, injection) =
            (std::env::current_dir().unwrap_or_default().display().to_string(), prepared.injection.clone());
        let session = recorder.record(self.request(Target::Launch { pid, command, folder, injection }, provenance))?;
        let (run, steerer) = (session.run.clone(), session.steerer()?);

        // The sender is dropped when the program has ended.
        let ((is_running, has_ended), kills, note) =
            (channel::<()>(), self.kill, format!("Saved {run}. Waiting for the program to end.\n"));
        let (is_quiet, current) = (self.quiet, Arc::new(AtomicU32::new(pid)));
        let to_kill = current.clone();
        let late_maps = LateMaps::new(results, &prepared.injection);
        let news = follow(session, move |is_saved| {
            if has_ended.try_recv() != Err(TryRecvError::Empty) {
                return;
            }
            if is_saved && kills {
                family::end(to_kill.load(Ordering::SeqCst), KILL_GRACE);
                return;
            }
            if is_saved && !is_quiet {
                tell(&note);
            }
            late_maps.watch_while(|| has_ended.try_recv() == Err(TryRecvError::Empty));
        })?;
        let children = Children::so_far();
        let ended = self.iterate(held, &steerer, || {
            current.store(0, Ordering::SeqCst);
            let next = hold()?;
            match daemon::control(&results.find(&run)?, &Control::Repeat { pid: next.pid() }) {
                Err(fathom_collector::Error::Refused { .. }) => {
                    anyhow::bail!("the recording had ended, by --duration or an order")
                }
                outcome => outcome?,
            }
            current.store(next.pid(), Ordering::SeqCst);
            Ok(next)
        });
        drop(is_running);
        let usage = Box::new(children.used_since());
        steerer.send(&ended.as_ref().map_or(Control::Discard, |&code| Control::TargetExited { code, usage }));
        let outcome = await_end(&run, &news, Some(Instant::now()), || {});
        private_maps::remove_orphans(results);
        let code = ended?;
        self.conclude(results, &run, outcome, Some(code));
        Ok((run, code))
    }

    /// Lets each iteration run, and returns the last one's status. `hold_next` has the next one ready and attached to.
    fn iterate(&self, first: Held, steerer: &Steerer, hold_next: impl Fn() -> Result<Held>) -> Result<i32> {
        let (wanted, mut was_told) = (self.repeat.unwrap_or(1), false);
        // A file that is the program's input is read from the same place each time. A pipe or terminal cannot be.
        let input_at = seek(stdin(), SeekFrom::Current(0));
        let hold_next = || {
            let _ = input_at.and_then(|at| seek(stdin(), SeekFrom::Start(at)));
            hold_next()
        };
        let mut code = first.release()?.wait(&mut was_told, || steerer.send(&Control::Stop));
        for done in 1..wanted {
            let next = match code {
                0 if was_told || ending_signals().wait(Duration::ZERO).is_some() => {
                    Err(anyhow::anyhow!("it was interrupted"))
                }
                0 => hold_next().and_then(|held| Ok(held.release()?)),
                _ => Err(anyhow::anyhow!("the program ended with status {code}")),
            };
            match next {
                Ok(running) => code = running.wait(&mut was_told, || steerer.send(&Control::Stop)),
                Err(why) => {
                    complain("warning", &format!("only {done} of {wanted} iterations ran: {why:#}"));
                    break;
                }
            }
        }
        Ok(code)
    }

    fn say(&self, text: &str) {
        if !self.quiet {
            tell(text);
        }
    }

    /// Prints what there is of the run, and returns whether all went well.
    fn conclude(&self, results: &Results, id: &str, outcome: Result<()>, exit_code: Option<i32>) -> bool {
        let show = || -> Result<()> {
            let run = find_run(results, id)?;
            // The recording may have ended before the program did.
            if run.manifest()?.tally.exit_code != exit_code {
                let _ = run.amend(|manifest| manifest.tally.exit_code = exit_code);
            }
            if !self.quiet {
                let (selection, whole) = FilterFlags::default().open(&run)?;
                let summary = fathom_backend::analysis::summary(&selection, &whole);
                let view = match (self.analysis, Listing::of(self.analysis).first()) {
                    (Analysis::Threading, _) => "locks".to_owned(),
                    (Analysis::Snapshot, _) => "metrics".to_owned(),
                    (_, listing) => listing.map_or("hotspots".to_owned(), |&listing| sheet::view_name(listing)),
                };
                // The run is root's, and most likely in root's folder.
                let is_sudo = rustix::process::geteuid().is_root() && std::env::var_os("SUDO_USER").is_some();
                let fathom = if is_sudo { "sudo fathom" } else { "fathom" };
                tell(&format!(
                    "\n{}\nSaved as {id}. Explore it with `{fathom} serve`, or `{fathom} report {id} {view}`.\n",
                    summary::text(&summary, &sheet::of(&selection)?, whole.profile.manifest())
                ));
            }
            Ok(())
        };
        let failures: Vec<_> = [outcome, show()].into_iter().filter_map(Result::err).collect();
        failures.iter().for_each(|error| complain("warning", &format!("{id}: {error:#}")));
        // These are said under --quiet too, and last, as the run lacks a part of what was asked for.
        let manifest = results.find(id).and_then(|run| Snapshot::glance(&run));
        let mut errors = manifest.map(|manifest| manifest.tally.diagnostics).unwrap_or_default();
        errors.retain(|diagnostic| diagnostic.severity == Severity::Error);
        for error in &errors {
            complain("error", &format!("{id}: {} {}", error.message, error.fix));
        }
        failures.is_empty() && errors.is_empty()
    }
}
