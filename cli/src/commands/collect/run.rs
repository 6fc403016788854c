//! Hands `collect`'s flags to the collector, and prints its progress and the run's summary.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use fathom_schemas::daemon::Target;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::{Analysis, Diagnostic, Severity};
use fathom_schemas::units::{SECOND_NS, count};
use fathom_session::client::{self, Launch, LoadOptions, Notice, Observer, Outcome, RecorderChoice};
use fathom_store::{Results, Run, Snapshot};

use super::Collect;
use crate::commands::{analysis_report, summary};
use crate::embedded;
use crate::output::{print_error, print_stderr, print_warning};
use crate::progress::Progress;
use crate::selection::FilterFlags;

impl Collect {
    pub fn run(self, results: &Results) -> Result<ExitCode> {
        self.check_flags();
        match self.attach_target() {
            Some(target) if self.command.is_empty() => self.attach(results, target),
            Some(target) => self.attach_under_load(results, target),
            None => {
                let outcome = self.launch(results)?;
                Ok(ExitCode::from(outcome.exit_code.unwrap_or_default() as u8))
            }
        }
    }

    /// The target to attach to. None for a launch.
    fn attach_target(&self) -> Option<Target> {
        if let Some(pid) = self.pid {
            Some(Target::Pid(pid))
        } else if let Some(name) = &self.process {
            Some(Target::Process(name.clone()))
        } else if let Some(path) = &self.cgroup {
            Some(Target::Cgroup(path.clone()))
        } else if self.system {
            Some(Target::System)
        } else {
            None
        }
    }

    fn recorder(&self) -> RecorderChoice {
        if self.no_daemon { RecorderChoice::Private } else { RecorderChoice::PreferDaemon }
    }

