//! `fathom control`: pauses, resumes, marks or stops a live run.

use anyhow::Result;
use clap::{Args, ValueEnum};
use fathom_schemas::daemon::Control;
use fathom_store::Results;

use crate::output::print_stderr;
use crate::progress::Progress;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Action {
    /// Take no samples until `resume`
    Pause,
    /// Take samples again
    Resume,
    /// Put a mark on the timeline
    Mark,
    /// End the recording and save the run. The target goes on
    Stop,
}

#[derive(Debug, Args)]
pub struct ControlRun {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    action: Action,
    /// The label of a mark
    #[arg(default_value = "Mark")]
    label: String,
}

impl ControlRun {
    pub fn run(self, results: &Results) -> Result<()> {
        let run = results.find_or_open(&self.run)?;
        let (control, done) = match self.action {
            Action::Pause => (Control::Pause, "Paused"),
            Action::Resume => (Control::Resume, "Resumed"),
            Action::Mark => (Control::Mark { label: self.label }, "Marked"),
            Action::Stop => (Control::Stop, "Saved"),
        };
        let progress = Progress::start(&format!("Waiting for {}", run.id()));
        fathom_session::control(&run, &control)?;
        drop(progress);
        print_stderr(&format!("{done} {}.\n", run.id()));
        Ok(())
    }
}
