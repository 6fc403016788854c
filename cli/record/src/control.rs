//! The arguments of `control`, which pauses, resumes, marks or stops a live run.

use clap::{Args, ValueEnum};
use fathom_schemas::daemon::Control;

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
pub struct Order {
    action: Action,
    /// The label of a mark
    #[arg(default_value = "Mark")]
    label: String,
}

impl Order {
    /// The command, and the word that says it is done.
    pub fn into_control(self) -> (Control, &'static str) {
        match self.action {
            Action::Pause => (Control::Pause, "Paused"),
            Action::Resume => (Control::Resume, "Resumed"),
            Action::Mark => (Control::Mark { label: self.label }, "Marked"),
            Action::Stop => (Control::Stop, "Saved"),
        }
    }
}
