//! `fathom collect`: launch or attach, wait, and print the summary.

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum};
use fathom_collector::daemon::{self, Recorder, Session, Steerer};
use fathom_collector::inject::Prepared;
use fathom_collector::launch::{self, Held};
use fathom_collector::signals::{self, SIGHUP, SIGINT, SIGKILL, SIGTERM, SignalSet};
use fathom_collector::usage::Children;
use fathom_collector::{debug_search_from_environment, pmu};
use fathom_schemas::daemon::{Control, MAX_INTERVAL_NS, MIN_INTERVAL_NS, Recording, Target, Update};
use fathom_schemas::history::Provenance;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::{Analysis, Engine};
use fathom_schemas::units::{SECOND_NS, count, parse_duration};
use fathom_store::Results;

use super::{find_run, sheet, summary};
use crate::args::{length_of_time, refuse_flags};
use crate::embedded;
use crate::output::{complain, tell};
use crate::progress::Progress;
use crate::provenance::Labelling;
use crate::selection::FilterFlags;

/// With --kill, SIGKILL follows SIGTERM after this long.
const KILL_GRACE: Duration = Duration::from_secs(5);
/// Signals during a finalization are ignored for this long, as they often come twice. A later one ends the wait.
const SIGNAL_GRACE: Duration = Duration::from_secs(3);
const MAX_TABLE_BYTES: u64 = 32 << 10;
const EXAMPLES: &str = "\
Examples:
  fathom collect snapshot -- ./program
  fathom collect hotspots -- ./program --its-flag
  fathom collect hotspots --repeat 5 --name before -- ./program
  fathom collect threading --pid 1234 --duration 10s
  fathom collect hotspots --process nginx --keep-last 60s

A launch exits with its program's status. All of Fathom's own output goes to standard error.";

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum EngineChoice {
    #[default]
    Auto,
    Perf,
    Ptrace,
}

#[derive(Debug, Default, Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("target").required(true))]
#[command(override_usage = "fathom collect <ANALYSIS> [OPTIONS] -- <PROGRAM> [ARGUMENTS]...\n       \
                            fathom collect <ANALYSIS> [OPTIONS] <--pid <PID> | --process <NAME> | --cgroup <PATH> | --system>")]
pub struct Collect {
    /// What to find out. If in doubt, begin with `snapshot`
    #[arg(value_parser = analysis())]
    analysis: Analysis,
    /// The program to launch, and its arguments
    #[arg(last = true, group = "target", value_name = "PROGRAM")]
    command: Vec<OsString>,
    /// Attach to this process and its descendants
    #[arg(long, group = "target", alias = "target-pid")]
    pid: Option<u32>,
    /// Attach to every process of this name
    #[arg(long, group = "target", alias = "target-process", value_name = "NAME")]
    process: Option<String>,
    /// Attach to a cgroup, such as a container's, and to those below it
    #[arg(long, group = "target", value_name = "PATH")]
    cgroup: Option<String>,
    /// Sample the whole system
    #[arg(long, group = "target")]
    system: bool,
    /// A name to refer to the run by
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    labelling: Labelling,
    /// Launch the program this many times in one run, so that `fathom diff` knows how its runs vary.
    /// An iteration that fails is the last
    #[arg(long, value_name = "N", conflicts_with_all = ["pid", "process", "cgroup", "system", "keep_last"],
          value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,
    /// CPU time between samples, from 0.1ms to 1s
    #[arg(long, default_value = "1ms", value_name = "TIME", value_parser = interval)]
    interval: i64,
    /// How to sample. `auto` takes perf where it is allowed, and ptrace elsewhere
    #[arg(long, value_enum, default_value_t)]
    engine: EngineChoice,
    /// Also count and sample an event: one of perf's generic names, one in sysfs, or `cpu/event=0xc5/`. Repeatable
    #[arg(long, value_name = "EVENT", value_parser = counter)]
    count: Vec<String>,
    /// For uarch and snapshot: events and top-down formulas, in place of the built-in ones
    #[arg(long, value_name = "FILE", value_parser = pipeline_table)]
    pipeline_table: Option<String>,
    /// For gpu: build kernels with line tables and keep their source, for time by line
    #[arg(long, requires = "command", conflicts_with = "no_inject")]
    kernel_source: bool,
    /// Record only the innermost function of each sample
    #[arg(long)]
    no_stacks: bool,
    /// End the recording after this long, paused time included. The target goes on
    #[arg(long, value_name = "TIME", value_parser = length_of_time)]
    duration: Option<i64>,
    /// Also end a launched program when --duration or `fathom control` ends the recording
    #[arg(long, requires = "command")]
    kill: bool,
    /// Take no samples until `fathom control RUN resume`
    #[arg(long)]
    start_paused: bool,
    /// Start paused, and resume after this long
    #[arg(long, value_name = "TIME", value_parser = length_of_time)]
    resume_after: Option<i64>,
    /// Record in bounded space, and keep only this much before the end. At least 1s
    #[arg(long, value_name = "TIME", value_parser = window)]
    keep_last: Option<i64>,
    /// Also look for debug files in this folder. Repeatable
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
    /// Add no variable or flag to a launch. The heap and OpenCL are then not traced, and JIT code has names only if
    /// its runtime was told to give them
    #[arg(long)]
    no_inject: bool,
    /// On the perf engine, never stop Python's threads or ask a JVM for its names. Those frames are then missing
    #[arg(long)]
    no_stops: bool,
    /// Record in a process of this command's own, and leave no daemon behind
    #[arg(long)]
    no_daemon: bool,
    /// Print only warnings and errors
    #[arg(long, short, alias = "no-summary")]
    quiet: bool,
    #[arg(long, hide = true)]
    uuid: Option<String>,
}