    fn attach(&self, results: &Results, target: Target) -> Result<ExitCode> {
        let request = self.request(target, self.labels.provenance()?, self.corrections.added_to(Vec::new())?);
        let printer = NoticePrinter::new(self.quiet);
        let outcome = client::attach(results, request, self.recorder(), &printer);
        printer.clear_progress();
        let is_success = self.print_outcome(results, &outcome?);
        Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn attach_under_load(&self, results: &Results, target: Target) -> Result<ExitCode> {
        let request = self.request(target, self.labels.provenance()?, self.corrections.added_to(Vec::new())?);
        let options = LoadOptions {
            command: self.command.clone(),
            iterations: self.repeat.unwrap_or(1),
            kills_at_end: self.kill,
            recorder: self.recorder(),
        };
        let printer = Arc::new(NoticePrinter::new(self.quiet));
        let ended = client::attach_under_load(results, request, &options, printer.clone());
        printer.clear_progress();
        let (outcome, load_status) = ended?;
        let is_success = self.print_outcome(results, &outcome);
        Ok(if load_status == 0 && !is_success { ExitCode::FAILURE } else { ExitCode::from(load_status as u8) })
    }

    /// Launches and records the program. An error means that the program did not start. Later problems are printed, and
    /// leave its status as it is.
    pub fn launch(&self, results: &Results) -> Result<Outcome> {
        let provenance = self.labels.provenance()?;
        let corrections = self.corrections.added_to(Vec::new())?;
        let launch = Launch {
            command: self.command.clone(),
            analysis: self.analysis,
            iterations: self.repeat.unwrap_or(1),
            kills_at_end: self.kill,
            may_inject: !self.no_inject,
            keeps_kernel_source: self.kernel_source,
            agents: embedded::AGENTS,
            recorder: self.recorder(),
        };
        let printer = Arc::new(NoticePrinter::new(self.quiet));
        let outcome =
            client::launch(results, &launch, |target| self.request(target, provenance, corrections), printer.clone());
        printer.clear_progress();
        let outcome = outcome?;
        self.print_outcome(results, &outcome);
        Ok(outcome)
    }

    /// Prints what there is of the run, and returns whether all went well.
    fn print_outcome(&self, results: &Results, outcome: &Outcome) -> bool {
        let id = &outcome.run_id;
        let mut warnings: Vec<String> = outcome.errors.iter().map(ToString::to_string).collect();
        if !self.quiet
            && let Some(run) = &outcome.run
            && let Err(error) = self.print_summary(run)
        {
            warnings.push(format!("{error:#}"));
        }
        for warning in &warnings {
            print_warning(&format!("{id}: {warning}"));
        }
        // These are printed under --quiet too, and last, as the run lacks a part of what was asked for.
        let errors = error_diagnostics(results, id);
        for error in &errors {
            print_error(&format!("{id}: {} {}", error.message, error.fix));
        }
        warnings.is_empty() && errors.is_empty()
    }

    fn print_summary(&self, run: &Run) -> Result<()> {
        let (selection, whole) = FilterFlags::default().open(run)?;
        let summary = fathom_backend::analyses::summary(&selection, &whole);
        let text = summary::brief_text(&summary, &analysis_report::abridged(&selection)?, whole.profile.manifest());
        let id = run.id();
        let view = first_view(self.analysis);
        // Under sudo the run is root's, and most likely in root's folder.
        let is_sudo = rustix::process::geteuid().is_root() && std::env::var_os("SUDO_USER").is_some();
        let fathom = if is_sudo { "sudo fathom" } else { "fathom" };
        print_stderr(&format!(
            "\n{text}\nSaved as {id}. Explore it with `{fathom} serve`, or `{fathom} report {id} {view}`.\n"
        ));
        Ok(())
    }
}

/// The view of `fathom report` to suggest after an analysis.
fn first_view(analysis: Analysis) -> String {
    match (analysis, Listing::of(analysis).first()) {
        (Analysis::Threading, _) => "locks".to_owned(),
        (Analysis::Snapshot, _) => "metrics".to_owned(),
        (_, Some(&listing)) => analysis_report::view_name(listing),
        (_, None) => "hotspots".to_owned(),
    }
}

fn error_diagnostics(results: &Results, id: &str) -> Vec<Diagnostic> {
    let manifest = results.find(id).and_then(|run| Snapshot::glance(&run));
    let mut diagnostics = manifest.map(|manifest| manifest.tally.diagnostics).unwrap_or_default();
    diagnostics.retain(|diagnostic| diagnostic.severity == Severity::Error);
    diagnostics
}

/// Shows the collector's notices on standard error.
struct NoticePrinter {
    is_quiet: bool,
    /// Started by the first notice that needs it. Until then a launched program has the terminal to itself.
    progress: Mutex<Option<Progress>>,
}

impl NoticePrinter {
    fn new(is_quiet: bool) -> NoticePrinter {
        NoticePrinter { is_quiet, progress: Mutex::new(None) }
    }

    fn print_unless_quiet(&self, text: &str) {
        if !self.is_quiet {
            print_stderr(text);
        }
    }

    fn show_progress(&self, message: String) {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        match &*progress {
            Some(progress) => progress.set_message(message),
            None => *progress = Some(Progress::start(&message)),
        }
    }

    fn clear_progress(&self) {
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Observer for NoticePrinter {
    fn notify(&self, notice: Notice<'_>) {
        match notice {
            Notice::Attached { run } => {
                self.print_unless_quiet(&format!("Recording {run}. Ctrl-C or `fathom control {run} stop` saves it.\n"));
                self.show_progress(format!("Recording {run}"));
            }
            Notice::Progress { run, elapsed_ns, samples, is_paused } => {
                let state = if is_paused { "Paused" } else { "Recording" };
                let seconds = elapsed_ns / SECOND_NS;
                let samples = count(samples as i64);
                self.show_progress(format!("{state} {run}: {seconds} s, {samples} samples. Ctrl-C saves it."));
            }
            Notice::SavedBeforeExit { run } => {
                self.print_unless_quiet(&format!("Saved {run}. Waiting for the program to end.\n"));
            }
            Notice::Finalizing { run } => self.show_progress(format!("Finalizing {run}")),
            Notice::Recovering { run } => {
                // A new line shows only after a moment, so nothing is seen of a run that needs no recovery.
                self.clear_progress();
                self.show_progress(format!("Recovering {run}"));
            }
            Notice::Warning(message) => print_warning(message),
        }
    }
}