fn interval(text: &str) -> Result<i64, String> {
    // VTune's interval is a bare number of milliseconds.
    let ns = parse_duration(text, 1_000_000)?;
    if (MIN_INTERVAL_NS..=MAX_INTERVAL_NS).contains(&ns) {
        Ok(ns)
    } else {
        Err("it must be from 0.1ms to 1s".to_owned())
    }
}

fn window(text: &str) -> Result<i64, String> {
    Some(length_of_time(text)?).filter(|&ns| ns >= SECOND_NS).ok_or_else(|| "it must be at least 1s".to_owned())
}

fn analysis() -> impl TypedValueParser<Value = Analysis> {
    let value =
        |analysis: &Analysis| PossibleValue::new(analysis.name()).aliases(analysis.aliases()).help(analysis.about());
    PossibleValuesParser::new(Analysis::ALL.iter().map(value)).map(move |text| {
        Analysis::ALL.iter().copied().find(|analysis| value(analysis).matches(&text, false)).unwrap_or_default()
    })
}

fn counter(text: &str) -> Result<String, String> {
    pmu::check_event(text).map(|()| text.to_owned())
}

/// The file's text.
fn pipeline_table(path: &str) -> Result<String, String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_TABLE_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|cause| format!("it cannot be read: {cause}"))? as u64 > MAX_TABLE_BYTES {
        return Err("it is larger than the limit of 32 KiB".to_owned());
    }
    let text = text.trim_start_matches('\u{feff}');
    pmu::Table::parse(text).map(|_| text.to_owned()).map_err(|why| format!("{why}. docs/analyses.md has the format"))
}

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
    /// A quiet launch with the default options.
    pub fn of(command: Vec<OsString>, name: &str, iterations: u32) -> Collect {
        Collect {
            command,
            repeat: Some(iterations),
            quiet: true,
            name: Some(name.to_owned()),
            interval: fathom_schemas::daemon::DEFAULT_INTERVAL_NS,
            ..Collect::default()
        }
    }

    fn request(&self, target: Target, provenance: Provenance) -> Recording {
        Recording {
            provenance,
            analysis: self.analysis,
            target,
            name: self.name.clone(),
            uuid: self.uuid.clone(),
            engine: match self.engine {
                EngineChoice::Auto => None,
                EngineChoice::Perf => Some(Engine::Perf),
                EngineChoice::Ptrace => Some(Engine::Ptrace),
            },
            interval_ns: self.interval,
            stacks: !self.no_stacks,
            counters: self.count.clone(),
            pipeline_table: self.pipeline_table.clone(),
            start_paused: self.start_paused || self.resume_after.is_some(),
            resume_after_ns: self.resume_after,
            duration_ns: self.duration,
            keep_last_ns: self.keep_last,
            may_stop: !self.no_stops,
            debug_files: debug_search_from_environment(&self.search_dir),
            debug_log: std::env::var("FATHOM_LOG").is_ok_and(|level| level == "debug"),
        }
    }

    /// A flag that the analysis would ignore is a mistake of usage.
    fn check_flags(&self) {
        let mistake = match self.analysis {
            analysis if self.kernel_source && analysis != Analysis::Gpu => "--kernel-source is for `gpu`",
            Analysis::Snapshot if self.keep_last.is_some() => {
                "a snapshot's totals are of its whole run. Use --duration, not --keep-last"
            }
            Analysis::Snapshot | Analysis::Uarch => return,
            _ if self.pipeline_table.is_some() => "--pipeline-table is for `uarch` and `snapshot`",
            _ => return,
        };
        refuse_flags(mistake)
    }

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
        let recorder = Recorder::connect(results, !self.no_daemon)?;
        let (prepared, recorder_pid) = (self.prepared(results), recorder.pid());
        let held = Held::fork(&prepared, recorder_pid)?;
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
        let news = follow(session, move |is_saved| {
            let still_runs = |patience| has_ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout);
            if is_saved && kills {
                [(Duration::ZERO, SIGTERM), (KILL_GRACE, SIGKILL)]
                    .into_iter()
                    .take_while(|(patience, _)| still_runs(*patience))
                    .for_each(|(_, signal)| signals::send(to_kill.load(Ordering::SeqCst), signal));
            } else if is_saved && !is_quiet && still_runs(Duration::ZERO) {
                tell(&note);
            }
        })?;
        let children = Children::so_far();
        let ended = self.iterate(held, &steerer, || {
            current.store(0, Ordering::SeqCst);
            let next = Held::fork(&prepared, recorder_pid)?;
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
        let code = ended?;
        self.conclude(results, &run, outcome, Some(code));
        Ok((run, code))
    }

    /// Lets each iteration run, and returns the last one's status. `hold_next` has the next one ready and attached to.
    fn iterate(&self, first: Held, steerer: &Steerer, hold_next: impl Fn() -> Result<Held>) -> Result<i32> {
        let (wanted, mut was_told) = (self.repeat.unwrap_or(1), false);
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
                tell(&format!(
                    "\n{}\nSaved as {id}. Explore it with `fathom serve`, or `fathom report {id} {view}`.\n",
                    summary::text(&summary, &sheet::of(&selection)?, whole.profile.manifest())
                ));
            }
            Ok(())
        };
        let failures: Vec<_> = [outcome, show()].into_iter().filter_map(Result::err).collect();
        failures.iter().for_each(|error| complain("warning", &format!("{id}: {error:#}")));
        failures.is_empty()
    }
}
